/* Finds wavefronts. In a nest such as Gauss-Seidel's or an edit distance's, no loop is independent,
 * but every dependence has a short, known distance. The points of a slanted line then need only
 * earlier lines, and each is computed from the same values as in written order:
 *
 *     for i, j { d[i, j] = f(d[i - 1, j], d[i, j - 1]) }     distances (1, 0) and (0, 1)
 *         ->   for s { for all i { j = s - i; d[i, j] = ... } }
 *
 * A point's statements are first made one simultaneous store, so that branches become selects and
 * its own temporaries go. */
#include "transform/skew.h"

#include <stdlib.h>

enum {
    FEWEST_ROWS = 12,
    FEWEST_COLUMNS = 24,
    MOST_NODES = 400,
    MOST_RECURRENCES = 8,
    MOST_SKEW = 4,
    MOST_BRANCHES = 6
};

typedef struct Finder {
    Ir *ir;
    Wavefront *front;
    SizeList loops, fixed; /* the row and the column; and what stays while those run */
    AccessList accesses;   /* as written */
    const AccessList *reads;
} Finder;

static bool is_same_place(const Expr *node, const Expr *place) {
    return node->buffer && memory_of(node->buffer) == memory_of(place->buffer) &&
           list_equals(node->sizes, place->sizes);
}

static int count_reads(AccessList accesses, const Buffer *buffer) {
    int count = 0;
    EACH(access, accesses) count += !access->writes && access->place->buffer == buffer;
    return count;
}

static AccessList point_accesses(Ir *ir, const Wavefront *front) {
    AccessList accesses = level_accesses(ir, front->stores);
    EACH(check, front->checks) add_accesses(ir, check, &accesses);
    return accesses;
}

/* ---- One point as one store ---- */

static const Expr *forward(Ir *ir, const Expr *node, void *stores) {
    (void)ir;
    EACH(store, *(StageList *)stores)
        if (is_same_place(node, store->target)) return store->value;
    return node;
}

void forward_stores(Ir *ir, Stage *stage, StageList stores) {
    stage_rewrite(ir, stage, forward, &stores);
}

static bool add_level(Ir *ir, Wavefront *front, StageList level) {
    StageList before = {0};
    EACH(store, front->stores) PUSH(ir->context, before, *store);
    EACH(original, level) {
        Stage stage = *original;
        if (stage.target->kind != EXPR_LOAD || stage.is_rare || stage_barrier(ir, &stage) ||
            stage_vote(&stage))
            return false;
        if (stage.condition && !stage.failure) {
            stage.value = expr_select(ir, stage.condition, stage.value, stage.target);
            stage.condition = NULL;
        }
        forward_stores(ir, &stage, before);
        StageList *list = stage.failure ? &front->checks : &front->stores;
        for (int i = 0; !stage.failure && i < list->count; i++)
            if (is_same_place(list->items[i].target, stage.target)) remove_stage(list, i--);
        PUSH(ir->context, *list, stage);
    }
    return true;
}

/* All the maps get the first one's indices. */
static bool join_maps(Finder *finder, SweepList maps) {
    Ir *ir = finder->ir;
    SizeList batch = finder->front->batch = maps.items[0].kept;
    EACH(map, maps) {
        if (map->body.count || map->inner.count || map->kept.count != batch.count) return false;
        Sweep own = sweep_copy(ir->context, map);
        Renaming renaming =
            match_indices(ir, finder->accesses, batch, level_accesses(ir, own.outer), own.kept);
        sweep_rename(ir, &own, renaming);
        if (renaming.from.count < batch.count || !add_level(ir, finder->front, own.outer))
            return false;
        EACH(stage, own.outer) add_accesses(ir, stage, &finder->accesses);
    }
    return true;
}

static bool is_under(Ir *ir, const Expr *root, const Expr *place) {
    ExprList nodes = expr_nodes(ir, root);
    EACH(node, nodes)
        if (is_same_place(*node, place)) return true;
    return false;
}

