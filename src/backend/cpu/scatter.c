/* A scatter, whose updates keep their order. It goes a block at a time: vectors work out and check
 * the positions, and then a short loop applies the updates.
 *
 * Unless it has enough independent rows or copies, its targets are shared out. A hash of the
 * position gives each an owner, and a thread applies only the updates of its run of owners. So
 * every element sees its updates in written order, for any number of threads.
 *
 *                                      parallel (owner) in runs {
 *                                          for start step 512 {
 *     for n { y[at[n]] += x[n] }   ->          vector i { p[i] = at[start + i]; check it
 *                                                         list[i] = i, under the owner of p[i] }
 *                                              for each i of this run {
 *                                                  y[p[i]] += x[start + i] } } } */
#include "backend/cpu/builder.h"
#include "base/memory.h"
#include "transform/dependence.h"

enum {
    BLOCK_UPDATES = 512,
    OWNER_BITS = 4,
    ENOUGH_BATCHES = 8,
    TURNS = 4, /* of each owner, through a tensor of short rows */
    SHORT_ROW = 4 * CACHE_LINE,
    FEWEST_SHARED_BYTES = 64 << 10, /* of a tensor of those, or threads meet in too many lines */
    CHEAP_COST = 4,
    UNROLL = 8,
    UPDATES_AHEAD = 8,
    FEWEST_LANES = 16,
    /* Each run of owners reads all positions. With no more work than this, a thread's share is not
     * handed out in pieces (runtime/shares.h), and so is one run. */
    MOST_SHARED_WORK = (2 << 20) - 1
};

static const uint32_t GOLDEN_RATIO = 0x9E3779B9;

typedef struct Scatterer {
    Builder *builder;
    const Size *lane;    /* an update of the block */
    SizeList columns;    /* that one update has */
    StagePointers ahead; /* what vectors do for the block */
    Stage *store;
} Scatterer;

/* ---- Positions in 32 bits, of which a vector holds twice as many ---- */

/* The low half of an integer. */
static const Expr *low_half(Ir *ir, const Expr *node, int depth) {
    const Expr *const *operands = node->operands;
    if (depth && node->kind == EXPR_CAST && type_is_integer(operands[0]->type) &&
        type_size(node->type) == 8)
        return low_half(ir, operands[0], depth - 1);
    if (depth && node->kind == EXPR_SELECT)
        return expr_select(ir, operands[0], low_half(ir, operands[1], depth - 1),
                           low_half(ir, operands[2], depth - 1));
    if (depth && node->kind == EXPR_APPLY && type_size(node->type) == 8 &&
        (node->op <= OP_MUL || node->op == OP_BIT_AND))
        return expr_apply(ir, node->op, low_half(ir, operands[0], depth - 1),
                          low_half(ir, operands[1], depth - 1));
    return expr_cast(ir, OW_I32, node);
}

/* u64(i64(p)) < u64(extent) is how a position is checked. */
static const Expr *narrow_check(Ir *ir, const Expr *node, void *state) {
    (void)state;
    if (!expr_applies(node, OP_LESS) || node->operands[0]->type != OW_U64) return node;
    const Expr *position = node->operands[0], *extent = node->operands[1];
    while (position->kind == EXPR_CAST && type_size(position->type) == 8 &&
           type_is_integer(position->operands[0]->type))
        position = position->operands[0];
    if (type_size(position->type) == 8) return node;
    const Size *size = extent->kind == EXPR_SIZE ? extent->sizes.items[0] : NULL;
    bool is_short = size ? !size_varies(size) && proved_at_least(ir, size, 0) &&
                               proved_at_most(ir, size, INT32_MAX)
                         : extent->kind == EXPR_CONSTANT && extent->bits <= INT32_MAX;
    if (!is_short) return node;
    return expr_apply(ir, OP_LESS, expr_cast(ir, OW_U32, position), expr_cast(ir, OW_U32, extent));
}

/* ---- What vectors do for a block ---- */

/* Returns the element of a new local buffer that holds the value. */
static const Expr *compute_ahead(Scatterer *scatterer, const char *name, const Expr *value) {
    Ir *ir = scatterer->builder->ir;
    const Buffer *local =
        add_local(scatterer->builder, name, value->type,
                  size_constant(ir, (int64_t)BLOCK_UPDATES * type_size(value->type)));
    Stage stage = {.target = element_of(ir, local, scatterer->lane), .value = value};
    PUSH(ir->context, scatterer->ahead, duplicate(ir->context, &stage, sizeof stage));
    return stage.target;
}

