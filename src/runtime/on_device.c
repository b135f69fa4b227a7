/* A plan's steps on a device. They are only queued, unless a check has to be read. */
#include "ir/loops.h"
#include "runtime/platform.h"

#include <stdlib.h>
#include <string.h>

static int word_count(const Step *step) {
    return step->buffers.count + step->values.count + step->sizes.count;
}

int device_argument_words(const Step *step) {
    return (int)(sizeof(DeviceAddress) / sizeof(int64_t)) * (step->buffers.count + 1) +
           word_count(step) + 1;
}

static DeviceAddress address_of(const Frame *frame, int slot) {
    return (DeviceAddress){frame->memories[slot], (intptr_t)frame->buffers[slot]};
}

/* A replay of a CUDA graph has no part on the host. */
static ow_status check_capture(const Run *run) {
    const char *action = run->frame->rows ? "time kernels" : NULL;
    EACH(step, run->plan->steps) {
        if (step->is_indirect) action = "upload the arguments of a kernel that has so many";
        if (step->kind != STEP_CHECK) continue;
        action = step->failure.vote
                     ? "end a loop of several kernels by its data"
                     : "report a subscript or a `require` that depends on data, as this call must";
    }
    return action
               ? refuse_in_capture(run->location.device, run->location.stream, action, run->error)
               : OW_OK;
}

static ow_status acquire_if_needed(const Run *run, int64_t bytes, DeviceBlock **block) {
    return bytes ? acquire_block(run->location, bytes, block, run->error) : OW_OK;
}

static ow_status open_on_device(Run *run) {
    run->device = (DeviceRun){0};
    TRY(check_capture(run));
    int64_t words = 0, scratch_bytes = 0;
    EACH(step, run->plan->steps) {
        if (step->is_indirect && word_count(step) > words) words = word_count(step);
        if (step->kind == STEP_MULTIPLY) scratch_bytes = PRODUCT_SCRATCH_BYTES;
    }
    TRY(acquire_if_needed(run, words * (int64_t)sizeof(int64_t), &run->device.words));
    TRY(acquire_if_needed(run, scratch_bytes, &run->device.scratch));
    TRY(acquire_if_needed(run, run->frame->registers[run->plan->space_bytes[run->space]],
                          &run->device.workspace));
    if (run->device.workspace) run->start = run->device.workspace->address;
    if (!run->plan->outcome_bytes) return OW_OK;
    Device *device = run->location.device;
    return device->driver->clear(device, run->location.stream, run->start,
                                 (size_t)run->plan->outcome_bytes, run->error);
}

/* See LibraryProduct for the order of the sizes. */
static DeviceMatrix matrix_of(const Frame *frame, const Step *step, int number) {
    const int *sizes = &step->sizes.items[PRODUCT_EXTENTS + number * MATRIX_SIZES];
    const int64_t *registers = frame->registers;
    DeviceAddress start = address_of(frame, step->buffers.items[number]);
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
                             run->device.scratch->address};
    Device *device = run->location.device;
    return device->driver->multiply(device, run->location.stream, &product, run->error);
}

static ow_status launch(const Run *run, const Step *step) {
    if (step->kind == STEP_MULTIPLY) return multiply(run, step);
    const Frame *frame = run->frame;
    Device *device = run->location.device;
    DeviceAddress *buffers = (DeviceAddress *)(void *)frame->arguments;
    int64_t *words = (int64_t *)(void *)(buffers + step->buffers.count + 1);
    DeviceLaunch work = {.buffers = buffers,
                         .words = words,
                         .blocks = frame->registers[step->task_count],
                         .threads = frame->registers[step->threads],
                         .shared_bytes = frame->registers[step->shared_bytes]};
    EACH(slot, step->buffers) {
        buffers[work.buffer_count++] = address_of(frame, *slot);
        words[work.word_count++] = address_of(frame, *slot).offset;
    }
    EACH(slot, step->values) words[work.word_count++] = address_of(frame, *slot).offset;
    EACH(position, step->sizes) words[work.word_count++] = frame->registers[*position];
    if (work.word_count == 0) words[work.word_count++] = 0;
    if (step->is_indirect) {
        TRY(device->driver->upload(device, run->location.stream, run->device.words->address, words,
                                   sizeof *words * (size_t)work.word_count, run->error));
        buffers[work.buffer_count++] = run->device.words->address;
        work.word_count = 1;
    }
    DeviceKernel *kernel = frame->executable->code[step - run->plan->steps.items].on_device;
    return device->driver->launch(device, run->location.stream, kernel, &work, run->error);
}

