/* Cleans up after the sweeps, which emit all that might be needed. Readers of a copy read its
 * source, stores that nothing needs go, and so do zeros that a loop overwrites:
 *
 *     x' = x;  y = x' * x'                             for t in 0..T {
 *     d[t] = 0                                   ->        d_x[t] = d_y * x
 *     for t in 0..T { d[t] += d_y * x' }               }
 *     d_x[t] = d[t] */
#include "autodiff/reversal.h"

/* What is known of a buffer. Positions count the stores and checks, from 1. */
typedef struct Usage {
    int number; /* among those that are stored, for sets of bits */
    int stores, last_store, last_access;
    bool is_read;
    const Stage *first_store;
    const Stage *copy;       /* its only store, once its readers are to read what that copies */
    const Buffer *new_name;  /* or NULL */
    bool is_touched;         /* by a later stage that stays */
    const Stage *covered_in; /* the list of the first of those, if that overwrites all of it */
} Usage;

typedef struct Tidier {
    Program *program;
    Ir *ir;
    int first_slot;
    Table usages, loops;
    int count; /* of stored buffers */
    bool has_changed;
} Tidier;

static Usage *usage_of(Tidier *tidier, const Buffer *buffer) {
    const void **slot =
        table_slot(tidier->ir->context, &tidier->usages, &buffer->slot, sizeof buffer->slot);
    if (!*slot) *slot = NEW(tidier->ir->context, Usage);
    return (Usage *)*slot;
}

static bool is_own(const Tidier *tidier, const Buffer *buffer) {
    return buffer->slot >= tidier->first_slot;
}

static void survey(Tidier *tidier, StageList stages) {
    tidier->usages = (Table){0};
    tidier->count = 0;
    StagePointers leaves = stage_leaves(tidier->ir->context, stages);
    for (int position = 1; position <= leaves.count; position++) {
        const Stage *stage = leaves.items[position - 1];
        Usage *usage = usage_of(tidier, stage_buffer(stage));
        if (!usage->stores++) usage->first_store = stage, usage->number = tidier->count++;
        usage->last_store = usage->last_access = position;
        ExprList loads = stage_loads(tidier->ir, stage);
        EACH(load, loads) {
            usage_of(tidier, (*load)->buffer)->last_access = position;
            usage_of(tidier, (*load)->buffer)->is_read = true;
        }
    }
}

/* ---- Copies ---- */

static const Expr *read_source(Ir *ir, const Expr *node, void *tidier) {
    const Stage *copy = node->buffer ? usage_of(tidier, node->buffer)->copy : NULL;
    if (!copy) return node;
    const Expr *source = expr_rename(ir, copy->value, (Renaming){copy->domain, node->sizes});
    return guard_loads(ir, source, node->inside, NULL);
}

/* `settled` is the position before the outermost loop around the stage, or before the stage. */
static bool is_lasting_copy(Tidier *tidier, const Stage *stage, int settled) {
    const Buffer *buffer = stage->target->buffer, *source = stage->value->buffer;
    if (!buffer || !is_own(tidier, buffer) || usage_of(tidier, buffer)->stores > 1 ||
        stage->condition || !list_equals(stage->target->sizes, stage->domain) || stage->failure)
        return false;
    if (!source) return stage->value->kind == EXPR_CONSTANT;
    const Usage *origin = usage_of(tidier, source);
    return origin->last_store <= settled ||
           (origin->stores == 1 && is_own(tidier, source) && !source->outlasts_loops);
}

static void forward_copies_in(Tidier *tidier, StageList stages) {
    int settled = 0;
    EACH(stage, stages) {
        StagePointers leaves = stage_leaves(tidier->ir->context, ONE(StageList, stage));
        EACH(leaf, leaves) {
            stage_rewrite(tidier->ir, *leaf, read_source, tidier);
            if (is_lasting_copy(tidier, *leaf, settled))
                usage_of(tidier, stage_buffer(*leaf))->copy = *leaf;
        }
        settled += leaves.count;
    }
}

/* ---- Liveness ---- */

typedef struct LoopState {
    bool *is_live; /* at the end of an iteration, by number */
    bool is_needed;
} LoopState;

static LoopState *state_of(Tidier *tidier, const Stage *loop) {
    Context *context = tidier->ir->context;
    const void **slot = table_slot(context, &tidier->loops, &loop, sizeof loop);
    if (!*slot)
        *slot = duplicate(context, &(LoopState){NEW_ARRAY(context, bool, tidier->count)},
                          sizeof(LoopState));
    return (LoopState *)*slot;
}

static bool add_live(const Tidier *tidier, bool *is_live, const bool *more) {
    bool has_grown = false;
    for (int i = 0; i < tidier->count; i++) {
        has_grown |= more[i] && !is_live[i];
        is_live[i] |= more[i];
    }
    return has_grown;
}

