/* Masks the values that a mask has made zero. The reverse sweep hands masks on, so its loops then
 * leave out the same part as the forward ones, and nothing that is hidden can spoil a gradient:
 *
 *     s[i, j] = where(j <= i, ..., -inf)
 *     e[i, j] = exp(s[i, j] - top[i])         ->   e[i, j] = where(j <= i, exp(...), 0)
 *     y[i, d] = sum(j: e[i, j] * v[j, d])          y[i, d] = sum(j: where(j <= i, ..., 0)) */
#include "autodiff/reversal.h"

#include "transform/masks.h"

#include <math.h>

enum { MOST_NODES = 48, DEEPEST = 8 };

typedef enum Hidden { HIDES_ANYTHING, HIDES_ZERO, HIDES_MINUS_INFINITY } Hidden;

/* What a temporary holds where the condition fails. */
typedef struct Masking {
    SizeList domain;
    const Expr *condition;
    Hidden hidden;
} Masking;

typedef struct Masker {
    Reversal *reversal;
    Table maskings; /* by slot */
} Masker;

static const void **masking_of(Masker *masker, const Buffer *buffer) {
    return table_slot(masker->reversal->context, &masker->maskings, &buffer->slot,
                      sizeof buffer->slot);
}

/* With no condition if the node is no load of such a temporary. */
static Masking masking_at(Masker *masker, const Expr *node) {
    const Masking *own = node->buffer && !node->inside ? *masking_of(masker, node->buffer) : NULL;
    if (!own || expr_is_picked(node)) return (Masking){0};
    return (Masking){.condition = expr_rename(masker->reversal->ir, own->condition,
                                              (Renaming){own->domain, node->sizes}),
                     .hidden = own->hidden};
}

static bool is_positive(const Expr *value) {
    return value->kind == EXPR_CONSTANT && scalar_to_double(value->type, value->bits) > 0;
}

static Hidden hidden_by_operation(const Expr *node, Hidden left, Hidden right) {
    switch (node->op) {
    case OP_ADD:
        return left == HIDES_MINUS_INFINITY || left == right ? left
               : right == HIDES_MINUS_INFINITY               ? right
                                                             : HIDES_ANYTHING;
    case OP_SUB: return left == HIDES_MINUS_INFINITY ? left : HIDES_ANYTHING;
    case OP_MUL:
    case OP_DIV:
        if (node->op == OP_MUL && right == HIDES_ZERO) return right;
        return left == HIDES_ZERO || is_positive(node->operands[1]) ? left : HIDES_ANYTHING;
    case OP_EXP:
    case OP_EXP2: return left == HIDES_MINUS_INFINITY ? HIDES_ZERO : HIDES_ANYTHING;
    default: return HIDES_ANYTHING;
    }
}

static Hidden hidden_in(Masker *masker, const Expr *node, const Expr *condition, int depth) {
    if (!node || !type_is_float(node->type) || depth++ == DEEPEST) return HIDES_ANYTHING;
    const Expr *const *operands = node->operands;
    switch (node->kind) {
    case EXPR_CONSTANT: {
        double value = scalar_to_double(node->type, node->bits);
        return value == 0 ? HIDES_ZERO : value == -INFINITY ? HIDES_MINUS_INFINITY : HIDES_ANYTHING;
    }
    case EXPR_LOAD: {
        Masking masking = masking_at(masker, node);
        return masking.condition == condition ? masking.hidden : HIDES_ANYTHING;
    }
    case EXPR_CAST: return hidden_in(masker, operands[0], condition, depth);
    case EXPR_SELECT:
        if (operands[0] == condition) return hidden_in(masker, operands[2], condition, depth);
        return expr_applies(condition, OP_NOT) && operands[0] == condition->operands[0]
                   ? hidden_in(masker, operands[1], condition, depth)
                   : HIDES_ANYTHING;
    case EXPR_APPLY:
        return hidden_by_operation(node, hidden_in(masker, operands[0], condition, depth),
                                   hidden_in(masker, operands[1], condition, depth));
    default: return HIDES_ANYTHING;
    }
}

/* Whether it leaves one span of an index, and stays as it is. */
static bool is_lasting_mask(Reversal *reversal, const Expr *condition) {
    Ir *ir = reversal->ir;
    ExprList nodes = expr_nodes(ir, condition);
    EACH(node, nodes)
        if ((*node)->buffer && variable_of(reversal, (*node)->buffer)->stores > 1) return false;
    EACH(index, condition->indices) {
        const Expr *others;
        if (span_condition(ir, *index, conjuncts_in(ir, condition), &others) && is_true(others))
            return true;
    }
    return false;
}

static ExprList conditions_in(Masker *masker, ExprList nodes) {
    Ir *ir = masker->reversal->ir;
    ExprList found = {0};
    EACH(node, nodes) {
        const Expr *inherited = masking_at(masker, *node).condition;
        if (inherited) PUSH(ir->context, found, inherited);
        for (int side = 1; side <= 2 && (*node)->kind == EXPR_SELECT; side++) {
            const Expr *own = (*node)->operands[0];
            if (side == 2) own = expr_apply(ir, OP_NOT, own, NULL);
            if (is_lasting_mask(masker->reversal, own)) PUSH(ir->context, found, own);
        }
    }
    return found;
}

static void mask_stage(Masker *masker, Stage *stage) {
    Ir *ir = masker->reversal->ir;
    const Expr *sum = stage->value->kind == EXPR_REDUCE ? stage->value : NULL;
    const Expr *value = sum ? sum->operands[0] : stage->value;
    ExprList nodes = expr_nodes(ir, value);
    if ((sum && sum->op != OP_ADD) || nodes.count > MOST_NODES) return;
    ExprList conditions = conditions_in(masker, nodes);
    EACH(condition, conditions) {
        Hidden hidden = hidden_in(masker, value, *condition, 0);
        if (!hidden) continue;
        if (value->kind == EXPR_SELECT && value->operands[0] == *condition && hidden == HIDES_ZERO)
            value = value->operands[1];
        if (hidden == HIDES_ZERO) value = unmasked(ir, (Cotangent){*condition, value});
        stage->value = sum ? expr_reduce(ir, OP_ADD, sum->sizes, value) : value;
        if (!sum)
            *masking_of(masker, stage->target->buffer) = duplicate(
                ir->context, &(Masking){stage->domain, *condition, hidden}, sizeof(Masking));
        return;
    }
}

void mask_zeros(Reversal *reversal, StageList stages) {
    Masker masker = {reversal};
    EACH(stage, stages)
        if (is_sole_store(reversal, stage) && !stage->pullback_depth) mask_stage(&masker, stage);
}
