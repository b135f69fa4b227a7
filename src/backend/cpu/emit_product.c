/* The innermost loops of a product. A strip of rows keeps its sums in registers, and each step
 * loads one row of the right factor for all of them.
 *
 * These loops are most of a product's text, and the same for many kernels. So they are a function
 * of their own, a micro-kernel, which takes all extents and strides as parameters. It is named by
 * its text, so a file of many kernels has it once. */
#include "backend/cpu/emitter.h"
#include "base/memory.h"

#include <inttypes.h>

typedef struct MicroKernel {
    Emitter *emitter;
    const Stmt *stmt;
    const char *type;
    int vectors;
    Text parameters, arguments, body;
    Text left_offset, right_offset; /* of the present step */
} MicroKernel;

static void add_parameter(MicroKernel *micro, const char *type, const char *name,
                          const char *argument) {
    const char *comma = micro->parameters.length ? ", " : "";
    text_add(&micro->parameters, "%s%s%s", comma, type, name);
    text_add(&micro->arguments, "%s%s", comma, argument);
}

/* Passes the address of a factor's first step as `name`, and adds the offset of each step to
 * `offset`. Steps that are `dense` bytes apart in the innermost loop need no parameter. */
static void pass_factor(MicroKernel *micro, const char *name, const Expr *place, int dense,
                        Text *offset) {
    Emitter *emitter = micro->emitter;
    Ir *ir = emitter->ir;
    SizeList steps = micro->stmt->indices;
    text_add(offset, "0");
    for (int d = 0; d < steps.count; d++) {
        const Size *stride = size_stride(ir, read_offset(place), steps.items[d]);
        if (!stride || size_varies(stride))
            raise_error(ir->context, OW_ERR_INTERNAL, "internal error: a factor with no stride");
        place = expr_substitute(ir, place, steps.items[d], size_constant(ir, 0));
        if (d == steps.count - 1 && size_is(stride, dense)) {
            text_add(offset, " + k%d * %d", d, dense);
            continue;
        }
        const char *parameter = FORMAT(emitter, "%s_stride%d", name, d);
        add_parameter(micro, "i64 ", parameter, size_text(emitter, stride));
        text_add(offset, " + k%d * %s", d, parameter);
    }
    add_parameter(micro, "const char *", name, address_text(emitter, place));
}

static void pass_arguments(MicroKernel *micro) {
    Emitter *emitter = micro->emitter;
    const Stmt *stmt = micro->stmt;
    const ProductBlock *product = stmt->product;
    int size = type_size(product->right->type);
    add_parameter(micro, "i64 ", "rows", size_text(emitter, stmt->size));
    for (int d = 0; d < stmt->indices.count; d++)
        add_parameter(micro, "i64 ", FORMAT(emitter, "extent%d", d),
                      size_text(emitter, index_extent(stmt->indices.items[d])));
    pass_factor(micro, "left", product->left.place, size, &micro->left_offset);
    pass_factor(micro, "right", product->right, stmt->lanes * size, &micro->right_offset);
    add_parameter(micro, "const char *", "offsets", address_text(emitter, product->left.offsets));
    add_parameter(micro, "char *", "sums", address_text(emitter, product->sums));
    add_parameter(micro, "i64 ", "block", size_text(emitter, stmt->from));
    if (!product->results.place) return;
    add_parameter(micro, "i64 ", "blocks", size_text(emitter, stmt->to));
    add_parameter(micro, "const char *", "results", address_text(emitter, product->results.place));
    add_parameter(micro, "const char *", "result_offsets",
                  address_text(emitter, product->results.offsets));
}

/* A row past the last repeats that one. */
static void start_rows(MicroKernel *micro, int height) {
    for (int row = 0; row < height; row++) {
        text_line(&micro->body,
                  "const char *left%d = left + load_i64(offsets + 8 * min(row + %d, rows - 1));",
                  row, row);
        Text sums = text_new(micro->emitter->context);
        for (int part = 0; part < micro->vectors; part++)
            text_add(&sums, "%ssum%d_%d = {0}", part ? ", " : "", row, part);
        text_line(&micro->body, "v%s %s;", micro->type, sums.bytes);
    }
}

static void prefetch_results(MicroKernel *micro, int height) {
    Text *text = &micro->body;
    const Stmt *stmt = micro->stmt;
    text_line(text,
              "for (i64 next = row; block == blocks - 1 && next < min(row + %d, rows); next++) {",
              height);
    text_line(text, "const char *result = results + load_i64(result_offsets + 8 * next);");
    for (int at = 0; at < stmt->lanes * type_size(stmt->product->results.place->type);
         at += CACHE_LINE)
        text_line(text, "prefetch_to_write(result + %d);", at);
    text_line(text, "}");
}

