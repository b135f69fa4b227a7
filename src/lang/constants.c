/* A scalar that is made of literals, sizes and indices, and never changes, acts as its text would
 * wherever it is used. So after `pi = 3.141592653589793`, `f64(pi)` has all the digits.
 *
 * It is also stored once in its default type, which serves the places that need that type. */
#include "lang/lowering.h"

enum { MOST_PARTS = 1000 }; /* names let a formula double with each line */

/* Counts the node's parts and copies its names. False if it reads data. */
static bool capture(const Lowering *lowering, const Node *node, Constant *constant) {
    bool has_name = node->kind == NODE_NAME || node->kind == NODE_RUN || node->kind == NODE_CAST;
    Binding *binding = has_name ? look_up(lowering, node->name) : NULL;
    if (node->kind == NODE_ACCESS || node->kind == NODE_SCALAR_CALL ||
        (binding && binding->view && !binding->constant))
        return false;
    if (binding) names_add(constant->scope, node->name, binding);
    if (constant->parts <= MOST_PARTS)
        constant->parts += binding && binding->constant ? binding->constant->parts + 1 : 1;
    EACH(index, node->indices)
        if (!capture(lowering, *index, constant)) return false;
    EACH(operand, node->children)
        if (!capture(lowering, *operand, constant)) return false;
    return true;
}

const Constant *as_constant(Lowering *lowering, const Node *value) {
    Typing typing = infer_type(lowering, value);
    if (typing.type != OW_AUTO) return NULL;
    typing.is_default = !typing.is_real;
    Constant constant = {value, typing, names_new(lowering->context)};
    if (!capture(lowering, value, &constant)) return NULL;
    if (value->kind == NODE_LIST)
        constant.copies = NEW_ARRAY(lowering->context, const View *, OW_U64 + 1);
    return duplicate(lowering->context, &constant, sizeof constant);
}

const Expr *expand_constant(Lowering *lowering, const Node *use, ow_type type) {
    const Constant *constant = look_up(lowering, use->name)->constant;
    if (constant->parts > MOST_PARTS)
        reject(
            lowering, use, OW_ERR_SYNTAX,
            "written out, %s has more than %d parts; cast the names in it where they are defined",
            use->name, MOST_PARTS);
    Names *scope = lowering->scope;
    lowering->scope = constant->scope;
    const Expr *value = lower_value(lowering, constant->value, type);
    lowering->scope = scope;
    return value;
}
