/* Types and shapes with symbols, and the elements of small integer tensors.
 *
 * Only the inputs' declarations are believed in full. Those of other values often hold the sizes of
 * the example that a model was exported with, so they give only the type and rank of what a foreign
 * operator makes. */
#ifndef OW_ONNX_INFER_INFER_H
#define OW_ONNX_INFER_INFER_H

#include "onnx/infer/support.h"

/* All zero but for the context is a new one. Its arrays borrow the stored tensors of small weights.
 */
typedef struct Inference {
    Context *context;
    /* If not NULL, it is called to go through the nodes of a subgraph, whose inputs are known. */
    void (*visit)(struct Inference *inference, Graph *graph);
    Symbols symbols;
    bool doubts_names; /* each free extent of an input is a size of its own */
    Table named_sizes;
    ArrayList arrays; /* by the id of a value */
    ow_status status; /* of the latest rule */
} Inference;

void infer_inputs(Inference *inference, const Graph *main_graph);
/* Returns what is wrong with a node that cannot run, or NULL. */
const char *infer_node(Inference *inference, const GraphNode *node);
/* The branch that an If takes, if its condition is known; else NULL. */
const Graph *decided_branch(Inference *inference, const GraphNode *node);

/* NULL if not even its type and rank are known. */
Array *inferred(Inference *inference, const GraphValue *value);
/* With NULL, it forgets; a constant is then looked at again. */
void set_inferred(Inference *inference, const GraphValue *value, Array *array);

/* positions.c: the n of a value that holds 0, 1, ..., n - 1 in any shape; or NULL. */
const Size *count_of_positions(Inference *inference, const GraphValue *value);
/* For a Gather: nothing else says that a table of positions limits the length of a sequence. */
void require_enough_rows(Inference *inference, Trace *trace);

/* For the functions of trace.h that need no node. */
Trace inference_trace(Inference *inference);

#endif
