#include "compile/usage.h"

#include "autodiff/autodiff.h"
#include "ir/bounds.h"

static uint32_t operand_bit(const Buffer *buffer) {
    return buffer->kind == BUFFER_OPERAND ? (uint32_t)1 << buffer->slot : 0;
}

/* No two points of a store have the same target, so it is enough to count them. */
static bool writes_all(Ir *ir, const Stage *stage) {
    if (!stage->target || stage->condition || stage->target->kind != EXPR_LOAD) return false;
    const Buffer *target = stage->target->buffer;
    return operand_bit(target) && guard_holds(ir, count_points(ir, stage->domain), IS_EQUAL,
                                              size_product(ir, target->shape));
}

static void find_accesses(const Program *program, Usage *usage) {
    Ir *ir = program->ir;
    uint32_t replaced = 0;
    EACH(stage, program->stages) {
        StagePointers leaves = stage_leaves(ir->context, ONE(StageList, stage));
        EACH(leaf, leaves) {
            ExprList loads = stage_loads(ir, *leaf);
            EACH(load, loads) usage->needed |= operand_bit((*load)->buffer) & ~replaced;
            usage->written |= operand_bit(stage_buffer(*leaf));
        }
        if (writes_all(ir, stage)) replaced |= operand_bit(stage_buffer(stage));
    }
    usage->needed |= usage->written & ~replaced;
}

static bool is_copy(const Program *program, uint32_t written) {
    StagePointers leaves = stage_leaves(program->ir->context, program->stages);
    uint32_t sources = 0;
    EACH(leaf, leaves) {
        if ((*leaf)->failure || (*leaf)->condition || (*leaf)->target->kind != EXPR_LOAD)
            return false;
        const Expr *value = (*leaf)->value;
        while (value->kind == EXPR_CAST) value = value->operands[0];
        if (value->kind == EXPR_LOAD)
            sources |= operand_bit(value->buffer);
        else if (value->kind != EXPR_CONSTANT)
            return false;
    }
    /* A copy of no elements has no stages. */
    return leaves.count == 0 ||
           (__builtin_popcount(sources & ~written) == 1 && __builtin_popcount(written) == 1);
}

/* A bool is not, as any byte that is not zero becomes 1. */
static bool is_verbatim(const Program *program) {
    if (program->stages.count != 1) return false;
    const Stage *stage = &program->stages.items[0];
    if (!writes_all(program->ir, stage)) return false;
    const Expr *target = stage->target;
    const Expr *source = stage->value;
    if (source->kind != EXPR_LOAD || source->type != target->type || source->type == OW_BOOL ||
        source->sizes.count != target->sizes.count)
        return false;
    for (int d = 0; d < target->sizes.count; d++)
        if (source->sizes.items[d] != target->sizes.items[d] &&
            !guard_equals(program->ir, target->buffer->shape.items[d], 1))
            return false;
    return true;
}

Plan *find_usage(Context *context, const Request *request, Usage *usage) {
    Ir *ir = NEW(context, Ir);
    ir->context = context;
    Program *program =
        lower_definition(ir, request->definition, request->signature, request->symbols);
    expand_gradients(program, 0, false);
    *usage = (Usage){0};
    find_accesses(program, usage);
    usage->is_copy = is_copy(program, usage->written);
    usage->is_verbatim = usage->is_copy && is_verbatim(program);
    return plan_start(program).plan;
}
