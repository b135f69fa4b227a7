#include "call/locations.h"

#include "base/layout.h"
#include "runtime/owned.h"

ow_status location_of(const Call *call, const ow_tensor *tensor, Location *location) {
    TRY(open_location(tensor->device, tensor->device_index, location, call->error));
    for (uint32_t rest = call->on_devices; rest && location->stream; rest &= rest - 1) {
        const ow_tensor *first = call->slots[__builtin_ctz(rest)].tensor;
        if (first->device != OW_CUDA) continue;
        if (!on_same_device(first, tensor)) location->stream = NULL;
        break;
    }
    return OW_OK;
}

const ow_tensor *leading_tensor(const Call *call) {
    return call->on_devices ? call->slots[__builtin_ctz(call->on_devices)].tensor : NULL;
}

int find_stray(const Call *call) {
    const ow_tensor *leader = leading_tensor(call);
    for (int i = 0; leader && i < call->definition->operands.count; i++)
        if ((call->slots[i].is_typed || (call->on_devices & bit_at(i))) &&
            !on_same_device(call->slots[i].tensor, leader))
            return i;
    return -1;
}

ow_status refuse_stray(const Call *call, int stray) {
    const ow_tensor *leader = leading_tensor(call);
    const ow_tensor *other = call->slots[stray].tensor;
    return REFUSE(call, OW_ERR_DEVICE,
                  "%s is on %s, but %s is on %s; only a copy or a cast, such as assign, goes "
                  "between devices",
                  operand_name(call, __builtin_ctz(call->on_devices)),
                  describe_device(leader->device, leader->device_index).text,
                  operand_name(call, stray),
                  describe_device(other->device, other->device_index).text);
}

/* An owned source that is current on the host need not move to get there. */
static bool is_all_on_host(const Call *call, Usage usage) {
    ow_tensor copy;
    for (int i = 0; i < call->definition->operands.count; i++)
        if ((call->on_devices & bit_at(i)) &&
            ((usage.written & bit_at(i)) || !view_current_host_copy(call->slots[i].tensor, &copy)))
            return false;
    return true;
}

ow_status choose_copy_location(const Call *call, Usage usage, Location *location) {
    const ow_tensor *largest = leading_tensor(call);
    bool has_f64 = false;
    *location = (Location){0};
    if (is_all_on_host(call, usage)) return OW_OK;
    for (int i = 0; i < call->definition->operands.count; i++) {
        const ow_tensor *tensor = call->slots[i].tensor;
        if (!call->slots[i].is_typed || !((usage.needed | usage.written) & bit_at(i))) continue;
        if (element_bytes(tensor) > element_bytes(largest)) largest = tensor;
        has_f64 |= tensor->type == OW_F64;
    }
    TRY(location_of(call, largest, location));
    if (has_f64 && location->device && !location->device->gpu.has_f64) *location = (Location){0};
    return OW_OK;
}

void set_alignments(Call *call) {
    for (int i = 0; i < call->definition->operands.count; i++) {
        const Operand *operand = &call->definition->operands.items[i];
        const Slot *slot = &call->slots[i];
        if (!operand_has_memory(operand)) continue;
        uintptr_t address = WIDEST_ACCESS;
        if (slot->is_typed && slot->span.count > 0) address |= (uintptr_t)slot->tensor->data;
        bool is_value = !goes_by_address(call, i) && !operand_is_written(operand);
        call->signature.operands[i].alignment =
            is_value ? PASSED_BY_VALUE : (uint8_t)(address & -address);
    }
}
