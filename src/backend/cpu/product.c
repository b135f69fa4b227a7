/* The schedule of a product: the tile that the registers hold, the loops around it, and its tasks.
 */
#include "backend/cpu/product.h"
#include "ir/bounds.h"

enum {
    MOST_HEIGHT = 8,         /* each row needs a register for its address */
    BUSY_SUMS = 8,           /* fewer would wait for each other */
    VECTORS_FOR_ONE_ROW = 3, /* likewise, where a strip has one row */
    FEW_ROWS = 32,
    ROWS_TO_DECODE_AHEAD = 16,
    LONG_LINE_BYTES = 2048
};

/* Only where the right factor is broadcast along them do the columns belong to neither factor. */
static const Size *find_columns(const Nest *nest) {
    const Expr *left = nest_factor(nest, 0);
    const Size *unused = NULL;
    for (int d = nest->kept - 1; d >= 0; d--) {
        const Size *dim = nest->dims.items[d];
        bool suits_left = nest->product == PRODUCT_BY_COLUMNS ? !expr_uses(left, dim)
                                                              : has_stride(nest->ir, left, dim, 1);
        if (suits_left && expr_uses(nest_factor(nest, 1), dim)) return dim;
        if (!unused && !expr_uses(left, dim)) unused = dim;
    }
    if (unused && nest->product == PRODUCT_BY_COLUMNS) return unused;
    raise_error(nest->ir->context, OW_ERR_INTERNAL, "internal error: a product with no columns");
}

/* Wider tiles load less for each multiplication, but leave more lanes of the last panel idle. */
static int count_vectors(Ir *ir, const Size *columns, int lanes, int most) {
    static const int cost_of_a_vector[] = {0, 140, 110, 102, 100};
    if (!size_is_constant(columns)) {
        int vectors = 1;
        while (vectors < most && !likely_at_most(ir, columns, (int64_t)vectors * lanes))
            vectors *= 2;
        return vectors;
    }
    int best = 0;
    double least = 0;
    for (int vectors = most; vectors > 0; vectors--) {
        int64_t panels = (columns->hint - 1) / ((int64_t)vectors * lanes) + 1;
        double cost = (double)panels * vectors * cost_of_a_vector[vectors];
        if (best && cost >= least) continue;
        best = vectors;
        least = cost;
    }
    return best;
}

/* Such a product is a recurrence's: its rows are the batch, and may well be one. */
static bool is_in_loop(const Product *product) {
    return product->builder->kernel->group->loops.count > 0;
}

/* Beside the sums and one row of the right factor: a word that holds its codes, or a dot's own. */
static int spare_registers(const Product *product, int vectors) {
    const Expr *core = term_core(product_term(product));
    bool has_words = product->planes.count || core->operands[1]->kind == EXPR_APPLY;
    return has_words && !product->decodes_ahead ? vectors + 2 : 1;
}

static void choose_tile(Product *product, const Size *columns) {
    const Isa *isa = product->builder->target->isa;
    int lanes = isa->vector_bytes / type_size(product_term(product)->type);
    int most = isa->registers / 8;
    if (is_in_loop(product) && most < VECTORS_FOR_ONE_ROW) most = VECTORS_FOR_ONE_ROW;
    int vectors = count_vectors(product->nest->ir, columns, lanes, most);
    if (vectors < 1) vectors = 1;
    int height = (isa->registers - vectors - spare_registers(product, vectors)) / vectors;
    product->lanes = vectors * lanes;
    product->height = height < MOST_HEIGHT ? height : MOST_HEIGHT;
    product->last_height = vectors > 2 || height < MOST_HEIGHT ? 2 : BUSY_SUMS / vectors;
    if (!product->rows.count) product->height = product->last_height = 1;
}

/* With few rows, reading the right factor is all the work, and memory serves long lines faster. */
static bool goes_abreast(const Product *product, const Size *dim, const Size *columns) {
    Ir *ir = product->nest->ir;
    const Expr *right = nest_factor(product->nest, 1);
    const Size *rows = count_points(ir, product->rows);
    return right == product_term(product)->operands[1] && !is_packed_ahead(product) &&
           !size_varies(rows) && likely_at_most(ir, rows, FEW_ROWS) &&
           has_stride(ir, right, dim, 1) &&
           likely_at_least(ir, columns, LONG_LINE_BYTES / 2 / type_size(right->type));
}

