/* Keeps each tensor's gradient so far. Outside loops that is a sum of formulas, so no zeros are
 * stored, and a store that overwrites a part only masks them:
 *
 *     y[i] = x[i + 1] * a       ->    t[i] = d_y[i] * a
 *     z = x[0] * b                    u = d_z * b
 *                                     d_x[p] = where(p >= 1, t[p - 1], 0) + where(p == 0, u, 0)
 *
 * A loop or a scatter updates it in a temporary. */
#include "autodiff/reversal.h"

#include "transform/masks.h"

enum { LARGEST_MASK = 64, MOST_SUMMANDS = 16 };

static ow_type adjoint_type(const Variable *variable) {
    return wide_type(variable->buffer->type);
}

static SizeList indices_of(Ir *ir, Variable *variable) {
    if (!variable->indices.count) variable->indices = indices_over(ir, variable->buffer->shape);
    return variable->indices;
}

bool has_adjoint(const Variable *variable) {
    return variable->storage || variable->summands.count;
}

void clear_adjoint(Variable *variable) {
    variable->summands = (CotangentList){0};
}

static void set_adjoint(Reversal *reversal, Variable *variable, const Expr *value) {
    clear_adjoint(variable);
    PUSH(reversal->context, variable->summands,
         (Cotangent){expr_constant(reversal->ir, OW_BOOL, 1), value});
}

void seed_adjoint(Reversal *reversal, GradientPair output) {
    Ir *ir = reversal->ir;
    Variable *variable = variable_of(reversal, output.value);
    const Expr *seed = expr_load(ir, output.gradient, indices_of(ir, variable), NULL);
    set_adjoint(reversal, variable, expr_cast(ir, adjoint_type(variable), seed));
    if (!output.number || reversal->is_nested) return; /* at 0, a seed still has a gradient */
    seed = expr_cast(ir, adjoint_type(variable), expr_load(ir, output.number, (SizeList){0}, NULL));
    variable->summands.items[0].mask =
        expr_apply(ir, OP_NOT_EQUAL, seed, expr_constant(ir, seed->type, 0));
}

/* ---- Reading ---- */

static CotangentList summands_at(Reversal *reversal, Variable *variable, Place place) {
    Ir *ir = reversal->ir;
    Renaming renaming = {indices_of(ir, variable), place.target->sizes};
    CotangentList found = {0};
    EACH(summand, variable->summands) {
        const Expr *parts[] = {summand->mask, summand->value};
        for (int i = 0; i < COUNT_OF(parts); i++)
            parts[i] = fold_bounds(
                ir, guard_loads(ir, expr_rename(ir, parts[i], renaming), place.room, NULL));
        if (!is_false(parts[0])) PUSH(reversal->context, found, (Cotangent){parts[0], parts[1]});
    }
    return found;
}

/* Takes the conjuncts that all masks have out of them. */
static const Expr *take_shared_mask(Ir *ir, CotangentList summands) {
    const Expr *shared = summands.items[0].mask;
    EACH(summand, summands)
        shared = without_conjuncts(ir, shared, without_conjuncts(ir, shared, summand->mask));
    EACH(summand, summands) summand->mask = without_conjuncts(ir, summand->mask, shared);
    return shared;
}

/* Notes if their masks may leave a zero. */
static const Expr *total_of(Ir *ir, Variable *variable, CotangentList summands) {
    const Expr *total = NULL;
    bool is_covered = !summands.count;
    EACH(summand, summands) {
        const Expr *value = unmasked(ir, *summand);
        total = total ? expr_apply(ir, OP_ADD, total, value) : value;
        is_covered |= is_true(summand->mask);
    }
    variable->has_zeros |= !is_covered;
    return total ? total : expr_constant(ir, adjoint_type(variable), 0);
}

const Expr *adjoint_at(Reversal *reversal, const Expr *element) {
    Variable *variable = variable_of(reversal, element->buffer);
    return total_of(reversal->ir, variable, summands_at(reversal, variable, (Place){element}));
}

/* Stores the sum. Returns its element. */
static const Expr *collapse(Reversal *reversal, Variable *variable) {
    Ir *ir = reversal->ir;
    Stage sum =
        temporary_stage(reversal->program, adjoint_name(ir->context, variable->buffer),
                        indices_of(ir, variable), total_of(ir, variable, variable->summands));
    emit_stage(reversal, sum);
    set_adjoint(reversal, variable, sum.target);
    return sum.target;
}

