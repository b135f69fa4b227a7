/* Dimensions cut into tiles. */
#include "backend/gpu/grid.h"

AxisList fill_tiles(Ir *ir, SizeList dims, const Size *points) {
    Axis *axes = NEW_ARRAY(ir->context, Axis, dims.count);
    for (int d = dims.count - 1; d >= 0; d--) {
        const Size *tile = size_alias(ir, size_min(ir, points, index_extent(dims.items[d])));
        axes[d] = (Axis){dims.items[d], tile};
        points = size_div(ir, points, tile);
    }
    AxisList list = {0};
    for (int d = 0; d < dims.count; d++) PUSH(ir->context, list, &axes[d]);
    return list;
}

void note_points(Grid *grid, SizeList dims, const Size *points) {
    AxisList axes = fill_tiles(grid->ir, dims, points);
    EACH(axis, axes) note_tile(grid->ir->context, grid->kernel, (*axis)->dim, (*axis)->tile);
}

static void cut_axis(Grid *grid, Nest *nest, Axis *axis, Tiles *tiles) {
    Ir *ir = grid->ir;
    const Size *extent = index_extent(axis->dim);
    const Size *tile = size_is_constant(axis->tile) ? axis->tile : size_min(ir, axis->tile, extent);
    const Size *outer = size_index(ir, "", hide_count(grid, size_ceil_div(ir, extent, tile)));
    make_room_for(grid, size_add(ir, extent, tile));
    const Size *lanes = size_constant(ir, axis->lanes > 1 ? axis->lanes : 1);
    tile = size_mul(ir, lanes, hide_count(grid, size_div(ir, tile, lanes)));
    axis->local = size_index(ir, "", tile);
    const Size *position = size_add(ir, size_mul(ir, outer, tile), axis->local);
    nest_substitute(nest, axis->dim, position);
    tiles->edge = both_exist(ir, tiles->edge,
                             size_offset(ir, size_sub(ir, hide_count(grid, extent), position), -1));
    PUSH(ir->context, tiles->outer, outer);
    PUSH(ir->context, tiles->inner, axis->local);
}

Tiles cut_tiles(Grid *grid, Nest *nest, AxisList axes) {
    Context *context = grid->ir->context;
    Tiles tiles = {0};
    EACH(item, axes) {
        Axis *axis = *item;
        note_tile(context, grid->kernel, axis->dim, axis->tile);
        if (size_is(axis->tile, 1))
            PUSH(context, tiles.outer, axis->dim);
        else
            cut_axis(grid, nest, axis, &tiles);
    }
    return tiles;
}

Block *add_tiles(Grid *grid, SizeList outer) {
    const Size *task = size_index(grid->ir, "", count_points(grid->ir, outer));
    Block *block = add_range(grid, &grid->kernel->body, task, grid->kernel->block, grid->blocks);
    SizeList position = unflatten(grid, block, task, hide_extents_of(grid, outer));
    for (int d = 0; d < outer.count; d++)
        add_to(grid, block, (Stmt){STMT_LET, .index = outer.items[d], .size = position.items[d]});
    return block;
}
