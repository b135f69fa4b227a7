/* Stencils, and other maps whose subscripts are affine only piece by piece. */
#ifndef OW_BACKEND_CPU_STENCIL_H
#define OW_BACKEND_CPU_STENCIL_H

#include "backend/cpu/builder.h"
#include "backend/nest/parts.h"

/* periods.c: gives a normalised nest long lanes, along which its accesses have literal strides. A
 * nest that `is_alone` in its kernel can also have its channels interleaved by the map's schedule.
 */
void unroll_periods(Nest *nest, bool is_alone);

/* periods.c: finds `count` neighbouring elements, from `first` on, among the places. */
bool find_channels(Ir *ir, ExprList places, const Expr *first, int count, int *positions);
/* How many of the stores, from `first` on, fill the memory that its lanes walk over. That is 1 for
 * a dense one, and 0 if they leave gaps. */
int stored_channels(Ir *ir, StagePointers stages, const Expr *first, const Size *lane);

/* widths.c: for the values that a map stores. */
void narrow_integers(Nest *nest);
/* widths.c: an integer, cast to the type and computed in lanes as narrow as that allows. */
const Expr *in_narrow_lanes(Ir *ir, const Expr *node, ow_type type);

/* chain.c: for a group that is a chain, and has its indices labelled. */
const Kernel *schedule_chain(const Kernel *model, const Group *group, Ir *ir, const Target *target,
                             NestMaker *make_nest);

/* borders.c: splits the vector loops inside the statements of a finished kernel. */
void split_borders(Ir *ir, Block block);

#endif
