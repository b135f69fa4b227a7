/* Gives each lane a row of its own, in a group whose loops walk along the rows: scans, filters and
 * small factorisations. No vector can follow such a loop, but all rows take the same steps. A task
 * is one vector of rows. Its local buffers have the rows side by side, a local number is a
 * variable, and the slices of tensors (slices.c) are transposed in and out, for a segment of a loop
 * at a time.
 *
 *     for c in 0..C {                           vector c { z = 0 }
 *         z = 0                                 for each segment of n {
 *         for n in 0..N {                           x'[n, c] = x[c, n]
 *             z = a * z + x[c, n]       ->          vector c { for n { z = a * z + x'[n, c]
 *             y[c, n] = z                                              y'[n, c] = z } }
 *         }                                         y[c, n] = y'[n, c]
 *     }                                         } */
#include "backend/cpu/lanes.h"
#include "base/text.h"
#include "ir/span.h"
#include "transform/dependence.h"

enum {
    FEWEST_ROWS = 2,
    ENOUGH_ROWS = 8, /* to fill a vector */
    STEPS_AHEAD = 8,
    LONGEST_FORMULA = 64,
    FEWEST_STEPS = 4,
    USUAL_LANES = 16,       /* two vectors hide each other's latency */
    SEGMENT_ELEMENTS = 256, /* of each row */
    SHORT_SUM = 32
};

/* A slice, whose start is the value of a stage that changes along with the nests. */
typedef struct Copy {
    const Slice *slice;
    Stage *anchor;
} Copy;

typedef struct Lanes {
    Ir *ir;
    Rows rows;
    LIST(Copy) copies;
} Lanes;

static const Size *element_count(Ir *ir, const Buffer *local) {
    return size_product(ir, local->shape);
}

static const Size *last_dim(const Rows *rows) {
    return rows->all.dims.items[rows->all.dims.count - 1];
}

/* ---- Whether it pays ---- */

/* What is inside the loops. */
typedef struct Survey {
    bool has_formulas, is_unfit;
    const Size *steps; /* the most that a nest of loops takes */
} Survey;

static Survey survey(Ir *ir, PartList parts, bool is_in_loop) {
    Survey found = {.steps = size_constant(ir, 1)};
    EACH(part, parts) {
        SizeList dims = part->nest.dims;
        found.is_unfit |= part->nest.product || has_rules(dims);
        EACH(stage, part->nest.outer) found.is_unfit |= (*stage)->is_rare;
        if (part->kind == PART_LOOP) {
            Survey inside = survey(ir, part->body, true);
            found.has_formulas |= inside.has_formulas;
            found.is_unfit |= inside.is_unfit;
            found.steps =
                size_max(ir, found.steps, size_mul(ir, count_points(ir, dims), inside.steps));
        } else if (is_in_loop && dims.count) {
            found.has_formulas = true;
            found.is_unfit |=
                !proved_at_most(ir, index_extent(dims.items[dims.count - 1]), LONGEST_FORMULA);
        }
    }
    return found;
}

static bool touches_locals(const Nest *nest) {
    ExprList nodes = nest_nodes(nest);
    EACH(node, nodes)
        if ((*node)->buffer && (*node)->buffer->kind >= BUFFER_LOCAL) return true;
    return false;
}

/* Such as the zeros that a long result starts as. Its vectors run along each row. */
static bool stands_apart(const Part *part) {
    return part->kind == PART_SWEEP && part->nest.dims.count && !touches_locals(&part->nest);
}

/* Rows that lie side by side may still have slices, such as coefficients, which would be gathered
 * in each iteration. */
static bool gathers_in_loops(const Rows *rows) {
    const Size *row = last_dim(rows);
    EACH(part, rows->parts) {
        ExprList nodes = part->kind == PART_LOOP ? nest_nodes(&part->nest) : (ExprList){0};
        EACH(node, nodes)
            if ((*node)->buffer && crosses(rows->all.ir, *node, row) &&
                list_without(rows->all.ir->context, (*node)->indices, rows->all.dims).count)
                return true;
    }
    return false;
}

