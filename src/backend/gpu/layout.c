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
