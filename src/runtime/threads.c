#include "runtime/threads.h"

#include "base/status.h"

#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>

enum { BYTES_PER_THREAD = 64 << 10, MOST_THREADS = 1024 };

static atomic_int chosen_count;

ow_status ow_set_num_threads(int count, ow_error *error) {
    if (count < 0 || count > MOST_THREADS)
        return fail(error, OW_ERR_ARGUMENT,
                    "cannot use %d threads; give 1 to %d, or 0 for the default", count,
                    MOST_THREADS);
    chosen_count = count;
    return OW_OK;
}

int ow_get_num_threads(void) {
    int count = chosen_count;
    if (!count) count = omp_get_max_threads();
    return count < MOST_THREADS ? count : MOST_THREADS;
}

int threads_for(int64_t work, int64_t task_count) {
    int64_t useful = work / BYTES_PER_THREAD < task_count ? work / BYTES_PER_THREAD : task_count;
    if (useful < 2) return 1;
    int available = ow_get_num_threads();
    return useful < available ? (int)useful : available;
}

static void run_share(const Launch *launch, int64_t thread, int64_t threads) {
    int64_t grains = launch->task_count / launch->grain;
    int64_t extra = grains % threads;
    int64_t begin = thread * (grains / threads) + (thread < extra ? thread : extra);
    int64_t end = begin + grains / threads + (thread < extra);
    char *scratch = launch->scratch ? launch->scratch + thread * launch->scratch_bytes : NULL;
    launch->function(launch->arguments, begin * launch->grain, end * launch->grain, scratch);
}

void parallel_for(const Launch *launch, int threads) {
    if (threads == 1) {
        launch->function(launch->arguments, 0, launch->task_count, launch->scratch);
        return;
    }
#pragma omp parallel num_threads(threads)
    run_share(launch, omp_get_thread_num(), omp_get_num_threads());
}

/* In a child, libgomp would wait for workers that fork() did not copy. So they are dismissed
 * beforehand, and both processes start new ones when they need them. */
static void dismiss_workers(void) {
    omp_pause_resource_all(omp_pause_soft);
}

__attribute__((constructor)) static void dismiss_workers_before_fork(void) {
    pthread_atfork(dismiss_workers, NULL, NULL);
}
