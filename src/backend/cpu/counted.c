/* Vectorises a loop over a range from data along its iterations. The front end spells such a range
 * as a counter that is voted on, and its index as data. Here the counter becomes an index again. A
 * subscript that moves with it is checked once, at both ends, and then reads whole vectors.
 *
 *     repeat { go on if t < n                     check first and first + n - 1 against x
 *              check first + t against x    ->    reduce { vector t in 0..n { a += x[first + t] } }
 *              s += x[pick first + t]             s += a
 *              t += 1 }
 *
 * The loop must carry nothing but reductions, and store to elements that no other iteration
 * touches.
 */
#include "backend/cpu/voting.h"
#include "ir/span.h"

enum { SHORT_RANGE = 32 };

typedef struct Counted {
    Builder *builder;
    Ir *ir;
    Nest body;        /* over `lane`, without the vote and the counter */
    const Size *lane; /* the number of the iteration */
    const Expr *count;
    StagePointers checks; /* for the whole loop */
    Block starts;         /* a STMT_LET for each subscript of the first iteration */
    StagePointers totals; /* what the variables take from the accumulators */
} Counted;

/* An i64 that is `start` in the first iteration, and then moves by `step`. */
typedef struct Progression {
    const Expr *start;
    int step; /* 1 or -1; 0 if it is no such progression */
} Progression;

static bool is_written(const Counted *loop, const Expr *expr) {
    ExprList nodes = expr_nodes(loop->ir, expr);
    EACH(node, nodes)
        if ((*node)->buffer && stages_write(nest_stages(&loop->body), *node)) return true;
    return false;
}

static bool is_steady(const Counted *loop, const Expr *expr) {
    return !expr_uses(expr, loop->lane) && !expr_is_picked(expr) && !is_written(loop, expr);
}

static Progression progression_of(const Counted *loop, const Expr *expr) {
    Ir *ir = loop->ir;
    if (expr == expr_size(ir, OW_I64, loop->lane))
        return (Progression){expr_constant(ir, OW_I64, 0), 1};
    if (!expr_applies(expr, OP_ADD) && !expr_applies(expr, OP_SUB)) return (Progression){0};
    int side = expr_uses(expr->operands[1], loop->lane);
    if (!is_steady(loop, expr->operands[!side])) return (Progression){0};
    Progression moving = progression_of(loop, expr->operands[side]);
    if (!moving.step) return moving;
    const Expr *sides[] = {expr->operands[0], expr->operands[1]};
    sides[side] = moving.start;
    return (Progression){expr_apply(ir, expr->op, sides[0], sides[1]),
                         side && expr->op == OP_SUB ? -moving.step : moving.step};
}

/* ---- Subscripts ---- */

/* For how many iterations from the first `progression < limit` holds, if the comparison is such, as
 * i64 or as u64; else NULL. */
static const Expr *iterations_below(const Counted *loop, const Expr *comparison) {
    Ir *ir = loop->ir;
    if (!expr_applies(comparison, OP_LESS)) return NULL;
    const Expr *moving = comparison->operands[0], *limit = comparison->operands[1];
    bool is_unsigned = moving->kind == EXPR_CAST && moving->type == OW_U64;
    Progression along = progression_of(loop, is_unsigned ? moving->operands[0] : moving);
    if (!along.step || (along.step < 0 && !is_unsigned) || !is_steady(loop, limit)) return NULL;
    const Expr *start = expr_cast(ir, limit->type, along.start);
    const Expr *room = along.step > 0 ? expr_apply(ir, OP_SUB, limit, start)
                                      : expr_apply(ir, OP_ADD, start, expr_constant(ir, OW_U64, 1));
    return expr_select(ir, expr_apply(ir, OP_LESS, start, limit), expr_cast(ir, OW_I64, room),
                       expr_constant(ir, OW_I64, 0));
}

/* The check of a subscript fails where `not (u64(subscript) < extent)`. If the subscript is a
 * progression, the check moves before the loop, and reports the first value that is outside. */
