/* The calls that a model's nodes make, found with no compiler and no device.
 *
 * Calls on small tensors run on the evaluator, as they may steer later nodes. The others give
 * zeros.
 */
#ifndef OW_CLI_DRY_RUN_H
#define OW_CLI_DRY_RUN_H

#include "cli/invocation.h"
#include "onnx/trace/trace.h"

typedef struct ExplainedCall {
    const GraphNode *node;
    const char *op, *text;
} ExplainedCall;

/* Those of the first time that the node ran. */
typedef struct NodeCalls {
    int first, count, visits;
} NodeCalls;

typedef struct DryRun {
    Machine machine; /* first, as the hooks get its address */
    Arena *arena;
    const char *form;
    LIST(ExplainedCall) calls;
    int kernel_count;
    Table nodes;
    ExplainedCall latest;
    NodeCalls *current;
    ow_error stop; /* its status is OW_OK if the run came to its end */
} DryRun;

/* It lives in the context's arena. */
DryRun *run_dry(Context *context, const Invocation *invocation, const char *form);
/* NULL for a node that the run did not reach. */
const NodeCalls *calls_of(Context *context, DryRun *run, const GraphNode *node);

#endif
