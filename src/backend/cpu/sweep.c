/* One sweep over the tile of a group. */
#include "backend/cpu/rows.h"
#include "base/memory.h"

typedef struct Sweeper {
    Rows *rows;
    Builder *builder;
    Nest *nest;
    const Size *lane;
    const Size *around;     /* the index of the innermost loop around a map, or NULL */
    SizeList kept, reduced; /* the loops around and inside the accumulators, less the lane */
    bool is_short;          /* the lanes are */
    bool is_cut;            /* by a constraint on a reduced dimension */
} Sweeper;

int unroll_for(const Sweeper *sweeper, StagePointers stages);
/* Lets the loop's stores in `block` write whole vectors into local buffers that have the room. */
void let_locals_run_over(const Sweeper *sweeper, const Stmt *loop, Block block);
/* What every vector loop of a sweep gets. `innermost` is the block with its stages. */
void refine_loop(const Sweeper *sweeper, Stmt *loop, Block *innermost);

/* sweep.c: a reduction with a result in each lane. */
void add_columns(Sweeper *sweeper, Block *block);

enum { SHORT_ROW = 128, LIGHT_COST = 8, HEAVY_COST = 24, TILES_AHEAD = 2 };
/* A thin product does so little with each line that it must ask for it early. */
enum { MATRIX_AHEAD_BYTES = 3 * AHEAD_BYTES };

static bool suits_vectors(const Nest *nest, const Size *lane) {
    bool stores = false;
    EACH(stage, nest->outer) {
        if (!stage_stores(*stage)) continue;
        if (has_stride(nest->ir, without_picks((*stage)->target), lane, 1)) return true;
        stores = true;
    }
    return !stores || stages_cost(nest->ir, nest->outer) > HEAVY_COST;
}

static const Size *choose_lane(const Rows *rows, const Nest *nest, bool is_in_loop) {
    const Size *kept =
        nest->kept && !rows->is_across ? nest->dims.items[nest->kept - 1] : rows->row.local;
    /* One number for each of Winograd's tiles is not worth the code that gathers it. */
    if (!nest->dims.count && has_tiles(nest)) return NULL;
    /* The few rows of a tile make only part of a vector, which each iteration would gather. */
    if (!nest->dims.count && is_in_loop && !rows->is_across &&
        stages_cost(nest->ir, nest->outer) <= HEAVY_COST)
        return NULL;
    if (!nest->inner.count) return kept && suits_vectors(nest, kept) ? kept : NULL;
    if (rows->is_across || (nest->kept && reduces_across(nest, kept, SHORT_REDUCTION))) return kept;
    return nest->dims.items[nest->dims.count - 1];
}

/* The loops over some of the sweep's own dimensions. Only a constraint splits one into tiles. */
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
    const Isa *isa = sweeper->builder->target->isa;
    if (sweeper->builder->kernel->is_thin &&
        !list_contains(nest_reduced(sweeper->nest), sweeper->lane)) {
        int room = isa->registers * 3 / 4 / sweeper->nest->inner.count; /* for each row's sums */
        return room >= 4 ? 4 : room >= 2 ? 2 : 1;
    }
    int cost = stages_cost(sweeper->nest->ir, stages);
    int lanes = lanes_for(sweeper->builder, stages, sweeper->lane);
    bool has_narrow_lanes = lanes * 4 > isa->vector_bytes;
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
           proved_equal(ir, index_extent(loop->index), size_product(ir, place->buffer->shape));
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
            likely_at_least(rows->all.ir, rows->points,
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
            !likely_at_least(ir, length, 4 * SHORT_ROW_BYTES / type_size(place->type)))
            continue;
        align_store(loop, place->buffer, true);
        return;
    }
}

void refine_loop(const Sweeper *sweeper, Stmt *loop, Block *innermost) {
    const Rows *rows = sweeper->rows;
    let_locals_run_over(sweeper, loop, loop->body);
    if (rows->prefetcher) loop->prefetches = false;
    if (rows->prefetcher == sweeper->nest && loop->index == sweeper->lane)
        prefetch_next_rows(rows, innermost);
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
        prefetch_by_rows(builder, loop, stages, sweeper->around,
                         size_scale(builder->ir, sweeper->rows->row.tile,
                                    widest_element(sweeper->nest, sweeper->lane)));
    /* The processor cannot foresee a walk by tiles. */
    if (has_tiles(sweeper->nest) && sweeper->rows->row.local && builder->kernel->phase != ONCE) {
        loop->prefetches = true;
        loop->from = sweeper->rows->row.local;
        loop->size = size_constant(builder->ir, TILES_AHEAD);
    }
    refine_loop(sweeper, loop, &loop->body);
    stream_long_rows(sweeper, loop);
}

