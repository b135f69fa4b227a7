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
        const PlanBuffer *buffer = &frame->executable->plan->buffers.items[i];
        int64_t shape[OW_MAX_RANK];
        int rank = result_shape_in(frame, i, shape);
        TRY(create_result(execution->location, execution->allocator, buffer->type, rank, shape,
                          &execution->created[i - first], call->error));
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
    return run_plan(frame, execution->location, call->error);
}

static ow_status begin_uses(const Execution *execution, Frame *frame) {
    const Call *call = execution->call;
    for (int i = 0; i < call->definition->operands.count; i++) {
        const Slot *slot = &call->slots[i];
        const ow_tensor *tensor = tensor_at(execution, i);
        set_address(frame, i,
                    tensor ? address_in(tensor, 0) : (DeviceAddress){NULL, (int64_t)slot->element});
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
    return end_uses(execution, run_plan(frame, execution->location, execution->call->error));
}

typedef struct OperatorLookup {
    Lookup lookup; /* first, as the hook gets its address */
    const Call *call;
} OperatorLookup;

static const Plan *plan_call(Context *context, Lookup *lookup, const Target *target, Usage *usage) {
    Request request = request_of(((OperatorLookup *)lookup)->call);
    return lookup->purpose.is_survey ? find_usage(context, &request, usage)
                                     : compile_call(context, &request, target).plan;
}

ow_status open_call(const Execution *execution, Purpose purpose, Frame *frame) {
    const Call *call = execution->call;
    size_t signature_bytes = offsetof(Signature, operands) +
                             sizeof(OperandClass) * (size_t)call->definition->operands.count;
    OperatorLookup own = {{execution->variants, purpose, &call->signature, signature_bytes,
                           call->symbols, call->symbol_count, plan_call},
                          call};
    return open_frame(frame, &own.lookup, call->error);
}

static bool writes_arguments(const Call *call) {
    for (int i = 0; i < call->definition->operands.count; i++)
        if (call->slots[i].tensor && operand_is_written(&call->definition->operands.items[i]))
            return true;
    return false;
}

ow_status execute(Execution *execution) {
    Call *call = execution->call;
    if (execution->location.device) set_alignments(call);
    Frame frame;
    Purpose purpose = {execution->location.device, .evaluates = execution->evaluates,
                       .is_optional = execution->lacks_kernels != NULL};
    ow_status status = open_call(execution, purpose, &frame);
    frame.budget = execution->budget;
    frame.must_finish =
        status == OW_OK && frame.executable->plan->steps.count > 1 && writes_arguments(call);
    if (status == OW_OK && execution->profile)
        status = profile_frame(execution->profile, &frame, call->error);
    if (status == OW_OK && purpose.is_optional && variant_of(&frame)->lacks_kernels)
        *execution->lacks_kernels = true;
    else if (status == OW_OK)
        status = run_frame(execution, &frame);
    close_frame(&frame);
    return status;
}
