#include "base/memory.h"
#include "eval/eval.h"
#include "runtime/variants.h"

#include <omp.h>

/* Where things lie in the one block that a call allocates: scratch first, then temporaries. */
typedef struct Workspace {
    char *memory;
    size_t scratch_bytes;
    int threads; /* that the scratch is enough for */
} Workspace;

static size_t in_whole_lines(int64_t bytes) {
    return ((size_t)bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

static int threads_of(const Frame *frame, const Step *step) {
    if (step->kind != STEP_LAUNCH) return 1;
    return threads_for(frame->registers[step->work], frame->registers[step->task_count]);
}

static ow_status allocate_workspace(Frame *frame, Workspace *workspace, ow_error *error) {
    const Plan *plan = frame->variant->plan;
    EACH(step, plan->steps) {
        int threads = threads_of(frame, step);
        size_t bytes =
            step->kind == STEP_CHECK ? 0 : in_whole_lines(frame->registers[step->scratch_bytes]);
        if (threads > workspace->threads) workspace->threads = threads;
        if (bytes > workspace->scratch_bytes) workspace->scratch_bytes = bytes;
    }
    size_t start = workspace->scratch_bytes * (size_t)workspace->threads;
    size_t total = start;
    for (int slot = plan->operand_count; slot < plan->buffers.count; slot++) {
        size_t bytes = in_whole_lines(frame->registers[plan->buffers.items[slot].bytes]);
        if (__builtin_add_overflow(total, bytes, &total)) return fail_to_allocate(error, SIZE_MAX);
    }
    if (total == 0 && plan->buffers.count == plan->operand_count) return OW_OK;
    workspace->memory = memory_acquire(total);
    if (!workspace->memory) return fail_to_allocate(error, total);
    for (int slot = plan->operand_count; slot < plan->buffers.count; slot++) {
        frame->buffers[slot] = workspace->memory + start;
        start += in_whole_lines(frame->registers[plan->buffers.items[slot].bytes]);
    }
    return OW_OK;
}

static void launch(Frame *frame, const Step *step, const Workspace *workspace) {
    const Variant *variant = frame->variant;
    int64_t *argument = frame->arguments;
    EACH(slot, step->buffers) *argument++ = (intptr_t)frame->buffers[*slot];
    EACH(position, step->sizes) *argument++ = frame->registers[*position];
    Launch work = {variant->kernels[step - variant->plan->steps.items].function,
                   frame->arguments,
                   frame->registers[step->task_count],
                   frame->registers[step->grain],
                   workspace->memory,
                   (int64_t)workspace->scratch_bytes};
    int threads = workspace->threads > 1 ? threads_of(frame, step) : 1;
    parallel_for(&work, threads < workspace->threads ? threads : workspace->threads);
}

static Outcome *outcome_of(const Frame *frame, const Step *check) {
    return (Outcome *)(void *)frame->buffers[check->checked];
}

ow_status report_outcome(const Failure *failure, Outcome outcome, ow_error *error) {
    if (!outcome.failed) return OW_OK;
    if (!failure->after) return fail(error, failure->status, "%s", failure->before);
    Number value = {failure->is_unsigned ? OW_U64 : OW_I64, (Bits)outcome.highest};
    return fail(error, failure->status, "%s%s%s", failure->before, describe_number(value).text,
                failure->after);
}

static ow_status take_step(Frame *frame, const Step *step, const Workspace *workspace,
                           ow_error *error) {
    if (step->kind == STEP_CHECK)
        return report_outcome(&step->failure, *outcome_of(frame, step), error);
    if (step->kind == STEP_LAUNCH)
        launch(frame, step, workspace);
    else if (!evaluate(step->evaluation, frame->registers, frame->buffers, workspace->memory,
                       frame->budget))
        return fail(error, OW_ERR_UNSUPPORTED, "it takes too many operations");
    return OW_OK;
}

ow_status run_plan(Frame *frame, ow_error *error) {
    const Plan *plan = frame->variant->plan;
    Workspace workspace = {0};
    TRY(allocate_workspace(frame, &workspace, error));
    EACH(step, plan->steps)
        if (step->kind == STEP_CHECK) *outcome_of(frame, step) = (Outcome){false, INT64_MIN};
    ow_status status = OW_OK;
    for (int i = 0; i < plan->steps.count && status == OW_OK; i++) {
        double start = frame->seconds ? omp_get_wtime() : 0;
        status = take_step(frame, &plan->steps.items[i], &workspace, error);
        if (frame->seconds) frame->seconds[i] = omp_get_wtime() - start;
    }
    memory_release(workspace.memory);
    return status;
}
