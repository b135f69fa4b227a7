/* Sweeps without a reduction. Long rows are stored directly, in aligned vectors. Short ones go
 * through a window, where they can be stored as whole vectors and joined into whole cache lines. */
#include "backend/cpu/stencil.h"
#include "base/memory.h"

enum { UNROLLED_BYTES = 128, PLANE_BYTES = 1024, MOST_COST_TO_UNROLL = 40 };

typedef struct Map {
    Builder *builder;
    Nest nest;
    Tiling tiling;
    Stage *store; /* the one that the loops follow */
    int unit;     /* the bytes of its elements */
    bool streams;
} Map;

/* Cuts the axis `local` of the tile into parts. The store's target becomes that of a part's start,
 * and its value goes by the index that this returns in `local`. */
static Block *add_parts(Map *map, Block *block, const Size **local, const Size *length) {
    Ir *ir = map->nest.ir;
    const Size *whole = *local;
    const Size *start = size_index(ir, "part", index_extent(whole));
    *local =
        size_index(ir, whole->name, size_min(ir, length, size_sub(ir, index_extent(whole), start)));
    map->store->target = expr_substitute(ir, map->store->target, whole, start);
    map->store->value = expr_substitute(ir, map->store->value, whole, size_add(ir, start, *local));
    return add_loop(map->builder, block, start, length);
}

/* A partial vector would go lane by lane through reads that are not dense. */
static void refine_rows(Map *map, Stmt *loop, const Size *row) {
    Ir *ir = map->nest.ir;
    const Axis *lane = &map->tiling.lane;
    prefetch_by_rows(map->builder, loop, map->nest.outer, row,
                     size_scale(ir, lane->tile, map->unit));
    bool is_sparse = false;
    ExprList reads = nest_reads(&map->nest);
    EACH(read, reads) is_sparse = is_sparse || crosses(ir, *read, lane->local);
    if (is_sparse && loop->index == lane->local &&
        proved_holds(ir, index_extent(lane->dim), IS_AT_MOST, lane->tile))
        overlap_last_vector(map->builder, loop, map->nest.outer, index_extent(lane->dim));
}

static void add_interleave(Map *map, Block *block, const Expr *channels, const Size *lane) {
    Ir *ir = map->nest.ir;
    const Size *zero = size_constant(ir, 0);
    const Size *row = map->tiling.row.local;
    const Expr *target = expr_substitute(ir, map->store->target, row, zero);
    add_stmt(map->builder, block,
             (Stmt){STMT_INTERLEAVE, .index = row, .size = index_extent(lane),
                    .place = expr_substitute(ir, channels, lane, zero),
                    .target = expr_substitute(ir, target, lane, zero), .streams = map->streams,
                    .prefetches = map->builder->is_large});
}

/* Channels that are merely read need no planes of their own, but a bool must become 0 or 1. */
static void add_interleaved(Map *map, Block *block) {
    Ir *ir = map->nest.ir;
    const Size *row = map->tiling.row.local;
    const Size *lane = map->tiling.lane.local;
    const Expr *value = map->store->value;
    if (value->kind == EXPR_READ && !value->inside && value->type != OW_BOOL &&
        has_stride(ir, value, lane, 1)) {
        add_interleave(map, block, value, lane);
        return;
    }
    int pitch = PLANE_BYTES + 9 * CACHE_LINE; /* room for a vector loop to run over */
    block = add_parts(map, block, &lane, size_constant(ir, PLANE_BYTES / map->unit));
    const Buffer *planes = add_local(map->builder, "planes", value->type,
                                     size_constant(ir, (int64_t)MOST_CHANNELS * pitch));
    const Expr *plane =
        element_of(ir, planes, size_add(ir, size_scale(ir, row, pitch / map->unit), lane));
    add_local_store(map->builder, add_loop(map->builder, block, row, NULL), lane, plane,
                    map->store->value, 2);
    add_interleave(map, block, plane, lane);
}

/* Several rows at a time, which follow each other in memory. */
static void add_short_rows(Map *map, Block *block) {
    Ir *ir = map->nest.ir;
    const Size *row = map->tiling.row.local;
    const Size *lane = map->tiling.lane.local;
    const Size *length = index_extent(lane);
    const Size *rows = size_div(ir, size_constant(ir, WINDOW_BYTES),
                                size_scale(ir, map->tiling.lane.tile, map->unit));
    block = add_parts(map, block, &row, size_alias(ir, rows));
    Buffer *local = duplicate(
        ir->context, &(Buffer){BUFFER_WINDOW, "window", map->store->target->type}, sizeof *local);
    Stmt *window = add_stmt(
        map->builder, block,
        (Stmt){STMT_WINDOW,
               .place = expr_substitute(ir, map->store->target, lane, size_constant(ir, 0)),
               .local = local,
               .size = size_scale(ir, size_mul(ir, index_extent(row), length), map->unit),
               .streams = map->streams});
    const Expr *place = element_of(ir, local, size_add(ir, size_mul(ir, row, length), lane));
    block = add_loop(map->builder, &window->body, row, NULL);
    refine_rows(map, add_local_store(map->builder, block, lane, place, map->store->value, 1), row);
}

static int unroll_of(const Map *map) {
    bool is_light = stages_cost(map->nest.ir, map->nest.outer) <= MOST_COST_TO_UNROLL &&
                    map->unit == type_size(map->store->target->type);
    return (is_light && !map->streams ? UNROLLED_BYTES : CACHE_LINE) /
           map->builder->target->isa->vector_bytes;
}

