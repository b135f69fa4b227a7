/* The loops of a product over some of its rows: the blocks of the sum, and then the epilogue. */
#include "backend/cpu/product.h"
#include "ir/bounds.h"
#include "ir/span.h"

enum { SHALLOW_STEPS = 16 }; /* in a block */
enum { LIGHT_COST = 24 };

static void cut_dimension(Builder *builder, Blocks *blocks, const Size *dim, const Size *most) {
    Ir *ir = builder->ir;
    const Size *extent = index_extent(dim), *tile = even_tile(ir, dim, most, 1);
    if (dim->rule) {
        tile = size_min(ir, ruled_tile(ir, dim, tile), extent);
        note_tile(ir->context, builder->kernel, dim, tile);
    }
    tile = as_argument(ir, tile);
    const Size *number = size_index(ir, "block", as_argument(ir, size_ceil_div(ir, extent, tile)));
    const Size *start = size_mul(ir, number, tile);
    const Size *step = size_index(ir, dim->name, size_min(ir, tile, size_sub(ir, extent, start)));
    PUSH(ir->context, blocks->loops, number);
    blocks->steps = list_join(ir->context, ONE(SizeList, &step), blocks->steps);
    blocks->most = size_mul(ir, blocks->most, tile);
    PUSH(ir->context, blocks->renaming.from, dim);
    PUSH(ir->context, blocks->renaming.to, size_add(ir, start, step));
}

/* Whether blocks are packed from a model's fed weights in which all steps of a column lie together,
 * as in a layer of PyTorch's. */
static bool has_whole_columns(const Product *product) {
    Ir *ir = product->nest->ir;
    const Expr *right = nest_factor(product->nest, 1);
    const Size *column =
        size_scale(ir, count_points(ir, nest_reduced(product->nest)), type_size(right->type));
    return ir->is_general && right == product_term(product)->operands[1] && !product->member &&
           !product->rights.items[0].packed && right->buffer->kind == BUFFER_OPERAND &&
           product->height > 1 && size_is_constant(column) &&
           size_stride(ir, read_offset(right), product->lane) == column;
}

/* A convolution's channels are innermost in its image, but lie outside the taps in such weights. A
 * block is then a few channels with all their taps, so that it can be packed by a transpose. */
static bool has_channels_outside(const Product *product) {
    SizeList dims = nest_reduced(product->nest);
    return dims.count > 1 && !has_rules(dims) && has_whole_columns(product) &&
           count_points(product->nest->ir, list_slice(dims, 0, dims.count - 1))->hint <=
               BLOCK_STEPS / SHALLOW_STEPS &&
           has_stride(product->nest->ir, nest_factor(product->nest, 1), dims.items[dims.count - 2],
                      1);
}

/* The first `count` go last. */
static SizeList rotated(Context *context, SizeList list, int count) {
    return list_join(context, list_slice(list, count, list.count - count),
                     list_slice(list, 0, count));
}

/* The innermost dimensions that fit are whole in each block. The next is split, as is any
 * with a constraint. */
static Blocks cut_sum(const Product *product) {
    Ir *ir = product->nest->ir;
    SizeList dims = list_without(ir->context, nest_reduced(product->nest), product->planes);
    dims = list_join(ir->context, dims, product->planes); /* a word is never cut */
    if (has_channels_outside(product)) dims = rotated(ir->context, dims, dims.count - 1);
    int64_t depth = product->member ? SHALLOW_STEPS : BLOCK_STEPS;
    if (product->is_running) return (Blocks){.steps = dims, .most = size_constant(ir, depth)};
    if (!product->decodes_ahead) { /* a block has as many words as it would have floats */
        SizeList within = steps_of(product, nest_factor(product->nest, 1), (SizeList){0});
        depth = depth * count_points(ir, product->planes)->hint / count_points(ir, within)->hint;
    }
    Blocks blocks = {.most = size_constant(ir, 1)};
    int first = dims.count;
    for (; first > 0 && !dims.items[first - 1]->rule; first--) {
        const Size *extent = index_extent(dims.items[first - 1]);
        const Size *more = size_mul(ir, blocks.most, extent);
        if ((first == 1 && !size_is_constant(extent)) || !likely_at_most(ir, more, depth)) break;
        blocks.most = more;
    }
    blocks.steps = list_slice(dims, first, dims.count - first);
    if (first == 0) return blocks;
    SizeList outer = list_slice(dims, 0, first - 1);
    EACH(dim, outer)
        if (!(*dim)->rule) PUSH(ir->context, blocks.loops, *dim);
    const Size *room = size_div(ir, size_constant(ir, depth), blocks.most);
    const Size *one = size_constant(ir, 1);
    cut_dimension(product->builder, &blocks, dims.items[first - 1], size_max(ir, room, one));
    EACH(dim, outer)
        if ((*dim)->rule) cut_dimension(product->builder, &blocks, *dim, one);
    return blocks;
}

