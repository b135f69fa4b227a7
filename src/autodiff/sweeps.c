/* The forward sweep logs whatever a store overwrites. The reverse sweep takes the stages in the
 * opposite order and puts those values back, so each derivative sees memory as its stage did. A
 * loop runs backwards, and each iteration starts by getting its temporaries again:
 *
 *     for t in 0..T {              for t in 0..T { a = exp(x[t]);  log[t] = h;  h = a * h }
 *         a = exp(x[t])      ->    for t in T - 1..-1 step -1 {
 *         h = a * h                    a = exp(x[t]);  h = log[t]
 *     }                                d_x[t] += d_h * h * a;  d_h = d_h * a }
 *
 * All of that is emitted, needed or not, and tidy.c drops the rest. */
#include "autodiff/reversal.h"

#include "base/text.h"

/* A forward stage, with what the reverse sweep needs to undo it. */
typedef struct Entry Entry;
typedef LIST(Entry) EntryList;

struct Entry {
    const Stage *stage;
    Stage undo;             /* of a store; it has no target if the store is a first one */
    EntryList body;         /* of a loop that has an extent */
    StageList revival;      /* gives an iteration's temporaries their last values */
    SnapshotList snapshots; /* of one that has none */
};

/* Where logs come to be, and the loops since then, which each log has a dimension for. */
typedef struct Tape {
    StageList *home;
    SizeList loops;
} Tape;

static const Expr *log_value(Reversal *reversal, Tape tape, const Buffer *of, SizeList domain,
                             const Expr *value) {
    Ir *ir = reversal->ir;
    const char *name = format_text(ir->context, "past %s", buffer_title(ir->context, of));
    Stage log =
        temporary_stage(reversal->program, name, list_join(ir->context, tape.loops, domain), value);
    if (tape.loops.count) {
        const Buffer *buffer = log.target->buffer;
        SizeList all = indices_over(ir, buffer->shape);
        PUSH(ir->context, *tape.home,
             (Stage){all, expr_load(ir, buffer, all, NULL), expr_constant(ir, buffer->type, 0)});
    }
    log.domain = domain;
    emit_stage(reversal, log);
    return log.target;
}

/* ---- Forwards ---- */

static bool reads_buffer(Ir *ir, const Expr *value, const Buffer *buffer) {
    ExprList nodes = expr_nodes(ir, value);
    EACH(node, nodes)
        if ((*node)->buffer == buffer) return true;
    return false;
}

/* A part of a store, as it was before the store changed what it reads. */
static const Expr *as_before(Reversal *reversal, Tape tape, const Stage *stage, const Expr *part) {
    const Buffer *buffer = stage_buffer(stage);
    return reads_buffer(reversal->ir, part, buffer)
               ? log_value(reversal, tape, buffer, stage->domain, part)
               : part;
}

static const Expr *target_as_before(Reversal *reversal, Tape tape, const Stage *stage,
                                    const Expr *access) {
    if (access->kind != EXPR_PICK) return access;
    const Expr *position = as_before(reversal, tape, stage, access->operands[0]);
    return expr_pick(reversal->ir, access->sizes.items[0], position,
                     target_as_before(reversal, tape, stage, access->operands[1]));
}

static Stage log_store(Reversal *reversal, Tape tape, const Stage *stage) {
    Place place = place_in(reversal->ir, stage_buffer(stage), stage->target);
    Stage undo = {stage->domain, target_as_before(reversal, tape, stage, stage->target),
                  log_value(reversal, tape, stage_buffer(stage), stage->domain, place.load)};
    if (stage->condition && (place.room || stage->target->kind == EXPR_PICK))
        undo.condition = as_before(reversal, tape, stage, stage->condition);
    return undo;
}

