/* Which of a product's dimensions are rows, columns and batches. */
#include "backend/gpu/product.h"

enum { SHORTEST_SIDE = 4 };

Matrices find_matrices(const Nest *nest) {
    Matrices matrices = {.steps = nest_reduced(nest), .factors = {0, 1}};
    SizeList own[2] = {0};
    SizeList kept = nest_kept(nest);
    int innermost = 1;
    EACH(dim, kept) {
        int side = expr_uses(nest_factor(nest, 1), *dim);
        if (side && expr_uses(nest_factor(nest, 0), *dim)) {
            PUSH(nest->ir->context, matrices.batches, *dim);
            continue;
        }
        PUSH(nest->ir->context, own[side], *dim);
        innermost = side;
    }
    matrices.factors[COLUMNS] = innermost;
    matrices.factors[ROWS] = !innermost;
    for (int side = ROWS; side <= COLUMNS; side++)
        matrices.sides[side] = own[matrices.factors[side]];
    return matrices;
}

bool has_reuse(Ir *ir, const Matrices *matrices) {
    return matrices->steps.count &&
           seems_at_least(ir, count_points(ir, matrices->sides[ROWS]), SHORTEST_SIDE) &&
           seems_at_least(ir, count_points(ir, matrices->sides[COLUMNS]), SHORTEST_SIDE);
}
