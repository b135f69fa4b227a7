/* From a group to the loops of its kernels on a GPU, by its access patterns alone.
 *
 * Every schedule distributes the points of a box over threads. A thread takes several at a time,
 * its thread tile, and the stages are unrolled over those. The kernel is then scalar code. Its
 * printer joins accesses that are neighbours, where their offsets show them to be aligned.
 *
 *     for i: y[i] = x[i] + 1      i = 4 * (256 * block + thread)
 *                                 y[i] = x[i] + 1; ... y[i + 3] = x[i + 3] + 1
 *
 * In a general plan a schedule is right at every size: its loops cover any extent, and the plan
 * computes the launch. Only the device's limits are guarded, such as 32-bit offsets. */
#ifndef OW_BACKEND_GPU_SCHEDULE_H
#define OW_BACKEND_GPU_SCHEDULE_H

#include "ir/loops.h"
#include "ir/target.h"

/* One kernel; or two, for a reduction that is shared among blocks, or for the library's product and
 * what follows it. Leaves guards. */
KernelList schedule_group_on_gpu(Program *program, const Group *group, const Gpu *gpu);

#endif
