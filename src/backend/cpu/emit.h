/* Kernels as C text with vector extensions. It includes no header and builds with GCC or Clang.
 *
 *     void kernel_N(const long long *arguments, long long begin, long long end, char *scratch)
 *
 * runs the tasks from `begin` up to `end`. The arguments are the addresses of the kernel's buffers,
 * then the sizes that emit_kernel() lists. */
#ifndef OW_BACKEND_CPU_EMIT_H
#define OW_BACKEND_CPU_EMIT_H

#include "backend/nest/primitives.h"
#include "ir/loops.h"
#include "ir/target.h"

/* Adds the function kernel_`number` to `text`, and returns the sizes that it takes. */
SizeList emit_kernel(Ir *ir, Text *text, const Kernel *kernel, const Isa *isa, int number);

/* A whole file: the types and primitives that `functions` uses, then `functions`. */
const char *emit_file(Context *context, const char *functions, const Isa *isa);

#endif
