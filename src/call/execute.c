#include "call/execute.h"

#include "call/locations.h"
#include "runtime/owned.h"

#include <stdio.h>
#include <stdlib.h>

static ow_status create_results(Execution *execution, const Frame *frame) {
    const Call *call = execution->call;
    int first = call->definition->parameter_count;
    for (int i = first; i < call->definition->operands.count; i++) {
        if (call->slots[i].tensor) continue;
        if (!execution->may_create)
            return REFUSE(call, OW_ERR_ARGUMENT, "results is NULL, and %s has no output",
                          operand_name(call, i));
        const PlanBuffer *buffer = &frame->variant->plan->buffers.items[i];
        int64_t shape[OW_MAX_RANK];
        for (int d = 0; d < buffer->shape.count; d++)
            shape[d] = frame->registers[buffer->shape.items[d]];
        TRY(create_result(execution->location, execution->allocator, buffer->type,
                          buffer->shape.count, shape, &execution->created[i - first], call->error));
    }
    return OW_OK;
}

/* The tensor whose address the kernels get, or NULL. */
static const ow_tensor *tensor_at(const Execution *execution, int position) {
    const Call *call = execution->call;
    int result = position - call->definition->parameter_count;
    if (goes_by_address(call, position)) return call->slots[position].tensor;
    return result >= 0 ? &execution->created[result] : NULL;
}

static ow_status run_on_host(const Execution *execution, Frame *frame) {
    const Call *call = execution->call;
    int first = call->definition->parameter_count;
    for (int i = 0; i < first; i++) frame->buffers[i] = call->slots[i].data;
    for (int i = first; i < call->definition->operands.count; i++)
        frame->buffers[i] = tensor_at(execution, i)->data;
    return run_plan(frame, call->error);
}

static ow_status begin_uses(const Execution *execution, Frame *frame) {
    const Call *call = execution->call;
    for (int i = 0; i < call->definition->operands.count; i++) {
        const Slot *slot = &call->slots[i];
        const ow_tensor *tensor = tensor_at(execution, i);
        frame->addresses[i] =
            tensor ? address_in(tensor, 0) : (DeviceAddress){NULL, (int64_t)slot->element};
        bool is_needed = execution->usage.needed & bit_at(i);
        if (!tensor || !slot->tensor || !(is_needed || (execution->usage.written & bit_at(i))))
            continue;
        int64_t overwritten = is_needed ? 0 : slot->span.count * type_size(tensor->type);
        TRY(begin_use(tensor, execution->location, overwritten, call->error));
    }
    return OW_OK;
}

static ow_status end_uses(const Execution *execution, ow_status status) {
    const Call *call = execution->call;
    bool has_written = status == OW_OK || status == OW_ERR_INDEX;
    Effect effect = has_written               ? EFFECT_WRITTEN
                    : status == OW_ERR_DEVICE ? EFFECT_SPOILT
                                              : EFFECT_NONE;
    for (int i = 0; i < call->definition->operands.count; i++) {
        const ow_tensor *tensor = tensor_at(execution, i);
        bool is_written = execution->usage.written & bit_at(i);
        if (!tensor || !(is_written || (execution->usage.needed & bit_at(i)))) continue;
        ow_status ended = end_use(tensor, execution->location, is_written ? effect : EFFECT_NONE,
                                  status == OW_OK ? call->error : NULL);
        if (status == OW_OK) status = ended;
    }
    return status;
}

static ow_status run_frame(Execution *execution, Frame *frame) {
    TRY(create_results(execution, frame));
    if (!execution->location.device) return run_on_host(execution, frame);
    TRY(begin_uses(execution, frame));
    return end_uses(execution, run_plan_at(execution->location, frame, execution->call->error));
}

static ow_status run_profiled(Execution *execution, Frame *frame) {
    TRY(begin_profile(execution->profile, frame, execution->call->error));
    return end_profile(execution->profile, frame, run_frame(execution, frame));
}

ow_status execute(Execution *execution) {
    Call *call = execution->call;
    if (execution->location.device) set_alignments(call);
    Frame frame;
    Request request = request_of(call);
    ow_status status = open_frame(
        &frame, execution->variants, &request,
        (Purpose){execution->location.device, .evaluates = execution->evaluates}, call->error);
    frame.budget = execution->budget;
    if (status == OW_OK)
        status =
            execution->profile ? run_profiled(execution, &frame) : run_frame(execution, &frame);
    close_frame(&frame);
    return status;
}
