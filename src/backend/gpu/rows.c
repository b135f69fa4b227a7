/* The loops around a team's sweeps: which rows a block takes, and which thread is in which team. */
#include "backend/gpu/thread_group.h"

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
