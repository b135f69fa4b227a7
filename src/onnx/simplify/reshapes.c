/* Chains of reshapes, transposes and joins, and targets that need no arithmetic on sizes. */
#include "onnx/simplify/pass.h"

enum { AXES_AS_INPUT_SINCE = 13 };

IntegerList order_of_transpose(Pass *pass, const GraphNode *node) {
    IntegerList order = node_integers(node, "perm");
    const Array *array = input_array(pass, node, 0);
    if (!order.count && array)
        for (int d = rank_of(array) - 1; d >= 0; d--) PUSH(pass->context, order, d);
    uint64_t seen = 0;
    EACH(axis, order) {
        if (*axis < 0 || *axis >= order.count || *axis >= OW_MAX_RANK || seen >> *axis & 1)
            return (IntegerList){0};
        seen |= (uint64_t)1 << *axis;
    }
    return order;
}

bool join_transposes(Pass *pass, GraphNode *node) {
    if (!is_known(node, "Transpose")) return false;
    IntegerList order = order_of_transpose(pass, node), joined = {0};
    bool moves = !order.count;
    for (int d = 0; d < order.count; d++) moves |= order.items[d] != d;
    if (!moves) return bypass(pass, node, node_input(node, 0));
    const GraphNode *inner = made_by(node_input(node, 0), "Transpose");
    IntegerList first = inner ? order_of_transpose(pass, inner) : joined;
    if (!first.count || first.count != order.count) return false;
    EACH(axis, order) PUSH(pass->context, joined, first.items[*axis]);
    set_integers(pass, node, "perm", joined);
    set_input(pass, node, 0, node_input(inner, 0));
    return true;
}

/* Tools that can see the shape of a placeholder, such as [0, 0], refuse it. The first part stays
 * unless the result has elements along the axis, as it would then give its other extents. */
static bool drop_empty_parts(Pass *pass, GraphNode *node) {
    const Array *whole = output_array(pass, node);
    if (!whole) return false;
    Trace trace = inference_trace(&pass->inference);
    int64_t axis = node_integer(node, "axis", 0);
    bool needs_first = !surely_less(&trace, fixed_size(&trace, 0), extent_of(&trace, whole, axis));
    ValueList parts = {0};
    for (int i = 0; i < node->inputs.count; i++) {
        const Array *part = input_array(pass, node, i);
        if (!part || !size_is(extent_of(&trace, part, axis), 0) || (i == 0 && needs_first))
            PUSH(pass->context, parts, node->inputs.items[i]);
    }
    if (parts.count == node->inputs.count) return false;
    set_inputs(pass, node, parts);
    return true;
}

bool join_concatenations(Pass *pass, GraphNode *node) {
    enum { MOST_PARTS = 16 }; /* or a chain would copy ever longer lists */
    if (!is_known(node, "Concat")) return false;
    if (drop_empty_parts(pass, node)) return true;
    ValueList parts = {0};
    EACH(value, node->inputs) {
        const GraphNode *inner = made_only_for(pass, *value, "Concat");
        bool joins = inner && inner->inputs.count <= MOST_PARTS &&
                     node_integer(inner, "axis", INT64_MIN) == node_integer(node, "axis", 0);
        if (joins)
            EACH(part, inner->inputs) PUSH(pass->context, parts, current_value(pass, *part));
        else
            PUSH(pass->context, parts, *value);
    }
    if (parts.count <= node->inputs.count) return false;
    set_inputs(pass, node, parts);
    return true;
}

/* Whether the elements stay in their order. A transpose that moves only extents of 1 does that. */
static bool only_reshapes(Pass *pass, const GraphNode *node) {
    if (is_among(node, " Reshape Flatten Squeeze Unsqueeze ")) return true;
    const Array *array = is_known(node, "Transpose") ? input_array(pass, node, 0) : NULL;
    IntegerList order = array ? order_of_transpose(pass, node) : (IntegerList){0};
    if (!order.count || order.count != rank_of(array)) return false;
    int64_t last = -1;
    EACH(axis, order) {
        if (size_is(array->shape.items[*axis], 1)) continue;
        if (*axis < last) return false;
        last = *axis;
    }
    return true;
}

/* The positions of the ones that make `shorter` into `longer`; none if ones cannot. */
static IntegerList inserted_ones(Pass *pass, SizeList shorter, SizeList longer) {
    IntegerList axes = {0};
    int matched = 0;
    for (int d = 0; d < longer.count; d++) {
        if (matched < shorter.count && shorter.items[matched] == longer.items[d])
            matched++;
        else if (size_is(longer.items[d], 1))
            PUSH(pass->context, axes, d);
        else
            return (IntegerList){0};
    }
    return matched == shorter.count ? axes : (IntegerList){0};
}

