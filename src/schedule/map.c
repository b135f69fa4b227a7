/* Stages without a reduction. Long rows are stored directly, in aligned vectors. Short ones go
 * through a window, where they can be stored as whole vectors and joined into whole cache lines. */
#include "base/memory.h"
#include "schedule/builder.h"

enum { SHORT_ROW_BYTES = 256, AHEAD_BYTES = 2048, UNROLLED_BYTES = 128, PLANE_BYTES = 1024 };

typedef struct Map {
    Builder builder;
    Nest nest;
    Tiling tiling;
    int unit; /* the bytes of a stored element */
    bool streams;
} Map;

/* Part of a tile's axis: `local` stands for `start` + `index`. */
typedef struct Part {
    const Size *start, *index;
} Part;

static Block *add_parts(Map *map, Block *block, const Size *local, const Size *length, Part *part) {
    Ir *ir = map->nest.ir;
    const Size *extent = index_extent(local);
    part->start = size_index(ir, "part", extent);
    part->index =
        size_index(ir, local->name, size_min(ir, length, size_sub(ir, extent, part->start)));
    map->nest.target = expr_substitute(ir, map->nest.target, local, part->start);
    map->nest.value =
        expr_substitute(ir, map->nest.value, local, size_add(ir, part->start, part->index));
    return add_loop(&map->builder, block, part->start, length);
}

static Stmt *add_window(Map *map, Block *block, const Size *elements) {
    const Buffer *local =
        add_local(&map->builder, BUFFER_WINDOW, "window", map->nest.target->type, 0);
    return add_stmt(&map->builder, block,
                    (Stmt){STMT_WINDOW, .place = map->nest.target, .local = local,
                           .size = size_scale(map->nest.ir, elements, map->unit),
                           .streams = map->streams});
}

static Stmt *add_store(Map *map, Block *block, const Size *lane, const Expr *place, int unroll) {
    return add_vector_loop(&map->builder, block, lane,
                           (Stmt){STMT_STORE, .place = place, .value = map->nest.value}, unroll);
}

/* After a short row comes the next one, wherever in memory that is. */
static void fetch_by_rows(Map *map, Stmt *loop, const Size *row) {
    Ir *ir = map->nest.ir;
    const Size *bytes = size_scale(ir, map->tiling.lane.tile, map->unit);
    if (!row || !loop->streams || !size_at_most(ir, bytes, AHEAD_BYTES)) return;
    loop->from = row;
    loop->size =
        size_alias(ir, size_offset(ir, size_div(ir, size_constant(ir, AHEAD_BYTES), bytes), 1));
}

static const Expr *element_of(Map *map, const Buffer *local, const Size *position) {
    return expr_read(map->nest.ir, local, size_scale(map->nest.ir, position, map->unit), NULL);
}

static void add_interleave(Map *map, Block *block, const Expr *channels, const Size *lane) {
    Ir *ir = map->nest.ir;
    const Size *zero = size_constant(ir, 0);
    const Size *row = map->tiling.row.local;
    const Expr *target = expr_substitute(ir, map->nest.target, row, zero);
    add_stmt(&map->builder, block,
             (Stmt){STMT_INTERLEAVE, .index = row, .size = index_extent(lane),
                    .place = expr_substitute(ir, channels, lane, zero),
                    .target = expr_substitute(ir, target, lane, zero), .streams = map->streams});
}

/* Channels that are merely read need no planes of their own, but a bool must become 0 or 1. */
static void add_interleaved(Map *map, Block *block) {
    Ir *ir = map->nest.ir;
    const Size *row = map->tiling.row.local;
    const Size *lane = map->tiling.lane.local;
    const Expr *value = map->nest.value;
    if (value->kind == EXPR_READ && !value->inside && value->type != OW_BOOL &&
        has_stride(ir, value, lane, 1)) {
        add_interleave(map, block, value, lane);
        return;
    }
    int pitch = PLANE_BYTES + 9 * CACHE_LINE; /* room for a vector loop to run over */
    Part chunk;
    block = add_parts(map, block, lane, size_constant(ir, PLANE_BYTES / map->unit), &chunk);
    const Buffer *planes =
        add_local(&map->builder, BUFFER_LOCAL, "planes", value->type, MOST_CHANNELS * pitch);
    const Expr *plane =
        element_of(map, planes, size_add(ir, size_scale(ir, row, pitch / map->unit), chunk.index));
    add_store(map, add_loop(&map->builder, block, row, NULL), chunk.index, plane, 2);
    add_interleave(map, block, plane, chunk.index);
}

