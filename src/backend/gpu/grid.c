#include "backend/gpu/grid.h"

#include "ir/print.h"

Grid start_grid(Program *program, const Gpu *gpu, const Kernel *model) {
    Ir *ir = program->ir;
    if (gpu->most_threads < WARP)
        raise_error(ir->context, OW_ERR_DEVICE, "%s has blocks of only %d threads; %d are needed",
                    gpu->name, gpu->most_threads, WARP);
    Kernel *kernel = duplicate(ir->context, model, sizeof *model);
    kernel->grain = kernel->work = size_constant(ir, 1);
    kernel->scratch_bytes = size_constant(ir, 0);
    kernel->most_threads = block_threads(gpu);
    return (Grid){ir, program, gpu, kernel, size_constant(ir, MOST_BLOCKS)};
}

int block_threads(const Gpu *gpu) {
    int threads = BLOCK_THREADS;
    while (threads > gpu->most_threads) threads /= 2;
    return threads;
}

/* A free extent may be long whatever its hint is, and few blocks must not be left with all of it.
 */
const Size *count_chunks(Ir *ir, const Size *pieces, const Size *room) {
    if (proved_at_most(ir, pieces, 1) || likely_at_most(ir, room, 1)) return NULL;
    return size_max(ir, size_min(ir, pieces, room), size_constant(ir, 1));
}

void launch_blocks(Grid *grid, const Size *tasks, const Size *threads) {
    Ir *ir = grid->ir;
    Kernel *kernel = grid->kernel;
    make_room_for(grid, tasks);
    kernel->task_count = size_min(ir, tasks, grid->most_blocks);
    kernel->thread_count = threads;
    grid->blocks = count_parameter(grid, kernel->task_count);
    kernel->block = size_index(ir, "block", grid->blocks);
    kernel->thread = size_index(ir, "thread", count_parameter(grid, threads));
}

static void collect_nodes(Ir *ir, Block block, ExprList *nodes) {
    EACH(stmt, block) {
        expr_collect(ir, (*stmt)->value, nodes);
        expr_collect(ir, (*stmt)->condition, nodes);
        expr_collect(ir, (*stmt)->place, nodes);
        collect_nodes(ir, (*stmt)->body, nodes);
    }
}

const Kernel *finish_grid(Grid *grid) {
    Context *context = grid->ir->context;
    Kernel *kernel = grid->kernel;
    ExprList nodes = {0};
    collect_nodes(grid->ir, kernel->body, &nodes);
    EACH(node, nodes) {
        if ((*node)->type == OW_F64 && !grid->gpu->has_f64)
            raise_error(context, OW_ERR_TYPE, "%s does not have f64, which computing %s needs",
                        grid->gpu->name, kernel_title(context, kernel));
        const Buffer *buffer = (*node)->buffer;
        if (!buffer || buffer->kind >= BUFFER_LOCAL) continue;
        EACH(known, kernel->buffers)
            if (known->buffer == buffer) buffer = NULL;
        if (buffer) PUSH(context, kernel->buffers, (KernelBuffer){buffer});
    }
    return kernel;
}

const Size *reserve_shared(Grid *grid, const Size *bytes) {
    Ir *ir = grid->ir;
    const Size *unit = size_constant(ir, WIDEST_ACCESS);
    const Size *start = grid->kernel->scratch_bytes;
    grid->kernel->scratch_bytes = size_add(ir, start, round_up(ir, bytes, WIDEST_ACCESS));
    return size_mul(ir, unit, as_parameter(grid, size_div(ir, start, unit)));
}

Stmt *add_to(Grid *grid, Block *block, Stmt stmt) {
    Stmt *added = duplicate(grid->ir->context, &stmt, sizeof stmt);
    PUSH(grid->ir->context, *block, added);
    return added;
}

Block *add_range(Grid *grid, Block *block, const Size *index, const Size *from, const Size *step) {
    make_room_for(grid, index_extent(index));
    Stmt range = {STMT_RANGE, .index = index, .from = from, .size = step,
                  .to = count_parameter(grid, index_extent(index))};
    return &add_to(grid, block, range)->body;
}

Block *add_serial(Grid *grid, Block *block, SizeList dims) {
    EACH(dim, dims)
        block =
            add_range(grid, block, *dim, size_constant(grid->ir, 0), size_constant(grid->ir, 1));
    return block;
}

/* A new index that stands for `value`, or the value if that is as simple. */
static const Size *add_let(Grid *grid, Block *block, const Size *value, const Size *extent) {
    if (value->kind == SIZE_INDEX || size_is_constant(value)) return value;
    const Size *index = size_index(grid->ir, "", extent);
    return add_to(grid, block, (Stmt){STMT_LET, .index = index, .size = value})->index;
}

SizeList unflatten(Grid *grid, Block *block, const Size *number, SizeList extents) {
    Ir *ir = grid->ir;
    SizeList position = list_join(ir->context, (SizeList){0}, extents);
    /* A number may lie past the box, so nothing is claimed of a quotient's range. */
    const Size *unknown = size_alias(ir, size_constant(ir, INT64_MAX));
    for (int d = extents.count - 1; d > 0; d--) {
        const Size *extent = extents.items[d];
        const Size *quotient = add_let(grid, block, size_div(ir, number, extent), unknown);
        position.items[d] =
            add_let(grid, block, size_sub(ir, number, size_mul(ir, quotient, extent)), extent);
        number = quotient;
    }
    if (extents.count) position.items[0] = number;
    return position;
}
