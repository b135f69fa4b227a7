/* The innermost loops of a product. A strip of rows keeps its sums in registers, and each step
 * loads and decodes one row of the right factor for all of them.
 *
 * These loops are most of a product's text, and the same for many kernels. So they are a function
 * of their own, a micro-kernel, which takes most extents and strides as parameters. It is named by
 * its text, so a file of many kernels has it once. */
#include "backend/cpu/emitter.h"
#include "base/memory.h"

#include <inttypes.h>

enum { ALL_ROWS = -1, MOST_UNROLLED = 16, LONGEST_LITERAL_STRIDE = 256, STREAM_AHEAD_BYTES = 2048 };

typedef struct Computed {
    const Expr *node;
    int row;
    Value value;
} Computed;

typedef struct MicroKernel {
    Emitter *caller;
    Emitter own; /* writes the body */
    const Stmt *stmt;
    const ProductBlock *product;
    SizeList steps; /* the statement's, and then those of a block */
    Text parameters, arguments;
    Operation op;         /* of the reduction */
    const char **offsets; /* of the present step, for each read */
    int pitch;            /* the bytes of the right factor in each step, if that is prefetched */
    int height;           /* of the present strip */
    LIST(Computed) computed;
} MicroKernel;

/* ---- Parameters ---- */

static void add_parameter(MicroKernel *micro, const char *type, const char *name,
                          const char *argument) {
    const char *comma = micro->parameters.length ? ", " : "";
    text_add(&micro->parameters, "%s%s%s", comma, type, name);
    text_add(&micro->arguments, "%s%s", comma, argument);
}

static bool is_unrolled(const MicroKernel *micro, int step) {
    return list_contains(micro->product->unrolled, micro->steps.items[step]);
}

/* The steps before this one are loops. */
static int first_unrolled(const MicroKernel *micro) {
    int step = 0;
    while (step < micro->steps.count && !is_unrolled(micro, step)) step++;
    return step;
}

/* Passes the address of a read's first step, and returns the offset of each. The short strides of
 * the innermost loop are literals. */
static const char *pass_read(MicroKernel *micro, int number) {
    Emitter *caller = micro->caller;
    Ir *ir = caller->ir;
    TileAccess access = micro->product->reads.items[number];
    Text offset = text_new(caller->context);
    text_add(&offset, "0");
    for (int d = 0; d < micro->steps.count; d++) {
        const Size *step = micro->steps.items[d];
        const Size *stride = size_stride(ir, read_offset(access.place), step);
        if (!stride || size_varies(stride))
            raise_error(ir->context, OW_ERR_INTERNAL, "internal error: a factor with no stride");
        access.place = expr_substitute(ir, access.place, step, size_constant(ir, 0));
        if (size_is(stride, 0)) continue;
        if (d >= first_unrolled(micro) - 1 && size_is_constant(stride) &&
            (!access.offsets || (uint64_t)stride->hint <= LONGEST_LITERAL_STRIDE)) {
            text_add(&offset, " + k%d * %" PRId64, d, stride->hint);
            continue;
        }
        const char *parameter = FORMAT(caller, "stride%d_%d", number, d);
        add_parameter(micro, "i64 ", parameter, size_text(caller, stride));
        text_add(&offset, " + k%d * %s", d, parameter);
    }
    add_parameter(micro, "const char *", FORMAT(caller, "from%d", number),
                  address_text(caller, access.place));
    if (access.offsets)
        add_parameter(micro, "const char *", FORMAT(caller, "offsets%d", number),
                      address_text(caller, access.offsets));
    return offset.bytes;
}

static void pass_rows(MicroKernel *micro, const char *name, TileAccess access) {
    if (!access.place) return;
    add_parameter(micro, "const char *", name, address_text(micro->caller, access.place));
    add_parameter(micro, "const char *", FORMAT(micro->caller, "%s_offsets", name),
                  address_text(micro->caller, access.offsets));
}

static void pass_arguments(MicroKernel *micro) {
    Emitter *caller = micro->caller;
    const Stmt *stmt = micro->stmt;
    const ProductBlock *product = micro->product;
    add_parameter(micro, "i64 ", "rows", size_text(caller, stmt->size));
    for (int d = 0; d < first_unrolled(micro); d++)
        add_parameter(micro, "i64 ", FORMAT(caller, "extent%d", d),
                      size_text(caller, index_extent(micro->steps.items[d])));
    micro->offsets = NEW_ARRAY(caller->context, const char *, product->reads.count);
    for (int i = 0; i < product->reads.count; i++) micro->offsets[i] = pass_read(micro, i);
    add_parameter(micro, "char *", "sums", address_text(caller, product->sums));
    add_parameter(micro, "i64 ", "block", size_text(caller, stmt->from));
    if (product->results.place || product->addends.place)
        add_parameter(micro, "i64 ", "blocks", size_text(caller, stmt->to));
    if (product->unpacked)
        add_parameter(micro, "const char *", "unpacked", address_text(caller, product->unpacked));
    pass_rows(micro, "results", product->results);
    pass_rows(micro, "addends", product->addends);
}

