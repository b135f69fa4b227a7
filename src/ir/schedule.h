/* A schedule as a value: what was chosen for a kernel, apart from the loops that carry it out.
 * `explain` prints it, and tests/schedules holds it for the benchmarks.
 *
 * A scheduler records its choice before it builds any loop. What the finished loops show, such as
 * vectors and gathers, is read off them instead (backend/nest/review.c). */
#ifndef OW_IR_SCHEDULE_H
#define OW_IR_SCHEDULE_H

#include "base/text.h"
#include "ir/size.h"

/* How a kernel's points lie in its tasks and vectors. */
typedef enum LoopLayout {
    LAYOUT_MAP,
    LAYOUT_TRANSPOSED_MAP,  /* a read runs across the store, and goes through a local tile */
    LAYOUT_INTERLEAVED_MAP, /* narrow channels are computed apart */
    LAYOUT_ROWS,            /* vectors, or a GPU's threads, run along each row */
    LAYOUT_COLUMNS,         /* each of them has a row of its own */
    LAYOUT_TRANSPOSED_ROWS, /* likewise, after the rows have been transposed */
    LAYOUT_WHOLE,           /* no index is common to all its sweeps and free of dependences */
    LAYOUT_RESULTS,         /* a task for each result of a reduction, or for a chunk of one */
    LAYOUT_WAVEFRONT,       /* lanes and tasks lie on slanted lines of a nest */
    LAYOUT_TIME_TILES,      /* a task takes a strip of rows through many iterations */
    LAYOUT_CHAIN,           /* a task takes a band of rows through several stencils */
    LAYOUT_PRODUCT,
    LAYOUT_PACKING
} LoopLayout;

/* How much of a dimension a task takes at a time. */
typedef struct TileNote {
    const char *name;
    const Size *tile, *extent;
} TileNote;

/* When a product's right factor is copied into panels. */
typedef enum FactorPacking {
    PACKED_BY_BLOCKS,
    PACKED_BY_STEPS, /* a few at a time, for many panels abreast */
    PACKED_AHEAD,    /* by an earlier kernel of each call */
    PACKED_ONCE,
    PACKED_IN_SHARED_MEMORY
} FactorPacking;

/* The sums that a product keeps in registers. */
typedef struct RegisterTile {
    int rows, columns;
    const struct Expr *term, *right; /* what is summed, and the load in it that is packed */
    FactorPacking packing;
} RegisterTile;

typedef LIST(const char *) PhraseList;

typedef struct Schedule {
    LoopLayout layout;
    LIST(TileNote) tiles;
    LIST(RegisterTile) products;
    PhraseList choices; /* any others, such as "streams y" */
    PhraseList slow;    /* what is slow and why; only review_kernels() fills it */
} Schedule;

/* Unless the list has it already. */
PRINTF_LIKE(3) void add_phrase(Context *context, PhraseList *list, const char *format, ...);

/* On one line, without the tiles and what is slow. */
const char *describe_schedule(Context *context, const Schedule *schedule);

#endif
