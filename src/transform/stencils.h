/* The passes that give an operator's stencils plain subscripts, and fuse chains of them. */
#ifndef OW_TRANSFORM_STENCILS_H
#define OW_TRANSFORM_STENCILS_H

#include "transform/dependence.h"

/* pieces.c: makes sizes of the positions that are computed from indices alone, as a reflection's
 * are, if they are proved to be in range. They then need no pick and no check. */
void resolve_picks(Ir *ir, StageList *stages);
/* pieces.c: a lower bound without indices, from each piece of the minima and maxima; or NULL. */
const Size *lowest_by_pieces(Ir *ir, const Size *size);

/* windows.c: stores an image with its border, where a large window or a convolution reads it. */
void pad_windows(Program *program);
/* windows.c: unrolls the taps of the windows that are no products. For a CPU. */
void unroll_windows(Program *program);

/* partial.c: joins the stores that each write a part of a tensor, as y[2 * i] and y[2 * i + 1] do.
 */
void join_partial_stores(Program *program);

/* ---- chains.c ---- */

/* In step t of a chain, a sweep computes the `rate` rows up to rate * t + high. If t is a task's
 * first step, the rows from rate * t + low on must have been computed. */
typedef struct Pace {
    int64_t rate, low, high;
} Pace;

/* A temporary of which only the latest rows are kept. */
typedef struct Ring {
    const Buffer *buffer;
    int64_t rows;
} Ring;

/* How the sweeps of a group roll down an image together. */
typedef struct Chain {
    int depth;  /* the dimension of the rows in all that it stores; those before it are shared */
    bool wraps; /* the row before the first is the last */
    Pace *paces;
    LIST(Ring) rings;
} Chain;

/* Joins neighbouring groups into chains, where that keeps a large image out of memory. */
GroupList chain_groups(const Program *program, GroupList groups, const Target *target);
/* The index of the sweep's rows. */
const Size *chain_row(const Chain *chain, const Sweep *sweep);
/* 0 if the buffer is no ring. */
int64_t ring_rows(const Chain *chain, const Buffer *buffer);
/* i + d, of the subscript (i + d) % N for an index i over N; else NULL. */
const Size *unwrapped(Ir *ir, const Size *subscript);

#endif
