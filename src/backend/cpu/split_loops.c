/* Index-set splitting, on the loops of a scheduled kernel. A loop is cut where a mask's span starts
 * and ends. Within the span the mask is not computed. Outside it only the hidden value is, and a
 * part that would change nothing is left out.
 *
 *     for j in 0..N {                           for j in 0..i + 1 { y[j] = e[j]; total += e[j] }
 *         y[j] = mask(j <= i, e[j], 0)     ->   for j in i + 1..N { y[j] = 0 }
 *         total += mask(j <= i, e[j], 0) }
 *
 * A loop that stays whole is still right, as a mask is a select. */
#include "backend/cpu/split_loops.h"
#include "ir/walk.h"

enum {
    SHORT_LOOP = 255, /* lanes: here partial vectors cost more than a light mask */
    LIGHT_COST = 15
};

static Stmt *copy_of(Ir *ir, const Stmt *stmt) {
    return duplicate(ir->context, stmt, sizeof *stmt);
}

static void append(Ir *ir, Block *block, Block more) {
    EACH(stmt, more) PUSH(ir->context, *block, *stmt);
}

const Size *let_value(Ir *ir, Block *block, const char *name, const Expr *value, const Size *most) {
    const Size *index = size_index(ir, name, size_offset(ir, most, 1));
    PUSH(ir->context, *block, copy_of(ir, &(Stmt){STMT_LET, .index = index, .value = value}));
    return index;
}

/* ---- What a block holds ---- */

typedef struct Contents {
    ExprList nodes;
    SizeList indices; /* those that it binds */
    LIST(const Buffer *) written;
    bool is_opaque;     /* it has statements that are not taken apart here */
    bool adds_integers; /* the printer counts a mask in one way for all of an accumulator's loops */
} Contents;

static void survey(Ir *ir, Block block, Contents *contents) {
    EACH(item, block) {
        const Stmt *stmt = *item;
        PUSH(ir->context, contents->nodes, stmt->value);
        if (stmt->index) PUSH(ir->context, contents->indices, stmt->index);
        EACH(index, stmt->indices) PUSH(ir->context, contents->indices, *index);
        switch (stmt->kind) {
        case STMT_STORE:
        case STMT_CARRY:
            PUSH(ir->context, contents->written, memory_of(without_picks(stmt->place)->buffer));
            break;
        case STMT_ACCUMULATE:
            contents->adds_integers |=
                stmt->place->op == OP_ADD && type_is_integer(stmt->place->type);
            break;
        case STMT_LOOP:
        case STMT_VECTOR:
        case STMT_GRID:
        case STMT_IF:
        case STMT_POINT:
        case STMT_CHECK:
        case STMT_PREFETCH:
        case STMT_REDUCE:
        case STMT_LET: break;
        default: contents->is_opaque = true;
        }
        survey(ir, stmt->body, contents);
    }
}

static Contents contents_of(Ir *ir, Block block) {
    Contents contents = {0};
    survey(ir, block, &contents); /* which lists only the roots */
    contents.nodes = exprs_nodes(ir, contents.nodes);
    return contents;
}

/* Whether the condition can be computed before the block, for all of it. */
static bool is_known_before(Ir *ir, const Expr *condition, const Contents *contents) {
    if (expr_uses_any(condition, contents->indices) || expr_is_picked(condition)) return false;
    ExprList nodes = expr_nodes(ir, condition);
    EACH(node, nodes) {
        if ((*node)->kind == EXPR_ACCUMULATOR) return false;
        EACH(buffer, contents->written)
            if ((*node)->buffer && memory_of((*node)->buffer) == *buffer) return false;
    }
    return true;
}

static int cost_of(const Contents *contents) {
    int cost = 0;
    EACH(node, contents->nodes) cost += expr_cost(*node);
    return cost;
}

/* ---- A block under a known condition ---- */

/* A deep copy. The condition may be NULL. */
static Block assuming(Ir *ir, Block block, const Expr *condition, bool truth) {
    Block copy = {0};
    EACH(original, block) {
        Stmt *stmt = copy_of(ir, *original);
        stmt->value = condition ? expr_assume(ir, stmt->value, condition, truth) : stmt->value;
        stmt->condition =
            condition ? expr_assume(ir, stmt->condition, condition, truth) : stmt->condition;
        stmt->body = assuming(ir, stmt->body, condition, truth);
        PUSH(ir->context, copy, stmt);
    }
    return copy;
}

