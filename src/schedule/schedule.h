/* From a stage to the loops of its kernels, by its access patterns alone. */
#ifndef OW_SCHEDULE_SCHEDULE_H
#define OW_SCHEDULE_SCHEDULE_H

#include "ir/loops.h"
#include "ir/stages.h"
#include "ir/target.h"

typedef LIST(const Kernel *) KernelList;

/* Compares an index with an integer in lanes as narrow as the stage's result, or as its range
 * allows. Otherwise 64-bit comparisons would set the pace of a kernel that stores bytes. */
void narrow_comparisons(Ir *ir, Stage *stage);

/* One kernel, or two for a reduction that is shared among threads. Leaves guards. */
KernelList schedule_stage(Program *program, const Stage *stage, const Target *target);

#endif
