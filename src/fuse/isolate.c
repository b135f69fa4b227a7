#include "fuse/fuse.h"

/* The innermost reduction, unless it is the only one and differs at every point. */
static const Expr *reduction_to_store(Ir *ir, const Stage *stage) {
    ExprList nodes = expr_nodes(ir, stage->value);
    const Expr *first = NULL;
    EACH(node, nodes) {
        if ((*node)->kind != EXPR_REDUCE) continue;
        if (first) return first;
        first = *node;
    }
    return first && first->indices.count < stage->domain.count ? first : NULL;
}

void isolate_reductions(Program *program) {
    Ir *ir = program->ir;
    StageList stages = {0};
    EACH(stage, program->stages) {
        for (const Expr *reduction; (reduction = reduction_to_store(ir, stage));) {
            Stage own = temporary_stage(program, "reduced", reduction->indices, reduction);
            PUSH(ir->context, stages, own);
            stage->value = expr_replace(ir, stage->value, reduction, own.target);
        }
        PUSH(ir->context, stages, *stage);
    }
    program->stages = stages;
}
