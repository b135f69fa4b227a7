/* The symbols and the address of each operand, and the checks on memory that is written. */
#include "call/locations.h"
#include "runtime/transfer.h"

#include <inttypes.h>
#include <stdlib.h>

static ow_status convert(Call *call, int position, Number number, ow_type type, void *element) {
    if (!number_fits(number, type))
        return REFUSE(call, OW_ERR_TYPE, "%s has the value %s, which does not fit %s",
                      operand_name(call, position), describe_number(number).text,
                      ow_type_name(type));
    scalar_store(type, element, scalar_cast(number.type, type, number.bits));
    return OW_OK;
}

/* Reads the few elements of a scalar or a list of sizes, wherever they are. */
static ow_status read_numbers(Call *call, int position, Number *numbers) {
    const Slot *slot = &call->slots[position];
    const ow_tensor *tensor = slot->tensor;
    if (tensor->device == OW_CPU) {
        for (int64_t i = 0; i < slot->span.count; i++) numbers[i] = element_at(tensor, i);
        return OW_OK;
    }
    char bytes[OW_MAX_RANK * sizeof(Bits)];
    int size = type_size(tensor->type);
    bool is_one_run = slot->span.count < 2 || tensor->strides[0] == size;
    Spot from = {.tensor = tensor};
    TRY(location_of(call, tensor, &from.location));
    if (is_one_run) TRY(read_bytes(bytes, from, slot->span.count * size, call->error));
    for (int64_t i = 0; i < slot->span.count; i++) {
        from.offset = element_offset(tensor, i);
        if (!is_one_run) TRY(read_bytes(bytes + i * size, from, size, call->error));
        numbers[i] = (Number){tensor->type, scalar_load(tensor->type, bytes + i * size)};
    }
    return OW_OK;
}

static ow_status add_size(Call *call, int position, Number number) {
    const char *name = operand_name(call, position);
    if (!type_is_integer(number.type))
        return REFUSE(call, OW_ERR_TYPE, "%s takes integers, not the %s %s", name,
                      ow_type_name(number.type), describe_number(number).text);
    int64_t *symbol = &call->symbols[call->symbol_count++];
    TRY(convert(call, position, number, OW_I64, symbol));
    if (*symbol >= 0 || call->definition->operands.items[position].kind == OW_PARAMETER_INT)
        return OW_OK;
    return REFUSE(call, OW_ERR_SHAPE, "%s cannot be negative, but has %" PRId64, name, *symbol);
}

static ow_status bind_sizes(Call *call, int position) {
    Slot *slot = &call->slots[position];
    int64_t count = slot->tensor ? slot->span.count : 1;
    if (!slot->tensor || slot->tensor->rank != 1 || count > OW_MAX_RANK)
        return REFUSE(
            call, OW_ERR_SHAPE, "%s must be a list or 1-D tensor of at most %d integers, not %s",
            operand_name(call, position), OW_MAX_RANK,
            slot->tensor ? describe_tensor(slot->tensor).text : describe_number(slot->number).text);
    call->signature.operands[position].rank = (uint8_t)count;
    slot->is_typed = false;
    Number numbers[OW_MAX_RANK];
    TRY(read_numbers(call, position, numbers));
    for (int64_t i = 0; i < count; i++) TRY(add_size(call, position, numbers[i]));
    return OW_OK;
}

static ow_status bind_scalar(Call *call, int position) {
    Slot *slot = &call->slots[position];
    ow_type type = call->signature.operands[position].type;
    if (slot->tensor && slot->span.count != 1)
        return REFUSE(call, OW_ERR_SHAPE, "%s must be a number or have one element, but is %s",
                      operand_name(call, position), describe_tensor(slot->tensor).text);
    /* Reading it would wait for the device. */
    if (slot->tensor && slot->tensor->device != OW_CPU && slot->tensor->type == type) return OW_OK;
    slot->is_typed = false;
    if (slot->tensor && type && !call->needs_data &&
        (!slot->tensor->data || slot->tensor->device != OW_CPU))
        return OW_OK; /* only explained */
    /* The copy also keeps the scalar apart from any output that it may lie in. */
    if (slot->tensor) TRY(read_numbers(call, position, &slot->number));
    if (!type) return add_size(call, position, slot->number);
    slot->data = (char *)&slot->element;
    return convert(call, position, slot->number, type, slot->data);
}

