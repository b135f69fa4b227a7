/* Strength reduction: cheaper operations that, but for the last kind, give the same bits. */
#include "backend/nest/nest.h"

#include <math.h>

static const Expr *without_widening(const Expr *expr) {
    while (expr->kind == EXPR_CAST && type_is_integer(expr->operands[0]->type) &&
           type_size(expr->operands[0]->type) < type_size(expr->type) &&
           (type_is_signed(expr->type) || type_is_unsigned(expr->operands[0]->type)))
        expr = expr->operands[0];
    return expr;
}

/* A type from `width` bytes up whose highest value the index stays below; else OW_AUTO. */
static ow_type type_for_index(Ir *ir, const Size *index, int width) {
    const Size *highest = guard_nonnegative(ir, index) ? size_highest(ir, index) : NULL;
    for (; highest && width < 8; width *= 2) {
        ow_type type = integer_type(width, true);
        if (proved_at_most(ir, highest, (int64_t)scalar_highest(type) - 1)) return type;
    }
    return OW_AUTO;
}

/* Keeps the values that the index can have, and sends all others to ones that it cannot have. */
static const Expr *squeeze(Ir *ir, const Expr *value, ow_type type) {
    if (type_size(value->type) > type_size(type)) {
        ow_type wide = integer_type(type_size(value->type), false);
        value = expr_apply(ir, OP_MIN, expr_cast(ir, wide, value),
                           expr_constant(ir, wide, scalar_highest(type)));
    }
    return expr_cast(ir, type, value);
}

static bool fits_32_bits(Ir *ir, const Expr *expr) {
    if (expr->kind == EXPR_CONSTANT) return number_fits((Number){expr->type, expr->bits}, OW_I32);
    if (expr->kind == EXPR_CAST)
        return type_size(without_widening(expr)->type) <= 4 &&
               without_widening(expr)->type != OW_U32;
    if (expr->kind != EXPR_SIZE || !size_is_affine(ir, expr->sizes.items[0])) return false;
    const Size *bounds[] = {size_lowest(ir, expr->sizes.items[0]),
                            size_highest(ir, expr->sizes.items[0])};
    for (int i = 0; i < COUNT_OF(bounds); i++)
        if (!bounds[i] || !guard_fits(ir, bounds[i]) ||
            !proved_at_least(ir, bounds[i], INT32_MIN) || !proved_at_most(ir, bounds[i], INT32_MAX))
            return false;
    return true;
}

/* A subscript that is an i32 is checked and clamped as one. As a u32, a negative one is past 2^31.
 */
static const Expr *narrow_subscript(Ir *ir, const Expr *node) {
    const Expr *const *sides = node->operands;
    if (node->kind == EXPR_SELECT && sides[2] == expr_constant(ir, OW_I64, 0) && !node->bits &&
        without_widening(sides[1])->type == OW_I32)
        return expr_cast(
            ir, OW_I64,
            expr_select(ir, sides[0], without_widening(sides[1]), expr_constant(ir, OW_I32, 0)));
    if (!expr_applies(node, OP_LESS) || sides[0]->kind != EXPR_CAST || sides[0]->type != OW_U64 ||
        sides[1]->indices.count)
        return NULL;
    const Expr *subscript = without_widening(sides[0]->operands[0]);
    if (subscript->type != OW_I32) return NULL;
    const Expr *extent = sides[1]->kind == EXPR_SIZE && sides[1]->sizes.items[0]->nonnegative
                             ? expr_size(ir, OW_U32,
                                         size_min(ir, sides[1]->sizes.items[0],
                                                  size_constant(ir, (int64_t)INT32_MAX + 1)))
                         : sides[1]->kind == EXPR_CONSTANT && sides[1]->bits <= INT32_MAX
                             ? expr_cast(ir, OW_U32, sides[1])
                             : NULL;
    return extent ? expr_apply(ir, OP_LESS, expr_cast(ir, OW_U32, subscript), extent) : NULL;
}

static bool shifts_by_half(Ir *ir, const Expr *node, Operation op) {
    return expr_applies(node, op) && node->operands[1] == expr_constant(ir, OW_U64, 32);
}