/* Whether the place is read for any outcome of the conditions. After `if` and `else` it is not. */
static bool is_needed(Ir *ir, const Expr *value, const Expr *place, int branches) {
    if (!is_under(ir, value, place)) return false;
    const Expr *test = NULL;
    ExprList nodes = expr_nodes(ir, value);
    EACH(node, nodes)
        if ((*node)->kind == EXPR_SELECT && is_under(ir, *node, place)) test = (*node)->operands[0];
    while (test && test->kind == EXPR_APPLY && operation_is_logical(test->op))
        test = test->operands[0];
    if (!test || !branches || is_under(ir, test, place)) return true;
    for (int truth = 0; truth < 2; truth++)
        if (is_needed(ir, expr_replace(ir, value, test, expr_constant(ir, OW_BOOL, truth)), place,
                      branches - 1))
            return true;
    return false;
}

static void drop_old_value(Ir *ir, StageList stores, const Expr *place) {
    EACH(store, stores)
        if (is_needed(ir, store->value, place, MOST_BRANCHES)) return;
    Stage zero = {.target = place, .value = expr_constant(ir, place->type, 0)};
    EACH(store, stores) forward_stores(ir, store, ONE(StageList, &zero));
}

static void drop_unread_stores(Finder *finder) {
    StageList *stores = &finder->front->stores;
    EACH(store, *stores) drop_old_value(finder->ir, *stores, store->target);
    AccessList left = point_accesses(finder->ir, finder->front);
    for (int i = 0; i < stores->count; i++) {
        const Buffer *buffer = stage_buffer(&stores->items[i]);
        if (buffer->kind == BUFFER_TEMPORARY && !count_reads(left, buffer) &&
            count_reads(finder->accesses, buffer) == finder->reads[buffer->slot].count)
            remove_stage(stores, i--);
    }
}

/* ---- Neighbours ---- */

/* Each of the two loops walks one dimension, an element at a time. */
static bool add_recurrence(Finder *finder, const Expr *frame) {
    Ir *ir = finder->ir;
    Recurrence recurrence = {frame, {-1, -1}};
    for (int d = 0; d < frame->sizes.count; d++) {
        const Size *subscript = frame->sizes.items[d];
        int loop = size_uses(subscript, finder->front->column);
        if (!size_uses(subscript, finder->loops.items[loop])) {
            if (frame->inside &&
                !(always_at_most(ir, size_constant(ir, 0), subscript) &&
                  always_at_most(ir, size_offset(ir, subscript, 1), frame->buffer->shape.items[d])))
                return false;
            continue;
        }
        const Size *step = size_stride(ir, subscript, finder->loops.items[loop]);
        if (subscript->indices.count > 1 || !step || !(size_is(step, 1) || size_is(step, -1)) ||
            recurrence.dimensions[loop] >= 0)
            return false;
        recurrence.dimensions[loop] = d;
    }
    PUSH(ir->context, finder->front->recurrences, recurrence);
    return recurrence.dimensions[0] >= 0 && finder->front->recurrences.count <= MOST_RECURRENCES;
}

/* Relates the access to each store that it meets. One that meets none is an input. */
static bool add_neighbour(Finder *finder, Access access) {
    Wavefront *front = finder->front;
    Neighbour own = {access.place, -1, .writes = access.writes};
    EACH(store, front->neighbours) {
        if (!store->writes) continue;
        Dependence found =
            find_dependence(finder->ir, store->place, access.place, finder->loops, finder->fixed);
        if (!found.may_exist) continue;
        bool has_columns = front->recurrences.items[store->recurrence].dimensions[1] >= 0;
        int64_t rows = store->rows - found.distance[0];
        int64_t columns = store->columns - found.distance[1];
        if (!(has_columns ? found.is_known[0] && found.is_known[1]
                          : is_same_place(access.place, store->place)) ||
            llabs(rows) > FARTHEST_NEIGHBOUR || llabs(columns) > FARTHEST_NEIGHBOUR ||
            (own.recurrence >= 0 && own.recurrence != store->recurrence))
            return false;
        own = (Neighbour){access.place, store->recurrence, (int)rows, (int)columns, access.writes};
    }
    if (own.recurrence < 0 && !access.writes) return true;
    if (own.recurrence < 0 && !add_recurrence(finder, access.place)) return false;
    if (own.recurrence < 0) own.recurrence = front->recurrences.count - 1;
    Recurrence *recurrence = &front->recurrences.items[own.recurrence];
    recurrence->store_count += access.writes;
    PUSH(finder->ir->context, front->neighbours, own);
    for (int d = 0; d < access.place->sizes.count; d++) /* or it could be in another plane */
        if (d != recurrence->dimensions[0] && d != recurrence->dimensions[1] &&
            access.place->sizes.items[d] != recurrence->frame->sizes.items[d])
            return false;
    return true;
}