static void add_rows(Map *map, Block *block, bool is_long) {
    const Size *row = map->tiling.row.local;
    Block *row_body = add_loop(map->builder, block, row, NULL);
    if (row) prefetch_next_tile(map->builder, row_body, &map->tiling, *block);
    if (is_long) copy_phases(map->builder, row_body, &map->tiling.lane, &map->nest);
    Stmt *loop = add_vector_loop(map->builder, row_body, map->tiling.lane.local, map->nest.outer,
                                 is_long ? unroll_of(map) : 1);
    if (is_long) align_store(loop, map->store->target->buffer, map->streams);
    refine_rows(map, loop, row);
}

static bool rows_are_adjacent(const Map *map) {
    Ir *ir = map->nest.ir;
    const Tiling *tiling = &map->tiling;
    const Size *stride =
        tiling->row.dim ? stride_of(ir, map->store->target, tiling->row.local) : NULL;
    return stride &&
           guard_holds(ir, stride, IS_EQUAL, size_scale(ir, tiling->lane.tile, map->unit)) &&
           guard_holds(ir, tiling->lane.tile, IS_EQUAL, index_extent(tiling->lane.dim));
}

static void add_tile(Map *map, Block *block) {
    Ir *ir = map->nest.ir;
    const Axis *lane = &map->tiling.lane;
    if (map->tiling.pattern == PATTERN_INTERLEAVED) {
        add_interleaved(map, block);
        return;
    }
    int channels = stored_channels(ir, map->nest.outer, map->store->target, lane->local);
    bool is_dense = channels > 0;
    if (is_dense) map->unit *= channels;
    bool is_short = proved_at_most(ir, index_extent(lane->dim), SHORT_ROW_BYTES / map->unit - 1);
    if (is_dense && is_short && map->nest.outer.count == 1 && rows_are_adjacent(map))
        add_short_rows(map, block);
    else
        add_rows(map, block, is_dense && !is_short);
}

/* Threads that write into the same rows would fight over the cache lines between their tiles. */
static void keep_bands_together(Map *map) {
    enum { ENOUGH_BANDS = 6 };
    Ir *ir = map->nest.ir;
    SizeList tiles = map->tiling.tiles;
    if (map->tiling.pattern != PATTERN_TRANSPOSED || map->builder->is_large || tiles.count < 2)
        return;
    if (likely_at_least(ir, count_points(ir, list_slice(tiles, 0, tiles.count - 1)), ENOUGH_BANDS))
        map->builder->kernel->grain = index_extent(tiles.items[tiles.count - 1]);
}

static SizeList axes_of_check(const Map *map, const Stage *check) {
    const Size *axes[] = {map->tiling.row.local, map->tiling.lane.local};
    SizeList used = {0};
    for (int i = 0; i < COUNT_OF(axes); i++)
        if (expr_uses(check->condition, axes[i]) || expr_uses(check->value, axes[i]))
            PUSH(map->nest.ir->context, used, axes[i]);
    return used;
}

/* Checks go first, over those axes of the tile that they use. With the same, they share a loop. */
static void add_checks(Map *map, Block *block, StagePointers checks) {
    if (!checks.count) return;
    Builder *builder = map->builder;
    SizeList used = axes_of_check(map, checks.items[0]);
    StagePointers alike = {0}, others = {0};
    EACH(check, checks) {
        bool is_alike = list_equals(axes_of_check(map, *check), used);
        PUSH(builder->ir->context, *(is_alike ? &alike : &others), *check);
    }
    if (used.count)
        add_vector_loop(builder, add_loops(builder, block, list_slice(used, 0, used.count - 1)),
                        used.items[used.count - 1], alike, 1);
    else
        add_stages(builder, &add_stmt(builder, block, (Stmt){STMT_POINT})->body, alike);
    add_checks(map, block, others);
}

void schedule_map(Builder *builder, Nest nest) {
    if (builder->target->fuses) linearize_gathers(&nest);
    Map map = {builder, nest, .store = nest.outer.items[0]};
    map.tiling = tile_nest(builder, &map.nest, 0);
    builder->kernel->schedule.layout = map.tiling.pattern == PATTERN_PLAIN ? LAYOUT_MAP
                                       : map.tiling.pattern == PATTERN_TRANSPOSED
                                           ? LAYOUT_TRANSPOSED_MAP
                                           : LAYOUT_INTERLEAVED_MAP;
    Block *block = add_tasks(builder, map.tiling.tiles);
    keep_bands_together(&map);
    block = add_loops(builder, block, map.tiling.slabs);
    map.nest.outer = (StagePointers){0};
    StagePointers checks = {0};
    EACH(stage, nest.outer)
        PUSH(nest.ir->context, *((*stage)->failure ? &checks : &map.nest.outer), *stage);
    add_checks(&map, block, checks);
    EACH(stage, map.nest.outer)
        if (map.store->failure ||
            (!map.streams && should_stream(builder, &nest, (*stage)->target))) {
            map.store = *stage;
            map.streams = should_stream(builder, &nest, map.store->target);
        }
    map.unit = type_size(map.store->target->type);
    copy_tile_inputs(builder, block, &map.tiling, &map.nest);
    add_tile(&map, block);
}
