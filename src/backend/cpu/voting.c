/* Loops that end by a vote run in one of two ways.
 *
 * If every statement is for one point, each lane takes a row, and several vectors are in flight to
 * hide the latency of an iteration. The loop ends when all its lanes are done:
 *
 *     for i in 0..N {                           vector(64) i { a = x[i]
 *         a = x[i]                                  repeat { on = on and a > 1
 *         while a > 1 { a /= 2 }         ->                  go on if any lane is on
 *         y[i] = a                                           a = where(on, a / 2, a) }
 *     }                                             y[i] = a }
 *
 * Otherwise, or if each row walks through memory of its own, a task is one row. Its vectors then
 * run along the formulas in the loop, or along the loop itself (counted.c).
 *
 * Either way, what a loop carries from one iteration to the next stays in variables. */
#include "backend/cpu/voting.h"
#include "base/text.h"

enum {
    FEWEST_ROWS_IN_LANES = 4,
    MOST_VECTORS_IN_FLIGHT = 4,
    BLOCK_TERMS = 32,
    PARALLEL_BIAS = 16 /* a loop may run far longer than its estimate, which threads must be for */
};

typedef struct Voting {
    Rows *rows;
    Builder *builder;
    Ir *ir;
    const Size *lane; /* the row index within a vector, or NULL if a task is one row */
    SizeList scope;   /* the indices of the loops around the present part */
} Voting;

static bool is_variable(const Expr *node) {
    return node->buffer && node->buffer->kind == BUFFER_VARIABLE;
}

static bool is_point(const Part *part) {
    return part->kind == PART_SWEEP && !part->nest.dims.count && !part->nest.inner.count;
}

/* Roughly, the operations of the parts for one row. Each part may add a term of its own to the
 * polynomial, so halves are added. */
static const Size *parts_work(Ir *ir, PartList parts) {
    if (!parts.count) return size_constant(ir, 0);
    int half = parts.count / 2;
    if (half)
        return size_add(ir, parts_work(ir, (PartList){parts.items, half}),
                        parts_work(ir, (PartList){parts.items + half, parts.count - half}));
    const Part *part = parts.items;
    return size_mul(ir, count_points(ir, part->nest.dims),
                    part->kind == PART_LOOP ? parts_work(ir, part->body)
                                            : size_constant(ir, nest_nodes(&part->nest).count));
}

/* ---- Lanes or rows ---- */

/* Whether the stage steps its target by a constant, perhaps under a condition. */
static bool is_counter(const Stage *stage) {
    const Expr *value = stage->value;
    if (value->kind == EXPR_SELECT && value->operands[2] == stage->target)
        value = value->operands[1];
    return (expr_applies(value, OP_ADD) || expr_applies(value, OP_SUB)) &&
           value->operands[0] == stage->target && value->operands[1]->kind == EXPR_CONSTANT;
}

static bool follows_counter(const Nest *loop, const Expr *position) {
    ExprList nodes = expr_nodes(loop->ir, position);
    EACH(stage, loop->inner)
        for (int i = 0; is_counter(*stage) && i < nodes.count; i++)
            if (nodes.items[i] == (*stage)->target) return true;
    return false;
}

/* Whether neighbouring rows go step by step through different memory, which lanes would gather. */
static bool walks_apart(const Nest *loop, const Size *row) {
    ExprList nodes = nest_nodes(loop);
    EACH(item, nodes) {
        const Expr *node = *item;
        if (node->kind == EXPR_PICK && follows_counter(loop, node->operands[0])) return true;
        if (node->kind == EXPR_READ && expr_uses(node, loop->dims.items[0]) &&
            crosses(loop->ir, node, row))
            return true;
    }
    return false;
}

static bool suit_lanes(PartList parts, const Size *row) {
    EACH(part, parts) {
        if (part->kind == PART_LOOP ? walks_apart(&part->nest, row) || !suit_lanes(part->body, row)
                                    : !is_point(part))
            return false;
    }
    return true;
}

static bool is_one_number(const Rows *rows, const Buffer *local) {
    ExprList nodes = nest_nodes(&rows->all);
    EACH(node, nodes)
        if ((*node)->buffer == local && size_varies(read_offset(*node))) return false;
    return size_is(size_product(rows->all.ir, local->shape), 1);
}

