#include "base/progress.h"

static Listener chosen;

void listen_to_progress(Listener listener) {
    chosen = listener;
}

void report_progress(const char *work, int done, int total) {
    if (chosen.show) chosen.show(work, done, total);
}

ow_status check_interruption(ow_error *error) {
    if (!chosen.wants_to_stop || !chosen.wants_to_stop()) return OW_OK;
    return fail(error, OW_ERR_FILE, "interrupted");
}
