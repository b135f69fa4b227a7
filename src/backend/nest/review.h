/* What `explain` can tell from finished kernels. */
#ifndef OW_BACKEND_NEST_REVIEW_H
#define OW_BACKEND_NEST_REVIEW_H

#include "ir/loops.h"
#include "ir/target.h"

/* Copies whose schedules also have their vectors, their streams, and all that is slow. */
KernelList review_kernels(Program *program, KernelList kernels, const Target *target);

#endif
