/* The operator or model, and the arguments, that a command line names. */
#ifndef OW_CLI_INVOCATION_H
#define OW_CLI_INVOCATION_H

#include "cli/options.h"

typedef struct Invocation {
    const char *file;      /* the .ow or .onnx one; NULL for a standard operator */
    ow_module *own_module; /* of a .ow file */
    ow_operator *op;       /* one of these two is NULL */
    ow_model *model;
    int count;
    int given_count; /* the arguments after these come from a model's declarations */
    ow_argument *arguments;
    ow_tensor *tensors;
    const char **paths; /* of the arguments that come from files */
    bool *is_drawn;     /* has zeros, and waits for bench to fill it */
    ow_argument *sizes; /* a model's free sizes that are given by name */
    int size_count;
    bool has_chosen_sizes; /* for a drawn feed, as they were not given */
    ow_argument *wanted;   /* a model's outputs: those of --outputs, or all that are not carried */
    int wanted_count;
    const struct Carry *carry; /* of --carry, or NULL */
} Invocation;

/* The invocation starts as zeros. It is to be released, also after a failure. */
ow_status prepare_invocation(const Options *options, Invocation *invocation, ow_error *error);
void release_invocation(Invocation *invocation);

/* Adds an argument of which only the type and shape are known. */
ow_status add_drawn(Invocation *invocation, const char *name, const ow_tensor *like,
                    ow_error *error);

/* Whether the operator, which is NULL for a model, writes to the argument called `name`. */
bool is_written(const ow_operator *op, const char *name);

/* The size of one of an invocation's tensors, which have no gaps. */
size_t dense_bytes(const ow_tensor *tensor);

#endif
