/* Fuses the outer loops of sweeps, and so decides what a kernel is. A sweep joins a group over the
 * indices that they can share, if enough tasks are left and a task's data stays in the cache. Only
 * sizes decide that, never the number of threads.
 *
 *     sweep(n) { m[n] = max(c: x[n, c]) }          group(n) { sweep() { m[n] = max(c: x[n, c]) }
 *     sweep(n, c) { y[n, c] = x[n, c] - m[n] }  ->            sweep(c) { y[n, c] = ... } }
 *
 * A light sequential loop is one more sweep of a group. A heavy one becomes a loop of the plan, and
 * its body is grouped like any other list of sweeps:
 *
 *     loop(t) { product(b, g) { z[b, g] = ... }       group(b, g) for each t { z[b, g] = ... }
 *               sweep(b, j) { h[b, j] = ... } }  ->   group(b, j) for each t { h[b, j] = ... } */
#include "base/text.h"
#include "transform/dependence.h"

enum {
    MOST_NODES = 600,
    FEW_NODES = 32,
    MOST_SWEEPS = 16,
    MOST_SWEEPS_TO_SHARE = 64,
    ENOUGH_ROWS = 8,
    SHORTEST_IMAGE_LINE = 12,
    USUAL_BAND_ROWS = 48,
    ENOUGH_ROWS_FOR_A_GPU = 128,
    USUAL_THREAD_GROUP = 64,
    POINTS_FOR_ONE_THREAD = 1 << 16, /* sharing out fewer saves less than further kernels cost */
    COLUMN_BYTES = 256               /* the least of each row that a tile of columns takes */
};

typedef struct Trial {
    Ir *ir;
    const Target *target;
    Group group;           /* with the newcomer as its last sweep */
    const Buffer *carrier; /* the last that kept an index from being shared */
} Trial;

#define REASON(trial, ...) format_text((trial)->ir->context, __VA_ARGS__)

static void share_with_leaf(Trial *trial, Sweep *leaf, AccessList *accesses) {
    Ir *ir = trial->ir;
    SizeList wanted = list_without(ir->context, trial->group.shared, leaf->reduced);
    Renaming renaming =
        match_indices(ir, *accesses, wanted, sweep_accesses(ir, ONE(SweepList, leaf)), leaf->kept);
    sweep_rename(ir, leaf, renaming);
    trial->group.shared =
        list_without(ir->context, wanted, list_without(ir->context, wanted, renaming.to));
    AccessList own = sweep_accesses(ir, ONE(SweepList, leaf));
    EACH(access, own) PUSH(ir->context, *accesses, *access);
}

static void drop_dependent_indices(Trial *trial, AccessList accesses) {
    SizeList independent = {0};
    EACH(index, trial->group.shared) {
        const Buffer *carrier = find_carrier(trial->ir, accesses, *index, trial->group.loops);
        if (carrier) trial->carrier = carrier;
        if (!carrier) PUSH(trial->ir->context, independent, *index);
    }
    trial->group.shared = independent;
}

/* Adds a copy of the sweep to the trial's group, and narrows the shared indices to suit it. */
static void admit(Trial *trial, const Sweep *sweep) {
    Context *context = trial->ir->context;
    Group *group = &trial->group;
    AccessList accesses = sweep_accesses(trial->ir, group->sweeps);
    group->sweeps.capacity = 0;
    PUSH(context, group->sweeps, sweep_copy(context, sweep));
    SweepPointers leaves =
        sweep_leaves(context, ONE(SweepList, &group->sweeps.items[group->sweeps.count - 1]));
    if (group->sweeps.count == 1) group->shared = leaves.items[0]->kept;
    bool has_tiles = sweep_has_tiles(trial->ir, sweep);
    if (group->sweeps.count == 1 && has_tiles && sweep->outer.count > 1)
        group->shared = list_slice(sweep->kept, 0, sweep->kept.count - 1); /* it is unrolled */
    if (group->sweeps.count == 1 && !sweep->body.count) return;
    if (leaves.count > MOST_SWEEPS_TO_SHARE) group->shared = (SizeList){0};
    EACH(leaf, leaves)
        if (group->shared.count) share_with_leaf(trial, *leaf, &accesses);
    /* An unrolled map has many stores to its result, but no two tiles meet there. */
    drop_dependent_indices(trial, has_tiles ? tile_accesses(trial->ir, accesses, true) : accesses);
}

