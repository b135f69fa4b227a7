/* Products under masks. Each row has a span of its own, so a tile first finds their hull.
 *
 * A mask on the results, as in `s[i, j] = mask(j <= i, sum(d: ...), -inf)`, spares the panels
 * outside the hull. A mask on the terms, as in `sum(j if j <= i: ...)`, spares blocks of the sum.
 * In a block that the mask's edge goes through, the micro-kernel takes the steps that all rows of a
 * strip have, and a plain loop takes the few others. So no hidden term is ever added:
 *
 *     row 0    # # # # # . . .       # by the micro-kernel
 *     row 1    # # # # # + . .       + by the plain loop
 *     row 2    # # # # # + + .       . hidden */
#include "backend/cpu/product.h"
#include "backend/cpu/split_loops.h"

static const Expr *value_of(Ir *ir, const Size *size) {
    return expr_size(ir, OW_I64, size);
}

static const Expr *is_less(Ir *ir, const Size *left, const Size *right) {
    return expr_apply(ir, OP_LESS, value_of(ir, left), value_of(ir, right));
}

/* ---- Hulls ---- */

/* Some point has the values of an index from `first` to `end`, and all have the inner ones. */
typedef struct Hull {
    const Size *first, *end, *inner_first, *inner_end;
} Hull;

/* Of the spans of a condition at the points `from` to `to` of a grid. */
static Hull add_hull(Builder *builder, Block *block, const Expr *condition, const Size *index,
                     SizeList grid, RowRange points) {
    Ir *ir = builder->ir;
    const Size *extent = index_extent(index);
    const Expr *zero = expr_constant(ir, OW_I64, 0), *all = value_of(ir, extent);
    IndexSpan span = solve_span(ir, condition, index);
    const Expr *is_empty = expr_apply(ir, OP_AT_MOST, span.end, span.first);
    const Expr *first = expr_select(ir, is_empty, all, span.first);
    const Expr *end = expr_select(ir, is_empty, zero, span.end);
    const Expr *ends[] = {first, end, span.is_exact ? first : all, span.is_exact ? end : zero};
    if (expr_uses_any(condition, grid)) {
        const Buffer *cells = add_local(builder, "hull", OW_I64, size_constant(ir, sizeof ends));
        Block *start = &add_stmt(builder, block, (Stmt){STMT_POINT})->body;
        Stmt loop = {STMT_GRID, .indices = grid, .from = points.from, .to = points.to};
        Block *point =
            &add_stmt(builder, &add_stmt(builder, block, loop)->body, (Stmt){STMT_POINT})->body;
        for (int i = 0; i < COUNT_OF(ends); i++) {
            const Expr *cell = element_of(ir, cells, size_constant(ir, i));
            Operation op = i == 0 || i == 3 ? OP_MIN : OP_MAX;
            add_stmt(builder, start,
                     (Stmt){STMT_STORE, .place = cell, .value = op == OP_MIN ? all : zero});
            add_stmt(builder, point,
                     (Stmt){STMT_STORE, .place = cell, .value = expr_apply(ir, op, cell, ends[i])});
            ends[i] = cell;
        }
    }
    const Size *lets[COUNT_OF(ends)];
    for (int i = 0; i < COUNT_OF(ends); i++)
        lets[i] = let_value(ir, block, "hull", ends[i], extent);
    return (Hull){lets[0], lets[1], lets[2], lets[3]};
}

/* Of the points at which both conditions hold. */
static Hull meet(Ir *ir, Hull one, Hull other) {
    return (Hull){size_max(ir, one.first, other.first), size_min(ir, one.end, other.end),
                  size_max(ir, one.inner_first, other.inner_first),
                  size_min(ir, one.inner_end, other.inner_end)};
}

/* A band of rows meets all panels in turn, which keeps it in the cache. */
static void note_uneven(const Product *product, RowRange range, const Expr *condition) {
    Kernel *kernel = product->builder->kernel;
    Context *context = product->nest->ir->context;
    kernel->uneven = list_union(context, kernel->uneven, condition->indices);
    kernel->uneven = list_union(context, kernel->uneven, product->panel->indices);
    kernel->uneven = list_union(context, kernel->uneven, range.from->indices);
}

/* ---- Masks on the results ---- */

