/* Finds the slices of tensors that a row works on, and puts local buffers in their place. Those can
 * have the rows side by side, whichever way the tensors lie. A loop that goes through a tensor in
 * order needs only one slice at a time. Otherwise the slice is all that the row has.
 *
 *     group(b) { loop(t) {                        group(b) { loop(t) {
 *         y[b, t] = x[b, t, 0] * w[b, t % 4]  ->      y'[] = x'[0] * w'[t % 4]
 *     } }                                         } }
 *
 * Here y' is y[b, t], x' is x[b, t, ...] and w' is w[b, ...]. The copies are left to lanes.c. */
#include "backend/cpu/lanes.h"
#include "base/text.h"
#include "transform/dependence.h"

enum {
    MOST_SLICES = 4, /* of one tensor */
    MOST_WASTE = 4,  /* a slice has at most this many elements for each one that is used */
    SMALL_SLICE = 4096
};

typedef struct Slicer {
    Ir *ir;
    Group *group;
    SizeList fixed; /* the indices that stay the same for a row */
    int64_t most_bytes;
} Slicer;

static SweepList scope_of(const Slicer *slicer, int loop) {
    SweepList sweeps = slicer->group->sweeps;
    return loop == ALL_SWEEPS ? sweeps : sweeps.items[loop].body;
}

static AccessList accesses_to(Ir *ir, SweepList sweeps, const Buffer *tensor) {
    AccessList all = sweep_accesses(ir, sweeps), own = {0};
    EACH(access, all)
        if (memory_of(access->place->buffer) == memory_of(tensor)) PUSH(ir->context, own, *access);
    return own;
}

/* How many leading subscripts it takes to have all that move with the rows. */
static int row_rank(const Slicer *slicer, const Expr *place) {
    int rank = 0;
    for (int d = 0; d < place->sizes.count; d++)
        EACH(row, slicer->group->shared)
            if (size_uses(place->sizes.items[d], *row)) rank = d + 1;
    return rank;
}

static SizeList after_rank(SizeList sizes, int rank) {
    return list_slice(sizes, rank, sizes.count - rank);
}

static const Expr *slice_start(Ir *ir, const Expr *place, int rank) {
    SizeList subscripts = {0};
    for (int d = 0; d < place->sizes.count; d++)
        PUSH(ir->context, subscripts, d < rank ? place->sizes.items[d] : size_constant(ir, 0));
    return expr_load(ir, place->buffer, subscripts, NULL);
}

static bool is_dense_from(Ir *ir, const Buffer *tensor, int rank) {
    SizeList dense = row_major_strides(ir, tensor->type, tensor->shape);
    for (int d = rank; d < dense.count; d++)
        if (!proved_equal(ir, tensor->strides.items[d], dense.items[d])) return false;
    return true;
}

static bool fills_slice(Ir *ir, const Stage *store, SizeList kept, int rank) {
    const Expr *target = store->target;
    if (store->condition || target->inside) return false;
    for (int d = rank; d < target->sizes.count; d++) {
        const Size *index = target->sizes.items[d];
        if (!list_contains(kept, index) ||
            !proved_equal(ir, index_extent(index), target->buffer->shape.items[d]))
            return false;
        kept = list_without(ir->context, kept, ONE(SizeList, &index));
    }
    return true;
}

/* Whether the first sweep to touch the tensor only overwrites the slice. */
static bool starts_afresh(Ir *ir, SweepList scope, const Buffer *tensor, int rank) {
    EACH(sweep, scope) {
        AccessList accesses = accesses_to(ir, ONE(SweepList, sweep), tensor);
        if (!accesses.count) continue;
        EACH(stage, sweep->outer)
            if (stage->target->buffer == tensor && accesses.count == 1)
                return fills_slice(ir, stage, sweep->kept, rank);
        break;
    }
    return false;
}

static Buffer *local_like(Ir *ir, const Buffer *tensor, SizeList shape) {
    Buffer local = {BUFFER_LOCAL, format_text(ir->context, "%s#turned", tensor->name), tensor->type,
                    .shape = shape, .strides = row_major_strides(ir, tensor->type, shape)};
    return duplicate(ir->context, &local, sizeof local);
}

