/* The plans that an operator, or a region of a model, has been compiled to. A call looks for one
 * with its signature whose guards hold, and compiles another if there is none. */
#ifndef OW_COMPILE_VARIANTS_H
#define OW_COMPILE_VARIANTS_H

#include "compile/constants.h"
#include "compile/kernels.h"
#include "compile/usage.h"

#include <stdatomic.h>

typedef struct Purpose {
    Device *device;   /* NULL for the host */
    bool is_survey;   /* the variant has no steps, and only tells its usage */
    bool evaluates;   /* whatever the settings say */
    bool is_optional; /* its caller has another way, such as the general variant for a class */
} Purpose;

typedef struct Variant {
    Executable executable; /* first, as frames point to it */
    struct Variant *next;
    atomic_int users; /* calls under way, and the list */
    unsigned settings_version;
    Purpose purpose;
    bool lacks_kernels; /* it is optional, and cannot be compiled here */
    Usage usage;        /* of a survey */
    Arena arena;
    LoadedKernel *kernels; /* by step */
    BundleList bundles;    /* that hold its constants */
    char signature[];
} Variant;

typedef struct Variants {
    Variant *first; /* the latest used */
} Variants;

/* What the regions of a model share. All zero is a new one. */
typedef struct Family {
    ConstantStore constants;
    atomic_int planner; /* the process in which a thread is making a plan, or 0 */
} Family;

/* A call, as the variants see it. */
typedef struct Lookup {
    Variants *variants;
    Purpose purpose;
    const void *signature;
    size_t signature_bytes;
    const int64_t *symbols;
    int symbol_count;
    /* Makes a plan for the call in the context's arena. With no target, it is for the evaluator. */
    const Plan *(*make_plan)(Context *, struct Lookup *, const Target *, Usage *);

    /* Only for a region: */
    Family *family;
    const char **operands;                                        /* as plan_refusal() takes them */
    ow_status (*download)(struct Lookup *, int slot, ow_error *); /* fills one that is NULL */
} Lookup;

/* Finds or compiles a variant, and computes its sizes. Close the frame, whatever this returns. */
ow_status open_frame(Frame *frame, Lookup *lookup, ow_error *error);
void close_frame(Frame *frame);

static inline const Variant *variant_of(const Frame *frame) {
    return (const Variant *)frame->executable;
}

/* The variant for a plan that is at hand, with the kernels of the phases from `least` on and its
 * constants prepared. `registers` are those of a call that it accepts. It is to be released, also
 * after a failure. */
void adopt_plan(Context *context, const Plan *plan, const int64_t *registers, Loader loader,
                Family *family, Variant **variant);
void release_variant(Variant *variant);

void free_variants(Variants *variants);

#endif
