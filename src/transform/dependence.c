/* Dependence tests, which the passes share. They compare subscripts by their form, and have no
 * distances: an index is either independent, or carries a dependence.
 *
 *     y[b, t] = y[b, t - 1] + x[b, t]       b is independent, and y carries t */
#include "transform/dependence.h"

void add_accesses(Ir *ir, const Stage *stage, AccessList *accesses) {
    if (stage_stores(stage))
        PUSH(ir->context, *accesses,
             (Access){without_picks(stage->target), true, stage->condition != NULL});
    ExprList loads = stage_loads(ir, stage);
    EACH(load, loads) PUSH(ir->context, *accesses, (Access){*load, false});
}

AccessList level_accesses(Ir *ir, StageList level) {
    AccessList accesses = {0};
    EACH(stage, level) add_accesses(ir, stage, &accesses);
    return accesses;
}

AccessList sweep_accesses(Ir *ir, SweepList sweeps) {
    AccessList accesses = {0};
    StagePointers stages = sweep_stages(ir->context, sweeps);
    EACH(stage, stages) add_accesses(ir, *stage, &accesses);
    return accesses;
}

AccessList tile_accesses(Ir *ir, AccessList accesses, bool hold_tiles) {
    AccessList chosen = {0};
    EACH(access, accesses)
        if (access->place->buffer->holds_tiles == hold_tiles) PUSH(ir->context, chosen, *access);
    return chosen;
}

bool sweep_has_tiles(Ir *ir, const Sweep *sweep) {
    EACH(stage, sweep->outer) /* with many stages, the first mostly tells */
        if (tile_accesses(ir, level_accesses(ir, ONE(StageList, stage)), true).count) return true;
    return false;
}

bool has_window(const Expr *load) {
    EACH(subscript, load->sizes)
        if ((*subscript)->indices.count > 1) return true;
    return false;
}

bool transposes_factor(const Sweep *sweep) {
    return sweep->outer.count && stage_buffer(sweep->outer.items)->is_transposed;
}

const Access *find_common(AccessList earlier, AccessList later) {
    EACH(second, later)
        EACH(first, earlier)
            if (same_memory(*first, *second)) return second;
    return NULL;
}

const Access *find_conflict(AccessList earlier, AccessList later) {
    EACH(second, later)
        EACH(first, earlier)
            if ((first->writes || second->writes) && same_memory(*first, *second)) return second;
    return NULL;
}

/* Whether the subscript tells the index's values apart: it moves with no other, or has the index as
 * a digit, like h in 64 * h + d for d below 64. */
static bool determines(Ir *ir, const Size *subscript, const Size *index, SizeList fixed) {
    const Size *step = size_stride(ir, subscript, index);
    if (!step || !size_is_constant(step) || step->hint == 0) return false;
    SizeList others = list_without(ir->context, subscript->indices, fixed);
    if (others.count == 1) return true;
    const Size *period = size_mul(ir, step, index_extent(index)), *lower = size_constant(ir, 0);
    EACH(other, others) {
        if (*other == index) continue;
        const Size *stride = size_stride(ir, subscript, *other);
        if (!stride || !size_is_constant(stride) || stride->hint < 0 || step->hint < 0)
            return false;
        if (stride->hint < step->hint)
            lower = size_add(ir, lower,
                             size_mul(ir, stride, size_offset(ir, index_extent(*other), -1)));
        else if (!size_is_constant(period) || period->hint < 1 || stride->hint % period->hint != 0)
            return false;
    }
    return list_contains(others, index) && size_is_constant(lower) && lower->hint < step->hint;
}

