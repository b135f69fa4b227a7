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
