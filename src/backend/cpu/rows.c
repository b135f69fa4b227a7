#include "backend/cpu/rows.h"
#include "backend/cpu/product.h"
#include "backend/cpu/voting.h"
#include "base/memory.h"

enum {
    ENOUGH_TASKS = 16,
    ENOUGH_BANDS = 4,
    BAND_BYTES = 4096,
    ROWS_IN_A_LOOP = 4, /* their chains of dependences overlap */
    ROWS_IN_A_SUM = 4,  /* each column's sum is loaded and stored once for all of them */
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

bool walks_along_rows(const Rows *rows) {
    SizeList dims = rows->all.dims;
    Survey found = survey(rows->all.ir, rows->parts);
    return found.has_loops && dims.count &&
           !runs_across(&rows->all, dims.items[dims.count - 1], found.innermost, found.points, 0);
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

/* As many as stay in the L1 cache from one sweep to the next. */
static const Size *tile_of_rows(const Rows *rows, Survey found) {
    Ir *ir = rows->all.ir;
    const Size *dim = rows->row.dim;
    int points = task_bytes(rows->builder) / 4 / widest_element(&rows->all, dim);
    const Size *most = size_div(ir, size_constant(ir, points), found.points);
    if (found.has_loops) most = size_max(ir, most, size_constant(ir, ROWS_IN_A_LOOP));
    if (rows->has_column_sums) most = size_max(ir, most, size_constant(ir, ROWS_IN_A_SUM));
    if (rows->all.dims.count == 1)
        most = size_min(ir, most, size_div(ir, index_extent(dim), size_constant(ir, ENOUGH_TASKS)));
    return even_tile(ir, dim, size_max(ir, most, size_constant(ir, 1)), 1);
}

/* ---- Local buffers that take each other's place ---- */

static bool touches(const Nest *nest, const Buffer *buffer) {
    ExprList nodes = nest_nodes(nest);
    EACH(node, nodes)
        if ((*node)->buffer == buffer) return true;
    return false;
}

/* Whether the store, which is the part's first use of its buffer, may overwrite what `read` reads.
 */
static bool may_overwrite(const Rows *rows, const Part *part, const Expr *place, const Expr *read) {
    const Buffer *fresh = place->buffer, *old = read->buffer;
    if (old == fresh || old->kind != BUFFER_LOCAL || old->type != fresh->type ||
        read_offset(read) != read_offset(place) || !list_equals(old->shape, fresh->shape) ||
        stages_write(nest_stages(&part->nest), read))
        return false;
    ExprList nodes = nest_nodes(&part->nest);
    EACH(node, nodes)
        if ((*node)->buffer == old && *node != read) return false;
    EACH(other, rows->parts)
        if (other != part && touches(&other->nest, other < part ? fresh : old)) return false;
    return true;
}

static const Expr *swap_buffer(Ir *ir, const Expr *node, void *state) {
    const Buffer *const *pair = state;
    return node->buffer == pair[0] ? expr_read(ir, pair[1], read_offset(node), node->inside) : node;
}

static void store_in_place(Rows *rows, const Part *part, const Stage *stage) {
    const Expr *place = stage->target;
    if (place->kind != EXPR_READ || place->buffer->kind != BUFFER_LOCAL || stage->condition ||
        list_without(rows->all.ir->context, part->nest.dims, place->indices).count)
        return;
    ExprList reads = nest_reads(&part->nest);
    EACH(read, reads) {
        if (!may_overwrite(rows, part, place, *read)) continue;
        nest_rewrite(&rows->all, swap_buffer, (const Buffer *[]){place->buffer, (*read)->buffer});
        BufferList kept = {0};
        EACH(local, rows->locals)
            if (*local != place->buffer) PUSH(rows->all.ir->context, kept, *local);
        rows->locals = kept;
        return;
    }
}

/* Products pack their right factors again for each tile of rows, and a tile is the taller the less
 * a row takes. So a softmax between them stores its terms over its scores. */
static void reuse_locals(Rows *rows) {
    EACH(part, rows->parts) {
        StagePointers stages = nest_innermost(&part->nest);
        EACH(stage, stages)
            if (!part->nest.product) store_in_place(rows, part, *stage);
    }
}

/* ---- The tasks ---- */

static void choose_row(Rows *rows) {
    Ir *ir = rows->all.ir;
    Survey found = survey(ir, rows->parts);
    rows->points = found.points;
    if (rows->all.dims.count == rows->has_chunks) return;
    bool has_products = lead_with_rows(rows);
    const Size *dim = rows->row.dim = rows->all.dims.items[rows->all.dims.count - 1];
    if (has_products) {
        reuse_locals(rows);
        rows->row.tile = tile_for_products(rows);
        return;
    }
    int short_extent = found.has_loops ? 0 : rows->parts.count > 1 ? NARROW_ROW : SHORT_REDUCTION;
    rows->row.has_vectors = rows->is_across =
        !rows->has_column_sums &&
        runs_across(&rows->all, dim, found.innermost, found.points, short_extent);
    if (rows->is_across && !found.has_loops && add_transposes(rows)) {
        rows->row.most = LANE_MULTIPLE;
        rows->row.is_bounded = true;
        rows->row.tile = size_constant(ir, LANE_MULTIPLE);
    } else {
        rows->row.tile = rows->is_across ? tile_of_columns(rows, found) : tile_of_rows(rows, found);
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
            add_parts(rows, add_loops(rows->builder, block, part->nest.dims), part->body,
                      part->nest.dims.items[0]);
            break;
        case PART_TRANSPOSE_IN: add_transpose_in(rows, block, &part->nest); break;
        case PART_TRANSPOSE_OUT: add_transpose_out(rows, block, &part->nest); break;
        }
    }
}

/* Those of the tiles' indices for which the columns have sums of their own. */
static SizeList batches_of_sums(const Rows *rows, SizeList tiles) {
    Context *context = rows->all.ir->context;
    SizeList summed = tiles;
    EACH(part, rows->parts)
        if (part->sums_columns)
            EACH(stage, part->nest.outer)
                summed = list_without(context, summed, (*stage)->target->indices);
    return list_without(context, tiles, summed);
}

/* A task goes through the tiles of its chunk in order. */
static void add_chunks(Rows *rows, SizeList tiles) {
    Builder *builder = rows->builder;
    Ir *ir = builder->ir;
    SizeList tasks = batches_of_sums(rows, tiles);
    tiles = list_without(ir->context, tiles, tasks);
    if (rows->chunk) tasks = list_join(ir->context, tasks, rows->chunk->indices);
    Block *task = add_tasks(builder, tasks), last = {0};
    Stmt grid = grid_for_chunk(ir, tiles, rows->chunk);
    const Size *number = size_index(ir, "block", size_sub(ir, grid.to, grid.from));
    EACH(part, rows->parts) {
        if (!part->sums_columns) {
            add_parts(rows, &grid.body, ONE(PartList, part), NULL);
        } else if (part->nest.product) {
            add_column_product(rows, &part->nest, task, &grid.body, &last);
        } else {
            add_stmt(builder, &grid.body,
                     (Stmt){STMT_LET, .index = number,
                            .size = size_sub(ir, flat_position(ir, tiles), grid.from)});
            add_column_sums(rows, &part->nest, &last, &grid.body, number);
        }
    }
    add_stmt(builder, task, grid);
    EACH(stmt, last) PUSH(ir->context, *task, *stmt);
    SizeList *uneven = &builder->kernel->uneven;
    if (uneven->count && rows->chunk)
        *uneven = list_union(ir->context, *uneven, rows->chunk->indices);
}

/* From (chunk, batches, columns). A thread then goes on to the chunk that it has prefetched. */
static SizeList with_batches_first(Context *context, SizeList tiles) {
    SizeList batches = list_slice(tiles, 1, tiles.count - 2);
    return list_join(context, batches, list_without(context, tiles, batches));
}

static void place_locals(Rows *rows);

static const Nest *choose_prefetcher(const Rows *rows);

void schedule_rows(Rows *rows) {
    Builder *builder = rows->builder;
    Nest *all = &rows->all;
    note_votes(builder->kernel, rows->parts);
    if (builder->kernel->has_votes) {
        schedule_voting_rows(rows);
        return;
    }
    choose_row(rows);
    Axis *row = &rows->row;
    builder->kernel->schedule.layout = !row->dim         ? LAYOUT_WHOLE
                                       : row->is_bounded ? LAYOUT_TRANSPOSED_ROWS
                                       : rows->is_across ? LAYOUT_COLUMNS
                                                         : LAYOUT_ROWS;
    AxisList axes = complete_axes(all->ir, all->dims, ONE(AxisList, &row));
    parameterize_parts(all, rows->parts);
    SizeList tiles = {0};
    SizeList locals = cut_axes(builder, all, all->dims, axes, &tiles);
    place_locals(rows);
    rows->prefetcher = choose_prefetcher(rows);
    if (rows->has_column_sums) {
        add_chunks(rows, tiles);
        return;
    }
    if (rows->has_chunks && tiles.count > 2) tiles = with_batches_first(all->ir->context, tiles);
    Block *block = add_loops(builder, add_tasks(builder, tiles),
                             list_slice(locals, 0, locals.count - (row->dim != NULL)));
    add_parts(rows, block, rows->parts, NULL);
}

/* ---- Where local buffers lie in a task's scratch memory ---- */

enum { TRANSPOSE_OVERHANG = 64 }; /* elements */

static const Size *local_bytes(Ir *ir, const Buffer *local) {
    return size_scale(ir, size_product(ir, local->shape), type_size(local->type));
}

/* Where a row's elements lie in a local buffer: `scale` times their own offsets, `pitch` apart. */
typedef struct Layout {
    const Size *scale, *pitch;
} Layout;

typedef struct Layouts {
    const Rows *rows;
    LIST(Layout) of_locals;
} Layouts;

static const Expr *move_read(Ir *ir, const Expr *node, void *state) {
    const Layouts *layouts = state;
    for (int i = 0; node->buffer && i < layouts->of_locals.count; i++) {
        if (node->buffer != layouts->rows->locals.items[i]) continue;
        Layout layout = layouts->of_locals.items[i];
        const Size *offset = size_add(ir, size_mul(ir, read_offset(node), layout.scale),
                                      size_mul(ir, layouts->rows->row.local, layout.pitch));
        return expr_read(ir, node->buffer, offset, node->inside);
    }
    return node;
}

/* A float that goes from one iteration to the next through memory takes several times as long. */
static bool can_be_variable(const Rows *rows, const Buffer *local) {
    ExprList nodes = nest_nodes(&rows->all);
    EACH(node, nodes)
        if ((*node)->buffer == local && !size_is(read_offset(*node), 0)) return false;
    EACH(part, rows->parts)
        if (part->kind == PART_LOOP)
            return type_is_float(local->type) &&
                   size_is(size_product(rows->all.ir, local->shape), 1);
    return false;
}

/* A product goes down the rows. An odd number of lines spreads them over the cache's sets. */
static const Size *pitch_for(const Rows *rows, const Size *bytes) {
    Ir *ir = rows->all.ir;
    EACH(part, rows->parts)
        if (part->nest.product)
            return size_offset(ir, round_up(ir, bytes, (int64_t)2 * CACHE_LINE), CACHE_LINE);
    return round_up(ir, bytes, CACHE_LINE);
}

/* Either way, the lanes of a vector are neighbours. */
static Layout place_local(Rows *rows, Buffer *local) {
    Ir *ir = rows->all.ir;
    const Axis *row = &rows->row;
    const Size *bytes = local_bytes(ir, local);
    const Size *element = size_constant(ir, type_size(local->type));
    if (!row->dim) {
        reserve_local(rows->builder, local, bytes);
        if (can_be_variable(rows, local)) {
            local->kind = BUFFER_VARIABLE;
            local->slot = rows->builder->kernel->variable_count++;
        }
        return (Layout){0};
    }
    const Size *count = row->is_bounded ? size_constant(ir, row->most)
                                        : size_min(ir, row->tile, index_extent(row->dim));
    Layout layout = {size_constant(ir, 1), element};
    if (rows->is_across) {
        count = round_up(ir, count, LANE_MULTIPLE);
        layout.scale = size_is_constant(count) ? count : size_alias(ir, count);
        if (row->is_bounded)
            bytes = size_add(ir, bytes, size_scale(ir, element, TRANSPOSE_OVERHANG));
    } else if (bytes != element) {
        bytes = layout.pitch = size_alias(ir, pitch_for(rows, bytes));
    }
    reserve_local(rows->builder, local, size_mul(ir, bytes, count));
    return layout;
}

/* Lays out the local buffers for a tile, and makes the stages use them so. */
static void place_locals(Rows *rows) {
    Layouts layouts = {rows};
    EACH(local, rows->locals)
        PUSH(rows->all.ir->context, layouts.of_locals, place_local(rows, *local));
    if (rows->row.dim) nest_rewrite(&rows->all, move_read, &layouts);
}

/* ---- Prefetching the next tile ---- */

/* The sweep that computes the most, if there are several: memory would be idle while it runs.
 * Of equals it is the last, which finds its own input in the cache. */
static const Nest *choose_prefetcher(const Rows *rows) {
    const Nest *prefetcher = NULL;
    int most = 0;
    if (rows->parts.count < 2 || !rows->row.dim || (rows->is_across && !rows->row.is_bounded))
        return NULL;
    EACH(part, rows->parts) {
        if (part->kind != PART_SWEEP || part->nest.dims.count != 1 || has_tiles(&part->nest))
            continue;
        int cost = stages_cost(rows->all.ir, nest_innermost(&part->nest));
        if (cost && cost >= most && !part->nest.dims.items[0]->rule) {
            most = cost;
            prefetcher = &part->nest;
        }
    }
    return prefetcher;
}

typedef struct Fetcher {
    const Rows *rows;
    Block *body;
    const Size *column; /* of the sweep that prefetches */
    LIST(const Buffer *) done;
} Fetcher;

/* Lanes that go across the rows walk a tile column by column, so they prefetch it as one block. */
static void fetch(Fetcher *prefetcher, const Expr *place, const Size *column) {
    const Rows *rows = prefetcher->rows;
    Ir *ir = rows->all.ir;
    const Size *row = rows->row.local;
    EACH(buffer, prefetcher->done)
        if (*buffer == memory_of(place->buffer)) return;
    if (place->buffer->kind == BUFFER_LOCAL || expr_is_picked(place) || !expr_uses(place, row) ||
        !has_stride(ir, place, column, 1))
        return;
    PUSH(ir->context, prefetcher->done, memory_of(place->buffer));
    const Size *next[] = {size_add(ir, row, rows->row.tile), prefetcher->column};
    if (rows->is_across) {
        next[0] = rows->row.tile;
        next[1] = size_add(ir, size_mul(ir, prefetcher->column, rows->row.tile), row);
    }
    place = expr_rename(ir, place, (Renaming){{(const Size *[]){row, column}, 2, 0}, {next, 2, 0}});
    add_stmt(rows->builder, prefetcher->body, (Stmt){STMT_PREFETCH, .place = place});
}

/* Of a stencil's rows, only the last is new to the cache. Any choice is right, so hints decide. */
static bool has_later_row(const Rows *rows, ExprList reads, const Expr *read) {
    EACH(other, reads)
        if ((*other)->buffer == read->buffer && expr_uses(*other, rows->row.local) &&
            !expr_is_picked(*other) && read_offset(*other)->hint > read_offset(read)->hint)
            return true;
    return false;
}

static void prefetch_for(Fetcher *prefetcher, const Nest *nest) {
    const Rows *rows = prefetcher->rows;
    if (nest->dims.count != 1 || nest->dims.items[0]->rule ||
        !proved_equal(nest->ir, index_extent(nest->dims.items[0]),
                      index_extent(prefetcher->column)))
        return;
    ExprList reads = nest_reads(nest);
    EACH(read, reads)
        if (!has_later_row(rows, reads, *read)) fetch(prefetcher, *read, nest->dims.items[0]);
    StagePointers stages = nest_innermost(nest);
    EACH(stage, stages)
        if (rows->builder->is_large && (*stage)->target->kind == EXPR_READ &&
            !is_worth_streaming(rows, *stage))
            fetch(prefetcher, (*stage)->target, nest->dims.items[0]);
}

void prefetch_next_rows(const Rows *rows, Block *body) {
    Fetcher prefetcher = {rows, body, rows->prefetcher->dims.items[0]};
    EACH(part, rows->parts)
        if (part->kind != PART_LOOP) prefetch_for(&prefetcher, &part->nest);
}
