/* A rule's view of its node. */
#include "onnx/trace/trace.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

void refuse(Trace *trace, ow_status status, const char *format, ...) {
    char reason[sizeof trace->context->error->message];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof reason, format, values);
    va_end(values);
    raise_error(trace->context, status, "%s", reason);
}

void give_up(Trace *trace) {
    trace->gave_up = true;
    refuse(trace, OW_ERR_UNSUPPORTED, "it depends on values that are not known");
}

Array *optional_input(Trace *trace, int position) {
    return position < trace->inputs.count ? trace->inputs.items[position] : NULL;
}

Array *required_input(Trace *trace, int position) {
    Array *array = optional_input(trace, position);
    if (!array) refuse(trace, OW_ERR_MODEL, "input %d is missing", position);
    return array;
}

bool wants_output(const Trace *trace, int position) {
    return node_output(trace->node, position) != NULL;
}

Array *set_output(Trace *trace, int position, Array *array) {
    if (wants_output(trace, position)) trace->outputs.items[position] = array;
    return array;
}

bool has_attribute(const Trace *trace, const char *name) {
    return find_attribute(trace->node->attributes, name) != NULL;
}

static const Attribute *attribute_of_kind(Trace *trace, const char *name, int kind,
                                          const char *description) {
    const Attribute *attribute = find_attribute(trace->node->attributes, name);
    if (attribute && attribute->kind != kind)
        refuse(trace, OW_ERR_MODEL, "the attribute '%s' must be %s", name, description);
    return attribute;
}

int64_t integer_attribute(Trace *trace, const char *name, int64_t fallback) {
    const Attribute *attribute = attribute_of_kind(trace, name, ATTRIBUTE_INT, "an integer");
    return attribute ? attribute->integers.items[0] : fallback;
}

int64_t required_integer(Trace *trace, const char *name) {
    if (!has_attribute(trace, name))
        refuse(trace, OW_ERR_MODEL, "the attribute '%s' is missing", name);
    return integer_attribute(trace, name, 0);
}

double real_attribute(Trace *trace, const char *name, double fallback) {
    const Attribute *attribute = attribute_of_kind(trace, name, ATTRIBUTE_FLOAT, "a float");
    return attribute ? attribute->reals.items[0] : (float)fallback; /* defaults are f32 too */
}

const char *text_attribute(Trace *trace, const char *name, const char *fallback) {
    const Attribute *attribute = attribute_of_kind(trace, name, ATTRIBUTE_STRING, "a string");
    return attribute ? attribute->texts.items[0].start : fallback;
}

int choice_attribute(Trace *trace, const char *name, const char *choices) {
    const char *text = text_attribute(trace, name, NULL);
    if (!text) return 0;
    int position = 0;
    for (const char *choice = choices; *choice; position++) {
        size_t length = strcspn(choice, " ");
        if (strlen(text) == length && memcmp(text, choice, length) == 0) return position;
        choice += length + (choice[length] == ' ');
    }
    refuse(trace, OW_ERR_MODEL, "the attribute '%s' is '%.100s', but must be one of: %s", name,
           text, choices);
}

ow_type any_type_attribute(Trace *trace, const char *name) {
    int64_t number = required_integer(trace, name);
    if (!type_from_onnx(number))
        refuse(trace, OW_ERR_UNSUPPORTED,
               "the attribute '%s' is %" PRId64 " (%s), which opweld lacks", name, number,
               onnx_type_name(number));
    return type_from_onnx(number);
}

ow_type type_attribute(Trace *trace, const char *name, ow_type fallback) {
    ow_type type =
        fallback && !has_attribute(trace, name) ? fallback : any_type_attribute(trace, name);
    if (type_is_narrow(type))
        refuse(trace, OW_ERR_TYPE, "the attribute '%s' is %s, which is only for storing", name,
               ow_type_name(type));
    return type;
}

IntegerList integers_attribute(Trace *trace, const char *name) {
    const Attribute *attribute =
        attribute_of_kind(trace, name, ATTRIBUTE_INTS, "a list of integers");
    IntegerList copy = {0};
    if (attribute)
        EACH(value, attribute->integers) PUSH(trace->context, copy, *value);
    return copy;
}

RealList reals_attribute(Trace *trace, const char *name) {
    const Attribute *attribute =
        attribute_of_kind(trace, name, ATTRIBUTE_FLOATS, "a list of floats");
    RealList copy = {0};
    if (attribute)
        EACH(value, attribute->reals) PUSH(trace->context, copy, *value);
    return copy;
}

Array *tensor_attribute(Trace *trace, const char *name) {
    const Attribute *attribute = find_attribute(trace->node->attributes, name);
    if (attribute && attribute->kind != ATTRIBUTE_SPARSE_TENSOR)
        attribute = attribute_of_kind(trace, name, ATTRIBUTE_TENSOR, "a tensor");
    return attribute ? array_of_weight(trace, attribute->weights.items[0]) : NULL;
}

Array *run_seed(Trace *trace) {
    return trace->welding ? trace->welding->seed : bare_array(trace, OW_U64, SCALAR);
}
