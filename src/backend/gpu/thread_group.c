/* The size of a team. It depends on sizes and strides alone, and so do the bits of a sum. */
#include "backend/gpu/thread_group.h"

enum {
    POINTS_IN_HAND = 16,
    MOST_COPIES = 8,
    FEW_ROWS = 2, /* that a kernel reads or writes, of which a thread can hold twice the points */
    SHORT_COPIES = 2,   /* for rows that a warp holds with those */
    LARGEST_TEAM = 512, /* leaves each thread 128 registers */
    SMALL_BLOCK = 128,  /* fewer rows wait for each other at a barrier */
    SHORT_COLUMN = 32,
    MANY_ROWS = 1 << 18,
    ENOUGH_BLOCKS = 512, /* for a large device */
    CHUNKED_BLOCKS = 4096,
    DEALS_IN_A_CHUNK = 2 /* at least */
};

static void find_sweeps(Context *context, PartList parts, PartList *sweeps) {
    EACH(part, parts) {
        Nest *nest = &part->nest;
        part->is_across = part->kind == PART_SWEEP && nest->inner.count && nest->kept &&
                          (has_rules(nest_kept(nest)) ||
                           reduces_across(nest, nest->dims.items[nest->kept - 1], WARP));
        if (part->kind == PART_SWEEP && nest->dims.count) PUSH(context, *sweeps, *part);
        find_sweeps(context, part->body, sweeps);
    }
}

static const Size *most_points(Ir *ir, PartList sweeps) {
    const Size *points = size_constant(ir, 1);
    EACH(sweep, sweeps) points = size_max(ir, points, count_points(ir, sweep->nest.dims));
    return points;
}

static const Size *clamp(Ir *ir, const Size *size, int64_t least, int64_t most) {
    return size_min(ir, size_max(ir, size, size_constant(ir, least)), size_constant(ir, most));
}

/* Few rows are spread over more blocks. */
static void lay_out_alone(Teams *teams) {
    Ir *ir = teams->grid->ir;
    const Size *rows =
        size_div(ir, count_points(ir, teams->all.dims), size_constant(ir, ENOUGH_BLOCKS));
    teams->size = size_constant(ir, 1);
    teams->rows = clamp(ir, round_up(ir, rows, WARP), WARP, block_threads(teams->grid->gpu));
}

/* With nothing for a team to share, each thread follows the loops of a row. */
static void lay_out_loops(Teams *teams) {
    Ir *ir = teams->grid->ir;
    lay_out_alone(teams);
    EACH(part, teams->parts) {
        if (part->kind != PART_LOOP) continue;
        int lanes = widest_lanes(ir, part->nest.inner, part->nest.dims.items[0], 1);
        if (lanes > teams->crew.lanes) teams->crew.lanes = lanes;
        PUSH(ir->context, teams->near, part->nest.dims.items[0]);
    }
}

static void lay_out_across(Teams *teams, const Size *points) {
    Ir *ir = teams->grid->ir;
    teams->near = list_slice(teams->all.dims, teams->all.dims.count - 1, 1);
    const Size *rows = count_points(ir, teams->all.dims);
    int threads = block_threads(teams->grid->gpu);
    bool is_short = size_at_most(ir, points, SHORT_COLUMN);
    teams->crew.copies =
        affordable_copies(ir, nest_stages(&teams->all), 1, is_short ? SHORT_COPIES : MOST_COPIES);
    if (is_short || threads == WARP || size_at_least(ir, rows, MANY_ROWS)) {
        lay_out_alone(teams);
        return;
    }
    teams->rows = size_min(ir, rows, size_constant(ir, WARP));
    teams->size = size_div(ir, size_constant(ir, threads), teams->rows);
}

/* The least power of two that is not below a size of at most WARP. */
static const Size *power_of_two_above(Ir *ir, const Size *size) {
    const Size *power = size_constant(ir, 1);
    const Size *one = power;
    for (int bit = 1; bit < WARP; bit *= 2) {
        const Size *above = size_div(ir, size_offset(ir, size, -1), size_constant(ir, bit));
        power = size_add(ir, power, size_scale(ir, size_min(ir, above, one), bit));
    }
    return power;
}

