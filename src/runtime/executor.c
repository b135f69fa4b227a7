#include "base/clock.h"
#include "base/progress.h"
#include "runtime/platform.h"

#include <stdlib.h>

size_t measure_frame(const Plan *plan, const Device *device) {
    int most = 0;
    EACH(step, plan->steps) {
        int words = device ? device_argument_words(step) : step->buffers.count + step->sizes.count;
        if (step_computes(step) && words > most) most = words;
    }
    int addresses = (device ? 2 : 1) * plan->buffers.count;
    return sizeof(int64_t) * (size_t)(plan->registers.count + addresses + most);
}

bool reserve_frame(Frame *frame, size_t bytes) {
    if (bytes <= frame->capacity) return true;
    int64_t *larger = malloc(bytes);
    if (!larger) return false;
    end_frame(frame);
    frame->registers = larger;
    frame->capacity = bytes;
    return true;
}

void enter_frame(Frame *frame, const Executable *executable) {
    const Plan *plan = executable->plan;
    int64_t *room = frame->registers + plan->registers.count;
    frame->executable = executable;
    frame->buffers = (char **)(void *)room;
    frame->memories = (void **)(void *)(room + plan->buffers.count);
    frame->arguments = room + (executable->device ? 2 : 1) * (size_t)plan->buffers.count;
}

void end_frame(Frame *frame) {
    if (frame->registers != frame->small) free(frame->registers);
}

ow_status report_outcome(const Failure *failure, Outcome outcome, ow_error *error) {
    if (!outcome.failed) return OW_OK;
    if (!failure->after) return fail(error, failure->status, "%s", failure->before);
    Number value = {failure->is_unsigned ? OW_U64 : OW_I64, (Bits)outcome.highest};
    return fail(error, failure->status, "%s%s%s", failure->before, describe_number(value).text,
                failure->after);
}

static void place_temporaries(const Run *run) {
    const Plan *plan = run->plan;
    for (int slot = plan->operand_count; slot < plan->buffers.count; slot++) {
        const PlanBuffer *buffer = &plan->buffers.items[slot];
        if (buffer->space != run->space && buffer->space != IN_OUTCOMES) continue;
        int64_t offset = run->start.offset + run->frame->registers[buffer->offset];
        set_address(run->frame, slot, (DeviceAddress){run->start.memory, offset});
    }
}

static void place_resident(Frame *frame) {
    const Executable *executable = frame->executable;
    const Plan *plan = executable->plan;
    for (int slot = first_constant(plan); slot < plan->buffers.count; slot++)
        if (slot < first_result(plan) || plan->buffers.items[slot].space == IN_PREPARED)
            set_address(frame, slot, executable->resident[slot]);
}

static ow_status take_timed(const Platform *platform, Run *run, const Step *step) {
    ow_profile_row *row = &run->frame->rows[step - run->plan->steps.items];
    TRY(platform->wait(run));
    double start = clock_seconds();
    TRY(platform->take(run, step));
    TRY(platform->wait(run));
    row->seconds += clock_seconds() - start;
    if (step->kind == STEP_EVALUATE) return OW_OK;
    row->bytes += run->frame->registers[step->traffic];
    row->operations += run->frame->registers[step->operations];
    return OW_OK;
}

static ow_status take_step(const Platform *platform, Run *run, const Step *step) {
    if (!run->frame->must_finish && step != run->plan->steps.items)
        TRY(check_interruption(run->error));
    if (run->frame->rows && step_computes(step)) return take_timed(platform, run, step);
    return platform->take(run, step);
}

static ow_status take_steps(const Platform *platform, Run *run, const Step *first, int count);

static ow_status repeat_body(const Platform *platform, Run *run, const Step *loop) {
    int64_t *registers = run->frame->registers;
    const Step *outer = run->loop;
    run->loop = loop;
    for (int64_t index = 0; !run->ends_loop && (loop->is_endless || index < registers[loop->trips]);
         index++) {
        if (loop->is_endless) TRY(check_interruption(run->error)); /* even if it must finish */
        registers[loop->index] = index;
        /* These are offsets within tensors, so they do not overflow. */
        EACH(step, loop->instructions)
            size_compute(step->kind, registers[step->left], registers[step->right],
                         &registers[step->target]);
        TRY(take_steps(platform, run, loop + 1, loop->body_count));
    }
    run->loop = outer;
    run->ends_loop = false;
    return OW_OK;
}

static ow_status take_steps(const Platform *platform, Run *run, const Step *first, int count) {
    Phase earliest = run->has_sizes ? EACH_CALL : EACH_SIZE;
    for (int i = 0; i < count && !run->ends_loop; i += 1 + first[i].body_count) {
        const Step *step = &first[i];
        if (step->phase > earliest || step->kind >= STEP_CALL) continue;
        TRY(take_step(platform, run, step));
        if (step->kind == STEP_LOOP) TRY(repeat_body(platform, run, step));
    }
    return OW_OK;
}

static ow_status take_listed_steps(const Platform *platform, Run *run, IntList numbers) {
    EACH(number, numbers) TRY(take_step(platform, run, &run->plan->steps.items[*number]));
    return platform->wait(run);
}

/* Without a list of steps, those of a call. */
static ow_status walk(Frame *frame, Location location, const IntList *steps, ow_error *error) {
    const Platform *platform = location.device ? &device_platform : &host_platform;
    Run run; /* clearing all of it would slow a small call */
    run.frame = frame;
    run.plan = frame->executable->plan;
    run.location = location;
    run.error = error;
    run.space = steps ? IN_SCAFFOLD : IN_WORKSPACE;
    run.start = (DeviceAddress){0};
    run.has_sizes = false;
    run.loop = NULL;
    run.ends_loop = false;
    ow_status status = platform->open(&run);
    if (status == OW_OK) {
        place_temporaries(&run);
        status = steps ? take_listed_steps(platform, &run, *steps)
                       : take_steps(platform, &run, run.plan->steps.items, run.plan->steps.count);
    }
    return platform->close(&run, status);
}

ow_status run_plan(Frame *frame, Location location, ow_error *error) {
    if (frame->executable->resident) place_resident(frame);
    return walk(frame, location, NULL, error);
}

ow_status run_preparation(Frame *frame, Location location, const IntList *steps, ow_error *error) {
    return walk(frame, location, steps, error);
}
