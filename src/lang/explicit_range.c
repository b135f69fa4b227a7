/* `i in start..end`. An index's extent never depends on another index, so a range whose extent does
 * becomes a wider one, with conditions. */
#include "lang/lowering.h"

#include <inttypes.h>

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
        !size_at_least(ir, end->right, 1))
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
    if (!size_at_least(ir, range.extent, 0)) range.extent = size_constant(ir, 0);
    const Size *index = bind_within(lowering, node, range);
    const Size *value = size_add(ir, range.start, index);
    const Size *next = size_offset(ir, value, 1);
    EACH(bound, starts) *bound = size_sub(ir, value, *bound);
    EACH(bound, ends) *bound = size_sub(ir, *bound, next);
    enter_bound(lowering, start, value, starts);
    enter_bound(lowering, next, end, ends);
    return index;
}

const Size *bind_range(Lowering *lowering, const Node *range) {
    Ir *ir = lowering->ir;
    const Size *start = lower_size(lowering, child(range, 0));
    const Size *end = lower_size(lowering, child(range, 1));
    const Size *extent = size_sub(ir, end, start);
    check_size_length(lowering, range, start);
    check_size_length(lowering, range, end);
    if (size_varies(extent)) return bind_varying(lowering, range, start, end);
    if (size_at_least(ir, extent, 0)) return bind_within(lowering, range, (Range){start, extent});
    if (size_varies(start))
        reject(lowering, range, OW_ERR_SHAPE, "the range of %s has the negative extent %" PRId64,
               range->name, extent->hint);
    reject(lowering, range, OW_ERR_SHAPE,
           "the range of %s, %" PRId64 "..%" PRId64 ", has a negative extent", range->name,
           start->hint, end->hint);
}
