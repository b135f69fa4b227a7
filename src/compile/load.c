/* Loads the kernels of a plan from the cache, and compiles those that it lacks.
 *
 * Starting a C compiler costs as much as compiling a small kernel, and kernels have primitives and
 * micro-kernels in common. So the missing ones are compiled in batches: a few files of about equal
 * size, one compiler for each, all cores at once. The cache still finds each kernel by itself. */
#include "backend/cpu/emit.h"
#include "base/progress.h"
#include "compile/kernels.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* GCC takes about a second for 150 KB of kernels. A smaller batch is mostly the compiler's start,
 * and a larger one delays the progress report and loses more to Ctrl-C. */
enum { LEAST_BATCH_BYTES = 24 << 10, MOST_BATCH_BYTES = 256 << 10 };

enum { MOST_TRIES = 8 }; /* for what is spoilt by someone who deletes the cache's files */

/* One distinct kernel of the plan. */
typedef struct Job {
    Entry entry;
    const Step *step;     /* the first that launches it */
    LoadedKernel *kernel; /* NULL if it is only to be in the cache */
    bool is_done;
} Job;

typedef LIST(Job *) JobList;

typedef struct Batch {
    struct Loading *loading;
    JobList jobs;
    BuildFiles files;
    int64_t bytes; /* that it has added to the cache */
    ow_error error;
} Batch;

typedef struct Loading {
    Loader loader;
    bool only_fills;
    JobList jobs;
    const Toolchain *toolchain;
    CacheView view;
    LIST(Batch) batches;
    atomic_int next_batch, compiled;
    int missing;
    bool lacks_compiler;
    bool may_retry; /* the failure may be due only to deleted files */
} Loading;

static JobList pending_jobs(Context *context, const Loading *loading) {
    JobList pending = {0};
    EACH(job, loading->jobs)
        if (!(*job)->is_done) PUSH(context, pending, *job);
    return pending;
}

/* False if the entry is to blame. What a device's driver refuses is an error of its own. */
static bool load_job(Context *context, const Loading *loading, Job *job, ow_error *error) {
    ow_status status =
        job->kernel ? load_kernel(loading->loader.device, job->entry, job->kernel, error) : OW_OK;
    if (status != OW_OK && status != OW_ERR_FILE && loading->loader.device)
        raise_error(context, status, "%s", error->message);
    return job->is_done = status == OW_OK;
}

/* ---- Compiling ---- */

static const char *batch_text(Context *context, const Batch *batch) {
    Text functions = text_new(context);
    for (int i = 0; i < batch->jobs.count; i++)
        add_kernel(&functions, batch->jobs.items[i]->step->function, "", i);
    return emit_file(context, functions.bytes, batch->loading->loader.settings->target.isa);
}

/* A library that does not load is taken out of the cache again. */
static void load_batch(Context *context, const Batch *batch) {
    const Loading *loading = batch->loading;
    EACH(job, batch->jobs) {
        ow_error error;
        if (load_job(context, loading, *job, &error)) continue;
        if (unlink((*job)->entry.path) != 0 || loading->loader.device)
            raise_error(context, OW_ERR_FILE,
                        "%s was deleted before it was loaded; OPWELD_CACHE moves the cache",
                        (*job)->entry.path);
        raise_error(context, error.status,
                    "cannot load what %s compiled: %s; see OPWELD_CC and OPWELD_CACHE",
                    loading->toolchain->path, error.message);
    }
}

static void compile_batch(Context *context, void *state) {
    Batch *batch = state;
    const Loading *loading = batch->loading;
    Device *device = loading->loader.device;
    raise_unless_ok(context, check_interruption(context->error));
    count_compiled_kernels(batch->jobs.count);
    batch->files = name_build_files(context, loading->view.folder);
    raise_unless_ok(context, device ? build_binary(device, batch->jobs.items[0]->step->source,
                                                   batch->files.library, context->error)
                                    : build_library(loading->toolchain, batch_text(context, batch),
                                                    &batch->files, context->error));
    EntryList entries = {0};
    EACH(job, batch->jobs) PUSH(context, entries, &(*job)->entry);
    batch->bytes = publish_library(context, &loading->view, batch->files.library, entries);
    load_batch(context, batch);
}