/* Adds slices for all accesses to the tensor in the scope of `loop`, or returns false. */
static bool find_slices(const Slicer *slicer, const Buffer *tensor, int loop, SliceList *slices) {
    Ir *ir = slicer->ir;
    SweepList scope = scope_of(slicer, loop);
    AccessList accesses = accesses_to(ir, scope, tensor);
    if (!accesses.count) return true;
    SizeList steps = loop == ALL_SWEEPS ? (SizeList){0} : slicer->group->sweeps.items[loop].kept;
    SizeList fixed = list_join(ir->context, slicer->fixed, steps);
    int leading = row_rank(slicer, accesses.items->place), rank = leading + steps.count;
    if (!leading || leading == tensor->shape.count || !is_dense_from(ir, tensor, leading))
        return false;
    SizeList shape = after_rank(tensor->shape, rank);
    const Size *count = size_product(ir, shape), *used = size_constant(ir, 0);
    ExprList starts = {0};
    bool is_stored = false;
    EACH(access, accesses) {
        const Expr *place = access->place;
        if (place->buffer != tensor || expr_is_picked(place) || row_rank(slicer, place) != leading)
            return false;
        expr_collect(ir, slice_start(ir, place, rank), &starts);
        used =
            size_add(ir, used, count_points(ir, list_without(ir->context, place->indices, fixed)));
        is_stored |= access->writes;
    }
    if (starts.count > (is_stored ? 1 : MOST_SLICES) ||
        !proved_at_most(ir, count, slicer->most_bytes / type_size(tensor->type)) ||
        !likely_holds(ir, count, IS_AT_MOST, size_scale(ir, used, MOST_WASTE)))
        return false;
    EACH(start, starts) {
        const Size *pace = steps.count ? size_stride(ir, load_offset(ir, *start), steps.items[0])
                                       : NULL,
                   *apart = tensor->strides.items[leading];
        bool goes_back = pace == size_scale(ir, apart, -1);
        if (list_without(ir->context, (*start)->indices, fixed).count ||
            (steps.count && pace != apart && !goes_back) || !stays_in_range(ir, *start))
            return false;
        PUSH(ir->context, *slices,
             (Slice){*start, local_like(ir, tensor, shape), loop, goes_back,
                     !starts_afresh(ir, scope, tensor, rank), is_stored});
    }
    return true;
}

static bool has_locals(Ir *ir, const Sweep *sweep) {
    AccessList accesses = sweep_accesses(ir, ONE(SweepList, sweep));
    EACH(access, accesses)
        if (access->place->buffer->kind == BUFFER_LOCAL) return true;
    return false;
}

/* A formula outside the loops needs the whole slice if it has local buffers, and else takes only a
 * small one. */
static SliceList choose_slices(const Slicer *slicer, const Buffer *tensor) {
    Ir *ir = slicer->ir;
    SweepList sweeps = slicer->group->sweeps;
    SliceList steps = {0}, whole = {0};
    bool goes_in_order = true, has_formula = false;
    for (int i = 0; i < sweeps.count; i++) {
        const Sweep *sweep = &sweeps.items[i];
        SliceList found = {0};
        if (!sweep->body.count) {
            if (sweep->kept.count + sweep->reduced.count == slicer->group->shared.count ||
                !accesses_to(ir, ONE(SweepList, sweep), tensor).count)
                continue;
            has_formula = true;
            goes_in_order &= !has_locals(ir, sweep);
        } else if (find_slices(slicer, tensor, i, &found)) {
            EACH(slice, found) PUSH(ir->context, steps, *slice);
        } else {
            goes_in_order = false;
        }
    }
    if ((goes_in_order && !has_formula) || !find_slices(slicer, tensor, ALL_SWEEPS, &whole))
        return steps;
    const Size *count = size_product(ir, whole.items->local->shape);
    return goes_in_order && !likely_at_most(ir, count, SMALL_SLICE) ? steps : whole;
}

static const Expr *use_local(Ir *ir, const Expr *node, void *state) {
    const Slice *slice = state;
    int rank = slice->start->sizes.count - slice->local->shape.count;
    if (node->buffer != slice->start->buffer || slice_start(ir, node, rank) != slice->start)
        return node;
    return expr_load(ir, slice->local, after_rank(node->sizes, rank), node->inside);
}

SliceList take_slices(Ir *ir, Group *group, const Size *lane, const Target *target) {
    Context *context = ir->context;
    Slicer slicer = {ir, group, list_join(context, group->shared, group->loops),
                     target->second_cache_bytes};
    AccessList accesses = sweep_accesses(ir, group->sweeps), done = {0};
    SliceList slices = {0};
    EACH(access, accesses) {
        const Buffer *tensor = access->place->buffer;
        if (tensor->kind == BUFFER_LOCAL || find_common(done, ONE(AccessList, access)) ||
            (list_contains(group->shared, lane) && !expr_uses(access->place, lane)))
            continue;
        PUSH(context, done, *access);
        SliceList chosen = choose_slices(&slicer, tensor);
        EACH(slice, chosen) {
            StagePointers stages = sweep_stages(context, scope_of(&slicer, slice->loop));
            exprs_rewrite(ir, stage_roots(context, stages), use_local, slice);
            PUSH(context, slices, *slice);
        }
    }
    return slices;
}
