/* Gives the forward stages the form that is easiest to reverse. Each reduction is a stage of its
 * own, loops with independent iterations are formulas, and a tensor that is replaced as a whole
 * gets a new name, so that its old values need no log:
 *
 *     for r in 0..R {                         s[r] = sum(k: x[r, k])
 *         t = tanh(sum(k: x[r, k]))     ->    t[r] = tanh(s[r])
 *         if t > 0 { t = t * t }              u[r] = where(t[r] > 0, t[r] * t[r], t[r])
 *     } */
#include "autodiff/reversal.h"

/* ---- Reductions, early exits and fills ---- */

typedef struct Isolation {
    Reversal *reversal;
    const Stage *user;
    const Expr *spared;
} Isolation;

static const Expr *isolate(Ir *ir, const Expr *node, void *state) {
    const Isolation *isolation = state;
    Reversal *reversal = isolation->reversal;
    if (node->kind != EXPR_REDUCE || node == isolation->spared) return node;
    const Expr *element = define(reversal, buffer_title(ir->context, stage_buffer(isolation->user)),
                                 list_without(ir->context, node->indices, reversal->loops), node);
    variable_of(reversal, element->buffer)->is_inline = true;
    return element;
}

static void count_stores(Reversal *reversal, StageList stages) {
    StagePointers leaves = stage_leaves(reversal->context, stages);
    EACH(leaf, leaves) variable_of(reversal, stage_buffer(*leaf))->stores = 0;
    EACH(leaf, leaves) variable_of(reversal, stage_buffer(*leaf))->stores++;
}

bool is_sole_store(Reversal *reversal, const Stage *stage) {
    return stage->target && stage->target->buffer && !stage->condition &&
           list_equals(stage->target->sizes, stage->domain) &&
           variable_of(reversal, stage->target->buffer)->stores == 1;
}

static StageList isolate_all(Reversal *reversal, StageList stages) {
    Reversal outer = *reversal;
    StageList plain = {0};
    EACH(original, stages) {
        Stage stage = *original;
        reversal->loops = list_join(reversal->context, outer.loops, stage.domain);
        stage.body = isolate_all(reversal, stage.body);
        reversal->loops = outer.loops;
        reversal->stages = &plain;
        if (stage.target && !stage.pullback_depth && stage_vote(&stage) == NO_VOTE) {
            const Expr *value = stage.value;
            bool is_alone = value->kind == EXPR_REDUCE && is_sole_store(reversal, &stage) &&
                            !expr_find(reversal->ir, value->operands[0], EXPR_REDUCE);
            exprs_rewrite(reversal->ir,
                          stage_roots(reversal->context, ONE(StagePointers, &(Stage *){&stage})),
                          isolate, &(Isolation){reversal, original, is_alone ? value : NULL});
        }
        emit_stage(reversal, stage);
    }
    reversal->stages = outer.stages;
    return plain;
}

/* Without its vote, a loop with a `break` runs on to its end and does nothing more. */
static StageList without_breaks(Context *context, StageList stages) {
    StageList kept = {0};
    EACH(stage, stages) {
        Stage copy = *stage;
        copy.body = without_breaks(context, stage->body);
        if (stage_vote(stage) != VOTE_BREAK) PUSH(context, kept, copy);
    }
    return kept;
}

/* A temporary that a loop fills piece by piece gets the first store that all others have. */
static StageList with_fills(Reversal *reversal, StageList stages) {
    Ir *ir = reversal->ir;
    StageList filled = {0};
    EACH(stage, stages) {
        StagePointers leaves = stage_leaves(reversal->context, stage->body);
        EACH(leaf, leaves) {
            Buffer *buffer = reversal->program->buffers.items[stage_buffer(*leaf)->slot];
            if (!buffer->outlasts_loops) continue;
            buffer->outlasts_loops = false;
            SizeList all = indices_over(ir, buffer->shape);
            PUSH(reversal->context, filled,
                 (Stage){all, expr_load(ir, buffer, all, NULL), expr_constant(ir, buffer->type, 0),
                         .pullback_depth = (*leaf)->pullback_depth});
        }
        PUSH(reversal->context, filled, *stage);
    }
    return filled;
}

/* ---- One name for each value ---- */

typedef struct Versions {
    Reversal *reversal;
    Table latest; /* by slot */
} Versions;

static const void **latest_of(Versions *versions, const Buffer *buffer) {
    return table_slot(versions->reversal->context, &versions->latest, &buffer->slot,
                      sizeof buffer->slot);
}

static const Expr *use_latest(Ir *ir, const Expr *node, void *versions) {
    const Buffer *latest = node->buffer ? *latest_of(versions, node->buffer) : NULL;
    return latest ? expr_load(ir, latest, node->sizes, node->inside) : node;
}

