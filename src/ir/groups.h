/* Groups: the stages after fusion, each group a kernel.
 *
 * Fusion computes a stage inside the loops of another. Stages that have all their loops in common
 * make a sweep, and pass values in registers. Sweeps that have their outer loops in common make a
 * group, and pass values in local buffers. */
#ifndef OW_IR_GROUPS_H
#define OW_IR_GROUPS_H

#include "ir/stages.h"

typedef struct Sweep Sweep;
typedef LIST(Sweep) SweepList;

/* At each point, a level computes all its values from the memory as it was, and then stores them.
 * No memory is written on one level and accessed on the other. The stages' own domains do not
 * count: they use the sweep's. */
struct Sweep {
    SizeList kept, reduced;
    StageList inner;         /* over both; a stage whose target is an accumulator feeds it */
    StageList outer;         /* over the kept indices, with the accumulators' results */
    SweepList body;          /* instead of stages: a loop over the one kept index, in order */
    ProductKind product;     /* then `inner` is that product alone */
    const struct Skew *skew; /* of a loop that a CPU may skew: see transform/skew.h */
};

typedef LIST(Buffer *) BufferList;

typedef struct Group {
    SizeList loops;   /* the indices of the plan's loops around it, outermost first */
    int factor_depth; /* so many of those change the right factor of its product */
    /* Every sweep keeps these, and their points are independent. But a sum of columns reduces them:
     * see transform/column_sums.c. */
    SizeList shared;
    SweepList sweeps;
    BufferList locals;         /* temporaries that need room for only one shared point at a time */
    const char *refusal;       /* why it is not part of the group before */
    const struct Chain *chain; /* if its sweeps roll down an image: see transform/stencils.h */
} Group;

typedef LIST(Group) GroupList;
typedef LIST(Sweep *) SweepPointers;

static inline bool stage_accumulates(const Stage *stage) {
    return stage->target->kind == EXPR_ACCUMULATOR;
}

static inline bool stage_stores(const Stage *stage) {
    return !stage->failure && !stage_accumulates(stage);
}

/* 0 is the left one. */
static inline const Expr *sweep_factor(const Sweep *product, int side) {
    return term_factor(product->inner.items[0].value, side);
}

static inline bool sweep_is_rare(const Sweep *sweep) {
    return sweep->outer.count && sweep->outer.items[0].is_rare;
}

/* Whether a loop among the sweeps, at any depth, may end by a vote. */
bool has_voting_loop(Context *context, SweepList sweeps);

Phase sweep_phase(const Sweep *sweep);

/* Those that are not loops, at any depth, in order. */
SweepPointers sweep_leaves(Context *context, SweepList sweeps);
StagePointers sweep_stages(Context *context, SweepList sweeps);
Sweep sweep_copy(Context *context, const Sweep *sweep);
void sweep_rename(Ir *ir, Sweep *sweep, Renaming renaming);
/* How large its code is. */
int count_nodes(Ir *ir, SweepList sweeps);
/* The most points that one of the sweeps has for each point of `shared`. */
const Size *points_within(Ir *ir, SweepList sweeps, SizeList shared);
/* An estimate of the operations on elements, loads and stores among them, in one run of each. */
const Size *sweep_work(Ir *ir, SweepList sweeps);

/* The names of what it stores. */
const char *group_title(Context *context, const Group *group);
/* Estimates: the bytes that it moves to and from memory, and its operations on elements. */
const Size *group_traffic(Ir *ir, const Group *group);
const Size *group_operations(Ir *ir, const Group *group);

#endif
