/* Whether 32 bits hold a kernel's sizes. Sums and products wrap, so only their final values count,
 * and the operands of divisions, minima and maxima. */
#include "backend/gpu/grid.h"

/* The rest is for points that lie just past a box, and for constants that are added last. */
enum { MOST_NARROW = INT32_MAX - (1 << 24) };

void make_room_for(Grid *grid, const Size *size) {
    Ir *ir = grid->ir;
    const Size *bounds[] = {size, size};
    if (grid->kernel->is_wide) return;
    if (size_varies(size)) {
        bounds[0] = size_lowest(ir, size);
        bounds[1] = size_highest(ir, size);
    }
    grid->kernel->is_wide =
        !bounds[0] || !bounds[1] || !size_fits(ir, bounds[0]) || !size_fits(ir, bounds[1]) ||
        !size_at_least(ir, bounds[0], -MOST_NARROW) || !size_at_most(ir, bounds[1], MOST_NARROW);
}

static void make_room_for_operands(Grid *grid, const Size *size) {
    SizeList operations = {0};
    size_find_operations(grid->ir, size, &operations);
    EACH(operation, operations) {
        make_room_for(grid, (*operation)->left);
        make_room_for(grid, (*operation)->right);
    }
}

/* An offset that is used lies within this. */
static const Size *span_of(Ir *ir, const Buffer *buffer) {
    const Size *span = size_constant(ir, 0);
    for (int d = 0; d < buffer->shape.count; d++) {
        const Size *reach =
            size_mul(ir, size_offset(ir, buffer->shape.items[d], -1), buffer->strides.items[d]);
        span = size_add(ir, span, size_max(ir, reach, size_scale(ir, reach, -1)));
    }
    return span;
}

void make_room_for_nest(Grid *grid, const Nest *nest) {
    ExprList nodes = nest_nodes(nest);
    EACH(item, nodes) {
        const Expr *node = *item;
        if (node->kind != EXPR_READ && node->kind != EXPR_SIZE) continue;
        make_room_for(grid, node->buffer ? span_of(grid->ir, node->buffer) : read_offset(node));
        make_room_for_operands(grid, read_offset(node));
        if (!node->inside) continue;
        make_room_for(grid, node->inside);
        make_room_for_operands(grid, node->inside);
    }
}