const Neighbour *find_neighbour(const Wavefront *front, const Expr *node) {
    EACH(neighbour, front->neighbours)
        if (neighbour->place == node) return neighbour;
    return NULL;
}

static bool has_neighbours(Ir *ir, const Wavefront *front, const Expr *root) {
    ExprList nodes = expr_nodes(ir, root);
    EACH(node, nodes)
        if (find_neighbour(front, *node)) return true;
    return false;
}

static bool find_neighbours(Finder *finder) {
    Ir *ir = finder->ir;
    const Wavefront *front = finder->front;
    AccessList accesses = point_accesses(ir, front);
    for (int reads = 0; reads < 2; reads++)
        EACH(access, accesses)
            if (access->writes != reads && !add_neighbour(finder, *access)) return false;
    EACH(check, front->checks)
        if (has_neighbours(ir, front, check->condition) || has_neighbours(ir, front, check->value))
            return false;
    EACH(store, front->stores) {
        ExprList nodes = expr_nodes(ir, store->value);
        EACH(node, nodes)
            if ((*node)->kind == EXPR_PICK && has_neighbours(ir, front, *node)) return false;
    }
    return true;
}

/* The least with which each dependence leads to a later line. */
static int find_skew(const Wavefront *front) {
    int skew = 1;
    EACH(upper, front->neighbours)
        EACH(lower, front->neighbours)
            while (upper->recurrence == lower->recurrence && (upper->writes || lower->writes) &&
                   lower->rows > upper->rows &&
                   lower->columns - upper->columns + skew * (lower->rows - upper->rows) < 1)
                skew++;
    return skew;
}

/* ---- What need not pass through memory ---- */

static bool is_fresh(const Wavefront *front, const Recurrence *recurrence) {
    EACH(read, front->neighbours)
        if (&front->recurrences.items[read->recurrence] == recurrence && !read->writes &&
            (read->rows ? read->rows > 0 : read->columns >= 0))
            return false;
    return recurrence->store_count == 1 && recurrence->dimensions[1] >= 0 &&
           !recurrence->frame->inside;
}

static bool is_at_an_end(const Finder *finder, const Recurrence *recurrence, const Expr *load) {
    for (int loop = 0; loop < 2; loop++) {
        const Size *index = finder->loops.items[loop];
        int d = recurrence->dimensions[loop];
        if (load->sizes.items[d] ==
            size_substitute(finder->ir, recurrence->frame->sizes.items[d], index,
                            size_offset(finder->ir, index_extent(index), -1)))
            return true;
    }
    return false;
}

static bool is_transient(const Finder *finder, const Recurrence *recurrence) {
    const Buffer *buffer = recurrence->frame->buffer;
    if (!recurrence->is_fresh || buffer->kind != BUFFER_TEMPORARY) return false;
    AccessList own = point_accesses(finder->ir, finder->front);
    EACH(access, own)
        if (access->place->buffer == buffer && !find_neighbour(finder->front, access->place))
            return false;
    EACH(read, finder->reads[buffer->slot])
        if (!expr_uses_any(read->place, finder->loops) &&
            !is_at_an_end(finder, recurrence, read->place) &&
            may_meet(finder->ir, recurrence->frame, read->place, (SizeList){0}))
            return false;
    return true;
}

/* ---- The nest ---- */