/* Gathering at a stride is no slower than scalar code, but it is slower than other vectors. */
static bool gathers_too_much(const Part *part, const Size *row, bool has_vectors) {
    const Nest *nest = &part->nest;
    if (!nest->dims.count || stands_apart(part)) return false;
    ExprList nodes = nest_nodes(nest);
    EACH(item, nodes) {
        const Expr *node = *item;
        if (!node->buffer || node->buffer->kind == BUFFER_LOCAL) continue;
        if (expr_is_picked(node) ||
            ((has_vectors || part->kind != PART_LOOP) && crosses(nest->ir, node, row)))
            return true;
    }
    return false;
}

/* Of the local buffers that do not go by segments. */
static const Size *bytes_for_a_row(const Lanes *lanes) {
    Ir *ir = lanes->ir;
    const Size *bytes = size_constant(ir, 0);
    EACH(local, lanes->rows.locals)
        bytes = size_add(ir, bytes,
                         size_scale(ir, element_count(ir, *local), type_size((*local)->type)));
    return bytes;
}

/* The group `has_vectors` if it would get them in another schedule too. */
static bool is_worth_lanes(const Lanes *lanes, bool has_vectors) {
    const Rows *rows = &lanes->rows;
    const Size *row = rows->row.dim;
    EACH(part, rows->parts)
        if (gathers_too_much(part, row, has_vectors)) return false;
    return proved_at_least(lanes->ir, index_extent(row), has_vectors ? ENOUGH_ROWS : FEWEST_ROWS) &&
           likely_at_most(lanes->ir, bytes_for_a_row(lanes),
                          rows->builder->target->second_cache_bytes);
}

/* The narrowest type fills a vector. There are more lanes only while that leaves two tasks, and
 * their local buffers in the cache. */
static int count_lanes(const Lanes *lanes) {
    const Rows *rows = &lanes->rows;
    const Target *target = rows->builder->target;
    int narrowest = 8;
    ExprList nodes = nest_nodes(&rows->all);
    EACH(node, nodes)
        if (((*node)->type != OW_BOOL || (*node)->buffer) && type_size((*node)->type) < narrowest)
            narrowest = type_size((*node)->type);
    int count = target->isa->vector_bytes / narrowest;
    while (
        count < USUAL_LANES &&
        likely_at_least(lanes->ir, index_extent(rows->row.dim), 4 * (int64_t)count) &&
        likely_at_most(lanes->ir, bytes_for_a_row(lanes), target->second_cache_bytes / 4 / count))
        count *= 2;
    return count;
}

/* ---- Local buffers ---- */

/* A transpose runs over the end by less than MOST_TRANSPOSED elements. */
static void reserve_lanes(Lanes *lanes, Buffer *local, const Size *count) {
    Ir *ir = lanes->ir;
    reserve_local(lanes->rows.builder, local,
                  size_scale(ir, size_offset(ir, count, MOST_TRANSPOSED),
                             (int64_t)lanes->rows.row.most * type_size(local->type)));
}

static bool can_be_variable(const Lanes *lanes, const Buffer *local) {
    EACH(copy, lanes->copies)
        if (copy->slice->local == local) return false;
    EACH(stage, lanes->rows.all.inner)
        if (stage_buffer(*stage) == local && (*stage)->condition) return false;
    ExprList nodes = nest_nodes(&lanes->rows.all);
    EACH(node, nodes)
        if ((*node)->buffer == local && !size_is(read_offset(*node), 0)) return false;
    return local->type != OW_BOOL;
}

static const Expr *spread_over_lanes(Ir *ir, const Expr *node, void *state) {
    const Axis *row = state;
    if (!node->buffer || node->buffer->kind < BUFFER_LOCAL) return node;
    const Size *offset = size_add(ir, size_scale(ir, read_offset(node), row->most),
                                  size_scale(ir, row->local, type_size(node->type)));
    return expr_read(ir, node->buffer, offset, node->inside);
}

