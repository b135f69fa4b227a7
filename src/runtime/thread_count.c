/* How many threads a call may use. */
#include "base/file.h"
#include "base/status.h"
#include "runtime/processor.h"
#include "runtime/threads.h"
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_int chosen_count, default_count; /* each 0 if there is none yet */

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

ow_status ow_set_num_threads(int count, ow_error *error) {
    if (count < 0 || count > MOST_THREADS)
        return fail(error, OW_ERR_ARGUMENT,
                    "cannot use %d threads; give 1 to %d, or 0 for the default", count,
                    MOST_THREADS);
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
    return useful < available ? useful : available;
}

/* ---- A container's quota ---- */

/* The number at `position` in a file of numbers. "max" and a missing file give 0. */
static int64_t read_number(const char *folder, const char *name, int position) {
    char path[PATH_MAX], *text;
    size_t length;
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path ||
        read_file(path, 64, &text, &length, NULL) != OW_OK)
        return 0;
    int64_t number = 0;
    for (char *rest = text; position-- >= 0;) number = strtoll(rest, &rest, 10);
    free(text);
    return number;
}

static int quota_of_group(const char *folder, bool is_version_2) {
    int64_t quota = read_number(folder, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    if (quota <= 0) return INT_MAX;
    int64_t period = is_version_2 ? read_number(folder, "cpu.max", 1)
                                  : read_number(folder, "cpu.cfs_period_us", 0);
    return period > 0 && quota / period < INT_MAX ? (int)((quota - 1) / period) + 1 : INT_MAX;
}

/* Each group above limits it too. A container may see its own group as the top, under a path that
 * only the host has; going up finds that as well. */
static int least_quota_above(const char *root, const char *group, bool is_version_2) {
    char folder[PATH_MAX];
    int top =
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s", root, is_version_2 ? "" : "/cpu");
    snprintf(folder + top, sizeof folder - (size_t)top, "%s", group);
    for (int least = INT_MAX;;) {
        int quota = quota_of_group(folder, is_version_2);
        if (quota < least) least = quota;
        char *slash = strrchr(folder + top, '/');
        if (!slash) return least;
        *slash = '\0';
    }
}

/* Lines are "4:cpu,cpuacct:/group" in version 1, and "0::/group" in version 2. */
int cpu_quota(const char *root) {
    char path[PATH_MAX], *text, *rest;
    size_t length;
    snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    if (read_file(path, 1 << 16, &text, &length, NULL) != OW_OK) return INT_MAX;
    int least = INT_MAX;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        for (const char *name; line && (name = strsep(&controllers, ","));) {
            if (*name && strcmp(name, "cpu") != 0) continue;
            int quota = least_quota_above(root, line, !*name);
            if (quota < least) least = quota;
        }
    }
    free(text);
    return least;
}
