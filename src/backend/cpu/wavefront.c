/* A wavefront on vectors and threads.
 *
 * Each lane follows a row of a band, `skew` columns behind the lane before it. A tile is so many
 * steps of that, a parallelogram in memory. It is copied into a rectangle and transposed, so that a
 * step reads and writes whole vectors, and a neighbour lies at a constant offset:
 *
 *     . . a b c d          step 0: a e i
 *     . e f g h .    ->    step 1: b f j
 *     i j k l . .          step 2: c g k ...
 *
 * A fresh recurrence needs only the edges of a tile from memory, and a transient one leaves only
 * its edges there.
 *
 * A task is a chunk of a band, or a band in one pass. It needs the task before it, and two of those
 * in the band or pass above. So tasks lie on slanted lines too. Each line is a launch in a loop of
 * the plan, and no thread waits for another inside a kernel. */
#include "backend/cpu/skewed.h"
#include "base/memory.h"

enum {
    VECTORS_IN_A_STEP = 4, /* their chains of dependences overlap */
    FEWEST_LANES = 16,
    FEWEST_COLUMNS = 32,
    MOST_COLUMNS = 128,
    CHUNKS_IN_A_BAND = 16,
    FEWEST_TILES_IN_A_CHUNK = 3,
    ENOUGH_NESTS = 8,
    POINTS_FOR_ONE_THREAD = 1 << 18
};

typedef enum Axes { ALONG_ROWS = 1, ALONG_COLUMNS = 2, PLANE = 3 } Axes;

/* What the steps read in place of a recurrence, or of a part of a formula that reads none. */
typedef struct Local {
    const Expr *source;
    const Recurrence *recurrence;
    Axes axes;
    Buffer *buffer;
    int pitch; /* of a plane: the elements from one step to the next */
} Local;

typedef struct Tiler {
    Ir *ir;
    Builder *builder;
    const Wavefront *front;
    LIST(Local) locals; /* those of the recurrences first */
    Table rewritten;
    const Buffer *rectangle;
    int lanes, top, bottom, band;     /* the lanes beside a band hold its neighbours */
    int columns, left, right, length; /* likewise, beside the steps of a tile */
    const Size *row_count, *column_count;
    Renaming outer; /* to the kernel's indices */

    Interval rows;          /* of the present band */
    const Size *first_step; /* of the present tile */
    const Size *step, *lane;
} Tiler;

static const Size *number(const Tiler *tiler, int64_t value) {
    return size_constant(tiler->ir, value);
}

static Interval fixed_interval(const Tiler *tiler, int from, int count) {
    return (Interval){number(tiler, from), number(tiler, from + count)};
}

/* An expression of the nest, as the kernel computes it at a point. */
static const Expr *at_point(const Tiler *tiler, const Expr *expr, const Size *row,
                            const Size *column) {
    Ir *ir = tiler->ir;
    Stage stage = {.target = expr_constant(ir, OW_I32, 0), .value = expr};
    Nest nest = nest_from_sweep(ir, &(Sweep){.outer = ONE(StageList, &stage)}, (SizeList){0});
    narrow_comparisons(&nest);
    parameterize_strides(&nest);
    SizeList from = {(const Size *[]){tiler->front->row, tiler->front->column}, 2, 0};
    SizeList to = {(const Size *[]){row, column}, 2, 0};
    return expr_rename(ir, nest.outer.items[0]->value,
                       (Renaming){list_join(ir->context, tiler->outer.from, from),
                                  list_join(ir->context, tiler->outer.to, to)});
}

static Block *add_if_less(const Tiler *tiler, Block *block, const Size *left, const Size *right) {
    Ir *ir = tiler->ir;
    const Expr *condition =
        expr_apply(ir, OP_LESS, expr_size(ir, OW_I64, left), expr_size(ir, OW_I64, right));
    return &add_stmt(tiler->builder, block, (Stmt){STMT_IF, .condition = condition})->body;
}

static void add_vectors(const Tiler *tiler, Block *block, const Size *lane, Stage stage) {
    add_vector_loop(tiler->builder, block, lane, ONE(StagePointers, &(Stage *){&stage}), 1);
}

/* ---- Local buffers ---- */

