/* Splits the loops in which data shifts a subscript by the same amount at every step, as in a delay
 * or a knapsack. Where that subscript is in range, it needs neither a gather nor a check:
 *
 *                                          vector c in 0..w { y[c] = ... pick(c - w, x) ... }
 *     vector c in 0..N {              ->   vector c in w..N { y[c] = ... x[c - w] ... }
 *         y[c] = ... pick(c - w, x) }
 *
 * A loop that keeps its order gets vectors there too, if a test at run time finds that no lane
 * reads what an earlier one stores. */
#include "backend/cpu/shifts.h"

#include "backend/cpu/split_loops.h"

enum { SHORTEST_LOOP = 64, MOST_SHIFTS = 8, VECTORS_IN_ORDER = 2 };

/* Data is clamped to this, which no index reaches, so that no sum overflows. */
#define FAR (INT64_C(1) << 60)

/* A pick at where(unsigned(position) < extent, position, 0). */
typedef struct Shift {
    const Expr *pick, *is_in_range, *position;
    int slope; /* of the position along the loop: 1 or -1 */
} Shift;

typedef LIST(Shift) ShiftList;

static const Expr *number(Ir *ir, int64_t value) {
    return expr_constant(ir, OW_I64, (Bits)value);
}

static const Expr *value_of(Ir *ir, const Size *size) {
    return expr_size(ir, OW_I64, size);
}

static ExprList nodes_of(Ir *ir, Block stmts) {
    ExprList nodes = {0};
    EACH(stmt, stmts) {
        expr_collect(ir, (*stmt)->value, &nodes);
        if ((*stmt)->condition) expr_collect(ir, (*stmt)->condition, &nodes);
    }
    return nodes;
}

static bool stores_to(const Stmt *stmt, const Expr *read) {
    return read->buffer && memory_of(without_picks(stmt->place)->buffer) == memory_of(read->buffer);
}

/* Like let_value(), with the value that it has at a usual shift, which is small. */
static const Size *let_usually(Ir *ir, Block *block, const char *name, const Expr *value,
                               const Size *most, const Size *usual) {
    const Size *index = let_value(ir, block, name, value, most);
    block->items[block->count - 1]->to = usual;
    return index;
}

/* ---- Finding shifts ---- */

/* Looks through the casts that keep all bits, and so every value from 0 to the highest signed. */
static const Expr *without_casts(const Expr *expr) {
    while (expr->kind == EXPR_CAST && type_is_integer(expr->operands[0]->type) &&
           type_size(expr->operands[0]->type) <= type_size(expr->type))
        expr = expr->operands[0];
    return expr;
}

/* What a step adds to a sum in its own type, if that is 1 or -1; else 0. */
static int slope_of(Ir *ir, const Expr *sum, const Size *index) {
    if (sum->kind == EXPR_SIZE) {
        const Size *step = size_stride(ir, sum->sizes.items[0], index);
        return step ? size_is(step, 1) - size_is(step, -1) : 0;
    }
    if (!expr_applies(sum, OP_ADD) && !expr_applies(sum, OP_SUB)) return 0;
    if (!expr_uses(sum->operands[1], index)) return slope_of(ir, sum->operands[0], index);
    if (expr_uses(sum->operands[0], index)) return 0;
    return (sum->op == OP_SUB ? -1 : 1) * slope_of(ir, sum->operands[1], index);
}

static Shift shift_of(Ir *ir, const Expr *pick, const Size *index, Block stmts) {
    const Expr *select = pick->kind == EXPR_PICK ? without_casts(pick->operands[0]) : NULL;
    if (!select || select->kind != EXPR_SELECT || pick->operands[1]->kind != EXPR_READ ||
        expr_uses(pick->operands[1], index) || expr_is_picked(pick))
        return (Shift){0};
    const Expr *test = select->operands[0], *position = without_casts(select->operands[1]);
    if (!expr_applies(test, OP_LESS) || without_casts(test->operands[0]) != position ||
        !type_is_unsigned(test->operands[0]->type) || expr_uses(test->operands[1], index))
        return (Shift){0};
    ExprList nodes = expr_nodes(ir, test);
    EACH(node, nodes)
        EACH(stmt, stmts)
            if (stores_to(*stmt, *node)) return (Shift){0};
    return (Shift){pick, test, position, slope_of(ir, position, index)};
}

