/* Narrow rows across the lanes. A tile of them is transposed into a local buffer, where each column
 * is contiguous, and the results are transposed back. */
#include "backend/cpu/rows.h"
#include "base/text.h"

typedef struct Transposed {
    const Buffer *buffer, *local;
    const Size *start, *extent;
} Transposed;

typedef struct Transposer {
    Rows *rows;
    Ir *ir;
    PartList parts;
    LIST(Transposed) inputs;
    StagePointers copies;
} Transposer;

static const Size *column_of(const Part *part) {
    const Nest *nest = &part->nest;
    const Size *dim = nest->dims.count == 1 ? nest->dims.items[0] : NULL;
    return dim && !dim->rule && proved_at_most(nest->ir, index_extent(dim), NARROW_ROW) ? dim
                                                                                        : NULL;
}

static bool is_narrow_row(const Transposer *transposer, const Expr *place, const Size *column) {
    Ir *ir = transposer->ir;
    return place->kind == EXPR_READ && place->buffer->kind != BUFFER_LOCAL && !place->inside &&
           !expr_is_picked(place) && has_stride(ir, place, column, 1) &&
           crosses(ir, place, transposer->rows->row.dim);
}

static const Buffer *new_local(Transposer *transposer, const Expr *place) {
    Context *context = transposer->ir->context;
    Buffer *local = NEW(context, Buffer);
    *local =
        (Buffer){BUFFER_LOCAL, format_text(context, "%s#turned", place->buffer->name), place->type};
    PUSH(context, local->shape, size_constant(transposer->ir, NARROW_ROW));
    PUSH(context, transposer->rows->locals, local);
    return local;
}

static void add_copy(Transposer *transposer, PartKind kind, const Size *column, const Expr *target,
                     const Expr *value) {
    Context *context = transposer->ir->context;
    Stage *copy = duplicate(context, &(Stage){.target = target, .value = value}, sizeof *copy);
    Part part = {kind,
                 {transposer->ir, list_join(context, (SizeList){0}, ONE(SizeList, &column)), 1}};
    PUSH(context, part.nest.outer, copy);
    PUSH(context, transposer->parts, part);
    PUSH(context, transposer->copies, copy);
}

/* Sweeps that read the same rows share one copy. */
static const Buffer *transposed_input(Transposer *transposer, const Expr *read,
                                      const Size *column) {
    Ir *ir = transposer->ir;
    Transposed wanted = {read->buffer, NULL,
                         size_substitute(ir, read_offset(read), column, size_constant(ir, 0)),
                         index_extent(column)};
    EACH(input, transposer->inputs)
        if (input->buffer == wanted.buffer && input->start == wanted.start &&
            guard_holds(ir, input->extent, IS_EQUAL, wanted.extent))
            return input->local;
    wanted.local = new_local(transposer, read);
    add_copy(transposer, PART_TRANSPOSE_IN, column, element_of(ir, wanted.local, column), read);
    PUSH(ir->context, transposer->inputs, wanted);
    return wanted.local;
}

static void forget_inputs(Transposer *transposer, const Buffer *written) {
    EACH(input, transposer->inputs)
        if (input->buffer && memory_of(input->buffer) == written) input->buffer = NULL;
}

static void transpose_sweep(Transposer *transposer, Part *part) {
    Ir *ir = transposer->ir;
    const Size *column = column_of(part);
    ExprList reads = nest_reads(&part->nest);
    EACH(read, reads)
        if (column && is_narrow_row(transposer, *read, column))
            nest_replace(&part->nest, *read,
                         element_of(ir, transposed_input(transposer, *read, column), column));
    PUSH(ir->context, transposer->parts, *part);
    StagePointers stages = nest_stages(&part->nest);
    EACH(item, stages) {
        Stage *stage = *item;
        const Expr *place = stage->target;
        forget_inputs(transposer, stage_buffer(stage));
        if (!column || stage->condition || !is_narrow_row(transposer, place, column)) continue;
        stage->target = element_of(ir, new_local(transposer, place), column);
        add_copy(transposer, PART_TRANSPOSE_OUT, column, place, stage->target);
    }
}