/* A loop that has no indices beyond the shared ones would have no more tasks alone. */
static SweepList sweeps_that_lose_tasks(const Trial *trial) {
    SweepList losing = {0};
    EACH(sweep, trial->group.sweeps) {
        SweepPointers leaves = sweep_leaves(trial->ir->context, sweep->body);
        bool loses = true;
        EACH(leaf, leaves) loses &= (*leaf)->kept.count > trial->group.shared.count;
        if (loses) PUSH(trial->ir->context, losing, *sweep);
    }
    return losing;
}

/* A GPU gives a row at most one block, and has room for hundreds. */
static bool keeps_threads_busy(const Trial *trial, const Size *rows, const Size *points) {
    Ir *ir = trial->ir;
    if (is_gpu(trial->target))
        return likely_at_least(ir, rows, ENOUGH_ROWS_FOR_A_GPU) ||
               proved_at_most(ir, points, POINTS_FOR_ONE_THREAD);
    return likely_at_least(ir, rows, ENOUGH_ROWS) ||
           likely_holds(ir, points, IS_AT_MOST, size_scale(ir, rows, POINTS_FOR_ONE_THREAD));
}

static const char *judge_rows(Trial *trial, const Buffer *link) {
    Ir *ir = trial->ir;
    const Size *rows = count_points(ir, trial->group.shared);
    const Size *points = points_within(ir, sweeps_that_lose_tasks(trial), trial->group.shared);
    if (keeps_threads_busy(trial, rows, points)) return NULL;
    if (trial->group.shared.count)
        return "the rows that they have in common are too few to share among threads";
    return REASON(trial,
                  "they have no loop in common along which each part needs only its own part of %s",
                  buffer_title(ir->context, trial->carrier ? trial->carrier : link));
}

static const char *judge_columns(Trial *trial) {
    Ir *ir = trial->ir;
    const Group *group = &trial->group;
    bool has_columns = false;
    bool has_rows = false;
    EACH(sweep, group->sweeps) {
        if (sweep->body.count) return NULL; /* a loop gains from its neighbours even so */
        if (ir->is_general && has_interleaved_rows(ir, sweep, group->shared))
            return "the rows that they have in common are interleaved in memory";
        const Size *fastest = fastest_index(ir, sweep, group->shared);
        if (fastest) *(list_contains(group->shared, fastest) ? &has_columns : &has_rows) = true;
    }
    if (!has_columns) return NULL;
    if (has_rows &&
        !likely_at_most(ir, points_within(ir, group->sweeps, (SizeList){0}), POINTS_FOR_ONE_THREAD))
        return "the rows of one are the columns of the other";
    if ((is_gpu(trial->target) ? proved_at_most : likely_at_most)(
            ir, points_within(ir, group->sweeps, group->shared),
            trial->target->second_cache_bytes / COLUMN_BYTES))
        return NULL;
    return "the columns that they have in common are too long to stay in the cache";
}

static bool is_small_input(const Trial *trial, const Group *group, const Sweep *sweep) {
    return !sweep->body.count && !sweep->reduced.count &&
           sweep->kept.count > trial->group.shared.count &&
           size_is(points_within(trial->ir, group->sweeps, trial->group.shared), 1);
}

/* Such as a border that is stored after the whole of its tensor. */
static bool is_small_follower(const Trial *trial, const Group *group, const Sweep *sweep) {
    Group alone = {.sweeps = ONE(SweepList, &trial->group.sweeps.items[1])};
    return group->sweeps.count == 1 && !sweep->body.count &&
           is_small_input(trial, &alone, trial->group.sweeps.items);
}

/* Apart, they would store for all iterations of a loop what the user asked for one at a time. */
static bool carries_iterations(const Trial *trial, AccessList earlier, AccessList later) {
    EACH(access, later)
        if (access->place->buffer->loop_rank &&
            shares_its_loops(access->place, trial->group.shared) &&
            find_conflict(earlier, ONE(AccessList, access)))
            return true;
    return false;
}

static bool has_product(SweepList sweeps) {
    EACH(sweep, sweeps)
        if (sweep->product) return true;
    return false;
}

/* A task takes some rows along the last shared index, and reads all of a constant factor for
 * them. That must cost less than storing and loading the rows' temporaries, of `row_bytes`. */