/* The u32 that has been widened to the u64, or NULL. */
static const Expr *half_in(const Expr *whole) {
    return whole->kind == EXPR_CAST && whole->operands[0]->type == OW_U32 ? whole->operands[0]
                                                                          : NULL;
}

/* A half of u64(high) << 32 | u64(low), as a hash gives, or of a small index. Else NULL. */
static const Expr *take_half(Ir *ir, const Expr *node) {
    bool is_high = shifts_by_half(ir, node, OP_SHIFT_RIGHT);
    if (!is_high &&
        (node->kind != EXPR_CAST || !type_is_integer(node->type) || type_size(node->type) > 4))
        return NULL;
    const Expr *whole = node->operands[0];
    if (is_high && whole->kind == EXPR_SIZE && whole->indices.count && fits_32_bits(ir, whole) &&
        always_at_most(ir, size_constant(ir, 0), whole->sizes.items[0]))
        return expr_constant(ir, OW_U64, 0);
    for (int side = 0; side < 2 && expr_applies(whole, OP_BIT_OR); side++) {
        const Expr *shifted = whole->operands[side], *low = half_in(whole->operands[!side]);
        const Expr *high =
            shifts_by_half(ir, shifted, OP_SHIFT_LEFT) ? half_in(shifted->operands[0]) : NULL;
        if (high && low) return expr_cast(ir, node->type, is_high ? high : low);
    }
    return NULL;
}

static const Expr *narrow(Ir *ir, const Expr *node, void *width) {
    const Expr *const *sides = node->operands;
    const Expr *narrowed = narrow_subscript(ir, node);
    if (!narrowed) narrowed = take_half(ir, node);
    if (narrowed) return narrowed;
    bool is_wide = sides[0] && sides[0]->type == OW_I64 && node->indices.count;
    if (is_wide && node->kind == EXPR_CAST && type_is_float(node->type) &&
        fits_32_bits(ir, sides[0]))
        return expr_cast(ir, node->type, expr_cast(ir, OW_I32, without_widening(sides[0])));
    if (is_wide && node->kind == EXPR_APPLY && operation_compares(node->op) &&
        fits_32_bits(ir, sides[0]) && fits_32_bits(ir, sides[1]))
        return expr_apply(ir, node->op, expr_cast(ir, OW_I32, without_widening(sides[0])),
                          expr_cast(ir, OW_I32, without_widening(sides[1])));
    if (!sides[0] || !sides[1] || (node->op != OP_EQUAL && node->op != OP_NOT_EQUAL)) return node;
    for (int side = 0; side < 2; side++) {
        const Expr *index = node->operands[side];
        if (index->kind != EXPR_SIZE || type_size(index->type) != 8 || !index->indices.count)
            continue;
        ow_type type = type_for_index(ir, index->sizes.items[0], *(int *)width);
        if (type == OW_AUTO) continue;
        return expr_apply(ir, node->op, squeeze(ir, without_widening(node->operands[!side]), type),
                          expr_cast(ir, type, index));
    }
    return node;
}

void narrow_comparisons(Nest *nest) {
    int width = 4; /* the smaller vector sets lack 64-bit comparisons */
    StagePointers stages = nest_innermost(nest);
    EACH(stage, stages)
        if (type_size((*stage)->target->type) < width) width = type_size((*stage)->target->type);
    nest_rewrite(nest, narrow, &width);
}

/* ---- Quotients ---- */

/* Bytes divided by a constant, as in scaling an image. Division is slow, but a byte has so few
 * values that two products can be shown to give the same bits for all of them. */

static Bits apply(Operation op, Bits left, Bits right) {
    return operation_apply(op, OW_F32, left, right);
}

static bool is_exact(ow_type source, Bits divisor, Bits high, Bits low) {
    for (Bits byte = 0; byte <= UINT8_MAX; byte++) {
        Bits value = scalar_cast(source, OW_F32, scalar_wrap(source, byte));
        if (apply(OP_ADD, apply(OP_MUL, value, high), apply(OP_MUL, value, low)) !=
            apply(OP_DIV, value, divisor))
            return false;
    }
    return true;
}

