/* Index-set splitting. A subscript that is clamped, wrapped or reflected, or that stands under a
 * condition on the lanes, makes a vector go lane by lane. But it is affine piece by piece, so the
 * vector loop is split where the pieces meet, and only the few lanes of the borders pay.
 *
 *     vector j in 0..N {                      vector j in 0..N - 1 { y[j] = x[j + 1] }
 *         y[j] = x[min(j + 1, N - 1)] }  ->   for j in N - 1..N { y[j] = x[min(j + 1, N - 1)] }
 *
 * Each minimum, maximum, remainder, guard and comparison that mostly goes one way is taken to go
 * that way, and adds a limit to the interior. The kernel works out the limits for each row, so the
 * estimates here decide only its speed. A quotient or remainder with several long pieces, as in a
 * roll or a reshape, is computed once for each run of lanes instead. */
#include "backend/cpu/stencil.h"

enum {
    ODDS = 3,            /* the interior of a condition is this many times as long as its border */
    SHORTEST_SPLIT = 12, /* lanes */
    LONG_ROW = 512,
    NARROW_BORDER = 32 /* so many lanes are cheaper one at a time than gathered */
};

typedef struct Interior {
    Ir *ir;
    const Size *lane;
    SizeList limits;      /* affine sizes, of which none is negative in the interior */
    bool takes_rows;      /* a limit need not move with the lanes */
    bool has_wide_border; /* such as a whole row */
} Interior;

/* ---- Which way a condition mostly goes ---- */

/* An estimate of an affine size's highest or lowest value, or NULL. The latest index goes first, as
 * the extent of a tile depends on its number. */
static const Size *at_corner(Ir *ir, const Size *size, bool is_upper) {
    const Size *value = size;
    while (size_varies(value)) {
        const Size *index = value->indices.items[value->indices.count - 1];
        const Size *stride = size_stride(ir, size, index);
        if (!stride || stride->overflows || index->is_picked) return NULL;
        bool at_end = size_is(stride, 0) || likely_at_least(ir, stride, 0) == is_upper;
        value = size_substitute(ir, value, index,
                                at_end ? size_offset(ir, index_extent(index), -1)
                                       : size_constant(ir, 0));
    }
    return value->overflows ? NULL : value;
}

/* x / d + r >= 0 where x + d * r >= 0, and r - x / d >= 0 where d * r + d - 1 - x >= 0. */
static const Size *without_quotient(Ir *ir, const Size *room) {
    SizeParts parts = size_parts(ir, room);
    EACH(part, parts) {
        const Size *atom = part->variable;
        bool adds = size_is(part->coefficient, 1);
        if (atom->kind != SIZE_DIV || !size_is_constant(atom->right) || atom->right->hint < 1 ||
            (!adds && !size_is(part->coefficient, -1)))
            continue;
        const Size *rest = size_sub(ir, room, size_mul(ir, part->coefficient, atom));
        room = size_add(ir, size_mul(ir, rest, atom->right),
                        size_mul(ir, part->coefficient, atom->left));
        return size_offset(ir, room, adds ? 0 : atom->right->hint - 1);
    }
    return room;
}

/* Whether `room` reaches `odds` times as far above 0 as below it. */
static bool is_mostly_positive(const Interior *interior, const Size *room, int odds) {
    Ir *ir = interior->ir;
    room = without_quotient(ir, room);
    const Size *step = size_stride(ir, room, interior->lane);
    if (!step || !size_is_constant(step) || (size_is(step, 0) && !interior->takes_rows))
        return false;
    const Size *low = at_corner(ir, room, false), *high = at_corner(ir, room, true);
    const Size *lead = low && high ? size_add(ir, high, size_scale(ir, low, odds)) : NULL;
    return lead && !lead->overflows && likely_at_least(ir, lead, 0);
}

/* Whether `room` is negative for only a few lanes. */
static bool is_narrow_border(const Interior *interior, const Size *room) {
    Ir *ir = interior->ir;
    room = without_quotient(ir, room);
    int64_t step = size_stride(ir, room, interior->lane)->hint;
    const Size *pace = size_constant(ir, step < 0 ? -step : step);
    return step &&
           likely_at_least(ir, size_div(ir, at_corner(ir, room, false), pace), -NARROW_BORDER);
}

