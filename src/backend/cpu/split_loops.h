/* Loops that leave out what a mask hides. */
#ifndef OW_BACKEND_CPU_SPLIT_LOOPS_H
#define OW_BACKEND_CPU_SPLIT_LOOPS_H

#include "backend/cpu/builder.h"
#include "ir/span.h"

/* Splits the kernel's loops at their masks, and orders its tasks so that threads get even work. */
const Kernel *split_at_masks(Ir *ir, const Kernel *scheduled);

/* What is left to do of the block where the condition does not hold; perhaps nothing. */
Block hidden_part(Ir *ir, Block block, const Expr *condition);

/* An index that has the i64 value, from 0 up to `most`, for the rest of the block. */
const Size *let_value(Ir *ir, Block *block, const char *name, const Expr *value, const Size *most);

#endif
