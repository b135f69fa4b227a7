/* Lays threads out over rows: how many share one, where its local buffers live, and which rows a
 * block takes. All that depends on sizes and strides alone, and so do the bits of a sum.
 *
 *     softmax of f32[n, 512]:   32 threads for each row, 4 rows in a block, and each thread keeps
 *                               4 vectors of 4 elements in registers */
#include "backend/gpu/thread_group.h"

enum {
    POINTS_PER_THREAD = 16,
    MOST_COPIES = 8,
    FEW_ROWS = 2, /* that a kernel reads or writes, of which a thread can hold twice the points */
    SHORT_COPIES = 2,           /* for rows that a warp holds with those */
    LARGEST_THREAD_GROUP = 512, /* leaves each thread 128 registers */
    SMALL_BLOCK = 128,          /* fewer rows wait for each other at a barrier */
    FREE_COPIES = 4,            /* for rows of any length */
    CODES_IN_A_WORD = 8,        /* of packed weights, which one thread is to take whole */
    SHORT_COLUMN = 32,
    MANY_ROWS = 1 << 18,
    ENOUGH_BLOCKS = 512, /* for a large device */
    CHUNKED_BLOCKS = 4096,
    ROUNDS_IN_A_CHUNK = 2 /* at least */
};

/* ---- The size of a thread group ---- */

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

/* How many rows a block takes. With locals a general plan fixes that, to know that they fit. */
static const Size *rows_or_usual(const ThreadGroups *groups, const Size *rows, int usual) {
    Ir *ir = groups->grid->ir;
    if (!ir->is_general || !groups->locals.count || size_is_constant(rows)) return rows;
    return clamp(ir, size_constant(ir, usual), WARP, block_threads(groups->grid->gpu));
}

/* Few rows are spread over more blocks. */
static void lay_out_alone(ThreadGroups *groups) {
    Ir *ir = groups->grid->ir;
    const Size *rows =
        size_div(ir, count_points(ir, groups->all.dims), size_constant(ir, ENOUGH_BLOCKS));
    groups->size = size_constant(ir, 1);
    rows = clamp(ir, round_up(ir, rows, WARP), WARP, block_threads(groups->grid->gpu));
    groups->rows = rows_or_usual(groups, rows, 2 * WARP);
}

/* With nothing for a thread group to share, each thread follows the loops of a row. */
static void lay_out_loops(ThreadGroups *groups) {
    Ir *ir = groups->grid->ir;
    lay_out_alone(groups);
    SizeList within = list_join(ir->context, groups->near, (SizeList){0}); /* the sweeps' lanes */
    EACH(part, groups->parts) {
        if (part->kind != PART_LOOP) continue;
        int lanes = widest_lanes(ir, part->nest.inner, part->nest.dims.items[0], 1);
        if (lanes > groups->thread_set.lanes) groups->thread_set.lanes = lanes;
        PUSH(ir->context, groups->near, part->nest.dims.items[0]);
    }
    EACH(lane, within)
        groups->thread_set.lanes =
            lanes_dividing(ir, index_extent(*lane), groups->thread_set.lanes);
}

static void lay_out_across(ThreadGroups *groups, const Size *points) {
    Ir *ir = groups->grid->ir;
    groups->near = list_slice(groups->all.dims, groups->all.dims.count - 1, 1);
    const Size *rows = count_points(ir, groups->all.dims);
    int threads = block_threads(groups->grid->gpu);
    bool is_short = proved_at_most(ir, points, SHORT_COLUMN);
    groups->thread_set.copies =
        affordable_copies(ir, nest_stages(&groups->all), 1, is_short ? SHORT_COPIES : MOST_COPIES);
    if (is_short || threads == WARP || likely_at_least(ir, rows, MANY_ROWS)) {
        lay_out_alone(groups);
        return;
    }
    groups->rows = rows_or_usual(groups, size_min(ir, rows, size_constant(ir, WARP)), WARP);
    groups->size = size_div(ir, size_constant(ir, threads), groups->rows);
}

/* The least power of two that is not below the size, or else `most`. */
static const Size *power_of_two_above(Ir *ir, const Size *size, int most) {
    const Size *power = size_constant(ir, 1);
    const Size *one = power;
    for (int bit = 1; bit < most; bit *= 2) {
        const Size *above = size_div(ir, size_offset(ir, size, -1), size_constant(ir, bit));
        power = size_add(ir, power, size_scale(ir, size_min(ir, above, one), bit));
    }
    return power;
}