const Expr *result_mask(const Nest *nest) {
    Ir *ir = nest->ir;
    ExprList nodes = all_nodes(ir, nest->outer);
    EACH(node, nodes) {
        const Expr *condition = (*node)->operands[0];
        if (!is_mask(*node) || expr_is_picked(condition) ||
            needs_accumulators(ir, nest->outer, condition, false))
            continue;
        ExprList parts = expr_nodes(ir, condition);
        bool is_known = true;
        EACH(part, parts)
            is_known &= (*part)->kind != EXPR_ACCUMULATOR &&
                        !((*part)->buffer && stages_write(nest->outer, *part));
        if (is_known) return condition;
    }
    return NULL;
}

const Expr *add_panel_test(const Product *product, Block *block, RowRange range,
                           const Expr *condition) {
    Ir *ir = product->nest->ir;
    note_uneven(product, range, condition);
    /* The panels and their lanes are one index again. */
    int64_t width = (int64_t)product->lanes * product->panels_abreast;
    const Size *column =
        size_index(ir, "column", size_scale(ir, index_extent(product->panel), width));
    const Size *panel = size_div(ir, column, size_constant(ir, width));
    const Size *part = size_div(ir, column, size_constant(ir, product->lanes));
    const Size *from[] = {product->panel, product->lane, product->member};
    const Size *to[] = {panel, size_sub(ir, column, size_scale(ir, part, product->lanes)),
                        size_sub(ir, part, size_scale(ir, panel, product->panels_abreast))};
    int count = product->member ? 3 : 2;
    Hull hull = add_hull(product->builder, block,
                         expr_rename(ir, condition, (Renaming){{from, count}, {to, count}}), column,
                         product->rows, range);
    const Size *start = size_scale(ir, product->panel, width);
    return expr_apply(ir, OP_AND, is_less(ir, start, hull.end),
                      is_less(ir, hull.first, size_offset(ir, start, width)));
}

Block *skip_masked_panel(const Product *product, Block *block, const Expr *is_shown,
                         const Expr *condition, Block epilogue) {
    Ir *ir = product->nest->ir;
    Block hidden = hidden_part(ir, epilogue, condition);
    if (hidden.count)
        *add_branch(product->builder, block, expr_apply(ir, OP_NOT, is_shown, NULL)) = hidden;
    return add_branch(product->builder, block, is_shown);
}

/* ---- Masks on the terms ---- */

RowRange shown_rows(const Product *product, Block *block) {
    Ir *ir = product->nest->ir;
    const Size *rows = count_points(ir, product->rows);
    const Expr *condition = term_mask(product->nest);
    if (!condition || product->rows.count != 1 || expr_uses(condition, product->lane) ||
        expr_uses_any(condition, product->batches))
        return (RowRange){size_constant(ir, 0), rows, rows};
    SizeList steps = nest_reduced(product->nest);
    Hull hull = add_hull(product->builder, block, condition, product->rows.items[0], steps,
                         (RowRange){size_constant(ir, 0), count_points(ir, steps)});
    return (RowRange){hull.first, hull.end, rows};
}

typedef struct MaskedSum {
    const Product *product;
    RowRange range;
    const Size *index;       /* that is summed over */
    const Expr *of_rows;     /* the part of the condition that the columns do not change */
    Hull columns;            /* of the rest, in this panel */
    const Size *first, *end; /* of the present block */
    Stmt whole;              /* the micro-kernel for all of that block, and all rows */
    const Expr *condition;   /* in that block */
} MaskedSum;

static const Expr *moved_by(Ir *ir, const Expr *place, const Size *elements) {
    const Size *bytes = size_scale(ir, elements, type_size(place->type));
    return expr_read(ir, place->buffer, size_add(ir, read_offset(place), bytes), NULL);
}

static Hull add_hull_of_rows(const MaskedSum *sum, Block *block, RowRange rows) {
    const Product *product = sum->product;
    return meet(product->nest->ir, sum->columns,
                add_hull(product->builder, block, sum->of_rows, sum->index, product->rows, rows));
}

/* A part that rows and columns both change leaves every term to the plain loop. */
static void sort_conditions(MaskedSum *sum, Block *block) {
    const Product *product = sum->product;
    Ir *ir = product->nest->ir;
    const Expr *of_columns = sum->of_rows = expr_constant(ir, OW_BOOL, 1);
    bool is_mixed = false;
    ExprList conjuncts = {0};
    list_conjuncts(ir, term_mask(product->nest), true, &conjuncts);
    EACH(conjunct, conjuncts) {
        const Expr **part = expr_uses(*conjunct, product->lane) ? &of_columns : &sum->of_rows;
        if (part == &of_columns && expr_uses_any(*conjunct, product->rows))
            is_mixed = true;
        else
            *part = expr_apply(ir, OP_AND, *part, *conjunct);
    }
    sum->columns = add_hull(product->builder, block, of_columns, sum->index, product->lane->indices,
                            (RowRange){size_constant(ir, 0), index_extent(product->lane)});
    if (is_mixed) sum->columns.inner_first = index_extent(sum->index);
}

