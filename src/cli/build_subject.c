#include "cli/build_subject.h"

#include "api/model.h"
#include "call/module.h"
#include "cli/cursor.h"
#include "cli/literal.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct Reader {
    Context *context;
    const Options *options;
    bool *is_used; /* by binding */
    LIST(Shaped) inputs;
    LIST(ow_argument) settings;
} Reader;

static const char *take_binding(Reader *reader, const char *name) {
    for (int i = 0; i < reader->options->binding_count; i++) {
        if (!same_text(binding_at(reader->options, i).name, name)) continue;
        reader->is_used[i] = true;
        return binding_at(reader->options, i).value;
    }
    return NULL;
}

/* A number or a name. False if neither comes next. */
static bool take_dimension(Context *context, const char **cursor, Dimension *dimension) {
    skip_spaces(cursor);
    const char *start = *cursor;
    if (isalpha((unsigned char)*start)) {
        while (isalnum((unsigned char)**cursor) || **cursor == '_') ++*cursor;
        *dimension = (Dimension){1, copy_text(context, start, (size_t)(*cursor - start))};
        return true;
    }
    errno = 0;
    *dimension = (Dimension){strtoll(start, (char **)cursor, 10)};
    return *cursor > start && !errno;
}

static bool take_dimensions(Context *context, const char *cursor, Shaped *input) {
    if (!take_word(&cursor, "["))
        return !input->type && take_dimension(context, &cursor, &input->shape[input->rank++]) &&
               !*cursor;
    while (!take_word(&cursor, "]")) {
        if (input->rank == OW_MAX_RANK || (input->rank && !take_word(&cursor, ","))) return false;
        if (!take_dimension(context, &cursor, &input->shape[input->rank++])) return false;
    }
    return !*cursor;
}

static Shaped parse_input(Context *context, const char *name, const char *text, bool has_type) {
    size_t length = has_type ? strcspn(text, "[") : 0;
    Shaped input = {name, has_type ? ow_type_from_name(copy_text(context, text, length)) : OW_AUTO};
    if ((has_type && !input.type) || !take_dimensions(context, text + length, &input))
        raise_error(context, OW_ERR_ARGUMENT, "%s takes %s, not '%s'", name,
                    has_type ? "a type and a shape, such as f32[N,3]"
                             : "numbers or names of free sizes, such as 10 or [N,3]",
                    text);
    return input;
}

static Shaped checked_input(Context *context, ow_port port, Shaped input) {
    bool agrees =
        (!port.type || port.type == input.type) && (port.rank < 0 || port.rank == input.rank);
    for (int d = 0; agrees && d < port.rank; d++)
        agrees =
            port.shape[d] < 0 || (!input.shape[d].name && input.shape[d].extent == port.shape[d]);
    if (agrees) return input;
    bool has_free = false;
    for (int d = 0; d < port.rank; d++) has_free |= port.shape[d] < 0;
    raise_error(
        context, OW_ERR_SHAPE,
        "the type and shape that are given for '%s' are not those that the model declares: %s%s",
        port.name, describe_shape(port.type, port.rank < 0 ? 0 : port.rank, port.shape).text,
        has_free ? ", where -1 is free" : "");
}

/* In the arena. Where the model does not declare a type, it is as `run` would choose it. */
static ow_tensor parse_value(Context *context, ow_port port, const char *text) {
    ow_tensor literal;
    raise_unless_ok(context, parse_literal(port.name, text, &literal, context->error));
    ow_type type = port.type ? port.type : literal.type == OW_F64 ? OW_F32 : literal.type;
    ow_status status = literal_fits(&literal, type)
                           ? convert_literal(&literal, type, context->error)
                           : fail(context->error, OW_ERR_TYPE, "%s=%s does not fit %s", port.name,
                                  text, ow_type_name(type));
    ow_tensor value = ow_tensor_view(NULL, type, literal.rank, literal.shape);
    if (status == OW_OK) value.data = duplicate(context, literal.data, dense_bytes(&literal));
    ow_tensor_release(&literal);
    raise_unless_ok(context, status);
    return value;
}