static const Expr *pick_ahead(Scatterer *scatterer, const Expr *target) {
    enum { MOST_DEPTH = 12 };
    Ir *ir = scatterer->builder->ir;
    if (target->kind != EXPR_PICK) return target;
    const Size *index = target->sizes.items[0];
    const Expr *position = target->operands[0];
    if (proved_at_most(ir, index_extent(index), INT32_MAX))
        position = low_half(ir, position, MOST_DEPTH);
    return expr_pick(ir, index,
                     expr_cast(ir, OW_I64, compute_ahead(scatterer, "position", position)),
                     pick_ahead(scatterer, target->operands[1]));
}

/* The costly parts of an update that need no gather, and are the same in all columns. */
static const Expr *update_ahead(Scatterer *scatterer, const Expr *value) {
    Ir *ir = scatterer->builder->ir;
    for (int i = 0; i < 2 && value->kind == EXPR_APPLY && value->operands[i]; i++) {
        const Expr *part = value->operands[i];
        int cost = 0;
        bool is_apart = !expr_uses_any(part, scatterer->columns);
        ExprList nodes = expr_nodes(ir, part);
        EACH(node, nodes) {
            cost += expr_uses(*node, scatterer->lane) ? expr_cost(*node) : 0;
            is_apart &= (*node)->kind != EXPR_PICK && *node != scatterer->store->target;
        }
        if (is_apart && cost > CHEAP_COST)
            value = expr_replace(ir, value, part, compute_ahead(scatterer, "update", part));
    }
    return value;
}

static const Expr *with_number(Ir *ir, Operation op, const Expr *left, uint32_t right) {
    return expr_apply(ir, op, left, expr_constant(ir, OW_U32, right));
}

/* Long rows are hashed, which spreads the frequent ones. Short rows share cache lines, so the
 * owners take turns with long stretches of them. The positions are the first stages ahead. */
static const Expr *owner_of(const Scatterer *scatterer, bool has_short_rows) {
    Ir *ir = scatterer->builder->ir;
    const Expr *fraction = expr_constant(ir, OW_U32, 0); /* of 2^32 */
    const Size *unit = size_constant(ir, (int64_t)TURNS << 32);
    Stage **position = scatterer->ahead.items;
    for (const Expr *pick = scatterer->store->target; pick->kind == EXPR_PICK;
         pick = pick->operands[1]) {
        const Expr *own = expr_cast(ir, OW_U32, (*position++)->value);
        unit = size_div(ir, unit, index_extent(pick->sizes.items[0]));
        if (has_short_rows)
            own = expr_apply(ir, OP_MUL, own, expr_size(ir, OW_U32, as_argument(ir, unit)));
        fraction = expr_apply(ir, OP_ADD, fraction, own);
        if (!has_short_rows) fraction = with_number(ir, OP_MUL, fraction, GOLDEN_RATIO);
    }
    return with_number(ir, OP_SHIFT_RIGHT, fraction, 32 - OWNER_BITS);
}

/* An entry of a STMT_FILTER for each update. Its high half counts the owners from the run's first.
 */
static const Expr *list_entry(const Scatterer *scatterer, const Size *owner, bool has_short_rows) {
    Ir *ir = scatterer->builder->ir;
    const Expr *entry = expr_size(ir, OW_U32, scatterer->lane);
    if (owner) {
        const Expr *distance = expr_apply(ir, OP_SUB, owner_of(scatterer, has_short_rows),
                                          expr_size(ir, OW_U32, owner));
        distance = with_number(ir, OP_BIT_AND, distance, (1 << OWNER_BITS) - 1);
        entry =
            expr_apply(ir, OP_BIT_OR, entry, with_number(ir, OP_SHIFT_LEFT, distance, FILTER_BITS));
    }
    const Expr *condition = scatterer->store->condition;
    entry = expr_cast(ir, OW_I32, entry);
    return condition ? expr_select(ir, condition, entry, expr_constant(ir, OW_I32, INT32_MAX))
                     : entry;
}

/* ---- The loops ---- */

/* The rows that data picks in a large tensor are prefetched, for a later update on the list. The
 * processor foresees most of a long row by itself. */
