/* How many threads a call may use. */
#include "base/status.h"
#include "runtime/processor.h"
#include "runtime/threads.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_int chosen_count, default_count; /* each 0 if there is none yet */
static _Thread_local int own_count;            /* of the model that this thread runs, or 0 */

/* Under OMP_PROC_BIND, another library's OpenMP pins the main thread to one core. Its places still
 * tell what the process was given. */
static void add_openmp_places(cpu_set_t *processors) {
    int (*binds)(void), (*count_places)(void), (*count_in_place)(int);
    void (*list_place)(int, int *);
    *(void **)&binds = dlsym(RTLD_DEFAULT, "omp_get_proc_bind");
    *(void **)&count_places = dlsym(RTLD_DEFAULT, "omp_get_num_places");
    *(void **)&count_in_place = dlsym(RTLD_DEFAULT, "omp_get_place_num_procs");
    *(void **)&list_place = dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids");
    if (!binds || !count_places || !count_in_place || !list_place || !binds()) return;
    for (int place = 0, places = count_places(); place < places; place++) {
        int members[CPU_SETSIZE], count = count_in_place(place);
        if (count > CPU_SETSIZE) continue;
        list_place(place, members);
        while (count-- > 0) CPU_SET(members[count], processors);
    }
}

bool find_processors(cpu_set_t *processors) {
    if (sched_getaffinity(getpid(), sizeof *processors, processors) != 0) return false;
    add_openmp_places(processors);
    return true;
}

/* Launchers such as Dask, joblib and torchrun divide a machine by setting OMP_NUM_THREADS. */
static int find_default_count(void) {
    const char *asked = getenv("OMP_NUM_THREADS");
    long count = asked ? strtol(asked, NULL, 10) : 0;
    if (count < 1) {
        cpu_set_t allowed;
        int quota = cpu_quota("");
        count = find_processors(&allowed) ? CPU_COUNT(&allowed) : MOST_THREADS;
        if (quota < count) count = quota;
    }
    return count < MOST_THREADS ? (int)count : MOST_THREADS;
}

static void forget_default_count(void) {
    default_count = 0;
}

/* A child often pins itself to a few cores. */
__attribute__((constructor)) static void count_again_after_fork(void) {
    pthread_atfork(NULL, NULL, forget_default_count);
}

ow_status check_thread_count(int count, ow_error *error) {
    if (count >= 0 && count <= MOST_THREADS) return OW_OK;
    return fail(error, OW_ERR_ARGUMENT, "cannot use %d threads; give 1 to %d, or 0 for the default",
                count, MOST_THREADS);
}

int exchange_thread_count(int count) {
    int before = own_count;
    own_count = count;
    return before;
}

ow_status ow_set_num_threads(int count, ow_error *error) {
    TRY(check_thread_count(count, error));
    chosen_count = count;
    forget_default_count();
    return OW_OK;
}

int ow_get_num_threads(void) {
    int count = chosen_count;
    if (!count) default_count = count = find_default_count();
    return count;
}

int threads_for(int64_t work, int64_t task_count) {
    int useful = useful_threads(work, task_count);
    if (useful == 1) return 1;
    int available = default_count;
    if (chosen_count || !available) available = ow_get_num_threads();
    if (own_count) available = own_count;
    return useful < available ? useful : available;
}