static void choose_lanes(Teams *teams, PartList sweeps) {
    Ir *ir = teams->grid->ir;
    int lanes = WIDEST_ACCESS + 1;
    EACH(sweep, sweeps) {
        const Size *lane = sweep->nest.dims.items[sweep->nest.dims.count - 1];
        int own = widest_lanes(ir, nest_innermost(&sweep->nest), lane, 1);
        if (own > 1 && own < lanes) lanes = own;
    }
    lanes = affordable_copies(ir, nest_stages(&teams->all), 1, lanes > WIDEST_ACCESS ? 1 : lanes);
    teams->has_rest = !teams->all.dims.count && teams->parts.count == 1 && sweeps.count == 1 &&
                      !teams->parts.items[0].body.count && sweeps.items[0].nest.dims.count == 1 &&
                      size_at_least(ir, index_extent(teams->near.items[0]), WIDEST_ACCESS);
    EACH(lane, teams->near) {
        if ((*lane)->rule) lanes = 1;
        if (!teams->has_rest) lanes = lanes_dividing(ir, index_extent(*lane), lanes);
    }
    teams->crew.lanes = lanes;
}

/* On CUDA, a row of 1024 then needs one warp and no barrier. Other devices have fewer registers. */
static int most_copies(const Teams *teams) {
    Ir *ir = teams->grid->ir;
    int rows = 0;
    ExprList nodes = nest_nodes(&teams->all);
    const Buffer *seen[FEW_ROWS + 1] = {0};
    EACH(node, nodes) {
        const Buffer *buffer = (*node)->buffer;
        bool is_new = buffer && buffer->kind < BUFFER_LOCAL && rows <= FEW_ROWS &&
                      list_without(ir->context, (*node)->indices, teams->all.dims).count;
        for (int i = 0; i < rows; i++) is_new &= seen[i] != buffer;
        if (is_new) seen[rows++] = buffer;
    }
    bool has_room =
        teams->grid->gpu->dialect == OW_CUDA && rows <= FEW_ROWS && teams->parts.count > 1;
    int copies = (has_room ? 2 : 1) * POINTS_IN_HAND / teams->crew.lanes;
    copies = copies < SHORT_COPIES ? SHORT_COPIES : copies < MOST_COPIES ? copies : MOST_COPIES;
    return affordable_copies(ir, nest_stages(&teams->all), teams->crew.lanes, copies);
}

/* A team takes its whole row in one deal if it can, as the row then stays in registers. */
static void lay_out_along(Teams *teams, PartList sweeps, const Size *points) {
    Ir *ir = teams->grid->ir;
    const Gpu *gpu = teams->grid->gpu;
    Crew *crew = &teams->crew;
    choose_lanes(teams, sweeps);
    const Size *vectors = size_ceil_div(ir, points, size_constant(ir, crew->lanes));
    crew->copies = most_copies(teams);
    int few = crew->copies < SHORT_COPIES ? crew->copies : SHORT_COPIES;
    int threads = block_threads(gpu);
    int largest =
        gpu->most_threads >= LARGEST_TEAM && teams->parts.count > 1 ? LARGEST_TEAM : threads;
    teams->grid->kernel->most_threads = largest;
    crew->loops = !size_at_most(ir, vectors, (int64_t)largest * crew->copies);
    if (crew->loops) {
        teams->size = size_constant(ir, largest);
    } else if (size_at_most(ir, vectors, (int64_t)few * WARP)) {
        crew->copies = few;
        teams->size = power_of_two_above(ir, size_ceil_div(ir, vectors, size_constant(ir, few)));
    } else {
        teams->size =
            round_up(ir, size_ceil_div(ir, vectors, size_constant(ir, crew->copies)), WARP);
        if (crew->copies > 2 &&
            size_holds(ir, vectors, IS_AT_MOST, size_scale(ir, teams->size, crew->copies * 3 / 4)))
            crew->copies = crew->copies * 3 / 4;
    }
    const Size *block = size_constant(ir, threads < SMALL_BLOCK ? threads : SMALL_BLOCK);
    teams->rows = size_max(ir, size_div(ir, block, teams->size), size_constant(ir, 1));
}

