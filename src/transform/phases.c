/* Binding-time analysis. Each temporary gets the phase of what it is made of, so that a model
 * computes it only as often as that changes.
 *
 *     w[k] = f32(q[k]) * scale      ONCE, as q and scale are constants
 *     mask[i, j] = j <= i           EACH_SIZE, as its extents are the call's
 *     y[i] = sum(k: x[i, k] * w[k]) EACH_CALL */
#include "ir/bounds.h"
#include "transform/fuse.h"

static Phase earlier(Phase left, Phase right) {
    return left < right ? left : right;
}

static Phase size_phase(const Size *size) {
    Phase phase = ONCE;
    EACH(term, size->terms) {
        EACH(factor, term->factors) {
            const Size *atom = *factor;
            if (atom->kind == SIZE_SYMBOL) return EACH_SIZE;
            phase = earlier(phase, size_phase(atom->left));
            if (atom->right) phase = earlier(phase, size_phase(atom->right));
        }
    }
    return phase;
}

Phase expr_phase(Ir *ir, const Expr *expr) {
    Phase phase = ONCE;
    ExprList nodes = expr_nodes(ir, expr);
    EACH(node, nodes) {
        if ((*node)->buffer) phase = earlier(phase, (*node)->buffer->phase);
        EACH(size, (*node)->sizes) phase = earlier(phase, size_phase(*size));
        if ((*node)->inside) phase = earlier(phase, size_phase((*node)->inside));
    }
    return phase;
}

/* A loop runs as a whole, so all that it writes has one phase. */
static Phase stage_phase(Ir *ir, const Stage *stage) {
    Phase phase = earlier(expr_phase(ir, stage->target),
                          earlier(expr_phase(ir, stage->value), expr_phase(ir, stage->condition)));
    EACH(index, stage->domain) phase = earlier(phase, size_phase(*index));
    EACH(inner, stage->body) phase = earlier(phase, stage_phase(ir, inner));
    return phase;
}

static bool lower_phases(Program *program) {
    bool has_changed = false;
    EACH(stage, program->stages) {
        Phase phase = stage_phase(program->ir, stage);
        StagePointers leaves = stage_leaves(program->ir->context, ONE(StageList, stage));
        EACH(leaf, leaves) {
            Buffer *target = program->buffers.items[stage_buffer(*leaf)->slot];
            has_changed |= phase < target->phase;
            target->phase = earlier(target->phase, phase);
        }
    }
    return has_changed;
}

/* A phase runs as a whole before the next, which must not see a later state of what it reads. */
static bool demote_rewritten(Program *program) {
    Context *context = program->ir->context;
    Phase *readers = NEW_ARRAY(context, Phase, program->buffers.count);
    for (int slot = 0; slot < program->buffers.count; slot++) readers[slot] = ONCE;
    bool has_changed = false;
    StagePointers leaves = stage_leaves(context, program->stages);
    EACH(leaf, leaves) {
        Buffer *target = program->buffers.items[stage_buffer(*leaf)->slot];
        has_changed |= readers[target->slot] < target->phase;
        target->phase = earlier(target->phase, readers[target->slot]);
        ExprList loads = stage_loads(program->ir, *leaf);
        EACH(load, loads)
            readers[(*load)->buffer->slot] = earlier(readers[(*load)->buffer->slot], target->phase);
    }
    return has_changed;
}

static const Expr *round_correctly(Ir *ir, const Expr *node, void *state) {
    (void)state;
    bool is_inexact = (node->op >= OP_EXP && node->op <= OP_ATAN) || node->op == OP_POW;
    if (node->kind != EXPR_APPLY || node->type != OW_F32 || !is_inexact) return node;
    const Expr *right = node->operands[1] ? expr_cast(ir, OW_F64, node->operands[1]) : NULL;
    return expr_cast(ir, OW_F32,
                     expr_apply(ir, node->op, expr_cast(ir, OW_F64, node->operands[0]), right));
}

static void settle_phases(Program *program) {
    while (lower_phases(program) || demote_rewritten(program)) continue;
}

/* A device's memory is short, so it keeps nothing for one size. */
static void demote_for_device(Program *program, StagePointers leaves) {
    EACH(leaf, leaves) {
        Buffer *buffer = program->buffers.items[stage_buffer(*leaf)->slot];
        if (buffer->phase == EACH_SIZE) buffer->phase = EACH_CALL;
    }
    settle_phases(program);
}

void infer_phases(Program *program) {
    program->has_phases = true;
    for (int slot = program->operand_count; slot < program->buffers.count; slot++) {
        Buffer *buffer = program->buffers.items[slot];
        buffer->phase = ONCE;
        EACH(extent, buffer->shape) buffer->phase = earlier(buffer->phase, size_phase(*extent));
    }
    settle_phases(program);
}

void find_phases(Program *program, const Target *target) {
    infer_phases(program);
    bool is_on_device = target && is_gpu(target);
    StagePointers leaves = stage_leaves(program->ir->context, program->stages);
    EACH(leaf, leaves)
        if (stage_buffer(*leaf)->phase != EACH_CALL && (!is_on_device || target->gpu.has_f64))
            stage_rewrite(program->ir, *leaf, round_correctly, NULL);
    if (is_on_device) demote_for_device(program, leaves);
}
