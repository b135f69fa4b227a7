/* Removes stores that a later stage overwrites, such as the zeros that a result starts as, so that
 * each element is written once. A fill before a formula or a scan is dropped, and the scan carries
 * its last slice in a temporary. A fill before a scatter becomes part of it:
 *
 *     y[n, d] = 0
 *     y[n, at[n]] = 1   ->   y[n, d] = where(at[n] == d, 1, 0) */
#include "transform/dependence.h"

enum { MOST_STAGES = 32 }; /* that are searched */

static bool reads(Ir *ir, const Stage *stage, const Buffer *buffer) {
    ExprList loads = stage_loads(ir, stage);
    EACH(load, loads)
        if (memory_of((*load)->buffer) == buffer) return true;
    return false;
}

static bool touches(Ir *ir, const Stage *stage, const Buffer *buffer) {
    StagePointers leaves = stage_leaves(ir->context, ONE(StageList, stage));
    EACH(leaf, leaves)
        if (stage_buffer(*leaf) == buffer || reads(ir, *leaf, buffer)) return true;
    return false;
}

/* The position of the last stage to touch `buffer`, if that is a formula for all of it; or -1. */
static int find_formula(Ir *ir, StageList earlier, const Buffer *buffer) {
    for (int i = earlier.count - 1; i >= 0 && i >= earlier.count - MOST_STAGES; i--) {
        const Stage *stage = &earlier.items[i];
        if (touches(ir, stage, buffer))
            return stage_covers(ir, stage) && stage->target->buffer == buffer ? i : -1;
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

static void absorb_formula(Ir *ir, StageList *earlier, Stage *scatter) {
    const Buffer *buffer = stage_buffer(scatter);
    int position = find_formula(ir, *earlier, buffer);
    if (position < 0 || !earlier->items || reads(ir, scatter, buffer) ||
        stage_reduction(ir, scatter) || !spans_lines(ir, scatter, scatter->domain))
        return;
    const Stage *formula = &earlier->items[position];
    EACH(stage, *earlier) /* the formula moves past those after it */
        if (stage >= formula && ((stage > formula && !stage->failure) ||
                                 stage_reduction(ir, stage) || stage_barrier(ir, stage)))
            return;
    *scatter = merge(ir, formula, scatter);
    remove_stage(earlier, position);
}

/* Whether the store fills one slice in each iteration, and the loop reads only earlier slices. */
static bool is_scan(Ir *ir, const Stage *loop, const Stage *store) {
    const Size *index = loop->domain.items[0];
    if (!store->target || !store->target->buffer || store->condition ||
        !spans_lines(ir, store, list_join(ir->context, loop->domain, store->domain)))
        return false;
    int dimension = list_position(store->target->sizes, index);
    int writes = 0;
    AccessList accesses = {0};
    StagePointers leaves = stage_leaves(ir->context, loop->body);
    EACH(leaf, leaves) add_accesses(ir, *leaf, &accesses);
    EACH(access, accesses) {
        const Expr *place = access->place;
        if (memory_of(place->buffer) != store->target->buffer) continue;
        writes += access->writes;
        if (access->writes) continue;
        if (dimension < 0 || place->buffer != store->target->buffer ||
            !always_at_most(ir, size_offset(ir, place->sizes.items[dimension], 1), index))
            return false;
    }
    return dimension >= 0 && writes == 1;
}

/* Reading the slice that the last iteration wrote is reading a temporary that holds just that. */
static void carry_slice(Program *program, StageList *earlier, Stage *loop, Stage store,
                        int position) {
    Ir *ir = program->ir;

    const Size *before = size_offset(ir, loop->domain.items[0], -1);
    SizeList previous =
        rename_all(ir, store.target->sizes, (Renaming){loop->domain, ONE(SizeList, &before)});
    ExprList loads = stage_loads(ir, &store);
    const Expr *read = NULL;
    EACH(load, loads)
        if ((*load)->buffer == store.target->buffer && list_equals((*load)->sizes, previous))
            read = *load;
    if (!read || stage_reduction(ir, &store)) return;
    Stage carry =
        temporary_stage(program, "carried", store.domain, expr_constant(ir, read->type, 0));
    program->buffers.items[carry.target->buffer->slot]->phase = read->buffer->phase;
    PUSH(ir->context, *earlier, carry);
    carry.value = expr_replace(ir, store.value, read, carry.target);
    store.value = carry.target;
    StageList body = {0};
    for (int i = 0; i < loop->body.count; i++) {
        if (i == position) PUSH(ir->context, body, carry);
        PUSH(ir->context, body, i == position ? store : loop->body.items[i]);
    }
    loop->body = body;
}

static void streamline_scans(Program *program, StageList *earlier, Stage *loop) {
    StageList body = loop->body; /* backwards, so that a carry moves none of the stages to come */
    for (int i = body.count - 1; i >= 0 && body.count <= MOST_STAGES; i--) {
        const Stage *store = &body.items[i];
        if (!is_scan(program->ir, loop, store)) continue;
        int position = find_formula(program->ir, *earlier, stage_buffer(store));
        if (position >= 0) remove_stage(earlier, position);
        carry_slice(program, earlier, loop, body.items[i], i);
    }
}

static void drop_formula(Ir *ir, StageList *earlier, const Stage *later) {
    const Buffer *buffer = later->target->buffer;
    int position = reads(ir, later, buffer) ? -1 : find_formula(ir, *earlier, buffer);
    if (position >= 0) remove_stage(earlier, position);
}

StageList merge_overwrites(Program *program, StageList stages) {
    Ir *ir = program->ir;
    StageList result = {0};
    EACH(original, stages) {
        Stage stage = *original;
        streamline_scans(program, &result, &stage);
        if (stage.target && stage.target->kind == EXPR_PICK) absorb_formula(ir, &result, &stage);
        if (stage.target && stage_covers(ir, &stage) &&
            stage.target->buffer->kind == BUFFER_OPERAND)
            drop_formula(ir, &result, &stage);
        PUSH(ir->context, result, stage);
    }
    return result;
}
