/* A product with a block for each tile of its result. The block copies a few steps of both factors
 * into panels in shared memory, and each thread adds their products to the sums in its registers.
 * A narrow factor is decoded on its way into the panel, once for all the sums that use it there.
 * A term that is no multiplication is computed from the two panels' elements likewise.
 * What lies past an edge is zero in the panels, so only the copies and the results are guarded. */
#include "backend/gpu/product.h"

enum { DEPTH = 16 /* the steps in a panel */, LARGEST_THREAD_TILE = 8 };

/* One side of the tile, and the panel of the factor that moves with it. */
typedef struct Side {
    SizeList dims;
    int threads, thread_tile;
    bool copies_along_steps;
    int copy_lanes;
    const Size *tile, *member; /* the block's and the thread's positions along it */
    const Buffer *panel;
} Side;

typedef struct Multiplier {
    Grid *grid;
    Nest nest;
    const Matrices *matrices;
    ow_type type;
    Side sides[2];
    const Buffer *sums;
    int store_lanes;
} Multiplier;

/* The loop over a block's panels. */
typedef struct Walk {
    Block *before, *body;
    const Size *first; /* the step at which the panels start */
} Walk;

static ow_type sum_type(const Nest *nest) {
    return nest->inner.items[0]->value->type;
}

static int lanes_within(ow_type type, int count) {
    int lanes = WIDEST_ACCESS / type_size(type);
    return lanes < count ? lanes : count;
}

static int length_of(const Side *side) {
    return side->threads * side->thread_tile;
}

/* The padding spreads a copy along the steps over the banks, and keeps vectors aligned. */
static int panel_pitch(ow_type type, int length) {
    return length * type_size(type) + WIDEST_ACCESS;
}

/* ---- Which dimensions are rows, columns and batches ---- */

enum { SHORTEST_SIDE = 4 };