static bool keeps_rows_in_cache(const Trial *trial, const Sweep *product, int64_t row_bytes) {
    Ir *ir = trial->ir;
    const Expr *right = sweep_factor(product, 1);
    const Size *line = size_constant(ir, 1), *rows = line;
    EACH(index, trial->group.shared) {
        const Size *extent = image_extent(ir, *index);
        if (expr_uses(right, *index)) return false;
        line = extent;
        rows = size_mul(ir, rows, extent);
    }
    int64_t factor_bytes = count_points(ir, right->indices)->hint * type_size(right->type);
    int64_t cache_bytes = trial->target->second_cache_bytes;
    return likely_at_least(ir, line, SHORTEST_IMAGE_LINE) &&
           likely_at_least(ir, rows, 2 * cache_bytes / row_bytes) &&
           (factor_bytes <= cache_bytes / 4 * 3 ||
            (factor_bytes <= USUAL_BAND_ROWS * row_bytes &&
             likely_at_least(ir, line, factor_bytes / row_bytes)));
}

/* A convolution along long lines, such as a depthwise one, and the pointwise ones that follow. */
static bool is_chain_of_layers(const Trial *trial) {
    enum { LONG_LINE = 48 };
    Ir *ir = trial->ir;
    SizeList shared = trial->group.shared;
    SweepList sweeps = trial->group.sweeps;
    const Sweep *last = &sweeps.items[sweeps.count - 1];
    EACH(sweep, sweeps)
        if (!sweep->product || sweep_factor(sweep, 1)->buffer->phase != ONCE) return false;
    Access between = {sweep_factor(last, 0)};
    const Size *steps = count_points(ir, last->reduced);
    if (trial->group.loops.count || !shared.count || !size_is_constant(steps) ||
        !has_window(sweep_factor(sweeps.items, 0)) ||
        !find_conflict(sweep_accesses(ir, ONE(SweepList, last - 1)), ONE(AccessList, &between)))
        return false;
    EACH(sweep, sweeps)
        if (!keeps_rows_in_cache(trial, sweep, steps->hint * type_size(between.place->type)))
            return false;
    return likely_at_least(ir, image_extent(ir, shared.items[shared.count - 1]), LONG_LINE);
}

/* A model's input of fixed size that all the rows read, as a layer's weights in training. */
static bool is_fed_weight(const Ir *ir, const Expr *factor, SizeList shared) {
    EACH(extent, factor->buffer->shape)
        if (!size_is_constant(*extent)) return false;
    return ir->is_general && factor->buffer->kind == BUFFER_OPERAND &&
           !expr_uses_any(factor, shared);
}

/* In a group, a product packs its right factor again for each tile of rows. That must be cheap, or
 * spare a much larger temporary, as in attention. */
static const char *judge_product(const Trial *trial, const Sweep *product) {
    Ir *ir = trial->ir;
    SizeList shared = trial->group.shared;
    const Expr *left = sweep_factor(product, 0), *right = sweep_factor(product, 1);
    if (is_gpu(trial->target) || right->buffer->phase == ONCE ||
        product->product == PRODUCT_BY_LANES || is_fed_weight(ir, right, shared) ||
        trial->group.factor_depth < trial->group.loops.count)
        return "a product is tiled better alone";
    const Size *rows = count_points(ir, list_without(ir->context, shared, right->indices));
    if (list_without(ir->context, shared, left->indices).count || size_is(rows, 1) ||
        list_without(ir->context, product->kept,
                     list_union(ir->context, right->indices, left->indices))
            .count ||
        list_without(ir->context, list_without(ir->context, product->kept, shared), right->indices)
            .count)
        return "they do not share the rows of the product";
    const Size *steps = count_points(ir, product->reduced);
    SizeList moving = list_without(ir->context, right->indices, trial->group.loops);
    const Size *columns = count_points(ir, list_without(ir->context, moving, left->indices));
    if (likely_at_most(ir, size_mul(ir, steps, columns),
                       trial->target->second_cache_bytes / 2 / type_size(right->type)) ||
        likely_holds(ir, size_scale(ir, size_min(ir, steps, columns), 4), IS_AT_MOST, rows))
        return NULL;
    return "a factor of the product is too large to read again for each tile of rows";
}

