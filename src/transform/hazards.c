/* Removes write-after-read hazards. A formula reads the values from before its statement, but a
 * kernel stores its points in any order. So what a store could overwrite before it is read is first
 * computed into a temporary. An input that overlaps an output is copied for the same reason.
 *
 *     y[i] = y[N - 1 - i]   ->   t[i] = y[N - 1 - i]
 *                                y[i] = t[i] */
#include "transform/fuse.h"

typedef enum Use { UNUSED, READ_IN_PLACE, READ_ELSEWHERE } Use;

static Use use_of(ExprList nodes, const Stage *stage, const Buffer *buffer) {
    Use use = UNUSED;
    EACH(node, nodes) {
        if ((*node)->buffer != buffer) continue;
        if (stage->target->kind == EXPR_PICK || !list_equals((*node)->sizes, stage->target->sizes))
            return READ_ELSEWHERE;
        use = READ_IN_PLACE;
    }
    return use;
}

/* Whether data picks one row for the whole stage, in which each point has its own element. */
static bool picks_one_row(Ir *ir, const Stage *stage) {
    for (const Expr *pick = stage->target; pick->kind == EXPR_PICK; pick = pick->operands[1])
        if (expr_uses_any(pick->operands[0], stage->domain) ||
            use_of(expr_nodes(ir, pick->operands[0]), stage, stage_buffer(stage)) != UNUSED)
            return false;
    return stage->target->kind == EXPR_PICK;
}

/* What stands for `part` of the stage, after it has been computed ahead if need be. */
static const Expr *read_ahead(Program *program, const Stage *stage, const Expr *part,
                              StageList *stages) {
    Ir *ir = program->ir;
    const Buffer *target = stage_buffer(stage);
    const Expr *rest = picks_one_row(ir, stage) ? expr_replace(ir, part, stage->target,
                                                               expr_constant(ir, target->type, 0))
                                                : part;
    if (use_of(expr_nodes(ir, rest), stage, target) != READ_ELSEWHERE) return part;
    Stage ahead = temporary_stage(program, target->name, stage->domain, part);
    PUSH(program->ir->context, *stages, ahead);
    return ahead.target;
}

static const Expr *pick_ahead(Program *program, const Stage *stage, const Expr *target,
                              StageList *stages) {
    if (target->kind != EXPR_PICK) return target;
    const Expr *position = read_ahead(program, stage, target->operands[0], stages);
    return expr_pick(program->ir, target->sizes.items[0], position,
                     pick_ahead(program, stage, target->operands[1], stages));
}

static StageList protect(Program *program, StageList stages) {
    StageList safe = {0};
    EACH(stage, stages) {
        stage->body = protect(program, stage->body);
        if (stage->target && stage->domain.count) {
            stage->value = read_ahead(program, stage, stage->value, &safe);
            stage->condition = read_ahead(program, stage, stage->condition, &safe);
            stage->target = pick_ahead(program, stage, stage->target, &safe);
        }
        PUSH(program->ir->context, safe, *stage);
    }
    return safe;
}

void protect_old_values(Program *program) {
    program->stages = protect(program, program->stages);
}

static bool is_overwritten_before_use(const Program *program, const Buffer *input,
                                      OperandClass class) {
    bool is_stale = false;
    EACH(stage, program->stages) {
        StagePointers leaves = stage_leaves(program->ir->context, ONE(StageList, stage));
        uint32_t written = 0;
        Use use = UNUSED;
        EACH(leaf, leaves) {
            const Buffer *target = stage_buffer(*leaf);
            if (target->kind == BUFFER_OPERAND) written |= (uint32_t)1 << target->slot;
            Use own = use_of(stage_loads(program->ir, *leaf), *leaf, input);
            if (own != UNUSED) use = stage->target ? own : READ_ELSEWHERE;
        }
        is_stale |= (class.overlaps & written) != 0;
        if (is_stale ? use != UNUSED : use == READ_ELSEWHERE && (class.same_as & written))
            return true;
        is_stale |= (class.same_as & written) != 0;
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
    StagePointers leaves = stage_leaves(ir->context, program->stages);
    EACH(leaf, leaves) stage_rewrite(ir, *leaf, redirect, pair);
    PUSH(ir->context, *stages, copy);
}

void protect_inputs(Program *program, const Signature *signature) {
    StageList stages = {0};
    for (int slot = 0; slot < program->operand_count; slot++) {
        OperandClass class = signature->operands[slot];
        Buffer *input = program->buffers.items[slot];
        if (!(class.same_as | class.overlaps)) continue;
        if (class.same_as) input->same_as = program->buffers.items[__builtin_ctz(class.same_as)];
        input->overlaps_output = class.overlaps != 0;
        if (is_overwritten_before_use(program, input, class)) copy_input(program, input, &stages);
    }
    EACH(stage, program->stages) PUSH(program->ir->context, stages, *stage);
    program->stages = stages;
}
