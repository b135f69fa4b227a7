/* Distributes the points of a box over threads, and unrolls the stages over each thread's tile.
 * Neighbouring threads get neighbouring vectors, so that a warp's accesses coalesce. With 2
 * threads, 2 lanes and 2 copies, points 0 to 7 go to the threads 0 0 1 1 0 0 1 1. */
#include "backend/gpu/grid.h"

ThreadSet single_thread(Ir *ir) {
    const Size *zero = size_constant(ir, 0);
    const Size *one = size_constant(ir, 1);
    return (ThreadSet){zero, one, zero, one, 1, 1, true};
}

/* A vector lies wholly on one side of an edge, so its lanes share one test, and can be joined. */
static void add_vector(Ir *ir, PointList *points, Point first, int lanes, const Size *edge) {
    SizeList position = first.position.to;
    if (edge) first.exists = both_exist(ir, first.exists, size_rename(ir, edge, first.position));

    PUSH(ir->context, *points, first);
    for (int lane = 1; lane < lanes; lane++) {
        first.position.to = list_join(ir->context, (SizeList){0}, position);
        first.position.to.items[position.count - 1] =
            size_offset(ir, position.items[position.count - 1], lane);
        PUSH(ir->context, *points, first);
    }
}

ThreadTile distribute(Grid *grid, Block *block, SizeList dims, ThreadSet thread_set,
                      const Size *edge) {
    Ir *ir = grid->ir;
    int last = dims.count - 1;
    SizeList extents = extents_of(ir, dims);
    if (dims.count)
        extents.items[last] =
            size_div(ir, extents.items[last], size_constant(ir, thread_set.lanes));
    make_room_for(grid, count_points(ir, dims));
    const Size *count = count_parameter(grid, size_product(ir, extents));
    EACH(extent, extents) *extent = count_parameter(grid, *extent);

    const Size *share = size_scale(ir, thread_set.size, thread_set.copies);
    const Size *first = size_add(ir, size_mul(ir, thread_set.group, share), thread_set.member);
    ThreadTile thread_tile = {block};
    if (thread_set.loops) {
        const Size *index = size_index(ir, "", count);
        thread_tile.block =
            add_range(grid, block, index, first, size_mul(ir, thread_set.groups, share));
        first = index;
    }
    for (int copy = 0; copy < thread_set.copies; copy++) {
        const Size *number = size_add(ir, first, size_scale(ir, thread_set.size, copy));
        Point point = {{dims, unflatten(grid, thread_tile.block, number, extents)}};
        const Size *after = size_offset(ir, size_sub(ir, count, number), -1);
        if (!always_at_most(ir, size_constant(ir, 0), after)) point.exists = after;
        if (dims.count)
            point.position.to.items[last] =
                size_scale(ir, point.position.to.items[last], thread_set.lanes);
        add_vector(ir, &thread_tile.points, point, thread_set.lanes, edge);
    }
    return thread_tile;
}

/* The points after the last whole vector, one for each thread. */
static void distribute_rest(Grid *grid, Block *block, const Size *dim, ThreadSet thread_set,
                            StagePointers stages) {
    Ir *ir = grid->ir;
    const Size *vectors = size_div(ir, index_extent(dim), size_constant(ir, thread_set.lanes));
    const Size *whole = size_scale(ir, count_parameter(grid, vectors), thread_set.lanes);
    const Size *worker =
        size_add(ir, size_mul(ir, thread_set.group, thread_set.size), thread_set.member);
    block = add_range(grid, block, dim, size_add(ir, whole, worker),
                      size_mul(ir, thread_set.groups, thread_set.size));
    add_point(grid, block, stages);
}

void distribute_stages(Grid *grid, Block *block, SizeList dims, ThreadSet thread_set,
                       StagePointers stages, const Size *edge, bool has_rest) {
    add_points(grid, distribute(grid, block, dims, thread_set, edge), stages);
    if (has_rest && thread_set.lanes > 1)
        distribute_rest(grid, block, dims.items[0], thread_set, stages);
}