/* Subscripts such as 2 * p and 2 * p + 1 agree too, as they stay within one step of the index. */
static bool all_agree(Ir *ir, AccessList accesses, Access write, int position, const Size *index) {
    const Size *subscript = write.place->sizes.items[position];
    int64_t step = size_stride(ir, subscript, index)->hint, low = 0, high = 0;
    if (subscript->indices.count > 1 || step < 0 || step > NO_LIMIT) step = 1;
    EACH(access, accesses) {
        if (!same_memory(*access, write)) continue;
        if (access->place->sizes.count != write.place->sizes.count) return false;
        if (access->place->sizes.items[position] == subscript) continue;
        const Size *gap = size_sub(ir, access->place->sizes.items[position], subscript);
        if (!size_is_constant(gap) || gap->hint <= -step || gap->hint >= step) return false;
        if (gap->hint < low) low = gap->hint;
        if (gap->hint > high) high = gap->hint;
    }
    return high - low < step;
}

const Buffer *find_carrier(Ir *ir, AccessList accesses, const Size *index, SizeList fixed) {
    Table done = {0};
    EACH(access, accesses) {
        const Buffer *buffer = access->place->buffer;
        if (!access->writes) continue;
        const void **is_apart = table_slot(ir->context, &done, &buffer->slot, sizeof buffer->slot);
        SizeList subscripts = access->place->sizes;
        for (int d = 0; d < subscripts.count && !*is_apart; d++)
            if (determines(ir, subscripts.items[d], index, fixed) &&
                all_agree(ir, accesses, *access, d, index))
                *is_apart = buffer;
        if (!*is_apart) return buffer;
    }
    return NULL;
}

bool is_invariant(Ir *ir, const Expr *expr, const Stage *loop) {
    if (expr && expr_uses(expr, loop->domain.items[0])) return false;
    ExprList nodes = expr_nodes(ir, expr);
    StagePointers leaves = stage_leaves(ir->context, loop->body);
    EACH(node, nodes)
        EACH(leaf, leaves)
            if ((*node)->buffer && memory_of((*node)->buffer) == memory_of(stage_buffer(*leaf)))
                return false;
    return true;
}

typedef struct Matcher {
    Ir *ir;
    SizeList wanted, own;
    Renaming pairs;
} Matcher;

static void pair_up(Matcher *matcher, const Size *wanted, const Size *own) {
    Renaming *pairs = &matcher->pairs;
    if (!list_contains(matcher->wanted, wanted) || !list_contains(matcher->own, own) ||
        list_contains(pairs->to, wanted) || list_contains(pairs->from, own) ||
        !proved_equal(matcher->ir, index_extent(wanted), index_extent(own)))
        return;
    PUSH(matcher->ir->context, pairs->from, own);
    PUSH(matcher->ir->context, pairs->to, wanted);
}

static void pair_subscripts(Matcher *matcher, AccessList earlier, AccessList later, bool written) {
    EACH(second, later) {
        EACH(first, earlier) {
            SizeList wanted = first->place->sizes;
            SizeList own = second->place->sizes;
            if (!same_memory(*first, *second) || (first->writes || second->writes) != written)
                continue;
            for (int d = 0; d < own.count && own.count == wanted.count; d++)
                pair_up(matcher, wanted.items[d], own.items[d]);
        }
    }
}

/* An index that both have is its own partner. Then a dependence counts before a common input. */
Renaming match_indices(Ir *ir, AccessList earlier, SizeList wanted, AccessList later,
                       SizeList own) {
    Matcher matcher = {ir, wanted, own};
    EACH(index, own) pair_up(&matcher, *index, *index);
    pair_subscripts(&matcher, earlier, later, true);
    pair_subscripts(&matcher, earlier, later, false);
    return matcher.pairs;
}

bool shares_its_loops(const Expr *access, SizeList shared) {
    for (int d = 0; d < access->buffer->loop_rank; d++)
        if (!list_contains(shared, access->sizes.items[d])) return false;
    return true;
}

bool spans_lines(Ir *ir, const Stage *stage, SizeList indices) {
    const Expr *target = without_picks(stage->target);
    if (target->inside || target->indices.count != target->sizes.count) return false;
    for (int d = 0; d < target->sizes.count; d++) {
        const Size *index = target->sizes.items[d];
        if (index->kind != SIZE_INDEX || (!index->is_picked && !list_contains(indices, index)) ||
            !proved_equal(ir, index_extent(index), target->buffer->shape.items[d]))
            return false;
    }
    return true;
}

