/* The inputs of build and warm, from declarations and the command line. */
#ifndef OW_CLI_BUILD_SUBJECT_H
#define OW_CLI_BUILD_SUBJECT_H

#include "cli/invocation.h"
#include "onnx/lower/network.h"

typedef struct Subject {
    Network *network;
    Shaped *inputs;
    ow_tensor *values; /* of each: without data, unless the input is fixed to it */
    int count;
} Subject;

/* prepare_invocation(), without the arguments. */
ow_status open_subject(const Options *options, Invocation *invocation, ow_error *error);
/* An operator's network is made in `own`, which starts as zeros but for its `generated`. */
Subject read_subject(Context *context, const Invocation *invocation, const Options *options,
                     Network *own);

/* -1 if the name is NULL. */
int symbol_named(const Region *region, const char *name);

#endif
