/* Single elements and the exact casts between their types. */
#ifndef OW_BASE_SCALAR_H
#define OW_BASE_SCALAR_H

#include "base/types.h"

/* One element: an integer extended to 64 bits by its sign, 0 or 1 for bool, or a float's bits. */
typedef uint64_t Bits;

/* A number that has yet to take the type of its place. */
typedef struct Number {
    ow_type type;
    Bits bits;
} Number;

Bits scalar_load(ow_type type, const void *address);
void scalar_store(ow_type type, void *address, Bits bits);
Bits scalar_cast(ow_type from, ow_type to, Bits bits);
/* From another type of the same width. Neither is bool. */
Bits scalar_bitcast(ow_type to, Bits bits);

/* Of `count` elements that lie `stride` bytes apart. */
void scalar_load_row(ow_type type, const char *address, int64_t stride, Bits *bits, int count);
void scalar_store_row(ow_type type, char *address, int64_t stride, const Bits *bits, int count);

/* Keeps the low bits of an integer type, and extends them again. */
Bits scalar_wrap(ow_type type, Bits bits);
double scalar_to_double(ow_type type, Bits bits);
Bits scalar_from_double(ow_type type, double value);

/* The extreme finite values. */
Bits scalar_highest(ow_type type);
Bits scalar_lowest(ow_type type);

/* Integer types hold the whole numbers of their range; the others take any number, rounded. */
bool number_fits(Number number, ow_type type);

typedef struct NumberText {
    char text[32];
} NumberText;

/* The fewest digits that read back as the same value. */
NumberText describe_number(Number number);

static inline int64_t floor_divide(int64_t left, int64_t right) {
    if (right == 0) return 0;
    if (right == -1) return (int64_t)(0 - (uint64_t)left);
    return left / right - (left % right != 0 && (left < 0) != (right < 0));
}

static inline int64_t floor_modulo(int64_t left, int64_t right) {
    if (right == 0 || right == -1) return 0;
    int64_t rest = left % right;
    return rest != 0 && (rest < 0) != (right < 0) ? rest + right : rest;
}

#endif
