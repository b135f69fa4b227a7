/* The sizes of tiles. They are arguments of the kernel, so changing them compiles nothing. */
#include "backend/cpu/builder.h"

enum {

    PATCH_BYTES = 1024, /* of scattered memory that is worth touching at once */

    CHANNEL_BYTES = 4096,
    ROWS_SHARING_A_READ = 32,
    TILES_SHARING_PAGES = 16,
    BANDS = 8,
    BAND_MULTIPLE = 16
};

static const Size *even_split(Ir *ir, const Size *count, const Size *most) {
    return size_ceil_div(ir, count, size_ceil_div(ir, count, most));
}

const Size *even_tile(Ir *ir, const Size *dim, const Size *most, int multiple) {
    const Size *extent = index_extent(dim);
    return size_min(ir, extent, round_up(ir, even_split(ir, extent, most), multiple));
}

static void bound_axis(Ir *ir, Axis *axis, int most, int multiple) {
    axis->most = most;
    axis->tile = even_tile(ir, axis->dim, size_constant(ir, most), multiple);
}

/* As many of `unit` bytes as make `bytes`, and at least `least`. */
static void fill_axis(Ir *ir, Axis *axis, int bytes, const Size *unit, int least) {
    if (!axis->dim) return;
    const Size *most = size_div(ir, size_constant(ir, bytes), unit);
    axis->tile = even_tile(ir, axis->dim, size_max(ir, most, size_constant(ir, least)), 1);
}

/* `side` elements, or twice as many narrow ones. */
static int side_for(const Expr *access, int side) {
    return access && type_size(access->type) <= 2 ? 2 * side : side;
}

/* Large matrices get long rows to write, and go down a group of tiles that read the same pages
 * before they go across. Small ones get enough bands of rows to share out. */
static void arrange_bands(const Builder *builder, const Nest *nest, Tiling *tiling) {
    Ir *ir = nest->ir;
    Axis *row = &tiling->row;
    const Size *extent = index_extent(row->dim);
    if (builder->is_large) {
        row->group = even_split(ir, size_ceil_div(ir, extent, row->tile),
                                size_constant(ir, TILES_SHARING_PAGES));
    } else if (!tiling->slab.dim) {
        const Size *band =
            size_ceil_div(ir, extent, size_constant(ir, (int64_t)BANDS * BAND_MULTIPLE));
        row->tile = size_min(ir, row->tile, size_scale(ir, band, BAND_MULTIPLE));
    }
}

static void size_transposed(const Builder *builder, const Nest *nest, Tiling *tiling) {
    Ir *ir = nest->ir;
    int rows = side_for(transposed_read(nest, tiling), builder->is_large ? 64 : 128);
    int lanes = builder->is_large ? side_for(nest_leader(nest), 256) : 256;
    int side = side_for(transposed_read(nest, tiling), builder->is_large ? 128 : 64);
    if (is_narrow(ir, tiling->row.dim)) {
        rows = MOST_CHANNELS;
        lanes = 8 * side;
    } else if (likely_at_most(ir, index_extent(tiling->row.dim), SHORT_SIDE)) {
        rows = SHORT_SIDE;
        lanes = 4 * side;
    } else if (likely_at_most(ir, index_extent(tiling->lane.dim), SHORT_SIDE)) {
        rows = 2 * side;
        lanes = SHORT_SIDE;
    }
    bound_axis(ir, &tiling->row, rows, rows < 32 ? rows : 32);
    bound_axis(ir, &tiling->lane, lanes, 32);
    if (rows > SHORT_SIDE) arrange_bands(builder, nest, tiling);
}

static bool rows_share_a_read(const Nest *nest, const Tiling *tiling) {
    ExprList reads = nest_reads(nest);
    EACH(read, reads)
        if (expr_uses(*read, tiling->lane.dim) && !expr_uses(*read, tiling->row.dim)) return true;
    return false;
}

