/* `require`. A refused call writes nothing, so one on elements has to precede every output. */
#include "lang/lowering.h"

static _Noreturn void reject_late(const Lowering *lowering, const Node *node, const char *more) {
    reject(lowering, node, OW_ERR_SYNTAX,
           "a 'require' on elements must come before any output is written%s", more);
}

void note_operand_write(Lowering *lowering) {
    Output *output = lowering->output;
    if (output->looped_require)
        reject_late(output->require_owner, output->looped_require,
                    ", so not in a loop that writes one");
    output->has_written_operand = true;
}

/* The side of a comparison that is worth quoting: integer data. */
static const Node *quotable_side(const Lowering *lowering, const Node *node) {
    if (node->kind != NODE_APPLY || !operation_compares(node->op)) return NULL;
    for (int i = 0; i < 2; i++) {
        const Node *side = child(node, i ^ node->swapped);
        if (type_is_integer(infer_type(lowering, side).type)) return side;
    }
    return NULL;
}

/* `all(i: condition)` is checked at each i, where there is a value to show. */
static void check_elements(Lowering *lowering, const Node *whole, const char *message) {
    Ir *ir = lowering->ir;
    Mark mark = enter_scope(lowering, whole);
    const Node *node = whole;
    for (; node->kind == NODE_REDUCE && node->op == OP_AND; node = child(node, 0))
        bind_indices(lowering, node->indices, node->children);
    const Expr *fails = expr_apply(ir, OP_NOT, lower_condition(lowering, node), NULL);
    const Expr *value = expr_constant(ir, OW_I64, 0);
    Failure failure = {OW_ERR_REQUIRE, message, NULL};
    const Node *side = quotable_side(lowering, node);
    if (side) {
        ow_type type = infer_type(lowering, side).type;
        value = expr_cast(ir, OW_I64, lower_value(lowering, side, type));
        failure.is_unsigned = type == OW_U64;
        failure.before =
            format_text(lowering->context, "%s (%s is ", message, quote(lowering, side));
        failure.after = ")";
    }
    if (!domain_is_empty(ir, lowering->indices)) add_check(lowering, whole, fails, value, failure);
    leave_scope(lowering, mark);
}

void lower_require(Lowering *lowering, const Statement *statement) {
    const Node *node = statement->value;
    const char *message = statement->message;
    if (!message) message = format_text(lowering->context, "%s must hold", quote(lowering, node));
    if (is_about_sizes(lowering, node)) {
        Text shown = text_new(lowering->context);
        if (decide(lowering, node, &shown)) return;
        if (shown.length) message = format_text(lowering->context, "%s (%s)", message, shown.bytes);
        if (!lowering->path) reject(lowering, node, OW_ERR_REQUIRE, "%s", message);
    }
    check_elements(lowering, node, message);
    Output *output = lowering->output;
    if (output->has_written_operand) reject_late(lowering, node, "");
    if (lowering->loop_count == 0) return;
    output->looped_require = node;
    output->require_owner = lowering;
}
