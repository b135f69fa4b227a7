#include "fuse/dependence.h"

/* Whether each dimension is either picked, or covered by an index of its own. */
static bool spans_lines(Ir *ir, const Stage *stage) {
    const Expr *target = without_picks(stage->target);
    if (target->inside || target->indices.count != target->sizes.count ||
        stage_reduction(ir, stage))
        return false;
    for (int d = 0; d < target->sizes.count; d++) {
        const Size *index = target->sizes.items[d];
        if (index->kind != SIZE_INDEX ||
            (!index->is_picked && !list_contains(stage->domain, index)) ||
            !size_holds(ir, index_extent(index), IS_EQUAL, target->buffer->shape.items[d]))
            return false;
    }
    return true;
}

static bool reads(Ir *ir, const Stage *stage, const Buffer *buffer) {
    ExprList loads = stage_loads(ir, stage);
    EACH(load, loads)
        if (memory_of((*load)->buffer) == buffer) return true;
    return false;
}

/* The position of the formula that last wrote all of `buffer`, with only checks since; or -1. */
static int find_formula(Ir *ir, StageList earlier, const Buffer *buffer) {
    for (int i = earlier.count - 1; i >= 0 && i >= earlier.count - MOST_SKIPPED; i--) {
        const Stage *stage = &earlier.items[i];
        if (!stage->target || stage_barrier(ir, stage)) break;
        if (stage->failure && !reads(ir, stage, buffer)) continue;
        return stage->target->buffer == buffer && !stage->condition && spans_lines(ir, stage) ? i
                                                                                              : -1;
    }
    return -1;
}

/* y[n, at[n]] = new, after y[n, d] = old, is y[n, d] = where(at[n] == d, new, old). */
static Stage merge(Ir *ir, const Stage *formula, const Stage *scatter) {
    const Expr *condition = scatter->condition ? scatter->condition : expr_constant(ir, OW_BOOL, 1);
    const Expr *hit = expr_constant(ir, OW_BOOL, 1);
    SizeList domain = without_picks(scatter->target)->sizes;
    for (const Expr *pick = scatter->target; pick->kind == EXPR_PICK; pick = pick->operands[1]) {
        const Size *line = size_index(ir, "line", index_extent(pick->sizes.items[0]));
        const Expr *position =
            expr_select(ir, condition, pick->operands[0], expr_constant(ir, OW_I64, (Bits)-1));
        hit = expr_apply(ir, OP_AND, hit,
                         expr_apply(ir, OP_EQUAL, position, expr_size(ir, OW_I64, line)));
        domain = rename_all(ir, domain, (Renaming){pick->sizes, {&line, 1, 0}});
    }
    Stage merged = *formula;
    stage_rename(ir, &merged, (Renaming){formula->target->sizes, domain});
    merged.value = expr_select(ir, hit, scatter->value, merged.value);
    return merged;
}

StageList merge_scatters(Ir *ir, StageList stages) {
    StageList result = {0};
    EACH(original, stages) {
        Stage stage = *original;
        bool is_scatter = stage.target && stage.target->kind == EXPR_PICK &&
                          !reads(ir, &stage, stage_buffer(&stage));
        int position = is_scatter ? find_formula(ir, result, stage_buffer(&stage)) : -1;
        if (position >= 0 && spans_lines(ir, &stage)) {
            stage = merge(ir, &result.items[position], &stage);
            for (result.count--; position < result.count; position++)
                result.items[position] = result.items[position + 1];
        }
        PUSH(ir->context, result, stage);
    }
    return result;
}
