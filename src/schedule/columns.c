/* Reductions with a result in each lane. */
#include "schedule/sweep.h"

enum {
    SHORT_SUM = 32,
    BLOCK_ROWS = 16, /* as many streams as the processor follows at once */
    FEW_BLOCKS = 1 << 11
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
        size_at_most(ir, count_points(ir, sweeper->reduced), (int64_t)FEW_BLOCKS * BLOCK_ROWS);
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

/* A block, or as many as make the usual distance. */
static const Size *rows_ahead(const Sweeper *sweeper, const Size *row) {
    Ir *ir = sweeper->nest->ir;
    const Expr *leader = nest_leader(sweeper->nest);
    const Size *rows = size_constant(ir, BLOCK_ROWS);
    if (!leader) return rows;
    return size_alias(
        ir, size_max(ir, rows,
                     size_div(ir, size_constant(ir, AHEAD_BYTES), stride_of(ir, leader, row))));
}

/* Long columns go a block of rows at a time, so that memory is read along its rows. */
static void add_in_blocks(Sweeper *sweeper, Block *block) {
    Builder *builder = sweeper->builder;
    Ir *ir = builder->ir;
    Nest *nest = sweeper->nest;
    Stmt grid = grid_for_chunk(ir, sweeper->reduced,
                               sweeper->rows->has_chunks ? sweeper->rows->all.dims.items[0] : NULL);
    const Size *number = size_index(
        ir, "block",
        size_ceil_div(ir, size_sub(ir, grid.to, grid.from), size_constant(ir, BLOCK_ROWS)));
    grid.from = size_add(ir, grid.from, size_scale(ir, number, BLOCK_ROWS));
    grid.to = size_min(ir, grid.to, size_offset(ir, grid.from, BLOCK_ROWS));
    Stmt *loop = add_lanes(sweeper, add_loop(builder, block, number, NULL), nest->inner);
    loop->fetches = builder->is_large;
    loop->from = sweeper->reduced.items[sweeper->reduced.count - 1];
    loop->size = rows_ahead(sweeper, loop->from);
    add_stages(
        builder,
        &add_stmt(builder, add_accumulators(builder, &loop->body, nest->inner, true), grid)->body,
        nest->inner);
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
    if (!sweeper->is_cut && !size_at_most(ir, count_points(ir, sweeper->reduced), SHORT_SUM))
        add_in_blocks(sweeper, block);
    else
        add_across(sweeper, block, !sweeper->is_cut);
}
