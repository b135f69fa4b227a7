/* The indices of a formula's target. Most are whole subscripts. Those of a store with a stride are
 * scaled and shifted:
 *
 *     y[2 * i + 1] = x[i]          i ranges over x, like any index
 *     y[2 * i + 1] = 0             with no such dimension, it takes as many values as fit into y
 *     y[i * M + j] = x[i, j]       each point must have an element of its own */
#include "lang/lowering.h"

/* Adds the names in a subscript that are not bound yet. */
static void find_new_names(Lowering *lowering, const Node *node, NodeList *names) {
    if (may_be_index(node) && !look_up(lowering, node->name) && !lists_name(*names, node))
        PUSH(lowering->context, *names, node);
    if (node->kind != NODE_APPLY) return;
    EACH(operand, node->children) find_new_names(lowering, *operand, names);
}

static bool is_whole_subscript_in(const Node *node, const Node *index) {
    EACH(item, node->children) {
        bool is_it = may_be_index(*item) && same_text((*item)->name, index->name);
        if (is_it ? node->kind == NODE_ACCESS : is_whole_subscript_in(*item, index)) return true;
    }
    return false;
}

static bool has_run(const Node *target, int from, int to) {
    for (int i = from; i < to; i++)
        if (child(target, i)->kind == NODE_RUN) return true;
    return false;
}

/* Of the dimension that an item of the target subscripts; NULL if runs hide that. */
static const Size *extent_at(Lowering *lowering, const Node *target, int item) {
    const View *view = look_up(lowering, target->name)->view;
    int count = target->children.count, dimension = item;
    if (has_run(target, 0, item))
        dimension = has_run(target, item, count) ? -1 : view->shape.count - count + item;
    return dimension >= 0 && dimension < view->shape.count ? view->shape.items[dimension] : NULL;
}

/* Binds the one new index of a subscript to all the values that fit. */
static const Size *bind_fitted(Lowering *lowering, const Node *index, const Node *subscript,
                               const Size *extent) {
    Ir *ir = lowering->ir;
    const Size **value = bind_size(lowering, index->name, size_constant(ir, 0))->sizes.items;
    const Size *start = lower_size(lowering, subscript);
    *value = size_constant(ir, 1);
    const Size *stride = size_sub(ir, lower_size(lowering, subscript), start);
    if (size_varies(start) || size_varies(stride))
        reject(lowering, subscript, OW_ERR_SHAPE,
               "the index %s has no range; to store at %s, use 'for'", index->name,
               quote(lowering, subscript));
    if (guard_is_zero(ir, stride))
        reject(lowering, subscript, OW_ERR_SHAPE,
               "%s is the same element for two values of %s; to store in order, use 'for'",
               quote(lowering, subscript), index->name);
    const Size *room =
        guard_at_least(ir, stride, 0) ? size_sub(ir, extent, start) : size_offset(ir, start, 1);
    const Size *count = size_ceil_div(ir, room, guard_magnitude(ir, stride));
    *value =
        size_index(ir, index->name, guard_at_least(ir, count, 0) ? count : size_constant(ir, 0));
    PUSH(lowering->context, lowering->indices, *value);
    return *value;
}

SizeList bind_domain(Lowering *lowering, const Node *target, const Node *value, DataRange *rest) {
    SizeList fitted = {0};
    for (int i = 0; i < target->children.count; i++) {
        NodeList names = {0};
        find_new_names(lowering, child(target, i), &names);
        if (names.count != 1 || is_whole_subscript_in(target, names.items[0]) ||
            is_whole_subscript_in(value, names.items[0]))
            continue;
        const Size *extent = extent_at(lowering, target, i);
        if (extent)
            PUSH(lowering->context, fitted,
                 bind_fitted(lowering, names.items[0], child(target, i), extent));
    }
    NodeList others = {0};
    EACH(item, target->children) /* first, as these may have ranges */
        if (may_be_index(*item)) find_new_names(lowering, *item, &others);
    EACH(item, target->children) find_new_names(lowering, *item, &others);
    const Node *sides[] = {target, value};
    return list_join(lowering->context,
                     bind_indices(lowering, others, (NodeList){sides, 2, 0}, rest), fitted);
}

/* Whether a step of the index moves the subscript further than the other open ones together can.
 * The element then tells the index's value, as a number tells its leading digit. */
static bool is_leading(Ir *ir, const Size *subscript, const Size *index, SizeList open,
                       bool may_guard) {
    const Size *margin = size_constant(ir, -1);
    EACH(other, open) {
        const Size *stride = size_stride(ir, subscript, *other);
        if (!stride || size_varies(stride)) return false;
        stride = guard_magnitude(ir, stride);
        if (*other == index)
            margin = size_add(ir, margin, stride);
        else
            margin = size_sub(ir, margin,
                              size_mul(ir, stride, size_offset(ir, index_extent(*other), -1)));
    }
    return may_guard ? guard_at_least(ir, margin, 0)
                     : always_at_most(ir, size_constant(ir, 0), margin);
}

/* One of the open indices whose value the element tells; or NULL. */
static const Size *find_told(Ir *ir, SizeList subscripts, SizeList open, bool may_guard) {
    for (int i = 0; i < open.count; i++) {
        const Size *index = open.items[i], *extent = index_extent(index);
        EACH(subscript, subscripts)
            if (size_uses(*subscript, index) &&
                (is_leading(ir, *subscript, index, open, may_guard) ||
                 (may_guard && guard_at_most(ir, extent, 1))))
                return index;
    }
    return NULL;
}

void check_distinct(Lowering *lowering, const Node *target, SizeList domain, const Access *access) {
    Ir *ir = lowering->ir;
    SizeList open = {0};
    EACH(index, domain)
        if (!lists_name(target->children, &(Node){.name = (*index)->name}))
            PUSH(lowering->context, open, *index);
    while (open.count > 0 && !access->is_void) {
        const Size *told = find_told(ir, access->subscripts, open, false);
        if (!told) told = find_told(ir, access->subscripts, open, true);
        if (!told)
            reject(lowering, target, OW_ERR_SHAPE,
                   "%s may be the same element for two values of %s; to store in order, use 'for'",
                   quote(lowering, target), open.items[0]->name);
        open = list_without(lowering->context, open, ONE(SizeList, &told));
    }
}
