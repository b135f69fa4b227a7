#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>

void set_error(ow_error *error, ow_status status, const char *format, ...) {
    if (!error) return;
    va_list values;
    va_start(values, format);
    vsnprintf(error->message, sizeof error->message, format, values);
    va_end(values);
    error->status = status;
}