static const Size *at_zero(Ir *ir, const Size *size, SizeList indices) {
    EACH(index, indices) size = size_substitute(ir, size, *index, size_constant(ir, 0));
    return size;
}

Block *add_row_loop(const Product *product, Block *block, RowRange range) {
    if (!product->rows.count) return block;
    Stmt grid = {STMT_GRID, .indices = product->rows, .from = range.from, .to = range.to};
    return &add_stmt(product->builder, block, grid)->body;
}

const Size *row_in_range(const Product *product, RowRange range) {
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
    Expr decoded = *term;
    decoded.operands[1] = pack_block(product, block, term->operands[1], blocks);
    return expr_make(ir, decoded);
}

Stmt multiply_block(const Product *product, Block *block, Blocks blocks, Stmt sums,
                    ProductBlock parts) {
    Ir *ir = product->nest->ir;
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
    sums.from = size_offset(ir, flat_position(ir, blocks.loops), product->is_running);
    sums.to = count_points(ir, blocks.loops);
    return sums;
}

/* Fed weights come from memory. With whole columns, the next panel lies together too, and each
 * block fetches its share of it. */
static const Expr *share_of_next_panel(const Product *product, Blocks blocks) {
    Ir *ir = product->nest->ir;
    const Expr *right = nest_factor(product->nest, 1);
    SizeList steps = nest_reduced(product->nest);
    int size = type_size(right->type);
    const Size *first = at_zero(ir, read_offset(right), steps);
    const Size *share = size_scale(ir, blocks.most, (int64_t)product->lanes * size);
    first = size_substitute(ir, first, product->lane, size_constant(ir, product->lanes));
    return expr_read(ir, right->buffer,
                     size_add(ir, first, size_mul(ir, flat_position(ir, blocks.loops), share)),
                     NULL);
}

static void add_sums(const Product *product, Block *block, RowRange range, ProductBlock parts,
                     bool prefetches) {
    Builder *builder = product->builder;
    Stmt sums = {STMT_PRODUCT, .size = size_sub(builder->ir, range.to, range.from),
                 .local = parts.sums->buffer, .lanes = product->lanes, .prefetches = prefetches};
    if (term_mask(product->nest)) {
        add_masked_sums(product, block, range, sums, parts);
        return;
    }
    Blocks blocks = cut_sum(product);
    block = add_loop(builder, add_loops(builder, block, blocks.loops), product->member, NULL);
    block = skip_zero_block(product, block, blocks);
    if (has_whole_columns(product)) parts.unpacked = share_of_next_panel(product, blocks);
    sums = multiply_block(product, block, blocks, sums, parts);
    if (has_channels_outside(product))
        sums.indices = rotated(builder->ir->context, sums.indices, 1);
    add_stmt(builder, block, sums);
}

/* A panel is too narrow to be split again, and may as well store what nothing reads. */
static const Expr *unmask(Ir *ir, const Expr *node, void *state) {
    (void)state;
    if (!is_mask(node)) return node;
    const Expr *const *parts = node->operands;
    return is_undefined(parts[2]) ? parts[1] : expr_select(ir, parts[0], parts[1], parts[2]);
}

