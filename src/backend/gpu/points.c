/* Stages, written out for the points that a thread has in hand. */
#include "backend/gpu/grid.h"

const Size *both_exist(Ir *ir, const Size *left, const Size *right) {
    return left && right ? size_min(ir, left, right) : left ? left : right;
}

/* A read that does not move with the point is in range even where the point does not exist. */
static const Expr *guard_read(Ir *ir, const Expr *node, void *state) {
    const Point *point = state;
    if (node->kind != EXPR_READ || node->buffer->is_value) return node;
    if (!point->guards_all &&
        list_without(ir->context, node->indices, point->position.from).count == node->indices.count)
        return node;
    return expr_read(ir, node->buffer, read_offset(node),
                     both_exist(ir, node->inside, point->exists));
}

static bool is_variable(const Expr *node) {
    return node->buffer && node->buffer->kind == BUFFER_VARIABLE;
}

static void guard_stage(Ir *ir, Stage *stage, Point point) {
    stage_rewrite(ir, stage, guard_read, &point);
    if (is_variable(stage->target)) return;
    const Expr *holds = expr_apply(ir, OP_AT_MOST, expr_constant(ir, OW_I64, 0),
                                   expr_size(ir, OW_I64, point.exists));
    stage->condition = stage->condition ? expr_apply(ir, OP_AND, holds, stage->condition) : holds;
}

StagePointers at_point(Ir *ir, StagePointers stages, Point point) {
    StagePointers copies = {0};
    EACH(stage, stages) {
        Stage *copy = duplicate(ir->context, *stage, sizeof **stage);
        if (point.exists) guard_stage(ir, copy, point);
        stage_rename(ir, copy, point.position);
        PUSH(ir->context, copies, copy);
    }
    return copies;
}

/* Each element of a local that one thread has to itself is a variable of its own. */
static const Expr *name_variable(Ir *ir, const Expr *node, void *state) {
    Grid *grid = state;
    if (!is_variable(node)) return node;
    const void *key[] = {node->buffer, read_offset(node)};
    const void **known = table_slot(ir->context, &grid->variables, key, sizeof key);
    if (!*known) {
        int slot = grid->kernel->variable_count++;
        Buffer variable = {BUFFER_VARIABLE,
                           format_text(ir->context, "%s.%d", node->buffer->name, slot), node->type,
                           slot};
        *known = duplicate(ir->context, &variable, sizeof variable);
    }
    return expr_read(ir, *known, size_constant(ir, 0), NULL);
}

typedef struct Lifter {
    Grid *grid;
    Block *block;
    Table indices; /* by position */
    bool is_done;
} Lifter;

/* Lanes that pick the same row then share its index, and their accesses are neighbours. */
static const Expr *lift_pick(Ir *ir, const Expr *node, void *state) {
    Lifter *lifter = state;
    if (node->kind != EXPR_PICK) return node;
    const Expr *position = node->operands[0];
    if (expr_is_picked(position) || expr_find(ir, position, EXPR_PICK)) {
        lifter->is_done = false;
        return node;
    }
    const Size *picked = node->sizes.items[0];
    const void **index = table_slot(ir->context, &lifter->indices, &position->id, sizeof(int));
    if (!*index) {
        *index = size_index(ir, "", size_alias(ir, size_constant(ir, INT64_MAX)));
        add_to(lifter->grid, lifter->block, (Stmt){STMT_LET, .index = *index, .value = position});
    }
    return expr_substitute(ir, node->operands[1], picked, *index);
}

static void lift_picks(Grid *grid, Block *block, Nest *nest) {
    Lifter lifter = {grid, block};
    while (!lifter.is_done) {
        lifter.is_done = true;
        nest_rewrite(nest, lift_pick, &lifter);
    }
}

static const Expr *combine_pairwise(Ir *ir, Operation op, const Expr **values, int count) {
    if (count == 1) return values[0];
    const Expr *left = combine_pairwise(ir, op, values, count / 2);
    return expr_apply(ir, op, left,
                      combine_pairwise(ir, op, values + count / 2, count - count / 2));
}

/* A hand's count fits 32 bits, which add faster. */
static const Expr *narrow_count(Ir *ir, const Expr *accumulator, const Expr *value) {
    bool counts = accumulator->op == OP_ADD && value->type == OW_I64 && value->kind == EXPR_CAST &&
                  value->operands[0]->type == OW_BOOL;
    return counts ? expr_cast(ir, OW_I32, value->operands[0]) : value;
}

/* What all copies feed to the accumulator. Those under one condition are tested once. */
static const Expr *total_for(Ir *ir, const Expr *accumulator, StagePointers copies) {
    StagePointers feeding = {0};
    ExprList values = {0};
    ow_type type = OW_AUTO;
    EACH(copy, copies) {
        if ((*copy)->target != accumulator) continue;
        const Expr *value = narrow_count(ir, accumulator, (*copy)->value);
        type = type && type != value->type ? accumulator->type : value->type;
        PUSH(ir->context, feeding, *copy);
        PUSH(ir->context, values, value);
    }
    EACH(value, values) *value = expr_cast(ir, type, *value);
    const Expr *nothing = expr_constant(ir, type, operation_identity(accumulator->op, type));
    ExprList totals = {0};
    for (int first = 0, end = 0; first < feeding.count; first = end) {
        const Expr *condition = feeding.items[first]->condition;
        while (end < feeding.count && feeding.items[end]->condition == condition) end++;
        const Expr *total =
            combine_pairwise(ir, accumulator->op, values.items + first, end - first);
        PUSH(ir->context, totals, condition ? expr_select(ir, condition, total, nothing) : total);
    }
    if (!totals.count) return nothing;
    return expr_cast(ir, accumulator->type,
                     combine_pairwise(ir, accumulator->op, totals.items, totals.count));
}

Stmt *add_points(Grid *grid, Hand hand, StagePointers stages) {
    Ir *ir = grid->ir;
    Nest copies = {ir};
    EACH(point, hand.points) {
        StagePointers own = at_point(ir, stages, *point);
        EACH(copy, own) PUSH(ir->context, copies.outer, *copy);
    }
    nest_rewrite(&copies, name_variable, grid);
    Stmt *added = add_to(grid, hand.block, (Stmt){STMT_POINT});
    lift_picks(grid, &added->body, &copies);
    EACH(item, copies.outer) {
        const Stage *copy = *item;
        if (stage_accumulates(copy)) continue;
        add_to(grid, &added->body,
               (Stmt){copy->failure ? STMT_CHECK : STMT_STORE, .place = copy->target,
                      .value = copy->value, .condition = copy->condition});
    }
    EACH(stage, stages)
        if (stage_accumulates(*stage))
            add_to(grid, &added->body,
                   (Stmt){STMT_ACCUMULATE, .place = (*stage)->target,
                          .value = total_for(ir, (*stage)->target, copies.outer)});
    return added;
}

Stmt *add_point(Grid *grid, Block *block, StagePointers stages) {
    Point here = {0};
    return add_points(grid, (Hand){block, ONE(PointList, &here)}, stages);
}
