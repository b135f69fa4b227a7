/* A map with a block for each tile: for `tile` constraints, and for reads that lie crosswise. The
 * block copies such a read's tile along its own rows into shared memory, and reads it from there.
 */
#include "backend/gpu/grid.h"

enum {
    POINTS_FOR_A_THREAD = 16,
    COPIES_IN_A_LOOP = 2,
    SHORTEST_SIDE = 16,
    SIDE = 64,
    BANK_BYTES = 4
};

typedef struct Tiler {
    Grid *grid;
    Nest nest;
    Axis *lane, *row;
    const Size *edge;
} Tiler;

static int side_for(Ir *ir, const Size *dim) {
    int side = SHORTEST_SIDE;
    while (side < SIDE && !likely_at_most(ir, index_extent(dim), side)) side *= 2;
    return side;
}

static Axis *new_axis(Ir *ir, const Size *dim, int tile) {
    Axis axis = {dim, size_constant(ir, tile)};
    return duplicate(ir->context, &axis, sizeof axis);
}

/* A short side leaves its room to the other. */
static AxisList transposing_axes(Tiler *tiler, const Size *row) {
    Ir *ir = tiler->grid->ir;
    const Size *lane = tiler->nest.dims.items[tiler->nest.dims.count - 1];
    int points = block_threads(tiler->grid->gpu) * POINTS_FOR_A_THREAD;
    if (widest_element(&tiler->nest, lane) == 8) points /= 2;
    int lanes = side_for(ir, lane);
    int rows = lanes < SIDE ? points / lanes : side_for(ir, row);
    while (rows > SHORTEST_SIDE && likely_at_most(ir, index_extent(row), rows / 2)) rows /= 2;
    if (lanes == SIDE) lanes = points / rows < SHORTEST_SIDE ? SHORTEST_SIDE : points / rows;
    tiler->lane = new_axis(ir, lane, lanes);
    tiler->row = new_axis(ir, row, rows);
    AxisList axes = {0};
    EACH(dim, tiler->nest.dims)
        PUSH(ir->context, axes,
             *dim == lane  ? tiler->lane
             : *dim == row ? tiler->row
                           : new_axis(ir, *dim, 1));
    return axes;
}

/* Neighbouring lanes then fall into different banks. */
static const Size *pitch_of(const Tiler *tiler, ow_type type) {
    Ir *ir = tiler->grid->ir;
    int unit = type_size(type) > BANK_BYTES ? type_size(type) : BANK_BYTES;
    const Size *bytes = size_scale(ir, index_extent(tiler->row->local), type_size(type));
    const Size *pairs = size_ceil_div(ir, bytes, size_constant(ir, 2 * (int64_t)unit));
    return size_scale(ir, size_offset(ir, size_scale(ir, as_parameter(tiler->grid, pairs), 2), 1),
                      unit);
}

static bool can_stage(const Tiler *tiler, const Expr *read) {
    Ir *ir = tiler->grid->ir;
    return read->kind == EXPR_READ && !read->inside && !expr_is_picked(read) &&
           !stages_write(tiler->nest.outer, read) && crosses(ir, read, tiler->lane->local) &&
           stride_of(ir, read, tiler->row->local) == size_constant(ir, type_size(read->type));
}

