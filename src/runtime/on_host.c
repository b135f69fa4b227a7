/* A plan's steps on the host. The threads' scratch follows the temporaries in one block. */
#include "base/memory.h"
#include "base/progress.h"
#include "eval/eval.h"
#include "runtime/platform.h"

#include <string.h>

static int threads_of(const Frame *frame, const Step *step) {
    if (step->kind != STEP_LAUNCH) return 1;
    return threads_for(frame->registers[step->work], frame->registers[step->task_count]);
}

/* Returns the size of the whole block. */
static size_t measure_scratch(Run *run) {
    const int64_t *registers = run->frame->registers;
    EACH(step, run->plan->steps) {
        if (!step_computes(step) || (step->phase == ONCE) != (run->space == IN_SCAFFOLD)) continue;
        int threads = threads_of(run->frame, step);
        size_t bytes = (size_t)registers[step->scratch_bytes];
        if (threads > run->host.threads) run->host.threads = threads;
        if (bytes > run->host.scratch_bytes)
            run->host.scratch_bytes = (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    }
    size_t bytes, temporaries = (size_t)registers[run->plan->space_bytes[run->space]];
    bool overflows =
        __builtin_mul_overflow(run->host.scratch_bytes, (size_t)run->host.threads, &bytes) ||
        __builtin_add_overflow(bytes, temporaries, &bytes);
    return overflows ? SIZE_MAX : bytes;
}

static size_t symbol_bytes(const Run *run) {
    return sizeof(int64_t) * (size_t)run->plan->symbol_count;
}

static char *take_memory(Run *run, size_t bytes) {
    const Executable *executable = run->frame->executable;
    if (!executable->region || run->space == IN_SCAFFOLD) return memory_acquire(bytes);
    Workspace *kept = take_workspace(executable->region, bytes, run->plan->symbol_count);
    if (!kept) return NULL;
    run->host.kept = kept;
    run->has_sizes = kept->serial == executable->serial &&
                     memcmp(kept->symbols, run->frame->registers, symbol_bytes(run)) == 0;
    return kept->memory;
}

static Outcome *outcome_of(const Run *run, const Step *check) {
    int64_t offset = run->frame->registers[run->plan->buffers.items[check->checked].offset];
    return pointer_at(NULL, run->start.offset + offset);
}

static ow_status open_on_host(Run *run) {
    run->host = (HostRun){0};
    size_t bytes = measure_scratch(run);
    if (!bytes) return OW_OK;
    char *memory = take_memory(run, bytes);
    if (!memory) return fail_to_allocate(run->error, bytes);
    run->start.offset = (intptr_t)memory;
    run->host.scratch = memory + run->frame->registers[run->plan->space_bytes[run->space]];
    EACH(step, run->plan->steps)
        if (step->kind == STEP_CHECK) *outcome_of(run, step) = (Outcome){false, INT64_MIN};
    return OW_OK;
}

/* Data a little larger than a cache would all be evicted before the next iteration comes back to
 * it. So every other iteration goes backwards, and starts with what is still there. */
static bool goes_backwards(const Run *run, const Step *step, int threads) {
    enum { FEWEST_BYTES_PER_THREAD = 768 << 10, MOST_OPERATIONS_PER_BYTE = 4 };
    const int64_t *registers = run->frame->registers;
    return run->loop && registers[run->loop->index] % 2 &&
           registers[step->traffic] >= (int64_t)threads * FEWEST_BYTES_PER_THREAD &&
           registers[step->operations] / MOST_OPERATIONS_PER_BYTE <= registers[step->traffic];
}

static int poll_interruption(Watch *watch) {
    if (check_interruption(NULL) != OW_OK)
        __atomic_store_n(&watch->has_stopped, 1, __ATOMIC_RELAXED);
    return __atomic_load_n(&watch->has_stopped, __ATOMIC_RELAXED);
}

static ow_status launch(const Run *run, const Step *step) {
    const Frame *frame = run->frame;
    int64_t *argument = frame->arguments;
    EACH(slot, step->buffers) *argument++ = (intptr_t)frame->buffers[*slot];
    EACH(position, step->sizes) *argument++ = frame->registers[*position];
    Watch watch = {poll_interruption};
    if (step->has_votes) frame->arguments[step->buffers.count] = (intptr_t)&watch;
    int threads = run->host.threads > 1 ? threads_of(frame, step) : 1;
    if (threads > run->host.threads) threads = run->host.threads;
    Launch work = {frame->executable->code[step - run->plan->steps.items].on_host,
                   (const long long *)frame->arguments,
                   frame->registers[step->task_count],
                   frame->registers[step->grain],
                   run->host.scratch,
                   (int64_t)run->host.scratch_bytes,
                   frame->registers[step->work],
                   goes_backwards(run, step, threads),
                   step->has_votes,
                   step->has_votes ? &watch : NULL};
    parallel_for(&work, threads);
    return watch.has_stopped ? check_interruption(run->error) : OW_OK;
}

static ow_status read_outcome(Run *run, const Step *check) {
    Outcome *outcome = outcome_of(run, check);
    if (!check->failure.vote) return report_outcome(&check->failure, *outcome, run->error);
    run->ends_loop = !outcome->failed;
    outcome->failed = false;
    return OW_OK;
}

static ow_status take_on_host(Run *run, const Step *step) {
    const Frame *frame = run->frame;
    if (step->kind == STEP_LOOP) return OW_OK;
    if (step->kind == STEP_CHECK) return read_outcome(run, step);
    if (step->kind == STEP_LAUNCH) return launch(run, step);
    if (evaluate(step->evaluation, frame->registers, frame->buffers, run->host.scratch,
                 frame->budget))
        return OW_OK;
    TRY(check_interruption(run->error));
    return fail(run->error, OW_ERR_UNSUPPORTED, "it takes too many operations");
}

static ow_status wait_on_host(Run *run) {
    (void)run;
    return OW_OK;
}

static ow_status close_on_host(Run *run, ow_status status) {
    Workspace *kept = run->host.kept;
    if (kept) {
        kept->serial = status == OW_OK ? run->frame->executable->serial : 0;
        memcpy(kept->symbols, run->frame->registers, symbol_bytes(run));
        keep_workspace(kept);
    } else {
        memory_release(pointer_at(NULL, run->start.offset));
    }
    return status;
}

const Platform host_platform = {open_on_host, take_on_host, wait_on_host, close_on_host};
