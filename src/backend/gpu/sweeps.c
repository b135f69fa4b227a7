/* A thread group's way through the sweeps and loops of one row. */
#include "backend/gpu/thread_group.h"

static AccessList shared_accesses(Ir *ir, StagePointers stages) {
    AccessList all = {0};
    AccessList shared = {0};
    EACH(stage, stages) add_accesses(ir, *stage, &all);
    EACH(access, all)
        if (access->place->buffer->kind != BUFFER_VARIABLE) PUSH(ir->context, shared, *access);
    return shared;
}

/* A barrier, if the stages could otherwise meet another thread's earlier accesses. */
static void settle_before(ThreadGroups *groups, Block *block, StagePointers stages) {
    if (is_alone(groups) ||
        !find_conflict(groups->unsettled, shared_accesses(groups->grid->ir, stages)))
        return;
    add_to(groups->grid, block, (Stmt){STMT_BARRIER});
    groups->unsettled = (AccessList){0};
}

/* Every member computes a level that has no dimensions, and the first one stores to memory. */
static void add_single(ThreadGroups *groups, Block *block, ThreadSet thread_set,
                       StagePointers stages) {
    Grid *grid = groups->grid;
    Ir *ir = grid->ir;
    const Expr *is_first = expr_apply(ir, OP_EQUAL, expr_size(ir, OW_I64, thread_set.member),
                                      expr_constant(ir, OW_I64, 0));
    bool reads_own_store = false;
    EACH(item, stages) {
        Stage *stage = *item;
        if (stage_buffer(stage)->kind == BUFFER_VARIABLE || size_is(thread_set.size, 1)) continue;
        stage->condition =
            stage->condition ? expr_apply(ir, OP_AND, is_first, stage->condition) : is_first;
        reads_own_store |= stages_read(ir, stages, without_picks(stage->target));
    }
    Stmt *added = add_point(grid, block, stages);
    if (reads_own_store) add_to(grid, &added->body, (Stmt){STMT_BARRIER});
}

/* Opens loops over the tiles that constraints ask for, and returns what is within one. */
static Tiles open_tiles(ThreadGroups *groups, Block **block, Nest *nest, SizeList dims,
                        ThreadSet *thread_set) {
    Grid *grid = groups->grid;
    Ir *ir = grid->ir;
    const Size *points =
        size_scale(ir, thread_set->size, (int64_t)thread_set->copies * thread_set->lanes);
    if (!has_rules(dims)) {
        note_points(grid, dims, points);
        return (Tiles){.inner = dims};
    }
    AxisList axes = fill_tiles(ir, dims, points);
    obey_rules(ir, axes);
    Tiles tiles = cut_tiles(grid, nest, axes);
    *block = add_serial(grid, *block, tiles.outer);
    thread_set->loops = true;
    thread_set->lanes = 1;
    return tiles;
}

static void add_level(ThreadGroups *groups, Block *block, ThreadSet thread_set, Nest level) {
    Tiles tiles = open_tiles(groups, &block, &level, level.dims, &thread_set);
    if (!tiles.inner.count) thread_set.copies = thread_set.lanes = 1;
    distribute_stages(groups->grid, block, tiles.inner, thread_set, nest_stages(&level), tiles.edge,
                      groups->has_rest);
}

/* For one point of the nest's kept dimensions. */
static void add_reduction(ThreadGroups *groups, Block *block, ThreadSet thread_set,
                          const Nest *nest) {
    Grid *grid = groups->grid;
    Block *inside = block;
    bool is_short = !thread_set.loops && !has_rules(nest_reduced(nest));
    EACH(stage, nest->inner)
        if (stage_accumulates(*stage))
            inside = &add_to(grid, inside,
                             (Stmt){STMT_REDUCE, .place = (*stage)->target, .is_short = is_short})
                          ->body;
    add_level(groups, inside, thread_set, (Nest){grid->ir, nest_reduced(nest), 0, nest->inner});
    EACH(stage, nest->inner) {
        if (!stage_accumulates(*stage) || size_is(thread_set.size, 1)) continue;
        add_to(grid, block, groups->combination)->place = (*stage)->target;
    }
    add_single(groups, block, thread_set, nest->outer);
}

