#include "compile/gpu_step.h"

#include "backend/gpu/emit.h"

static Step multiply_step(Ir *ir, const LibraryProduct *call, SizeList *sizes) {
    Step step = {STEP_MULTIPLY};
    *sizes = (SizeList){0};
    for (int i = 0; i < PRODUCT_EXTENTS; i++) PUSH(ir->context, *sizes, call->extents[i]);
    for (int i = 0; i < PRODUCT_MATRICES; i++) {
        const LibraryMatrix *matrix = &call->matrices[i];
        const Size *own[MATRIX_SIZES] = {size_constant(ir, matrix->is_transposed), matrix->start,
                                         matrix->pitch, matrix->stride};
        *sizes = list_join(ir->context, *sizes, (SizeList){own, MATRIX_SIZES, 0});
        PUSH(ir->context, step.buffers, matrix->buffer->slot);
    }
    return step;
}

Step gpu_step(PlanBuilder *builder, const Kernel *kernel, const Gpu *gpu, SizeList *sizes) {
    Ir *ir = builder->ir;
    if (kernel->library) return multiply_step(ir, kernel->library, sizes);
    Text function = text_new(ir->context);
    GpuArguments arguments = emit_gpu_kernel(ir, &function, kernel, gpu, 0);
    *sizes = arguments.sizes;
    Step step = {STEP_LAUNCH,
                 plan_register(builder, size_constant(ir, 0)),
                 emit_gpu_file(ir->context, function.bytes, gpu),
                 arguments.buffers,
                 .values = arguments.values,
                 .is_indirect = arguments.is_indirect};
    step.threads = plan_register(builder, kernel->thread_count);
    step.shared_bytes = plan_register(builder, kernel->scratch_bytes);
    return step;
}
