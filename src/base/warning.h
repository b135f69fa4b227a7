/* The library prints nothing, so a warning waits for ow_take_warning(). */
#ifndef OW_BASE_WARNING_H
#define OW_BASE_WARNING_H

#include "base/status.h"

/* Nothing happens if the last one was the same. */
PRINTF_LIKE(1) void leave_warning(const char *format, ...);

#endif