static Axes axes_of(const Wavefront *front, const Expr *node) {
    return expr_uses(node, front->row) * ALONG_ROWS +
           expr_uses(node, front->column) * ALONG_COLUMNS;
}

/* Whether to compute the node ahead. If it only combines rows and columns, they cost less apart. */
static bool is_input(const Tiler *tiler, const Expr *root) {
    bool is_whole = axes_of(tiler->front, root) != PLANE;
    ExprList nodes = expr_nodes(tiler->ir, root);
    EACH(node, nodes) {
        if (find_neighbour(tiler->front, *node)) return false;
        is_whole |= (*node)->sizes.count && axes_of(tiler->front, *node) == PLANE;
    }
    return is_whole;
}

static const Local *find_local(const Tiler *tiler, const Expr *source) {
    EACH(local, tiler->locals)
        if (local->source == source) return local;
    return NULL;
}

static void add_inputs(Tiler *tiler, const Expr *node, Table *seen) {
    const void **is_seen = table_slot(tiler->ir->context, seen, &node->id, sizeof node->id);
    Axes axes = axes_of(tiler->front, node);
    if (*is_seen || !axes || find_neighbour(tiler->front, node)) return;
    *is_seen = node;
    if (axes == ALONG_COLUMNS && tiler->front->skew > 2) axes = PLANE; /* or it is gathered */
    if (is_input(tiler, node))
        PUSH(tiler->ir->context, tiler->locals, (Local){node, NULL, axes});
    else
        for (int i = 0; i < 3 && node->operands[i]; i++) add_inputs(tiler, node->operands[i], seen);
}

static int steps_to(const Tiler *tiler, const Neighbour *neighbour) {
    return neighbour->columns + tiler->front->skew * neighbour->rows;
}

static int larger(int left, int right) {
    return left > right ? left : right;
}

static int within(int value, int least, int most) {
    return value > most ? most : larger(value, least);
}

static int whole_multiple(int value, int factor) {
    return (value + factor - 1) / factor * factor;
}

/* A tile's buffers fill most of the first cache. */
static void choose_tile(Tiler *tiler) {
    const Target *target = tiler->builder->target;
    int widest = 1, bytes = 0, transposed = 0;
    EACH(local, tiler->locals) {
        int size = type_size(local->source->type);
        if (local->recurrence) widest = larger(widest, size);
        if (local->axes == PLANE) bytes += size;
        if (local->axes == PLANE && !(local->recurrence && local->recurrence->is_transient))
            transposed = larger(transposed, size);
    }
    EACH(neighbour, tiler->front->neighbours) {
        tiler->top = larger(tiler->top, -neighbour->rows);
        tiler->bottom = larger(tiler->bottom, neighbour->rows);
        tiler->left = larger(tiler->left, -steps_to(tiler, neighbour));
        tiler->right = larger(tiler->right, steps_to(tiler, neighbour));
    }
    tiler->lanes =
        within(VECTORS_IN_A_STEP * target->isa->vector_bytes / widest, FEWEST_LANES, LANE_MULTIPLE);
    tiler->band = tiler->lanes - tiler->top - tiler->bottom;
    int room = (int)(target->first_cache_bytes / 4 * 3) / larger(bytes + transposed, 1);
    tiler->columns = larger(within(room / tiler->lanes, FEWEST_COLUMNS, MOST_COLUMNS) / 16 * 16,
                            whole_multiple(2 * tiler->left + tiler->right + 8, 16));
    tiler->length = tiler->columns - tiler->left - tiler->right;
}

/* Transposes take up to LANE_MULTIPLE lines at a time. The lanes beside a band may read just before
 * their buffer, where the rectangle ends. */
