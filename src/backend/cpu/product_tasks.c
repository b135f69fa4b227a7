/* How the rows and panels of a product are shared out. A sum has the same bits however that is. */
#include "backend/cpu/product.h"
#include "ir/bounds.h"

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

/* As many as take half of the second cache, within limits. */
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
    const Size *row_bytes = size_scale(ir, count_points(ir, nest_reduced(product->nest)),
                                       type_size(nest_factor(product->nest, 0)->type));
    const Size *most = product->packed && product->packed->phase == ONCE
                           ? size_constant(ir, BAND_ROWS)
                           : rows_in_cache(product->builder, row_bytes, BAND_ROWS, MOST_BAND_ROWS);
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
    const Size *tasks[] = {band, product->panel, strip};
    Block *block = add_tasks(
        builder, list_join(ir->context, product->batches, (SizeList){tasks, COUNT_OF(tasks)}));
    builder->kernel->body.items[0]->index = run;
    const Size *from =
        size_mul(ir, size_add(ir, size_mul(ir, band, index_extent(strip)), strip), height);
    const Size *to =
        size_atom(ir, SIZE_MINIMUM, size_add(ir, from, size_mul(ir, run, height)), rows);
    const Expr *has_rows =
        expr_apply(ir, OP_LESS, expr_size(ir, OW_I64, from), expr_size(ir, OW_I64, rows));
    block = &add_stmt(builder, block, (Stmt){STMT_IF, .condition = has_rows})->body;
    PUSH(ir->context, builder->kernel->tiles, (TileNote){"rows", size_min(ir, tall, rows), rows});
    add_product_rows(product, block, (RowRange){from, to, tall}, false);
}

KernelList schedule_product(Program *program, const Kernel *model, Nest nest, const Target *target,
                            const Target *host) {
    Context *context = nest.ir->context;
    KernelList kernels = {0};
    Builder builder = start_kernel(model, &nest, target);
    hide_extents(&nest, NULL);
    hide_strides(&nest);
    Product product = shape_product(&builder, &nest, NULL);
    const Buffer *right = nest_factor(&nest, 1)->buffer;
    if (right->phase == ONCE ||
        seems_at_least(nest.ir, count_points(nest.ir, product.rows), MANY_ROWS)) {
        const Kernel *packer = pack_whole(program, model, &product, host);
        if (packer) PUSH(context, kernels, packer);
        Stage *left = &(Stage){.target = nest_factor(&nest, 0), .value = nest_factor(&nest, 0)};
        StagePointers others =
            nest_stages(&(Nest){nest.ir, .inner = ONE(StagePointers, &left), .outer = nest.outer});
        replace_buffer(&builder, right, product.packed, others);
    }
    add_strips(&product);
    PUSH(context, kernels, builder.kernel);
    return kernels;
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
    const Size *row = candidates.items[candidates.count - 1];
    nest_remove(&rows->all, row);
    nest_insert(&rows->all, rows->all.kept, row, true);
    return true;
}

/* Each tile packs the right factors again, so it is as tall as the second cache allows. */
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

void add_product_part(Rows *rows, Block *block, Nest *nest) {
    Ir *ir = nest->ir;
    Product product = shape_product(rows->builder, nest, rows->row.local);
    SizeList own_rows = list_without(ir->context, product.rows, ONE(SizeList, &rows->row.local));
    const Size *most = count_points(ir, own_rows);
    if (own_rows.count < product.rows.count) most = size_mul(ir, most, rows->row.tile);
    RowRange range = {size_constant(ir, 0), count_points(ir, product.rows), most};
    add_product_rows(&product, add_loops(rows->builder, block, product.batches), range, true);
}