/* A light one goes down the rows with whole panels, so that biases and scales stay in registers. */
static void add_epilogue(const Product *product, Block *block, RowRange range, const Expr *sums,
                         bool keeps_masks) {
    Builder *builder = product->builder;
    Ir *ir = builder->ir;
    block = add_loop(builder, block, product->member, NULL);
    const Size *position =
        size_add(ir, size_scale(ir, row_in_range(product, range), product->lanes), product->lane);
    const Size *offset =
        size_add(ir, read_offset(sums), size_scale(ir, position, type_size(sums->type)));
    Nest after = {ir};
    EACH(stage, product->nest->outer)
        PUSH(ir->context, after.outer, duplicate(ir->context, *stage, sizeof **stage));
    if (!keeps_masks) nest_rewrite(&after, unmask, NULL);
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

/* With the lists of where the rows are, which it makes at the `point`. */
static ProductBlock list_reads(const Product *product, Block *point, RowRange range,
                               const Expr *sums) {
    Ir *ir = product->nest->ir;
    ProductBlock parts = {.sums = sums,
                          .height = product->height,
                          .last_height = product->last_height,
                          .has_all_heights = is_in_loop(product)};
    ExprList nodes = expr_nodes(ir, product_term(product));
    EACH(node, nodes)
        if ((*node)->buffer && expr_uses_any(*node, product->rows))
            PUSH(ir->context, parts.reads, list_rows(product, point, range, *node));
    return parts;
}

static Block *add_row_point(const Product *product, Block *block, RowRange range) {
    return &add_stmt(product->builder, add_row_loop(product, block, range), (Stmt){STMT_POINT})
                ->body;
}

void add_product_rows(const Product *product, Block *block, RowRange range, bool has_all_panels) {
    Builder *builder = product->builder;
    Block *point = add_row_point(product, block, range);
    ProductBlock parts = list_reads(product, point, range, add_tile(product, range));
    list_upcoming(product, point, range, &parts);
    const Expr *mask = result_mask(product->nest), *searched = searched_mask(product->nest);
    const Expr *is_shown = mask ? add_panel_test(product, block, range, mask) : NULL;
    if (has_all_panels) block = add_loop(builder, block, product->panel, NULL);
    if (mask) {
        Block epilogue = {0};
        add_epilogue(product, &epilogue, range, parts.sums, true);
        block = skip_masked_panel(product, block, is_shown, mask, epilogue);
    }
    add_sums(product, skip_hidden_panel(product, block, searched), range, parts,
             product->nest->product == PRODUCT_BY_COLUMNS && is_worth_prefetching(product));
    add_epilogue(product, block, range, parts.sums, false);
}

/* The sums of all rows lie panel after panel. A band of rows meets all panels while its left factor
 * is in the L1 cache. It is whole strips, so only the last band has a strip that runs over. */
void add_running_product(const Product *product, Block *task, Block *tile, Block *last) {
    Builder *builder = product->builder;
    Ir *ir = builder->ir;
    ow_type type = product_term(product)->type;
    SizeList panels = list_join(ir->context, product->batches, ONE(SizeList, &product->panel));
    const Size *rows = count_points(ir, product->rows), *zero = size_constant(ir, 0);
    const Size *pitch = as_argument(ir, size_offset(ir, rows, product->height));
    const Size *in_all = as_argument(ir, size_mul(ir, count_points(ir, panels), pitch));
    const Buffer *sums = add_local(
        builder, "sums", type, size_scale(ir, in_all, (int64_t)product->lanes * type_size(type)));
    clear_sums(product, task, element_of(ir, sums, zero), in_all);
    const Size *first = size_mul(ir, flat_position(ir, panels), pitch);
    add_epilogue(product, add_loops(builder, last, panels), (RowRange){zero, rows, rows},
                 element_of(ir, sums, size_scale(ir, first, product->lanes)), false);

    const Size *tall = round_up(ir, size_constant(ir, BAND_ROWS), product->height);
    const Size *band = index_of_pieces(ir, "band", rows, (int)tall->hint);
    RowRange shown = shown_rows(product, tile), range = {size_mul(ir, band, tall), NULL, tall};
    range.to = size_atom(ir, SIZE_MINIMUM, size_add(ir, range.from, tall), rows);
    Stmt bands = {STMT_LOOP, .index = band, .first = size_div(ir, shown.from, tall),
                  .end = size_ceil_div(ir, shown.to, tall), .size = size_constant(ir, 1)};
    Block *block = add_loops(builder, &add_stmt(builder, tile, bands)->body, product->batches);
    first = size_scale(ir, size_add(ir, first, range.from), product->lanes);
    ProductBlock parts = list_reads(product, add_row_point(product, block, range), range,
                                    element_of(ir, sums, first));
    add_sums(product, add_loop(builder, block, product->panel, NULL), range, parts, false);
}