/* Takes `is_live` from after the leaf to before it. Returns whether the leaf is needed. */
static bool pass_leaf(Tidier *tidier, const Stage *stage, bool *is_live, bool is_loop_needed) {
    const Buffer *buffer = stage_buffer(stage);
    int number = usage_of(tidier, buffer)->number;
    if (stage_vote(stage) ? !is_loop_needed
                          : !stage->failure && is_own(tidier, buffer) && !is_live[number])
        return false;
    if (!stage->failure && stage_covers(tidier->ir, stage)) is_live[number] = false;
    ExprList loads = stage_loads(tidier->ir, stage);
    EACH(load, loads) {
        const Usage *usage = usage_of(tidier, (*load)->buffer);
        if (usage->stores) is_live[usage->number] = true;
    }
    return true;
}

static bool pass_stages(Tidier *tidier, StageList stages, bool *is_live, bool is_loop_needed,
                        StageList *kept);

/* Likewise. With `kept`, it also lists the body's stages that stay. */
static bool pass_loop(Tidier *tidier, const Stage *loop, bool *is_live, StageList *kept) {
    LoopState *state = state_of(tidier, loop);
    add_live(tidier, state->is_live, is_live);
    add_live(tidier, is_live, state->is_live);
    bool is_needed = pass_stages(tidier, loop->body, is_live, state->is_needed, kept);
    tidier->has_changed |=
        add_live(tidier, state->is_live, is_live) || is_needed > state->is_needed;
    add_live(tidier, is_live, state->is_live);
    return state->is_needed = is_needed;
}

/* A temporary that is still used keeps a first store in the list where it came to be. */
static bool must_declare(Tidier *tidier, const Stage *stage, StageList list) {
    const Usage *usage = stage->target ? usage_of(tidier, stage_buffer(stage)) : NULL;
    return usage && usage->first_store == stage && usage->is_touched && !stage->failure &&
           usage->covered_in != list.items && !stage_buffer(stage)->outlasts_loops;
}

static void note_accesses(Tidier *tidier, const Stage *stage, StageList list) {
    AccessList accesses = level_accesses(tidier->ir, ONE(StageList, stage));
    EACH(access, accesses) {
        Usage *usage = usage_of(tidier, access->place->buffer);
        usage->is_touched = true;
        usage->covered_in = access->writes && stage_covers(tidier->ir, stage) ? list.items : NULL;
    }
}

static void reverse_list(StageList stages) {
    for (int i = 0, j = stages.count - 1; i < j; i++, j--) {
        Stage early = stages.items[i];
        stages.items[i] = stages.items[j];
        stages.items[j] = early;
    }
}

static bool pass_stages(Tidier *tidier, StageList stages, bool *is_live, bool is_loop_needed,
                        StageList *kept) {
    bool has_needed = false;
    for (int i = stages.count - 1; i >= 0; i--) {
        const Stage *original = &stages.items[i];
        Stage stage = *original;
        stage.body = (StageList){0};
        bool is_needed = stage.target
                             ? pass_leaf(tidier, original, is_live, is_loop_needed)
                             : pass_loop(tidier, original, is_live, kept ? &stage.body : NULL);
        has_needed |= is_needed && !stage_vote(&stage);
        if (!kept || (!is_needed && !must_declare(tidier, original, stages))) continue;
        if (!is_needed && stage.target)
            stage.value = expr_constant(tidier->ir, stage.target->type, 0);
        if (stage.target) note_accesses(tidier, &stage, stages);
        PUSH(tidier->ir->context, *kept, stage);
    }
    if (kept) reverse_list(*kept);
    return has_needed;
}

/* What a loop needs only ever grows, so this ends. */
static StageList drop_dead_stores(Tidier *tidier, StageList stages) {
    Context *context = tidier->ir->context;
    tidier->loops = (Table){0};
    do {
        tidier->has_changed = false;
        pass_stages(tidier, stages, NEW_ARRAY(context, bool, tidier->count), false, NULL);
    } while (tidier->has_changed);
    StageList kept = {0};
    pass_stages(tidier, stages, NEW_ARRAY(context, bool, tidier->count), false, &kept);
    return kept;
}

/* ---- Fills ---- */

/* Whether the store has another element in each iteration and at each point, and in all has every
 * one.
 */
static bool covers_in_loops(Ir *ir, const Stage *store, SizeList loops) {
    SizeList left = list_join(ir->context, loops, store->domain);
    if (store->condition || !store->target->buffer) return false;
    for (int d = 0; d < store->target->sizes.count; d++) {
        const Size *subscript = store->target->sizes.items[d];
        const Size *index = subscript->indices.count == 1 ? subscript->indices.items[0] : NULL;
        const Size *extent = store->target->buffer->shape.items[d];
        if (!index || !list_contains(left, index) ||
            !proved_equal(ir, index_extent(index), extent) ||
            (subscript != index &&
             subscript != size_sub(ir, size_offset(ir, index_extent(index), -1), index)))
            return false;
        left = list_without(ir->context, left, ONE(SizeList, &index));
    }
    return !left.count;
}

