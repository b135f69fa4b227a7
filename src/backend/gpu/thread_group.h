/* Groups and reductions. A thread group takes each row, that is, each point of the shared
 * dimensions, through all sweeps. A block is several thread groups, and one may be one thread. */
#ifndef OW_BACKEND_GPU_THREAD_GROUP_H
#define OW_BACKEND_GPU_THREAD_GROUP_H

#include "backend/gpu/grid.h"
#include "transform/dependence.h"

typedef struct ThreadGroups {
    Grid *grid;
    Nest all; /* every stage, over the shared dimensions */
    PartList parts;
    BufferList locals;

    /* Neighbouring threads belong to neighbouring rows, not to one thread group. */
    bool is_across;
    bool has_rest;           /* see distribute_stages() */
    const Size *size, *rows; /* threads in a group, and groups in a block */
    SizeList near;           /* the dimensions that neighbouring points lie along */
    ThreadSet thread_set;
    const Size *slot;     /* the thread group's number in its block */
    Stmt combination;     /* all but its accumulator */
    AccessList unsettled; /* since the last barrier */
} ThreadGroups;

static inline bool is_alone(const ThreadGroups *groups) {
    return size_is(groups->size, 1);
}

/* Chooses the size of the groups, and the thread tile. Leaves guards. */
void lay_out_thread_groups(ThreadGroups *groups);
/* Into how many chunks, each for a thread group of its own, a lone reduction is best cut; or NULL.
 */
const Size *chunks_for(const ThreadGroups *groups);
/* If `has_chunks`, the first shared dimension goes through chunks. */
void schedule_thread_groups(ThreadGroups *groups, bool has_chunks);

/* sweeps.c: the statements for one row. */
void add_group_parts(ThreadGroups *groups, Block *block, PartList parts);

#endif