bool stage_covers(Ir *ir, const Stage *stage) {
    return stage->target && stage->target->buffer && !stage->condition &&
           spans_lines(ir, stage, stage->domain);
}

const Size *image_extent(Ir *ir, const Size *index) {
    bool is_free = ir->is_general && !size_is_constant(index_extent(index));
    return size_scale(ir, index_extent(index), is_free ? 2 : 1);
}

const char *stage_barrier(Ir *ir, const Stage *stage) {
    if (stage->failure && stage->failure->status != OW_ERR_INDEX)
        return "a 'require' must hold before anything is written";
    ExprList loads = stage_loads(ir, stage);
    EACH(load, loads)
        if ((*load)->buffer->overlaps_output)
            return "an input that overlaps an output must be read first";
    return NULL;
}

const char *sweep_barrier(Ir *ir, SweepList sweeps) {
    StagePointers stages = sweep_stages(ir->context, sweeps);
    const char *reason = NULL;
    EACH(stage, stages)
        if (!reason) reason = stage_barrier(ir, *stage);
    return reason;
}

static const Expr *largest_operand(Ir *ir, const Sweep *sweep) {
    const Expr *largest = NULL;
    AccessList accesses = sweep_accesses(ir, ONE(SweepList, sweep));
    EACH(access, accesses) {
        const Expr *place = access->place;
        /* A model's temporaries have their layouts already. */
        bool has_layout = place->buffer->kind == BUFFER_OPERAND || ir->is_general ||
                          place->buffer->lane_dimension;
        if (has_layout && (!largest || place->indices.count > largest->indices.count))
            largest = place;
    }
    return largest;
}

/* In an operator, an index that is clamped or wrapped counts by the dimension that it moves along.
 */
static const Size *typical_stride(Ir *ir, const Expr *access, const Size *index) {
    const Size *stride = size_stride(ir, load_offset(ir, access), index);
    for (int d = access->sizes.count - 1; !stride && !ir->is_general && d >= 0; d--)
        if (size_uses(access->sizes.items[d], index)) stride = access->buffer->strides.items[d];
    return stride;
}

const Size *fastest_index(Ir *ir, const Sweep *sweep, SizeList shared) {
    const Expr *largest = largest_operand(ir, sweep);
    if (!largest || !list_without(ir->context, largest->indices, shared).count) return NULL;
    const Size *fastest = NULL;
    const Size *least = NULL;
    EACH(index, largest->indices) {
        const Size *stride = typical_stride(ir, largest, *index);
        if (!stride || guard_equals(ir, index_extent(*index), 1) || guard_equals(ir, stride, 0))
            continue;
        stride = guard_magnitude(ir, stride);
        if (least && !likely_holds(ir, stride, IS_LESS, least)) continue;
        fastest = *index;
        least = stride;
    }
    return fastest;
}

bool has_interleaved_rows(Ir *ir, const Sweep *sweep, SizeList shared) {
    enum { LONG_RUN = 32 };
    const Size *fastest = fastest_index(ir, sweep, shared);
    if (!fastest || list_contains(shared, fastest) ||
        likely_at_least(ir, index_extent(fastest), LONG_RUN))
        return false;
    const Expr *largest = largest_operand(ir, sweep);
    const Size *offset = load_offset(ir, largest);
    SizeList within = list_without(ir->context, largest->indices, shared);
    EACH(row, shared) {
        EACH(index, within) {
            const Size *between = size_stride(ir, offset, *row),
                       *along = size_stride(ir, offset, *index);
            if (between && along && likely_at_least(ir, between, 1) &&
                likely_holds(ir, between, IS_LESS, along))
                return true;
        }
    }
    return false;
}
