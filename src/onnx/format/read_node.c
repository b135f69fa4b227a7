/* NodeProto and AttributeProto. */
#include "onnx/format/reader.h"

#include <string.h>

static void append_reals(const Message *message, Attribute *attribute) {
    uint64_t bits;
    float real;
    for (Bytes rest = field_numbers(message, WIRE_32_BITS);
         take_number(&rest, WIRE_32_BITS, &bits);) {
        memcpy(&real, &bits, sizeof real);
        PUSH(message->reader->context, attribute->reals, real);
    }
}

static void append_text(const Message *message, Attribute *attribute) {
    Context *context = message->reader->context;
    Bytes text = field_bytes(message);
    text.start = memcpy(allocate(context, text.length + 1), text.start, text.length);
    PUSH(context, attribute->texts, text);
}

static void read_value(ModelReader *reader, const Message *message, Attribute *attribute) {
    Context *context = reader->context;
    switch (attribute->kind) {
    case ATTRIBUTE_FLOAT:
    case ATTRIBUTE_FLOATS: append_reals(message, attribute); break;
    case ATTRIBUTE_INT:
    case ATTRIBUTE_INTS: append_integers(message, &attribute->integers); break;
    case ATTRIBUTE_STRING:
    case ATTRIBUTE_STRINGS: append_text(message, attribute); break;
    case ATTRIBUTE_TENSOR:
    case ATTRIBUTE_TENSORS:
        PUSH(context, attribute->weights, read_weight(reader, field_bytes(message)));
        break;
    case ATTRIBUTE_GRAPH:
    case ATTRIBUTE_GRAPHS:
        PUSH(context, attribute->graphs, read_graph(reader, field_bytes(message)));
        break;
    default: PUSH(context, attribute->weights, read_sparse_weight(reader, field_bytes(message)));
    }
}

/* The oldest files state none, and leave it to the field that is there. */
static int find_kind(const ModelReader *reader, Bytes bytes) {
    int stated = 0, present = 0;
    for (Message message = open_message(reader, "AttributeProto", bytes); next_field(&message);) {
        if (message.field.number == ATTRIBUTE_KIND_FIELD) stated = (int)field_integer(&message);
        for (int kind = ATTRIBUTE_FLOAT; kind <= ATTRIBUTE_SPARSE_TENSORS; kind++)
            if (message.field.number == attribute_field(kind)) present = kind;
    }
    return stated ? stated : present;
}

/* Some writers leave out a value that is zero or empty. */
static void complete_single(const ModelReader *reader, Attribute *attribute) {
    Context *context = reader->context;
    int count = attribute->integers.count + attribute->reals.count + attribute->texts.count +
                attribute->weights.count + attribute->graphs.count;
    if (count == 1) return;
    if (count > 1 || attribute->kind > ATTRIBUTE_STRING)
        refuse_model(reader, "attribute '%s' has %d values instead of one", attribute->name, count);
    if (attribute->kind == ATTRIBUTE_FLOAT) PUSH(context, attribute->reals, 0);
    if (attribute->kind == ATTRIBUTE_INT) PUSH(context, attribute->integers, 0);
    if (attribute->kind == ATTRIBUTE_STRING) PUSH(context, attribute->texts, (Bytes){""});
}

Attribute read_attribute(ModelReader *reader, Bytes bytes) {
    Attribute attribute = {.name = "", .kind = find_kind(reader, bytes)};
    bool is_known = attribute.kind >= ATTRIBUTE_FLOAT && attribute.kind <= ATTRIBUTE_SPARSE_TENSORS;
    for (Message message = open_message(reader, "AttributeProto", bytes); next_field(&message);) {
        int number = message.field.number;
        if (number == ATTRIBUTE_NAME_FIELD)
            attribute.name = field_text(&message);
        else if (number == ATTRIBUTE_REFERENCE_FIELD && field_bytes(&message).length)
            attribute.reference = field_text(&message);
        else if (is_known && number == attribute_field(attribute.kind))
            read_value(reader, &message, &attribute);
        else if (number != ATTRIBUTE_KIND_FIELD)
            keep_field(&message, &attribute.kept);
    }
    if (attribute.reference && !reader->is_in_function)
        refuse_model(reader, "attribute '%s' refers to '%s' outside a function", attribute.name,
                     attribute.reference);
    bool is_single = attribute.kind <= ATTRIBUTE_GRAPH || attribute.kind == ATTRIBUTE_SPARSE_TENSOR;
    if (is_known && is_single && !attribute.reference) complete_single(reader, &attribute);
    return attribute;
}

const void **function_slot(ModelReader *reader, const char *domain, const char *name,
                           const char *overload) {
    const char *key = format_text(reader->context, "%zu %zu %s%s%s", strlen(domain), strlen(name),
                                  domain, name, overload);
    return table_slot(reader->context, &reader->functions, key, strlen(key));
}

static void identify_operator(ModelReader *reader, GraphNode *node) {
    if (!*node->op) refuse_model(reader, "node '%s' has no op_type", node->name);
    const int *opset =
        *table_slot(reader->context, reader->opsets, node->domain, strlen(node->domain));
    node->opset = opset ? *opset : 0;
    if (reader->functions.count)
        node->function = *function_slot(reader, node->domain, node->op, node->overload);
}

static void add_output(ModelReader *reader, GraphNode *node, const char *name) {
    GraphValue *value = *name ? define_value(reader, name) : NULL;
    if (value) value->producer = node;
    PUSH(reader->context, node->outputs, value);
}

GraphNode *declare_node(ModelReader *reader, Bytes bytes) {
    GraphNode *node = NEW(reader->context, GraphNode);
    *node = (GraphNode){"", "", "", ""};
    for (Message message = open_message(reader, "NodeProto", bytes); next_field(&message);) {
        switch (message.field.number) {
        case NODE_INPUT:
        case NODE_ATTRIBUTE: break;
        case NODE_OUTPUT: add_output(reader, node, field_text(&message)); break;
        case NODE_NAME: node->name = field_text(&message); break;
        case NODE_OP: node->op = field_text(&message); break;
        case NODE_DOMAIN: node->domain = plain_domain(field_text(&message)); break;
        case NODE_OVERLOAD: node->overload = field_text(&message); break;
        default: keep_field(&message, &node->kept);
        }
    }
    identify_operator(reader, node);
    return node;
}

void finish_node(ModelReader *reader, GraphNode *node, Bytes bytes) {
    for (Message message = open_message(reader, "NodeProto", bytes); next_field(&message);) {
        if (message.field.number == NODE_ATTRIBUTE)
            PUSH(reader->context, node->attributes, read_attribute(reader, field_bytes(&message)));
        if (message.field.number != NODE_INPUT) continue;
        const char *name = field_text(&message);
        GraphValue *value = *name ? find_value(reader, name) : NULL;
        if (*name && !value)
            refuse_model(reader, "%s reads '%s', which nothing defines", describe_node(node).text,
                         name);
        PUSH(reader->context, node->inputs, value);
    }
}
