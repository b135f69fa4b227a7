/* Loops that read at a distance from data. */
#ifndef OW_BACKEND_CPU_SHIFTS_H
#define OW_BACKEND_CPU_SHIFTS_H

#include "ir/loops.h"
#include "ir/target.h"

/* Gives the span in which such reads are in range a loop of its own, with plain vector loads. */
const Kernel *split_at_shifts(Ir *ir, const Kernel *scheduled, const Target *target);

#endif
