/* Scalar replacement in loops that take one element at a time. */
#ifndef OW_BACKEND_CPU_CARRY_H
#define OW_BACKEND_CPU_CARRY_H

#include "ir/loops.h"

/* Keeps in a register what one iteration stores and the next one reads. */
const Kernel *carry_in_registers(Ir *ir, const Kernel *scheduled);

#endif
