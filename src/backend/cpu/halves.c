/* Memory serves two streams faster than one, so a reduction of one long row reads both its halves
 * at once. Each half has accumulators of its own, and an odd element joins them at the end. */
#include "backend/cpu/builder.h"
#include "base/text.h"

enum { LONG_ROW_BYTES = 16 << 10, MOST_COST = 12 };

bool only_reads(Ir *ir, StagePointers stages) {
    EACH(stage, stages)
        if (!stage_accumulates(*stage)) return false;
    return stages_cost(ir, stages) <= MOST_COST;
}

static bool has_one_long_stream(const Nest *nest, const Size *dim) {
    Ir *ir = nest->ir;
    int streams = 0;
    ExprList reads = nest_reads(nest);
    EACH(read, reads) {
        if (!expr_uses(*read, dim)) continue;
        if (!has_stride(ir, *read, dim, 1) ||
            !stays_at_least(ir, index_extent(dim), LONG_ROW_BYTES / type_size((*read)->type)))
            return false;
        streams++;
    }
    return streams == 1;
}

static void halve_stage(Nest *nest, Stage *first, const Size *dim, const Size *half) {
    Ir *ir = nest->ir;
    const Expr *whole = first->target;
    const Size *extent = index_extent(dim);
    const Expr *is_odd =
        expr_cast(ir, OW_BOOL, expr_size(ir, OW_I64, size_mod(ir, extent, size_constant(ir, 2))));
    const Expr *rest =
        expr_select(ir, is_odd, expr_substitute(ir, first->value, dim, size_offset(ir, extent, -1)),
                    expr_constant(ir, whole->type, operation_identity(whole->op, whole->type)));
    Stage *second = duplicate(ir->context, first, sizeof *first);
    second->target = expr_accumulator(ir, whole->op, whole->type);
    second->value = expr_substitute(ir, first->value, dim, size_add(ir, half, index_extent(half)));
    first->target = expr_accumulator(ir, whole->op, whole->type);
    first->value = expr_substitute(ir, first->value, dim, half);
    PUSH(ir->context, nest->inner, second);
    nest_replace(
        nest, whole,
        expr_apply(ir, whole->op, expr_apply(ir, whole->op, first->target, second->target), rest));
}

void read_in_halves(Nest *nest) {
    const Size *dim = nest->dims.count == nest->kept + 1 ? nest->dims.items[nest->kept] : NULL;
    if (!dim || dim->rule || !only_reads(nest->ir, nest->inner) || !has_one_long_stream(nest, dim))
        return;
    Ir *ir = nest->ir;
    const Size *half = size_index(ir, format_text(ir->context, "%s/2", dim->name),
                                  size_div(ir, index_extent(dim), size_constant(ir, 2)));
    for (int i = nest->inner.count - 1; i >= 0; i--)
        halve_stage(nest, nest->inner.items[i], dim, half);
    nest->dims.items[nest->kept] = half;
}