void lay_out_teams(Teams *teams) {
    Ir *ir = teams->grid->ir;
    SizeList shared = teams->all.dims;
    PartList sweeps = {0};
    find_sweeps(ir->context, teams->parts, &sweeps);
    EACH(sweep, sweeps)
        PUSH(ir->context, teams->near, sweep->nest.dims.items[sweep->nest.dims.count - 1]);
    teams->crew = lone_crew(ir);
    teams->is_across =
        !sweeps.count ||
        (shared.count && runs_across(&teams->all, shared.items[shared.count - 1], teams->near,
                                     size_constant(teams->all.ir, 1), 0));
    if (!sweeps.count)
        lay_out_loops(teams);
    else if (teams->is_across)
        lay_out_across(teams, most_points(ir, sweeps));
    else
        lay_out_along(teams, sweeps, most_points(ir, sweeps));
}

const Size *chunks_for(const Teams *teams) {
    Ir *ir = teams->grid->ir;
    SizeList reduced = teams->parts.items[0].nest.dims;
    const Size *blocks = size_ceil_div(ir, count_points(ir, teams->all.dims), teams->rows);
    if (!teams->crew.loops || has_rules(reduced) || has_rules(teams->all.dims) ||
        size_at_least(ir, blocks, CHUNKED_BLOCKS / 4))
        return size_constant(ir, 1);
    int64_t points = (int64_t)teams->crew.copies * teams->crew.lanes * DEALS_IN_A_CHUNK;
    return size_min(ir,
                    size_div(ir, count_points(ir, reduced), size_scale(ir, teams->size, points)),
                    size_div(ir, size_constant(ir, CHUNKED_BLOCKS), blocks));
}

/* ---- Where local buffers live ---- */

enum { SPILLED_BLOCKS = 1024, SPILLED_BYTES = 256 << 20 };

/* Whether each element is only ever touched by one thread, at a point that is known in advance: a
 * single one by all threads alike, or a row by sweeps that deal it out alike. `row` is that row's
 * extent, once it is known. */
static bool stays_with_threads(const Teams *teams, PartList parts, const Buffer *local,
                               const Size **row) {
    Ir *ir = teams->grid->ir;
    EACH(part, parts) {
        if (!stays_with_threads(teams, part->body, local, row)) return false;
        ExprList nodes = part->kind == PART_SWEEP ? nest_nodes(&part->nest) : (ExprList){0};
        const Size *dim =
            part->nest.dims.count == 1 && !part->is_across ? part->nest.dims.items[0] : NULL;
        EACH(node, nodes) {
            if ((*node)->buffer != local) continue;
            const Size *offset = read_offset(*node);
            bool is_in_row = dim && !dim->rule && !teams->crew.loops &&
                             offset == size_scale(ir, dim, type_size(local->type));
            if (!is_in_row && !size_is(offset, 0)) return false;
            const Size *extent = is_in_row ? index_extent(dim) : offset;
            if (!*row) *row = extent;
            if (!size_holds(ir, *row, IS_EQUAL, extent)) return false;
        }
    }
    return true;
}

static const Size *row_bytes(Ir *ir, const Buffer *local) {
    return round_up(ir, size_scale(ir, size_product(ir, local->shape), type_size(local->type)),
                    WIDEST_ACCESS);
}

/* Puts each local in registers, in shared memory or, if that is full, in a
 * temporary. Returns how many blocks there is room for. */
