/* Applying a rule to a node, to weld, fold or infer. */
#ifndef OW_ONNX_INFER_APPLY_H
#define OW_ONNX_INFER_APPLY_H

#include "onnx/infer/support.h"

/* The trace has its symbols, and its machine or its welding. It has no node for work on weights. */
void enter_trace(Trace *trace, Context *context, const GraphNode *node);
/* With the inputs in place. */
void apply_rule(Trace *trace);
void release_made(Trace *trace);

/* Applies the rule to constants. There is an input and an output for each of the node's. An output
 * gets a reference or NULL, and after a failure always NULL. */
ow_status evaluate_rule(Machine *machine, const GraphNode *node, SharedTensor *const *inputs,
                        SharedTensor **outputs, ow_error *error);

#endif