static void reserve_locals(Tiler *tiler) {
    Builder *builder = tiler->builder;
    int columns = whole_multiple(tiler->columns, LANE_MULTIPLE);
    tiler->rectangle = add_local(builder, "rectangle", OW_U64,
                                 number(tiler, (int64_t)sizeof(Bits) * LANE_MULTIPLE * columns));
    EACH(local, tiler->locals) {
        int size = type_size(local->source->type);
        int vector = builder->target->isa->vector_bytes / size;
        local->pitch = larger(tiler->lanes, vector);
        /* A store to another row must not run over into the next step. */
        if (local->recurrence && local->recurrence->store_count > 1)
            local->pitch += whole_multiple(FARTHEST_NEIGHBOUR, vector);
        int count = local->axes == PLANE ? columns * local->pitch
                                         : columns + tiler->front->skew * tiler->lanes;
        local->buffer = (Buffer *)add_local(builder, "skewed", local->source->type,
                                            number(tiler, (int64_t)count * size));
    }
}

/* What lies along the columns is reversed, so that it too goes forwards with the lanes. */
static const Expr *local_place(const Tiler *tiler, const Local *local, const Size *lane,
                               const Size *column) {
    Ir *ir = tiler->ir;
    const Size *position = lane;
    if (local->axes == PLANE) position = size_add(ir, size_scale(ir, column, local->pitch), lane);
    if (local->axes == ALONG_COLUMNS)
        position = size_add(ir, size_sub(ir, number(tiler, tiler->columns - 1), column),
                            size_scale(ir, lane, tiler->front->skew));
    return element_of(ir, local->buffer, position);
}

/* ---- Copies between memory and a tile ---- */

/* The points of the nest that lie in the tile's `window` of columns. */
typedef struct Cells {
    Interval rows, columns, window;
} Cells;

/* One of those, inside a loop over the rows. */
typedef struct Cell {
    Block *block;
    const Size *index;         /* for a loop over the row's cells */
    const Size *row, *column;  /* in the nest */
    const Size *lane, *offset; /* in the tile */
} Cell;

static Cell open_rows(const Tiler *tiler, Block *block, Cells cells) {
    Ir *ir = tiler->ir;
    const Size *index = index_over(ir, "row", cells.rows);
    Cell cell = {add_loop(tiler->builder, block, index, NULL),
                 .row = size_add(ir, cells.rows.from, index)};
    const Size *depth = size_sub(ir, cell.row, tiler->rows.from);
    const Size *origin = size_sub(ir, size_offset(ir, tiler->first_step, -tiler->left),
                                  size_scale(ir, depth, tiler->front->skew));
    Interval interval = intersect(ir, interval_moved(ir, cells.window, origin), cells.columns);
    cell.index = index_over(ir, "column", interval);
    cell.column = size_add(ir, interval.from, cell.index);
    cell.lane = size_offset(ir, depth, tiler->top);
    cell.offset = size_sub(ir, cell.column, origin);
    return cell;
}

/* The rows (0) or the columns (1) at which a recurrence has elements. */
static Interval extent_of(const Tiler *tiler, const Recurrence *recurrence, int loop) {
    Ir *ir = tiler->ir;
    int d = recurrence->dimensions[loop];
    const Size *subscript = recurrence->frame->sizes.items[d], *index = subscript->indices.items[0];
    const Size *extent = recurrence->frame->buffer->shape.items[d];
    const Size *first = size_substitute(ir, subscript, index, number(tiler, 0));
    const Size *from = size_is(size_stride(ir, subscript, index), 1)
                           ? size_scale(ir, first, -1)
                           : size_offset(ir, size_sub(ir, first, extent), 1);
    return (Interval){as_argument(ir, from), as_argument(ir, size_add(ir, from, extent))};
}

static Cells own_cells(const Tiler *tiler) {
    return (Cells){tiler->rows,
                   {number(tiler, 0), tiler->column_count},
                   fixed_interval(tiler, 0, tiler->columns)};
}

/* With those around them, as far as the tensor goes. */
static Cells all_cells(const Tiler *tiler, const Recurrence *recurrence) {
    Ir *ir = tiler->ir;
    Interval rows = {size_offset(ir, tiler->rows.from, -tiler->top),
                     size_offset(ir, tiler->rows.to, tiler->bottom)};
    return (Cells){intersect(ir, rows, extent_of(tiler, recurrence, 0)),
                   extent_of(tiler, recurrence, 1), fixed_interval(tiler, 0, tiler->columns)};
}

static Stage copy_stage(const Expr *local, const Expr *memory, bool is_out) {
    return (Stage){.target = is_out ? memory : local, .value = is_out ? local : memory};
}