/* The shared dimension that lanes run along, or NULL. */
static const Size *choose_lanes(const Rows *rows) {
    SizeList dims = rows->all.dims;
    EACH(local, rows->locals)
        if (!is_one_number(rows, *local)) return NULL;
    const Size *row = dims.count ? dims.items[dims.count - 1] : NULL;
    return row && suit_lanes(rows->parts, row) &&
                   likely_at_least(rows->all.ir, index_extent(row), FEWEST_ROWS_IN_LANES)
               ? row
               : NULL;
}

/* As lanes_for(), but a local bool is a mask of any width. */
static int least_lanes(const Rows *rows, const Size *row) {
    int narrowest = 8;
    ExprList nodes = nest_nodes(&rows->all);
    EACH(item, nodes) {
        const Expr *node = *item;
        bool is_stored = node->buffer && node->buffer->kind < BUFFER_LOCAL;
        bool is_uniform = node->kind == EXPR_CONSTANT ||
                          (is_stored && !expr_uses(node, row) && !expr_is_picked(node));
        if ((node->type != OW_BOOL || is_stored) && !is_uniform &&
            type_size(node->type) < narrowest)
            narrowest = type_size(node->type);
    }
    return rows->builder->target->isa->vector_bytes / narrowest;
}

/* As many vectors as leave room in the registers for what they carry. */
static int lanes_in_flight(const Rows *rows, int least) {
    const Isa *isa = rows->builder->target->isa;
    int carried = 1;
    EACH(local, rows->locals)
        carried += (least * type_size((*local)->type) - 1) / isa->vector_bytes + 1;
    int vectors = MOST_VECTORS_IN_FLIGHT;
    while (vectors > 1 && vectors * carried > isa->registers * 3 / 4) vectors /= 2;
    return least * vectors;
}

/* ---- Variables ---- */

const Expr *add_variable(Builder *builder, ow_type type, const Size *lane) {
    Ir *ir = builder->ir;
    int slot = builder->kernel->variable_count++;
    Buffer variable = {BUFFER_VARIABLE, format_text(ir->context, "variable#%d", slot), type, slot};
    return expr_read(ir, duplicate(ir->context, &variable, sizeof variable),
                     lane ? lane : size_constant(ir, 0), NULL);
}

static const Expr *index_variable(Ir *ir, const Expr *node, void *state) {
    const Voting *voting = state;
    if (!is_variable(node)) return node;
    return expr_read(ir, node->buffer, voting->lane ? voting->lane : size_constant(ir, 0), NULL);
}

static void place_locals(Voting *voting) {
    Rows *rows = voting->rows;
    Ir *ir = voting->ir;
    EACH(item, rows->locals) {
        Buffer *local = *item;
        if (is_one_number(rows, local)) {
            local->kind = BUFFER_VARIABLE;
            local->slot = voting->builder->kernel->variable_count++;
        } else {
            reserve_local(voting->builder, local,
                          size_scale(ir, size_product(ir, local->shape), type_size(local->type)));
        }
    }
    nest_rewrite(&rows->all, index_variable, voting);
}

void add_copy(Builder *builder, Block *block, const Expr *place, const Expr *value) {
    Block *point = &add_stmt(builder, block, (Stmt){STMT_POINT})->body;
    add_stmt(builder, point, (Stmt){STMT_STORE, .place = place, .value = value});
}

/* Whether the store is to one element throughout the loop, which touches no other of its memory. */
static bool stays_in_place(const Voting *voting, const Nest *loop, const Stage *store) {
    const Expr *place = store->target;
    if (!stage_stores(store) || store->condition || place->kind != EXPR_READ ||
        is_variable(place) ||
        list_without(voting->ir->context, place->indices, voting->scope).count)
        return false;
    ExprList nodes = nest_nodes(loop);
    EACH(node, nodes)
        if ((*node)->buffer && memory_of((*node)->buffer) == place->buffer && *node != place)
            return false;
    return true;
}

/* Scalar replacement: such an element is loaded before the loop. Returns the stores for after it.
 */
static StageList promote_elements(Voting *voting, Block *block, const Nest *loop) {
    Ir *ir = voting->ir;
    StageList stores = {0};
    EACH(stage, loop->inner) {
        if (!stays_in_place(voting, loop, *stage)) continue;
        const Expr *place = (*stage)->target;
        const Expr *variable = add_variable(voting->builder, place->type, voting->lane);
        add_copy(voting->builder, block, variable, place);
        PUSH(ir->context, stores, (Stage){.target = place, .value = variable});
        ExprPointers roots = stage_roots(ir->context, loop->inner);
        EACH(root, roots) **root = expr_replace(ir, **root, place, variable);
    }
    return stores;
}

/* ---- Statements ---- */

