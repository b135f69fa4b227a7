/* A sweep on its way to loops: its dimensions, and stages over byte offsets. */
#ifndef OW_BACKEND_NEST_NEST_H
#define OW_BACKEND_NEST_NEST_H

#include "ir/bounds.h"
#include "ir/groups.h"

/* Several nests may point to one stage, each with some of its indices as dimensions. */
typedef struct Nest {
    Ir *ir;
    SizeList dims; /* indices, outermost first */
    int kept;      /* the dimensions from here on are reduced */
    StagePointers inner, outer;
    ProductKind product;
} Nest;

/* Copies the stages. The dimensions leave out the `shared` indices. */
Nest nest_from_sweep(Ir *ir, const Sweep *sweep, SizeList shared);

static inline SizeList nest_kept(const Nest *nest) {
    return list_slice(nest->dims, 0, nest->kept);
}

static inline SizeList nest_reduced(const Nest *nest) {
    return list_slice(nest->dims, nest->kept, nest->dims.count - nest->kept);
}

/* Of a product; 0 is the left one. */
static inline const Expr *nest_factor(const Nest *nest, int side) {
    return term_factor(nest->inner.items[0]->value, side);
}

/* The stages of the innermost loops. */
static inline StagePointers nest_innermost(const Nest *nest) {
    return nest->inner.count ? nest->inner : nest->outer;
}

StagePointers nest_stages(const Nest *nest);
/* Every node of the stages' expressions, the targets' too. */
ExprList all_nodes(Ir *ir, StagePointers stages);
ExprList nest_nodes(const Nest *nest);
/* The reads that the innermost loops make. */
ExprList nest_reads(const Nest *nest);
/* The access whose order in memory the loops follow: the first store, or a reduction's largest
 * read. NULL if there is none. */
const Expr *nest_leader(const Nest *nest);
/* Whether it is a step of a convolution in Winograd's form. */
bool has_tiles(const Nest *nest);
/* Roughly the vector operations at each point. */
int stages_cost(Ir *ir, StagePointers stages);
/* Whether any stage reads, or writes, the memory of the place. */
bool stages_read(Ir *ir, StagePointers stages, const Expr *place);
bool stages_write(StagePointers stages, const Expr *place);

/* NULL if the access has no one stride along `dim`. */
const Size *stride_of(Ir *ir, const Expr *access, const Size *dim);
bool has_stride(Ir *ir, const Expr *access, const Size *dim, int elements);

/* These two leave guards. */
bool is_multiple(Ir *ir, const Size *size, const Size *factor);
bool divides_by_positive(Ir *ir, const Size *atom, SizeKind kind);

void nest_rewrite(Nest *nest, ExprChange *change, void *state);
void nest_replace(Nest *nest, const Expr *old, const Expr *replacement);
void nest_change_sizes(Nest *nest, SizeChange *change, void *state);
void nest_substitute(Nest *nest, const Size *dim, const Size *replacement);

void nest_insert(Nest *nest, int position, const Size *dim, bool is_kept);
void nest_remove(Nest *nest, const Size *dim);

/* Whether a step of `outer` is as far as all of `inner` in every size of the node. */
bool walks_as_one(Ir *ir, const Expr *node, const Size *outer, const Size *inner);
/* Makes one dimension of two, in the place of `inner`. Sizes that do not walk them as one get a
 * division and a remainder. */
const Size *nest_join(Nest *nest, const Size *outer, const Size *inner);

/* strength.c: compares an index with an integer in lanes as narrow as the stages' results, or as
 * its range allows. Otherwise 64-bit comparisons would set the pace of a kernel that stores bytes.
 */
void narrow_comparisons(Nest *nest);

/* strength.c: replaces divisions by cheaper operations that give the same bits. */
void spare_divisions(Nest *nest);
/* Likewise the rounding and saturating casts that quantise. */
void spare_roundings(Nest *nest);

/* strength.c: in a model, what follows a product with weights has been rounded in an order of its
 * own. So a sum there may take in a multiplication, and a constant divisor becomes two factors. */
void contract_epilogue(Nest *nest);

/* normalize.c: drops, splits, flips, sorts and merges dimensions to suit the call's layout. */
void normalize_nest(Nest *nest);

/* abstract.c: these make every extent and stride a kernel argument (an alias), except for literal
 * extents and strides of one or two elements, so that the kernel serves a whole class of calls. The
 * first renews the dimensions; `literal`, which may be NULL, is one whose extent is to be fixed as
 * well.
 */
void parameterize_extents(Nest *nest, const Size *literal);
void parameterize_strides(Nest *nest);
/* A size as one argument of the kernel, unless it is a constant. */
const Size *as_argument(Ir *ir, const Size *size);

#endif
