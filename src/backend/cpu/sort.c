/* A sweep that sorts. A task is a row: it computes the keys a block at a time, and hands each block
 * to a primitive that keeps the smallest. The sweep's stores are then a map over those. So the keys
 * are fused with what they are made of, and selecting a few reads its input only once.
 *
 *                                           parallel (r) {
 *                                               for start step 1024 {
 *     y[r, k] = f(k-th of key(r, n))   ->           vector n { block[n] = key(r, start + n) }
 *                                                   sort block into kept }
 *                                               vector k { y[r, k] = f(kept[k]) } } */
#include "backend/cpu/builder.h"
#include "base/memory.h"

enum {
    BLOCK_KEYS = 1024,
    /* keep_smallest in primitives/sort.txt holds up to a block and so many times the wanted keys.
     * It also uses the line before them, and pads them. */
    ROOM_FACTOR = 8,
    PADDING_BYTES = 6 * CACHE_LINE,
    SORTING_COST = 64, /* of a key, as bytes moved */
    LONG_ROW = 1 << 18,
    MANY_ROWS = 64
};

/* The first of the keys that are kept. Every thread has scratch memory, whether it gets a task or
 * not, so a few long rows have a temporary instead. */
static const Expr *place_kept(Builder *builder, Program *program, SizeList rows, ow_type type,
                              const Size *room) {
    Ir *ir = builder->ir;
    const Size *bytes = round_up(
        ir, size_offset(ir, size_scale(ir, room, type_size(type)), PADDING_BYTES), CACHE_LINE);
    const Size *start = size_constant(ir, CACHE_LINE), *count = builder->kernel->task_count;
    if (likely_at_most(ir, room, LONG_ROW) || likely_at_least(ir, count, MANY_ROWS))
        return expr_read(ir, add_local(builder, "kept", type, size_alias(ir, bytes)), start, NULL);
    SizeList shape = {0};
    PUSH(ir->context, shape, count);
    PUSH(ir->context, shape, size_div(ir, bytes, size_constant(ir, type_size(type))));
    Buffer *kept = add_temporary(program, "kept", type, shape);
    kept->phase = builder->kernel->phase;
    replace_buffer(builder, NULL, kept, (StagePointers){0});
    start = size_add(ir, start, size_mul(ir, flat_position(ir, rows), size_alias(ir, bytes)));
    return expr_read(ir, kept, start, NULL);
}

static void add_blocks(Builder *builder, Block *task, const Expr *sort, const Expr *kept,
                       const Size *wanted) {
    Ir *ir = builder->ir;
    const Size *picked = sort->sizes.items[0], *step = size_constant(ir, BLOCK_KEYS);
    const Size *length = as_argument(ir, index_extent(picked));
    const Size *start = size_index(ir, "start", length);
    const Size *count = size_atom(ir, SIZE_MINIMUM, step, size_sub(ir, length, start));
    const Size *lane = size_index(ir, "key", count);
    const Buffer *block =
        add_local(builder, "block", sort->type, size_scale(ir, step, type_size(sort->type)));
    Block *body = add_loop(builder, task, start, step);
    Stage *fill = &(Stage){
        .target = element_of(ir, block, lane),
        .value = expr_substitute(ir, sort->operands[1], picked, size_add(ir, start, lane))};
    add_vector_loop(builder, body, lane, ONE(StagePointers, &fill), 2)->body.items[0]->runs_over =
        true;
    add_stmt(builder, body,
             (Stmt){STMT_SORT, .place = kept, .target = element_of(ir, block, size_constant(ir, 0)),
                    .from = start, .to = length, .size = count, .pitch = as_argument(ir, wanted)});
}

const Kernel *schedule_sort(Program *program, const Kernel *model, Nest nest,
                            const Target *target) {
    Ir *ir = nest.ir;
    const Expr *sort = find_sort(nest_nodes(&nest));
    const Size *length = index_extent(sort->sizes.items[0]);
    const Size *last = size_highest(ir, sort->operands[0]->sizes.items[0]);
    const Size *wanted = last ? size_offset(ir, last, 1) : length;
    const Size *room =
        size_min(ir, length, size_offset(ir, size_scale(ir, wanted, ROOM_FACTOR), BLOCK_KEYS));
    SizeList ranks = list_without(ir->context, nest.dims, sort->operands[1]->indices);
    const Size *row_count = count_points(ir, list_without(ir->context, nest.dims, ranks));
    const Size *keys = size_mul(ir, row_count, length);

    Kernel own = *model;
    own.traffic = size_add(ir, own.traffic, size_scale(ir, keys, sizeof(float)));
    own.operations = size_add(ir, own.operations, keys);
    Builder builder = start_kernel(&own, &nest, target);
    builder.kernel->work = size_add(ir, size_add(ir, builder.kernel->work, own.traffic),
                                    size_scale(ir, size_mul(ir, row_count, room), SORTING_COST));
    /* The processor's own prefetcher rests while a block is sorted. */
    builder.is_large = !likely_at_most(ir, own.traffic, target->second_cache_bytes);
    builder.kernel->schedule.layout = LAYOUT_ROWS;
    add_phrase(ir->context, &builder.kernel->schedule.choices, "sorts by a bitonic network");
    EACH(dim, nest.dims)
        note_tile(ir->context, builder.kernel, *dim,
                  list_contains(ranks, *dim) ? index_extent(*dim) : size_constant(ir, 1));

    parameterize_extents(&nest, NULL);
    parameterize_strides(&nest);
    sort = find_sort(nest_nodes(&nest));
    ranks = list_without(ir->context, nest.dims, sort->operands[1]->indices);
    SizeList rows = list_without(ir->context, nest.dims, ranks);
    Block *task = add_tasks(&builder, rows);
    const Expr *kept = place_kept(&builder, program, rows, sort->type, room);
    add_blocks(&builder, task, sort, kept, wanted);
    const Size *offset = size_scale(ir, sort->operands[0]->sizes.items[0], type_size(sort->type));
    nest_replace(&nest, sort,
                 expr_read(ir, kept->buffer, size_add(ir, read_offset(kept), offset), NULL));
    if (ranks.count)
        add_vector_loop(&builder, add_loops(&builder, task, list_slice(ranks, 0, ranks.count - 1)),
                        ranks.items[ranks.count - 1], nest.outer, 1);
    else
        add_stages(&builder, &add_stmt(&builder, task, (Stmt){STMT_POINT})->body, nest.outer);
    return builder.kernel;
}
