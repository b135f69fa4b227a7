#include "transform/dependence.h"

static bool stays_in_range(Ir *ir, const Expr *place) {
    for (int d = 0; d < place->sizes.count; d++) {
        const Size *subscript = place->sizes.items[d];
        const Size *lowest = size_is_affine(ir, subscript) ? size_lowest(ir, subscript) : NULL;
        const Size *highest = lowest ? size_highest(ir, subscript) : NULL;
        if (!highest || !size_fits(ir, lowest) || !size_fits(ir, highest) ||
            !stays_at_least(ir, lowest, 0) ||
            !size_allows(ir, highest, IS_LESS, place->buffer->shape.items[d]))
            return false;
    }
    return true;
}

/* A store that may touch its element either way can choose between two values instead. */
static void blend(Ir *ir, Stage *store) {
    if (!store->condition || store->target->kind == EXPR_PICK || store->target->inside ||
        !stays_in_range(ir, store->target))
        return;
    store->value = expr_select(ir, store->condition, store->value, store->target);
    store->condition = NULL;
}

static Sweep sweep_of(Ir *ir, Stage stage) {
    Sweep sweep = {stage.domain};
    if (!stage.target) {
        sweep.body = make_sweeps(ir, stage.body);
        return sweep;
    }
    const Expr *reduction = stage_reduction(ir, &stage);
    if (reduction) {
        const Expr *accumulator = expr_accumulator(ir, reduction->op, reduction->type);
        sweep.reduced = reduction->sizes;
        sweep.product = (ProductKind)reduction->bits;
        PUSH(ir->context, sweep.inner,
             (Stage){.target = accumulator, .value = reduction->operands[0]});
        stage.value = expr_replace(ir, stage.value, reduction, accumulator);
    }
    if (!stage.failure) blend(ir, &stage);
    PUSH(ir->context, sweep.outer, stage);
    return sweep;
}

static bool take_check(Ir *ir, Sweep *sweep, AccessList accesses, Stage check) {
    SizeList indices = list_join(ir->context, sweep->kept, sweep->reduced);
    Renaming renaming = match_indices(ir, accesses, indices,
                                      level_accesses(ir, ONE(StageList, &check)), check.domain);
    if (sweep->body.count || sweep->product || renaming.from.count < check.domain.count ||
        sweep_phase(sweep) != stage_buffer(&check)->phase)
        return false;
    stage_rename(ir, &check, renaming);
    StageList *level =
        list_without(ir->context, check.domain, sweep->kept).count ? &sweep->inner : &sweep->outer;
    PUSH(ir->context, *level, check);
    return true;
}

/* Returns the checks that can wait longer. Those that can neither wait nor ride get own sweeps. */
static StageList place_checks(Ir *ir, StageList checks, Sweep *next, SweepList *sweeps) {
    StageList waiting = {0};
    AccessList accesses = sweep_accesses(ir, ONE(SweepList, next));
    bool may_wait = checks.count < MOST_SKIPPED &&
                    sweep_phase(next) == stage_buffer(checks.items)->phase &&
                    !sweep_barrier(ir, ONE(SweepList, next));
    EACH(check, checks) {
        bool may_pass = !find_conflict(level_accesses(ir, ONE(StageList, check)), accesses);
        if (may_pass && take_check(ir, next, accesses, *check)) continue;
        if (may_pass && may_wait)
            PUSH(ir->context, waiting, *check);
        else
            PUSH(ir->context, *sweeps, sweep_of(ir, *check));
    }
    return waiting;
}

SweepList make_sweeps(Ir *ir, StageList stages) {
    SweepList sweeps = {0};
    StageList checks = {0};
    EACH(stage, stages) {
        if (stage->failure && !stage_barrier(ir, stage)) {
            PUSH(ir->context, checks, *stage);
            continue;
        }
        Sweep sweep = sweep_of(ir, *stage);
        if (checks.count) checks = place_checks(ir, checks, &sweep, &sweeps);
        PUSH(ir->context, sweeps, sweep);
    }
    EACH(check, checks) PUSH(ir->context, sweeps, sweep_of(ir, *check));
    return sweeps;
}
