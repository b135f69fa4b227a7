/* Scatters: loops that store where data says. Loop distribution has left them only their stores and
 * checks. Here each store that is independent of the others gets a loop of its own. If the order of
 * its updates cannot matter, as with integer sums, minima and maxima, the loop is cut into chunks
 * that each fill a private copy. The chunks depend on the sizes alone.
 *
 *                                           copy[c, b] = 0
 *     for n { y[bin[n]] += 1 }      ->      for m { copy[c, bin[c * M + m]] += 1 }
 *                                           y[b] += sum(c: copy[c, b])
 *
 * Any other scatter keeps its order. A CPU shares its targets out: see backend/cpu/scatter.c. */
#include "transform/dependence.h"

enum {
    MOST_STAGES = 64,  /* of a loop that is searched */
    LONG_RUN = 16,     /* so many points fill a vector, or give threads work without copies */
    SMALL_COPY = 1024, /* elements */
    REPLICAS = 8, /* of a small copy, in turn, so that equal targets do not wait for each other */
    UPDATES_PER_SLOT = 8 /* at least, to repay clearing and adding up the copies */
};

/* A nest of loops around checks and then one store. */
typedef struct Scatter {
    SizeList loops;
    StageList stages;
} Scatter;

SizeList steering_indices(Ir *ir, const Stage *store) {
    SizeList indices = store->condition ? store->condition->indices : (SizeList){0};
    for (const Expr *pick = store->target; pick->kind == EXPR_PICK; pick = pick->operands[1])
        indices = list_union(ir->context, indices, pick->operands[0]->indices);
    return indices;
}

static bool reads_target(Ir *ir, const Stage *store, const Expr *expr) {
    ExprList nodes = expr_nodes(ir, expr);
    EACH(node, nodes)
        if ((*node)->buffer && memory_of((*node)->buffer) == stage_buffer(store)) return true;
    return false;
}

/* Whether it picks its target, and reads no other element of that tensor. */
static bool is_scatter(Ir *ir, const Stage *store) {
    if (store->failure || store->target->kind != EXPR_PICK || stage_reduction(ir, store) ||
        without_picks(store->target)->inside || reads_target(ir, store, store->condition))
        return false;
    for (const Expr *pick = store->target; pick->kind == EXPR_PICK; pick = pick->operands[1])
        if (reads_target(ir, store, pick->operands[0])) return false;
    const Expr *zero = expr_constant(ir, store->target->type, 0);
    return !reads_target(ir, store, expr_replace(ir, store->value, store->target, zero));
}

/* What a scatter applies to its target, if any order of those gives the same bits; else NULL. */
static const Expr *unordered_update(Ir *ir, const Stage *store) {
    const Expr *value = store->value;
    if (value->kind != EXPR_APPLY || !value->operands[1] || !is_scatter(ir, store)) return NULL;
    Operation op = value->op;
    bool is_exact = op == OP_MIN || op == OP_MAX || op == OP_AND || op == OP_OR ||
                    (op <= OP_MUL && type_is_integer(value->type));
    int own = op != OP_SUB && value->operands[1] == store->target;
    const Expr *update = value->operands[!own];
    return is_exact && value->operands[own] == store->target && !reads_target(ir, store, update)
               ? update
               : NULL;
}

static Operation combining_operation(const Stage *store) {
    return store->value->op == OP_SUB ? OP_ADD : store->value->op;
}

static void add_nest(Context *context, StageList *stages, Scatter scatter) {
    StageList body = scatter.stages;
    for (int i = scatter.loops.count - 1; i >= 0; i--) {
        Stage loop = {list_slice(scatter.loops, i, 1), .body = body};
        body = (StageList){0};
        PUSH(context, body, loop);
    }
    PUSH(context, *stages, body.items[0]);
}

/* ---- Private copies ---- */

typedef struct Copies {
    const Size *chunk;
    int longest;    /* the loop that is cut */
    SizeList picks; /* of the target */
    int replicas;
} Copies;

