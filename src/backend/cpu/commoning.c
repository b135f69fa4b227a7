/* Predictive commoning. What a recurrence reads of its own last results stays in local numbers,
 * which become variables. An iteration then does not wait for a store, and only writes the tensor,
 * so that can be transposed a segment at a time.
 *
 *                                                   a = y[1]; b = y[0]
 *     loop(n) {                                     loop(n) {
 *         y[n + 2] = f(y[n + 1], y[n]) }     ->         y[n + 2], a, b = f(a, b), f(a, b), a } */
#include "backend/cpu/lanes.h"
#include "base/text.h"
#include "transform/dependence.h"

enum { MOST_LAG = 8 };

/* A store that moves to the next element in each iteration. */
typedef struct Recurrence {
    const Size *index;
    const Expr *target;
    const Expr *recent[MOST_LAG + 1]; /* by lag, from 1 on */
} Recurrence;

static const Expr *stored_before(Ir *ir, const Recurrence *recurrence, int lag) {
    const Size *index = recurrence->index;
    return expr_substitute(ir, recurrence->target, index, size_offset(ir, index, -lag));
}

/* How many iterations ago the place was stored, or -1. */
static int lag_of(Ir *ir, const Recurrence *recurrence, const Expr *place) {
    for (int lag = 0; lag <= MOST_LAG; lag++)
        if (place == stored_before(ir, recurrence, lag)) return lag;
    return -1;
}

/* 0 unless the sweep has the loop's only store to the tensor, and no later one touches that. */
static int longest_lag(Ir *ir, const Recurrence *recurrence, SweepList body, const Sweep *storing) {
    int longest = 0, stores = 0;
    EACH(sweep, body) {
        AccessList accesses = sweep_accesses(ir, ONE(SweepList, sweep));
        EACH(access, accesses) {
            if (!same_memory(*access, (Access){recurrence->target})) continue;
            int lag = lag_of(ir, recurrence, access->place);
            stores += access->writes;
            if (lag < 0 || sweep > storing || stores > 1) return 0;
            if (lag > longest) longest = lag;
        }
    }
    return longest;
}

static bool walks_along_memory(Ir *ir, const Stage *store, const Size *index) {
    if (store->failure || store->condition || !is_plain_load(ir, store->target)) return false;
    const Size *stride = size_stride(ir, load_offset(ir, store->target), index);
    return stride && store->target->buffer->kind != BUFFER_LOCAL &&
           likely_holds(ir, guard_magnitude(ir, stride), IS_EQUAL,
                        size_constant(ir, type_size(store->target->type)));
}

static const Expr *add_number(Ir *ir, Group *group, const Buffer *tensor) {
    Buffer *local = NEW(ir->context, Buffer);
    *local =
        (Buffer){BUFFER_LOCAL, format_text(ir->context, "%s#recent", tensor->name), tensor->type};
    PUSH(ir->context, local->shape, size_constant(ir, 1));
    local->strides = row_major_strides(ir, local->type, local->shape);
    PUSH(ir->context, group->locals, local);
    const Size *zero = size_constant(ir, 0);
    return expr_load(ir, local, ONE(SizeList, &zero), NULL);
}

static const Expr *use_recent(Ir *ir, const Expr *node, void *state) {
    const Recurrence *recurrence = state;
    int lag = node->buffer == recurrence->target->buffer ? lag_of(ir, recurrence, node) : 0;
    return lag > 0 ? recurrence->recent[lag] : node;
}

/* For the store at `position` in a sweep of the loop. Adds the first values to `before`. */
static void keep_recent(Ir *ir, Group *group, const Sweep *loop, Sweep *sweep, int position,
                        StageList *before) {
    Recurrence recurrence = {loop->kept.items[0], sweep->outer.items[position].target};
    if (!walks_along_memory(ir, &sweep->outer.items[position], recurrence.index)) return;
    int longest = longest_lag(ir, &recurrence, loop->body, sweep);
    for (int lag = 1; lag <= longest; lag++) {
        recurrence.recent[lag] = add_number(ir, group, recurrence.target->buffer);
        const Expr *first = expr_substitute(ir, stored_before(ir, &recurrence, lag),
                                            recurrence.index, size_constant(ir, 0));
        PUSH(ir->context, *before, (Stage){.target = recurrence.recent[lag], .value = first});
    }
    if (!longest) return;
    exprs_rewrite(ir, stage_roots(ir->context, sweep_stages(ir->context, loop->body)), use_recent,
                  &recurrence);
    recurrence.recent[0] = sweep->outer.items[position].value;
    for (int lag = 1; lag <= longest; lag++)
        PUSH(ir->context, sweep->outer,
             (Stage){.target = recurrence.recent[lag], .value = recurrence.recent[lag - 1]});
}

void keep_recent_results(Ir *ir, Group *group) {
    if (has_voting_loop(ir->context, group->sweeps)) return;
    SweepList sweeps = {0};
    group->locals.capacity = 0; /* the list is shared */
    EACH(loop, group->sweeps) {
        Sweep before = {group->shared};
        EACH(sweep, loop->body) {
            if (sweep->body.count || sweep->inner.count ||
                sweep->kept.count > group->shared.count || sweep_is_rare(sweep))
                continue;
            for (int i = 0; i < sweep->outer.count; i++)
                keep_recent(ir, group, loop, sweep, i, &before.outer);
        }
        if (before.outer.count) PUSH(ir->context, sweeps, before);
        PUSH(ir->context, sweeps, *loop);
    }
    group->sweeps = sweeps;
}