const Size *index_of_pieces(Ir *ir, const char *name, const Size *extent, int piece) {
    const Size *count = size_ceil_div(ir, extent, size_constant(ir, piece));
    return size_index(
        ir, name, size_is_constant(count) || size_varies(count) ? count : size_alias(ir, count));
}

static void cut_columns(Product *product, const Size *dim) {
    Ir *ir = product->nest->ir;
    const Size *extent = index_extent(dim);
    int width = product->lanes * product->panels_abreast;
    product->panel = index_of_pieces(ir, "panel", extent, width);
    const Size *start = size_scale(ir, product->panel, width);
    if (product->panels_abreast > 1) {
        const Size *left = size_min(ir, size_constant(ir, width), size_sub(ir, extent, start));
        product->member = index_of_pieces(ir, "member", left, product->lanes);
        start = size_add(ir, start, size_scale(ir, product->member, product->lanes));
    }
    const Size *lanes = size_constant(ir, product->lanes);
    note_tile(ir->context, product->builder->kernel, dim, size_min(ir, lanes, extent));
    product->lane = size_index(ir, dim->name, size_min(ir, lanes, size_sub(ir, extent, start)));
    nest_substitute(product->nest, dim, size_add(ir, start, product->lane));
}

static void find_rights(Product *product, const Size *column) {
    Ir *ir = product->nest->ir;
    ExprList nodes = expr_nodes(ir, product_term(product));
    product->rights.count = 0;
    EACH(node, nodes)
        if ((*node)->buffer && expr_uses(*node, column) && *node != nest_factor(product->nest, 0))
            PUSH(ir->context, product->rights, (Panels){*node});
}

/* Codes may be broadcast along a dimension that their scales move with. */
static bool is_batch(const Product *product, const Size *dim) {
    EACH(right, product->rights)
        if (expr_uses(right->source, dim)) return true;
    return expr_uses(term_core(product_term(product))->operands[1], dim);
}

/* A micro-kernel holds each value in lanes as wide as the sums'. Many rows also repay storing what
 * takes more than one operation to decode. */
static void choose_decoding(Product *product) {
    Ir *ir = product->nest->ir;
    const Expr *term = product_term(product), *block = expr_find(ir, term, EXPR_BLOCK_SUM);
    if (block) product->block = block->sizes;
    ExprList nodes = expr_nodes(ir, term);
    bool fits_lanes = true;
    int operations = 0;
    EACH(item, nodes) {
        const Expr *node = *item;
        if (node->kind == EXPR_SIZE && !block) product->planes = node->indices;
        operations += node->kind == EXPR_APPLY && node != term;
        bool widens = node->kind == EXPR_CAST && node->type != OW_BOOL;
        for (int i = 0; i < 3 && node->operands[i]; i++)
            if (node->operands[i]->kind == EXPR_READ)
                fits_lanes &= widens || type_size(node->operands[i]->type) >= 4;
        fits_lanes &= node->kind == EXPR_READ || node->type == OW_BOOL ||
                      type_size(node->type) == type_size(term->type);
    }
    const Size *rows = count_points(ir, product->rows);
    product->decodes_ahead =
        term_core(term)->kind != EXPR_DOT &&
        (!fits_lanes ||
         (operations && (size_varies(rows) || likely_at_least(ir, rows, ROWS_TO_DECODE_AHEAD))));
}

/* Sorts out the dimensions of an abstract nest, and splits its columns into panels. `row` is NULL,
 * or an index from outside the nest that is to be its first kind of row. */
