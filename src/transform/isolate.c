#include "base/text.h"
#include "transform/fuse.h"

typedef struct Isolator {
    Program *program;
    StageList stages;
    SizeList loops;
    Table stored; /* reductions whose temporaries are still right */
    const Expr *spared;
    const Stage *user;
} Isolator;

/* Its points are its indices, but for those of the loops around. */
static SizeList points_of(const Isolator *isolator, const Expr *reduction) {
    return list_without(isolator->program->ir->context, reduction->indices, isolator->loops);
}

static const void **stored_as(Isolator *isolator, const Expr *reduction) {
    return table_slot(isolator->program->ir->context, &isolator->stored, &reduction->id,
                      sizeof reduction->id);
}

static const char *name_of(const Isolator *isolator, const Expr *reduction) {
    static const char *const names[] = {[OP_ADD] = "sum", [OP_MUL] = "prod", [OP_MIN] = "min",
                                        [OP_MAX] = "max", [OP_AND] = "all",  [OP_OR] = "any"};
    Context *context = isolator->program->ir->context;
    return format_text(context, "%s in %s", names[reduction->op],
                       buffer_title(context, stage_buffer(isolator->user)));
}

static const Expr *store_reduction(Ir *ir, const Expr *node, void *state) {
    Isolator *isolator = state;
    if (node->kind != EXPR_REDUCE || node == isolator->spared) return node;
    const void **stored = stored_as(isolator, node);
    if (*stored) return *stored;
    Stage own = temporary_stage(isolator->program, name_of(isolator, node),
                                points_of(isolator, node), node);
    PUSH(ir->context, isolator->stages, own);
    return *stored = own.target;
}

/* The only reduction of a plain store may stay, if it differs at every point. */
static const Expr *reduction_to_spare(Isolator *isolator, const Stage *stage) {
    ExprList nodes = stage_nodes(isolator->program->ir, stage);
    const Expr *only = NULL;
    EACH(node, nodes) {
        if ((*node)->kind != EXPR_REDUCE) continue;
        if (only || stage->condition || stage->target->kind == EXPR_PICK) return NULL;
        only = *node;
    }
    if (!only || *stored_as(isolator, only)) return NULL;
    return points_of(isolator, only).count == stage->domain.count ? only : NULL;
}

static StageList isolate(Program *program, StageList stages, SizeList loops) {
    Ir *ir = program->ir;
    Isolator isolator = {.program = program, .loops = loops};
    EACH(stage, stages) {
        if (stage->target) {
            isolator.user = stage;
            isolator.spared = reduction_to_spare(&isolator, stage);
            stage_rewrite(ir, stage, store_reduction, &isolator);
        } else {
            stage->body =
                isolate(program, stage->body, list_join(ir->context, loops, stage->domain));
        }
        PUSH(ir->context, isolator.stages, *stage);
        if (!stage->failure) isolator.stored = (Table){0};
    }
    return isolator.stages;
}

void isolate_reductions(Program *program) {
    program->stages = isolate(program, program->stages, (SizeList){0});
}