static void choose_lanes(ThreadGroups *groups, PartList sweeps) {
    Ir *ir = groups->grid->ir;
    int lanes = WIDEST_ACCESS + 1;
    EACH(sweep, sweeps) {
        const Size *lane = sweep->nest.dims.items[sweep->nest.dims.count - 1];
        int own = widest_lanes(ir, nest_innermost(&sweep->nest), lane, 1);
        if (own > 1 && own < lanes) lanes = own;
    }
    if (groups->all.product && !expr_uses(nest_factor(&groups->all, 1), groups->near.items[0]))
        lanes = CODES_IN_A_WORD;
    lanes = affordable_copies(ir, nest_stages(&groups->all), 1, lanes > WIDEST_ACCESS ? 1 : lanes);
    groups->has_rest = !groups->all.dims.count && groups->parts.count == 1 && sweeps.count == 1 &&
                       !groups->parts.items[0].body.count && sweeps.items[0].nest.dims.count == 1 &&
                       likely_at_least(ir, index_extent(groups->near.items[0]), WIDEST_ACCESS);
    EACH(lane, groups->near) {
        if ((*lane)->rule) lanes = 1;
        if (!groups->has_rest) lanes = lanes_dividing(ir, index_extent(*lane), lanes);
    }
    groups->thread_set.lanes = lanes;
}

/* On CUDA, a row of 1024 then needs one warp and no barrier. Other devices have fewer registers. */
static int most_copies(const ThreadGroups *groups) {
    Ir *ir = groups->grid->ir;
    int rows = 0;
    ExprList nodes = nest_nodes(&groups->all);
    const Buffer *seen[FEW_ROWS + 1] = {0};
    EACH(node, nodes) {
        const Buffer *buffer = (*node)->buffer;
        bool is_new = buffer && buffer->kind < BUFFER_LOCAL && rows <= FEW_ROWS &&
                      list_without(ir->context, (*node)->indices, groups->all.dims).count;
        for (int i = 0; i < rows; i++) is_new &= seen[i] != buffer;
        if (is_new) seen[rows++] = buffer;
    }
    bool has_room =
        groups->grid->gpu->dialect == OW_CUDA && rows <= FEW_ROWS && groups->parts.count > 1;
    int copies = (has_room ? 2 : 1) * POINTS_PER_THREAD / groups->thread_set.lanes;
    copies = copies < SHORT_COPIES ? SHORT_COPIES : copies < MOST_COPIES ? copies : MOST_COPIES;
    return affordable_copies(ir, nest_stages(&groups->all), groups->thread_set.lanes, copies);
}

/* A thread group takes its whole row in one round if it can, as the row then stays in registers. */
static void lay_out_along(ThreadGroups *groups, PartList sweeps, const Size *points) {
    Ir *ir = groups->grid->ir;
    const Gpu *gpu = groups->grid->gpu;
    ThreadSet *thread_set = &groups->thread_set;
    choose_lanes(groups, sweeps);
    const Size *vectors = size_ceil_div(ir, points, size_constant(ir, thread_set->lanes));
    thread_set->copies = most_copies(groups);
    int few = thread_set->copies < SHORT_COPIES ? thread_set->copies : SHORT_COPIES;
    int threads = block_threads(gpu);
    int largest = gpu->most_threads >= LARGEST_THREAD_GROUP && groups->parts.count > 1
                      ? LARGEST_THREAD_GROUP
                      : threads;
    groups->grid->kernel->most_threads = largest;
    int64_t one_round = (int64_t)largest * thread_set->copies;
    thread_set->loops = !proved_at_most(ir, vectors, one_round);
    if (thread_set->loops && proved_at_least(ir, vectors, one_round)) {
        groups->size = size_constant(ir, largest);
    } else if (thread_set->loops) { /* the length is free, and the group grows with it */
        if (thread_set->copies > FREE_COPIES) thread_set->copies = FREE_COPIES;
        const Size *wanted = size_ceil_div(ir, vectors, size_constant(ir, thread_set->copies));
        groups->size = size_count_alias(ir, power_of_two_above(ir, wanted, largest));
    } else if (proved_at_most(ir, vectors, (int64_t)few * WARP)) {
        thread_set->copies = few;
        groups->size =
            power_of_two_above(ir, size_ceil_div(ir, vectors, size_constant(ir, few)), WARP);
    } else {
        groups->size =
            round_up(ir, size_ceil_div(ir, vectors, size_constant(ir, thread_set->copies)), WARP);
        if (thread_set->copies > 2 &&
            proved_holds(ir, vectors, IS_AT_MOST,
                         size_scale(ir, groups->size, thread_set->copies * 3 / 4)))
            thread_set->copies = thread_set->copies * 3 / 4;
    }
    const Size *block = size_constant(ir, threads < SMALL_BLOCK ? threads : SMALL_BLOCK);
    groups->rows = size_max(ir, size_div(ir, block, groups->size), size_constant(ir, 1));
}