static const char *judge_tiles(Trial *trial) {
    if (!is_gpu(trial->target) && is_chain_of_layers(trial)) return NULL;
    bool has_loops = false;
    EACH(sweep, trial->group.sweeps) {
        const char *reason = sweep->product ? judge_product(trial, sweep) : NULL;
        if (reason) return reason;

        has_loops |= sweep->body.count > 0;
    }
    if (!has_product(trial->group.sweeps)) return judge_columns(trial);
    return has_loops ? "a product is tiled better without a loop" : NULL;
}

/* The steps of a convolution in Winograd's form share their tiles, and join nothing else. */
static const char *join_tiles(Ir *ir, Group *group, const Sweep *sweep, const Target *target) {
    AccessList earlier = sweep_accesses(ir, group->sweeps);
    AccessList later = sweep_accesses(ir, ONE(SweepList, sweep));
    if (sweep_phase(sweep) == ONCE || !find_conflict(earlier, tile_accesses(ir, later, true)) ||
        find_conflict(earlier, tile_accesses(ir, later, false)))
        return "the tiles of a convolution are computed apart from other work";
    Trial trial = {ir, target, *group};
    admit(&trial, sweep);
    EACH(product, trial.group.sweeps) {
        if (!product->product) continue;
        const Size *both = size_add(
            ir,
            count_points(ir, list_without(ir->context, sweep_factor(product, 0)->indices,
                                          trial.group.shared)),
            count_points(ir, list_without(ir->context, product->kept, trial.group.shared)));
        if (!size_is_constant(both) ||
            !keeps_rows_in_cache(&trial, product, both->hint * (int64_t)sizeof(float)))
            return "a product is tiled better alone";
    }
    *group = trial.group;
    return NULL;
}

/* Whether some sweep has more than one point for each row and iteration. */
static bool has_long_sweep(Ir *ir, SweepList sweeps, SizeList shared) {
    EACH(sweep, sweeps)
        if (sweep->body.count ? has_long_sweep(ir, sweep->body, shared)
                              : !size_is(points_within(ir, ONE(SweepList, sweep), shared), 1))
            return true;
    return false;
}

/* Whether the newcomers, which the trial has added, go with a group that has a voting loop. Rows
 * that are no longer shared would leave the loop together, and lanes can take rows only if these
 * are points, like all the others. */
static bool suits_voting(const Trial *trial, const Group *group, SweepList newcomers,
                         AccessList accesses) {
    Ir *ir = trial->ir;
    SweepList admitted = {trial->group.sweeps.items + group->sweeps.count, newcomers.count};
    return trial->group.shared.count == group->shared.count && !has_product(newcomers) &&
           (size_is(points_within(ir, admitted, trial->group.shared), 1) ||
            (!is_gpu(trial->target) && has_long_sweep(ir, group->sweeps, group->shared)) ||
            carries_iterations(trial, sweep_accesses(ir, group->sweeps), accesses));
}

/* A loop that ends by its data is one kernel however long it is. The few sweeps that set it up and
 * take its results keep its scalars out of memory, which makes its code shorter. */
static bool is_too_much_code(Ir *ir, const Group *group, SweepList newcomers) {
    int added = count_nodes(ir, newcomers);
    return count_nodes(ir, group->sweeps) + added > MOST_NODES &&
           (added > FEW_NODES || !group->shared.count ||
            !has_voting_loop(ir->context, group->sweeps));
}

/* Returns why the sweep does not join the group, or NULL if it has. */
static const char *join(Ir *ir, Group *group, const Sweep *sweep, const Target *target) {
    SweepList newcomer = ONE(SweepList, sweep);
    if (!target->fuses) return "fusion is switched off";
    if (sweep_phase(sweep) != sweep_phase(group->sweeps.items)) return "one is computed less often";
    if (has_sort(ir, newcomer) || has_sort(ir, group->sweeps))
        return "a sort has a schedule of its own";
    if (transposes_factor(sweep) || transposes_factor(group->sweeps.items))
        return "a transpose is tiled better alone";
    if (!is_gpu(target) && (scatter_store(ir, sweep) || scatter_store(ir, group->sweeps.items)))
        return "a scatter has a schedule of its own";
    if (sweep_has_tiles(ir, sweep) || sweep_has_tiles(ir, group->sweeps.items))
        return join_tiles(ir, group, sweep, target);
    AccessList earlier = sweep_accesses(ir, group->sweeps);
    AccessList later = sweep_accesses(ir, newcomer);
    const Access *link = find_conflict(earlier, later);
    if (!link) link = find_common(earlier, later);
    if (!link) return "they have no tensor in common";
    if (!is_gpu(target) && (thin_rows(ir, sweep).count || thin_rows(ir, group->sweeps.items).count))
        return "a product of a few rows is shared among threads better alone";
    if (group->sweeps.count == MOST_SWEEPS || is_too_much_code(ir, group, newcomer))
        return "the kernel would take too long to compile";
    Trial trial = {ir, target, *group};
    admit(&trial, sweep);
    if (has_voting_loop(ir->context, group->sweeps) &&
        !suits_voting(&trial, group, newcomer, later))
        return "a loop that ends by its data keeps its own rows";
    if (carries_iterations(&trial, earlier, later) && !has_product(trial.group.sweeps)) {
        *group = trial.group;
        return NULL;
    }
    if (is_small_input(&trial, group, sweep))
        return REASON(&trial, "%s is small beside it, and it is tiled better alone",
                      buffer_title(ir->context, link->place->buffer));
    if (is_small_follower(&trial, group, sweep))
        return "it is small beside a map that is tiled better alone";
    const char *reason = judge_rows(&trial, link->place->buffer);
    if (!reason) reason = judge_tiles(&trial);
    if (!reason) *group = trial.group;
    return reason;
}

