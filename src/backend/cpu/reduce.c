/* A lone sweep that is no plain map. With many results it is scheduled by rows. A large reduction
 * with few is split into chunks, whose results a second kernel combines. The chunks depend on the
 * sizes alone, so a sum has the same bits for any number of threads. */
#include "backend/cpu/builder.h"
#include "backend/cpu/rows.h"
#include "base/text.h"

enum {
    CHUNK_BYTES = 64 << 10,
    MOST_CHUNKS = 256,
    ENOUGH_TASKS = 64,
    MANY_COLUMNS = 16 << 10,
    ROWS_IN_A_CHUNK = 256, /* at least, so that columns' partial results are few beside the input */
    UNROLL = 2             /* independent accumulators hide the latency of each other */
};

static bool runs_across_results(const Nest *nest) {
    return nest->kept && reduces_across(nest, nest->dims.items[nest->kept - 1], SHORT_REDUCTION);
}

/* Whether each result is a task of its own. */
static bool has_few_results(const Nest *nest) {
    return nest->inner.count && !has_rules(nest_kept(nest)) && !runs_across_results(nest) &&
           likely_at_most(nest->ir, count_points(nest->ir, nest_kept(nest)), ENOUGH_TASKS);
}

/* The first chunks have one point more, so that a kernel need not divide. */
Stmt grid_for_chunk(Ir *ir, SizeList indices, const Size *chunk) {
    const Size *points = count_points(ir, indices);
    if (!chunk)
        return (Stmt){STMT_GRID, .indices = indices, .from = size_constant(ir, 0),
                      .to = size_alias(ir, points)};
    const Size *length = size_alias(ir, size_div(ir, points, index_extent(chunk)));
    const Size *longer = size_alias(ir, size_mod(ir, points, index_extent(chunk)));
    const Size *from = size_add(ir, size_mul(ir, chunk, length), size_min(ir, chunk, longer));
    return (Stmt){STMT_GRID, .indices = indices, .from = from,
                  .to = size_substitute(ir, from, chunk, size_offset(ir, chunk, 1))};
}

/* The reduced dimensions are tiled like a map's, so that reads may lie crosswise. */
static void schedule_along(Builder *builder, Nest nest, bool has_chunks) {
    builder->kernel->schedule.layout = LAYOUT_RESULTS;
    Tiling tiling = tile_nest(builder, &nest, nest.kept);
    Block *task = add_tasks(builder, nest_kept(&nest));
    for (int d = has_chunks; d < nest.kept; d++)
        note_tile(builder->ir->context, builder->kernel, nest.dims.items[d],
                  size_constant(nest.ir, 1));
    Block *block = add_accumulators(builder, task, nest.inner, false);
    block = &add_stmt(builder, block,
                      grid_for_chunk(nest.ir, tiling.tiles, has_chunks ? nest.dims.items[0] : NULL))
                 ->body;
    block = add_loops(builder, block, tiling.slabs);
    copy_tile_inputs(builder, block, &tiling, &nest);
    Stmt *loop = add_vector_loop(builder, add_loop(builder, block, tiling.row.local, NULL),
                                 tiling.lane.local, nest.inner, UNROLL);
    if (!tiling.row.dim && only_reads(nest.ir, nest.inner)) loop->prefetches = false;
    add_stages(builder, &add_stmt(builder, task, (Stmt){STMT_POINT})->body, nest.outer);
}

static const Kernel *schedule_pass(const Kernel *model, Nest nest, const Target *target,
                                   bool is_along, bool has_chunks) {
    Builder builder = start_kernel(model, &nest, target);
    if (is_along) {
        schedule_along(&builder, nest, has_chunks);
        return builder.kernel;
    }
    Part part = {PART_SWEEP, {nest.ir, nest_reduced(&nest), 0, nest.inner, nest.outer}};
    nest.dims = nest_kept(&nest);
    schedule_rows(&(Rows){&builder, nest, ONE(PartList, &part), .has_chunks = has_chunks});
    return builder.kernel;
}

static const Size *count_chunks(const Nest *nest, SizeList loops, bool is_along) {
    Ir *ir = nest->ir;
    const Size *chunks =
        size_min(ir, size_div(ir, nest_work(nest, loops), size_constant(ir, CHUNK_BYTES)),
                 size_constant(ir, MOST_CHUNKS));
    if (is_along) return chunks;
    if (!nest->inner.count || has_rules(nest_reduced(nest)) || !runs_across_results(nest) ||
        likely_at_least(ir, count_points(ir, nest_kept(nest)), MANY_COLUMNS))
        return size_constant(ir, 1);
    return size_min(
        ir, chunks,
        size_div(ir, count_points(ir, nest_reduced(nest)), size_constant(ir, ROWS_IN_A_CHUNK)));
}