/* Of a thin product's factors, only the matrix comes from memory. */
static void prefetch_matrix(const Sweeper *sweeper, Stmt *loop) {
    Ir *ir = sweeper->nest->ir;
    const Expr *matrix = nest_leader(sweeper->nest);
    loop->prefetches = false;
    if (!matrix || loop->index != sweeper->lane || !has_stride(ir, matrix, loop->index, 1)) return;
    const Size *ahead = size_offset(ir, read_offset(matrix), MATRIX_AHEAD_BYTES);
    add_stmt(sweeper->builder, &loop->body,
             (Stmt){STMT_PREFETCH, .place = expr_read(ir, matrix->buffer, ahead, NULL)});
}

static void add_along(Sweeper *sweeper, Block *block) {
    Builder *builder = sweeper->builder;
    const Nest *nest = sweeper->nest;
    Block *inside =
        add_accumulators(builder, block, nest->inner, sweeper->is_short && !sweeper->reduced.count);
    inside = add_loops(builder, skip_unless_needed(builder, inside, nest), sweeper->reduced);
    Stmt *loop = add_vector_loop(builder, inside, sweeper->lane, nest->inner,
                                 unroll_for(sweeper, nest->inner));
    if (!sweeper->is_short && only_reads(nest->ir, nest->inner)) loop->prefetches = false;
    if (builder->kernel->is_thin) prefetch_matrix(sweeper, loop);
    overlap_last_vector(builder, loop, nest->inner, index_extent(loop->index));
    refine_loop(sweeper, loop, &loop->body);
    add_stages(builder, &add_stmt(builder, block, (Stmt){STMT_POINT})->body, nest->outer);
}

/* A rare condition is tested as soon as its own indices are known, and skips the other loops. */
static Block *add_kept_loops(const Sweeper *sweeper, Block *block) {
    Builder *builder = sweeper->builder;
    const Stage *first = sweeper->nest->outer.items[0];
    SizeList inner = sweeper->kept;
    if (first->is_rare && !expr_uses(first->condition, sweeper->lane)) {
        inner = list_without(builder->ir->context, inner, first->condition->indices);
        block = add_loops(builder, block, list_without(builder->ir->context, sweeper->kept, inner));
        block = &add_stmt(builder, block, (Stmt){STMT_IF, .condition = first->condition})->body;
    }
    return add_loops(builder, block, inner);
}

void add_sweep(Rows *rows, Block *block, Nest *nest, const Size *around) {
    Ir *ir = nest->ir;
    if (nest->inner.count && nest->dims.count == nest->kept)
        nest_insert(nest, nest->kept, size_index(ir, "", size_constant(ir, 1)), false);
    Sweeper sweeper = {rows, rows->builder, nest, choose_lane(rows, nest, around != NULL), around};
    sweeper.is_short = sweeper.lane && list_contains(nest->dims, sweeper.lane) &&
                       proved_at_most(ir, index_extent(sweeper.lane), SHORT_ROW);
    bool is_along = list_contains(nest_reduced(nest), sweeper.lane);
    sweeper.kept = own_loops(&sweeper, nest_kept(nest));
    sweeper.reduced = own_loops(&sweeper, nest_reduced(nest));
    if (sweeper.kept.count) sweeper.around = sweeper.kept.items[sweeper.kept.count - 1];
    if (rows->row.local != sweeper.lane)
        block = add_loop(rows->builder, block, rows->row.local, NULL);
    block = add_kept_loops(&sweeper, block);
    if (!sweeper.lane || !nest->inner.count) /* a reduction always has a lane */
        add_map(&sweeper, block);
    else if (is_along)
        add_along(&sweeper, block);
    else
        add_columns(&sweeper, block);
}

/* ---- Reductions with a result in each lane ---- */

enum {
    SHORT_SUM = 32,
    BLOCK_ROWS = 16,
    THIN_BLOCK_ROWS = 32, /* it has many sums to carry after each block */
    ORDERED_BLOCK_ROWS = 128,
    STREAMS = 4, /* rows of a block that come from memory: more than a few slow each other down */
    FEW_BLOCKS = 1 << 13
};

static const Expr *give_lanes(Ir *ir, const Expr *node, void *lane) {
    if (node->kind != EXPR_ACCUMULATOR) return node;
    Expr model = *node;
    model.sizes = ONE(SizeList, lane);
    return expr_make(ir, model);
}

void give_accumulators_lanes(Nest *nest, const Size *lane) {
    nest_rewrite(nest, give_lanes, &lane);
}