static void place_locals(Lanes *lanes) {
    Rows *rows = &lanes->rows;
    EACH(item, rows->locals) {
        Buffer *local = *item;
        if (can_be_variable(lanes, local)) {
            local->kind = BUFFER_VARIABLE;
            local->slot = rows->builder->kernel->variable_count++;
        } else {
            reserve_lanes(lanes, local, element_count(lanes->ir, local));
        }
    }
    nest_rewrite(&rows->all, spread_over_lanes, &rows->row);
}

/* ---- Ranges that depend on a loop ---- */

/* A range such as `k in 0..j` has become a wider one under a condition. As a mask, that ends the
 * loop where the range does. */
static bool is_range(Ir *ir, const Stage *stage, SizeList rows) {
    const Expr *value = stage->value;
    if (value->kind != EXPR_SELECT || expr_uses_any(value->operands[0], rows) ||
        expr_find(ir, value->operands[0], EXPR_LOAD))
        return false;
    return stage_accumulates(stage) ? value->operands[2]->kind == EXPR_CONSTANT
                                    : value->operands[2] == stage->target;
}

/* Whether the sweep only computes ahead what the next one stores, in a local buffer of its own. */
static bool computes_ahead(Ir *ir, const Group *group, const Sweep *sweep, const Expr *stored) {
    const Stage *stage = sweep->outer.items;
    if (sweep->outer.count != 1 || stage->target != stored || !stored->buffer ||
        stored->buffer->kind != BUFFER_LOCAL || !list_equals(sweep[0].kept, sweep[1].kept) ||
        list_without(ir->context, sweep->kept, stored->sizes).count)
        return false;
    int count = 0;
    AccessList accesses = sweep_accesses(ir, group->sweeps);
    EACH(access, accesses) count += access->place->buffer == stored->buffer;
    return count == 2;
}

static void mask_ranges(Ir *ir, const Group *group, SweepList sweeps) {
    EACH(sweep, sweeps) {
        mask_ranges(ir, group, sweep->body);
        StagePointers stages = sweep_stages(ir->context, ONE(SweepList, sweep));
        EACH(stage, stages) {
            if (sweep->body.count || !is_range(ir, *stage, group->shared)) continue;
            const Expr *const *parts = (*stage)->value->operands;
            (*stage)->value = expr_mask(ir, parts[0], parts[1], parts[2]);
            if (sweep == sweeps.items || stages.count > 1 ||
                !computes_ahead(ir, group, sweep - 1, parts[1]))
                continue;
            Stage *ahead = sweep[-1].outer.items;
            ahead->value =
                expr_mask(ir, parts[0], ahead->value, expr_undefined(ir, parts[1]->type));
        }
    }
}

/* ---- Vectors ---- */

/* Splitting a vector would move its lanes away from their variables. */
static const Expr *unmask_lanes(Ir *ir, const Expr *node, void *lane) {
    if (!is_mask(node) || !expr_uses(node->operands[0], lane)) return node;
    return expr_select(ir, node->operands[0], node->operands[1], node->operands[2]);
}

static void add_in_lanes(Lanes *lanes, Block *block, Part *part) {
    Builder *builder = lanes->rows.builder;
    Nest *nest = &part->nest;
    const Size *lane = lanes->rows.row.local;
    block = add_loops(builder, block, nest_kept(nest));
    EACH(inner, part->body) add_in_lanes(lanes, block, inner);
    if (part->kind == PART_LOOP) return;
    give_accumulators_lanes(nest, lane);
    nest_rewrite(nest, unmask_lanes, (void *)lane);
    block = &add_stmt(builder, block, (Stmt){STMT_POINT})->body;
    SizeList reduced = nest_reduced(nest);
    if (nest->inner.count) {
        bool is_short = proved_at_most(lanes->ir, count_points(lanes->ir, reduced), SHORT_SUM);
        Block *sums = add_accumulators(builder, block, nest->inner, is_short);
        add_stages(builder, add_loops(builder, sums, reduced), nest->inner);
    }
    add_stages(builder, block, nest->outer);
}

