/* Unroll-and-jam, for a matrix product that is written as loops. Its terms must be added in written
 * order, so it cannot take a product's schedule. But a few rows can share what they read of the
 * columns' factor, and a few iterations can share the load and the store of each result:
 *
 *     for k { c[i, j] += a[i, k] * b[k, j] }
 *  -> for k step 2 {
 *         c[i, j]     = c[i, j]     + a[i, k]     * b[k, j] + a[i, k + 1]     * b[k + 1, j]
 *         c[i + 1, j] = c[i + 1, j] + a[i + 1, k] * b[k, j] + a[i + 1, k + 1] * b[k + 1, j] }
 *
 * A task is a tile of results. It copies that factor into a local buffer, a block at a time. */
#include "backend/cpu/skewed.h"

enum { JAMMED_ROWS = 4, UNROLLED = 4, TILE_ROWS = 64, TILE_BYTES = 1024, BLOCK = 64 };

typedef struct Jammer {
    Builder *builder;
    Stage *store;
    const Size *row, *lane, *step; /* within a tile and a block */
} Jammer;

/* Replaces the index by one within a piece, and returns that. `pieces` goes through those. */
static const Size *cut(Nest *nest, const Size *whole, int length, const Size **pieces) {
    Ir *ir = nest->ir;
    const Size *extent = as_argument(ir, index_extent(whole)), *most = size_constant(ir, length);
    *pieces = size_index(ir, whole->name, as_argument(ir, size_ceil_div(ir, extent, most)));
    const Size *start = size_scale(ir, *pieces, length);
    const Size *own = size_index(ir, whole->name, size_min(ir, most, size_sub(ir, extent, start)));
    nest_substitute(nest, whole, size_add(ir, start, own));
    return own;
}

static void pack_factors(const Jammer *jammer, Block *block, Nest *nest, int lanes) {
    Ir *ir = nest->ir;
    ExprList reads = nest_reads(nest);
    EACH(read, reads) {
        if (expr_uses(*read, jammer->row) || !expr_uses(*read, jammer->lane) ||
            !expr_uses(*read, jammer->step))
            continue;
        const Buffer *local =
            add_local(jammer->builder, "factor", (*read)->type,
                      size_constant(ir, (int64_t)BLOCK * lanes * type_size((*read)->type)));
        const Expr *place =
            element_of(ir, local, size_add(ir, size_scale(ir, jammer->step, lanes), jammer->lane));
        add_local_store(jammer->builder, add_loop(jammer->builder, block, jammer->step, NULL),
                        jammer->lane, place, *read, 1);
        nest_replace(nest, *read, place);
    }
}

/* The loop over `count` iterations at a time, from `first` on. A row past the last repeats that. */
static void add_steps(const Jammer *jammer, Block *block, const Size *rows, const Size *first,
                      int count) {
    Ir *ir = jammer->builder->ir;
    const Size *left = size_sub(ir, index_extent(jammer->step), first);
    const Size *index =
        size_index(ir, jammer->step->name, size_div(ir, left, size_constant(ir, count)));
    const Stage *store = jammer->store;
    const Expr *value = store->target;
    for (int i = 0; i < count; i++) {
        const Size *step = size_add(ir, first, size_offset(ir, size_scale(ir, index, count), i));
        value = expr_replace(ir, expr_substitute(ir, store->value, jammer->step, step),
                             store->target, value);
    }
    StagePointers stores = {0};
    for (int i = 0; i < JAMMED_ROWS; i++) {
        const Size *row = size_atom(ir, SIZE_MINIMUM, size_offset(ir, rows, i),
                                    size_offset(ir, index_extent(jammer->row), -1));
        Stage own = {.target = expr_substitute(ir, store->target, jammer->row, row),
                     .value = expr_substitute(ir, value, jammer->row, row)};
        PUSH(ir->context, stores, duplicate(ir->context, &own, sizeof own));
    }
    add_vector_loop(jammer->builder, add_loop(jammer->builder, block, index, NULL), jammer->lane,
                    stores, 1);
}

const Kernel *schedule_jam(Ir *ir, const Kernel *model, const Jam *jam, const Target *target) {
    const Sweep *loop = model->group->sweeps.items;
    SizeList own = {(const Size *[]){jam->row, jam->lane}, 2, 0};
    Nest nest = nest_from_sweep(ir, loop->body.items, own);
    Builder builder = open_kernel(model, nest.outer, ir, target);
    builder.is_large = false; /* it reads a local buffer */
    builder.kernel->work = sweep_work(ir, model->group->sweeps);
    builder.kernel->schedule.layout = LAYOUT_JAMMED;
    narrow_comparisons(&nest);
    parameterize_extents(&nest, NULL);
    parameterize_strides(&nest);
    int lanes = TILE_BYTES / type_size(nest.outer.items[0]->target->type);
    note_tile(ir->context, builder.kernel, jam->row,
              size_min(ir, index_extent(jam->row), size_constant(ir, TILE_ROWS)));
    note_tile(ir->context, builder.kernel, jam->lane,
              size_min(ir, index_extent(jam->lane), size_constant(ir, lanes)));
    const Size *tiles[2], *blocks;
    Jammer jammer = {&builder, nest.outer.items[0]};
    jammer.lane = cut(&nest, jam->lane, lanes, &tiles[0]);
    jammer.row = cut(&nest, jam->row, TILE_ROWS, &tiles[1]);
    jammer.step = cut(&nest, loop->kept.items[0], BLOCK, &blocks);
    Block *block = add_tasks(&builder, list_join(ir->context, nest.dims, (SizeList){tiles, 2, 0}));
    block = add_loop(&builder, block, blocks, NULL);
    pack_factors(&jammer, block, &nest, lanes);
    const Size *rows = size_index(ir, jam->row->name, index_extent(jammer.row));
    block = add_loop(&builder, block, rows, size_constant(ir, JAMMED_ROWS));
    const Size *unrolled = size_div(ir, index_extent(jammer.step), size_constant(ir, UNROLLED));
    add_steps(&jammer, block, rows, size_constant(ir, 0), UNROLLED);
    add_steps(&jammer, block, rows, size_scale(ir, unrolled, UNROLLED), 1);
    return builder.kernel;
}
