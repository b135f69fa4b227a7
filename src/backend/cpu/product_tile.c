/* The shape of a product: its rows, columns and batches, and the tile that the registers hold. */
#include "backend/cpu/product.h"
#include "ir/bounds.h"

#include <math.h>

enum {
    MOST_HEIGHT = 8,         /* each row needs a register for its address */
    BUSY_SUMS = 8,           /* fewer would wait for each other */
    VECTORS_FOR_ONE_ROW = 3, /* likewise, where a strip has one row */
    PAIRS_HEIGHT = 4,
    COSTLY_TERM = 16,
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
    int best = 1;
    double least = INFINITY;
    for (int vectors = most; vectors > 0; vectors--) {
        int64_t panels = (columns->hint - 1) / ((int64_t)vectors * lanes) + 1;
        double cost = (double)panels * vectors * cost_of_a_vector[vectors];
        if (cost >= least) continue;
        best = vectors;
        least = cost;
    }
    return best;
}

/* Its further loads of columns, its constants, and what it computes on the way. */
static int registers_for_pair(const Product *product, int vectors) {
    ExprList nodes = expr_nodes(product->nest->ir, term_value(product_term(product)));
    int count = 2 + (product->rights.count - 1) * vectors, operations = 0;
    EACH(node, nodes) {
        count += (*node)->kind == EXPR_CONSTANT;
        operations += (*node)->operands[0] != NULL;
    }
    return count + (operations > 2);
}

/* Beside the sums and one row of the right factor: a word that holds its codes, or a dot's own. */
static int spare_registers(const Product *product, int vectors) {
    const Expr *core = term_core(product_term(product));
    if (core->kind == EXPR_PAIR) return registers_for_pair(product, vectors);
    bool has_words = product->planes.count || core->operands[1]->kind == EXPR_APPLY;
    return has_words && !product->decodes_ahead ? vectors + 2 : 1;
}

const Size *ruled_tile(Ir *ir, const Size *dim, const Size *usual) {
    const TileRule *rule = dim->rule;
    if (!rule) return usual;
    usual = round_up(ir, size_max(ir, usual, size_constant(ir, rule->least)), rule->multiple);
    return size_min(ir, usual, size_constant(ir, rule->most));
}

/* A tile of columns is a run of panels: of whole ones, if the constraint allows that. */
static const Size *tile_of_columns(Ir *ir, const Size *dim, int lanes) {
    const TileRule *rule = dim->rule;
    int64_t whole =
        rule ? round_up(ir, size_constant(ir, rule->least), lanes * rule->multiple)->hint : 0;
    return ruled_tile(ir, dim, size_constant(ir, rule && whole <= rule->most ? whole : lanes));
}

static void choose_tile(Product *product, const Size *dim) {
    Ir *ir = product->nest->ir;
    const Isa *isa = product->builder->target->isa;
    int lanes = isa->vector_bytes / type_size(product_term(product)->type);
    int most = isa->registers / 8;
    if (is_in_loop(product) && most < VECTORS_FOR_ONE_ROW) most = VECTORS_FOR_ONE_ROW;
    /* A costly term keeps the processor busy with few sums, and more would only be more code. */
    bool is_costly = product_term(product)->kind == EXPR_PAIR &&
                     stages_cost(ir, product->nest->inner) > COSTLY_TERM;
    if (is_costly) most = 2;
    int vectors = count_vectors(ir, index_extent(dim), lanes, most);
    const Size *width = tile_of_columns(ir, dim, vectors * lanes);
    note_tile(ir->context, product->builder->kernel, dim, size_min(ir, width, index_extent(dim)));
    if (width->hint % ((int64_t)vectors * lanes)) vectors = count_vectors(ir, width, lanes, most);
    if (width->hint % ((int64_t)vectors * lanes)) product->odd_width = width->hint;
    int height = (isa->registers - vectors - spare_registers(product, vectors)) / vectors;
    if (is_costly || height < 2) height = 2;
    /* Where a dot is a multiplication and an addition, a short loop keeps the multipliers busier.
     */
    const Expr *term = product_term(product);
    if (term->kind == EXPR_DOT && isa->dots[term->bits].right == OW_I16 && product->decodes_ahead &&
        height > PAIRS_HEIGHT)
        height = PAIRS_HEIGHT;
    product->lanes = vectors * lanes;
    product->height = height < MOST_HEIGHT ? height : MOST_HEIGHT;
    product->last_height = vectors > 2 || height < MOST_HEIGHT ? 2 : BUSY_SUMS / vectors;
    EACH(row, product->rows)
        if ((*row)->rule && (*row)->rule->most < product->height)
            product->height = (int)(*row)->rule->most;
    if (!product->rows.count) product->height = product->last_height = 1;
}