static void open_storage(Reversal *reversal, Variable *variable) {
    const Cotangent *only = variable->summands.count == 1 ? variable->summands.items : NULL;
    bool is_as_closed = only && is_true(only->mask) && variable->last_storage &&
                        only->value->buffer == variable->last_storage;
    if (!is_as_closed) variable->last_storage = collapse(reversal, variable)->buffer;
    variable->storage = variable->last_storage;
}

static void close_storage(Reversal *reversal, Variable *variable) {
    set_adjoint(reversal, variable,
                expr_load(reversal->ir, variable->storage, variable->indices, NULL));
    variable->storage = NULL;
}

/* The gradient of what a store writes, as one load under a mask. It has no value if it is zero. */
static Cotangent adjoint_of_target(Reversal *reversal, Variable *variable, const Stage *stage) {
    Ir *ir = reversal->ir;
    const Expr *condition = condition_of_stage(ir, stage);
    if (variable->storage || variable->is_read_only) {
        const Buffer *held =
            variable->storage ? variable->storage : variable->summands.items[0].value->buffer;
        return (Cotangent){condition, place_in(ir, held, stage->target).load};
    }
    CotangentList summands =
        summands_at(reversal, variable, place_in(ir, variable->buffer, stage->target));
    if (!summands.count) return (Cotangent){0};
    const Expr *mask = both(ir, take_shared_mask(ir, summands), condition);
    return (Cotangent){mask, define(reversal, adjoint_name(ir->context, variable->buffer),
                                    stage->domain, total_of(ir, variable, summands))};
}

/* ---- Sums ---- */

/* A term, as what changes along a sum, times a factor and over a divisor that do not. Each is NULL
 * for 1. */
typedef struct Factored {
    const Expr *inside, *factor, *divisor;
} Factored;

static const Expr *product_of(Ir *ir, const Expr *left, const Expr *right) {
    return left && right ? expr_apply(ir, OP_MUL, left, right) : left ? left : right;
}

static Factored factored(Ir *ir, const Expr *term, SizeList summed, int depth) {
    const Expr *const *operands = term->operands;
    if (!expr_uses_any(term, summed)) return (Factored){.factor = term};
    bool divides = expr_applies(term, OP_DIV) && !expr_uses_any(operands[1], summed);
    if (!depth-- || !(divides || expr_applies(term, OP_MUL) || expr_applies(term, OP_NEGATE)))
        return (Factored){term};
    Factored left = factored(ir, operands[0], summed, depth);
    Factored right = divides       ? (Factored){.divisor = operands[1]}
                     : operands[1] ? factored(ir, operands[1], summed, depth)
                                   : (Factored){.factor = real_number(ir, term->type, -1)};
    if (left.divisor && right.divisor) return (Factored){term}; /* their product might overflow */
    return (Factored){product_of(ir, left.inside, right.inside),
                      product_of(ir, left.factor, right.factor),
                      product_of(ir, left.divisor, right.divisor)};
}

static bool has_all_indices(Context *context, const Expr *value, const Expr *of) {
    return !list_without(context, of->indices, value->indices).count;
}

/* A mask that both factors can take leaves a plain product. A span does better where it is. */
static const Expr *masked_term(Ir *ir, SizeList summed, Cotangent term) {
    const Expr *const *factors = term.value->operands, *others;
    if (!expr_applies(term.value, OP_MUL) || !has_all_indices(ir->context, factors[0], term.mask) ||
        !has_all_indices(ir->context, factors[1], term.mask) ||
        has_all_indices(ir->context, factors[0], factors[1]) ||
        has_all_indices(ir->context, factors[1], factors[0]) ||
        (summed.count == 1 &&
         span_condition(ir, summed.items[0], conjuncts_in(ir, term.mask), &others)))
        return unmasked(ir, term);
    return expr_apply(ir, OP_MUL, unmasked(ir, (Cotangent){term.mask, factors[0]}),
                      unmasked(ir, (Cotangent){term.mask, factors[1]}));
}

/* A sum over both the rows and the columns of a matrix, as for a learned temperature, goes row by
 * row. It can then share the kernel that makes those rows. */