static bool become_with_axes(Pass *pass, GraphNode *node, const char *op, GraphValue *source,
                             IntegerList axes) {
    if (!axes.count) return false;
    become(pass, node, op, VALUES(source));
    if (node->opset >= AXES_AS_INPUT_SINCE)
        set_input(pass, node, 1, new_list(pass, node, "axes", axes));
    else
        set_integers(pass, node, "axes", axes);
    return true;
}

/* What inference knows of a Reshape's target, or none. */
static SizeList given_target(Pass *pass, const GraphNode *node) {
    const Array *array = node_is(node, "Reshape") ? input_array(pass, node, 1) : NULL;
    if (!array || !array->elements) return (SizeList){0};
    return (SizeList){array->elements, (int)count_of(array)};
}

static int open_position(SizeList target) {
    for (int d = 0; d < target.count; d++)
        if (size_is(target.items[d], -1)) return d;
    return -1;
}

/* Numbers, 0 for an extent that is copied, and one -1. Beside an empty extent -1 has no meaning, so
 * it stands with copies only where the node's own -1 has ruled out that they are empty. */
static bool spell_target(Pass *pass, const GraphNode *node, SizeList from, SizeList to,
                         IntegerList *target) {
    int own_open = open_position(given_target(pass, node)), open = 0;
    bool may_be_empty = false;
    for (int d = 0; d < to.count; d++) {
        const Size *extent = to.items[d];
        bool is_copied = d < from.count && from.items[d] == extent;
        bool is_number = size_is_constant(extent) && extent->hint > 0;
        if (size_is(extent, 0) && !is_copied) return false;
        may_be_empty |= is_copied && !is_number && (own_open < 0 || own_open == d);
        open += !is_number && !is_copied;
        PUSH(pass->context, *target, is_number ? extent->hint : is_copied ? 0 : -1);
    }
    return open == 0 || (open == 1 && !may_be_empty);
}

/* Makes the node go from `source` to its result in one step that computes no size. */
static bool reshape_plainly(Pass *pass, GraphNode *node, GraphValue *source) {
    const Array *before = inferred(&pass->inference, source), *after = output_array(pass, node);
    if (!before || !after) return false;
    SizeList from = before->shape, to = after->shape;
    if (list_equals(from, to)) return bypass(pass, node, source);
    if (become_with_axes(pass, node, "Unsqueeze", source, inserted_ones(pass, from, to)) ||
        become_with_axes(pass, node, "Squeeze", source, inserted_ones(pass, to, from)))
        return true;
    IntegerList target = {0};
    if (node->opset < find_rule("", "Reshape")->since ||
        !spell_target(pass, node, from, to, &target))
        return false;
    become(pass, node, "Reshape", VALUES(source, new_list(pass, node, "shape", target)));
    return true;
}

/* Whether a Reshape's target means the same for `source` as for its own input. A free extent may
 * be 0, and then copies the one in its place. */
static bool target_suits(Pass *pass, const GraphNode *node, const GraphValue *source) {
    if (!node_is(node, "Reshape")) return false;
    if (node_integer(node, "allowzero", 0)) return true;
    SizeList target = given_target(pass, node);
    const Array *own = input_array(pass, node, 0), *other = inferred(&pass->inference, source);
    for (int d = 0; d < target.count; d++) {
        const Size *extent = target.items[d];
        if (size_is_constant(extent) && extent->hint != 0) continue;
        if (!own || !other || !extent->nonnegative) return false;
        if (d >= rank_of(own)) continue;
        if (d >= rank_of(other) || other->shape.items[d] != own->shape.items[d]) return false;
    }
    return target.count > 0;
}

bool join_reshapes(Pass *pass, GraphNode *node) {
    if (!only_reshapes(pass, node) || !node_input(node, 0) || !node_output(node, 0)) return false;
    const GraphNode *inner = node_input(node, 0)->producer;
    GraphValue *source = only_reshapes(pass, inner) ? node_input(inner, 0) : NULL;
    if (source && reshape_plainly(pass, node, source)) return true;
    if (source && target_suits(pass, node, source)) {
        set_input(pass, node, 0, source);
        return true;
    }
    return node_is(node, "Reshape") && !is_constant(node_input(node, 1)) &&
           reshape_plainly(pass, node, node_input(node, 0));
}

/* A 1 in the target of an Expand keeps the extent that is there. */
bool fix_expansion(Pass *pass, GraphNode *node) {
    if (!is_known(node, "Expand") || is_constant(node_input(node, 1))) return false;
    const Array *before = input_array(pass, node, 0), *after = output_array(pass, node);
    if (!before || !after) return false;
    IntegerList target = {0};
    for (int d = 0, own = rank_of(before) - rank_of(after); d < rank_of(after); d++, own++) {
        const Size *extent = after->shape.items[d];
        bool is_kept = own >= 0 && before->shape.items[own] == extent;
        if (!is_kept && !size_is_constant(extent)) return false;
        PUSH(pass->context, target, is_kept ? 1 : extent->hint);
    }
    set_input(pass, node, 1, new_list(pass, node, "shape", target));
    return true;
}
