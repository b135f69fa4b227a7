/* Reductions. argmin and argmax become two plain ones. */
#include "lang/lowering.h"

static const Expr *lower_body(Lowering *lowering, const Node *node, ow_type type) {
    const Node *body = child(node, 0);
    if (operation_is_logical(node->op)) return lower_condition(lowering, body);
    Typing typing = infer_type(lowering, body);
    bool takes_place = typing.type == OW_AUTO && node->kind == NODE_REDUCE && type != OW_BOOL;
    ow_type own = takes_place ? type : type_or_default(typing);
    const Expr *value = lower_for_arithmetic(lowering, body, own);
    if ((node->op == OP_ADD || node->op == OP_MUL) && !type_is_float(own))
        return expr_cast(lowering->ir, type_is_unsigned(own) ? OW_U64 : OW_I64, value);
    return value;
}

static const Expr *reduce(Ir *ir, Operation op, SizeList indices, const Expr *body) {
    if (body->type == OW_BOOL && op == OP_MIN) op = OP_AND;
    if (body->type == OW_BOOL && op == OP_MAX) op = OP_OR;
    if (domain_is_empty(ir, indices))
        return expr_constant(ir, body->type, operation_identity(op, body->type));
    return expr_reduce(ir, op, indices, body);
}

static const Expr *refuse_nothing(Lowering *lowering, const Node *node, SizeList indices) {
    Ir *ir = lowering->ir;
    const char *message =
        format_text(lowering->context, "%s of nothing: its indices range over %s", node->name,
                    show_shape(lowering, OW_AUTO, extents_of(ir, indices)));
    if (!lowering->path) REJECT(lowering, node, OW_ERR_SHAPE, "%s", message);
    const Expr *zero = expr_constant(ir, OW_I64, 0);
    const Expr *counts = on_path(lowering, expr_constant(ir, OW_BOOL, 1));
    if (!domain_is_empty(ir, counts->indices))
        add_check(lowering, node, counts, zero, (Failure){OW_ERR_INDEX, message, NULL});
    return zero;
}

/* The first position that holds the extreme. If there is a NaN, that is the extreme, and equals
 * nothing. A lone index counts in its own range; several count in row-major order. */
static const Expr *locate(Lowering *lowering, const Node *node, SizeList indices,
                          const Expr *body) {
    Ir *ir = lowering->ir;
    if (domain_is_empty(ir, indices)) return refuse_nothing(lowering, node, indices);
    if (body->type == OW_BOOL) body = expr_cast(ir, OW_U8, body);
    const Expr *found = expr_apply(ir, OP_EQUAL, body, reduce(ir, node->op, indices, body));
    if (type_is_float(body->type))
        found = expr_apply(ir, OP_OR, found, expr_apply(ir, OP_NOT_EQUAL, body, body));
    const Size *position = row_major_position(ir, indices, extents_of(ir, indices));
    if (node->indices.count == 1 && node->indices.items[0]->kind == NODE_RANGE)
        position = look_up(lowering, node->indices.items[0]->name)->sizes.items[0];
    const Expr *candidate = expr_select(ir, found, expr_size(ir, OW_I64, position),
                                        expr_constant(ir, OW_I64, INT64_MAX));
    return reduce(ir, OP_MIN, indices, candidate);
}

const Expr *lower_reduction(Lowering *lowering, const Node *node, ow_type type) {
    int outer_names = lowering->scope.count;
    int outer_indices = lowering->indices.count;
    SizeList indices = bind_indices(lowering, node->indices, node->children);
    const Size *steps = size_product(lowering->ir, extents_of(lowering->ir, lowering->indices));
    if (!size_fits(lowering->ir, steps))
        REJECT(lowering, node, OW_ERR_SHAPE, "the number of steps of this %s overflows 64 bits%s",
               node->name, show_symbols(lowering->context, steps));
    const Expr *body = lower_body(lowering, node, type);
    const Expr *result = node->kind == NODE_LOCATE ? locate(lowering, node, indices, body)
                                                   : reduce(lowering->ir, node->op, indices, body);
    lowering->scope.count = outer_names;
    lowering->indices.count = outer_indices;
    return type_is_half(type) ? result : expr_cast(lowering->ir, type, result);
}
