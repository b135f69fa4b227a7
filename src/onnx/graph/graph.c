#include "onnx/graph/graph.h"

#include "base/layout.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void free_model(Model *model) {
    if (!model) return;
    EACH(weight, model->weights) shared_release((*weight)->stored);
    EACH(mapping, model->mappings) free_snapshot(&mapping->bytes);
    EACH(module, model->modules) ow_module_free(*module);
    arena_free(&model->arena);
    free(model);
}

static const void **name_slot(Context *context, Model *model, const char *name) {
    return table_slot(context, &model->names, name, strlen(name));
}

GraphValue *create_value(Context *context, Model *model, Graph *graph, const char *name) {
    GraphValue *value = NEW(context, GraphValue);
    *value = (GraphValue){.name = name, .id = model->value_count++, .graph = graph};
    *name_slot(context, model, name) = value;
    return value;
}

const char *fresh_name(Context *context, Model *model, const char *wish) {
    const char *name = copy_text(context, wish, strlen(wish));
    /* The table grows with every try, so its size is a number that has not been tried. */
    while (*name_slot(context, model, name))
        name = format_text(context, "%s_%zu", wish, model->names.count);
    *name_slot(context, model, name) = name;
    return name;
}

Weight *new_weight(Context *context, Model *model) {
    Weight *weight = NEW(context, Weight);
    weight->name = "";
    PUSH(context, model->weights, weight);
    return weight;
}

/* As a file has them: a stream of fields, lowest bits first. */
static Bytes packed(Context *context, const ow_tensor *tensor, int bits) {
    int64_t count = span_of(tensor).count, length = (count * bits + 7) / 8;
    unsigned char *bytes = NEW_ARRAY(context, unsigned char, length + 1);
    for (int64_t i = 0, at = 0; i < count; i++, at += bits) {
        unsigned field = (*(unsigned char *)tensor_element(tensor, i) & ((1U << bits) - 1))
                         << at % 8;
        bytes[at / 8] |= (unsigned char)field;
        bytes[at / 8 + 1] |= (unsigned char)(field >> 8);
    }
    return (Bytes){(const char *)bytes, (size_t)length};
}

Weight *weight_of_stored(Context *context, Model *model, SharedTensor *stored) {
    const ow_tensor *tensor = &stored->tensor;
    Weight *weight = new_weight(context, model);
    weight->type = stored->type;
    weight->onnx_type = onnx_type_of(stored->type);
    weight->rank = tensor->rank;
    weight->shape = duplicate(context, tensor->shape, sizeof(int64_t) * (size_t)tensor->rank);
    weight->count = span_of(tensor).count;
    weight->stored = shared_retain(stored);
    if (type_bits(weight->type) < 8) weight->raw = packed(context, tensor, type_bits(weight->type));
    return weight;
}

const char *plain_domain(const char *domain) {
    return same_text(domain, "ai.onnx") ? "" : domain;
}

bool node_is_named(const GraphNode *node, const char *op) {
    return node && !node->own && same_text(node->op, op);
}

bool node_is(const GraphNode *node, const char *op) {
    return node && !*node->domain && !node->function && node_is_named(node, op);
}

GraphValue *node_input(const GraphNode *node, int position) {
    return position < node->inputs.count ? node->inputs.items[position] : NULL;
}

GraphValue *node_output(const GraphNode *node, int position) {
    return position < node->outputs.count ? node->outputs.items[position] : NULL;
}

const Attribute *find_attribute(AttributeList attributes, const char *name) {
    EACH(attribute, attributes)
        if (same_text(attribute->name, name)) return attribute;
    return NULL;
}

const GraphNode *bind_attributes(Context *context, const GraphNode *node, const GraphNode *call) {
    if (!call) return node;
    GraphNode *bound = duplicate(context, node, sizeof *node);
    bound->attributes = (AttributeList){0};
    EACH(attribute, node->attributes) {
        const Attribute *source = attribute;
        if (attribute->reference) source = find_attribute(call->attributes, attribute->reference);
        if (!source) source = find_attribute(call->function->defaults, attribute->reference);
        if (!source) continue;
        PUSH(context, bound->attributes, *source);
        bound->attributes.items[bound->attributes.count - 1].name = attribute->name;
    }
    return bound;
}

NodeText describe_node(const GraphNode *node) {
    NodeText result;
    const char *output = "";
    EACH(value, node->outputs)
        if (*value && !*output) output = (*value)->name;
    if (*node->name)
        snprintf(result.text, sizeof result.text, "node '%.200s' (%.80s)", node->name, node->op);
    else
        snprintf(result.text, sizeof result.text, "the %.80s node that gives '%.200s'", node->op,
                 output);
    return result;
}
