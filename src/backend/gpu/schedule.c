#include "backend/gpu/product.h"
#include "backend/gpu/thread_group.h"

static Nest prepare_nest(Ir *ir, const Sweep *sweep, SizeList shared) {
    Nest nest = nest_from_sweep(ir, sweep, shared);
    spare_divisions(&nest);
    normalize_nest(&nest);
    return nest;
}

static const Kernel *schedule_sweeps(Grid grid, const Group *group) {
    ThreadGroups groups = {
        &grid, {grid.ir, group->shared, group->shared.count}, .locals = group->locals};
    groups.parts = make_parts(grid.ir, group->sweeps, group->shared, &groups.all, prepare_nest);
    note_votes(grid.kernel, groups.parts);
    normalize_nest(&groups.all);
    lay_out_thread_groups(&groups);
    schedule_thread_groups(&groups, false);
    return finish_grid(&grid);
}

/* A reduction's rows are its results. */
static void set_rows(ThreadGroups *groups, Part *part, Nest nest) {
    *part = (Part){PART_SWEEP, {nest.ir, nest_reduced(&nest), 0, nest.inner, nest.outer}};
    groups->all = nest;
    groups->all.dims = nest_kept(&nest);
    groups->parts = ONE(PartList, part);
}

static void combine_chunks(const Grid *first, Nest second, KernelList *kernels) {
    Kernel combiner = combiner_model(first->kernel, &second);
    normalize_nest(&second);
    schedule_plain_nest(start_grid(first->program, first->gpu, &combiner), second, kernels);
}

void schedule_plain_nest(Grid grid, Nest nest, KernelList *kernels) {
    Ir *ir = grid.ir;
    if (!nest.inner.count) {
        schedule_gpu_map(&grid, nest);
        PUSH(ir->context, *kernels, finish_grid(&grid));
        return;
    }
    ThreadGroups groups = {&grid};
    Part part;
    set_rows(&groups, &part, nest);
    lay_out_thread_groups(&groups);
    const Size *chunks = grid.kernel->combines ? NULL : chunks_for(&groups);
    Nest second = chunks ? split_into_chunks(grid.program, &nest, size_alias(ir, chunks)) : nest;
    set_rows(&groups, &part, nest);
    schedule_thread_groups(&groups, chunks != NULL);
    PUSH(ir->context, *kernels, finish_grid(&grid));
    if (chunks) combine_chunks(&grid, second, kernels);
}

/* False if it is better left a reduction. */
static bool schedule_matrices(Grid grid, Nest nest, KernelList *kernels) {
    Ir *ir = grid.ir;
    Matrices matrices = find_matrices(&nest);
    if (!has_reuse(&nest, &matrices)) return false;
    bool suits_library = nest.inner.items[0]->value->kind != EXPR_PAIR && !has_rules(nest.dims);
    if (suits_library && schedule_library_product(grid, nest, &matrices, kernels)) return true;
    ProductTile tile;
    if (!choose_product_tile(&grid, &nest, &matrices, &tile)) return false;
    const Size *chunks = product_chunks(ir, &matrices, tile);
    Nest second =
        chunks ? split_into_chunks(grid.program, &nest, size_count_alias(ir, chunks)) : nest;
    schedule_product_tiles(&grid, nest, &matrices, tile, chunks ? nest.dims.items[0] : NULL);
    PUSH(ir->context, *kernels, finish_grid(&grid));
    if (chunks) combine_chunks(&grid, second, kernels);
    return true;
}

KernelList schedule_group_on_gpu(Program *program, const Group *group, const Gpu *gpu) {
    Ir *ir = program->ir;
    Kernel model = {.phase = sweep_phase(group->sweeps.items),
                    .group = group,
                    .traffic = group_traffic(ir, group),
                    .operations = group_operations(ir, group)};
    Grid grid = start_grid(program, gpu, &model);
    Group labelled = label_indices(program, group);
    const Sweep *first = labelled.sweeps.items;
    KernelList kernels = {0};
    if (labelled.sweeps.count > 1 || first->body.count) {
        PUSH(ir->context, kernels, schedule_sweeps(grid, &labelled));
        return kernels;
    }
    Nest nest = prepare_nest(ir, first, (SizeList){0});
    if (nest.product && schedule_matrices(grid, nest, &kernels)) return kernels;
    Stage *sum = nest.product ? nest.inner.items[0] : NULL;
    if (sum && sum->value->kind == EXPR_PAIR) {
        sum->value = term_value(sum->value);
        nest.product = NO_PRODUCT;
    }
    schedule_plain_nest(grid, nest, &kernels);
    return kernels;
}