/* ---- The term ---- */

static int number_of(const MicroKernel *micro, const Expr *read) {
    int number = 0;
    while (micro->product->reads.items[number].read != read) number++;
    return number;
}

static bool differs_by_row(const MicroKernel *micro, const Expr *node) {
    if (node->kind == EXPR_READ) return micro->product->reads.items[number_of(micro, node)].offsets;
    for (int i = 0; i < 3 && node->operands[i]; i++)
        if (differs_by_row(micro, node->operands[i])) return true;
    return false;
}

/* As `type`: a narrower read is widened to it, or else is a word of its elements. */
static Value load(MicroKernel *micro, const Expr *read, int row, ow_type type, bool widens) {
    Emitter *own = &micro->own;
    int number = number_of(micro, read), size = type_size(read->type), width = type_size(type);
    TileAccess access = micro->product->reads.items[number];
    const char *address =
        FORMAT(own, "from%d%s + (%s)", number, access.offsets ? FORMAT(own, "_%d", row) : "",
               micro->offsets[number]);
    if (!access.has_lanes) {
        const char *bits = FORMAT(own, "load_u%d(%s)", 8 * (widens ? size : width), address);
        return emit_cast(own, splat(own, widens ? read->type : type, bits), type);
    }
    const char *primitive =
        widens ? FORMAT(own, "load_%d_times_%s", width / size, ow_type_name(read->type))
               : "load_vector";
    Value value =
        new_value(own, widens && type_is_integer(read->type) ? OW_I32 : type, width, false);
    for (int part = 0; part < value.parts; part++)
        define_part(own, value, part,
                    FORMAT(own, "%s(%s + %d)", primitive, address,
                           part * own->vector_bytes / width * size));
    return emit_cast(own, value, type);
}

static Value value_of(MicroKernel *micro, const Expr *node, int row);

/* A shift by a plane's position, which unrolling makes a constant. */
static Value step_value(MicroKernel *micro, const Expr *node) {
    Emitter *own = &micro->own;
    const Size *step = node->indices.items[0];
    return splat(own, node->type,
                 FORMAT(own, "k%d * %d", list_position(micro->steps, step),
                        (int)size_stride(own->ir, node->sizes.items[0], step)->hint));
}

/* The plane of codes that is all which varies in the node, or NULL. */
static const Expr *lone_code(const MicroKernel *micro, const Expr *node) {
    ExprList nodes = expr_nodes(micro->own.ir, node);
    EACH(item, nodes) {
        const Expr *code = *item, *mask = code->operands[1];
        if (!expr_applies(code, OP_BIT_AND) || type_size(code->type) != 4 ||
            mask->kind != EXPR_CONSTANT || mask->bits >= (Bits)micro->own.vector_bytes / 4 ||
            micro->own.vector_bytes < 32)
            continue;
        for (Bits value = 0; value <= mask->bits; value++) {
            const Expr *number = expr_constant(micro->own.ir, code->type, value);
            if (expr_replace(micro->own.ir, node, code, number)->kind != EXPR_CONSTANT) return NULL;
        }
        return code;
    }
    return NULL;
}

/* Where a register has a lane for each code, it is a table, and one shuffle does all the decoding.
 */
static Value look_up(MicroKernel *micro, const Expr *node, const Expr *code, int row) {
    Emitter *own = &micro->own;
    Text table = text_new(own->context);
    for (int lane = 0; lane < own->vector_bytes / 4; lane++) {
        const Expr *number = expr_constant(own->ir, code->type, lane & code->operands[1]->bits);
        text_add(&table, "0x%" PRIX32 ", ",
                 (uint32_t)expr_replace(own->ir, node, code, number)->bits);
    }
    return compute1(own, node->type, FORMAT(own, "look_up((vu32){%s}, (vu32)#0)", table.bytes),
                    value_of(micro, code->operands[0], row));
}

