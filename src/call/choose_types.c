/* A type variable takes the type that the call names; else that of its tensors, of its one-element
 * tensors, or of its output; else its default; else what its numbers need. */
#include "call/binding.h"

typedef enum Authority { FROM_TENSORS, FROM_SCALARS, FROM_OUTPUTS } Authority;

static Authority authority_of(const Operand *operand) {
    if (operand->kind == OW_PARAMETER_RESULT) return FROM_OUTPUTS;
    return operand->kind == OW_PARAMETER_SCALAR ? FROM_SCALARS : FROM_TENSORS;
}

static ow_type type_of(const Slot *slot) {
    return slot->is_widened ? OW_F32 : slot->tensor->type;
}

static bool all_fit(const Slot *slot, ow_type type) {
    if (!slot->tensor) return number_fits(slot->number, type);
    for (int64_t i = 0; i < slot->span.count; i++)
        if (!number_fits(element_at(slot->tensor, i), type)) return false;
    return true;
}

/* Numbers go along with the first tensor if they can, so that assign(f64 target, 0.1) is exact. */
static ow_type type_for_numbers(const Call *call, const Slot *slot, TypeClass constraint) {
    ow_type own = slot->tensor ? slot->tensor->type : slot->number.type;
    if (slot->tensor && slot->span.count == 0) own = OW_I64;
    for (int i = 0; i < call->definition->parameter_count; i++) {
        if (!call->slots[i].tensor || !call->slots[i].is_typed ||
            call->definition->operands.items[i].kind > OW_PARAMETER_MUTABLE)
            continue;
        ow_type type = type_of(&call->slots[i]);
        bool suits = type != OW_BOOL && type_is_in_class(type, constraint) && all_fit(slot, type);
        if (suits && own != OW_BOOL) return type;
        if (type_is_in_class(own, constraint)) return own;
    }
    if (constraint == INTEGER_TYPE) return own == OW_U64 ? OW_U64 : OW_I64;
    return constraint == FLOAT_TYPE || type_is_float(own) ? OW_F32 : own;
}

static ow_type type_from_operands(const Call *call, int variable) {
    const Definition *definition = call->definition;
    const Slot *decisive = NULL;
    Authority best = FROM_OUTPUTS;
    for (int i = 0; i < definition->operands.count; i++) {
        const Operand *operand = &definition->operands.items[i];
        if (operand->type_variable != variable || !call->slots[i].is_typed) continue;
        if (decisive && authority_of(operand) >= best) continue;
        decisive = &call->slots[i];
        best = authority_of(operand);
        if (best == FROM_TENSORS) break;
    }
    if (decisive) return type_of(decisive);
    const TypeVariable *declared = &definition->type_variables.items[variable];
    ow_type type = declared->fallback;
    for (int i = 0; i < definition->parameter_count && !declared->fallback; i++) {
        if (definition->operands.items[i].type_variable != variable) continue;
        ow_type needed = type_for_numbers(call, &call->slots[i], declared->constraint);
        if (!type || (type_is_float(needed) && !type_is_float(type))) type = needed;
    }
    return type;
}

static ow_status choose_variable(Call *call, int variable) {
    const TypeVariable *declared = &call->definition->type_variables.items[variable];
    const char *name = declared->name->name;
    ow_type type = call->signature.types[variable];
    if (!type && declared->widens >= 0) type = wide_type(call->signature.types[declared->widens]);
    if (!type) type = type_from_operands(call, variable);
    if (!type)
        return REFUSE(call, OW_ERR_TYPE, "nothing gives the type %s; name it in the call", name);
    call->signature.types[variable] = (uint8_t)type;
    if (type_is_in_class(type, declared->constraint)) return OW_OK;
    for (int i = call->definition->operands.count - 1; i >= 0; i--)
        if (call->definition->operands.items[i].type_variable == variable)
            name = operand_name(call, i);
    return REFUSE(call, OW_ERR_TYPE, "%s must have %s type, not %s", name,
                  declared->constraint == INTEGER_TYPE ? "an integer" : "a float",
                  ow_type_name(type));
}

ow_status choose_types(Call *call) {
    const Definition *definition = call->definition;
    for (int i = 0; i < definition->type_variables.count; i++) TRY(choose_variable(call, i));
    for (int i = 0; i < definition->operands.count; i++) {
        const Operand *operand = &definition->operands.items[i];
        const Slot *slot = &call->slots[i];
        int variable = operand->type_variable;
        ow_type type = variable >= 0 ? call->signature.types[variable] : operand->type;
        OperandClass *class = &call->signature.operands[i];
        class->is_widened = slot->is_widened && operand->kind == OW_PARAMETER_TENSOR;
        class->type = (uint8_t)(class->is_widened ? slot->tensor->type : type);
        /* A scalar of another type is converted like a number. */
        if (!type || !slot->is_typed || type_of(slot) == type ||
            operand->kind == OW_PARAMETER_SCALAR)
            continue;
        return REFUSE(call, OW_ERR_TYPE, "%s%s is %s, but must be %s",
                      operand->kind == OW_PARAMETER_RESULT ? "the output for " : "",
                      operand_name(call, i), describe_tensor(slot->tensor).text,
                      ow_type_name(type));
    }
    return OW_OK;
}
