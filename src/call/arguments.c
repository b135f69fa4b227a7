/* Which argument goes to which operand. */
#include "call/binding.h"
#include "call/module.h"
#include "lang/advice.h"
#include "lang/gradient.h"
#include "runtime/owned.h"

#include <stdio.h>
#include <string.h>

ow_argument ow_arg_tensor(const char *name, const ow_tensor *tensor) {
    return (ow_argument){name, OW_ARGUMENT_TENSOR, {.tensor = tensor}};
}

ow_argument ow_arg_literal(const char *name, const ow_tensor *numbers) {
    return (ow_argument){name, OW_ARGUMENT_LITERAL, {.tensor = numbers}};
}

ow_argument ow_arg_integer(const char *name, int64_t value) {
    return (ow_argument){name, OW_ARGUMENT_INTEGER, {.integer = value}};
}

ow_argument ow_arg_unsigned(const char *name, uint64_t value) {
    return (ow_argument){name, OW_ARGUMENT_UNSIGNED, {.unsigned_integer = value}};
}

ow_argument ow_arg_real(const char *name, double value) {
    return (ow_argument){name, OW_ARGUMENT_REAL, {.real = value}};
}

ow_argument ow_arg_type(const char *name, ow_type type) {
    return (ow_argument){name, OW_ARGUMENT_TYPE, {.type = type}};
}

static ow_status refuse_name(const Call *call, const char *name) {
    Suggestion suggestion = {name};
    EACH(operand, call->definition->operands) consider_name(&suggestion, operand->name->name);
    if (suggestion.closest)
        return REFUSE(call, OW_ERR_ARGUMENT, "unknown argument '%s'; did you mean %s?", name,
                      suggestion.closest);
    char names[1024] = "";
    EACH(operand, call->definition->operands)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", *names ? ", " : "",
                 operand->name->name);
    return REFUSE(call, OW_ERR_ARGUMENT, "unknown argument '%s'; there are: %s", name, names);
}

static int position_of(const Definition *definition, const char *name) {
    for (int i = 0; i < definition->operands.count; i++)
        if (same_text(definition->operands.items[i].name->name, name)) return i;
    bool has_one_result = definition->operands.count == definition->parameter_count + 1;
    return has_one_result && same_text(name, "out") ? definition->parameter_count : -1;
}

static ow_status match_type(Call *call, const ow_argument *argument) {
    const char *name = argument->name ? argument->name : "dtype";
    const char *wanted = same_text(name, "dtype") ? "T" : name;
    bool is_given = argument->as.type != OW_AUTO;
    if (is_given && !type_is_valid(argument->as.type))
        return REFUSE(call, OW_ERR_TYPE, "%s is the unknown type %d", name, (int)argument->as.type);
    for (int i = 0; i < call->definition->type_variables.count; i++) {
        if (!same_text(call->definition->type_variables.items[i].name->name, wanted)) continue;
        if (!is_given) return OW_OK;
        if (call->signature.types[i])
            return REFUSE(call, OW_ERR_ARGUMENT, "%s is given twice", name);
        call->signature.types[i] = (uint8_t)argument->as.type;
        return OW_OK;
    }
    if (!is_given) {
        bool is_known =
            wanted != name || same_text(name, "out") || position_of(call->definition, name) >= 0;
        return is_known ? OW_OK : refuse_name(call, name);
    }
    return REFUSE(call, OW_ERR_ARGUMENT, "%s = %s cannot be used, as there is no type variable %s",
                  name, ow_type_name(argument->as.type), wanted);
}

static bool is_filled(const Slot *slot) {
    return slot->tensor || slot->number.type != OW_AUTO;
}

static ow_status note_device(Call *call, int position) {
    const ow_tensor *tensor = call->slots[position].tensor;
    call->on_devices |= bit_at(position);
    if (call->slots[position].is_typed)
        return check_owner(tensor, operand_name(call, position), call->error);
    return REFUSE(call, OW_ERR_DEVICE, "%s is a literal, so it must be on the host, not on %s",
                  operand_name(call, position),
                  describe_device(tensor->device, tensor->device_index).text);
}

