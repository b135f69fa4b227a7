/* The plans that an operator has been compiled to. A call looks for one with its signature whose
 * guards hold, and compiles another if there is none. */
#ifndef OW_COMPILE_VARIANTS_H
#define OW_COMPILE_VARIANTS_H

#include "compile/kernels.h"
#include "compile/usage.h"
#include "runtime/location.h"
#include "runtime/settings.h"

#include <stdatomic.h>

typedef struct Purpose {
    Device *device; /* NULL for the host */
    bool is_survey; /* the variant has no steps, and only tells its usage */
    bool evaluates; /* whatever the settings say */
} Purpose;

typedef struct Variant {
    struct Variant *next;
    atomic_int users; /* calls under way, and the list */
    unsigned settings_version;
    Purpose purpose;
    Usage usage; /* of a survey */
    Arena arena;
    const Plan *plan;
    LoadedKernel *kernels; /* by step */
    size_t frame_bytes;
    Signature signature;
} Variant;

typedef struct Variants {
    Variant *first; /* the latest used */
} Variants;

/* The state of one call. */
typedef struct Frame {
    Variant *variant;
    int64_t *registers;
    int64_t *arguments;       /* room for any one kernel's */
    char **buffers;           /* by slot */
    DeviceAddress *addresses; /* on a device, for those two; a value's bits are its offset */
    double *seconds;          /* NULL, or room for the time that each step takes */
    int64_t *budget;          /* NULL, or the operations that the evaluator may still take */
    size_t capacity;
    int64_t small[512]; /* so that most calls allocate nothing */
} Frame;

/* Finds or compiles a variant, and computes its sizes. Close the frame, whatever this returns. */
ow_status open_frame(Frame *frame, Variants *variants, const Request *request, Purpose purpose,
                     ow_error *error);
void close_frame(Frame *frame);

/* For a plan that is no operator's. The variant starts with one user, and has the kernels of the
 * phases from `least` on. It is to be released, also after a failure. */
void adopt_plan(Context *context, const Plan *plan, const Settings *settings, Phase least,
                Variant **variant);
void release_variant(Variant *variant);
/* Sets `*fits` if the guards hold; then the frame uses the variant. Close it, whatever this
 * returns. */
ow_status open_frame_of(Frame *frame, Variant *variant, const int64_t *symbols, bool *fits,
                        ow_error *error);

void free_variants(Variants *variants);

/* run.c: the frame's buffers must have the operands' addresses. All memory is allocated before the
 * first step. */
ow_status run_plan(Frame *frame, ow_error *error);

/* Its parts, for a plan with several phases. Scratch follows a space in one block of memory. */
typedef struct Scratch {
    char *memory;
    size_t bytes; /* for each thread */
    int threads;
    void (*after_step)(Frame *frame, const Step *step); /* or NULL */
} Scratch;

static inline int64_t space_bytes(const Frame *frame, Space space) {
    return frame->registers[frame->variant->plan->space_bytes[space]];
}

Scratch measure_scratch(const Frame *frame);
size_t bytes_with_scratch(const Frame *frame, Space space, Scratch scratch);
void place_buffers(Frame *frame, Space space, char *memory);
ow_status run_phase(Frame *frame, Phase phase, const Scratch *scratch, ow_error *error);
ow_status report_outcome(const Failure *failure, Outcome outcome, ow_error *error);

/* run_device.c: likewise, with the frame's addresses. */
ow_status run_plan_at(Location site, Frame *frame, ow_error *error);
size_t device_frame_bytes(const Plan *plan);
/* The largest block that all the variant's kernels can run, a power of two. */
int most_threads_of(const Variant *variant);

#endif