/* An edge goes element by element. */
static void copy_edge(const Tiler *tiler, Block *block, const Local *local, Cells cells,
                      bool is_out) {
    Cell cell = open_rows(tiler, block, cells);
    Stage *copy = &(Stage){0};
    *copy = copy_stage(local_place(tiler, local, cell.lane, cell.offset),
                       at_point(tiler, local->source, cell.row, cell.column), is_out);
    block = add_loop(tiler->builder, cell.block, cell.index, NULL);
    add_stages(tiler->builder, &add_stmt(tiler->builder, block, (Stmt){STMT_POINT})->body,
               ONE(StagePointers, &copy));
}

/* The rectangle, for elements of the local's type. */
static Local rectangle_for(const Tiler *tiler, const Local *local) {
    Local rectangle = {
        .pitch = whole_multiple(tiler->columns, CACHE_LINE / type_size(local->source->type))};
    rectangle.buffer = duplicate(tiler->ir->context, tiler->rectangle, sizeof(Buffer));
    rectangle.buffer->type = local->source->type;
    return rectangle;
}

static void copy_rows(const Tiler *tiler, Block *block, const Local *local, Cells cells,
                      bool is_out) {
    Ir *ir = tiler->ir;
    Local rectangle = rectangle_for(tiler, local);
    Cell cell = open_rows(tiler, block, cells);
    const Size *position = size_add(ir, size_scale(ir, cell.lane, rectangle.pitch), cell.offset);
    add_vectors(tiler, cell.block, cell.index,
                copy_stage(element_of(ir, rectangle.buffer, position),
                           at_point(tiler, local->source, cell.row, cell.column), is_out));
}

static void add_transpose(const Tiler *tiler, Block *block, const Local *local, bool is_out) {
    Ir *ir = tiler->ir;
    Local sides[] = {rectangle_for(tiler, local), *local};
    int lines[] = {tiler->lanes, tiler->columns}, size = type_size(local->source->type);
    const Size *line = size_index(ir, "line", number(tiler, lines[is_out]));
    add_stmt(tiler->builder, block,
             (Stmt){STMT_TRANSPOSE, .index = line, .size = number(tiler, lines[!is_out]),
                    .place = element_of(ir, sides[is_out].buffer,
                                        size_scale(ir, line, sides[is_out].pitch)),
                    .local = sides[!is_out].buffer,
                    .pitch = number(tiler, (int64_t)sides[!is_out].pitch * size),
                    .lanes = PIECE_BYTES / size, .is_short = true});
}

static void copy_along_rows(const Tiler *tiler, Block *block, const Local *local, bool is_out) {
    Ir *ir = tiler->ir;
    Interval rows = tiler->rows;
    if (local->recurrence) rows = intersect(ir, rows, extent_of(tiler, local->recurrence, 0));
    const Size *index = index_over(ir, "row", rows), *row = size_add(ir, rows.from, index);
    const Size *lane = size_offset(ir, size_sub(ir, row, tiler->rows.from), tiler->top);
    add_vectors(tiler, block, index,
                copy_stage(local_place(tiler, local, lane, NULL),
                           at_point(tiler, local->source, row, number(tiler, 0)), is_out));
}

static void load_along_columns(const Tiler *tiler, Block *block, const Local *local) {
    Ir *ir = tiler->ir;
    int skew = tiler->front->skew;
    const Size *end =
        size_offset(ir, tiler->first_step, tiler->columns - tiler->left + skew * tiler->top);
    Interval interval =
        intersect(ir, fixed_interval(tiler, 0, tiler->columns + skew * tiler->lanes),
                  (Interval){size_sub(ir, end, tiler->column_count), end});
    const Size *index = index_over(ir, "column", interval),
               *position = size_add(ir, interval.from, index);
    const Size *column = size_sub(ir, size_offset(ir, end, -1), position);
    add_vectors(tiler, block, index,
                copy_stage(element_of(ir, local->buffer, position),
                           at_point(tiler, local->source, number(tiler, 0), column), false));
}

