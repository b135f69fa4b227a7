/* Marks the loops that a CPU skews: wavefronts (wavefronts.c), and loops to be tiled in time.
 * Products that are written as loops are marked here too, to be unrolled and jammed.
 *
 * The maps of a time loop each write a range of rows, and touch only rows near those. So a strip of
 * rows can go through many iterations alone, if its ends move inwards as fast as dependences do:
 *
 *     for t { v[i] = f(u[i - 1], u[i + 1])           v has the margins 2 * t
 *             u[i] = f(v[i - 1], v[i + 1]) }   ->    u has the margins 2 * t + 1 */
#include "transform/skew.h"

enum { FEWEST_ROWS = 32, MOST_MAPS = 32, MOST_NODES = 600 };

/* ---- Time tiles ---- */

/* An access to a tensor that the loop writes. */
typedef struct Touch {
    Access access;
    int map;
    Reach reach; /* from the map's own row */
} Touch;

typedef struct Finder {
    Ir *ir;
    TimeTiles *tiles;
    AccessList accesses;
    LIST(Touch) touches;
} Finder;

static const Expr *first_store(const Finder *finder, Access access) {
    EACH(store, finder->accesses)
        if (store->writes && same_memory(*store, access)) return store->place;
    return NULL;
}

/* The long one that lies outermost in memory, other than that of the time; or -1. */
static int row_dimension(const Finder *finder, const Expr *store) {
    Ir *ir = finder->ir;
    const Buffer *buffer = store->buffer;
    int best = -1;
    for (int d = 0; d < store->sizes.count; d++)
        if (!size_uses(store->sizes.items[d], finder->tiles->time) &&
            likely_at_least(ir, buffer->shape.items[d], FEWEST_ROWS) &&
            (best < 0 || likely_holds(ir, guard_magnitude(ir, buffer->strides.items[best]), IS_LESS,
                                      guard_magnitude(ir, buffer->strides.items[d]))))
            best = d;
    return best;
}

static bool count_rows(Finder *finder) {
    const Size **rows = &finder->tiles->rows;
    EACH(store, finder->accesses) {
        if (!store->writes) continue;
        int d = row_dimension(finder, first_store(finder, *store));
        if (d < 0) return false;
        const Size *extent = store->place->buffer->shape.items[d];
        *rows = *rows ? size_max(finder->ir, *rows, extent) : extent;
    }
    return true;
}

/* A map's rows are those of its first store. */
static bool add_map(Finder *finder, const Sweep *sweep) {
    Ir *ir = finder->ir;
    TimeTiles *tiles = finder->tiles;
    AccessList accesses = level_accesses(ir, sweep->outer);
    const Size *position = NULL;
    EACH(access, accesses) {
        const Expr *store = first_store(finder, *access);
        if (!store) continue;
        const Size *subscript = access->place->sizes.items[row_dimension(finder, store)];
        if (!position) position = subscript;
        Touch touch = {*access, tiles->maps.count};
        if (!find_reach(ir, subscript, position, tiles->rows, &touch.reach)) return false;
        tiles->wraps |= touch.reach.wraps;
        PUSH(ir->context, finder->touches, touch);
    }
    if (!position || sweep->outer.items[0].target->inside) return false;
    const Size *row = size_varies(position) ? position->indices.items[0] : NULL;
    TimedMap map = {sweep, row, row ? size_sub(ir, position, row) : position};
    PUSH(ir->context, tiles->maps, map);
    return !size_varies(map.start) && (!row || list_contains(sweep->kept, row));
}

static void raise_to(int64_t *number, int64_t least) {
    if (*number < least) *number = least;
}