static Value compute_node(MicroKernel *micro, const Expr *node, int row) {
    Emitter *own = &micro->own;
    const Expr *first = node->operands[0];
    if (node->kind == EXPR_CONSTANT) return constant(own, node->type, node->bits);
    if (node->kind == EXPR_SIZE) return step_value(micro, node);
    if (node->kind == EXPR_READ)
        return load(micro, node, row, type_size(node->type) < 4 ? OW_I32 : node->type, false);
    if (node->kind == EXPR_CAST && first->kind == EXPR_READ && type_size(first->type) < 4)
        return load(micro, first, row, node->type, true);
    const Expr *code = node->type == OW_F32 ? lone_code(micro, node) : NULL;
    if (code) return look_up(micro, node, code, row);
    Value operands[3] = {0};
    for (int i = 0; i < 3 && node->operands[i]; i++)
        operands[i] = value_of(micro, node->operands[i], row);
    switch (node->kind) {
    case EXPR_CAST: return emit_cast(own, operands[0], node->type);
    case EXPR_BITCAST: return compute1(own, node->type, "#0", operands[0]);
    case EXPR_SELECT: return select_lanes(own, operands[0], operands[1], operands[2]);
    default: return emit_application(own, node, operands[0], operands[1]);
    }
}

static Value value_of(MicroKernel *micro, const Expr *node, int row) {
    if (!differs_by_row(micro, node)) row = ALL_ROWS;
    EACH(known, micro->computed)
        if (known->node == node && known->row == row) return known->value;
    Value value = compute_node(micro, node, row);
    PUSH(micro->own.context, micro->computed, (Computed){node, row, value});
    return value;
}

/* For each row. They start as the node's value. */
static Value *start_sums(MicroKernel *micro, const Expr *start) {
    Emitter *own = &micro->own;
    Value *sums = NEW_ARRAY(own->context, Value, micro->height);
    for (int row = 0; row < micro->height; row++) {
        Value first = value_of(micro, start, row);
        sums[row] = new_value(own, start->type, type_size(start->type), false);
        for (int part = 0; part < sums[row].parts; part++)
            define_part(own, sums[row], part, part_name(own, first, part));
    }
    return sums;
}

static void assign(Emitter *own, Value variable, Value value) {
    for (int part = 0; part < variable.parts; part++)
        LINE(own, "%s = %s;", part_name(own, variable, part), part_name(own, value, part));
}

/* The least of negated magnitudes, as in a Chebyshev distance, has the highest bits. So has NaN. */
static Value combine(MicroKernel *micro, Value sum, Value value) {
    const Expr *term = term_value(micro->product->term);
    if (micro->op != OP_MIN || term->type != OW_F32 || !expr_applies(term, OP_NEGATE) ||
        !expr_applies(term->operands[0], OP_ABS))
        return emit_operation(&micro->own, micro->op, sum, value);
    return compute(&micro->own, OW_F32, "larger_u32((vu32)#0, (vu32)#1)", sum, value, (Value){0});
}

static void add_steps(MicroKernel *micro, const Value *sums, const Expr *term, SizeList steps);

static void add_term(MicroKernel *micro, const Value *sums, const Expr *term) {
    Emitter *own = &micro->own;
    const Expr *block = expr_find(own->ir, term, EXPR_BLOCK_SUM);
    if (block) {
        const Value *inner = start_sums(micro, block->operands[1]);
        add_steps(micro, inner, block->operands[0], block->sizes);
        for (int row = 0; row < micro->height; row++)
            PUSH(own->context, micro->computed,
                 (Computed){block, differs_by_row(micro, block) ? row : ALL_ROWS, inner[row]});
    }
    bool multiplies = term->kind == EXPR_DOT || (expr_applies(term, OP_MUL) &&
                                                 micro->op == OP_ADD && type_is_float(term->type));
    const char *form = term->kind == EXPR_DOT
                           ? dot_form(own, term)
                           : FORMAT(own, "multiply_add_%s(#0, #1, #2)", lane_type(*sums));
    for (int row = 0; row < micro->height; row++) {
        Value right = value_of(micro, multiplies ? term->operands[1] : term, row);
        Value left = multiplies ? value_of(micro, term->operands[0], row) : right;
        assign(own, sums[row],
               multiplies ? compute(own, term->type, form, left, right, sums[row])
                          : combine(micro, sums[row], right));
    }
}

/* A lone row goes through the factor as fast as memory can bring it. Taller strips share the work
 * of prefetching the next block, which follows in memory. */
