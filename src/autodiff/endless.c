/* Reverses a `while`, or a range from data. No plan knows how often such a loop runs, so it can
 * have no log. It is run again from its first state instead, and each iteration is reversed on its
 * own.
 *
 * If the loop only adds to the varied tensors, as a sum does, the order does not matter and one run
 * does all. Otherwise the iterations must go from last to first, with checkpoints: the state after
 * s iterations is kept in slot popcount(s). The slots then hold the states at all the binary
 * prefixes of s, and going back over n iterations runs about n * log2(n) / 2 of them. */
#include "autodiff/reversal.h"

#include "lang/derived.h"

enum { CHECKPOINTS = 48 }; /* so many bits count more iterations than could ever be waited for */

/* ---- The state ---- */

/* The subscripts that are the same in all of the loop's stores stay, and the rest are whole. */
static Snapshot part_written(Reversal *reversal, StagePointers leaves, const Buffer *buffer) {
    Ir *ir = reversal->ir;
    Snapshot snapshot = {0};
    SizeList subscripts = {0};
    for (int d = 0; d < buffer->shape.count; d++) {
        const Size *common = NULL;
        bool is_fixed = true;
        EACH(leaf, leaves) {
            if (stage_buffer(*leaf) != buffer) continue;
            const Size *own = without_picks((*leaf)->target)->sizes.items[d];
            is_fixed &= (!common || own == common) &&
                        !list_without(ir->context, own->indices, reversal->loops).count;
            common = own;
        }
        if (!is_fixed) common = size_index(ir, "i", buffer->shape.items[d]);
        if (!is_fixed) PUSH(ir->context, snapshot.domain, common);
        PUSH(ir->context, subscripts, common);
    }
    snapshot.place = place_in(ir, buffer, expr_load(ir, buffer, subscripts, NULL));
    return snapshot;
}

SnapshotList overwritten_by(Reversal *reversal, const Stage *loop) {
    StagePointers leaves = stage_leaves(reversal->context, loop->body);
    SnapshotList snapshots = {0};
    EACH(leaf, leaves) {
        const Buffer *buffer = stage_buffer(*leaf);
        bool is_new = !(*leaf)->failure && variable_of(reversal, buffer)->depth <= reversal->depth;
        EACH(known, snapshots) is_new &= known->place.target->buffer != buffer;
        if (is_new) PUSH(reversal->context, snapshots, part_written(reversal, leaves, buffer));
    }
    return snapshots;
}

static void restore(Reversal *reversal, SnapshotList snapshots) {
    EACH(each, snapshots)
        emit_stage(reversal,
                   store_if(each->domain, each->place.target, each->copy, each->place.in_range));
}

/* ---- Building loops ---- */

/* Adds stages that have no effect outside them unless the flag holds. The temporaries from
 * `first_slot` on are their own. */
static void emit_under(Reversal *reversal, const Expr *flag, StageList stages, int first_slot) {
    Ir *ir = reversal->ir;
    StagePointers leaves = stage_leaves(ir->context, stages);
    EACH(leaf, leaves)
        if ((*leaf)->failure || stage_buffer(*leaf)->slot < first_slot)
            (*leaf)->condition = both(ir, flag, condition_of_stage(ir, *leaf));
    EACH(stage, stages) emit_stage(reversal, *stage);
}

/* A loop's stages before its vote, which decide whether it goes on, and those after it. */
typedef struct Iteration {
    const Stage *loop;
    const Expr *goes_on;
    StageList stages; /* all but the vote */
    int head_count;
} Iteration;

static Iteration iteration_of(Ir *ir, const Stage *loop) {
    Iteration iteration = {loop, expr_constant(ir, OW_BOOL, 0)};
    EACH(stage, loop->body) {
        if (!stage_vote(stage)) PUSH(ir->context, iteration.stages, *stage);
        if (stage_vote(stage))
            iteration.goes_on = stage->condition, iteration.head_count = iteration.stages.count;
    }
    return iteration;
}

