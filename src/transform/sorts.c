/* Sorting by plain stages, for GPUs and the evaluator; a CPU has a schedule for it instead. Sorted
 * runs merge in pairs, and only the ranks that are wanted are kept of each. Every element finds its
 * place by a binary search along the merge path, so all points of a pass are independent.
 *
 *                                          taken[q, j] = how many of the first j come from run 2q
 *     sorted[k] = the k-th of keys   ->    runs[q, j] = min(old[2q, taken], old[2q + 1, j - taken])
 *                                          ... and so on, until one run is left */
#include "ir/bounds.h"
#include "transform/fuse.h"

/* A plan has a fixed number of passes. In a general one that is a multiple of this, so one plan
 * serves rows of 17 to 256 elements, one up to 4,096, and so on. A spare pass only copies. */
enum { PASSES_IN_CLASS = 4 };

typedef struct Merger {
    Program *program;
    StageList stages;
    SizeList rows;
} Merger;

typedef struct Runs {
    const Size *run, *place;
    const Expr *key;
} Runs;

static const Expr *less(Ir *ir, const Expr *left, const Size *right) {
    return expr_apply(ir, OP_LESS, expr_cast(ir, OW_U64, left), expr_size(ir, OW_U64, right));
}

/* Past its end, and past the last run, come the highest keys. */
static const Expr *key_at(Ir *ir, Runs runs, const Size *run, const Expr *place) {
    const Size *count = index_extent(runs.run), *length = index_extent(runs.place);
    const Size *sizes[] = {size_min(ir, run, size_offset(ir, count, -1)),
                           size_picked_index(ir, length)};
    const Expr *key = expr_rename(
        ir, runs.key, (Renaming){{(const Size *[]){runs.run, runs.place}, 2, 0}, {sizes, 2, 0}});
    const Expr *exists = less(ir, place, length);
    key =
        expr_pick(ir, sizes[1], expr_select(ir, exists, place, expr_constant(ir, OW_I64, 0)), key);
    exists = expr_apply(ir, OP_AND, exists, less(ir, expr_size(ir, OW_I64, run), count));
    return expr_select(ir, exists, key,
                       expr_constant(ir, key->type, operation_identity(OP_MIN, key->type)));
}

/* The search takes `steps`, one for each bit of a run's length. */
static Runs merge_pairs(Merger *merger, Runs old, const Size *count, const Size *length,
                        int steps) {
    Ir *ir = merger->program->ir;
    const Size *pair[] = {size_index(ir, "run", count), size_index(ir, "rank", length)};
    const Size *left = size_scale(ir, pair[0], 2), *right = size_offset(ir, left, 1);
    const Size *step = size_index(ir, "step", size_constant(ir, steps));
    SizeList domain = list_join(ir->context, merger->rows, (SizeList){pair, 2, 0});
    Stage search = temporary_stage(merger->program, "taken", domain, expr_constant(ir, OW_I64, 0));
    PUSH(ir->context, merger->stages, search);

    const Expr *taken = search.target, *rank = expr_size(ir, OW_I64, pair[1]);
    const Expr *more =
        expr_apply(ir, OP_ADD, taken,
                   expr_apply(ir, OP_SHIFT_RIGHT, expr_constant(ir, OW_I64, (Bits)1 << (steps - 1)),
                              expr_size(ir, OW_I64, step)));
    const Expr *last =
        key_at(ir, old, left, expr_apply(ir, OP_SUB, more, expr_constant(ir, OW_I64, 1)));
    const Expr *next = key_at(ir, old, right, expr_apply(ir, OP_SUB, rank, more));
    const Expr *fits = expr_apply(ir, OP_AND, expr_apply(ir, OP_AT_MOST, more, rank),
                                  expr_apply(ir, OP_AT_MOST, last, next));
    search.value = expr_select(ir, fits, more, taken);
    Stage loop = {list_join(ir->context, ONE(SizeList, &step), (SizeList){0})};
    PUSH(ir->context, loop.body, search);
    PUSH(ir->context, merger->stages, loop);

    Stage merged =
        temporary_stage(merger->program, "runs", domain,
                        expr_apply(ir, OP_MIN, key_at(ir, old, left, taken),
                                   key_at(ir, old, right, expr_apply(ir, OP_SUB, rank, taken))));
    PUSH(ir->context, merger->stages, merged);
    return (Runs){pair[0], pair[1], merged.target};
}

static void merge_sort(Merger *merger, Stage *stage) {
    Ir *ir = merger->program->ir;
    const Expr *sort = stage->value;
    const Size *rank = sort->operands[0]->sizes.items[0], *wanted = index_extent(rank);
    const Size *extent = index_extent(sort->sizes.items[0]), *one = size_constant(ir, 1);
    bool is_free = ir->is_general && !size_is_constant(extent);
    merger->rows = list_without(ir->context, stage->domain, ONE(SizeList, &rank));
    Runs runs = {sort->sizes.items[0], size_index(ir, "rank", one), sort->operands[1]};
    for (int pass = 1, steps = 0; index_extent(runs.run) != one; pass++) {
        const Size *span = size_constant(ir, (int64_t)1 << pass);
        bool is_last = (!is_free || pass % PASSES_IN_CLASS == 0) &&
                       guard_relation(ir, extent, IS_AT_MOST, span);
        /* A plan that saw one run would hold only for that. */
        const Size *count = size_max(ir, size_ceil_div(ir, extent, span), size_constant(ir, 2));
        /* A kernel interleaves pairs, so cutting those to a free count would double the plans. */
        const Size *length =
            pass == 1 && !size_is_constant(wanted) ? span : size_min(ir, span, wanted);
        if (!steps || !proved_at_most(ir, wanted, (int64_t)1 << steps)) steps++;
        runs = merge_pairs(merger, runs, is_last ? one : count, is_last ? wanted : length, steps);
    }
    stage->value = expr_rename(ir, runs.key,
                               (Renaming){{(const Size *[]){runs.run, runs.place}, 2, 0},
                                          {(const Size *[]){size_constant(ir, 0), rank}, 2, 0}});
}

static StageList expand(Program *program, StageList stages) {
    Merger merger = {program};
    EACH(stage, stages) {
        stage->body = expand(program, stage->body);
        if (stage->target && find_sort(ONE(ExprList, &stage->value))) merge_sort(&merger, stage);
        PUSH(program->ir->context, merger.stages, *stage);
    }
    return merger.stages;
}

void expand_sorts(Program *program) {
    program->stages = expand(program, program->stages);
}

bool has_sort(Ir *ir, SweepList sweeps) {
    StagePointers stages = sweep_stages(ir->context, sweeps);
    EACH(stage, stages)
        if (find_sort(stage_nodes(ir, *stage))) return true;
    return false;
}