static int64_t choose_homes(Teams *teams) {
    Grid *grid = teams->grid;
    Ir *ir = grid->ir;
    int64_t most_blocks = MOST_BLOCKS;
    EACH(item, teams->locals) {
        Buffer *local = *item;
        const Size *bytes = size_mul(ir, row_bytes(ir, local), teams->rows);
        if (stays_with_threads(teams, teams->parts, local, &(const Size *){NULL})) {
            local->kind = BUFFER_VARIABLE;
        } else if (size_at_most(ir, size_add(ir, grid->kernel->scratch_bytes, bytes),
                                grid->gpu->shared_bytes)) {
            local->start = reserve_shared(grid, bytes);
        } else {
            if (most_blocks > SPILLED_BLOCKS) most_blocks = SPILLED_BLOCKS;
            while (most_blocks > 1 && !size_at_most(ir, bytes, SPILLED_BYTES / most_blocks))
                most_blocks /= 4;
        }
    }
    return most_blocks;
}

/* Elements lie `scale` times as far apart as in the local itself. */
typedef struct Move {
    const Buffer *from, *to;
    const Size *scale, *start;
} Move;

static const Expr *move_read(Ir *ir, const Expr *node, void *state) {
    const Move *move = state;
    if (node->buffer != move->from) return node;
    const Size *offset = size_add(ir, size_mul(ir, read_offset(node), move->scale), move->start);
    return expr_read(ir, move->to, offset, node->inside);
}

/* Either way, neighbouring threads touch neighbouring elements. */
static void address_local(Teams *teams, const Buffer *local) {
    Grid *grid = teams->grid;
    Ir *ir = grid->ir;
    const Size *pitch = row_bytes(ir, local);
    const Size *element = size_constant(ir, type_size(local->type));
    Move move = {local, local, teams->is_across ? teams->rows : size_constant(ir, 1),
                 size_mul(ir, teams->slot, teams->is_across ? element : pitch)};
    if (!local->start) {
        const Size *bytes = size_mul(ir, pitch, teams->rows);
        const Size *shape[] = {grid->kernel->task_count, size_div(ir, bytes, element)};
        move.to = add_temporary(grid->program, buffer_title(ir->context, local), local->type,
                                list_join(ir->context, (SizeList){0}, (SizeList){shape, 2, 0}));
        move.start = size_add(ir, move.start, size_mul(ir, grid->kernel->block, bytes));
    }
    nest_rewrite(&teams->all, move_read, &move);
}

/* Once the blocks and the slots are known. */
static void address_locals(Teams *teams) {
    EACH(local, teams->locals)
        if ((*local)->kind != BUFFER_VARIABLE) address_local(teams, *local);
}

/* ---- Which rows a block takes ---- */

enum { ACCUMULATOR_BYTES = 8 };

static void place_threads(Teams *teams) {
    Grid *grid = teams->grid;
    Ir *ir = grid->ir;
    const Size *size = teams->crew.size = hide_count(grid, teams->size);
    const Size *rows = hide_count(grid, teams->rows);
    const Size *sides[] = {rows, size, rows};
    const Size *thread = grid->kernel->thread;
    teams->slot = thread;
    if (is_alone(teams)) return;
    SizeList position =
        unflatten(grid, &grid->kernel->body, thread, (SizeList){sides + teams->is_across, 2, 0});
    teams->slot = position.items[teams->is_across];
    teams->crew.member = position.items[!teams->is_across];

    Stmt *combination = &teams->combination;
    const Size *warp = size_constant(ir, WARP);
    if (teams->is_across)
        *combination = (Stmt){STMT_COMBINE, .from = teams->slot, .to = size, .pitch = rows};
    else if (size_at_most(ir, teams->size, WARP))
        *combination = (Stmt){STMT_COMBINE, .size = size};
    else
        *combination = (Stmt){STMT_COMBINE, .size = warp, .from = size_mul(ir, teams->slot, size),
                              .to = hide(grid, size_div(ir, teams->size, warp)), .pitch = warp};
}

