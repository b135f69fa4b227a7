/* Skips the parts of a group's products that are hidden by a condition with no span, such as a
 * tensor of flags. The kernel looks at the condition itself, so it may have any form:
 *
 *     s[i, j] = where(seen[i, j], sum(d: ...), -inf)      a panel in which nothing is seen
 *     y[i, d] = sum(j: e[i, j] * v[j, d])                 a block in which e is 0, and v is finite
 *
 * Neither changes a result. The first panel and the first block are not looked at: short rows have
 * no others, and a sum starts with its first block. */
#include "backend/cpu/product.h"

typedef struct Search {
    const Product *product;
    Block *block;
    const Expr *is_found; /* a local bool */
} Search;

static void set_found(const Search *search, Block *block, const Expr *value) {
    Builder *builder = search->product->builder;
    add_stmt(builder, &add_stmt(builder, block, (Stmt){STMT_POINT})->body,
             (Stmt){STMT_STORE, .place = search->is_found, .value = value});
}

/* For the panel or block with this number. */
static Search start_search(const Product *product, Block *block, const Size *number) {
    Ir *ir = product->nest->ir;
    const Buffer *flag = add_local(product->builder, "found", OW_BOOL, size_constant(ir, 1));
    Search search = {product, block, element_of(ir, flag, size_constant(ir, 0))};
    set_found(
        &search, block,
        expr_apply(ir, OP_EQUAL, expr_size(ir, OW_I64, number), expr_constant(ir, OW_I64, 0)));
    return search;
}

/* Unless something is found already: whether the condition holds in a lane, at a point of the grid
 * from `from` on. */
static void look_for(const Search *search, const Expr *condition, SizeList indices,
                     const Size *from, const Size *lane) {
    Builder *builder = search->product->builder;
    Ir *ir = builder->ir;
    Block *block =
        add_branch(builder, search->block, expr_apply(ir, OP_NOT, search->is_found, NULL));
    Stage *any = &(Stage){.target = expr_accumulator(ir, OP_OR, OW_BOOL), .value = condition};
    Stmt *grid = add_stmt(
        builder, add_accumulators(builder, block, ONE(StagePointers, &any), true),
        (Stmt){STMT_GRID, .indices = indices, .from = from, .to = count_points(ir, indices)});
    add_vector_loop(builder, &grid->body, lane, ONE(StagePointers, &any), 1)->prefetches = false;
    set_found(search, block, any->target);
}

/* Where anything is seen, it mostly is in the last row. */
static void look_in_rows(const Search *search, const Expr *condition, const Size *lane) {
    Ir *ir = search->product->nest->ir;
    SizeList rows = search->product->rows;
    look_for(search, condition, rows, size_offset(ir, count_points(ir, rows), -1), lane);
    look_for(search, condition, rows, size_constant(ir, 0), lane);
}

const Expr *searched_mask(const Nest *nest) {
    const Expr *is_used = nest->product ? when_sums_are_used(nest) : NULL;
    return is_used && is_used != result_mask(nest) ? is_used : NULL;
}

Block *skip_hidden_panel(const Product *product, Block *block, const Expr *is_used) {
    if (!product->may_skip || !is_used || !expr_uses(is_used, product->lane)) return block;
    Search search = start_search(product, block, product->panel);
    look_in_rows(&search, is_used, product->lane);
    return add_branch(product->builder, block, search.is_found);
}

Block *skip_zero_block(const Product *product, Block *block, Blocks blocks) {
    Ir *ir = product->nest->ir;
    SizeList steps = blocks.steps;
    const Size *number = flat_position(ir, blocks.loops);
    const Expr *term = expr_rename(ir, product_term(product), blocks.renaming);
    const Expr *left = term->operands[0], *right = term->operands[1];
    if (!product->may_skip || size_is(number, 0) || term->kind != EXPR_APPLY ||
        left->kind != EXPR_READ || right->kind != EXPR_READ || left->buffer->kind != BUFFER_LOCAL ||
        steps.count != 1 || !has_stride(ir, left, steps.items[0], 1))
        return block;
    const Expr *zero = expr_constant(ir, term->type, 0);
    Search search = start_search(product, block, number);
    look_in_rows(&search, expr_apply(ir, OP_NOT_EQUAL, left, zero), steps.items[0]);
    look_for(&search, expr_apply(ir, OP_NOT_EQUAL, expr_apply(ir, OP_MUL, right, zero), zero),
             steps, size_constant(ir, 0), product->lane);
    return add_branch(product->builder, block, search.is_found);
}
