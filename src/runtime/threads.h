/* The one place that starts threads. */
#ifndef OW_RUNTIME_THREADS_H
#define OW_RUNTIME_THREADS_H

#include <stdint.h>

typedef void KernelFunction(const int64_t *arguments, int64_t begin, int64_t end, char *scratch);

typedef struct Launch {
    KernelFunction *function;
    const int64_t *arguments;
    int64_t task_count, grain;
    char *scratch;
    int64_t scratch_bytes; /* for each thread */
    int64_t work;          /* in bytes */
} Launch;

/* How many threads pay for themselves on `work` bytes. */
int threads_for(int64_t work, int64_t task_count);

/* Shares the tasks out, in runs, among at most `threads` threads. A single one is the caller. */
void parallel_for(const Launch *launch, int threads);

#endif
