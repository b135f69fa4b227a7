/* Local buffers for a tile's inputs: transposed reads, and what all its rows have in common. */
#include "backend/cpu/builder.h"
#include "base/memory.h"
#include "ir/span.h"

/* An odd number of cache lines, so that the rows do not compete for one set of the cache. */
static int pitch_for(const Axis *lane, ow_type type) {
    int pairs = (lane->most * type_size(type) + 2 * CACHE_LINE - 1) / (2 * CACHE_LINE);
    return (2 * pairs + 1) * CACHE_LINE;
}

/* The rows of the tile in which a guarded read is in range. */
static IndexSpan rows_inside(Ir *ir, const Expr *read, const Size *row) {
    const Expr *inside = expr_size(ir, OW_I64, read->inside);
    return solve_span(ir, expr_apply(ir, OP_AT_MOST, expr_constant(ir, OW_I64, 0), inside), row);
}

static const Size *bind_end(Builder *builder, Block *block, const Size *row, const Expr *value) {
    const Size *end =
        size_index(builder->ir, "edge", size_offset(builder->ir, index_extent(row), 1));
    add_stmt(builder, block, (Stmt){STMT_LET, .index = end, .value = value});
    return end;
}

/* Of a guarded read, only the rows in range are copied. */
static const Expr *stage_transposed(Builder *builder, Block *block, const Tiling *tiling,
                                    const Expr *read) {
    Ir *ir = builder->ir;
    const Size *row = tiling->row.local;
    const Size *lane = tiling->lane.local;
    const Size *rows = index_extent(row), *first = size_constant(ir, 0);
    if (read->inside) {
        IndexSpan span = rows_inside(ir, read, row);
        const Size *end = bind_end(builder, block, row, span.end);
        first = bind_end(builder, block, row, span.first);
        rows = size_max(ir, size_sub(ir, end, first), size_constant(ir, 0));
        read = expr_read(ir, read->buffer, read_offset(read), NULL);
    }
    int size = type_size(read->type);
    int vector_bytes = builder->target->isa->vector_bytes;
    int pitch = pitch_for(&tiling->lane, read->type);
    bool packed =
        size_is_constant(rows) && is_narrow(ir, row) && has_stride(ir, read, lane, (int)rows->hint);
    /* Pieces of many lines are faster than whole vectors of a few, unless the lines are so many
     * that a stride of a power of two makes them evict each other. */
    int columns = (tiling->row.most > SHORT_SIDE && size < 4 ? vector_bytes : PIECE_BYTES) / size;
    const Buffer *local =
        add_local(builder, read->buffer->name, read->type,
                  size_constant(ir, (int64_t)(tiling->row.most + (packed ? 0 : columns)) * pitch));
    add_stmt(builder, block,
             (Stmt){STMT_TRANSPOSE, .index = lane, .size = rows, .pitch = size_constant(ir, pitch),
                    .place = expr_substitute(ir, read, row, first), .local = local,
                    .lanes = columns, .prefetches = builder->is_large, .packed = packed});
    row = size_max(ir, size_sub(ir, row, first), size_constant(ir, 0));
    const Size *offset = size_add(ir, size_scale(ir, row, pitch), size_scale(ir, lane, size));
    return expr_read(ir, local, offset, NULL);
}

static const Expr *stage_shared(Builder *builder, StagePointers *stores, const Tiling *tiling,
                                const Expr *shared) {
    Ir *ir = builder->ir;
    const Size *lanes = size_min(ir, tiling->lane.tile, index_extent(tiling->lane.dim));
    const Buffer *local =
        add_local(builder, "shared", shared->type, size_scale(ir, lanes, type_size(shared->type)));
    const Expr *place = element_of(ir, local, tiling->lane.local);
    Stage store = {.target = place, .value = shared};
    PUSH(ir->context, *stores, duplicate(ir->context, &store, sizeof store));
    return place;
}

/* Each row would copy such a read, as its vector reaches past the end of the tensor. */
static bool is_part_of_a_vector(const Builder *builder, const Tiling *tiling, const Expr *read) {
    return read->buffer->kind < BUFFER_LOCAL &&
           proved_at_most(builder->ir, index_extent(tiling->lane.dim),
                          builder->target->isa->vector_bytes / type_size(read->type) - 1);
}

static bool is_worth_sharing(const Builder *builder, const Tiling *tiling, const Expr *node) {
    Ir *ir = builder->ir;
    if (expr_uses(node, tiling->row.local) || !expr_uses(node, tiling->lane.local) ||
        expr_is_picked(node))
        return false;
    if (node->kind == EXPR_READ)
        return crosses(ir, node, tiling->lane.local) || is_part_of_a_vector(builder, tiling, node);
    return node->kind != EXPR_SIZE && node->type != OW_BOOL; /* bytes would widen every step */
}

