/* Reductions with a result in each lane. */
#include "backend/cpu/sweep.h"

enum {
    SHORT_SUM = 32,
    BLOCK_ROWS = 16,
    STREAMS = 4, /* rows of a block that come from memory: more than a few slow each other down */
    FEW_BLOCKS = 1 << 13
};

static const Expr *give_lanes(Ir *ir, const Expr *node, void *lane) {
    if (node->kind != EXPR_ACCUMULATOR) return node;
    Expr model = *node;
    model.sizes = ONE(SizeList, lane);
    return expr_make(ir, model);
}

static Stmt *add_lanes(Sweeper *sweeper, Block *block, StagePointers stages) {
    int least = lanes_for(sweeper->builder, stages, sweeper->lane);
    return add_stmt(sweeper->builder, block,
                    (Stmt){STMT_VECTOR, .index = sweeper->lane,
                           .lanes = least * unroll_for(sweeper, sweeper->nest->inner),
                           .least_lanes = least});
}

static void add_across(Sweeper *sweeper, Block *block, bool is_short) {
    Builder *builder = sweeper->builder;
    const Nest *nest = sweeper->nest;
    Stmt *loop = add_lanes(sweeper, block, nest_stages(nest));
    loop->fetches = builder->is_large;
    Block *inside = add_loops(
        builder, add_accumulators(builder, &loop->body, nest->inner, is_short), sweeper->reduced);
    add_stages(builder, inside, nest->inner);
    add_stages(builder, &loop->body, nest->outer);
    refine_loop(sweeper, loop, inside);
}

/* Adds the block's result to those before it, and returns the place of their combination. */
static const Expr *add_carry(Sweeper *sweeper, Stmt *loop, const Expr *accumulator,
                             const Size *block) {
    Ir *ir = sweeper->nest->ir;
    const Size *lanes = size_highest(ir, index_extent(sweeper->lane));
    const Size *pitch =
        size_scale(ir, size_offset(ir, round_up(ir, lanes, LANE_MULTIPLE), LANE_MULTIPLE),
                   type_size(accumulator->type));
    bool is_sum = accumulator->op == OP_ADD && type_is_float(accumulator->type);
    bool has_few =
        stays_at_most(ir, count_points(ir, sweeper->reduced), (int64_t)FEW_BLOCKS * STREAMS);
    int levels = !is_sum ? 1 : has_few ? __builtin_ctz(FEW_BLOCKS) + 2 : 64;
    const Expr *place = element_of(
        ir,
        add_local(sweeper->builder, "carried", accumulator->type, size_scale(ir, pitch, levels)),
        sweeper->lane);
    Stmt carry = {STMT_CARRY,
                  .from = block,
                  .to = index_extent(block),
                  .pitch = size_alias(ir, pitch),
                  .place = place,
                  .value = accumulator};
    if (!is_sum) {
        const Expr *is_first =
            expr_apply(ir, OP_EQUAL, expr_size(ir, OW_I64, block), expr_constant(ir, OW_I64, 0));
        carry = (Stmt){STMT_STORE, .place = place, .runs_over = true,
                       .value = expr_select(ir, is_first, accumulator,
                                            expr_apply(ir, accumulator->op, place, accumulator))};
    }
    add_stmt(sweeper->builder, &loop->body, carry);
    return place;
}

static int block_rows(const Sweeper *sweeper) {
    Ir *ir = sweeper->nest->ir;
    const Size *bytes = size_scale(ir, size_highest(ir, index_extent(sweeper->lane)),
                                   widest_element(sweeper->nest, sweeper->lane));
    return sweeper->builder->is_large && seems_at_least(ir, bytes, AHEAD_BYTES) ? STREAMS
                                                                                : BLOCK_ROWS;
}

/* A block is read column by column, which the processor cannot foresee. Where its rows are
 * adjacent, each step asks for the next lines of a later block instead, in the order of memory. */
