#include "cli/output.h"

#include "api/model.h"
#include "base/file.h"
#include "base/tensor.h"
#include "cli/npy.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static Path path_in(const char *folder, const char *name, const char *ending) {
    Path path;
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    snprintf(path.text, sizeof path.text, "%s%s%s%s", folder, slash, name, ending);
    return path;
}

Path path_of_output(const char *folder, const char *name) {
    Path file;
    snprintf(file.text, sizeof file.text, "%s", name);
    for (char *slash = file.text; (slash = strchr(slash, '/'));) *slash = '_';
    return path_in(folder, file.text, ".npy");
}

static Path path_of(const char *folder, const Output *output) {
    return output->tensor ? path_of_output(folder, output->name)
                          : path_in(folder, output->name, "");
}

static bool write_output(int descriptor, const Output *output) {
    for (int i = 0; i < output->piece_count; i++)
        if (!write_all(descriptor, output->pieces[i].start, output->pieces[i].length)) return false;
    return !output->tensor || write_npy(descriptor, output->tensor);
}

static bool is_file(const char *path, const struct stat *file) {
    struct stat facts;
    return path && stat(path, &facts) == 0 && facts.st_dev == file->st_dev &&
           facts.st_ino == file->st_ino;
}

/* The name of the input that has this file, or NULL. */
static const char *find_input(const Invocation *invocation, const Outputs *outputs,
                              const struct stat *file) {
    if (is_file(invocation->file, file)) return invocation->file;
    for (int i = 0; i < invocation->count; i++)
        if (is_file(invocation->paths[i], file)) return invocation->paths[i];
    for (int i = 0; i < outputs->count; i++)
        if (is_file(outputs->items[i].expected_path.text, file))
            return outputs->items[i].expected_path.text;
    if (!invocation->model) return NULL;
    EACH(mapping, invocation->model->model->mappings)
        if (mapping->bytes.device == file->st_dev && mapping->bytes.inode == file->st_ino)
            return invocation->file;
    return NULL;
}

static ow_status check_inputs_are_spared(const Outputs *outputs, const char *folder,
                                         const Invocation *invocation, ow_error *error) {
    for (int i = 0; i < outputs->count; i++) {
        Path path = path_of(folder, &outputs->items[i]);
        struct stat file;
        const char *input =
            stat(path.text, &file) == 0 ? find_input(invocation, outputs, &file) : NULL;
        if (input)
            return fail(error, OW_ERR_FILE,
                        "writing %s would replace the input %s; give -o another folder", path.text,
                        input);
    }
    return OW_OK;
}

static ow_status check_paths_differ(const Outputs *outputs, const char *folder, ow_error *error) {
    for (int i = 0; i < outputs->count; i++) {
        const char *name = outputs->items[i].name;
        Path path = path_of_output(folder, name);
        for (int other = 0; strchr(name, '/') && other < outputs->count; other++)
            if (other != i &&
                same_text(path.text, path_of_output(folder, outputs->items[other].name).text))
                return fail(error, OW_ERR_FILE,
                            "the outputs '%s' and '%s' would both be written to %s", name,
                            outputs->items[other].name, path.text);
    }
    return OW_OK;
}

static ow_status fail_to_write(const char *folder, const Output *output, ow_error *error) {
    const char *reason = strerror(errno);
    return fail(error, OW_ERR_FILE, "cannot write %s: %s", path_of(folder, output).text, reason);
}

static ow_status write_draft(Output *output, const char *folder, ow_error *error) {
    Path path = path_of(folder, output);
    bool is_done = open_draft(&output->draft, path.text) &&
                   write_output(output->draft.descriptor, output) &&
                   close_draft(&output->draft, path.text);
    return is_done ? OW_OK : fail_to_write(folder, output, error);
}

static ow_status write_and_rename(const Outputs *outputs, const char *folder, ow_error *error) {
    for (int i = 0; i < outputs->count; i++) TRY(write_draft(&outputs->items[i], folder, error));
    for (int i = 0; i < outputs->count; i++) {
        Output *output = &outputs->items[i];
        Path path = path_of(folder, output);
        if (!publish_draft(&output->draft, path.text)) return fail_to_write(folder, output, error);
        size_t bytes = 0;
        for (int piece = 0; piece < output->piece_count; piece++)
            bytes += output->pieces[piece].length;
        if (output->tensor)
            printf("%s: %s\n", path.text, describe_tensor(output->tensor).text);
        else
            printf("%s: %zu bytes\n", path.text, bytes);
    }
    return OW_OK;
}

ow_status save_outputs(const Outputs *outputs, const char *folder, const Invocation *invocation,
                       ow_error *error) {
    TRY(check_paths_differ(outputs, folder, error));
    if (!make_folders(folder, 0777))
        return fail(error, OW_ERR_FILE, "cannot make the folder %s: %s", folder, strerror(errno));
    /* Only now that the folder exists is it known where a path such as new/.. leads. */
    TRY(check_inputs_are_spared(outputs, folder, invocation, error));
    ow_status status = write_and_rename(outputs, folder, error);
    for (int i = 0; i < outputs->count; i++) discard_draft(&outputs->items[i].draft);
    return status;
}
