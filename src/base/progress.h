/* What long work tells a front door, and asks of it. The library itself prints nothing. */
#ifndef OW_BASE_PROGRESS_H
#define OW_BASE_PROGRESS_H

#include "base/status.h"

/* Either may be NULL, and both may be called from any thread. */
typedef struct Listener {
    void (*show)(const char *work, int done, int total); /* it is over when these are equal */
    bool (*wants_to_stop)(void); /* once true, it stays so until the work has failed */
} Listener;

/* Before any work starts. */
void listen_to_progress(Listener listener);
void report_progress(const char *work, int done, int total);
/* Fails with OW_ERR_FILE, like an interrupted read, as no caller tries another way after that. */
ow_status check_interruption(ow_error *error);

#endif
