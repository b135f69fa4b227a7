/* Makes a mask of a bias that drowns a product, as attention's is often written. Adding -inf, or a
 * constant so large that the score is rounded away, gives that constant. A score that is NaN or too
 * large would show, so the mask opens for the batches whose factors could give one:
 *
 *     s[i, j] = product(d: q[i, d] * k[j, d]) + where(j > i, -inf, 0)
 *  ->
 *     bound = <the longest row of q> * <the longest row of k>      by Cauchy and Schwarz
 *     shows = -inf + bound != -inf or -inf - bound != -inf
 *     s[i, j] = mask(j <= i or shows, product(...) + where(j > i, -inf, 0), -inf) */
#include "transform/masks.h"

enum {
    ROWS_TO_REPAY_A_BOUND = 128,
    MOST_NODES = 64,
    USUAL_SCORE = 16 /* a bias that does not drown this would seldom hide anything */
};

static const double ROUNDING_MARGIN = 1.0625;
static const double UNDERFLOW_MARGIN = 0x1p-100; /* more than a sum of squares loses */

typedef struct BiasFinder {
    Program *program;
    WriteMap writes;
    const Stage **named; /* by slot: the definition of a temporary, spelled out */
    StageList stages;    /* so far */
} BiasFinder;

static const Expr *number(Ir *ir, ow_type type, double value) {
    return expr_constant(ir, type, scalar_from_double(type, value));
}

/* Puts the formulas of temporaries for their loads, but a sum's factors stay as they are stored. */
static const Expr *spell_out(const BiasFinder *finder, const Expr *expr) {
    Ir *ir = finder->program->ir;
    ExprList nodes = expr_nodes(ir, expr);
    const Expr *sum = expr_find(ir, expr, EXPR_REDUCE);
    for (int i = 0; i < nodes.count && nodes.count <= MOST_NODES; i++) {
        const Expr *load = nodes.items[i];
        if (!load->buffer || !is_plain_load(ir, load) || (sum && expr_uses_any(load, sum->sizes)))
            continue;
        int slot = load->buffer->slot;
        const Stage *named = slot < finder->writes.buffer_count ? finder->named[slot] : NULL;
        if (!named) continue;
        Renaming renaming = {named->domain, load->sizes};
        expr = expr_replace(ir, expr, load, expr_rename(ir, named->value, renaming));
    }
    return expr;
}

/* ---- Bounds on a score ---- */

static bool is_long_product(Ir *ir, const Expr *sum) {
    const Expr *term = sum->operands[0];
    if (sum->bits != PRODUCT_BY_COLUMNS || sum->op != OP_ADD || sum->operands[1] ||
        !expr_applies(term, OP_MUL))
        return false;
    for (int side = 0; side < 2; side++) {
        SizeList own = list_without(ir->context, term->operands[side]->indices,
                                    term->operands[!side]->indices);
        if (list_without(ir->context, sum->sizes, term->operands[side]->indices).count ||
            !likely_at_least(ir, count_points(ir, own), ROWS_TO_REPAY_A_BOUND))
            return false;
    }
    return true;
}

static bool has_bound(Ir *ir, const Expr *score) {
    if (!type_is_float(score->type)) return false;
    if (!expr_find(ir, score, EXPR_REDUCE)) return true;
    const Expr *left = score->operands[0], *right = score->operands[1];
    if (score->kind == EXPR_REDUCE) return is_long_product(ir, score);
    if (score->kind == EXPR_CAST || expr_applies(score, OP_NEGATE) || expr_applies(score, OP_TANH))
        return has_bound(ir, left);
    if (expr_applies(score, OP_DIV))
        return has_bound(ir, left) && !right->indices.count && !expr_find(ir, right, EXPR_REDUCE);
    return (expr_applies(score, OP_ADD) || expr_applies(score, OP_SUB) ||
            expr_applies(score, OP_MUL)) &&
           has_bound(ir, left) && has_bound(ir, right);
}

static const Expr *store_early(BiasFinder *finder, const char *name, const Expr *value) {
    Ir *ir = finder->program->ir;
    Stage store = temporary_stage(finder->program, name, value->indices, value);
    PUSH(ir->context, finder->stages, store);
    move_back(ir, finder->stages);
    return store.target;
}

static const Expr *store_largest(BiasFinder *finder, SizeList indices, const Expr *value) {
    if (!indices.count) return value;
    return store_early(finder, "bound", expr_reduce(finder->program->ir, OP_MAX, indices, value));
}

static const Expr *longest_row(BiasFinder *finder, const Expr *sum, int side) {
    Ir *ir = finder->program->ir;
    const Expr *factor = sum->operands[0]->operands[side];
    const Expr *squares =
        expr_reduce(ir, OP_ADD, sum->sizes, expr_apply(ir, OP_MUL, factor, factor));
    SizeList rows =
        list_without(ir->context, squares->indices, sum->operands[0]->operands[!side]->indices);
    const Expr *most = store_largest(finder, rows, store_early(finder, "squares", squares));
    return expr_apply(ir, OP_SQRT,
                      expr_apply(ir, OP_ADD, most, number(ir, sum->type, UNDERFLOW_MARGIN)), NULL);
}

static const Expr *with_margin(Ir *ir, const Expr *bound) {
    return expr_apply(ir, OP_MUL, bound, number(ir, bound->type, ROUNDING_MARGIN));
}

