/* Which nodes of a model are the user's own operators. */
#ifndef OW_ONNX_INFER_ASSIGN_H
#define OW_ONNX_INFER_ASSIGN_H

#include "onnx/graph/graph.h"

typedef struct NodeOperators {
    const ow_node_operator *items;
    int count;
} NodeOperators;

/* Sets each node's `own`. The model compiles their texts again, so the caller's modules may go. */
ow_status assign_operators(Model *model, NodeOperators operators, ow_error *error);

/* The type without "ai.onnx." before it. */
const char *plain_node_type(const char *type);

#endif
