/* Running a call that has been bound. */
#ifndef OW_CALL_EXECUTE_H
#define OW_CALL_EXECUTE_H

#include "call/binding.h"
#include "compile/variants.h"
#include "runtime/owned.h"
#include "runtime/profile.h"

typedef struct Execution {
    Call *call;
    Variants *variants;
    Profile *profile;     /* or NULL */
    bool may_create;      /* the caller has room for new results */
    bool evaluates;       /* on the host, whatever the settings say */
    int64_t *budget;      /* as in Frame */
    Allocator *allocator; /* or NULL */
    bool *lacks_kernels;  /* or NULL; as in call_if_compiled() */
    Location location;
    Usage usage;                        /* on a device */
    ow_tensor created[OW_MAX_OPERANDS]; /* by result; the caller's to release, whatever happens */
} Execution;

/* open_frame() for the call. */
ow_status open_call(const Execution *execution, Purpose purpose, Frame *frame);

/* Runs at the location, where all operands must be, and creates the results there. */
ow_status execute(Execution *execution);

/* device_call.c: chooses the location, and moves operands there and back. `chosen` is the device
 * for a call that has only host tensors. */
ow_status execute_with_devices(Execution *execution, Device *chosen);

#endif