enum { COSTLY_MAP = 24 }; /* vector operations, as in a recurrence's gates */

static void size_plain(const Builder *builder, const Nest *nest, Tiling *tiling, int width) {
    Ir *ir = nest->ir;
    bool shares = tiling->row.dim && rows_share_a_read(nest, tiling);
    int lanes = shares ? (builder->is_large ? 4096 : 1024) : task_bytes(builder) / width;
    bound_axis(ir, &tiling->lane, lanes, LANE_MULTIPLE);
    const Size *row_bytes = size_scale(ir, tiling->lane.tile, width);
    bool is_scattered = false;
    ExprList reads = nest_reads(nest);
    EACH(read, reads)
        if (tiling->slab.dim && expr_uses(*read, tiling->row.dim) &&
            expr_uses(*read, tiling->lane.dim))
            is_scattered |= !walks_as_one(ir, *read, tiling->row.dim, tiling->lane.dim);
    is_scattered = is_scattered && likely_at_most(ir, row_bytes, PATCH_BYTES / 4);
    int bytes = is_scattered ? PATCH_BYTES : task_bytes(builder);
    /* In a loop of the plan the rows are few, and the threads are awake to share them. */
    if (builder->kernel->group->loops.count && stages_cost(ir, nest->outer) > COSTLY_MAP)
        bytes = task_bytes(builder) / 16;
    fill_axis(ir, &tiling->row, bytes, row_bytes, shares ? ROWS_SHARING_A_READ : 1);
}

static void size_tiles(const Builder *builder, const Nest *nest, Tiling *tiling) {
    Ir *ir = nest->ir;
    int width = widest_element(nest, tiling->lane.dim);
    if (tiling->pattern == PATTERN_TRANSPOSED) {
        size_transposed(builder, nest, tiling);
    } else if (tiling->pattern == PATTERN_INTERLEAVED) {
        bound_axis(ir, &tiling->row, MOST_CHANNELS, 1);
        bound_axis(ir, &tiling->lane, CHANNEL_BYTES / type_size(only_target(nest)->type),
                   LANE_MULTIPLE);
    } else {
        size_plain(builder, nest, tiling, width);
    }
    if (!tiling->slab.dim) return;
    const Size *slab_bytes =
        size_scale(ir, size_mul(ir, tiling->row.tile, tiling->lane.tile), width);
    fill_axis(ir, &tiling->slab, task_bytes(builder), slab_bytes, 1);
}

static void cut_axis(Builder *builder, Nest *nest, Axis *axis, SizeList *tiles) {
    Ir *ir = nest->ir;
    const Size *dim = axis->local = axis->dim;
    const Size *extent = index_extent(dim);
    bool is_whole = !dim->rule && size_is_constant(extent) && size_is_constant(axis->tile) &&
                    extent->hint <= axis->tile->hint;
    note_tile(builder->ir->context, builder->kernel, dim, axis->tile);
    if (is_whole) return;
    axis->tile = size_alias(ir, axis->tile);
    const Size *count = size_ceil_div(ir, extent, axis->tile);
    const Size *tile = size_index(
        ir, "tile", size_alias(ir, axis->group ? size_ceil_div(ir, count, axis->group) : count));
    const Size *position = tile;
    if (axis->group) {
        axis->group = size_index(ir, "member", size_alias(ir, axis->group));
        position = size_add(ir, size_mul(ir, tile, index_extent(axis->group)), axis->group);
    }
    const Size *start = size_mul(ir, position, axis->tile);
    axis->local = size_index(ir, dim->name, size_min(ir, axis->tile, size_sub(ir, extent, start)));
    nest_substitute(nest, dim, size_add(ir, start, axis->local));
    PUSH(ir->context, *tiles, tile);
}

static Axis *axis_of(AxisList axes, const Size *dim) {
    EACH(axis, axes)
        if ((*axis)->dim == dim) return *axis;
    return NULL;
}