/* Each member takes results of its own, and reduces alone. */
static void add_lone_reductions(ThreadGroups *groups, Block *block, Nest *nest) {
    Ir *ir = groups->grid->ir;
    ThreadSet thread_set = groups->thread_set;
    thread_set.copies = thread_set.lanes = 1;
    thread_set.loops = true;
    Tiles tiles = open_tiles(groups, &block, nest, nest_kept(nest), &thread_set);
    ThreadTile thread_tile = distribute(groups->grid, block, tiles.inner, thread_set, tiles.edge);
    Nest own = *nest;
    own.inner = at_point(ir, nest->inner, thread_tile.points.items[0]);
    own.outer = at_point(ir, nest->outer, thread_tile.points.items[0]);
    add_reduction(groups, thread_tile.block, single_thread(ir), &own);
}

static void add_group_sweep(ThreadGroups *groups, Block *block, const Part *part) {
    Ir *ir = groups->grid->ir;
    Nest nest = part->nest;
    StagePointers stages = nest_stages(&nest);
    settle_before(groups, block, stages);
    AccessList accesses = shared_accesses(ir, stages);
    EACH(access, accesses) PUSH(ir->context, groups->unsettled, *access);
    if (!nest.inner.count && !nest.dims.count)
        add_single(groups, block, groups->thread_set, nest.outer);
    else if (!nest.inner.count)
        add_level(groups, block, groups->thread_set, nest);
    else if (part->is_across)
        add_lone_reductions(groups, block, &nest);
    else
        add_reduction(groups, add_serial(groups->grid, block, nest_kept(&nest)), groups->thread_set,
                      &nest);
}

static const Size *add_scan(ThreadGroups *groups, Block *block, const Part *loop);

/* A thread has its row to itself. The row's points vote by setting a variable. */
static void add_voting_sweep(ThreadGroups *groups, Block *block, const Part *part) {
    Grid *grid = groups->grid;
    Ir *ir = grid->ir;
    Stage *vote = vote_in(part);
    Buffer *ballot =
        duplicate(ir->context, &(Buffer){BUFFER_VARIABLE, "votes", OW_BOOL}, sizeof *ballot);
    *vote = (Stage){.target = expr_read(ir, ballot, size_constant(ir, 0), NULL),
                    .value = expr_constant(ir, OW_BOOL, 1),
                    .condition = vote->condition};
    StagePointers clearing = {0};
    push_store(ir, &clearing, vote->target, expr_constant(ir, OW_BOOL, 0));
    const Expr *variable = add_point(grid, block, clearing)->body.items[0]->place;
    add_group_sweep(groups, block, part);
    add_to(grid, block, (Stmt){STMT_VOTE, .condition = variable});
}

/* What one iteration leaves unsettled must not meet the next one. */
static void add_group_loop(ThreadGroups *groups, Block *block, const Part *loop) {
    StagePointers stages = nest_stages(&loop->nest);
    settle_before(groups, block, stages);
    const Size *done = add_scan(groups, block, loop);
    Block *body = add_range(groups->grid, block, loop->nest.dims.items[0], done,
                            size_constant(groups->grid->ir, 1));
    Stmt *range = block->items[block->count - 1];
    EACH(part, loop->body) {
        if (vote_in(part)) {
            range->is_endless = stage_vote(vote_in(part)) >= VOTE_WHILE;
            add_voting_sweep(groups, body, part);
        } else {
            add_group_parts(groups, body, ONE(PartList, part));
        }
    }
    settle_before(groups, body, stages);
}

void add_group_parts(ThreadGroups *groups, Block *block, PartList parts) {
    EACH(part, parts)
        (part->kind == PART_LOOP ? add_group_loop : add_group_sweep)(groups, block, part);
}

