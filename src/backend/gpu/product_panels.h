/* A product with a block for each tile of its result. The block copies a few steps of both factors
 * into panels in shared memory, and each thread adds their products to the sums in its registers.
 * What lies past an edge is zero in the panels, so only the copies and the results are guarded. */
#ifndef OW_BACKEND_GPU_PRODUCT_PANELS_H
#define OW_BACKEND_GPU_PRODUCT_PANELS_H

#include "backend/gpu/product.h"

enum { DEPTH = 16 /* the steps in a panel */, LARGEST_HAND = 8 };

/* One side of the tile, and the panel of the factor that moves with it. */
typedef struct Side {
    SizeList dims;
    int threads, hand;
    bool copies_along_steps;
    int copy_lanes;
    const Size *tile, *member; /* the block's and the thread's positions along it */
    const Buffer *panel;
} Side;

typedef struct Multiplier {
    Grid *grid;
    Nest nest;
    const Matrices *matrices;
    ow_type type;
    Side sides[2];
    const Buffer *sums;
    int store_lanes;
} Multiplier;

/* The loop over a block's panels. */
typedef struct Walk {
    Block *before, *body;
    const Size *first; /* the step at which the panels start */
} Walk;

static inline const Size *last_of(SizeList dims) {
    return dims.items[dims.count - 1];
}

static inline int lanes_within(ow_type type, int count) {
    int lanes = WIDEST_ACCESS / type_size(type);
    return lanes < count ? lanes : count;
}

static inline int length_of(const Side *side) {
    return side->threads * side->hand;
}

/* The padding spreads a copy along the steps over the banks, and keeps vectors aligned. */
static inline int panel_pitch(ow_type type, int length) {
    return length * type_size(type) + WIDEST_ACCESS;
}

/* product_size.c */
const Size *count_side_tiles(Ir *ir, const Matrices *matrices, ProductTile tile, int side);

/* product_panels.c */
/* The point in both boxes, `lane` places on along the second. */
Point join_points(Ir *ir, Point outer, Point inner, int lane);
/* `place` is within the block's tile, and a multiple of `lanes`. */
Point locate_on_side(Grid *grid, Block *block, const Side *side, const Size *place, int lanes);
const Expr *panel_element(Ir *ir, const Side *side, const Size *step, const Size *place);
/* A thread's line, and its place in that, if lines have `length` threads. */
SizeList split_thread(Grid *grid, Block *block, int length);
void push_store(Ir *ir, StagePointers *stages, const Expr *target, const Expr *value);
const Expr *factor_of(const Multiplier *multiplier, const Side *side);
/* Neighbouring threads are to read neighbouring memory. */
void plan_copy_of(const Multiplier *multiplier, Side *side);
void copy_panel(const Multiplier *multiplier, const Side *side, Walk walk, StagePointers *copies);

#endif
