/* Where the points of a tile lie, and how the factors get from there into the panels. */
#include "backend/gpu/product_panels.h"

/* The first point of the box's vector with that number. `lanes` divides the last extent. */
static Point locate(Grid *grid, Block *block, SizeList dims, const Size *number, int lanes) {
    Ir *ir = grid->ir;
    int last = dims.count - 1;
    SizeList extents = extents_of(ir, dims);
    extents.items[last] = size_div(ir, extents.items[last], size_constant(ir, lanes));
    const Size *count = hide_count(grid, size_product(ir, extents));
    EACH(extent, extents) *extent = hide_count(grid, *extent);
    SizeList position = unflatten(grid, block, number, extents);
    position.items[last] = size_scale(ir, position.items[last], lanes);
    return (Point){{dims, position}, size_offset(ir, size_sub(ir, count, number), -1)};
}

Point join_points(Ir *ir, Point outer, Point inner, int lane) {
    SizeList to = list_join(ir->context, outer.position.to, inner.position.to);
    to.items[to.count - 1] = size_offset(ir, last_of(to), lane);
    return (Point){{list_join(ir->context, outer.position.from, inner.position.from), to},
                   both_exist(ir, outer.exists, inner.exists)};
}

Point locate_on_side(Grid *grid, Block *block, const Side *side, const Size *place, int lanes) {
    Ir *ir = grid->ir;
    const Size *number = size_add(ir, size_scale(ir, side->tile, length_of(side)), place);
    return locate(grid, block, side->dims, size_div(ir, number, size_constant(ir, lanes)), lanes);
}

const Expr *panel_element(Ir *ir, const Side *side, const Size *step, const Size *place) {
    ow_type type = side->panel->type;
    const Size *line = size_scale(ir, step, panel_pitch(type, length_of(side)));
    return expr_read(ir, side->panel, size_add(ir, line, size_scale(ir, place, type_size(type))),
                     NULL);
}

SizeList split_thread(Grid *grid, Block *block, int length) {
    Ir *ir = grid->ir;
    const Size *extents[] = {size_constant(ir, block_threads(grid->gpu) / length),
                             size_constant(ir, length)};
    return unflatten(grid, block, grid->kernel->thread, (SizeList){extents, 2, 0});
}

void push_store(Ir *ir, StagePointers *stages, const Expr *target, const Expr *value) {
    Stage stage = {.target = target, .value = value};
    PUSH(ir->context, *stages, duplicate(ir->context, &stage, sizeof stage));
}

const Expr *factor_of(const Multiplier *multiplier, const Side *side) {
    return nest_factor(&multiplier->nest, multiplier->matrices->factors[side - multiplier->sides]);
}

void plan_copy_of(const Multiplier *multiplier, Side *side) {
    Ir *ir = multiplier->grid->ir;
    const Expr *factor = factor_of(multiplier, side);
    const Size *lane = last_of(side->dims), *step = last_of(multiplier->matrices->steps);
    side->copies_along_steps = !has_stride(ir, factor, lane, 1) && has_stride(ir, factor, step, 1);
    if (side->copies_along_steps) lane = step;
    int share = length_of(side) * DEPTH / block_threads(multiplier->grid->gpu);
    int lanes = has_stride(ir, factor, lane, 1) ? lanes_within(multiplier->type, share) : 1;
    lanes = lanes_aligning(ir, factor, ONE(SizeList, &lane), lanes);
    side->copy_lanes = lanes_dividing(ir, index_extent(lane), lanes);
}

static const Expr *element_or_zero(Ir *ir, const Expr *factor, Point point) {
    const Expr *exists = expr_apply(ir, OP_AT_MOST, expr_constant(ir, OW_I64, 0),
                                    expr_size(ir, OW_I64, point.exists));
    const Size *offset = size_rename(ir, read_offset(factor), point.position);
    return expr_select(ir, exists, expr_read(ir, factor->buffer, offset, point.exists),
                       expr_constant(ir, factor->type, 0));
}

/* The vector at `step` and `place` in the panel. */
static void copy_vector(const Multiplier *multiplier, const Side *side, Walk walk, const Size *step,
                        const Size *place, StagePointers *copies) {
    Grid *grid = multiplier->grid;
    Ir *ir = grid->ir;
    bool along_steps = side->copies_along_steps;
    int step_lanes = along_steps ? side->copy_lanes : 1;
    const Size *number =
        size_div(ir, size_add(ir, walk.first, step), size_constant(ir, step_lanes));
    Point points[] = {locate_on_side(grid, walk.before, side, place, side->copy_lanes / step_lanes),
                      locate(grid, walk.body, multiplier->matrices->steps, number, step_lanes)};
    for (int lane = 0; lane < side->copy_lanes; lane++) {
        Point point = join_points(ir, points[!along_steps], points[along_steps], lane);
        push_store(ir, copies,
                   panel_element(ir, side, size_offset(ir, step, along_steps ? lane : 0),
                                 size_offset(ir, place, along_steps ? 0 : lane)),
                   element_or_zero(ir, factor_of(multiplier, side), point));
    }
}

void copy_panel(const Multiplier *multiplier, const Side *side, Walk walk, StagePointers *copies) {
    Ir *ir = multiplier->grid->ir;
    bool along_steps = side->copies_along_steps;
    int vectors = (along_steps ? DEPTH : length_of(side)) / side->copy_lanes;
    SizeList thread = split_thread(multiplier->grid, walk.before, vectors);
    const Size *along = size_scale(ir, thread.items[1], side->copy_lanes);
    int lines = along_steps ? length_of(side) : DEPTH;
    for (int first = 0; first < lines; first += block_threads(multiplier->grid->gpu) / vectors) {
        const Size *line = size_offset(ir, thread.items[0], first);
        copy_vector(multiplier, side, walk, along_steps ? along : line, along_steps ? line : along,
                    copies);
    }
}