typedef struct Pruner {
    Ir *ir;
    ExprList opened; /* the accumulators that start within the block */
    ExprList used;   /* all that the statements after the present one compute */
} Pruner;

static bool has_effect(const Pruner *pruner, const Stmt *stmt) {
    const Expr *place = stmt->place, *value = stmt->value;
    if (stmt->condition == expr_constant(pruner->ir, OW_BOOL, 0)) return false;
    switch (stmt->kind) {
    case STMT_STORE: return !is_undefined(value) && value != place;
    case STMT_ACCUMULATE:
        if (exprs_contain(pruner->opened, place)) return exprs_contain(pruner->used, place);
        return value !=
               expr_constant(pruner->ir, place->type, operation_identity(place->op, place->type));
    case STMT_CHECK:
    case STMT_CARRY: return true;
    case STMT_PREFETCH:
    case STMT_LET: return false;
    default: return stmt->body.count > 0;
    }
}

static const Expr *first_place(const Stmt *loop) {
    return loop->body.items && loop->body.count ? loop->body.items[0]->place : NULL;
}

/* Dead code elimination, from the last statement to the first. It changes the statements. */
static Block pruned(Pruner *pruner, Block block) {
    Ir *ir = pruner->ir;
    Block rest = {0};
    for (int i = block.count - 1; i >= 0; i--) {
        Stmt *stmt = block.items[i];
        const Expr *aligned = stmt->aligns ? first_place(stmt) : NULL;
        if (stmt->kind == STMT_REDUCE) PUSH(ir->context, pruner->opened, stmt->place);
        stmt->body = pruned(pruner, stmt->body);
        if (!has_effect(pruner, stmt) && !(stmt->kind == STMT_LET && rest.count)) continue;
        if (first_place(stmt) != aligned) stmt->aligns = false;
        expr_collect(ir, stmt->value, &pruner->used);
        expr_collect(ir, stmt->condition, &pruner->used);
        expr_collect(ir, stmt->kind == STMT_STORE ? stmt->place : NULL, &pruner->used);
        bool is_unused = stmt->kind == STMT_REDUCE && !exprs_contain(pruner->used, stmt->place);
        Block longer = {0};
        append(ir, &longer, is_unused ? stmt->body : ONE(Block, &stmt));
        append(ir, &longer, rest);
        rest = longer;
    }
    return rest;
}

static Block without(Ir *ir, Block block, const Expr *condition) {
    return pruned(&(Pruner){ir}, assuming(ir, block, condition, false));
}

/* A mask that opens only for rare rows leaves a condition for all of the hidden part. */
Block hidden_part(Ir *ir, Block block, const Expr *condition) {
    Block hidden = without(ir, block, condition), idle = hidden;
    Contents contents = contents_of(ir, hidden);
    const Expr *is_needed = expr_constant(ir, OW_BOOL, 0);
    EACH(node, contents.nodes) {
        if (!is_mask(*node) || !is_known_before(ir, (*node)->operands[0], &contents)) continue;
        is_needed = expr_apply(ir, OP_OR, is_needed, (*node)->operands[0]);
        idle = without(ir, idle, (*node)->operands[0]);
    }
    if (!hidden.count || idle.count) return hidden;
    Block guarded = {0};
    PUSH(ir->context, guarded, copy_of(ir, &(Stmt){STMT_IF, hidden, .condition = is_needed}));
    return guarded;
}

/* ---- Splitting ---- */

/* The index that the statement counts up one by one, or NULL. */
static const Size *counter_of(const Stmt *stmt) {
    if (stmt->kind == STMT_GRID)
        return stmt->from && !stmt->index && stmt->indices.count == 1 ? stmt->indices.items[0]
                                                                      : NULL;
    bool is_plain_loop = stmt->kind == STMT_LOOP && !stmt->is_endless && size_is(stmt->size, 1);
    return is_plain_loop || stmt->kind == STMT_VECTOR ? stmt->index : NULL;
}