/* No less than the score's magnitude, as rounding keeps order. Where the score may be NaN, it is
 * NaN or infinite. */
static const Expr *bound_of(BiasFinder *finder, const Expr *score) {
    Ir *ir = finder->program->ir;
    if (!expr_find(ir, score, EXPR_REDUCE))
        return store_largest(finder, score->indices, expr_apply(ir, OP_ABS, score, NULL));
    if (score->kind == EXPR_REDUCE) {
        const Expr *rows = longest_row(finder, score, 0);
        return with_margin(ir, expr_apply(ir, OP_MUL, rows, longest_row(finder, score, 1)));
    }
    const Expr *left = bound_of(finder, score->operands[0]);
    if (score->kind == EXPR_CAST) return expr_cast(ir, score->type, left);
    if (!score->operands[1]) return with_margin(ir, left);
    return expr_apply(ir, score->op == OP_SUB ? OP_ADD : score->op, left,
                      bound_of(finder, score->operands[1]));
}

/* ---- Biases ---- */

/* Where `shown` fails, the bias is `hidden`. */
typedef struct Bias {
    const Expr *shown, *hidden;
} Bias;

/* Whether adding or subtracting the score changes the constant. */
static const Expr *shows_through(Ir *ir, const Expr *constant, const Expr *score) {
    const Expr *above = expr_apply(ir, OP_ADD, constant, score);
    const Expr *below = expr_apply(ir, OP_SUB, constant, score);
    return expr_apply(ir, OP_OR, expr_apply(ir, OP_NOT_EQUAL, above, constant),
                      expr_apply(ir, OP_NOT_EQUAL, below, constant));
}

static bool drowns(Ir *ir, const Expr *bias) {
    return bias->kind == EXPR_CONSTANT &&
           shows_through(ir, bias, number(ir, bias->type, USUAL_SCORE)) ==
               expr_constant(ir, OW_BOOL, 0);
}

/* Tries each condition in it, the outermost first, and both ways. */
static Bias find_bias(Ir *ir, const Expr *bias) {
    ExprList nodes = expr_nodes(ir, bias);
    for (int i = nodes.count - 1; i >= 0; i--) {
        const Expr *condition = nodes.items[i];
        for (int truth = 0; truth < 2 && condition->type == OW_BOOL; truth++) {
            const Expr *hidden = expr_assume(ir, bias, condition, !truth);
            if (!drowns(ir, hidden)) continue;
            ExprList conjuncts = {0};
            list_conjuncts(ir, condition, truth, &conjuncts);
            for (int d = condition->indices.count - 1; d >= 0; d--) {
                const Expr *others;
                const Expr *shown =
                    span_condition(ir, condition->indices.items[d], conjuncts, &others);
                if (shown) return (Bias){shown, hidden};
            }
        }
    }
    return (Bias){0};
}

/* Whether it may be computed at any point, apart from the stage that has it. */
static bool is_plain(Ir *ir, const Expr *expr) {
    ExprList nodes = expr_nodes(ir, expr);
    EACH(node, nodes)
        if ((*node)->buffer && !is_plain_load(ir, *node)) return false;
    return nodes.count <= MOST_NODES && !expr_is_picked(expr) && !expr_find(ir, expr, EXPR_PICK);
}

static const Expr *mask_sum(Ir *ir, const Expr *node, void *finder) {
    if (!type_is_float(node->type) || !(expr_applies(node, OP_ADD) || expr_applies(node, OP_SUB)))
        return node;
    for (int side = 0; side < 2; side++) {
        const Expr *score = spell_out(finder, node->operands[side]);
        const Expr *addend = spell_out(finder, node->operands[!side]);
        if (!expr_find(ir, score, EXPR_REDUCE) || expr_find(ir, addend, EXPR_REDUCE) ||
            !is_plain(ir, score) || !is_plain(ir, addend))
            continue;
        Bias bias = find_bias(ir, addend);
        if (!bias.shown || !has_bound(ir, score)) continue;
        const Expr *shows = shows_through(ir, bias.hidden, bound_of(finder, score));
        shows = store_early(finder, "shows", shows);
        if (node->op == OP_SUB && side == 0)
            bias.hidden = expr_apply(ir, OP_NEGATE, bias.hidden, NULL);
        return expr_mask(ir, expr_apply(ir, OP_OR, bias.shown, shows), node, bias.hidden);
    }
    return node;
}

static void note_formula(BiasFinder *finder, const Stage *stage, int position) {
    Ir *ir = finder->program->ir;
    if (!is_definition(finder->writes, stage)) return;
    Stage named = *stage;
    named.value = spell_out(finder, stage->value);
    if (is_plain(ir, named.value) && is_settled(ir, finder->writes, named.value, position))
        finder->named[stage->target->buffer->slot] = duplicate(ir->context, &named, sizeof named);
}

void mask_biases(Program *program) {
    Ir *ir = program->ir;
    BiasFinder finder = {program, map_writes(program),
                         NEW_ARRAY(ir->context, const Stage *, program->buffers.count)};
    for (int i = 0; i < program->stages.count; i++) {
        Stage stage = program->stages.items[i];
        if (stage.target && !stage.condition && !stage.failure) {
            stage.value = expr_rewrite(ir, stage.value, mask_sum, &finder);
            note_formula(&finder, &stage, i + 1);
        }
        PUSH(ir->context, finder.stages, stage);
    }
    program->stages = finder.stages;
}