static Product shape_product(Builder *builder, Nest *nest, const Size *row) {
    Context *context = nest->ir->context;
    Product product = {builder, nest};
    const Size *columns = find_columns(nest);
    SizeList kept = list_join(context, (SizeList){&row, row != NULL}, nest_kept(nest));
    find_rights(&product, columns);
    EACH(dim, kept) {
        SizeList *kind = is_batch(&product, *dim) ? &product.batches : &product.rows;
        if (*dim != columns) PUSH(context, *kind, *dim);
    }
    const Size *extent = index_extent(columns);
    choose_decoding(&product);
    choose_tile(&product, extent);
    int panel_bytes = product.lanes * type_size(nest_factor(nest, 1)->type);
    product.panels_abreast =
        goes_abreast(&product, columns, extent) ? LONG_LINE_BYTES / panel_bytes : 1;
    cut_columns(&product, columns);
    find_rights(&product, product.lane);
    return product;
}

const Size *packed_offset(const Product *product, SizeList steps, ow_type type) {
    Ir *ir = product->nest->ir;
    return size_scale(ir, flat_position(ir, steps), (int64_t)product->lanes * type_size(type));
}

/* ---- The loops over some of the rows ---- */

typedef struct RowRange {
    const Size *from, *to, *most; /* to - from <= most */
} RowRange;

enum { STEPS = 256, SHALLOW_STEPS = 16 }; /* in a block */
enum { LIGHT_COST = 24 };

/* How the sum is tiled. */
typedef struct Blocks {
    SizeList loops;    /* go through the blocks */
    SizeList steps;    /* within one */
    Renaming renaming; /* of the dimension that is split, if any */
    const Size *most;  /* steps in a block */
} Blocks;

static void cut_dimension(Ir *ir, Blocks *blocks, const Size *dim, const Size *most) {
    const Size *extent = index_extent(dim);
    const Size *tile = as_argument(ir, even_tile(ir, dim, most, 1));
    const Size *number = size_index(ir, "block", as_argument(ir, size_ceil_div(ir, extent, tile)));
    const Size *start = size_mul(ir, number, tile);
    const Size *step = size_index(ir, dim->name, size_min(ir, tile, size_sub(ir, extent, start)));
    PUSH(ir->context, blocks->loops, number);
    blocks->steps = list_join(ir->context, ONE(SizeList, &step), blocks->steps);
    blocks->most = size_mul(ir, blocks->most, tile);
    PUSH(ir->context, blocks->renaming.from, dim);
    PUSH(ir->context, blocks->renaming.to, size_add(ir, start, step));
}

/* The innermost dimensions that fit are whole in each block. The next is split. */
static Blocks cut_sum(const Product *product) {
    Ir *ir = product->nest->ir;
    SizeList dims = list_without(ir->context, nest_reduced(product->nest), product->planes);
    dims = list_join(ir->context, dims, product->planes); /* a word is never cut */
    int64_t depth = product->member ? SHALLOW_STEPS : STEPS;
    if (!product->decodes_ahead) { /* a block has as many words as it would have floats */
        SizeList within = steps_of(product, nest_factor(product->nest, 1), (SizeList){0});
        depth = depth * count_points(ir, product->planes)->hint / count_points(ir, within)->hint;
    }
    Blocks blocks = {.most = size_constant(ir, 1)};
    int first = dims.count;
    for (; first > 0; first--) {
        const Size *extent = index_extent(dims.items[first - 1]);
        const Size *more = size_mul(ir, blocks.most, extent);
        if ((first == 1 && !size_is_constant(extent)) || !likely_at_most(ir, more, depth)) break;
        blocks.most = more;
    }
    blocks.steps = list_slice(dims, first, dims.count - first);
    if (first == 0) return blocks;
    blocks.loops = list_slice(dims, 0, first - 1);
    const Size *room = size_div(ir, size_constant(ir, depth), blocks.most);
    cut_dimension(ir, &blocks, dims.items[first - 1], size_max(ir, room, size_constant(ir, 1)));
    return blocks;
}

static const Size *at_zero(Ir *ir, const Size *size, SizeList indices) {
    EACH(index, indices) size = size_substitute(ir, size, *index, size_constant(ir, 0));
    return size;
}

