/* An index ranges over a dimension whose whole subscript it is, unless it has a range of its own.
 * The first such dimension gives the range; lower_access() holds the others to it. */
#include "lang/lowering.h"
#include <inttypes.h>

enum { MOST_INDICES = 256 }; /* in scope at once, with runs spread out */

void check_subscript_count(const Lowering *lowering, const Node *access, const View *view,
                           int count, bool may_have_more) {
    if (count == view->shape.count || (count < view->shape.count && may_have_more)) return;
    reject(lowering, access, OW_ERR_SHAPE, "%s is %s, but has %s%d subscript%s here%s",
           access->name, show_shape(lowering, view->type, view->shape),
           may_have_more ? "at least " : "", count, count == 1 ? "" : "s",
           access->kind == NODE_NAME
               ? "; formulas go element by element, as in y[i...] = x[i...] + 1"
               : "");
}

/* How many dimensions an item of an access covers, or -1 if that is not known yet. */
static int item_length(const Lowering *lowering, const Node *item) {
    if (item->kind != NODE_RUN) return 1;
    const Binding *run = look_up(lowering, (has_range(item) ? child(item, 0) : item)->name);
    return run ? run->sizes.count : -1;
}

/* One unknown run takes what is left. Several follow the tensor's declaration, item by item. */
static bool measure_items(const Lowering *lowering, const Node *access, const View *view,
                          int *lengths) {
    int unknown = 0;
    int rest = view->shape.count;
    for (int i = 0; i < access->children.count; i++) {
        lengths[i] = item_length(lowering, child(access, i));
        if (lengths[i] < 0) unknown++;
        if (lengths[i] > 0) rest -= lengths[i];
    }
    check_subscript_count(lowering, access, view, view->shape.count - rest, unknown > 0);
    if (unknown > 1 && view->segments.count != access->children.count) return false;
    for (int i = 0; i < access->children.count; i++) {
        if (lengths[i] < 0) lengths[i] = unknown == 1 ? rest : view->segments.items[i];
        if (unknown > 1 && lengths[i] != view->segments.items[i]) return false;
    }
    return true;
}

static bool find_in_access(Lowering *lowering, const Node *access, const Node *index,
                           SizeList *extents) {
    const Binding *tensor = look_up(lowering, access->name);
    int *lengths = NEW_ARRAY(lowering->context, int, access->children.count);
    if (!tensor || !measure_items(lowering, access, tensor->view, lengths)) return false;
    for (int i = 0, first = 0; i < access->children.count; first += lengths[i++]) {
        const Node *item = child(access, i);
        if (item->kind != index->kind || !same_text(item->name, index->name)) continue;
        *extents = list_slice(tensor->view->shape, first, lengths[i]);
        return true;
    }
    return false;
}

static bool find_extents(Lowering *lowering, NodeList users, const Node *index, SizeList *extents) {
    EACH(user, users) {
        if ((*user)->kind == NODE_ACCESS && find_in_access(lowering, *user, index, extents))
            return true;
        if (find_extents(lowering, (*user)->children, index, extents)) return true;
    }
    return false;
}

static SizeList bind_over(Lowering *lowering, const Node *node, SizeList extents) {
    Binding *binding = bind_name(lowering, node->name);
    EACH(extent, extents)
        PUSH(lowering->context, binding->sizes, size_index(lowering->ir, node->name, *extent));
    binding->spans_whole = !has_range(node);
    return binding->sizes;
}

static void bind_inferred(Lowering *lowering, NodeList nodes, NodeList users, SizeList *found) {
    for (bool progress = true; progress;) { /* one run's length may reveal another's */
        progress = false;
        for (int i = 0; i < nodes.count; i++) {
            const Node *node = nodes.items[i];
            SizeList extents;
            if (has_range(node) || look_up(lowering, node->name) ||
                !find_extents(lowering, users, node, &extents))
                continue;
            found[i] = bind_over(lowering, node, extents);
            progress = true;
        }
    }
    EACH(node, nodes)
        if (!has_range(*node) && !look_up(lowering, (*node)->name))
            reject(lowering, *node, OW_ERR_SHAPE,
                   "the index %s has no range: it is not the whole subscript of any dimension; "
                   "give it one, as in %s in %s",
                   quote(lowering, *node), quote(lowering, *node),
                   (*node)->kind == NODE_RUN ? "A..." : "0..N");
}

static void check_step_count(Lowering *lowering, const Node *node) {
    if (lowering->indices.count > MOST_INDICES)
        reject(lowering, node, OW_ERR_SHAPE, "at most %d indices may be in use at once",
               MOST_INDICES);
    const Size *steps = size_product(lowering->ir, extents_of(lowering->ir, lowering->indices));
    if (!guard_fits(lowering->ir, steps))
        reject(lowering, node, OW_ERR_SHAPE, "the number of steps overflows 64 bits%s",
               show_symbols(lowering->context, steps));
}

static const Size *bind_range(Lowering *lowering, const Node *range);

SizeList bind_indices(Lowering *lowering, NodeList nodes, NodeList users) {
    SizeList *found = NEW_ARRAY(lowering->context, SizeList, nodes.count);
    bind_inferred(lowering, nodes, users, found);
    SizeList indices = {0};
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        if (node->kind == NODE_RANGE)
            PUSH(lowering->context, found[i], bind_range(lowering, node));
        else if (has_range(node))
            found[i] = bind_over(lowering, node, lower_sizes(lowering, node->children, 0));
        EACH(index, found[i]) PUSH(lowering->context, indices, *index);
    }
    EACH(index, indices) PUSH(lowering->context, lowering->indices, *index);
    if (nodes.count > 0) check_step_count(lowering, nodes.items[0]);
    return indices;
}