/* The steps before the tile, the rows above it, and what lies beside the nest. */
static void load_edges(const Tiler *tiler, Block *block, const Local *local, const Size *tile) {
    Ir *ir = tiler->ir;
    Cells all = all_cells(tiler, local->recurrence), own = own_cells(tiler);
    const Size *index = size_index(ir, "lane", number(tiler, (int64_t)tiler->left * local->pitch));
    add_vectors(tiler, add_if_less(tiler, block, number(tiler, 0), tile), index,
                copy_stage(local_place(tiler, local, index, number(tiler, 0)),
                           local_place(tiler, local, index, number(tiler, tiler->length)), false));
    copy_edge(tiler, add_if_less(tiler, block, tile, number(tiler, 1)), local,
              (Cells){own.rows, all.columns, fixed_interval(tiler, 0, tiler->left)}, false);
    copy_edge(tiler, block, local, (Cells){{all.rows.from, own.rows.from}, all.columns, all.window},
              false);
    const Size *slant = number(tiler, tiler->left + tiler->front->skew * tiler->band);
    copy_edge(tiler, add_if_less(tiler, block, tiler->first_step, slant), local,
              (Cells){own.rows, {all.columns.from, own.columns.from}, all.window}, false);
    const Size *end = size_offset(ir, tiler->first_step, tiler->columns);
    copy_edge(tiler, add_if_less(tiler, block, own.columns.to, end), local,
              (Cells){own.rows, {own.columns.to, all.columns.to}, all.window}, false);
}

/* The last rows, the last steps of a task, and the nest's last column. */
static void store_edges(const Tiler *tiler, Block *block, const Local *local, const Size *tile) {
    Ir *ir = tiler->ir;
    Cells own = own_cells(tiler);
    own.window = fixed_interval(tiler, tiler->left, tiler->length);
    Interval last = {size_offset(ir, own.rows.to, -larger(tiler->top, 1)), own.rows.to};
    copy_edge(tiler, block, local, (Cells){intersect(ir, last, own.rows), own.columns, own.window},
              true);
    copy_edge(tiler, add_if_less(tiler, block, index_extent(tile), size_offset(ir, tile, 2)), local,
              (Cells){own.rows, own.columns, fixed_interval(tiler, tiler->length, tiler->left)},
              true);
    last = (Interval){size_offset(ir, own.columns.to, -1), own.columns.to};
    const Size *end = size_offset(ir, tiler->first_step, tiler->length);
    copy_edge(tiler, add_if_less(tiler, block, last.from, end), local,
              (Cells){own.rows, last, own.window}, true);
}

static void load_local(const Tiler *tiler, Block *block, const Local *local, const Size *tile) {
    const Recurrence *recurrence = local->recurrence;
    if (local->axes == ALONG_ROWS) {
        copy_along_rows(tiler, block, local, false);
    } else if (local->axes == ALONG_COLUMNS) {
        load_along_columns(tiler, block, local);
    } else if (recurrence && recurrence->is_fresh) {
        load_edges(tiler, block, local, tile);
    } else {
        copy_rows(tiler, block, local, recurrence ? all_cells(tiler, recurrence) : own_cells(tiler),
                  false);
        add_transpose(tiler, block, local, false);
    }
}

static void store_local(const Tiler *tiler, Block *block, const Local *local, const Size *tile) {
    Ir *ir = tiler->ir;
    if (local->axes == ALONG_ROWS) {
        copy_along_rows(tiler, block, local, true);
        return;
    }
    if (local->recurrence->is_transient) {
        store_edges(tiler, block, local, tile);
        return;
    }
    add_transpose(tiler, block, local, true);
    Cells own = own_cells(tiler), all = all_cells(tiler, local->recurrence);
    EACH(store, tiler->front->neighbours) {
        if (!store->writes || &tiler->locals.items[store->recurrence] != local) continue;
        Interval rows = interval_moved(ir, own.rows, number(tiler, store->rows));
        Interval columns = interval_moved(ir, own.columns, number(tiler, store->columns));
        copy_rows(
            tiler, block, local,
            (Cells){intersect(ir, rows, all.rows), intersect(ir, columns, all.columns),
                    fixed_interval(tiler, tiler->left + steps_to(tiler, store), tiler->length)},
            true);
    }
}

/* ---- The steps of a tile ---- */

