/* Spares the copy of a tensor that is put together from parts, as a concatenation is. Inlining
 * cannot, as there is no single formula. So the parts are stored where the copy would put them: in
 * a model's result, or in another temporary, such as a padded image.
 *
 *     t[n, c] = a[n, c]; t[n, c + 8] = b[n, c]   ->   p[n + 1, c] = a[n, c]
 *     p[n + 1, c] = t[n, c]                           p[n + 1, c + 8] = b[n, c] */
#include "transform/dependence.h"

/* ---- Into a result that extends an input ---- */

static bool copies_operand(const Stage *stage) {
    return stage->target && !stage->failure && !stage->condition &&
           stage->value->kind == EXPR_LOAD && stage->value->buffer->kind == BUFFER_OPERAND;
}

static const Expr *redirect(Ir *ir, const Expr *node, void *homes) {
    const Buffer *home = node->buffer ? ((const Buffer **)homes)[node->buffer->slot] : NULL;
    return home ? expr_load(ir, home, node->sizes, node->inside) : node;
}

/* Fusion stores any other temporary straight in its result, as that has a single formula. */
void build_in_results(Program *program) {
    Ir *ir = program->ir;
    const Buffer **homes = NEW_ARRAY(ir->context, const Buffer *, program->buffers.count);
    int *stores = NEW_ARRAY(ir->context, int, program->buffers.count);
    bool *has_input = NEW_ARRAY(ir->context, bool, program->buffers.count);
    StagePointers leaves = stage_leaves(ir->context, program->stages);
    EACH(leaf, leaves) {
        stores[stage_buffer(*leaf)->slot]++;
        has_input[stage_buffer(*leaf)->slot] |=
            copies_operand(*leaf) && (*leaf)->value->buffer->phase == EACH_CALL;
    }
    StageList kept = {0};
    EACH(stage, program->stages) {
        const Buffer *source = stage_covers(ir, stage) ? stage->value->buffer : NULL;
        const Buffer *result = source ? stage->target->buffer : NULL;
        if (source && source->kind == BUFFER_TEMPORARY && stores[source->slot] > 1 &&
            has_input[source->slot] && !homes[source->slot] && result->kind == BUFFER_OPERAND &&
            result->slot >= program->operand_count - program->result_count &&
            stores[result->slot] == 1 && list_equals(source->shape, result->shape) &&
            list_equals(stage->value->sizes, stage->target->sizes))
            homes[source->slot] = result;
        else
            PUSH(ir->context, kept, *stage);
    }
    if (kept.count == program->stages.count) return;
    program->stages = kept;
    leaves = stage_leaves(ir->context, kept);
    EACH(leaf, leaves) {
        (*leaf)->target = expr_rewrite(ir, (*leaf)->target, redirect, (void *)homes);
        (*leaf)->value = expr_rewrite(ir, (*leaf)->value, redirect, (void *)homes);
        (*leaf)->condition = expr_rewrite(ir, (*leaf)->condition, redirect, (void *)homes);
    }
}

/* ---- Into another temporary ---- */

typedef struct Uses {
    int reads, writes, first_write, last_write;
    const Stage *copy; /* if not NULL: it has taken the place of this stage's source */
} Uses;

static const Expr *to_destination(Ir *ir, const Expr *node, void *state) {
    const Stage *copy = node->buffer ? ((Uses *)state)[node->buffer->slot].copy : NULL;
    if (!copy) return node;
    return expr_load(
        ir, copy->target->buffer,
        rename_all(ir, copy->target->sizes, (Renaming){copy->value->sizes, node->sizes}),
        node->inside);
}

/* A formula would be inlined anyway, and so would a copy that makes a tensor alone. */
static bool can_forward(Ir *ir, const Stage *copy, int position, const Uses *uses) {
    if (!copy->target || copy->condition || copy->target->kind != EXPR_LOAD ||
        copy->value->kind != EXPR_LOAD || copy->target->inside)
        return false;
    const Buffer *from = copy->value->buffer, *to = copy->target->buffer;
    EACH(subscript, copy->target->sizes)
        if (!size_is_affine(ir, *subscript)) return false;
    return from->kind == BUFFER_TEMPORARY && to->kind == BUFFER_TEMPORARY &&
           from->phase == to->phase && uses[from->slot].reads == 1 && uses[from->slot].writes > 1 &&
           uses[from->slot].last_write < position && uses[to->slot].writes > 1 &&
           uses[to->slot].first_write == position &&
           copy->value->indices.count == copy->domain.count &&
           spans_lines(ir, &(Stage){.target = copy->value}, copy->domain);
}

void forward_copies(Program *program) {
    Ir *ir = program->ir;
    StageList stages = program->stages;
    Uses *uses = NEW_ARRAY(ir->context, Uses, program->buffers.count);
    for (int i = 0; i < stages.count; i++) {
        StagePointers leaves = stage_leaves(ir->context, ONE(StageList, &stages.items[i]));
        AccessList accesses = {0};
        EACH(leaf, leaves) add_accesses(ir, *leaf, &accesses);
        EACH(access, accesses) {
            Uses *own = &uses[access->place->buffer->slot];
            own->reads += !access->writes || !stages.items[i].target; /* a loop's are left alone */
            if (access->writes && !own->writes++) own->first_write = i;
            if (access->writes) own->last_write = i;
        }
    }
    /* Backwards, so that a destination is where it will stay. */
    int first = stages.count;
    for (int i = stages.count - 1; i >= 0; i--) {
        Stage stage = stages.items[i];
        bool forwards = can_forward(ir, &stage, i, uses);
        stage.target = expr_rewrite(ir, stage.target, to_destination, uses);
        if (forwards)
            uses[stage.value->buffer->slot].copy = duplicate(ir->context, &stage, sizeof stage);
        else
            stages.items[--first] = stage;
    }
    if (first) program->stages = (StageList){stages.items + first, stages.count - first, 0};
}
