/* A plan's steps on a device. They are only queued, unless a check has to be read. */
#include "base/clock.h"
#include "compile/variants.h"
#include "ir/loops.h"
#include "runtime/pool.h"

#include <stdlib.h>
#include <string.h>

enum { TEMPORARY_ALIGNMENT = 256 };

typedef struct Run {
    Frame *frame;
    const Plan *plan;
    Location location;
    ow_error *error;
    DeviceBlock *workspace; /* the outcomes first, so that one transfer has them all */
    DeviceBlock *words;     /* of launches that have too many to pass */
    DeviceBlock *scratch;   /* of the library for products */
    char *outcomes;         /* a copy on the host */
    int64_t outcome_bytes;  /* with the padding between them */
} Run;

static int word_count(const Step *step) {
    return step->buffers.count + step->values.count + step->sizes.count;
}

size_t device_frame_bytes(const Plan *plan) {
    size_t most = 0;
    EACH(step, plan->steps) {
        size_t bytes = sizeof(DeviceAddress) * (size_t)(step->buffers.count + 1) +
                       sizeof(int64_t) * (size_t)(word_count(step) + 1);
        if (bytes > most) most = bytes;
    }
    return sizeof(int64_t) * (size_t)plan->registers.count +
           sizeof(DeviceAddress) * (size_t)plan->buffers.count + most;
}

/* Gives each temporary its offset in the workspace. False if the total overflows. */
static bool lay_out(Run *run, int64_t *total) {
    const Plan *plan = run->plan;
    DeviceAddress *addresses = run->frame->addresses;
    for (int slot = plan->operand_count; slot < plan->buffers.count; slot++)
        addresses[slot].offset = -1;
    EACH(step, plan->steps) {
        if (step->kind != STEP_CHECK || addresses[step->checked].offset >= 0) continue;
        addresses[step->checked].offset = run->outcome_bytes;
        run->outcome_bytes += TEMPORARY_ALIGNMENT;
    }
    *total = run->outcome_bytes;
    for (int slot = plan->operand_count; slot < plan->buffers.count; slot++) {
        int64_t bytes = run->frame->registers[plan->buffers.items[slot].bytes];
        if (addresses[slot].offset >= 0) continue;
        if (__builtin_add_overflow(*total, -*total & (TEMPORARY_ALIGNMENT - 1), total))
            return false;
        addresses[slot].offset = *total;
        if (__builtin_add_overflow(*total, bytes, total)) return false;
    }
    return true;
}

static ow_status prepare_workspace(Run *run) {
    int64_t total;
    if (!lay_out(run, &total)) return fail_to_allocate(run->error, SIZE_MAX);
    DeviceAddress start = {0};
    if (total > 0) {
        TRY(acquire_block(run->location, total, &run->workspace, run->error));
        start = run->workspace->address;
    }
    for (int slot = run->plan->operand_count; slot < run->plan->buffers.count; slot++) {
        run->frame->addresses[slot].memory = start.memory;
        run->frame->addresses[slot].offset += start.offset;
    }
    if (run->outcome_bytes == 0) return OW_OK;
    run->outcomes = malloc((size_t)run->outcome_bytes);
    if (!run->outcomes) return fail_to_allocate(run->error, (size_t)run->outcome_bytes);
    return run->location.device->driver->clear(run->location.device, run->location.stream, start,
                                               (size_t)run->outcome_bytes, run->error);
}

static ow_status prepare_words(Run *run) {
    int most = 0;
    EACH(step, run->plan->steps)
        if (step->is_indirect && word_count(step) > most) most = word_count(step);
    if (most == 0) return OW_OK;
    return acquire_block(run->location, most * (int64_t)sizeof(int64_t), &run->words, run->error);
}

static ow_status prepare_scratch(Run *run) {
    EACH(step, run->plan->steps)
        if (step->kind == STEP_MULTIPLY)
            return acquire_block(run->location, PRODUCT_SCRATCH_BYTES, &run->scratch, run->error);
    return OW_OK;
}

/* See LibraryProduct for the order of the sizes. */
static DeviceMatrix matrix_of(const Frame *frame, const Step *step, int number) {
    const int *sizes = &step->sizes.items[PRODUCT_EXTENTS + number * MATRIX_SIZES];
    const int64_t *registers = frame->registers;
    DeviceAddress start = frame->addresses[step->buffers.items[number]];
    start.offset += registers[sizes[1]];
    return (DeviceMatrix){start, registers[sizes[0]] != 0, (int)registers[sizes[2]],
                          registers[sizes[3]]};
}

static ow_status multiply(const Run *run, const Step *step) {
    const Frame *frame = run->frame;
    int extents[PRODUCT_EXTENTS];
    for (int i = 0; i < PRODUCT_EXTENTS; i++)
        extents[i] = (int)frame->registers[step->sizes.items[i]];
    DeviceProduct product = {run->plan->buffers.items[step->buffers.items[0]].type,
                             extents[0],
                             extents[1],
                             extents[2],
                             extents[3],
                             matrix_of(frame, step, 0),
                             matrix_of(frame, step, 1),
                             matrix_of(frame, step, 2),
                             run->scratch->address};
    Device *device = run->location.device;
    return device->driver->multiply(device, run->location.stream, &product, run->error);
}