static void multiply_rows(MicroKernel *micro, int height) {
    Text *text = &micro->body;
    const ProductBlock *product = micro->stmt->product;
    const char *type = micro->type;
    int bits = 8 * type_size(product->right->type), bytes = micro->emitter->vector_bytes;
    text_line(text, "const i64 step = %s;", micro->left_offset.bytes);
    text_line(text, "v%s factor;", type);
    for (int part = 0; part < micro->vectors; part++)
        text_line(text, "const v%s right%d = (v%s)load_vector(right + (%s) + %d);", type, part,
                  type, micro->right_offset.bytes, part * bytes);
    if (micro->stmt->prefetches) text_line(text, "__builtin_prefetch(ahead += pace, 0, 2);");
    for (int row = 0; row < height; row++) {
        for (int part = 0; part < micro->vectors; part++) {
            if (product->kind == PRODUCT_BY_LANES)
                text_line(text, "factor = (v%s)load_vector(left%d + step + %d);", type, row,
                          part * bytes);
            else if (part == 0)
                text_line(text, "factor = (v%s)splat_u%d(load_u%d(left%d + step));", type, bits,
                          bits, row);
            text_line(text, "sum%d_%d = multiply_add_%s(factor, right%d, sum%d_%d);", row, part,
                      type, part, row, part);
        }
    }
}

static void store_sums(MicroKernel *micro, int height) {
    Text *text = &micro->body;
    int vectors = micro->vectors, count = height * vectors;
    text_line(text, "v%s *tile = (v%s *)sums + row * %d;", micro->type, micro->type, vectors);
    text_line(text, "if (block) {");
    for (int i = 0; i < count; i++)
        text_line(text, "sum%d_%d += tile[%d];", i / vectors, i % vectors, i);
    text_line(text, "}");
    for (int i = 0; i < count; i++)
        text_line(text, "store_vector((char *)&tile[%d], (vu8)sum%d_%d);", i, i / vectors,
                  i % vectors);
}

/* Goes on while more than `spare` rows are left. */
static void emit_strips(MicroKernel *micro, int height, int spare) {
    Text *text = &micro->body;
    const Stmt *stmt = micro->stmt;
    text_line(text, "for (; row < rows - %d; row += %d) {", spare, height);
    start_rows(micro, height);
    if (stmt->product->results.place) prefetch_results(micro, height);
    for (int d = 0; d < stmt->indices.count; d++)
        text_line(text, "for (i64 k%d = 0; k%d < extent%d; k%d++) {", d, d, d, d);
    multiply_rows(micro, height);
    for (int d = 0; d < stmt->indices.count; d++) text_line(text, "}");
    store_sums(micro, height);
    text_line(text, "}");
}

/* The tallest go first. Each takes the rows that are too many for the next. */
static void emit_all_strips(MicroKernel *micro) {
    const ProductBlock *product = micro->stmt->product;
    int height = product->height;
    if (product->has_all_heights) {
        for (int next; height > 1; height = next) {
            next = height > 2 ? (height - 1) / 2 * 2 : 1;
            emit_strips(micro, height, next);
        }
    } else if (height > product->last_height) {
        emit_strips(micro, height, height - product->last_height);
        height = product->last_height;
    }
    emit_strips(micro, height, 0);
}

/* The next block follows in memory. The strips share the work of prefetching it. */
static void start_prefetching(MicroKernel *micro) {
    const Stmt *stmt = micro->stmt;
    int pitch = stmt->lanes * type_size(stmt->product->right->type);
    Text steps = text_new(micro->emitter->context);
    for (int d = 0; d < stmt->indices.count; d++) text_add(&steps, " * extent%d", d);
    text_line(&micro->body, "const char *ahead = right + %d%s;", pitch, steps.bytes);
    text_line(&micro->body, "const i64 pace = min(%d / (unsigned)rows + 1, %d);",
              pitch * stmt->product->height, CACHE_LINE);
}

void emit_product(Emitter *emitter, const Stmt *stmt) {
    Context *context = emitter->context;
    const ProductBlock *product = stmt->product;
    ow_type type = product->left.place->type;
    MicroKernel micro = {.emitter = emitter,
                         .stmt = stmt,
                         .type = ow_type_name(type),
                         .vectors = stmt->lanes * type_size(type) / emitter->vector_bytes,
                         .parameters = text_new(context),
                         .arguments = text_new(context),
                         .body = text_new(context),
                         .left_offset = text_new(context),
                         .right_offset = text_new(context)};
    pass_arguments(&micro);
    text_line(&micro.body, "(%s) {", micro.parameters.bytes);
    text_line(&micro.body, "i64 row = 0;");
    if (stmt->prefetches) start_prefetching(&micro);
    emit_all_strips(&micro);
    text_line(&micro.body, "}");

    const char *name =
        FORMAT(emitter, "multiply_%016" PRIx64, hash_bytes(micro.body.bytes, micro.body.length, 1));
    text_add(emitter->helpers, "\n#ifndef has_%s\n#define has_%s\nstatic void %s%s#endif\n", name,
             name, name, micro.body.bytes);
    LINE(emitter, "%s(%s);", name, micro.arguments.bytes);
}