static ow_status fill_slot(Call *call, int position, const ow_argument *argument) {
    static const ow_type number_types[] = {[OW_ARGUMENT_INTEGER] = OW_I64,
                                           [OW_ARGUMENT_UNSIGNED] = OW_U64,
                                           [OW_ARGUMENT_REAL] = OW_F64};
    Slot *slot = &call->slots[position];
    const char *name = operand_name(call, position);
    bool is_number = argument->kind >= OW_ARGUMENT_INTEGER && !has_tensor(*argument);
    if (!is_number && !argument->as.tensor) return OW_OK;
    if (is_filled(slot)) return REFUSE(call, OW_ERR_ARGUMENT, "%s is given twice", name);
    slot->is_typed = has_tensor(*argument);
    slot->is_widened = argument->kind == ARGUMENT_WIDENED;
    if (!slot->is_typed && operand_is_written(&call->definition->operands.items[position]))
        return REFUSE(call, OW_ERR_ARGUMENT, "%s is written, so it must be a tensor, not a %s",
                      name, is_number ? "number" : "list");
    if (is_number) {
        slot->number = (Number){number_types[argument->kind], argument->as.unsigned_integer};
        return OW_OK;
    }
    slot->tensor = argument->as.tensor;
    TRY(tensor_check(slot->tensor, name, &slot->span, call->error));
    if (slot->tensor->device != OW_CPU) TRY(note_device(call, position));
    bool is_read_now =
        !slot->is_typed || !operand_has_memory(&call->definition->operands.items[position]);
    if (has_data(slot->tensor) || !slot->span.count || !(call->needs_data || is_read_now))
        return OW_OK;
    return REFUSE(call, OW_ERR_ARGUMENT, "%s is %s, but its %s is NULL", name,
                  describe_tensor(slot->tensor).text,
                  slot->tensor->device == OW_OPENCL ? "memory" : "data");
}

static ow_status match_argument(Call *call, const ow_argument *argument, int *next_position) {
    const Definition *definition = call->definition;
    if ((unsigned)argument->kind > OW_ARGUMENT_TYPE && argument->kind != ARGUMENT_WIDENED)
        return REFUSE(call, OW_ERR_ARGUMENT, "an argument has the unknown kind %d",
                      (int)argument->kind);
    if (argument->kind == OW_ARGUMENT_TYPE) return match_type(call, argument);
    if (!argument->name && *next_position == definition->parameter_count)
        return REFUSE(call, OW_ERR_ARGUMENT, "too many arguments; it takes %d", *next_position);
    int position = argument->name ? position_of(definition, argument->name) : (*next_position)++;
    if (position >= 0) return fill_slot(call, position, argument);
    if (same_text(argument->name, "out") && argument->kind == OW_ARGUMENT_TENSOR &&
        !argument->as.tensor)
        return OW_OK;
    return refuse_name(call, argument->name);
}

static uint32_t skipped_in(const Definition *definition, const ow_argument *arguments, int count) {
    int unnamed = 0;
    uint32_t named = 0;
    for (const ow_argument *argument = arguments; argument < arguments + count; argument++) {
        unnamed += !argument->name && argument->kind != OW_ARGUMENT_TYPE;
        if (argument->name) named |= operand_bit_named(definition, argument->name);
    }
    return skipped_parameters(definition, unnamed, named);
}

ow_status match_arguments(Call *call, const ow_argument *arguments, int count) {
    if (count < 0 || (count > 0 && !arguments))
        return REFUSE(call, OW_ERR_ARGUMENT, "cannot read %d arguments at %p", count,
                      (void *)arguments);
    int next_position = 0;
    uint32_t skipped =
        call->definition->gradient ? skipped_in(call->definition, arguments, count) : 0;
    for (int i = 0; i < count; i++) {
        while ((uint64_t)skipped >> next_position & 1) next_position++;
        TRY(match_argument(call, &arguments[i], &next_position));
    }
    for (int i = 0; i < call->definition->parameter_count; i++) {
        const Node *fallback = call->definition->operands.items[i].fallback;
        if (is_filled(&call->slots[i])) continue;
        if (!fallback) return REFUSE(call, OW_ERR_ARGUMENT, "%s is missing", operand_name(call, i));
        call->slots[i].number = fallback->number;
    }
    return OW_OK;
}
