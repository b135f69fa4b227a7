#include "runtime/threads.h"

#include "base/memory.h"
#include "base/status.h"

#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>

enum { BYTES_PER_THREAD = 64 << 10, MOST_THREADS = 1024 };
enum { PIECES = 16, OWN_PIECES = 12, BYTES_WORTH_HELP = 1 << 20 }; /* of each thread's share */
enum { MOST_HELPERS = 64 }; /* each looks at all the shares */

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

static int64_t first_task(const Launch *launch, int64_t piece, int64_t pieces) {
    int64_t grains = launch->task_count / launch->grain;
    return (grains / pieces * piece + grains % pieces * piece / pieces) * launch->grain;
}

static void run_pieces(const Launch *launch, int owner, int first, int count) {
    int64_t pieces = (int64_t)omp_get_num_threads() * PIECES, piece = owner * PIECES + first;
    int64_t begin = first_task(launch, piece, pieces),
            end = first_task(launch, piece + count, pieces);
    char *scratch =
        launch->scratch ? launch->scratch + omp_get_thread_num() * launch->scratch_bytes : NULL;
    if (begin < end) launch->function(launch->arguments, begin, end, scratch);
}

typedef struct Share {
    _Alignas(CACHE_LINE) atomic_int next_piece;
} Share;

/* Cores differ in speed, most of all when a neighbour has their other hardware thread. So the last
 * pieces of a share go to whoever is free. The rest is one run, which keeps its data in one cache.
 */
static void run_and_help(const Launch *launch, Share *shares) {
    int own = omp_get_thread_num(), threads = omp_get_num_threads();
    run_pieces(launch, own, 0, OWN_PIECES);
    for (int i = 0; i < threads; i++) {
        int owner = (own + i) % threads;
        for (int piece; (piece = shares[owner].next_piece++) < PIECES;)
            run_pieces(launch, owner, piece, 1);
    }
}

static void run_balanced(const Launch *launch, int threads) {
    Share shares[MOST_HELPERS];
    for (int i = 0; i < threads; i++) atomic_init(&shares[i].next_piece, OWN_PIECES);
#pragma omp parallel num_threads(threads)
    run_and_help(launch, shares);
}

void parallel_for(const Launch *launch, int threads) {
    if (threads == 1) {
        launch->function(launch->arguments, 0, launch->task_count, launch->scratch);
    } else if (threads <= MOST_HELPERS && launch->work / threads >= BYTES_WORTH_HELP) {
        run_balanced(launch, threads);
    } else {
#pragma omp parallel num_threads(threads)
        run_pieces(launch, omp_get_thread_num(), 0, PIECES);
    }
}

/* In a child, libgomp would wait for workers that fork() did not copy. So they are dismissed
 * beforehand, and both processes start new ones when they need them. */
static void dismiss_workers(void) {
    omp_pause_resource_all(omp_pause_soft);
}

__attribute__((constructor)) static void dismiss_workers_before_fork(void) {
    pthread_atfork(dismiss_workers, NULL, NULL);
}