static const Expr *sum_by_rows(Reversal *reversal, SizeList summed, const Expr *term) {
    enum { LONG_ROW = 128 };
    Ir *ir = reversal->ir;
    ExprList nodes = expr_nodes(ir, term);
    EACH(node, nodes) {
        SizeList subscripts = (*node)->sizes;
        if (!(*node)->buffer || (*node)->buffer->kind != BUFFER_TEMPORARY || !subscripts.count ||
            reversal->loops.count || summed.count < 2 || !has_all_indices(ir->context, *node, term))
            continue;
        SizeList row = list_slice(subscripts, subscripts.count - 1, 1);
        if (!list_contains(summed, *row.items) ||
            !likely_at_least(ir, index_extent(*row.items), LONG_ROW))
            continue;
        const Expr *of_row = expr_reduce(ir, OP_ADD, row, term);
        return expr_reduce(ir, OP_ADD, list_without(ir->context, summed, row), of_row);
    }
    return expr_reduce(ir, OP_ADD, summed, term);
}

/* The conjuncts that do not change along the sum stay a mask. */
static Cotangent summed_over(Reversal *reversal, SizeList summed, Cotangent term) {
    enum { DEEPEST_FACTOR = 6 };
    Ir *ir = reversal->ir;
    if (!summed.count) return term;
    ow_type type = term.value->type;
    ExprList all = conjuncts_in(ir, term.mask), inner = {0}, outer = {0};
    EACH(conjunct, all) {
        ExprList *side = expr_uses_any(*conjunct, summed) ? &inner : &outer;
        PUSH(ir->context, *side, *conjunct);
    }
    Factored parts =
        inner.count
            ? (Factored){masked_term(ir, summed, (Cotangent){all_of(ir, inner), term.value})}
            : factored(ir, term.value, summed, DEEPEST_FACTOR);
    const Expr *sum = parts.inside
                          ? sum_by_rows(reversal, summed, parts.inside)
                          : expr_cast(ir, type, expr_size(ir, OW_I64, count_points(ir, summed)));
    sum = product_of(ir, sum, parts.factor);
    return (Cotangent){all_of(ir, outer),
                       parts.divisor ? expr_apply(ir, OP_DIV, sum, parts.divisor) : sum};
}

/* ---- Adding ---- */

/* Whether it will have the same value when the reverse sweep has gone on. */
static bool is_lasting(Reversal *reversal, const Expr *value) {
    ExprList nodes = expr_nodes(reversal->ir, value);
    EACH(node, nodes)
        if ((*node)->buffer && variable_of(reversal, (*node)->buffer)->stores > 1) return false;
    return nodes.count <= LARGEST_MASK;
}

static const Expr *made_lasting(Reversal *reversal, const char *name, SizeList own,
                                const Expr *value) {
    return is_lasting(reversal, value) ? value : define(reversal, name, own, value);
}

static const Expr *with_lasting_positions(Reversal *reversal, SizeList own, const Expr *access) {
    if (access->kind != EXPR_PICK) return access;
    return expr_pick(reversal->ir, access->sizes.items[0],
                     made_lasting(reversal, "position", own, access->operands[0]),
                     with_lasting_positions(reversal, own, access->operands[1]));
}

/* A mask with a bit for each element of a named matrix, as a ReLU's, would slow the products before
 * it. Its zeros serve as well. */
static bool stays_a_mask(Reversal *reversal, const Variable *variable, SizeList domain,
                         const Expr *conjunct) {
    ExprList nodes = expr_nodes(reversal->ir, conjunct);
    EACH(node, nodes)
        if ((*node)->buffer && domain.count > 1 && !variable->is_inline &&
            !list_without(reversal->context, domain, (*node)->indices).count)
            return false;
    return is_lasting(reversal, conjunct);
}

static bool reads_varied(Reversal *reversal, const Expr *value) {
    ExprList nodes = expr_nodes(reversal->ir, value);
    EACH(node, nodes)
        if ((*node)->buffer && variable_of(reversal, (*node)->buffer)->is_varied) return true;
    return false;
}

/* False if no formula can stand for the update. */
static bool add_summand(Reversal *reversal, Variable *variable, const Update *update,
                        Cotangent sum) {
    Ir *ir = reversal->ir;
    SizeList indices = indices_of(ir, variable);
    if (update->loops.count ||
        !embed(ir, update->element, update->domain, indices, &(Cotangent){sum.mask, sum.mask}))
        return false;
    ExprList all = conjuncts_in(ir, sum.mask), kept = {0}, applied = {0};
    EACH(conjunct, all) {
        bool stays = stays_a_mask(reversal, variable, update->domain, *conjunct);
        PUSH(ir->context, *(stays ? &kept : &applied), *conjunct);
    }
    variable->has_zeros |= applied.count > 0;
    EACH(conjunct, applied) variable->has_holes |= !reads_varied(reversal, *conjunct);
    Cotangent summand = {all_of(ir, kept),
                         define(reversal, adjoint_name(ir->context, variable->buffer),
                                update->domain,
                                unmasked(ir, (Cotangent){all_of(ir, applied), sum.value}))};
    embed(ir, with_lasting_positions(reversal, update->domain, update->element), update->domain,
          indices, &summand);
    if (!is_false(summand.mask)) PUSH(ir->context, variable->summands, summand);
    if (variable->summands.count > MOST_SUMMANDS) collapse(reversal, variable);
    return true;
}