static void prefetch_step(MicroKernel *micro) {
    Emitter *own = &micro->own;
    if (micro->product->height > 1) {
        LINE(own, "ahead += pace;");
        for (int at = 0; at < micro->pitch; at += 4 * CACHE_LINE)
            LINE(own, "__builtin_prefetch(ahead + %d, 0, 2);", at / 4);
        return;
    }
    for (int at = 0; at < micro->pitch; at += CACHE_LINE)
        LINE(own, "__builtin_prefetch(ahead + %d);", STREAM_AHEAD_BYTES + at);
    LINE(own, "ahead += %d;", micro->pitch);
}

static void add_steps(MicroKernel *micro, const Value *sums, const Expr *term, SizeList steps) {
    Emitter *own = &micro->own;
    int computed = micro->computed.count;
    EACH(step, steps) {
        int d = list_position(micro->steps, *step);
        int64_t extent = index_extent(*step)->hint;
        if (is_unrolled(micro, d)) {
            LINE(own, "#pragma GCC unroll %d", extent < MOST_UNROLLED ? (int)extent : 4);
            LINE(own, "for (int k%d = 0; k%d < %d; k%d++) {", d, d, (int)extent, d);
            continue;
        }
        LINE(own, "for (i64 k%d = 0; k%d < extent%d; k%d++) {", d, d, d, d);
        if (micro->pitch && d == first_unrolled(micro) - 1) prefetch_step(micro);
    }
    add_term(micro, sums, term);
    for (int d = 0; d < steps.count; d++) LINE(own, "}");
    micro->computed.count = computed;
}

/* ---- Strips ---- */

/* A row past the last repeats that one. */
static void find_rows(MicroKernel *micro) {
    for (int i = 0; i < micro->product->reads.count; i++)
        for (int row = 0; micro->product->reads.items[i].offsets && row < micro->height; row++)
            LINE(&micro->own,
                 "const char *from%d_%d = from%d + load_i64(offsets%d + 8 * min(row + %d, rows - "
                 "1));",
                 i, row, i, i, row);
}

static void prefetch_rows(MicroKernel *micro, const char *name, TileAccess access,
                          const char *primitive) {
    Emitter *own = &micro->own;
    if (!access.place) return;
    LINE(own, "for (i64 next = row; block == blocks - 1 && next < min(row + %d, rows); next++) {",
         micro->height);
    LINE(own, "const char *line = %s + load_i64(%s_offsets + 8 * next);", name, name);
    for (int at = 0; at < own->lanes * type_size(access.place->type); at += CACHE_LINE)
        LINE(own, "%s(line + %d);", primitive, at);
    LINE(own, "}");
}

static void store_sums(MicroKernel *micro, const Value *sums) {
    Emitter *own = &micro->own;
    int vectors = sums->parts, count = micro->height * vectors;
    LINE(own, "%s *tile = (%s *)sums + row * %d;", vector_type(*sums), vector_type(*sums), vectors);
    LINE(own, "if (block) {");
    for (int row = 0; row < micro->height; row++) {
        Value earlier = new_value(own, sums->type, sums->width, false);
        for (int part = 0; part < vectors; part++)
            define_part(own, earlier, part, FORMAT(own, "tile[%d]", row * vectors + part));
        assign(own, sums[row], emit_operation(own, micro->op, sums[row], earlier));
    }
    LINE(own, "}");
    for (int i = 0; i < count; i++)
        LINE(own, "store_vector((char *)&tile[%d], (vu8)%s);", i,
             part_name(own, sums[i / vectors], i % vectors));
}

/* A strip within one line loads each vector of the left factor once, for all rows that have it as a
 * tap. Each sum keeps its order. This leaves open the branch for other strips. */
static void slide_along_line(MicroKernel *micro, const Value *sums) {
    Emitter *own = &micro->own;
    const Expr *term = micro->product->term;
    const char *type = lane_type(*sums);
    int left = number_of(micro, term->operands[0]), right = number_of(micro, term->operands[1]);
    int last = micro->steps.count - 1, slide = micro->product->slide;
    const Size *tap = micro->steps.items[last];
    int taps = (int)index_extent(tap)->hint;
    LINE(own, "i64 apart = 0;");
    for (int d = 0; d <= last; d++) LINE(own, "i64 k%d = 0;", d);
    for (int row = 1; row < micro->height; row++)
        LINE(own, "k%d = %d, apart |= from%d_%d - from%d_0 - (%s);", last, row * slide, left, row,
             left, micro->offsets[left]);
    LINE(own, "if (!apart) {");
    for (int d = 0; d < last; d++)
        LINE(own, "for (i64 k%d = 0; k%d < extent%d; k%d++) {", d, d, d, d);
    LINE(own, "v%s point, weights[%d];", type, taps);
    for (int part = 0; part < sums->parts; part++) {
        int at = part * own->vector_bytes;
        for (int point = 0; point < (micro->height - 1) * slide + taps; point++) {
            LINE(own, "k%d = %d;", last, point);
            if (point < taps)
                LINE(own, "weights[%d] = (v%s)load_vector(from%d + (%s) + %d);", point, type, right,
                     micro->offsets[right], at);
            LINE(own, "point = (v%s)load_vector(from%d_0 + (%s) + %d);", type, left,
                 micro->offsets[left], at);
            for (int row = 0; row < micro->height; row++) {
                const char *sum = part_name(own, sums[row], part);
                if (point >= row * slide && point < row * slide + taps)
                    LINE(own, "%s = multiply_add_%s(point, weights[%d], %s);", sum, type,
                         point - row * slide, sum);
            }
        }
    }
    for (int d = 0; d < last; d++) LINE(own, "}");
    LINE(own, "} else {");
}

