/* Fuses a reduction down the columns with a group of sweeps along the rows, as in the backward pass
 * of a normalisation. A CPU then takes each tile of rows into the columns' sums while it is in the
 * cache, so the input comes from memory once.
 *
 *     group(n) { t[n] = sum(c: a[n, c] * x[c]) }         group(n) { t[n] = sum(c: a[n, c] * x[c])
 *     group(c) { y[c] = sum(n: a[n, c] * t[n]) }    ->              y[c] += a[n, c] * t[n] }
 *
 * Products down the columns join a group with products likewise, if that spares storing a factor.
 * So attention's backward pass sums the gradients of keys and values, and stores no scores. */
#include "transform/column_sums.h"

enum {
    FEWEST_ROWS = 256, /* for several chunks, which are the tasks */
    SHORTEST_ROW = 32,
    BYTES_FOR_A_COLUMN = 32, /* of the second cache: a few rows of a few tensors */
    MOST_NODES = 600,
    ENOUGH_TASKS = 8,
    NARROWEST_PRODUCT = 2,
    WIDEST_PRODUCT = 256 /* beyond it, a product is tiled better alone than a few rows at a time */
};

static bool is_plain(Ir *ir, const Group *group) {
    EACH(sweep, group->sweeps)
        if (sweep->body.count || sweep->product || sweep_has_tiles(ir, sweep) ||
            thin_rows(ir, sweep).count)
            return false;
    return !group->chain && !has_sort(ir, group->sweeps) && !sweep_barrier(ir, group->sweeps);
}

static bool runs_along_rows(Ir *ir, const Group *group) {
    EACH(sweep, group->sweeps)
        if (reduces_rows(sweep, group->shared) ||
            list_contains(group->shared, fastest_index(ir, sweep, group->shared)))
            return false;
    return group->shared.count > 0;
}

static bool runs_down_columns(Ir *ir, const Sweep *sweep) {
    EACH(stage, sweep->inner)
        if (stage->condition || stage->target->kind == EXPR_PICK) return false;
    return sweep->kept.count == 1 && fastest_index(ir, sweep, (SizeList){0}) == *sweep->kept.items;
}

/* Whether the sums read a matrix that the rows have just touched, and that outgrows the cache. */
static bool spares_traffic(Ir *ir, const Group *rows, const Sweep *sums, const Target *target) {
    AccessList earlier = sweep_accesses(ir, rows->sweeps), later = level_accesses(ir, sums->inner);
    SizeList all = list_join(ir->context, sums->kept, sums->reduced);
    const Size *columns = count_points(ir, sums->kept);
    int64_t cache_bytes = target->second_cache_bytes;
    EACH(access, later)
        if (!list_without(ir->context, all, access->place->indices).count &&
            find_common(earlier, ONE(AccessList, access)))
            return likely_at_least(ir, count_points(ir, all),
                                   cache_bytes / type_size(access->place->type)) &&
                   likely_at_least(ir, count_points(ir, sums->reduced), FEWEST_ROWS) &&
                   likely_at_least(ir, columns, SHORTEST_ROW) &&
                   likely_at_most(ir, columns, cache_bytes / BYTES_FOR_A_COLUMN);
    return false;
}

/* The rows stay independent, and what is made of any sums can wait for the last of them. */
static bool may_share_rows(Ir *ir, const Group *rows, const Sweep *sums) {
    AccessList in_tiles = level_accesses(ir, sums->inner), after = {0};
    EACH(sweep, rows->sweeps) {
        EACH(stage, sweep->inner) add_accesses(ir, stage, &in_tiles);
        EACH(stage, sweep->outer)
            add_accesses(ir, stage, reduces_rows(sweep, rows->shared) ? &after : &in_tiles);
    }
    EACH(index, rows->shared)
        if (find_carrier(ir, in_tiles, *index, rows->loops)) return false;
    AccessList results = level_accesses(ir, sums->outer);
    return !find_conflict(in_tiles, results) && !find_conflict(in_tiles, after) &&
           !find_conflict(after, results);
}

/* The stores among the sums become a map, which can align and stream them. It comes last, as a
 * level reads the memory as it was. */
static SweepList with_sums(Context *context, SweepList sweeps, Sweep sums) {
    Sweep map = {list_join(context, sums.reduced, sums.kept)};
    StageList level = sums.inner;
    sums.inner = (StageList){0};
    EACH(stage, level)
        PUSH(context, *(stage_accumulates(stage) ? &sums.inner : &map.outer), *stage);
    sweeps.capacity = 0;
    PUSH(context, sweeps, sums);
    if (map.outer.count) PUSH(context, sweeps, map);
    return sweeps;
}

