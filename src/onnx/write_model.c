/* The files that a model is written to. */
#include "base/text.h"
#include "onnx/onnx.h"
#include "onnx/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DATA_ENDING ".data"

enum { MOST_FILE_BYTES = INT32_MAX }; /* that Protocol Buffers read */

static ow_status check_target(const Model *model, const char *path, ow_error *error) {
    struct stat facts;
    if (stat(path, &facts) != 0) return OW_OK;
    if (!S_ISREG(facts.st_mode))
        return fail(error, OW_ERR_FILE, "cannot write %s: it is not a plain file", path);
    EACH(mapping, model->mappings)
        if (mapping->device == facts.st_dev && mapping->inode == facts.st_ino)
            return fail(error, OW_ERR_FILE,
                        "writing %s would replace a file of the input %s; name another output",
                        path, model->path);
    return OW_OK;
}

ow_status check_sources_are_spared(const Model *model, const char *path, ow_error *error) {
    char data_path[PATH_MAX + sizeof DATA_ENDING];
    snprintf(data_path, sizeof data_path, "%s" DATA_ENDING, path);
    TRY(check_target(model, path, error));
    return check_target(model, data_path, error);
}

static const char *file_name_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static void open_draft(ModelWriter *writer, Sink *sink) {
    static atomic_uint drafts;
    int folder_length = (int)(file_name_of(sink->path) - sink->path);
    const char *draft;
    do {
        draft = format_text(writer->context, "%.*s.opweld-%ld-%u", folder_length, sink->path,
                            (long)getpid(), drafts++);
        sink->descriptor = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (sink->descriptor < 0 && errno == EEXIST);
    if (sink->descriptor < 0) fail_to_write(writer, sink);
    sink->draft = draft;
}

static void close_draft(ModelWriter *writer, Sink *sink) {
    flush_sink(writer, sink);
    int descriptor = sink->descriptor;
    sink->descriptor = -1;
    if (close(descriptor) != 0) fail_to_write(writer, sink);
}

static void publish(ModelWriter *writer, Sink *sink) {
    if (rename(sink->draft, sink->path) != 0) fail_to_write(writer, sink);
    sink->draft = NULL;
}

static void discard(const Sink *sink) {
    if (sink->descriptor >= 0) close(sink->descriptor);
    if (sink->draft) unlink(sink->draft);
}

static void encode(ModelWriter *writer) {
    writer->file.position = writer->data.position = 0;
    put_model(writer);
}

static bool fits(ModelWriter *writer, bool is_external) {
    writer->location = is_external ? file_name_of(writer->data.path) : NULL;
    writer->lengths.count = 0;
    encode(writer);
    return writer->file.position <= MOST_FILE_BYTES;
}

static void write_files(Context *context, void *state) {
    ModelWriter *writer = state;
    writer->context = context;
    writer->data.path = format_text(context, "%s" DATA_ENDING, writer->file.path);
    if (!fits(writer, writer->model->has_external_data) && !fits(writer, true))
        raise_error(context, OW_ERR_MODEL, "%s would pass 2 GiB, even with external data",
                    writer->file.path);
    bool has_data = writer->data.position > 0;
    if (has_data && writer->model->has_training)
        raise_error(context, OW_ERR_UNSUPPORTED,
                    "%s has training_info, which may refer to external data that would move",
                    writer->model->path);
    open_draft(writer, &writer->file);
    if (has_data) open_draft(writer, &writer->data);
    encode(writer);
    close_draft(writer, &writer->file);
    if (has_data) close_draft(writer, &writer->data);
    if (has_data) publish(writer, &writer->data);
    publish(writer, &writer->file);
}

ow_status write_model(const Model *model, const char *path, int64_t *bytes, ow_error *error) {
    TRY(check_sources_are_spared(model, path, error));
    ModelWriter writer = {
        .model = model, .file = {.path = path, .descriptor = -1}, .data = {.descriptor = -1}};
    Arena arena = {0};
    ow_status status = context_run(&arena, error, write_files, &writer);
    discard(&writer.file);
    discard(&writer.data);
    arena_free(&arena);
    *bytes = writer.file.position + writer.data.position;
    return status;
}