static void set_symbols(Call *call, int position, const ow_tensor *tensor) {
    int64_t *symbols = call->symbols + call->slots[position].first_symbol;
    for (int d = 0; d < tensor->rank; d++) {
        /* A stride that is never used may be anything. */
        bool is_used = tensor->shape[d] > 1 && call->slots[position].span.count > 0;
        symbols[d] = tensor->shape[d];
        symbols[tensor->rank + d] = is_used ? tensor->strides[d] : 0;
    }
}

void rebind_tensor(Call *call, int position, const ow_tensor *tensor) {
    call->slots[position].tensor = tensor;
    call->slots[position].data = tensor->data;
    if (call->signature.operands[position].is_given) set_symbols(call, position, tensor);
}

static void add_tensor(Call *call, int position, const ow_tensor *tensor) {
    set_symbols(call, position, tensor);
    call->symbol_count += 2 * tensor->rank;
    call->signature.operands[position].rank = (uint8_t)tensor->rank;
    call->signature.operands[position].is_given = true;
    call->slots[position].data = tensor->data;
}

static ow_status bind_literal(Call *call, int position) {
    Slot *slot = &call->slots[position];
    ow_type type = call->signature.operands[position].type;
    ow_tensor copy;
    TRY(ow_tensor_create(type, slot->tensor->rank, slot->tensor->shape, &copy, call->error));
    slot->converted = copy.owner;
    for (int64_t i = 0; i < slot->span.count; i++)
        TRY(convert(call, position, element_at(slot->tensor, i), type,
                    (char *)copy.data + i * type_size(type)));
    add_tensor(call, position, &copy);
    return OW_OK;
}

ow_status bind_values(Call *call) {
    for (int i = 0; i < call->definition->operands.count; i++) {
        ow_parameter_kind kind = call->definition->operands.items[i].kind;
        Slot *slot = &call->slots[i];
        slot->first_symbol = call->symbol_count;
        bool is_tensor = kind <= OW_PARAMETER_MUTABLE || kind == OW_PARAMETER_RESULT;
        if (kind == OW_PARAMETER_SIZES)
            TRY(bind_sizes(call, i));
        else if (is_tensor && slot->is_typed)
            add_tensor(call, i, slot->tensor);
        else if (is_tensor && slot->tensor)
            TRY(bind_literal(call, i));
        else if (kind != OW_PARAMETER_RESULT)
            TRY(bind_scalar(call, i));
    }
    return OW_OK;
}

static ow_status note_overlaps(Call *call, int written) {
    const Slot *target = &call->slots[written];
    for (int i = 0; i < call->definition->operands.count; i++) {
        const Slot *other = &call->slots[i];
        const Operand *operand = &call->definition->operands.items[i];
        if (i == written || !other->tensor || !other->is_typed) continue;
        if (!has_data(target->tensor) || !has_data(other->tensor)) continue;
        Overlap overlap = find_overlap(target->tensor, target->span, other->tensor, other->span);
        if (overlap == OVERLAP_NONE) continue;
        if (operand_is_written(operand))
            return REFUSE(call, OW_ERR_ARGUMENT, "%s and %s overlap, and both are written",
                          operand_name(call, written), operand_name(call, i));
        OperandClass *class = &call->signature.operands[i];
        bool is_same = overlap == OVERLAP_SAME && class->is_given; /* a scalar has no shape */
        *(is_same ? &class->same_as : &class->overlaps) |= bit_at(written);
    }
    return OW_OK;
}

ow_status check_memory(Call *call) {
    for (int i = 0; i < call->definition->operands.count; i++) {
        const ow_tensor *tensor = call->slots[i].tensor;
        if (!tensor || !operand_is_written(&call->definition->operands.items[i])) continue;
        if (tensor->read_only)
            return REFUSE(call, OW_ERR_ARGUMENT, "%s (%s) is read-only", operand_name(call, i),
                          describe_tensor(tensor).text);
        if (call->slots[i].span.count > 0 && !strides_nest(tensor))
            return REFUSE(
                call, OW_ERR_ARGUMENT,
                "%s (%s) cannot be written: with the strides %s, its elements may overlap",
                operand_name(call, i), describe_tensor(tensor).text,
                describe_shape(OW_AUTO, tensor->rank, tensor->strides).text);
        TRY(note_overlaps(call, i));
    }
    return OW_OK;
}