AxisList complete_axes(Ir *ir, SizeList dims, AxisList chosen) {
    AxisList axes = {0};
    EACH(dim, dims) {
        Axis *axis = axis_of(chosen, *dim);
        if (axis) axis->is_chosen = true;
        if (!axis) axis = duplicate(ir->context, &(Axis){*dim, size_constant(ir, 1)}, sizeof *axis);
        PUSH(ir->context, axes, axis);
    }
    obey_rules(ir, axes);
    return axes;
}

SizeList cut_axes(Builder *builder, Nest *nest, SizeList dims, AxisList axes, SizeList *tiles) {
    SizeList locals = {0};
    for (int d = 0; d < dims.count && d < axes.count; d++) {
        Axis *axis = axes.items[d];
        axis->dim = dims.items[d];
        if (axis->is_chosen || axis->dim->rule) {
            cut_axis(builder, nest, axis, tiles);
            PUSH(nest->ir->context, locals, axis->local);
        } else {
            note_tile(builder->ir->context, builder->kernel, axis->dim, axis->tile);
            PUSH(nest->ir->context, *tiles, axis->dim);
        }
    }
    return locals;
}

static bool is_tiny(const Size *dim) {
    return dim && !dim->rule && size_is_constant(index_extent(dim)) &&
           index_extent(dim)->hint <= SHORTEST_RUN;
}

/* A map with tiny rows of tiny lanes, as after a shuffle of pixels, gathers whole vectors instead.
 */
static bool join_tiny_lanes(Nest *nest, const Tiling *tiling) {
    const Expr *target = only_target(nest);
    if (!target || target->kind != EXPR_READ || tiling->pattern != PATTERN_PLAIN ||
        !is_tiny(tiling->lane.dim) || !is_tiny(tiling->row.dim))
        return false;
    int count = nest->dims.count;
    for (int d = count - 1; d > 0 && d >= count - 2; d--) {
        const Size *outer = nest->dims.items[d - 1], *inner = nest->dims.items[d];
        if (outer->rule || !walks_as_one(nest->ir, only_target(nest), outer, inner)) break;
        nest_join(nest, outer, inner);
    }
    return nest->dims.count < count;
}

Tiling tile_nest(Builder *builder, Nest *nest, int first) {
    Ir *ir = nest->ir;
    if (nest->dims.count == first)
        nest_insert(nest, first, size_index(ir, "", size_constant(ir, 1)), !nest->inner.count);
    Tiling tiling = choose_pattern(nest, first);
    if (join_tiny_lanes(nest, &tiling)) tiling = choose_pattern(nest, first);
    size_tiles(builder, nest, &tiling);
    tiling.lane.has_vectors = true;
    tiling.row.is_bounded = tiling.lane.is_bounded = tiling.pattern != PATTERN_PLAIN;
    Axis *chosen[] = {&tiling.slab, &tiling.row, &tiling.lane};
    int count = nest->dims.count - first;
    AxisList axes = complete_axes(ir, list_slice(nest->dims, first, count),
                                  (AxisList){chosen, COUNT_OF(chosen), 0});
    bool fixes_rows =
        tiling.pattern != PATTERN_PLAIN && !tiling.row.dim->rule && is_narrow(ir, tiling.row.dim);
    if (fixes_rows)
        tiling.row.tile = size_constant(ir, guard_value(ir, index_extent(tiling.row.dim)));
    parameterize_extents(nest, fixes_rows ? tiling.row.dim : NULL);
    parameterize_strides(nest);
    SizeList locals =
        cut_axes(builder, nest, list_slice(nest->dims, first, count), axes, &tiling.tiles);
    EACH(local, locals)
        if (*local != tiling.row.local && *local != tiling.lane.local)
            PUSH(ir->context, tiling.slabs, *local);
    if (tiling.row.group && tiling.row.group->kind == SIZE_INDEX)
        PUSH(ir->context, tiling.tiles, tiling.row.group);
    return tiling;
}
