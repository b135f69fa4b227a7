/* Groups of rows that also reduce down their columns. */
#ifndef OW_TRANSFORM_COLUMN_SUMS_H
#define OW_TRANSFORM_COLUMN_SUMS_H

#include "transform/dependence.h"

/* Joins a lone reduction down columns to the group of rows beside it. For an operator on a CPU. */
GroupList fuse_column_sums(const Program *program, GroupList groups, const Target *target);

/* Whether the sweep is such a reduction, in a group with these shared indices. */
static inline bool reduces_rows(const Sweep *sweep, SizeList shared) {
    EACH(index, shared)
        if (list_contains(sweep->reduced, *index)) return true;
    return false;
}

/* How many runs of rows then have sums of their own, so that they can be tasks. */
const Size *count_column_chunks(Ir *ir, const Sweep *sums, SizeList shared);

#endif
