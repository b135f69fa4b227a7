/* A model runs as regions. A region is as much of it as can be planned from what is known when it
 * starts: the shapes of its operands, and any of their elements that it cares to read. Where a
 * computed value steers the model, the region stores what is still needed and calls another.
 *
 *     region 0(x):          count = sum(x != 0)        call region 1(x, count)
 *     region 1(x, count):   n = read count
 *         variant for n = 0:    return y[0]
 *         variant for n >= 1:   y[n] = positions       return y
 *
 * So a branch is a guard on a value that has been read, and each side is a variant. A loop is a
 * region that calls itself. Calls are always last, so they need no stack. */
#ifndef OW_COMPILE_REGION_H
#define OW_COMPILE_REGION_H

#include "compile/classes.h"
#include "compile/variants.h"
#include "runtime/profile.h"

typedef struct FreeSize {
    const char *name;
    bool is_batch; /* it leads a shape, and so is likely to be small */
} FreeSize;

typedef struct Trial Trial;

typedef struct Region {
    Variants variants;
    Family *family;
    LIST(FreeSize) sizes; /* its symbols, which are 0 or more */
    int operand_count;
    /* Makes the program, starting with start_trial(). The operands are its first buffers. */
    void (*lower)(Context *context, Trial *trial);
} Region;

/* ---- specialize.c ---- */

/* The call that a plan is wanted for. */
typedef struct Example {
    const int64_t *symbols;
    /* False if the operand has no such element, or if that is not known. */
    bool (*read)(Context *, struct Example *, const Reading *, Bits *element);
    const SizeClass *size_class; /* that the plan is to be tuned for; NULL for a general one */
    /* NULL, or called before `program` is dropped for another trial. */
    void (*note_trial)(Context *, struct Example *);
    const void *culprit; /* after a failure, as the region's trial left it */
    Program *program;    /* of the last trial, or NULL. After a failure it has the guards so far */
} Example;

/* One attempt at a plan, with some hints. */
struct Trial {
    Region *region;
    struct Hints *hints;
    Program *program;
    const Gpu *gpu;               /* NULL for the host */
    Table elements;               /* the size that each read has given */
    const void *culprit;          /* what is being lowered, for messages */
    int stage_count, most_stages; /* lowering counts them, and ends the region past the most */
};

/* Returns the region's symbols, or for those that are 0 in this trial, that constant. */
SizeList start_trial(Trial *trial, Program *program);
/* An element of an operand: a symbol or its negative, or a guarded constant. A float gives its
 * bits. */
const Size *read_element(Trial *trial, const Buffer *operand, int64_t offset);

typedef struct Specialized {
    Compiled compiled;
    int64_t *registers;   /* of the example */
    const int64_t *hints; /* of the region's symbols */
    bool is_for_class;    /* by specialize_for_class() */
} Specialized;

/* The most general plan that accepts the example. If there is none, the error is about the
 * example's own sizes. The targets are those of compile_program(). */
Specialized specialize(Context *context, Region *region, Example *example, const Target *target,
                       const Target *host);

/* The plan that a run would take: that one, `made`, or else the one for the example's class of
 * sizes. */
Specialized specialize_for_class(Context *context, Region *region, Example *example,
                                 Specialized made, const Target *target, const Target *host);

/* ---- region.c ---- */

/* Whether kernels at the location can take the tensor as it lies. */
bool suits_kernels(const ow_tensor *tensor, Location location);

/* For folding. 0 and NULL mean no limit. */
typedef struct Limits {
    int64_t *operations; /* that the evaluator may still take */
    int64_t bytes;       /* of any one tensor */
    int64_t calls;
} Limits;

typedef struct RegionRun {
    Location location;
    bool evaluates;   /* whatever the settings say */
    Profile *profile; /* or NULL */
    Limits limits;
    ow_error *error;
    const void *culprit; /* as in Example */
    /* If not NULL, it is called once, before the first plan that calls another region is compiled.
     * It refuses sizes that only a later region would. */
    ow_status (*look_ahead)(const void *state, ow_error *error);
    const void *state;
    /* NULL, or by output: NULL, or a tensor for the last region to store it in, if it fits. */
    const ow_tensor **targets;

    /* A run whose caches are too small sets this, and fails before it would write beyond them. */
    int64_t needed_capacity;
    int64_t *lengths; /* by output: gets that of one which is left in its cache */
} RegionRun;

/* Runs the region and those that it calls. The operands are row-major. Each is on the host, or at
 * the location with an address that WIDEST_ACCESS divides. The outputs are made at the location,
 * but one with no owner is its target, or the operand that it is carried to. After a failure there
 * are none. */
ow_status run_region(RegionRun *run, Region *region, const int64_t *symbols,
                     const ow_tensor *operands, ow_tensor *outputs);
/* Makes the variants that such a run would take, and runs nothing. It fails at the first that reads
 * an element, unless that is of an operand with data. Those are on the host. */
ow_status prepare_region(RegionRun *run, Region *region, const int64_t *symbols,
                         const ow_tensor *operands);

#endif