/* A GPU has a thread for each chunk. False if there is sure to be only one. */
static bool plan_copies(Ir *ir, Scatter scatter, const Target *target, Copies *copies) {
    const Stage *store = &scatter.stages.items[scatter.stages.count - 1];
    const Expr *element = without_picks(store->target);
    int64_t most = is_gpu(target) ? 16384 : 64, shortest = is_gpu(target) ? 64 : 8192;
    const Size *points = count_points(ir, store->domain);
    if (!unordered_update(ir, store) || expr_uses_any(element, scatter.loops) ||
        likely_at_least(ir, points, most / 4))
        return false;
    for (const Expr *pick = store->target; pick->kind == EXPR_PICK; pick = pick->operands[1])
        PUSH(ir->context, copies->picks, pick->sizes.items[0]);
    for (int i = 1; i < scatter.loops.count; i++)
        if (likely_holds(ir, index_extent(scatter.loops.items[copies->longest]), IS_LESS,
                         index_extent(scatter.loops.items[i])))
            copies->longest = i;
    const Size *slots = size_product(ir, extents_of(ir, copies->picks));
    const Size *updates = count_points(ir, scatter.loops);
    if (updates->overflows) return false;
    copies->replicas = !is_gpu(target) && proved_at_most(ir, slots, SMALL_COPY) ? REPLICAS : 1;
    const Size *length =
        size_max(ir, size_scale(ir, slots, (int64_t)copies->replicas * UPDATES_PER_SLOT),
                 size_constant(ir, shortest));
    const Size *count =
        size_min(ir, size_div(ir, updates, length), size_div(ir, size_constant(ir, most), points));
    count = size_min(ir, count, index_extent(scatter.loops.items[copies->longest]));
    copies->chunk = size_index(ir, "chunk", size_max(ir, count, size_constant(ir, 1)));
    return !proved_at_most(ir, count, 1);
}

static const Expr *whole_number(Ir *ir, const Size *size) {
    return expr_size(ir, OW_I64, size);
}

/* Makes the stages run over all chunks. On a GPU those are interleaved, so that neighbouring
 * threads read neighbours. The last run starts early enough to be whole; returns where it is not a
 * repeat. */
static const Expr *cut_into_chunks(Ir *ir, Scatter *scatter, const Copies *copies,
                                   const Target *target) {
    const Size *loop = scatter->loops.items[copies->longest], *extent = index_extent(loop);
    const Size *step =
        size_index(ir, loop->name, size_ceil_div(ir, extent, index_extent(copies->chunk)));
    const Size *outer = is_gpu(target) ? step : copies->chunk;
    const Size *inner = is_gpu(target) ? copies->chunk : step;
    const Size *due = size_mul(ir, outer, index_extent(inner));
    const Size *start = size_min(ir, due, size_sub(ir, extent, index_extent(inner)));
    const Size *position = size_add(ir, start, inner);
    EACH(stage, scatter->stages) {
        stage_rename(ir, stage, (Renaming){ONE(SizeList, &loop), ONE(SizeList, &position)});
        stage->domain = list_join(ir->context, ONE(SizeList, &copies->chunk), stage->domain);
    }
    SizeList loops =
        rename_all(ir, scatter->loops, (Renaming){ONE(SizeList, &loop), ONE(SizeList, &step)});
    bool is_short = !likely_at_least(ir, index_extent(loops.items[loops.count - 1]), LONG_RUN);
    if (is_short)
        loops = list_join(ir->context, list_without(ir->context, loops, ONE(SizeList, &step)),
                          ONE(SizeList, &step));
    scatter->loops = loops;
    ow_type type = proved_at_most(ir, extent, INT32_MAX / 2) ? OW_I32 : OW_I64;
    return expr_apply(ir, OP_AT_MOST, expr_size(ir, type, size_sub(ir, due, start)),
                      expr_size(ir, type, inner));
}

