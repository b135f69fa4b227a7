/* A call that involves a device: where it runs, and what moves there and back. */
#include "base/layout.h"
#include "call/execute.h"
#include "call/mirror.h"
#include "runtime/owned.h"
#include "runtime/transfer.h"

/* Good enough for a call in which nothing may have to move. */
static Usage assume_usage(const Call *call) {
    Usage usage = {.needed = UINT32_MAX};
    for (int i = 0; i < call->definition->operands.count; i++)
        if (operand_is_written(&call->definition->operands.items[i])) usage.written |= bit_at(i);
    return usage;
}

static ow_status survey(Execution *execution) {
    Frame frame;
    ow_status status = open_call(execution, (Purpose){.is_survey = true}, &frame);
    if (status == OW_OK) execution->usage = variant_of(&frame)->usage;
    close_frame(&frame);
    return status;
}

static bool has_stale_tensor(const Call *call) {
    for (int i = 0; i < call->definition->operands.count; i++)
        if (call->slots[i].is_typed && is_stale_on_device(call->slots[i].tensor)) return true;
    return false;
}

/* Whether one transfer does all of the copy, with no kernel. */
static bool is_one_transfer(const Call *call, Usage usage) {
    if (!usage.is_verbatim) return false;
    for (int i = call->definition->parameter_count; i < call->definition->operands.count; i++)
        if (!call->slots[i].tensor) return false;
    const Slot *target = &call->slots[__builtin_ctz(usage.written)];
    const Slot *source = &call->slots[__builtin_ctz(usage.needed)];
    return source->is_typed && have_same_layout(target->tensor, source->tensor) &&
           fills_span(target->tensor);
}

static ow_status copy_by_transfer(const Call *call, Usage usage) {
    const Slot *target = &call->slots[__builtin_ctz(usage.written)];
    Spot to = {.tensor = target->tensor, .offset = target->span.low};
    Spot from = {.tensor = call->slots[__builtin_ctz(usage.needed)].tensor, .offset = to.offset};
    TRY(location_of(call, to.tensor, &to.location));
    TRY(location_of(call, from.tensor, &from.location));
    return transfer(to, from, target->span.high - target->span.low, call->error);
}

static ow_status execute_mirrored(Execution *execution, Mirrors *mirrors) {
    const Call *call = execution->call;
    TRY(mirror_operands(mirrors, execution->usage.needed));
    TRY(execute(execution));
    int results = call->definition->operands.count - call->definition->parameter_count;
    for (int i = 0; i < results && !call->on_devices; i++)
        if (execution->created[i].owner)
            TRY(bring_to_host(execution->location, &execution->created[i], call->error));
    return write_back(mirrors, execution->usage.written);
}

ow_status execute_with_devices(Execution *execution, Device *chosen) {
    Call *call = execution->call;
    execution->usage = assume_usage(call);
    execution->location = location_on(chosen);
    if (!chosen) TRY(location_of(call, leading_tensor(call), &execution->location));
    int stray = find_stray(call);
    if (chosen || stray >= 0 || has_stale_tensor(call)) TRY(survey(execution));
    if (stray >= 0 && !execution->usage.is_copy) return refuse_stray(call, stray);
    if (chosen || stray >= 0 || operands_elsewhere(call, execution->location))
        TRY(refuse_in_capture(execution->location.device, execution->location.stream,
                              "move an array or a list to or from the host, as this call must",
                              call->error));
    if (stray >= 0) {
        if (is_one_transfer(call, execution->usage))
            return copy_by_transfer(call, execution->usage);
        TRY(choose_copy_location(call, execution->usage, &execution->location));
    }
    Mirrors mirrors = {call, execution->location, operands_elsewhere(call, execution->location)};
    ow_status status = execute_mirrored(execution, &mirrors);
    end_mirrors(&mirrors);
    return status;
}
