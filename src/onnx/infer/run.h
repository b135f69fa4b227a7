/* Running a graph, node by node. */
#ifndef OW_ONNX_INFER_RUN_H
#define OW_ONNX_INFER_RUN_H

#include "onnx/infer/support.h"

/* The state of one run. All but the first three start as zeros. */
typedef struct Runner {
    Machine *machine;
    ow_error *error;    /* not NULL */
    int64_t most_steps; /* nodes and turns of loops; 0 for no limit */
    int64_t steps;
    SharedTensor **slots; /* by the id of a value */
    int slot_count;
    struct Profile *profile; /* if not NULL, a model that runs as one plan fills it */
    const GraphNode *failed; /* the outermost node that did, or NULL */
    char disagreement[256];  /* how the feeds give one name two sizes, or empty */
} Runner;

void end_run(Runner *runner);

/* What the value was given, else its weight, else NULL. It is not retained. */
ow_status read_value(Runner *runner, const GraphValue *value, SharedTensor **stored);
/* Retains the stored tensor, and releases the one before. Either may be NULL. */
ow_status write_value(Runner *runner, const GraphValue *value, SharedTensor *stored);

/* `call` is the node, with its attributes bound, whose function this is in; or NULL. */
ow_status run_node(Runner *runner, const GraphNode *node, const GraphNode *call);
/* With its inputs written. `results` gets a reference for each output, and the graph's own values
 * are cleared. After a failure it gets none. */
ow_status run_graph(Runner *runner, const Graph *graph, const GraphNode *call,
                    SharedTensor **results);

/* Replaces a reference with a row-major tensor of its type in the model, which nothing shares. It
 * copies only if it must. The place is the host, or the machine's. */
ow_status take_tensor(Runner *runner, Residence place, SharedTensor **stored, ow_tensor *tensor);

ow_status count_step(Runner *runner);

/* control.c: If, Loop and the calls of functions. */
ow_status run_control(Runner *runner, const GraphNode *node, const GraphNode *call);

#endif
