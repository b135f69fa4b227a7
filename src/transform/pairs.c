/* Gives the schedule of a product to any reduction over pairs of a row and a column: distances,
 * min-plus products, terms with conditions or more factors. The term keeps its operations. Its
 * parts that belong to the rows alone, or to the columns alone, become plain loads.
 *
 *     y[n, m] = max(d: abs(2 * x[n, d] - z[m, d]))
 *  -> f[n, d] = 2 * x[n, d]
 *     y[n, m] = product(max over d: pair(f[n, d], z[m, d], abs(f[n, d] - z[m, d]))) */
#include "transform/products.h"

enum {
    WORD_BYTES = 4,
    MOST_NODES = 96,
    FARTHEST_FORMULA = 16, /* in stages before the present one */
    CHEAP_COST = 8         /* of what is rather computed for each strip than stored */
};

/* ---- Temporaries with an element for each term ---- */

/* The present value of a temporary's element as a formula, or NULL. */
static const Expr *formula_of(const Finder *finder, const Expr *load) {
    Ir *ir = finder->program->ir;
    AccessList later = {0};
    PUSH(ir->context, later, (Access){without_picks(finder->stage->target), true});
    for (int back = 1; back <= finder->stages.count && back <= FARTHEST_FORMULA; back++) {
        const Stage *stage = &finder->stages.items[finder->stages.count - back];
        if (!stage->target) return NULL;
        PUSH(ir->context, later, (Access){without_picks(stage->target), true});
        if (stage_buffer(stage) != load->buffer) continue;
        if (!stage_covers(ir, stage) || !list_equals(stage->target->sizes, stage->domain) ||
            stage_reduction(ir, stage))
            return NULL;
        ExprList sources = stage_loads(ir, stage);
        EACH(source, sources)
            if (find_conflict(later, ONE(AccessList, &(Access){*source}))) return NULL;
        return expr_rename(ir, stage->value, (Renaming){stage->domain, load->sizes});
    }
    return NULL;
}

/* Inlining comes too late for a product, so this does it for differences that have a name. */
static const Expr *expand_term(const Finder *finder, const Expr *term) {
    Ir *ir = finder->program->ir;
    ExprList nodes = expr_nodes(ir, term);
    if (nodes.count > MOST_NODES || finder->program->has_overlaps) return term;
    EACH(node, nodes) {
        if (!is_plain_load(ir, *node) || (*node)->buffer->kind != BUFFER_TEMPORARY ||
            only_in(finder, term, *node).count)
            continue;
        const Expr *formula = formula_of(finder, *node);
        if (formula) return expand_term(finder, expr_replace(ir, term, *node, formula));
    }
    return term;
}

/* ---- Integers in 32-bit lanes ---- */

/* A cast that skips a type on the way, if that holds the value. */
static const Expr *recast(Ir *ir, ow_type type, const Expr *value) {
    while (value->kind == EXPR_CAST && type_is_integer(value->type) &&
           (always_fits(value->operands[0], value->type) ||
            (value->operands[0]->type == OW_I32 && value->type == OW_I64)))
        value = value->operands[0];
    return expr_cast(ir, type, value);
}

static bool fits_word(Ir *ir, const Expr *node) {
    if (node->kind == EXPR_CAST && node->operands[0]->type == OW_I32) return true;
    if (node->kind != EXPR_SIZE) return always_fits(node, OW_I32);
    const Size *size = node->sizes.items[0];
    return size->kind == SIZE_INDEX && proved_at_most(ir, index_extent(size), INT32_MAX);
}