/* Returns why the sweep does not join the last group, or NULL if it has joined any. */
static const char *join_earlier(Ir *ir, GroupList groups, const Sweep *sweep,
                                const Target *target) {
    AccessList accesses = sweep_accesses(ir, ONE(SweepList, sweep));
    const char *first_reason = NULL;
    for (int i = groups.count - 1; i >= 0 && i >= groups.count - MOST_SKIPPED; i--) {
        Group *group = &groups.items[i];
        const char *barrier = sweep_barrier(ir, group->sweeps);
        const char *reason = barrier ? barrier : join(ir, group, sweep, target);
        if (!reason) return NULL;
        if (!first_reason) first_reason = reason;
        if (barrier || find_conflict(sweep_accesses(ir, group->sweeps), accesses)) break;
    }
    return first_reason;
}

/* ---- What prepares a loop, or a chain of products ---- */

/* Whether the newcomers are fills that lose no threads in the group, which keeps its rows. */
static bool suits_loop(const Trial *trial, const Group *group, SweepList newcomers,
                       AccessList accesses) {
    Ir *ir = trial->ir;
    EACH(access, accesses)
        if (!access->writes) return false;
    SweepList admitted = {trial->group.sweeps.items + group->sweeps.count, newcomers.count};
    return trial->group.shared.count == group->shared.count &&
           keeps_threads_busy(trial, count_points(ir, group->shared),
                              points_within(ir, admitted, group->shared));
}

/* Whether they have the same rows, and store for the group what would outgrow the cache. */
static bool suits_products(const Trial *trial, const Group *group, SweepList newcomers,
                           AccessList accesses) {
    Ir *ir = trial->ir;
    AccessList own = sweep_accesses(ir, group->sweeps);
    if (newcomers.items->body.count || trial->group.shared.count < group->shared.count ||
        judge_tiles(&(Trial){ir, trial->target, trial->group}))
        return false;
    EACH(access, accesses) {
        const Expr *place = access->place;
        if (access->writes && place->buffer->kind == BUFFER_TEMPORARY &&
            find_common(own, ONE(AccessList, access)) &&
            likely_at_least(ir, count_points(ir, place->indices),
                            trial->target->second_cache_bytes / type_size(place->type)))
            return true;
    }
    return false;
}

/* Puts the sweeps of an earlier group at the start of a later one, if they suit it. */
static bool take_in(Ir *ir, Group *group, const Group *earlier, const Target *target) {
    SweepList sweeps = earlier->sweeps;
    AccessList accesses = sweep_accesses(ir, sweeps);
    if (!find_conflict(accesses, sweep_accesses(ir, group->sweeps)) ||
        sweep_phase(sweeps.items) != sweep_phase(group->sweeps.items) || has_sort(ir, sweeps) ||
        scatter_store(ir, sweeps.items) || sweep_has_tiles(ir, sweeps.items) ||
        group->sweeps.count + sweeps.count > MOST_SWEEPS_TO_SHARE ||
        is_too_much_code(ir, group, sweeps) ||
        (has_voting_loop(ir->context, sweeps) && earlier->shared.count != group->shared.count))
        return false;
    Trial trial = {ir, target, *group};
    for (int i = sweeps.count - 1; i >= 0; i--) admit(&trial, &sweeps.items[i]);
    bool votes = has_voting_loop(ir->context, group->sweeps);
    if (!(votes                        ? suits_voting
          : has_product(group->sweeps) ? suits_products
                                       : suits_loop)(&trial, group, sweeps, accesses))
        return false;
    SweepList ordered = {0};
    for (int i = 1; i <= sweeps.count; i++)
        PUSH(ir->context, ordered, trial.group.sweeps.items[trial.group.sweeps.count - i]);
    EACH(sweep, group->sweeps) PUSH(ir->context, ordered, *sweep);
    group->sweeps = ordered;
    return true;
}

