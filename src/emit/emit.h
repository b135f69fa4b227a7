/* Kernels as C text with vector extensions. It includes no header and builds with GCC or Clang.
 *
 *     void kernel_N(const long long *arguments, long long begin, long long end, char *scratch)
 *
 * runs the tasks from `begin` up to `end`. The arguments are the addresses of the kernel's buffers,
 * then the sizes that emit_kernel() lists.
 *
 * For a GPU they are CUDA or OpenCL C, with no header either; Step says what they take. */
#ifndef OW_EMIT_EMIT_H
#define OW_EMIT_EMIT_H

#include "base/text.h"
#include "ir/loops.h"
#include "ir/plan.h"
#include "ir/target.h"

/* Adds the function kernel_`number` to `text`, and returns the sizes that it takes. */
SizeList emit_kernel(Ir *ir, Text *text, const Kernel *kernel, const Isa *isa, int number);

/* A whole file: the types and primitives that `functions` uses, then `functions`. */
const char *emit_file(Context *context, const char *functions, const Isa *isa);

typedef struct GpuArguments {
    IntList buffers, values; /* slots */
    SizeList sizes;
    bool is_indirect;
} GpuArguments;

GpuArguments emit_gpu_kernel(Ir *ir, Text *text, const Kernel *kernel, const Gpu *gpu, int number);
const char *emit_gpu_file(Context *context, const char *functions, const Gpu *gpu);

/* The definitions that `functions` needs. NULL ends the names of the tables. */
const char *primitives_for(Context *context, const char *functions, const char *const *tables,
                           int vector_bytes);

#endif
