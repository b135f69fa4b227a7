/* A sweep's vectors run along a reduced dimension or a kept one. Where they would only be taken
 * apart again, it goes point by point. */
#include "backend/cpu/sweep.h"

#include "base/memory.h"

enum { SHORT_ROW = 128, LIGHT_COST = 8, HEAVY_COST = 24 };

static bool suits_vectors(const Nest *nest, const Size *lane) {
    bool stores = false;
    EACH(stage, nest->outer) {
        if (!stage_stores(*stage)) continue;
        if (has_stride(nest->ir, without_picks((*stage)->target), lane, 1)) return true;
        stores = true;
    }
    return !stores || stages_cost(nest->ir, nest->outer) > HEAVY_COST;
}

static const Size *choose_lane(const Rows *rows, const Nest *nest) {
    const Size *kept =
        nest->kept && !rows->is_across ? nest->dims.items[nest->kept - 1] : rows->row.local;
    if (!nest->inner.count) return kept && suits_vectors(nest, kept) ? kept : NULL;
    if (rows->is_across || (nest->kept && reduces_across(nest, kept, SHORT_REDUCTION))) return kept;
    return nest->dims.items[nest->dims.count - 1];
}

/* The loops over some of the sweep's own dimensions. Only a constraint cuts one into tiles. */
static SizeList own_loops(Sweeper *sweeper, SizeList dims) {
    Ir *ir = sweeper->nest->ir;
    SizeList tiles = {0};
    SizeList locals = {0};
    EACH(dim, dims) {
        Axis *axis = &(Axis){*dim, index_extent(*dim), .local = *dim};
        if ((*dim)->rule)
            cut_axes(sweeper->builder, sweeper->nest, ONE(SizeList, dim),
                     complete_axes(ir, ONE(SizeList, dim), ONE(AxisList, &axis)), &tiles);
        else
            note_tile(sweeper->builder->ir->context, sweeper->builder->kernel, *dim, axis->tile);
        if (*dim == sweeper->lane) sweeper->lane = axis->local;
        if (axis->local != sweeper->lane) PUSH(ir->context, locals, axis->local);
    }
    sweeper->is_cut = tiles.count > 0;
    return list_join(ir->context, tiles, locals);
}

int unroll_for(const Sweeper *sweeper, StagePointers stages) {
    int cost = stages_cost(sweeper->nest->ir, stages);
    int lanes = lanes_for(sweeper->builder, stages, sweeper->lane);
    bool has_narrow_lanes = lanes * 4 > sweeper->builder->target->isa->vector_bytes;
    return sweeper->is_short || cost > 4 * HEAVY_COST ? 1
           : cost > LIGHT_COST || has_narrow_lanes    ? 2
                                                      : 4;
}

/* Padding follows each row of a local buffer, or each column if lanes go across. */
static bool has_room_after(const Sweeper *sweeper, const Stmt *loop, const Expr *place) {
    Ir *ir = sweeper->nest->ir;
    if (!loop->index || loop->index != sweeper->lane || !has_stride(ir, place, loop->index, 1))
        return false;
    if (loop->index == sweeper->rows->row.local) return true;
    return loop->least_lanes * type_size(place->type) <= CACHE_LINE &&
           !size_varies(index_extent(loop->index)) &&
           size_matches(ir, index_extent(loop->index), size_product(ir, place->buffer->shape));
}

void let_locals_run_over(const Sweeper *sweeper, const Stmt *loop, Block block) {
    EACH(item, block) {
        Stmt *stmt = *item;
        let_locals_run_over(sweeper, loop, stmt->body);
        if (stmt->kind == STMT_STORE && !stmt->condition && stmt->place->buffer &&
            stmt->place->buffer->kind == BUFFER_LOCAL)
            stmt->runs_over = has_room_after(sweeper, loop, stmt->place);
    }
}

bool is_worth_streaming(const Rows *rows, const Stage *store) {
    StagePointers stages = nest_stages(&rows->all);
    EACH(stage, stages)
        if (*stage != store && stage_buffer(*stage) == stage_buffer(store)) return false;
    return should_stream(rows->builder, &rows->all, store->target) &&
           (rows->is_across ||
            seems_at_least(rows->all.ir, rows->points,
                           4 * SHORT_ROW_BYTES / type_size(store->target->type)));
}

