#include "interruption.h"

#include "base/progress.h"
#include "base/progress_line.h"

#include <time.h>

/* Taking the GIL may mean waiting for another thread. */
static const double seconds_between_checks = 0.1;

static _Thread_local struct Work {
    PyThreadState *thread; /* NULL outside long work */
    double next_check;
    PyObject *raised[3]; /* an exception that waits */
} work;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static bool wants_to_stop(void) {
    if (!work.thread || work.raised[0]) return work.raised[0];
    double time = now();
    if (work.next_check == 0) work.next_check = time + seconds_between_checks;
    if (time < work.next_check) return false;
    end_long_work();
    (void)PyErr_CheckSignals();
    PyErr_Fetch(&work.raised[0], &work.raised[1], &work.raised[2]);
    begin_long_work();
    work.next_check = time + seconds_between_checks;
    return work.raised[0];
}

void begin_long_work(void) {
    work.thread = PyEval_SaveThread();
    work.next_check = 0; /* a short call never reads the clock */
}

void end_long_work(void) {
    PyEval_RestoreThread(work.thread);
    work.thread = NULL;
}

bool was_interrupted(void) {
    erase_progress_line();
    if (!work.raised[0]) return false;
    PyErr_Restore(work.raised[0], work.raised[1], work.raised[2]);
    work.raised[0] = NULL;
    return true;
}

void watch_for_signals(void) {
    listen_to_progress((Listener){show_progress_line, wants_to_stop});
}