static bool hoist_check(Counted *loop, Stage *check) {
    Ir *ir = loop->ir;
    const Expr *in_range =
        expr_applies(check->condition, OP_NOT) ? check->condition->operands[0] : NULL;
    const Expr *room = in_range ? iterations_below(loop, in_range) : NULL;
    if (!room || in_range->operands[0] != expr_cast(ir, OW_U64, check->value)) return false;
    Stage whole = *check;
    whole.value = expr_replace(ir, check->value, expr_size(ir, OW_I64, loop->lane), room);
    whole.condition = expr_apply(ir, OP_LESS, room, loop->count);
    PUSH(ir->context, loop->checks, duplicate(ir->context, &whole, sizeof whole));
    nest_replace(&loop->body, in_range, expr_constant(ir, OW_BOOL, 1));
    return true;
}

/* A position that is a progression is within its extent, as it has lost its clamp. */
static const Expr *unpick(Ir *ir, const Expr *node, void *state) {
    Counted *loop = state;
    Progression position =
        node->kind == EXPR_PICK ? progression_of(loop, node->operands[0]) : (Progression){0};
    if (!position.step) return node;
    const Size *start = NULL;
    EACH(let, loop->starts)
        if ((*let)->value == position.start) start = (*let)->index;
    if (!start) {
        start = size_index(ir, "start", size_constant(ir, INT64_MAX));
        add_stmt(loop->builder, &loop->starts,
                 (Stmt){STMT_LET, .index = start, .value = position.start});
    }
    return expr_substitute(ir, node->operands[1], node->sizes.items[0],
                           size_add(ir, start, size_scale(ir, loop->lane, position.step)));
}

/* False if a range that leaves its tensor could go on failing for long. */
static bool resolve_subscripts(Counted *loop) {
    StagePointers rest = {0};
    bool has_checks = false;
    EACH(item, loop->body.outer) {
        Stage *stage = *item;
        has_checks |= stage->failure != NULL;
        if (stage->failure &&
            (stage->condition == expr_constant(loop->ir, OW_BOOL, 0) || hoist_check(loop, stage)))
            continue;
        PUSH(loop->ir->context, rest, stage);
    }
    loop->body.outer = rest;
    nest_rewrite(&loop->body, unpick, loop);
    return loop->checks.count || !has_checks;
}

/* ---- Dependences ---- */

/* If the value is `variable op term`, perhaps under a condition: the term, and the operation. */
static const Expr *term_of(Ir *ir, const Expr *variable, const Expr *value, Operation *op) {
    if (value->kind == EXPR_SELECT && value->operands[2] == variable) {
        const Expr *term = term_of(ir, variable, value->operands[1], op);
        return term
                   ? expr_select(ir, value->operands[0], term,
                                 expr_constant(ir, term->type, operation_identity(*op, term->type)))
                   : NULL;
    }
    *op = value->op;
    bool is_reduction = *op == OP_ADD || *op == OP_MUL || *op == OP_MIN || *op == OP_MAX ||
                        *op == OP_AND || *op == OP_OR;
    if (value->kind != EXPR_APPLY || !is_reduction) return NULL;
    return value->operands[0] == variable   ? value->operands[1]
           : value->operands[1] == variable ? value->operands[0]
                                            : NULL;
}

const Expr *addend_of(Ir *ir, const Stage *store) {
    if (!stage_buffer(store)->is_residual) return NULL;
    ExprList nodes = expr_nodes(ir, store->value);
    EACH(node, nodes)
        if (expr_applies(*node, OP_ADD) &&
            ((*node)->operands[0] == store->target || (*node)->operands[1] == store->target))
            return *node;
    return NULL;
}

