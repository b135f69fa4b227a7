/* The executor takes the steps of a plan, on the host or on a device. It needs no compiler. */
#ifndef OW_RUNTIME_EXECUTOR_H
#define OW_RUNTIME_EXECUTOR_H

#include "base/tensor.h"
#include "ir/plan.h"
#include "runtime/location.h"
#include "runtime/threads.h"

typedef union Code {
    KernelFunction *on_host;
    DeviceKernel *on_device;
} Code;

/* A plan with its kernels loaded and its constants in place. */
typedef struct Executable {
    const Plan *plan;
    Device *device;          /* NULL for the host */
    Code *code;              /* by step */
    DeviceAddress *resident; /* by slot, of constants and prepared temporaries; or NULL */
    /* Not NULL for a model's, whose workspaces are kept under this name. Such a plan writes nothing
     * that is its caller's, so a device need not wait for a check before it goes on. */
    const void *region;
    uint64_t serial; /* no other has had it */
    size_t frame_bytes;
} Executable;

/* The state of one call. */
typedef struct Frame {
    const Executable *executable;
    int64_t *registers;
    char **buffers;       /* by slot. On a device, as an ow_tensor's `data`, or a number's bits */
    void **memories;      /* by slot, on a device: as an ow_tensor's `memory` */
    int64_t *arguments;   /* room for any one kernel's */
    ow_profile_row *rows; /* NULL, or one for each step, which adds its time and work to it */
    int64_t *budget;      /* NULL, or the operations that the evaluator may still take */
    bool must_finish; /* it writes its caller's tensors, which Ctrl-C would leave half changed */
    size_t capacity;
    int64_t small[512]; /* so that most calls allocate nothing */
} Frame;

size_t measure_frame(const Plan *plan, const Device *device);

/* A frame is started, given room for each plan that is tried, entered with the one that accepts the
 * call, and ended. */
static inline void start_frame(Frame *frame) {
    frame->executable = NULL;
    frame->registers = frame->small;
    frame->capacity = sizeof frame->small;
    frame->rows = NULL;
    frame->budget = NULL;
    frame->must_finish = false;
}

bool reserve_frame(Frame *frame, size_t bytes);
void enter_frame(Frame *frame, const Executable *executable);
void end_frame(Frame *frame);

static inline void set_address(Frame *frame, int slot, DeviceAddress address) {
    frame->buffers[slot] = pointer_at(NULL, address.offset);
    if (frame->executable->device) frame->memories[slot] = address.memory;
}

/* Returns the rank. */
static inline int result_shape_in(const Frame *frame, int slot, int64_t *shape) {
    IntList registers = frame->executable->plan->buffers.items[slot].shape;
    for (int d = 0; d < registers.count; d++) shape[d] = frame->registers[registers.items[d]];
    return registers.count;
}

/* Takes the steps of a call, but for a last one that calls or returns. The frame has the addresses
 * of the inputs and results. All memory is allocated before the first step. */
ow_status run_plan(Frame *frame, Location location, ow_error *error);

/* Takes the steps with these numbers, which are of the phase ONCE and so in no loop. The frame has
 * the addresses of the constants and of the prepared temporaries. */
ow_status run_preparation(Frame *frame, Location location, const IntList *steps, ow_error *error);

#endif