static const Expr *in_tile(Tiler *tiler, const Expr *node) {
    Ir *ir = tiler->ir;
    const void **done = table_slot(ir->context, &tiler->rewritten, &node->id, sizeof node->id);
    if (*done) return *done;
    const Size *column = size_offset(ir, tiler->step, tiler->left);
    const Neighbour *neighbour = find_neighbour(tiler->front, node);
    if (neighbour)
        return *done = local_place(tiler, &tiler->locals.items[neighbour->recurrence],
                                   size_offset(ir, tiler->lane, neighbour->rows),
                                   size_offset(ir, column, steps_to(tiler, neighbour)));
    const Local *local = find_local(tiler, node);
    if (local) return *done = local_place(tiler, local, tiler->lane, column);
    if (!axes_of(tiler->front, node))
        return *done = at_point(tiler, node, number(tiler, 0), number(tiler, 0));
    Expr model = *node;
    for (int i = 0; i < 3 && node->operands[i]; i++)
        model.operands[i] = in_tile(tiler, node->operands[i]);
    return *done = expr_make(ir, model);
}

/* Whether the lane has a point of the nest in this step, compared in lanes as wide as `type`. */
static const Expr *is_active(const Tiler *tiler, ow_type type) {
    Ir *ir = tiler->ir;
    const Size *skew = number(tiler, tiler->front->skew);
    const Size *next = size_add(ir, size_add(ir, tiler->first_step, tiler->step), skew);
    Interval interval =
        intersect(ir,
                  (Interval){size_div(ir, size_sub(ir, next, tiler->column_count), skew),
                             size_div(ir, next, skew)},
                  (Interval){number(tiler, 0), interval_length(ir, tiler->rows)});
    const Size *position = size_sub(ir, size_offset(ir, tiler->lane, -tiler->top), interval.from);
    type = integer_type(type_size(type), false);
    return expr_apply(ir, OP_LESS, expr_size(ir, type, position),
                      expr_size(ir, type, interval_length(ir, interval)));
}

/* The steps wait for each other, so there is time to ask for a row of the next tile in each. */
static void prefetch_next(const Tiler *tiler, Block *block, const Local *local) {
    Ir *ir = tiler->ir;
    if (local->axes != PLANE || (local->recurrence && local->recurrence->is_transient)) return;
    const Size *depth =
        size_div(ir, size_scale(ir, tiler->step, tiler->lanes), number(tiler, tiler->length));
    const Size *column = size_sub(ir, size_offset(ir, tiler->first_step, tiler->length),
                                  size_scale(ir, depth, tiler->front->skew));
    ExprList nodes = expr_nodes(ir, local->source);
    EACH(node, nodes) {
        if (!(*node)->buffer || expr_is_picked(*node) || axes_of(tiler->front, *node) != PLANE)
            continue;
        const Expr *place = at_point(tiler, *node, size_add(ir, tiler->rows.from, depth), column);
        add_stmt(tiler->builder, block,
                 (Stmt){STMT_PREFETCH, .place = place,
                        .size = number(tiler, (int64_t)tiler->length * type_size(place->type))});
    }
}

static void add_steps(Tiler *tiler, Block *block, const Size *steps) {
    Ir *ir = tiler->ir;
    tiler->step = size_index(
        ir, "step",
        size_min(ir, number(tiler, tiler->length), size_sub(ir, steps, tiler->first_step)));
    tiler->lane = size_index(ir, "lane", number(tiler, tiler->lanes));
    block = add_loop(tiler->builder, block, tiler->step, NULL);
    EACH(local, tiler->locals) prefetch_next(tiler, block, local);
    Stmt *loop = add_stmt(tiler->builder, block,
                          (Stmt){STMT_VECTOR, .index = tiler->lane, .lanes = tiler->lanes,
                                 .least_lanes = tiler->lanes});
    EACH(store, tiler->front->stores) {
        const Expr *place = in_tile(tiler, store->target);
        const Expr *value =
            expr_select(ir, is_active(tiler, place->type), in_tile(tiler, store->value), place);
        add_stmt(tiler->builder, &loop->body, (Stmt){STMT_STORE, .place = place, .value = value});
    }
}

