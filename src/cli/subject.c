#include "cli/subject.h"

#include "base/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

bool names_standard_operator(const char *subject) {
    if (strpbrk(subject, "./:")) return false;
    ow_module *standard;
    ow_operator *op;
    return !is_regular_file(subject) || ow_standard_module(&standard, NULL) != OW_OK ||
           ow_operator_find(standard, subject, &op, NULL) == OW_OK;
}

bool names_model(const char *subject) {
    const char *ending = strrchr(subject, '.');
    if (ending && strcasecmp(ending, ".onnx") == 0) return true;
    /* A look into a pipe would take the byte away. */
    if (names_standard_operator(subject) || !is_regular_file(subject)) return false;
    char *start;
    size_t length;
    bool is_model =
        read_file(subject, 1, &start, &length, NULL) == OW_OK && starts_like_onnx(start, length);
    free(start);
    return is_model;
}

static ow_status take_only_operator(ow_module *module, const char *path, ow_operator **op,
                                    ow_error *error) {
    int count = ow_operator_count(module);
    if (count == 0) return fail(error, OW_ERR_ARGUMENT, "%s has no operators", path);
    *op = ow_operator_at(module, 0);
    if (count == 1) return OW_OK;
    char names[1024];
    size_t length = 0;
    for (int i = 0; i < count && length < sizeof names; i++)
        length += (size_t)snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "",
                                   ow_operator_name(ow_operator_at(module, i)));
    return fail(error, OW_ERR_ARGUMENT, "%s has %d operators (%s); name one, as in %s:%s", path,
                count, names, path, ow_operator_name(*op));
}

ow_status open_operator(char *name, ow_module **module, ow_operator **op, ow_error *error) {
    if (names_standard_operator(name)) {
        ow_module *standard;
        TRY(ow_standard_module(&standard, error));
        return ow_operator_find(standard, name, op, error);
    }
    /* A colon may also be part of a path. */
    char *colon = access(name, F_OK) == 0 ? NULL : strrchr(name, ':');
    if (colon) *colon = '\0';
    TRY(ow_compile_file(name, module, error));
    if (!colon) return take_only_operator(*module, name, op, error);
    return ow_operator_find(*module, colon + 1, op, error);
}