/* Compilers take unequal times, so each thread takes the next batch rather than a share. */
static void work(const long long *arguments, long long begin, long long end, char *state) {
    (void)arguments, (void)begin, (void)end;
    Loading *loading = (Loading *)(void *)state;
    for (int number; (number = loading->next_batch++) < loading->batches.count;) {
        Batch *batch = &loading->batches.items[number];
        Arena arena = {0};
        if (context_run(&arena, &batch->error, compile_batch, batch) != OW_OK)
            loading->next_batch = loading->batches.count;
        remove_build_files(&batch->files);
        arena_free(&arena);
        for (int i = 0; i < batch->jobs.count; i++)
            report_progress("compiling kernels", ++loading->compiled, loading->missing);
    }
}

static int compare_texts(const void *left, const void *right) {
    return strcmp((*(Job *const *)left)->step->function, (*(Job *const *)right)->step->function);
}

/* The bytes that a job adds to a file after the one before it. A micro-kernel stands at the start
 * of the text, so in sorted order those that share one are neighbours. */
static int64_t added_bytes(JobList jobs, int position) {
    const char *text = jobs.items[position]->step->function;
    for (const char *before = position ? jobs.items[position - 1]->step->function : "";
         *text && *text == *before; before++)
        text++;
    return (int64_t)strlen(text) + 1;
}

static void make_batches(Context *context, Loading *loading, JobList jobs, int threads) {
    qsort((void *)jobs.items, (size_t)jobs.count, sizeof *jobs.items, compare_texts);
    int64_t total = 0, before = 0;
    for (int i = 0; i < jobs.count; i++) total += added_bytes(jobs, i);
    int64_t count = (total / MOST_BATCH_BYTES / threads + 1) * threads;
    if (count > total / LEAST_BATCH_BYTES) count = total / LEAST_BATCH_BYTES;
    for (int i = 0, present = -1; i < jobs.count; i++) {
        int64_t bytes = added_bytes(jobs, i);
        int number = (int)((before + bytes / 2) * count / total);
        if (number != present) PUSH(context, loading->batches, (Batch){loading});
        PUSH(context, loading->batches.items[loading->batches.count - 1].jobs, jobs.items[i]);
        present = number;
        before += bytes;
    }
}

static void compile_jobs(Context *context, Loading *loading, JobList jobs) {
    int threads = loading->loader.device ? 1 : threads_for(INT64_MAX, jobs.count);
    loading->batches.count = 0;
    loading->next_batch = 0;
    loading->compiled = 0;
    loading->missing = jobs.count;
    if (loading->loader.device) {
        EACH(job, jobs) PUSH(context, loading->batches, (Batch){loading, {job, 1}});
    } else {
        make_batches(context, loading, jobs, threads);
    }
    if (threads > loading->batches.count) threads = loading->batches.count;
    report_progress("compiling kernels", 0, loading->missing);
    parallel_for(&(Launch){work, NULL, threads, 1, (char *)loading}, threads);
    int64_t bytes = 0;
    EACH(batch, loading->batches) {
        loading->may_retry = batch->error.status == OW_ERR_FILE || batch->files.lacks_library;
        if (batch->error.status != OW_OK)
            raise_error(context, batch->error.status, "%s", batch->error.message);
        bytes += batch->bytes;
    }
    make_room_after(context, (Cache){loading->view.folder, loading->loader.settings->cache_limit},
                    jobs.items[0]->entry.name, bytes);
}

/* ---- Looking in the cache ---- */

static void find_compiler(Context *context, Loading *loading) {
    const Settings *settings = loading->loader.settings;
    if (!loading->loader.device && !loading->toolchain)
        loading->toolchain = find_toolchain(context, settings->compiler, settings->target.isa);
    loading->view.compiler = loading->toolchain ? loading->toolchain->identity : 0;
}

