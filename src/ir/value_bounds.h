/* What is known of the values of integer expressions. */
#ifndef OW_IR_VALUE_BOUNDS_H
#define OW_IR_VALUE_BOUNDS_H

#include "ir/expr.h"

typedef struct Bounds {
    int64_t low, high;
} Bounds;

/* Of an integer, by its form. Where that says nothing, they are those of its type. */
Bounds value_bounds(const Expr *node);
/* The fewest that tell all values apart. */
int bits_within(Bounds bounds);
/* Whether a cast to that integer type keeps every value. False means "not proved". */
bool always_fits(const Expr *node, ow_type type);

#endif
