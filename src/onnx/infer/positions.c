/* Values that count from zero, as the positions of a sequence do. */
#include "onnx/infer/infer.h"

static bool holds(Inference *inference, const GraphValue *value, int64_t number) {
    const Array *array = inferred(inference, value);
    if (!array || !array->elements || rank_of(array) != 0) return false;
    return size_is(array->elements[0], number);
}

const Size *count_of_positions(Inference *inference, const GraphValue *value) {
    const GraphNode *node = value ? value->producer : NULL;
    while (node && (node_is(node, "Unsqueeze") || node_is(node, "Reshape") ||
                    node_is(node, "Expand") || node_is(node, "Cast") ||
                    (node_is(node, "Add") && holds(inference, node_input(node, 1), 0))))
        node = node_input(node, 0) ? node_input(node, 0)->producer : NULL;
    if (!node || !node_is(node, "Range")) return NULL;
    if (!holds(inference, node_input(node, 0), 0) || !holds(inference, node_input(node, 2), 1))
        return NULL;
    const Array *range = inferred(inference, node_output(node, 0));
    return range && rank_of(range) == 1 ? range->shape.items[0] : NULL;
}
