/* The loops of a product over some of its rows. */
#include "backend/cpu/product.h"
#include "ir/bounds.h"

enum { STEPS = 256, SHALLOW_STEPS = 16 }; /* in a block */
enum { LIGHT_COST = 24 };

/* How the sum is cut. */
typedef struct Blocks {
    SizeList loops;    /* go through the blocks */
    SizeList steps;    /* within one */
    Renaming renaming; /* of the dimension that is cut, if any */
    const Size *most;  /* steps in a block */
} Blocks;

static const Size *as_argument(Ir *ir, const Size *size) {
    return size_is_constant(size) ? size : size_alias(ir, size);
}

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

/* The innermost dimensions that fit are whole in each block. The next is cut. */
static Blocks cut_sum(const Product *product) {
    Ir *ir = product->nest->ir;
    SizeList dims = nest_reduced(product->nest);
    int depth = product->member ? SHALLOW_STEPS : STEPS;
    Blocks blocks = {.most = size_constant(ir, 1)};
    int first = dims.count;
    for (; first > 0; first--) {
        const Size *extent = index_extent(dims.items[first - 1]);
        const Size *more = size_mul(ir, blocks.most, extent);
        if ((first == 1 && !size_is_constant(extent)) || !seems_at_most(ir, more, depth)) break;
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
static ListedRows list_rows(const Product *product, Block *point, RowRange range,
                            const Expr *access) {
    Builder *builder = product->builder;
    Ir *ir = builder->ir;
    const Size *first = at_zero(ir, read_offset(access), product->rows);
    const Buffer *list =
        add_local(builder, "rows", OW_I64, size_scale(ir, range.most, sizeof(int64_t)));
    add_stmt(builder, point,
             (Stmt){STMT_STORE, .place = element_of(ir, list, row_in_range(product, range)),
                    .value = expr_size(ir, OW_I64, size_sub(ir, read_offset(access), first))});
    return (ListedRows){
        expr_read(ir, access->buffer, at_zero(ir, first, ONE(SizeList, &product->lane)), NULL),
        element_of(ir, list, size_constant(ir, 0))};
}

/* The last store that takes whole vectors to memory, or NULL. */
static const Expr *main_result(const Product *product) {
    Ir *ir = product->nest->ir;
    const Expr *result = NULL;
    EACH(stage, product->nest->outer) {
        const Expr *place = (*stage)->target;
        if (place->kind == EXPR_READ && place->buffer->kind != BUFFER_LOCAL &&
            size_is_affine(ir, read_offset(place)) && has_stride(ir, place, product->lane, 1))
            result = place;
    }
    return result;
}

static const Expr *packed_block(const Product *product, Block *block, Blocks blocks) {
    Ir *ir = product->nest->ir;
    const Expr *source = expr_rename(ir, nest_factor(product->nest, 1), blocks.renaming);
    if (product->packed) {
        SizeList steps = packed_order(product);
        return expr_read(ir, product->packed,
                         size_rename(ir, packed_offset(product, steps), blocks.renaming), NULL);
    }
    const Size *bytes =
        size_scale(ir, blocks.most, (int64_t)product->lanes * type_size(source->type));
    const Buffer *local = add_local(product->builder, source->buffer->name, source->type, bytes);

    add_packing(product, block, source, blocks.steps, element_of(ir, local, size_constant(ir, 0)));
    return expr_read(ir, local, packed_offset(product, blocks.steps), NULL);
}

static void add_sums(const Product *product, Block *block, Stmt sums, ProductBlock parts) {
    Ir *ir = product->nest->ir;
    Blocks blocks = cut_sum(product);
    block = add_loop(product->builder, add_loops(product->builder, block, blocks.loops),
                     product->member, NULL);
    parts.left.place = expr_rename(ir, parts.left.place, blocks.renaming);
    parts.right = packed_block(product, block, blocks);
    sums.product = duplicate(ir->context, &parts, sizeof parts);
    sums.indices = blocks.steps;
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
    if (stages_cost(ir, after.outer) > LIGHT_COST || product->lanes % least) {
        add_vector_loop(builder, add_row_loop(product, block, range), product->lane, after.outer, 1)
            ->fetches = false;
        return;
    }
    Stmt *loop = add_stmt(
        builder, block,
        (Stmt){STMT_VECTOR, .index = product->lane, .lanes = product->lanes, .least_lanes = least});
    add_stages(builder, add_row_loop(product, &loop->body, range), after.outer);
}

/* The first sum of the present panel. */
static const Expr *add_tile(const Product *product, RowRange range) {
    Ir *ir = product->nest->ir;
    ow_type type = nest_factor(product->nest, 0)->type;
    const Size *count =
        size_scale(ir, size_offset(ir, range.most, product->height), product->lanes);
    const Buffer *tile =
        add_local(product->builder, "sums", type,
                  size_scale(ir, count, (int64_t)product->panels_abreast * type_size(type)));
    return element_of(ir, tile,
                      product->member ? size_mul(ir, product->member, as_argument(ir, count))
                                      : size_constant(ir, 0));
}

void add_product_rows(const Product *product, Block *block, RowRange range, bool has_all_panels) {
    Builder *builder = product->builder;
    ProductKind kind = product->nest->product;
    Block *point =
        &add_stmt(builder, add_row_loop(product, block, range), (Stmt){STMT_POINT})->body;
    ProductBlock parts = {kind, list_rows(product, point, range, nest_factor(product->nest, 0)),
                          .sums = add_tile(product, range), .height = product->height,
                          .last_height = product->last_height};
    const Expr *result = main_result(product);
    if (result) parts.results = list_rows(product, point, range, result);
    if (has_all_panels) block = add_loop(builder, block, product->panel, NULL);
    add_sums(product, block,
             (Stmt){STMT_PRODUCT, .size = size_sub(builder->ir, range.to, range.from),
                    .local = parts.sums->buffer, .lanes = product->lanes,
                    .fetches = product->packed && kind == PRODUCT_BY_COLUMNS},
             parts);
    add_epilogue(product, add_loop(builder, block, product->member, NULL), range, parts.sums);
}
