/* The operations on sizes that simplify by what is known of their bounds, and rewriting. */
#ifndef OW_IR_SIMPLIFY_H
#define OW_IR_SIMPLIFY_H

#include "ir/size.h"

const Size *size_div(Ir *ir, const Size *left, const Size *right);
/* For a divisor that is known not to be zero, so that symbols cancel. */
const Size *size_div_by_nonzero(Ir *ir, const Size *left, const Size *right);
const Size *size_mod(Ir *ir, const Size *left, const Size *right);
const Size *size_min(Ir *ir, const Size *left, const Size *right);
const Size *size_max(Ir *ir, const Size *left, const Size *right);
const Size *size_ceil_div(Ir *ir, const Size *left, const Size *right);
const Size *round_up(Ir *ir, const Size *size, int64_t multiple);
const Size *size_apply(Ir *ir, SizeKind kind, const Size *left, const Size *right);

/* A size is a sum of parts `coefficient * variable`, where only the variable has indices. */
typedef struct SizePart {
    const Size *coefficient, *variable;
} SizePart;

typedef LIST(SizePart) SizeParts;

/* The part without any index has the variable 1. */
SizeParts size_parts(Ir *ir, const Size *size);

/* What one step of `index` adds to `size`; NULL if that depends on any index. */
const Size *size_stride(Ir *ir, const Size *size, const Size *index);

bool size_is_affine(Ir *ir, const Size *size);

/* Rebuilds a size with each atom that has indices, innermost first, passed through `change`. */
typedef const Size *AtomChange(Ir *ir, const Size *atom, void *state);
const Size *size_rewrite(Ir *ir, const Size *size, AtomChange *change, void *state);
const Size *size_substitute(Ir *ir, const Size *size, const Size *index, const Size *replacement);

/* Indices, and the sizes that take their places all at once. */
typedef struct Renaming {
    SizeList from, to;
} Renaming;

const Size *size_rename(Ir *ir, const Size *size, Renaming renaming);
SizeList rename_all(Ir *ir, SizeList sizes, Renaming renaming);

/* Lists the divisions, remainders, minima and so on that have indices, innermost first. */
void size_find_operations(Ir *ir, const Size *size, SizeList *found);

#endif
