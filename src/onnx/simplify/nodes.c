/* Reading and setting a node's attributes and constants. */
#include "base/layout.h"
#include "base/scalar.h"
#include "onnx/simplify/pass.h"

#include <math.h>

bool is_known(const GraphNode *node, const char *op) {
    return node_is(node, op) && rule_for(node) && check_form(node, NULL) == OW_OK;
}

bool is_among(const GraphNode *node, const char *ops) {
    return node && has_word(ops, node->op) && is_known(node, node->op);
}

void become(Pass *pass, GraphNode *node, const char *op, ValueList inputs) {
    node->op = op;
    node->attributes = (AttributeList){0};
    set_inputs(pass, node, inputs);
}

static const Attribute *attribute_of(const GraphNode *node, const char *name, int kind) {
    const Attribute *attribute = find_attribute(node->attributes, name);
    return attribute && attribute->kind == kind ? attribute : NULL;
}

int64_t node_integer(const GraphNode *node, const char *name, int64_t fallback) {
    const Attribute *attribute = attribute_of(node, name, ATTRIBUTE_INT);
    return attribute ? attribute->integers.items[0] : fallback;
}

double node_real(const GraphNode *node, const char *name, double fallback) {
    const Attribute *attribute = attribute_of(node, name, ATTRIBUTE_FLOAT);
    return attribute ? attribute->reals.items[0] : fallback;
}

const char *node_text(const GraphNode *node, const char *name, const char *fallback) {
    const Attribute *attribute = attribute_of(node, name, ATTRIBUTE_STRING);
    return attribute ? attribute->texts.items[0].start : fallback;
}

IntegerList node_integers(const GraphNode *node, const char *name) {
    const Attribute *attribute = attribute_of(node, name, ATTRIBUTE_INTS);
    return attribute ? attribute->integers : (IntegerList){0};
}

static void set_attribute(Pass *pass, GraphNode *node, const char *name, int kind,
                          IntegerList values) {
    Context *lasting = pass->folding->lasting;
    AttributeList before = node->attributes;
    node->attributes = (AttributeList){0};
    EACH(attribute, before)
        if (!same_text(attribute->name, name)) PUSH(lasting, node->attributes, *attribute);
    Attribute added = {.name = name, .kind = kind};
    EACH(value, values) PUSH(lasting, added.integers, *value);
    PUSH(lasting, node->attributes, added);
}

void set_integer(Pass *pass, GraphNode *node, const char *name, int64_t value) {
    set_attribute(pass, node, name, ATTRIBUTE_INT, INTEGERS(value));
}

void set_integers(Pass *pass, GraphNode *node, const char *name, IntegerList values) {
    set_attribute(pass, node, name, ATTRIBUTE_INTS, values);
}

Array *input_array(Pass *pass, const GraphNode *node, int position) {
    return inferred(&pass->inference, node_input(node, position));
}

Array *output_array(Pass *pass, const GraphNode *node) {
    return inferred(&pass->inference, node_output(node, 0));
}

bool known_integers(Pass *pass, const GraphValue *value, IntegerList *integers) {
    const Array *array = inferred(&pass->inference, value);
    *integers = (IntegerList){0};
    if (!array || !array->elements) return false;
    for (int64_t i = 0, count = count_of(array); i < count; i++) {
        if (!size_is_constant(array->elements[i])) return false;
        PUSH(pass->context, *integers, array->elements[i]->hint);
    }
    return true;
}

bool known_list(Pass *pass, const GraphNode *node, int position, const char *attribute,
                IntegerList *integers) {
    *integers = node_integers(node, attribute);
    return !node_input(node, position) ||
           known_integers(pass, node_input(node, position), integers);
}

bool is_filled_with(Pass *pass, const GraphValue *value, double number) {
    const Array *array = is_constant(value) ? inferred(&pass->inference, value) : NULL;
    if (!array || !array->stored || type_is_narrow(array->type)) return false;
    for (int64_t i = 0; i < value->weight->count; i++) {
        Bits bits = scalar_load(array->type, tensor_element(&array->stored->tensor, i));
        double element = scalar_to_double(array->type, bits);
        if (element != number) return false;
        if (type_is_float(array->type) && !signbit(element) != !signbit(number)) return false;
    }
    return true;
}

Weight *weight_of_integers(Pass *pass, ow_type type, IntegerList shape, IntegerList elements) {
    Context *lasting = pass->folding->lasting;
    size_t size = (size_t)type_size(type);
    char *bytes = allocate(lasting, size * (size_t)elements.count);
    for (int i = 0; i < elements.count; i++)
        scalar_store(type, bytes + size * (size_t)i, (Bits)elements.items[i]);
    Weight *weight = new_weight(lasting, pass->folding->model);
    weight->type = type;
    weight->onnx_type = onnx_type_of(type);
    weight->rank = shape.count;
    weight->shape = duplicate(lasting, shape.items, sizeof(int64_t) * (size_t)shape.count);
    weight->count = elements.count;
    weight->raw = (Bytes){bytes, size * (size_t)elements.count};
    return weight;
}

static GraphValue *add_weight(Pass *pass, GraphValue *value, Weight *weight) {
    value->weight = weight;
    PUSH(pass->folding->lasting, pass->graph->weights, value);
    return merge_constant(pass, value);
}

void make_constant(Pass *pass, GraphValue *value, Weight *weight) {
    value->producer = NULL;
    value->declared = NULL;
    set_inferred(&pass->inference, value, NULL);
    add_weight(pass, value, weight);
}

GraphValue *new_constant(Pass *pass, const GraphNode *node, const char *role, Weight *weight) {
    Context *lasting = pass->folding->lasting;
    Model *model = pass->folding->model;
    const char *wish = format_text(pass->context, "%s_%s", node_output(node, 0)->name, role);
    const char *name = fresh_name(lasting, model, wish);
    return add_weight(pass, create_value(lasting, model, pass->graph, name), weight);
}

GraphValue *new_list(Pass *pass, const GraphNode *node, const char *role, IntegerList elements) {
    return new_constant(pass, node, role,
                        weight_of_integers(pass, OW_I64, INTEGERS(elements.count), elements));
}