/* Returns whether the block's code for a partial vector is as fast as that for a whole one. */
static bool run_over_locals(Ir *ir, Block block, const Size *lane) {
    bool is_as_fast = true;
    EACH(item, block) {
        Stmt *stmt = *item;
        ExprList nodes = expr_nodes(ir, stmt->value);
        expr_collect(ir, stmt->place, &nodes);
        expr_collect(ir, stmt->condition, &nodes);
        EACH(node, nodes)
            if ((*node)->buffer && expr_uses(*node, lane))
                is_as_fast &= (*node)->buffer->kind >= BUFFER_LOCAL && !(*node)->inside;
        stmt->runs_over = stmt->kind == STMT_STORE && stmt->place->buffer &&
                          stmt->place->buffer->kind == BUFFER_LOCAL;
        is_as_fast &= run_over_locals(ir, stmt->body, lane);
    }
    return is_as_fast;
}

static void list_loops(Context *context, const Stmt *stmt, SizeList *indices) {
    if (stmt->index) PUSH(context, *indices, stmt->index);
    EACH(inner, stmt->body) list_loops(context, *inner, indices);
}

/* Where the rows lie side by side, each iteration goes on to lines that are far away. */
static void prefetch_steps(Lanes *lanes, Block *body, const Nest *loop) {
    Ir *ir = lanes->ir;
    const Axis *row = &lanes->rows.row;
    const Size *step = loop->dims.items[0];
    SizeList inner = {0};
    EACH(stmt, *body) list_loops(ir->context, *stmt, &inner);
    ExprList nodes = nest_nodes(loop);
    EACH(item, nodes) {
        const Expr *node = *item;
        if (!node->buffer || node->buffer->kind >= BUFFER_LOCAL || !expr_uses(node, step) ||
            expr_uses_any(node, inner) || !has_stride(ir, node, row->local, 1))
            continue;
        add_stmt(
            lanes->rows.builder, body,
            (Stmt){STMT_PREFETCH,
                   .place = expr_substitute(ir, node, step, size_offset(ir, step, STEPS_AHEAD)),
                   .size = size_constant(ir, (int64_t)row->most * type_size(node->type))});
    }
}

/* It takes one step, so that variables last from one vector loop to the next. */
static void add_vector(Lanes *lanes, Block *block, Part *part) {
    const Axis *row = &lanes->rows.row;
    Stmt *vector = add_stmt(
        lanes->rows.builder, block,
        (Stmt){STMT_VECTOR, .index = row->local, .lanes = row->most, .least_lanes = row->most});
    add_in_lanes(lanes, &vector->body, part);
    if (part->kind == PART_LOOP) prefetch_steps(lanes, &vector->body.items[0]->body, &part->nest);
    vector->is_short = run_over_locals(lanes->ir, vector->body, row->local);
}

/* ---- Transposes ---- */

/* Copies so many elements of each row between `first` and the local buffer. */
static void add_transpose(Lanes *lanes, Block *block, const Buffer *local, const Expr *first,
                          const Size *count, bool is_inward) {
    Ir *ir = lanes->ir;
    Rows *rows = &lanes->rows;
    const Size *most = size_constant(ir, MOST_TRANSPOSED), *start = size_constant(ir, 0);
    if (!is_inward && !proved_at_most(ir, size_highest(ir, count), MOST_TRANSPOSED)) {
        start = size_index(ir, "start", count);
        block = add_loop(rows->builder, block, start, most);
        count = size_min(ir, most, size_sub(ir, count, start));
    }
    const char *name = format_text(ir->context, "%s[%d]", buffer_title(ir->context, first->buffer),
                                   first->buffer->shape.count - 1);
    const Size *column = size_index(ir, name, count);
    const Size *position = size_add(ir, start, column);
    const Size *offset = size_scale(ir, position, type_size(first->type));
    const Expr *outside =
        expr_read(ir, first->buffer, size_add(ir, read_offset(first), offset), NULL);
    const Expr *inside = spread_over_lanes(ir, element_of(ir, local, position), &rows->row);
    Stage *stage =
        &(Stage){.target = is_inward ? inside : outside, .value = is_inward ? outside : inside};
    Nest copy = {ir, ONE(SizeList, &column), 1, .outer = ONE(StagePointers, &stage)};
    (is_inward ? add_transpose_in : add_transpose_out)(rows, block, &copy);
}