Matrices find_matrices(const Nest *nest) {
    Matrices matrices = {.steps = nest_reduced(nest), .factors = {0, 1}};
    SizeList own[2] = {0};
    SizeList kept = nest_kept(nest);
    const Expr *const *factors = nest->inner.items[0]->value->operands;
    int innermost = 1;
    EACH(dim, kept) {
        int side = expr_uses(factors[1], *dim);
        if (side && expr_uses(factors[0], *dim)) {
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

bool is_used_often(const Nest *nest, const Matrices *matrices, int side, int times) {
    bool is_narrow_weight = side_factor(nest, matrices, side)->kind != EXPR_READ &&
                            nest_factor(nest, matrices->factors[side])->buffer->phase == ONCE;
    const Size *uses = count_points(nest->ir, matrices->sides[!side]);
    return (is_narrow_weight ? guard_at_least : likely_at_least)(nest->ir, uses, times);
}

bool has_reuse(const Nest *nest, const Matrices *matrices) {
    return matrices->steps.count && is_used_often(nest, matrices, ROWS, SHORTEST_SIDE) &&
           is_used_often(nest, matrices, COLUMNS, SHORTEST_SIDE);
}

/* ---- How large the tiles are, and how many blocks share a sum ---- */

enum {
    USUAL_THREAD_TILE = 4,
    MANY_RESULTS = 1 << 21, /* enough for a large device, even in the largest tiles */
    MANY_BLOCKS = 256,
    STEPS_IN_A_CHUNK = 512
};

static bool is_affordable(const Grid *grid, const Nest *nest, ProductTile tile) {
    int bytes = 0;
    for (int side = ROWS; side <= COLUMNS; side++)
        bytes += DEPTH * panel_pitch(sum_type(nest), tile.threads[side] * tile.thread_tile[side]);
    int sums = tile.thread_tile[ROWS] * tile.thread_tile[COLUMNS];
    return bytes <= grid->gpu->shared_bytes &&
           affordable_copies(grid->ir, nest->outer, 1, sums) == sums;
}

static bool allows(const Size *dim, int tile) {
    const TileRule *rule = dim->rule;
    return !rule || (tile >= rule->least && tile <= rule->most && tile % rule->multiple == 0);
}

/* Whether the `tile` constraints allow so many points along the last dimension. */
static bool allow(SizeList dims, int points) {
    EACH(dim, dims)
        if (!allows(*dim, *dim == last_of(dims) ? points : 1)) return false;
    return true;
}

bool choose_product_tile(const Grid *grid, const Nest *nest, const Matrices *matrices,
                         ProductTile *tile) {
    Ir *ir = grid->ir;
    int threads = block_threads(grid->gpu);
    tile->threads[COLUMNS] = threads > DEPTH * DEPTH / 4 ? DEPTH : DEPTH / 2;
    tile->threads[ROWS] = threads / tile->threads[COLUMNS];
    bool is_large = threads == BLOCK_THREADS && type_size(sum_type(nest)) == 4 &&
                    nest->inner.items[0]->value->kind != EXPR_PAIR &&
                    likely_at_least(ir, count_points(ir, nest_kept(nest)), MANY_RESULTS);
    int *thread_tile = tile->thread_tile;
    for (int side = ROWS; side <= COLUMNS; side++) {
        const Size *extent = count_points(ir, matrices->sides[side]);
        thread_tile[side] = is_large ? LARGEST_THREAD_TILE : USUAL_THREAD_TILE;
        while (thread_tile[side] > 1 &&
               (!allow(matrices->sides[side], tile->threads[side] * thread_tile[side]) ||
                likely_at_most(ir, extent, tile->threads[side] * thread_tile[side] / 2)))
            thread_tile[side] /= 2;
    }
    while (!is_affordable(grid, nest, *tile)) {
        if (thread_tile[ROWS] * thread_tile[COLUMNS] == 1) return false;
        thread_tile[thread_tile[ROWS] >= thread_tile[COLUMNS] ? ROWS : COLUMNS] /= 2;
    }
    for (int side = ROWS; side <= COLUMNS; side++)
        if (!allow(matrices->sides[side], tile->threads[side] * thread_tile[side])) return false;
    return allow(matrices->batches, 1) && allow(matrices->steps, DEPTH);
}

static const Size *count_side_tiles(Ir *ir, const Matrices *matrices, ProductTile tile, int side) {
    return size_ceil_div(ir, count_points(ir, matrices->sides[side]),
                         size_constant(ir, (int64_t)tile.threads[side] * tile.thread_tile[side]));
}

const Size *product_chunks(Ir *ir, const Matrices *matrices, ProductTile tile) {
    const Size *blocks = count_points(ir, matrices->batches);
    for (int side = ROWS; side <= COLUMNS; side++)
        blocks = size_mul(ir, blocks, count_side_tiles(ir, matrices, tile, side));
    const Size *steps = count_points(ir, matrices->steps);
    return count_chunks(ir, size_div(ir, steps, size_constant(ir, STEPS_IN_A_CHUNK)),
                        size_div(ir, size_constant(ir, MANY_BLOCKS), blocks));
}

/* ---- From the factors into the panels ---- */

/* The first point of the box's vector with that number. `lanes` divides the last extent. */
static Point locate(Grid *grid, Block *block, SizeList dims, const Size *number, int lanes) {
    Ir *ir = grid->ir;
    int last = dims.count - 1;
    SizeList extents = extents_of(ir, dims);
    extents.items[last] = size_div(ir, extents.items[last], size_constant(ir, lanes));
    const Size *count = count_parameter(grid, size_product(ir, extents));
    EACH(extent, extents) *extent = count_parameter(grid, *extent);
    SizeList position = unflatten(grid, block, number, extents);
    position.items[last] = size_scale(ir, position.items[last], lanes);
    return (Point){{dims, position}, size_offset(ir, size_sub(ir, count, number), -1)};
}

/* The point in both boxes, `lane` places on along the second. */
static Point join_points(Ir *ir, Point outer, Point inner, int lane) {
    SizeList to = list_join(ir->context, outer.position.to, inner.position.to);
    to.items[to.count - 1] = size_offset(ir, last_of(to), lane);
    return (Point){{list_join(ir->context, outer.position.from, inner.position.from), to},
                   both_exist(ir, outer.exists, inner.exists)};
}

/* `place` is within the block's tile, and a multiple of `lanes`. */
static Point locate_on_side(Grid *grid, Block *block, const Side *side, const Size *place,
                            int lanes) {
    Ir *ir = grid->ir;
    const Size *number = size_add(ir, size_scale(ir, side->tile, length_of(side)), place);
    return locate(grid, block, side->dims, size_div(ir, number, size_constant(ir, lanes)), lanes);
}

static const Expr *panel_element(Ir *ir, const Side *side, const Size *step, const Size *place) {
    ow_type type = side->panel->type;
    const Size *line = size_scale(ir, step, panel_pitch(type, length_of(side)));
    return expr_read(ir, side->panel, size_add(ir, line, size_scale(ir, place, type_size(type))),
                     NULL);
}

/* A thread's line, and its place in that, if lines have `length` threads. */
static SizeList split_thread(Grid *grid, Block *block, int length) {
    Ir *ir = grid->ir;
    const Size *extents[] = {size_constant(ir, block_threads(grid->gpu) / length),
                             size_constant(ir, length)};
    return unflatten(grid, block, grid->kernel->thread, (SizeList){extents, 2, 0});
}

/* What the factor of a side is decoded from. */
static const Expr *read_of(const Multiplier *multiplier, const Side *side) {
    return nest_factor(&multiplier->nest, multiplier->matrices->factors[side - multiplier->sides]);
}

/* Neighbouring threads are to read neighbouring memory. A word holds all of the last step. */
static void plan_copy_of(const Multiplier *multiplier, Side *side) {
    Ir *ir = multiplier->grid->ir;
    const Expr *read = read_of(multiplier, side);
    const Size *lane = last_of(side->dims), *step = last_of(multiplier->matrices->steps);
    bool is_word = !expr_uses(read, step);
    side->copies_along_steps =
        is_word || (!has_stride(ir, read, lane, 1) && has_stride(ir, read, step, 1));
    if (side->copies_along_steps) lane = step;
    int share = length_of(side) * DEPTH / block_threads(multiplier->grid->gpu);
    int lanes = has_stride(ir, read, lane, 1) ? lanes_within(read->type, share) : 1;
    lanes = is_word ? share : lanes_aligning(ir, read, ONE(SizeList, &lane), lanes);
    side->copy_lanes = lanes_dividing(ir, index_extent(lane), lanes);
}

/* The vector at `step` and `place` in the panel. */
static void copy_vector(const Multiplier *multiplier, const Side *side, Walk walk, const Size *step,
                        const Size *place, StagePointers *copies) {
    Grid *grid = multiplier->grid;
    Ir *ir = grid->ir;
    bool along_steps = side->copies_along_steps;
    const Expr *factor =
        side_factor(&multiplier->nest, multiplier->matrices, (int)(side - multiplier->sides));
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
                   value_or_zero(ir, factor, point));
    }
}

static void copy_panel(const Multiplier *multiplier, const Side *side, Walk walk,
                       StagePointers *copies) {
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

/* ---- The sums ---- */

/* Where in the tile one of a thread's sums lies. Neighbouring threads have neighbouring vectors. */
static const Size *place_in_tile(const Multiplier *multiplier, const Side *side, int number) {
    int lanes = lanes_within(multiplier->type, side->thread_tile);
    Ir *ir = multiplier->grid->ir;
    return size_offset(ir, size_scale(ir, side->member, lanes),
                       number / lanes * lanes * side->threads + number % lanes);
}

static const Expr *sum_at(const Multiplier *multiplier, int row, int column) {
    Ir *ir = multiplier->grid->ir;
    return expr_read(ir, multiplier->sums, size_constant(ir, row * LARGEST_THREAD_TILE + column),
                     NULL);
}

static void clear_sums(const Multiplier *multiplier, Block *block) {
    Ir *ir = multiplier->grid->ir;
    Bits start = operation_identity(multiplier->nest.inner.items[0]->target->op, multiplier->type);
    StagePointers stages = {0};
    for (int row = 0; row < multiplier->sides[ROWS].thread_tile; row++)
        for (int column = 0; column < multiplier->sides[COLUMNS].thread_tile; column++)
            push_store(ir, &stages, sum_at(multiplier, row, column),
                       expr_constant(ir, multiplier->type, start));
    add_point(multiplier->grid, block, stages);
}

/* The term, for an element of each panel. */
static const Expr *term_of(const Multiplier *multiplier, const Expr *row, const Expr *column) {
    Ir *ir = multiplier->grid->ir;
    const Nest *nest = &multiplier->nest;
    const Expr *term = nest->inner.items[0]->value;
    if (term->kind != EXPR_PAIR) return expr_apply(ir, OP_MUL, row, column);
    term = expr_replace(ir, term_value(term), side_factor(nest, multiplier->matrices, ROWS), row);
    return expr_replace(ir, term, side_factor(nest, multiplier->matrices, COLUMNS), column);
}

/* Only a multiplication may take the zeros after the `remaining` steps. */
static void multiply_panels(const Multiplier *multiplier, Block *block, const Size *remaining) {
    Ir *ir = multiplier->grid->ir;
    const Side *rows = &multiplier->sides[ROWS], *columns = &multiplier->sides[COLUMNS];
    const Stage *reduction = multiplier->nest.inner.items[0];
    Operation op = reduction->target->op;
    bool is_pair = reduction->value->kind == EXPR_PAIR;
    bool fuses = !is_pair || (op == OP_ADD && type_is_float(multiplier->type) &&
                              expr_applies(term_value(reduction->value), OP_MUL));
    const Size *depth = size_constant(ir, DEPTH);
    const Size *step = size_index(ir, "", depth);
    StagePointers stages = {0};
    for (int row = 0; row < rows->thread_tile; row++) {
        const Expr *left = panel_element(ir, rows, step, place_in_tile(multiplier, rows, row));
        for (int column = 0; column < columns->thread_tile; column++) {
            const Size *place = place_in_tile(multiplier, columns, column);
            const Expr *term = term_of(multiplier, left, panel_element(ir, columns, step, place));
            const Expr *sum = sum_at(multiplier, row, column);
            push_store(ir, &stages, sum, fuses ? term : expr_apply(ir, op, sum, term));
        }
    }
    Stmt steps = {STMT_RANGE, .index = step, .from = size_constant(ir, 0),
                  .size = size_constant(ir, 1),
                  .to = is_pair ? size_min(ir, depth, remaining) : depth};
    Stmt *point =
        add_point(multiplier->grid, &add_to(multiplier->grid, block, steps)->body, stages);
    EACH(stmt, point->body)
        if (fuses) (*stmt)->kind = STMT_MULTIPLY_ADD;
}

/* Every chunk has equally many panels, so the last ones may lie past the end. */
static void add_panels(const Multiplier *multiplier, Block *block, const Size *chunk) {
    Grid *grid = multiplier->grid;
    Ir *ir = grid->ir;
    const Size *steps = count_points(ir, multiplier->matrices->steps);
    const Size *chunks = chunk ? index_extent(chunk) : size_constant(ir, 1);
    const Size *count =
        count_parameter(grid, size_ceil_div(ir, steps, size_scale(ir, chunks, DEPTH)));
    const Size *panel = size_index(ir, "", count);
    const Size *number = chunk ? size_add(ir, size_mul(ir, chunk, count), panel) : panel;
    Block body = {0};
    Walk walk = {block, &body, size_scale(ir, number, DEPTH)};
    StagePointers copies = {0};
    for (int side = ROWS; side <= COLUMNS; side++)
        copy_panel(multiplier, &multiplier->sides[side], walk, &copies);
    add_point(grid, &body, copies);
    add_to(grid, &body, (Stmt){STMT_BARRIER});
    multiply_panels(multiplier, &body, size_sub(ir, count_parameter(grid, steps), walk.first));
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
    for (int column = 0; column < multiplier->sides[COLUMNS].thread_tile; column++) {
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
    for (int column = 0; column < side->thread_tile; column += multiplier->store_lanes)
        PUSH(multiplier->grid->ir->context, columns,
             locate_on_side(multiplier->grid, block, side, place_in_tile(multiplier, side, column),
                            multiplier->store_lanes));
    for (int row = 0; row < multiplier->sides[ROWS].thread_tile; row++)
        finish_row(multiplier, block, row, columns);
}

/* ---- The kernel ---- */

static void prepare_side(Multiplier *multiplier, ProductTile tile, int number) {
    Grid *grid = multiplier->grid;
    Ir *ir = grid->ir;
    Side *side = &multiplier->sides[number];
    *side =
        (Side){multiplier->matrices->sides[number], tile.threads[number], tile.thread_tile[number]};
    plan_copy_of(multiplier, side);
    make_room_for(grid, count_points(ir, side->dims));
    note_points(grid, side->dims, size_constant(ir, length_of(side)));
    side->tile = size_index(
        ir, "", count_parameter(grid, count_side_tiles(ir, multiplier->matrices, tile, number)));
    int bytes = DEPTH * panel_pitch(multiplier->type, length_of(side));
    Buffer panel = {BUFFER_LOCAL,
                    format_text(ir->context, "%s#panel", read_of(multiplier, side)->buffer->name),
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
    launch_blocks(grid, count_points(ir, tasks), size_constant(ir, block_threads(grid->gpu)));
    Block *block = add_tiles(grid, tasks);
    SizeList members = split_thread(grid, block, sides[COLUMNS].threads);
    for (int side = ROWS; side <= COLUMNS; side++) sides[side].member = members.items[side];
    return block;
}

void schedule_product_tiles(Grid *grid, Nest nest, const Matrices *matrices, ProductTile tile,
                            const Size *chunk) {
    Ir *ir = grid->ir;
    ow_type type = sum_type(&nest);
    Buffer sums = {BUFFER_VARIABLE, "sum", type};
    Multiplier multiplier = {grid, nest, matrices, type,
                             .sums = duplicate(ir->context, &sums, sizeof sums)};
    grid->kernel->schedule.layout = LAYOUT_PRODUCT;
    PUSH(ir->context, grid->kernel->schedule.products,
         (RegisterTile){tile.thread_tile[ROWS], tile.thread_tile[COLUMNS],
                        nest.inner.items[0]->value, nest_factor(&nest, 1),
                        PACKED_IN_SHARED_MEMORY});
    for (int side = ROWS; side <= COLUMNS; side++) prepare_side(&multiplier, tile, side);
    const Size *near[] = {last_of(matrices->sides[COLUMNS]), last_of(matrices->sides[ROWS]),
                          last_of(matrices->steps)};
    multiplier.store_lanes =
        lanes_dividing(ir, index_extent(near[0]), lanes_within(type, tile.thread_tile[COLUMNS]));
    make_room_for(grid, count_points(ir, matrices->steps));
    parameterize_stages(grid, &multiplier.nest, (SizeList){near, COUNT_OF(near), 0}, 1,
                        WIDEST_ACCESS / type_size(type));

    Block *block = add_tile_loop(&multiplier, chunk);
    clear_sums(&multiplier, block);
    add_panels(&multiplier, block, chunk);
    finish_sums(&multiplier, block);
}