static bool take_sums(Ir *ir, Group *rows, const Group *columns, const Target *target) {
    const Sweep *lone = columns->sweeps.items;
    if (columns->sweeps.count > 1 || !lone->reduced.count ||
        lone->reduced.count != rows->shared.count || !list_equals(rows->loops, columns->loops) ||
        count_nodes(ir, rows->sweeps) + count_nodes(ir, columns->sweeps) > MOST_NODES)
        return false;
    Renaming renaming = match_indices(ir, sweep_accesses(ir, rows->sweeps), rows->shared,
                                      sweep_accesses(ir, columns->sweeps), lone->reduced);
    if (renaming.from.count < lone->reduced.count || list_contains(rows->shared, *lone->kept.items))
        return false;
    Sweep sums = sweep_copy(ir->context, lone);
    sweep_rename(ir, &sums, renaming);
    if (!is_plain(ir, rows) || !is_plain(ir, columns) || !may_share_rows(ir, rows, &sums) ||
        !runs_down_columns(ir, &sums) || !runs_along_rows(ir, rows) ||
        !spares_traffic(ir, rows, &sums, target))
        return false;
    rows->sweeps = with_sums(ir->context, rows->sweeps, sums);
    return true;
}

/* The sums may also come first, if neither needs the other. */
static bool join(Ir *ir, Group *first, Group second, const Target *target) {
    if (second.sweeps.items->kept.count == 1 && take_sums(ir, first, &second, target)) return true;
    if (first->sweeps.items->kept.count != 1 ||
        find_conflict(sweep_accesses(ir, first->sweeps), sweep_accesses(ir, second.sweeps)) ||
        !take_sums(ir, &second, first, target))
        return false;
    second.refusal = first->refusal;
    *first = second;
    return true;
}

/* ---- Products ---- */

/* The results of a product that one of its factors tells apart, for one batch. */
static const Size *count_side(Ir *ir, const Sweep *sums, SizeList shared, int side) {
    SizeList own = list_without(ir->context, sums->kept, shared);
    return count_points(ir, list_without(ir->context, own, sweep_factor(sums, !side)->indices));
}

static const Size *narrow_side(Ir *ir, const Sweep *sums, SizeList shared) {
    return size_min(ir, count_side(ir, sums, shared, 0), count_side(ir, sums, shared, 1));
}

static const Size *count_batches(Ir *ir, const Sweep *sums, SizeList shared) {
    return count_points(ir, list_without(ir->context, shared, sums->reduced));
}

/* The sums of so many chunks are half as large as the factor that is spared. */
static const Size *most_chunks(Ir *ir, const Sweep *sums, SizeList shared) {
    return size_div(ir, count_points(ir, sums->reduced),
                    size_scale(ir, narrow_side(ir, sums, shared), 2));
}

const Size *count_column_chunks(Ir *ir, const Sweep *sums, SizeList shared) {
    enum { ROWS_IN_A_CHUNK = 64, MOST_CHUNKS = 64 };
    const Size *enough = size_constant(ir, ENOUGH_TASKS);
    if (sums->product)
        return size_max(ir, size_constant(ir, 1),
                        size_min(ir, size_ceil_div(ir, enough, count_batches(ir, sums, shared)),
                                 most_chunks(ir, sums, shared)));
    const Size *chunks =
        size_div(ir, count_points(ir, sums->reduced), size_constant(ir, ROWS_IN_A_CHUNK));
    return size_max(ir, size_min(ir, chunks, size_constant(ir, MOST_CHUNKS)), enough);
}

static bool is_lone_product(Ir *ir, const Group *group) {
    const Sweep *sweep = group->sweeps.items;
    if (group->sweeps.count > 1 || sweep->product != PRODUCT_BY_COLUMNS || group->loops.count)
        return false;
    EACH(stage, sweep->outer)
        if (stage->condition || stage->target->kind == EXPR_PICK) return false;
    ExprList nodes = expr_nodes(ir, sweep->inner.items->value);
    EACH(node, nodes) /* codes in words take several steps at a time */
        if ((*node)->kind == EXPR_SIZE || (*node)->kind == EXPR_DOT) return false;
    return !sweep_has_tiles(ir, sweep) && !sweep_barrier(ir, group->sweeps);
}

