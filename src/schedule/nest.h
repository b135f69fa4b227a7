/* A stage on its way to loops: its dimensions, and expressions over byte offsets. */
#ifndef OW_SCHEDULE_NEST_H
#define OW_SCHEDULE_NEST_H

#include "ir/bounds.h"
#include "ir/simplify.h"
#include "ir/stages.h"

typedef struct Nest {
    Ir *ir;
    SizeList dims; /* indices, outermost first */
    int kept;      /* the dimensions from here on are reduced */
    const Expr *target, *value;
    const Expr *body; /* of the reduction, whose result `value` has as its accumulator; or NULL */
    Operation op;
} Nest;

Nest nest_from_stage(Ir *ir, const Stage *stage);

/* Every node of the nest's expressions. */
ExprList nest_nodes(const Nest *nest);
/* The reads that the innermost loops make. */
ExprList nest_reads(const Nest *nest);
/* The access whose order in memory the loops follow: the store, or a reduction's largest read.
 * NULL if there is none. */
const Expr *nest_leader(const Nest *nest);
/* The bytes that the accesses touch, each counted once. */
const Size *nest_footprint(const Nest *nest);

/* NULL if the access has no one stride along `dim`. */
const Size *stride_of(Ir *ir, const Expr *access, const Size *dim);
bool has_stride(Ir *ir, const Expr *access, const Size *dim, int elements);

/* These two leave guards. */
bool is_multiple(Ir *ir, const Size *size, const Size *factor);
bool divides_by_positive(Ir *ir, const Size *atom, SizeKind kind);

void nest_change_sizes(Nest *nest, SizeChange *change, void *state);
void nest_substitute(Nest *nest, const Size *dim, const Size *replacement);
int nest_position(const Nest *nest, const Size *dim);
void nest_insert(Nest *nest, int position, const Size *dim, bool is_kept);
void nest_remove(Nest *nest, const Size *dim);

/* Whether a step of `outer` is as far as all of `inner` in every size of the node. */
bool walks_as_one(Ir *ir, const Expr *node, const Size *outer, const Size *inner);
/* Makes one dimension of two, in the place of `inner`. Sizes that do not walk them as one get a
 * division and a remainder. */
const Size *nest_join(Nest *nest, const Size *outer, const Size *inner);

/* normalize.c: drops, splits, flips, sorts and merges dimensions to suit the call's layout. */
void normalize_nest(Nest *nest);

/* abstract.c: hides every extent and stride behind an alias, except for literal extents and strides
 * of one element, so that the kernel serves a whole class of calls. It renews the dimensions.
 * `literal`, which may be NULL, is a dimension whose extent is to be fixed as well. */
void abstract_nest(Nest *nest, const Size *literal);

#endif
