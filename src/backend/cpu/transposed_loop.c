/* Loops that run along the rows, with a row in each lane. */
#include "backend/cpu/rows.h"

enum { FEWEST_ROWS = 8, FEWEST_STEPS = 4 };

static bool are_points(PartList parts) {
    EACH(part, parts)
        if (part->kind != PART_SWEEP || part->nest.dims.count || part->nest.inner.count)
            return false;
    return true;
}

/* Whether the place lies along the loop, and its memory is not both read and written there. */
static bool can_turn(const Nest *loop, const Expr *place, const Size *step, const Size *row) {
    if (place->kind != EXPR_READ || place->buffer->kind == BUFFER_LOCAL || place->inside ||
        expr_is_picked(place) || !has_stride(loop->ir, place, step, 1) ||
        !crosses(loop->ir, place, row))
        return false;
    int writes = 0;
    EACH(stage, loop->inner) writes += stage_buffer(*stage) == memory_of(place->buffer);
    return writes + stages_read(loop->ir, loop->inner, place) == 1;
}

static bool is_worth_turning(const Part *loop, const Size *row) {
    const Nest *nest = &loop->nest;
    const Size *step = nest->dims.items[0];
    if (!are_points(loop->body) || !stays_at_least(nest->ir, index_extent(step), FEWEST_STEPS))
        return false;
    ExprList nodes = nest_nodes(nest);
    EACH(node, nodes)
        if ((*node)->buffer && (*node)->buffer->kind != BUFFER_LOCAL &&
            (expr_is_picked(*node) || crosses(nest->ir, *node, row)) &&
            !can_turn(nest, *node, step, row))
            return false;
    return true;
}

bool can_turn_loops(const Rows *rows) {
    const Size *row = rows->row.dim;
    if (row->rule || !stays_at_least(rows->all.ir, index_extent(row), FEWEST_ROWS)) return false;
    EACH(part, rows->parts)
        if (part->kind == PART_LOOP ? !is_worth_turning(part, row)
                                    : !are_points(ONE(PartList, part)))
            return false;
    return true;
}

typedef struct Stretch {
    Rows *rows;
    Block *block;
    const Size *start, *column;
} Stretch;

/* Asks for the next stretch of the place, and returns its stand-in for this one. */
static const Expr *stand_in(const Stretch *stretch, const Expr *place) {
    Builder *builder = stretch->rows->builder;
    Ir *ir = builder->ir;
    const Size *row = stretch->rows->row.local;
    int size = type_size(place->type);
    add_stmt(
        builder, add_loop(builder, stretch->block, row, NULL),
        (Stmt){STMT_PREFETCH,
               .place = expr_substitute(ir, place, stretch->column, size_constant(ir, MOST_TURNED)),
               .size = size_constant(ir, (int64_t)MOST_TURNED * size)});
    const Buffer *local = add_local(builder, place->buffer->name, place->type,
                                    size_constant(ir, (int64_t)MOST_TURNED * LANE_MULTIPLE * size));
    return element_of(ir, local, size_add(ir, size_scale(ir, stretch->column, LANE_MULTIPLE), row));
}

static Nest copy_nest(const Stretch *stretch, const Expr *target, const Expr *value) {
    Ir *ir = stretch->rows->all.ir;
    Nest copy = {ir, ONE(SizeList, &stretch->column), 1};
    PUSH(ir->context, copy.outer,
         duplicate(ir->context, &(Stage){.target = target, .value = value}, sizeof(Stage)));
    return copy;
}

void add_turned_loop(Rows *rows, Block *block, Part *loop) {
    Nest *nest = &loop->nest;
    Ir *ir = nest->ir;
    const Size *step = nest->dims.items[0];
    const Size *most = size_constant(ir, MOST_TURNED);
    Stretch stretch = {rows, .start = size_index(ir, "start", index_extent(step))};
    stretch.column = size_index(
        ir, step->name, size_min(ir, most, size_sub(ir, index_extent(step), stretch.start)));
    stretch.block = add_loop(rows->builder, block, stretch.start, most);
    nest_substitute(nest, step, size_add(ir, stretch.start, stretch.column));
    ExprList reads = nest_reads(nest);
    EACH(read, reads) {
        if (!can_turn(nest, *read, stretch.column, rows->row.local)) continue;
        Nest copy = copy_nest(&stretch, stand_in(&stretch, *read), *read);
        add_turn_in(rows, stretch.block, &copy);
        nest_replace(nest, *read, copy.outer.items[0]->target);
    }
    LIST(Nest) copies = {0};
    EACH(item, nest->inner) {
        Stage *stage = *item;
        const Expr *place = stage->target;
        if (stage->condition || !can_turn(nest, place, stretch.column, rows->row.local)) continue;
        stage->target = stand_in(&stretch, place);
        PUSH(ir->context, copies, copy_nest(&stretch, place, stage->target));
    }
    Block *body = add_loop(rows->builder, stretch.block, stretch.column, NULL);
    EACH(part, loop->body) add_sweep(rows, body, &part->nest, NULL);
    EACH(copy, copies) add_turn_out(rows, stretch.block, copy);
}
