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
           may_have_more ? "at least " : "", count, plural(count),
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

/* The last resort: the ends of the ranges within. */
static bool find_in_ranges(Lowering *lowering, NodeList nodes, const Node *index,
                           SizeList *extents) {
    EACH(node, nodes) {
        bool is_found = has_range(*node)
                            ? find_extents(lowering, (*node)->children, index, extents)
                            : find_in_ranges(lowering, (*node)->children, index, extents);
        if (is_found || find_in_ranges(lowering, (*node)->indices, index, extents)) return true;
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
                !(find_extents(lowering, users, node, &extents) ||
                  find_in_ranges(lowering, users, node, &extents) ||
                  find_in_ranges(lowering, nodes, node, &extents)))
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

void check_step_count(Lowering *lowering, const Node *node) {
    if (lowering->indices.count > MOST_INDICES)
        reject(lowering, node, OW_ERR_SHAPE, "at most %d indices may be in use at once",
               MOST_INDICES);
    const Size *steps = size_product(lowering->ir, extents_of(lowering->ir, lowering->indices));
    if (!guard_fits(lowering->ir, steps))
        reject(lowering, node, OW_ERR_SHAPE, "the number of steps overflows 64 bits%s",
               show_symbols(lowering->context, steps));
}

static const Size *bind_range(Lowering *lowering, const Node *range);
static bool is_data_range(Lowering *lowering, const Node *range);
static SizeList bind_data_range(Lowering *lowering, NodeList nodes, int position, NodeList users,
                                DataRange *rest);

/* Puts the indices that have been found in scope, after the `first` that were there. */
static SizeList enter_found(Lowering *lowering, int first, const SizeList *found, int count) {
    SizeList indices = {0};
    for (int i = 0; i < count; i++)
        EACH(index, found[i]) PUSH(lowering->context, indices, *index);
    lowering->indices.count = first;
    EACH(index, indices) PUSH(lowering->context, lowering->indices, *index);
    return indices;
}

SizeList bind_indices(Lowering *lowering, NodeList nodes, NodeList users, DataRange *rest) {
    SizeList *found = NEW_ARRAY(lowering->context, SizeList, nodes.count);
    int first = lowering->indices.count;
    *rest = (DataRange){0};
    bind_inferred(lowering, nodes, users, found);
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        if (!has_range(node)) continue;
        if (rest->items.count) {
            PUSH(lowering->context, rest->items, node);
        } else if (node->kind == NODE_RUN) {
            found[i] = bind_over(lowering, node, lower_sizes(lowering, node->children, 0));
        } else if (is_data_range(lowering, node)) {
            enter_found(lowering, first, found, nodes.count);
            found[i] = bind_data_range(lowering, nodes, i, users, rest);
        } else {
            PUSH(lowering->context, found[i], bind_range(lowering, node));
        }
    }
    SizeList indices = enter_found(lowering, first, found, nodes.count);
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

static _Noreturn void refuse_unbounded(const Lowering *lowering, const Node *range) {
    reject(lowering, range, OW_ERR_SHAPE,
           "cannot tell how far the range of %s may go; clip its ends with min and max",
           range->name);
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
    if (!lowest || !highest) refuse_unbounded(lowering, node);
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

static const Size *step_of(Lowering *lowering, const Node *range) {
    return range->children.count == 3 ? lower_size(lowering, child(range, 2))
                                      : size_constant(lowering->ir, 1);
}

/* The index counts the steps, as many as the longest `distance` between the ends has. */
static const Size *bind_stepped(Lowering *lowering, const Node *node, const Size *start,
                                const Size *step, const Size *distance) {
    Ir *ir = lowering->ir;
    const Size *stride = guard_magnitude(ir, step), *most = size_highest(ir, distance);
    if (!most) refuse_unbounded(lowering, node);
    if (!guard_at_least(ir, most, 0)) most = size_constant(ir, 0);
    const Size *index = size_index(ir, node->name, size_ceil_div(ir, most, stride));
    bind_size(lowering, node->name, size_add(ir, start, size_mul(ir, step, index)));
    if (!size_varies(distance)) return index;
    const Size *next = size_offset(ir, size_mul(ir, stride, index), 1);
    SizeList facts = {0};
    list_bounds(ir, size_sub(ir, distance, next), SIZE_MINIMUM, &facts);
    enter_bound(lowering, next, distance, facts);
    return index;
}

/* Binds `i in a..b step s`, and enters a path if its extent varies. */
static const Size *bind_range(Lowering *lowering, const Node *range) {
    Ir *ir = lowering->ir;
    const Size *start = lower_size(lowering, child(range, 0));
    const Size *end = lower_size(lowering, child(range, 1));
    const Size *step = step_of(lowering, range);
    check_size_length(lowering, range, start);
    check_size_length(lowering, range, end);
    check_size_length(lowering, range, step);
    if (guard_is_zero(ir, step))
        reject(lowering, child(range, 2), OW_ERR_SHAPE, "the step of a range cannot be 0");
    bool falls = !guard_at_least(ir, step, 0);
    const Size *distance = falls ? size_sub(ir, start, end) : size_sub(ir, end, start);
    if (size_varies(distance) && size_is(step, 1)) return bind_varying(lowering, range, start, end);
    if (size_varies(distance) || guard_at_least(ir, distance, 0))
        return bind_stepped(lowering, range, start, step, distance);
    if (size_varies(start))
        reject(lowering, range, OW_ERR_SHAPE, "the range of %s has the negative extent %" PRId64,
               range->name, distance->hint);
    reject(lowering, range, OW_ERR_SHAPE,
           "the range of %s, %" PRId64 "..%" PRId64 ", has a negative extent%s", range->name,
           start->hint, end->hint,
           falls ? " for its step; to run backwards, start at the top, as in N - 1..-1 step -1"
                 : "");
}

const Size *range_limit(Lowering *lowering, const Node *range) {
    Ir *ir = lowering->ir;
    if (is_data_range(lowering, range))
        return index_extent(look_up(lowering, range->name)->sizes.items[0]);
    bool falls = !guard_at_least(ir, step_of(lowering, range), 0);
    return size_highest(ir, size_offset(ir, lower_size(lowering, child(range, !falls)), falls));
}

/* ---- Ranges from data ---- */

/* Most are loops of their own (control.c). But if each row has its own line of a tensor for the
 * range to lie in, as with `j in 0..length[b]` and `v[b, j, d]`, the index goes along that line
 * under a condition. The formula then stays a product, or part of a softmax, whose loops the mask
 * narrows. */

static bool is_data_range(Lowering *lowering, const Node *range) {
    EACH(end, range->children)
        if (!is_size(lowering, *end)) return true;
    return size_varies(step_of(lowering, range));
}

static const Expr *lower_end(Lowering *lowering, const Node *end) {
    Ir *ir = lowering->ir;
    if (is_size(lowering, end)) return expr_size(ir, OW_I64, lower_size(lowering, end));
    ow_type type = type_or_default(infer_type(lowering, end));
    if (!type_is_integer(type))
        reject(lowering, end, OW_ERR_TYPE, "a range takes integers, but %s is %s; use %s",
               quote(lowering, end), ow_type_name(type), advise_cast(lowering, end, OW_I64));
    bool was_in_range = lowering->in_range;
    lowering->in_range = true;
    const Expr *value = lower_value(lowering, end, type);
    lowering->in_range = was_in_range;
    if (value->type == OW_U64)
        value = expr_apply(ir, OP_MIN, value, expr_constant(ir, OW_U64, INT64_MAX));
    return expr_cast(ir, OW_I64, value);
}

static bool moves_with(const Lowering *lowering, const Node *node, const Size *index) {
    const Binding *binding = may_be_index(node) ? look_up(lowering, node->name) : NULL;
    for (int i = 0; binding && i < binding->sizes.count; i++)
        if (size_uses(binding->sizes.items[i], index)) return true;
    for (int i = 0; is_size_operation(node) && i < node->children.count; i++)
        if (moves_with(lowering, child(node, i), index)) return true;
    return false;
}

static bool has_line_for_each(const Lowering *lowering, const Node *access, SizeList rows) {
    EACH(row, rows) {
        bool moves = false;
        EACH(subscript, access->children) moves |= moves_with(lowering, *subscript, *row);
        if (!moves) return false;
    }
    return true;
}

/* An access that always counts, has such lines, and has the range's index as a whole subscript. */
static const Node *find_line(Lowering *lowering, const Node *node, const Node *range, SizeList rows,
                             SizeList *extent) {
    Node index = {NODE_NAME, .name = range->name};
    if (node->kind == NODE_ACCESS && has_line_for_each(lowering, node, rows) &&
        (find_in_access(lowering, node, &index, extent) ||
         find_in_access(lowering, node, range, extent)))
        return node;
    EACH(own, node->indices)
        if (has_range(*own)) return NULL;
    const Node *found = NULL;
    for (int i = 0; i < node->children.count && !found; i++)
        if (always_counts(node, i))
            found = find_line(lowering, child(node, i), range, rows, extent);
    return found;
}

/* The indices that the ends depend on. What a loop may have stored depends on all the loops. */
static SizeList rows_of(const Lowering *lowering, const Expr *ends) {
    ExprList nodes = expr_nodes(lowering->ir, ends);
    EACH(node, nodes)
        if ((*node)->buffer && (*node)->buffer->kind == BUFFER_TEMPORARY)
            return list_join(lowering->context, ends->indices,
                             list_slice(lowering->indices, 0, lowering->loop_count));
    return ends->indices;
}

static void check_within_line(Lowering *lowering, const Node *access, DataRange range,
                              const Size *extent) {
    Ir *ir = lowering->ir;
    const Expr *limit = expr_size(ir, OW_I64, extent);
    const Expr *is_below = expr_apply(ir, OP_LESS, range.start, expr_constant(ir, OW_I64, 0));
    const Expr *leaves = expr_apply(ir, OP_OR, is_below, expr_apply(ir, OP_LESS, limit, range.end));
    const Expr *outside =
        expr_select(ir, is_below, range.start, expr_apply(ir, OP_MAX, range.start, limit));
    if (!domain_is_empty(ir, lowering->indices))
        add_check(lowering, access,
                  expr_apply(ir, OP_AND, expr_apply(ir, OP_LESS, range.start, range.end), leaves),
                  outside,
                  (Failure){OW_ERR_INDEX,
                            format_text(lowering->context, "in %s, the subscript ",
                                        quote(lowering, access)),
                            format_text(lowering->context, " is outside %s", access->name)});
}

/* Binds the index to a line, or else leaves the range in `rest`. */
static SizeList bind_data_range(Lowering *lowering, NodeList nodes, int position, NodeList users,
                                DataRange *rest) {
    Ir *ir = lowering->ir;
    const Node *node = nodes.items[position];
    DataRange range = {.start = lower_end(lowering, child(node, 0)),
                       .step = expr_constant(ir, OW_I64, 1)};
    range.end = lower_end(lowering, child(node, 1));
    if (node->children.count == 3) range.step = lower_end(lowering, child(node, 2));
    const Expr *is_filled = expr_apply(ir, OP_LESS, range.start, range.end);
    SizeList rows = rows_of(lowering, is_filled), extent = {0};
    SizeList own = list_slice(lowering->indices, lowering->loop_count,
                              lowering->indices.count - lowering->loop_count);
    bool defines = users.count > 0 && users.items[0]->kind == NODE_ACCESS &&
                   !look_up(lowering, users.items[0]->name);
    bool has_others =
        position + 1 < nodes.count || list_without(lowering->context, own, rows).count;
    const Node *line = NULL;
    EACH(user, users)
        if (!line && (defines || has_others) && node->children.count == 2)
            line = find_line(lowering, *user, node, rows, &extent);
    if (!line) {
        *rest = range;
        PUSH(lowering->context, rest->items, node);
        return (SizeList){0};
    }
    check_within_line(lowering, line, range, extent.items[0]);
    SizeList index = bind_over(lowering, node, extent);
    const Expr *value = expr_size(ir, OW_I64, index.items[0]);
    const Expr *is_within = expr_apply(ir, OP_LESS, value, range.end);
    if (range.start != expr_constant(ir, OW_I64, 0))
        is_within =
            expr_apply(ir, OP_AND, expr_apply(ir, OP_AT_MOST, range.start, value), is_within);
    enter_path(lowering, node, is_within, true);
    return index;
}
