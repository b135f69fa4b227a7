/* Takes the gradient of a value back through its expression, by the chain rule. A branch does not
 * multiply by 0 but adds to the mask, so what it would have computed cannot matter:
 *
 *     y = where(x > 0, log(x), 0)   ->   d_x = d_y / x, masked by x > 0
 *
 * At a kink or a tie, each rule gives what PyTorch's does. */
#include "autodiff/reversal.h"

static const double LN_2 = 0.6931471805599453, TWO_OVER_ROOT_OF_PI = 1.1283791670955126;

typedef struct Chain {
    Reversal *reversal;
    Ir *ir;
    Table links; /* by node */
} Chain;

typedef struct Link {
    bool is_varied;
    Cotangent cotangent; /* so far; it has no value while it is zero */
} Link;

static Link *link_of(Chain *chain, const Expr *node) {
    const void **slot = table_slot(chain->ir->context, &chain->links, &node->id, sizeof node->id);
    if (!*slot) *slot = NEW(chain->ir->context, Link);
    return (Link *)*slot;
}

/* Whether the node's value follows that operand smoothly. */
static bool follows(const Expr *node, int operand) {
    if (!node->operands[operand] || !type_is_float(node->type) ||
        !type_is_float(node->operands[operand]->type))
        return false;
    return node->kind != EXPR_APPLY || node->op < OP_FLOOR || node->op > OP_ROUND;
}

static bool is_element(const Expr *node) {
    return without_picks(node)->buffer != NULL;
}

static void mark_varied(Chain *chain, ExprList nodes) {
    EACH(item, nodes) {
        const Expr *node = *item;
        Link *link = link_of(chain, node);
        link->is_varied = node->buffer && variable_of(chain->reversal, node->buffer)->is_varied;
        for (int i = 0; i < 3; i++)
            link->is_varied |= follows(node, i) && link_of(chain, node->operands[i])->is_varied;
    }
}

static void list_varied(Chain *chain, const Expr *node, ExprList *loads) {
    Link *link = link_of(chain, node);
    if (!link->is_varied) return;
    link->is_varied = false; /* so that it is met once */
    if (is_element(node)) {
        PUSH(chain->ir->context, *loads, node);
        return;
    }
    for (int i = 0; i < 3; i++)
        if (follows(node, i)) list_varied(chain, node->operands[i], loads);
}

ExprList varied_loads(Reversal *reversal, const Expr *value) {
    Chain chain = {reversal, reversal->ir};
    ExprList loads = {0};
    mark_varied(&chain, expr_nodes(reversal->ir, value));
    list_varied(&chain, value, &loads);
    return loads;
}

/* ---- The rules ---- */

#define APPLY(op, left, right) expr_apply(ir, op, left, right)
#define NUMBER(value) real_number(ir, g->type, value)

static const Expr *zero_if(Ir *ir, const Expr *condition, const Expr *value) {
    return expr_select(ir, condition, expr_constant(ir, value->type, 0), value);
}

static const Expr *bell(Ir *ir, const Expr *g, const Expr *a, double sign) {
    const Expr *curve = APPLY(OP_EXP, APPLY(OP_NEGATE, APPLY(OP_MUL, a, a), NULL), NULL);
    return APPLY(OP_MUL, g, APPLY(OP_MUL, NUMBER(sign * TWO_OVER_ROOT_OF_PI), curve));
}

/* Of y = op(a), whose gradient is g. */
static const Expr *through_function(Ir *ir, Operation op, const Expr *g, const Expr *a,
                                    const Expr *y) {
    const Expr *zero = NUMBER(0), *one = NUMBER(1), *minus = APPLY(OP_NEGATE, g, NULL);
    switch (op) {
    case OP_NEGATE: return minus;
    case OP_ABS:
        return expr_select(ir, APPLY(OP_LESS, zero, a), g,
                           expr_select(ir, APPLY(OP_LESS, a, zero), minus, zero));
    case OP_SQRT: return APPLY(OP_DIV, g, APPLY(OP_ADD, y, y));
    case OP_EXP: return APPLY(OP_MUL, g, y);
    case OP_EXP2: return APPLY(OP_MUL, g, APPLY(OP_MUL, y, NUMBER(LN_2)));
    case OP_EXPM1: return APPLY(OP_MUL, g, APPLY(OP_EXP, a, NULL));
    case OP_LOG: return APPLY(OP_DIV, g, a);
    case OP_LOG2: return APPLY(OP_DIV, g, APPLY(OP_MUL, a, NUMBER(LN_2)));
    case OP_LOG1P: return APPLY(OP_DIV, g, APPLY(OP_ADD, one, a));
    case OP_TANH: return APPLY(OP_MUL, g, APPLY(OP_SUB, one, APPLY(OP_MUL, y, y)));
    case OP_ERF: return bell(ir, g, a, 1);
    case OP_ERFC: return bell(ir, g, a, -1);
    case OP_SIGMOID: return APPLY(OP_MUL, g, APPLY(OP_MUL, y, APPLY(OP_SUB, one, y)));
    case OP_SIN: return APPLY(OP_MUL, g, APPLY(OP_COS, a, NULL));
    case OP_COS: return APPLY(OP_MUL, minus, APPLY(OP_SIN, a, NULL));
    default: return APPLY(OP_DIV, g, APPLY(OP_ADD, one, APPLY(OP_MUL, a, a))); /* atan */
    }
}

