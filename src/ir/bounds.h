/* What is known of sizes. Claims about a size with indices are about every point where those are in
 * range. A pass asks one of three kinds of question:
 *
 *     guard_    The answer changes the meaning. The hints give it, and calls are checked for it.
 *     likely_   Which way is faster? Both are right, so a general plan follows the hints unchecked.
 *     proved_   May a faster way be used? A general plan says yes only with a proof.
 *
 * An operator's variant is for one class of calls, so there all three guard their answer. */
#ifndef OW_IR_BOUNDS_H
#define OW_IR_BOUNDS_H

#include "ir/size.h"

/* By the form of the sizes alone, with no guard. False means "not proved". */
bool always_at_most(Ir *ir, const Size *left, const Size *right);

/* Of sizes without indices, as are all the questions below. */
bool guard_relation(Ir *ir, const Size *left, Relation relation, const Size *right);
/* Checks calls for what proofs take for granted: that a symbol is at least 1. */
void guard_positive(Ir *ir, const Size *symbol);
bool guard_is_zero(Ir *ir, const Size *size);
/* Likewise, where code for unequal sizes is right for equal ones too, so that a general plan need
 * not guard that they differ. */
bool guard_holds(Ir *ir, const Size *left, Relation relation, const Size *right);
bool guard_equals(Ir *ir, const Size *size, int64_t constant);
bool guard_at_least(Ir *ir, const Size *size, int64_t constant);
bool guard_at_most(Ir *ir, const Size *size, int64_t constant);
const Size *guard_magnitude(Ir *ir, const Size *size);
/* Whether the size can be computed in 64 bits. If so, a plan refuses calls in which it cannot. */
bool guard_fits(Ir *ir, const Size *size);
/* The hint, guarded to stay as it is. */
int64_t guard_value(Ir *ir, const Size *size);

bool likely_holds(Ir *ir, const Size *left, Relation relation, const Size *right);
bool likely_at_least(Ir *ir, const Size *size, int64_t constant);
bool likely_at_most(Ir *ir, const Size *size, int64_t constant);

bool proved_holds(Ir *ir, const Size *left, Relation order, const Size *right);
bool proved_equal(Ir *ir, const Size *left, const Size *right);
bool proved_at_least(Ir *ir, const Size *size, int64_t constant);
bool proved_at_most(Ir *ir, const Size *size, int64_t constant);

/* Bounds without indices, or NULL if none is found. They may leave guards, and they are reached
 * if the size is affine. */
const Size *size_lowest(Ir *ir, const Size *size);
const Size *size_highest(Ir *ir, const Size *size);
bool guard_nonnegative(Ir *ir, const Size *size);

#endif
