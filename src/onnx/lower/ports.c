/* Gives a model that is to run only tensors for inputs and outputs, so that no caller needs to know
 * of anything else. Nodes at the two ends of the graph convert them:
 *
 *     a sequence s             s: T[total] has all its elements, and s.shapes: i64[count, rank]
 *     an optional input x      is left out, or is fed as its element would be
 *     an optional output y     is its element or an empty tensor, and y.has_element: bool tells */
#include "onnx/lower/network.h"
#include "onnx/rules/rules.h"

typedef struct Converter {
    Context *context;
    Model *model;
    PortList ports; /* the new ones */
} Converter;

/* What opweld lacks stays as it is, to be refused. */
static bool is_container(Port port) {
    return port.declared->element && !port.declared->other_kind;
}

static GraphValue *add_port(Converter *converter, const char *name, Declared declared) {
    Context *context = converter->context;
    GraphValue *value = create_value(context, converter->model, converter->model->graph, name);
    PUSH(context, converter->ports, (Port){value, duplicate(context, &declared, sizeof declared)});
    return value;
}

static Declared free_tensor(Context *context, int onnx_type, int rank) {
    Declared declared = {
        .onnx_type = onnx_type, .type = storage_type(type_from_onnx(onnx_type)), .has_shape = true};
    while (declared.shape.count < rank) PUSH(context, declared.shape, (Dimension){-1});
    return declared;
}

/* The element, or the elements of a sequence. */
static Declared main_declaration(Context *context, const Declared *whole) {
    Declared declared = *whole->element;
    if (whole->is_sequence) declared = free_tensor(context, declared.onnx_type, 1);
    declared.is_sequence = whole->is_sequence;
    declared.is_optional = whole->is_optional;
    return declared;
}

static GraphValue *add_companion(Converter *converter, Port port, const char *suffix,
                                 Declared declared) {
    Context *context = converter->context;
    const char *wish = format_text(context, "%s.%s", port.value->name, suffix);
    return add_port(converter, fresh_name(context, converter->model, wish), declared);
}

static GraphNode *new_node(Context *context, const char *op) {
    return duplicate(context, &(GraphNode){op, "", inner_domain, "", 1}, sizeof(GraphNode));
}

static void add_output(Context *context, GraphNode *node, GraphValue *value) {
    value->producer = node;
    PUSH(context, node->outputs, value);
}

/* Returns the node that makes the sequence, or NULL. */
static GraphNode *convert_input(Converter *converter, Port port) {
    Context *context = converter->context;
    if (!is_container(port)) {
        PUSH(context, converter->ports, port);
        return NULL;
    }
    Declared declared = main_declaration(context, port.declared);
    if (!declared.is_sequence) {
        PUSH(context, converter->ports,
             (Port){port.value, duplicate(context, &declared, sizeof declared)});
        return NULL;
    }
    if (port.value->weight)
        raise_error(context, OW_ERR_MODEL, "the input '%s' is a sequence, but has an initializer",
                    port.value->name);
    Declared shapes = free_tensor(context, onnx_type_of(OW_I64), 2);
    shapes.is_optional = declared.is_optional;
    GraphNode *node = new_node(context, "UnpackSequence");
    PUSH(context, node->inputs, add_port(converter, port.value->name, declared));
    PUSH(context, node->inputs, add_companion(converter, port, "shapes", shapes));
    EACH(input, node->inputs) (*input)->is_input = true;
    port.value->is_input = false;
    add_output(context, node, port.value);
    return node;
}

static GraphNode *convert_output(Converter *converter, Port port) {
    Context *context = converter->context;
    if (!is_container(port)) {
        PUSH(context, converter->ports, port);
        return NULL;
    }
    Declared declared = main_declaration(context, port.declared);
    GraphNode *node = new_node(context, declared.is_sequence ? "PackSequence" : "PackOptional");
    Attribute type = {"dtype", .kind = ATTRIBUTE_INT};
    PUSH(context, type.integers, declared.onnx_type);
    PUSH(context, node->attributes, type);
    PUSH(context, node->inputs, port.value);
    add_output(context, node, add_port(converter, port.value->name, declared));
    if (declared.is_sequence)
        add_output(context, node,
                   add_companion(converter, port, "shapes",
                                 free_tensor(context, onnx_type_of(OW_I64), 2)));
    if (declared.is_optional)
        add_output(context, node,
                   add_companion(converter, port, "has_element",
                                 free_tensor(context, onnx_type_of(OW_BOOL), 0)));
    return node;
}

static bool has_only_tensors(PortList ports) {
    EACH(port, ports)
        if (is_container(*port)) return false;
    return true;
}

void convert_ports(Context *context, void *model) {
    Graph *graph = ((Model *)model)->graph, converted = *graph;
    if (has_only_tensors(graph->inputs) && has_only_tensors(graph->outputs)) return;
    Converter inputs = {context, model}, outputs = inputs;
    converted.nodes = (Graph){0}.nodes;
    EACH(port, graph->inputs) {
        GraphNode *node = convert_input(&inputs, *port);
        if (node) PUSH(context, converted.nodes, node);
    }
    EACH(node, graph->nodes) PUSH(context, converted.nodes, *node);
    EACH(port, graph->outputs) {
        GraphNode *node = convert_output(&outputs, *port);
        if (node) PUSH(context, converted.nodes, node);
    }
    converted.inputs = inputs.ports;
    converted.outputs = outputs.ports;
    *graph = converted;
}