/* First for the dependences within an iteration, and then for those on earlier ones. */
static void find_margins(const Finder *finder, SizeList outer, bool is_carried) {
    TimeTiles *tiles = finder->tiles;
    EACH(later, finder->touches) {
        EACH(earlier, finder->touches) {
            if ((!is_carried && earlier->map >= later->map) ||
                !(earlier->access.writes || later->access.writes) ||
                !may_meet(finder->ir, earlier->access.place, later->access.place, outer))
                continue;
            int64_t crossed[] = {earlier->reach.highest - later->reach.lowest,
                                 later->reach.highest - earlier->reach.lowest};
            for (int end = 0; end < 2; end++) {
                int64_t *margin = &tiles->maps.items[later->map].margins.ends[end];
                int64_t needed = tiles->maps.items[earlier->map].margins.ends[end] + crossed[end];
                raise_to(is_carried ? &tiles->slopes.ends[end] : margin,
                         is_carried ? needed - *margin : needed);
                raise_to(&tiles->reach, crossed[end]);
            }
        }
    }
}

const Size *strip_rows(Ir *ir, const TimeTiles *tiles, const Size *iterations) {
    Margins widest = {0};
    EACH(map, tiles->maps)
        for (int end = 0; end < 2; end++) raise_to(&widest.ends[end], map->margins.ends[end]);
    return size_offset(ir,
                       size_scale(ir, size_offset(ir, iterations, -1),
                                  tiles->slopes.ends[0] + tiles->slopes.ends[1]),
                       widest.ends[0] + widest.ends[1] + tiles->reach);
}

static bool has_only_maps(const Sweep *loop) {
    EACH(sweep, loop->body) {
        if (sweep->body.count || sweep->inner.count) return false;
        EACH(stage, sweep->outer)
            if (stage->failure || stage->is_rare || stage->target->kind != EXPR_LOAD) return false;
    }
    return true;
}

/* A light loop stays in the cache as it is, and rows that are independent need no slopes. */
static TimeTiles *find_time_tiles(Ir *ir, const Sweep *loop, SizeList outer, const Target *target) {
    if (loop->body.count > MOST_MAPS || !has_only_maps(loop) ||
        count_nodes(ir, loop->body) > MOST_NODES)
        return NULL;
    const Size *work = sweep_work(ir, loop->body), *two = size_constant(ir, 2);
    TimeTiles *tiles = NEW(ir->context, TimeTiles);
    tiles->time = loop->kept.items[0];
    Finder finder = {ir, tiles, sweep_accesses(ir, loop->body)};
    if (work->overflows || !likely_at_least(ir, work, target->launch_cost) ||
        !likely_at_least(ir, index_extent(tiles->time), 2) || !count_rows(&finder))
        return NULL;
    EACH(sweep, loop->body)
        if (!add_map(&finder, sweep)) return NULL;
    find_margins(&finder, outer, false);
    find_margins(&finder, outer, true);
    const Size *least = size_scale(ir, strip_rows(ir, tiles, two), FEWEST_STRIPS);
    return tiles->slopes.ends[0] + tiles->slopes.ends[1] > 0 &&
                   (tiles->wraps ? proved_holds : likely_holds)(ir, least, IS_AT_MOST, tiles->rows)
               ? tiles
               : NULL;
}

/* ---- Jams ---- */

/* The longest index of the store that a load lacks, if that moves with the loop and the lanes. */
static const Size *find_row(Ir *ir, const Sweep *loop, const Size *lane) {
    const Sweep *map = loop->body.items;
    const Size *row = NULL;
    ExprList loads = stage_loads(ir, map->outer.items);
    EACH(load, loads) {
        const Expr *place = map->outer.items[0].target;
        if (expr_is_picked(*load) ||
            (*load != place && memory_of((*load)->buffer) == place->buffer))
            return NULL;
        if (!expr_uses(*load, lane) || !expr_uses(*load, loop->kept.items[0])) continue;
        EACH(index, map->kept)
            if (!expr_uses(*load, *index) &&
                (!row || likely_holds(ir, index_extent(row), IS_LESS, index_extent(*index))))
                row = *index;
    }
    return row;
}

