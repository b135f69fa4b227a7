#include "ir/value_bounds.h"

enum { MOST_DEPTH = 8 }; /* so that shared nodes cost no exponential time */

static const int64_t unbounded = INT64_C(1) << 40;

static Bounds type_bounds(ow_type type) {
    if (type == OW_BOOL) return (Bounds){0, 1};
    if (type_is_float(type) || type_size(type) == 8)
        return (Bounds){type == OW_U64 ? 0 : -unbounded, unbounded};
    return (Bounds){(int64_t)scalar_lowest(type), (int64_t)scalar_highest(type)};
}

static int64_t lower(int64_t left, int64_t right) {
    return left < right ? left : right;
}

static int64_t higher(int64_t left, int64_t right) {
    return left > right ? left : right;
}

static bool is_small(Bounds bounds) {
    return bounds.low > INT32_MIN && bounds.high < INT32_MAX;
}

static Bounds bounds_of_operation(Operation op, Bounds left, Bounds right, Bounds otherwise) {
    int64_t fixed = right.low == right.high ? right.low : -1;
    if (op == OP_BIT_AND && right.low >= 0) return (Bounds){0, right.high};
    if (op == OP_MOD && fixed > 0) return (Bounds){0, fixed - 1};
    if (!is_small(left) || !is_small(right)) return otherwise;
    bool is_natural = left.low >= 0 && right.low >= 0;
    int64_t most = higher(-left.low, left.high) * higher(-right.low, right.high);
    if (op == OP_ADD) return (Bounds){left.low + right.low, left.high + right.high};
    if (op == OP_SUB) return (Bounds){left.low - right.high, left.high - right.low};
    if (op == OP_MUL) return (Bounds){is_natural ? 0 : -most, most};
    if (op == OP_SHIFT_RIGHT && fixed >= 0 && fixed < 32)
        return (Bounds){left.low >> fixed, left.high >> fixed};
    if (op == OP_DIV && fixed > 0)
        return (Bounds){floor_divide(left.low, fixed), floor_divide(left.high, fixed)};
    if ((op == OP_BIT_XOR || op == OP_BIT_OR) && is_natural)
        return (Bounds){0, (1LL << bits_within((Bounds){0, left.high | right.high})) - 1};
    return otherwise;
}

static Bounds bounds_to_depth(const Expr *node, int depth) {
    Bounds all = type_bounds(node->type), own = all, operands[3] = {0};
    if (!type_is_integer(node->type) || depth == MOST_DEPTH) return all;
    for (int i = 0; i < 3 && node->operands[i]; i++)
        operands[i] = bounds_to_depth(node->operands[i], depth + 1);
    if (node->kind == EXPR_CONSTANT) own = (Bounds){(int64_t)node->bits, (int64_t)node->bits};
    if (node->kind == EXPR_CAST && is_small(operands[0])) own = operands[0];
    if (node->kind == EXPR_SELECT)
        own = (Bounds){lower(operands[1].low, operands[2].low),
                       higher(operands[1].high, operands[2].high)};
    if (expr_applies(node, OP_ABS) && is_small(operands[0]))
        own = (Bounds){0, higher(-operands[0].low, operands[0].high)};
    if (node->kind == EXPR_APPLY && node->operands[1])
        own = bounds_of_operation(node->op, operands[0], operands[1], all);
    return own.low >= all.low && own.high <= all.high ? own : all;
}

Bounds value_bounds(const Expr *node) {
    return bounds_to_depth(node, 0);
}

int bits_within(Bounds bounds) {
    uint64_t span = (uint64_t)(bounds.high - bounds.low);
    return span ? 64 - __builtin_clzll(span) : 0;
}

bool always_fits(const Expr *node, ow_type type) {
    Bounds own = value_bounds(node), room = type_bounds(type);
    return is_small(own) && own.low >= room.low && own.high <= room.high;
}