bool add_transposes(Rows *rows) {
    Transposer transposer = {rows, rows->all.ir};
    const TileRule *rule = rows->row.dim->rule;
    if (rule && rule->least > MOST_STAGED) return false;
    EACH(part, rows->parts) transpose_sweep(&transposer, part);
    rows->parts = transposer.parts;
    rows->all.inner.capacity = 0;
    EACH(copy, transposer.copies) PUSH(transposer.ir->context, rows->all.inner, *copy);
    return transposer.copies.count > 0;
}

static Stmt transpose_of(Ir *ir, const Expr *from, const Size *line, const Size *along) {
    return (Stmt){STMT_TRANSPOSE,
                  .index = line,
                  .size = index_extent(along),
                  .place = expr_substitute(ir, from, along, size_constant(ir, 0)),
                  .lanes = PIECE_BYTES / type_size(from->type),
                  .is_short = true};
}

void add_transpose_in(Rows *rows, Block *block, const Nest *copy) {
    const Stage *stage = copy->outer.items[0];
    const Size *column = copy->dims.items[0];
    Stmt transpose = transpose_of(copy->ir, stage->value, rows->row.local, column);
    transpose.local = stage->target->buffer;
    transpose.pitch = stride_of(copy->ir, stage->target, column);
    add_stmt(rows->builder, block, transpose);
}

/* The rows come to lie side by side in a buffer, and from there go out as one if they can. */
void add_transpose_out(Rows *rows, Block *block, const Nest *copy) {
    Builder *builder = rows->builder;
    Ir *ir = copy->ir;
    const Stage *stage = copy->outer.items[0];
    const Expr *place = stage->target;
    const Size *row = rows->row.local;
    const Size *lane = copy->dims.items[0];
    const Size *length = index_extent(lane);
    int size = type_size(place->type);
    Stmt transpose = transpose_of(ir, stage->value, lane, row);
    transpose.local = add_local(
        builder, place->buffer->name, place->type,
        size_constant(ir, (int64_t)(rows->row.most + transpose.lanes) * MOST_TRANSPOSED * size));
    transpose.pitch = size_scale(ir, length, size);
    transpose.runs_over = true;
    add_stmt(builder, block, transpose);
    const Size *stride = stride_of(ir, place, row);
    bool are_adjacent =
        stride && !size_varies(length) && guard_holds(ir, stride, IS_EQUAL, transpose.pitch);
    Stage *store = &(Stage){
        .target = place,
        .value = element_of(ir, transpose.local, size_add(ir, size_mul(ir, row, length), lane))};
    if (!are_adjacent) {
        add_vector_loop(builder, add_loop(builder, block, row, NULL), lane,
                        ONE(StagePointers, &store), 1);
        return;
    }
    const Size *flat = size_index(ir, "flat", size_mul(ir, index_extent(row), length));
    store->target =
        expr_substitute(ir, expr_substitute(ir, place, row, size_constant(ir, 0)), lane, flat);
    store->value = element_of(ir, transpose.local, flat);
    Stmt *loop = add_vector_loop(builder, block, flat, ONE(StagePointers, &store), 2);
    if (is_worth_streaming(rows, stage)) align_store(loop, place->buffer, true);
}

/* ---- Loops along the rows, with a row in each lane ---- */

enum { FEWEST_ROWS = 8, FEWEST_STEPS = 4 };

static bool are_points(PartList parts) {
    EACH(part, parts)
        if (part->kind != PART_SWEEP || part->nest.dims.count || part->nest.inner.count)
            return false;
    return true;
}

/* Whether the place lies along the loop, and its memory is not both read and written there. */
static bool can_transpose(const Nest *loop, const Expr *place, const Size *step, const Size *row) {
    if (place->kind != EXPR_READ || place->buffer->kind == BUFFER_LOCAL || place->inside ||
        expr_is_picked(place) || !has_stride(loop->ir, place, step, 1) ||
        !crosses(loop->ir, place, row))
        return false;
    int writes = 0;
    EACH(stage, loop->inner) writes += stage_buffer(*stage) == memory_of(place->buffer);
    return writes + stages_read(loop->ir, loop->inner, place) == 1;
}

