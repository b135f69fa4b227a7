/* The functions that are made of the IR's operations, so that no back end needs to know them. */
#include "lang/derived.h"

#include "lang/lowering.h"

static const Expr *real_like(Ir *ir, const Expr *model, double value) {
    return expr_constant(ir, model->type, scalar_from_double(model->type, value));
}

static const Expr *with_bits(Ir *ir, Operation op, const Expr *left, Bits right) {
    return expr_apply(ir, op, left, expr_constant(ir, left->type, scalar_wrap(left->type, right)));
}

/* Unlike a comparison with 0, it tells -0 from +0. */
static const Expr *has_sign_bit(Ir *ir, const Expr *value) {
    ow_type bits = integer_type(type_size(value->type), true);
    return with_bits(ir, OP_LESS, expr_bitcast(ir, bits, value), 0);
}

/* `mirror - angle` where the condition holds. */
static const Expr *reflected(Ir *ir, const Expr *condition, double mirror, const Expr *angle) {
    return expr_select(ir, condition, expr_apply(ir, OP_SUB, real_like(ir, angle, mirror), angle),
                       angle);
}

/* Unlike abs, it has a slope at 0. */
static const Expr *magnitude_of(Ir *ir, const Expr *value) {
    return expr_select(ir, has_sign_bit(ir, value), expr_apply(ir, OP_NEGATE, value, NULL), value);
}

/* Unlike min and max, it gives all of the gradient at a bound to the value. */
static const Expr *clamped(Ir *ir, const Expr *value, const Expr *low, const Expr *high) {
    value = expr_select(ir, expr_apply(ir, OP_LESS, value, low), low, value);
    return expr_select(ir, expr_apply(ir, OP_LESS, high, value), high, value);
}

/* The angle in the first octant, reflected into its own. */
static const Expr *angle_of(Ir *ir, const Expr *y, const Expr *x) {
    const double pi = 3.141592653589793;
    const Expr *up = magnitude_of(ir, y), *across = magnitude_of(ir, x);
    const Expr *is_steep = expr_apply(ir, OP_LESS, across, up);
    const Expr *slope = expr_apply(ir, OP_DIV, expr_select(ir, is_steep, across, up),
                                   expr_select(ir, is_steep, up, across));
    /* As in C, 0 / 0 counts as 0 and inf / inf as 1. */
    const Expr *has_no_slope = expr_apply(ir, OP_AND, expr_apply(ir, OP_EQUAL, up, across),
                                          expr_apply(ir, OP_NOT_EQUAL, slope, slope));
    const Expr *is_far = expr_apply(ir, OP_LESS, real_like(ir, x, 0), up);
    slope = expr_select(ir, has_no_slope,
                        expr_select(ir, is_far, real_like(ir, x, 1), real_like(ir, x, 0)), slope);
    const Expr *angle = reflected(ir, is_steep, pi / 2, expr_apply(ir, OP_ATAN, slope, NULL));
    return reflected(ir, has_sign_bit(ir, y), -0.0, reflected(ir, has_sign_bit(ir, x), pi, angle));
}

/* Adds neighbouring counts, of one bit each, then of two, and so on. Once the fields are bytes,
 * no sum can spill into the next one. */
const Expr *count_ones(Ir *ir, const Expr *value) {
    static const Bits masks[] = {0x5555555555555555, 0x3333333333333333, 0x0f0f0f0f0f0f0f0f};
    int bytes = type_size(value->type);
    const Expr *counts = expr_cast(ir, integer_type(bytes, false), value);
    for (int round = 0; round < COUNT_OF(masks); round++) {
        const Expr *upper = with_bits(ir, OP_SHIFT_RIGHT, counts, (Bits)1 << round);
        counts = expr_apply(ir, OP_ADD, with_bits(ir, OP_BIT_AND, counts, masks[round]),
                            with_bits(ir, OP_BIT_AND, upper, masks[round]));
    }
    for (int width = 8; width < 8 * bytes; width *= 2)
        counts = expr_apply(ir, OP_ADD, counts, with_bits(ir, OP_SHIFT_RIGHT, counts, (Bits)width));
    return expr_cast(ir, value->type, with_bits(ir, OP_BIT_AND, counts, 0x7f));
}

const Expr *apply_derived(const Lowering *lowering, Derived function, const Expr *const *operands) {
    Ir *ir = lowering->ir;
    const Expr *first = operands[0];
    switch (function) {
    case DERIVED_RSQRT:
        return expr_apply(ir, OP_DIV, real_like(ir, first, 1),
                          expr_apply(ir, OP_SQRT, first, NULL));
    case DERIVED_ATAN2: return angle_of(ir, first, operands[1]);
    case DERIVED_CLAMP:
        if (lowering->gradient_depth && type_is_float(first->type))
            return clamped(ir, first, operands[1], operands[2]);
        return expr_apply(ir, OP_MIN, expr_apply(ir, OP_MAX, first, operands[1]), operands[2]);
    case DERIVED_POPCOUNT: return count_ones(ir, first);
    default: return with_bits(ir, OP_BIT_XOR, first, ~(Bits)0);
    }
}
