/* Rebuilding expressions. */
#include "ir/expr.h"

typedef struct Rewriter {
    Ir *ir;
    ExprChange *change;
    void *state;
    int number;
} Rewriter;

static const Expr *remember(const Rewriter *rewriter, const Expr *expr, const Expr *result) {
    Visit *visit = &rewriter->ir->visits.items[expr->id];
    visit->rewrite = rewriter->number;
    return visit->rewritten = result;
}

static const Expr *rewrite(Rewriter *rewriter, const Expr *original) {
    if (!original) return NULL;
    Visit visit = rewriter->ir->visits.items[original->id];
    if (visit.rewrite == rewriter->number) return visit.rewritten;
    const Expr *expr = original;
    Expr model = *expr;
    bool changed = false;
    for (int i = 0; i < 3 && expr->operands[i]; i++) {
        model.operands[i] = rewrite(rewriter, expr->operands[i]);
        changed |= model.operands[i] != expr->operands[i];
    }
    if (changed) expr = expr_make(rewriter->ir, model);
    /* What simplifies to something else has been through `change` already, or is a constant. */
    bool is_new = expr->kind == model.kind && expr->operands[0] == model.operands[0];
    if (rewriter->change && is_new) expr = rewriter->change(rewriter->ir, expr, rewriter->state);
    return remember(rewriter, original, expr);
}

const Expr *expr_rewrite(Ir *ir, const Expr *root, ExprChange *change, void *state) {
    return rewrite(
        &(Rewriter){.ir = ir, .change = change, .state = state, .number = ++ir->walk_count}, root);
}

const Expr *expr_replace(Ir *ir, const Expr *root, const Expr *old, const Expr *replacement) {
    Rewriter rewriter = {.ir = ir, .number = ++ir->walk_count};
    remember(&rewriter, old, replacement);
    return rewrite(&rewriter, root);
}

typedef struct SizeChanger {
    SizeChange *change;
    void *state;
} SizeChanger;

static const Expr *change_sizes(Ir *ir, const Expr *node, void *state) {
    const SizeChanger *changer = state;
    if (node->kind == EXPR_PICK || (!node->sizes.count && !node->inside)) return node;
    Expr model = *node;
    model.sizes = (SizeList){0};
    EACH(size, node->sizes)
        PUSH(ir->context, model.sizes, changer->change(ir, *size, node, changer->state));
    if (node->inside) model.inside = changer->change(ir, node->inside, node, changer->state);
    return expr_make(ir, model);
}

const Expr *expr_change_sizes(Ir *ir, const Expr *root, SizeChange *change, void *state) {
    return expr_rewrite(ir, root, change_sizes, &(SizeChanger){change, state});
}

static const Size *substitute(Ir *ir, const Size *size, const Expr *user, void *state) {
    (void)user;
    const Size **pair = state;
    return size_substitute(ir, size, pair[0], pair[1]);
}

const Expr *expr_substitute(Ir *ir, const Expr *root, const Size *index, const Size *replacement) {
    if (!root || !expr_uses(root, index)) return root;
    return expr_change_sizes(ir, root, substitute, (const Size *[]){index, replacement});
}

static const Size *rename_size(Ir *ir, const Size *size, const Expr *user, void *renaming) {
    (void)user;
    return size_rename(ir, size, *(Renaming *)renaming);
}

const Expr *expr_rename(Ir *ir, const Expr *root, Renaming renaming) {
    if (list_equals(renaming.from, renaming.to)) return root;
    return expr_change_sizes(ir, root, rename_size, &renaming);
}

void exprs_rewrite(Ir *ir, ExprPointers roots, ExprChange *change, void *state) {
    Rewriter rewriter = {.ir = ir, .change = change, .state = state, .number = ++ir->walk_count};
    EACH(root, roots) **root = rewrite(&rewriter, **root);
}

void exprs_change_sizes(Ir *ir, ExprPointers roots, SizeChange *change, void *state) {
    exprs_rewrite(ir, roots, change_sizes, &(SizeChanger){change, state});
}

void exprs_rename(Ir *ir, ExprPointers roots, Renaming renaming) {
    if (!list_equals(renaming.from, renaming.to))
        exprs_change_sizes(ir, roots, rename_size, &renaming);
}