static void add_limit(Interior *interior, const Size *room) {
    Ir *ir = interior->ir;
    room = without_quotient(ir, room);
    EACH(limit, interior->limits) {
        const Size *slack = size_sub(ir, room, *limit);
        if (!size_is_constant(slack)) continue;
        if (slack->hint < 0) *limit = room;
        return;
    }
    PUSH(ir->context, interior->limits, room);
}

/* Whether the interior is now limited to where `room` is not negative. */
static bool assume(Interior *interior, const Size *room, int odds) {
    bool holds = is_mostly_positive(interior, room, odds);
    if (holds) add_limit(interior, room);
    return holds;
}

/* ---- The body of the interior ---- */

/* A gather is so slow that even the longer half is worth an interior. */
static const Size *resolve_atom(Ir *ir, const Size *atom, void *state) {
    Interior *interior = state;
    if (!atom->right || !size_uses(atom, interior->lane)) return atom;
    const Size *left = atom->left, *right = atom->right;
    if (atom->kind == SIZE_MINIMUM || atom->kind == SIZE_MAXIMUM) {
        bool is_least = atom->kind == SIZE_MINIMUM;
        if (assume(interior, size_sub(ir, right, left), 1)) return is_least ? left : right;
        if (assume(interior, size_sub(ir, left, right), 1)) return is_least ? right : left;
    }
    bool divides = (atom->kind == SIZE_DIV || atom->kind == SIZE_MOD) && !size_varies(right);
    for (int quotient = 0; divides && quotient < 2; quotient++) { /* 1 as in (j - 1 + N) % N */
        const Size *rest = size_sub(ir, left, size_scale(ir, right, quotient));
        const Size *room = size_offset(ir, size_sub(ir, right, rest), -1);
        if (!is_mostly_positive(interior, room, ODDS) ||
            !is_mostly_positive(interior, rest, ODDS) || !is_narrow_border(interior, room) ||
            !is_narrow_border(interior, rest))
            continue;
        add_limit(interior, rest);
        add_limit(interior, room);
        return atom->kind == SIZE_DIV ? size_constant(ir, quotient) : rest;
    }
    return atom;
}

/* What is left of a read's guard, or NULL. */
static const Size *resolve_guard(Interior *interior, const Size *inside) {
    Ir *ir = interior->ir;
    if (inside->kind == SIZE_MINIMUM) {
        const Size *left = resolve_guard(interior, inside->left);
        const Size *right = resolve_guard(interior, inside->right);
        return left && right ? size_atom(ir, SIZE_MINIMUM, left, right) : left ? left : right;
    }
    inside = size_rewrite(ir, inside, resolve_atom, interior);
    bool always_holds = size_is_constant(inside) && inside->hint >= 0;
    return always_holds || assume(interior, inside, ODDS) ? NULL : inside;
}

/* The size that an integer is, if its type does not wrap it; else NULL. */
static const Size *as_size(Ir *ir, const Expr *expr) {
    if (!type_is_integer(expr->type) || !type_is_signed(expr->type)) return NULL;
    if (expr->kind == EXPR_CONSTANT) return size_constant(ir, (int64_t)expr->bits);
    if (expr->kind != EXPR_SIZE) return NULL;
    const Size *size = expr->sizes.items[0];
    if (expr->type == OW_I64) return size;
    const Size *low = at_corner(ir, size, false), *high = at_corner(ir, size, true);
    if (!low || !high) return NULL;
    low = size_lowest(ir, size), high = size_highest(ir, size);
    bool fits = low && high && !low->overflows && !high->overflows &&
                proved_at_least(ir, low, (int64_t)scalar_lowest(expr->type)) &&
                proved_at_most(ir, high, (int64_t)scalar_highest(expr->type));
    return fits ? size : NULL;
}

static const Expr *resolve_comparison(Interior *interior, const Expr *node) {
    Ir *ir = interior->ir;
    const Size *left = as_size(ir, node->operands[0]);
    const Size *right = left ? as_size(ir, node->operands[1]) : NULL;
    if (!right) return node;
    const Size *above = size_sub(ir, right, left), *below = size_sub(ir, left, right);
    if (assume(interior, size_offset(ir, above, node->op == OP_AT_MOST ? 0 : -1), ODDS))
        return expr_constant(ir, OW_BOOL, node->op != OP_EQUAL);
    if (assume(interior, size_offset(ir, below, node->op == OP_LESS ? 0 : -1), ODDS))
        return expr_constant(ir, OW_BOOL, node->op == OP_NOT_EQUAL);
    return node;
}

