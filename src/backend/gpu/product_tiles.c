/* The kernel of a tiled product: see product_panels.h. */
#include "backend/gpu/product_panels.h"

/* ---- The sums ---- */

/* Where in the tile one of a thread's sums lies. Neighbouring threads have neighbouring vectors. */
static const Size *place_in_tile(const Multiplier *multiplier, const Side *side, int number) {
    int lanes = lanes_within(multiplier->type, side->hand);
    Ir *ir = multiplier->grid->ir;
    return size_offset(ir, size_scale(ir, side->member, lanes),
                       number / lanes * lanes * side->threads + number % lanes);
}

static const Expr *sum_at(const Multiplier *multiplier, int row, int column) {
    Ir *ir = multiplier->grid->ir;
    return expr_read(ir, multiplier->sums, size_constant(ir, row * LARGEST_HAND + column), NULL);
}

static void clear_sums(const Multiplier *multiplier, Block *block) {
    Ir *ir = multiplier->grid->ir;
    StagePointers stages = {0};
    for (int row = 0; row < multiplier->sides[ROWS].hand; row++)
        for (int column = 0; column < multiplier->sides[COLUMNS].hand; column++)
            push_store(ir, &stages, sum_at(multiplier, row, column),
                       expr_constant(ir, multiplier->type, 0));
    add_point(multiplier->grid, block, stages);
}

static void multiply_panels(const Multiplier *multiplier, Block *block) {
    Ir *ir = multiplier->grid->ir;
    const Side *rows = &multiplier->sides[ROWS], *columns = &multiplier->sides[COLUMNS];
    const Size *step = size_index(ir, "", size_constant(ir, DEPTH));
    StagePointers stages = {0};
    for (int row = 0; row < rows->hand; row++) {
        const Expr *left = panel_element(ir, rows, step, place_in_tile(multiplier, rows, row));
        for (int column = 0; column < columns->hand; column++) {
            const Size *place = place_in_tile(multiplier, columns, column);
            push_store(ir, &stages, sum_at(multiplier, row, column),
                       expr_apply(ir, OP_MUL, left, panel_element(ir, columns, step, place)));
        }
    }
    block = add_serial(multiplier->grid, block, ONE(SizeList, &step));
    Stmt *point = add_point(multiplier->grid, block, stages);
    EACH(stmt, point->body) (*stmt)->kind = STMT_MULTIPLY_ADD;
}

/* Every chunk has equally many panels, so the last ones may lie past the end. */
static void add_panels(const Multiplier *multiplier, Block *block, const Size *chunk) {
    Grid *grid = multiplier->grid;
    Ir *ir = grid->ir;
    const Size *steps = count_points(ir, multiplier->matrices->steps);
    const Size *chunks = chunk ? index_extent(chunk) : size_constant(ir, 1);
    const Size *count = hide_count(grid, size_ceil_div(ir, steps, size_scale(ir, chunks, DEPTH)));
    const Size *panel = size_index(ir, "", count);
    const Size *number = chunk ? size_add(ir, size_mul(ir, chunk, count), panel) : panel;
    Block body = {0};
    Walk walk = {block, &body, size_scale(ir, number, DEPTH)};
    StagePointers copies = {0};
    for (int side = ROWS; side <= COLUMNS; side++)
        copy_panel(multiplier, &multiplier->sides[side], walk, &copies);
    add_point(grid, &body, copies);
    add_to(grid, &body, (Stmt){STMT_BARRIER});
    multiply_panels(multiplier, &body);
    add_to(grid, &body, (Stmt){STMT_BARRIER});
    *add_serial(grid, block, ONE(SizeList, &panel)) = body;
}

/* What follows the sum, for one of a thread's rows. `columns` has the start of each vector. */
static void finish_row(const Multiplier *multiplier, Block *block, int row, PointList columns) {
    Grid *grid = multiplier->grid;
    Ir *ir = grid->ir;
    const Side *rows = &multiplier->sides[ROWS];
    Point start = locate_on_side(grid, block, rows, place_in_tile(multiplier, rows, row), 1);
    int lanes = multiplier->store_lanes;
    StagePointers stages = {0};
    for (int column = 0; column < multiplier->sides[COLUMNS].hand; column++) {
        Point point = join_points(ir, start, columns.items[column / lanes], column % lanes);
        Nest own = {ir, .outer = at_point(ir, multiplier->nest.outer, point)};
        nest_replace(&own, multiplier->nest.inner.items[0]->target,
                     sum_at(multiplier, row, column));
        EACH(stage, own.outer) PUSH(ir->context, stages, *stage);
    }
    add_point(grid, block, stages);
}

