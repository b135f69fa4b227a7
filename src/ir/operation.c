#include "ir/operation.h"

#include <math.h>
#include <string.h>

/* The exponential never overflows, so the lower tail keeps its subnormal values. */
static double sigmoid(double x) {
    double small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

/* glibc's double versions lose three bits at the numbers nearest to a multiple of pi / 2. */
static double sine(double x) {
    return (double)sinl(x);
}

static double cosine(double x) {
    return (double)cosl(x);
}

static const struct {
    const char *name;
    int cost, double_cost; /* on f32 and f64 */
    double (*function)(double);
} operations[] = {[OP_ADD] = {"+", 1, 1, NULL},
                  [OP_SUB] = {"-", 1, 1, NULL},
                  [OP_MUL] = {"*", 1, 1, NULL},
                  [OP_DIV] = {"/", 4, 6, NULL},
                  [OP_MOD] = {"%", 0, 0, NULL},
                  [OP_MIN] = {"min", 3, 3, NULL},
                  [OP_MAX] = {"max", 3, 3, NULL},
                  [OP_EQUAL] = {"==", 1, 1, NULL},
                  [OP_NOT_EQUAL] = {"!=", 1, 1, NULL},
                  [OP_LESS] = {"<", 1, 1, NULL},
                  [OP_AT_MOST] = {"<=", 1, 1, NULL},
                  [OP_NEGATE] = {"neg", 1, 1, NULL},
                  [OP_ABS] = {"abs", 1, 1, fabs},
                  [OP_SQRT] = {"sqrt", 4, 8, sqrt},
                  [OP_EXP] = {"exp", 14, 20, exp},
                  [OP_EXP2] = {"exp2", 18, 24, exp2},
                  [OP_EXPM1] = {"expm1", 18, 24, expm1},
                  [OP_LOG] = {"log", 18, 26, log},
                  [OP_LOG2] = {"log2", 18, 26, log2},
                  [OP_LOG1P] = {"log1p", 30, 40, log1p},
                  [OP_TANH] = {"tanh", 19, 30, tanh},
                  [OP_ERF] = {"erf", 22, 80, erf},
                  [OP_ERFC] = {"erfc", 44, 66, erfc},
                  [OP_SIGMOID] = {"sigmoid", 19, 27, sigmoid},
                  [OP_SIN] = {"sin", 22, 28, sine},
                  [OP_COS] = {"cos", 22, 28, cosine},
                  [OP_ATAN] = {"atan", 26, 36, atan},
                  [OP_FLOOR] = {"floor", 1, 1, floor},
                  [OP_CEIL] = {"ceil", 1, 1, ceil},
                  [OP_ROUND] = {"round", 1, 1, nearbyint},
                  [OP_POW] = {"pow", 150, 170, NULL},
                  [OP_FMOD] = {"fmod", 150, 150, NULL},
                  [OP_BIT_AND] = {"bit_and", 0, 0, NULL},
                  [OP_BIT_OR] = {"bit_or", 0, 0, NULL},
                  [OP_BIT_XOR] = {"bit_xor", 0, 0, NULL},
                  [OP_SHIFT_LEFT] = {"shift_left", 0, 0, NULL},
                  [OP_SHIFT_RIGHT] = {"shift_right", 0, 0, NULL},
                  [OP_NOT] = {"not", 1, 1, NULL},
                  [OP_AND] = {"and", 1, 1, NULL},
                  [OP_OR] = {"or", 1, 1, NULL}};

const char *operation_name(Operation op) {
    return operations[op].name;
}

bool operation_named(const char *name, Operation *op) {
    for (Operation candidate = OP_ABS; operation_is_function(candidate); candidate++) {
        if (strcmp(name, operations[candidate].name) != 0) continue;
        *op = candidate;
        return true;
    }
    return false;
}

int operation_cost(Operation op, ow_type type) {
    if (!type_is_float(type)) return op == OP_DIV || op == OP_MOD ? 30 : 1;
    return type == OW_F64 ? operations[op].double_cost : operations[op].cost;
}

/* A negative amount counts as a huge one. Narrow types come extended, so 64 bits serve for all. */
static Bits shifted_right(bool is_signed, Bits value, Bits amount) {
    Bits fill = is_signed && (int64_t)value < 0 ? ~(Bits)0 : 0;
    return amount < 64 ? ((value ^ fill) >> amount) ^ fill : fill;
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
    case OP_SHIFT_LEFT: return right < 64 ? left << right : 0;
    case OP_SHIFT_RIGHT: return shifted_right(is_signed, left, right);
    case OP_BIT_XOR: return left ^ right;
    case OP_BIT_AND:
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

/* Double has over twice the digits of float, so rounding its arithmetic again is exact. */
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
    case OP_POW: return pow(left, right);
    case OP_FMOD: return fmod(left, right);
    default: return operations[op].function(left);
    }
}

Bits operation_apply(Operation op, ow_type type, Bits left, Bits right) {
    if (!type_is_float(type))
        return scalar_wrap(type, apply_to_integers(op, type_is_signed(type), left, right));
    double result = apply_to_reals(op, scalar_to_double(type, left), scalar_to_double(type, right));
    return scalar_from_double(operation_compares(op) ? OW_BOOL : type, result);
}

typedef union Single {
    uint32_t bits;
    float value;
} Single;

static void apply_to_singles(Operation op, const Bits *left, const Bits *right, Bits *result,
                             int count) {
    for (int i = 0; i < count; i++) {
        Single first = {(uint32_t)left[i]}, second = {(uint32_t)right[i]};
        result[i] = (Single){.value = (float)apply_to_reals(op, first.value, second.value)}.bits;
    }
}

/* Sums and products of f32 are most of the work in weights and models. */
__attribute__((flatten)) void operation_apply_row(Operation op, ow_type type, const Bits *left,
                                                  const Bits *right, Bits *result, int count) {
    if (type == OW_F32 && op == OP_ADD)
        apply_to_singles(OP_ADD, left, right, result, count);
    else if (type == OW_F32 && op == OP_MUL)
        apply_to_singles(OP_MUL, left, right, result, count);
    else
        for (int i = 0; i < count; i++) result[i] = operation_apply(op, type, left[i], right[i]);
}

Bits operation_identity(Operation op, ow_type type) {
    if (op == OP_MIN) return scalar_from_double(type, INFINITY);
    if (op == OP_MAX) return scalar_from_double(type, -INFINITY);
    return scalar_from_double(type, op == OP_MUL || op == OP_AND);
}
