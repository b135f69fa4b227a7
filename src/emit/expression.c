#include "emit/emitter.h"

#include <inttypes.h>

static const char *operation_form(Emitter *emitter, Operation op, Value left) {
    static const char *const primitives[] = {
        [OP_DIV] = "divide", [OP_MOD] = "modulo", [OP_MIN] = "minimum", [OP_MAX] = "maximum"};
    bool is_float = type_is_float(left.type);
    if (operation_is_logical(op))
        return op == OP_NOT ? "~#0" : op == OP_AND ? "#0 & #1" : "#0 | #1";
    if (op == OP_NEGATE) return is_float ? "-#0" : FORMAT(emitter, "-(vu%d)#0", 8 * left.width);
    if (operation_compares(op) || (is_float && op <= OP_DIV))
        return FORMAT(emitter, "#0 %s #1", operation_name(op));
    if (op <= OP_MUL) /* only unsigned arithmetic wraps in C */
        return FORMAT(emitter, "(vu%d)#0 %s (vu%d)#1", 8 * left.width, operation_name(op),
                      8 * left.width);
    return FORMAT(emitter, "%s_%s(%s)", op <= OP_MAX ? primitives[op] : operation_name(op),
                  lane_type(left), operation_is_unary(op) ? "#0" : "#0, #1");
}

Value emit_operation(Emitter *emitter, Operation op, Value left, Value right) {
    if (op == OP_AND || op == OP_OR) {
        bool follows_left = left.parts && (!right.parts || left.width < right.width);
        int width = follows_left ? left.width : right.width;
        left = resize_mask(emitter, left, width);
        right = resize_mask(emitter, right, width);
    }
    return compute(emitter, operation_compares(op) ? OW_BOOL : left.type,
                   operation_form(emitter, op, left), left, right, (Value){0});
}

static bool varies(const Emitter *emitter, const Expr *expr) {
    return emitter->vector && expr_uses(expr, emitter->vector->index);
}

/* C text for a uniform integer, which is cheaper to work out before it is spread; or NULL. */
static const char *scalar_text(Emitter *emitter, const Expr *expr) {
    if (!type_is_integer(expr->type)) return NULL;
    const char *type = ow_type_name(expr->type);
    bool is_minimum = expr->kind == EXPR_APPLY && expr->op == OP_MIN;
    if (expr->kind == EXPR_CONSTANT) return FORMAT(emitter, "(%s)0x%" PRIX64, type, expr->bits);
    if (expr->kind == EXPR_SIZE)
        return FORMAT(emitter, "(%s)(%s)", type, size_text(emitter, expr->sizes.items[0]));
    if (expr->kind == EXPR_READ && !expr->inside)
        return FORMAT(emitter, "load_%s(%s)", type, address_text(emitter, expr));
    if (expr->kind != EXPR_CAST && !is_minimum) return NULL;
    const char *first = scalar_text(emitter, expr->operands[0]);
    if (!first || !is_minimum) return first ? FORMAT(emitter, "(%s)%s", type, first) : NULL;
    const char *second = scalar_text(emitter, expr->operands[1]);
    return second ? FORMAT(emitter, "least_%s(%s, %s)", type, first, second) : NULL;
}

static Value emit_size(Emitter *emitter, const Expr *expr) {
    const Size *size = expr->sizes.items[0];
    const Size *step = size_stride(emitter->ir, size, emitter->vector->index);
    const char *text = size_text(emitter, size);
    if (step) return ramp(emitter, expr->type, text, size_text(emitter, step));
    return emit_lane_by_lane(emitter, expr->type, text, NULL);
}

static Value emit_new(Emitter *emitter, const Expr *expr) {
    if (expr->kind == EXPR_CONSTANT) return constant(emitter, expr->type, expr->bits);
    const char *scalar = varies(emitter, expr) ? NULL : scalar_text(emitter, expr);
    if (scalar) return splat(emitter, expr->type, scalar);
    if (expr->kind == EXPR_CAST && varies(emitter, expr) && can_widen_read(emitter, expr))
        return emit_widened_read(emitter, expr);
    Value operands[3] = {0};
    for (int i = 0; i < 3 && expr->operands[i]; i++)
        operands[i] = emit_expr(emitter, expr->operands[i]);
    switch (expr->kind) {
    case EXPR_SIZE: return emit_size(emitter, expr);
    case EXPR_READ: return emit_read(emitter, expr);
    case EXPR_CAST: return emit_cast(emitter, operands[0], expr->type);
    case EXPR_APPLY: return emit_operation(emitter, expr->op, operands[0], operands[1]);
    case EXPR_SELECT: return select_lanes(emitter, operands[0], operands[1], operands[2]);
    default: raise_error(emitter->context, OW_ERR_INTERNAL, "internal error: an early accumulator");
    }
}

Value emit_expr(Emitter *emitter, const Expr *expr) {
    EACH(known, emitter->known)
        if (known->expr == expr) return known->value;
    Value value = emit_new(emitter, expr);
    PUSH(emitter->context, emitter->known, (Known){expr, value});
    return value;
}

/* Locals and accumulators change as the loops run, so they are left where they are. */
static bool is_determined(const Emitter *emitter, const Expr *expr) {
    EACH(index, expr->indices)
        if (!list_contains(emitter->indices, *index)) return false;
    return expr->kind != EXPR_ACCUMULATOR && !(expr->buffer && expr->buffer->kind >= BUFFER_LOCAL);
}

static void hoist_from(Emitter *emitter, const Expr *root) {
    ExprList nodes = expr_nodes(emitter->ir, root);
    bool *is_ready = NEW_ARRAY(emitter->context, bool, emitter->ir->expr_count);
    EACH(node, nodes) {
        const Expr *const *operands = (*node)->operands;
        bool ready = is_determined(emitter, *node);
        for (int i = 0; i < 3 && operands[i]; i++) ready &= is_ready[operands[i]->id];
        is_ready[(*node)->id] = ready;
        for (int i = 0; i < 3 && operands[i] && !ready; i++)
            if (is_ready[operands[i]->id]) emit_expr(emitter, operands[i]);
    }
    if (is_ready[root->id]) emit_expr(emitter, root);
}

void hoist_invariants(Emitter *emitter, Block block) {
    EACH(stmt, block) {
        if ((*stmt)->value) hoist_from(emitter, (*stmt)->value);
        hoist_invariants(emitter, (*stmt)->body);
    }
}