/* Returns the stages that fill shared memory, and makes the nest read that. */
static StagePointers stage_reads(Tiler *tiler) {
    Grid *grid = tiler->grid;
    Ir *ir = grid->ir;
    StagePointers copies = {0};
    ExprList reads = nest_reads(&tiler->nest);
    EACH(item, reads) {
        const Expr *read = *item;
        if (!can_stage(tiler, read)) continue;
        const Size *pitch = pitch_of(tiler, read->type);
        const Size *bytes = size_mul(ir, pitch, index_extent(tiler->lane->local));
        if (!guard_at_most(ir, size_add(ir, grid->kernel->scratch_bytes, bytes),
                           grid->gpu->shared_bytes - WIDEST_ACCESS))
            continue;
        Buffer tile = {BUFFER_LOCAL, format_text(ir->context, "%s#tile", read->buffer->name),
                       read->type, .start = reserve_shared(grid, bytes)};
        const Size *offset = size_add(ir, size_mul(ir, tiler->lane->local, pitch),
                                      size_scale(ir, tiler->row->local, type_size(read->type)));
        Stage copy = {.target =
                          expr_read(ir, duplicate(ir->context, &tile, sizeof tile), offset, NULL),
                      .value = read};
        nest_replace(&tiler->nest, read, copy.target);
        PUSH(ir->context, copies, duplicate(ir->context, &copy, sizeof copy));
    }
    return copies;
}

/* Over the tile, with vectors along the last dimension, which is the axis's. */
static void add_pass(Tiler *tiler, Block *block, SizeList dims, StagePointers stages,
                     const Axis *axis) {
    Ir *ir = tiler->grid->ir;
    const Kernel *kernel = tiler->grid->kernel;
    ThreadSet thread_set = single_thread(ir);
    thread_set.member = kernel->thread;
    thread_set.size = kernel->thread_count;
    thread_set.lanes = axis->lanes;
    const Size *rounds = size_ceil_div(ir, count_points(ir, dims),
                                       size_scale(ir, thread_set.size, thread_set.lanes));
    bool is_known = size_is_constant(rounds) && rounds->hint <= POINTS_FOR_A_THREAD;
    thread_set.copies = affordable_copies(ir, stages, thread_set.lanes,
                                          is_known ? (int)rounds->hint : COPIES_IN_A_LOOP);
    thread_set.loops = !is_known || thread_set.copies < rounds->hint;
    distribute_stages(tiler->grid, block, dims, thread_set, stages, tiler->edge, false);
}

static const Size *tile_length(Ir *ir, const Axis *axis) {
    return size_is_constant(axis->tile) ? axis->tile
                                        : size_min(ir, axis->tile, index_extent(axis->dim));
}

static int choose_lanes(const Tiler *tiler, Axis *axis) {
    Ir *ir = tiler->grid->ir;
    int lanes = affordable_copies(ir, tiler->nest.outer, 1,
                                  widest_lanes(ir, tiler->nest.outer, axis->dim, 1));
    lanes = lanes_dividing(ir, index_extent(axis->dim), lanes);
    return axis->lanes = lanes_dividing(ir, tile_length(ir, axis), lanes);
}

static void add_transposition(Tiler *tiler, Block *block, SizeList inner) {
    Grid *grid = tiler->grid;
    const Size *sides[] = {tiler->lane->local, tiler->row->local, tiler->lane->local};
    SizeList along_rows = {sides, 2, 0};
    block = add_serial(grid, block, list_without(grid->ir->context, inner, along_rows));
    StagePointers copies = stage_reads(tiler);
    if (copies.count) {
        add_pass(tiler, block, along_rows, copies, tiler->row);
        add_to(grid, block, (Stmt){STMT_BARRIER});
    }
    add_pass(tiler, block, (SizeList){sides + 1, 2, 0}, tiler->nest.outer, tiler->lane);
    if (copies.count) add_to(grid, block, (Stmt){STMT_BARRIER});
}