static void emit_copy(Reversal *reversal, const Expr *flag, StageList stages) {
    int first_slot = reversal->program->buffers.count;
    emit_under(reversal, flag, renewed(reversal, stages, reversal->depth + 1), first_slot);
}

static void emit_reversed(Reversal *reversal, const Expr *flag, const Stage *loop,
                          StageList stages) {
    int first_slot = reversal->program->buffers.count;
    StageList both_ways = iteration_both_ways(reversal, loop, stages);
    emit_under(reversal, flag, renewed(reversal, both_ways, reversal->depth + 1), first_slot);
}

/* Until it is closed, stages go into a new loop. */
typedef struct NewLoop {
    Stage stage;
    StageList *outer;
} NewLoop;

static void open_loop(Reversal *reversal, NewLoop *loop, const Stage *model) {
    *loop = (NewLoop){{indices_over(reversal->ir, extents_of(reversal->ir, model->domain))},
                      reversal->stages};
    reversal->stages = &loop->stage.body;
}

static void close_loop(Reversal *reversal, NewLoop *loop) {
    reversal->stages = loop->outer;
    emit_stage(reversal, loop->stage);
}

static void emit_vote(Reversal *reversal, const Expr *goes_on) {
    emit_stage(reversal, check_stage(reversal->program, goes_on->indices, goes_on,
                                     expr_constant(reversal->ir, OW_I64, 1),
                                     (Failure){OW_ERR_INDEX, "", .vote = VOTE_WHILE}));
}

static const Expr *scalar(Reversal *reversal, const char *name, const Expr *value) {
    return define(reversal, name, (SizeList){0}, value);
}

/* Starts an iteration as the loop itself would. Returns whether the rest of it counts. */
static const Expr *emit_head(Reversal *reversal, Iteration iteration) {
    StageList head = {iteration.stages.items, iteration.head_count};
    emit_copy(reversal, expr_constant(reversal->ir, OW_BOOL, 1), head);
    emit_vote(reversal, iteration.goes_on);
    return scalar(reversal, "goes on", iteration.goes_on);
}

static StageList tail_of(Iteration iteration) {
    return (StageList){iteration.stages.items + iteration.head_count,
                       iteration.stages.count - iteration.head_count};
}

/* ---- In any order ---- */

/* Reversing an iteration undoes it, so it then runs once more. */
static void replay(Reversal *reversal, Iteration iteration) {
    NewLoop loop;
    open_loop(reversal, &loop, iteration.loop);
    const Expr *goes_on = emit_head(reversal, iteration);
    StageList tail = tail_of(iteration), varied = tail;
    while (varied.count && varied.items[varied.count - 1].target &&
           !variable_of(reversal, stage_buffer(&varied.items[varied.count - 1]))->is_varied &&
           !is_pullback(&varied.items[varied.count - 1]))
        varied.count--;
    emit_reversed(reversal, goes_on, iteration.loop, varied);
    emit_copy(reversal, goes_on, tail);
    close_loop(reversal, &loop);
}

/* ---- From last to first ---- */

typedef struct Checkpoints {
    SnapshotList state;
    LIST(const Buffer *) slots; /* for each part of it */
} Checkpoints;

static Checkpoints new_checkpoints(Reversal *reversal, SnapshotList state) {
    Ir *ir = reversal->ir;
    Checkpoints checkpoints = {state};
    EACH(part, state) {
        const Size *slot = size_index(ir, "slot", size_constant(ir, CHECKPOINTS));
        Stage first =
            temporary_stage(reversal->program, "checkpoints",
                            list_join(ir->context, ONE(SizeList, &slot), part->domain), part->copy);
        emit_stage(reversal, first);
        PUSH(ir->context, checkpoints.slots, first.target->buffer);
    }
    return checkpoints;
}