/* A part of a vector loop has other elements after it, and may be shorter than a vector. */
static void stop_running_over(Block block) {
    EACH(stmt, block) {
        (*stmt)->runs_over = false;
        stop_running_over((*stmt)->body);
    }
}

static Block part_of(Ir *ir, const Stmt *loop, const Size *first, const Size *end) {
    Block part = assuming(ir, ONE(Block, &loop), NULL, false);
    Stmt *stmt = part.items[0];
    *(loop->kind == STMT_GRID ? &stmt->from : &stmt->first) = first;
    *(loop->kind == STMT_GRID ? &stmt->to : &stmt->end) = end;
    if (loop->kind != STMT_VECTOR) return part;
    stmt->overlaps = false;
    stop_running_over(stmt->body);
    return part;
}

static Block split_at(Ir *ir, const Stmt *loop, const Expr *condition, IndexSpan span) {
    const Size *extent = index_extent(counter_of(loop)), *zero = size_constant(ir, 0);
    const Size *from = loop->kind == STMT_GRID ? loop->from : loop->first ? loop->first : zero;
    const Size *to = loop->kind == STMT_GRID ? loop->to : loop->end ? loop->end : extent;
    const Expr *ends[] = {span.first, span.end};
    const Size *cuts[] = {from, to};
    Block parts = {0};
    for (int i = 0; i < COUNT_OF(ends); i++) {
        if (ends[i] == expr_size(ir, OW_I64, i ? extent : zero)) continue;
        const Expr *cut = expr_apply(ir, OP_MIN, ends[i], expr_size(ir, OW_I64, to));
        cut = expr_apply(ir, OP_MAX, cut, expr_size(ir, OW_I64, cuts[0]));
        cuts[i] = let_value(ir, &parts, i ? "end" : "first", cut, extent);
    }
    if (cuts[0] != from)
        append(ir, &parts, hidden_part(ir, part_of(ir, loop, from, cuts[0]), condition));
    append(
        ir, &parts,
        assuming(ir, part_of(ir, loop, cuts[0], cuts[1]), span.is_exact ? condition : NULL, true));
    if (cuts[1] != to)
        append(ir, &parts, hidden_part(ir, part_of(ir, loop, cuts[1], to), condition));
    return parts;
}

/* The loop's parts for its innermost mask, or none. `lane` is that of a vector loop around it. */
static Block split_loop(Ir *ir, Kernel *kernel, const Stmt *loop, const Size *lane) {
    const Size *index = counter_of(loop);
    Contents contents = index ? contents_of(ir, loop->body) : (Contents){0};
    EACH(node, contents.nodes) {
        const Expr *condition = (*node)->operands[0];
        if (!is_mask(*node) || contents.is_opaque || !expr_uses(condition, index) ||
            (lane && expr_uses(condition, lane)) || !is_known_before(ir, condition, &contents))
            continue;
        const Size *longest = size_highest(ir, index_extent(index));
        if (loop->kind == STMT_VECTOR && cost_of(&contents) <= LIGHT_COST && longest &&
            proved_at_most(ir, longest, SHORT_LOOP))
            break;
        IndexSpan span = solve_span(ir, condition, index);
        if ((span.first == expr_constant(ir, OW_I64, 0) &&
             span.end == expr_size(ir, OW_I64, index_extent(index))) ||
            contents_of(ir, without(ir, ONE(Block, &loop), condition)).adds_integers)
            continue;
        kernel->uneven = list_union(ir->context, kernel->uneven, condition->indices);
        return split_at(ir, loop, condition, span);
    }
    return (Block){0};
}

static Block split_block(Ir *ir, Kernel *kernel, Block block, const Size *lane);

static void split_inside(Ir *ir, Kernel *kernel, Stmt *stmt, const Size *lane) {
    stmt->body =
        split_block(ir, kernel, stmt->body, stmt->kind == STMT_VECTOR ? stmt->index : lane);
}

static Block split_block(Ir *ir, Kernel *kernel, Block block, const Size *lane) {
    Block result = {0};
    EACH(stmt, block) {
        Block parts = split_loop(ir, kernel, *stmt, lane);
        if (!parts.count) parts = ONE(Block, stmt);
        EACH(part, parts)
            if (parts.count == 1 || (*part)->kind != STMT_IF) split_inside(ir, kernel, *part, lane);
        append(ir, &result, parts);
    }
    return result;
}

