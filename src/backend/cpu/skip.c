#include "backend/cpu/builder.h"

static bool needs_accumulators(Ir *ir, StagePointers stages, const Expr *condition, bool truth) {
    const Expr *known = expr_constant(ir, OW_BOOL, truth);
    EACH(stage, stages) {
        const Expr *parts[] = {(*stage)->target, (*stage)->value, (*stage)->condition};
        for (int i = 0; i < COUNT_OF(parts); i++)
            if (expr_find(ir, expr_replace(ir, parts[i], condition, known), EXPR_ACCUMULATOR))
                return true;
    }
    return false;
}

Block *skip_unless_needed(Builder *builder, Block *block, const Nest *nest) {
    Ir *ir = builder->ir;
    EACH(stage, nest->inner)
        if (!stage_accumulates(*stage)) return block;
    ExprList nodes = all_nodes(ir, nest->outer);
    EACH(node, nodes) {
        const Expr *condition = (*node)->kind == EXPR_SELECT ? (*node)->operands[0] : NULL;
        if (!condition || expr_is_picked(condition) || expr_find(ir, condition, EXPR_ACCUMULATOR))
            continue;
        for (int truth = 0; truth < 2; truth++) {
            if (needs_accumulators(ir, nest->outer, condition, truth)) continue;
            Stmt branch = {STMT_IF, .condition = truth ? expr_apply(ir, OP_NOT, condition, NULL)
                                                       : condition};
            return &add_stmt(builder, block, branch)->body;
        }
    }
    return block;
}