/* ---- Scans ---- */

/* A loop that a thread runs alone, and whose iterations pass values only in variables. Several
 * iterations become one statement, so that their loads overlap and neighbours are joined. */

enum { STEPS_AT_ONCE = 8, LEAST_STEPS = 32 };

static bool is_apart(Ir *ir, const Part *loop, const Stage *store) {
    const Expr *place = store->target;
    const Size *step =
        place->kind == EXPR_READ ? stride_of(ir, place, loop->nest.dims.items[0]) : NULL;
    int stores = 0;
    EACH(other, loop->nest.inner)
        stores += stage_stores(*other) && stage_buffer(*other) == place->buffer;
    return step && !size_is(step, 0) && stores == 1 && !stages_read(ir, loop->nest.inner, place);
}

static bool is_scan(const ThreadGroups *groups, const Part *loop) {
    Ir *ir = groups->grid->ir;
    EACH(part, loop->body)
        if (part->kind == PART_LOOP || part->nest.dims.count || part->nest.inner.count ||
            vote_in(part))
            return false;
    EACH(stage, loop->nest.inner)
        if (stage_stores(*stage) && stage_buffer(*stage)->kind != BUFFER_VARIABLE &&
            !is_apart(ir, loop, *stage))
            return false;
    return is_alone(groups) &&
           likely_at_least(ir, index_extent(loop->nest.dims.items[0]), LEAST_STEPS);
}

static const Expr *forward_variable(Ir *ir, const Expr *node, void *latest) {
    (void)ir;
    EACH(stage, *(StagePointers *)latest)
        if (node->buffer == (*stage)->target->buffer) return (*stage)->value;
    return node;
}

/* `latest` has the last store to each variable, in terms of the values before the statement. */
static void sort_level(Ir *ir, StagePointers level, StagePointers *latest, StagePointers *others) {
    EACH(item, level) {
        Stage *stage = *item;
        if (stage->condition && stage_buffer(stage)->kind == BUFFER_VARIABLE) {
            stage->value = expr_select(ir, stage->condition, stage->value, stage->target);
            stage->condition = NULL;
        }
        stage_rewrite(ir, stage, forward_variable, latest);
    }
    EACH(stage, level) {
        bool is_new = true;
        EACH(earlier, *latest) {
            if ((*earlier)->target != (*stage)->target) continue;
            *earlier = *stage;
            is_new = false;
        }
        StagePointers *list = stage_buffer(*stage)->kind == BUFFER_VARIABLE ? latest : others;
        if (is_new) PUSH(ir->context, *list, *stage);
    }
}

/* Adds the first iterations of a loop several at a time, if it can. Returns how many. */
static const Size *add_scan(ThreadGroups *groups, Block *block, const Part *loop) {
    Grid *grid = groups->grid;
    Ir *ir = grid->ir;
    const Size *zero = size_constant(ir, 0);
    if (!is_scan(groups, loop)) return zero;
    int steps = affordable_copies(ir, loop->nest.inner, 1, STEPS_AT_ONCE);
    const Size *rounds =
        size_div(ir, index_extent(loop->nest.dims.items[0]), size_constant(ir, steps));
    const Size *round = size_index(ir, "", rounds);
    StagePointers latest = {0};
    StagePointers stages = {0};
    for (int step = 0; step < steps; step++) {
        const Size *index = size_offset(ir, size_scale(ir, round, steps), step);
        Point point = {{loop->nest.dims, ONE(SizeList, &index)}};
        EACH(part, loop->body)
            sort_level(ir, at_point(ir, part->nest.outer, point), &latest, &stages);
    }
    EACH(stage, latest) PUSH(ir->context, stages, *stage);
    add_point(grid, add_serial(grid, block, ONE(SizeList, &round)), stages);
    return size_scale(ir, count_parameter(grid, rounds), steps);
}
