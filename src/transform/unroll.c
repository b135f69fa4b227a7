/* Unrolls a map over the choices that expr_choice() has marked in it. The selections then fold, and
 * the formulas of one tile share their loads and common terms in registers.
 *
 *     sweep(p) {                                      sweep(t) {
 *         y[p] = where(p % 2 == 0,                        y[2 * t] = a[t] + b[t]
 *                      a[p / 2] + b[p / 2],     ->        if 2 * t + 1 < P:
 *                      a[p / 2] - b[p / 2]) }                 y[2 * t + 1] = a[t] - b[t] } */
#include "transform/dependence.h"

/* The choice is index / step % ways, so the index is (tile * ways + choice) * step + phase. The new
 * index is tile * step + phase. */
typedef struct Unrolling {
    const Size *index, *position;
    Renaming parts; /* of the atoms that are the choice, the tile and the phase */
} Unrolling;

static const Size *replace_part(Ir *ir, const Size *atom, void *state) {
    (void)ir;
    const Renaming *parts = state;
    int position = list_position(parts->from, atom);
    return position < 0 ? atom : parts->to.items[position];
}

static const Size *at_choice(Ir *ir, const Size *size, const Expr *user, void *state) {
    (void)user;
    Unrolling *unrolling = state;
    return size_substitute(ir, size_rewrite(ir, size, replace_part, &unrolling->parts),
                           unrolling->index, unrolling->position);
}

/* Where the last tile hangs over the end, loads repeat the last point and stores are skipped. */
static void move_to_choice(Ir *ir, StagePointers stages, Unrolling unrolling) {
    const Size *extent = index_extent(unrolling.index), *position = unrolling.position;
    Unrolling clamped = unrolling;
    clamped.position = size_min(ir, position, size_offset(ir, extent, -1));
    ExprPointers loading = {0}, storing = {0};
    EACH(stage, stages) {
        ExprPointers *target = (*stage)->target->kind == EXPR_PICK ? &loading : &storing;
        PUSH(ir->context, *target, &(*stage)->target);
        PUSH(ir->context, loading, &(*stage)->value);
        PUSH(ir->context, loading, &(*stage)->condition);
    }
    exprs_change_sizes(ir, storing, at_choice, &unrolling);
    exprs_change_sizes(ir, loading, at_choice, &clamped);
    if (clamped.position == position) return;
    const Expr *is_inside =
        expr_apply(ir, OP_LESS, expr_size(ir, OW_I64, position), expr_size(ir, OW_I64, extent));
    EACH(stage, stages) {
        const Expr *own = (*stage)->condition;
        (*stage)->condition = own ? expr_apply(ir, OP_AND, own, is_inside) : is_inside;
    }
}

static void unroll_choice(Ir *ir, Sweep *sweep, const Expr *node) {
    const Size *choice = node->sizes.items[0], *index = choice->indices.items[0];
    const Size *quotient = choice->kind == SIZE_MOD ? choice->left : choice;
    const Size *step = quotient->kind == SIZE_DIV ? quotient->right : size_constant(ir, 1);
    const Size *period = size_scale(ir, step, (int64_t)node->bits), *extent = index_extent(index);
    const Size *count = size_mul(ir, size_ceil_div(ir, extent, period), step);
    const Size *number = size_constant(ir, 0);
    if (size_is(count, 1)) {
        sweep->kept = list_without(ir->context, sweep->kept, ONE(SizeList, &index));
    } else {
        number = size_index(ir, index->name, count);
        sweep->kept =
            rename_all(ir, sweep->kept, (Renaming){ONE(SizeList, &index), ONE(SizeList, &number)});
    }
    const Size *tile = size_div(ir, number, step),
               *phase = size_sub(ir, number, size_mul(ir, tile, step));
    StageList stages = {0};
    for (int i = 0; i < (int)node->bits; i++) {
        const Size *start = size_scale(ir, step, i);
        if (always_at_most(ir, extent, start)) break;
        const Size *from[] = {choice, size_div(ir, index, period), size_mod(ir, index, step)};
        const Size *to[] = {size_constant(ir, i), tile, phase};
        Unrolling unrolling = {index,
                               size_add(ir, size_mul(ir, tile, period), size_add(ir, start, phase)),
                               {{from, COUNT_OF(from)}, {to, COUNT_OF(to)}}};
        int count_before = stages.count;
        EACH(stage, sweep->outer) PUSH(ir->context, stages, *stage);
        StageList added = {stages.items + count_before, sweep->outer.count};
        move_to_choice(ir, stage_leaves(ir->context, added), unrolling);
    }
    sweep->outer = stages;
}

static void put_lanes_last(Ir *ir, Sweep *sweep, const Expr *place) {
    SizeList kept = sweep->kept;
    EACH(index, kept) {
        const Size *stride = size_stride(ir, load_offset(ir, place), *index);
        if (stride && size_is(stride, type_size(place->type)))
            sweep->kept =
                list_join(ir->context, list_without(ir->context, kept, ONE(SizeList, index)),
                          ONE(SizeList, index));
    }
}

static const Expr *choice_in(Ir *ir, const Sweep *sweep) {
    ExprList nodes = {0};
    EACH(stage, sweep->outer) expr_collect(ir, stage->value, &nodes);
    return find_choice(nodes);
}

void unroll_choices(Ir *ir, SweepList sweeps) {
    EACH(sweep, sweeps) {
        if (sweep->reduced.count || !choice_in(ir, sweep)) continue;
        put_lanes_last(ir, sweep, without_picks(sweep->outer.items[0].target));
        for (const Expr *choice; (choice = choice_in(ir, sweep));) unroll_choice(ir, sweep, choice);
    }
}
