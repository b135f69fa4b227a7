/* The files that a model is written to. */
#include "base/file.h"
#include "base/text.h"
#include "onnx/format/onnx.h"
#include "onnx/format/writer.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#define DATA_ENDING ".data"

enum { MOST_FILE_BYTES = INT32_MAX }; /* that Protocol Buffers read */

static ow_status check_target(const Model *model, const char *path, ow_error *error) {
    struct stat facts;
    if (stat(path, &facts) != 0) return OW_OK;
    if (!S_ISREG(facts.st_mode))
        return fail(error, OW_ERR_FILE, "cannot write %s: it is not a plain file", path);
    EACH(mapping, model->mappings)
        if (mapping->bytes.device == facts.st_dev && mapping->bytes.inode == facts.st_ino)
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

static void open_sink(ModelWriter *writer, Sink *sink) {
    if (!open_draft(&sink->draft, sink->path)) fail_to_write(writer, sink);
}

static void close_sink(ModelWriter *writer, Sink *sink) {
    flush_sink(writer, sink);
    if (!close_draft(&sink->draft, sink->path)) fail_to_write(writer, sink);
}

static void publish(ModelWriter *writer, Sink *sink) {
    if (!publish_draft(&sink->draft, sink->path)) fail_to_write(writer, sink);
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
    open_sink(writer, &writer->file);
    if (has_data) open_sink(writer, &writer->data);
    encode(writer);
    close_sink(writer, &writer->file);
    if (has_data) close_sink(writer, &writer->data);
    if (has_data) publish(writer, &writer->data);
    publish(writer, &writer->file);
}

ow_status write_model(const Model *model, const char *path, int64_t *bytes, ow_error *error) {
    TRY(check_sources_are_spared(model, path, error));
    ModelWriter writer = {.model = model, .file = {.path = path}};
    Arena arena = {0};
    ow_status status = context_run(&arena, error, write_files, &writer);
    discard_draft(&writer.file.draft);
    discard_draft(&writer.data.draft);
    arena_free(&arena);
    *bytes = writer.file.position + writer.data.position;
    return status;
}