static void stream_long_rows(const Sweeper *sweeper, Stmt *loop) {
    Ir *ir = sweeper->nest->ir;
    const Size *length = sweeper->lane == sweeper->rows->row.local ? sweeper->rows->row.tile
                                                                   : index_extent(sweeper->lane);
    EACH(stage, sweeper->nest->outer) {
        const Expr *place = (*stage)->target;
        if ((*stage)->condition || place->kind != EXPR_READ || size_varies(length) ||
            !is_worth_streaming(sweeper->rows, *stage) ||
            !has_stride(ir, place, sweeper->lane, 1) ||
            !seems_at_least(ir, length, 4 * SHORT_ROW_BYTES / type_size(place->type)))
            continue;
        align_store(loop, place->buffer, true);
        return;
    }
}

void refine_loop(const Sweeper *sweeper, Stmt *loop, Block *innermost) {
    const Rows *rows = sweeper->rows;
    let_locals_run_over(sweeper, loop, loop->body);
    if (rows->fetcher) loop->fetches = false;
    if (rows->fetcher == sweeper->nest && loop->index == sweeper->lane)
        fetch_next_tile(rows, innermost);
}

static void add_map(Sweeper *sweeper, Block *block) {
    Builder *builder = sweeper->builder;
    StagePointers stages = sweeper->nest->outer;
    if (!sweeper->lane) {
        add_stages(builder, &add_stmt(builder, block, (Stmt){STMT_POINT})->body, stages);
        return;
    }
    Stmt *loop = add_vector_loop(builder, block, sweeper->lane, stages,
                                 unroll_for(sweeper, stages) > 1 ? 2 : 1);
    overlap_last_vector(builder, loop, stages, index_extent(loop->index));
    if (sweeper->lane == sweeper->rows->row.local)
        fetch_by_rows(builder, loop, stages, sweeper->around,
                      size_scale(builder->ir, sweeper->rows->row.tile,
                                 widest_element(sweeper->nest, sweeper->lane)));
    refine_loop(sweeper, loop, &loop->body);
    stream_long_rows(sweeper, loop);
}

static void add_along(Sweeper *sweeper, Block *block) {
    Builder *builder = sweeper->builder;
    const Nest *nest = sweeper->nest;
    Block *inside =
        add_accumulators(builder, block, nest->inner, sweeper->is_short && !sweeper->reduced.count);
    inside = add_loops(builder, skip_unless_needed(builder, inside, nest), sweeper->reduced);
    Stmt *loop = add_vector_loop(builder, inside, sweeper->lane, nest->inner,
                                 unroll_for(sweeper, nest->inner));
    if (!sweeper->is_short && only_reads(nest->ir, nest->inner)) loop->fetches = false;
    overlap_last_vector(builder, loop, nest->inner, index_extent(loop->index));
    refine_loop(sweeper, loop, &loop->body);
    add_stages(builder, &add_stmt(builder, block, (Stmt){STMT_POINT})->body, nest->outer);
}

void add_sweep(Rows *rows, Block *block, Nest *nest, const Size *around) {
    Ir *ir = nest->ir;
    if (nest->inner.count && nest->dims.count == nest->kept)
        nest_insert(nest, nest->kept, size_index(ir, "", size_constant(ir, 1)), false);
    Sweeper sweeper = {rows, rows->builder, nest, choose_lane(rows, nest), around};
    sweeper.is_short = sweeper.lane && list_contains(nest->dims, sweeper.lane) &&
                       stays_at_most(ir, index_extent(sweeper.lane), SHORT_ROW);
    bool is_along = list_contains(nest_reduced(nest), sweeper.lane);
    sweeper.kept = own_loops(&sweeper, nest_kept(nest));
    sweeper.reduced = own_loops(&sweeper, nest_reduced(nest));
    if (sweeper.kept.count) sweeper.around = sweeper.kept.items[sweeper.kept.count - 1];
    if (rows->row.local != sweeper.lane)
        block = add_loop(rows->builder, block, rows->row.local, NULL);
    block = add_loops(rows->builder, block, sweeper.kept);
    if (!nest->inner.count)
        add_map(&sweeper, block);
    else if (is_along)
        add_along(&sweeper, block);
    else
        add_columns(&sweeper, block);
}
