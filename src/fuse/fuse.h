/* Which stages share a kernel, and which values need a place in memory. */
#ifndef OW_FUSE_FUSE_H
#define OW_FUSE_FUSE_H

#include "lang/lower.h"

/* Leaves each stage with at most one reduction, which it needs once at each point. The others
 * become stages of their own. */
void isolate_reductions(Program *program);

/* Makes stages safe to run in any order of their points. An input that shares memory with an output
 * is copied first, and a formula that reads its own tensor elsewhere goes by way of a temporary.
 * Reading only the element being written needs neither. */
void resolve_hazards(Program *program, const Signature *signature);

#endif
