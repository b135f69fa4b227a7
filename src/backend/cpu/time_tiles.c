/* Tiling in time, so that a stencil's rows go through many iterations while they are in the cache.
 *
 * The rows are cut into strips, and the iterations into blocks. One launch takes each strip through
 * a block, less its growing margins: a trapezoid. The next launch fills the seams between those.
 * Within a trapezoid, a window of a few rows leans back through all the iterations, and then slides
 * on:
 *
 *     t = 2     s s 1 2 2 s s s s 1 2 2 s s
 *     t = 1     s 0 1 1 2 2 s s 0 1 1 2 2 s         the window's number, or a seam
 *     t = 0     0 0 1 1 2 2 2 0 0 1 1 2 2 2
 *
 * Every point is computed once, in place, from the same values as in written order. */
#include "backend/cpu/skewed.h"

enum {
    FEWEST_ITERATIONS = 4,
    MOST_ITERATIONS = 128,
    MOST_STRIPS = 64,
    LONG_ROW_BYTES = 2048,
    MOST_COST_TO_UNROLL = 40
};

typedef struct Tiler {
    Ir *ir;
    Builder *builder;
    const TimeTiles *tiles;
    const Size *iterations, *strips, *window; /* in a block, in all, and its rows */
    const Size *rows;                         /* that the strips share */

    /* In the kernel. */
    const Size *is_seam; /* 0 or 1 */
    Interval strip;
    const Size *slide, *step, *time, *turn;
} Tiler;

Block *add_launches(Builder *builder, const Size *launch, SizeList batch, const Size *task) {
    Ir *ir = builder->ir;
    Kernel *kernel = builder->kernel;
    Group *group = duplicate(ir->context, kernel->group, sizeof *group);
    group->loops = list_join(ir->context, group->loops, ONE(SizeList, &launch));
    kernel->group = group;
    kernel->operations = size_div(ir, kernel->operations, index_extent(launch));
    kernel->traffic = size_div(ir, kernel->traffic, index_extent(launch));
    Block *block = add_tasks(builder, list_join(ir->context, batch, ONE(SizeList, &task)));
    add_stmt(builder, block, (Stmt){STMT_LET, .index = launch, .size = size_alias(ir, launch)});
    return block;
}

const Size *add_let(Builder *builder, Block *block, const Size *value, const Size *bound) {
    const Size *index = size_index(builder->ir, "", bound);
    return add_stmt(builder, block, (Stmt){STMT_LET, .index = index, .size = value})->index;
}

static const Size *clamped(Ir *ir, const Size *size, int64_t least, int64_t most) {
    return size_max(ir, size_min(ir, size, size_constant(ir, most)), size_constant(ir, least));
}

static const Size *divided(Ir *ir, const Size *size, int64_t divisor) {
    return size_div(ir, size, size_constant(ir, divisor));
}

/* The rows that a window leans over stay in the second cache, and its own in the first. */
static void choose_tiles(Tiler *tiler, const Size *bytes) {
    Ir *ir = tiler->ir;
    const TimeTiles *tiles = tiler->tiles;
    const Target *target = tiler->builder->target;
    const Size *row_bytes = size_ceil_div(ir, bytes, tiles->rows), *all = index_extent(tiles->time);
    int64_t slopes = tiles->slopes.ends[0] + tiles->slopes.ends[1];
    const Size *cached = size_div(ir, size_constant(ir, target->second_cache_bytes), row_bytes);
    const Size *room = size_sub(ir, divided(ir, tiles->rows, FEWEST_STRIPS),
                                strip_rows(ir, tiles, size_constant(ir, 0)));
    const Size *most =
        size_min(ir, clamped(ir, divided(ir, cached, slopes), FEWEST_ITERATIONS, MOST_ITERATIONS),
                 clamped(ir, divided(ir, room, slopes), 1, MOST_ITERATIONS));
    tiler->iterations = size_ceil_div(ir, all, size_ceil_div(ir, all, most));
    const Size *least = strip_rows(ir, tiles, tiler->iterations);
    const Size *eighths =
        size_div(ir, tiles->rows, size_scale(ir, least, (int64_t)3 * FEWEST_STRIPS));
    tiler->strips =
        size_scale(ir, clamped(ir, eighths, 1, MOST_STRIPS / FEWEST_STRIPS), FEWEST_STRIPS);
    tiler->rows = size_max(ir, tiles->rows, size_mul(ir, tiler->strips, least));
    tiler->window =
        size_max(ir, size_div(ir, size_constant(ir, task_bytes(tiler->builder)), row_bytes),
                 size_constant(ir, 1));
    note_tile(ir->context, tiler->builder->kernel, tiles->time, tiler->iterations);
    note_tile(ir->context, tiler->builder->kernel, size_index(ir, "rows", tiles->rows),
              size_ceil_div(ir, tiler->rows, tiler->strips));
}

/* The rows of a map in the present window and iteration. A seam is one window. */
static Interval rows_of(const Tiler *tiler, const TimedMap *map) {
    Ir *ir = tiler->ir;
    const Size *margins[2];
    for (int end = 0; end < 2; end++)
        margins[end] = size_offset(ir, size_scale(ir, tiler->step, tiler->tiles->slopes.ends[end]),
                                   map->margins.ends[end]);
    Interval own = {size_add(ir, tiler->strip.from, margins[0]),
                    size_sub(ir, tiler->strip.to, margins[1])};
    Interval seam = {size_sub(ir, tiler->strip.from, margins[1]), own.from};
    own = intersect(ir, own,
                    interval_moved(ir, nth_interval(ir, tiler->slide, tiler->window), seam.from));
    own.from =
        size_add(ir, own.from, size_mul(ir, tiler->is_seam, size_sub(ir, seam.from, own.from)));
    own.to = size_add(ir, own.to, size_mul(ir, tiler->is_seam, size_sub(ir, seam.to, own.to)));
    return interval_moved(
        ir, own, size_sub(ir, size_mul(ir, tiler->turn, tiler->rows), as_argument(ir, map->start)));
}