/* A row that has passed the vote is under its condition, until a stage changes what that reads. */
static void assume_after_vote(Ir *ir, PartList parts, const Stage *vote, const Expr *fact) {
    const Expr *yes = expr_constant(ir, OW_BOOL, 1);
    ExprList nodes = expr_nodes(ir, fact);
    bool has_passed = false;
    EACH(part, parts) {
        StagePointers stages = nest_stages(&part->nest);
        bool changes = false;
        EACH(node, nodes) changes |= (*node)->buffer && stages_write(stages, *node);
        if (changes && part->kind == PART_LOOP) return;
        EACH(stage, stages) {
            ExprPointers roots = stage_roots(ir->context, ONE(StagePointers, stage));
            for (int i = 0; has_passed && i < roots.count; i++)
                if (*roots.items[i] != fact || i > 0)
                    *roots.items[i] = expr_replace(ir, *roots.items[i], fact, yes);
            has_passed |= *stage == vote;
        }
        if (changes && has_passed) return;
    }
}

static void add_point(Voting *voting, Block *block, StagePointers stages) {
    Block *point = &add_stmt(voting->builder, block, (Stmt){STMT_POINT})->body;
    EACH(item, stages) {
        Stage *stage = *item;
        if (stage->condition && is_variable(stage->target)) {
            stage->value = expr_select(voting->ir, stage->condition, stage->value, stage->target);
            stage->condition = NULL;
        }
        if (stage_vote(stage))
            add_stmt(voting->builder, point, (Stmt){STMT_VOTE, .condition = stage->condition});
        else
            add_stages(voting->builder, point, ONE(StagePointers, item));
    }
}

/* The points of a sweep vote by storing a 1, which is looked at after the sweep. */
static void add_voting_sweep(Voting *voting, Block *block, Nest *nest, Stage *vote) {
    Ir *ir = voting->ir;
    const Buffer *ballot = add_local(voting->builder, "votes", OW_I64, size_constant(ir, 8));
    vote->failure = NULL;
    vote->target = element_of(ir, ballot, size_constant(ir, 0));
    add_copy(voting->builder, block, vote->target, expr_constant(ir, OW_I64, 0));
    add_sweep(voting->rows, block, nest, NULL);
    add_stmt(voting->builder, &add_stmt(voting->builder, block, (Stmt){STMT_POINT})->body,
             (Stmt){STMT_VOTE, .condition = expr_cast(ir, OW_BOOL, vote->target)});
}

static void add_parts(Voting *voting, Block *block, PartList parts);

/* If the point has the two stores of a compensated sum, it gets one that only adds the term to the
 * residual. Returns the two, which then take the residual into the total; else none. */
static StagePointers defer_compensation(Ir *ir, Nest *point) {
    for (int i = 0; i + 1 < point->outer.count; i++) {
        Stage *residual = point->outer.items[i], *total = point->outer.items[i + 1];
        const Expr *addend = addend_of(ir, residual);
        if (!addend || total->condition ||
            total->value != expr_apply(ir, OP_ADD, total->target, addend))
            continue;
        Nest later = {ir};
        PUSH(ir->context, later.outer, residual);
        PUSH(ir->context, later.outer, total);
        nest_replace(&later, addend, residual->target);
        Stage each = {.target = residual->target, .value = addend};
        StagePointers rest = {0};
        EACH(stage, point->outer)
            if (*stage != total)
                PUSH(ir->context, rest,
                     *stage == residual ? duplicate(ir->context, &each, sizeof each) : *stage);
        point->outer = rest;
        return later.outer;
    }
    return (StagePointers){0};
}

/* Compensation makes each term wait four times as long for the one before, so it is done once for a
 * block of terms. */
static bool add_sum_in_blocks(Voting *voting, Stmt *repeat, PartList parts) {
    Ir *ir = voting->ir;
    Stage *vote = is_point(parts.items) ? vote_in(parts.items) : NULL;
    StagePointers later = {0};
    EACH(part, parts)
        if (vote && is_point(part) && !later.count) later = defer_compensation(ir, &part->nest);
    if (!later.count) return false;
    repeat->pitch = size_scale(ir, repeat->pitch, BLOCK_TERMS);
    Block *block = &repeat->body;
    const Size *index = size_index(ir, repeat->index->name, size_constant(ir, BLOCK_TERMS));
    add_parts(voting, add_loop(voting->builder, block, index, NULL), parts);
    add_point(voting, block, later);
    add_point(voting, block, ONE(StagePointers, &vote));
    return true;
}

