/* Stages without a reduction. Their results go straight to memory, or through a window: to be
 * streamed in whole cache lines, or so that short rows can be stored as whole vectors. */
#include "schedule/builder.h"

enum {
    CHUNK_BYTES = 512, /* in larger windows, reading and writing no longer overlap in time */
    SHORT_ROW_BYTES = 256,
    ROWS_AHEAD = 4
};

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

static void add_store(Map *map, Block *block, const Size *lane, const Expr *place) {
    add_vector_loop(&map->builder, block, lane,
                    (Stmt){STMT_STORE, .place = place, .value = map->nest.value}, 1);
}

static const Expr *element_of(Map *map, const Buffer *local, const Size *position) {
    return expr_read(map->nest.ir, local, size_scale(map->nest.ir, position, map->unit), NULL);
}

static void add_interleaved(Map *map, Block *block) {
    Ir *ir = map->nest.ir;
    const Size *row = map->tiling.row.local;
    int rows = (int)index_extent(row)->hint;
    int lanes = (rows == 2 ? CHUNK_BYTES : CHUNK_BYTES / 2) / map->unit;
    int pitch = 2 * CHUNK_BYTES + 64; /* room for a vector loop to run over */
    Part chunk;
    block = add_parts(map, block, map->tiling.lane.local, size_constant(ir, lanes), &chunk);
    map->nest.target = expr_substitute(ir, map->nest.target, row, size_constant(ir, 0));
    const Size *count = index_extent(chunk.index);
    Stmt *window = add_window(map, block, size_scale(ir, count, rows));
    const Buffer *planes =
        add_local(&map->builder, BUFFER_LOCAL, "planes", map->nest.target->type, rows * pitch);
    const Size *plane = size_scale(ir, row, pitch / map->unit);
    add_store(map, add_loop(&map->builder, &window->body, row, NULL), chunk.index,
              element_of(map, planes, size_add(ir, plane, chunk.index)));
    add_stmt(&map->builder, &window->body,
             (Stmt){STMT_TRANSPOSE, .index = row, .size = count, .local = window->local,
                    .place = element_of(map, planes, plane),
                    .pitch = size_constant(ir, (int64_t)rows * map->unit), .packed = true});
}

/* Several rows at a time, which follow each other in memory. */
static void add_short_rows(Map *map, Block *block) {
    Ir *ir = map->nest.ir;
    const Size *lane = map->tiling.lane.local;
    const Size *length = index_extent(lane);
    const Size *bytes = size_constant(ir, map->streams ? CHUNK_BYTES : WINDOW_BYTES);
    const Size *rows = size_div(ir, bytes, size_scale(ir, map->tiling.lane.tile, map->unit));
    Part group;
    block = add_parts(map, block, map->tiling.row.local, size_alias(ir, rows), &group);
    map->nest.target = expr_substitute(ir, map->nest.target, lane, size_constant(ir, 0));
    Stmt *window = add_window(map, block, size_mul(ir, index_extent(group.index), length));
    const Size *position = size_add(ir, size_mul(ir, group.index, length), lane);
    add_store(map, add_loop(&map->builder, &window->body, group.index, NULL), lane,
              element_of(map, window->local, position));
}

/* The ends of a row share their cache lines with other tiles, so they are read to be written. */
static void prefetch_row_ends(Map *map, Block *block) {
    Ir *ir = map->nest.ir;
    const Size *row = map->tiling.row.local;
    const Size *lane = map->tiling.lane.local;
    const Expr *ahead =
        expr_substitute(ir, map->nest.target, row, size_offset(ir, row, ROWS_AHEAD));
    const Size *ends[] = {size_constant(ir, 0), size_offset(ir, index_extent(lane), -1)};
    for (int i = 0; i < COUNT_OF(ends); i++)
        add_stmt(&map->builder, block,
                 (Stmt){STMT_PREFETCH, .place = expr_substitute(ir, ahead, lane, ends[i])});
}

static void add_long_rows(Map *map, Block *block) {
    Ir *ir = map->nest.ir;
    block = add_loop(&map->builder, block, map->tiling.row.local, NULL);
    if (map->tiling.pattern == PATTERN_TRANSPOSED) prefetch_row_ends(map, block);
    Part chunk;
    const Size *lanes = size_constant(ir, CHUNK_BYTES / map->unit);
    block = add_parts(map, block, map->tiling.lane.local, lanes, &chunk);
    Stmt *window = add_window(map, block, index_extent(chunk.index));
    add_store(map, &window->body, chunk.index, element_of(map, window->local, chunk.index));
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
    else if (is_dense && !is_short && map->streams)
        add_long_rows(map, block);
    else
        add_store(map, add_loop(&map->builder, block, map->tiling.row.local, NULL), lane->local,
                  map->nest.target);
}

const Kernel *schedule_map(Nest nest, const Target *target) {
    Map map = {start_kernel(&nest, target), nest, .unit = type_size(nest.target->type)};
    map.tiling = tile_nest(&map.nest, 0, map.builder.is_large);
    /* The next kernel reads a temporary, so that had better stay in the cache. */
    map.streams = map.builder.is_large && nest.target->buffer->kind == BUFFER_OPERAND;
    Block *block = add_tasks(&map.builder, map.tiling.tiles);
    block = add_loop(&map.builder, block, map.tiling.slab.local, NULL);
    map.nest.value = stage_tile(&map.builder, block, &map.tiling, map.nest.value);
    add_tile(&map, block);
    return map.builder.kernel;
}