static void accumulate(Reversal *reversal, Variable *variable, const Update *update,
                       Cotangent sum) {
    Ir *ir = reversal->ir;
    Place place = place_in(ir, variable->storage, update->element);
    Stage stage =
        store_if(update->domain, place.target, expr_apply(ir, OP_ADD, place.load, sum.value),
                 both(ir, sum.mask, place.in_range));
    variable->has_zeros |= stage.condition || place.target->kind == EXPR_PICK;
    for (int i = update->loops.count - 1; i >= 0; i--) {
        StageList body = {0};
        PUSH(ir->context, body, stage);
        stage = (Stage){list_slice(update->loops, i, 1), .body = body};
    }
    emit_stage(reversal, renewed(reversal, ONE(StageList, &stage), INT32_MAX).items[0]);
}

void add_contribution(Reversal *reversal, Contribution contribution, SizeList own) {
    Ir *ir = reversal->ir;
    Variable *variable = variable_of(reversal, without_picks(contribution.load)->buffer);
    UpdateList updates = gather_updates(ir, contribution, own);
    variable->has_zeros |= contribution.has_zeros;
    variable->has_holes |= contribution.has_holes || contribution.load->kind == EXPR_PICK;
    EACH(update, updates) {
        Cotangent sum = summed_over(reversal, update->summed, update->cotangent);
        variable->has_zeros |= sum.mask != update->cotangent.mask;
        bool is_held = variable->storage != NULL;
        if (!is_held && add_summand(reversal, variable, update, sum)) continue;
        if (!is_held) open_storage(reversal, variable);
        accumulate(reversal, variable, update, sum);
        if (!is_held) close_storage(reversal, variable);
    }
}

/* ---- Stores ---- */

/* Where a branch has left a gradient of 0, an infinite derivative gives 0 too, and no NaN. That
 * would spoil a product's term, and cannot happen with no forward value in it. */
static const Expr *keeping_zeros(Ir *ir, const Expr *value, const Expr *gradient) {
    const Expr *zero = expr_constant(ir, gradient->type, 0);
    const Expr *partial = expr_replace(ir, value, gradient, real_number(ir, gradient->type, 1));
    if (!expr_find(ir, partial, EXPR_LOAD) || (!has_all_indices(ir->context, partial, gradient) &&
                                               !has_all_indices(ir->context, gradient, partial)))
        return value;
    const Expr *is_spoilt = expr_apply(ir, OP_AND, expr_apply(ir, OP_EQUAL, gradient, zero),
                                       expr_apply(ir, OP_NOT_EQUAL, value, value));
    return expr_select(ir, is_spoilt, expr_constant(ir, value->type, 0), value);
}

/* Likewise in a product. A NaN in a row of a factor spoils a whole row of results, so it is hidden
 * only if all their gradients are 0. Those rows of the factor become zeros. But results that
 * far outnumber both factors, as attention's scores do, would have to be stored for that. */
static const Expr *without_unused_rows(Reversal *reversal, const Stage *stage,
                                       Contribution contribution, const Expr *gradient) {
    enum { SHORT_SUM_RATIO = 2 };
    Ir *ir = reversal->ir;
    const Expr *term = contribution.cotangent.value, *partner = contribution.load;
    if (stage->value->kind != EXPR_REDUCE || !expr_applies(term, OP_MUL) ||
        term->operands[0] != gradient || has_all_indices(ir->context, gradient, term->operands[1]))
        return term;
    const Expr *factor = term->operands[1], *zero = expr_constant(ir, gradient->type, 0);
    const Expr *load = factor->kind == EXPR_CAST ? factor->operands[0] : factor;
    SizeList along = list_without(ir->context, stage->domain, factor->indices);
    SizeList rows = list_without(ir->context, factor->indices, partner->indices);
    const Size *steps = size_scale(ir, count_points(ir, stage->value->sizes), SHORT_SUM_RATIO);
    if (!load->buffer || has_window(load) || !along.count ||
        guard_holds(ir, steps, IS_AT_MOST,
                    size_min(ir, count_points(ir, rows), count_points(ir, along))))
        return term;
    const Expr *is_used =
        define(reversal, "used", stage->domain,
               expr_reduce(ir, OP_OR, along, expr_apply(ir, OP_NOT_EQUAL, gradient, zero)));
    return expr_apply(ir, OP_MUL, gradient, expr_select(ir, is_used, factor, zero));
}

