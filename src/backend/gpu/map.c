/* A map: all threads of the grid share its points, in the order of the memory that it writes. */
#include "backend/gpu/grid.h"

enum {
    COPIES = 4,            /* loads on their way at once cover the latency of memory */
    FEW_POINTS = 1 << 16,  /* these are better spread over more blocks */
    MANY_POINTS = 1 << 18, /* enough for every thread of a large device */
    LEAST_TILE_SIDE = 12   /* along a shorter one, the first cache does as well as a tile */
};

/* The narrow dimension of a packed read or store, as in images. A thread takes all of it. */
static const Size *find_channels(const Nest *nest, const Tiling *tiling) {
    Ir *ir = nest->ir;
    if (tiling->pattern == PATTERN_INTERLEAVED) return tiling->row.dim;
    const Expr *read = tiling->pattern == PATTERN_TRANSPOSED ? transposed_read(nest, tiling) : NULL;
    bool is_packed = read && is_narrow(ir, tiling->row.dim) &&
                     walks_as_one(ir, read, tiling->lane.dim, tiling->row.dim);
    return is_packed ? tiling->row.dim : NULL;
}

/* A dimension along which a large read stays put. A thread goes through it, and reads once. */
static const Size *find_reuse(const Nest *nest, const Size *lane) {
    Ir *ir = nest->ir;
    ExprList reads = nest_reads(nest);
    EACH(read, reads) {
        if ((*read)->kind != EXPR_READ || !expr_uses(*read, lane) || expr_is_picked(*read))
            continue;
        SizeList unused = list_without(ir->context, nest->dims, (*read)->indices);
        SizeList used = list_without(ir->context, nest->dims, unused);
        if (unused.count && proved_at_least(ir, count_points(ir, used), MANY_POINTS))
            return unused.items[unused.count - 1];
    }
    return NULL;
}

static StagePointers for_each_channel(const Nest *nest, const Size *channels, int count) {
    StagePointers all = {0};
    for (int channel = 0; channel < count; channel++) {
        const Size *value = size_constant(nest->ir, channel);
        Point point = {{ONE(SizeList, &channels), ONE(SizeList, &value)}};
        StagePointers own = at_point(nest->ir, nest->outer, point);
        EACH(stage, own) PUSH(nest->ir->context, all, *stage);
    }
    return all;
}

/* How a map's dimensions are used. */
typedef struct Flat {
    SizeList dims; /* those that are distributed, with the lanes last */
    SizeList near; /* the lanes, and the channels if there are any */
    const Size *serial;
    int channels, lanes;
    bool has_rest;
} Flat;

static Flat lay_flat(const Nest *nest, const Size *lane, const Size *channels) {
    Ir *ir = nest->ir;
    Flat flat = {.channels = 1, .lanes = 1};
    if (!lane) return flat;
    PUSH(ir->context, flat.near, lane);
    if (channels) {
        PUSH(ir->context, flat.near, channels);
        flat.channels = (int)guard_value(ir, index_extent(channels));
    }
    flat.serial = channels ? NULL : find_reuse(nest, lane);
    flat.dims = list_without(ir->context, nest->dims, flat.near);
    if (flat.serial) flat.dims = list_without(ir->context, flat.dims, ONE(SizeList, &flat.serial));
    PUSH(ir->context, flat.dims, lane);

    const Expr *leader = nest_leader(nest);
    flat.lanes = widest_lanes(ir, nest->outer, lane, flat.channels);
    flat.lanes = affordable_copies(ir, nest->outer, flat.channels, flat.lanes);
    if (leader) flat.lanes = lanes_aligning(ir, leader, flat.near, flat.lanes);
    flat.has_rest = flat.dims.count == 1 && !flat.serial &&
                    likely_at_least(ir, index_extent(lane), WIDEST_ACCESS);
    if (!flat.has_rest) flat.lanes = lanes_dividing(ir, index_extent(lane), flat.lanes);
    return flat;
}

static void schedule_flat(Grid *grid, Nest nest, const Size *lane, const Size *channels) {
    Ir *ir = grid->ir;
    Flat flat = lay_flat(&nest, lane, channels);
    const Size *points = count_points(ir, flat.dims);
    int copies = channels || flat.serial || likely_at_most(ir, points, FEW_POINTS) ? 1 : COPIES;
    copies = affordable_copies(ir, nest.outer, flat.lanes, copies);
    const Size *threads = size_constant(ir, block_threads(grid->gpu));
    const Size *share = size_scale(ir, threads, (int64_t)copies * flat.lanes);
    grid->kernel->schedule.layout = channels ? LAYOUT_INTERLEAVED_MAP : LAYOUT_MAP;
    note_thread_tile(grid, copies, flat.lanes);
    launch_blocks(grid, size_ceil_div(ir, points, share), threads);
    note_points(grid, flat.dims, share);
    parameterize_stages(grid, &nest, flat.near, flat.channels, flat.lanes);

    Kernel *kernel = grid->kernel;
    ThreadSet thread_set = {kernel->block, grid->blocks, kernel->thread, threads, copies,
                            flat.lanes,    true};
    StagePointers stages = channels ? for_each_channel(&nest, channels, flat.channels) : nest.outer;
    if (!flat.serial) {
        distribute_stages(grid, &kernel->body, flat.dims, thread_set, stages, NULL, flat.has_rest);
        return;
    }
    ThreadTile thread_tile = distribute(grid, &kernel->body, flat.dims, thread_set, NULL);
    thread_tile.block = add_serial(grid, thread_tile.block, ONE(SizeList, &flat.serial));
    add_points(grid, thread_tile, stages);
}

static bool is_worth_tiles(const Nest *nest, const Tiling *tiling) {
    return tiling->pattern == PATTERN_TRANSPOSED && transposed_read(nest, tiling) &&
           likely_at_least(nest->ir, index_extent(tiling->row.dim), LEAST_TILE_SIDE) &&
           likely_at_least(nest->ir, index_extent(tiling->lane.dim), LEAST_TILE_SIDE);
}

void schedule_gpu_map(Grid *grid, Nest nest) {
    Tiling tiling = nest.dims.count ? choose_pattern(&nest, 0) : (Tiling){0};
    if (is_worth_tiles(&nest, &tiling))
        schedule_tiles(grid, nest, tiling.row.dim);
    else if (has_rules(nest.dims))
        schedule_tiles(grid, nest, NULL);
    else
        schedule_flat(grid, nest, tiling.lane.dim, find_channels(&nest, &tiling));
}
