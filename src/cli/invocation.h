/* The operator and the arguments that a command line names. */
#ifndef OW_CLI_INVOCATION_H
#define OW_CLI_INVOCATION_H

#include "cli/options.h"

typedef struct Invocation {
    ow_module *own_module; /* NULL for a standard operator */
    ow_operator *op;
    int count;
    ow_argument arguments[MOST_BINDINGS];
    ow_tensor tensors[MOST_BINDINGS];
    const char *paths[MOST_BINDINGS]; /* of the arguments that come from files */
    bool is_drawn[MOST_BINDINGS];     /* has memory, and waits for bench to fill it */
} Invocation;

/* The invocation starts as zeros. It is to be released, also after a failure. */
ow_status prepare_invocation(const Options *options, Invocation *invocation, ow_error *error);
void release_invocation(Invocation *invocation);

/* Whether the operator writes to the argument called `name`. */
bool is_written(const ow_operator *op, const char *name);

/* The size of one of an invocation's tensors, which have no gaps. */
size_t dense_bytes(const ow_tensor *tensor);

#endif
