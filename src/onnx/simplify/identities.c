/* Nodes that give back their input, to the bit, and casts that can be plainer. */
#include "onnx/simplify/pass.h"

static bool keeps_shape(Pass *pass, const GraphNode *node, int position) {
    const Array *before = input_array(pass, node, position), *after = output_array(pass, node);
    return before && after && before->type == after->type &&
           list_equals(before->shape, after->shape);
}

static bool all_lie_in(Pass *pass, const GraphNode *node, int position, const char *attribute,
                       int64_t least, int64_t most) {
    IntegerList values;
    if (!known_list(pass, node, position, attribute, &values)) return false;
    EACH(value, values)
        if (*value < least || *value > most) return false;
    return true;
}

/* The mask of a Dropout must be unused. */
static bool drops_nothing(Pass *pass, const GraphNode *node) {
    const GraphValue *trains = node_input(node, 2);
    return !is_used(pass, node_output(node, 1)) && (!trains || is_filled_with(pass, trains, 0));
}

static bool returns_first_input(Pass *pass, const GraphNode *node) {
    if (is_known(node, "Identity")) return true;
    if (is_among(node, " Concat Sum Mean Max Min ")) return node->inputs.count == 1;
    if (is_known(node, "Dropout")) return drops_nothing(pass, node);
    if (is_known(node, "Pad")) return all_lie_in(pass, node, 1, "pads", 0, 0);
    if (node->outputs.count != 1 || !keeps_shape(pass, node, 0)) return false;
    if (is_known(node, "Slice")) return all_lie_in(pass, node, 4, "steps", 1, INT64_MAX);
    return is_among(node, " Cast CastLike Reshape Flatten Squeeze Unsqueeze Expand Tile Split ");
}

typedef struct Neutral {
    const char *op;
    double element;
    bool commutes;
} Neutral;

/* Adding a positive zero would turn a negative one into it. */
static const Neutral neutrals[] = {{"Add", -0.0, true}, {"Sub", 0}, {"Mul", 1, true},
                                   {"Div", 1},          {"Pow", 1}, {"And", 1, true},
                                   {"Or", 0, true}};

static bool is_beside(Pass *pass, const GraphNode *node, int position, double element) {
    const GraphValue *other = node_input(node, 1 - position);
    return is_filled_with(pass, other, element) &&
           (other->weight->rank == 0 || keeps_shape(pass, node, position));
}

/* The position of the input that the node returns, or -1. */
static int returned_input(Pass *pass, const GraphNode *node) {
    if (returns_first_input(pass, node)) return 0;
    for (int i = 0; i < COUNT_OF(neutrals); i++)
        for (int side = 0; side <= neutrals[i].commutes && is_known(node, neutrals[i].op); side++)
            if (is_beside(pass, node, side, neutrals[i].element)) return side;
    for (int side = 1; side <= 2 && is_known(node, "Where"); side++)
        if (is_filled_with(pass, node_input(node, 0), side == 1) && keeps_shape(pass, node, side))
            return side;
    return -1;
}

bool drop_identity(Pass *pass, GraphNode *node) {
    const GraphNode *negation = is_known(node, "Not") ? made_by(node_input(node, 0), "Not") : NULL;
    if (negation) return bypass(pass, node, node_input(negation, 0));
    int position = returned_input(pass, node);
    return position >= 0 && bypass(pass, node, node_input(node, position));
}

/* Whether a cast keeps every value, and no cast that follows can tell. Out of range, a float
 * becomes another integer than an integer does, so the kinds must be the same. */
static bool is_widening(ow_type from, ow_type to) {
    if (type_is_narrow(from) || type_is_narrow(to)) return false;
    if (from == OW_BOOL) return true;
    if (type_is_float(from) != type_is_float(to) || type_size(to) <= type_size(from)) return false;
    return !type_is_signed(from) || type_is_signed(to);
}

bool simplify_cast(Pass *pass, GraphNode *node) {
    const Array *model = is_known(node, "CastLike") ? input_array(pass, node, 1) : NULL;
    if (model) {
        AttributeList rounding = node->attributes;
        become(pass, node, "Cast", VALUES(node_input(node, 0)));
        node->attributes = rounding;
        set_integer(pass, node, "to", onnx_type_of(model->type));
        return true;
    }
    const GraphNode *inner = is_known(node, "Cast") ? made_by(node_input(node, 0), "Cast") : NULL;
    const Array *source = inner ? input_array(pass, inner, 0) : NULL;
    if (!source || !type_from_onnx(node_integer(node, "to", 0))) return false;
    ow_type between = type_from_onnx(node_integer(inner, "to", 0));
    if (!between || !is_widening(source->type, between)) return false;
    /* The way back to a half float rounds what has been computed, and no cast at all would not. */
    const GraphValue *start = node_input(inner, 0);
    bool is_fed = start->is_input && start->graph == pass->folding->model->graph;
    if (type_is_half(source->type) && type_from_onnx(node_integer(node, "to", 0)) == source->type &&
        !is_fed)
        return false;
    set_input(pass, node, 0, node_input(inner, 0));
    return true;
}
