/* Integers that are the same in all lanes are cheaper in C's own arithmetic, and positions and
 * conditions are needed there. All else is the first lane of a vector. */
#include "backend/cpu/emitter.h"

#include <inttypes.h>

bool has_scalar_form(const Expr *expr) {
    if (type_is_float(expr->type) || expr->kind == EXPR_ACCUMULATOR || expr->kind == EXPR_PICK)
        return false;
    if (expr->kind == EXPR_APPLY && operation_is_bitwise(expr->op)) return false;
    return !expr->operands[0] || !type_is_float(expr->operands[0]->type);
}

static const char *application_text(Emitter *emitter, const Expr *expr, const char *left,
                                    const char *right) {
    bool is_signed = type_is_signed(expr->type);
    switch (expr->op) {
    case OP_DIV:
    case OP_MOD:
        if (is_signed)
            return FORMAT(emitter, "floor_%s(%s, %s)", expr->op == OP_DIV ? "div" : "mod", left,
                          right);
        return FORMAT(emitter, "%s ? (u64)%s %s %s : 0", right, left, operation_name(expr->op),
                      right);
    case OP_MIN: return FORMAT(emitter, "%s < %s ? %s : %s", left, right, left, right);
    case OP_MAX: return FORMAT(emitter, "%s < %s ? %s : %s", left, right, right, left);
    case OP_NEGATE: return FORMAT(emitter, "-(u64)%s", left);
    case OP_ABS:
        return is_signed ? FORMAT(emitter, "%s < 0 ? -(u64)%s : (u64)%s", left, left, left) : left;
    case OP_NOT: return FORMAT(emitter, "!%s", left);
    case OP_AND: return FORMAT(emitter, "%s & %s", left, right);
    case OP_OR: return FORMAT(emitter, "%s | %s", left, right);
    default: /* only unsigned arithmetic wraps in C */
        return FORMAT(emitter, "%s%s %s %s", operation_compares(expr->op) ? "" : "(u64)", left,
                      operation_name(expr->op), right);
    }
}

static const char *read_text(Emitter *emitter, const Expr *read) {
    const char *load = FORMAT(emitter, "load_%s(%s)%s", ow_type_name(stored_type(read->type)),
                              address_text(emitter, read), read->type == OW_BOOL ? " != 0" : "");
    return read->inside
               ? FORMAT(emitter, "%s >= 0 ? %s : 0", size_text(emitter, read->inside), load)
               : load;
}

static const char *own_text(Emitter *emitter, const Expr *expr) {
    const char *operands[3] = {"", "", ""};
    for (int i = 0; i < 3 && expr->operands[i]; i++)
        operands[i] = emit_scalar(emitter, expr->operands[i]);
    switch (expr->kind) {
    case EXPR_CONSTANT: return FORMAT(emitter, "0x%" PRIX64, expr->bits);
    case EXPR_SIZE: return size_text(emitter, expr->sizes.items[0]);
    case EXPR_READ: return read_text(emitter, expr);
    case EXPR_CAST:
        return expr->type == OW_BOOL ? FORMAT(emitter, "%s != 0", operands[0]) : operands[0];
    case EXPR_SELECT: return FORMAT(emitter, "%s ? %s : %s", operands[0], operands[1], operands[2]);
    default: return application_text(emitter, expr, operands[0], operands[1]);
    }
}

static const char *first_lane(Emitter *emitter, const Expr *expr) {
    Value value = emit_expr(emitter, expr);
    return FORMAT(emitter, "((vu%d)%s)[0]%s", 8 * value.width, part_name(emitter, value, 0),
                  expr->type == OW_BOOL ? " & 1" : "");
}

const char *emit_scalar(Emitter *emitter, const Expr *expr) {
    const Known *known = find_known(emitter, expr, true);
    if (known) return known->scalar;
    const char *text = has_scalar_form(expr) ? own_text(emitter, expr) : first_lane(emitter, expr);
    ow_type type =
        type_is_integer(expr->type) ? expr->type : integer_type(type_size(expr->type), false);
    const char *name = FORMAT(emitter, "a%d", emitter->value_count++);
    LINE(emitter, "const %s %s = (%s)(%s);", ow_type_name(type), name, ow_type_name(type), text);
    PUSH(emitter->context, emitter->known, (Known){expr, .scalar = name});
    return name;
}
