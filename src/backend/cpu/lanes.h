/* A row in each lane, for loops that walk along their rows. */
#ifndef OW_BACKEND_CPU_LANES_H
#define OW_BACKEND_CPU_LANES_H

#include "backend/cpu/rows.h"

enum { ALL_SWEEPS = -1 };

/* Neighbouring elements of a tensor that belong to one row, and the local buffer that stands for
 * them. */
typedef struct Slice {
    const Expr *start; /* the load of its first element */
    Buffer *local;
    int loop; /* the position of the loop that has a new slice in each iteration, or ALL_SWEEPS */
    bool goes_back; /* the next iteration's slice lies before this one */
    bool is_loaded, is_stored;
} Slice;

typedef LIST(Slice) SliceList;

/* commoning.c: keeps what the loops read of their last results in local numbers. */
void keep_recent_results(Ir *ir, Group *group);

/* slices.c: makes the group's sweeps use local buffers in place of slices. If `lane` is among the
 * shared indices, only tensors that move with it count. */
SliceList take_slices(Ir *ir, Group *group, const Size *lane, const Target *target);

/* lanes.c: schedules the group whose nests are `rows`, unless it returns false. */
bool schedule_lanes(const Rows *rows, const Group *group, NestMaker *make_nest);

#endif