/* ---- Even shares ----
 *
 * Each thread takes a run of tasks, so over a triangle the last would have most of the work. The
 * tasks are cut into pieces, which are taken from both ends in turn: 0, 7, 1, 6 and so on. Within a
 * piece they keep their order, for the sake of prefetching. */

enum { PIECES = 64 };

static const Expr *folded_position(Ir *ir, const Size *task, const Size *count) {
    const Size *length = size_div(ir, count, size_constant(ir, PIECES)),
               *two = size_constant(ir, 2);
    length = as_argument(ir, size_max(ir, length, size_constant(ir, 1)));
    const Size *pieces = as_argument(ir, size_div(ir, count, length));
    const Size *piece = size_div(ir, task, length), *half = size_div(ir, piece, two);
    const Size *mirrored = size_offset(ir, size_sub(ir, pieces, size_scale(ir, half, 2)), -1);
    const Size *moved = size_add(ir, half, size_mul(ir, size_mod(ir, piece, two), mirrored));
    const Size *position = size_add(ir, task, size_mul(ir, size_sub(ir, moved, piece), length));
    const Expr *is_whole =
        expr_apply(ir, OP_LESS, expr_size(ir, OW_I64, piece), expr_size(ir, OW_I64, pieces));
    return expr_select(ir, is_whole, expr_size(ir, OW_I64, position), expr_size(ir, OW_I64, task));
}

/* One that the work does not depend on goes first, so that each thread gets all lengths. */
static SizeList with_even_index_first(Ir *ir, SizeList tasks, SizeList uneven) {
    for (int d = 0; d < tasks.count - 1; d++) {
        SizeList index = list_slice(tasks, d, 1);
        if (!list_contains(uneven, tasks.items[d]) &&
            likely_at_least(ir, index_extent(tasks.items[d]), 2))
            return list_join(ir->context, index, list_without(ir->context, tasks, index));
    }
    return tasks;
}

static void balance_tasks(Ir *ir, Stmt *grid, SizeList uneven) {
    SizeList tasks = with_even_index_first(ir, grid->indices, uneven);
    int first = 0, end = tasks.count - (grid->index != NULL); /* runs stay together */
    while (first < end && !list_contains(uneven, tasks.items[first])) first++;
    while (first < end && !list_contains(uneven, tasks.items[end - 1])) end--;
    if (first == end) return;
    SizeList folded = list_slice(tasks, first, end - first);
    const Size *count = as_argument(ir, count_points(ir, folded));
    const Size *task = size_index(ir, "task", count);
    Block body = {0};
    const Size *position =
        let_value(ir, &body, "position", folded_position(ir, task, count), count);
    for (int d = folded.count - 1; d >= 0; d--) {
        const Size *extent = index_extent(folded.items[d]);
        const Size *rest = d ? size_div(ir, position, extent) : size_constant(ir, 0);
        Stmt let = {STMT_LET, .index = folded.items[d],
                    .size = size_sub(ir, position, size_mul(ir, rest, extent))};
        PUSH(ir->context, body, copy_of(ir, &let));
        position = rest;
    }
    append(ir, &body, grid->body);
    grid->body = body;
    grid->indices = list_join(ir->context, list_slice(tasks, 0, first), ONE(SizeList, &task));
    grid->indices =
        list_join(ir->context, grid->indices, list_slice(tasks, end, tasks.count - end));
}

const Kernel *split_at_masks(Ir *ir, const Kernel *scheduled) {
    Kernel *kernel = duplicate(ir->context, scheduled, sizeof *scheduled);
    Stmt *grid = kernel->body.items[0];
    ExprList nodes = contents_of(ir, grid->body).nodes;
    bool has_masks = false;
    EACH(node, nodes) has_masks |= is_mask(*node);
    if (has_masks) split_inside(ir, kernel, grid, NULL);
    if (!kernel->uneven.count) return kernel;
    add_phrase(ir->context, &kernel->schedule.choices, "skips what a mask hides");
    balance_tasks(ir, grid, kernel->uneven);
    return kernel;
}