static const Expr *in_words(Ir *ir, const Expr *node, void *state) {
    (void)state;
    const Expr *left = node->operands[0], *right = node->operands[1];
    if (node->kind == EXPR_CAST) return recast(ir, node->type, left);
    if (node->kind == EXPR_SELECT && type_is_integer(node->type) &&
        (type_size(node->type) < WORD_BYTES ||
         (always_fits(right, OW_I32) && always_fits(node->operands[2], OW_I32))))
        return expr_cast(ir, node->type,
                         expr_select(ir, left, recast(ir, OW_I32, right),
                                     recast(ir, OW_I32, node->operands[2])));
    if (node->kind != EXPR_APPLY || !type_is_integer(left->type)) return node;
    bool is_narrow = type_size(left->type) < WORD_BYTES && (right || node->op <= OP_ABS);
    if (!is_narrow && !(operation_compares(node->op) && left->type == OW_I64 &&
                        fits_word(ir, left) && fits_word(ir, right)))
        return node;
    return expr_cast(ir, node->type,
                     expr_apply(ir, node->op, recast(ir, OW_I32, left),
                                right ? recast(ir, OW_I32, right) : NULL));
}

/* Whether an integer sum cannot outgrow 32 bits. */
static bool is_small_sum(Ir *ir, const Expr *sum, const Expr *term) {
    Bounds bounds = value_bounds(term);
    int64_t most = bounds.high > -bounds.low ? bounds.high : -bounds.low;
    return most && always_fits(term, OW_I32) &&
           proved_at_most(ir, count_points(ir, sum->sizes), INT32_MAX / most);
}

/* ---- Rows and columns ---- */

typedef struct Pairing {
    Finder *finder;
    SizeList rows, columns;
    Factors leaves;       /* the largest of each side */
    const Expr *loads[2]; /* what holds those in the new term */
    ExprList sides;
    int operations; /* that are left in the term */
} Pairing;

static bool is_leaf(const Expr *node) {
    return node->kind == EXPR_LOAD || node->kind == EXPR_SIZE || node->kind == EXPR_PICK;
}

static ExprList leaves_of(Ir *ir, const Expr *term) {
    ExprList nodes = expr_nodes(ir, term), leaves = {0};
    EACH(node, nodes)
        if (is_leaf(*node) && !expr_is_picked(*node)) PUSH(ir->context, leaves, *node);
    return leaves;
}

/* The two largest leaves of which each has a kept index that the other lacks. */
static Factors find_opposites(const Finder *finder, SizeList steps, const Expr *term) {
    Ir *ir = finder->program->ir;
    ExprList leaves = leaves_of(ir, term);
    Factors best = {steps};
    int most = 0;
    EACH(one, leaves) {
        for (const Expr **other = leaves.items; other < one; other++) {
            int count = (*one)->indices.count + (*other)->indices.count;
            if (count <= most ||
                !list_without(ir->context, only_in(finder, *one, *other), steps).count ||
                !list_without(ir->context, only_in(finder, *other, *one), steps).count)
                continue;
            best = (Factors){steps, *other, *one};
            most = count;
        }
    }
    return best;
}

/* Whether the node is stored. A cheap one is not, if it has more elements than what it reads. */
static bool is_side(const Pairing *pairing, const Expr *node) {
    if (expr_uses_any(node, pairing->rows) && expr_uses_any(node, pairing->columns)) return false;
    ExprList parts = expr_nodes(pairing->finder->program->ir, node);
    int cost = 0;
    EACH(part, parts) {
        if (is_leaf(*part) && !only_in(pairing->finder, node, *part).count) return true;
        cost += expr_cost(*part);
    }
    return cost > CHEAP_COST;
}

/* False if the micro-kernel could not compute the node from its sides. */
static bool find_sides(Pairing *pairing, const Expr *node, ExprList *seen) {
    Context *context = pairing->finder->program->ir->context;
    if (!node || node->kind == EXPR_CONSTANT || exprs_contain(*seen, node)) return true;
    PUSH(context, *seen, node);
    if (is_side(pairing, node)) {
        PUSH(context, pairing->sides, node);
        return node->type == OW_BOOL || type_size(node->type) >= WORD_BYTES;
    }
    pairing->operations++;
    return !is_leaf(node) && find_sides(pairing, node->operands[0], seen) &&
           find_sides(pairing, node->operands[1], seen) &&
           find_sides(pairing, node->operands[2], seen);
}