static Shaped model_input(Reader *reader, ow_port port, ow_tensor *value) {
    const char *given = take_binding(reader, port.name);
    if (given && is_literal(given)) {
        *value = parse_value(reader->context, port, given);
        Shaped input = {port.name, value->type, value->rank};
        for (int d = 0; d < value->rank; d++) input.shape[d].extent = value->shape[d];
        return checked_input(reader->context, port, input);
    }
    if (given)
        return checked_input(reader->context, port,
                             parse_input(reader->context, port.name, given, true));
    if (port.has_default) return (Shaped){port.name};
    if (!port.type || port.rank < 0)
        raise_error(reader->context, OW_ERR_ARGUMENT,
                    "the model does not declare the input '%s'; give it, as in %s=f32[N,3]",
                    port.name, port.name);
    Shaped input = {port.name, port.type, port.rank};
    for (int d = 0; d < port.rank; d++) {
        const char *name = port.size_names[d] ? port.size_names[d]
                                              : format_text(reader->context, "%s_%d", port.name, d);
        input.shape[d] = port.shape[d] < 0 ? (Dimension){1, name} : (Dimension){port.shape[d]};
    }
    return input;
}

/* As in a state's run, an extent that the model leaves no choice of is a constant. */
static void mark_carried(Context *context, Shaped *input, const Carried *carried,
                         const ow_tensor *value) {
    if (carried && (value->data || !input->type))
        raise_error(context, OW_ERR_ARGUMENT,
                    "'%s' is carried, and so takes a type and a shape, not a value", input->name);
    input->carried = carried;
    for (int d = 0; carried && d < input->rank; d++) {
        input->shape[d].name = name_in_state(carried, d, input->shape[d].name);
        if (input->shape[d].name && carried->first[d].is_fixed)
            input->shape[d] = (Dimension){carried->first[d].extent};
    }
}

static const IntList *chosen_outputs(Context *context, const Invocation *invocation) {
    Feeds *feeds = NEW(context, Feeds);
    *feeds = (Feeds){invocation->model, NULL, 0, invocation->wanted, invocation->wanted_count,
                     invocation->carry};
    choose_outputs(context, feeds);
    return &feeds->outputs;
}

/* Reads an extent made of one size, `+`, `*` and small whole numbers. False for any other. */
static bool read_linear(const Node *node, const char **name, Linear *form) {
    enum { MOST = 1 << 24 };
    Linear left, right;
    if (node->kind == NODE_NAME && !*name) {
        *name = node->name;
        *form = (Linear){1, 0};
    } else if (node->kind == NODE_NUMBER && node->number.bits <= MOST) {
        *form = (Linear){0, (int64_t)node->number.bits};
    } else if (node->kind != NODE_APPLY || (node->op != OP_ADD && node->op != OP_MUL) ||
               !read_linear(child(node, 0), name, &left) ||
               !read_linear(child(node, 1), name, &right)) {
        return false;
    } else if (node->op == OP_ADD) {
        *form = (Linear){left.scale + right.scale, left.offset + right.offset};
    } else {
        *form = (Linear){left.scale * right.offset + right.scale * left.offset,
                         left.offset * right.offset};
    }
    return form->scale <= MOST && form->offset <= MOST;
}

static Shaped declared_input(Context *context, const Operand *operand) {
    const char *name = operand->name->name;
    if (operand->kind == OW_PARAMETER_SIZE) return (Shaped){name, OW_AUTO, 1, {{1, name}}};
    Shaped input = {name, operand->type, operand->shape.count};
    bool is_plain = operand->type != OW_AUTO && input.rank <= OW_MAX_RANK;
    for (int d = 0; is_plain && d < input.rank; d++) {
        const Node *item = operand->shape.items[d];
        is_plain = item->kind == NODE_NAME || item->kind == NODE_NUMBER;
        input.shape[d] = item->kind == NODE_NAME ? (Dimension){1, item->name}
                                                 : (Dimension){(int64_t)item->number.bits};
        if (!is_plain)
            is_plain =
                read_linear(item, &input.shape[d].name, &input.forms[d]) && input.forms[d].scale;
    }
    if (is_plain) return input;
    raise_error(context, OW_ERR_ARGUMENT, "%s is missing; give it, as in %s=%s", name, name,
                operand->kind == OW_PARAMETER_SIZES    ? "[N,3]"
                : operand->kind == OW_PARAMETER_INT    ? "0"
                : operand->kind == OW_PARAMETER_SCALAR ? "f32[]"
                                                       : "f32[N,3]");
}

static ow_argument parse_number(Context *context, const char *name, const char *text) {
    ow_tensor literal;
    raise_unless_ok(context, parse_literal(name, text, &literal, context->error));
    Number number = {literal.type, literal.rank ? 0 : scalar_load(literal.type, literal.data)};
    int rank = literal.rank;
    ow_tensor_release(&literal);
    if (rank)
        raise_error(context, OW_ERR_ARGUMENT,
                    "%s takes a number, or a type and a shape such as f32[N,3]", name);
    if (number.type == OW_F64) return ow_arg_real(name, scalar_to_double(OW_F64, number.bits));
    return number.type == OW_U64 ? ow_arg_unsigned(name, number.bits)
                                 : ow_arg_integer(name, (int64_t)number.bits);
}

