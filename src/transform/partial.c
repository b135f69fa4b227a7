/* Joins stores that each write a part of a tensor into one that writes all of it. The zeros that a
 * result starts as are then dropped, and each cache line is written once, in whole vectors. Stores
 * that take turns get an index for the turn, as do those to the channels of a pixel:
 *
 *     y[p] = 0
 *     y[2 * p] = a[p]
 *     y[2 * p + 1] = b[p]             ->   y[2 * p + q] = where(q == 0, a[p], b[p])
 *
 * A store to all but a thin frame takes in what was there:
 *
 *     y[i] = x[i]
 *     y[i in 1..N] = x[i] - x[i - 1]  ->   y[i] = where(i >= 1, x[i] - x[i - 1], x[i]) */
#include "transform/stencils.h"

enum { MOST_TURNS = 8, MOST_STORES = 16, MOST_SEARCHED = 32, FRAME_SHARE = 8 };

/* A target whose subscripts are `bases` plus the digits of `number`, in the radices `periods`. */
typedef struct Turn {
    SizeList bases, periods;
    int number, count;
} Turn;

static int period_of(Ir *ir, const Expr *target, int d) {
    const Size *subscript = target->sizes.items[d], *extent = target->buffer->shape.items[d];
    if (size_is_constant(subscript) && d == target->sizes.count - 1)
        return guard_at_most(ir, extent, MOST_TURNS) ? (int)guard_value(ir, extent) : 1;
    if (subscript->indices.count != 1) return 1;
    const Size *step = size_stride(ir, subscript, subscript->indices.items[0]);
    return step && size_is_constant(step) && step->hint > 1 && step->hint <= MOST_TURNS
               ? (int)step->hint
               : 1;
}

static int64_t literal_term(const Size *size) {
    EACH(term, size->terms)
        if (!term->factors.count) return term->coefficient;
    return 0;
}

static bool reads(Ir *ir, const Stage *stage, const Buffer *buffer) {
    ExprList loads = stage_loads(ir, stage);
    EACH(load, loads)
        if (memory_of((*load)->buffer) == buffer) return true;
    return false;
}

/* Its count is 0 for a stage that takes no turn. */
static Turn turn_of(Ir *ir, const Stage *stage) {
    const Expr *target = stage->target;
    if (!target || !stage->domain.count || stage->condition || target->kind != EXPR_LOAD ||
        target->inside || period_of(ir, target, target->sizes.count - 1) < 2 ||
        stage_reduction(ir, stage) || reads(ir, stage, target->buffer) || stage_barrier(ir, stage))
        return (Turn){0};
    Turn turn = {.count = 1};
    for (int d = 0; d < target->sizes.count && turn.count <= MOST_STORES; d++) {
        int period = period_of(ir, target, d);
        int digit = (int)floor_modulo(literal_term(target->sizes.items[d]), period);
        PUSH(ir->context, turn.bases, size_offset(ir, target->sizes.items[d], -digit));
        PUSH(ir->context, turn.periods, size_constant(ir, period));
        turn.number = turn.number * period + digit;
        turn.count *= period;
    }
    return turn.count <= MOST_STORES ? turn : (Turn){0};
}

static bool has_same_points(Ir *ir, SizeList left, SizeList right) {
    bool same = left.count == right.count;
    for (int i = 0; same && i < left.count; i++)
        same = proved_equal(ir, index_extent(left.items[i]), index_extent(right.items[i]));
    return same;
}

/* Whether each subscript counts through its dimension in mixed radix, as 2 * p + q does. */
static bool covers_in_turns(Ir *ir, const Stage *stage) {
    const Expr *target = stage->target;
    if (!target || stage->condition || target->kind != EXPR_LOAD || target->inside) return false;
    int used = 0;
    for (int d = 0; d < target->sizes.count; d++) {
        const Size *rest = target->sizes.items[d], *reach = size_constant(ir, 1);
        for (bool grows = true; grows;) {
            grows = false;
            SizeList indices = rest->indices;
            EACH(index, indices) {
                const Size *step = size_stride(ir, rest, *index);
                if (!step || !list_contains(stage->domain, *index) ||
                    !proved_equal(ir, step, reach))
                    continue;
                rest = size_sub(ir, rest, size_mul(ir, step, *index));
                reach = size_mul(ir, reach, index_extent(*index));
                grows = true;
                used++;
            }
        }
        if (!size_is(rest, 0) || !proved_equal(ir, reach, target->buffer->shape.items[d]))
            return false;
    }
    return used == target->indices.count;
}

