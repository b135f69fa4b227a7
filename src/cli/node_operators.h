/* --operators: the `.ow` operators that a model's nodes stand for. */
#ifndef OW_CLI_NODE_OPERATORS_H
#define OW_CLI_NODE_OPERATORS_H

#include "cli/options.h"

typedef struct OperatorFiles {
    ow_module *modules[MOST_OPERATOR_OPTIONS];
    ow_node_operator *entries;
    int count;
} OperatorFiles;

/* `files` starts as zeros. It is to be released, also after a failure. */
ow_status read_operator_files(const Options *options, OperatorFiles *files, ow_error *error);
void release_operator_files(OperatorFiles *files);

#endif