/* A check that varies with one loop alone is made again in each tile, which costs little. */
static void add_check(const Tiler *tiler, Block *block, const Stage *check) {
    Ir *ir = tiler->ir;
    Axes axes = axes_of(tiler->front, check->condition) | axes_of(tiler->front, check->value);
    Cell cell = {block, index_over(ir, "row", tiler->rows), .column = number(tiler, 0)};
    cell.row = size_add(ir, tiler->rows.from, cell.index);
    if (axes & ALONG_COLUMNS) {
        Cells cells = own_cells(tiler);
        if (axes == ALONG_COLUMNS) cells.rows.to = size_offset(ir, cells.rows.from, 1);
        cell = open_rows(tiler, block, cells);
    }
    add_vectors(tiler, cell.block, cell.index,
                (Stage){.target = at_point(tiler, check->target, cell.row, cell.column),
                        .value = at_point(tiler, check->value, cell.row, cell.column),
                        .condition = at_point(tiler, check->condition, cell.row, cell.column),
                        .failure = check->failure});
}

static void add_bands(Tiler *tiler, Block *block, Interval bands, Interval tiles) {
    Ir *ir = tiler->ir;
    const Size *band = index_over(ir, "band", bands);
    block = add_loop(tiler->builder, block, band, NULL);
    const Size *first =
        add_let(tiler->builder, block, size_scale(ir, size_add(ir, bands.from, band), tiler->band),
                tiler->row_count);
    const Size *height =
        add_let(tiler->builder, block,
                size_min(ir, number(tiler, tiler->band), size_sub(ir, tiler->row_count, first)),
                number(tiler, tiler->band + 1));
    tiler->rows = (Interval){first, size_add(ir, first, height)};
    const Size *steps = size_add(ir, tiler->column_count,
                                 size_scale(ir, size_offset(ir, height, -1), tiler->front->skew));
    tiles.to = size_min(ir, tiles.to, size_ceil_div(ir, steps, number(tiler, tiler->length)));
    const Size *tile = index_over(ir, "tile", tiles);
    block = add_loop(tiler->builder, block, tile, NULL);
    tiler->first_step =
        add_let(tiler->builder, block,
                size_scale(ir, size_add(ir, tiles.from, tile), tiler->length), steps);
    EACH(check, tiler->front->checks) add_check(tiler, block, check);
    EACH(local, tiler->locals) load_local(tiler, block, local, tile);
    add_steps(tiler, block, steps);
    EACH(local, tiler->locals)
        if (local->recurrence) store_local(tiler, block, local, tile);
}

/* ---- Tasks ---- */

/* Opens the tasks (p, q) of a table, in lines of equal 2 * p + q, and gives the present one. Short
 * lines are spread over all tasks of the launch, as each thread has an equal share of those. */
static Block *add_lines(Tiler *tiler, const Size *const counts[2], const Size *task[2]) {
    Ir *ir = tiler->ir;
    const Size *lag = size_min(ir, counts[1], number(tiler, 2));
    const Size *lines = size_add(ir, size_mul(ir, lag, size_offset(ir, counts[0], -1)), counts[1]);
    const Size *most = as_argument(ir, size_min(ir, counts[0], size_ceil_div(ir, counts[1], lag)));
    const Size *slot = size_index(ir, "task", most), *line = size_index(ir, "wavefronts", lines);
    Block *block = add_launches(tiler->builder, line, tiler->outer.to, slot);
    lag = as_argument(ir, lag);
    const Size *height = as_argument(ir, counts[0]), *next = size_add(ir, line, lag);
    Interval all =
        intersect(ir,
                  (Interval){size_div(ir, size_sub(ir, next, as_argument(ir, counts[1])), lag),
                             size_div(ir, next, lag)},
                  (Interval){number(tiler, 0), height});
    Interval own = nth_share(ir, slot, most, interval_length(ir, all));
    block = add_if_less(tiler, block, own.from, own.to);
    task[0] = add_let(tiler->builder, block, size_add(ir, all.from, own.from), height);
    task[1] = size_sub(ir, line, size_mul(ir, lag, task[0]));
    return block;
}