/* An accumulator adds pairwise, and a short range loses little, so neither needs a residual. */
static void drop_residuals(Counted *loop) {
    StagePointers rest = {0};
    EACH(stage, loop->body.outer) {
        const Expr *addend = addend_of(loop->ir, *stage);
        if (addend)
            nest_replace(&loop->body, addend,
                         addend->operands[addend->operands[0] == (*stage)->target]);
        else
            PUSH(loop->ir->context, rest, *stage);
    }
    loop->body.outer = rest;
}

/* Makes a store to a variable feed an accumulator, and adds that to the variable afterwards. */
static bool reduce_into(Counted *loop, Stage *stage, bool may_reorder) {
    Ir *ir = loop->ir;
    Operation op;
    const Expr *variable = stage->target;
    const Expr *term = stage->condition ? NULL : term_of(ir, variable, stage->value, &op);
    if (!term || (type_is_float(term->type) && op <= OP_MUL && !may_reorder)) return false;
    stage->target = expr_accumulator(ir, op, term->type);
    stage->value = term;
    Stage total = {.target = variable, .value = expr_apply(ir, op, variable, stage->target)};
    PUSH(ir->context, loop->totals, duplicate(ir->context, &total, sizeof total));
    return true;
}

static bool has_own_elements(const Counted *loop, const Stage *store) {
    const Expr *place = without_picks(store->target);
    const Size *stride = stride_of(loop->ir, place, loop->lane);
    if (!stride || size_is(stride, 0)) return false;
    for (const Expr *pick = store->target; pick->kind == EXPR_PICK; pick = pick->operands[1])
        if (!is_steady(loop, pick->operands[0])) return false;
    ExprList nodes = nest_nodes(&loop->body);
    EACH(node, nodes)
        if ((*node)->buffer && memory_of((*node)->buffer) == place->buffer && *node != place)
            return false;
    return true;
}

static bool has_independent_iterations(Counted *loop, bool may_reorder) {
    EACH(stage, loop->body.outer) {
        if ((*stage)->failure) continue;
        if (stage_buffer(*stage)->kind == BUFFER_VARIABLE ? !reduce_into(loop, *stage, may_reorder)
                                                          : !has_own_elements(loop, *stage))
            return false;
    }
    EACH(total, loop->totals)
        if (stages_read(loop->ir, loop->body.outer, (*total)->target)) return false;
    return true;
}

/* ---- The loop ---- */

/* Takes the vote and the counter out of the stages. */
static bool find_counter(Counted *loop, StagePointers stages) {
    Ir *ir = loop->ir;
    const Expr *goes_on = stages.items[0]->condition;
    if (stage_vote(stages.items[0]) < VOTE_WHILE || !expr_applies(goes_on, OP_LESS)) return false;
    const Expr *counter = goes_on->operands[0];
    if (!counter->buffer || counter->type != OW_I64) return false;
    const Expr *next = expr_apply(ir, OP_ADD, counter, expr_constant(ir, OW_I64, 1));
    for (int i = 1; i < stages.count; i++)
        if (stages.items[i]->target != counter || stages.items[i]->value != next)
            PUSH(ir->context, loop->body.outer,
                 duplicate(ir->context, stages.items[i], sizeof(Stage)));
    loop->count = goes_on->operands[1];
    nest_replace(&loop->body, counter, expr_size(ir, OW_I64, loop->lane));
    return loop->body.outer.count == stages.count - 2 && !is_written(loop, loop->count);
}

static Counted start_counting(Builder *builder, const Size *index) {
    Ir *ir = builder->ir;
    const Size *count = size_index(ir, "count", size_alias(ir, index_extent(index)));
    return (Counted){builder, ir, {ir}, size_index(ir, index->name, count)};
}

/* Returns the block in which the range has been checked, and its count and starts are indices. */
static Block *add_preamble(const Counted *loop, Block *block) {
    Builder *builder = loop->builder;
    if (loop->checks.count)
        add_stages(builder, &add_stmt(builder, block, (Stmt){STMT_POINT})->body, loop->checks);
    block = &add_stmt(builder, block, (Stmt){STMT_POINT})->body;
    add_stmt(builder, block,
             (Stmt){STMT_LET, .index = index_extent(loop->lane), .value = loop->count});
    EACH(let, loop->starts) PUSH(loop->ir->context, *block, *let);
    return block;
}