static void add_whole_slices(Lanes *lanes, Block *block, bool is_inward) {
    EACH(copy, lanes->copies) {
        const Slice *slice = copy->slice;
        if (slice->loop == ALL_SWEEPS && (is_inward ? slice->is_loaded : slice->is_stored))
            add_transpose(lanes, block, slice->local, copy->anchor->value,
                          as_argument(lanes->ir, element_count(lanes->ir, slice->local)),
                          is_inward);
    }
}

typedef struct Shift {
    const Buffer *local;
    const Size *bytes;
} Shift;

static const Expr *shift_local(Ir *ir, const Expr *node, void *state) {
    const Shift *shift = state;
    if (node->buffer != shift->local) return node;
    return expr_read(ir, node->buffer, size_add(ir, read_offset(node), shift->bytes), node->inside);
}

/* Some iterations of a loop. */
typedef struct Segment {
    const Size *length; /* of all but the last */
    const Size *step;   /* the index within it */
    Block *before, after;
} Segment;

/* Gives the local buffer the slices of all of the segment, and prefetches those of the next. */
static void add_segment_copy(Lanes *lanes, Segment *segment, Nest *loop, const Copy *copy) {
    Ir *ir = lanes->ir;
    Builder *builder = lanes->rows.builder;
    const Slice *slice = copy->slice;
    const Size *step = segment->step, *last = size_offset(ir, index_extent(step), -1);
    const Size *each = as_argument(ir, element_count(ir, slice->local));
    const Size *bytes = size_scale(ir, each, type_size(slice->local->type));
    const Size *position = slice->goes_back ? size_sub(ir, last, step) : step;
    reserve_lanes(lanes, slice->local, size_mul(ir, segment->length, each));
    nest_rewrite(loop, shift_local,
                 &(Shift){slice->local,
                          size_scale(ir, size_mul(ir, position, bytes), lanes->rows.row.most)});
    const Expr *first = expr_substitute(ir, copy->anchor->value, step,
                                        slice->goes_back ? last : size_constant(ir, 0));
    bytes = size_mul(ir, bytes, segment->length);
    const Size *next = (slice->goes_back ? size_sub : size_add)(ir, read_offset(first), bytes);
    add_stmt(
        builder, add_loop(builder, segment->before, lanes->rows.row.local, NULL),
        (Stmt){STMT_PREFETCH, .place = expr_read(ir, first->buffer, next, NULL), .size = bytes});
    const Size *count = size_mul(ir, index_extent(step), each);
    if (slice->is_loaded) add_transpose(lanes, segment->before, slice->local, first, count, true);
    if (slice->is_stored) add_transpose(lanes, &segment->after, slice->local, first, count, false);
}

/* The iterations in a segment of the loop at this position, or NULL if it has no slices. */
static const Size *segment_length(const Lanes *lanes, int position) {
    Ir *ir = lanes->ir;
    const Size *widest = NULL;
    EACH(copy, lanes->copies) {
        const Size *count = element_count(ir, copy->slice->local);
        if (copy->slice->loop == position) widest = widest ? size_max(ir, widest, count) : count;
    }
    if (!widest) return NULL;
    const Size *length = size_div(ir, size_constant(ir, SEGMENT_ELEMENTS), widest);
    length = size_min(ir, length, size_constant(ir, MOST_TRANSPOSED));
    return as_argument(ir, size_max(ir, length, size_constant(ir, 1)));
}

static void add_in_segments(Lanes *lanes, Block *block, int position, const Size *length) {
    Ir *ir = lanes->ir;
    Part *loop = &lanes->rows.parts.items[position];
    const Size *index = loop->nest.dims.items[0];
    const Size *start = size_index(ir, "start", index_extent(index));
    const Size *step =
        size_index(ir, index->name, size_min(ir, length, size_sub(ir, index_extent(index), start)));
    Segment segment = {length, step, add_loop(lanes->rows.builder, block, start, length)};
    nest_substitute(&loop->nest, index, size_add(ir, start, step));
    loop->nest.dims = ONE(SizeList, &step);
    EACH(copy, lanes->copies)
        if (copy->slice->loop == position) add_segment_copy(lanes, &segment, &loop->nest, copy);
    add_vector(lanes, segment.before, loop);
    EACH(stmt, segment.after) PUSH(ir->context, *segment.before, *stmt);
}

