/* Computes integers in the narrowest lanes that give the same value. The language widens a sum of
 * bytes to 64 bits, which would leave a filter an eighth of its lanes. The low bits of a sum or a
 * product depend only on the low bits of its operands, and where the bounds of a value fit a
 * narrower type, the low bits are all of it.
 *
 *     u8((u64(a) + u64(b)) / 2)   ->   u8((u16(a) + u16(b)) / 2) */
#include "backend/cpu/stencil.h"
#include "ir/value_bounds.h"

typedef struct Narrower {
    Ir *ir;
    Table done; /* by node and type */
} Narrower;

static const Expr *low_bits(Narrower *narrower, const Expr *node, ow_type type);

static bool keeps_low_bits(const Expr *node, ow_type type) {
    if (node->kind != EXPR_APPLY || !type_is_integer(node->type)) return false;
    if (node->op == OP_MUL) return type_size(type) > 1; /* no processor multiplies bytes */
    return node->op == OP_ADD || node->op == OP_SUB || node->op == OP_NEGATE ||
           (node->op >= OP_BIT_AND && node->op <= OP_BIT_XOR);
}

/* The narrowest type that holds the operands, and an integer result; OW_AUTO if that is no gain. */
static ow_type type_for(const Expr *node) {
    static const ow_type types[] = {OW_U16, OW_I16, OW_I32};
    const Expr *const *operands = node->operands;
    if (!type_is_integer(operands[0]->type) || node->op == OP_SHIFT_LEFT) return OW_AUTO;
    for (int i = 0; i < COUNT_OF(types) && type_size(types[i]) < type_size(operands[0]->type); i++)
        if (always_fits(operands[0], types[i]) &&
            (!operands[1] || always_fits(operands[1], types[i])) &&
            (!type_is_integer(node->type) || always_fits(node, types[i])))
            return types[i];
    return OW_AUTO;
}

/* The node in its own type. */
static const Expr *narrowed(Narrower *narrower, const Expr *node) {
    Ir *ir = narrower->ir;
    if (node->kind != EXPR_APPLY && node->kind != EXPR_CAST && node->kind != EXPR_SELECT)
        return node;
    const Expr *const *operands = node->operands;
    ow_type type = node->kind == EXPR_SELECT || node->type == OW_BOOL ? OW_AUTO : type_for(node);
    if (node->kind == EXPR_APPLY && operation_compares(node->op)) type = type_for(node);
    if (node->kind == EXPR_CAST && type_is_integer(node->type) &&
        type_is_integer(operands[0]->type) && type_size(node->type) < type_size(operands[0]->type))
        return low_bits(narrower, operands[0], node->type);
    Expr model = *node;
    for (int i = 0; i < 3 && operands[i]; i++)
        model.operands[i] = low_bits(narrower, operands[i], type ? type : operands[i]->type);
    if (node->kind == EXPR_APPLY && !operation_compares(node->op))
        model.type = model.operands[0]->type;
    return expr_cast(ir, node->type, expr_make(ir, model));
}

/* The node, wrapped to a type that is no wider than its own. */
static const Expr *low_bits(Narrower *narrower, const Expr *node, ow_type type) {
    Ir *ir = narrower->ir;
    int key[] = {node->id, type};
    const void **done = table_slot(ir->context, &narrower->done, key, sizeof key);
    if (*done) return *done;
    const Expr *first = node->operands[0], *second = node->operands[1], *result;
    if (type == node->type) {
        result = narrowed(narrower, node);
    } else if (keeps_low_bits(node, type)) {
        first = low_bits(narrower, first, type);
        result = expr_apply(ir, node->op, first, second ? low_bits(narrower, second, type) : NULL);
    } else if (expr_applies(node, OP_MUL) && type_size(node->type) > 2) {
        result = expr_cast(ir, type, low_bits(narrower, node, OW_U16));
    } else {
        result = low_bits(narrower, node, node->type);
        while (result->kind == EXPR_CAST && type_is_integer(result->operands[0]->type) &&
               type_size(result->type) >= type_size(type))
            result = result->operands[0];
        result = expr_cast(ir, type, result);
    }
    return *done = result;
}

const Expr *in_narrow_lanes(Ir *ir, const Expr *node, ow_type type) {
    if (type_size(node->type) < type_size(type)) return expr_cast(ir, type, node);
    return low_bits(&(Narrower){ir}, node, type);
}

void narrow_integers(Nest *nest) {
    Narrower narrower = {nest->ir};
    EACH(stage, nest->outer)
        if (stage_stores(*stage))
            (*stage)->value = low_bits(&narrower, (*stage)->value, (*stage)->value->type);
}
