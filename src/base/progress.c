#include "base/progress.h"

#include "base/lock.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static Listener chosen;
static const char *_Atomic warning;

void listen_to_progress(Listener listener) {
    chosen = listener;
}

void report_progress(const char *work, int done, int total) {
    if (chosen.show) chosen.show(work, done, total);
}

ow_status check_interruption(ow_error *error) {
    if (!chosen.wants_to_stop || !chosen.wants_to_stop()) return OW_OK;
    return fail(error, OW_ERR_UNSUPPORTED, "interrupted");
}

void leave_warning(const char *format, ...) {
    static char latest[512];
    char text[sizeof latest] = "";
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    lock_library();
    if (strcmp(text, latest) != 0) warning = memcpy(latest, text, sizeof text);
    unlock_library();
}

const char *ow_take_warning(void) {
    return warning ? atomic_exchange(&warning, NULL) : NULL;
}