void schedule_tiles(Grid *grid, Nest nest, const Size *row) {
    Ir *ir = grid->ir;
    Tiler tiler = {grid, nest};
    grid->kernel->schedule.layout = row ? LAYOUT_TRANSPOSED_MAP : LAYOUT_MAP;
    const Size *threads = size_constant(ir, block_threads(grid->gpu));
    AxisList axes = row ? transposing_axes(&tiler, row)
                        : fill_tiles(ir, nest.dims, size_scale(ir, threads, POINTS_FOR_A_THREAD));
    Axis *last = row ? tiler.lane : axes.items[axes.count - 1];
    obey_rules(ir, axes);
    int lanes = choose_lanes(&tiler, last);
    if (row && choose_lanes(&tiler, tiler.row) > lanes) lanes = tiler.row->lanes;
    parameterize_stages(grid, &tiler.nest,
                        (SizeList){(const Size *[]){last->dim, row}, row ? 2 : 1, 0}, 1, lanes);
    Tiles tiles = cut_tiles(grid, &tiler.nest, axes);
    tiler.edge = tiles.edge;

    launch_blocks(grid, count_points(ir, tiles.outer), threads);
    Block *block = add_tiles(grid, tiles.outer);
    if (row && last->local && tiler.row->local)
        add_transposition(&tiler, block, tiles.inner);
    else
        add_pass(&tiler, block, tiles.inner, tiler.nest.outer, last);
}

/* ---- Dimensions cut into tiles ---- */

AxisList fill_tiles(Ir *ir, SizeList dims, const Size *points) {
    Axis *axes = NEW_ARRAY(ir->context, Axis, dims.count);
    for (int d = dims.count - 1; d >= 0; d--) {
        const Size *tile = size_alias(ir, size_min(ir, points, index_extent(dims.items[d])));
        axes[d] = (Axis){dims.items[d], tile};
        points = size_div(ir, points, tile);
    }
    AxisList list = {0};
    for (int d = 0; d < dims.count; d++) PUSH(ir->context, list, &axes[d]);
    return list;
}

void note_points(Grid *grid, SizeList dims, const Size *points) {
    AxisList axes = fill_tiles(grid->ir, dims, points);
    EACH(axis, axes) note_tile(grid->ir->context, grid->kernel, (*axis)->dim, (*axis)->tile);
}

void note_thread_tile(Grid *grid, int copies, int lanes) {
    add_phrase(grid->ir->context, &grid->kernel->schedule.choices, "thread tiles of %d x %d",
               copies, lanes);
}

static void cut_axis(Grid *grid, Nest *nest, Axis *axis, Tiles *tiles) {
    Ir *ir = grid->ir;
    const Size *extent = index_extent(axis->dim);
    const Size *tile = tile_length(ir, axis);
    const Size *outer = size_index(ir, "", count_parameter(grid, size_ceil_div(ir, extent, tile)));
    make_room_for(grid, size_add(ir, extent, tile));
    const Size *lanes = size_constant(ir, axis->lanes > 1 ? axis->lanes : 1);
    tile = size_mul(ir, lanes, count_parameter(grid, size_div(ir, tile, lanes)));
    axis->local = size_index(ir, "", tile);
    const Size *position = size_add(ir, size_mul(ir, outer, tile), axis->local);
    nest_substitute(nest, axis->dim, position);
    tiles->edge =
        both_exist(ir, tiles->edge,
                   size_offset(ir, size_sub(ir, count_parameter(grid, extent), position), -1));
    PUSH(ir->context, tiles->outer, outer);
    PUSH(ir->context, tiles->inner, axis->local);
}

Tiles cut_tiles(Grid *grid, Nest *nest, AxisList axes) {
    Context *context = grid->ir->context;
    Tiles tiles = {0};
    EACH(item, axes) {
        Axis *axis = *item;
        note_tile(context, grid->kernel, axis->dim, axis->tile);
        if (size_is(axis->tile, 1))
            PUSH(context, tiles.outer, axis->dim);
        else
            cut_axis(grid, nest, axis, &tiles);
    }
    return tiles;
}

Block *add_tiles(Grid *grid, SizeList outer) {
    const Size *task = size_index(grid->ir, "", count_points(grid->ir, outer));
    Block *block = add_range(grid, &grid->kernel->body, task, grid->kernel->block, grid->blocks);
    SizeList position = unflatten(grid, block, task, extent_parameters(grid, outer));
    for (int d = 0; d < outer.count; d++)
        add_to(grid, block, (Stmt){STMT_LET, .index = outer.items[d], .size = position.items[d]});
    return block;
}
