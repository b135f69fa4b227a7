/* The operations on elements, and their exact meaning. */
#ifndef OW_IR_OPERATION_H
#define OW_IR_OPERATION_H

#include "base/scalar.h"

/* No operation takes a half float, and only the last three take bool. */
typedef enum Operation {
    OP_ADD,
    OP_SUB,
    OP_MUL,
    OP_DIV,
    OP_MOD, /* integers only */
    OP_MIN,
    OP_MAX,
    OP_EQUAL,
    OP_NOT_EQUAL,
    OP_LESS,
    OP_AT_MOST,
    OP_NEGATE,
    OP_ABS,
    OP_SQRT, /* floats only, from here to OP_FMOD */
    OP_EXP,
    OP_EXP2,
    OP_EXPM1,
    OP_LOG,
    OP_LOG2,
    OP_LOG1P,
    OP_TANH,
    OP_ERF,
    OP_ERFC,
    OP_SIGMOID,
    OP_SIN,
    OP_COS,
    OP_ATAN,
    OP_FLOOR,
    OP_CEIL,
    OP_ROUND,
    OP_POW,
    OP_FMOD,
    OP_BIT_AND, /* integers only, from here to OP_SHIFT_RIGHT */
    OP_BIT_OR,
    OP_BIT_XOR,
    OP_SHIFT_LEFT,
    OP_SHIFT_RIGHT,
    OP_NOT,
    OP_AND,
    OP_OR
} Operation;

static inline bool operation_compares(Operation op) {
    return op >= OP_EQUAL && op <= OP_AT_MOST;
}

static inline bool operation_is_unary(Operation op) {
    return (op >= OP_NEGATE && op < OP_POW) || op == OP_NOT;
}

static inline bool operation_is_logical(Operation op) {
    return op >= OP_NOT;
}

static inline bool operation_needs_floats(Operation op) {
    return op >= OP_SQRT && op <= OP_FMOD;
}

static inline bool operation_is_bitwise(Operation op) {
    return op >= OP_BIT_AND && op <= OP_SHIFT_RIGHT;
}

static inline bool operation_needs_integers(Operation op) {
    return op == OP_MOD || operation_is_bitwise(op);
}

/* The language spells it as a function, and never as a reduction. */
static inline bool operation_is_function(Operation op) {
    return op >= OP_ABS && op < OP_NOT;
}

const char *operation_name(Operation op);

/* Finds one for which operation_is_function() holds. */
bool operation_named(const char *name, Operation *op);

/* Roughly, the time that it takes on a vector, where an addition takes 1. */
int operation_cost(Operation op, ow_type type);

/* `type` is that of the operands. A unary operation ignores `right`. Compiled code gives the same
 * bits, except that exp to atan and pow may differ in their last places. */
Bits operation_apply(Operation op, ow_type type, Bits left, Bits right);

void operation_apply_row(Operation op, ow_type type, const Bits *left, const Bits *right,
                         Bits *result, int count);

/* What a reduction by `op` over nothing gives. */
Bits operation_identity(Operation op, ow_type type);

#endif
