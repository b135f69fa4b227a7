/* Values that count from zero, as the positions of a sequence do. */
#include "onnx/infer/infer.h"

#include <inttypes.h>

static bool holds(Inference *inference, const GraphValue *value, int64_t number) {
    const Array *array = inferred(inference, value);
    if (!array || !array->elements || rank_of(array) != 0) return false;
    return size_is(array->elements[0], number);
}

/* Whether its result has the same numbers as its first input, unless it is empty. */
static bool keeps_numbers(Inference *inference, const GraphNode *node) {
    static const char *const moves[] = {"Expand",  "Flatten", "Identity",  "Reshape",
                                        "Squeeze", "Tile",    "Transpose", "Unsqueeze"};
    for (int i = 0; i < COUNT_OF(moves); i++)
        if (node_is(node, moves[i])) return true;
    if (node_is(node, "Add")) return holds(inference, node_input(node, 1), 0);
    const Attribute *to = node_is(node, "Cast") ? find_attribute(node->attributes, "to") : NULL;
    ow_type type = to && to->integers.count ? type_from_onnx(to->integers.items[0]) : OW_AUTO;
    return type && type_size(type) >= 4;
}

const Size *count_of_positions(Inference *inference, const GraphValue *value) {
    const GraphNode *node = value ? value->producer : NULL;
    while (keeps_numbers(inference, node))
        node = node_input(node, 0) ? node_input(node, 0)->producer : NULL;
    if (!node || !node_is(node, "Range")) return NULL;
    if (!holds(inference, node_input(node, 0), 0) || !holds(inference, node_input(node, 2), 1))
        return NULL;
    const Array *range = inferred(inference, node_output(node, 0));
    return range && rank_of(range) == 1 ? range->shape.items[0] : NULL;
}

void require_enough_rows(Inference *inference, Trace *trace) {
    const Size *count = count_of_positions(inference, node_input(trace->node, 1));
    if (!count) return;
    const Array *table = required_input(trace, 0);
    const Size *rows = extent_of(trace, table, integer_attribute(trace, "axis", 0));
    EACH(extent, required_input(trace, 1)->shape)
        if (!surely_less(trace, fixed_size(trace, 0), *extent)) return;
    if (surely_less(trace, rows, count))
        refuse(trace, OW_ERR_INDEX,
               "the position %" PRId64 " is outside the %" PRId64 " rows of %s", count->hint - 1,
               rows->hint, spell_array(trace, table));
}
