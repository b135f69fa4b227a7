/* A product as one call of the device's library, and a map for whatever follows the sum. */
#include "backend/gpu/product.h"

static bool has_library(const Grid *grid) {
    const Gpu *gpu = grid->gpu;
    Context *context = grid->ir->context;
    bool is_found = gpu->dialect == OW_CUDA;
    if (gpu->find_library)
        raise_unless_ok(context, gpu->find_library(gpu->device, &is_found, context->error));
    return is_found;
}

static bool fits_int(Ir *ir, const Size *size) {
    return guard_at_most(ir, size, INT32_MAX);
}

/* NULL unless the bytes are whole elements. */
static const Size *in_elements(Ir *ir, const Size *bytes, ow_type type) {
    const Size *element = size_constant(ir, type_size(type));
    return is_multiple(ir, bytes, element) ? size_div(ir, bytes, element) : NULL;
}

/* In elements. NULL unless the dimensions go forwards in equal steps. */
static const Size *axis_stride(Ir *ir, const Expr *access, SizeList dims) {
    for (int d = 1; d < dims.count; d++)
        if (!walks_as_one(ir, access, dims.items[d - 1], dims.items[d])) return NULL;
    const Size *bytes = stride_of(ir, access, dims.items[dims.count - 1]);
    return guard_at_least(ir, bytes, 1) ? in_elements(ir, bytes, access->type) : NULL;
}

static bool is_addressable(Ir *ir, const Expr *access) {
    if (access->kind != EXPR_READ || !size_is_affine(ir, read_offset(access))) return false;
    const Buffer *buffer = access->buffer;
    return buffer->kind == BUFFER_TEMPORARY ||
           (!buffer->is_value && buffer->alignment >= type_size(access->type));
}

/* It may move with the plan's loops. NULL unless it is whole elements in each iteration. */
static const Size *first_offset(Ir *ir, const Expr *access, SizeList dims) {
    const Size *offset = read_offset(access);
    EACH(dim, dims) offset = size_substitute(ir, offset, *dim, size_constant(ir, 0));
    SizeParts parts = size_parts(ir, offset);
    EACH(part, parts)
        if (!in_elements(ir, part->coefficient, access->type)) return NULL;
    return offset;
}

/* The access as matrices whose columns run along `down`. False if the library cannot read it so. */
static bool describe_matrix(Ir *ir, const Expr *access, SizeList down, SizeList across,
                            SizeList batches, LibraryMatrix *matrix) {
    if (!is_addressable(ir, access)) return false;
    SizeList axes[] = {down, across};
    const Size *strides[] = {axis_stride(ir, access, down), axis_stride(ir, access, across)};
    if (!strides[0] || !strides[1]) return false;
    int along = !guard_equals(ir, strides[0], 1);
    const Size *pitch = strides[!along];
    if (!guard_equals(ir, strides[along], 1) || !fits_int(ir, pitch) ||
        !guard_holds(ir, count_points(ir, axes[along]), IS_AT_MOST, pitch))
        return false;
    const Size *stride = batches.count ? axis_stride(ir, access, batches)
                                       : size_mul(ir, pitch, count_points(ir, axes[!along]));
    SizeList dims = list_join(ir->context, list_join(ir->context, down, across), batches);
    *matrix = (LibraryMatrix){access->buffer, along, first_offset(ir, access, dims), pitch, stride};
    return stride && matrix->start;
}

/* The library's matrices are column-major, so it computes the transpose: columns come first. */
static bool describe_factors(const Nest *nest, const Matrices *matrices, LibraryProduct *call) {
    Ir *ir = nest->ir;
    SizeList rows = matrices->sides[ROWS], columns = matrices->sides[COLUMNS];
    SizeList axes[PRODUCT_EXTENTS] = {columns, rows, matrices->steps, matrices->batches};
    for (int i = 0; i < PRODUCT_EXTENTS; i++) {
        call->extents[i] = count_points(ir, axes[i]);
        if (!fits_int(ir, call->extents[i])) return false;
    }
    return describe_matrix(ir, nest_factor(nest, matrices->factors[COLUMNS]), columns,
                           matrices->steps, matrices->batches, &call->matrices[0]) &&
           describe_matrix(ir, nest_factor(nest, matrices->factors[ROWS]), matrices->steps, rows,
                           matrices->batches, &call->matrices[1]);
}

static bool describe_result(Ir *ir, const Expr *place, const Matrices *matrices,
                            LibraryProduct *call) {
    LibraryMatrix *result = &call->matrices[2];
    return describe_matrix(ir, place, matrices->sides[COLUMNS], matrices->sides[ROWS],
                           matrices->batches, result) &&
           !result->is_transposed;
}

static bool only_stores_sum(const Nest *nest) {
    const Stage *stage = nest->outer.items[0];
    return nest->outer.count == 1 && !stage->condition &&
           stage->value == nest->inner.items[0]->target;
}

/* Makes a temporary the call's result, and returns the map that finishes the work from there. */
static Nest finish_from_temporary(Program *program, const Nest *nest, const Matrices *matrices,
                                  LibraryProduct *call) {
    Ir *ir = nest->ir;
    const Expr *sum = nest->inner.items[0]->target;
    SizeList sides = list_join(ir->context, matrices->sides[ROWS], matrices->sides[COLUMNS]);
    SizeList dims = list_join(ir->context, matrices->batches, sides);
    const Expr *place = temporary_stage(program, "product", dims, sum).target;
    program->buffers.items[place->buffer->slot]->phase = stage_buffer(nest->outer.items[0])->phase;
    call->matrices[2] = (LibraryMatrix){place->buffer, false, size_constant(ir, 0),
                                        call->extents[0], count_points(ir, sides)};
    Nest map = {ir, nest_kept(nest), nest->kept, .outer = nest->outer};
    nest_replace(&map, sum, expr_read(ir, place->buffer, load_offset(ir, place), NULL));
    normalize_nest(&map);
    return map;
}

static const Kernel *schedule_finish(Grid *grid, Nest map, ow_type type) {
    Ir *ir = grid->ir;
    const Size *points = count_points(ir, map.dims);
    Kernel model = {.phase = grid->kernel->phase,
                    .group = grid->kernel->group,
                    .operations = points,
                    .traffic = size_scale(ir, points, 2 * (int64_t)type_size(type))};
    Grid own = start_grid(grid->program, grid->gpu, &model);
    schedule_gpu_map(&own, map);
    return finish_grid(&own);
}

bool schedule_library_product(Grid grid, Nest nest, const Matrices *matrices, KernelList *kernels) {
    Ir *ir = grid.ir;
    LibraryProduct *call = NEW(ir->context, LibraryProduct);
    if (grid.gpu->dialect != OW_CUDA || !describe_factors(&nest, matrices, call) ||
        !has_library(&grid))
        return false;
    grid.kernel->library = call;
    launch_blocks(&grid, size_constant(ir, 1), size_constant(ir, 1));
    PUSH(ir->context, *kernels, grid.kernel);
    if (only_stores_sum(&nest) && describe_result(ir, nest.outer.items[0]->target, matrices, call))
        return true;
    Nest map = finish_from_temporary(grid.program, &nest, matrices, call);
    PUSH(ir->context, *kernels, schedule_finish(&grid, map, nest_factor(&nest, 0)->type));
    return true;
}
