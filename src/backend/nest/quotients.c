/* Bytes divided by a constant, as in scaling an image. Division is slow, but a byte has so few
 * values that two products can be shown to give the same bits for all of them. */
#include "backend/nest/nest.h"

static Bits apply(Operation op, Bits left, Bits right) {
    return operation_apply(op, OW_F32, left, right);
}

static bool is_exact(ow_type source, Bits divisor, Bits high, Bits low) {
    for (Bits byte = 0; byte <= UINT8_MAX; byte++) {
        Bits value = scalar_cast(source, OW_F32, scalar_wrap(source, byte));
        if (apply(OP_ADD, apply(OP_MUL, value, high), apply(OP_MUL, value, low)) !=
            apply(OP_DIV, value, divisor))
            return false;
    }
    return true;
}

static const Expr *multiply_instead(Ir *ir, const Expr *node, void *state) {
    (void)state;
    if (node->kind != EXPR_APPLY || node->op != OP_DIV || node->type != OW_F32) return node;
    const Expr *value = node->operands[0];
    const Expr *divisor = node->operands[1];
    if (divisor->kind != EXPR_CONSTANT || value->kind != EXPR_CAST ||
        !type_is_integer(value->operands[0]->type) || type_size(value->operands[0]->type) != 1)
        return node;
    double reciprocal = 1 / scalar_to_double(OW_F32, divisor->bits);
    Bits high =
        scalar_from_double(OW_F32, reciprocal) & ~(Bits)UINT8_MAX; /* its products are exact */
    Bits low = scalar_from_double(OW_F32, reciprocal - scalar_to_double(OW_F32, high));
    if (!is_exact(value->operands[0]->type, divisor->bits, high, low)) return node;
    const Expr *most = expr_apply(ir, OP_MUL, value, expr_constant(ir, OW_F32, high));
    return expr_apply(ir, OP_ADD, most,
                      expr_apply(ir, OP_MUL, value, expr_constant(ir, OW_F32, low)));
}

void spare_divisions(Nest *nest) {
    nest_rewrite(nest, multiply_instead, NULL);
}
