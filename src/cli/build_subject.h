/* The inputs of build and warm, from declarations and the command line. */
#ifndef OW_CLI_BUILD_SUBJECT_H
#define OW_CLI_BUILD_SUBJECT_H

#include "cli/invocation.h"
#include "compile/explore.h"
#include "onnx/lower/carry.h"

typedef struct Subject {
    Network *network;
    Shaped *inputs;
    ow_tensor *values; /* of each: without data, unless the input is fixed to it */
    int count;
    const IntList *outputs; /* of a model, as first_region() takes them */
} Subject;

/* prepare_invocation(), without the arguments. */
ow_status open_subject(const Options *options, Invocation *invocation, ow_error *error);
/* An operator's network is made in `own`, which starts as zeros but for its `generated`. */
Subject read_subject(Context *context, const Invocation *invocation, const Options *options,
                     Network *own);

bool has_caches(Subject subject);
/* A range for each symbol of the subject's first region, with all the values that it can have. */
Range *open_sizes(Context *context, const Region *region, Subject subject);
/* -1 if the name is NULL. */
int symbol_named(const Region *region, const char *name);

#endif