/* ---- How many points a thread takes at a time ---- */

static bool steps_closely(Ir *ir, const Expr *access, const Size *lane, int most_step) {
    for (int step = -1; step <= most_step; step++)
        if (step && has_stride(ir, access, lane, step)) return true;
    return false;
}

/* With more lanes, neighbouring threads would no longer touch neighbouring memory at once. */
int widest_lanes(Ir *ir, StagePointers stages, const Size *lane, int most_step) {
    int widest = WIDEST_ACCESS;
    int most_indices = 0;
    ExprList nodes = all_nodes(ir, stages);
    EACH(item, nodes) {
        const Expr *access = *item;
        if (!access->buffer || access->buffer->kind >= BUFFER_LOCAL ||
            access->indices.count < most_indices || !steps_closely(ir, access, lane, most_step))
            continue;
        if (access->indices.count > most_indices || type_size(access->type) > widest)
            widest = type_size(access->type);
        most_indices = access->indices.count;
    }
    return WIDEST_ACCESS / widest;
}

bool proved_multiple(Ir *ir, const Size *size, int factor) {
    return proved_equal(ir, size_mod(ir, size, size_constant(ir, factor)), size_constant(ir, 0));
}

int lanes_dividing(Ir *ir, const Size *extent, int lanes) {
    while (lanes > 1 && !proved_multiple(ir, extent, lanes)) lanes /= 2;
    return lanes;
}

int lanes_aligning(Ir *ir, const Expr *access, SizeList near, int lanes) {
    int bytes = type_size(access->type);
    while (lanes > 1 && access->buffer->kind == BUFFER_OPERAND &&
           access->buffer->alignment < lanes * bytes)
        lanes /= 2;
    SizeParts parts = size_parts(ir, read_offset(access));
    EACH(part, parts)
        while (lanes > 1 && !list_contains(near, part->variable) &&
               !proved_multiple(ir, part->coefficient, lanes * bytes))
            lanes /= 2;
    return lanes;
}

int affordable_copies(Ir *ir, StagePointers stages, int lanes, int copies) {
    int cost = stages_cost(ir, stages);
    while (copies > 1 && cost * lanes * copies > MOST_UNROLLED) copies /= 2;
    return copies;
}

/* ---- Stages, unrolled over a thread tile ---- */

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

static const Expr *point_exists(Ir *ir, Point point) {
    return expr_apply(ir, OP_AT_MOST, expr_constant(ir, OW_I64, 0),
                      expr_size(ir, OW_I64, point.exists));
}

static void guard_stage(Ir *ir, Stage *stage, Point point) {
    stage_rewrite(ir, stage, guard_read, &point);
    if (is_variable(stage->target)) return;
    const Expr *holds = point_exists(ir, point);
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

const Expr *value_or_zero(Ir *ir, const Expr *value, Point point) {
    value = expr_rename(ir, expr_rewrite(ir, value, guard_read, &point), point.position);
    return expr_select(ir, point_exists(ir, point), value, expr_constant(ir, value->type, 0));
}

void push_store(Ir *ir, StagePointers *stages, const Expr *target, const Expr *value) {
    Stage stage = {.target = target, .value = value};
    PUSH(ir->context, *stages, duplicate(ir->context, &stage, sizeof stage));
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

/* A thread tile's count fits 32 bits, which add faster. */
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

Stmt *add_points(Grid *grid, ThreadTile thread_tile, StagePointers stages) {
    Ir *ir = grid->ir;
    Nest copies = {ir};
    EACH(point, thread_tile.points) {
        StagePointers own = at_point(ir, stages, *point);
        EACH(copy, own) PUSH(ir->context, copies.outer, *copy);
    }
    nest_rewrite(&copies, name_variable, grid);
    Stmt *added = add_to(grid, thread_tile.block, (Stmt){STMT_POINT});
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
    return add_points(grid, (ThreadTile){block, ONE(PointList, &here)}, stages);
}