/* A copy has one slot more, which takes the updates that do not count. That spares a branch. */
static const Expr *slot_of(Ir *ir, const Stage *store, const Expr *counts, const Size *turn,
                           const Copies *copies) {
    const Expr *slot = NULL;
    for (const Expr *pick = store->target; pick->kind == EXPR_PICK; pick = pick->operands[1]) {
        const Expr *extent = whole_number(ir, index_extent(pick->sizes.items[0]));
        slot = slot
                   ? expr_apply(ir, OP_ADD, expr_apply(ir, OP_MUL, slot, extent), pick->operands[0])
                   : pick->operands[0];
    }
    if (store->condition) counts = expr_apply(ir, OP_AND, counts, store->condition);
    slot = expr_select(ir, counts, slot,
                       whole_number(ir, size_product(ir, extents_of(ir, copies->picks))));
    if (copies->replicas == 1) return slot;
    return expr_apply(
        ir, OP_ADD, expr_apply(ir, OP_MUL, slot, expr_constant(ir, OW_I64, (Bits)copies->replicas)),
        expr_apply(ir, OP_BIT_AND, whole_number(ir, turn),
                   expr_constant(ir, OW_I64, (Bits)copies->replicas - 1)));
}

/* `copy` is the element of the copies, at their picked index `slot`. */
static Stage add_up_copies(Ir *ir, const Stage *store, const Copies *copies, const Expr *copy,
                           const Size *slot) {
    SizeList places = indices_over(ir, extents_of(ir, copies->picks));
    const Size *replica = size_index(ir, "replica", size_constant(ir, copies->replicas));
    const Size *own =
        size_add(ir, size_scale(ir, flat_position(ir, places), copies->replicas), replica);
    const Expr *element =
        expr_rename(ir, without_picks(store->target), (Renaming){copies->picks, places});
    Operation op = combining_operation(store);
    const Expr *total =
        expr_reduce(ir, op, (SizeList){(const Size *[]){copies->chunk, replica}, 2, 0},
                    expr_substitute(ir, copy, slot, own));
    return (Stage){list_join(ir->context, store->domain, places), element,
                   expr_apply(ir, op, element, total)};
}

static void add_with_copies(Program *program, StageList *stages, Scatter scatter,
                            const Copies *copies, const Target *target) {
    Ir *ir = program->ir;
    Stage *store = &scatter.stages.items[scatter.stages.count - 1], original = *store;
    ow_type type = store->target->type;
    const Size *slots = size_offset(ir, size_product(ir, extents_of(ir, copies->picks)), 1);
    const Size *line = size_index(ir, "slot", size_scale(ir, slots, copies->replicas));
    SizeList columns = list_without(ir->context, store->domain, steering_indices(ir, store));
    SizeList domain = list_without(ir->context, store->domain, columns);
    domain =
        list_join(ir->context, domain, (SizeList){(const Size *[]){copies->chunk, line}, 2, 0});
    Stage clear = temporary_stage(
        program,
        format_text(ir->context, "copies of %s", buffer_title(ir->context, stage_buffer(store))),
        list_join(ir->context, domain, columns),
        expr_constant(ir, type, operation_identity(combining_operation(store), type)));
    PUSH(ir->context, *stages, clear);

    const Expr *is_new = cut_into_chunks(ir, &scatter, copies, target);
    const Size *slot = size_picked_index(ir, index_extent(line));
    const Expr *copy = expr_substitute(ir, clear.target, line, slot);
    const Expr *element = expr_pick(
        ir, slot, slot_of(ir, store, is_new, scatter.loops.items[scatter.loops.count - 1], copies),
        copy);
    *store = (Stage){store->domain, element,
                     expr_apply(ir, store->value->op, element, unordered_update(ir, store))};
    add_nest(ir->context, stages, scatter);
    PUSH(ir->context, *stages, add_up_copies(ir, &original, copies, copy, slot));
}

/* ---- A loop for each scatter ---- */

typedef struct Separator {
    Program *program;
    const Target *target;
    StageList stages;
    StageList all; /* the stores and checks of the present loop */
} Separator;