static void add_iterations(Voting *voting, Block *block, const Part *loop) {
    Ir *ir = voting->ir;
    Stmt head = {STMT_LOOP, .index = loop->nest.dims.items[0], .size = size_constant(ir, 1)};
    EACH(part, loop->body) {
        const Stage *vote = vote_in(part);
        if (!vote) continue;
        head.is_endless = stage_vote(vote) >= VOTE_WHILE;
        if (voting->lane || !is_point(part)) continue;
        assume_after_vote(ir, loop->body, vote, vote->condition);
        if (!voting->builder->target->fuses) continue;
        if (add_counted_rows(voting->builder, block, head.index, loop->body)) return;
        if (loop->body.count > 1) continue;
        if (add_counted_loop(voting->builder, block, head.index, part->nest.outer)) return;
        head.first = skip_quiet_iterations(voting->builder, block, head.index, part->nest.outer);
        if (head.first) head.end = index_extent(head.index);
    }
    if (head.is_endless) head.pitch = as_argument(ir, parts_work(ir, loop->body));
    PUSH(ir->context, voting->scope, head.index);
    Stmt *repeat = add_stmt(voting->builder, block, head);
    if (!head.is_endless || !add_sum_in_blocks(voting, repeat, loop->body))
        add_parts(voting, &repeat->body, loop->body);
    voting->scope.count--;
}

static void add_parts(Voting *voting, Block *block, PartList parts) {
    EACH(part, parts) {
        if (part->kind == PART_LOOP) {
            StageList stores = promote_elements(voting, block, &part->nest);
            add_iterations(voting, block, part);
            EACH(store, stores) add_copy(voting->builder, block, store->target, store->value);
        } else if (is_point(part)) {
            add_point(voting, block, part->nest.outer);
        } else if (vote_in(part)) {
            add_voting_sweep(voting, block, &part->nest, vote_in(part));
        } else {
            add_sweep(voting->rows, block, &part->nest, NULL);
        }
    }
}

/* ---- The tasks ---- */

/* A counter mostly takes the rows through all of a dimension that it subscripts. */
static const Size *estimate_work(const Rows *rows) {
    Ir *ir = rows->all.ir;
    const Size *work = size_mul(ir, count_points(ir, rows->all.dims), parts_work(ir, rows->parts));
    const Size *walked = size_constant(ir, 0);
    ExprList nodes = nest_nodes(&rows->all);
    EACH(node, nodes)
        if ((*node)->kind == EXPR_PICK && follows_counter(&rows->all, (*node)->operands[0]))
            walked = size_max(ir, walked, index_extent((*node)->sizes.items[0]));
    return size_is(walked, 0) ? size_scale(ir, work, PARALLEL_BIAS)
                              : size_max(ir, work, size_scale(ir, walked, sizeof(float)));
}

void schedule_voting_rows(Rows *rows) {
    Builder *builder = rows->builder;
    Nest *all = &rows->all;
    Ir *ir = all->ir;
    builder->kernel->work = estimate_work(rows);
    rows->points = size_constant(ir, 1);
    Axis *row = &(Axis){choose_lanes(rows), .has_vectors = true};
    Stmt vector = {STMT_VECTOR};
    Schedule *schedule = &builder->kernel->schedule;
    schedule->layout = row->dim ? LAYOUT_COLUMNS : all->dims.count ? LAYOUT_ROWS : LAYOUT_WHOLE;
    if (row->dim) {
        add_phrase(ir->context, &schedule->choices, "a row in each lane, until all lanes are done");
        vector.least_lanes = least_lanes(rows, row->dim);
        vector.lanes = lanes_in_flight(rows, vector.least_lanes);
        row->tile = size_min(ir, index_extent(row->dim), size_constant(ir, vector.lanes));
    }
    AxisList axes = complete_axes(ir, all->dims, ONE(AxisList, &row));
    parameterize_parts(all, rows->parts);
    SizeList tiles = {0};
    SizeList locals = cut_axes(builder, all, all->dims, axes, &tiles);
    Voting voting = {rows, builder, ir, row->local, list_join(ir->context, tiles, locals)};
    voting.scope = list_join(ir->context, voting.scope, builder->kernel->group->loops);
    place_locals(&voting);
    Block *block = add_loops(builder, add_tasks(builder, tiles),
                             list_slice(locals, 0, locals.count - (row->dim != NULL)));
    vector.index = voting.lane;
    add_parts(&voting, voting.lane ? &add_stmt(builder, block, vector)->body : block, rows->parts);
}
