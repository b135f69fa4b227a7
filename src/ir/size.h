/* Symbolic integers: extents, strides, subscripts and offsets.
 *
 * A size is a polynomial in normal form. Its factors are atoms: symbols that a call binds, loop
 * indices, and the operations that do not multiply out. An atom is also the polynomial of itself
 * alone. Division floors, and dividing by zero gives zero.
 *
 * A size without indices has a hint: its value in the call being compiled. Code may depend on a
 * hint only by way of ir/bounds.h, which leaves a guard where being right depends on it. */
#ifndef OW_IR_SIZE_H
#define OW_IR_SIZE_H

#include "base/scalar.h"
#include "ir/ir.h"

typedef enum SizeKind {
    SIZE_POLYNOMIAL,
    SIZE_SYMBOL,
    SIZE_INDEX, /* from 0 up to, but not including, `left` */
    SIZE_ALIAS, /* a kernel's argument: it stands for `left`, but is opaque to the simplifier */
    SIZE_DIV,
    SIZE_MOD,
    SIZE_MINIMUM,
    SIZE_MAXIMUM,
    SIZE_ADD, /* these two only where multiplying out would overflow or grow too long */
    SIZE_MUL
} SizeKind;

typedef struct Term {
    int64_t coefficient;
    SizeList factors; /* atoms, by id */
} Term;

typedef LIST(Term) TermList;

struct Size {
    SizeKind kind;
    int id;
    TermList terms;
    const Size *left, *right;
    const char *name;            /* of a symbol or an index */
    const struct TileRule *rule; /* of an index, or NULL */
    int slot;                    /* of a symbol among the values of a call */
    SizeList indices;            /* those that it depends on, by id */
    bool nonnegative;            /* by its form alone */
    bool is_picked;              /* an index that an EXPR_PICK binds, not a loop */
    bool overflows;              /* the hint does */
    int64_t hint;
};

const Size *size_constant(Ir *ir, int64_t value);
/* These make a new atom each time. */
const Size *size_symbol(Ir *ir, const char *name, int slot, int64_t hint, bool nonnegative);
const Size *size_index(Ir *ir, const char *name, const Size *extent);
const Size *size_ruled_index(Ir *ir, const char *name, const Size *extent,
                             const struct TileRule *rule);
const Size *size_picked_index(Ir *ir, const Size *extent);
const Size *size_alias(Ir *ir, const Size *definition);
/* Of a size that is known to be at least 1. Only such aliases are `nonnegative`. */
const Size *size_count_alias(Ir *ir, const Size *definition);

const Size *size_add(Ir *ir, const Size *left, const Size *right);
const Size *size_sub(Ir *ir, const Size *left, const Size *right);
const Size *size_mul(Ir *ir, const Size *left, const Size *right);
const Size *size_offset(Ir *ir, const Size *size, int64_t amount);
const Size *size_scale(Ir *ir, const Size *size, int64_t factor);
const Size *size_product(Ir *ir, SizeList factors);
const Size *size_from_term(Ir *ir, Term term);
/* An operation as an atom, with no attempt to simplify it. */
const Size *size_atom(Ir *ir, SizeKind kind, const Size *left, const Size *right);

/* One operation on numbers. False if it overflows. */
static inline bool size_compute(SizeKind kind, int64_t left, int64_t right, int64_t *result) {
    switch (kind) {
    case SIZE_ADD: return !__builtin_add_overflow(left, right, result);
    case SIZE_MUL: return !__builtin_mul_overflow(left, right, result);
    case SIZE_DIV: *result = floor_divide(left, right); return left != INT64_MIN || right != -1;
    case SIZE_MOD: *result = floor_modulo(left, right); return true;
    case SIZE_MINIMUM: *result = left < right ? left : right; return true;
    default: *result = left > right ? left : right; return true;
    }
}

bool size_is_constant(const Size *size);
bool size_is(const Size *size, int64_t constant);
bool size_varies(const Size *size);
bool size_uses(const Size *size, const Size *index);

static inline const Size *index_extent(const Size *index) {
    return index->left;
}

/* -1 if the list lacks it. */
int list_position(SizeList list, const Size *size);
bool list_equals(SizeList left, SizeList right);
bool list_contains(SizeList list, const Size *size);
/* Of lists that are sorted by id. */
SizeList list_union(Context *context, SizeList left, SizeList right);
SizeList list_join(Context *context, SizeList first, SizeList second);
SizeList list_without(Context *context, SizeList list, SizeList unwanted);
SizeList list_slice(SizeList list, int start, int count);

#endif
