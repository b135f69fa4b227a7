/* An index ranges over a dimension whose whole subscript it is, unless it has a range of its own.
 * The first such dimension gives the range; lower_access() holds the others to it. */
#include "lang/lowering.h"

#include <inttypes.h>

void check_subscript_count(const Lowering *lowering, const Node *access, const View *view,
                           int count, bool may_have_more) {
    if (count == view->shape.count || (count < view->shape.count && may_have_more)) return;
    REJECT(lowering, access, OW_ERR_SHAPE, "%s is %s, but has %s%d subscript%s here", access->name,
           show_shape(lowering, view->type, view->shape), may_have_more ? "at least " : "", count,
           count == 1 ? "" : "s");
}

/* How many dimensions an item of an access covers, or -1 if that is not known yet. */
static int item_length(const Lowering *lowering, const Node *item) {
    if (item->kind != NODE_RUN) return 1;
    const Binding *run = look_up(lowering, item->name);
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
        if ((*user)->kind == NODE_ACCESS
                ? find_in_access(lowering, *user, index, extents)
                : find_extents(lowering, (*user)->children, index, extents))
            return true;
    }
    return false;
}

static SizeList bind_range(Lowering *lowering, const Node *range) {
    Ir *ir = lowering->ir;
    const Size *start = lower_size(lowering, child(range, 0));
    const Size *end = lower_size(lowering, child(range, 1));
    if (!size_holds(ir, start, IS_AT_MOST, end))
        REJECT(lowering, range, OW_ERR_SHAPE,
               "the range of %s, %" PRId64 "..%" PRId64 ", has a negative extent", range->name,
               start->hint, end->hint);
    const Size *index = size_index(ir, range->name, size_sub(ir, end, start));
    bind_size(lowering, range->name, size_add(ir, start, index));
    return index->indices;
}

static bool bind_index(Lowering *lowering, const Node *node, NodeList users, SizeList *indices) {
    SizeList extents;
    if (node->kind == NODE_RANGE) {
        *indices = bind_range(lowering, node);
        return true;
    }
    if (!find_extents(lowering, users, node, &extents)) return false;
    EACH(extent, extents)
        PUSH(lowering->context, *indices, size_index(lowering->ir, node->name, *extent));
    Binding *binding = bind_name(lowering, node->name);
    binding->sizes = *indices;
    binding->spans_whole = true;
    return true;
}

SizeList bind_indices(Lowering *lowering, NodeList nodes, NodeList users) {
    SizeList *found = NEW_ARRAY(lowering->context, SizeList, nodes.count);
    for (bool progress = true; progress;) { /* one run's length may reveal another's */
        progress = false;
        for (int i = 0; i < nodes.count; i++)
            if (!look_up(lowering, nodes.items[i]->name))
                progress |= bind_index(lowering, nodes.items[i], users, &found[i]);
    }
    SizeList indices = {0};
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        if (!look_up(lowering, node->name))
            REJECT(lowering, node, OW_ERR_SHAPE,
                   "the index %s has no range: it is not the whole subscript of any dimension",
                   quote(lowering, node));
        EACH(index, found[i]) PUSH(lowering->context, indices, *index);
    }
    EACH(index, indices) PUSH(lowering->context, lowering->indices, *index);
    return indices;
}
