/* How large a product's tiles are, and how many blocks share a sum. */
#include "backend/gpu/product_panels.h"

enum {
    USUAL_HAND = 4,
    MANY_RESULTS = 1 << 21, /* enough for a large device, even in the largest tiles */
    MANY_BLOCKS = 256,
    STEPS_IN_A_CHUNK = 512
};

static bool is_affordable(const Grid *grid, const Nest *nest, ProductTile tile) {
    int bytes = 0;
    for (int side = ROWS; side <= COLUMNS; side++)
        bytes +=
            DEPTH * panel_pitch(nest_factor(nest, 0)->type, tile.threads[side] * tile.hand[side]);
    int sums = tile.hand[ROWS] * tile.hand[COLUMNS];
    return bytes <= grid->gpu->shared_bytes &&
           affordable_copies(grid->ir, nest->outer, 1, sums) == sums;
}

bool choose_product_tile(const Grid *grid, const Nest *nest, const Matrices *matrices,
                         ProductTile *tile) {
    Ir *ir = grid->ir;
    int threads = block_threads(grid->gpu);
    tile->threads[COLUMNS] = threads > DEPTH * DEPTH / 4 ? DEPTH : DEPTH / 2;
    tile->threads[ROWS] = threads / tile->threads[COLUMNS];
    bool is_large = threads == BLOCK_THREADS && nest_factor(nest, 0)->type == OW_F32 &&
                    seems_at_least(ir, count_points(ir, nest_kept(nest)), MANY_RESULTS);
    int *hand = tile->hand;
    for (int side = ROWS; side <= COLUMNS; side++) {
        const Size *extent = count_points(ir, matrices->sides[side]);
        hand[side] = is_large ? LARGEST_HAND : USUAL_HAND;
        while (hand[side] > 1 && seems_at_most(ir, extent, tile->threads[side] * hand[side] / 2))
            hand[side] /= 2;
    }
    while (!is_affordable(grid, nest, *tile)) {
        if (hand[ROWS] * hand[COLUMNS] == 1) return false;
        hand[hand[ROWS] >= hand[COLUMNS] ? ROWS : COLUMNS] /= 2;
    }
    return true;
}

const Size *count_side_tiles(Ir *ir, const Matrices *matrices, ProductTile tile, int side) {
    return size_ceil_div(ir, count_points(ir, matrices->sides[side]),
                         size_constant(ir, (int64_t)tile.threads[side] * tile.hand[side]));
}

const Size *product_chunks(Ir *ir, const Matrices *matrices, ProductTile tile) {
    const Size *blocks = count_points(ir, matrices->batches);
    for (int side = ROWS; side <= COLUMNS; side++)
        blocks = size_mul(ir, blocks, count_side_tiles(ir, matrices, tile, side));
    const Size *steps = count_points(ir, matrices->steps);
    return size_min(ir, size_div(ir, size_constant(ir, MANY_BLOCKS), blocks),
                    size_div(ir, steps, size_constant(ir, STEPS_IN_A_CHUNK)));
}