static bool commute(Ir *ir, const Stage *first, const Stage *second) {
    AccessList one = level_accesses(ir, ONE(StageList, first));
    AccessList other = level_accesses(ir, ONE(StageList, second));
    return !find_conflict(one, other) ||
           (stage_buffer(first) == stage_buffer(second) && unordered_update(ir, first) &&
            unordered_update(ir, second) &&
            combining_operation(first) == combining_operation(second));
}

/* A stage that writes conflicts with itself, unless its order does not matter. */
static bool is_separable(const Separator *separator, const Stage *stage) {
    Ir *ir = separator->program->ir;
    int conflicts = 0;
    EACH(other, separator->all) conflicts += !commute(ir, stage, other);
    return conflicts == !commute(ir, stage, stage);
}

/* Takes the scatters out of the loop, each with the checks before it. */
static void take_scatters(Separator *separator, Stage *loop, SizeList loops) {
    Ir *ir = separator->program->ir;
    StageList rest = {0};
    loops = list_join(ir->context, loops, loop->domain);
    EACH(stage, loop->body) {
        if (!stage->target) take_scatters(separator, stage, loops);
        if (!stage->target || !is_scatter(ir, stage) || !is_separable(separator, stage)) {
            if (stage->target || stage->body.count) PUSH(ir->context, rest, *stage);
            continue;
        }
        int first = rest.count;
        while (first && rest.items[first - 1].failure &&
               is_separable(separator, &rest.items[first - 1]))
            first--;
        Scatter scatter = {loops};
        for (int i = first; i < rest.count; i++) PUSH(ir->context, scatter.stages, rest.items[i]);
        PUSH(ir->context, scatter.stages, *stage);
        rest.count = first;
        Copies copies = {0};
        if (plan_copies(ir, scatter, separator->target, &copies))
            add_with_copies(separator->program, &separator->stages, scatter, &copies,
                            separator->target);
        else
            add_nest(ir->context, &separator->stages, scatter);
    }
    loop->body = rest;
}

/* A vote or a `require` bears on all that follows it. */
static bool is_plain_loop(Ir *ir, StagePointers leaves) {
    EACH(leaf, leaves)
        if (stage_vote(*leaf) || stage_barrier(ir, *leaf)) return false;
    return leaves.count <= MOST_STAGES;
}

static StageList separate(Program *program, StageList stages, const Target *target) {
    Context *context = program->ir->context;
    Separator separator = {program, target};
    EACH(stage, stages) {
        StagePointers leaves = stage_leaves(context, stage->body);
        separator.all = (StageList){0};
        EACH(leaf, leaves) PUSH(context, separator.all, **leaf);
        if (leaves.count && is_plain_loop(program->ir, leaves))
            take_scatters(&separator, stage, (SizeList){0});
        stage->body = separate(program, stage->body, target);
        if (stage->target || stage->body.count) PUSH(context, separator.stages, *stage);
    }
    return separator.stages;
}

void separate_scatters(Program *program, const Target *target) {
    program->stages = separate(program, program->stages, target);
}

/* ---- Which get the schedule of a scatter ---- */

/* One that is sure to be short is better off fused with its neighbours. */
const Stage *scatter_store(Ir *ir, const Sweep *loop) {
    const Size *index = NULL;
    for (; loop->body.count == 1; loop = loop->body.items) index = loop->kept.items[0];
    if (!index || loop->body.count || loop->reduced.count) return NULL;
    const Stage *store = NULL;
    EACH(stage, loop->outer) {
        if (stage_vote(stage) || (store && !stage->failure)) return NULL;
        if (!stage->failure) store = stage;
    }
    if (!store || !is_scatter(ir, store)) return NULL;
    EACH(check, loop->outer)
        if (check->failure && reads_target(ir, store, check->condition)) return NULL;
    const Size *run = size_mul(ir, index_extent(index), count_points(ir, loop->kept));
    return proved_at_most(ir, run, LONG_RUN) ? NULL : store;
}
