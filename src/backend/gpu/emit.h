/* Kernels as CUDA or OpenCL C, with no header. Step says what they take. */
#ifndef OW_BACKEND_GPU_EMIT_H
#define OW_BACKEND_GPU_EMIT_H

#include "backend/nest/primitives.h"
#include "ir/loops.h"
#include "ir/plan.h"
#include "ir/target.h"

typedef struct GpuArguments {
    IntList buffers, values; /* slots */
    SizeList sizes;
    bool is_indirect;
} GpuArguments;

GpuArguments emit_gpu_kernel(Ir *ir, Text *text, const Kernel *kernel, const Gpu *gpu, int number);
const char *emit_gpu_file(Context *context, const char *functions, const Gpu *gpu);

#endif
