#include "fuse/fuse.h"

enum { MOST_POINTS = 16, MOST_NODES = 240 };

/* As a tree, like any other sum. */
static const Expr *combine(Ir *ir, const Expr *reduction, int64_t first, int64_t count) {
    if (count > 1) {
        const Expr *left = combine(ir, reduction, first, count / 2);
        return expr_apply(ir, reduction->op, left,
                          combine(ir, reduction, first + count / 2, count - count / 2));
    }
    const Expr *body = reduction->operands[0];
    for (int d = reduction->sizes.count - 1; d >= 0; d--) {
        const Size *index = reduction->sizes.items[d];
        body =
            expr_substitute(ir, body, index, size_constant(ir, first % index_extent(index)->hint));
        first /= index_extent(index)->hint;
    }
    return body;
}

static const Expr *unroll(Ir *ir, const Expr *node, void *state) {
    (void)state;
    const Size *points = node->kind == EXPR_REDUCE ? count_points(ir, node->sizes) : NULL;
    if (!points || !size_is_constant(points) || points->hint < 1 || points->hint > MOST_POINTS ||
        points->hint * expr_nodes(ir, node).count > MOST_NODES ||
        expr_find(ir, node->operands[0], EXPR_REDUCE))
        return node;
    return combine(ir, node, 0, points->hint);
}

void unroll_reductions(Program *program) {
    StagePointers leaves = stage_leaves(program->ir->context, program->stages);
    EACH(leaf, leaves) stage_rewrite(program->ir, *leaf, unroll, NULL);
}
