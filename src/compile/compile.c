#include "compile/compile.h"

#include "emit/emit.h"
#include "eval/eval.h"
#include "fuse/fuse.h"
#include "ir/print.h"
#include "ir/verify.h"

static Step launch_step(PlanBuilder *builder, const Kernel *kernel, const Isa *isa) {
    Context *context = builder->ir->context;
    Text function = text_new(context);
    SizeList sizes = emit_kernel(builder->ir, &function, kernel, isa, 0);
    Step step = {STEP_LAUNCH,
                 plan_register(builder, size_constant(builder->ir, kernel->scratch_bytes)),
                 emit_file(context, function.bytes, isa), .title = "kernel"};
    EACH(used, kernel->buffers) PUSH(context, step.buffers, used->buffer->slot);
    EACH(size, sizes) PUSH(context, step.sizes, plan_register(builder, *size));
    step.task_count = plan_register(builder, kernel->task_count);
    step.grain = plan_register(builder, kernel->grain);
    step.traffic = step.operations = step.work = plan_register(builder, kernel->work);
    return step;
}

static Plan *make_plan(const Program *program, const KernelList *kernels, const Target *target) {
    Context *context = program->ir->context;
    PlanBuilder builder = plan_start(program);
    Plan *plan = builder.plan;
    for (int i = 0; i < program->stages.count; i++) {
        const Stage *stage = &program->stages.items[i];
        if (target) {
            EACH(kernel, kernels[i])
                PUSH(context, plan->steps, launch_step(&builder, *kernel, target->isa));
        } else {
            Step step = {STEP_EVALUATE};
            int64_t bytes;
            step.evaluation = prepare_evaluation(program->ir, stage, &bytes);
            step.scratch_bytes = plan_register(&builder, size_constant(program->ir, bytes));
            PUSH(context, plan->steps, step);
        }
        StagePointers leaves = stage_leaves(context, (StageList){(Stage *)stage, 1, 0});
        EACH(leaf, leaves)
            if ((*leaf)->failure)
                PUSH(context, plan->steps,
                     (Step){STEP_CHECK, .checked = (*leaf)->target->buffer->slot,
                            .failure = *(*leaf)->failure});
    }
    return plan;
}

Compiled compile_call(Context *context, const Request *request, const Target *target) {
    Ir *ir = NEW(context, Ir);
    ir->context = context;
    Program *program =
        lower_definition(ir, request->definition, request->signature, request->symbols);
    verify_stages(program);
    isolate_reductions(program);
    protect_old_values(program);
    protect_inputs(program, request->signature);
    verify_stages(program);
    Compiled compiled = {program};
    KernelList *kernels = NEW_ARRAY(context, KernelList, program->stages.count);
    for (int i = 0; target && i < program->stages.count; i++) {
        Stage stage = program->stages.items[i];
        narrow_comparisons(ir, &stage);
        kernels[i] = schedule_stage(program, &stage, target);
        EACH(kernel, kernels[i]) {
            verify_kernel(ir, *kernel);
            PUSH(context, compiled.kernels, *kernel);
        }
    }
    compiled.plan = make_plan(program, kernels, target);
    verify_plan(context, compiled.plan);
    return compiled;
}

const char *explain_call(Context *context, const Request *request, const Target *target,
                         const char *form) {
    Compiled compiled = compile_call(context, request, target);
    Text text = text_new(context);
    if (same_text(form, "stages")) {
        print_stages(&text, compiled.program);
    } else if (same_text(form, "loops")) {
        EACH(kernel, compiled.kernels) print_kernel(&text, *kernel);
    } else if (same_text(form, "plan")) {
        print_plan(&text, compiled.plan);
    } else if (same_text(form, "c")) {
        for (int i = 0; i < compiled.kernels.count; i++)
            emit_kernel(compiled.program->ir, &text, compiled.kernels.items[i], target->isa, i);
        return emit_file(context, text.bytes, target->isa);
    } else {
        raise_error(context, OW_ERR_ARGUMENT, "unknown form '%s'; use stages, loops, plan or c",
                    form);
    }
    return text.bytes;
}
