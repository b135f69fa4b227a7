/* Turns a kernel's sizes into its parameters. The plan computes them once for each launch, and the
 * text keeps only what the printer needs to join accesses: the steps between lanes, and alignment.
 *
 *     x[4 * n * m * i + 4 * j]      x[16 * s0 * i + 4 * j]   where s0 = n * m / 4 */
#include "backend/gpu/grid.h"
#include <stdlib.h>

/* Equal sizes get one alias, so that sweeps which read the same element say so alike. */
const Size *as_parameter(Grid *grid, const Size *size) {
    if (size_is_constant(size) || size->kind == SIZE_ALIAS) return size;
    const void **alias = table_slot(grid->ir->context, &grid->aliases, &size->id, sizeof size->id);
    return *alias ? *alias : (*alias = size_alias(grid->ir, size));
}

const Size *count_parameter(Grid *grid, const Size *size) {
    if (size_is_constant(size) || (size->kind == SIZE_ALIAS && size->nonnegative)) return size;
    int key = ~size->id;
    const void **alias = table_slot(grid->ir->context, &grid->aliases, &key, sizeof key);
    return *alias ? *alias : (*alias = size_count_alias(grid->ir, size));
}

SizeList extent_parameters(Grid *grid, SizeList dims) {
    SizeList extents = {0};
    EACH(dim, dims) PUSH(grid->ir->context, extents, count_parameter(grid, index_extent(*dim)));
    return extents;
}

typedef struct Parameterizer {
    Grid *grid;
    SizeList near;
    int most_step, lanes;
    Table operations;
} Parameterizer;

static const Size *parameterize_size(Parameterizer *parameterizer, const Size *size,
                                     int element_bytes);

static const Size *parameterize_atom(Parameterizer *parameterizer, const Size *atom) {
    Ir *ir = parameterizer->grid->ir;
    if (atom->kind == SIZE_INDEX) return atom;
    const void **done =
        table_slot(ir->context, &parameterizer->operations, &atom->id, sizeof atom->id);
    if (*done) return *done;
    const Size *left = parameterize_size(parameterizer, atom->left, 0);
    bool divides =
        divides_by_positive(ir, atom, SIZE_DIV) || divides_by_positive(ir, atom, SIZE_MOD);
    const Size *right = divides ? count_parameter(parameterizer->grid, atom->right)
                                : parameterize_size(parameterizer, atom->right, 0);
    return *done = size_atom(ir, atom->kind, left, right);
}

static const void **pin_of(Parameterizer *parameterizer, const Size *size) {
    return table_slot(parameterizer->grid->ir->context, &parameterizer->grid->pins, &size->id,
                      sizeof size->id);
}

static void pin_step(Parameterizer *parameterizer, const Size *stride, int element_bytes) {
    Ir *ir = parameterizer->grid->ir;
    for (int step = -1; step <= parameterizer->most_step && !*pin_of(parameterizer, stride); step++)
        if (step && guard_equals(ir, stride, (int64_t)step * element_bytes))
            *pin_of(parameterizer, stride) = size_constant(ir, stride->hint);
}

/* x[i + 1] has the offset stride * i + stride, and only as 4 * i + 4 is it next to x[i]. */
static const Size *apply_pins(Parameterizer *parameterizer, const Size *size) {
    Ir *ir = parameterizer->grid->ir;
    if (*pin_of(parameterizer, size)) return *pin_of(parameterizer, size);
    const Size *sum = size_constant(ir, 0);
    EACH(term, size->terms) {
        const Size *pin =
            term->factors.count == 1 ? *pin_of(parameterizer, term->factors.items[0]) : NULL;
        sum = size_add(ir, sum,
                       pin ? size_scale(ir, pin, term->coefficient) : size_from_term(ir, *term));
    }
    return sum;
}

static const Size *parameterize_stride(Parameterizer *parameterizer, const Size *stride,
                                       int element_bytes) {
    Ir *ir = parameterizer->grid->ir;
    stride = apply_pins(parameterizer, stride);
    if (size_is_constant(stride)) return stride;
    int unit = parameterizer->lanes * element_bytes;
    while (unit > WIDEST_ACCESS || (unit > 1 && !proved_multiple(ir, stride, unit)))
        unit = unit > element_bytes ? unit / 2 : 1;
    return size_scale(
        ir, as_parameter(parameterizer->grid, size_div(ir, stride, size_constant(ir, unit))), unit);
}

static int compare_parts(const void *left, const void *right) {
    return ((const SizePart *)left)->variable->id - ((const SizePart *)right)->variable->id;
}

/* `element_bytes` is 0 unless the size is an offset. */
static const Size *parameterize_size(Parameterizer *parameterizer, const Size *size,
                                     int element_bytes) {
    Ir *ir = parameterizer->grid->ir;
    SizeParts parts = size_parts(ir, size);
    if (parts.count) qsort(parts.items, (size_t)parts.count, sizeof(SizePart), compare_parts);
    EACH(part, parts)
        if (element_bytes && list_contains(parameterizer->near, part->variable))
            pin_step(parameterizer, part->coefficient, element_bytes);
    const Size *sum = size_constant(ir, 0);
    EACH(part, parts) {
        const Size *product =
            element_bytes ? parameterize_stride(parameterizer, part->coefficient, element_bytes)
                          : as_parameter(parameterizer->grid, part->coefficient);
        EACH(factor, part->variable->terms.items[0].factors)
            product = size_mul(ir, product, parameterize_atom(parameterizer, *factor));
        sum = size_add(ir, sum, product);
    }
    return sum;
}

static const Size *parameterize_use(Ir *ir, const Size *size, const Expr *user,
                                    void *parameterizer) {
    (void)ir;
    bool is_offset = user->kind == EXPR_READ && size != user->inside;
    return parameterize_size(parameterizer, size, is_offset ? type_size(user->type) : 0);
}

static void make_room_for_nest(Grid *grid, const Nest *nest);

void parameterize_stages(Grid *grid, Nest *nest, SizeList near, int most_step, int lanes) {
    make_room_for_nest(grid, nest);
    nest_change_sizes(nest, parameterize_use, &(Parameterizer){grid, near, most_step, lanes});
}

/* ---- The width of sizes ---- */

/* Whether 32 bits hold a kernel's sizes. Sums and products wrap, so only their final values count,
 * and the operands of divisions, minima and maxima. */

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
        !bounds[0] || !bounds[1] || !guard_fits(ir, bounds[0]) || !guard_fits(ir, bounds[1]) ||
        !guard_at_least(ir, bounds[0], -MOST_NARROW) || !guard_at_most(ir, bounds[1], MOST_NARROW);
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

static void make_room_for_nest(Grid *grid, const Nest *nest) {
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
