/* ow_profile() for a model. */
#ifndef OW_CLI_PROFILE_MODEL_H
#define OW_CLI_PROFILE_MODEL_H

#include "cli/invocation.h"
#include "onnx/infer/run.h"

/* Runs it once. A kernel in a loop has one row, with the sums of all turns. */
ow_status profile_model(const Invocation *invocation, ow_profile_row **rows, int *row_count,
                        ow_error *error);

/* Runs the model, and releases its outputs. */
ow_status run_and_drop(const Invocation *invocation, Runner *runner);

#endif