/* With few rows, reading the right factor is all the work, and memory serves long lines faster. */
static bool goes_abreast(const Product *product, const Size *dim, const Size *columns) {
    Ir *ir = product->nest->ir;
    const Expr *right = nest_factor(product->nest, 1);
    const Size *rows = count_points(ir, product->rows);
    return right == product_term(product)->operands[1] && !is_packed_ahead(product) &&
           !term_mask(product->nest) && !has_rules(product->nest->dims) && !size_varies(rows) &&
           !size_varies(count_points(ir, nest_reduced(product->nest))) &&
           likely_at_most(ir, rows, FEW_ROWS) && has_stride(ir, right, dim, 1) &&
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
    const Size *lanes = size_constant(ir, product->lanes), *start;
    if (product->odd_width) {
        const Size *tile = size_constant(ir, product->odd_width);
        const Size *panels = size_ceil_div(ir, tile, lanes);
        const Size *whole = size_mul(ir, size_div(ir, extent, tile), size_mul(ir, panels, lanes));
        product->panel =
            index_of_pieces(ir, "panel", size_add(ir, whole, size_mod(ir, extent, tile)), width);
        const Size *within = size_mul(ir, size_mod(ir, product->panel, panels), lanes);
        start = size_add(ir, size_mul(ir, size_div(ir, product->panel, panels), tile), within);
        lanes = size_min(ir, lanes, size_sub(ir, tile, within));
    } else {
        product->panel = index_of_pieces(ir, "panel", extent, width);
        start = size_scale(ir, product->panel, width);
    }
    if (product->panels_abreast > 1) {
        const Size *left = size_min(ir, size_constant(ir, width), size_sub(ir, extent, start));
        product->member = index_of_pieces(ir, "member", left, product->lanes);
        start = size_add(ir, start, size_scale(ir, product->member, product->lanes));
    }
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
        (term_core(term)->kind == EXPR_APPLY && !fits_lanes) ||
        ((term_core(term)->kind == EXPR_APPLY ||
          (term->kind == EXPR_DOT && product->planes.count)) &&
         operations && (size_varies(rows) || likely_at_least(ir, rows, ROWS_TO_DECODE_AHEAD)));
}

Product shape_product(Builder *builder, Nest *nest, const Size *row) {
    Context *context = nest->ir->context;
    Product product = {builder, nest};
    const Size *columns = find_columns(nest);
    SizeList kept = list_join(context, (SizeList){&row, row != NULL}, nest_kept(nest));
    find_rights(&product, columns);
    kept = list_without(context, kept, ONE(SizeList, &columns));
    /* Rows are counted as one dimension, so one with a constraint is the only one, or a batch. */
    const Size *last = NULL;
    EACH(dim, kept)
        if (!row && !is_batch(&product, *dim) && (!last || !last->rule)) last = *dim;
    EACH(dim, kept) {
        bool is_apart = *dim != row && *dim != last && ((*dim)->rule || (last && last->rule));
        SizeList *kind = is_apart || is_batch(&product, *dim) ? &product.batches : &product.rows;
        PUSH(context, *kind, *dim);
    }
    const Size *extent = index_extent(columns);
    choose_decoding(&product);
    choose_tile(&product, columns);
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
