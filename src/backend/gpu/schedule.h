/* From a group to the loops of its kernels on a GPU, by its access patterns alone.
 *
 * Every schedule deals the points of a box out to threads, several neighbours to each, and writes
 * the stages out once for each point that a thread has in hand. The kernel is then scalar code.
 * Its printer joins accesses that are neighbours, where their offsets show them to be aligned. */
#ifndef OW_BACKEND_GPU_SCHEDULE_H
#define OW_BACKEND_GPU_SCHEDULE_H

#include "ir/loops.h"
#include "ir/target.h"

/* One kernel; or two, for a reduction that is shared among blocks, or for the library's product and
 * what follows it. Leaves guards. */
KernelList schedule_group_on_gpu(Program *program, const Group *group, const Gpu *gpu);

#endif