static Stmt *add_lanes(Sweeper *sweeper, Block *block, StagePointers stages) {
    int least = lanes_for(sweeper->builder, stages, sweeper->lane);
    return add_stmt(sweeper->builder, block,
                    (Stmt){STMT_VECTOR, .index = sweeper->lane,
                           .lanes = least * unroll_for(sweeper, sweeper->nest->inner),
                           .least_lanes = least});
}

static void add_across(Sweeper *sweeper, Block *block, bool is_short) {
    Builder *builder = sweeper->builder;
    const Nest *nest = sweeper->nest;
    Stmt *loop = add_lanes(sweeper, block, nest_stages(nest));
    loop->prefetches = builder->is_large;
    Block *inside = add_loops(
        builder, add_accumulators(builder, &loop->body, nest->inner, is_short), sweeper->reduced);
    add_stages(builder, inside, nest->inner);
    add_stages(builder, &loop->body, nest->outer);
    refine_loop(sweeper, loop, inside);
}

/* Adds the block's result to those before it, and returns the place of their combination. */
static const Expr *add_carry(Sweeper *sweeper, Stmt *loop, const Expr *accumulator,
                             const Size *block) {
    Ir *ir = sweeper->nest->ir;
    const Size *lanes = size_highest(ir, index_extent(sweeper->lane));
    const Size *pitch =
        size_scale(ir, size_offset(ir, round_up(ir, lanes, LANE_MULTIPLE), LANE_MULTIPLE),
                   type_size(accumulator->type));
    bool is_sum = accumulator->op == OP_ADD && type_is_float(accumulator->type);
    bool has_few =
        proved_at_most(ir, count_points(ir, sweeper->reduced), (int64_t)FEW_BLOCKS * STREAMS);
    int levels = !is_sum ? 1 : has_few ? __builtin_ctz(FEW_BLOCKS) + 2 : 64;
    const Expr *place = element_of(
        ir,
        add_local(sweeper->builder, "carried", accumulator->type, size_scale(ir, pitch, levels)),
        sweeper->lane);
    Stmt carry = {STMT_CARRY,
                  .from = block,
                  .to = index_extent(block),
                  .pitch = size_alias(ir, pitch),
                  .place = place,
                  .value = accumulator};
    if (!is_sum) {
        const Expr *is_first =
            expr_apply(ir, OP_EQUAL, expr_size(ir, OW_I64, block), expr_constant(ir, OW_I64, 0));
        carry = (Stmt){STMT_STORE, .place = place, .runs_over = true,
                       .value = expr_select(ir, is_first, accumulator,
                                            expr_apply(ir, accumulator->op, place, accumulator))};
    }
    add_stmt(sweeper->builder, &loop->body, carry);
    return place;
}

/* Whether the sums of a thin product take in a whole row of its matrix at once. */
static bool reads_in_order(const Sweeper *sweeper) {
    Ir *ir = sweeper->nest->ir;
    StagePointers stages = sweeper->nest->inner;
    int lanes = lanes_for(sweeper->builder, stages, sweeper->lane) * unroll_for(sweeper, stages);
    return sweeper->builder->kernel->is_thin &&
           likely_at_most(ir, size_highest(ir, index_extent(sweeper->lane)), lanes);
}

static int block_rows(const Sweeper *sweeper) {
    Ir *ir = sweeper->nest->ir;
    const Size *bytes = size_scale(ir, size_highest(ir, index_extent(sweeper->lane)),
                                   widest_element(sweeper->nest, sweeper->lane));
    if (sweeper->builder->is_large && likely_at_least(ir, bytes, AHEAD_BYTES)) return STREAMS;
    if (!sweeper->builder->kernel->is_thin) return BLOCK_ROWS;
    return reads_in_order(sweeper) ? ORDERED_BLOCK_ROWS : THIN_BLOCK_ROWS;
}

/* A block is read column by column, which the processor cannot foresee. Where its rows are
 * adjacent, each step prefetches the next lines of a later block instead, in the order of memory.
 */