/* Reports the first failure among the unread checks. Those that have not run are still zeros. */
static ow_status read_checks(Run *run) {
    Device *device = run->location.device;
    const Plan *plan = run->plan;
    size_t bytes = (size_t)plan->outcome_bytes;
    char *outcomes = malloc(bytes);
    if (!outcomes) return fail_to_allocate(run->error, bytes);
    ow_status status = device->driver->download(device, run->location.stream, outcomes, run->start,
                                                bytes, run->error);
    const Step *end = plan->steps.items + plan->steps.count;
    for (const Step *step = run->device.unread; status == OW_OK && step < end; step++) {
        if (step->kind != STEP_CHECK || step->failure.vote) continue;
        Outcome outcome;
        memcpy(&outcome,
               outcomes + run->frame->registers[plan->buffers.items[step->checked].offset],
               sizeof outcome);
        outcome.highest ^= INT64_MIN;
        status = report_outcome(&step->failure, outcome, run->error);
    }
    free(outcomes);
    run->device.unread = NULL;
    run->device.is_urgent = false;
    return status;
}

static ow_status read_vote(Run *run, const Step *vote) {
    Device *device = run->location.device;
    Stream stream = run->location.stream;
    DeviceAddress address = address_of(run->frame, vote->checked);
    Outcome outcome;
    TRY(device->driver->download(device, stream, &outcome, address, sizeof outcome, run->error));
    run->ends_loop = !outcome.failed;
    return device->driver->clear(device, stream, address, sizeof outcome, run->error);
}

/* A `require` holds up the launches after it only where they write an operator's outputs or a
 * state's caches, as a refused call changes neither. One in a loop waits for its end, since such a
 * loop writes no output. Any check holds up a loop that ends by its data, which might otherwise
 * never end. */
static ow_status take_on_device(Run *run, const Step *step) {
    if (run->device.unread && (step->has_votes || step->failure.vote)) TRY(read_checks(run));
    if (step->failure.vote) return read_vote(run, step);
    if (step->kind != STEP_CHECK) {
        if (run->device.is_urgent && !run->loop) TRY(read_checks(run));
        return step->kind == STEP_LOOP ? OW_OK : launch(run, step);
    }
    if (!run->device.unread || step < run->device.unread) run->device.unread = step;
    run->device.is_urgent |= step->failure.status != OW_ERR_INDEX &&
                             (!run->frame->executable->region || run->plan->cache_length >= 0);
    return OW_OK;
}

static ow_status wait_on_device(Run *run) {
    Device *device = run->location.device;
    return device->driver->synchronize(device, run->location.stream, run->error);
}

static ow_status give_back(const Run *run, DeviceBlock *block, ow_status status) {
    if (!block) return status;
    ow_status marked = mark_block(block, run->location, status == OW_OK ? run->error : NULL);
    release_block(block);
    return status == OW_OK ? marked : status;
}

static ow_status close_on_device(Run *run, ow_status status) {
    if (status == OW_OK && run->device.unread) status = read_checks(run);
    status = give_back(run, run->device.scratch, status);
    status = give_back(run, run->device.workspace, status);
    return give_back(run, run->device.words, status);
}

const Platform device_platform = {open_on_device, take_on_device, wait_on_device, close_on_device};