static Block *add_row_loop(const Product *product, Block *block, RowRange range) {
    if (!product->rows.count) return block;
    Stmt grid = {STMT_GRID, .indices = product->rows, .from = range.from, .to = range.to};
    return &add_stmt(product->builder, block, grid)->body;
}

static const Size *row_in_range(const Product *product, RowRange range) {
    Ir *ir = product->nest->ir;
    return product->rows.count ? size_sub(ir, flat_position(ir, product->rows), range.from)
                               : size_constant(ir, 0);
}

/* With a list of where the rows are, a strip may cross from one line of an image to the next. */
static TileAccess list_rows(const Product *product, Block *point, RowRange range,
                            const Expr *access) {
    Builder *builder = product->builder;
    Ir *ir = builder->ir;
    const Size *first = at_zero(ir, read_offset(access), product->rows);
    TileAccess listed = {
        access,
        expr_read(ir, access->buffer, at_zero(ir, first, ONE(SizeList, &product->lane)), NULL),
        .has_lanes = expr_uses(access, product->lane)};
    if (!expr_uses_any(access, product->rows)) return listed;
    const Buffer *list =
        add_local(builder, "rows", OW_I64, size_scale(ir, range.most, sizeof(int64_t)));
    add_stmt(builder, point,
             (Stmt){STMT_STORE, .place = element_of(ir, list, row_in_range(product, range)),
                    .value = expr_size(ir, OW_I64, size_sub(ir, read_offset(access), first))});
    listed.offsets = element_of(ir, list, size_constant(ir, 0));
    return listed;
}

/* The epilogue's last store and last load, of those that take whole vectors of each row. */
static void list_upcoming(const Product *product, Block *point, RowRange range,
                          ProductBlock *parts) {
    Ir *ir = product->nest->ir;
    const Expr *last[2] = {0};
    ExprList nodes = all_nodes(ir, product->nest->outer);
    EACH(node, nodes)
        if ((*node)->kind == EXPR_READ && (*node)->buffer->kind != BUFFER_LOCAL &&
            !(*node)->inside && !expr_is_picked(*node) && size_is_affine(ir, read_offset(*node)) &&
            has_stride(ir, *node, product->lane, 1) && expr_uses_any(*node, product->rows))
            last[stages_write(product->nest->outer, *node)] = *node;
    if (last[0]) parts->addends = list_rows(product, point, range, last[0]);
    if (last[1]) parts->results = list_rows(product, point, range, last[1]);
}

/* In a depthwise convolution, neighbouring rows have most of their taps in common. With few taps,
 * the cache sets the pace, and not the loads. */
static int find_slide(const Product *product, const Expr *term, SizeList steps) {
    enum { FEWEST_TAPS = 4, MOST_TAPS = 7, MOST_SLIDE = 2 };
    Ir *ir = product->nest->ir;
    if (product->nest->product != PRODUCT_BY_LANES || term->kind != EXPR_APPLY || !steps.count ||
        term->operands[0]->kind != EXPR_READ || term->operands[1]->kind != EXPR_READ ||
        !type_is_float(term->type) || !product->rows.count)
        return 0;
    const Size *tap = steps.items[steps.count - 1], *taps = index_extent(tap);
    if (!size_is_constant(taps) || taps->hint < FEWEST_TAPS || taps->hint > MOST_TAPS) return 0;
    const Size *row = product->rows.items[product->rows.count - 1];
    const Size *pitch = stride_of(ir, nest_factor(product->nest, 0), row);
    for (int slide = 1; slide <= MOST_SLIDE; slide++)
        if (pitch == size_scale(ir, stride_of(ir, term->operands[0], tap), slide)) return slide;
    return 0;
}

static const Expr *in_panel(const Product *product, const Buffer *buffer, const Size *offset) {
    Ir *ir = product->nest->ir;
    offset = size_add(ir, offset, size_scale(ir, product->lane, type_size(buffer->type)));
    return expr_read(ir, buffer, offset, NULL);
}

