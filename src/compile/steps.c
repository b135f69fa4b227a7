#include "compile/steps.h"

#include "backend/cpu/emit.h"
#include "base/memory.h"
#include "compile/classes.h"
#include "compile/gpu_step.h"
#include "compile/sharing.h"
#include "eval/eval.h"
#include "ir/print.h"

#include <stdlib.h>

static Step processor_step(PlanBuilder *builder, const Kernel *kernel, const Isa *isa,
                           SizeList *sizes) {
    Context *context = builder->ir->context;
    Step step = {STEP_LAUNCH, .function = emit_template(builder->ir, kernel, isa, sizes)};
    EACH(used, kernel->buffers) PUSH(context, step.buffers, used->buffer->slot);
    step.scratch_bytes = plan_register(builder, kernel->scratch_bytes);
    return step;
}

static Step launch_step(PlanBuilder *builder, const Kernel *kernel, const Target *target) {
    Context *context = builder->ir->context;
    SizeList sizes;
    Step step = kernel->block ? gpu_step(builder, kernel, &target->gpu, &sizes)
                              : processor_step(builder, kernel, target->isa, &sizes);
    step.phase = kernel->phase;
    step.has_votes = kernel->has_votes;
    step.title = kernel_title(context, kernel);
    EACH(size, sizes) PUSH(context, step.sizes, plan_register(builder, *size));
    step.task_count = plan_register(builder, kernel->task_count);
    step.grain = plan_register(builder, kernel->grain);
    step.work = plan_register(builder, kernel->work);
    step.traffic = plan_register(builder, kernel->traffic);
    step.operations = plan_register(builder, kernel->operations);
    return step;
}

static int compare_checks(const void *left, const void *right) {
    return ((const Step *)left)->checked - ((const Step *)right)->checked;
}

static Step check_step(const Stage *check) {
    return (Step){STEP_CHECK, .checked = stage_buffer(check)->slot, .failure = *check->failure,
                  .phase = stage_buffer(check)->phase};
}

/* In the order in which they were written, as one failure may cause others. */
static void add_checks(Context *context, Plan *plan, StagePointers stages) {
    int first = plan->steps.count;
    EACH(stage, stages)
        if ((*stage)->failure && !stage_vote(*stage))
            PUSH(context, plan->steps, check_step(*stage));
    qsort(plan->steps.items + first, (size_t)(plan->steps.count - first), sizeof(Step),
          compare_checks);
}

/* A vote that is in none of the kernel's own loops belongs to the plan's. */
static void add_outcomes(PlanBuilder *builder, const Group *group) {
    Context *context = builder->ir->context;
    Plan *plan = builder->plan;
    add_checks(context, plan, sweep_stages(context, group->sweeps));
    EACH(sweep, group->sweeps) {
        EACH(stage, sweep->outer) {
            if (!stage_vote(stage)) continue;
            int loop = builder->loops.items[builder->loops.count - 1];
            plan->steps.items[loop].is_endless = stage_vote(stage) >= VOTE_WHILE;
            PUSH(context, plan->steps, check_step(stage));
        }
    }
}

static IntList buffers_of(Ir *ir, StagePointers leaves) {
    IntList slots = {0};
    EACH(leaf, leaves) {
        ExprList loads = stage_loads(ir, *leaf);
        EACH(load, loads) PUSH(ir->context, slots, (*load)->buffer->slot);
        PUSH(ir->context, slots, stage_buffer(*leaf)->slot);
    }
    return slots;
}

/* The evaluator computes everything in each call. */
Plan *plan_evaluation(const Program *program) {
    Ir *ir = program->ir;
    EACH(buffer, program->buffers)
        if (*buffer) (*buffer)->phase = EACH_CALL;
    PlanBuilder builder = plan_start(program);
    EACH(stage, program->stages) {
        int64_t bytes;
        const Evaluation *evaluation = prepare_evaluation(ir, stage, &bytes);
        StagePointers leaves = stage_leaves(ir->context, ONE(StageList, stage));
        PUSH(ir->context, builder.plan->steps,
             (Step){STEP_EVALUATE, plan_register(&builder, size_constant(ir, bytes)),
                    .buffers = buffers_of(ir, leaves), .evaluation = evaluation});
        add_checks(ir->context, builder.plan, leaves);
    }
    plan_exit(&builder, program);
    plan_memory(&builder, program, CACHE_LINE);
    return builder.plan;
}

/* Closes and opens loops, so that the next step stands in the `wanted` ones. */
static void move_into_loops(PlanBuilder *builder, SizeList *open, SizeList wanted, Phase phase) {
    int common = 0;
    while (common < open->count && common < wanted.count &&
           open->items[common] == wanted.items[common])
        common++;
    for (int i = common; i < open->count; i++) plan_close_loop(builder);
    for (int i = common; i < wanted.count; i++) plan_open_loop(builder, wanted.items[i], phase);
    *open = wanted;
}

Plan *plan_launches(const Program *program, KernelList kernels, const Target *target,
                    const Target *host) {
    Context *context = program->ir->context;
    PlanBuilder builder = plan_start(program);
    SizeList open = {0};
    for (int phase = ONCE; phase >= EACH_CALL; phase--) {
        for (int i = 0; i < kernels.count; i++) {
            const Kernel *kernel = kernels.items[i];
            if ((int)kernel->phase != phase) continue;
            move_into_loops(&builder, &open, kernel->loops, kernel->phase);
            Step step = launch_step(&builder, kernel, phase == ONCE ? host : target);
            PUSH(context, builder.plan->steps, step);
            if (!kernel->packs &&
                (i + 1 == kernels.count || kernels.items[i + 1]->group != kernel->group))
                add_outcomes(&builder, kernel->group);
        }
    }
    move_into_loops(&builder, &open, (SizeList){0}, EACH_CALL);
    share_kernels(&builder, target->isa, host->isa);
    plan_exit(&builder, program);
    plan_memory(&builder, program, is_gpu(target) ? GPU_ALIGNMENT : CACHE_LINE);
    if (program->ir->is_general) plan_risks(&builder, kernels);
    return builder.plan;
}
