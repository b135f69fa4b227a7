/* Nodes that are a user's own `.ow` operators. */
#ifndef OW_ONNX_RULES_OWN_H
#define OW_ONNX_RULES_OWN_H

#include "onnx/rules/rules.h"

/* Where a parameter's value comes from. With neither, it takes its default. */
typedef struct Supply {
    int input; /* or -1 */
    const Attribute *attribute;
} Supply;

typedef struct NodeCall {
    Supply parameters[OW_MAX_OPERANDS];
    ow_type types[MOST_TYPE_VARIABLES]; /* that attributes name */
    int outputs[OW_MAX_OPERANDS]; /* the operand of each: the results, then the mut parameters */
} NodeCall;

/* ---- own_match.c ---- */

/* Pairs the node's inputs, attributes and outputs with its operator's operands. */
ow_status match_own_node(const GraphNode *node, NodeCall *call, ow_error *error);
/* Likewise, and holds the types and ranks that the file declares against the signature. */
ow_status check_own_node(const GraphNode *node, ow_error *error);
/* Two lines, each after a line break: the node, and its operator's signature. */
const char *show_own_node(Context *context, const GraphNode *node);

/* ---- own.c ---- */

extern const Rule own_rule;

#endif