static void prefetch_rows(const Scatterer *scatterer, Stmt *filter, Stmt *loop) {
    Builder *builder = scatterer->builder;
    Ir *ir = builder->ir;
    const Size *later = size_index(ir, "later", index_extent(scatterer->lane));
    ExprList nodes = all_nodes(ir, ONE(StagePointers, (Stage **)&scatterer->store));
    EACH(item, nodes) {
        const Expr *pick = *item, *row = pick->operands[1];
        if (pick->kind != EXPR_PICK || expr_is_picked(pick) || row->kind != EXPR_READ ||
            expr_uses(pick->operands[0], loop->index) || !has_stride(ir, row, loop->index, 1) ||
            !likely_at_most(ir, index_extent(loop->index), 2 * SHORT_ROW / type_size(row->type)) ||
            likely_at_most(ir, size_product(ir, row->buffer->shape),
                           builder->target->second_cache_bytes / type_size(row->type)))
            continue;
        add_stmt(builder, &loop->body,
                 (Stmt){STMT_PREFETCH, .place = expr_substitute(ir, pick, scatterer->lane, later)});
        if (!filter->indices.count) PUSH(ir->context, filter->indices, later);
        filter->pitch = size_constant(ir, UPDATES_AHEAD);
    }
}

static void add_updates(const Scatterer *scatterer, Stmt *each, StagePointers stages) {
    Builder *builder = scatterer->builder;
    Block *block = &each->body;
    SizeList columns = scatterer->columns;
    if (!columns.count) {
        add_stages(builder, &add_stmt(builder, block, (Stmt){STMT_POINT})->body, stages);
        return;
    }
    block = add_loops(builder, block, list_slice(columns, 0, columns.count - 1));
    Stmt *loop = add_vector_loop(builder, block, columns.items[columns.count - 1], stages, 2);
    if (each->kind == STMT_FILTER) prefetch_rows(scatterer, each, loop);
}

/* The nest's stages use the `loop`, which goes in blocks. `tasks` has a run if they are owners. */
static void add_blocks(Scatterer *scatterer, Block *block, Nest *nest, const Size *loop,
                       const Stmt *tasks, bool has_short_rows) {
    Builder *builder = scatterer->builder;
    Ir *ir = builder->ir;
    const Size *step = size_constant(ir, BLOCK_UPDATES),
               *start = size_index(ir, "start", index_extent(loop));
    const Size *count = size_atom(ir, SIZE_MINIMUM, step, size_sub(ir, index_extent(loop), start));
    scatterer->lane = size_index(ir, loop->name, count);
    nest_substitute(nest, loop, size_add(ir, start, scatterer->lane));

    Stage *store = scatterer->store;
    const Expr *target = pick_ahead(scatterer, store->target), *list = NULL;
    store->value = update_ahead(scatterer, expr_replace(ir, store->value, store->target, target));
    store->target = target;
    const Size *owner = tasks->index ? tasks->indices.items[tasks->indices.count - 1] : NULL;
    if (owner || store->condition)
        list = compute_ahead(scatterer, "list", list_entry(scatterer, owner, has_short_rows));
    store->condition = NULL;
    StagePointers updates = {0};
    EACH(stage, nest->outer) {
        bool is_ahead = (*stage)->failure &&
                        !expr_uses_any((*stage)->condition, scatterer->columns) &&
                        !expr_uses_any((*stage)->value, scatterer->columns);
        PUSH(ir->context, *(is_ahead ? &scatterer->ahead : &updates), *stage);
    }

    block = add_loop(builder, block, start, step);
    add_vector_loop(builder, block, scatterer->lane, scatterer->ahead, 1);
    const Size *one = size_constant(ir, 1);
    Stmt each = {STMT_LOOP, .index = scatterer->lane, .size = one};
    if (list)
        each = (Stmt){STMT_FILTER, .index = scatterer->lane, .size = one,
                      .place = element_of(ir, list->buffer, size_constant(ir, 0)),
                      .to = owner ? tasks->index : one};
    each.lanes = scatterer->columns.count ? 0 : UNROLL;
    add_updates(scatterer, add_stmt(builder, block, each), updates);
}

/* The most work that owners should share, which is 0 for a small target. Every thread reads all
 * positions, and that takes as long as a plain update in the cache. */