/* The position of the last stage to touch the buffer, if that fills it with a constant or a copy of
 * something that has not changed since; else -1. */
static int find_fill(Ir *ir, StageList stages, int before, const Buffer *buffer) {
    AccessList between = {0};
    for (int i = before - 1; i >= 0 && i >= before - MOST_SEARCHED; i--) {
        const Stage *stage = &stages.items[i];
        if (stage->target && stage_buffer(stage) == buffer) {
            bool is_fill = stage_covers(ir, stage) && !reads(ir, stage, buffer) &&
                           (stage->value->kind == EXPR_CONSTANT || is_plain_load(ir, stage->value));
            return is_fill && !stage_barrier(ir, stage) &&
                           !find_conflict(level_accesses(ir, ONE(StageList, stage)), between)
                       ? i
                       : -1;
        }
        StagePointers leaves = stage_leaves(ir->context, ONE(StageList, stage));
        EACH(leaf, leaves) add_accesses(ir, *leaf, &between);
    }
    return -1;
}

/* The stores that take turns with the first one, by their numbers. */
typedef struct Round {
    Turn turn;
    const Expr *values[MOST_STORES];
    LIST(int) positions;
} Round;

/* They will all stand in the place of the last, so the stages between must not depend on them. */
static Round find_round(Ir *ir, StageList stages, int position) {
    const Stage *first = &stages.items[position];
    Round round = {turn_of(ir, first)};
    AccessList accesses = {0};
    for (int i = position; round.positions.count < round.turn.count && i < stages.count &&
                           i < position + MOST_SEARCHED;
         i++) {
        Stage stage = stages.items[i];
        if (!stage.target || stage_barrier(ir, &stage)) break;
        Turn turn = {0};
        if (stage_buffer(&stage) == stage_buffer(first) &&
            has_same_points(ir, stage.domain, first->domain)) {
            stage_rename(ir, &stage, (Renaming){stage.domain, first->domain});
            turn = turn_of(ir, &stage);
        }
        if (turn.count && list_equals(turn.bases, round.turn.bases) && !round.values[turn.number]) {
            round.values[turn.number] = stage.value;
            PUSH(ir->context, round.positions, i);
            add_accesses(ir, &stage, &accesses);
        } else if (find_conflict(accesses, level_accesses(ir, ONE(StageList, &stage)))) {
            break;
        }
    }
    return round;
}

/* Turns that no store takes get the `fill`. */
static Stage join_round(Ir *ir, const Stage *first, const Round *round, const Expr *fill) {
    SizeList digits = {0}, subscripts = {0};
    for (int d = 0; d < round->turn.bases.count; d++) {
        const Size *period = round->turn.periods.items[d], *digit = size_constant(ir, 0);
        if (period->hint > 1) PUSH(ir->context, digits, digit = size_index(ir, "turn", period));
        PUSH(ir->context, subscripts, size_add(ir, round->turn.bases.items[d], digit));
    }
    const Expr *number = expr_size(ir, OW_I64, flat_position(ir, digits)), *value = fill;
    for (int i = round->turn.count - 1; i >= 0; i--) {
        const Expr *is_now = expr_apply(ir, OP_EQUAL, number, expr_constant(ir, OW_I64, (Bits)i));
        if (round->values[i])
            value = value ? expr_select(ir, is_now, round->values[i], value) : round->values[i];
    }
    return (Stage){list_join(ir->context, first->domain, digits),
                   expr_load(ir, first->target->buffer, subscripts, NULL), value};
}