/* Copies what the value is for the steps of a block into a local buffer. */
static const Expr *pack_block(const Product *product, Block *block, const Expr *value,
                              Blocks blocks) {
    Ir *ir = product->nest->ir;
    SizeList steps = steps_of(product, value, blocks.steps);
    const Size *bytes = size_mul(ir, blocks.most, count_points(ir, product->block));
    bytes =
        size_div(ir, bytes, count_points(ir, list_without(ir->context, product->planes, steps)));
    bytes = size_scale(ir, bytes, (int64_t)product->lanes * type_size(value->type));
    const Buffer *local = add_local(
        product->builder, value->buffer ? value->buffer->name : "decoded", value->type, bytes);
    add_packing(product, block, value, steps, element_of(ir, local, size_constant(ir, 0)));
    return in_panel(product, local, packed_offset(product, steps, value->type));
}

/* The term in a block, with its right factor in panels. */
static const Expr *packed_term(const Product *product, Block *block, Blocks blocks) {
    Ir *ir = product->nest->ir;
    const Expr *term = expr_rename(ir, product_term(product), blocks.renaming);
    EACH(right, product->rights) {
        const Expr *source = expr_rename(ir, right->source, blocks.renaming);
        const Size *offset =
            packed_offset(product, packed_order(product, right->source), source->type);
        term = expr_replace(ir, term, source,
                            right->packed ? in_panel(product, right->packed,
                                                     size_rename(ir, offset, blocks.renaming))
                                          : pack_block(product, block, source, blocks));
    }
    if (!product->decodes_ahead) return term;
    return expr_apply(ir, OP_MUL, term->operands[0],
                      pack_block(product, block, term->operands[1], blocks));
}

/* `parts` has the reads that move with the rows. */
static void add_sums(const Product *product, Block *block, Stmt sums, ProductBlock parts) {
    Ir *ir = product->nest->ir;
    Blocks blocks = cut_sum(product);
    block = add_loop(product->builder, add_loops(product->builder, block, blocks.loops),
                     product->member, NULL);
    block = skip_zero_block(product, block, expr_rename(ir, product_term(product), blocks.renaming),
                            blocks.steps, flat_position(ir, blocks.loops));
    parts.term = packed_term(product, block, blocks);
    parts.unrolled = list_join(
        ir->context, product->decodes_ahead ? (SizeList){0} : product->planes, product->block);
    EACH(left, parts.reads) {
        left->read = expr_rename(ir, left->read, blocks.renaming);
        left->place = expr_rename(ir, left->place, blocks.renaming);
    }
    ExprList nodes = expr_nodes(ir, parts.term);
    EACH(node, nodes) {
        bool is_known = !(*node)->buffer;
        EACH(left, parts.reads) is_known |= left->read == *node;
        if (!is_known)
            PUSH(ir->context, parts.reads, list_rows(product, NULL, (RowRange){0}, *node));
    }
    parts.slide = find_slide(product, parts.term, blocks.steps);
    sums.product = duplicate(ir->context, &parts, sizeof parts);
    sums.indices = list_without(ir->context, blocks.steps, parts.unrolled);
    if (!product->decodes_ahead)
        sums.indices = list_join(ir->context, sums.indices, product->planes);
    sums.from = flat_position(ir, blocks.loops);
    sums.to = count_points(ir, blocks.loops);
    add_stmt(product->builder, block, sums);
}

/* A light one goes down the rows with whole panels, so that biases and scales stay in registers. */
static void add_epilogue(const Product *product, Block *block, RowRange range, const Expr *sums) {
    Builder *builder = product->builder;
    Ir *ir = builder->ir;
    const Size *position =
        size_add(ir, size_scale(ir, row_in_range(product, range), product->lanes), product->lane);
    const Size *offset =
        size_add(ir, read_offset(sums), size_scale(ir, position, type_size(sums->type)));
    Nest after = {ir, .outer = product->nest->outer};
    nest_replace(&after, product->nest->inner.items[0]->target,
                 expr_read(ir, sums->buffer, offset, NULL));
    int least = lanes_for(builder, after.outer, product->lane);
    int words = builder->target->isa->vector_bytes / 4;
    bool is_narrow = least > words && product->lanes % words == 0 &&
                     suits_short_vectors(builder, after.outer, product->lane);
    if (is_narrow) {
        least = words; /* a panel may have fewer lanes than a register has bytes */
    } else if (stages_cost(ir, after.outer) > LIGHT_COST || product->lanes % least) {
        add_vector_loop(builder, add_row_loop(product, block, range), product->lane, after.outer, 1)
            ->prefetches = false;
        return;
    }
    Stmt *loop = add_stmt(
        builder, block,
        (Stmt){STMT_VECTOR, .index = product->lane, .lanes = product->lanes, .least_lanes = least});
    add_stages(builder, add_row_loop(product, &loop->body, range), after.outer);
}