static const Expr *resolve(Ir *ir, const Expr *node, void *interior) {
    if (!node->indices.count) return node;
    if (node->kind == EXPR_APPLY && operation_compares(node->op))
        return resolve_comparison(interior, node);
    if (node->kind != EXPR_READ && node->kind != EXPR_SIZE) return node;
    const Size *size = size_rewrite(ir, node->sizes.items[0], resolve_atom, interior);
    if (node->kind == EXPR_SIZE) return expr_size(ir, node->type, size);
    Expr model = *node;
    model.sizes = ONE(SizeList, &size);
    model.inside = node->inside ? resolve_guard(interior, node->inside) : NULL;
    return expr_make(ir, model);
}

static Stmt *copy_loop(Context *context, const Stmt *loop) {
    Stmt *copy = duplicate(context, loop, sizeof *loop);
    copy->body = (Block){0};
    EACH(stmt, loop->body) PUSH(context, copy->body, duplicate(context, *stmt, sizeof **stmt));
    return copy;
}

static ExprPointers roots_of(Context *context, const Stmt *loop) {
    ExprPointers roots = {0};
    EACH(stmt, loop->body) {
        PUSH(context, roots, &(*stmt)->place);
        PUSH(context, roots, &(*stmt)->value);
        PUSH(context, roots, &(*stmt)->condition);
    }
    return roots;
}

static ExprList nodes_of(Ir *ir, const Stmt *loop) {
    ExprList nodes = {0};
    ExprPointers roots = roots_of(ir->context, loop);
    EACH(root, roots) expr_collect(ir, **root, &nodes);
    return nodes;
}

static Stmt *resolve_loop(Interior *interior, const Stmt *loop) {
    Context *context = interior->ir->context;
    Stmt *inner = copy_loop(context, loop);
    exprs_rewrite(interior->ir, roots_of(context, inner), resolve, interior);
    Block kept = {0};
    EACH(item, inner->body) {
        Stmt *stmt = *item;
        bool is_known = stmt->condition && stmt->condition->kind == EXPR_CONSTANT;
        if (is_known && !stmt->condition->bits) continue;
        if (is_known && stmt->kind == STMT_STORE) stmt->condition = NULL;
        PUSH(context, kept, stmt);
    }
    inner->body = kept;
    return inner;
}

/* What keeps a loop from plain vectors. */
typedef struct Obstacles {
    int gathers, guards;
    bool accumulates;
} Obstacles;

static Obstacles obstacles_in(Ir *ir, const Stmt *loop) {
    Obstacles found = {0};
    ExprList nodes = nodes_of(ir, loop);
    EACH(item, nodes) {
        const Expr *node = *item;
        if (node->kind != EXPR_READ && node->kind != EXPR_SIZE) continue;
        found.gathers += !size_stride(ir, node->sizes.items[0], loop->index);
        found.guards += node->inside && expr_uses(node, loop->index);
    }
    EACH(stmt, loop->body) {
        found.guards += (*stmt)->kind == STMT_STORE && (*stmt)->condition;
        found.accumulates |= (*stmt)->kind == STMT_ACCUMULATE;
    }
    return found;
}

/* ---- Pieces of a loop ---- */

static Stmt *append(Ir *ir, Block *block, Stmt stmt) {
    Stmt *added = duplicate(ir->context, &stmt, sizeof stmt);
    PUSH(ir->context, *block, added);
    return added;
}

typedef struct Lanes {
    const Size *first, *end;
} Lanes;

static Lanes lanes_of(Ir *ir, const Stmt *loop) {
    return (Lanes){loop->first ? loop->first : size_constant(ir, 0),
                   loop->end ? loop->end : index_extent(loop->index)};
}

static Block *open_loop(Ir *ir, Block *block, const Size *index, Lanes span, const Size *step) {
    Stmt loop = {STMT_LOOP, .index = index, .first = span.first, .end = span.end, .size = step};
    return &append(ir, block, loop)->body;
}

/* The rows of a group's local buffers have room only for whole vectors from their start. */
static void restrict_loop(Stmt *loop, Lanes lanes) {
    loop->first = lanes.first;
    loop->end = lanes.end;
    loop->overlaps = false;
    EACH(stmt, loop->body)
        if ((*stmt)->runs_over) (*stmt)->runs_over = !(*stmt)->place->buffer->shape.count;
}

/* A C compiler does not move a division out of a loop, as it may trap. */
typedef struct Namer {
    Block *block;
    const Size *lane;
    Renaming names;
} Namer;

