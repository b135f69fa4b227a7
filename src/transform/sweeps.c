/* Makes a sweep of each stage, and fuses sweeps over the same points, so that they read their
 * inputs once and pass values in registers.
 *
 *     s[n] = sum(c: x[n, c])                  sweep(n) { reduce(c) { a += x[n, c]
 *     q[n] = sum(c: x[n, c] * x[n, c])   ->                          b += x[n, c] * x[n, c] }
 *                                                        s[n] = a; q[n] = b } */
#include "transform/dependence.h"

bool stays_in_range(Ir *ir, const Expr *place) {
    for (int d = 0; d < place->sizes.count; d++) {
        const Size *subscript = place->sizes.items[d];
        const Size *lowest = size_is_affine(ir, subscript) ? size_lowest(ir, subscript) : NULL;
        const Size *highest = lowest ? size_highest(ir, subscript) : NULL;
        if (!highest || !guard_fits(ir, lowest) || !guard_fits(ir, highest) ||
            !proved_at_least(ir, lowest, 0) ||
            !proved_holds(ir, highest, IS_LESS, place->buffer->shape.items[d]))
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
             (Stage){.target = accumulator,
                     .value = reduction->operands[0],
                     .condition = reduction->operands[1]});
        stage.value = expr_replace(ir, stage.value, reduction, accumulator);
    }
    if (!stage.failure && !stage.is_rare) blend(ir, &stage);
    PUSH(ir->context, sweep.outer, stage);
    return sweep;
}

static bool take_check(Ir *ir, Sweep *sweep, AccessList accesses, Stage check) {
    SizeList indices = list_join(ir->context, sweep->kept, sweep->reduced);
    Renaming renaming = match_indices(ir, accesses, indices,
                                      level_accesses(ir, ONE(StageList, &check)), check.domain);
    if (sweep->body.count || sweep->product || tile_accesses(ir, accesses, true).count ||
        renaming.from.count < check.domain.count ||
        sweep_phase(sweep) != stage_buffer(&check)->phase)
        return false;
    stage_rename(ir, &check, renaming);
    StageList *level =
        list_without(ir->context, check.domain, sweep->kept).count ? &sweep->inner : &sweep->outer;
    PUSH(ir->context, *level, check);
    return true;
}

