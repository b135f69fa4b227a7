/* Schedules for products on a GPU: see ProductKind. */
#ifndef OW_BACKEND_GPU_PRODUCT_H
#define OW_BACKEND_GPU_PRODUCT_H

#include "backend/gpu/grid.h"

/* The columns are the side along which the result lies in memory. */
enum { ROWS, COLUMNS };

/* A product as a batch of matrices, each of whose axes may be several dimensions. */
typedef struct Matrices {
    SizeList batches, sides[2], steps;
    int factors[2]; /* for each side, the term's operand that moves with it */
} Matrices;

static inline const Size *last_of(SizeList dims) {
    return dims.items[dims.count - 1];
}

/* It has the type of the sum, and may decode a narrower read. */
static inline const Expr *side_factor(const Nest *nest, const Matrices *matrices, int side) {
    return nest->inner.items[0]->value->operands[matrices->factors[side]];
}

Matrices find_matrices(const Nest *nest);
/* Whether each element of a side's factor is used so many times. For narrow weights even a general
 * plan guards that, as it would otherwise tile or widen them for a single token too. */
bool is_used_often(const Nest *nest, const Matrices *matrices, int side, int times);
/* Whether each factor is used often enough. If not, a reduction does as well. */
bool has_reuse(const Nest *nest, const Matrices *matrices);

typedef struct ProductTile {
    int threads[2], thread_tile[2]; /* along each side: a block's threads, and the sums of each */
} ProductTile;

/* False if shared memory is too small for any. */
bool choose_product_tile(const Grid *grid, const Nest *nest, const Matrices *matrices,
                         ProductTile *tile);
/* Into how many chunks, each for blocks of its own, the sum is best cut; or NULL. */
const Size *product_chunks(Ir *ir, const Matrices *matrices, ProductTile tile);

/* `chunk` is NULL, or the dimension that goes through those. */
void schedule_product_tiles(Grid *grid, Nest nest, const Matrices *matrices, ProductTile tile,
                            const Size *chunk);

/* product_library.c: false, and no kernel, unless the device's library can take the factors. */
bool schedule_library_product(Grid grid, Nest nest, const Matrices *matrices, KernelList *kernels);

#endif
