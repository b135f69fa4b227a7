#include "backend/cpu/emitter.h"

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

static bool has_lane_pick(const Emitter *emitter, const Expr *expr) {
    EACH(pick, emitter->lane_picks)
        if (expr_uses(expr, pick->index)) return true;
    return false;
}

bool varies(const Emitter *emitter, const Expr *expr) {
    return emitter->vector &&
           (expr_uses(expr, emitter->vector->index) || has_lane_pick(emitter, expr));
}

const Size *lane_stride(Emitter *emitter, const Expr *node) {
    if (has_lane_pick(emitter, node)) return NULL;
    return size_stride(emitter->ir, node->sizes.items[0], emitter->vector->index);
}

static Value emit_size(Emitter *emitter, const Expr *expr) {
    const Size *step = lane_stride(emitter, expr);
    const char *text = size_text(emitter, expr->sizes.items[0]);
    if (step) return ramp(emitter, expr->type, text, size_text(emitter, step));
    return emit_lane_by_lane(emitter, expr->type, text, NULL);
}

void open_pick(Emitter *emitter, const Expr *pick) {
    const Size *index = pick->sizes.items[0];
    const Expr *position = pick->operands[0];
    if (!list_contains(emitter->picked, index)) PUSH(emitter->context, emitter->picked, index);
    if (varies(emitter, position)) {
        PUSH(emitter->context, emitter->lane_picks,
             (LanePick){index, spill(emitter, emit_expr(emitter, position))});
    } else {
        const char *value = emit_scalar(emitter, position);
        LINE(emitter, "%s = %s;", size_text(emitter, index), value);
    }
}

/* Another pick may give the index another value. */
void close_pick(Emitter *emitter, const Expr *pick) {
    const Size *index = pick->sizes.items[0];
    emitter->lane_picks.count -= varies(emitter, pick->operands[0]);
    EACH(known, emitter->known)
        if (known->expr && expr_uses(known->expr, index)) known->expr = NULL;
}

static Value emit_pick(Emitter *emitter, const Expr *pick) {
    open_pick(emitter, pick);
    Value value = emit_expr(emitter, pick->operands[1]);
    close_pick(emitter, pick);
    return value;
}

/* A bound that is a number needs no care for NaN. Where it is a zero, a sum settles the sign. */
static const char *bounding_form(Emitter *emitter, const Expr *expr, Value value) {
    const Expr *bound = expr->operands[1];
    if ((expr->op != OP_MIN && expr->op != OP_MAX) || !type_is_float(expr->type) || !bound ||
        bound->kind != EXPR_CONSTANT)
        return NULL;
    double number = scalar_to_double(bound->type, bound->bits);
    if (expr->op == OP_MAX && bound->bits == 0)
        return FORMAT(emitter, "larger_%s(#1, #0) + #1", lane_type(value));
    if (number == 0 || number != number) return NULL;
    return FORMAT(emitter, "%s_%s(#1, #0)", expr->op == OP_MAX ? "larger" : "smaller",
                  lane_type(value));
}

/* The C compiler divides a vector by a constant with a multiplication. */
static Value emit_application(Emitter *emitter, const Expr *expr, Value left, Value right) {
    const char *bounding = bounding_form(emitter, expr, left);
    if (bounding) return compute(emitter, expr->type, bounding, left, right, (Value){0});
    const Expr *divisor = expr->op == OP_DIV || expr->op == OP_MOD ? expr->operands[1] : NULL;
    if (!divisor || divisor->kind != EXPR_CONSTANT || !type_is_integer(expr->type) ||
        (int64_t)divisor->bits <= 0)
        return emit_operation(emitter, expr->op, left, right);
    const char *form = FORMAT(emitter, "divide_by_constant_%s(#0, %" PRId64 ")", lane_type(left),
                              (int64_t)divisor->bits);
    Value quotient = compute1(emitter, expr->type, form, left);
    return expr->op == OP_DIV ? quotient
                              : emit_operation(emitter, OP_SUB, left,
                                               emit_operation(emitter, OP_MUL, quotient, right));
}

static Value emit_new(Emitter *emitter, const Expr *expr) {
    if (expr->kind == EXPR_CONSTANT) return constant(emitter, expr->type, expr->bits);
    if (expr->kind == EXPR_PICK) return emit_pick(emitter, expr);
    if (!varies(emitter, expr) && has_scalar_form(expr))
        return splat(
            emitter, expr->type,
            FORMAT(emitter, "%s%s", expr->type == OW_BOOL ? "-" : "", emit_scalar(emitter, expr)));
    if (expr->kind == EXPR_CAST && varies(emitter, expr) && can_widen_read(emitter, expr))
        return emit_widened_read(emitter, expr);
    Value operands[3] = {0};
    for (int i = 0; i < 3 && expr->operands[i]; i++)
        operands[i] = emit_expr(emitter, expr->operands[i]);
    switch (expr->kind) {
    case EXPR_SIZE: return emit_size(emitter, expr);
    case EXPR_READ: return emit_read(emitter, expr);
    case EXPR_CAST: return emit_cast(emitter, operands[0], expr->type);
    case EXPR_APPLY: return emit_application(emitter, expr, operands[0], operands[1]);
    case EXPR_SELECT: return select_lanes(emitter, operands[0], operands[1], operands[2]);
    default: raise_error(emitter->context, OW_ERR_INTERNAL, "internal error: an early accumulator");
    }
}

const Known *find_known(const Emitter *emitter, const Expr *expr, bool is_scalar) {
    EACH(known, emitter->known)
        if (known->expr == expr && (known->scalar != NULL) == is_scalar) return known;
    return NULL;
}

Value emit_expr(Emitter *emitter, const Expr *expr) {
    const Known *known = find_known(emitter, expr, false);
    if (known) return known->value;
    Value value = emit_new(emitter, expr);
    PUSH(emitter->context, emitter->known, (Known){expr, value});
    return value;
}