const Kernel *schedule_combiner(const Kernel *model, Nest nest, const Target *target) {
    Kernel combiner = combiner_model(model, &nest);
    normalize_nest(&nest);
    return schedule_pass(&combiner, nest, target, has_few_results(&nest), false);
}

static void read_in_halves(Nest *nest);

KernelList schedule_reduction(Program *program, const Kernel *model, Nest nest,
                              const Target *target) {
    Ir *ir = nest.ir;
    KernelList kernels = {0};
    if (is_large(ir, model, target)) read_in_halves(&nest);
    bool is_along = has_few_results(&nest);
    const Size *chunks =
        size_max(ir, count_chunks(&nest, model->group->loops, is_along), size_constant(ir, 1));
    if (model->is_thin ? proved_at_most(ir, chunks, 1) : !likely_at_least(ir, chunks, 2)) {
        PUSH(ir->context, kernels, schedule_pass(model, nest, target, is_along, false));
        return kernels;
    }
    Nest second = split_into_chunks(program, &nest, chunks);
    PUSH(ir->context, kernels, schedule_pass(model, nest, target, is_along, true));
    PUSH(ir->context, kernels, schedule_combiner(model, second, target));
    return kernels;
}

/* ---- Two streams for one long row ---- */

/* Memory serves two streams faster than one, so a reduction of one long row reads both its halves
 * at once. Each half has accumulators of its own, and an odd element joins them at the end. */

enum { LONG_ROW_BYTES = 16 << 10, MOST_COST = 12 };

bool only_reads(Ir *ir, StagePointers stages) {
    EACH(stage, stages)
        if (!stage_accumulates(*stage)) return false;
    return stages_cost(ir, stages) <= MOST_COST;
}

static bool has_one_long_stream(const Nest *nest, const Size *dim) {
    Ir *ir = nest->ir;
    int streams = 0;
    ExprList reads = nest_reads(nest);
    EACH(read, reads) {
        if (!expr_uses(*read, dim)) continue;
        if (!has_stride(ir, *read, dim, 1) ||
            !proved_at_least(ir, index_extent(dim), LONG_ROW_BYTES / type_size((*read)->type)))
            return false;
        streams++;
    }
    return streams == 1;
}

static void halve_stage(Nest *nest, Stage *first, const Size *dim, const Size *half) {
    Ir *ir = nest->ir;
    const Expr *whole = first->target;
    const Size *extent = index_extent(dim);
    const Expr *is_odd =
        expr_cast(ir, OW_BOOL, expr_size(ir, OW_I64, size_mod(ir, extent, size_constant(ir, 2))));
    const Expr *rest =
        expr_select(ir, is_odd, expr_substitute(ir, first->value, dim, size_offset(ir, extent, -1)),
                    expr_constant(ir, whole->type, operation_identity(whole->op, whole->type)));
    Stage *second = duplicate(ir->context, first, sizeof *first);
    second->target = expr_accumulator(ir, whole->op, whole->type);
    second->value = expr_substitute(ir, first->value, dim, size_add(ir, half, index_extent(half)));
    first->target = expr_accumulator(ir, whole->op, whole->type);
    first->value = expr_substitute(ir, first->value, dim, half);
    PUSH(ir->context, nest->inner, second);
    nest_replace(
        nest, whole,
        expr_apply(ir, whole->op, expr_apply(ir, whole->op, first->target, second->target), rest));
}

static void read_in_halves(Nest *nest) {
    const Size *dim = nest->dims.count == nest->kept + 1 ? nest->dims.items[nest->kept] : NULL;
    if (!dim || dim->rule || !only_reads(nest->ir, nest->inner) || !has_one_long_stream(nest, dim))
        return;
    Ir *ir = nest->ir;
    const Size *half = size_index(ir, format_text(ir->context, "%s/2", dim->name),
                                  size_div(ir, index_extent(dim), size_constant(ir, 2)));
    for (int i = nest->inner.count - 1; i >= 0; i--)
        halve_stage(nest, nest->inner.items[i], dim, half);
    nest->dims.items[nest->kept] = half;
}
