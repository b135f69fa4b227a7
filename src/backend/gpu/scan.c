/* A loop that a thread runs alone, and whose iterations pass values only in variables. Several
 * iterations become one statement, so that their loads overlap and neighbours are joined. */
#include "backend/gpu/thread_group.h"

enum { STEPS_AT_ONCE = 8, LEAST_STEPS = 32 };

static bool is_apart(Ir *ir, const Part *loop, const Stage *store) {
    const Expr *place = store->target;
    const Size *step =
        place->kind == EXPR_READ ? stride_of(ir, place, loop->nest.dims.items[0]) : NULL;
    int stores = 0;
    EACH(other, loop->nest.inner)
        stores += stage_stores(*other) && stage_buffer(*other) == place->buffer;
    return step && !size_is(step, 0) && stores == 1 && !stages_read(ir, loop->nest.inner, place);
}

static bool is_scan(const Teams *teams, const Part *loop) {
    Ir *ir = teams->grid->ir;
    EACH(part, loop->body)
        if (part->kind == PART_LOOP || part->nest.dims.count || part->nest.inner.count)
            return false;
    EACH(stage, loop->nest.inner)
        if (stage_stores(*stage) && stage_buffer(*stage)->kind != BUFFER_VARIABLE &&
            !is_apart(ir, loop, *stage))
            return false;
    return is_alone(teams) &&
           size_at_least(ir, index_extent(loop->nest.dims.items[0]), LEAST_STEPS);
}

static const Expr *forward_variable(Ir *ir, const Expr *node, void *latest) {
    (void)ir;
    EACH(stage, *(StagePointers *)latest)
        if (node->buffer == (*stage)->target->buffer) return (*stage)->value;
    return node;
}

/* `latest` has the last store to each variable, in terms of the values before the statement. */
static void add_level(Ir *ir, StagePointers level, StagePointers *latest, StagePointers *others) {
    EACH(item, level) {
        Stage *stage = *item;
        if (stage->condition && stage_buffer(stage)->kind == BUFFER_VARIABLE) {
            stage->value = expr_select(ir, stage->condition, stage->value, stage->target);
            stage->condition = NULL;
        }
        stage_rewrite(ir, stage, forward_variable, latest);
    }
    EACH(stage, level) {
        bool is_new = true;
        EACH(earlier, *latest) {
            if ((*earlier)->target != (*stage)->target) continue;
            *earlier = *stage;
            is_new = false;
        }
        StagePointers *list = stage_buffer(*stage)->kind == BUFFER_VARIABLE ? latest : others;
        if (is_new) PUSH(ir->context, *list, *stage);
    }
}

const Size *add_scan(Teams *teams, Block *block, const Part *loop) {
    Grid *grid = teams->grid;
    Ir *ir = grid->ir;
    const Size *zero = size_constant(ir, 0);
    if (!is_scan(teams, loop)) return zero;
    int steps = affordable_copies(ir, loop->nest.inner, 1, STEPS_AT_ONCE);
    const Size *rounds =
        size_div(ir, index_extent(loop->nest.dims.items[0]), size_constant(ir, steps));
    const Size *round = size_index(ir, "", rounds);
    StagePointers latest = {0};
    StagePointers stages = {0};
    for (int step = 0; step < steps; step++) {
        const Size *index = size_offset(ir, size_scale(ir, round, steps), step);
        Point point = {{loop->nest.dims, ONE(SizeList, &index)}};
        EACH(part, loop->body)
            add_level(ir, at_point(ir, part->nest.outer, point), &latest, &stages);
    }
    EACH(stage, latest) PUSH(ir->context, stages, *stage);
    add_point(grid, add_serial(grid, block, ONE(SizeList, &round)), stages);
    return size_scale(ir, hide_count(grid, rounds), steps);
}
