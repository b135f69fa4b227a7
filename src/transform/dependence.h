/* What stages read and write, and what that allows. */
#ifndef OW_TRANSFORM_DEPENDENCE_H
#define OW_TRANSFORM_DEPENDENCE_H

#include "ir/bounds.h"
#include "transform/fuse.h"

/* Fusion looks this far back for a partner, past what is independent. */
enum { MOST_SKIPPED = 8 };

typedef struct Access {
    const Expr *place;
    bool writes, is_conditional;
} Access;

typedef LIST(Access) AccessList;

void add_accesses(Ir *ir, const Stage *stage, AccessList *accesses);
AccessList level_accesses(Ir *ir, StageList level);
AccessList sweep_accesses(Ir *ir, SweepList sweeps);

static inline bool same_memory(Access left, Access right) {
    return memory_of(left.place->buffer) == memory_of(right.place->buffer);
}

/* Those to buffers that hold Winograd's tiles, or all the others. */
AccessList tile_accesses(Ir *ir, AccessList accesses, bool hold_tiles);
bool sweep_has_tiles(Ir *ir, const Sweep *sweep);
/* Whether one of its subscripts has several indices. */
bool has_window(const Expr *load);
/* Such a sweep fuses with no other. */
bool transposes_factor(const Sweep *sweep);

/* The first access of `later` to memory that `earlier` has too, or NULL. */
const Access *find_common(AccessList earlier, AccessList later);
/* Likewise, where one of the two writes it: they must then keep their order. */
const Access *find_conflict(AccessList earlier, AccessList later);

/* A written buffer that different values of `index` may meet in, or NULL. They cannot if all its
 * accesses have one subscript in one position, which tells them apart if the `fixed` stay. */
const Buffer *find_carrier(Ir *ir, AccessList accesses, const Size *index, SizeList fixed);

/* Whether the expression, which may be NULL, has the same value in every iteration of the loop. */
bool is_invariant(Ir *ir, const Expr *expr, const Stage *loop);

/* Pairs `own` indices of the later accesses with `wanted` ones of the earlier, where they subscript
 * the same dimension and have the same extent. Leaves guards. */
Renaming match_indices(Ir *ir, AccessList earlier, SizeList wanted, AccessList later, SizeList own);

/* Whether all dimensions that distributed loops gave the temporary have shared subscripts. */
bool shares_its_loops(const Expr *access, SizeList shared);

/* Whether each dimension of the target is either picked, or covered by one of the `indices` alone.
 */
bool spans_lines(Ir *ir, const Stage *stage, SizeList indices);
/* Whether it is a formula for all of its target. */
bool stage_covers(Ir *ir, const Stage *stage);

/* For estimates: a free extent counts twice, as its hint is small for an image. */
const Size *image_extent(Ir *ir, const Size *index);

/* Why the stage must be finished before any later one starts, or NULL. */
const char *stage_barrier(Ir *ir, const Stage *stage);
const char *sweep_barrier(Ir *ir, SweepList sweeps);

/* The index along which the sweep's largest operand lies in memory, or NULL. Operands with no
 * indices beyond the `shared` do not count. Leaves guards. */
const Size *fastest_index(Ir *ir, const Sweep *sweep, SizeList shared);
/* Whether the rows lie there in short pieces between each other's, as groups of channels do. */
bool has_interleaved_rows(Ir *ir, const Sweep *sweep, SizeList shared);

#endif
