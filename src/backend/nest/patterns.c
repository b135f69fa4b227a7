/* Reads a nest's access patterns, to choose the dimensions of its tiles. */
#include "backend/nest/tiling.h"
#include "base/text.h"

enum {
    FEW_CHANNELS = 4,
    LEAST_LANES_TO_INTERLEAVE = 16,

    RUN_BYTES = 512 /* memory is slow in shorter pieces */
};

bool crosses(Ir *ir, const Expr *read, const Size *lane) {
    return expr_uses(read, lane) && !has_stride(ir, read, lane, 1) &&
           !has_stride(ir, read, lane, -1);
}

bool is_narrow(Ir *ir, const Size *dim) {
    return proved_at_most(ir, index_extent(dim), MOST_CHANNELS) &&
           proved_at_least(ir, index_extent(dim), 2);
}

/* The dimension from `first` on, other than `skip`, along which the read moves least. */
static const Size *nearest_dim(const Nest *nest, int first, const Expr *read, const Size *skip) {
    Ir *ir = nest->ir;
    const Size *nearest = NULL;
    const Size *least = NULL;
    for (int d = nest->dims.count - 1; d >= first; d--) {
        const Size *dim = nest->dims.items[d];
        const Size *stride = dim != skip && expr_uses(read, dim) ? stride_of(ir, read, dim) : NULL;
        if (!stride) continue;
        stride = guard_magnitude(ir, stride);
        if (least && !likely_holds(ir, stride, IS_LESS, least)) continue;
        nearest = dim;
        least = stride;
    }
    return nearest;
}

/* The innermost dimension from `first` on that the tiling does not have yet. */
static const Size *next_dim(const Nest *nest, int first, const Tiling *tiling) {
    for (int d = nest->dims.count - 1; d >= first; d--) {
        const Size *dim = nest->dims.items[d];
        if (dim != tiling->lane.dim && dim != tiling->row.dim) return dim;
    }
    return NULL;
}

const Expr *only_target(const Nest *nest) {
    const Expr *target = NULL;
    EACH(stage, nest->outer) {
        if (!stage_stores(*stage)) continue;
        if (target) return NULL;
        target = (*stage)->target;
    }
    return nest->inner.count ? NULL : target;
}

static bool wants_huge_tiles(const Size *dim) {
    return dim->rule && dim->rule->least > MOST_STAGED;
}

static bool can_interleave(const Nest *nest, const Size *lane, const Size *row) {
    Ir *ir = nest->ir;
    const Expr *target = only_target(nest);
    if (!target || !lane || row->rule || wants_huge_tiles(lane) || !is_narrow(ir, row) ||
        !has_stride(ir, target, row, 1) || !walks_as_one(ir, target, lane, row) ||
        !likely_at_least(ir, index_extent(lane), LEAST_LANES_TO_INTERLEAVE))
        return false;
    /* A class for each of the larger extents pays only where it spares a transpose. */
    bool pays = likely_at_most(ir, index_extent(row), FEW_CHANNELS);
    ExprList reads = nest_reads(nest);
    EACH(read, reads) {
        if (!crosses(ir, *read, lane))
            pays |= expr_uses(*read, lane) && expr_uses(*read, row);
        else if (!has_stride(ir, *read, row, 1) || !walks_as_one(ir, *read, lane, row))
            return false;
    }
    return pays;
}

static bool is_short(Ir *ir, const Size *dim, ow_type type) {
    return likely_at_most(ir, index_extent(dim), RUN_BYTES / type_size(type) - 1);
}

/* Whether all that will not be transposed walks the two as one. */
static bool can_join_lanes(const Nest *nest, const Tiling *tiling, const Size *outer) {
    Ir *ir = nest->ir;
    ExprList nodes = nest_nodes(nest);
    EACH(node, nodes) {
        bool is_transposed = (*node)->kind == EXPR_READ &&
                             !stages_write(nest_stages(nest), *node) && !(*node)->inside &&
                             !expr_is_picked(*node) && has_stride(ir, *node, tiling->row.dim, 1);
        if (!is_transposed && !walks_as_one(ir, *node, outer, tiling->lane.dim)) return false;
    }
    return true;
}

const Expr *transposed_read(const Nest *nest, const Tiling *tiling) {
    ExprList reads = nest_reads(nest);
    EACH(read, reads)
        if (crosses(nest->ir, *read, tiling->lane.dim) &&
            has_stride(nest->ir, *read, tiling->row.dim, 1))
            return *read;
    return NULL;
}

