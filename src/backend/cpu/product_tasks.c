/* Shares out the rows of a product, alone or in a group. A sum has the same bits for any sharing.
 */
#include "backend/cpu/product.h"
#include "ir/bounds.h"

enum {
    SHORT_TILE = 64,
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
 * weights. Otherwise a band is tall, as each reads the right factor again. If each packs it again,
 * that costs more than outgrowing the cache. */
static const Size *rows_in_a_band(const Product *product, const Size *rows, bool is_packed) {
    Ir *ir = product->nest->ir;
    bool is_dot = product_term(product)->kind == EXPR_DOT; /* each step is a word */
    const Size *row_bytes = size_scale(ir, count_points(ir, nest_reduced(product->nest)),
                                       is_dot ? 4 : type_size(nest_factor(product->nest, 0)->type));
    /* A band takes all the panels that any of its rows needs. */
    const Size *most =
        has_constant_factor(product) || result_mask(product->nest)
            ? size_constant(ir, BAND_ROWS)
            : rows_in_cache(product->builder, row_bytes, is_packed ? BAND_ROWS : MOST_BAND_ROWS,
                            (is_dot ? 2 : 1) * MOST_BAND_ROWS);
    return even_band(ir, rows, most, product->height);
}

/* A task is one strip, so that any number of threads get even shares. Each takes them in runs. */
static void add_strips(const Product *product) {
    Builder *builder = product->builder;
    Ir *ir = builder->ir;
    const Size *rows = count_points(ir, product->rows);
    const Size *tall = rows_in_a_band(product, rows, product->rights.items[0].packed);
    const Size *ruled = has_rules(product->rows) ? product->rows.items[0] : NULL;
    if (ruled) tall = ruled_tile(ir, ruled, tall);
    const Size *height = size_constant(ir, product->height);
    const Size *band = size_index(ir, "band", size_alias(ir, size_ceil_div(ir, rows, tall)));
    const Size *strip = size_index(ir, "strip", size_alias(ir, size_ceil_div(ir, tall, height)));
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
    /* Only a constraint makes a band that ends within a strip. */
    const Size *pitch = ruled ? as_argument(ir, tall) : size_mul(ir, index_extent(strip), height);
    const Size *first = size_mul(ir, band, pitch);
    const Size *from = size_add(ir, first, size_mul(ir, strip, height));
    const Size *end = ruled ? size_atom(ir, SIZE_MINIMUM, size_add(ir, first, pitch), rows) : rows;
    const Size *to =
        size_atom(ir, SIZE_MINIMUM, size_add(ir, from, size_mul(ir, run, height)), end);
    const Expr *is_within =
        expr_apply(ir, OP_LESS, expr_size(ir, OW_I64, from), expr_size(ir, OW_I64, rows));
    block = &add_stmt(builder, block, (Stmt){STMT_IF, .condition = is_within})->body;
    PUSH(ir->context, builder->kernel->schedule.tiles,
         (TileNote){ruled ? ruled->name : "rows", size_min(ir, tall, rows), rows});
    add_product_rows(product, block, (RowRange){from, to, tall}, false);
}

/* Completes the product's schedule, and returns whether an earlier kernel is to pack. */
static bool choose_packing(const Product *product, bool repays_a_kernel) {
    FactorPacking packing = has_constant_factor(product) ? PACKED_ONCE
                            : repays_a_kernel            ? PACKED_AHEAD
                            : product->member            ? PACKED_BY_STEPS
                                                         : PACKED_BY_BLOCKS;
    PUSH(product->nest->ir->context, product->builder->kernel->schedule.products,
         (RegisterTile){product->height, product->lanes, product_term(product),
                        nest_factor(product->nest, 1), packing});
    return packing == PACKED_ONCE || packing == PACKED_AHEAD;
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

/* Long sums make short bands. A model has a workspace for the copy that spares them the packing. */
static bool has_many_bands(const Product *product) {
    Ir *ir = product->nest->ir;
    const Size *rows = count_points(ir, product->rows);
    return ir->is_general && size_is_constant(rows) &&
           likely_holds(ir, size_scale(ir, rows_in_a_band(product, rows, true), 2), IS_LESS, rows);
}

KernelList schedule_product(Program *program, const Kernel *model, Nest nest, const Target *target,
                            const Target *host) {
    Packers packers = {program, model, host};
    Builder builder = start_kernel(model, &nest, target);
    parameterize_extents(&nest, NULL);
    parameterize_strides(&nest);
    Product product = shape_product(&builder, &nest, NULL);
    builder.kernel->schedule.layout = LAYOUT_PRODUCT;
    bool is_reused = is_packed_ahead(&product) || has_many_bands(&product) ||
                     likely_at_least(nest.ir, count_points(nest.ir, product.rows), MANY_ROWS);
    if (choose_packing(&product, is_reused)) pack_ahead(&packers, &product, nest_stages(&nest));
    add_strips(&product);
    PUSH(nest.ir->context, packers.kernels, builder.kernel);
    return packers.kernels;
}

bool lead_with_rows(Rows *rows) {
    SizeList candidates = rows->all.dims;
    bool has_products = false;
    EACH(part, rows->parts) {
        if (!part->nest.product || part->sums_columns) continue;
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

/* Each tile packs the right factors again, so it is as tall as the L2 cache allows. Sums down the
 * columns are also loaded and stored for each, which is worth outgrowing that cache. */
const Size *tile_for_products(const Rows *rows) {
    Ir *ir = rows->all.ir;
    const Size *bytes = size_constant(ir, 1);
    EACH(local, rows->locals)
        bytes =
            size_add(ir, bytes,
                     size_scale(ir, size_product(ir, (*local)->shape), type_size((*local)->type)));
    int least = (rows->has_column_sums ? 2 : 1) * FEWEST_BAND_ROWS;
    const Size *most = rows_in_cache(rows->builder, bytes, least, BAND_ROWS);
    return even_band(ir, index_extent(rows->row.dim), most, 2);
}

/* A model has a workspace for the copy. An operator allocates one only if long rows leave it short
 * tiles, and the copy is small beside its operands. */
static bool has_room_for_copy(const Rows *rows, const Expr *right) {
    Ir *ir = rows->all.ir;
    const Size *bytes =
        size_scale(ir, size_product(ir, right->buffer->shape), type_size(right->type));
    return ir->is_general ||
           (likely_at_most(ir, rows->row.tile, SHORT_TILE) &&
            likely_holds(ir, size_scale(ir, bytes, 2), IS_AT_MOST, rows->builder->kernel->traffic));
}

/* Many tiles of rows read the right factor, and the group does not compute it. */
static bool repays_packing_ahead(const Rows *rows, const Product *product) {
    Ir *ir = product->nest->ir;
    const Expr *right = nest_factor(product->nest, 1);
    EACH(index, right->indices)
        if (*index != product->lane && size_varies(index_extent(*index))) return false;
    if (!ir->is_general && has_tiles(product->nest))
        return !stages_write(nest_stages(&rows->all), right);
    return rows->row.dim && !product->may_skip && product->rights.count == 1 &&
           !expr_uses(right, rows->row.local) && !stages_write(nest_stages(&rows->all), right) &&
           likely_at_least(ir, index_extent(rows->row.dim), MANY_ROWS) &&
           has_room_for_copy(rows, right);
}

void add_product_part(Rows *rows, Block *block, Nest *nest) {
    Ir *ir = nest->ir;
    Product product = shape_product(rows->builder, nest, rows->row.local);
    EACH(part, rows->parts) product.may_skip |= searched_mask(&part->nest) != NULL;
    product.may_skip &= product.rows.count && !product.member && !has_constant_factor(&product);
    SizeList own_batches = product.batches;
    bool is_reused = !has_constant_factor(&product) && repays_packing_ahead(rows, &product);
    if (is_reused) {
        const Expr *right = nest_factor(nest, 1);
        SizeList own =
            list_join(ir->context, packed_order(&product, right), ONE(SizeList, &product.lane));
        product.batches =
            list_join(ir->context, list_without(ir->context, right->indices, own), own_batches);
    }
    if (choose_packing(&product, is_reused))
        pack_ahead(rows->packers, &product, nest_stages(&rows->all));
    SizeList own_rows = list_without(ir->context, product.rows, ONE(SizeList, &rows->row.local));
    const Size *most = count_points(ir, own_rows);
    if (own_rows.count < product.rows.count) most = size_mul(ir, most, rows->row.tile);
    RowRange range = {size_constant(ir, 0), count_points(ir, product.rows), most};
    add_product_rows(&product, add_loops(rows->builder, block, own_batches), range, true);
}

void add_column_product(Rows *rows, Nest *nest, Block *task, Block *tile, Block *last) {
    nest_insert(nest, nest->dims.count, rows->row.local, false);
    Product product = shape_product(rows->builder, nest, NULL);
    product.is_running = true;
    choose_packing(&product, false);
    add_running_product(&product, task, tile, last);
}