/* A batch that lies innermost in memory has vectors as it is. */
static bool is_batch(const Finder *finder, SizeList outer) {
    Ir *ir = finder->ir;
    const Expr *frame = finder->front->recurrences.items[0].frame;
    EACH(index, finder->front->batch) {
        const Size *stride = size_stride(ir, load_offset(ir, frame), *index);
        if (find_carrier(ir, finder->accesses, *index, outer) ||
            (stride && likely_at_least(ir, index_extent(*index), FEWEST_ROWS) &&
             likely_holds(ir, stride, IS_EQUAL, size_constant(ir, type_size(frame->type)))))
            return false;
    }
    return true;
}

Wavefront *find_wavefront(Ir *ir, const Sweep *loop, SizeList outer, const AccessList *reads) {
    const Sweep *inner = loop->body.items;
    if (loop->body.count != 1 || !inner->body.count || count_nodes(ir, inner->body) > MOST_NODES)
        return NULL;
    Wavefront *front = NEW(ir->context, Wavefront);
    *front = (Wavefront){loop->kept.items[0], inner->kept.items[0]};
    Finder finder = {ir, front, list_join(ir->context, loop->kept, inner->kept), .reads = reads};
    if (!join_maps(&finder, inner->body)) return NULL;
    finder.fixed = list_join(ir->context, outer, front->batch);
    drop_unread_stores(&finder);
    if (!front->stores.count || !find_neighbours(&finder) || !is_batch(&finder, outer)) return NULL;
    front->skew = find_skew(front);
    if (front->skew > MOST_SKEW || !likely_at_least(ir, index_extent(front->row), FEWEST_ROWS) ||
        !likely_at_least(ir, index_extent(front->column), FEWEST_COLUMNS))
        return NULL;
    EACH(recurrence, front->recurrences) {
        recurrence->is_fresh = is_fresh(front, recurrence);
        recurrence->is_transient = is_transient(&finder, recurrence);
    }
    return front;
}

bool can_pipeline(Ir *ir, const Wavefront *front, const Sweep *loop, SizeList outer) {
    enum { FEWEST_PASSES = 4 };
    AccessList accesses = point_accesses(ir, front);
    EACH(index, front->batch)
        if (find_carrier(ir, accesses, *index, outer)) return false;
    SizeList loops = list_join(ir->context, ONE(SizeList, &front->row), loop->kept);
    EACH(store, front->stores) {
        EACH(access, accesses) {
            Dependence found = find_dependence(ir, store->target, access->place, loops, outer);
            if (found.may_exist &&
                (!found.is_known[0] || llabs(found.distance[0]) > 2 * (int64_t)FARTHEST_NEIGHBOUR))
                return false;
        }
    }
    return likely_at_least(ir, index_extent(loop->kept.items[0]), FEWEST_PASSES);
}

/* ---- Fills ---- */

static void narrow_fill(Ir *ir, SweepList *earlier, const Expr *frame, SizeList indices) {
    for (int i = earlier->count - 1; i >= 0 && i >= earlier->count - MOST_SKIPPED; i--) {
        const Sweep *sweep = &earlier->items[i];
        AccessList accesses = sweep_accesses(ir, ONE(SweepList, sweep));
        EACH(access, accesses)
            if (!access->writes && may_meet(ir, frame, access->place, (SizeList){0})) return;
        if (sweep->outer.count != 1 || sweep->inner.count) continue;
        Stage fill = sweep->outer.items[0];
        fill.domain = sweep->kept;
        if (!stage_covers(ir, &fill) || fill.target->buffer != frame->buffer) continue;
        StageList borders = {0};
        if (!find_borders(ir, fill, frame, indices, &borders)) return;
        SweepList sweeps = {earlier->items, i, 0}, parts = make_sweeps(ir, borders);
        EACH(part, parts) PUSH(ir->context, sweeps, *part);
        while (++i < earlier->count) PUSH(ir->context, sweeps, earlier->items[i]);
        *earlier = sweeps;
        return;
    }
}

void narrow_fills(Ir *ir, SweepList *earlier, const Wavefront *front) {
    SizeList loops = {(const Size *[]){front->row, front->column}, 2, 0};
    EACH(recurrence, front->recurrences)
        if (recurrence->is_fresh)
            narrow_fill(ir, earlier, recurrence->frame,
                        list_join(ir->context, front->batch, loops));
}
