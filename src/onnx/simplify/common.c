/* Common subexpressions: equal constants, equal nodes, and tensors of sizes that inference knows to
 * be equal, however they were computed. Each is looked for in its own graph alone. */
#include "base/layout.h"
#include "onnx/format/onnx.h"
#include "onnx/simplify/pass.h"

#include <string.h>

enum { KEY_CONSTANT, KEY_ELEMENTS, KEY_NODE };
enum { KEYED_BYTES = 256 }; /* of a weight; the rest is read only if these are the same */

static void add_number(Pass *pass, int64_t number) {
    PUSH(pass->context, pass->key, number);
}

static void add_bytes(Pass *pass, const void *start, size_t length) {
    add_number(pass, (int64_t)length);
    for (size_t at = 0; at < length; at += sizeof(int64_t)) {
        int64_t word = 0;
        memcpy(&word, (const char *)start + at,
               length - at < sizeof word ? length - at : sizeof word);
        add_number(pass, word);
    }
}

static void add_text(Pass *pass, const char *text) {
    add_bytes(pass, text, strlen(text));
}

static void start_key(Pass *pass, int kind) {
    pass->key.count = 0;
    add_number(pass, kind);
    add_number(pass, (intptr_t)pass->graph);
}

static const void **key_slot(Pass *pass) {
    return table_slot(pass->context, &pass->known, pass->key.items,
                      sizeof(int64_t) * (size_t)pass->key.count);
}

/* Empty for one that would take work or memory to lay out. */
static Bytes plain_elements(Pass *pass, Weight *weight) {
    if (weight->raw.start) return weight->raw;
    SharedTensor *stored = weight->stored;
    size_t length = (size_t)(weight->count * type_size(weight->type));
    if (!stored && length <= KEYED_BYTES) open_weight(weight, &stored, &pass->folding->reason);
    return stored && is_row_major(&stored->tensor) ? (Bytes){stored->tensor.data, length}
                                                   : (Bytes){0};
}

static Bytes add_weight_start(Pass *pass, Weight *weight) {
    Bytes elements = weight->type ? plain_elements(pass, weight) : (Bytes){0};
    add_number(pass, weight->type);
    add_bytes(pass, weight->shape, sizeof(int64_t) * (size_t)weight->rank);
    add_bytes(pass, elements.start, elements.length < KEYED_BYTES ? elements.length : KEYED_BYTES);
    return elements;
}

static bool has_elements(Pass *pass, const GraphValue *value, Bytes elements) {
    Bytes own = plain_elements(pass, value->weight);
    return own.start && memcmp(own.start, elements.start, elements.length) == 0;
}

GraphValue *merge_constant(Pass *pass, GraphValue *value) {
    /* Fields such as a doc string would be lost. */
    if (!is_constant(value) || value->weight->kept.count || value->weight->values) return value;
    start_key(pass, KEY_CONSTANT);
    Bytes elements = add_weight_start(pass, value->weight);
    if (!elements.start) return value;
    const void **slot = key_slot(pass);
    GraphValue *first = (GraphValue *)*slot;
    if (!is_used(pass, first)) *slot = value;
    if (*slot == value || facts_of(pass, value)->keeps_name || !has_elements(pass, first, elements))
        return value;
    replace_value(pass, value, first);
    return first;
}

bool merge_equal_elements(Pass *pass, GraphNode *node) {
    const Array *array = node->outputs.count == 1 ? output_array(pass, node) : NULL;
    if (!array || !array->elements) return false;
    start_key(pass, KEY_ELEMENTS);
    add_number(pass, array->type);
    add_number(pass, rank_of(array));
    EACH(extent, array->shape) add_number(pass, (*extent)->id);
    for (int64_t i = 0, count = count_of(array); i < count; i++)
        add_number(pass, array->elements[i]->id);
    const void **slot = key_slot(pass);
    if (!is_used(pass, *slot)) *slot = node_output(node, 0);
    return *slot != node_output(node, 0) && bypass(pass, node, (GraphValue *)*slot);
}

/* False for one that is too large to compare. */
static bool add_attribute(Pass *pass, const Attribute *attribute) {
    add_text(pass, attribute->name);
    add_number(pass, attribute->kind);
    add_bytes(pass, attribute->integers.items, sizeof(int64_t) * (size_t)attribute->integers.count);
    add_bytes(pass, attribute->reals.items, sizeof(float) * (size_t)attribute->reals.count);
    add_number(pass, attribute->texts.count + attribute->weights.count);
    EACH(text, attribute->texts) add_bytes(pass, text->start, text->length);
    EACH(weight, attribute->weights) {
        Bytes elements = add_weight_start(pass, *weight);
        if (!elements.start || elements.length > KEYED_BYTES) return false;
    }
    return !attribute->graphs.count;
}

/* Of other operators, nothing says that they give the same twice. */
static bool is_repeatable(const GraphNode *node) {
    return rule_for(node) && !is_random(node);
}

static bool spell_node(Pass *pass, const GraphNode *node) {
    start_key(pass, KEY_NODE);
    add_text(pass, node->domain);
    add_text(pass, node->op);
    add_number(pass, node->inputs.count);
    EACH(value, node->inputs) add_number(pass, *value ? (*value)->id : -1);
    add_number(pass, node->outputs.count);
    EACH(value, node->outputs) add_number(pass, *value != NULL);
    EACH(attribute, node->attributes)
        if (!add_attribute(pass, attribute)) return false;
    return true;
}

bool merge_equal_nodes(Pass *pass, GraphNode *node) {
    if (!is_repeatable(node) || node_is(node, "Identity") || !spell_node(pass, node)) return false;
    const void **slot = key_slot(pass);
    const GraphNode *first = *slot;
    if (!first || first->is_removed) {
        *slot = node;
        return false;
    }
    for (int i = 0; i < node->outputs.count; i++)
        replace_value(pass, node->outputs.items[i], first->outputs.items[i]);
    remove_node(pass, node);
    return true;
}
