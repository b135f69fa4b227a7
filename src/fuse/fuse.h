/* Which stages share a kernel, and which values need a place in memory. */
#ifndef OW_FUSE_FUSE_H
#define OW_FUSE_FUSE_H

#include "lang/lower.h"

/* Leaves each stage with at most one reduction, which it needs once at each point. The others
 * become stages of their own. */
void isolate_reductions(Program *program);

/* Makes each store safe to run in any order of its points: one that reads its own tensor elsewhere
 * than at the element being written goes by way of a temporary. */
void protect_old_values(Program *program);

/* Copies the inputs that an output would overwrite before they are read. */
void protect_inputs(Program *program, const Signature *signature);

#endif
