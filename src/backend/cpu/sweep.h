/* One sweep over the tile of a group. */
#ifndef OW_BACKEND_CPU_SWEEP_H
#define OW_BACKEND_CPU_SWEEP_H

#include "backend/cpu/rows.h"

typedef struct Sweeper {
    Rows *rows;
    Builder *builder;
    Nest *nest;
    const Size *lane;
    const Size *around;     /* the index of the innermost loop around a map, or NULL */
    SizeList kept, reduced; /* the loops around and inside the accumulators, less the lane */
    bool is_short;          /* the lanes are */
    bool is_cut;            /* by a constraint on a reduced dimension */
} Sweeper;

int unroll_for(const Sweeper *sweeper, StagePointers stages);
/* Lets the loop's stores in `block` write whole vectors into local buffers that have the room. */
void let_locals_run_over(const Sweeper *sweeper, const Stmt *loop, Block block);
/* What every vector loop of a sweep gets. `innermost` is the block with its stages. */
void refine_loop(const Sweeper *sweeper, Stmt *loop, Block *innermost);

/* columns.c: a reduction with a result in each lane. */
void add_columns(Sweeper *sweeper, Block *block);

#endif