/* The largest go first, as one side may be a part of another. */
static const Expr *with_stored_sides(Pairing *pairing, const Expr *term) {
    Ir *ir = pairing->finder->program->ir;
    ExprList nodes = expr_nodes(ir, term);
    for (int i = nodes.count - 1; i >= 0; i--) {
        const Expr *side = nodes.items[i];
        if (!exprs_contain(pairing->sides, side)) continue;
        const Expr *load = stored_factor(
            pairing->finder, side->type == OW_BOOL ? expr_cast(ir, OW_I32, side) : side);
        if (exprs_contain(expr_nodes(ir, side), pairing->leaves.left)) pairing->loads[0] = load;
        if (exprs_contain(expr_nodes(ir, side), pairing->leaves.right)) pairing->loads[1] = load;
        term = expr_replace(ir, term, side, expr_cast(ir, side->type, load));
    }
    return term;
}

/* A GPU has a panel for one side of each kind, in the type of the result. */
static bool suits_gpu(const Pairing *pairing, const Expr *term) {
    int count = 0;
    EACH(side, pairing->sides) {
        if (!(*side)->indices.count) continue;
        if ((*side)->type != term->type || list_without(pairing->finder->program->ir->context,
                                                        pairing->leaves.steps, (*side)->indices)
                                               .count)
            return false;
        count++;
    }
    return count == 2;
}

static bool is_plain_term(Ir *ir, const Expr *term) {
    ExprList nodes = expr_nodes(ir, term);
    return nodes.count <= MOST_NODES && !find_choice(nodes) && !expr_find(ir, term, EXPR_REDUCE) &&
           !expr_find(ir, term, EXPR_DOT);
}

const Expr *product_of_pairs(Finder *finder, const Expr *node) {
    Ir *ir = finder->program->ir;
    const Expr *sum = node->kind == EXPR_CAST ? node->operands[0] : node;
    bool adds_integers = sum->op == OP_ADD && type_is_integer(sum->type);
    bool is_cut =
        adds_integers && type_is_integer(node->type) && type_size(node->type) <= WORD_BYTES;
    if ((node != sum && !is_cut) || type_size(sum->type) < WORD_BYTES ||
        own_indices(finder, sum).count < 2)
        return NULL;
    const Expr *term = expand_term(finder, sum->operands[0]);
    if (!is_plain_term(ir, term) || !find_opposites(finder, sum->sizes, term).left) return NULL;
    term = expr_rewrite(ir, term, in_words, NULL);
    if (is_cut || (adds_integers && is_small_sum(ir, sum, term)))
        term = expr_rewrite(ir, in_i32(ir, term), in_words, NULL);

    Pairing pairing = {finder, .leaves = find_opposites(finder, sum->sizes, term)};
    if (!pairing.leaves.left || !orient_factors(finder, &pairing.leaves)) return NULL;
    pairing.rows =
        list_without(ir->context, only_in(finder, term, pairing.leaves.right), sum->sizes);
    pairing.columns = list_without(
        ir->context, only_in(finder, pairing.leaves.right, pairing.leaves.left), sum->sizes);
    if (!find_sides(&pairing, term, &(ExprList){0}) ||
        (!finder->is_for_processor && !suits_gpu(&pairing, term)))
        return NULL;
    /* Such a sum of floats has been judged as a plain product. */
    if (pairing.operations == 1 && term == sum->operands[0] && expr_applies(term, OP_MUL) &&
        sum->op == OP_ADD && !adds_integers)
        return NULL;
    term = with_stored_sides(&pairing, term);
    term = expr_make(ir, (Expr){EXPR_PAIR, term->type, sum->op,
                                .operands = {pairing.loads[0], pairing.loads[1], term}});
    return expr_cast(ir, node->type,
                     expr_make(ir, (Expr){EXPR_REDUCE, term->type, sum->op, PRODUCT_BY_COLUMNS,
                                          .sizes = sum->sizes, .operands = {term}}));
}