/* Copies the state to its slot after `count` iterations, or back. */
static void exchange(Reversal *reversal, const Checkpoints *checkpoints, const Expr *count,
                     const Expr *flag, bool saves) {
    Ir *ir = reversal->ir;
    const Expr *bits =
        expr_apply(ir, OP_MIN, count_ones(ir, count), expr_constant(ir, OW_I64, CHECKPOINTS - 1));
    const Expr *position = scalar(reversal, "slot", bits);
    for (int i = 0; i < checkpoints->slots.count; i++) {
        const Snapshot *part = &checkpoints->state.items[i];
        const Size *slot = size_picked_index(ir, size_constant(ir, CHECKPOINTS));
        SizeList subscripts = list_join(ir->context, ONE(SizeList, &slot), part->domain);
        const Expr *kept = expr_pick(ir, slot, position,
                                     expr_load(ir, checkpoints->slots.items[i], subscripts, NULL));
        emit_stage(reversal, saves ? store_if(part->domain, kept, part->place.load, flag)
                                   : store_if(part->domain, part->place.target, kept,
                                              both(ir, flag, part->place.in_range)));
    }
}

static void count_iteration(Reversal *reversal, const Checkpoints *checkpoints, const Expr *count,
                            const Expr *flag) {
    const Expr *next =
        expr_apply(reversal->ir, OP_ADD, count, expr_constant(reversal->ir, OW_I64, 1));
    emit_stage(reversal, store_if((SizeList){0}, count, next, flag));
    exchange(reversal, checkpoints, count, flag, true);
}

/* Gives the state after `wanted` iterations, from the checkpoint after `from`. */
static void advance(Reversal *reversal, Iteration iteration, const Checkpoints *checkpoints,
                    const Expr *from, const Expr *wanted, const Expr *flag) {
    Ir *ir = reversal->ir;
    const Expr *done = scalar(reversal, "done", from);
    exchange(reversal, checkpoints, done, flag, false);
    NewLoop loop;
    open_loop(reversal, &loop, iteration.loop);
    const Expr *has_more = both(ir, flag, expr_apply(ir, OP_LESS, done, wanted));
    emit_vote(reversal, has_more);
    has_more = scalar(reversal, "goes on", has_more);
    emit_copy(reversal, has_more, iteration.stages);
    count_iteration(reversal, checkpoints, done, has_more);
    close_loop(reversal, &loop);
}

static void go_back(Reversal *reversal, Iteration iteration, SnapshotList state) {
    Ir *ir = reversal->ir;
    Checkpoints checkpoints = new_checkpoints(reversal, state);
    const Expr *zero = expr_constant(ir, OW_I64, 0), *left = scalar(reversal, "left", zero);
    NewLoop loop;
    open_loop(reversal, &loop, iteration.loop);
    const Expr *goes_on = emit_head(reversal, iteration);
    emit_copy(reversal, goes_on, tail_of(iteration));
    count_iteration(reversal, &checkpoints, left, goes_on);
    close_loop(reversal, &loop);

    open_loop(reversal, &loop, iteration.loop);
    emit_vote(reversal, expr_apply(ir, OP_LESS, zero, left));
    goes_on = scalar(reversal, "goes on", expr_apply(ir, OP_LESS, zero, left));
    const Expr *last = expr_apply(ir, OP_SUB, left, expr_constant(ir, OW_I64, 1));
    advance(reversal, iteration, &checkpoints, expr_apply(ir, OP_BIT_AND, left, last), last,
            goes_on);
    emit_reversed(reversal, goes_on, iteration.loop, iteration.stages);
    emit_stage(reversal, store_if((SizeList){0}, left, last, goes_on));
    close_loop(reversal, &loop);
}

void reverse_endless(Reversal *reversal, const Stage *loop, SnapshotList snapshots,
                     bool depends_on_order) {
    Iteration iteration = iteration_of(reversal->ir, loop);
    restore(reversal, snapshots);
    if (depends_on_order)
        go_back(reversal, iteration, snapshots);
    else
        replay(reversal, iteration);
    restore(reversal, snapshots);
}
