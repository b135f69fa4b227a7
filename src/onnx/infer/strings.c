#include "onnx/infer/strings.h"

#include "onnx/format/onnx.h"
#include "onnx/rules/rules.h"

#include <string.h>

enum { ONNX_STRING = 8, IDENTITY_OPSET = 13 };

typedef struct Encoding {
    Context *context;
    Model *model;
    Strings *strings;
    Table codes;
    bool *is_string, *is_map; /* by a value's id */
} Encoding;

static bool is_classic(const GraphNode *node) {
    return same_text(node->domain, ML_DOMAIN) && !node->function && !node->own;
}

static bool is_ml(const GraphNode *node, const char *op) {
    return is_classic(node) && same_text(node->op, op);
}

static bool is_string(const Encoding *job, const GraphValue *value) {
    return value && job->is_string[value->id];
}

static bool is_map(const Encoding *job, const GraphValue *value) {
    return value && job->is_map[value->id];
}

static bool has_strings(const GraphNode *node, const char *name) {
    const Attribute *attribute = find_attribute(node->attributes, name);
    return attribute &&
           (attribute->texts.count || (attribute->kind == ATTRIBUTE_TENSOR &&
                                       attribute->weights.items[0]->onnx_type == ONNX_STRING));
}

static bool is_cast_to_string(const GraphNode *node) {
    const Attribute *to = find_attribute(node->attributes, "to");
    return node_is(node, "Cast") && to && to->kind == ATTRIBUTE_INT &&
           to->integers.items[0] == ONNX_STRING;
}

/* ---- Where strings go ---- */

/* The inputs from `first` to `end` are strings, and no others. */
typedef struct StringUse {
    int first, end;
    bool gives_strings; /* as its first output, or as all of Split's */
} StringUse;

static StringUse use_in_ml(const Encoding *job, const GraphNode *node) {
    bool reads = is_string(job, node_input(node, 0));
    if (is_ml(node, "ArrayFeatureExtractor")) return (StringUse){0, reads, reads};
    if (is_ml(node, "CategoryMapper")) return (StringUse){0, reads, !reads};
    if (is_ml(node, "OneHotEncoder")) return (StringUse){0, has_strings(node, "cats_strings")};
    if (is_ml(node, "ZipMap")) return (StringUse){0};
    return (StringUse){0, has_strings(node, "keys_strings") || has_strings(node, "keys_tensor"),
                       has_strings(node, "values_strings") || has_strings(node, "values_tensor") ||
                           has_strings(node, "classlabels_strings")};
}

static StringUse use_in(const Encoding *job, const GraphNode *node) {
    if (node->own || node->function) return (StringUse){0};
    if (*node->domain) return is_classic(node) ? use_in_ml(job, node) : (StringUse){0};
    if (is_cast_to_string(node)) return (StringUse){0, 1, true};
    if (node_is(node, "Where") && is_string(job, node_input(node, 1)))
        return (StringUse){1, 3, true};
    if (!is_string(job, node_input(node, 0))) return (StringUse){0};
    if (node_is(node, "Concat")) return (StringUse){0, node->inputs.count, true};
    if (has_word(" Equal Shape Size ", node->op)) return (StringUse){0, node->inputs.count};
    bool moves =
        has_word(" Compress Expand Flatten Gather GatherElements GatherND Identity Reshape "
                 "Slice Split Squeeze Tile Transpose Unsqueeze ",
                 node->op);
    return (StringUse){0, moves, moves};
}

/* These return whether codes and matrices can stand in. */
static bool follow_node(Encoding *job, const GraphNode *node) {
    StringUse use = use_in(job, node);
    bool gives_map = is_ml(node, "ZipMap");
    for (int i = 0; i < node->inputs.count; i++) {
        const GraphValue *input = node->inputs.items[i];
        if (is_string(job, input) != (i >= use.first && i < use.end)) return false;
        if (!is_map(job, input)) continue;
        if (!node_is(node, "Identity")) return false;
        gives_map = true;
    }
    EACH(value, node->captured)
        if (is_string(job, *value) || is_map(job, *value)) return false;
    for (int i = 0; i < node->outputs.count; i++) {
        const GraphValue *output = node->outputs.items[i];
        if (!output) continue;
        job->is_string[output->id] = use.gives_strings && (!i || node_is(node, "Split"));
        job->is_map[output->id] = gives_map;
    }
    return true;
}

static bool follow_graph(Encoding *job, const Graph *graph) {
    EACH(port, graph->inputs)
        job->is_string[port->value->id] =
            port->declared->onnx_type == ONNX_STRING && !port->declared->other_kind;
    EACH(value, graph->weights)
        job->is_string[(*value)->id] = (*value)->weight->onnx_type == ONNX_STRING;
    EACH(node, graph->nodes)
        if (!follow_node(job, *node)) return false;
    return true;
}

/* ---- The rewriting ---- */

