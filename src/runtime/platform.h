/* What the executor asks of the host or of a device. */
#ifndef OW_RUNTIME_PLATFORM_H
#define OW_RUNTIME_PLATFORM_H

#include "runtime/executor.h"
#include "runtime/pool.h"
#include "runtime/workspace.h"

typedef struct HostRun {
    Workspace *kept; /* or NULL */
    char *scratch;
    size_t scratch_bytes; /* for each thread */
    int threads;
} HostRun;

typedef struct DeviceRun {
    DeviceBlock *workspace;
    DeviceBlock *words;   /* of launches that have too many to pass */
    DeviceBlock *scratch; /* of the library for products */
    const Step *unread;   /* the first check whose outcome has not been read, or NULL */
    bool is_urgent;       /* one of those must be read before the next launch */
} DeviceRun;

/* One walk through a plan. */
typedef struct Run {
    Frame *frame;
    const Plan *plan;
    Location location;
    ow_error *error;
    Space space;
    DeviceAddress start; /* of that space */
    bool has_sizes;      /* it still holds what the steps of the phase EACH_SIZE make */
    const Step *loop;    /* the innermost around the present step, or NULL */
    bool ends_loop;      /* no point has voted for that to go on */
    union {              /* the platform's own, which its `open` starts */
        HostRun host;
        DeviceRun device;
    };
} Run;

typedef struct Platform {
    /* Finds memory for the space, and clears the outcomes. */
    ow_status (*open)(Run *run);
    /* A step that computes, a check, or the start of a loop. On a device it is only queued. */
    ow_status (*take)(Run *run, const Step *step);
    ow_status (*wait)(Run *run);
    /* Also after `open` has failed. Returns the status of the whole run. */
    ow_status (*close)(Run *run, ow_status status);
} Platform;

extern const Platform host_platform, device_platform;

ow_status report_outcome(const Failure *failure, Outcome outcome, ow_error *error);

/* The words of a frame that a launch on a device needs for its arguments. */
int device_argument_words(const Step *step);

#endif
