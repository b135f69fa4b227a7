/* Moves loop-invariant stages before their loops. Fusion never moves work out of a loop, and a
 * product's factor is packed ahead only if the loop does not write it.
 *
 *     for t in 0..L {                           w[j, k] = f32(q[j, k]) * scale[k]
 *         w[j, k] = f32(q[j, k]) * scale[k]     for t in 0..L {
 *         h[k] = sum(j: h[j] * w[j, k])     ->      h[k] = sum(j: h[j] * w[j, k])
 *     }                                         }
 *
 * A loop has at least one iteration, so nothing is computed that was not before. A small stage
 * stays, as its values would otherwise go through memory instead of registers. */
#include "transform/dependence.h"

/* A stage is small if its points are fewer than the cost of a launch divided by this. */
enum { SHARE_OF_A_LAUNCH = 64 };

typedef struct Hoister {
    Ir *ir;
    int64_t fewest_points;
    int *writes; /* by slot: how many stages store to it */
} Hoister;

static bool is_worth_hoisting(const Hoister *hoister, const Stage *stage) {
    Ir *ir = hoister->ir;
    const Expr *reduction = stage_reduction(ir, stage);
    SizeList points =
        reduction ? list_join(ir->context, stage->domain, reduction->sizes) : stage->domain;
    return likely_at_least(ir, count_points(ir, points), hoister->fewest_points);
}

/* The only store to a temporary writes all of it, and comes before all its loads. */
static bool can_hoist(const Hoister *hoister, const Stage *stage, const Stage *loop) {
    if (!stage->target || stage->failure || stage->condition) return false;
    const Buffer *buffer = stage_buffer(stage);
    return buffer->kind == BUFFER_TEMPORARY && hoister->writes[buffer->slot] == 1 &&
           list_equals(stage->target->sizes, stage->domain) &&
           is_invariant(hoister->ir, stage->value, loop);
}

static StageList hoist(const Hoister *hoister, StageList stages) {
    Context *context = hoister->ir->context;
    StageList result = {0};
    EACH(stage, stages) {
        StageList *body = &stage->body;
        *body = hoist(hoister, *body);
        for (int i = 0; i < body->count; i++) {
            if (!can_hoist(hoister, &body->items[i], stage) ||
                !is_worth_hoisting(hoister, &body->items[i]))
                continue;
            PUSH(context, result, body->items[i]);
            remove_stage(body, i--);
        }
        if (stage->target || body->count) PUSH(context, result, *stage);
    }
    return result;
}

void hoist_stages(Program *program, const Target *target) {
    Context *context = program->ir->context;
    Hoister hoister = {program->ir, target->launch_cost / SHARE_OF_A_LAUNCH,
                       NEW_ARRAY(context, int, program->buffers.count)};
    StagePointers leaves = stage_leaves(context, program->stages);
    EACH(leaf, leaves) hoister.writes[stage_buffer(*leaf)->slot]++;
    program->stages = hoist(&hoister, program->stages);
}