static const Expr *multiply_instead(Ir *ir, const Expr *node, void *state) {
    (void)state;
    if (!expr_applies(node, OP_DIV) || node->type != OW_F32) return node;
    const Expr *value = node->operands[0];
    const Expr *divisor = node->operands[1];
    if (divisor->kind != EXPR_CONSTANT || value->kind != EXPR_CAST ||
        !type_is_integer(value->operands[0]->type) || type_size(value->operands[0]->type) != 1)
        return node;
    double reciprocal = 1 / scalar_to_double(OW_F32, divisor->bits);
    Bits high =
        scalar_from_double(OW_F32, reciprocal) & ~(Bits)UINT8_MAX; /* its products are exact */
    Bits low = scalar_from_double(OW_F32, reciprocal - scalar_to_double(OW_F32, high));
    if (!is_exact(value->operands[0]->type, divisor->bits, high, low)) return node;
    const Expr *most = expr_apply(ir, OP_MUL, value, expr_constant(ir, OW_F32, high));
    return expr_apply(ir, OP_ADD, most,
                      expr_apply(ir, OP_MUL, value, expr_constant(ir, OW_F32, low)));
}

void spare_divisions(Nest *nest) {
    nest_rewrite(nest, multiply_instead, NULL);
}

/* ---- Quantising ---- */

/* u8(round(x) + zero) rounds, adds, clamps and converts. Adding 1.5 * 2^23 to an x that has been
 * clamped does the rounding, and leaves the integer in the low bits:
 *
 *     u8(round(x) + 5)            ->  u8(bitcast(clamp(x, -5, 250) + ROUNDER, i32)) + 5
 *     f32(u8(round(x) + 5)) - 5   ->  clamp(x, -5, 250) + ROUNDER - ROUNDER */
#define ROUNDER 0x1.8p23

static const Expr *real(Ir *ir, double value) {
    return expr_constant(ir, OW_F32, scalar_from_double(OW_F32, value));
}

/* The zero point as one of the type's numbers, or NULL. */
static const Expr *as_code(Ir *ir, const Expr *zero, ow_type type) {
    if (zero->kind == EXPR_CAST) return zero->operands[0]->type == type ? zero->operands[0] : NULL;
    if (zero->kind != EXPR_CONSTANT) return NULL;
    const Expr *code = expr_cast(ir, type, zero);
    return expr_cast(ir, OW_F32, code) == zero ? code : NULL;
}

typedef struct Rounding {
    const Expr *sum; /* with ROUNDER; NULL if the node does not quantise */
    const Expr *zero, *code;
} Rounding;

static Rounding find_rounding(Ir *ir, const Expr *node) {
    if (node->kind != EXPR_CAST || !type_is_integer(node->type) || type_size(node->type) > 2 ||
        node->operands[0]->type != OW_F32)
        return (Rounding){0};
    const Expr *whole = node->operands[0], *zero = real(ir, 0);
    if (expr_applies(whole, OP_ADD)) {
        zero = whole->operands[1];
        whole = whole->operands[0];
    }
    const Expr *code = as_code(ir, zero, node->type);
    if (!code || !expr_applies(whole, OP_ROUND)) return (Rounding){0};
    const Expr *x = whole->operands[0];
    double lowest = scalar_to_double(node->type, scalar_lowest(node->type));
    double highest = scalar_to_double(node->type, scalar_highest(node->type));
    const Expr *low = expr_apply(ir, OP_SUB, real(ir, lowest), zero);
    const Expr *high = expr_apply(ir, OP_SUB, real(ir, highest), zero);
    /* NaN gives 0, which the clamp sees to where that is the lowest. */
    if (lowest < 0)
        x = expr_select(ir, expr_apply(ir, OP_EQUAL, x, x), x,
                        expr_apply(ir, OP_NEGATE, zero, NULL));
    x = expr_select(ir, expr_apply(ir, OP_LESS, low, x), x, low);
    x = expr_select(ir, expr_apply(ir, OP_LESS, x, high), x, high);
    return (Rounding){expr_apply(ir, OP_ADD, x, real(ir, ROUNDER)), zero, code};
}

