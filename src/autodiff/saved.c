/* Chooses what a forward call keeps for its gradient. A value is computed again unless that costs
 * more than writing it to memory and reading it back. That leaves long sums, as of a linear layer,
 * whose values the derivative needs. Attention's scores are short sums, and far outnumber their
 * factors.
 *
 *     g[m, f] = sum(d: x[m, d] * w[f, d])        forward:    saved[F * m + f] = g[m, f]
 *     y[m, f] = tanh(g[m, f])                    gradient:   g[m, f] = saved[F * m + f]
 *
 * Both calls make the same choice from the same stages, and lay the sums out one after another. */
#include "autodiff/reversal.h"

enum {
    FEWEST_TERMS = 256,  /* a multiply-add costs about 1 / 64 of an element's round trip */
    GREATEST_GROWTH = 16 /* beside the elements that it reads */
};

static bool is_worth_saving(Ir *ir, const Stage *stage, const Expr *node) {
    if (node->kind != EXPR_REDUCE || node->op != OP_ADD || node->type != OW_F32 ||
        list_without(ir->context, node->indices, stage->domain).count ||
        !guard_at_least(ir, count_points(ir, node->sizes), FEWEST_TERMS))
        return false;
    const Size *read = size_constant(ir, 0), *count = count_points(ir, node->indices);
    ExprList nodes = expr_nodes(ir, node);
    bool is_product = true; /* else it runs along a row that the gradient reads anyway */
    EACH(load, nodes) {
        if (!(*load)->buffer) continue;
        read = size_add(ir, read, size_product(ir, (*load)->buffer->shape));
        is_product &= (*load)->indices.count < node->operands[0]->indices.count;
    }
    return is_product && guard_holds(ir, count, IS_AT_MOST, size_scale(ir, read, GREATEST_GROWTH));
}

/* Lists the nodes whose values a derivative may need: all but those that are only added up. */
static void list_needed(Ir *ir, const Expr *node, ExprList *needed, int depth) {
    enum { DEEPEST = 8 };
    bool is_linear = node->kind == EXPR_CAST || expr_applies(node, OP_ADD) ||
                     expr_applies(node, OP_SUB) || expr_applies(node, OP_NEGATE);
    for (int i = 0; i < 3 && node->operands[i]; i++) {
        if (is_linear && depth < DEEPEST)
            list_needed(ir, node->operands[i], needed, depth + 1);
        else
            expr_collect(ir, node->operands[i], needed);
    }
}

static const void **need_of(Context *context, Table *needs, const Buffer *buffer) {
    return table_slot(context, needs, &buffer->slot, sizeof buffer->slot);
}

/* For each stage, the sums that it is to lose. */
static ExprList *choose_sums(Ir *ir, StageList stages) {
    ExprList *chosen = NEW_ARRAY(ir->context, ExprList, stages.count);
    Table needs = {0};
    for (int i = stages.count - 1; i >= 0; i--) {
        const Stage *stage = &stages.items[i];
        StagePointers leaves = stage_leaves(ir->context, ONE(StageList, stage));
        EACH(leaf, leaves) {
            ExprList needed = {0};
            if ((*leaf)->pullback_depth) continue;
            if (stage->target && !stage->condition &&
                !*need_of(ir->context, &needs, stage_buffer(stage)))
                list_needed(ir, stage->value, &needed, 0);
            else
                needed = stage_nodes(ir, *leaf);
            EACH(node, needed) {
                if ((*node)->buffer) *need_of(ir->context, &needs, (*node)->buffer) = *node;
                if (stage->target && !stage->failure && is_worth_saving(ir, stage, *node))
                    PUSH(ir->context, chosen[i], *node);
            }
        }
    }
    return chosen;
}

SavedSums find_saved_sums(Program *program, StageList stages) {
    Ir *ir = program->ir;
    const ExprList *chosen = choose_sums(ir, stages);
    SavedSums saved = {0};
    for (int i = 0; i < stages.count; i++) {
        Stage stage = stages.items[i];
        for (int k = chosen[i].count - 1; k >= 0; k--) { /* one may be inside another */
            const Expr *sum = chosen[i].items[k];
            SizeList unused = list_without(ir->context, stage.domain, sum->indices);
            Stage own = temporary_stage(program, buffer_title(ir->context, stage_buffer(&stage)),
                                        list_without(ir->context, stage.domain, unused), sum);
            stage.value = expr_replace(ir, stage.value, sum, own.target);
            PUSH(ir->context, saved.stages, own);
            PUSH(ir->context, saved.elements, own.target);
        }
        PUSH(ir->context, saved.stages, stage);
    }
    return saved;
}

/* Its element in `saved`. It moves `*start` past all of them. */
static const Expr *place_of_sum(Ir *ir, const Buffer *saved, const Expr *element,
                                const Size **start) {
    const Size *position = size_add(ir, *start, flat_position(ir, element->sizes));
    *start = size_add(ir, *start, count_points(ir, element->sizes));
    return expr_load(ir, saved, ONE(SizeList, &position), NULL);
}

void save_sums(Program *program) {
    Ir *ir = program->ir;
    SavedSums sums = find_saved_sums(program, program->stages);
    const Size *start = size_constant(ir, 0);
    const Expr **next = sums.elements.items;
    program->stages = (StageList){0};
    EACH(stage, sums.stages) {
        PUSH(ir->context, program->stages, *stage);
        if (next == sums.elements.items + sums.elements.count || stage->target != *next) continue;
        PUSH(ir->context, program->stages,
             (Stage){stage->domain, place_of_sum(ir, program->saved, *next++, &start),
                     stage->target});
    }
    program->saved->shape = list_join(ir->context, (SizeList){0}, ONE(SizeList, &start));
}

void resume_sums(Ir *ir, StageList stages, ExprList elements, const Buffer *saved) {
    const Size *start = size_constant(ir, 0), *total = start;
    EACH(element, elements) total = size_add(ir, total, count_points(ir, (*element)->sizes));
    if (saved->shape.count != 1 || !guard_holds(ir, total, IS_EQUAL, saved->shape.items[0])) return;
    const Expr **next = elements.items;
    EACH(stage, stages)
        if (next < elements.items + elements.count && stage->target == *next)
            stage->value = place_of_sum(ir, saved, *next++, &start);
}