/* Several rows at a time, which follow each other in memory. */
static void add_short_rows(Map *map, Block *block) {
    Ir *ir = map->nest.ir;
    const Size *lane = map->tiling.lane.local;
    const Size *length = index_extent(lane);
    const Size *bytes = size_constant(ir, WINDOW_BYTES);
    const Size *rows = size_div(ir, bytes, size_scale(ir, map->tiling.lane.tile, map->unit));
    Part group;
    block = add_parts(map, block, map->tiling.row.local, size_alias(ir, rows), &group);
    map->nest.target = expr_substitute(ir, map->nest.target, lane, size_constant(ir, 0));
    Stmt *window = add_window(map, block, size_mul(ir, index_extent(group.index), length));
    const Size *position = size_add(ir, size_mul(ir, group.index, length), lane);
    block = add_loop(&map->builder, &window->body, group.index, NULL);
    fetch_by_rows(map, add_store(map, block, lane, element_of(map, window->local, position), 1),
                  group.index);
}

static void add_rows(Map *map, Block *block, bool is_long) {
    const Size *row = map->tiling.row.local;
    int bytes = map->streams ? CACHE_LINE : UNROLLED_BYTES;
    int unroll = is_long ? bytes / map->builder.target->isa->vector_bytes : 1;
    Block *row_body = add_loop(&map->builder, block, row, NULL);
    if (row) prefetch_next_tile(&map->builder, row_body, &map->tiling, *block);
    Stmt *loop = add_store(map, row_body, map->tiling.lane.local, map->nest.target, unroll);
    loop->aligns = is_long;

    loop->body.items[0]->streams = is_long && map->streams;
    fetch_by_rows(map, loop, row);
}

static bool rows_are_adjacent(const Map *map) {
    Ir *ir = map->nest.ir;
    const Tiling *tiling = &map->tiling;
    const Size *stride =
        tiling->row.dim ? stride_of(ir, map->nest.target, tiling->row.local) : NULL;
    return stride &&
           size_holds(ir, stride, IS_EQUAL, size_scale(ir, tiling->lane.tile, map->unit)) &&
           size_holds(ir, tiling->lane.tile, IS_EQUAL, index_extent(tiling->lane.dim));
}

static void add_tile(Map *map, Block *block) {
    Ir *ir = map->nest.ir;
    const Axis *lane = &map->tiling.lane;
    if (map->tiling.pattern == PATTERN_INTERLEAVED) {
        add_interleaved(map, block);
        return;
    }
    bool is_dense = has_stride(ir, map->nest.target, lane->local, 1);
    bool is_short = size_at_most(ir, index_extent(lane->dim), SHORT_ROW_BYTES / map->unit - 1);
    if (is_dense && is_short && rows_are_adjacent(map))
        add_short_rows(map, block);
    else
        add_rows(map, block, is_dense && !is_short);
}

/* Threads that write into the same rows would fight over the cache lines between their tiles. */
static void keep_bands_together(Map *map) {
    enum { ENOUGH_BANDS = 6 };
    Ir *ir = map->nest.ir;
    Kernel *kernel = map->builder.kernel;
    SizeList tiles = map->tiling.tiles;
    if (map->tiling.pattern != PATTERN_TRANSPOSED || map->builder.is_large || tiles.count < 2)
        return;
    const Size *bands = size_product(ir, extents_of(ir, list_slice(tiles, 0, tiles.count - 1)));
    if (size_at_least(ir, bands, ENOUGH_BANDS))
        kernel->grain = index_extent(tiles.items[tiles.count - 1]);
}

const Kernel *schedule_map(Nest nest, const Target *target) {
    Map map = {start_kernel(&nest, target), nest, .unit = type_size(nest.target->type)};
    map.tiling = tile_nest(&map.nest, 0, map.builder.is_large);
    /* The next kernel reads a temporary, so that had better stay in the cache. */
    map.streams = map.builder.is_large && nest.target->buffer->kind == BUFFER_OPERAND &&
                  !size_at_most(nest.ir, nest_footprint(&nest), target->cache_bytes);
    Block *block = add_tasks(&map.builder, map.tiling.tiles);
    keep_bands_together(&map);
    block = add_loop(&map.builder, block, map.tiling.slab.local, NULL);
    map.nest.value = stage_tile(&map.builder, block, &map.tiling, map.nest.value);
    add_tile(&map, block);
    return map.builder.kernel;
}