static const Size *work_for_owners(Ir *ir, const Stage *store, const Size *row_bytes,
                                   const Target *target) {
    const Buffer *buffer = stage_buffer(store);
    const Expr *update =
        expr_replace(ir, store->value, store->target, expr_constant(ir, buffer->type, 0));
    bool is_plain =
        !likely_at_least(ir, row_bytes, CACHE_LINE / 2) && !expr_find(ir, update, EXPR_PICK);
    int64_t fewest_bytes = is_plain ? target->second_cache_bytes : FEWEST_SHARED_BYTES;
    const Size *surplus =
        size_add(ir, size_div(ir, row_bytes, size_constant(ir, SHORT_ROW)),
                 size_div(ir, size_product(ir, buffer->shape),
                          size_constant(ir, fewest_bytes / type_size(buffer->type))));
    return size_scale(ir, size_min(ir, surplus, size_constant(ir, 1)), MOST_SHARED_WORK);
}

/* The independent indices that positions change with. If one runs along memory, it becomes the
 * innermost of the `loops` instead. */
static SizeList choose_batches(Ir *ir, const Sweep *sweep, const Stage *store, SizeList *loops) {
    SizeList columns = list_without(ir->context, sweep->kept, steering_indices(ir, store));
    SizeList batches = list_without(ir->context, sweep->kept, columns);
    const Size *fastest = fastest_index(ir, sweep, (SizeList){0});
    if (list_contains(batches, fastest) && likely_at_least(ir, index_extent(fastest), FEWEST_LANES))
        PUSH(ir->context, *loops, fastest);
    return list_without(ir->context, batches, *loops);
}

const Kernel *schedule_scatter(const Kernel *model, Ir *ir, const Sweep *sweep,
                               const Target *target) {
    const Stage *store = scatter_store(ir, sweep);
    SizeList loops = {0};
    for (; sweep->body.count; sweep = sweep->body.items)
        PUSH(ir->context, loops, sweep->kept.items[0]);
    SizeList batches = choose_batches(ir, sweep, store, &loops);
    Nest nest = nest_from_sweep(ir, sweep, list_join(ir->context, batches, loops));
    nest_rewrite(&nest, narrow_check, NULL);
    normalize_nest(&nest);
    Scatterer scatterer = {.store = nest.outer.items[0]};
    EACH(stage, nest.outer)
        if (!(*stage)->failure) scatterer.store = *stage;
    const Size *row_bytes =
        size_scale(ir, count_points(ir, nest.dims), type_size(scatterer.store->target->type));
    bool has_short_rows = !likely_at_least(ir, row_bytes, SHORT_ROW);
    const Size *shared_work = work_for_owners(ir, scatterer.store, row_bytes, target);
    /* Only private copies have no condition. */
    bool has_owners = store->condition && scatterer.store->target->kind == EXPR_PICK &&
                      !likely_at_least(ir, count_points(ir, batches), ENOUGH_BATCHES) &&
                      !proved_at_most(ir, shared_work, 0);

    int outer = batches.count + loops.count;
    nest.dims = list_join(ir->context, list_join(ir->context, batches, loops), nest.dims);
    nest.kept = nest.dims.count;
    Builder builder = start_kernel(model, &nest, target);
    scatterer.builder = &builder;
    builder.kernel->schedule.layout = LAYOUT_ROWS;
    add_phrase(ir->context, &builder.kernel->schedule.choices,
               has_owners ? "scatters, and shares out the targets" : "scatters");
    EACH(dim, nest.dims)
        note_tile(ir->context, builder.kernel, *dim,
                  list_contains(batches, *dim) ? size_constant(ir, 1) : index_extent(*dim));
    parameterize_extents(&nest, NULL);
    parameterize_strides(&nest);
    scatterer.columns = list_slice(nest.dims, outer, nest.dims.count - outer);

    SizeList tasks = list_join(ir->context, list_slice(nest.dims, 0, batches.count), (SizeList){0});
    if (has_owners)
        PUSH(ir->context, tasks, size_index(ir, "owner", size_constant(ir, 1 << OWNER_BITS)));
    Block *block = add_tasks(&builder, tasks);
    Stmt *grid = builder.kernel->body.items[0];
    if (has_owners) {
        grid->index = size_index(ir, "owners", size_constant(ir, (1 << OWNER_BITS) + 1));
        builder.kernel->work = size_min(ir, builder.kernel->work, shared_work);
    }
    block = add_loops(&builder, block, list_slice(nest.dims, batches.count, loops.count - 1));
    add_blocks(&scatterer, block, &nest, nest.dims.items[outer - 1], grid, has_short_rows);
    return builder.kernel;
}
