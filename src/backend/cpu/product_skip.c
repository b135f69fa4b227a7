/* Skips the parts of a group's products that a mask hides, such as half of causal attention. The
 * kernel looks at the mask itself, so it may have any form and come from data:
 *
 *     s[i, j] = where(seen[i, j], sum(d: ...), -inf)      a panel in which nothing is seen
 *     y[i, d] = sum(j: e[i, j] * v[j, d])                 a block in which e is 0, and v is finite
 *
 * Neither changes a result. The first panel and the first block are not looked at: short rows have
 * no others, and a sum starts with its first block. */
#include "backend/cpu/product.h"

/* Feeds `any` whether the condition holds in a lane, at one of the points from..to of a grid. */
static void add_search(Builder *builder, Block *block, Stmt grid, const Size *lane, const Expr *any,
                       const Expr *condition) {
    Stage *search = &(Stage){.target = any, .value = condition};
    Block *inside = add_accumulators(builder, block, ONE(StagePointers, &search), true);
    add_vector_loop(builder, &add_stmt(builder, inside, grid)->body, lane,
                    ONE(StagePointers, &search), 1)
        ->prefetches = false;
}

/* Whether the condition holds anywhere, or `number` is 0. */
static const Expr *holds_anywhere(const Product *product, Block *block, SizeList indices,
                                  const Size *lane, const Expr *condition, const Size *number) {
    Ir *ir = product->nest->ir;
    const Size *count =
        size_mul(ir, count_points(ir, indices), size_min(ir, number, size_constant(ir, 1)));
    const Expr *any = expr_accumulator(ir, OP_OR, OW_BOOL);
    add_search(product->builder, block,
               (Stmt){STMT_GRID, .indices = indices, .from = size_constant(ir, 0), .to = count},
               lane, any, condition);
    return expr_apply(ir, OP_OR, any,
                      expr_apply(ir, OP_EQUAL, expr_size(ir, OW_I64, number),
                                 expr_constant(ir, OW_I64, 0)));
}

static Block *add_branch(const Product *product, Block *block, const Expr *condition) {
    return &add_stmt(product->builder, block, (Stmt){STMT_IF, .condition = condition})->body;
}

bool hides_sums(const Nest *nest) {
    return nest->product && when_sums_are_used(nest);
}

Block *skip_hidden_panel(const Product *product, Block *block) {
    const Expr *is_used = product->may_skip ? when_sums_are_used(product->nest) : NULL;
    if (!is_used || !expr_uses(is_used, product->lane)) return block;
    return add_branch(
        product, block,
        holds_anywhere(product, block, product->rows, product->lane, is_used, product->panel));
}

Block *skip_zero_block(const Product *product, Block *block, const Expr *term, SizeList steps,
                       const Size *number) {
    Ir *ir = product->nest->ir;
    const Expr *left = term->operands[0], *right = term->operands[1];
    if (!product->may_skip || size_is(number, 0) || term->kind != EXPR_APPLY ||
        left->kind != EXPR_READ || right->kind != EXPR_READ || left->buffer->kind != BUFFER_LOCAL ||
        steps.count != 1 || !has_stride(ir, left, steps.items[0], 1))
        return block;
    const Expr *zero = expr_constant(ir, term->type, 0);
    const Expr *counts = holds_anywhere(product, block, product->rows, steps.items[0],
                                        expr_apply(ir, OP_NOT_EQUAL, left, zero), number);
    const Expr *spreads = holds_anywhere(
        product, block, steps, product->lane,
        expr_apply(ir, OP_NOT_EQUAL, expr_apply(ir, OP_MUL, right, zero), zero), number);
    return add_branch(product, block, expr_apply(ir, OP_OR, counts, spreads));
}
