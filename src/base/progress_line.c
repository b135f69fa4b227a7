#include "base/progress_line.h"

#include "base/clock.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

enum { MANY_PIECES = 8 };
static const double quiet_seconds = 0.3, seconds_between = 0.05;

static atomic_bool is_working;
static double next_time; /* this and the next are under the lock of stderr */
static bool is_shown;

void erase_progress_line(void) {
    if (!is_working) return;
    flockfile(stderr);
    if (is_shown) fputs("\r\033[K", stderr);
    is_working = is_shown = false;
    funlockfile(stderr);
}

/* Kernels are done in batches, so the second report may be seconds away. */
void show_progress_line(const char *work, int done, int total) {
    flockfile(stderr);
    double now = clock_seconds();
    if (!is_working) next_time = !done && total >= MANY_PIECES ? now : now + quiet_seconds;
    is_working = true;
    if (done == total) {
        erase_progress_line();
    } else if (now >= next_time) {
        next_time = now + seconds_between;
        is_shown = isatty(STDERR_FILENO);
        if (is_shown) fprintf(stderr, "\r%s: %d of %d\033[K", work, done, total);
    }
    funlockfile(stderr);
}