/* A temporary that stands for a scalar is then stored whole, so it must not be huge. */
static Jam *find_jam(Ir *ir, const Sweep *loop, const Target *target) {
    enum { SHORTEST_SIDE = 16, MOST_JAMMED_NODES = 24, MOST_ELEMENTS = 1 << 22 };
    const Sweep *map = loop->body.items;
    if (loop->body.count > 1 || !has_only_maps(loop) || map->outer.count > 1) return NULL;
    const Stage *store = map->outer.items;
    const Size *work = sweep_work(ir, ONE(SweepList, loop));
    if (store->condition || !is_plain_load(ir, store->target) || map->kept.count < 2 ||
        expr_uses(store->target, loop->kept.items[0]) || work->overflows ||
        count_nodes(ir, loop->body) > MOST_JAMMED_NODES ||
        (store->target->buffer->loop_rank &&
         !likely_at_most(ir, count_points(ir, map->kept), MOST_ELEMENTS)))
        return NULL;
    Jam jam = {0};
    EACH(index, map->kept)
        if (likely_holds(ir, size_stride(ir, load_offset(ir, store->target), *index), IS_EQUAL,
                         size_constant(ir, type_size(store->target->type))))
            jam = (Jam){find_row(ir, loop, *index), *index};
    if (!jam.row || !likely_at_least(ir, work, 8 * target->launch_cost)) return NULL;
    const Size *sides[] = {jam.row, jam.lane, loop->kept.items[0]};
    for (int i = 0; i < COUNT_OF(sides); i++)
        if (!likely_at_least(ir, index_extent(sides[i]), SHORTEST_SIDE)) return NULL;
    return duplicate(ir->context, &jam, sizeof jam);
}

/* ---- Marking ---- */

typedef struct Marker {
    const Program *program;
    const Target *target;
    AccessList *reads; /* by slot */
} Marker;

static Skew find_skew(const Marker *marker, const Sweep *loop, SizeList outer) {
    Ir *ir = marker->program->ir;
    if (!loop->body.count || sweep_phase(loop) == ONCE ||
        has_voting_loop(ir->context, ONE(SweepList, loop)) || has_sort(ir, loop->body))
        return (Skew){0};
    Wavefront *front = find_wavefront(ir, loop, outer, marker->reads);
    if (front) return (Skew){front};
    if (loop->body.count == 1)
        front = find_wavefront(ir, loop->body.items, list_join(ir->context, outer, loop->kept),
                               marker->reads);
    if (front && can_pipeline(ir, front, loop, outer)) {
        front->pass = loop->kept.items[0];
        return (Skew){front};
    }
    if (marker->program->tile_rules.count) return (Skew){0}; /* the user has chosen the tiles */
    const Jam *jam = find_jam(ir, loop, marker->target);
    return (Skew){NULL, jam ? NULL : find_time_tiles(ir, loop, outer, marker->target), jam};
}

static SweepList mark(const Marker *marker, SweepList sweeps, SizeList outer) {
    Ir *ir = marker->program->ir;
    SweepList marked = {0};
    EACH(sweep, sweeps) {
        Skew skew = find_skew(marker, sweep, outer);
        if (skew.wavefront) narrow_fills(ir, &marked, skew.wavefront);
        if (skew.wavefront || skew.time_tiles || skew.jam)
            sweep->skew = duplicate(ir->context, &skew, sizeof skew);
        else if (sweep->body.count)
            sweep->body = mark(marker, sweep->body, list_join(ir->context, outer, sweep->kept));
        PUSH(ir->context, marked, *sweep);
    }
    return marked;
}

SweepList skew_loops(const Program *program, SweepList sweeps, const Target *target) {
    Ir *ir = program->ir;
    Marker marker = {program, target, NEW_ARRAY(ir->context, AccessList, program->buffers.count)};
    AccessList accesses = sweep_accesses(ir, sweeps);
    EACH(access, accesses)
        if (!access->writes) PUSH(ir->context, marker.reads[access->place->buffer->slot], *access);
    return mark(&marker, sweeps, (SizeList){0});
}