/* Returns the checks that can wait longer. The others join `next`, or get their own sweeps. */
static StageList place_checks(Ir *ir, StageList checks, Sweep *next, SweepList *sweeps) {
    StageList waiting = {0};
    AccessList accesses = sweep_accesses(ir, ONE(SweepList, next));
    bool may_wait = checks.count < MOST_SKIPPED &&
                    sweep_phase(next) == stage_buffer(checks.items)->phase &&
                    !sweep_barrier(ir, ONE(SweepList, next)) &&
                    !has_voting_loop(ir->context, ONE(SweepList, next));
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
        if (stage->failure && !stage_vote(stage) && !stage_barrier(ir, stage)) {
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

/* ---- Merging sweeps ---- */

enum { MOST_NODES = 250 };

static bool same_set(Ir *ir, SizeList left, SizeList right) {
    return left.count == right.count && !list_without(ir->context, left, right).count;
}

/* Makes a sweep without a reduction the inner level of one that is shaped like `model`. */
static void sink(Sweep *map, const Sweep *model) {
    *map = (Sweep){model->kept, model->reduced, .inner = map->outer};
}

/* Gives both the same kept and reduced indices, if they can have them. */
static bool align(Ir *ir, Sweep *first, Sweep *second) {
    SizeList all_first = list_join(ir->context, first->kept, first->reduced);
    SizeList all_second = list_join(ir->context, second->kept, second->reduced);
    if (!same_set(ir, all_first, all_second))
        return !second->reduced.count && same_set(ir, first->kept, second->kept);
    if (first->reduced.count && !second->reduced.count) sink(second, first);
    if (second->reduced.count && !first->reduced.count) sink(first, second);
    return same_set(ir, first->kept, second->kept);
}

static bool is_plain(const Access *access) {
    return !access->is_conditional && !access->place->inside && !expr_is_picked(access->place);
}

/* Whether each point meets the other level's accesses only at its own element. */
static bool meet_in_place(AccessList earlier, AccessList later) {
    EACH(second, later) {
        EACH(first, earlier) {
            if (!(first->writes || second->writes) || !same_memory(*first, *second)) continue;
            if (!is_plain(first) || !is_plain(second) ||
                !list_equals(first->place->sizes, second->place->sizes))
                return false;
        }
    }
    return true;
}

static bool may_merge(Ir *ir, const Sweep *first, const Sweep *second) {
    AccessList inner[] = {level_accesses(ir, first->inner), level_accesses(ir, second->inner)};
    AccessList outer[] = {level_accesses(ir, first->outer), level_accesses(ir, second->outer)};
    return meet_in_place(inner[0], inner[1]) && meet_in_place(outer[0], outer[1]) &&
           !find_conflict(inner[0], outer[1]) && !find_conflict(outer[0], inner[1]);
}

/* Vectors could follow only one of two large operands that lie crosswise. */
static bool lie_alike(Ir *ir, const Sweep *first, const Sweep *second) {
    if (!first->inner.count != !second->inner.count || has_sort(ir, ONE(SweepList, first)))
        return true;
    const Size *fastest[] = {fastest_index(ir, first, (SizeList){0}),
                             fastest_index(ir, second, (SizeList){0})};
    return !fastest[0] || !fastest[1] || fastest[0] == fastest[1];
}

static const Expr *forward(Ir *ir, const Expr *node, void *level) {
    (void)ir;
    EACH(stage, *(StageList *)level)
        if (node->buffer && stage->target == node) return stage->value;
    return node;
}

/* The later stages take the earlier ones' values, and a later store replaces an earlier one. */
static StageList join_levels(Ir *ir, StageList earlier, StageList later) {
    StageList joined = {0};
    EACH(stage, earlier) {
        bool is_replaced = false;
        EACH(other, later) is_replaced |= other->target == stage->target;
        if (!is_replaced) PUSH(ir->context, joined, *stage);
    }
    EACH(stage, later) {
        stage_rewrite(ir, stage, forward, &earlier);
        PUSH(ir->context, joined, *stage);
    }
    return joined;
}

/* On a processor, a product's vectors run along its columns. If a model's result has the rows
 * innermost, as an image has after a convolution, a map that transposes stores it much faster.
 * And with few columns, a costly map is better off with full vectors of its own. */
static bool would_scatter(Ir *ir, const Sweep *product, const Sweep *map) {
    enum { MANY_COLUMNS = 8, MANY_ROWS = 64, LIGHT_COST = 12 };
    const Expr *left = sweep_factor(product, 0), *right = sweep_factor(product, 1);
    SizeList rows = list_without(ir->context, product->kept, right->indices);
    SizeList columns = list_without(ir->context, product->kept, rows);
    if (product->product == PRODUCT_BY_COLUMNS)
        columns = list_without(ir->context, columns, left->indices);
    if (!ir->is_general || !likely_at_least(ir, count_points(ir, rows), MANY_ROWS)) return false;
    if (!likely_at_least(ir, count_points(ir, columns), MANY_COLUMNS)) {
        ExprList nodes = stage_nodes(ir, map->outer.items);
        int cost = 0;
        EACH(node, nodes) cost += expr_cost(*node);
        return cost > LIGHT_COST;
    }
    EACH(stage, map->outer) {
        const Expr *place = stage->target;
        if (place->kind != EXPR_LOAD || place->buffer->kind != BUFFER_OPERAND) continue;
        EACH(row, rows) {
            const Size *stride = size_stride(ir, load_offset(ir, place), *row);
            if (stride && size_is(stride, type_size(place->type)) &&
                likely_at_least(ir, index_extent(*row), MANY_COLUMNS))
                return true;
        }
    }
    return false;
}

static bool merge_into(Ir *ir, Sweep *target, const Sweep *newcomer, bool is_for_processor) {
    SweepList both[] = {ONE(SweepList, target), ONE(SweepList, newcomer)};
    if (target->body.count || newcomer->body.count || newcomer->product ||
        sweep_phase(target) != sweep_phase(newcomer) || transposes_factor(target) ||
        transposes_factor(newcomer) ||
        count_nodes(ir, both[0]) + count_nodes(ir, both[1]) > MOST_NODES)
        return false;
    AccessList earlier = sweep_accesses(ir, both[0]);
    AccessList later = sweep_accesses(ir, both[1]);
    if (!find_common(earlier, later)) return false;
    /* A sort takes in only maps. */
    if ((has_sort(ir, both[0]) || target->reduced.count) && has_sort(ir, both[1])) return false;
    if (has_sort(ir, both[0]) && newcomer->reduced.count) return false;
    /* What follows such sums gets vectors only in a sweep of its own. */
    if (is_for_processor && has_short_dots(ir, target)) return false;
    /* Only a map can be unrolled over tiles. */
    if ((target->reduced.count || newcomer->reduced.count) &&
        (sweep_has_tiles(ir, target) || sweep_has_tiles(ir, newcomer)))
        return false;
    Sweep first = *target;
    Sweep second = sweep_copy(ir->context, newcomer);
    SizeList own = list_join(ir->context, second.kept, second.reduced);
    Renaming renaming =
        match_indices(ir, earlier, list_join(ir->context, first.kept, first.reduced), later, own);
    if (renaming.from.count < own.count) return false;
    sweep_rename(ir, &second, renaming);
    if (first.product && (second.reduced.count || !same_set(ir, first.kept, second.kept)))
        return false;
    if (first.product && is_for_processor && would_scatter(ir, &first, &second)) return false;
    if (!align(ir, &first, &second) || !may_merge(ir, &first, &second) ||
        !lie_alike(ir, &first, &second))
        return false;
    *target = (Sweep){first.kept, first.reduced, join_levels(ir, first.inner, second.inner),
                      join_levels(ir, first.outer, second.outer), .product = first.product};
    return true;
}

static bool merge_into_earlier(Ir *ir, SweepList earlier, const Sweep *sweep,
                               bool is_for_processor) {
    AccessList accesses = sweep_accesses(ir, ONE(SweepList, sweep));
    for (int i = earlier.count - 1; i >= 0 && i >= earlier.count - MOST_SKIPPED; i--) {
        SweepList partner = ONE(SweepList, &earlier.items[i]);
        if (sweep_barrier(ir, partner)) break;
        if (merge_into(ir, partner.items, sweep, is_for_processor)) return true;
        if (find_conflict(sweep_accesses(ir, partner), accesses)) break;
    }
    return false;
}

static SweepList merge_all(Ir *ir, SweepList sweeps, bool is_for_processor) {
    SweepList merged = {0};
    EACH(sweep, sweeps) {
        sweep->body = merge_all(ir, sweep->body, is_for_processor);
        if (!merge_into_earlier(ir, merged, sweep, is_for_processor))
            PUSH(ir->context, merged, *sweep);
    }
    return merged;
}

/* A sweep keeps its last stage, so that none is left empty. */
static void drop_unread_stores(StageList *level, const bool *is_needed, int least) {
    int count = 0;
    for (int i = 0; i < level->count; i++) {
        const Stage *stage = &level->items[i];
        if (!stage_stores(stage) || is_needed[stage_buffer(stage)->slot] ||
            count + level->count - i <= least)
            level->items[count++] = *stage;
    }
    level->count = count;
}

SweepList merge_sweeps(const Program *program, SweepList sweeps, const Target *target) {
    Ir *ir = program->ir;
    sweeps = merge_all(ir, sweeps, !is_gpu(target));
    bool *is_needed = NEW_ARRAY(ir->context, bool, program->buffers.count);
    AccessList accesses = sweep_accesses(ir, sweeps);
    EACH(access, accesses) {
        const Buffer *buffer = access->place->buffer;
        is_needed[buffer->slot] |= !access->writes || buffer->kind == BUFFER_OPERAND;
    }
    EACH(rule, program->tile_rules) is_needed[rule->buffer->slot] = true;
    SweepPointers leaves = sweep_leaves(ir->context, sweeps);
    EACH(leaf, leaves) {
        drop_unread_stores(&(*leaf)->inner, is_needed, 0);
        drop_unread_stores(&(*leaf)->outer, is_needed, 1);
    }
    return sweeps;
}