static bool gathers(const Counted *loop) {
    ExprList nodes = nest_nodes(&loop->body);
    EACH(node, nodes)
        if ((*node)->kind == EXPR_PICK && expr_uses((*node)->operands[0], loop->lane)) return true;
    return false;
}

/* A check that fails ends the kernel, so the positions after it need no clamp. */
static void add_one_by_one(const Counted *loop, Block *block, StagePointers stages) {
    Ir *ir = loop->ir;
    Nest stores = {ir};
    StagePointers checks = {0};
    EACH(stage, stages) {
        if ((*stage)->failure)
            PUSH(ir->context, checks, *stage);
        else
            PUSH(ir->context, stores.outer, *stage);
    }
    EACH(check, checks)
        if (expr_applies((*check)->condition, OP_NOT))
            nest_replace(&stores, (*check)->condition->operands[0], expr_constant(ir, OW_BOOL, 1));
    Stmt each = {STMT_LOOP, .index = loop->lane, .size = size_constant(ir, 1), .is_short = true};
    block = &add_stmt(loop->builder, block, each)->body;
    add_phrase(ir->context, &loop->builder->kernel->schedule.choices,
               "short ranges without vectors");
    if (checks.count)
        add_stages(loop->builder, &add_stmt(loop->builder, block, (Stmt){STMT_POINT})->body,
                   checks);
    add_stages(loop->builder, &add_stmt(loop->builder, block, (Stmt){STMT_POINT})->body,
               stores.outer);
}

/* A gather loads its lanes one by one anyway, so a short range does not repay a partial vector and
 * the sum across it. */
bool add_counted_loop(Builder *builder, Block *block, const Size *index, StagePointers stages) {
    Ir *ir = builder->ir;
    Counted loop = start_counting(builder, index);
    if (!find_counter(&loop, stages) || !resolve_subscripts(&loop)) return false;
    drop_residuals(&loop);
    StagePointers in_order = {0};
    EACH(stage, loop.body.outer)
        PUSH(ir->context, in_order, duplicate(ir->context, *stage, sizeof **stage));
    if (!has_independent_iterations(&loop, stage_vote(stages.items[0]) == VOTE_REDUCE) ||
        !loop.body.outer.count)
        return false;
    block = add_preamble(&loop, block);
    if (gathers(&loop)) {
        const Expr *is_long = expr_apply(ir, OP_LESS, expr_constant(ir, OW_I64, SHORT_RANGE),
                                         expr_size(ir, OW_I64, index_extent(loop.lane)));
        add_one_by_one(&loop, add_branch(builder, block, expr_apply(ir, OP_NOT, is_long, NULL)),
                       in_order);
        block = add_branch(builder, block, is_long);
    }
    add_vector_loop(builder, add_accumulators(builder, block, loop.body.outer, false), loop.lane,
                    loop.body.outer, 1);
    add_stages(builder, block, loop.totals);
    return true;
}

/* ---- Columns ---- */

/* If each iteration updates the same row, as in a sparse matrix times a dense one, the loops are
 * interchanged. A strip of the row then stays in registers for a block of iterations, in order:
 *
 *                                          for block { vector t { check at[t] }
 *     repeat { check at[t]                             vector d { v = y[d]
 *              y[d] += x[at[t], d] }   ->                         for t { v += x[at[t], d] }
 *                                                                 y[d] = v } } */

enum { BLOCK_ITERATIONS = 32 };

/* The one part with dimensions, if it is a map that lies between points which only vote, check and
 * count. Lists all their stages. */