/* The first values of a loop's variables have no tensor in common, and so are groups of their own.
 * So are two products, until something reads both. The last group takes in those from `first` on.
 */
static void take_in_preparations(Ir *ir, GroupList *groups, int first, const Target *target) {
    AccessList between = {0};
    for (int i = groups->count - 2, skipped = 0; i >= first && skipped < MOST_SKIPPED; i--) {
        const Group *earlier = &groups->items[i];
        AccessList accesses = sweep_accesses(ir, earlier->sweeps);
        if (sweep_barrier(ir, earlier->sweeps)) return;
        Group *last = &groups->items[groups->count - 1];
        bool may_wait = !find_conflict(accesses, between);
        bool may_go_back =
            has_product(last->sweeps) && !find_conflict(between, sweep_accesses(ir, last->sweeps));
        if (!(may_wait || may_go_back) || !take_in(ir, last, earlier, target)) {
            EACH(access, accesses) PUSH(ir->context, between, *access);
            skipped++;
            continue;
        }
        groups->count--;
        if (!may_wait) {
            groups->items[i] = *last;
            return;
        }
        for (int later = i; later < groups->count; later++)
            groups->items[later] = groups->items[later + 1];
    }
}

/* ---- Loops of the plan ---- */

static bool has_product_inside(Context *context, SweepList sweeps) {
    SweepPointers leaves = sweep_leaves(context, sweeps);
    EACH(leaf, leaves)
        if ((*leaf)->product) return true;
    return false;
}

/* A loop that only computes a constant stays in its kernel, where sums are plain. */
static void unmark_products(Context *context, SweepList body) {
    SweepPointers leaves = sweep_leaves(context, body);
    EACH(leaf, leaves) {
        Stage *sum = (*leaf)->inner.items;
        if ((*leaf)->product) sum->value = term_value(sum->value);
        (*leaf)->product = NO_PRODUCT;
    }
}

static bool has_skewed_loop(SweepList sweeps) {
    EACH(sweep, sweeps)
        if (sweep->skew || has_skewed_loop(sweep->body)) return true;
    return false;
}

/* Whether a loop in the body that ends by its data has many more rows than the loop around it. */
static bool would_lose_lanes(const Trial *alone) {
    Ir *ir = alone->ir;
    const Size *rows = count_points(ir, alone->group.shared);
    EACH(inner, alone->group.sweeps.items->body) {
        if (!has_voting_loop(ir->context, ONE(SweepList, inner))) continue;
        Trial apart = {
            ir,
            alone->target,
            {list_join(ir->context, alone->group.loops, alone->group.sweeps.items->kept)}};
        admit(&apart, inner);
        if (likely_holds(ir, size_scale(ir, rows, ENOUGH_ROWS), IS_AT_MOST,
                         count_points(ir, apart.group.shared)))
            return true;
    }
    return false;
}

/* Inside a kernel, a loop has only its independent rows to share out, and no product schedule. As a
 * loop of the plan it has both, and pays for a launch of each sweep in each iteration. */
static bool belongs_in_plan(const Trial *alone) {
    Ir *ir = alone->ir;
    const Sweep *loop = alone->group.sweeps.items;
    if (!loop->body.count || !alone->target->fuses || sweep_phase(loop) == ONCE) return false;
    if (!alone->target->launch_cost || has_product_inside(ir->context, loop->body)) return true;
    if (has_sort(ir, loop->body) || has_skewed_loop(loop->body)) return true;
    if (would_lose_lanes(alone)) return true;
    const Size *rows = count_points(ir, alone->group.shared), *work = sweep_work(ir, loop->body);
    int64_t launch_cost = alone->target->launch_cost;
    if (is_gpu(alone->target) && has_voting_loop(ir->context, alone->group.sweeps))
        launch_cost /= USUAL_THREAD_GROUP; /* there, a row has only one thread */
    const Size *launches = size_scale(ir, rows, loop->body.count * launch_cost);
    return !work->overflows && !launches->overflows &&
           likely_holds(ir, launches, IS_AT_MOST, work) &&
           !likely_at_least(ir, rows, is_gpu(alone->target) ? ENOUGH_ROWS_FOR_A_GPU : ENOUGH_ROWS);
}