static bool is_worth_transposing(Ir *ir, const Tiling *tiling, const Expr *node) {
    if (tiling->pattern == PATTERN_PLAIN || node->kind != EXPR_READ || expr_is_picked(node) ||
        !crosses(ir, node, tiling->lane.local) || !has_stride(ir, node, tiling->row.local, 1))
        return false;
    return !node->inside || (!ir->is_general && !size_uses(node->inside, tiling->lane.local) &&
                             rows_inside(ir, node, tiling->row.local).is_exact);
}

/* A gather takes positions of 32 bits as they are. */
static const Expr *stored_operand(const Expr *node, int k) {
    const Expr *operand = node->operands[k];
    bool is_widened = operand->kind == EXPR_CAST && operand->operands[0]->type == OW_I32;
    return node->kind == EXPR_PICK && k == 0 && is_widened ? operand->operands[0] : operand;
}

static const void **needed_mark(Ir *ir, Table *needed, const Expr *node) {
    return table_slot(ir->context, needed, &node->id, sizeof node->id);
}

void copy_tile_inputs(Builder *builder, Block *block, const Tiling *tiling, const Nest *nest) {
    Ir *ir = builder->ir;
    if (!tiling->row.dim) return;
    Nest users = {ir, .inner = nest_innermost(nest)};
    Table needed = {0};
    StagePointers shared = {0}; /* one loop computes them all, and their common parts once */
    EACH(stage, users.inner) *needed_mark(ir, &needed, (*stage)->value) = *stage;
    /* Users come before their operands, so the largest shared expressions are the ones staged. */
    ExprList nodes = all_nodes(ir, users.inner);
    for (int i = nodes.count - 1; i >= 0; i--) {
        const Expr *node = nodes.items[i];
        if (!*needed_mark(ir, &needed, node)) continue;
        if (is_worth_transposing(ir, tiling, node))
            nest_replace(&users, node, stage_transposed(builder, block, tiling, node));
        else if (is_worth_sharing(builder, tiling, node))
            nest_replace(&users, node, stage_shared(builder, &shared, tiling, node));
        else
            for (int k = 0; k < 3 && node->operands[k]; k++)
                *needed_mark(ir, &needed, stored_operand(node, k)) = &users;
    }
    if (!shared.count) return;
    Stmt *loop = add_vector_loop(builder, block, tiling->lane.local, shared, 1);
    loop->least_lanes = loop->lanes;
    EACH(store, loop->body) (*store)->runs_over = true;
}

/* The place for the task after this one. Only the innermost digits carry, which is right often. */
static const Expr *in_next_task(Ir *ir, const Expr *place, SizeList tiles) {
    enum { DIGITS = 3 };
    const Size *carry = size_constant(ir, 1);
    for (int d = tiles.count - 1; d >= 0 && d >= tiles.count - DIGITS; d--) {
        const Size *digit = tiles.items[d];
        const Size *base = index_extent(digit);
        const Size *next = size_add(ir, digit, carry);
        carry = size_max(ir, size_offset(ir, size_sub(ir, next, base), 1), size_constant(ir, 0));
        place = expr_substitute(ir, place, digit, size_sub(ir, next, size_mul(ir, carry, base)));
    }
    return place;
}

static void prefetch_share(Builder *builder, Block *block, const Tiling *tiling,
                           const Stmt *transpose) {
    Ir *ir = builder->ir;

    const Size *share = size_alias(ir, size_ceil_div(ir, tiling->lane.tile, tiling->row.tile));
    const Size *line = size_mul(ir, tiling->row.local, share);
    const Size *bytes = size_scale(ir, tiling->row.tile, type_size(transpose->place->type));
    if (transpose->packed) {
        bytes = size_mul(ir, bytes, share);
    } else {
        const Size *index = size_index(ir, "line", share);
        block = add_loop(builder, block, index, NULL);
        line = size_add(ir, line, index);
    }
    const Expr *place = in_next_task(ir, transpose->place, tiling->tiles);
    add_stmt(builder, block,
             (Stmt){STMT_PREFETCH, .place = expr_substitute(ir, place, transpose->index, line),
                    .size = bytes});
}

void prefetch_next_tile(Builder *builder, Block *row_body, const Tiling *tiling, Block tile) {
    EACH(stmt, tile)
        if ((*stmt)->kind == STMT_TRANSPOSE && builder->is_large)
            prefetch_share(builder, row_body, tiling, *stmt);
}
