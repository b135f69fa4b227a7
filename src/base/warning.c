#include "base/warning.h"

#include "base/lock.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static const char *_Atomic warning;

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
