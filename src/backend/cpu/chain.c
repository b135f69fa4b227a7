/* The schedule of a chain of stencils: see transform/chains.c. A task is a band of rows, and a
 * thread takes its bands in runs, so it fills the rings only once for each run.
 *
 *     for t in first - warm..end:                      a step
 *         for each sweep:
 *             for row in its rows of that step:        none in the steps that only fill the rings
 *                 vector loops along the row */
#include "backend/cpu/rows.h"
#include "backend/cpu/stencil.h"
#include "base/memory.h"
#include "transform/stencils.h"

enum { BAND_ROWS = 8 };

/* One sweep of the chain. */
typedef struct Link {
    const Chain *chain;
    const Size *row, *position;  /* they differ only where the chain wraps */
    SizeList slots, definitions; /* the rows of rings that it touches */
    Nest nest;
    Block *body; /* of the loop over its rows, once that is built */
} Link;

/* An index of its own for the ring's row keeps the access affine. */
static const Expr *in_ring(Ir *ir, const Expr *node, void *state) {
    Link *link = state;
    int64_t rows = node->buffer ? ring_rows(link->chain, node->buffer) : 0;
    if (!rows) return node;
    SizeList subscripts = list_join(ir->context, node->sizes, (SizeList){0});
    const Size **subscript = &subscripts.items[link->chain->depth];
    const Size *straight = unwrapped(ir, *subscript);
    const Size *slot = straight ? straight : *subscript;
    if (link->chain->wraps) slot = size_substitute(ir, slot, link->row, link->position);
    slot = size_atom(ir, SIZE_MOD, slot, size_constant(ir, rows));
    if (!list_contains(link->definitions, slot)) {
        PUSH(ir->context, link->definitions, slot);
        PUSH(ir->context, link->slots, size_index(ir, "slot", size_constant(ir, rows)));
    }
    *subscript = link->slots.items[list_position(link->definitions, slot)];
    return expr_load(ir, node->buffer, subscripts, node->inside);
}

static Link make_link(const Group *group, const Sweep *original, Ir *ir, NestMaker *make_nest) {
    const Size *row = chain_row(group->chain, original);
    Link link = {group->chain, row, size_index(ir, row->name, size_alias(ir, index_extent(row)))};
    Sweep sweep = sweep_copy(ir->context, original);
    exprs_rewrite(ir, stage_roots(ir->context, sweep_stages(ir->context, ONE(SweepList, &sweep))),
                  in_ring, &link);
    link.nest = make_nest(ir, &sweep, list_join(ir->context, group->shared, ONE(SizeList, &row)));
    return link;
}

/* An odd number of cache lines keeps the rows of a ring out of each other's sets. */
static void pad_rows(Ir *ir, Buffer *ring, int depth) {
    SizeList row = list_slice(ring->shape, depth + 1, ring->shape.count - depth - 1);
    const Size *bytes = size_scale(ir, size_product(ir, row), type_size(ring->type));
    ring->strides.items[depth] =
        size_offset(ir, round_up(ir, bytes, (int64_t)2 * CACHE_LINE), CACHE_LINE);
}

static void add_let(Builder *builder, Block *block, const Size *index, const Size *value) {
    add_stmt(builder, block, (Stmt){STMT_LET, .index = index, .size = value});
}

/* The size with arguments of the kernel in the place of its symbols. */
static const Size *with_arguments(Ir *ir, const Size *size) {
    if (!size_varies(size)) return as_argument(ir, size);
    Stage *holder = &(Stage){.value = expr_size(ir, OW_I64, size)};
    parameterize_strides(&(Nest){ir, .outer = ONE(StagePointers, &holder)});
    return holder->value->sizes.items[0];
}

static void add_link(Rows *rows, Block *block, Link *link, Pace pace, const Size *step,
                     const Size *first_step) {
    Builder *builder = rows->builder;
    Ir *ir = builder->ir;
    const Size *extent = index_extent(link->position);
    const Size *end = size_offset(ir, size_scale(ir, step, pace.rate), pace.high + 1);
    const Size *first = size_max(ir, size_offset(ir, end, -pace.rate),
                                 size_offset(ir, size_scale(ir, first_step, pace.rate), pace.low));
    if (!link->chain->wraps) {
        first = size_max(ir, first, size_constant(ir, 0));
        end = size_min(ir, end, extent);
    }
    block = &add_stmt(builder, block,
                      (Stmt){STMT_LOOP, .index = link->position, .first = first, .end = end,
                             .size = size_constant(ir, 1)})
                 ->body;
    const Size *row = size_index(ir, link->row->name, extent);
    add_let(builder, block, row,
            link->chain->wraps ? size_atom(ir, SIZE_MOD, link->position, extent) : link->position);
    for (int i = 0; i < link->slots.count; i++) {
        const Size *position =
            size_substitute(ir, link->definitions.items[i]->left, link->row, row);
        add_let(builder, block, link->slots.items[i],
                size_atom(ir, SIZE_MOD, with_arguments(ir, position),
                          link->definitions.items[i]->right));
    }
    nest_substitute(&link->nest, link->row, row);
    link->row = row;
    link->body = block;
    parameterize_extents(&link->nest, NULL);
    parameterize_strides(&link->nest);
    rows->points = count_points(ir, link->nest.dims);
    add_sweep(rows, block, &link->nest, NULL);
}