/* Whether each stage's loads would give the same at the end of the list. */
static bool *find_repeatable(Reversal *reversal, StageList stages) {
    Context *context = reversal->context;
    bool *is_repeatable = NEW_ARRAY(context, bool, stages.count);
    Table written = {0};
    for (int i = stages.count - 1; i >= 0; i--) {
        StagePointers leaves = stage_leaves(context, ONE(StageList, &stages.items[i]));
        is_repeatable[i] = is_sole_store(reversal, &stages.items[i]);
        EACH(leaf, leaves) {
            ExprList loads = stage_loads(reversal->ir, *leaf);
            EACH(load, loads)
                is_repeatable[i] &=
                    !*table_slot(context, &written, &(*load)->buffer->slot, sizeof(int));
            *table_slot(context, &written, &stage_buffer(*leaf)->slot, sizeof(int)) = *leaf;
        }
    }
    return is_repeatable;
}

/* A temporary is computed again if what it is made of is still there, and is else logged. So is one
 * beside a pullback, which a later derivation could not tell from its copy. */
static StageList log_temporaries(Reversal *reversal, Tape tape, EntryList entries, StageList body) {
    Ir *ir = reversal->ir;
    const bool *is_repeatable = find_repeatable(reversal, body);
    bool may_repeat = !has_pullback(ir->context, body);
    StageList revival = {0};
    for (int i = 0; i < entries.count; i++) {
        Stage stage = body.items[i];
        if (!stage.target || stage.failure || stage.pullback_depth || entries.items[i].undo.target)
            continue;
        if (!may_repeat || !is_repeatable[i])
            stage.value =
                log_value(reversal, tape, stage.target->buffer, stage.domain, stage.target);
        PUSH(ir->context, revival, stage);
    }
    return revival;
}

/* New stages go into `body` until the loop is left. Returns where they went before. */
static StageList *enter_loop(Reversal *reversal, const Stage *loop, StageList *body) {
    StageList *outer = reversal->stages;
    reversal->stages = body;
    reversal->loops = list_join(reversal->context, reversal->loops, loop->domain);
    reversal->depth++;
    return outer;
}

static void leave_loop(Reversal *reversal, StageList *outer) {
    reversal->stages = outer;
    reversal->loops = list_slice(reversal->loops, 0, reversal->loops.count - 1);
    reversal->depth--;
}

static EntryList sweep_forwards(Reversal *reversal, Tape tape, StageList stages);

static Stage log_loop(Reversal *reversal, Tape tape, Entry *entry) {
    const Stage *loop = entry->stage;
    if (loop_vote(loop)) {
        entry->snapshots = overwritten_by(reversal, loop);
        EACH(snapshot, entry->snapshots)
            snapshot->copy = log_value(reversal, tape, snapshot->place.target->buffer,
                                       snapshot->domain, snapshot->place.load);
        return *loop;
    }
    Stage logged = {loop->domain};
    StageList *outer = enter_loop(reversal, loop, &logged.body);
    tape.loops = list_join(reversal->context, tape.loops, loop->domain);
    entry->body = sweep_forwards(reversal, tape, loop->body);
    entry->revival = log_temporaries(reversal, tape, entry->body, loop->body);
    leave_loop(reversal, outer);
    return logged;
}

static EntryList sweep_forwards(Reversal *reversal, Tape tape, StageList stages) {
    EntryList entries = {0};
    EACH(stage, stages) {
        Entry entry = {stage};
        Stage forward = *stage;
        if (stage->target && !stage->failure && !stage->pullback_depth) {
            Variable *variable = variable_of(reversal, stage_buffer(stage));
            if (variable->is_stored) entry.undo = log_store(reversal, tape, stage);
            variable->is_stored = true;
        } else if (!stage->target && !is_pullback(stage)) {
            forward = log_loop(reversal, tape, &entry);
        }
        emit_stage(reversal, forward);
        PUSH(reversal->context, entries, entry);
    }
    return entries;
}

/* ---- Backwards ---- */

static const Expr *without_cast(const Expr *value) {
    return value->kind == EXPR_CAST ? value->operands[0] : value;
}

static bool has_role(const Stage *stage, PullbackRole role) {
    return stage->pullback_depth == 1 && stage->pullback_role == role;
}

