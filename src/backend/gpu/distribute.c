#include "backend/gpu/grid.h"

Crew lone_crew(Ir *ir) {
    const Size *zero = size_constant(ir, 0);
    const Size *one = size_constant(ir, 1);
    return (Crew){zero, one, zero, one, 1, 1, true};
}

/* A vector lies wholly on one side of an edge, so its lanes share one test, and can be joined. */
static void add_vector(Ir *ir, PointList *points, Point first, int lanes, const Size *edge) {
    SizeList position = first.position.to;
    if (edge) first.exists = both_exist(ir, first.exists, size_rename(ir, edge, first.position));

    PUSH(ir->context, *points, first);
    for (int lane = 1; lane < lanes; lane++) {
        first.position.to = list_join(ir->context, (SizeList){0}, position);
        first.position.to.items[position.count - 1] =
            size_offset(ir, position.items[position.count - 1], lane);
        PUSH(ir->context, *points, first);
    }
}

Hand deal(Grid *grid, Block *block, SizeList dims, Crew crew, const Size *edge) {
    Ir *ir = grid->ir;
    int last = dims.count - 1;
    SizeList extents = extents_of(ir, dims);
    if (dims.count)
        extents.items[last] = size_div(ir, extents.items[last], size_constant(ir, crew.lanes));
    make_room_for(grid, count_points(ir, dims));
    const Size *count = hide_count(grid, size_product(ir, extents));
    EACH(extent, extents) *extent = hide_count(grid, *extent);

    const Size *share = size_scale(ir, crew.size, crew.copies);
    const Size *first = size_add(ir, size_mul(ir, crew.group, share), crew.member);
    Hand hand = {block};
    if (crew.loops) {
        const Size *index = size_index(ir, "", count);
        hand.block = add_range(grid, block, index, first, size_mul(ir, crew.groups, share));
        first = index;
    }
    for (int copy = 0; copy < crew.copies; copy++) {
        const Size *number = size_add(ir, first, size_scale(ir, crew.size, copy));
        Point point = {{dims, unflatten(grid, hand.block, number, extents)}};
        const Size *after = size_offset(ir, size_sub(ir, count, number), -1);
        if (!size_proves_at_most(ir, size_constant(ir, 0), after)) point.exists = after;
        if (dims.count)
            point.position.to.items[last] =
                size_scale(ir, point.position.to.items[last], crew.lanes);
        add_vector(ir, &hand.points, point, crew.lanes, edge);
    }
    return hand;
}

/* The points after the last whole vector, one for each thread. */
static void deal_rest(Grid *grid, Block *block, const Size *dim, Crew crew, StagePointers stages) {
    Ir *ir = grid->ir;
    const Size *vectors = size_div(ir, index_extent(dim), size_constant(ir, crew.lanes));
    const Size *whole = size_scale(ir, hide_count(grid, vectors), crew.lanes);
    const Size *worker = size_add(ir, size_mul(ir, crew.group, crew.size), crew.member);
    block = add_range(grid, block, dim, size_add(ir, whole, worker),
                      size_mul(ir, crew.groups, crew.size));
    add_point(grid, block, stages);
}

void deal_stages(Grid *grid, Block *block, SizeList dims, Crew crew, StagePointers stages,
                 const Size *edge, bool has_rest) {
    add_points(grid, deal(grid, block, dims, crew, edge), stages);
    if (has_rest && crew.lanes > 1) deal_rest(grid, block, dims.items[0], crew, stages);
}
