/* Which nodes opweld can run. */
#ifndef OW_ONNX_INFER_SUPPORT_H
#define OW_ONNX_INFER_SUPPORT_H

#include "onnx/rules/rules.h"

/* NULL unless there is one that is right for the node's domain and opset. */
const Rule *rule_for(const GraphNode *node);

/* Whether a call gives its function a graph. That is not supported: the graph could call the
 * function again, whose values have one place each. */
bool passes_graph(const GraphNode *node);

/* Whether the node has a rule or a function, and likewise every node within it. */
bool can_run(const GraphNode *node);

/* Lists everything that is unsupported, at once. It also refuses a node whose inputs or subgraphs
 * are not those of its operator. */
ow_status check_support(const Model *model, ow_error *error);
ow_status check_form(const GraphNode *node, ow_error *error);

/* If, Loop or Scan. */
bool is_control(const GraphNode *node);
/* SequenceMap or FlexAttention, which hold graphs too, and run as other nodes: see lower/expand.c.
 */
bool is_expanded(const GraphNode *node);
/* The Scan of opset 8, whose inputs start with sequence_lens and have a batch. */
bool is_batched_scan(const GraphNode *node);
/* These two are for a node that check_form() has passed. */
int scanned_input_count(const GraphNode *scan);
Graph *subgraph_of(const GraphNode *node, const char *name);

#endif