static void finish_sums(const Multiplier *multiplier, Block *block) {
    const Side *side = &multiplier->sides[COLUMNS];
    PointList columns = {0};
    for (int column = 0; column < side->hand; column += multiplier->store_lanes)
        PUSH(multiplier->grid->ir->context, columns,
             locate_on_side(multiplier->grid, block, side, place_in_tile(multiplier, side, column),
                            multiplier->store_lanes));
    for (int row = 0; row < multiplier->sides[ROWS].hand; row++)
        finish_row(multiplier, block, row, columns);
}

/* ---- The kernel ---- */

static void prepare_side(Multiplier *multiplier, ProductTile tile, int number) {
    Grid *grid = multiplier->grid;
    Ir *ir = grid->ir;
    Side *side = &multiplier->sides[number];
    *side = (Side){multiplier->matrices->sides[number], tile.threads[number], tile.hand[number]};
    plan_copy_of(multiplier, side);
    make_room_for(grid, count_points(ir, side->dims));
    note_points(grid, side->dims, size_constant(ir, length_of(side)));
    side->tile = size_index(
        ir, "", hide_count(grid, count_side_tiles(ir, multiplier->matrices, tile, number)));
    int bytes = DEPTH * panel_pitch(multiplier->type, length_of(side));
    Buffer panel = {BUFFER_LOCAL,
                    format_text(ir->context, "%s#panel", factor_of(multiplier, side)->buffer->name),
                    multiplier->type, .start = reserve_shared(grid, size_constant(ir, bytes))};
    side->panel = duplicate(ir->context, &panel, sizeof panel);
}

/* The block's loop over its tiles, in which each thread knows its place. */
static Block *add_tile_loop(Multiplier *multiplier, const Size *chunk) {
    Grid *grid = multiplier->grid;
    Ir *ir = grid->ir;
    Side *sides = multiplier->sides;
    SizeList tasks =
        list_join(ir->context, (SizeList){&chunk, chunk != NULL, 0}, multiplier->matrices->batches);
    for (int side = ROWS; side <= COLUMNS; side++) PUSH(ir->context, tasks, sides[side].tile);
    launch_blocks(grid, count_points(ir, tasks), MOST_BLOCKS,
                  size_constant(ir, block_threads(grid->gpu)));
    Block *block = add_tiles(grid, tasks);
    SizeList members = split_thread(grid, block, sides[COLUMNS].threads);
    for (int side = ROWS; side <= COLUMNS; side++) sides[side].member = members.items[side];
    return block;
}

void schedule_product_tiles(Grid *grid, Nest nest, const Matrices *matrices, ProductTile tile,
                            const Size *chunk) {
    Ir *ir = grid->ir;
    ow_type type = nest_factor(&nest, 0)->type;
    Buffer sums = {BUFFER_VARIABLE, "sum", type};
    Multiplier multiplier = {grid, nest, matrices, type,
                             .sums = duplicate(ir->context, &sums, sizeof sums)};
    for (int side = ROWS; side <= COLUMNS; side++) prepare_side(&multiplier, tile, side);
    const Size *near[] = {last_of(matrices->sides[COLUMNS]), last_of(matrices->sides[ROWS]),
                          last_of(matrices->steps)};
    multiplier.store_lanes =
        lanes_dividing(ir, index_extent(near[0]), lanes_within(type, tile.hand[COLUMNS]));
    make_room_for(grid, count_points(ir, matrices->steps));
    hide_stages(grid, &multiplier.nest, (SizeList){near, COUNT_OF(near), 0}, 1,
                WIDEST_ACCESS / type_size(type));

    Block *block = add_tile_loop(&multiplier, chunk);
    clear_sums(&multiplier, block);
    add_panels(&multiplier, block, chunk);
    finish_sums(&multiplier, block);
}
