/* Whether a node fits the signature of the user's operator that it stands for. */
#include "call/module.h"
#include "onnx/rules/own.h"

#include <inttypes.h>

#define MISFIT(...) fail(error, OW_ERR_MODEL, __VA_ARGS__)

static const Definition *definition_of(const GraphNode *node) {
    return node->own->definition;
}

/* ---- Inputs, attributes and outputs ---- */

/* What the parameter takes, if that is not an attribute of this kind; else NULL. */
static const char *needed_kind(const Operand *parameter, int kind) {
    if (kind == ATTRIBUTE_TENSOR || kind == ATTRIBUTE_SPARSE_TENSOR) return NULL;
    bool is_number = kind == ATTRIBUTE_INT || kind == ATTRIBUTE_FLOAT;
    bool is_list = kind == ATTRIBUTE_INTS || kind == ATTRIBUTE_FLOATS;
    switch (parameter->kind) {
    case OW_PARAMETER_TENSOR: return is_number || is_list ? NULL : "a tensor or numbers";
    case OW_PARAMETER_SCALAR: return is_number ? NULL : "a number";
    case OW_PARAMETER_SIZES: return kind == ATTRIBUTE_INTS ? NULL : "a list of integers";
    case OW_PARAMETER_MUTABLE: return "a tensor";
    default: return kind == ATTRIBUTE_INT ? NULL : "an integer";
    }
}

static ow_status match_type(const Attribute *attribute, ow_type *type, ow_error *error) {
    *type =
        attribute->kind == ATTRIBUTE_INT ? type_from_onnx(attribute->integers.items[0]) : OW_AUTO;
    if (*type && !type_is_narrow(*type)) return OW_OK;
    return MISFIT("the attribute '%.100s' must be ONNX's number for a type to compute in",
                  attribute->name);
}

static ow_status match_attribute(const Definition *definition, const Attribute *attribute,
                                 NodeCall *call, ow_error *error) {
    for (int i = 0; i < definition->parameter_count; i++) {
        const Operand *parameter = &definition->operands.items[i];
        if (!same_text(parameter->name->name, attribute->name)) continue;
        call->parameters[i].attribute = attribute;
        const char *needed = needed_kind(parameter, attribute->kind);
        return needed ? MISFIT("the attribute '%.100s' must be %s", attribute->name, needed)
                      : OW_OK;
    }
    const char *variable = same_text(attribute->name, "dtype") ? "T" : attribute->name;
    for (int i = 0; i < definition->type_variables.count; i++)
        if (same_text(definition->type_variables.items[i].name->name, variable))
            return match_type(attribute, &call->types[i], error);
    return MISFIT("its operator has no parameter for the attribute '%.100s'", attribute->name);
}

/* The inputs go in order to the parameters that no attribute names. One with a default is passed
 * over if the later ones need all that are left. */
static ow_status match_inputs(const GraphNode *node, NodeCall *call, ow_error *error) {
    const Definition *definition = definition_of(node);
    int count = node->inputs.count, spare = count, next = 0;
    for (int i = 0; i < definition->parameter_count; i++)
        spare -= !call->parameters[i].attribute && !definition->operands.items[i].fallback;
    for (int i = 0; i < definition->parameter_count; i++) {
        const Operand *parameter = &definition->operands.items[i];
        Supply *supply = &call->parameters[i];
        supply->input = -1;
        if (supply->attribute || (parameter->fallback && spare-- <= 0)) continue;
        if (node_input(node, next)) supply->input = next;
        next++;
        if (supply->input < 0 && !parameter->fallback)
            return MISFIT("it has no input or attribute for the parameter '%.100s'",
                          parameter->name->name);
    }
    if (next >= count) return OW_OK;
    return MISFIT("it has %d input%s, but its operator takes %d beside the attributes", count,
                  plural(count), next);
}

static ow_status match_outputs(const GraphNode *node, NodeCall *call, ow_error *error) {
    const Definition *definition = definition_of(node);
    int count = 0;
    for (int i = definition->parameter_count; i < definition->operands.count; i++)
        call->outputs[count++] = i;
    int results = count;
    for (int i = 0; i < definition->parameter_count; i++)
        if (definition->operands.items[i].kind == OW_PARAMETER_MUTABLE) call->outputs[count++] = i;
    if (!count) return MISFIT("its operator has no result or mut parameter to give as an output");
    if (count == node->outputs.count) return OW_OK;
    return MISFIT("it has %d output%s, but its operator gives %d%s", node->outputs.count,
                  plural(node->outputs.count), count,
                  count > results ? ": any results, and then a changed copy of each mut parameter"
                                  : "");
}

ow_status match_own_node(const GraphNode *node, NodeCall *call, ow_error *error) {
    *call = (NodeCall){0};
    EACH(attribute, node->attributes)
        TRY(match_attribute(definition_of(node), attribute, call, error));
    TRY(match_inputs(node, call, error));
    return match_outputs(node, call, error);
}

/* ---- Declarations ---- */

/* `types` has those of the type variables, as far as they are known. */
static bool takes_type(const Definition *definition, const Operand *operand, ow_type type,
                       ow_type *types) {
    if (!operand_has_memory(operand)) return type_is_integer(type);
    if (operand->kind == OW_PARAMETER_SCALAR) return true; /* the rule knows what converts */
    int variable = operand->type_variable;
    if (variable < 0) return type == operand->type;
    if (!types[variable]) types[variable] = type;
    return type == types[variable] &&
           type_is_in_class(type, definition->type_variables.items[variable].constraint);
}

