/* Fuses a reduction down the columns with a group of sweeps along the rows, as in the backward pass
 * of a normalisation. A CPU then takes each tile of rows into the columns' sums while it is in the
 * cache, so the input comes from memory once.
 *
 *     group(n) { t[n] = sum(c: a[n, c] * x[c]) }         group(n) { t[n] = sum(c: a[n, c] * x[c])
 *     group(c) { y[c] = sum(n: a[n, c] * t[n]) }    ->              y[c] += a[n, c] * t[n] } */
#include "transform/column_sums.h"

enum {
    FEWEST_ROWS = 256, /* for several chunks, which are the tasks */
    SHORTEST_ROW = 32,
    BYTES_FOR_A_COLUMN = 32, /* of the second cache: a few rows of a few tensors */
    MOST_NODES = 600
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

/* The rows stay independent, and what is made of the sums can wait for the last of them. */
static bool may_share_rows(Ir *ir, const Group *rows, const Sweep *sums) {
    AccessList accesses = sweep_accesses(ir, rows->sweeps);
    EACH(stage, sums->inner) add_accesses(ir, stage, &accesses);
    EACH(index, rows->shared)
        if (find_carrier(ir, accesses, *index, rows->loops)) return false;
    return !find_conflict(accesses, level_accesses(ir, sums->outer));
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

GroupList fuse_column_sums(const Program *program, GroupList groups, const Target *target) {
    Ir *ir = program->ir;
    if (program->has_phases || is_gpu(target) || program->tile_rules.count) return groups;
    GroupList fused = {0};
    EACH(group, groups)
        if (!fused.count || !join(ir, &fused.items[fused.count - 1], *group, target))
            PUSH(ir->context, fused, *group);
    return fused;
}
