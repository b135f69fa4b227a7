#include "cli/output.h"

#include "base/file.h"
#include "base/tensor.h"
#include "cli/npy.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Longer than any path that the system takes, so that one cut to fit is still refused. */
typedef struct Path {
    char text[PATH_MAX + 8];
} Path;

static Path path_in(const char *folder, const char *name, const char *ending) {
    Path path;
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    snprintf(path.text, sizeof path.text, "%s%s%s%s", folder, slash, name, ending);
    return path;
}

static bool is_same_file(const char *left, const char *right) {
    struct stat left_facts, right_facts;
    return stat(left, &left_facts) == 0 && stat(right, &right_facts) == 0 &&
           left_facts.st_dev == right_facts.st_dev && left_facts.st_ino == right_facts.st_ino;
}

static ow_status check_input_is_spared(const Outputs *outputs, const char *folder,
                                       const char *input, ow_error *error) {
    for (int i = 0; i < outputs->count; i++) {
        Path path = path_in(folder, outputs->items[i].name, ".npy");
        if (is_same_file(path.text, input))
            return fail(error, OW_ERR_FILE,
                        "writing %s would replace the input %s; give -o another folder", path.text,
                        input);
    }
    return OW_OK;
}

static ow_status fail_to_write(const char *folder, const Output *output, ow_error *error) {
    const char *reason = strerror(errno);
    return fail(error, OW_ERR_FILE, "cannot write %s: %s",
                path_in(folder, output->name, ".npy").text, reason);
}

/* Those of any new file; mkstemp() gives narrower ones. */
static mode_t usual_permissions(void) {
    mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

/* Leaves `draft` empty unless it made that file. */
static ow_status write_draft(const Output *output, const char *folder, Path *draft,
                             ow_error *error) {
    *draft = path_in(folder, ".opweld-", "XXXXXX");
    int descriptor = mkstemp(draft->text);
    if (descriptor < 0) {
        draft->text[0] = '\0';
        return fail_to_write(folder, output, error);
    }
    (void)fchmod(descriptor, usual_permissions()); /* some file systems have none */
    ow_status status =
        write_npy(descriptor, output->tensor) ? OW_OK : fail_to_write(folder, output, error);
    if (close(descriptor) != 0 && status == OW_OK) return fail_to_write(folder, output, error);
    return status;
}

static ow_status write_and_rename(const Outputs *outputs, const char *folder, Path *drafts,
                                  ow_error *error) {
    for (int i = 0; i < outputs->count; i++)
        TRY(write_draft(&outputs->items[i], folder, &drafts[i], error));
    for (int i = 0; i < outputs->count; i++) {
        const Output *output = &outputs->items[i];
        Path path = path_in(folder, output->name, ".npy");
        if (rename(drafts[i].text, path.text) != 0) return fail_to_write(folder, output, error);
        drafts[i].text[0] = '\0';
        printf("%s: %s\n", path.text, describe_tensor(output->tensor).text);
    }
    return OW_OK;
}

ow_status save_outputs(const Outputs *outputs, const char *folder, const char *const *inputs,
                       int input_count, ow_error *error) {
    if (!make_folders(folder, 0777))
        return fail(error, OW_ERR_FILE, "cannot make the folder %s: %s", folder, strerror(errno));
    /* Only now that the folder exists is it known where a path such as new/.. leads. */
    for (int i = 0; i < input_count; i++)
        if (inputs[i]) TRY(check_input_is_spared(outputs, folder, inputs[i], error));
    Path drafts[OW_MAX_OPERANDS] = {0};
    ow_status status = write_and_rename(outputs, folder, drafts, error);
    for (int i = 0; i < outputs->count; i++)
        if (drafts[i].text[0]) unlink(drafts[i].text);
    return status;
}