/* In a product with few rows, it is the right factor that must be read in order. */
static bool threads_run_across(const ThreadGroups *groups, PartList sweeps) {
    Nest nest = groups->all;
    SizeList others = groups->near;
    if (nest.product) {
        nest.inner = (StagePointers){0};
        push_store(nest.ir, &nest.inner, groups->all.inner.items[0]->target,
                   nest_factor(&groups->all, 1));
        others = sweeps.items[0].nest.dims;
    }
    return nest.dims.count && runs_across(&nest, nest.dims.items[nest.dims.count - 1], others,
                                          size_constant(nest.ir, 1), 0);
}

void lay_out_thread_groups(ThreadGroups *groups) {
    Ir *ir = groups->grid->ir;
    PartList sweeps = {0};
    find_sweeps(ir->context, groups->parts, &sweeps);
    EACH(sweep, sweeps)
        PUSH(ir->context, groups->near, sweep->nest.dims.items[sweep->nest.dims.count - 1]);
    groups->thread_set = single_thread(ir);
    /* Rows leave a voting loop one by one, and so could not all come to a barrier in it. */
    bool is_alone = !sweeps.count || groups->grid->kernel->has_votes;
    groups->is_across = is_alone || threads_run_across(groups, sweeps);
    if (is_alone)
        lay_out_loops(groups);
    else if (groups->is_across)
        lay_out_across(groups, most_points(ir, sweeps));
    else
        lay_out_along(groups, sweeps, most_points(ir, sweeps));
}

const Size *chunks_for(const ThreadGroups *groups) {
    Ir *ir = groups->grid->ir;
    SizeList reduced = groups->parts.items[0].nest.dims;
    const Size *blocks = size_ceil_div(ir, count_points(ir, groups->all.dims), groups->rows);
    if (!groups->thread_set.loops || has_rules(reduced) || has_rules(groups->all.dims) ||
        likely_at_least(ir, blocks, CHUNKED_BLOCKS / 4))
        return NULL;
    int64_t points =
        (int64_t)groups->thread_set.copies * groups->thread_set.lanes * ROUNDS_IN_A_CHUNK;
    return count_chunks(
        ir, size_div(ir, count_points(ir, reduced), size_scale(ir, groups->size, points)),
        size_div(ir, size_constant(ir, CHUNKED_BLOCKS), blocks));
}

/* ---- Where local buffers live ---- */

enum { SPILLED_BLOCKS = 1024, SPILLED_BYTES = 256 << 20 };

/* Whether each element is only ever touched by one thread, at a point that is known in advance: a
 * single one by all threads alike, or a row by sweeps that distribute it alike. `row` is that row's
 * extent, once it is known. */
static bool stays_with_threads(const ThreadGroups *groups, PartList parts, const Buffer *local,
                               const Size **row) {
    Ir *ir = groups->grid->ir;
    EACH(part, parts) {
        if (!stays_with_threads(groups, part->body, local, row)) return false;
        ExprList nodes = part->kind == PART_SWEEP ? nest_nodes(&part->nest) : (ExprList){0};
        const Size *dim =
            part->nest.dims.count == 1 && !part->is_across ? part->nest.dims.items[0] : NULL;
        EACH(node, nodes) {
            if ((*node)->buffer != local) continue;
            const Size *offset = read_offset(*node);
            bool is_in_row = dim && !dim->rule && !groups->thread_set.loops &&
                             offset == size_scale(ir, dim, type_size(local->type));
            if (!is_in_row && !size_is(offset, 0)) return false;
            const Size *extent = is_in_row ? index_extent(dim) : offset;
            if (!*row) *row = extent;
            if (!guard_holds(ir, *row, IS_EQUAL, extent)) return false;
        }
    }
    return true;
}

static const Size *row_bytes(Ir *ir, const Buffer *local) {
    return round_up(ir, size_scale(ir, size_product(ir, local->shape), type_size(local->type)),
                    WIDEST_ACCESS);
}