static const Size *name_divisions(Ir *ir, const Size *size, const Expr *user, void *state) {
    Namer *namer = state;
    if (user->kind != EXPR_READ || size == user->inside || expr_is_picked(user)) return size;
    SizeParts parts = size_parts(ir, size);
    EACH(part, parts) {
        const Size *atom = part->variable;
        if ((atom->kind != SIZE_DIV && atom->kind != SIZE_MOD) || size_uses(atom, namer->lane))
            continue;
        if (!list_contains(namer->names.from, atom)) {
            const Size *name = size_index(ir, "row", size_constant(ir, INT64_MAX));
            append(ir, namer->block, (Stmt){STMT_LET, .index = name, .size = atom});
            PUSH(ir->context, namer->names.from, atom);
            PUSH(ir->context, namer->names.to, name);
        }
        const Size *name = namer->names.to.items[list_position(namer->names.from, atom)];
        size = size_add(ir, size, size_mul(ir, part->coefficient, size_sub(ir, name, atom)));
    }
    return size;
}

static bool is_steady(Ir *ir, const Size *atom, const Size *lane) {
    if (!divides_by_positive(ir, atom, SIZE_DIV) && !divides_by_positive(ir, atom, SIZE_MOD))
        return false;
    if (size_is_constant(atom->right) && atom->right->hint <= SHORTEST_RUN) return false;
    EACH(index, atom->indices)
        if ((*index)->is_picked) return false; /* it may differ in each lane */
    const Size *stride = size_stride(ir, atom->left, lane);
    return stride && size_is(stride, 1);
}

/* Lanes from `start` on, over which the quotients of the `atoms` stay the same. */
typedef struct Run {
    SizeList atoms;
    const Size *lane, *start;
} Run;

static const Size *hold_atom(Ir *ir, const Size *atom, void *state) {
    const Run *run = state;
    if (!list_contains(run->atoms, atom)) return atom;
    const Size *first = size_substitute(ir, atom, run->lane, run->start);
    return atom->kind == SIZE_DIV ? first
                                  : size_add(ir, first, size_sub(ir, run->lane, run->start));
}

static const Size *hold_atoms(Ir *ir, const Size *size, const Expr *user, void *run) {
    (void)user;
    return size_rewrite(ir, size, hold_atom, run);
}

static void add_in_runs(Ir *ir, Block *block, Stmt *loop) {
    SizeList operations = {0};
    ExprList nodes = nodes_of(ir, loop);
    EACH(node, nodes)
        if ((*node)->kind == EXPR_READ) size_find_operations(ir, read_offset(*node), &operations);
    Run run = {.lane = loop->index};
    EACH(atom, operations)
        if (is_steady(ir, *atom, run.lane)) PUSH(ir->context, run.atoms, *atom);
    if (run.atoms.count) {
        run.start = size_index(ir, "run", index_extent(run.lane));
        Lanes lanes = lanes_of(ir, loop);
        const Size *length = size_sub(ir, lanes.end, run.start);
        EACH(atom, run.atoms) {
            const Size *position = size_substitute(ir, (*atom)->left, run.lane, run.start);
            const Size *divisor = (*atom)->right;
            length = size_min(ir, length, size_sub(ir, divisor, size_mod(ir, position, divisor)));
        }
        exprs_change_sizes(ir, roots_of(ir->context, loop), hold_atoms, &run);
        restrict_loop(loop, (Lanes){run.start, size_add(ir, run.start, length)});
        block = open_loop(ir, block, run.start, lanes, length);
        exprs_change_sizes(ir, roots_of(ir->context, loop), name_divisions,
                           &(Namer){block, run.lane});
    }
    PUSH(ir->context, *block, loop);
}

/* ---- The interior between its borders ---- */

static const Size *bind(Ir *ir, Block *block, const Size *value) {
    const Size *name = size_index(ir, "edge", size_constant(ir, INT64_MAX));
    append(ir, block, (Stmt){STMT_LET, .index = name, .size = value});
    return name;
}

