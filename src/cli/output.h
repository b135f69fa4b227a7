/* Where the tensors of a finished run go: into a folder, to standard output, or to be compared. */
#ifndef OW_CLI_OUTPUT_H
#define OW_CLI_OUTPUT_H

#include "base/draft.h"
#include "cli/invocation.h"
#include "onnx/graph/graph.h"

#include <limits.h>

/* Longer than any path that the system takes, so that one cut to fit is still refused. */
typedef struct Path {
    char text[PATH_MAX + 8];
} Path;

typedef struct Output {
    const char *name;
    const ow_tensor *tensor; /* or NULL for a file that is called `name`, and made of the pieces */
    const Bytes *pieces;
    int piece_count;
    const ow_model *strings; /* whose codes it holds, or NULL */
    ow_tensor expected;
    Path expected_path; /* empty if nothing is expected */
    Draft draft;
} Output;

typedef struct Outputs {
    Output *items;
    int count;
} Outputs;

void print_outputs(const Outputs *outputs);

/* folder/name.npy, with '_' for each '/' of the name. */
Path path_of_output(const char *folder, const char *name);

/* Writes each to its path; none appears before all are written in full. Refuses to replace a file
 * that the run has read. */
ow_status save_outputs(const Outputs *outputs, const char *folder, const Invocation *invocation,
                       ow_error *error);

/* From a folder, or from one file if there is one output. The tensors are to be released, also
 * after a failure. */
ow_status read_expected(const Outputs *outputs, const char *place, ow_error *error);
/* Prints a verdict on each, and returns how many differ. */
int compare_outputs(const Outputs *outputs, Tolerance tolerance);

#endif