static int32_t code_of(Encoding *job, Bytes text) {
    const void **slot = table_slot(job->context, &job->codes, text.start, text.length);
    if (!*slot) {
        if (memchr(text.start, 0, text.length))
            raise_error(job->context, OW_ERR_UNSUPPORTED, "%.250s has a string with a NUL in it",
                        job->model->path);
        *slot = duplicate(job->context, &job->strings->texts.count, sizeof(int));
        PUSH(job->context, job->strings->texts, copy_text(job->context, text.start, text.length));
    }
    return *(const int *)*slot;
}

static void encode_weight(Encoding *job, Weight *weight) {
    if (weight->onnx_type != ONNX_STRING) return;
    LIST(int32_t) codes = {0};
    Fields texts = strings_of_weight(job->context, weight);
    EACH(text, texts) PUSH(job->context, codes, code_of(job, *text));
    if (codes.count != weight->count)
        raise_error(job->context, OW_ERR_MODEL,
                    "%.250s: the %d strings of weight '%.200s' do not fill its shape",
                    job->model->path, codes.count, weight->name);
    weight->type = OW_I32;
    weight->onnx_type = onnx_type_of(OW_I32);
    weight->raw = (Bytes){(const char *)codes.items, sizeof(int32_t) * (size_t)codes.count};
    weight->listed.count = 0;
    weight->values = NULL;
}

/* The codes go into each attribute's integers, beside its texts. */
static void encode_attributes(Encoding *job, GraphNode *node) {
    bool has_default = is_string(job, node_output(node, 0)) &&
                       (is_ml(node, "LabelEncoder") || is_ml(node, "CategoryMapper"));
    if (has_default && !find_attribute(node->attributes, "default_string")) {
        Attribute unused = {"default_string", .kind = ATTRIBUTE_STRING};
        PUSH(job->context, unused.texts, (Bytes){"_Unused", strlen("_Unused")});
        PUSH(job->context, node->attributes, unused);
    }
    EACH(attribute, node->attributes) {
        EACH(weight, attribute->weights) encode_weight(job, *weight);
        if (has_word(" cats_strings classlabels_strings keys_strings values_strings ",
                     attribute->name) ||
            (has_default && same_text(attribute->name, "default_string")))
            EACH(text, attribute->texts)
                PUSH(job->context, attribute->integers, code_of(job, *text));
    }
}

static Labelled keys_of(Encoding *job, const GraphNode *zip) {
    bool are_strings = has_strings(zip, "classlabels_strings");
    const Attribute *keys =
        find_attribute(zip->attributes, are_strings ? "classlabels_strings" : "classlabels_int64s");
    if (!keys || !keys->integers.count)
        raise_error(job->context, OW_ERR_MODEL, "%s has no labels", describe_node(zip).text);
    return (Labelled){are_strings, keys->integers};
}

static void encode_node(Encoding *job, GraphNode *node) {
    if (is_classic(node)) encode_attributes(job, node);
    Labelled *values = job->strings->values;
    const GraphValue *input = node_input(node, 0), *output = node_output(node, 0);
    if (input && is_map(job, output))
        values[output->id] = is_ml(node, "ZipMap") ? keys_of(job, node) : values[input->id];
    if (!is_ml(node, "ZipMap") && !is_cast_to_string(node)) return;
    node->op = "Identity";
    node->domain = "";
    node->opset = IDENTITY_OPSET;
    node->attributes.count = 0;
}

static void encode_ports(Encoding *job, PortList ports) {
    EACH(port, ports) {
        Labelled *labelled = &job->strings->values[port->value->id];
        bool has_keys = labelled->keys.count;
        if (!has_keys && !is_string(job, port->value)) continue;
        Declared declared = has_keys ? (Declared){0} : *port->declared;
        declared.type = has_keys ? OW_F32 : OW_I32;
        declared.onnx_type = onnx_type_of(declared.type);
        declared.is_string = !has_keys;
        port->declared = duplicate(job->context, &declared, sizeof declared);
        labelled->has_strings |= !has_keys;
    }
}

static void encode_model(Context *context, void *state) {
    Encoding *job = state;
    Graph *graph = job->model->graph;
    job->context = context;
    job->strings->values = NEW_ARRAY(context, Labelled, job->model->value_count);
    job->is_string = NEW_ARRAY(context, bool, job->model->value_count);
    job->is_map = NEW_ARRAY(context, bool, job->model->value_count);
    if (!follow_graph(job, graph)) return;
    EACH(value, graph->weights) encode_weight(job, (*value)->weight);
    EACH(node, graph->nodes) encode_node(job, *node);
    encode_ports(job, graph->inputs);
    encode_ports(job, graph->outputs);
}

ow_status encode_strings(Model *model, Strings *strings, ow_error *error) {
    Encoding job = {.model = model, .strings = strings};
    return context_run(&model->arena, error, encode_model, &job);
}
