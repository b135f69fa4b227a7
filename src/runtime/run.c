#include "base/clock.h"
#include "base/memory.h"
#include "base/progress.h"
#include "compile/variants.h"
#include "eval/eval.h"

static int threads_of(const Frame *frame, const Step *step) {
    if (step->kind != STEP_LAUNCH) return 1;
    return threads_for(frame->registers[step->work], frame->registers[step->task_count]);
}

Scratch measure_scratch(const Frame *frame) {
    Scratch scratch = {0};
    EACH(step, frame->variant->plan->steps) {
        int threads = threads_of(frame, step);
        size_t bytes = step->kind == STEP_CHECK ? 0 : (size_t)frame->registers[step->scratch_bytes];
        if (threads > scratch.threads) scratch.threads = threads;
        if (bytes > scratch.bytes)
            scratch.bytes = (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    }
    return scratch;
}

size_t bytes_with_scratch(const Frame *frame, Space space, Scratch scratch) {
    size_t bytes;
    bool overflows = __builtin_mul_overflow(scratch.bytes, (size_t)scratch.threads, &bytes) ||
                     __builtin_add_overflow(bytes, (size_t)space_bytes(frame, space), &bytes);
    return overflows ? SIZE_MAX : bytes;
}

void place_buffers(Frame *frame, Space space, char *memory) {
    const Plan *plan = frame->variant->plan;
    for (int slot = plan->operand_count; slot < plan->buffers.count; slot++) {
        const PlanBuffer *buffer = &plan->buffers.items[slot];
        if (buffer->space == space)
            frame->buffers[slot] = memory + frame->registers[buffer->offset];
    }
}

static void launch(Frame *frame, const Step *step, const Scratch *scratch) {
    const Variant *variant = frame->variant;
    int64_t *argument = frame->arguments;
    EACH(slot, step->buffers) *argument++ = (intptr_t)frame->buffers[*slot];
    EACH(position, step->sizes) *argument++ = frame->registers[*position];
    Launch work = {variant->kernels[step - variant->plan->steps.items].function,
                   (const long long *)frame->arguments,
                   frame->registers[step->task_count],
                   frame->registers[step->grain],
                   scratch->memory,
                   (int64_t)scratch->bytes,
                   frame->registers[step->work]};
    int threads = scratch->threads > 1 ? threads_of(frame, step) : 1;
    parallel_for(&work, threads < scratch->threads ? threads : scratch->threads);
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

static ow_status take_step(Frame *frame, const Step *step, const Scratch *scratch,
                           ow_error *error) {
    if (step->kind == STEP_CHECK)
        return report_outcome(&step->failure, *outcome_of(frame, step), error);
    if (step->kind == STEP_LAUNCH)
        launch(frame, step, scratch);
    else if (!evaluate(step->evaluation, frame->registers, frame->buffers, scratch->memory,
                       frame->budget))
        return fail(error, OW_ERR_UNSUPPORTED, "it takes too many operations");
    return OW_OK;
}

ow_status run_phase(Frame *frame, Phase phase, const Scratch *scratch, ow_error *error) {
    const Plan *plan = frame->variant->plan;
    EACH(step, plan->steps)
        if (step->kind == STEP_CHECK && step->phase == phase)
            *outcome_of(frame, step) = (Outcome){false, INT64_MIN};
    for (int i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        if (step->phase != phase) continue;
        if (i) TRY(check_interruption(error));
        double start = frame->seconds ? clock_seconds() : 0;
        TRY(take_step(frame, step, scratch, error));
        if (frame->seconds) frame->seconds[i] = clock_seconds() - start;
        if (scratch->after_step) scratch->after_step(frame, step);
    }
    return OW_OK;
}

ow_status run_plan(Frame *frame, ow_error *error) {
    Scratch scratch = measure_scratch(frame);
    size_t bytes = bytes_with_scratch(frame, IN_WORKSPACE, scratch);
    char *memory = bytes ? memory_acquire(bytes) : NULL;
    if (bytes && !memory) return fail_to_allocate(error, bytes);
    if (memory) {
        place_buffers(frame, IN_WORKSPACE, memory);
        scratch.memory = memory + space_bytes(frame, IN_WORKSPACE);
    }
    ow_status status = run_phase(frame, EACH_CALL, &scratch, error);
    memory_release(memory);
    return status;
}