/* A loop finds a factor that fits still in the cache, and prefetches would only delay its loads. */
static bool is_worth_prefetching(const Product *product) {
    Ir *ir = product->nest->ir;
    const Buffer *packed = NULL;
    EACH(right, product->rights)
        if (right->source == nest_factor(product->nest, 1)) packed = right->packed;
    return packed && !product->decodes_ahead &&
           !(is_in_loop(product) &&
             likely_at_most(ir, packed->shape.items[0],
                            product->builder->target->cache_bytes / type_size(packed->type)));
}

/* The first sum of the present panel. */
static const Expr *add_tile(const Product *product, RowRange range) {
    Ir *ir = product->nest->ir;
    ow_type type = product_term(product)->type;
    const Size *count =
        size_scale(ir, size_offset(ir, range.most, product->height), product->lanes);
    const Buffer *tile =
        add_local(product->builder, "sums", type,
                  size_scale(ir, count, (int64_t)product->panels_abreast * type_size(type)));
    return element_of(ir, tile,
                      product->member ? size_mul(ir, product->member, as_argument(ir, count))
                                      : size_constant(ir, 0));
}

/* With `has_all_panels` it loops over the panels; else that index is in scope. */
static void add_product_rows(const Product *product, Block *block, RowRange range,
                             bool has_all_panels) {
    Builder *builder = product->builder;
    ProductKind kind = product->nest->product;
    Block *point =
        &add_stmt(builder, add_row_loop(product, block, range), (Stmt){STMT_POINT})->body;
    ProductBlock parts = {.sums = add_tile(product, range),
                          .height = product->height,
                          .last_height = product->last_height,
                          .has_all_heights = is_in_loop(product)};
    ExprList nodes = expr_nodes(builder->ir, product_term(product));
    EACH(node, nodes)
        if ((*node)->buffer && expr_uses_any(*node, product->rows))
            PUSH(builder->ir->context, parts.reads, list_rows(product, point, range, *node));
    list_upcoming(product, point, range, &parts);
    if (has_all_panels) block = add_loop(builder, block, product->panel, NULL);
    add_sums(product, skip_hidden_panel(product, block),
             (Stmt){STMT_PRODUCT, .size = size_sub(builder->ir, range.to, range.from),
                    .local = parts.sums->buffer, .lanes = product->lanes,
                    .prefetches = kind == PRODUCT_BY_COLUMNS && is_worth_prefetching(product)},
             parts);
    add_epilogue(product, add_loop(builder, block, product->member, NULL), range, parts.sums);
}

/* ---- Tasks: a sum has the same bits however they are shared out ---- */

enum {
    FEWEST_BAND_ROWS = 24,
    BAND_ROWS = 96,
    MOST_BAND_ROWS = 264,
    MANY_ROWS = 768 /* from here on, the right factor is packed once for all bands */
};

/* One band, or an even number of them that have at most `most` rows. */
static const Size *even_band(Ir *ir, const Size *rows, const Size *most, int multiple) {
    const Size *bands = size_ceil_div(ir, rows, most);
    bands = size_min(ir, round_up(ir, bands, 2), size_offset(ir, size_scale(ir, bands, 2), -1));
    return round_up(ir, size_ceil_div(ir, rows, bands), multiple);
}

/* As many as take half of the L2 cache, within limits. */
static const Size *rows_in_cache(const Builder *builder, const Size *row_bytes, int least,
                                 int most) {
    Ir *ir = builder->ir;
    const Size *room =
        size_div(ir, size_constant(ir, builder->target->second_cache_bytes / 2), row_bytes);
    return size_min(ir, size_max(ir, room, size_constant(ir, least)), size_constant(ir, most));
}

