/* The one place that starts threads. */
#ifndef OW_RUNTIME_THREADS_H
#define OW_RUNTIME_THREADS_H

#include "base/status.h"
#include "runtime/shares.h"

#include <sched.h>
#include <stdbool.h>

/* thread_count.c: those that the process may run on. False if they are not known. */
bool find_processors(cpu_set_t *processors);
/* thread_count.c: refuses a count that cannot be set. */
ow_status check_thread_count(int count, ow_error *error);
/* thread_count.c: sets the count for this thread's calls alone, or with 0 ends that. Returns the
 * one before. */
int exchange_thread_count(int count);
/* thread_count.c: how many threads to use on `work` bytes. */
int threads_for(int64_t work, int64_t task_count);

/* Runs the tasks on the caller, and on up to `threads` - 1 workers, as far as they come in time. */
void parallel_for(const Launch *launch, int threads);

#endif