/* Memory would be idle while a later sweep computes from the rings. So its vector loop prefetches
 * the rows that the `reader` starts on in the next step: of each operand, the one it reads last. */
static void prefetch_for(Builder *builder, const Link *reader, const Size *next_row, Stmt *loop) {
    Ir *ir = builder->ir;
    ExprList reads = nest_reads(&reader->nest);
    for (int i = 0; i < reads.count; i++) {
        const Expr *read = reads.items[i];
        bool is_wanted = read->buffer->kind < BUFFER_LOCAL && !expr_is_picked(read) &&
                         expr_uses(read, reader->row) && expr_uses_any(read, reader->nest.dims);
        for (int later = i + 1; later < reads.count; later++)
            is_wanted &= reads.items[later]->buffer != read->buffer;
        if (!is_wanted) continue;
        const Size *offset = size_substitute(ir, read_offset(read), reader->row, next_row);
        EACH(dim, reader->nest.dims)
            offset = size_substitute(ir, offset, *dim, size_constant(ir, 0));
        offset = size_add(ir, offset, size_scale(ir, loop->index, type_size(read->type)));
        add_stmt(builder, &loop->body,
                 (Stmt){STMT_PREFETCH, .place = expr_read(ir, read->buffer, offset, NULL)});
    }
}

static void add_prefetches(Builder *builder, const Link *links, int count, const Size *step) {
    Ir *ir = builder->ir;
    const Link *host = &links[0];
    for (int i = 1; i < count; i++)
        if (i == 1 || stages_cost(ir, links[i].nest.outer) > stages_cost(ir, host->nest.outer))
            host = &links[i];
    Stmt *loop = host->body->items[host->body->count - 1];
    Pace pace = links->chain->paces[0];
    for (int64_t row = 1; builder->is_large && loop->kind == STMT_VECTOR && row <= pace.rate; row++)
        prefetch_for(builder, links,
                     size_offset(ir, size_scale(ir, step, pace.rate), pace.high + row), loop);
}

const Kernel *schedule_chain(const Kernel *model, const Group *group, Ir *ir, const Target *target,
                             NestMaker *make_nest) {
    const Chain *chain = group->chain;
    EACH(ring, group->locals) pad_rows(ir, *ring, chain->depth);
    int count = group->sweeps.count;
    Link *links = NEW_ARRAY(ir->context, Link, count);
    Rows rows = {.all = {ir, list_join(ir->context, group->shared, (SizeList){0})}};
    int64_t warm = 0;
    for (int i = 0; i < count; i++) {
        links[i] = make_link(group, &group->sweeps.items[i], ir, make_nest);
        StagePointers stages = nest_stages(&links[i].nest);
        EACH(stage, stages) PUSH(ir->context, rows.all.inner, *stage);
        Pace pace = chain->paces[i];
        if (warm < (pace.high - pace.low) / pace.rate) warm = (pace.high - pace.low) / pace.rate;
    }
    Builder builder = start_kernel(model, &rows.all, target);
    builder.kernel->work = size_add(ir, model->traffic, model->operations);
    builder.kernel->schedule.layout = LAYOUT_CHAIN;
    rows.builder = &builder;
    EACH(ring, group->locals)
        reserve_local(
            &builder, *ring,
            size_mul(ir, (*ring)->strides.items[chain->depth], (*ring)->shape.items[chain->depth]));
    parameterize_extents(&rows.all, NULL);

    const Size *last = links[count - 1].row, *extent = index_extent(links[count - 1].position);
    const Size *height = size_constant(ir, BAND_ROWS + 2 * warm);
    const Size *band = size_index(ir, "band", size_alias(ir, size_ceil_div(ir, extent, height)));
    const Size *run = size_index(ir, "run", size_constant(ir, NO_LIMIT));
    note_tile(ir->context, builder.kernel, last, size_min(ir, height, extent));
    Block *block = add_tasks(&builder, list_join(ir->context, rows.all.dims, ONE(SizeList, &band)));
    builder.kernel->body.items[0]->index = run;
    const Size *first = size_mul(ir, band, height);
    const Size *end =
        size_atom(ir, SIZE_MINIMUM, size_add(ir, first, size_mul(ir, run, height)), extent);
    const Size *count_up = size_index(ir, "step", size_offset(ir, size_sub(ir, end, first), warm));
    const Size *step = size_offset(ir, size_add(ir, first, count_up), -warm);
    block = add_loop(&builder, block, count_up, NULL);
    for (int i = 0; i < count; i++) add_link(&rows, block, &links[i], chain->paces[i], step, first);
    add_prefetches(&builder, links, count, step);
    return builder.kernel;
}