/* Threads take neighbouring tasks, and so whole bands where there are enough. In a model, a thread
 * then reads the rows that it wrote in the last kernel, which is worth more than reading fewer
 * weights. Otherwise a band is tall, as each reads or packs the right factor again. */
static const Size *rows_in_a_band(const Product *product, const Size *rows) {
    Ir *ir = product->nest->ir;
    bool is_dot = product_term(product)->kind == EXPR_DOT; /* each step is a word */
    const Size *row_bytes = size_scale(ir, count_points(ir, nest_reduced(product->nest)),
                                       is_dot ? 4 : type_size(nest_factor(product->nest, 0)->type));
    const Size *most = has_constant_factor(product)
                           ? size_constant(ir, BAND_ROWS)
                           : rows_in_cache(product->builder, row_bytes, BAND_ROWS,
                                           (is_dot ? 2 : 1) * MOST_BAND_ROWS);
    return even_band(ir, rows, most, product->height);
}

/* A task is one strip, so that any number of threads get even shares. Each takes them in runs. */
static void add_strips(const Product *product) {
    Builder *builder = product->builder;
    Ir *ir = builder->ir;
    const Size *rows = count_points(ir, product->rows);
    const Size *tall = rows_in_a_band(product, rows);
    const Size *height = size_constant(ir, product->height);
    const Size *band = size_index(ir, "band", size_alias(ir, size_ceil_div(ir, rows, tall)));
    const Size *strip = size_index(ir, "strip", size_alias(ir, size_div(ir, tall, height)));
    const Size *run = size_index(ir, "run", size_constant(ir, NO_LIMIT));
    /* Batches that read the same rows, as phases do, take each band while it is in the cache. */
    SizeList inner =
        list_without(ir->context, product->batches, nest_factor(product->nest, 0)->indices);
    SizeList tasks = list_without(ir->context, product->batches, inner);
    PUSH(ir->context, tasks, band);
    tasks = list_join(ir->context, tasks, inner);
    PUSH(ir->context, tasks, product->panel);
    PUSH(ir->context, tasks, strip);
    Block *block = add_tasks(builder, tasks);
    builder->kernel->body.items[0]->index = run;
    const Size *from =
        size_mul(ir, size_add(ir, size_mul(ir, band, index_extent(strip)), strip), height);
    const Size *to =
        size_atom(ir, SIZE_MINIMUM, size_add(ir, from, size_mul(ir, run, height)), rows);
    const Expr *is_within =
        expr_apply(ir, OP_LESS, expr_size(ir, OW_I64, from), expr_size(ir, OW_I64, rows));
    block = &add_stmt(builder, block, (Stmt){STMT_IF, .condition = is_within})->body;
    PUSH(ir->context, builder->kernel->tiles, (TileNote){"rows", size_min(ir, tall, rows), rows});
    add_product_rows(product, block, (RowRange){from, to, tall}, false);
}

/* The kernel, which has the `stages`, then reads the packed copies instead. */
static void pack_ahead(Packers *packers, Product *product, StagePointers stages) {
    Ir *ir = product->nest->ir;
    Stage *rest = &(Stage){.target = nest_factor(product->nest, 0), .value = product_term(product)};
    StagePointers others = {0};
    EACH(stage, stages)
        PUSH(ir->context, others, *stage == product->nest->inner.items[0] ? rest : *stage);
    EACH(right, product->rights) {
        const Kernel *packer =
            pack_whole(packers->program, packers->model, product, right, packers->host);
        if (packer) PUSH(ir->context, packers->kernels, packer);
        rest->value =
            expr_replace(ir, rest->value, right->source, expr_constant(ir, right->source->type, 0));
        replace_buffer(product->builder, right->source->buffer, right->packed, others);
    }
}

