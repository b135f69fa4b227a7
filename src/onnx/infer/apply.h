/* Applying a rule to a node, to run it or to infer. */
#ifndef OW_ONNX_INFER_APPLY_H
#define OW_ONNX_INFER_APPLY_H

#include "onnx/infer/support.h"

/* The trace has its symbols, and its machine if it runs. It has no node for work on weights. */
void enter_trace(Trace *trace, Context *context, const GraphNode *node);
/* With the inputs in place. */
void apply_rule(Trace *trace);
void release_made(Trace *trace);

#endif