/* Where the store writes, as a formula over the tensor's indices. NULL if there is none. */
static const Expr *written_part(Reversal *reversal, Variable *variable, const Stage *stage) {
    Ir *ir = reversal->ir;
    const Expr *always = expr_constant(ir, OW_BOOL, 1);
    Cotangent part = {always, always};
    SizeList indices = indices_of(ir, variable);
    if (stage->target->kind == EXPR_PICK ||
        !embed(ir, stage->target, stage->domain, indices, &part))
        return NULL;
    part.mask = made_lasting(reversal, "written", stage->domain, condition_of_stage(ir, stage));
    embed(ir, stage->target, stage->domain, indices, &part);
    return part.mask;
}

static void mask_summands(Reversal *reversal, Variable *variable, const Expr *written) {
    Ir *ir = reversal->ir;
    bool is_long = false;
    EACH(summand, variable->summands) {
        summand->mask = both(ir, summand->mask, expr_apply(ir, OP_NOT, written, NULL));
        is_long |= expr_nodes(ir, summand->mask).count > LARGEST_MASK;
    }
    if (is_long) collapse(reversal, variable);
}

/* Whether the gradient of the target would change while it is handed back. */
static bool updates_own_adjoint(Reversal *reversal, const Stage *stage) {
    ExprList loads = varied_loads(reversal, stage->value);
    int own = 0;
    EACH(load, loads)
        if (without_picks(*load)->buffer == stage_buffer(stage))
            own += is_same_element(reversal->ir, *load, stage->target) ? 1 : 2;
    return own > 1;
}

/* The gradient of the target's old value takes the place of the new one's. `written` is NULL if
 * that is in storage, or if nothing asks for it. */
static void hand_back(Reversal *reversal, const Stage *stage, Cotangent g, const Expr *written) {
    Ir *ir = reversal->ir;
    Variable *variable = variable_of(reversal, stage_buffer(stage));
    bool has_zeros = variable->has_zeros, has_holes = variable->has_holes;
    SizeList own = stage->domain;
    if (stage->value->kind == EXPR_REDUCE) own = list_join(ir->context, own, stage->value->sizes);
    ContributionList contributions = backpropagate(reversal, stage, g), others = {0};
    Cotangent old = {expr_constant(ir, OW_BOOL, 0), g.value};
    EACH(each, contributions) {
        each->has_zeros = has_zeros, each->has_holes = has_holes;
        if (has_holes && !reversal->is_nested)
            each->cotangent.value = without_unused_rows(reversal, stage, *each, g.value);
        if (has_zeros) each->cotangent.value = keeping_zeros(ir, each->cotangent.value, g.value);
        if (is_false(old.mask) && is_same_element(ir, each->load, stage->target))
            old = each->cotangent;
        else
            PUSH(ir->context, others, *each);
    }
    bool only_adds = old.mask == g.mask && old.value == g.value;
    bool is_copied = !variable->storage || without_picks(g.value)->buffer != variable->storage;
    Stage overwrite = {0};
    if (variable->storage && !only_adds)
        overwrite = store_if(
            stage->domain, place_in(ir, variable->storage, stage->target).target,
            unmasked(ir, (Cotangent){without_conjuncts(ir, old.mask, g.mask), old.value}), g.mask);
    if (overwrite.target && is_copied) emit_stage(reversal, overwrite);
    if (written && !only_adds) mask_summands(reversal, variable, written);
    if (written && !only_adds && !is_false(old.mask))
        add_contribution(reversal, (Contribution){stage->target, old, has_zeros, has_holes}, own);
    EACH(each, others) add_contribution(reversal, *each, own);
    if (overwrite.target && !is_copied) emit_stage(reversal, overwrite);
}