/* Gives the stages their row. Teams past the last row do nothing, but come to every barrier. */
static void take_row(Teams *teams, Block *block, Tiles tiles, const Size *number) {
    Grid *grid = teams->grid;
    Ir *ir = grid->ir;
    const Size *count = hide_count(grid, count_points(ir, tiles.inner));
    Point row = {{tiles.inner, unflatten(grid, block, number, hide_extents_of(grid, tiles.inner))}};
    row.guards_all = true; /* another team may be writing what they would read */
    if (number->kind != SIZE_INDEX) row.exists = size_offset(ir, size_sub(ir, count, number), -1);
    if (tiles.edge)
        row.exists = both_exist(ir, row.exists, size_rename(ir, tiles.edge, row.position));
    teams->crew.group = size_rename(ir, teams->crew.group, row.position);
    StagePointers stages = nest_stages(&teams->all);
    StagePointers copies = at_point(ir, stages, row);
    for (int i = 0; i < stages.count; i++) *stages.items[i] = *copies.items[i];
}

/* A block goes through the rows of its tile, as many at a time as it has teams. With no
 * constraints there is one tile, which all blocks share. */
static void add_rows(Teams *teams, AxisList axes, bool loops) {
    Grid *grid = teams->grid;
    Ir *ir = grid->ir;
    Kernel *kernel = grid->kernel;
    const Size *rows = hide_count(grid, teams->rows);
    const Size *first = size_mul(ir, kernel->block, rows);
    const Size *step = size_mul(ir, grid->blocks, rows);
    Block *block = &kernel->body;
    Tiles tiles = {.inner = teams->all.dims};
    if (axes.count) {
        tiles = cut_tiles(grid, &teams->all, axes);
        block = add_tiles(grid, tiles.outer);
        first = size_constant(ir, 0);
        step = rows;
    } else {
        make_room_for(grid, count_points(ir, tiles.inner));
        note_points(grid, tiles.inner, teams->rows);
    }
    const Size *start = size_index(ir, "", count_points(ir, tiles.inner));
    /* Threads that wait for no others can leave the loop one by one. */
    if (is_alone(teams)) first = size_add(ir, first, teams->slot);
    if (loops) block = add_range(grid, block, start, first, step);
    if (!loops) add_to(grid, block, (Stmt){STMT_LET, .index = start, .size = first});
    take_row(teams, block, tiles,
             is_alone(teams) || size_is(rows, 1) ? start : size_add(ir, start, teams->slot));
    add_team_parts(teams, block, teams->parts);
    bool reuses_memory = false;
    EACH(local, teams->locals) reuses_memory |= (*local)->kind != BUFFER_VARIABLE;
    if (loops && reuses_memory && !is_alone(teams)) add_to(grid, block, (Stmt){STMT_BARRIER});
}

static const Size *count_tiles(Ir *ir, AxisList axes) {
    const Size *count = size_constant(ir, 1);
    EACH(axis, axes)
        count = size_mul(ir, count, size_ceil_div(ir, index_extent((*axis)->dim), (*axis)->tile));
    return count;
}

void schedule_teams(Teams *teams, bool has_chunks) {
    Grid *grid = teams->grid;
    Ir *ir = grid->ir;
    SizeList shared = teams->all.dims;
    const Size *threads = size_mul(ir, teams->size, teams->rows);
    if (!is_alone(teams)) reserve_shared(grid, size_scale(ir, threads, ACCUMULATOR_BYTES));
    AxisList axes = has_rules(shared) ? fill_tiles(ir, shared, teams->rows) : (AxisList){0};
    obey_rules(ir, axes);
    const Size *tasks = axes.count ? count_tiles(ir, axes)
                                   : size_ceil_div(ir, count_points(ir, shared), teams->rows);
    int64_t most_blocks = choose_homes(teams);
    launch_blocks(grid, tasks, most_blocks, threads);
    place_threads(teams);
    address_locals(teams);
    if (has_chunks) {
        teams->crew.group = shared.items[0];
        teams->crew.groups = hide_count(grid, index_extent(shared.items[0]));
    }
    hide_stages(grid, &teams->all, teams->near, 1, teams->crew.lanes);
    /* A loop that goes round once would still hold its invariants in dozens of registers. */
    add_rows(teams, axes, axes.count || is_alone(teams) || !size_at_most(ir, tasks, most_blocks));
}