static const Nest *find_row(Ir *ir, PartList parts, StagePointers *stages) {
    const Nest *row = NULL;
    int others = 0;
    EACH(part, parts) {
        const Nest *nest = &part->nest;
        if (part->kind != PART_SWEEP || nest->inner.count || (row && nest->dims.count)) return NULL;
        if (nest->dims.count) row = nest;
        EACH(stage, nest->outer) {
            PUSH(ir->context, *stages, *stage);
            if (nest->dims.count || (*stage)->failure || stage_vote(*stage)) continue;
            if (others++ || part != &parts.items[parts.count - 1]) return NULL;
        }
    }
    return row && !has_rules(row->dims) && row != &parts.items[0].nest ? row : NULL;
}

static bool updates_in_place(const Counted *loop, const Stage *store, const Size *column) {
    const Expr *place = store->target;
    if (store->condition || place->kind != EXPR_READ || place->inside ||
        expr_uses(place, loop->lane) || !has_stride(loop->ir, place, column, 1))
        return false;
    EACH(let, loop->starts)
        if (expr_uses(place, (*let)->index)) return false;
    ExprList nodes = nest_nodes(&loop->body);
    EACH(node, nodes)
        if ((*node)->buffer && memory_of((*node)->buffer) == place->buffer && *node != place)
            return false;
    return true;
}

/* As many vectors as half the registers carry, and the row fills. */
static int strip_lanes(const Counted *loop, StagePointers stores, const Size *column, int least) {
    const Isa *isa = loop->builder->target->isa;
    int bytes = 0, lanes = least;
    EACH(store, stores) bytes += type_size((*store)->target->type);
    while (4 * lanes * bytes <= isa->registers * isa->vector_bytes &&
           !size_varies(index_extent(column)) &&
           likely_at_least(loop->ir, index_extent(column), 2 * (int64_t)lanes))
        lanes *= 2;
    return lanes;
}

static Block *open_strips(const Counted *loop, Block *block, StagePointers stores,
                          const Size *column) {
    int least = lanes_for(loop->builder, stores, column);
    Stmt strip = {STMT_VECTOR, .index = column, .lanes = strip_lanes(loop, stores, column, least),
                  .least_lanes = least};
    return &add_stmt(loop->builder, block, strip)->body;
}

/* If the stores are those of a compensated sum, it takes the block's sum as one term. */
static bool add_summed_strips(const Counted *loop, Block *block, StagePointers stores,
                              const Size *column, const Expr *has_more) {
    Builder *builder = loop->builder;
    Ir *ir = loop->ir;
    const Stage *residual = stores.items[0], *total = stores.items[stores.count - 1];
    const Expr *addend = stores.count == 2 ? addend_of(ir, residual) : NULL;
    if (!addend || total->value != expr_apply(ir, OP_ADD, total->target, addend)) return false;
    block = open_strips(loop, block, ONE(StagePointers, stores.items + 1), column);
    const Expr *sum = add_variable(builder, addend->type, column);
    add_copy(builder, block, sum, residual->target);
    Stage *step = &(Stage){.target = sum, .value = expr_replace(ir, addend, residual->target, sum)};
    add_stages(builder, add_loop(builder, block, loop->lane, NULL), ONE(StagePointers, &step));
    add_copy(builder, add_branch(builder, block, has_more), residual->target,
             expr_replace(ir, residual->value, addend, sum));
    add_copy(builder, block, total->target, expr_apply(ir, OP_ADD, total->target, sum));
    return true;
}

static void add_strips(Counted *loop, Block *block, StagePointers stores, const Size *column) {
    Builder *builder = loop->builder;
    block = open_strips(loop, block, stores, column);
    StageList results = {0};
    EACH(store, stores) {
        const Expr *place = (*store)->target,
                   *variable = add_variable(builder, place->type, column);
        add_copy(builder, block, variable, place);
        PUSH(loop->ir->context, results, (Stage){.target = place, .value = variable});
        nest_replace(&loop->body, place, variable);
        (*store)->target = variable;
    }
    add_stages(builder, add_loop(builder, block, loop->lane, NULL), stores);
    EACH(result, results) add_copy(builder, block, result->target, result->value);
}

