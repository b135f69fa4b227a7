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
    OP_SQRT, /* floats only */
    OP_NOT,
    OP_AND,
    OP_OR
} Operation;

static inline bool operation_compares(Operation op) {
    return op >= OP_EQUAL && op <= OP_AT_MOST;
}

static inline bool operation_is_unary(Operation op) {
    return op >= OP_NEGATE && op <= OP_NOT;
}

static inline bool operation_is_logical(Operation op) {
    return op >= OP_NOT;
}

const char *operation_name(Operation op);

/* `type` is that of the operands. A unary operation ignores `right`. */
Bits operation_apply(Operation op, ow_type type, Bits left, Bits right);

/* What a reduction by `op` over nothing gives. */
Bits operation_identity(Operation op, ow_type type);

#endif
