/* The tile of a product that the registers hold. */
#include "backend/cpu/product.h"
#include "ir/bounds.h"

enum {
    MOST_HEIGHT = 8, /* each row needs a register for its address */
    BUSY_SUMS = 8,   /* fewer would wait for each other */
    FEW_ROWS = 32,
    LONG_LINE_BYTES = 2048
};

static const Size *find_columns(const Nest *nest) {
    const Expr *left = nest_factor(nest, 0);
    for (int d = nest->kept - 1; d >= 0; d--) {
        const Size *dim = nest->dims.items[d];
        if (nest->product == PRODUCT_BY_COLUMNS
                ? !expr_uses(left, dim)
                : expr_uses(nest_factor(nest, 1), dim) && has_stride(nest->ir, left, dim, 1))
            return dim;
    }
    raise_error(nest->ir->context, OW_ERR_INTERNAL, "internal error: a product with no columns");
}

/* Wider tiles load less for each multiplication, but leave more lanes of the last panel idle. */
static int count_vectors(Ir *ir, const Size *columns, int lanes, int most) {
    static const int cost_of_a_vector[] = {0, 140, 110, 102, 100};
    if (!size_is_constant(columns)) {
        int vectors = 1;
        while (vectors < most && !seems_at_most(ir, columns, (int64_t)vectors * lanes))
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

static void choose_tile(Product *product, const Size *columns) {
    const Isa *isa = product->builder->target->isa;
    int lanes = isa->vector_bytes / type_size(nest_factor(product->nest, 0)->type);
    int vectors = count_vectors(product->nest->ir, columns, lanes, isa->registers / 8);
    if (vectors < 1) vectors = 1;
    int height = (isa->registers - vectors - 1) / vectors;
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
    return right->buffer->phase != ONCE && !size_varies(rows) &&
           seems_at_most(ir, rows, FEW_ROWS) && has_stride(ir, right, dim, 1) &&
           seems_at_least(ir, columns, LONG_LINE_BYTES / 2 / type_size(right->type));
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

Product shape_product(Builder *builder, Nest *nest, const Size *row) {
    Context *context = nest->ir->context;
    Product product = {builder, nest};
    const Size *columns = find_columns(nest);
    SizeList kept = list_join(context, (SizeList){&row, row != NULL}, nest_kept(nest));
    EACH(dim, kept) {
        SizeList *kind = expr_uses(nest_factor(nest, 1), *dim) ? &product.batches : &product.rows;
        if (*dim != columns) PUSH(context, *kind, *dim);
    }
    const Size *extent = index_extent(columns);
    choose_tile(&product, extent);
    int panel_bytes = product.lanes * type_size(nest_factor(nest, 1)->type);
    product.panels_abreast =
        goes_abreast(&product, columns, extent) ? LONG_LINE_BYTES / panel_bytes : 1;
    cut_columns(&product, columns);
    return product;
}

const Size *packed_offset(const Product *product, SizeList steps) {
    Ir *ir = product->nest->ir;
    return size_scale(ir, flat_position(ir, steps),
                      (int64_t)product->lanes * type_size(nest_factor(product->nest, 1)->type));
}
