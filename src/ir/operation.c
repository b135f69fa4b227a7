#include "ir/operation.h"

#include <math.h>

const char *operation_name(Operation op) {
    static const char *const names[] = {"+", "-",  "*",   "/",   "%",    "min", "max", "==", "!=",
                                        "<", "<=", "neg", "abs", "sqrt", "not", "and", "or"};
    return names[op];
}

static Bits apply_to_integers(Operation op, bool is_signed, Bits left, Bits right) {
    bool less = is_signed ? (int64_t)left < (int64_t)right : left < right;
    switch (op) {
    case OP_ADD: return left + right;
    case OP_SUB: return left - right;
    case OP_MUL: return left * right;
    case OP_DIV:
        if (is_signed) return (Bits)floor_divide((int64_t)left, (int64_t)right);
        return right ? left / right : 0;
    case OP_MOD:
        if (is_signed) return (Bits)floor_modulo((int64_t)left, (int64_t)right);
        return right ? left % right : 0;
    case OP_MIN: return less ? left : right;
    case OP_MAX: return less ? right : left;
    case OP_EQUAL: return left == right;
    case OP_NOT_EQUAL: return left != right;
    case OP_LESS: return less;
    case OP_AT_MOST: return less || left == right;
    case OP_NEGATE: return 0 - left;
    case OP_ABS: return is_signed && (int64_t)left < 0 ? 0 - left : left;
    case OP_NOT: return !left;
    case OP_AND: return left & right;
    default: return left | right;
    }
}

/* NaN wins, and -0 is below +0, so that the order of a reduction cannot show. */
static double extreme(bool largest, double left, double right) {
    if (isnan(left) || isnan(right)) return NAN;
    bool less = left < right || (left == right && signbit(left));
    return less == largest ? right : left;
}

/* Double has over twice the digits of float, so rounding its result again is exact. */
static double apply_to_reals(Operation op, double left, double right) {
    switch (op) {
    case OP_ADD: return left + right;
    case OP_SUB: return left - right;
    case OP_MUL: return left * right;
    case OP_DIV: return left / right;
    case OP_MIN:
    case OP_MAX: return extreme(op == OP_MAX, left, right);
    case OP_EQUAL: return left == right;
    case OP_NOT_EQUAL: return left != right;
    case OP_LESS: return left < right;
    case OP_AT_MOST: return left <= right;
    case OP_NEGATE: return -left;
    case OP_ABS: return fabs(left);
    default: return sqrt(left);
    }
}

Bits operation_apply(Operation op, ow_type type, Bits left, Bits right) {
    if (!type_is_float(type))
        return scalar_wrap(type, apply_to_integers(op, type_is_signed(type), left, right));
    double result = apply_to_reals(op, scalar_to_double(type, left), scalar_to_double(type, right));
    return scalar_from_double(operation_compares(op) ? OW_BOOL : type, result);
}

Bits operation_identity(Operation op, ow_type type) {
    if (op == OP_MIN) return scalar_from_double(type, INFINITY);
    if (op == OP_MAX) return scalar_from_double(type, -INFINITY);
    return scalar_from_double(type, op == OP_MUL || op == OP_AND);
}
