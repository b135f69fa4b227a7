/* A processor or a GPU, as the scheduler and the printer see it. */
#ifndef OW_IR_TARGET_H
#define OW_IR_TARGET_H

#include "opweld.h"

/* An instruction that adds to each i32 lane the products of the small integers in two words. */
typedef struct Dot {
    const char *primitive; /* NULL ends a list */
    ow_type left, right;
    int right_bits; /* it is exact for right factors of at most so many */
} Dot;

enum { FEATURE_WORDS = 5 };

typedef struct Isa {
    const char *name;
    const char *base; /* the set that it adds dot instructions to, or its own name */
    int vector_bytes, registers;
    const char *tables[16]; /* of primitives, the most particular first; NULL ends them */
    const char *flags[8];   /* for the C compiler; NULL ends them */
    const Dot *dots;        /* the fastest first */
    /* The bits that a processor must report. On x86: of XCR0, which tells the registers that the
     * system saves, and of CPUID 1's ECX, 7's EBX and ECX, and 7.1's EAX. On Arm: of AT_HWCAP. */
    unsigned features[FEATURE_WORDS];
} Isa;

enum { GPU_ALIGNMENT = 256 }; /* of temporaries, as cuBLAS likes its matrices */

typedef struct Gpu {
    ow_device dialect; /* OW_CUDA or OW_OPENCL */
    int most_threads;  /* in a block */
    int shared_bytes;  /* of a block */
    int argument_bytes;
    bool has_f64;
    char name[128];
    /* Whether `device` has a library for products. It is large, so only a product asks. With no
     * device, CUDA is taken to have one. */
    ow_status (*find_library)(void *device, bool *is_found, ow_error *error);
    void *device;
    int capability; /* of CUDA, such as 90 for 9.0 */
} Gpu;

typedef struct Target {
    const Isa *isa;
    Gpu gpu; /* its dialect is OW_CPU if there is none */
    bool fuses;
    int64_t first_cache_bytes, second_cache_bytes; /* of one core */
    int64_t cache_bytes; /* work that moves more than this does not stay in the cache */
    /* What one more kernel in each iteration of a loop costs, with its threads' start and end, as
     * the operations on elements that one thread, or one block of a GPU, would do meanwhile. */
    int64_t launch_cost;
} Target;

static inline bool is_gpu(const Target *target) {
    return target->gpu.dialect != OW_CPU;
}

#endif
