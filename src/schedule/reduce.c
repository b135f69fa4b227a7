/* Stages with a reduction. Vectors run along a reduced dimension, or else across the results.
 * A large reduction with few results is cut into chunks, whose results a second kernel combines.
 * The chunks depend on the sizes alone, so a sum has the same bits for any number of threads. */
#include "schedule/builder.h"

enum {
    CHUNK_BYTES = 64 << 10,
    MOST_CHUNKS = 256,
    ENOUGH_TASKS = 64,
    COLUMNS_PER_TASK = 256,
    SHORT_EXTENT = 12,
    UNROLL = 2 /* independent accumulators hide the latency of each other */
};

typedef struct Reduction {
    Builder builder;
    Nest nest;
    bool has_chunks; /* the first dimension goes through them */
} Reduction;

/* Whether the reduced dimensions are too short for vectors, or lie farther apart than the results.
 */
static bool runs_across_results(const Nest *nest) {
    Ir *ir = nest->ir;
    const Expr *leader = nest_leader(nest);
    if (!leader || nest->kept == 0) return false;
    const Size *kept = nest->dims.items[nest->kept - 1];
    const Size *innermost = nest->dims.items[nest->dims.count - 1];
    if (!expr_uses(leader, kept) || !size_at_least(ir, index_extent(kept), 4)) return false;
    if (size_at_most(ir, index_extent(innermost), SHORT_EXTENT)) return true;
    return kept == innermost || !expr_uses(leader, innermost) ||
           size_holds(ir, stride_of(ir, leader, kept), IS_AT_MOST,
                      stride_of(ir, leader, innermost));
}

/* Adds the accumulator and the loop over `points`, or over this chunk of them. */
static Block *add_accumulation(Reduction *reduction, Block *block, SizeList points) {
    Builder *builder = &reduction->builder;
    Ir *ir = builder->ir;
    const Nest *nest = &reduction->nest;
    const Expr *result = expr_make(ir, (Expr){EXPR_ACCUMULATOR, nest->body->type});
    block = &add_stmt(builder, block, (Stmt){STMT_REDUCE, .place = result, .op = nest->op})->body;
    Stmt grid = {STMT_GRID, .indices = points, .from = size_constant(ir, 0),
                 .to = size_alias(ir, size_product(ir, extents_of(ir, points)))};
    if (reduction->has_chunks) {
        const Size *chunk = nest->dims.items[0];
        grid.from = size_div(ir, size_mul(ir, chunk, grid.to), index_extent(chunk));
        grid.to =
            size_div(ir, size_mul(ir, size_offset(ir, chunk, 1), grid.to), index_extent(chunk));
    }
    return &add_stmt(builder, block, grid)->body;
}

static void schedule_along(Reduction *reduction) {
    Builder *builder = &reduction->builder;
    Nest *nest = &reduction->nest;
    Tiling tiling = tile_nest(nest, nest->kept, builder->is_large);
    Block *task = add_tasks(builder, list_slice(nest->dims, 0, nest->kept));
    Block *block = add_accumulation(reduction, task, tiling.tiles);
    block = add_loop(builder, block, tiling.slab.local, NULL);
    Stmt accumulate = {STMT_ACCUMULATE, .value = stage_tile(builder, block, &tiling, nest->body)};
    add_vector_loop(builder, add_loop(builder, block, tiling.row.local, NULL), tiling.lane.local,
                    accumulate, UNROLL);
    add_vector_loop(builder, task, size_index(nest->ir, "one", size_constant(nest->ir, 1)),
                    (Stmt){STMT_STORE, .place = nest->target, .value = nest->value}, 1);
}

static void schedule_across(Reduction *reduction) {
    Builder *builder = &reduction->builder;
    Nest *nest = &reduction->nest;
    Ir *ir = nest->ir;
    abstract_nest(nest, NULL);
    SizeList tasks = list_slice(nest->dims, 0, nest->kept - 1);
    Axis columns = {.tile = size_constant(ir, COLUMNS_PER_TASK)};
    cut_axis(nest, &columns, nest->dims.items[nest->kept - 1], &tasks);
    Stmt loop = {STMT_VECTOR, .index = columns.local,
                 .lanes = UNROLL * lanes_for(builder, nest_nodes(nest), NULL)};
    Block *block = &add_stmt(builder, add_tasks(builder, tasks), loop)->body;
    SizeList reduced = list_slice(nest->dims, nest->kept, nest->dims.count - nest->kept);
    add_stmt(builder, add_accumulation(reduction, block, reduced),
             (Stmt){STMT_ACCUMULATE, .value = nest->body});
    add_stmt(builder, block, (Stmt){STMT_STORE, .place = nest->target, .value = nest->value});
}

/* Makes `first` store the result of each chunk, and returns the nest that combines those. */
static Nest split_into_chunks(Program *program, Nest *first, const Size *chunks) {
    Ir *ir = first->ir;
    const Size *chunk = size_index(ir, "chunk", chunks);
    Nest second = *first;
    second.dims = list_slice(first->dims, 0, first->kept);
    nest_insert(&second, second.kept, chunk, false);
    nest_insert(first, 0, chunk, true);
    SizeList kept = list_slice(first->dims, 0, first->kept);
    first->value = expr_make(ir, (Expr){EXPR_ACCUMULATOR, first->body->type});
    const Expr *partial = temporary_stage(program, "partial", kept, first->value).target;
    first->target = second.body = expr_read(ir, partial->buffer, load_offset(ir, partial), NULL);
    return second;
}

static const Kernel *schedule_pass(Nest nest, const Target *target, bool across, bool has_chunks) {
    Reduction reduction = {start_kernel(&nest, target), nest, has_chunks};
    if (across)
        schedule_across(&reduction);
    else
        schedule_along(&reduction);
    if (has_chunks) /* a chunk is a part of the work, not another round of it */
        reduction.builder.kernel->work =
            size_scale(nest.ir, index_extent(nest.dims.items[0]), CHUNK_BYTES);
    return reduction.builder.kernel;
}

KernelList schedule_reduction(Program *program, Nest nest, const Target *target) {
    Ir *ir = nest.ir;
    KernelList kernels = {0};
    normalize_nest(&nest);
    bool across = runs_across_results(&nest);
    const Size *results = size_product(ir, extents_of(ir, list_slice(nest.dims, 0, nest.kept)));
    const Size *chunks =
        size_div(ir, start_kernel(&nest, target).kernel->work, size_constant(ir, CHUNK_BYTES));
    if (size_at_least(ir, chunks, 2) &&
        size_at_most(ir, results, across ? COLUMNS_PER_TASK : ENOUGH_TASKS)) {
        Nest first = nest;
        nest = split_into_chunks(program, &first,
                                 size_min(ir, chunks, size_constant(ir, MOST_CHUNKS)));
        PUSH(ir->context, kernels, schedule_pass(first, target, across, true));
        normalize_nest(&nest);
        across = runs_across_results(&nest);
    }
    PUSH(ir->context, kernels, schedule_pass(nest, target, across, false));
    return kernels;
}