static const Expr *identity_of_sums(const Product *product) {
    const Expr *sum = product->nest->inner.items[0]->target;
    return expr_constant(product->nest->ir, sum->type, operation_identity(sum->op, sum->type));
}

void clear_sums(const Product *product, Block *block, const Expr *sums, const Size *rows) {
    Ir *ir = product->nest->ir;
    const Size *lane = size_index(ir, "lane", size_scale(ir, rows, product->lanes));
    add_local_store(product->builder, block, lane, moved_by(ir, sums, lane),
                    identity_of_sums(product), 1);
}

/* The micro-kernel, for the rows of a strip and the block's steps from `first` to `end`. */
static void add_interior(const MaskedSum *sum, Block *block, RowRange strip, const Size *first,
                         const Size *end) {
    Builder *builder = sum->product->builder;
    Ir *ir = builder->ir;
    const Size *skipped = size_sub(ir, strip.from, sum->range.from);
    const Size *old = sum->whole.indices.items[0];
    const Size *step = size_index(ir, old->name, size_sub(ir, end, first));
    const Size *position = size_add(ir, first, step);
    ProductBlock parts = *sum->whole.product;
    parts.term = expr_substitute(ir, parts.term, old, position);
    parts.sums = moved_by(ir, parts.sums, size_scale(ir, skipped, sum->product->lanes));
    parts.results = parts.addends = (TileAccess){0};
    parts.reads.count = parts.reads.capacity = 0;
    EACH(read, sum->whole.product->reads)
        PUSH(ir->context, parts.reads,
             (TileAccess){expr_substitute(ir, read->read, old, position),
                          expr_substitute(ir, read->place, old, position),
                          read->offsets ? moved_by(ir, read->offsets, skipped) : NULL,
                          read->has_lanes});
    Stmt call = sum->whole;
    call.product = duplicate(ir->context, &parts, sizeof parts);
    call.indices = step->indices;
    call.size = size_sub(ir, strip.to, strip.from);
    call.from = call.to = size_constant(ir, 1); /* it always adds to the sums */
    add_stmt(builder, add_branch(builder, block, is_less(ir, first, end)), call);
}

/* The steps from cuts[0] to cuts[1], and from cuts[2] to cuts[3], under the mask. */
static void add_edges(const MaskedSum *sum, Block *block, RowRange strip, const Size *const *cuts) {
    const Product *product = sum->product;
    Builder *builder = product->builder;
    Ir *ir = builder->ir;
    Expr model = *product->nest->inner.items[0]->target;
    model.sizes = ONE(SizeList, &product->lane);
    const Expr *edge = expr_make(ir, model);
    const Size *position = size_scale(ir, row_in_range(product, sum->range), product->lanes);
    const Expr *place =
        moved_by(ir, sum->whole.product->sums, size_add(ir, position, product->lane));
    const Expr *term = term_value(sum->whole.product->term);
    Stage *stages[] = {
        &(Stage){.target = edge,
                 .value = expr_mask(ir, sum->condition, term, identity_of_sums(product))},
        &(Stage){.target = place, .value = expr_apply(ir, edge->op, place, edge)}};
    int least = lanes_for(builder, (StagePointers){stages, 2}, product->lane);
    block = add_branch(
        builder, block,
        expr_apply(ir, OP_OR, is_less(ir, cuts[0], cuts[1]), is_less(ir, cuts[2], cuts[3])));
    block = &add_stmt(builder, add_row_loop(product, block, strip),
                      (Stmt){STMT_VECTOR, .index = product->lane, .least_lanes = least,
                             .lanes = product->lanes % least ? least : product->lanes})
                 ->body;
    const Size *side = size_index(ir, "side", size_constant(ir, 2));
    Block *inside = add_loop(
        builder, add_accumulators(builder, block, (StagePointers){stages, 1}, true), side, NULL);
    const Size *ends[2];
    for (int i = 0; i < COUNT_OF(ends); i++)
        ends[i] = size_add(ir, cuts[i], size_mul(ir, side, size_sub(ir, cuts[i + 2], cuts[i])));
    Stmt *steps = add_stmt(builder, inside,
                           (Stmt){STMT_LOOP, .index = sum->whole.indices.items[0], .first = ends[0],
                                  .end = ends[1], .size = size_constant(ir, 1)});
    add_stages(builder, &steps->body, (StagePointers){stages, 1});
    add_stages(builder, block, (StagePointers){stages + 1, 1});
}

