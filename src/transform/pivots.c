/* Makes a formula of a nest whose only dependences go through one row or column, as in
 * Floyd-Warshall or an elimination. Iterations before the pivot's see its old values, and those
 * after it the new ones. So both are computed ahead, and each point chooses:
 *
 *                                                old = x[k]
 *     for i { x[i] = f(x[i], x[k]) }   ->        new = f(old, old)
 *                                                x[i] = f(x[i], where(i > k, new, old)) */
#include "transform/skew.h"

enum { MOST_LOOPS = 2 };

/* A set of the loops, as bits: those whose index is replaced by its pivot. */
typedef int Pins;

typedef struct Pivoter {
    Ir *ir;
    Program *program;
    Stage store; /* its domain is the loops */
    SizeList outer;
    const Size *pivots[MOST_LOOPS];
    const Expr *old[1 << MOST_LOOPS], *updated[1 << MOST_LOOPS]; /* by their pins */
    StageList *stages;
} Pivoter;

/* 0 for the store's own element and for one that it never writes, and -1 for no pivot. */
static Pins find_pins(Pivoter *pivoter, const Expr *load) {
    Ir *ir = pivoter->ir;
    const Expr *target = pivoter->store.target;
    SizeList loops = pivoter->store.domain;
    if (!load->buffer || !may_meet(ir, target, load, pivoter->outer)) return 0;
    if (load->buffer != target->buffer || !is_plain_load(ir, load)) return -1;
    Pins pins = 0;
    for (int d = 0; d < load->sizes.count; d++) {
        const Size *own = target->sizes.items[d], *other = load->sizes.items[d];
        if (own == other) continue;
        int loop = loops.count > 1 && !size_uses(own, loops.items[0]) ? loops.count - 1 : 0;
        const Size *pivot = size_add(ir, loops.items[loop], size_sub(ir, other, own));
        if (!size_uses(own, loops.items[loop]) ||
            list_without(ir->context, pivot->indices, pivoter->outer).count ||
            (pivoter->pivots[loop] && pivoter->pivots[loop] != pivot))
            return -1;
        pivoter->pivots[loop] = pivot;
        pins |= 1 << loop;
    }
    return pins;
}

static const Expr *pinned(const Pivoter *pivoter, const Expr *expr, Pins pins) {
    for (int loop = 0; loop < MOST_LOOPS; loop++)
        if (pins >> loop & 1)
            expr = expr_substitute(pivoter->ir, expr, pivoter->store.domain.items[loop],
                                   pivoter->pivots[loop]);
    return expr;
}

static const Expr *decide(Ir *ir, const Expr *node, void *state) {
    (void)state;
    if (!expr_applies(node, OP_LESS) && !expr_applies(node, OP_AT_MOST)) return node;
    const Size *sides[2];
    for (int i = 0; i < 2; i++) {
        const Expr *side = node->operands[i];
        if (side->type != OW_I64 || side->kind > EXPR_SIZE) return node;
        sides[i] =
            side->sizes.count ? side->sizes.items[0] : size_constant(ir, (int64_t)side->bits);
    }
    return always_at_most(ir, size_offset(ir, sides[1], node->op == OP_AT_MOST), sides[0])
               ? expr_constant(ir, OW_BOOL, false)
               : node;
}

/* Whether the store skips the pivot, as it does in a range such as k + 1..N. */
static bool is_skipped(const Pivoter *pivoter, Pins pins) {
    const Expr *condition = pinned(pivoter, pivoter->store.condition, pins);
    return expr_rewrite(pivoter->ir, condition, decide, NULL) ==
           expr_constant(pivoter->ir, OW_BOOL, false);
}