/* Also notes how deep each temporary's first store is. */
static void rename_versions(Versions *versions, StageList stages, int depth) {
    Reversal *reversal = versions->reversal;
    Ir *ir = reversal->ir;
    EACH(stage, stages) {
        rename_versions(versions, stage->body, depth + 1);
        if (!stage->target) continue;
        const Buffer *named = stage_buffer(stage);
        Variable *variable = variable_of(reversal, named);
        exprs_rewrite(ir, stage_roots(ir->context, ONE(StagePointers, &stage)), use_latest,
                      versions);
        bool is_replaced = variable->depth == depth && !stage->pullback_depth &&
                           stage->target->buffer && spans_lines(ir, stage, stage->domain);
        if (variable->depth < 0) variable->depth = depth;
        if (!is_replaced) continue;
        const Expr *value =
            expr_select(ir, condition_of_stage(ir, stage), stage->value, stage->target);
        *stage = temporary_stage(reversal->program, buffer_title(ir->context, named),
                                 stage->target->sizes, value);
        variable_of(reversal, stage->target->buffer)->depth = depth;
        *latest_of(versions, named) = stage->target->buffer;
    }
}

static void name_versions(Reversal *reversal, StageList stages, Derivation *derivation) {
    Versions versions = {reversal};
    rename_versions(&versions, stages, 0);
    EACH(output, derivation->outputs) {
        const Buffer *latest = *latest_of(&versions, output->value);
        if (latest) output->value = latest;
    }
}

/* ---- What varies ---- */

static void note_reads(Reversal *reversal, StageList stages) {
    for (int position = 0; position < stages.count; position++) {
        StagePointers leaves =
            stage_leaves(reversal->context, ONE(StageList, &stages.items[position]));
        EACH(leaf, leaves) {
            ExprList loads = stage_loads(reversal->ir, *leaf);
            EACH(load, loads) variable_of(reversal, (*load)->buffer)->last_read = position;
        }
    }
}

/* Blocks the tensors that no output depends on. Their adjoints are zeros, which could meet an
 * infinity in a loop. A pullback may use anything that it reads. */
static void block_unused(Reversal *reversal, StageList stages, const Derivation *derivation) {
    EACH(output, derivation->outputs) variable_of(reversal, output->value)->is_used = true;
    for (int i = stages.count - 1; i >= 0; i--) {
        StagePointers leaves = stage_leaves(reversal->context, ONE(StageList, &stages.items[i]));
        for (bool has_changed = true; has_changed;) {
            has_changed = false;
            for (int k = leaves.count - 1; k >= 0; k--) {
                const Stage *leaf = leaves.items[k];
                if (!leaf->pullback_depth && !variable_of(reversal, stage_buffer(leaf))->is_used)
                    continue;
                ExprList loads = stage_loads(reversal->ir, leaf);
                EACH(load, loads) {
                    Variable *variable = variable_of(reversal, (*load)->buffer);
                    has_changed |= !variable->is_used && leaves.count > 1;
                    variable->is_used = true;
                }
            }
        }
    }
    StagePointers leaves = stage_leaves(reversal->context, stages);
    EACH(leaf, leaves) {
        Variable *variable = variable_of(reversal, stage_buffer(*leaf));
        variable->is_blocked |= !variable->is_used;
    }
}

/* The tensor that varies because of the stage, or NULL. */
static Variable *varied_by(Reversal *reversal, const Stage *stage) {
    if (stage->pullback_depth == 1 && stage->pullback_role == PULLBACK_SEED)
        return variable_of(reversal, stage->value->buffer);
    Variable *target = variable_of(reversal, stage_buffer(stage));
    if (stage->pullback_depth || target->is_blocked || target->buffer->is_residual) return NULL;
    return varied_loads(reversal, stage->value).count ? target : NULL;
}

static void find_varied(Reversal *reversal, StageList stages) {
    EACH(stage, stages) {
        StagePointers leaves = stage_leaves(reversal->context, ONE(StageList, stage));
        for (bool has_changed = true; has_changed;) { /* a loop takes values back up */
            has_changed = false;
            EACH(leaf, leaves) {
                Variable *variable = varied_by(reversal, *leaf);
                has_changed |= variable && !variable->is_varied && !stage->target;
                if (variable) variable->is_varied = true;
            }
        }
        EACH(leaf, leaves) {
            Variable *variable = varied_by(reversal, *leaf);
            if (variable) variable->varied_stores++;
        }
    }
}

StageList prepare_forward(Reversal *reversal, StageList stages, Derivation *derivation,
                          bool may_widen) {
    stages = with_fills(reversal, without_breaks(reversal->context, stages));
    stages = distribute_counted_loops(reversal->program, stages, reversal->loops, may_widen);
    count_stores(reversal, stages);
    stages = isolate_all(reversal, stages);
    name_versions(reversal, stages, derivation);
    count_stores(reversal, stages);
    note_reads(reversal, stages);
    block_invariant_shifts(reversal, stages, derivation);
    mask_zeros(reversal, stages);
    block_unused(reversal, stages, derivation);
    EACH(input, derivation->inputs) variable_of(reversal, input->value)->is_varied = true;
    find_varied(reversal, stages);
    return stages;
}