/* A block that the edge misses is one strip of all rows. A row's sum has the same bits either way.
 */
static void add_strips(const MaskedSum *sum, Block *block, Hull tile) {
    const Product *product = sum->product;
    Ir *ir = product->nest->ir;
    const Size *rows = size_sub(ir, sum->range.to, sum->range.from);
    const Expr *has_edge = expr_apply(ir, OP_OR, is_less(ir, sum->first, tile.inner_first),
                                      is_less(ir, tile.inner_end, sum->end));
    const Size *height =
        let_value(ir, block, "height",
                  expr_select(ir, has_edge, expr_constant(ir, OW_I64, (Bits)product->height),
                              value_of(ir, rows)),
                  size_offset(ir, sum->range.most, product->height));
    const Size *start = size_index(ir, "strip", rows);
    block = add_loop(product->builder, block, start, height);
    RowRange strip = {size_add(ir, sum->range.from, start)};
    strip.to = size_atom(ir, SIZE_MINIMUM, size_add(ir, strip.from, height), sum->range.to);
    Hull hull = add_hull_of_rows(sum, block, strip);
    const Size *cuts[] = {hull.first, hull.inner_first, hull.inner_end, hull.end};
    const Size *length = size_sub(ir, sum->end, sum->first);
    for (int i = 0; i < COUNT_OF(cuts); i++) { /* in order, and counted from the block's start */
        const Expr *cut = expr_apply(ir, OP_MIN, value_of(ir, size_sub(ir, cuts[i], sum->first)),
                                     value_of(ir, length));
        cut = expr_apply(ir, OP_MAX, cut, value_of(ir, i ? cuts[i - 1] : size_constant(ir, 0)));
        cuts[i] = let_value(ir, block, "cut", cut, length);
    }
    add_interior(sum, block, strip, cuts[1], cuts[2]);
    add_edges(sum, block, strip, cuts);
}

void add_masked_sums(const Product *product, Block *block, RowRange range, Stmt sums,
                     ProductBlock parts) {
    Builder *builder = product->builder;
    Ir *ir = builder->ir;
    const Expr *condition = term_mask(product->nest);
    SizeList steps = nest_reduced(product->nest);
    MaskedSum sum = {product, range, steps.items[0]};
    EACH(step, steps)
        if (expr_uses(condition, *step)) sum.index = *step;
    note_uneven(product, range, condition);
    sort_conditions(&sum, block);
    Hull tile = add_hull_of_rows(&sum, block, range);
    if (!product->is_running)
        clear_sums(product, block, parts.sums, size_offset(ir, sums.size, product->height));
    block = add_loops(builder, block, list_without(ir->context, steps, sum.index->indices));

    const Size *extent = index_extent(sum.index),
               *depth = as_argument(ir, ruled_tile(ir, sum.index, size_constant(ir, BLOCK_STEPS)));
    const Size *blocks_in_all = size_ceil_div(ir, extent, depth);
    const Size *number = size_index(
        ir, "block", product->is_running ? blocks_in_all : as_argument(ir, blocks_in_all));
    const Size *start = size_mul(ir, number, depth);
    block =
        &add_stmt(builder, block,
                  (Stmt){STMT_LOOP, .index = number, .first = size_div(ir, tile.first, depth),
                         .end = size_ceil_div(ir, tile.end, depth), .size = size_constant(ir, 1)})
             ->body;
    sum.first =
        let_value(ir, block, "first", value_of(ir, size_max(ir, start, tile.first)), extent);
    sum.end = let_value(ir, block, "end",
                        value_of(ir, size_min(ir, size_add(ir, start, depth), tile.end)), extent);
    block = add_branch(builder, block, is_less(ir, sum.first, sum.end));
    const Size *step =
        size_index(ir, sum.index->name, size_min(ir, depth, size_sub(ir, sum.end, sum.first)));
    const Size *position = size_add(ir, sum.first, step);
    Blocks blocks = {number->indices,
                     step->indices,
                     {ONE(SizeList, &sum.index), ONE(SizeList, &position)},
                     depth};
    block = skip_zero_block(product, block, blocks);
    sum.whole = multiply_block(product, block, blocks, sums, parts);
    sum.condition = expr_rename(ir, condition, blocks.renaming);
    add_strips(&sum, block, tile);
}