static void add_map(const Tiler *tiler, Block *block, const TimedMap *map) {
    Ir *ir = tiler->ir;
    Builder *builder = tiler->builder;
    Nest nest =
        nest_from_sweep(ir, map->sweep, (SizeList){(const Size **)&map->row, !!map->row, 0});
    narrow_comparisons(&nest);
    spare_divisions(&nest);
    normalize_nest(&nest);
    parameterize_extents(&nest, NULL);
    parameterize_strides(&nest);
    const Size *count = map->row ? as_argument(ir, index_extent(map->row)) : size_constant(ir, 1);
    Interval rows = intersect(ir, rows_of(tiler, map), (Interval){size_constant(ir, 0), count});
    const Size *limit = size_offset(ir, count, 1);
    const Size *first = add_let(builder, block, size_min(ir, rows.from, count), limit);
    const Size *row = index_over(ir, "row", (Interval){first, rows.to});
    nest_substitute(&nest, tiler->tiles->time, tiler->time);
    if (map->row) nest_substitute(&nest, map->row, size_add(ir, first, row));
    nest_insert(&nest, 0, row, true);
    const Size *lane = nest.dims.items[nest.dims.count - 1];
    const Expr *place = nest.outer.items[0]->target;
    if (!has_stride(ir, place, lane, 1)) {
        block = add_loops(builder, block, nest.dims);
        add_stages(builder, &add_stmt(builder, block, (Stmt){STMT_POINT})->body, nest.outer);
        return;
    }
    block = add_loops(builder, block, list_slice(nest.dims, 0, nest.dims.count - 1));
    const Size *length = lane == row ? tiler->window : index_extent(lane);
    bool is_long = likely_at_least(ir, length, LONG_ROW_BYTES / type_size(place->type));
    bool is_light = stages_cost(ir, nest.outer) <= MOST_COST_TO_UNROLL;
    Stmt *loop = add_vector_loop(builder, block, lane, nest.outer, is_long && is_light ? 4 : 1);
    if (is_long && !nest.outer.items[0]->condition)
        align_store(loop, place->buffer, false);
    else
        overlap_last_vector(builder, loop, nest.outer, index_extent(lane));
}

static Block *add_strips(Tiler *tiler) {
    Ir *ir = tiler->ir;
    Builder *builder = tiler->builder;
    const Size *one = size_constant(ir, 1), *two = size_constant(ir, 2);
    const Size *all = index_extent(tiler->tiles->time);
    const Size *launch = size_index(ir, "strips and their seams",
                                    size_scale(ir, size_ceil_div(ir, all, tiler->iterations), 2));
    const Size *strip = size_index(ir, "strip", as_argument(ir, tiler->strips));
    Block *block = add_launches(builder, launch, (SizeList){0}, strip);
    const Size *iterations = as_argument(ir, tiler->iterations);
    all = as_argument(ir, all);
    tiler->rows = as_argument(ir, tiler->rows);
    tiler->window = as_argument(ir, tiler->window);
    tiler->is_seam = add_let(builder, block, size_mod(ir, launch, two), two);
    Interval share = nth_share(ir, strip, index_extent(strip), tiler->rows);
    const Size *limit = size_offset(ir, tiler->rows, 1);
    tiler->strip.from = add_let(builder, block, share.from, limit);
    tiler->strip.to = add_let(builder, block, share.to, limit);
    const Size *height =
        size_mul(ir, interval_length(ir, tiler->strip), size_sub(ir, one, tiler->is_seam));
    tiler->slide =
        size_index(ir, "window", size_max(ir, size_ceil_div(ir, height, tiler->window), one));
    Interval times = nth_interval(ir, size_div(ir, launch, two), iterations);
    tiler->step = size_index(ir, "step", size_min(ir, iterations, size_sub(ir, all, times.from)));
    block = add_loop(builder, add_loop(builder, block, tiler->slide, NULL), tiler->step, NULL);
    tiler->time = add_let(builder, block, size_add(ir, times.from, tiler->step), all);
    /* The first seam is also the last. */
    tiler->turn = size_index(
        ir, "turn", size_max(ir, size_offset(ir, size_sub(ir, tiler->is_seam, strip), 1), one));
    return block;
}

const Kernel *schedule_time_tiles(Ir *ir, const Kernel *model, const TimeTiles *tiles,
                                  const Target *target) {
    SweepList body = model->group->sweeps.items[0].body;
    Builder builder = open_kernel(model, sweep_stages(ir->context, body), ir, target);
    builder.is_large = false; /* what a window reads is in the cache */
    builder.kernel->schedule.layout = LAYOUT_TIME_TILES;
    Tiler tiler = {ir, &builder, tiles};
    const Size *bytes = size_constant(ir, 0);
    EACH(used, builder.kernel->buffers)
        bytes = size_add(
            ir, bytes,
            size_scale(ir, size_product(ir, used->buffer->shape), type_size(used->buffer->type)));
    choose_tiles(&tiler, bytes);
    Block *block = add_strips(&tiler);
    builder.kernel->work = size_mul(ir, sweep_work(ir, body), tiler.iterations);
    EACH(map, tiles->maps) add_map(&tiler, add_loop(&builder, block, tiler.turn, NULL), map);
    return builder.kernel;
}
