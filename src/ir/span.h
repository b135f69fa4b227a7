/* Masks, and the spans of an index that they leave. Work outside a span need not be done. */
#ifndef OW_IR_SPAN_H
#define OW_IR_SPAN_H

#include "ir/expr.h"

/* A condition holds only where first <= index < end. The ends are i64 and lack the index. Neither
 * is negative nor past the index's extent, but `end` may be below `first`. */
typedef struct IndexSpan {
    const Expr *first, *end;
    bool is_exact;   /* it holds all through the span */
    bool hides_much; /* more than the border of a padding or a stencil may lie outside */
} IndexSpan;

/* May leave guards, that sizes do not wrap. */
IndexSpan solve_span(Ir *ir, const Expr *condition, const Size *index);

/* Lists conditions whose `and` is the condition, or with `truth` false its negation. */
void list_conjuncts(Ir *ir, const Expr *condition, bool truth, ExprList *conjuncts);

/* A select at whose condition loops are worth splitting, as `hidden` takes little work. */
const Expr *expr_mask(Ir *ir, const Expr *condition, const Expr *shown, const Expr *hidden);

static inline bool is_mask(const Expr *expr) {
    return expr->kind == EXPR_SELECT && expr->bits;
}

/* What a mask puts where nothing reads it. It is a zero that need not be stored. */
const Expr *expr_undefined(Ir *ir, ow_type type);

static inline bool is_undefined(const Expr *expr) {
    return expr->kind == EXPR_CONSTANT && expr->op == OP_NOT;
}

/* The expression, which may be NULL, where the condition is known. */
const Expr *expr_assume(Ir *ir, const Expr *expr, const Expr *condition, bool truth);

#endif
