/* The schedule of a whole group. A task is a tile of its shared indices, the innermost of which is
 * the row. It runs each sweep over the tile in turn. */
#ifndef OW_BACKEND_CPU_ROWS_H
#define OW_BACKEND_CPU_ROWS_H

#include "backend/cpu/builder.h"
#include "backend/nest/parts.h"

/* The kernels that pack the factors of a kernel's products, and what they are made from. */
typedef struct Packers {
    Program *program;
    const Kernel *model;
    const Target *host;
    KernelList kernels;
} Packers;

typedef struct Rows {
    Builder *builder;
    Nest all; /* every stage, over the shared dimensions */
    PartList parts;
    BufferList locals;
    bool has_chunks; /* the first shared dimension goes through chunks of a reduction */
    bool is_across;  /* vectors run along the row index: each lane has a row of its own */
    Axis row;
    const Size *points;     /* of the largest sweep, for each row */
    const Nest *prefetcher; /* the sweep that prefetches the next tile, or NULL */
    Packers *packers;
    bool has_column_sums; /* some part reduces the rows themselves: a task is a run of tiles */
    const Size *chunk;    /* the number of that run, unless there is only one */
} Rows;

/* The nests are normalised. */
void schedule_rows(Rows *rows);

/* Whether the group has loops, and its rows do not lie side by side in memory. */
bool walks_along_rows(const Rows *rows);

/* sweep.c. `around` is the index of the user's loop that the sweep stands in, or NULL. */
void add_sweep(Rows *rows, Block *block, Nest *nest, const Size *around);

/* sweep.c: adds the rows of a tile, which is `number` in its chunk, to the sums of columns. The
 * `task` stores them after its last tile. */
void add_column_sums(Rows *rows, Nest *nest, Block *task, Block *tile, const Size *number);

/* reduce.c: the kernel that combines the results of the model's chunks. */
const Kernel *schedule_combiner(const Kernel *model, Nest nest, const Target *target);

/* Makes the nest's accumulators have a result in each lane. */
void give_accumulators_lanes(Nest *nest, const Size *lane);

/* Whether a store is the only access to memory that is too large for the cache. */
bool is_worth_streaming(const Rows *rows, const Stage *store);

/* Adds prefetches of the next tile to the loop of the `prefetcher`. */
void prefetch_next_rows(const Rows *rows, Block *body);

/* transposed_rows.c: puts the narrow rows that lanes cross into local buffers. False if there are
 * none. */
bool add_transposes(Rows *rows);
void add_transpose_in(Rows *rows, Block *block, const Nest *copy);
void add_transpose_out(Rows *rows, Block *block, const Nest *copy);

enum { FEWEST_BAND_ROWS = 24 }; /* of a tile in a group with products */

/* Extents up to these are too short for vectors of their own. */
enum { SHORT_REDUCTION = 7, NARROW_ROW = 24, MOST_TRANSPOSED = 64 /* columns at a time */ };

#endif
