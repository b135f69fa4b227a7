/* The pieces that schedules are put together from. */
#ifndef OW_SCHEDULE_BUILDER_H
#define OW_SCHEDULE_BUILDER_H

#include "schedule/schedule.h"
#include "schedule/tiling.h"

typedef struct Builder {
    Ir *ir;
    const Target *target;
    Kernel *kernel;
    bool is_large; /* much of the data is not in the cache */
} Builder;

/* Starts a kernel for a nest that has not been tiled yet. */
Builder start_kernel(const Nest *nest, const Target *target);
/* The block that each task runs. */
Block *add_tasks(Builder *builder, SizeList indices);

Stmt *add_stmt(Builder *builder, Block *block, Stmt stmt);
/* Returns the loop's body; with no index, the block itself. */
Block *add_loop(Builder *builder, Block *block, const Size *index, const Size *step);
const Buffer *add_local(Builder *builder, BufferKind kind, const char *name, ow_type type,
                        int bytes);

/* The lanes at which the narrowest of the nodes fills a vector. With an index, only those count
 * that vary along it. */
int lanes_for(const Builder *builder, ExprList nodes, const Size *index);
/* A vector loop over `lane` around a store or an accumulation. Each step takes at least `unroll`
 * registers of the value. */
Stmt *add_vector_loop(Builder *builder, Block *block, const Size *lane, Stmt inner, int unroll);

/* staging.c: at the start of a tile, puts what is cheaper to read from a local buffer there, and
 * returns `value` reading it. */
const Expr *stage_tile(Builder *builder, Block *block, const Tiling *tiling, const Expr *value);

/* In the loop over a tile's rows, fetches a share of what the transposes in `tile` will read for
 * the next task. Otherwise reading and writing would take turns, each at its own full speed. */
void prefetch_next_tile(Builder *builder, Block *row_body, const Tiling *tiling, Block tile);

/* map.c, reduce.c */
const Kernel *schedule_map(Nest nest, const Target *target);
KernelList schedule_reduction(Program *program, Nest nest, const Target *target);

#endif
