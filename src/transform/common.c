/* Common subexpressions, over whole stages. A model's layers each work out the same mask or the
 * same rotary angles, and check the same lengths; and products that share an input each quantise
 * it.
 *
 *     a[i] = f(x[i])                        a[i] = f(x[i])
 *     b[j] = f(x[j])                   ->   y[i] = a[i] * a[i]
 *     y[i] = a[i] * b[i] */
#include "transform/dependence.h"

typedef struct Matcher {
    Ir *ir;
    int *writes, *pending;     /* by slot: all its stores, and those still to come */
    const Buffer **duplicates; /* by slot: the earlier temporary with the same elements, or NULL */
    Table indices, stages;
} Matcher;

static const Expr *redirect(Ir *ir, const Expr *node, void *state) {
    const Matcher *matcher = state;
    const Buffer *first = node->buffer ? matcher->duplicates[node->buffer->slot] : NULL;
    return first ? expr_load(ir, first, node->sizes, node->inside) : node;
}

/* The same indices for all stages, by their extents and by how deep their binding lies. */
static SizeList canonical_indices(Matcher *matcher, SizeList indices, int depth) {
    Ir *ir = matcher->ir;
    SizeList canonical = {0};
    EACH(index, indices) {
        const Size *extent = index_extent(*index);
        int key[] = {depth, canonical.count, extent->id, (*index)->is_picked};
        const void **known = table_slot(ir->context, &matcher->indices, key, sizeof key);
        if (!*known)
            *known =
                (*index)->is_picked ? size_picked_index(ir, extent) : size_index(ir, "", extent);
        PUSH(ir->context, canonical, *known);
    }
    return canonical;
}

static const Expr *rebind(Ir *ir, const Expr *node, void *state) {
    if (node->kind != EXPR_REDUCE && node->kind != EXPR_PICK) return node;
    Expr model = *node;
    const Expr **body = &model.operands[node->kind == EXPR_PICK];
    model.sizes = canonical_indices(state, node->sizes, expr_nodes(ir, *body).count);
    *body = expr_rename(ir, *body, (Renaming){node->sizes, model.sizes});
    return expr_make(ir, model);
}

static bool is_settled(Matcher *matcher, const Stage *stage) {
    if (!stage->target || stage->target->kind != EXPR_LOAD) return false;
    const Buffer *buffer = stage->target->buffer;
    if (!stage->failure && (buffer->kind != BUFFER_TEMPORARY || matcher->writes[buffer->slot] > 1 ||
                            !list_equals(stage->target->sizes, stage->domain)))
        return false;
    ExprList loads = stage_loads(matcher->ir, stage);
    EACH(load, loads)
        if (matcher->pending[memory_of((*load)->buffer)->slot]) return false;
    return true;
}

/* The buffer of the first stage that is like this one, which may be its own. */
static const Buffer *first_like(Matcher *matcher, const Stage *stage) {
    Ir *ir = matcher->ir;
    Renaming renaming = {stage->domain, canonical_indices(matcher, stage->domain, 0)};
    const Expr *parts[] = {stage->value, stage->condition};
    LIST(int) key = {0};
    PUSH(ir->context, key, stage->failure ? (int)stage->failure->status : OW_OK);
    for (int i = 0; i < COUNT_OF(parts); i++)
        PUSH(ir->context, key,
             parts[i] ? expr_rewrite(ir, expr_rename(ir, parts[i], renaming), rebind, matcher)->id
                      : -1);
    EACH(index, renaming.to) PUSH(ir->context, key, (*index)->id);
    const void **first =
        table_slot(ir->context, &matcher->stages, key.items, sizeof(int) * (size_t)key.count);
    if (!*first) *first = stage->target->buffer;
    return *first;
}

void share_common_stages(Program *program) {
    Ir *ir = program->ir;
    int count = program->buffers.count;
    if (program->tile_rules.count) return;
    Matcher matcher = {ir, NEW_ARRAY(ir->context, int, count), NEW_ARRAY(ir->context, int, count),
                       NEW_ARRAY(ir->context, const Buffer *, count)};
    StagePointers leaves = stage_leaves(ir->context, program->stages);
    EACH(leaf, leaves) {
        int slot = memory_of(stage_buffer(*leaf))->slot;
        matcher.pending[slot] = ++matcher.writes[slot];
    }
    StageList kept = {0};
    EACH(stage, program->stages) {
        leaves = stage_leaves(ir->context, ONE(StageList, stage));
        EACH(leaf, leaves) stage_rewrite(ir, *leaf, redirect, &matcher);
        const Buffer *first = is_settled(&matcher, stage) ? first_like(&matcher, stage) : NULL;
        EACH(leaf, leaves) matcher.pending[memory_of(stage_buffer(*leaf))->slot]--;
        if (first && first != stage->target->buffer)
            matcher.duplicates[stage->target->buffer->slot] = first;
        else
            PUSH(ir->context, kept, *stage);
    }
    program->stages = kept;
}