static const Expr *through_power(Ir *ir, const Expr *g, const Expr *a, const Expr *b, const Expr *y,
                                 int side) {
    const Expr *zero = NUMBER(0);
    if (side == 1)
        return zero_if(ir, APPLY(OP_AND, APPLY(OP_EQUAL, a, zero), APPLY(OP_AT_MOST, zero, b)),
                       APPLY(OP_MUL, g, APPLY(OP_MUL, y, APPLY(OP_LOG, a, NULL))));
    const Expr *lower = APPLY(OP_POW, a, APPLY(OP_SUB, b, NUMBER(1)));
    return zero_if(ir, APPLY(OP_EQUAL, b, zero), APPLY(OP_MUL, g, APPLY(OP_MUL, b, lower)));
}

/* For one side of y = a op b. */
static const Expr *through_operation(Ir *ir, const Expr *node, const Expr *g, const Expr *y,
                                     int side) {
    const Expr *a = node->operands[0], *b = node->operands[1];
    const Expr *own = node->operands[side], *other = node->operands[!side];
    switch (node->op) {
    case OP_ADD: return g;
    case OP_SUB: return side ? APPLY(OP_NEGATE, g, NULL) : g;
    case OP_MUL: return APPLY(OP_MUL, g, other);
    case OP_DIV:
        return side ? APPLY(OP_NEGATE, APPLY(OP_MUL, APPLY(OP_DIV, g, b), y), NULL)
                    : APPLY(OP_DIV, g, b);
    case OP_MIN:
    case OP_MAX:
        return zero_if(ir,
                       node->op == OP_MAX ? APPLY(OP_LESS, own, other) : APPLY(OP_LESS, other, own),
                       expr_select(ir, APPLY(OP_EQUAL, a, b), APPLY(OP_MUL, g, NUMBER(0.5)), g));
    case OP_POW: return through_power(ir, g, a, b, y, side);
    case OP_FMOD:
        return side ? APPLY(OP_MUL, g, APPLY(OP_ROUND, APPLY(OP_DIV, APPLY(OP_SUB, y, a), b), NULL))
                    : g;
    default: return through_function(ir, node->op, g, a, y);
    }
}

/* A reduction of the stage's own indices, in a temporary. */
static const Expr *reduced(Reversal *reversal, const Stage *stage, const char *name, Operation op,
                           const Expr *term) {
    return define(reversal, name, stage->domain,
                  expr_reduce(reversal->ir, op, stage->value->sizes, term));
}

/* Ties share it evenly. */
static const Expr *through_extreme(Reversal *reversal, const Stage *stage, const Expr *g) {
    Ir *ir = reversal->ir;
    const Expr *term = stage->value->operands[0];
    const Expr *wins =
        APPLY(OP_OR, APPLY(OP_EQUAL, term, stage->target), APPLY(OP_NOT_EQUAL, term, term));
    const Expr *ties = reduced(reversal, stage, "ties", OP_ADD, expr_cast(ir, g->type, wins));
    return expr_select(ir, wins, define(reversal, "share", stage->domain, APPLY(OP_DIV, g, ties)),
                       NUMBER(0));
}

/* A term gets the product of the others. Zeros are kept out of that, and enter as their sum, which
 * is 0 and has the right derivative in its turn. */