/* ---- The tasks ---- */

static void add_copy_of(Lanes *lanes, const Slice *slice) {
    Ir *ir = lanes->ir;
    Rows *rows = &lanes->rows;
    const Expr *start = expr_read(ir, slice->start->buffer, load_offset(ir, slice->start), NULL);
    Stage *anchor =
        duplicate(ir->context, &(Stage){.target = start, .value = start}, sizeof *anchor);
    PUSH(ir->context, lanes->copies, (Copy){slice, anchor});
    PUSH(ir->context, rows->all.inner, anchor);
    if (slice->loop == ALL_SWEEPS) PUSH(ir->context, rows->locals, slice->local);
}

static void add_lane_tasks(Lanes *lanes) {
    Ir *ir = lanes->ir;
    Rows *rows = &lanes->rows;
    Builder *builder = rows->builder;
    Axis *row = &rows->row;
    row->most = count_lanes(lanes);
    row->tile = size_constant(ir, row->most);
    row->has_vectors = row->is_bounded = true;
    builder->kernel->schedule.layout = LAYOUT_TRANSPOSED_ROWS;
    EACH(copy, lanes->copies)
        if (copy->slice->loop != ALL_SWEEPS)
            PUSH(ir->context, rows->parts.items[copy->slice->loop].nest.inner, copy->anchor);
    AxisList axes = complete_axes(ir, rows->all.dims, ONE(AxisList, &row));
    parameterize_parts(&rows->all, rows->parts);
    SizeList tiles = {0};
    cut_axes(builder, &rows->all, rows->all.dims, axes, &tiles);
    place_locals(lanes);
    Block *block = add_tasks(builder, tiles);
    add_whole_slices(lanes, block, true);
    for (int i = 0; i < rows->parts.count; i++) {
        Part *part = &rows->parts.items[i];
        const Size *length = segment_length(lanes, i);
        if (length)
            add_in_segments(lanes, block, i, length);
        else if (stands_apart(part))
            add_sweep(rows, block, &part->nest, NULL);
        else
            add_vector(lanes, block, part);
    }
    add_whole_slices(lanes, block, false);
}

bool schedule_lanes(const Rows *rows, const Group *group, NestMaker *make_nest) {
    Ir *ir = rows->all.ir;
    if (!rows->all.dims.count || has_rules(rows->all.dims) ||
        has_voting_loop(ir->context, group->sweeps))
        return false;
    bool is_along = walks_along_rows(rows);
    if (!is_along && !gathers_in_loops(rows)) return false;
    Survey found = survey(ir, rows->parts, false);
    if (found.is_unfit || found.steps->overflows || !proved_at_least(ir, found.steps, FEWEST_STEPS))
        return false;
    Group sliced = *group;
    sliced.sweeps = sweep_copy(ir->context, &(Sweep){.body = group->sweeps}).body;
    mask_ranges(ir, &sliced, sliced.sweeps);
    SliceList slices = take_slices(ir, &sliced, last_dim(rows), rows->builder->target);
    Lanes lanes = {ir,
                   {rows->builder,
                    {ir, list_join(ir->context, (SizeList){0}, group->shared), group->shared.count},
                    .locals = rows->locals,
                    .points = size_constant(ir, 1)}};
    Nest *all = &lanes.rows.all;
    lanes.rows.parts = make_parts(ir, sliced.sweeps, group->shared, all, make_nest);
    EACH(slice, slices) add_copy_of(&lanes, slice);
    normalize_nest(all);
    lanes.rows.row.dim = last_dim(&lanes.rows);
    if (!is_worth_lanes(&lanes, found.has_formulas || !is_along)) return false;
    add_lane_tasks(&lanes);
    return true;
}