static void replace_in(Ir *ir, Block stmts, const Expr *old, const Expr *replacement) {
    EACH(stmt, stmts) {
        (*stmt)->value = expr_replace(ir, (*stmt)->value, old, replacement);
        (*stmt)->condition = expr_replace(ir, (*stmt)->condition, old, replacement);
    }
}

/* Copies, or none unless all are stores and checks. */
static Block copy_stores(Ir *ir, Block stmts) {
    Block copies = {0};
    EACH(stmt, stmts) {
        if ((*stmt)->kind != STMT_STORE && (*stmt)->kind != STMT_CHECK) return (Block){0};
        PUSH(ir->context, copies, duplicate(ir->context, *stmt, sizeof **stmt));
    }
    return copies;
}

/* The loop's body as the statements of one point, or none. An earlier point may store one named
 * scalar, such as a condition. Its value then takes its place. */
static Block stmts_of(Ir *ir, const Stmt *loop) {
    if (loop->kind == STMT_VECTOR && !loop->is_short) return copy_stores(ir, loop->body);
    if (loop->kind != STMT_LOOP || !size_is(loop->size, 1) || !loop->body.count) return (Block){0};
    EACH(point, loop->body)
        if ((*point)->kind != STMT_POINT) return (Block){0};
    Block stmts = copy_stores(ir, loop->body.items[loop->body.count - 1]->body), named = {0};
    for (int i = loop->body.count - 2; i >= 0; i--) {
        Block own = loop->body.items[i]->body;
        Stmt *store = own.count == 1 ? own.items[0] : NULL;
        if (!store || store->kind != STMT_STORE || store->condition ||
            store->place->indices.count || store->place->kind != EXPR_READ ||
            store->place->buffer->kind < BUFFER_LOCAL)
            return (Block){0};
        replace_in(ir, stmts, store->place, store->value);
        PUSH(ir->context, named, store);
    }
    ExprList nodes = named.count ? nodes_of(ir, stmts) : (ExprList){0};
    EACH(node, nodes)
        EACH(store, named)
            if (stores_to(*store, *node)) return (Block){0};
    return stmts;
}

static ShiftList find_shifts(Ir *ir, const Stmt *loop) {
    Block stmts = stmts_of(ir, loop);
    ExprList nodes = nodes_of(ir, stmts);
    ShiftList shifts = {0};
    EACH(node, nodes) {
        Shift shift = shift_of(ir, *node, loop->index, stmts);
        if (shift.slope && shifts.count < MOST_SHIFTS) PUSH(ir->context, shifts, shift);
    }
    return shifts;
}

/* ---- The span in range ---- */

static const Expr *clamp(Ir *ir, const Expr *value, const Expr *low, const Expr *high) {
    return expr_apply(ir, OP_MAX, expr_apply(ir, OP_MIN, value, high), low);
}

static const Expr *position_at(Ir *ir, Shift shift, const Size *index, const Size *step) {
    return expr_cast(ir, OW_I64, expr_substitute(ir, shift.position, index, step));
}

/* Narrows the span to where the position is in range, and has not wrapped. */
static void narrow_span(Ir *ir, IndexSpan *span, Shift shift, const Size *index) {
    const Expr *start = clamp(ir, position_at(ir, shift, index, size_constant(ir, 0)),
                              number(ir, -FAR), number(ir, FAR));
    int64_t highest = (int64_t)scalar_highest(integer_type(type_size(shift.position->type), true));
    const Expr *extent = clamp(ir, expr_cast(ir, OW_I64, shift.is_in_range->operands[1]),
                               number(ir, 0), number(ir, highest < FAR / 2 ? highest : FAR / 2));
    const Expr *first =
        shift.slope > 0
            ? expr_apply(ir, OP_NEGATE, start, NULL)
            : expr_apply(ir, OP_SUB, expr_apply(ir, OP_ADD, start, number(ir, 1)), extent);
    span->first = expr_apply(ir, OP_MAX, span->first, first);
    span->end = expr_apply(ir, OP_MIN, span->end, expr_apply(ir, OP_ADD, first, extent));
}