static const Expr *through_product(Reversal *reversal, const Stage *stage, const Expr *g) {
    Ir *ir = reversal->ir;
    const Expr *term = stage->value->operands[0], *zero = NUMBER(0), *one = NUMBER(1);
    const Expr *is_zero = APPLY(OP_EQUAL, term, zero);
    const Expr *nonzero = expr_select(ir, is_zero, one, term);
    const Expr *own_zero = expr_select(ir, is_zero, term, zero);
    const Expr *counted = expr_cast(ir, g->type, is_zero);
    const Expr *rest = APPLY(OP_DIV, reduced(reversal, stage, "product", OP_MUL, nonzero), nonzero);
    const Expr *count = APPLY(OP_SUB, reduced(reversal, stage, "zeros", OP_ADD, counted), counted);
    const Expr *zeros = APPLY(OP_SUB, reduced(reversal, stage, "zero", OP_ADD, own_zero), own_zero);
    return APPLY(OP_MUL, g,
                 expr_select(ir, APPLY(OP_EQUAL, count, zero), rest,
                             expr_select(ir, APPLY(OP_EQUAL, count, one),
                                         APPLY(OP_MUL, rest, zeros), zero)));
}

/* ---- The chain rule ---- */

/* Under the conjuncts that the masks share, it adds the values with what else each mask has. */
static Cotangent sum_of(Ir *ir, Cotangent left, Cotangent right) {
    if (!left.value || is_false(left.mask)) return right;
    if (is_false(right.mask)) return left;
    const Expr *only_left = without_conjuncts(ir, left.mask, right.mask);
    Cotangent sum = {without_conjuncts(ir, left.mask, only_left)};
    left.mask = only_left;
    right.mask = without_conjuncts(ir, right.mask, sum.mask);
    if (conjuncts_in(ir, left.mask).count == 1 && conjuncts_in(ir, right.mask).count == 1 &&
        is_false(both(ir, left.mask, right.mask))) { /* the two sides of one branch */
        sum.value = expr_select(ir, left.mask, left.value, right.value);
        return sum;
    }
    sum.mask = both(ir, sum.mask, APPLY(OP_OR, left.mask, right.mask));
    sum.value = APPLY(OP_ADD, unmasked(ir, left), unmasked(ir, right));
    return sum;
}

/* `y` is the node's value. */
static Cotangent through(Reversal *reversal, const Stage *stage, const Expr *node, const Expr *y,
                         Cotangent g, int side) {
    Ir *ir = reversal->ir;
    const Expr *first = node->operands[0];
    if (node->kind == EXPR_SELECT)
        g.mask = both(ir, g.mask, side == 1 ? first : APPLY(OP_NOT, first, NULL));
    else if (node->kind == EXPR_CAST)
        g.value = expr_cast(ir, wide_type(first->type), g.value);
    else if (node->kind == EXPR_APPLY)
        g.value = through_operation(ir, node, g.value, y, side);
    else if (node->op != OP_ADD)
        g.value =
            (node->op == OP_MUL ? through_product : through_extreme)(reversal, stage, g.value);
    return g;
}

/* Whether the target holds the node's value wherever the node has a gradient. */
static bool is_stored_value(Reversal *reversal, const Stage *stage, const Expr *node,
                            const Expr *mask) {
    const Expr *value = stage->value;
    if (value->kind == EXPR_SELECT && both(reversal->ir, mask, value->operands[0]) == mask)
        value = value->operands[1];
    return node == value && is_sole_store(reversal, stage);
}

ContributionList backpropagate(Reversal *reversal, const Stage *stage, Cotangent of_target) {
    Ir *ir = reversal->ir;
    Chain chain = {reversal, ir};
    ContributionList contributions = {0};
    ExprList nodes = expr_nodes(ir, stage->value);
    mark_varied(&chain, nodes);
    link_of(&chain, stage->value)->cotangent = of_target;
    for (int i = nodes.count - 1; i >= 0; i--) {
        const Expr *node = nodes.items[i];
        Link link = *link_of(&chain, node);
        if (!link.is_varied || !link.cotangent.value || is_false(link.cotangent.mask)) continue;
        if (is_element(node)) {
            PUSH(ir->context, contributions, (Contribution){node, link.cotangent});
            continue;
        }
        const Expr *y =
            is_stored_value(reversal, stage, node, link.cotangent.mask) ? stage->target : node;
        for (int side = 0; side < 3; side++) {
            Link *operand = follows(node, side) ? link_of(&chain, node->operands[side]) : NULL;
            if (operand && operand->is_varied)
                operand->cotangent =
                    sum_of(ir, operand->cotangent,
                           through(reversal, stage, node, y, link.cotangent, side));
        }
    }
    return contributions;
}