/* Puts each local in registers, in shared memory or, unless it is sure to fit there, in a
 * temporary. Each block has its own part of that, so there are then few blocks. */
static void choose_homes(ThreadGroups *groups) {
    Grid *grid = groups->grid;
    Ir *ir = grid->ir;
    EACH(item, groups->locals) {
        Buffer *local = *item;
        const Size *bytes = size_mul(ir, row_bytes(ir, local), groups->rows);
        if (stays_with_threads(groups, groups->parts, local, &(const Size *){NULL})) {
            local->kind = BUFFER_VARIABLE;
        } else if (proved_at_most(ir, size_add(ir, grid->kernel->scratch_bytes, bytes),
                                  grid->gpu->shared_bytes)) {
            local->start = reserve_shared(grid, bytes);
        } else {
            const Size *room = size_div(ir, size_constant(ir, SPILLED_BYTES), bytes);
            grid->most_blocks = size_min(ir, grid->most_blocks, clamp(ir, room, 1, SPILLED_BLOCKS));
        }
    }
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
static void address_local(ThreadGroups *groups, const Buffer *local) {
    Grid *grid = groups->grid;
    Ir *ir = grid->ir;
    const Size *pitch = row_bytes(ir, local);
    const Size *element = size_constant(ir, type_size(local->type));
    Move move = {local, local, groups->is_across ? groups->rows : size_constant(ir, 1),
                 size_mul(ir, groups->slot, groups->is_across ? element : pitch)};
    if (!local->start) {
        const Size *bytes = size_mul(ir, pitch, groups->rows);
        const Size *shape[] = {grid->kernel->task_count, size_div(ir, bytes, element)};
        move.to = add_temporary(grid->program, buffer_title(ir->context, local), local->type,
                                list_join(ir->context, (SizeList){0}, (SizeList){shape, 2, 0}));
        grid->program->buffers.items[move.to->slot]->phase = grid->kernel->phase;
        move.start = size_add(ir, move.start, size_mul(ir, grid->kernel->block, bytes));
    }
    nest_rewrite(&groups->all, move_read, &move);
}

/* Once the blocks and the slots are known. */
static void address_locals(ThreadGroups *groups) {
    EACH(local, groups->locals)
        if ((*local)->kind != BUFFER_VARIABLE) address_local(groups, *local);
}

/* ---- Which rows a block takes ---- */

enum { ACCUMULATOR_BYTES = 8 };

static void place_threads(ThreadGroups *groups) {
    Grid *grid = groups->grid;
    Ir *ir = grid->ir;
    const Size *size = groups->thread_set.size = count_parameter(grid, groups->size);
    const Size *rows = count_parameter(grid, groups->rows);
    const Size *sides[] = {rows, size, rows};
    const Size *thread = grid->kernel->thread;
    groups->slot = thread;
    if (is_alone(groups)) return;
    SizeList position =
        unflatten(grid, &grid->kernel->body, thread, (SizeList){sides + groups->is_across, 2, 0});
    groups->slot = position.items[groups->is_across];
    groups->thread_set.member = position.items[!groups->is_across];

    Stmt *combination = &groups->combination;
    const Size *warp = size_constant(ir, WARP);
    if (groups->is_across)
        *combination = (Stmt){STMT_COMBINE, .from = groups->slot, .to = size, .pitch = rows};
    else if (proved_at_most(ir, groups->size, WARP))
        *combination = (Stmt){STMT_COMBINE, .size = size};
    else
        *combination =
            (Stmt){STMT_COMBINE,
                   .size = proved_at_least(ir, groups->size, WARP)
                               ? warp
                               : as_parameter(grid, size_min(ir, groups->size, warp)),
                   .from = size_mul(ir, groups->slot, size),
                   .to = as_parameter(grid, size_ceil_div(ir, groups->size, warp)), .pitch = warp};
}

/* Gives the stages their row. Groups past the last row do nothing, but come to every barrier. */
static void take_row(ThreadGroups *groups, Block *block, Tiles tiles, const Size *number) {
    Grid *grid = groups->grid;
    Ir *ir = grid->ir;
    const Size *count = count_parameter(grid, count_points(ir, tiles.inner));
    Point row = {
        {tiles.inner, unflatten(grid, block, number, extent_parameters(grid, tiles.inner))}};
    row.guards_all = true; /* another group may be writing what they would read */
    if (number->kind != SIZE_INDEX) row.exists = size_offset(ir, size_sub(ir, count, number), -1);
    if (tiles.edge)
        row.exists = both_exist(ir, row.exists, size_rename(ir, tiles.edge, row.position));
    groups->thread_set.group = size_rename(ir, groups->thread_set.group, row.position);
    StagePointers stages = nest_stages(&groups->all);
    StagePointers copies = at_point(ir, stages, row);
    for (int i = 0; i < stages.count; i++) *stages.items[i] = *copies.items[i];
}

/* A block goes through the rows of its tile, as many at a time as it has groups. With no
 * constraints there is one tile, which all blocks share. */
static void add_rows(ThreadGroups *groups, AxisList axes, bool loops) {
    Grid *grid = groups->grid;
    Ir *ir = grid->ir;
    Kernel *kernel = grid->kernel;
    const Size *rows = count_parameter(grid, groups->rows);
    const Size *first = size_mul(ir, kernel->block, rows);
    const Size *step = size_mul(ir, grid->blocks, rows);
    Block *block = &kernel->body;
    Tiles tiles = {.inner = groups->all.dims};
    if (axes.count) {
        tiles = cut_tiles(grid, &groups->all, axes);
        block = add_tiles(grid, tiles.outer);
        first = size_constant(ir, 0);
        step = rows;
    } else {
        make_room_for(grid, count_points(ir, tiles.inner));
        note_points(grid, tiles.inner, groups->rows);
    }
    const Size *start = size_index(ir, "", count_points(ir, tiles.inner));
    /* Threads that wait for no others can leave the loop one by one. */
    if (is_alone(groups)) first = size_add(ir, first, groups->slot);
    if (loops) block = add_range(grid, block, start, first, step);
    if (!loops) add_to(grid, block, (Stmt){STMT_LET, .index = start, .size = first});
    take_row(groups, block, tiles,
             is_alone(groups) || size_is(rows, 1) ? start : size_add(ir, start, groups->slot));
    add_group_parts(groups, block, groups->parts);
    bool reuses_memory = false;
    EACH(local, groups->locals) reuses_memory |= (*local)->kind != BUFFER_VARIABLE;
    if (loops && reuses_memory && !is_alone(groups)) add_to(grid, block, (Stmt){STMT_BARRIER});
}

static const Size *count_tiles(Ir *ir, AxisList axes) {
    const Size *count = size_constant(ir, 1);
    EACH(axis, axes)
        count = size_mul(ir, count, size_ceil_div(ir, index_extent((*axis)->dim), (*axis)->tile));
    return count;
}

/* A loop that goes round once would still hold its invariants in dozens of registers. So the
 * device's limit is worth a guard, unlike the low one of a temporary. */
static bool has_block_for_each(const Grid *grid, const Size *tasks) {
    return size_is(grid->most_blocks, MOST_BLOCKS)
               ? guard_at_most(grid->ir, tasks, MOST_BLOCKS)
               : proved_holds(grid->ir, tasks, IS_AT_MOST, grid->most_blocks);
}

void schedule_thread_groups(ThreadGroups *groups, bool has_chunks) {
    Grid *grid = groups->grid;
    Ir *ir = grid->ir;
    SizeList shared = groups->all.dims;
    const Size *threads = size_mul(ir, groups->size, groups->rows);
    Schedule *schedule = &grid->kernel->schedule;
    schedule->layout = groups->is_across ? LAYOUT_COLUMNS : LAYOUT_ROWS;
    add_phrase(ir->context, &schedule->choices, "thread groups of %d", (int)groups->size->hint);
    note_thread_tile(grid, groups->thread_set.copies, groups->thread_set.lanes);
    if (!is_alone(groups)) reserve_shared(grid, size_scale(ir, threads, ACCUMULATOR_BYTES));
    AxisList axes = has_rules(shared) ? fill_tiles(ir, shared, groups->rows) : (AxisList){0};
    obey_rules(ir, axes);
    const Size *tasks = axes.count ? count_tiles(ir, axes)
                                   : size_ceil_div(ir, count_points(ir, shared), groups->rows);
    choose_homes(groups);
    launch_blocks(grid, tasks, threads);
    place_threads(groups);
    address_locals(groups);
    if (has_chunks) {
        groups->thread_set.group = shared.items[0];
        groups->thread_set.groups = count_parameter(grid, index_extent(shared.items[0]));
    }
    parameterize_stages(grid, &groups->all, groups->near, 1, groups->thread_set.lanes);
    add_rows(groups, axes, axes.count || is_alone(groups) || !has_block_for_each(grid, tasks));
}