KernelList schedule_product(Program *program, const Kernel *model, Nest nest, const Target *target,
                            const Target *host) {
    Packers packers = {program, model, host};
    Builder builder = start_kernel(model, &nest, target);
    parameterize_extents(&nest, NULL);
    parameterize_strides(&nest);
    Product product = shape_product(&builder, &nest, NULL);
    if (is_packed_ahead(&product) ||
        likely_at_least(nest.ir, count_points(nest.ir, product.rows), MANY_ROWS))
        pack_ahead(&packers, &product, nest_stages(&nest));
    add_strips(&product);
    PUSH(nest.ir->context, packers.kernels, builder.kernel);
    return packers.kernels;
}

bool lead_with_rows(Rows *rows) {
    SizeList candidates = rows->all.dims;
    bool has_products = false;
    EACH(part, rows->parts) {
        if (!part->nest.product) continue;
        has_products = true;
        candidates =
            list_without(rows->all.ir->context, candidates, nest_factor(&part->nest, 1)->indices);
    }
    if (!has_products || !candidates.count) return has_products;
    /* The last, unless it is far shorter, as a group of heads is than their tokens. */
    const Size *row = candidates.items[0];
    EACH(other, candidates)
        if (likely_holds(rows->all.ir, index_extent(row), IS_AT_MOST,
                         size_scale(rows->all.ir, index_extent(*other), 2)))
            row = *other;
    nest_remove(&rows->all, row);
    nest_insert(&rows->all, rows->all.kept, row, true);
    return true;
}

/* Each tile packs the right factors again, so it is as tall as the L2 cache allows. */
const Size *tile_for_products(const Rows *rows) {
    Ir *ir = rows->all.ir;
    const Size *bytes = size_constant(ir, 1);
    EACH(local, rows->locals)
        bytes =
            size_add(ir, bytes,
                     size_scale(ir, size_product(ir, (*local)->shape), type_size((*local)->type)));
    const Size *most = rows_in_cache(rows->builder, bytes, FEWEST_BAND_ROWS, BAND_ROWS);
    return even_band(ir, index_extent(rows->row.dim), most, 2);
}

/* Many tiles of rows read the right factor, and the group does not compute it. A model has a
 * workspace for the copy, where an operator would allocate one for it. */
static bool repays_packing_ahead(const Rows *rows, const Product *product) {
    Ir *ir = product->nest->ir;
    const Expr *right = nest_factor(product->nest, 1);
    EACH(index, right->indices)
        if (*index != product->lane && size_varies(index_extent(*index))) return false;
    return ir->is_general && rows->row.dim && !product->may_skip && product->rights.count == 1 &&
           !expr_uses(right, rows->row.local) && !stages_write(nest_stages(&rows->all), right) &&
           likely_at_least(ir, index_extent(rows->row.dim), MANY_ROWS);
}

void add_product_part(Rows *rows, Block *block, Nest *nest) {
    Ir *ir = nest->ir;
    Product product = shape_product(rows->builder, nest, rows->row.local);
    if (has_constant_factor(&product)) pack_ahead(rows->packers, &product, nest_stages(&rows->all));
    EACH(part, rows->parts) product.may_skip |= hides_sums(&part->nest);
    product.may_skip &= product.rows.count && !product.member && !has_constant_factor(&product);
    SizeList own_batches = product.batches;
    if (!has_constant_factor(&product) && repays_packing_ahead(rows, &product)) {
        const Expr *right = nest_factor(nest, 1);
        SizeList own =
            list_join(ir->context, packed_order(&product, right), ONE(SizeList, &product.lane));
        product.batches =
            list_join(ir->context, list_without(ir->context, right->indices, own), own_batches);
        pack_ahead(rows->packers, &product, nest_stages(&rows->all));
    }
    SizeList own_rows = list_without(ir->context, product.rows, ONE(SizeList, &rows->row.local));
    const Size *most = count_points(ir, own_rows);
    if (own_rows.count < product.rows.count) most = size_mul(ir, most, rows->row.tile);
    RowRange range = {size_constant(ir, 0), count_points(ir, product.rows), most};
    add_product_rows(&product, add_loops(rows->builder, block, own_batches), range, true);
}