static bool is_worth_transposing(const Part *loop, const Size *row) {
    const Nest *nest = &loop->nest;
    const Size *step = nest->dims.items[0];
    if (!are_points(loop->body) || !proved_at_least(nest->ir, index_extent(step), FEWEST_STEPS))
        return false;
    ExprList nodes = nest_nodes(nest);
    EACH(node, nodes)
        if ((*node)->buffer && (*node)->buffer->kind != BUFFER_LOCAL &&
            (expr_is_picked(*node) || crosses(nest->ir, *node, row)) &&
            !can_transpose(nest, *node, step, row))
            return false;
    return true;
}

bool can_transpose_loops(const Rows *rows) {
    const Size *row = rows->row.dim;
    if (row->rule || !proved_at_least(rows->all.ir, index_extent(row), FEWEST_ROWS)) return false;
    EACH(part, rows->parts)
        if (part->kind == PART_LOOP ? !is_worth_transposing(part, row)
                                    : !are_points(ONE(PartList, part)))
            return false;
    return true;
}

typedef struct Stretch {
    Rows *rows;
    Block *block;
    const Size *start, *column;
} Stretch;

/* Prefetches the next segment of the place, and returns the local copy of this one. */
static const Expr *stand_in(const Stretch *stretch, const Expr *place) {
    Builder *builder = stretch->rows->builder;
    Ir *ir = builder->ir;
    const Size *row = stretch->rows->row.local;
    int size = type_size(place->type);
    add_stmt(builder, add_loop(builder, stretch->block, row, NULL),
             (Stmt){STMT_PREFETCH,
                    .place = expr_substitute(ir, place, stretch->column,
                                             size_constant(ir, MOST_TRANSPOSED)),
                    .size = size_constant(ir, (int64_t)MOST_TRANSPOSED * size)});
    const Buffer *local =
        add_local(builder, place->buffer->name, place->type,
                  size_constant(ir, (int64_t)MOST_TRANSPOSED * LANE_MULTIPLE * size));
    return element_of(ir, local, size_add(ir, size_scale(ir, stretch->column, LANE_MULTIPLE), row));
}

static Nest copy_nest(const Stretch *stretch, const Expr *target, const Expr *value) {
    Ir *ir = stretch->rows->all.ir;
    Nest copy = {ir, ONE(SizeList, &stretch->column), 1};
    PUSH(ir->context, copy.outer,
         duplicate(ir->context, &(Stage){.target = target, .value = value}, sizeof(Stage)));
    return copy;
}

void add_transposed_loop(Rows *rows, Block *block, Part *loop) {
    Nest *nest = &loop->nest;
    Ir *ir = nest->ir;
    const Size *step = nest->dims.items[0];
    const Size *most = size_constant(ir, MOST_TRANSPOSED);
    Stretch stretch = {rows, .start = size_index(ir, "start", index_extent(step))};
    stretch.column = size_index(
        ir, step->name, size_min(ir, most, size_sub(ir, index_extent(step), stretch.start)));
    stretch.block = add_loop(rows->builder, block, stretch.start, most);
    nest_substitute(nest, step, size_add(ir, stretch.start, stretch.column));
    ExprList reads = nest_reads(nest);
    EACH(read, reads) {
        if (!can_transpose(nest, *read, stretch.column, rows->row.local)) continue;
        Nest copy = copy_nest(&stretch, stand_in(&stretch, *read), *read);
        add_transpose_in(rows, stretch.block, &copy);
        nest_replace(nest, *read, copy.outer.items[0]->target);
    }
    LIST(Nest) copies = {0};
    EACH(item, nest->inner) {
        Stage *stage = *item;
        const Expr *place = stage->target;
        if (stage->condition || !can_transpose(nest, place, stretch.column, rows->row.local))
            continue;
        stage->target = stand_in(&stretch, place);
        PUSH(ir->context, copies, copy_nest(&stretch, place, stage->target));
    }
    Block *body = add_loop(rows->builder, stretch.block, stretch.column, NULL);
    EACH(part, loop->body) add_sweep(rows, body, &part->nest, NULL);
    EACH(copy, copies) add_transpose_out(rows, stretch.block, copy);
}