bool add_counted_rows(Builder *builder, Block *block, const Size *index, PartList parts) {
    Ir *ir = builder->ir;
    StagePointers stages = {0}, checks = {0}, stores = {0};
    const Nest *row = find_row(ir, parts, &stages);
    Counted loop = start_counting(builder, index);
    if (!row || !stages.count || !find_counter(&loop, stages) || !resolve_subscripts(&loop))
        return false;
    const Size *column = row->dims.items[row->dims.count - 1];
    EACH(item, loop.body.outer) {
        const Stage *stage = *item;
        if (stage->failure
                ? expr_uses_any(stage->condition, row->dims) ||
                      expr_uses_any(stage->value, row->dims) ||
                      is_written(&loop, stage->condition) || is_written(&loop, stage->value)
                : !updates_in_place(&loop, stage, column))
            return false;
        EACH(store, stores)
            if ((*store)->target == stage->target) return false;
        PUSH(ir->context, *(stage->failure ? &checks : &stores), *item);
    }
    if (!stores.count) return false;

    block = add_preamble(&loop, block);
    const Size *count = index_extent(loop.lane), *step = size_constant(ir, BLOCK_ITERATIONS);
    const Size *first = size_index(ir, "block", count);
    const Size *within =
        size_index(ir, index->name, size_atom(ir, SIZE_MINIMUM, step, size_sub(ir, count, first)));
    nest_substitute(&loop.body, loop.lane, size_add(ir, first, within));
    loop.lane = within;
    block = add_loop(builder, block, first, step);
    if (checks.count) add_vector_loop(builder, block, within, checks, 1)->is_short = true;
    block = add_loops(builder, block, list_slice(row->dims, 0, row->dims.count - 1));
    const Expr *has_more = expr_apply(ir, OP_LESS, expr_size(ir, OW_I64, step),
                                      expr_size(ir, OW_I64, size_sub(ir, count, first)));
    if (!add_summed_strips(&loop, block, stores, column, has_more))
        add_strips(&loop, block, stores, column);
    return true;
}

/* ---- Searches ---- */

/* Until it ends, a search changes nothing but its counters. So vectors look for the first iteration
 * that is not quiet, and the loop as it stands takes over from there:
 *
 *     for j { if x[j] == v { y = j; break } }
 *         ->   vector j { go on if all x[j] != v; skipped += 16 }
 *              for j from skipped { if x[j] == v { ... } } */

/* Where an iteration passes its vote and its checks, and leaves the loop's flag set. */
static const Expr *goes_on_after(Ir *ir, StagePointers stages, const Stage *vote,
                                 const Stage **flag) {
    const Expr *goes_on = vote->condition;
    ExprList voted = expr_nodes(ir, vote->condition);
    EACH(item, stages) {
        const Stage *stage = *item;
        if (stage->failure && stage != vote)
            goes_on =
                expr_apply(ir, OP_AND, goes_on, expr_apply(ir, OP_NOT, stage->condition, NULL));
        for (int i = 0; i < voted.count && !stage->condition; i++)
            if (voted.items[i] == stage->target && stage->target->type == OW_BOOL) *flag = stage;
    }
    return *flag ? expr_apply(ir, OP_AND, goes_on, (*flag)->value) : NULL;
}

/* False if a stage does more than count there. */
static bool find_counters(Ir *ir, StagePointers stages, const Stage *flag, const Expr *is_quiet,
                          ExprList *counters) {
    const Expr *one = expr_constant(ir, OW_I64, 1);
    EACH(item, stages) {
        const Stage *stage = *item;
        const Expr *place = stage->target, *value = expr_assume(ir, stage->value, is_quiet, true);
        if (stage->failure || stage == flag || value == place ||
            expr_assume(ir, stage->condition, is_quiet, true) == expr_constant(ir, OW_BOOL, 0))
            continue;
        if (!place->buffer || place->buffer->kind != BUFFER_VARIABLE || place->type != OW_I64 ||
            value != expr_apply(ir, OP_ADD, place, one))
            return false;
        PUSH(ir->context, *counters, place);
    }
    return true;
}