/* The first stage in a loop to touch a buffer, and the loops around it. */
typedef struct FirstUse {
    Stage *stage;
    SizeList loops;
    bool is_alone; /* the loop touches no other element than that stage's */
} FirstUse;

static void find_first_use(Ir *ir, Stage *stage, SizeList loops, const Buffer *buffer,
                           FirstUse *use) {
    loops = stage->target ? loops : list_join(ir->context, loops, stage->domain);
    EACH(inner, stage->body) find_first_use(ir, inner, loops, buffer, use);
    AccessList accesses = level_accesses(ir, (StageList){stage, stage->target != NULL});
    EACH(access, accesses) {
        if (access->place->buffer != buffer) continue;
        if (!use->stage) *use = (FirstUse){stage, loops, stage_buffer(stage) == buffer};
        const Expr *first = without_picks(use->stage->target);
        for (int d = 0; use->is_alone && d < first->sizes.count; d++)
            use->is_alone =
                (stage != use->stage && list_contains(use->stage->domain, first->sizes.items[d])) ||
                access->place->sizes.items[d] == first->sizes.items[d];
    }
}

static const Expr *drop_added_zero(Ir *ir, const Expr *node, void *state) {
    (void)state;
    bool adds_zero =
        expr_applies(node, OP_ADD) && node->operands[0] == expr_constant(ir, node->type, 0);
    return adds_zero ? node->operands[1] : node;
}

/* If the next stage to touch the filled tensor is a loop that writes all of it, the constant goes
 * into that loop's first store. */
static bool absorb_fill(Tidier *tidier, const Stage *fill, StageList later) {
    enum { FARTHEST_LOOP = 256 };
    Ir *ir = tidier->ir;
    const Buffer *buffer = fill->target ? fill->target->buffer : NULL;
    if (!buffer || !is_own(tidier, buffer) || fill->value->kind != EXPR_CONSTANT || fill->failure ||
        usage_of(tidier, buffer)->first_store != fill)
        return false;
    FirstUse use = {0};
    for (int i = 0; i < later.count && i < FARTHEST_LOOP && !use.stage; i++)
        find_first_use(ir, &later.items[i], (SizeList){0}, buffer, &use);
    if (!use.loops.count || !use.is_alone || !covers_in_loops(ir, use.stage, use.loops))
        return false;
    use.stage->value =
        expr_rewrite(ir, expr_replace(ir, use.stage->value, use.stage->target, fill->value),
                     drop_added_zero, NULL);
    tidier->program->buffers.items[buffer->slot]->outlasts_loops = true;
    return true;
}

static StageList drop_fills(Tidier *tidier, StageList stages) {
    StageList kept = {0};
    EACH(stage, stages) {
        StageList later = {stage + 1, (int)(stages.items + stages.count - stage - 1)};
        if (!absorb_fill(tidier, stage, later)) PUSH(tidier->ir->context, kept, *stage);
    }
    return kept;
}

/* ---- Results ---- */

static const Expr *use_new_name(Ir *ir, const Expr *node, void *tidier) {
    const Buffer *result = node->buffer ? usage_of(tidier, node->buffer)->new_name : NULL;
    return result ? expr_load(ir, result, node->sizes, node->inside) : node;
}

/* A temporary that loops or scatters build up, and that is then only copied out, is built there. */
static StageList build_in_place(Tidier *tidier, StageList stages) {
    Ir *ir = tidier->ir;
    StageList kept = {0};
    int position = 0;
    EACH(stage, stages) {
        position += stage_leaves(ir->context, ONE(StageList, stage)).count;
        const Buffer *result = stage->target ? stage->target->buffer : NULL;
        const Buffer *source = result ? stage->value->buffer : NULL;
        Usage *usage = source && is_own(tidier, source) ? usage_of(tidier, source) : NULL;
        bool moves = usage && (usage->stores > 1 || source->outlasts_loops) &&
                     usage->last_access == position && result->kind == BUFFER_OPERAND &&
                     usage_of(tidier, result)->stores == 1 && !usage_of(tidier, result)->is_read &&
                     list_equals(stage->value->sizes, stage->target->sizes) &&
                     stage_covers(ir, stage);
        if (moves)
            usage->new_name = result;
        else
            PUSH(ir->context, kept, *stage);
    }
    exprs_rewrite(ir, stage_roots(ir->context, stage_leaves(ir->context, kept)), use_new_name,
                  tidier);
    return kept;
}

StageList tidy_stages(Program *program, StageList stages, int first_slot, bool is_in_loop) {
    Tidier tidier = {program, program->ir, first_slot};
    for (int round = 0; round < 2; round++) { /* a tensor that is never put back can be read late */
        survey(&tidier, stages);
        forward_copies_in(&tidier, stages);
        stages = drop_dead_stores(&tidier, stages);
    }
    if (is_in_loop) return stages;
    survey(&tidier, stages);
    stages = drop_fills(&tidier, stages);
    survey(&tidier, stages);
    return build_in_place(&tidier, stages);
}