/* Runs a user's own gradient, in its written order. */
static void run_pullback(Reversal *reversal, StageList pullback) {
    Ir *ir = reversal->ir;
    bool is_needed = false;
    EACH(stage, pullback)
        if (has_role(stage, PULLBACK_SEED))
            is_needed |= has_adjoint(variable_of(reversal, stage->value->buffer));
    if (!is_needed) return;
    StageList copy = renewed(reversal, pullback, 0);
    EACH(stage, copy) {
        const Expr *value = stage->value;
        if (has_role(stage, PULLBACK_DELIVER)) {
            Contribution part = {without_cast(value->operands[0]),
                                 {expr_constant(ir, OW_BOOL, 1), value->operands[1]},
                                 .has_zeros = true};
            if (variable_of(reversal, part.load->buffer)->is_varied)
                add_contribution(reversal, part, stage->domain);
            continue;
        }
        if (has_role(stage, PULLBACK_SEED)) {
            stage->value = expr_cast(ir, value->type, adjoint_at(reversal, value));
            stage->pullback_role = PULLBACK_STEP;
            clear_adjoint(variable_of(reversal, value->buffer));
        }
        StagePointers leaves = stage_leaves(ir->context, ONE(StageList, stage));
        EACH(leaf, leaves) (*leaf)->pullback_depth--;
        emit_stage(reversal, *stage);
    }
}

static void sweep_backwards(Reversal *reversal, EntryList entries);

static void reverse_counted(Reversal *reversal, const Entry *entry) {
    Ir *ir = reversal->ir;
    const Stage *loop = entry->stage;
    StageList body = entry->revival;
    body.capacity = 0;
    StageList *outer = enter_loop(reversal, loop, &body);
    sweep_backwards(reversal, entry->body);
    body = renewed(reversal, body, reversal->depth);
    leave_loop(reversal, outer);

    const Size *old = loop->domain.items[0], *index = size_index(ir, old->name, index_extent(old));
    const Size *back = size_sub(ir, size_offset(ir, index_extent(old), -1), index);
    exprs_rename(ir, stage_roots(ir->context, stage_leaves(ir->context, body)),
                 (Renaming){loop->domain, ONE(SizeList, &back)});
    if (body.count)
        emit_stage(reversal, (Stage){list_join(ir->context, (SizeList){0}, ONE(SizeList, &index)),
                                     .body = body});
}

static void reverse_loop(Reversal *reversal, const Entry *entry) {
    Holding holding = hold_adjoints(reversal, entry->stage);
    if (loop_vote(entry->stage))
        reverse_endless(reversal, entry->stage, entry->snapshots, holding.depends_on_order);
    else
        reverse_counted(reversal, entry);
    release_adjoints(reversal, holding);
}

static void sweep_backwards(Reversal *reversal, EntryList entries) {
    for (int i = entries.count - 1; i >= 0; i--) {
        const Entry *entry = &entries.items[i];
        if (is_pullback(entry->stage)) {
            int end = i + 1;
            while (i > 0 && is_pullback(entries.items[i - 1].stage)) i--;
            run_pullback(reversal, (StageList){(Stage *)entries.items[i].stage, end - i});
        } else if (!entry->stage->target) {
            reverse_loop(reversal, entry);
        } else if (!entry->stage->failure) {
            if (entry->undo.target) emit_stage(reversal, entry->undo);
            reverse_store(reversal, entry->stage, !entry->undo.target);
        }
    }
}

void sweep_both_ways(Reversal *reversal, StageList stages) {
    sweep_backwards(reversal, sweep_forwards(reversal, (Tape){reversal->stages}, stages));
}

StageList iteration_both_ways(Reversal *reversal, const Stage *loop, StageList stages) {
    StageList body = {0};
    StageList *outer = enter_loop(reversal, loop, &body);
    sweep_both_ways(reversal, stages);
    leave_loop(reversal, outer);
    return body;
}
