/* Expressions over elements. Types flow down to the literals, sizes and indices. */
#include "lang/lowering.h"

#include <inttypes.h>

static const Expr *lower_number(Lowering *lowering, const Node *node, Number number, ow_type type) {
    if (!number_fits(number, type))
        reject(lowering, node, OW_ERR_TYPE, "%s does not fit %s", describe_number(number).text,
               ow_type_name(type));
    return expr_constant(lowering->ir, type, scalar_cast(number.type, type, number.bits));
}

/* Like a literal, a size or an index that its place cannot hold needs a cast to wrap. */
static void check_size_fits(Lowering *lowering, const Node *node, ow_type type) {
    Ir *ir = lowering->ir;
    if (!type_is_integer(type) || type_size(type) == 8 || domain_is_empty(ir, lowering->indices))
        return;
    const Size *size = lower_size(lowering, node);
    if (lowering->path || !size_is_affine(ir, size)) return; /* its bounds may not be reached */
    const Size *bounds[] = {size_lowest(ir, size), size_highest(ir, size)};
    for (int i = 0; i < COUNT_OF(bounds); i++)
        if (bounds[i] && !(size_at_least(ir, bounds[i], (int64_t)scalar_lowest(type)) &&
                           size_at_most(ir, bounds[i], (int64_t)scalar_highest(type))))
            reject(lowering, node, OW_ERR_TYPE, "%" PRId64 " does not fit %s; %s(%s) would wrap it",
                   bounds[i]->hint, ow_type_name(type), ow_type_name(type), quote(lowering, node));
}

static bool has_own_type(const Lowering *lowering, const Node *node) {
    return infer_type(lowering, node).type != OW_AUTO;
}

const Expr *lower_for_arithmetic(Lowering *lowering, const Node *node, ow_type type) {
    if (!type_is_half(type)) return lower_value(lowering, node, type);
    const Expr *value = lower_value(lowering, node, has_own_type(lowering, node) ? type : OW_F32);
    return expr_cast(lowering->ir, OW_F32, value);
}

const Expr *lower_condition(Lowering *lowering, const Node *node) {
    ow_type type = type_or_default(infer_type(lowering, node));
    if (type != OW_BOOL)
        reject(lowering, node, OW_ERR_TYPE, "a condition must be bool, but %s is %s",
               quote(lowering, node), ow_type_name(type));
    return lower_value(lowering, node, OW_BOOL);
}

static const Expr *lower_logic(Lowering *lowering, const Node *node) {
    const Expr *left = lower_condition(lowering, child(node, 0));
    if (node->op == OP_NOT) return expr_apply(lowering->ir, OP_NOT, left, NULL);
    enter_path(lowering, child(node, 0), left, node->op == OP_AND);
    const Expr *right = lower_condition(lowering, child(node, 1));
    leave_path(lowering);
    return expr_apply(lowering->ir, node->op, left, right);
}

static Operation operation_for(Lowering *lowering, const Node *node, ow_type type) {
    if (type == OW_BOOL && node->op == OP_MIN) return OP_AND;
    if (type == OW_BOOL && node->op == OP_MAX) return OP_OR;
    if (type == OW_BOOL || (operation_needs_integers(node->op) && type_is_float(type)) ||
        (operation_needs_floats(node->op) && !type_is_float(type)))
        reject(lowering, node, OW_ERR_TYPE, "'%s' does not work on %s; use a cast", node->name,
               ow_type_name(type));
    return node->op;
}

static const Expr *lower_arithmetic(Lowering *lowering, const Node *node, ow_type type) {
    Operation op = operation_for(lowering, node, type);
    const Expr *left = lower_for_arithmetic(lowering, child(node, 0), type);
    if (operation_is_unary(op)) return expr_apply(lowering->ir, op, left, NULL);
    return expr_apply(lowering->ir, op, left, lower_for_arithmetic(lowering, child(node, 1), type));
}

/* Whole numbers of no type are worked out in 64 bits before they take a narrower one. A remainder
 * of them, or an operation on their bits, is whole in any place. */
static const Expr *lower_application(Lowering *lowering, const Node *node, ow_type type) {
    if (operation_compares(node->op)) return lower_comparison(lowering, node);
    if (operation_is_logical(node->op)) return lower_logic(lowering, node);
    Typing typing = infer_type(lowering, node);
    bool is_whole = typing.type == OW_AUTO && !typing.is_real;
    if (typing.type == OW_AUTO && typing.is_real && !type_is_float(type))
        reject(lowering, node, OW_ERR_TYPE, "%s is a float, but its place needs %s; use a cast",
               quote(lowering, node), ow_type_name(type));
    if (is_whole && is_size(lowering, node)) check_size_fits(lowering, node, type);
    if (!is_whole || type == OW_U64 || (type_is_float(type) && !operation_needs_integers(node->op)))
        return lower_arithmetic(lowering, node, type);
    const Expr *wide = lower_arithmetic(lowering, node, OW_I64);
    if (wide->kind != EXPR_CONSTANT) return expr_cast(lowering->ir, type, wide);
    return lower_number(lowering, node, (Number){OW_I64, wide->bits}, type);
}

static const Expr *lower_cast(Lowering *lowering, const Node *node, ow_type type) {
    const Node *operand = child(node, 0);
    Typing typing = infer_type(lowering, operand);
    ow_type from = typing.type;
    if (from == OW_AUTO && type_is_float(type)) from = type;
    if (from == OW_AUTO && operand->kind == NODE_NUMBER) from = operand->number.type;
    if (from == OW_AUTO && operand->kind == NODE_HIGHEST) from = limit_of(lowering, operand).type;
    if (from == OW_AUTO) from = typing.is_real ? OW_F64 : OW_I64;
    return expr_cast(lowering->ir, type, lower_value(lowering, operand, from));
}

static const Expr *lower_where(Lowering *lowering, const Node *node, ow_type type) {
    const Expr *condition = lower_condition(lowering, child(node, 0));
    const Expr *branches[2];
    for (int i = 0; i < 2; i++) {
        enter_path(lowering, child(node, 0), condition, i == 0);
        branches[i] = lower_value(lowering, child(node, i + 1), type);
        leave_path(lowering);
    }
    ow_type common = branches[0]->type == branches[1]->type ? branches[0]->type : OW_F32;
    return expr_select(lowering->ir, condition, expr_cast(lowering->ir, common, branches[0]),
                       expr_cast(lowering->ir, common, branches[1]));
}

const Expr *lower_value(Lowering *lowering, const Node *node, ow_type type) {
    Ir *ir = lowering->ir;
    switch (node->kind) {
    case NODE_NUMBER: return lower_number(lowering, node, node->number, type);
    case NODE_HIGHEST:
    case NODE_LOWEST: return lower_number(lowering, node, limit_of(lowering, node), type);
    case NODE_APPLY: return lower_application(lowering, node, type);
    case NODE_CAST: return lower_cast(lowering, node, type);
    case NODE_WHERE: return lower_where(lowering, node, type);
    case NODE_REDUCE:
    case NODE_LOCATE: return lower_reduction(lowering, node, type);
    default:
        if (has_own_type(lowering, node)) return lower_load(lowering, node);
        check_size_fits(lowering, node, type);
        return expr_cast(ir, type, expr_size(ir, OW_I64, lower_size(lowering, node)));
    }
}