/* Each loop walks a dimension of its own, and reaches its pivot or skips it. */
static bool has_pivots(Pivoter *pivoter) {
    Ir *ir = pivoter->ir;
    SizeList loops = pivoter->store.domain, walked = {0};
    EACH(subscript, pivoter->store.target->sizes) {
        SizeList own = list_without(ir->context, (*subscript)->indices, pivoter->outer);
        if (own.count > 1 || (own.count && !size_is(size_stride(ir, *subscript, own.items[0]), 1)))
            return false;
        walked = list_join(ir->context, walked, own);
    }
    if (walked.count != loops.count || list_without(ir->context, loops, walked).count) return false;
    Pins all = 0;
    ExprList loads = stage_loads(ir, &pivoter->store);
    EACH(load, loads) all |= find_pins(pivoter, *load);
    for (int loop = 0; all > 0 && loop < loops.count; loop++) {
        const Size *pivot = pivoter->pivots[loop];
        if (pivot && !is_skipped(pivoter, 1 << loop) &&
            !(always_at_most(ir, size_constant(ir, 0), pivot) &&
              always_at_most(ir, size_offset(ir, pivot, 1), index_extent(loops.items[loop]))))
            return false;
    }
    return all > 0;
}

static const Expr *store_ahead(Pivoter *pivoter, const Expr *value, Pins pins) {
    Context *context = pivoter->ir->context;
    SizeList domain = {0};
    for (int loop = 0; loop < pivoter->store.domain.count; loop++)
        if (!(pins >> loop & 1)) PUSH(context, domain, pivoter->store.domain.items[loop]);
    Stage stage = temporary_stage(pivoter->program, "pivot", domain, value);
    PUSH(context, *pivoter->stages, stage);
    return stage.target;
}

/* Whether the point comes after the one whose indices of `pins` are their pivots. */
static const Expr *is_after(const Pivoter *pivoter, Pins pins) {
    Ir *ir = pivoter->ir;
    const Expr *after = expr_constant(ir, OW_BOOL, false);
    for (int loop = MOST_LOOPS - 1; loop >= 0; loop--) {
        if (!(pins >> loop & 1)) continue;
        const Expr *index = expr_size(ir, OW_I64, pivoter->store.domain.items[loop]);
        const Expr *pivot = expr_size(ir, OW_I64, pivoter->pivots[loop]);
        after = expr_apply(ir, OP_OR, expr_apply(ir, OP_LESS, pivot, index),
                           expr_apply(ir, OP_AND, expr_apply(ir, OP_EQUAL, pivot, index), after));
    }
    return after;
}

static Stage store_at(Pivoter *pivoter, Pins pins);

/* What a point with the pins `own` reads at the element with further `pins`. */
static const Expr *read_pivot(Pivoter *pivoter, Pins own, Pins pins) {
    Ir *ir = pivoter->ir;
    pins |= own;
    if (!pivoter->old[pins])
        pivoter->old[pins] =
            store_ahead(pivoter, pinned(pivoter, pivoter->store.target, pins), pins);
    if (pins == own || is_skipped(pivoter, pins)) return pivoter->old[pins];
    if (!pivoter->updated[pins]) {
        Stage store = store_at(pivoter, pins);
        if (store.condition)
            store.value = expr_select(ir, store.condition, store.value, pivoter->old[pins]);
        pivoter->updated[pins] = store_ahead(pivoter, store.value, pins);
    }
    return expr_select(ir, is_after(pivoter, pins & ~own), pivoter->updated[pins],
                       pivoter->old[pins]);
}

static Stage store_at(Pivoter *pivoter, Pins pins) {
    Ir *ir = pivoter->ir;
    Stage store = pivoter->store;
    StageList replacements = {0};
    ExprList loads = stage_loads(ir, &store);
    EACH(load, loads) {
        Pins own = find_pins(pivoter, *load);
        if (!own) continue;
        const Expr *value = read_pivot(pivoter, pins, own);
        PUSH(ir->context, replacements, (Stage){.target = *load, .value = value});
    }
    forward_stores(ir, &store, replacements);
    store.value = pinned(pivoter, store.value, pins);
    store.condition = pinned(pivoter, store.condition, pins);
    return store;
}

bool resolve_pivots(Program *program, Stage store, SizeList outer, StageList *stages) {
    Pivoter pivoter = {program->ir, program, store, outer, .stages = stages};
    if (!is_plain_load(program->ir, store.target) || !has_pivots(&pivoter)) return false;
    Stage formula = store_at(&pivoter, 0);
    PUSH(program->ir->context, *stages, formula);
    return true;
}