static Lanes bind_interior(Interior *interior, Block *block, Lanes all) {
    Ir *ir = interior->ir;
    const Size *zero = size_constant(ir, 0), *first = all.first, *end = all.end;
    EACH(limit, interior->limits) {
        int64_t step = size_stride(ir, *limit, interior->lane)->hint;
        const Size *pace = size_constant(ir, step < 0 ? -step : step ? step : 1);
        const Size *steps = size_div(ir, size_substitute(ir, *limit, interior->lane, zero), pace);
        if (step > 0) first = size_max(ir, first, size_scale(ir, steps, -1));
        if (step < 0) end = size_min(ir, end, size_offset(ir, steps, 1));
        if (step == 0) /* all of the row, or none */
            end = size_mul(
                ir, end,
                size_min(ir, size_max(ir, size_offset(ir, steps, 1), zero), size_constant(ir, 1)));
        interior->has_wide_border |= !is_narrow_border(interior, *limit);
    }
    first = bind(ir, block, size_max(ir, size_min(ir, first, all.end), all.first));
    return (Lanes){first, bind(ir, block, size_max(ir, end, first))};
}

/* One copy of the border's code serves both sides, and the lanes keep their order. */
static void add_split(Interior *interior, Block *block, Stmt *border, Stmt *inner) {
    Ir *ir = interior->ir;
    Lanes all = lanes_of(ir, border), inside = bind_interior(interior, block, all);
    const Size *side = size_index(ir, "side", size_constant(ir, 2)), *one = size_constant(ir, 1);
    Lanes outside = {
        size_add(ir, all.first, size_mul(ir, side, size_sub(ir, inside.end, all.first))),
        size_add(ir, inside.first, size_mul(ir, side, size_sub(ir, all.end, inside.first)))};
    block = open_loop(ir, block, side, (Lanes){0}, one);
    EACH(stmt, border->body) (*stmt)->streams = (*stmt)->runs_over = false;
    Obstacles obstacles = obstacles_in(ir, border);
    if (obstacles.gathers && !obstacles.accumulates && !interior->has_wide_border) {
        Stmt *point =
            append(ir, open_loop(ir, block, border->index, outside, one), (Stmt){STMT_POINT});
        EACH(stmt, border->body)
            if (stmt_is_at_point(*stmt)) PUSH(ir->context, point->body, *stmt);
    } else {
        restrict_loop(border, outside);
        border->is_short = true;
        border->aligns = border->prefetches = false;
        PUSH(ir->context, *block, border);
    }
    if (!inner->body.count) return;
    const Expr *is_left =
        expr_apply(ir, OP_EQUAL, expr_size(ir, OW_I64, side), expr_constant(ir, OW_I64, 0));
    restrict_loop(inner, inside);
    add_in_runs(ir, &append(ir, block, (Stmt){STMT_IF, .condition = is_left})->body, inner);
}

/* A guarded read mostly takes whole vectors as it is. So one alone is worth a split only in a long
 * row, and a model's kernel, which may meet any size, is split only to spare a gather. */
static void split_loop(Ir *ir, Block *block, Stmt *loop) {
    Obstacles before = obstacles_in(ir, loop), after = before;
    bool heeds_guards = before.guards && !ir->is_general;
    const Size *lanes =
        before.gathers || heeds_guards ? size_highest(ir, index_extent(loop->index)) : NULL;
    int least = before.gathers || before.guards > 1 ? SHORTEST_SPLIT : LONG_ROW;
    Interior interior = {ir, loop->index, .takes_rows = before.guards > 0};
    Stmt *inner = NULL;
    if (lanes && !lanes->overflows && likely_at_least(ir, lanes, least))
        after = obstacles_in(ir, inner = resolve_loop(&interior, loop));
    bool splits = after.gathers < before.gathers || (heeds_guards && after.guards < before.guards);
    Namer namer = {block, loop->index};
    if (splits || (!ir->is_general && !loop->from))
        exprs_change_sizes(ir, roots_of(ir->context, loop), name_divisions, &namer);
    if (!splits) {
        add_in_runs(ir, block, loop);
        return;
    }
    exprs_change_sizes(ir, roots_of(ir->context, inner), name_divisions, &namer);
    add_split(&interior, block, loop, inner);
}

static bool is_flat_vector_loop(const Stmt *stmt) {
    EACH(inner, stmt->body)
        if ((!stmt_is_at_point(*inner) && (*inner)->kind != STMT_PREFETCH) ||
            (*inner)->kind == STMT_VOTE)
            return false;
    return stmt->kind == STMT_VECTOR;
}

void split_borders(Ir *ir, Block block) {
    EACH(item, block) {
        Block body = {0};
        split_borders(ir, (*item)->body);
        EACH(stmt, (*item)->body) {
            if (is_flat_vector_loop(*stmt))
                split_loop(ir, &body, *stmt);
            else
                PUSH(ir->context, body, *stmt);
        }
        (*item)->body = body;
    }
}
