#include "base/memory.h"
#include "eval/eval.h"
#include "runtime/variants.h"

#include <inttypes.h>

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
        size_t bytes = in_whole_lines(step->scratch_bytes);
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

static ow_status check(const Frame *frame, const Step *step, ow_error *error) {
    int64_t outcome = (int64_t)scalar_load(OW_I64, frame->buffers[step->checked]);
    Failure failure = step->failure;
    if (outcome == CHECK_PASSED) return OW_OK;
    if (!failure.after) return fail(error, failure.status, "%s", failure.before);
    return fail(error, failure.status, "%s%" PRId64 "%s", failure.before, outcome, failure.after);
}

ow_status run_plan(Frame *frame, ow_error *error) {
    Workspace workspace = {0};
    ow_status status = allocate_workspace(frame, &workspace, error);
    EACH(step, frame->variant->plan->steps) {
        if (status != OW_OK) break;
        if (step->kind == STEP_LAUNCH) launch(frame, step, &workspace);
        if (step->kind == STEP_EVALUATE)
            evaluate(step->evaluation, frame->registers, frame->buffers, workspace.memory);
        if (step->kind == STEP_CHECK) status = check(frame, step, error);
    }
    memory_release(workspace.memory);
    return status;
}