/* ---- Explicit ranges ---- */

/* `i in start..end`. An index's extent never depends on another index, so a range whose extent does
 * becomes a wider one, with conditions. */

enum { MOST_BOUNDS = 16 };

typedef struct Range {
    const Size *start, *extent;
} Range;

/* Lists the size, and for `rest + max(a, b)` also `rest + a` and `rest + b`; or likewise for min.
 */
static void list_bounds(Ir *ir, const Size *size, SizeKind kind, SizeList *bounds) {
    if (bounds->count == MOST_BOUNDS) return;
    PUSH(ir->context, *bounds, size);
    EACH(term, size->terms) {
        if (term->coefficient != 1 || term->factors.count != 1) continue;
        const Size *atom = term->factors.items[0];
        if (atom->kind != kind) continue;
        const Size *rest = size_sub(ir, size, atom);
        list_bounds(ir, size_add(ir, rest, atom->left), kind, bounds);
        list_bounds(ir, size_add(ir, rest, atom->right), kind, bounds);
        return;
    }
}

static const Size *find_quotient(const Size *size, int64_t sign) {
    EACH(term, size->terms) {
        const Size *atom = term->factors.count == 1 ? term->factors.items[0] : NULL;
        if (atom && term->coefficient == sign && atom->kind == SIZE_DIV && size_varies(atom))
            return atom;
    }
    return NULL;
}

/* b / m - a / m <= ceil((b - a) / m) for m > 0, which bounds the cells of i * N / m. */
static const Size *longest(Ir *ir, const Size *extent) {
    const Size *end = find_quotient(extent, 1);
    const Size *start = find_quotient(extent, -1);
    if (!end || !start || end->right != start->right || size_varies(end->right) ||
        !guard_at_least(ir, end->right, 1))
        return extent;
    const Size *step = size_ceil_div(ir, size_sub(ir, end->left, start->left), end->right);
    return size_add(ir, size_add(ir, size_sub(ir, extent, end), start), step);
}

/* A clipped window such as max(i - 1, 0)..min(i + 2, N) stays a window. Any other range goes from
 * its lowest start to its highest end. */
static Range widen(Lowering *lowering, const Node *node, SizeList starts, SizeList ends) {
    Ir *ir = lowering->ir;
    EACH(start, starts) {
        EACH(end, ends) {
            const Size *extent = longest(ir, size_sub(ir, *end, *start));
            if (size_varies(*start) && !size_varies(extent)) return (Range){*start, extent};
        }
    }
    const Size *lowest = size_lowest(ir, starts.items[0]);
    const Size *highest = size_highest(ir, ends.items[0]);
    if (!lowest || !highest)
        reject(lowering, node, OW_ERR_SHAPE,
               "cannot tell how far the range of %s may go; clip its ends with min and max",
               node->name);
    return (Range){lowest, size_sub(ir, highest, lowest)};
}

static const Size *bind_within(Lowering *lowering, const Node *node, Range range) {
    const Size *index = size_index(lowering->ir, node->name, range.extent);
    bind_size(lowering, node->name, size_add(lowering->ir, range.start, index));
    return index;
}

static const Size *bind_varying(Lowering *lowering, const Node *node, const Size *start,
                                const Size *end) {
    Ir *ir = lowering->ir;
    SizeList starts = {0};
    SizeList ends = {0};
    list_bounds(ir, start, SIZE_MAXIMUM, &starts);
    list_bounds(ir, end, SIZE_MINIMUM, &ends);
    Range range = widen(lowering, node, starts, ends);
    if (!guard_at_least(ir, range.extent, 0)) range.extent = size_constant(ir, 0);
    const Size *index = bind_within(lowering, node, range);
    const Size *value = size_add(ir, range.start, index);
    const Size *next = size_offset(ir, value, 1);
    EACH(bound, starts) *bound = size_sub(ir, value, *bound);
    EACH(bound, ends) *bound = size_sub(ir, *bound, next);
    enter_bound(lowering, start, value, starts);
    enter_bound(lowering, next, end, ends);
    return index;
}

/* Binds `i in a..b`, and enters a path if its extent varies. */
static const Size *bind_range(Lowering *lowering, const Node *range) {
    Ir *ir = lowering->ir;
    const Size *start = lower_size(lowering, child(range, 0));
    const Size *end = lower_size(lowering, child(range, 1));
    const Size *extent = size_sub(ir, end, start);
    check_size_length(lowering, range, start);
    check_size_length(lowering, range, end);
    if (size_varies(extent)) return bind_varying(lowering, range, start, end);
    if (guard_at_least(ir, extent, 0)) return bind_within(lowering, range, (Range){start, extent});
    if (size_varies(start))
        reject(lowering, range, OW_ERR_SHAPE, "the range of %s has the negative extent %" PRId64,
               range->name, extent->hint);
    reject(lowering, range, OW_ERR_SHAPE,
           "the range of %s, %" PRId64 "..%" PRId64 ", has a negative extent", range->name,
           start->hint, end->hint);
}
