/* What the parts of the product finder share. It rewrites a sum into one of these terms, in which
 * every load is plain and is a row's or a column's, but never both:
 *
 *     x[m, k] * w[k, n]                                   floats
 *     x[m, k] * f32(w[k, n])                              decoded from a narrower code
 *     i32(a[m, k]) * i32(w[n, k])                         i8, on a GPU
 *     dot(a[m, 4 * k], words[k, n])                       several integers in each step
 *     s[m, g] * t[g, n] * f32(block(k: dot(...)))         integers in blocks with scales
 *     pair(x[m, k], z[n, k], abs(x[m, k] - z[n, k]))      any other function, in any reduction */
#ifndef OW_TRANSFORM_PRODUCTS_H
#define OW_TRANSFORM_PRODUCTS_H

#include "ir/value_bounds.h"
#include "transform/dependence.h"

typedef struct Finder {
    Program *program;
    const Target *target;
    bool is_for_processor, enters_loops;
    const Stage *loop; /* the innermost around the stage, or NULL */
    SizeList loops;    /* the indices of all those */
    const Stage *stage;
    StageList stages;
    bool has_any;
} Finder;

/* The sum of left * right over the steps. */
typedef struct Factors {
    SizeList steps;
    const Expr *left, *right;
} Factors;

/* ---- products.c ---- */

/* Those that move within one iteration of the loops around. */
SizeList own_indices(const Finder *finder, const Expr *factor);
SizeList only_in(const Finder *finder, const Expr *factor, const Expr *other);
bool is_constant_factor(const Finder *finder, const Expr *factor);
/* Whether the factors deserve a tile of rows and columns. It may swap them. */
bool orient_factors(const Finder *finder, Factors *factors);
/* Whether vectors should run along channels that the load `left` has too. It then lays them out
 * innermost. `has_columns` says that a tile of rows and columns would do as well. */
bool orient_by_lanes(const Finder *finder, const Expr *sum, const Expr *left, const Expr *right,
                     bool has_columns);
/* Stores the value ahead of the stage, and returns its load. `along`, if not NULL, is an index that
 * is to lie innermost. */
const Expr *store_ahead(Finder *finder, const char *name, const Expr *value, const Size *along);
/* Likewise, unless it is a plain load already. */
const Expr *stored_factor(Finder *finder, const Expr *factor);
const Expr *marked_sum(Ir *ir, ProductKind kind, SizeList steps, const Expr *term);
/* The marked form of a reduction, or of a cast of one. NULL if it is no product. */
const Expr *product_for(Finder *finder, const Expr *node);

/* ---- codes.c ---- */

const Expr *expr_plus(Ir *ir, const Expr *value, int64_t amount);

/* How a 32-bit word holds fields * planes neighbouring codes. Number p * fields + f is in field f,
 * from bit p * bits on, so that a shift and a mask give all the fields of one plane. */
typedef struct WordFormat {
    int fields, planes, bits;
} WordFormat;

/* The codes, an i32 that moves `along` an index, in words. Spare ones are 0. */
const Expr *words_of(Finder *finder, const Expr *code, const Size *along, const Size *word,
                     WordFormat format);
/* `plane` is NULL if there is only one. */
const Expr *plane_of(Ir *ir, const Expr *word, const Size *plane, WordFormat format);
/* Makes plain loads of all that stands beside the `core` in a term. */
const Expr *with_plain_sides(Finder *finder, const Expr *term, const Expr *core, SizeList rows,
                             SizeList columns);
/* Whether the factor is decoded from codes of a few bits. */
bool is_packed(const Finder *finder, const Expr *factor);
/* Leaves a right factor as narrow in memory as its codes. False if it has none. */
bool keep_codes(Finder *finder, Factors *factors);

/* ---- dots.c ---- */

/* The low 32 bits of an integer, computed in as many. */
const Expr *in_i32(Ir *ir, const Expr *node);

/* ---- scales.c ---- */

/* The product of a sum whose term has a sign or a mild scale around it, or NULL. */
const Expr *product_with_scale(Finder *finder, const Expr *sum);

/* ---- dots.c and pairs.c: for a reduction, or a cast of one. They give NULL if it is not theirs */

const Expr *product_of_pairs(Finder *finder, const Expr *node);
const Expr *product_by_dots(Finder *finder, const Expr *node);
const Expr *product_in_blocks(Finder *finder, const Expr *sum);

#endif
