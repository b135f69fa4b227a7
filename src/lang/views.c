/* fit, reshape, broadcast and transpose: ways to subscript a tensor, never copies. */
#include "lang/lowering.h"
#include "lang/weld.h"

enum { MOST_VIEW_DEPTH = 500 };

View *new_view(Lowering *lowering, const View *base, SizeList shape, const int *axes) {
    View view = {base->type,   shape,        .storage = base->storage,
                 .base = base, .axes = axes, .depth = base->depth + 1};
    return duplicate(lowering->context, &view, sizeof view);
}

View *view_of(Lowering *lowering, const Buffer *buffer, bool is_unwritten) {
    Storage storage = {buffer,       lowering->stages,         lowering->path,
                       is_unwritten, .has_gaps = is_unwritten, .loop_count = lowering->loop_count};
    View view = {buffer->type, buffer->shape,
                 .storage = duplicate(lowering->context, &storage, sizeof storage)};
    return duplicate(lowering->context, &view, sizeof view);
}

static View *broadcast_view(Lowering *lowering, const View *base, SizeList shape) {
    int *axes = NEW_ARRAY(lowering->context, int, base->shape.count);
    for (int d = 0; d < base->shape.count; d++) {
        const Size *extent = base->shape.items[d];
        int axis = d + shape.count - base->shape.count;
        bool same = axis >= 0 && guard_holds(lowering->ir, extent, IS_EQUAL, shape.items[axis]);
        if (!same && !guard_equals(lowering->ir, extent, 1)) return NULL;
        axes[d] = same ? axis : -1;
    }
    return new_view(lowering, base, shape, axes);
}

static View *reshape_view(Lowering *lowering, const View *base, SizeList shape) {
    Ir *ir = lowering->ir;
    if (!guard_holds(ir, size_product(ir, base->shape), IS_EQUAL, size_product(ir, shape)))
        return NULL;
    return new_view(lowering, base, shape, NULL);
}

static View *transpose_view(Lowering *lowering, const Node *node, const View *base) {
    SizeList order = lower_sizes(lowering, node->children, 1);
    int rank = base->shape.count;
    bool reverses = node->children.count == 1;
    bool is_valid = reverses || order.count == rank;
    int *axes = NEW_ARRAY(lowering->context, int, rank);
    bool *taken = NEW_ARRAY(lowering->context, bool, rank);
    SizeList shape = {0};
    for (int d = 0; d < rank && is_valid; d++) {
        int64_t axis = reverses ? rank - 1 - d : guard_value(lowering->ir, order.items[d]);
        if (axis < 0) axis += rank;
        is_valid = axis >= 0 && axis < rank && !taken[axis];
        if (!is_valid) break;
        taken[axis] = true;
        axes[axis] = d;
        PUSH(lowering->context, shape, base->shape.items[axis]);
    }
    if (!is_valid)
        reject(lowering, node, OW_ERR_SHAPE, "%s is not an order of the axes of %s",
               show_shape(lowering, OW_AUTO, order), show_shape(lowering, base->type, base->shape));
    return new_view(lowering, base, shape, axes);
}

/* In a reshape, a literal -1 stands for the extent that is left. */
static void infer_extent(Lowering *lowering, const View *base, SizeList shape) {
    Ir *ir = lowering->ir;
    EACH(extent, shape) {
        if (!size_is(*extent, -1)) continue;
        *extent = size_constant(ir, 1);
        *extent = size_div(ir, size_product(ir, base->shape), size_product(ir, shape));
        return;
    }
}

/* The type of the tensor that the extents were taken from, if there is one. */
static ow_type type_behind(Lowering *lowering, const Node *node) {
    const Node *first = node->children.count > 1 ? child(node, 1) : NULL;
    if (!first || (first->kind != NODE_RUN && first->kind != NODE_NAME)) return OW_AUTO;
    return look_up(lowering, first->name)->type;
}

const Size *row_major_position(Ir *ir, SizeList subscripts, SizeList shape) {
    const Size *position = size_constant(ir, 0);
    for (int d = 0; d < shape.count; d++)
        position = size_add(ir, size_mul(ir, position, shape.items[d]), subscripts.items[d]);
    return position;
}

static SizeList base_subscripts(Lowering *lowering, const View *view, SizeList subscripts) {
    Ir *ir = lowering->ir;
    SizeList shape = view->base->shape;
    SizeList result = {NEW_ARRAY(lowering->context, const Size *, shape.count), shape.count, 0};
    const Size *position = view->axes ? NULL : row_major_position(ir, subscripts, view->shape);
    for (int d = shape.count - 1; d >= 0; d--) {
        if (view->axes) {
            int axis = view->axes[d];
            result.items[d] = axis >= 0 ? subscripts.items[axis] : size_constant(ir, 0);
        } else {
            result.items[d] = d > 0 ? size_mod(ir, position, shape.items[d]) : position;
            position = size_div(ir, position, shape.items[d]);
        }
    }
    return result;
}

static bool is_reshaped(const View *view) {
    while (view->axes) view = view->base;
    return view->base != NULL;
}

/* Each reshape repeats a subscript once for each dimension, so a chain of them multiplies. */
static void check_subscript_length(Lowering *lowering, const Node *node, const View *view) {
    SizeList subscripts = indices_over(lowering->ir, view->shape);
    for (; view->base; view = view->base) {
        subscripts = base_subscripts(lowering, view, subscripts);
        EACH(subscript, subscripts) check_size_length(lowering, node, *subscript);
    }
}

const View *lower_view(Lowering *lowering, const Node *node) {
    if (node->kind == NODE_NAME) return look_up(lowering, node->name)->view;
    if (node->kind == NODE_CALL) return lower_call(lowering, node);
    const View *base = lower_view(lowering, child(node, 0));
    if (base->depth >= MOST_VIEW_DEPTH)
        reject(lowering, node, OW_ERR_SYNTAX, "views of views may go at most %d deep",
               MOST_VIEW_DEPTH);
    if (node->kind == NODE_TRANSPOSE) return transpose_view(lowering, node, base);
    SizeList shape = lower_sizes(lowering, node->children, 1);
    if (node->kind == NODE_RESHAPE) infer_extent(lowering, base, shape);
    check_shape(lowering, node, base->type, shape);
    View *view = node->kind == NODE_RESHAPE ? NULL : broadcast_view(lowering, base, shape);
    if (!view && node->kind != NODE_BROADCAST) view = reshape_view(lowering, base, shape);
    if (!view)
        reject(lowering, node, OW_ERR_SHAPE, "cannot %s %s into %s", node->name,
               show_shape(lowering, base->type, base->shape),
               show_shape(lowering, type_behind(lowering, node),
                          lower_sizes(lowering, node->children, 1)));
    if (!view->axes && is_reshaped(base)) check_subscript_length(lowering, node, view);
    view->segments = segments_of(lowering, node->children, 1);
    return view;
}

const Expr *view_load(Lowering *lowering, const View *view, SizeList subscripts,
                      const Size *inside) {
    for (; view->base; view = view->base) subscripts = base_subscripts(lowering, view, subscripts);
    const Expr *element =
        view->formula ? formula_at(lowering->ir, *view->formula, subscripts) : NULL;
    if (!element || element->kind == EXPR_LOAD)
        element = expr_load(lowering->ir, view->storage->buffer,
                            element ? element->sizes : subscripts, inside);
    return expr_cast(lowering->ir, view->type, element); /* for a widened operand */
}