/* An entry that does not load counts as missing. */
static JobList load_from_folder(Context *context, Loading *loading, const FolderSearch *search) {
    const Device *device = loading->loader.device;
    const Settings *settings = loading->loader.settings;
    loading->view = (CacheView){search->folder, device ? ow_device_name(device->kind) : "so",
                                .sizes = settings->cache_sizes};
    if (search->is_writable && !same_text(settings->compiler, DEFAULT_COMPILER)) {
        find_compiler(context, loading);
        loading->view.needs_compiler = loading->toolchain != NULL;
    }
    JobList jobs = pending_jobs(context, loading);
    EACH(job, jobs) {
        raise_unless_ok(context, check_interruption(context->error));
        if (find_entry(context, &loading->view, &(*job)->entry))
            load_job(context, loading, *job, &(ow_error){0});
    }
    return pending_jobs(context, loading);
}

static void load_jobs(Context *context, void *state) {
    Loading *loading = state;
    FolderSearch search = {context, loading->loader.settings->cache};
    loading->may_retry = false;
    JobList missing = pending_jobs(context, loading);
    while (missing.count && next_folder(&search)) {
        if (loading->only_fills && !search.is_writable && !*search.chosen) continue;
        missing = load_from_folder(context, loading, &search);
        if (loading->only_fills) break; /* the next folder is not the one that gets shipped */
    }
    if (!missing.count) return;
    find_compiler(context, loading);
    loading->lacks_compiler = !loading->loader.device && !loading->toolchain;
    /* A chosen folder that is refused may have the kernels, which the evaluator would not tell. */
    bool is_refused = !search.folder && *search.chosen && access(search.chosen, F_OK) == 0;
    if (loading->lacks_compiler && !is_refused) return;
    if (!search.is_writable) raise_lack_of_folder(&search);
    compile_jobs(context, loading, missing);
}

/* Returns the job of each step, or NULL. */
static Job **make_jobs(Context *context, Loading *loading, const Plan *plan,
                       LoadedKernel *kernels) {
    Loader loader = loading->loader;
    const char *target = loader.device ? loader.device->identity
                                       : describe_host(context, loader.settings->target.isa);
    Job **jobs = NEW_ARRAY(context, Job *, plan->steps.count);
    Table known = {0};
    for (int i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        if (!step->source || step->phase < loader.least) continue;
        const void **job =
            table_slot(context, &known, (const void *)&step->source, sizeof step->source);
        if (!*job) {
            Job first = {{format_text(context, "%s\n%s", target, step->source)},
                         step,
                         kernels ? &kernels[i] : NULL};
            *job = duplicate(context, &first, sizeof first);
            PUSH(context, loading->jobs, (Job *)*job);
        }
        jobs[i] = (Job *)*job;
    }
    return jobs;
}

bool load_steps(Context *context, const Plan *plan, Loader loader, LoadedKernel *kernels) {
    Loading loading = {loader, .only_fills = !kernels};
    Job **jobs = make_jobs(context, &loading, plan, kernels);
    ow_error error;
    for (int tries = 1; context_run(context->arena, &error, load_jobs, &loading) != OW_OK; tries++)
        if (!loading.may_retry || tries == MOST_TRIES)
            raise_error(context, error.status, "%s", error.message);
    for (int i = 0; kernels && i < plan->steps.count; i++) {
        if (loading.lacks_compiler)
            unload_kernel(&kernels[i]);
        else if (jobs[i])
            kernels[i].function = jobs[i]->kernel->function;
    }
    return !loading.lacks_compiler;
}

static void adopt_cache_sizes(Context *context, void *state) {
    Settings *settings = state;
    if (!*settings->cache && find_toolchain(context, settings->compiler, settings->target.isa))
        return;
    FolderSearch search = {context, settings->cache};
    CacheSizes sizes;
    while (next_folder(&search)) {
        if (!read_cache_sizes(search.folder, &sizes)) continue;
        set_cache_sizes(settings, sizes);
        return;
    }
}

ow_status read_compile_settings(Settings *settings, ow_error *error) {
    TRY(read_settings(settings, error));
    if (settings->evaluates) return OW_OK;
    Arena arena = {0};
    ow_status status = context_run(&arena, error, adopt_cache_sizes, settings);
    arena_free(&arena);
    return status;
}
