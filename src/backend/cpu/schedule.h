/* From a group to the loops of its kernels, by its access patterns alone. */
#ifndef OW_BACKEND_CPU_SCHEDULE_H
#define OW_BACKEND_CPU_SCHEDULE_H

#include "ir/loops.h"
#include "ir/target.h"

/* One kernel, or two for a reduction that is shared among threads. Those of
 * the phase ONCE, such as one that packs a factor, are for the `host`. Leaves guards. */
KernelList schedule_group(Program *program, const Group *group, const Target *target,
                          const Target *host);

#endif
