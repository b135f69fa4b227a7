#include "backend/cpu/rows.h"

#include "backend/cpu/product.h"

enum {
    ENOUGH_TASKS = 16,
    ENOUGH_BANDS = 4,
    BAND_BYTES = 4096,
    ROWS_IN_LANES = 16,
    ROWS_IN_A_LOOP = 4, /* their chains of dependences overlap */
};

/* What the parts have for each row. */
typedef struct Survey {
    SizeList innermost; /* dimensions */
    const Size *points; /* of the largest */
    bool has_loops;
} Survey;

static Survey survey(Ir *ir, PartList parts) {
    Survey found = {.points = size_constant(ir, 1)};
    EACH(part, parts) {
        SizeList dims = part->nest.dims;
        Survey inside = survey(ir, part->body);
        if (dims.count) PUSH(ir->context, found.innermost, dims.items[dims.count - 1]);
        found.innermost = list_join(ir->context, found.innermost, inside.innermost);
        found.points =
            size_max(ir, found.points, size_mul(ir, count_points(ir, dims), inside.points));
        found.has_loops |= part->kind == PART_LOOP;
    }
    return found;
}

/* Long enough for memory to stream, and few enough for the local buffers to stay in the cache. */
static const Size *tile_of_columns(const Rows *rows, Survey found) {
    Ir *ir = rows->all.ir;
    const Size *dim = rows->row.dim;
    int width = widest_element(&rows->all, dim);
    const Size *most = size_constant(ir, (rows->has_chunks ? 4 : 1) * BAND_BYTES / width);
    if (rows->all.dims.count == 1)
        most = size_min(ir, most,
                        size_ceil_div(ir, index_extent(dim), size_constant(ir, ENOUGH_BANDS)));
    bool reuses = rows->parts.count > 1 && !found.has_loops;
    int least = rows->builder->is_large && !reuses ? BAND_BYTES / 2 / width : LANE_MULTIPLE;

    if (reuses)
        most = size_min(
            ir, most,
            size_div(ir, size_constant(ir, rows->builder->target->second_cache_bytes / 4 / width),
                     found.points));
    return even_tile(ir, dim, size_max(ir, most, size_constant(ir, least)), LANE_MULTIPLE);
}

/* As many as stay in the first cache from one sweep to the next. */
static const Size *tile_of_rows(const Rows *rows, Survey found) {
    Ir *ir = rows->all.ir;
    const Size *dim = rows->row.dim;
    int points = task_bytes(rows->builder) / 4 / widest_element(&rows->all, dim);
    const Size *most = size_div(ir, size_constant(ir, points), found.points);
    if (found.has_loops) most = size_max(ir, most, size_constant(ir, ROWS_IN_A_LOOP));
    if (rows->all.dims.count == 1)
        most = size_min(ir, most, size_div(ir, index_extent(dim), size_constant(ir, ENOUGH_TASKS)));
    return even_tile(ir, dim, size_max(ir, most, size_constant(ir, 1)), 1);
}

static void choose_row(Rows *rows) {
    Ir *ir = rows->all.ir;
    Survey found = survey(ir, rows->parts);
    rows->points = found.points;
    if (rows->all.dims.count == rows->has_chunks) return;
    bool has_products = lead_with_rows(rows);
    const Size *dim = rows->row.dim = rows->all.dims.items[rows->all.dims.count - 1];
    if (has_products) {
        rows->row.tile = tile_for_products(rows);
        return;
    }
    int short_extent = found.has_loops ? 0 : rows->parts.count > 1 ? NARROW_ROW : SHORT_REDUCTION;
    rows->row.has_vectors = rows->is_across =
        runs_across(&rows->all, dim, found.innermost, found.points, short_extent);
    if (!rows->is_across && found.has_loops && can_turn_loops(rows)) {
        rows->row.has_vectors = rows->is_across = rows->turns_loops = rows->row.is_bounded = true;
        rows->row.most = ROWS_IN_LANES;
        rows->row.tile = size_constant(ir, ROWS_IN_LANES);
    } else if (rows->is_across && !found.has_loops && add_turns(rows)) {
        rows->row.most = LANE_MULTIPLE;
        rows->row.is_bounded = true;
        rows->row.tile = size_constant(ir, LANE_MULTIPLE);
    } else {
        rows->row.tile = rows->is_across ? tile_of_columns(rows, found) : tile_of_rows(rows, found);
    }
}

static void hide_own_extents(PartList parts) {
    EACH(part, parts) {
        hide_extents(&part->nest, NULL);
        hide_own_extents(part->body);
    }
}

static void add_parts(Rows *rows, Block *block, PartList parts, const Size *around) {
    EACH(part, parts) {
        switch (part->kind) {
        case PART_SWEEP:
            if (part->nest.product)
                add_product_part(rows, block, &part->nest);
            else
                add_sweep(rows, block, &part->nest, around);
            break;
        case PART_LOOP:
            if (rows->turns_loops)
                add_turned_loop(rows, block, part);
            else
                add_parts(rows, add_loops(rows->builder, block, part->nest.dims), part->body,
                          part->nest.dims.items[0]);
            break;
        case PART_TURN_IN: add_turn_in(rows, block, &part->nest); break;
        case PART_TURN_OUT: add_turn_out(rows, block, &part->nest); break;
        }
    }
}

void schedule_rows(Rows *rows) {
    Builder *builder = rows->builder;
    Nest *all = &rows->all;
    choose_row(rows);
    Axis *row = &rows->row;
    AxisList axes = complete_axes(all->ir, all->dims, ONE(AxisList, &row));
    hide_extents(all, NULL);
    hide_own_extents(rows->parts);
    hide_strides(all);
    SizeList tiles = {0};
    SizeList locals = cut_axes(builder, all, all->dims, axes, &tiles);
    place_locals(rows);
    rows->fetcher = choose_fetcher(rows);
    Block *block = add_loops(builder, add_tasks(builder, tiles),
                             list_slice(locals, 0, locals.count - (row->dim != NULL)));
    add_parts(rows, block, rows->parts, NULL);
}