/* The loop's statements in the span from `first` on. The positions there go to `block`. */
static Block without_shifts(Ir *ir, Block *block, const Stmt *loop, ShiftList shifts,
                            const Size *first) {
    Block plain = stmts_of(ir, loop);
    EACH(shift, shifts) {
        const Size *start =
            let_value(ir, block, "start", position_at(ir, *shift, loop->index, first),
                      size_constant(ir, FAR / 2));
        const Size *moved = size_scale(ir, size_sub(ir, loop->index, first), shift->slope);
        const Expr *read = expr_substitute(ir, shift->pick->operands[1],
                                           shift->pick->sizes.items[0], size_add(ir, start, moved));
        replace_in(ir, plain, shift->pick, read);
    }
    Block kept = {0};
    EACH(item, plain) {
        Stmt *stmt = *item;
        EACH(shift, shifts)
            stmt->condition = expr_assume(ir, stmt->condition, shift->is_in_range, true);
        if (stmt->condition != expr_constant(ir, OW_BOOL, 0)) PUSH(ir->context, kept, stmt);
    }
    return kept;
}

/* ---- Vectors for a loop that keeps its order ---- */

/* 1 or -1 if the access takes neighbouring elements in turn; else 0. */
static int direction_of(Ir *ir, const Expr *access, const Size *index) {
    if (access->kind != EXPR_READ || expr_is_picked(access)) return 0;
    const Size *step = size_stride(ir, read_offset(access), index);
    int bytes = type_size(access->type);
    return step ? size_is(step, bytes) - size_is(step, -bytes) : 0;
}

/* When the one store may take so many lanes at a time: each read of its tensor is of what is yet
 * to be stored, or of what an earlier vector has. NULL for never. */
static const Expr *allows_vectors(Ir *ir, Block stmts, const Size *index, int lanes) {
    const Stmt *store = stmts.count == 1 ? stmts.items[0] : NULL;
    int direction = store && !store->condition ? direction_of(ir, store->place, index) : 0;
    if (!direction) return NULL;
    const Expr *allows = expr_constant(ir, OW_BOOL, 1);
    ExprList nodes = nodes_of(ir, stmts);
    EACH(node, nodes) {
        if (!stores_to(store, *node)) continue;
        if (direction_of(ir, *node, index) != direction) return NULL;
        const Size *gap = size_sub(ir, read_offset(*node), read_offset(store->place));
        if (size_uses(gap, index)) return NULL;
        const Expr *ahead = value_of(ir, size_scale(ir, gap, direction));
        const Expr *vector_behind = number(ir, -(int64_t)lanes * type_size(store->place->type));
        allows = expr_apply(ir, OP_AND, allows,
                            expr_apply(ir, OP_OR, expr_apply(ir, OP_AT_MOST, number(ir, 0), ahead),
                                       expr_apply(ir, OP_AT_MOST, ahead, vector_behind)));
    }
    return allows;
}