static void fetch_block(const Sweeper *sweeper, const Stmt *loop, Stmt *grid, const Expr *read) {
    Ir *ir = sweeper->nest->ir;
    const Size *row = grid->indices.items[0];
    const Size *stride = stride_of(ir, read, row);
    const Size *bytes =
        size_scale(ir, size_highest(ir, index_extent(sweeper->lane)), type_size(read->type));
    if (grid->indices.count > 1 || read->buffer->kind == BUFFER_LOCAL || expr_is_picked(read) ||
        !stride || !expr_uses(read, row) || !has_stride(ir, read, sweeper->lane, 1))
        return;
    int rows = block_rows(sweeper);
    const Size *ahead =
        size_alias(ir, size_max(ir, size_constant(ir, rows),
                                size_div(ir, size_constant(ir, AHEAD_BYTES), bytes)));
    const Size *later[] = {size_add(ir, row, ahead), sweeper->lane};
    if (size_holds(ir, stride, IS_EQUAL, bytes) &&
        seems_at_most(ir, bytes, 4 * (int64_t)AHEAD_BYTES)) {
        int lanes = seems_at_least(ir, bytes, (int64_t)loop->lanes * type_size(read->type))
                        ? loop->lanes
                        : loop->least_lanes;
        later[0] = size_add(ir, grid->from, ahead);
        later[1] = size_add(ir, size_scale(ir, sweeper->lane, rows),
                            size_scale(ir, size_sub(ir, row, grid->from), lanes));
    } else if (rows == STREAMS) {
        return;
    }
    read = expr_rename(ir, read,
                       (Renaming){{(const Size *[]){row, sweeper->lane}, 2, 0}, {later, 2, 0}});
    add_stmt(sweeper->builder, &grid->body, (Stmt){STMT_PREFETCH, .place = read});
}

/* Long columns go a block of rows at a time, so that memory is read along its rows. */
static void add_in_blocks(Sweeper *sweeper, Block *block) {
    Builder *builder = sweeper->builder;
    Ir *ir = builder->ir;
    Nest *nest = sweeper->nest;
    Stmt grid = grid_for_chunk(ir, sweeper->reduced,
                               sweeper->rows->has_chunks ? sweeper->rows->all.dims.items[0] : NULL);
    int rows = block_rows(sweeper);
    const Size *number = size_index(
        ir, "block", size_ceil_div(ir, size_sub(ir, grid.to, grid.from), size_constant(ir, rows)));
    grid.from = size_add(ir, grid.from, size_scale(ir, number, rows));
    grid.to = size_min(ir, grid.to, size_offset(ir, grid.from, rows));
    Stmt *loop = add_lanes(sweeper, add_loop(builder, block, number, NULL), nest->inner);
    Stmt *points =
        add_stmt(builder, add_accumulators(builder, &loop->body, nest->inner, true), grid);
    add_stages(builder, &points->body, nest->inner);
    ExprList reads = nest_reads(nest);
    EACH(read, reads)
        if (builder->is_large) fetch_block(sweeper, loop, points, *read);
    let_locals_run_over(sweeper, loop, loop->body);
    Nest after = {ir, .outer = nest->outer};
    EACH(stage, nest->inner) {
        const Expr *accumulator = (*stage)->target;
        if (!stage_accumulates(*stage)) continue;
        if (accumulator->type == OW_BOOL)
            loop->lanes = loop->least_lanes = builder->target->isa->vector_bytes;
        nest_replace(&after, accumulator, add_carry(sweeper, loop, accumulator, number));
    }
    loop = add_vector_loop(builder, block, sweeper->lane, nest->outer, 1);
    let_locals_run_over(sweeper, loop, loop->body);
}

void add_columns(Sweeper *sweeper, Block *block) {
    Ir *ir = sweeper->nest->ir;
    nest_rewrite(sweeper->nest, give_lanes, &sweeper->lane);
    const Expr *leader = nest_leader(sweeper->nest);
    bool streams =
        leader && has_stride(ir, leader, sweeper->lane, 1) && block_rows(sweeper) == STREAMS;
    if (!sweeper->is_cut &&
        !stays_at_most(ir, count_points(ir, sweeper->reduced), streams ? 3 * STREAMS : SHORT_SUM))
        add_in_blocks(sweeper, block);
    else
        add_across(sweeper, block, !sweeper->is_cut);
}
