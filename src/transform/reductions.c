#include "transform/fuse.h"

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

static const Expr *reshape(Ir *ir, const Expr *node, void *state) {
    (void)state;
    if (node->kind != EXPR_REDUCE || node->bits) return node;
    SizeList indices = node->sizes;
    const Expr *inner = expr_find(ir, node->operands[0], EXPR_REDUCE);
    if (inner) {
        if (node->indices.count || list_equals(inner->sizes, indices)) return node;
        const Expr *row =
            expr_reduce(ir, node->op, list_slice(indices, 1, indices.count - 1), node->operands[0]);
        return expr_reduce(ir, node->op, list_slice(indices, 0, 1), row);
    }
    const Size *points = count_points(ir, indices);
    bool is_small = size_is_constant(points) && points->hint >= 1 && points->hint <= MOST_POINTS &&
                    points->hint * expr_nodes(ir, node).count <= MOST_NODES;
    return is_small ? combine(ir, node, 0, points->hint) : node;
}

void reshape_reductions(Program *program) {
    StagePointers leaves = stage_leaves(program->ir->context, program->stages);
    EACH(leaf, leaves) stage_rewrite(program->ir, *leaf, reshape, NULL);
}