/* Those at which its narrowest numbers fill a vector. */
static int search_lanes(const Builder *builder, const Expr *is_quiet) {
    int narrowest = sizeof(int64_t);
    ExprList nodes = expr_nodes(builder->ir, is_quiet);
    EACH(item, nodes) {
        const Expr *node = *item;
        bool has_width =
            node->type != OW_BOOL || (node->buffer && node->buffer->kind != BUFFER_VARIABLE);
        if (has_width && type_size(node->type) < narrowest) narrowest = type_size(node->type);
    }
    return builder->target->isa->vector_bytes / narrowest;
}

/* Limits the count to the iterations in which all comparisons of progressions hold. */
static const Expr *assume_below(Ir *ir, const Expr *node, void *state) {
    Counted *loop = state;
    const Expr *room = iterations_below(loop, node);
    if (!room) return node;
    loop->count = loop->count ? expr_apply(ir, OP_MIN, loop->count, room) : room;
    return expr_constant(ir, OW_BOOL, 1);
}

const Size *skip_quiet_iterations(Builder *builder, Block *block, const Size *index,
                                  StagePointers stages) {
    Ir *ir = builder->ir;
    const Stage *vote = vote_in(&(Part){.nest.outer = stages}), *flag = NULL;
    const Expr *is_quiet = goes_on_after(ir, stages, vote, &flag);
    ExprList counters = {0};
    if (!is_quiet || !find_counters(ir, stages, flag, is_quiet, &counters)) return NULL;
    int lanes = search_lanes(builder, is_quiet);
    const Size *vectors = size_index(ir, "vectors", size_alias(ir, index_extent(index)));
    Counted loop = {builder, ir, {ir}, size_index(ir, index->name, size_scale(ir, vectors, lanes))};
    if (stage_vote(vote) == VOTE_BREAK) loop.count = expr_size(ir, OW_I64, index_extent(index));
    is_quiet = expr_substitute(ir, is_quiet, index, loop.lane);
    EACH(counter, counters)
        is_quiet = expr_replace(ir, is_quiet, *counter,
                                expr_apply(ir, OP_ADD, *counter, expr_size(ir, OW_I64, loop.lane)));
    is_quiet = expr_rewrite(ir, expr_rewrite(ir, is_quiet, assume_below, &loop), unpick, &loop);
    if (!loop.count || !expr_uses(is_quiet, loop.lane)) return NULL;

    const Expr *skipped = add_variable(builder, OW_I64, NULL),
               *width = expr_constant(ir, OW_I64, (Bits)lanes);
    add_copy(builder, block, skipped, expr_constant(ir, OW_I64, 0));
    add_stmt(
        builder, block,
        (Stmt){STMT_LET, .index = vectors, .value = expr_apply(ir, OP_DIV, loop.count, width)});
    EACH(let, loop.starts) PUSH(ir->context, *block, *let);
    Block *body =
        &add_stmt(builder, block,
                  (Stmt){STMT_VECTOR, .index = loop.lane, .lanes = lanes, .least_lanes = lanes})
             ->body;
    add_stmt(builder, body, (Stmt){STMT_VOTE, .condition = is_quiet, .is_unanimous = true});
    add_stmt(builder, body,
             (Stmt){STMT_STORE, .place = skipped, .value = expr_apply(ir, OP_ADD, skipped, width)});
    EACH(counter, counters)
        add_copy(builder, block, *counter, expr_apply(ir, OP_ADD, *counter, skipped));
    const Size *first = size_index(ir, "skipped", size_constant(ir, INT64_MAX));
    return add_stmt(builder, block, (Stmt){STMT_LET, .index = first, .value = skipped})->index;
}