static bool takes_rank(const Operand *operand, int rank) {
    if (operand->kind == OW_PARAMETER_SIZES) return rank == 1;
    if (operand->kind == OW_PARAMETER_SCALAR || !operand_has_memory(operand)) return true;
    bool has_run = false;
    EACH(item, operand->shape) {
        has_run |= (*item)->kind == NODE_RUN;
        rank -= (*item)->kind != NODE_RUN;
    }
    return has_run ? rank >= 0 : rank == 0;
}

static ow_status check_declared(const GraphNode *node, int position, const GraphValue *value,
                                ow_type *types, ow_error *error) {
    const Declared *declared = value ? value->declared : NULL;
    if (!declared) return OW_OK;
    const Operand *operand = &definition_of(node)->operands.items[position];
    ow_type type = type_from_onnx(declared->onnx_type);
    if (type && !takes_type(definition_of(node), operand, type, types))
        return fail(error, OW_ERR_TYPE, "'%.200s' is declared as %s, which %.100s cannot be",
                    value->name, ow_type_name(type), operand->name->name);
    if (declared->has_shape && !takes_rank(operand, declared->shape.count))
        return fail(error, OW_ERR_SHAPE,
                    "'%.200s' is declared with rank %d, which %.100s cannot have", value->name,
                    declared->shape.count, operand->name->name);
    return OW_OK;
}

ow_status check_own_node(const GraphNode *node, ow_error *error) {
    NodeCall call;
    TRY(match_own_node(node, &call, error));
    for (int i = 0; i < definition_of(node)->parameter_count; i++)
        if (call.parameters[i].input >= 0)
            TRY(check_declared(node, i, node_input(node, call.parameters[i].input), call.types,
                               error));
    for (int i = 0; i < node->outputs.count; i++)
        TRY(check_declared(node, call.outputs[i], node_output(node, i), call.types, error));
    return OW_OK;
}

/* ---- Showing both ---- */

static void show_weight(Text *text, const Weight *weight) {
    text_add(text, "%s", onnx_type_name(weight->onnx_type));
    for (int d = 0; d < weight->rank; d++)
        text_add(text, "%s%" PRId64, d ? ", " : "[", weight->shape[d]);
    if (weight->rank) text_add(text, "]");
}

static void show_declared(Text *text, const Declared *declared) {
    text_add(text, "%s", onnx_type_name(declared->onnx_type));
    for (int d = 0; d < declared->shape.count; d++) {
        Dimension dimension = declared->shape.items[d];
        text_add(text, d ? ", " : "[");
        if (dimension.extent >= 0)
            text_add(text, "%" PRId64, dimension.extent);
        else
            text_add(text, "%.40s", dimension.name ? dimension.name : "?");
    }
    if (declared->has_shape) text_add(text, declared->shape.count ? "]" : "[]");
}

static void show_values(Text *text, ValueList values) {
    EACH(item, values) {
        const GraphValue *value = *item;
        text_add(text, "%s%.60s", item == values.items ? "" : ", ", value ? value->name : "''");
        bool is_declared = value && value->declared && value->declared->onnx_type;
        if (is_declared || is_constant(value)) text_add(text, ": ");
        if (is_declared)
            show_declared(text, value->declared);
        else if (is_constant(value))
            show_weight(text, value->weight);
    }
}

static void show_attribute(Text *text, const Attribute *attribute) {
    text_add(text, "%.60s = ", attribute->name);
    switch (attribute->kind) {
    case ATTRIBUTE_INT: text_add(text, "%" PRId64, attribute->integers.items[0]); break;
    case ATTRIBUTE_FLOAT: text_add(text, "the float %g", (double)attribute->reals.items[0]); break;
    case ATTRIBUTE_INTS: text_add(text, "a list of integers"); break;
    case ATTRIBUTE_FLOATS: text_add(text, "a list of floats"); break;
    case ATTRIBUTE_STRING: text_add(text, "\"%.40s\"", attribute->texts.items[0].start); break;
    case ATTRIBUTE_TENSOR: show_weight(text, attribute->weights.items[0]); break;
    default: text_add(text, "...");
    }
}

/* As it was written, on one line and without comments. */
static void show_signature(Text *text, const Definition *definition) {
    bool is_in_comment = false, is_after_space = false;
    size_t start = text->length;
    for (const char *next = definition->text; *next && (is_in_comment || *next != '{'); next++) {
        is_in_comment = *next == '#' || (is_in_comment && *next != '\n');
        bool is_space = is_in_comment || (unsigned char)*next <= ' ';
        if (!is_space)
            text_add(text, "%s%c", is_after_space && text->length > start ? " " : "", *next);
        is_after_space = is_space;
    }
}

const char *show_own_node(Context *context, const GraphNode *node) {
    Text shown = text_new(context), signature = text_new(context);
    text_add(&shown, "%.80s%s%.80s(", node->domain, *node->domain ? "." : "", node->op);
    show_values(&shown, node->inputs);
    EACH(attribute, node->attributes) {
        if (node->inputs.count || attribute != node->attributes.items) text_add(&shown, ", ");
        show_attribute(&shown, attribute);
    }
    text_add(&shown, ") -> (");
    show_values(&shown, node->outputs);
    show_signature(&signature, definition_of(node));
    return format_text(context, "\n  the node:     %.500s)\n  its operator: %.500s", shown.bytes,
                       signature.bytes);
}
