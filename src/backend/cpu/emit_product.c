/* The innermost loops of a product. A strip of rows keeps its sums in registers, and each step
 * loads one row of the right factor for all of them. */
#include "backend/cpu/emitter.h"
#include "base/memory.h"

typedef struct Strip {
    Emitter *emitter;
    const Stmt *stmt;
    const char *type;
    int height, vectors;
} Strip;

/* A row past the last repeats that one. */
static void start_rows(const Strip *strip) {
    Emitter *emitter = strip->emitter;
    const ProductBlock *product = strip->stmt->product;
    const Expr *origin =
        expr_read(emitter->ir, product->left.place->buffer, size_constant(emitter->ir, 0), NULL);
    for (int row = 0; row < strip->height; row++) {
        LINE(emitter, "const char *left%d = %s + load_i64(%s + 8 * min(row + %d, rows - 1));", row,
             address_text(emitter, origin), address_text(emitter, product->left.offsets), row);
        Text sums = text_new(emitter->context);
        for (int part = 0; part < strip->vectors; part++)
            text_add(&sums, "%ssum%d_%d = {0}", part ? ", " : "", row, part);
        LINE(emitter, "v%s %s;", strip->type, sums.bytes);
    }
}

static void prefetch_results(const Strip *strip) {
    Emitter *emitter = strip->emitter;
    const Stmt *stmt = strip->stmt;
    ListedRows results = stmt->product->results;
    LINE(emitter, "for (i64 next = row; %s == %s - 1 && next < min(row + %d, rows); next++) {",
         size_text(emitter, stmt->from), size_text(emitter, stmt->to), strip->height);
    LINE(emitter, "const char *result = %s + load_i64(%s + 8 * next);",
         address_text(emitter, results.place), address_text(emitter, results.offsets));
    for (int at = 0; at < stmt->lanes * type_size(results.place->type); at += CACHE_LINE)
        LINE(emitter, "prefetch_to_write(result + %d);", at);
    LINE(emitter, "}");
}

static const char *left_text(const Strip *strip, int row, int part) {
    Emitter *emitter = strip->emitter;
    const ProductBlock *product = strip->stmt->product;
    int bits = 8 * type_size(product->left.place->type);
    if (product->kind == PRODUCT_BY_LANES)
        return FORMAT(emitter, "load_vector(left%d + step + %d)", row,
                      part * emitter->vector_bytes);
    return FORMAT(emitter, "splat_u%d(load_u%d(left%d + step))", bits, bits, row);
}

static void multiply_rows(const Strip *strip) {
    Emitter *emitter = strip->emitter;
    const ProductBlock *product = strip->stmt->product;
    const char *type = strip->type;
    LINE(emitter, "const i64 step = %s;", size_text(emitter, read_offset(product->left.place)));
    LINE(emitter, "v%s left;", type);
    for (int part = 0; part < strip->vectors; part++)
        LINE(emitter, "const v%s right%d = (v%s)load_vector(%s + %d);", type, part, type,
             address_text(emitter, product->right), part * emitter->vector_bytes);
    if (strip->stmt->prefetches) LINE(emitter, "__builtin_prefetch(ahead += pace, 0, 2);");
    for (int row = 0; row < strip->height; row++) {
        for (int part = 0; part < strip->vectors; part++) {
            if (part == 0 || product->kind == PRODUCT_BY_LANES)
                LINE(emitter, "left = (v%s)%s;", type, left_text(strip, row, part));
            LINE(emitter, "sum%d_%d = multiply_add_%s(left, right%d, sum%d_%d);", row, part, type,
                 part, row, part);
        }
    }
}

static void store_sums(const Strip *strip) {
    Emitter *emitter = strip->emitter;
    const Stmt *stmt = strip->stmt;
    int count = strip->height * strip->vectors;
    LINE(emitter, "v%s *tile = (v%s *)(%s) + row * %d;", strip->type, strip->type,
         address_text(emitter, stmt->product->sums), strip->vectors);
    if (!size_is(stmt->from, 0)) {
        LINE(emitter, "if (%s) {", size_text(emitter, stmt->from));
        for (int i = 0; i < count; i++)
            LINE(emitter, "sum%d_%d += tile[%d];", i / strip->vectors, i % strip->vectors, i);
        LINE(emitter, "}");
    }
    for (int i = 0; i < count; i++)
        LINE(emitter, "store_vector((char *)&tile[%d], (vu8)sum%d_%d);", i, i / strip->vectors,
             i % strip->vectors);
}

/* Goes on while more than `spare` rows are left. */
static void emit_strips(Emitter *emitter, const Stmt *stmt, int height, int spare) {
    ow_type type = stmt->product->left.place->type;
    Strip strip = {emitter, stmt, ow_type_name(type), height,
                   stmt->lanes * type_size(type) / emitter->vector_bytes};
    LINE(emitter, "for (; row < rows - %d; row += %d) {", spare, height);
    start_rows(&strip);
    if (stmt->product->results.place) prefetch_results(&strip);

    EACH(index, stmt->indices) {
        const char *name = size_text(emitter, *index);
        LINE(emitter, "for (i64 %s = 0; %s < %s; %s++) {", name, name,
             size_text(emitter, index_extent(*index)), name);
    }
    multiply_rows(&strip);
    for (int d = 0; d < stmt->indices.count; d++) LINE(emitter, "}");
    store_sums(&strip);
    LINE(emitter, "}");
}

/* The next block follows in memory. The strips share the work of asking for it. */
static void start_prefetching(Emitter *emitter, const Stmt *stmt) {
    Ir *ir = emitter->ir;
    const ProductBlock *product = stmt->product;
    const Expr *first = product->right;
    int pitch = stmt->lanes * type_size(first->type);
    EACH(index, stmt->indices) first = expr_substitute(ir, first, *index, size_constant(ir, 0));
    LINE(emitter, "const char *ahead = %s + %s;", address_text(emitter, first),
         size_text(emitter, size_scale(ir, count_points(ir, stmt->indices), pitch)));
    LINE(emitter, "const i64 pace = min(%d / (unsigned)rows + 1, %d);", pitch * product->height,
         CACHE_LINE);
}

void emit_product(Emitter *emitter, const Stmt *stmt) {
    const ProductBlock *product = stmt->product;
    LINE(emitter, "{");
    LINE(emitter, "i64 row = 0, rows = %s;", size_text(emitter, stmt->size));
    if (stmt->prefetches) start_prefetching(emitter, stmt);
    if (product->height > product->last_height)
        emit_strips(emitter, stmt, product->height, product->height - product->last_height);
    emit_strips(emitter, stmt, product->last_height, 0);
    LINE(emitter, "}");
}