static bool lengthen_lanes(Nest *nest, int first, Tiling *tiling, ow_type type) {
    int position = list_position(nest->dims, tiling->lane.dim);
    const Size *outer = position > first ? nest->dims.items[position - 1] : NULL;
    if (!outer || outer == tiling->row.dim || outer->rule || tiling->lane.dim->rule ||
        !is_short(nest->ir, tiling->lane.dim, type) || !can_join_lanes(nest, tiling, outer))
        return false;
    tiling->lane.dim = nest_join(nest, outer, tiling->lane.dim);
    return true;
}

static bool lengthen_rows(Nest *nest, int first, Tiling *tiling) {
    const Expr *read = transposed_read(nest, tiling);
    if (!read || tiling->row.dim->rule || !is_short(nest->ir, tiling->row.dim, read->type))
        return false;
    for (int d = first; d < nest->dims.count; d++) {
        const Size *outer = nest->dims.items[d];
        if (outer == tiling->lane.dim || outer == tiling->row.dim || outer->rule ||
            !walks_as_one(nest->ir, read, outer, tiling->row.dim))
            continue;
        tiling->row.dim = nest_join(nest, outer, tiling->row.dim);
        return true;
    }
    return false;
}

/* Short innermost dimensions are joined with their neighbours in memory, on the side of the store
 * and on the side of the read, so that any permutation becomes the transpose of a large matrix. */
static void lengthen_axes(Nest *nest, int first, Tiling *tiling) {
    const Expr *leader = nest_leader(nest);
    ow_type type = leader ? leader->type : OW_F32;
    for (bool grows = true; grows;) {
        grows = lengthen_lanes(nest, first, tiling, type);
        grows |= lengthen_rows(nest, first, tiling);
    }
}

static bool choose_transposed(Nest *nest, int first, Tiling *tiling) {
    Ir *ir = nest->ir;
    ExprList reads = nest_reads(nest);
    EACH(read, reads) {
        if (!crosses(ir, *read, tiling->lane.dim) || !stride_of(ir, *read, tiling->lane.dim))
            continue;
        const Size *row = nearest_dim(nest, first, *read, NULL);
        if (row == tiling->lane.dim || wants_huge_tiles(row) || wants_huge_tiles(tiling->lane.dim))
            continue;
        if (has_stride(ir, *read, row, -1))
            nest_substitute(nest, row, size_offset(ir, size_sub(ir, index_extent(row), row), -1));
        tiling->pattern = PATTERN_TRANSPOSED;
        tiling->row.dim = row;
        lengthen_axes(nest, first, tiling);
        return true;
    }
    return false;
}

/* With short lanes, the slabs follow a read, so that it uses the rest of each cache line. */
static const Size *choose_slab(const Nest *nest, int first, const Tiling *tiling) {
    ExprList reads = nest_reads(nest);
    EACH(read, reads) {
        if (tiling->pattern != PATTERN_PLAIN || !expr_uses(*read, tiling->lane.dim)) continue;
        const Size *dim = nearest_dim(nest, first, *read, tiling->lane.dim);
        if (dim && dim != tiling->row.dim) return dim;
    }
    return next_dim(nest, first, tiling);
}

Tiling choose_pattern(Nest *nest, int first) {
    Tiling tiling = {.lane.dim = nest->dims.items[nest->dims.count - 1]};
    const Size *second = next_dim(nest, first, &tiling);
    if (can_interleave(nest, second, tiling.lane.dim))
        tiling = (Tiling){PATTERN_INTERLEAVED, .row.dim = tiling.lane.dim, .lane.dim = second};
    else if (!choose_transposed(nest, first, &tiling))
        tiling.row.dim = second;
    tiling.slab.dim = choose_slab(nest, first, &tiling);
    return tiling;
}

int widest_element(const Nest *nest, const Size *lane) {
    int widest = 1;
    ExprList nodes = nest_nodes(nest);
    EACH(node, nodes)
        if ((*node)->kind == EXPR_READ && expr_uses(*node, lane) &&
            type_size((*node)->type) > widest)
            widest = type_size((*node)->type);
    return widest;
}

void note_tile(Context *context, Kernel *kernel, const Size *dim, const Size *tile) {
    EACH(note, kernel->schedule.tiles)
        if (same_text(note->name, dim->name) && note->tile->hint == tile->hint) return;
    if (*dim->name)
        PUSH(context, kernel->schedule.tiles, (TileNote){dim->name, tile, index_extent(dim)});
}