typedef struct Grouper {
    Ir *ir;
    const Target *target;
    GroupList groups;
    SweepList loops; /* of the plan, around the present sweep */
} Grouper;

/* How many of the loops around a product change the load. */
static int load_depth(const Grouper *grouper, const Expr *load) {
    Access read = {load};
    int depth = grouper->loops.count;
    for (; depth > 0; depth--) {
        const Sweep *loop = &grouper->loops.items[depth - 1];
        if (expr_uses(load, loop->kept.items[0]) ||
            find_conflict(sweep_accesses(grouper->ir, loop->body), ONE(AccessList, &read)))
            break;
    }
    return depth;
}

/* Likewise for all that is packed: its right factor, and the scales and zero points of columns. */
static int factor_depth(const Grouper *grouper, const Sweep *product) {
    Context *context = grouper->ir->context;
    SizeList columns = list_without(context, product->kept, sweep_factor(product, 0)->indices);
    int depth = load_depth(grouper, sweep_factor(product, 1));
    ExprList loads = stage_loads(grouper->ir, product->inner.items);
    EACH(load, loads)
        if (expr_uses_any(*load, columns) && load_depth(grouper, *load) > depth)
            depth = load_depth(grouper, *load);
    return depth;
}

static void add_groups(Grouper *grouper, SweepList sweeps, SizeList loops) {
    Ir *ir = grouper->ir;
    const Target *target = grouper->target;
    GroupList *groups = &grouper->groups;
    int first = groups->count; /* no sweep joins a group across the start or the end of a loop */
    EACH(sweep, sweeps) {
        if (sweep_phase(sweep) == ONCE) unmark_products(ir->context, sweep->body);
        Trial alone = {ir, target, {loops, .factor_depth = loops.count}};
        if (sweep->skew) {
            PUSH(ir->context, alone.group.sweeps, *sweep);
            alone.group.refusal = "a skewed loop is tiled alone";
            PUSH(ir->context, *groups, alone.group);
            first = groups->count;
            continue;
        }
        admit(&alone, sweep);
        if (belongs_in_plan(&alone)) {
            PUSH(ir->context, grouper->loops, *sweep);
            add_groups(grouper, sweep->body, list_join(ir->context, loops, sweep->kept));
            grouper->loops.count--;
            first = groups->count;
            continue;
        }
        if (target->fuses && has_voting_loop(ir->context, ONE(SweepList, sweep))) {
            alone.group.refusal = "a loop that ends by its data keeps its own rows";
            PUSH(ir->context, *groups, alone.group);
            take_in_preparations(ir, groups, first, target);
            continue;
        }
        if (sweep->product) alone.group.factor_depth = factor_depth(grouper, sweep);
        if (first == groups->count)
            alone.group.refusal = "a loop of the plan starts or ends between them";
        else if (alone.group.factor_depth < loops.count)
            alone.group.refusal = "a product is tiled better alone";
        else
            alone.group.refusal = join_earlier(
                ir, (GroupList){groups->items + first, groups->count - first}, sweep, target);
        if (!target->fuses && sweep->body.count) alone.group.shared = (SizeList){0};
        if (alone.group.refusal) PUSH(ir->context, *groups, alone.group);
        SweepList last = groups->items[groups->count - 1].sweeps;
        bool ends_in_loop = sweep->body.count && last.items[last.count - 1].body.count &&
                            !scatter_store(ir, last.items);
        bool follows_product = !alone.group.refusal && !ir->is_general && has_product(last) &&
                               !sweep_has_tiles(ir, last.items);
        if (target->fuses && !is_gpu(target) && (ends_in_loop || follows_product))
            take_in_preparations(ir, groups, first, target);
    }
}

GroupList group_sweeps(Ir *ir, SweepList sweeps, const Target *target) {
    Grouper grouper = {ir, target};
    add_groups(&grouper, sweeps, (SizeList){0});
    return grouper.groups;
}