/* The sums reduce only shared indices, and among them the rows of the group's other products. */
static bool reduces_rows_of_products(Ir *ir, const Group *group, const Sweep *sums) {
    SizeList rows = group->shared;
    bool has_products = false;
    EACH(sweep, group->sweeps) {
        if (sweep->body.count || sweep_has_tiles(ir, sweep)) return false;
        if (!sweep->product || reduces_rows(sweep, group->shared)) continue;
        if (sweep->kept.count == group->shared.count) return false; /* it has no columns left */
        has_products = true;
        rows = list_without(ir->context, rows, sweep_factor(sweep, 1)->indices);
    }
    return has_products && rows.count && !list_without(ir->context, rows, sums->reduced).count &&
           !list_without(ir->context, sums->reduced, group->shared).count;
}

static bool spares_a_factor(Ir *ir, const Group *rows, const Sweep *sums, const Target *target) {
    AccessList earlier = sweep_accesses(ir, rows->sweeps),
               factors = level_accesses(ir, sums->inner);
    const Access *link = find_conflict(earlier, factors);
    const Size *tasks =
        size_mul(ir, count_batches(ir, sums, rows->shared), most_chunks(ir, sums, rows->shared));
    return link && link->place->buffer->kind == BUFFER_TEMPORARY &&
           likely_at_least(ir, count_points(ir, link->place->indices),
                           target->second_cache_bytes / type_size(link->place->type)) &&
           likely_at_least(ir, narrow_side(ir, sums, rows->shared), NARROWEST_PRODUCT) &&
           likely_at_most(ir, narrow_side(ir, sums, rows->shared), WIDEST_PRODUCT) &&
           likely_at_least(ir, tasks, ENOUGH_TASKS);
}

/* A copy without the shared indices that have one value, if the product lacks them too. */
static Group without_single_indices(Ir *ir, Group group, SizeList missing) {
    SweepList sweeps = group.sweeps;
    const Size *zero = size_constant(ir, 0);
    group.sweeps = (SweepList){0};
    EACH(sweep, sweeps) PUSH(ir->context, group.sweeps, sweep_copy(ir->context, sweep));
    EACH(index, missing) {
        if (!guard_equals(ir, index_extent(*index), 1)) continue;
        group.shared = list_without(ir->context, group.shared, (*index)->indices);
        EACH(sweep, group.sweeps) {
            sweep->kept = list_without(ir->context, sweep->kept, (*index)->indices);
            sweep_rename(ir, sweep, (Renaming){(*index)->indices, ONE(SizeList, &zero)});
        }
    }
    return group;
}

static bool take_product(Ir *ir, Group *group, const Sweep *lone, const Target *target) {
    if (group->chain || group->loops.count || sweep_barrier(ir, group->sweeps)) return false;
    Renaming renaming = match_indices(ir, sweep_accesses(ir, group->sweeps), group->shared,
                                      level_accesses(ir, lone->inner),
                                      list_join(ir->context, lone->kept, lone->reduced));
    Group rows =
        without_single_indices(ir, *group, list_without(ir->context, group->shared, renaming.to));
    if (renaming.from.count < rows.shared.count) return false;
    Sweep sums = sweep_copy(ir->context, lone);
    sweep_rename(ir, &sums, renaming);
    if (!reduces_rows_of_products(ir, &rows, &sums) || !may_share_rows(ir, &rows, &sums) ||
        !spares_a_factor(ir, &rows, &sums, target))
        return false;
    PUSH(ir->context, rows.sweeps, sums);
    *group = rows;
    return true;
}

/* It goes back past the groups that it does not depend on. */
static bool join_product(Ir *ir, GroupList groups, const Group *product, const Target *target) {
    if (!is_lone_product(ir, product)) return false;
    AccessList accesses = sweep_accesses(ir, product->sweeps);
    for (int i = groups.count - 1; i >= 0 && i >= groups.count - MOST_SKIPPED; i--) {
        SweepList sweeps = groups.items[i].sweeps;
        if (sweep_barrier(ir, sweeps) || find_conflict(sweep_accesses(ir, sweeps), accesses))
            return take_product(ir, &groups.items[i], product->sweeps.items, target);
    }
    return false;
}

GroupList fuse_column_sums(const Program *program, GroupList groups, const Target *target) {
    Ir *ir = program->ir;
    if (program->has_phases || is_gpu(target) || program->tile_rules.count) return groups;
    GroupList fused = {0};
    EACH(group, groups)
        if (!fused.count || !(join(ir, &fused.items[fused.count - 1], *group, target) ||
                              join_product(ir, fused, group, target)))
            PUSH(ir->context, fused, *group);
    return fused;
}