void reverse_store(Reversal *reversal, const Stage *stage, bool is_first) {
    Ir *ir = reversal->ir;
    Variable *variable = variable_of(reversal, stage_buffer(stage));
    if (!variable->is_varied || !has_adjoint(variable)) return;
    bool is_held = variable->storage || variable->is_read_only;
    const Expr *written = is_held || is_first ? NULL : written_part(reversal, variable, stage);
    bool borrows_storage = !is_held && !is_first && !written;
    if (borrows_storage) open_storage(reversal, variable);
    Cotangent g = adjoint_of_target(reversal, variable, stage);
    if (variable->storage && updates_own_adjoint(reversal, stage))
        g.value =
            define(reversal, adjoint_name(ir->context, variable->buffer), stage->domain, g.value);
    if (g.value) hand_back(reversal, stage, g, written);
    if (borrows_storage) close_storage(reversal, variable);
}

/* ---- Loops ---- */

/* How a loop uses a varied tensor that outlasts it. */
typedef struct Use {
    Variable *variable;
    int stores, overwrites;
    bool is_read, is_injective;
} Use;

typedef struct Survey {
    Reversal *reversal;
    Table places; /* by slot */
    LIST(Use *) uses;
    bool has_branches;
} Survey;

static Use *use_of(Survey *survey, const Buffer *buffer) {
    Context *context = survey->reversal->context;
    const void **slot = table_slot(context, &survey->places, &buffer->slot, sizeof buffer->slot);
    if (*slot) return (Use *)*slot;
    Use *use = NEW(context, Use);
    use->variable = variable_of(survey->reversal, buffer);
    if (use->variable->is_varied && use->variable->depth <= survey->reversal->depth)
        PUSH(context, survey->uses, use);
    *slot = use;
    return use;
}

/* The load of the target, if the stage only adds to that; else NULL. */
static const Expr *added_to(Reversal *reversal, const Stage *stage) {
    const Expr *value = stage->value;
    int sides = expr_applies(value, OP_ADD) ? 2 : expr_applies(value, OP_SUB);
    for (int side = 0; side < sides; side++)
        if (is_same_element(reversal->ir, value->operands[side], stage->target) &&
            !exprs_contain(varied_loads(reversal, value->operands[!side]), value->operands[side]))
            return value->operands[side];
    return NULL;
}

static void survey_stages(Survey *survey, StageList stages, SizeList loops) {
    Reversal *reversal = survey->reversal;
    Ir *ir = reversal->ir;
    EACH(stage, stages) {
        survey_stages(survey, stage->body, list_join(ir->context, loops, stage->domain));
        if (!stage->target || stage->pullback_depth) continue;
        if (!variable_of(reversal, stage_buffer(stage))->is_varied) continue;
        const Expr *own = added_to(reversal, stage);
        ExprList loads = varied_loads(reversal, stage->value);
        EACH(load, loads)
            if (*load != own) use_of(survey, without_picks(*load)->buffer)->is_read = true;
        Use *use = use_of(survey, stage_buffer(stage));
        use->stores++;
        use->overwrites += !own;
        use->is_injective = loads.count > 0;
        Access write = {without_picks(stage->target), true};
        EACH(index, loops)
            use->is_injective &=
                !find_carrier(ir, ONE(AccessList, &write), *index, reversal->loops);
        survey->has_branches |= stage->condition || expr_find(ir, stage->value, EXPR_SELECT);
    }
}

/* A loop that only adds to a tensor, or gives each element its only varied value, just reads the
 * tensor's adjoint. */
Holding hold_adjoints(Reversal *reversal, const Stage *loop) {
    Survey survey = {reversal};
    Holding holding = {0};
    survey_stages(&survey, loop->body, loop->domain);
    EACH(item, survey.uses) {
        const Use *use = *item;
        Variable *variable = use->variable;
        holding.depends_on_order |= use->overwrites || (use->stores && use->is_read);
        if (variable->storage || variable->is_read_only) continue;
        bool is_written_once =
            use->stores == 1 && use->is_injective && variable->varied_stores == 1;
        if (use->is_read || (use->overwrites && !is_written_once))
            open_storage(reversal, variable);
        else if (has_adjoint(variable))
            collapse(reversal, variable);
        variable->is_read_only = !variable->storage;
        PUSH(reversal->context, holding.variables, variable);
        survey.has_branches |= variable->has_zeros;
    }
    /* An iteration reads what the later ones have added, which has yet to be seen. */
    EACH(variable, holding.variables)
        if ((*variable)->storage) (*variable)->has_zeros |= survey.has_branches;
    return holding;
}

void release_adjoints(Reversal *reversal, Holding holding) {
    EACH(variable, holding.variables) {
        if ((*variable)->storage) close_storage(reversal, *variable);
        (*variable)->is_read_only = false;
    }
}
