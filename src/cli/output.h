/* Where the tensors of a finished call go: into a folder, or to standard output. */
#ifndef OW_CLI_OUTPUT_H
#define OW_CLI_OUTPUT_H

#include "base/status.h"

typedef struct Output {
    const char *name;
    const ow_tensor *tensor;
} Output;

typedef struct Outputs {
    Output items[OW_MAX_OPERANDS];
    int count;
} Outputs;

void print_outputs(const Outputs *outputs);

/* Writes folder/name.npy for each; none appears before all are written in full. Refuses to replace
 * one of the files `inputs`, where NULL stands for no file. */
ow_status save_outputs(const Outputs *outputs, const char *folder, const char *const *inputs,
                       int input_count, ow_error *error);

#endif
