/* The type of an expression, from its tensors and casts. */
#include "lang/lowering.h"

ow_type type_or_default(Typing typing) {
    if (typing.type != OW_AUTO) return typing.type;
    return typing.is_real ? OW_F32 : OW_I64;
}

Typing join_types(const Lowering *lowering, const Node *node, Typing left, Typing right) {
    if (left.type == OW_AUTO && right.type == OW_AUTO)
        return (Typing){OW_AUTO, left.is_real || right.is_real};
    if (left.type == OW_AUTO) return right;
    if (right.type == OW_AUTO || right.type == left.type) return left;
    reject(lowering, node, OW_ERR_TYPE,
           "cannot mix %s and %s in %s; cast one of them, as in %s(...)",
           ow_type_name(node->swapped ? right.type : left.type),
           ow_type_name(node->swapped ? left.type : right.type), quote(lowering, node),
           ow_type_name(type_is_float(right.type) ? right.type : left.type));
}

static Typing join_children(const Lowering *lowering, const Node *node, int first) {
    Typing typing = infer_type(lowering, child(node, first));
    for (int i = first + 1; i < node->children.count; i++)
        typing = join_types(lowering, node, typing, infer_type(lowering, child(node, i)));
    return typing;
}

static Typing infer_operation(const Lowering *lowering, const Node *node) {
    if (operation_compares(node->op) || operation_is_logical(node->op))
        return (Typing){OW_BOOL, false};
    Typing typing = join_children(lowering, node, 0);
    typing.is_real |= operation_needs_floats(node->op);
    bool widens = node->kind == NODE_REDUCE && (node->op == OP_ADD || node->op == OP_MUL);
    if (widens && typing.type != OW_AUTO && !type_is_float(typing.type))
        typing.type = type_is_unsigned(typing.type) ? OW_U64 : OW_I64;
    return typing;
}

Typing infer_type(const Lowering *lowering, const Node *node) {
    switch (node->kind) {
    case NODE_NUMBER:
        return (Typing){node->number.type == OW_BOOL ? OW_BOOL : OW_AUTO,
                        node->number.type == OW_F64};
    case NODE_NAME:
    case NODE_ACCESS: {
        const Binding *binding = look_up(lowering, node->name); /* an index may be unbound yet */
        return (Typing){binding && binding->view ? binding->view->type : OW_AUTO, false};
    }
    case NODE_CAST: return (Typing){named_type(lowering, node->name), false};
    case NODE_WHERE: return join_children(lowering, node, 1);
    case NODE_APPLY:
    case NODE_REDUCE: return infer_operation(lowering, node);
    case NODE_LOCATE: return (Typing){OW_I64, false};
    case NODE_HIGHEST:
    case NODE_LOWEST: return (Typing){OW_AUTO, limit_of(lowering, node).type == OW_F64};
    default: return (Typing){OW_AUTO, false};
    }
}