static void prefetch_block(const Sweeper *sweeper, const Stmt *loop, Stmt *grid, const Expr *read) {
    Ir *ir = sweeper->nest->ir;
    const Size *row = grid->indices.items[0];
    const Size *stride = stride_of(ir, read, row);
    const Size *bytes =
        size_scale(ir, size_highest(ir, index_extent(sweeper->lane)), type_size(read->type));
    if (grid->indices.count > 1 || read->buffer->kind == BUFFER_LOCAL || expr_is_picked(read) ||
        !stride || !expr_uses(read, row) || !has_stride(ir, read, sweeper->lane, 1))
        return;
    int rows = block_rows(sweeper);
    bool is_thin = sweeper->builder->kernel->is_thin;
    const Size *ahead = size_alias(
        ir, size_max(ir, size_constant(ir, reads_in_order(sweeper) ? 1 : rows),
                     size_div(ir, size_constant(ir, is_thin ? MATRIX_AHEAD_BYTES : AHEAD_BYTES),
                              bytes)));
    const Size *later[] = {size_add(ir, row, ahead), sweeper->lane};
    if (guard_holds(ir, stride, IS_EQUAL, bytes) &&
        likely_at_most(ir, bytes, 4 * (int64_t)AHEAD_BYTES)) {
        int lanes = likely_at_least(ir, bytes, (int64_t)loop->lanes * type_size(read->type))
                        ? loop->lanes
                        : loop->least_lanes;
        later[0] = size_add(ir, grid->from, ahead);
        later[1] = size_add(ir, size_scale(ir, sweeper->lane, rows),
                            size_scale(ir, size_sub(ir, row, grid->from), lanes));
    } else if (rows == STREAMS) {
        return;
    }
    read = expr_rename(ir, read,
                       (Renaming){{(const Size *[]){row, sweeper->lane}, 2, 0}, {later, 2, 0}});
    add_stmt(sweeper->builder, &grid->body, (Stmt){STMT_PREFETCH, .place = read});
}

/* Ends the `loop` over the columns of block `number`. The results follow the last, in `block`. */
static void carry_blocks(Sweeper *sweeper, Block *block, Stmt *loop, const Size *number) {
    Builder *builder = sweeper->builder;
    Ir *ir = builder->ir;
    const Nest *nest = sweeper->nest;
    let_locals_run_over(sweeper, loop, loop->body);
    Nest after = {ir, .outer = nest->outer};
    EACH(stage, nest->inner) {
        const Expr *accumulator = (*stage)->target;
        if (!stage_accumulates(*stage)) continue;
        if (accumulator->type == OW_BOOL)
            loop->lanes = loop->least_lanes = builder->target->isa->vector_bytes;
        nest_replace(&after, accumulator, add_carry(sweeper, loop, accumulator, number));
    }
    loop = add_vector_loop(builder, block, sweeper->lane, nest->outer, 1);
    let_locals_run_over(sweeper, loop, loop->body);
}

/* Long columns go a block of rows at a time, so that memory is read along its rows. */
static void add_in_blocks(Sweeper *sweeper, Block *block) {
    Builder *builder = sweeper->builder;
    Ir *ir = builder->ir;
    Nest *nest = sweeper->nest;
    Stmt grid = grid_for_chunk(ir, sweeper->reduced,
                               sweeper->rows->has_chunks ? sweeper->rows->all.dims.items[0] : NULL);
    int rows = block_rows(sweeper);
    const Size *number = size_index(
        ir, "block", size_ceil_div(ir, size_sub(ir, grid.to, grid.from), size_constant(ir, rows)));
    grid.from = size_add(ir, grid.from, size_scale(ir, number, rows));
    grid.to = size_min(ir, grid.to, size_offset(ir, grid.from, rows));
    Stmt *loop = add_lanes(sweeper, add_loop(builder, block, number, NULL), nest->inner);
    Stmt *points =
        add_stmt(builder, add_accumulators(builder, &loop->body, nest->inner, true), grid);
    add_stages(builder, &points->body, nest->inner);
    ExprList reads = nest_reads(nest);
    EACH(read, reads)
        if (builder->is_large) prefetch_block(sweeper, loop, points, *read);
    carry_blocks(sweeper, block, loop, number);
}

void add_columns(Sweeper *sweeper, Block *block) {
    Ir *ir = sweeper->nest->ir;
    give_accumulators_lanes(sweeper->nest, sweeper->lane);
    const Expr *leader = nest_leader(sweeper->nest);
    bool streams =
        leader && has_stride(ir, leader, sweeper->lane, 1) && block_rows(sweeper) == STREAMS;
    if (!sweeper->is_cut &&
        !proved_at_most(ir, count_points(ir, sweeper->reduced), streams ? 3 * STREAMS : SHORT_SUM))
        add_in_blocks(sweeper, block);
    else
        add_across(sweeper, block, !sweeper->is_cut);
}

void add_column_sums(Rows *rows, Nest *nest, Block *task, Block *tile, const Size *number) {
    Builder *builder = rows->builder;
    Sweeper sweeper = {rows, builder, nest, nest->dims.items[0], .reduced = rows->all.dims};
    give_accumulators_lanes(nest, sweeper.lane);
    Stmt *loop = add_lanes(&sweeper, tile, nest->inner);
    Block *inside = add_loop(builder, add_accumulators(builder, &loop->body, nest->inner, true),
                             rows->row.local, NULL);
    add_stages(builder, inside, nest->inner);
    refine_loop(&sweeper, loop, inside);
    carry_blocks(&sweeper, task, loop, number);
}
