/* A processor, as the scheduler and the printer see it. */
#ifndef OW_IR_TARGET_H
#define OW_IR_TARGET_H

#include <stdbool.h>
#include <stdint.h>

typedef struct Isa {
    const char *name;
    int vector_bytes;
    const char *tables[16]; /* of primitives, the most particular first; NULL ends them */
    const char *flags[8];   /* for the C compiler; NULL ends them */
} Isa;

typedef struct Target {
    const Isa *isa;
    bool fuses;
    int64_t first_cache_bytes, second_cache_bytes; /* of one core */
    int64_t cache_bytes; /* work that moves more than this does not stay in the cache */
} Target;

#endif
