/* GraphProto and the body of a FunctionProto: first what they define, then what refers to that. */
#include "onnx/format/reader.h"

#include <string.h>

static const void **slot_in(const ModelReader *reader, NameScope *scope, const char *name) {
    return table_slot(reader->context, &scope->values, name, strlen(name));
}

GraphValue *define_value(ModelReader *reader, const char *name) {
    const void **slot = slot_in(reader, reader->scope, name);
    if (!*name) refuse_model(reader, "an input or a weight has no name");
    if (*slot) refuse_model(reader, "'%s' is defined twice", name);
    GraphValue *value = create_value(reader->context, reader->model, reader->scope->graph, name);
    *slot = value;
    return value;
}

GraphValue *find_value(const ModelReader *reader, const char *name) {
    const void *found = NULL;
    for (NameScope *scope = reader->scope; scope && !found; scope = scope->outer)
        found = *slot_in(reader, scope, name);
    return (GraphValue *)found;
}

static void enter_scope(ModelReader *reader, NameScope *scope) {
    *scope = (NameScope){NEW(reader->context, Graph), .outer = reader->scope};
    scope->depth = scope->outer ? scope->outer->depth + 1 : 0;
    if (scope->depth > MOST_GRAPH_DEPTH)
        refuse_model(reader, "subgraphs are nested more than %d deep", MOST_GRAPH_DEPTH);
    reader->scope = scope;
}

/* Of two with one name, the later counts, as in ONNX Runtime. */
static void add_weight(ModelReader *reader, Weight *weight) {
    GraphValue *value = (GraphValue *)*slot_in(reader, reader->scope, weight->name);
    if (!value) {
        value = define_value(reader, weight->name);
        PUSH(reader->context, reader->scope->graph->weights, value);
    }
    value->weight = weight;
}

static void add_input(ModelReader *reader, const char *name, const Declared *declared) {
    GraphValue *value = (GraphValue *)*slot_in(reader, reader->scope, name);
    if (!is_constant(value)) value = define_value(reader, name);
    if (value->weight && reader->model->ir_version < 4) return;
    value->is_input = true;
    PUSH(reader->context, reader->scope->graph->inputs, (Port){value, declared});
}

static void add_output(ModelReader *reader, const char *name, const Declared *declared) {
    GraphValue *value = find_value(reader, name);
    if (!value) refuse_model(reader, "nothing defines the output '%s'", name);
    PUSH(reader->context, reader->scope->graph->outputs, (Port){value, declared});
}

static void note_annotated(ModelReader *reader, const char *name) {
    GraphValue *value = find_value(reader, name);
    if (value) PUSH(reader->context, reader->model->annotated, value);
}

static void read_annotation(ModelReader *reader, Bytes bytes) {
    for (Message message = open_message(reader, "TensorAnnotation", bytes); next_field(&message);) {
        if (message.field.number == ANNOTATION_NAME) note_annotated(reader, field_text(&message));
        if (message.field.number == ANNOTATION_PARAMETER)
            note_annotated(reader, find_text(reader, "StringStringEntryProto",
                                             field_bytes(&message), ENTRY_VALUE));
    }
}

static void read_weights(ModelReader *reader, Message message) {
    while (next_field(&message)) {
        if (message.field.number == GRAPH_WEIGHT)
            add_weight(reader, read_weight(reader, field_bytes(&message)));
        if (message.field.number == GRAPH_SPARSE_WEIGHT)
            add_weight(reader, read_sparse_weight(reader, field_bytes(&message)));
    }
}

static void read_inputs(ModelReader *reader, Message message) {
    const char *name;
    while (next_field(&message)) {
        if (message.field.number != GRAPH_INPUT) continue;
        const Declared *declared = read_declared(reader, field_bytes(&message), &name);
        add_input(reader, name, declared);
    }
}

static void read_nodes(ModelReader *reader, Message fields, int number) {
    Graph *graph = reader->scope->graph;
    for (Message message = fields; next_field(&message);)
        if (message.field.number == number)
            PUSH(reader->context, graph->nodes, declare_node(reader, field_bytes(&message)));
    Message message = fields;
    EACH(node, graph->nodes) {
        while (next_field(&message) && message.field.number != number) continue;
        finish_node(reader, *node, field_bytes(&message));
    }
}

static void read_value_info(ModelReader *reader, Bytes bytes, bool is_output) {
    const char *name;
    const Declared *declared = read_declared(reader, bytes, &name);
    GraphValue *value = (GraphValue *)*slot_in(reader, reader->scope, name);
    if (is_output)
        add_output(reader, name, declared);
    else if (value)
        value->declared = declared;
}

static void read_the_rest(ModelReader *reader, Message message) {
    while (next_field(&message)) {
        int number = message.field.number;
        if (number == GRAPH_ANNOTATION) read_annotation(reader, field_bytes(&message));
        if (number == GRAPH_OUTPUT || number == GRAPH_VALUE_INFO)
            read_value_info(reader, field_bytes(&message), number == GRAPH_OUTPUT);
        else if (number != GRAPH_NODE && number != GRAPH_INPUT && number != GRAPH_WEIGHT &&
                 number != GRAPH_SPARSE_WEIGHT)
            keep_field(&message, &reader->scope->graph->kept);
    }
}

Graph *read_graph(ModelReader *reader, Bytes bytes) {
    NameScope scope;
    enter_scope(reader, &scope);
    Message fields = open_message(reader, "GraphProto", bytes);
    read_weights(reader, fields);
    read_inputs(reader, fields);
    read_nodes(reader, fields, GRAPH_NODE);
    read_the_rest(reader, fields);
    reader->scope = scope.outer;
    return scope.graph;
}

void read_function_body(ModelReader *reader, GraphFunction *function) {
    Message fields = open_message(reader, "FunctionProto", function->encoded);
    for (Message message = fields; next_field(&message);)
        if (message.field.number == FUNCTION_DEFAULT)
            PUSH(reader->context, function->defaults,
                 read_attribute(reader, field_bytes(&message)));
    NameScope scope;
    enter_scope(reader, &scope);
    reader->is_in_function = true;
    for (Message message = fields; next_field(&message);)
        if (message.field.number == FUNCTION_INPUT) add_input(reader, field_text(&message), NULL);
    read_nodes(reader, fields, FUNCTION_NODE);
    for (Message message = fields; next_field(&message);)
        if (message.field.number == FUNCTION_OUTPUT) add_output(reader, field_text(&message), NULL);
    reader->is_in_function = false;
    reader->scope = scope.outer;
    function->body = scope.graph;
}
