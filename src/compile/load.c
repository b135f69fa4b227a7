/* Loading all the kernels of a plan. */
#include "base/progress.h"
#include "compile/cache.h"
#include "compile/kernels.h"

#include <stdatomic.h>

typedef struct Job {
    const struct Queue *queue;
    const char *source;
    LoadedKernel *kernel;
    ow_error error;
} Job;

typedef struct Queue {
    Loader loader;
    Cache cache;
    const Toolchain *toolchain;
    LIST(Job *) jobs;
    atomic_int next, done;
} Queue;

static void load_one(Context *context, void *state) {
    const Job *job = state;
    const Queue *queue = job->queue;
    raise_unless_ok(context, check_interruption(context->error));
    if (queue->loader.device)
        load_device_kernel(context, queue->cache, queue->loader.device, job->source, job->kernel);
    else
        load_kernel(context, queue->cache, queue->toolchain, job->source, job->kernel);
}

/* Compilers take unequal times, so each thread takes the next job rather than a share. */
static void work(const long long *arguments, long long begin, long long end, char *state) {
    (void)arguments, (void)begin, (void)end;
    Queue *queue = (Queue *)(void *)state;
    for (int number; (number = queue->next++) < queue->jobs.count;) {
        Job *job = queue->jobs.items[number];
        Arena arena = {0};
        if (context_run(&arena, &job->error, load_one, job) != OW_OK)
            queue->next = queue->jobs.count;
        arena_free(&arena);
        report_progress("compiling kernels", ++queue->done, queue->jobs.count);
    }
}

bool load_steps(Context *context, const Plan *plan, Loader loader, LoadedKernel *kernels) {
    Queue queue = {.loader = loader};
    Table known = {0};
    const Job **jobs = NEW_ARRAY(context, const Job *, plan->steps.count);
    for (int i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        if (!step->source || step->phase < loader.least) continue;
        const void **job =
            table_slot(context, &known, (const void *)&step->source, sizeof step->source);
        if (!*job) {
            *job = duplicate(context, &(Job){&queue, step->source, kernels ? &kernels[i] : NULL},
                             sizeof(Job));
            PUSH(context, queue.jobs, (Job *)*job);
        }
        jobs[i] = *job;
    }
    if (!queue.jobs.count) return true;
    const Settings *settings = loader.settings;
    queue.toolchain = find_toolchain(context, settings->compiler, settings->target.isa);
    if (!loader.device && !queue.toolchain) return false;
    queue.cache = (Cache){open_cache(context, settings->cache), settings->cache_limit};
    int threads = loader.device ? 1 : threads_for(INT64_MAX, queue.jobs.count);
    parallel_for(&(Launch){work, NULL, threads, 1, (char *)&queue}, threads);
    EACH(job, queue.jobs)
        if ((*job)->error.status != OW_OK)
            raise_error(context, (*job)->error.status, "%s", (*job)->error.message);
    for (int i = 0; kernels && i < plan->steps.count; i++)
        if (jobs[i]) kernels[i].function = jobs[i]->kernel->function;
    return true;
}
