#include "cli/node_operators.h"

#include "cli/subject.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static ow_status add_entry(OperatorFiles *files, ow_node_operator entry, ow_error *error) {
    size_t bytes = sizeof entry * ((size_t)files->count + 1);
    ow_node_operator *larger = realloc(files->entries, bytes);
    if (!larger) return fail_to_allocate(error, bytes);
    files->entries = larger;
    larger[files->count++] = entry;
    return OW_OK;
}

/* FILE.ow or TYPE=OPERATOR, which it cuts in place. */
static ow_status read_option(OperatorFiles *files, char *word, ow_module **module,
                             ow_error *error) {
    char *equals = access(word, F_OK) == 0 ? NULL : strchr(word, '=');
    if (equals) {
        *equals = '\0';
        ow_operator *op;
        TRY(open_operator(equals + 1, module, &op, error));
        return add_entry(files, (ow_node_operator){word, op}, error);
    }
    TRY(ow_compile_file(word, module, error));
    for (int i = 0; i < ow_operator_count(*module); i++)
        TRY(add_entry(files, (ow_node_operator){NULL, ow_operator_at(*module, i)}, error));
    return OW_OK;
}

ow_status read_operator_files(const Options *options, OperatorFiles *files, ow_error *error) {
    for (int i = 0; i < options->operator_count; i++)
        TRY(read_option(files, options->operators[i], &files->modules[i], error));
    return OW_OK;
}

void release_operator_files(OperatorFiles *files) {
    for (int i = 0; i < MOST_OPERATOR_OPTIONS; i++) ow_module_free(files->modules[i]);
    free(files->entries);
}