static void read_parameter(Reader *reader, const Operand *operand) {
    Context *context = reader->context;
    const char *name = operand->name->name, *given = take_binding(reader, name);
    if (given && operand_has_memory(operand) && !operand_is_written(operand) && is_literal(given))
        PUSH(context, reader->settings, parse_number(context, name, given));
    else if (given)
        PUSH(context, reader->inputs,
             parse_input(context, name, given, operand_has_memory(operand)));
    else if (!operand->fallback)
        PUSH(context, reader->inputs, declared_input(context, operand));
}

static void fix_sizes(Reader *reader, Shaped *input) {
    for (int d = 0; d < input->rank; d++) {
        const char *name = input->shape[d].name, *given = name ? take_binding(reader, name) : NULL;
        const char *cursor = given;
        if (given && (!take_dimension(reader->context, &cursor, &input->shape[d]) || *cursor ||
                      input->shape[d].extent < 0))
            raise_error(reader->context, OW_ERR_SHAPE,
                        "%s is a size, and takes a whole number from 0 up or a name, not '%s'",
                        name, given);
        Linear form = input->forms[d];
        int64_t *extent = &input->shape[d].extent;
        if (form.scale && !input->shape[d].name &&
            !(size_compute(SIZE_MUL, *extent, form.scale, extent) &&
              size_compute(SIZE_ADD, *extent, form.offset, extent)))
            raise_error(reader->context, OW_ERR_SHAPE,
                        "with %s=%s, an extent of %s overflows 64 bits", name, given, input->name);
    }
}

static void read_types(Reader *reader, bool are_wanted) {
    for (int i = 0; i < reader->options->binding_count; i++) {
        Assignment binding = binding_at(reader->options, i);
        ow_type type = are_wanted ? ow_type_from_name(binding.value) : OW_AUTO;
        if (reader->is_used[i]) continue;
        if (!type)
            raise_error(reader->context, OW_ERR_ARGUMENT, "there is no input or free size '%s'",
                        binding.name);
        PUSH(reader->context, reader->settings, ow_arg_type(binding.name, type));
    }
}

ow_status open_subject(const Options *options, Invocation *invocation, ow_error *error) {
    Options bare = *options;
    bare.binding_count = 0;
    return prepare_invocation(&bare, invocation, error);
}

Subject read_subject(Context *context, const Invocation *invocation, const Options *options,
                     Network *own) {
    Reader reader = {context, options, NEW_ARRAY(context, bool, options->binding_count)};
    ow_model *model = invocation->model;
    int count = model ? ow_model_input_count(model) : ow_parameter_count(invocation->op);
    ow_tensor *values = NEW_ARRAY(context, ow_tensor, count);
    for (int i = 0; i < count; i++) {
        if (model)
            PUSH(context, reader.inputs,
                 model_input(&reader, ow_model_input(model, i), &values[i]));
        else
            read_parameter(&reader, &invocation->op->definition->operands.items[i]);
    }
    EACH(input, reader.inputs) fix_sizes(&reader, input);
    read_types(&reader, !model);
    for (int i = 0; invocation->carry && i < reader.inputs.count; i++)
        mark_carried(context, &reader.inputs.items[i], invocation->carry->by_input[i], &values[i]);
    if (!model) {
        own->op = invocation->op;
        own->settings = reader.settings.items;
        own->setting_count = reader.settings.count;
    }
    return (Subject){model ? &model->network : own, reader.inputs.items, values,
                     reader.inputs.count, model ? chosen_outputs(context, invocation) : NULL};
}

bool has_caches(Subject subject) {
    for (int i = 0; i < subject.count; i++)
        if (is_cache(subject.inputs[i].carried)) return true;
    return false;
}

Range *open_sizes(Context *context, const Region *region, Subject subject) {
    Range *ranges = NEW_ARRAY(context, Range, region->sizes.count);
    for (int i = 0; i < region->sizes.count; i++) ranges[i] = ANY_SIZE;
    if (has_caches(subject)) ranges[0].least = 1; /* their capacity */
    return ranges;
}

int symbol_named(const Region *region, const char *name) {
    for (int i = region->sizes.count - 1; name && i >= 0; i--) /* so no capacity hides one */
        if (same_text(region->sizes.items[i].name, name)) return i;
    return -1;
}