static const Expr *skip_codes(Ir *ir, const Expr *node, void *state) {
    (void)state;
    if (!expr_applies(node, OP_SUB) || node->type != OW_F32 || node->operands[0]->kind != EXPR_CAST)
        return node;
    Rounding rounding = find_rounding(ir, node->operands[0]->operands[0]);
    if (!rounding.sum || rounding.zero != node->operands[1]) return node;
    return expr_apply(ir, OP_SUB, rounding.sum, real(ir, ROUNDER));
}

static const Expr *take_low_bits(Ir *ir, const Expr *node, void *state) {
    (void)state;
    Rounding rounding = find_rounding(ir, node);
    if (!rounding.sum) return node;
    const Expr *low = expr_cast(ir, node->type, expr_bitcast(ir, OW_I32, rounding.sum));
    return rounding.zero == real(ir, 0) ? low : expr_apply(ir, OP_ADD, low, rounding.code);
}

void spare_roundings(Nest *nest) {
    nest_rewrite(nest, skip_codes, NULL);
    nest_rewrite(nest, take_low_bits, NULL);
}

/* ---- Fused multiply-adds ---- */

static bool is_product(const Expr *node) {
    return expr_applies(node, OP_MUL) && node->indices.count;
}

static const Expr *multiply_add(Ir *ir, const Expr *product, const Expr *addend) {
    return expr_make(ir,
                     (Expr){EXPR_APPLY, OW_F32, OP_ADD, .bits = 1, .operands = {product, addend}});
}

/* The two factors have one sign, and together twice the digits. So infinities and zeros stay right,
 * and a quotient that is exact remains so. */
static const Expr *divide_by_factors(Ir *ir, const Expr *node) {
    double reciprocal = 1 / scalar_to_double(OW_F32, node->operands[1]->bits);
    if (!(fabs(reciprocal) > 0x1p-16 && fabs(reciprocal) < 1)) return node;
    Bits high = scalar_from_double(OW_F32, reciprocal);
    high -= fabs(scalar_to_double(OW_F32, high)) > fabs(reciprocal);
    double low = reciprocal - scalar_to_double(OW_F32, high);
    const Expr *most = expr_apply(ir, OP_MUL, node->operands[0], expr_constant(ir, OW_F32, high));
    if (low == 0) return most;
    const Expr *rest = expr_constant(ir, OW_F32, scalar_from_double(OW_F32, low));
    return multiply_add(ir, most, expr_apply(ir, OP_MUL, node->operands[0], rest));
}

static const Expr *contract(Ir *ir, const Expr *node, void *state) {
    (void)state;
    if (node->kind != EXPR_APPLY || node->type != OW_F32) return node;
    const Expr *left = node->operands[0], *right = node->operands[1];
    if (node->op == OP_DIV && right->kind == EXPR_CONSTANT) return divide_by_factors(ir, node);
    if (node->op != OP_ADD || node->bits) return node;
    return is_product(right)  ? multiply_add(ir, right, left)
           : is_product(left) ? multiply_add(ir, left, right)
                              : node;
}

void contract_epilogue(Nest *nest) {
    bool has_weights = nest->product && nest_factor(nest, 1)->buffer->phase == ONCE &&
                       nest->inner.items[0]->target->type == OW_F32;
    if (!nest->ir->is_general || !(has_weights || has_tiles(nest))) return;
    /* The last bit would decide how a value is quantised. */
    ExprList nodes = all_nodes(nest->ir, nest->outer);
    EACH(node, nodes)
        if (((*node)->kind == EXPR_CAST && !type_is_float((*node)->type) &&
             type_is_float((*node)->operands[0]->type)) ||
            ((*node)->kind == EXPR_APPLY && (*node)->op >= OP_FLOOR && (*node)->op <= OP_ROUND))
            return;
    nest_rewrite(&(Nest){nest->ir, .outer = nest->outer}, contract, NULL);
}
