#include "call/binding.h"
#include "call/framework.h"

typedef struct SizingJob {
    const Call *call;
    Sizing *sizing;
} SizingJob;

/* The guards that are no equalities only keep sizes in range. */
static void add_steps(Context *context, Sizing *sizing, const Plan *plan) {
    EACH(step, plan->instructions) {
        bool computes = step->opcode == OPCODE_COMPUTE;
        if (computes || step->relation == IS_EQUAL)
            PUSH(context, sizing->steps,
                 (SizingStep){computes ? step->target : -1, (int)step->kind - SIZE_DIV, step->left,
                              step->right});
    }
}

static void plan_sizes(Context *context, void *state) {
    const Call *call = ((SizingJob *)state)->call;
    Sizing *sizing = ((SizingJob *)state)->sizing;
    Ir *ir = NEW(context, Ir);
    ir->context = context;
    const Plan *plan =
        plan_start(lower_signature(ir, call->definition, &call->signature, call->symbols)).plan;
    for (int i = 0; i < plan->registers.count; i++)
        PUSH(context, sizing->registers,
             i < call->symbol_count ? call->symbols[i] : plan->registers.items[i]);
    add_steps(context, sizing, plan);
    for (int i = 0; i < call->definition->parameter_count; i++) {
        const Operand *parameter = &call->definition->operands.items[i];
        bool is_number = parameter->kind == OW_PARAMETER_SCALAR ||
                         (operand_has_memory(parameter) && !call->slots[i].is_typed);
        PUSH(context, sizing->first_registers, is_number ? -1 : call->slots[i].first_symbol);
    }
    for (int i = call->definition->parameter_count; i < call->definition->operands.count; i++) {
        SizedResult result = {plan->buffers.items[i].type};
        EACH(extent, plan->buffers.items[i].shape) result.registers[result.rank++] = *extent;
        PUSH(context, sizing->results, result);
    }
}

ow_status size_results(const ow_operator *op, const ow_argument *arguments, int argument_count,
                       Sizing *sizing, ow_error *error) {
    Call call;
    call.needs_data = false;
    ow_status status = start_call(&call, op, arguments, argument_count, error);
    if (status == OW_OK)
        status = context_run(&sizing->arena, error, plan_sizes, &(SizingJob){&call, sizing});
    end_call(&call);
    return status;
}