/* Whole vectors from `first` on, each with its lanes along memory. Returns where they end. */
static const Size *add_ordered_vectors(Builder *builder, Block *block, const Size *index,
                                       Block stmts, const Size *first, const Expr *end) {
    Ir *ir = builder->ir;
    const Stmt *store = stmts.count == 1 ? stmts.items[0] : NULL;
    if (!store) return first;
    Stage *stage = &(Stage){.target = store->place, .value = store->value};
    int least = lanes_for(builder, (StagePointers){&stage, 1}, index),
        lanes = VECTORS_IN_ORDER * least;
    const Expr *allows = allows_vectors(ir, stmts, index, lanes);
    if (!allows) return first;
    const Expr *length = expr_apply(ir, OP_SUB, end, value_of(ir, first));
    const Expr *whole = expr_apply(ir, OP_DIV, length, number(ir, lanes));
    const Size *count = let_usually(
        ir, block, "vectors", expr_select(ir, allows, whole, number(ir, 0)), index_extent(index),
        size_div(ir, index_extent(index), size_constant(ir, lanes)));
    const Size *step = size_index(ir, index->name, count);
    const Size *lane = size_index(ir, index->name, size_constant(ir, lanes));
    const Size *within = direction_of(ir, store->place, index) > 0
                             ? lane
                             : size_offset(ir, size_scale(ir, lane, -1), lanes - 1);
    const Size *point = size_add(ir, first, size_add(ir, size_scale(ir, step, lanes), within));
    Stmt *vector =
        add_stmt(builder, add_loop(builder, block, step, NULL),
                 (Stmt){STMT_VECTOR, .index = lane, .lanes = lanes, .least_lanes = least});
    add_stmt(builder, &vector->body,
             (Stmt){STMT_STORE, .place = expr_substitute(ir, store->place, index, point),
                    .value = expr_substitute(ir, store->value, index, point)});
    return size_add(ir, first, size_scale(ir, count, lanes));
}

/* ---- The pass ---- */

/* No piece may touch the points of another. */
static void add_piece(Builder *builder, Block *block, Stmt loop, const Size *first,
                      const Size *end) {
    Block body = loop.body;
    loop.first = first;
    loop.end = end;
    loop.overlaps = false;
    loop.body = (Block){0};
    EACH(stmt, body) add_stmt(builder, &loop.body, **stmt)->runs_over = false;
    add_stmt(builder, block, loop);
}

static void split_loop(Builder *builder, Block *block, const Stmt *loop, ShiftList shifts) {
    Ir *ir = builder->ir;
    const Size *extent = index_extent(loop->index), *last = loop->end ? loop->end : extent;
    const Size *start = loop->first ? loop->first : size_constant(ir, 0);
    IndexSpan span = {value_of(ir, start), value_of(ir, last)};
    EACH(shift, shifts) narrow_span(ir, &span, *shift, loop->index);
    const Size *first = let_usually(
        ir, block, "first", expr_apply(ir, OP_MIN, span.first, value_of(ir, last)), extent, start);
    /* The last iteration leaves the named scalars their values. */
    if (loop->kind == STMT_LOOP)
        span.end = expr_apply(ir, OP_MIN, span.end, value_of(ir, size_offset(ir, last, -1)));
    span.end = expr_apply(ir, OP_MAX, span.end, value_of(ir, first));
    add_piece(builder, block, *loop, start, first);
    Stmt plain = *loop;
    plain.body = without_shifts(ir, block, loop, shifts, first);
    const Size *end;
    if (loop->kind == STMT_LOOP) {
        end = add_ordered_vectors(builder, block, loop->index, plain.body, first, span.end);
    } else {
        end = let_usually(ir, block, "end", span.end, extent, last);
        if (plain.body.count) add_piece(builder, block, plain, first, end);
    }
    add_piece(builder, block, *loop, end, last);
}

static Block split_block(Builder *builder, Block block) {
    Block result = {0};
    EACH(item, block) {
        const Stmt *stmt = *item;
        ShiftList shifts = find_shifts(builder->ir, stmt);
        if (shifts.count && !always_at_most(builder->ir, index_extent(stmt->index),
                                            size_constant(builder->ir, SHORTEST_LOOP - 1))) {
            split_loop(builder, &result, stmt, shifts);
            continue;
        }
        Stmt *copy = add_stmt(builder, &result, *stmt);
        if (stmt->kind != STMT_VECTOR && stmt->kind != STMT_WINDOW)
            copy->body = split_block(builder, stmt->body);
    }
    return result;
}

const Kernel *split_at_shifts(Ir *ir, const Kernel *scheduled, const Target *target) {
    if (scheduled->has_votes || scheduled->schedule.layout == LAYOUT_WAVEFRONT) return scheduled;
    Builder builder = {ir, target, duplicate(ir->context, scheduled, sizeof *scheduled)};
    builder.kernel->body = split_block(&builder, scheduled->body);
    return builder.kernel;
}
