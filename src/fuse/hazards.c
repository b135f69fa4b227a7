#include "fuse/fuse.h"

typedef enum Use { UNUSED, READ_IN_PLACE, READ_ELSEWHERE } Use;

static bool has_same_subscripts(const Expr *left, const Expr *right) {
    bool same = left->sizes.count == right->sizes.count;
    for (int d = 0; same && d < left->sizes.count; d++)
        same = left->sizes.items[d] == right->sizes.items[d];
    return same;
}

static Use use_of(Ir *ir, const Stage *stage, const Buffer *buffer) {
    Use use = UNUSED;
    ExprList nodes = expr_nodes(ir, stage->value);
    EACH(node, nodes) {
        if ((*node)->buffer != buffer) continue;
        if (!has_same_subscripts(*node, stage->target)) return READ_ELSEWHERE;
        use = READ_IN_PLACE;
    }
    return use;
}

static bool is_overwritten_before_use(const Program *program, const Buffer *input,
                                      OperandClass class) {
    bool is_stale = false;
    EACH(stage, program->stages) {
        const Buffer *target = stage->target->buffer;
        uint32_t bit = target->kind == BUFFER_OPERAND ? (uint32_t)1 << target->slot : 0;
        Use use = use_of(program->ir, stage, input);
        is_stale |= (class.overlaps & bit) != 0;
        if (is_stale ? use != UNUSED : use == READ_ELSEWHERE && (class.same_as & bit)) return true;
        is_stale |= (class.same_as & bit) != 0;
    }
    return false;
}

static const Expr *redirect(Ir *ir, const Expr *node, void *state) {
    const Buffer **pair = state;
    return node->buffer == pair[0] ? expr_load(ir, pair[1], node->sizes, node->inside) : node;
}

static void copy_input(Program *program, const Buffer *input, StageList *stages) {
    Ir *ir = program->ir;
    SizeList domain = indices_over(ir, input->shape);
    Stage copy = temporary_stage(program, input->name, domain, expr_load(ir, input, domain, NULL));
    const Buffer *pair[] = {input, copy.target->buffer};
    EACH(stage, program->stages) stage->value = expr_rewrite(ir, stage->value, redirect, pair);
    PUSH(ir->context, *stages, copy);
}

void resolve_hazards(Program *program, const Signature *signature) {
    Ir *ir = program->ir;
    StageList stages = {0};
    for (int slot = 0; slot < program->operand_count; slot++) {
        OperandClass class = signature->operands[slot];
        const Buffer *input = program->buffers.items[slot];
        if ((class.same_as | class.overlaps) && is_overwritten_before_use(program, input, class))
            copy_input(program, input, &stages);
    }
    EACH(stage, program->stages) {
        const Buffer *target = stage->target->buffer;
        if (use_of(ir, stage, target) == READ_ELSEWHERE) {
            Stage ahead = temporary_stage(program, target->name, stage->domain, stage->value);
            PUSH(ir->context, stages, ahead);
            stage->value = ahead.target;
        }
        PUSH(ir->context, stages, *stage);
    }
    program->stages = stages;
}
