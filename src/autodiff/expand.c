/* Expands derivations, the innermost first. A gradient computes again whatever it needs of the
 * forward values, and fusion then decides where those live:
 *
 *     e[i] = exp(x[i])                  e[i] = exp(x[i])
 *     y[i] = e[i] * w[i]          ->    d_e[i] = d_y[i] * w[i]
 *                                       d_w[i] = d_y[i] * e[i]
 *                                       d_x[i] = d_e[i] * e[i] */
#include "autodiff/autodiff.h"

#include "autodiff/reversal.h"

static void add_stages(Context *context, StageList *stages, StageList all, int from, int to) {
    for (int i = from; i < to; i++) PUSH(context, *stages, all.items[i]);
}

static void store_gradient(Reversal *reversal, GradientPair input) {
    Ir *ir = reversal->ir;
    SizeList domain = indices_over(ir, input.value->shape);
    if (domain_is_empty(ir, domain)) return;
    const Expr *total = adjoint_at(reversal, expr_load(ir, input.value, domain, NULL));
    emit_stage(reversal, (Stage){domain, expr_load(ir, input.gradient, domain, NULL),
                                 expr_cast(ir, input.gradient->type, total)});
}

static StageList without_pullbacks(Context *context, StageList stages) {
    StageList kept = {0};
    EACH(stage, stages) {
        if (stage->pullback_depth) continue;
        Stage copy = *stage;
        copy.body = without_pullbacks(context, stage->body);
        if (copy.target || copy.body.count) PUSH(context, kept, copy);
    }
    return kept;
}

typedef struct Expander {
    Program *program;
    bool may_widen;
    int nesting; /* of the derivations around */
} Expander;

static StageList expand_all(Expander *expander, StageList stages, SizeList loops);

static bool has_derivation(StageList stages) {
    EACH(stage, stages)
        if (stage->derivation || has_derivation(stage->body)) return true;
    return false;
}

static StageList expand(Expander *expander, const Stage *whole, SizeList loops) {
    Program *program = expander->program;
    Context *context = program->ir->context;
    Derivation derivation = *whole->derivation;
    StageList forward = {0}, stages = {0};
    Reversal reversal = {program,           program->ir,    context,
                         .stages = &stages, .loops = loops, .is_nested = expander->nesting > 0};
    add_stages(context, &stages, whole->body, 0, derivation.first);
    add_stages(context, &forward, whole->body, derivation.first, derivation.end);
    SavedSums saved = {forward};
    if (derivation.saved && !has_derivation(forward)) saved = find_saved_sums(program, forward);
    expander->nesting++;
    forward = expand_all(expander, saved.stages, loops);
    expander->nesting--;

    forward = prepare_forward(&reversal, forward, &derivation, expander->may_widen);
    EACH(output, derivation.outputs) seed_adjoint(&reversal, *output);
    sweep_both_ways(&reversal, forward);
    EACH(input, derivation.inputs) store_gradient(&reversal, *input);
    add_stages(context, &stages, whole->body, derivation.end, whole->body.count);
    if (derivation.saved) resume_sums(program->ir, stages, saved.elements, derivation.saved);

    /* An outer derivation needs the pullbacks, and the very tensors that they name. */
    if (!expander->nesting) stages = without_pullbacks(context, stages);
    if (!has_pullback(context, stages))
        stages = tidy_stages(program, stages, derivation.first_slot, loops.count > 0);
    StagePointers leaves = stage_leaves(context, stages);
    EACH(leaf, leaves) (*leaf)->pullback_depth += whole->pullback_depth;
    return stages;
}

static StageList expand_all(Expander *expander, StageList stages, SizeList loops) {
    Context *context = expander->program->ir->context;
    StageList expanded = {0};
    EACH(original, stages) {
        Stage stage = *original;
        if (stage.derivation) {
            StageList own = expand(expander, &stage, loops);
            add_stages(context, &expanded, own, 0, own.count);
            continue;
        }
        if (!stage.target)
            stage.body = expand_all(expander, stage.body, list_join(context, loops, stage.domain));
        if (stage.target || stage.body.count) PUSH(context, expanded, stage);
    }
    return expanded;
}

void expand_gradients(Program *program, int first, bool may_widen) {
    if (program->saved && !program->has_gradients) save_sums(program);
    if (!program->has_gradients) return;
    StageList *stages = &program->stages;
    StageList expanded =
        expand_all(&(Expander){program, may_widen},
                   (StageList){stages->items + first, stages->count - first}, (SizeList){0});
    stages->count = first;
    add_stages(program->ir->context, stages, expanded, 0, expanded.count);
    program->has_gradients = false;
}
