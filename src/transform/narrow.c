/* Keeps weights as narrow as they are stored. A large constant that is cheaply decoded from
 * narrower ones would be computed once and kept, so it is inlined into its readers instead.
 *
 *     w[v, d] = f32(half[v, d])
 *     y[i, d] = w[token[i], d]     ->   y[i, d] = f32(half[token[i], d]) */
#include "ir/bounds.h"
#include "transform/fuse.h"

static bool holds_several(Ir *ir, const Expr *load, const Buffer *unpacked) {
    return type_size(load->type) == 1 && likely_holds(ir, size_product(ir, load->buffer->shape),
                                                      IS_LESS, size_product(ir, unpacked->shape));
}

/* Whether the stage makes a large tensor from as many narrower elements, or from packed ones. */
static bool widens(Ir *ir, const Stage *stage) {
    enum { LARGE_COUNT = 1 << 14 };
    const Buffer *buffer = stage_buffer(stage);
    if (!likely_at_least(ir, size_product(ir, buffer->shape), LARGE_COUNT)) return false;
    ExprList loads = stage_loads(ir, stage);
    EACH(load, loads)
        if ((type_size((*load)->type) < type_size(buffer->type) ||
             holds_several(ir, *load, buffer)) &&
            !list_without(ir->context, stage->domain, (*load)->indices).count)
            return true;
    return false;
}

static bool is_cheap_decoding(Ir *ir, const Stage *stage) {
    enum { MOST_COST = 160 };
    int cost = 0;
    ExprList nodes = expr_nodes(ir, stage->value);
    EACH(node, nodes) {
        if ((*node)->kind == EXPR_REDUCE || (*node)->kind == EXPR_PICK) return false;
        cost += (*node)->kind == EXPR_APPLY && !type_is_float((*node)->type) ? 1 : expr_cost(*node);
    }
    return cost <= MOST_COST && !stage->condition &&
           list_equals(stage->target->sizes, stage->domain) && widens(ir, stage);
}

static const Expr *decode_at_load(Ir *ir, const Expr *node, void *decodings) {
    const Stage *stage =
        node->buffer && !node->inside ? ((const Stage **)decodings)[node->buffer->slot] : NULL;
    return stage ? expr_rename(ir, stage->value, (Renaming){stage->domain, node->sizes}) : node;
}

void keep_constants_narrow(Program *program) {
    Ir *ir = program->ir;
    infer_phases(program);
    const Stage **decodings = NEW_ARRAY(ir->context, const Stage *, program->buffers.count);
    int *writes = NEW_ARRAY(ir->context, int, program->buffers.count);
    StagePointers leaves = stage_leaves(ir->context, program->stages);
    EACH(leaf, leaves) writes[stage_buffer(*leaf)->slot]++;
    EACH(leaf, leaves) {
        stage_rewrite(ir, *leaf, decode_at_load, (void *)decodings);
        const Buffer *buffer = stage_buffer(*leaf);
        bool is_settled =
            buffer->phase == ONCE && writes[buffer->slot] == 1 &&
            !list_without(ir->context, (*leaf)->value->indices, (*leaf)->domain).count;
        ExprList loads = is_settled ? stage_loads(ir, *leaf) : (ExprList){0};
        EACH(load, loads) is_settled &= writes[(*load)->buffer->slot] <= 1;
        if (is_settled && is_cheap_decoding(ir, *leaf)) decodings[buffer->slot] = *leaf;
    }
    bool *is_read = NEW_ARRAY(ir->context, bool, program->buffers.count);
    EACH(leaf, leaves) {
        ExprList loads = stage_loads(ir, *leaf);
        EACH(load, loads) is_read[(*load)->buffer->slot] = true;
    }
    int count = 0;
    EACH(stage, program->stages) {
        int slot = stage->target ? stage_buffer(stage)->slot : 0;
        if (!stage->target || !decodings[slot] || is_read[slot])
            program->stages.items[count++] = *stage;
    }
    program->stages.count = count;
}