static ow_status launch(const Run *run, const Step *step) {
    if (step->kind == STEP_MULTIPLY) return multiply(run, step);
    const Frame *frame = run->frame;
    Device *device = run->location.device;
    DeviceAddress *buffers = frame->addresses + run->plan->buffers.count;
    int64_t *words = (int64_t *)(void *)(buffers + step->buffers.count + 1);
    DeviceLaunch work = {.buffers = buffers,
                         .words = words,
                         .blocks = frame->registers[step->task_count],
                         .threads = frame->registers[step->threads],
                         .shared_bytes = frame->registers[step->shared_bytes]};
    EACH(slot, step->buffers) {
        buffers[work.buffer_count++] = frame->addresses[*slot];
        words[work.word_count++] = frame->addresses[*slot].offset;
    }
    EACH(slot, step->values) words[work.word_count++] = frame->addresses[*slot].offset;
    EACH(position, step->sizes) words[work.word_count++] = frame->registers[*position];
    if (work.word_count == 0) words[work.word_count++] = 0;
    if (step->is_indirect) {
        TRY(device->driver->upload(device, run->location.stream, run->words->address, words,
                                   sizeof *words * (size_t)work.word_count, run->error));
        buffers[work.buffer_count++] = run->words->address;
        work.word_count = 1;
    }
    DeviceKernel *kernel = frame->variant->kernels[step - run->plan->steps.items].on_device;
    return device->driver->launch(device, run->location.stream, kernel, &work, run->error);
}

static ow_status launch_timed(const Run *run, const Step *step) {
    Device *device = run->location.device;
    TRY(device->driver->synchronize(device, run->location.stream, run->error));
    double start = clock_seconds();
    TRY(launch(run, step));
    TRY(device->driver->synchronize(device, run->location.stream, run->error));
    run->frame->seconds[step - run->plan->steps.items] = clock_seconds() - start;
    return OW_OK;
}

/* Reports the first failure among the steps before `end`. */
static ow_status read_checks(const Run *run, int end) {
    Device *device = run->location.device;
    DeviceAddress start = run->workspace->address;
    TRY(device->driver->download(device, run->location.stream, run->outcomes, start,
                                 (size_t)run->outcome_bytes, run->error));
    for (const Step *step = run->plan->steps.items; end-- > 0; step++) {
        if (step->kind != STEP_CHECK) continue;
        Outcome outcome;
        memcpy(&outcome,
               run->outcomes + (run->frame->addresses[step->checked].offset - start.offset),
               sizeof outcome);
        outcome.highest ^= INT64_MIN;
        TRY(report_outcome(&step->failure, outcome, run->error));
    }
    return OW_OK;
}

/* Only a `require` holds up the launches after it. */
static ow_status take_steps(const Run *run) {
    bool is_unread = false;
    bool is_urgent = false;
    for (int i = 0; i < run->plan->steps.count; i++) {
        const Step *step = &run->plan->steps.items[i];
        if (step->kind == STEP_CHECK) {
            is_unread = true;
            is_urgent |= step->failure.status != OW_ERR_INDEX;
            continue;
        }
        if (is_urgent) {
            TRY(read_checks(run, i));
            is_unread = is_urgent = false;
        }
        TRY(run->frame->seconds ? launch_timed(run, step) : launch(run, step));
    }
    return is_unread ? read_checks(run, run->plan->steps.count) : OW_OK;
}

static ow_status give_back(const Run *run, DeviceBlock *block, ow_status status) {
    if (!block) return status;
    ow_status marked = mark_block(block, run->location, status == OW_OK ? run->error : NULL);
    release_block(block);
    return status == OW_OK ? marked : status;
}

/* A replay of a CUDA graph has no part on the host. */
static ow_status check_capture(const Run *run) {
    const char *action = run->frame->seconds ? "time kernels" : NULL;
    EACH(step, run->plan->steps) {
        if (step->is_indirect) action = "upload the arguments of a kernel that has so many";
        if (step->kind == STEP_CHECK)
            action = "report a subscript or a `require` that depends on data, as this call must";
    }
    return action
               ? refuse_in_capture(run->location.device, run->location.stream, action, run->error)
               : OW_OK;
}

int most_threads_of(const Variant *variant) {
    Device *device = variant->purpose.device;
    int most = device->gpu.most_threads;
    for (int i = 0; i < variant->plan->steps.count; i++) {
        DeviceKernel *kernel = variant->kernels[i].on_device;
        int of_kernel = kernel ? device->driver->most_threads(device, kernel) : most;
        while (most > 1 && most > of_kernel) most /= 2;
    }
    return most;
}

ow_status run_plan_at(Location location, Frame *frame, ow_error *error) {
    Run run = {frame, frame->variant->plan, location, error};
    TRY(check_capture(&run));
    ow_status status = prepare_words(&run);
    if (status == OW_OK) status = prepare_scratch(&run);
    if (status == OW_OK) status = prepare_workspace(&run);
    if (status == OW_OK) status = take_steps(&run);
    free(run.outcomes);
    status = give_back(&run, run.scratch, status);
    return give_back(&run, run.words, give_back(&run, run.workspace, status));
}