static void add_wavefront_tasks(Tiler *tiler) {
    Ir *ir = tiler->ir;
    const Wavefront *front = tiler->front;
    const Size *rows = index_extent(front->row), *columns = index_extent(front->column);
    const Size *one = number(tiler, 1), *points = size_mul(ir, rows, columns);
    int slant = front->skew * tiler->band;
    const Size *bands = size_ceil_div(ir, rows, number(tiler, tiler->band));
    const Size *tiles =
        size_ceil_div(ir, size_offset(ir, columns, slant), number(tiler, tiler->length));
    bool is_cut = !likely_at_least(ir, count_points(ir, front->batch), ENOUGH_NESTS) &&
                  !likely_at_most(ir, points, POINTS_FOR_ONE_THREAD / (front->pass ? 8 : 1));
    /* A chunk is longer than a band's slant, or it would need more of the band above. */
    const Size *least = number(tiler, larger(FEWEST_TILES_IN_A_CHUNK, slant / tiler->length + 1));
    const Size *chunk =
        is_cut && !front->pass
            ? size_max(ir, least, size_ceil_div(ir, tiles, number(tiler, CHUNKS_IN_A_BAND)))
            : tiles;
    const Size *strip = is_cut ? one : bands, *strips = is_cut ? bands : one;
    const Size *counts[] = {front->pass ? index_extent(front->pass) : strips,
                            front->pass ? strips
                            : is_cut    ? size_ceil_div(ir, tiles, chunk)
                                        : one};
    const Size *task[2];
    Block *block = add_lines(tiler, counts, task);
    if (front->pass) PUSH(ir->context, tiler->outer.from, front->pass);
    if (front->pass) PUSH(ir->context, tiler->outer.to, task[0]);
    Kernel *kernel = tiler->builder->kernel;
    const Size *height = size_min(ir, rows, size_scale(ir, strip, tiler->band));
    const Size *width = size_min(ir, columns, size_scale(ir, chunk, tiler->length));
    note_tile(ir->context, kernel, front->row, height);
    note_tile(ir->context, kernel, front->column, width);
    kernel->work = size_scale(ir, size_mul(ir, kernel->task_count, size_mul(ir, height, width)),
                              (int64_t)sizeof(Bits));
    add_bands(tiler, block, nth_interval(ir, task[front->pass != NULL], as_argument(ir, strip)),
              nth_interval(ir, front->pass ? number(tiler, 0) : task[1], as_argument(ir, chunk)));
}

const Kernel *schedule_wavefront(Ir *ir, const Kernel *model, const Wavefront *front,
                                 const Target *target) {
    StagePointers stages = stage_leaves(ir->context, front->stores);
    EACH(check, front->checks) PUSH(ir->context, stages, check);
    Builder builder = open_kernel(model, stages, ir, target);
    builder.is_large = false; /* it has prefetches of its own */
    builder.kernel->schedule.layout = LAYOUT_WAVEFRONT;
    add_phrase(ir->context, &builder.kernel->schedule.choices, "skews %s by %d * %s",
               front->column->name, front->skew, front->row->name);
    Tiler tiler = {ir, &builder, front, .row_count = as_argument(ir, index_extent(front->row)),
                   .column_count = as_argument(ir, index_extent(front->column))};
    EACH(index, front->batch) {
        PUSH(ir->context, tiler.outer.from, *index);
        PUSH(ir->context, tiler.outer.to,
             size_index(ir, (*index)->name, as_argument(ir, index_extent(*index))));
    }
    EACH(recurrence, front->recurrences) {
        const Expr *frame =
            expr_load(ir, recurrence->frame->buffer, recurrence->frame->sizes, NULL);
        PUSH(ir->context, tiler.locals, (Local){frame, recurrence, axes_of(front, frame)});
        if (recurrence->is_transient)
            add_phrase(ir->context, &builder.kernel->schedule.choices,
                       "stores only the edges of %s", buffer_title(ir->context, frame->buffer));
    }
    Table seen = {0};
    EACH(store, front->stores) add_inputs(&tiler, store->value, &seen);
    choose_tile(&tiler);
    reserve_locals(&tiler);
    add_wavefront_tasks(&tiler);
    return builder.kernel;
}