/* Goes on while more than `spare` rows are left. */
static void emit_strips(MicroKernel *micro, int height, int spare) {
    const ProductBlock *product = micro->product;
    micro->height = height;
    LINE(&micro->own, "for (; row < rows - %d; row += %d) {", spare, height);
    find_rows(micro);
    micro->computed.count = 0;
    ow_type type = product->term->type;
    const Value *sums =
        start_sums(micro, expr_constant(micro->own.ir, type, operation_identity(micro->op, type)));
    prefetch_rows(micro, "results", product->results, "prefetch_to_write");
    prefetch_rows(micro, "addends", product->addends, "__builtin_prefetch");
    bool slides = product->slide && height == product->height;
    if (slides) slide_along_line(micro, sums);
    add_steps(micro, sums, term_value(product->term), micro->stmt->indices);
    if (slides) LINE(&micro->own, "}");
    store_sums(micro, sums);
    LINE(&micro->own, "}");
}

/* The tallest go first. Each takes the rows that are too many for the next. */
static void emit_all_strips(MicroKernel *micro) {
    const ProductBlock *product = micro->product;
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

static void start_prefetching(MicroKernel *micro) {
    Emitter *own = &micro->own;
    int loops = first_unrolled(micro);
    const Expr *right = term_factor(micro->product->term, 1);
    const Size *pitch =
        loops ? size_stride(own->ir, read_offset(right), micro->steps.items[loops - 1]) : NULL;
    if (!pitch || !size_is_constant(pitch)) return;
    micro->pitch =
        micro->product->unpacked ? own->lanes * type_size(right->type) : (int)pitch->hint;
    LINE(own, "const char *ahead = from%d;", number_of(micro, right));
    if (micro->product->height == 1) return;
    Text steps = text_new(own->context);
    for (int d = 0; d < loops; d++) text_add(&steps, " * extent%d", d);
    if (micro->product->unpacked)
        LINE(own, "ahead = unpacked;");
    else
        LINE(own, "ahead += %d%s;", micro->pitch, steps.bytes);
    LINE(own, "const i64 pace = min(%d / (unsigned)rows + 1, %d);",
         micro->pitch * micro->product->height,
         (micro->pitch + 4 * CACHE_LINE - 1) / (4 * CACHE_LINE) * CACHE_LINE);
}

void emit_product(Emitter *emitter, const Stmt *stmt) {
    Context *context = emitter->context;
    const ProductBlock *product = stmt->product;
    Text body = text_new(context);
    MicroKernel micro = {
        emitter,
        {emitter->ir, context, &body, .vector_bytes = emitter->vector_bytes, .lanes = stmt->lanes,
         .dots = emitter->dots},
        stmt,
        product,
        list_join(context, stmt->indices, list_without(context, product->unrolled, stmt->indices)),
        text_new(context),
        text_new(context),
        product->term->kind == EXPR_PAIR ? product->term->op : OP_ADD};
    pass_arguments(&micro);
    text_line(&body, "(%s) {", micro.parameters.bytes);
    text_line(&body, "i64 row = 0;");
    if (stmt->prefetches || product->unpacked) start_prefetching(&micro);
    emit_all_strips(&micro);
    text_line(&body, "}");

    const char *name =
        FORMAT(emitter, "multiply_%016" PRIx64, hash_bytes(body.bytes, body.length, 1));
    text_add(emitter->helpers, "\n#ifndef has_%s\n#define has_%s\nstatic void %s%s#endif\n", name,
             name, name, body.bytes);
    LINE(emitter, "%s(%s);", name, micro.arguments.bytes);
}