/* Returns the position of the stage to go on with. */
static int join_turns(Ir *ir, StageList *stages, int position, int fill) {
    Stage first = stages->items[position], joined = first;
    Round round = find_round(ir, *stages, position);
    bool is_full = round.turn.count && round.positions.count == round.turn.count;
    bool has_fill = fill >= 0 && stages->items[fill].value->kind == EXPR_CONSTANT;
    bool joins = is_full || (round.turn.count && has_fill);
    if (joins) joined = join_round(ir, &first, &round, is_full ? NULL : stages->items[fill].value);
    bool drops_fill =
        fill >= 0 && !reads(ir, &joined, stage_buffer(&joined)) && covers_in_turns(ir, &joined);
    int removed = 0;
    if (joins && (is_full || drops_fill)) {
        stages->items[round.positions.items[round.positions.count - 1]] = joined;
        for (; removed < round.positions.count - 1; removed++)
            remove_stage(stages, round.positions.items[removed] - removed);
    }
    if (drops_fill) remove_stage(stages, fill);
    return position - drops_fill + !removed;
}

/* ---- Frames ---- */

static const Expr *add_guard(Ir *ir, const Expr *node, void *state) {
    const Size *inside = *(const Size **)state;
    if (!node->buffer || !node->indices.count) return node;
    if (node->inside) inside = size_atom(ir, SIZE_MINIMUM, node->inside, inside);
    return expr_load(ir, node->buffer, node->sizes, inside);
}

/* Whether each subscript is an index of its own and an offset, and little is left out. */
static bool leaves_a_frame(Ir *ir, const Stage *stage) {
    const Expr *target = stage->target;
    if (stage->condition || target->kind != EXPR_LOAD || target->inside ||
        stage->domain.count != target->sizes.count || stage_reduction(ir, stage) ||
        reads(ir, stage, target->buffer) || stage_barrier(ir, stage))
        return false;
    for (int d = 0; d < target->sizes.count; d++) {
        const Size *subscript = target->sizes.items[d];
        if (subscript->indices.count != 1) return false;
        const Size *index = subscript->indices.items[0];
        if (size_varies(size_sub(ir, subscript, index)) ||
            !likely_holds(ir, size_scale(ir, target->buffer->shape.items[d], FRAME_SHARE - 1),
                          IS_AT_MOST, size_scale(ir, index_extent(index), FRAME_SHARE)))
            return false;
    }
    return !stage_covers(ir, stage);
}

/* A stand-in for the guard keeps it from being renamed. */
static Stage with_frame(Ir *ir, const Stage *stage, Stage fill) {
    const Size *guard = size_index(ir, "guard", size_constant(ir, 1)), *inside = NULL;
    const Expr *is_inside = expr_constant(ir, OW_BOOL, 1), *zero = expr_constant(ir, OW_I64, 0);
    Renaming moved = {0};
    for (int d = 0; d < stage->target->sizes.count; d++) {
        const Size *subscript = stage->target->sizes.items[d], *index = subscript->indices.items[0];
        const Size *own = size_sub(ir, fill.target->sizes.items[d], size_sub(ir, subscript, index));
        const Size *rooms[] = {own, size_offset(ir, size_sub(ir, index_extent(index), own), -1)};
        for (int end = 0; end < COUNT_OF(rooms); end++) {
            if (guard_nonnegative(ir, rooms[end])) continue;
            inside = inside ? size_atom(ir, SIZE_MINIMUM, inside, rooms[end]) : rooms[end];
            is_inside =
                expr_apply(ir, OP_AND, is_inside,
                           expr_apply(ir, OP_AT_MOST, zero, expr_size(ir, OW_I64, rooms[end])));
        }
        PUSH(ir->context, moved.from, index);
        PUSH(ir->context, moved.to, own);
    }
    const Expr *value = inside ? expr_rewrite(ir, stage->value, add_guard, &guard) : stage->value;
    PUSH(ir->context, moved.from, guard);
    PUSH(ir->context, moved.to, inside);
    fill.value = expr_select(ir, is_inside, expr_rename(ir, value, moved), fill.value);
    return fill;
}

void join_partial_stores(Program *program) {
    Ir *ir = program->ir;
    StageList *stages = &program->stages;
    for (int i = 0; i < stages->count;) {
        Stage *stage = &stages->items[i];
        if (!stage->target || stage->failure || stage_covers(ir, stage)) {
            i++;
            continue;
        }
        int fill = find_fill(ir, *stages, i, stage_buffer(stage));
        if (fill >= 0 && !program->tile_rules.count && leaves_a_frame(ir, stage)) {
            *stage = with_frame(ir, stage, stages->items[fill]);
            remove_stage(stages, fill);
        } else {
            i = join_turns(ir, stages, i, fill);
        }
    }
}
