/* Packing the right factor of a product into panels. */
#include "backend/cpu/product.h"
#include "ir/bounds.h"
#include "ir/print.h"

enum { PIECE_STEPS = 64 };

static const Expr *moved_by(Ir *ir, const Expr *place, const Size *bytes) {
    return expr_read(ir, place->buffer, size_add(ir, read_offset(place), bytes), NULL);
}

static void add_copy(Builder *builder, Block *block, const Size *lane, Stage store) {
    Stage *only = &store;
    add_vector_loop(builder, block, lane, ONE(StagePointers, &only), 1)->prefetches = false;
}

/* What happens to lie in spare lanes could be subnormal, and slow. */
static void clear_last_panel(const Product *product, Block *block, SizeList steps,
                             const Expr *panel) {
    Ir *ir = product->nest->ir;
    const Size *width = index_extent(product->lane);
    if (size_is(width, product->lanes)) return;
    const Expr *is_short =
        expr_cast(ir, OW_BOOL, expr_size(ir, OW_I64, size_offset(ir, width, -product->lanes)));
    block = &add_stmt(product->builder, block, (Stmt){STMT_IF, .condition = is_short})->body;
    const Size *lane = size_index(ir, "lane", size_constant(ir, product->lanes));
    const Size *offset = size_add(ir, packed_offset(product, steps, panel->type),
                                  size_scale(ir, lane, type_size(panel->type)));
    add_copy(
        product->builder, add_loops(product->builder, block, steps), lane,
        (Stage){.target = moved_by(ir, panel, offset), .value = expr_constant(ir, panel->type, 0)});
}

/* Whether each column has all its steps side by side. */
static bool lies_crosswise(const Product *product, const Expr *source, SizeList steps) {
    Ir *ir = product->nest->ir;
    int row_bytes = product->lanes * type_size(source->type);
    if (!steps.count || source->kind != EXPR_READ || source->buffer->kind == BUFFER_LOCAL ||
        row_bytes % product->builder->target->isa->vector_bytes)
        return false;
    for (int d = 1; d < steps.count; d++)
        if (!size_is_constant(index_extent(steps.items[d])) ||
            !walks_as_one(ir, source, steps.items[d - 1], steps.items[d]))
            return false;
    return has_stride(ir, source, steps.items[steps.count - 1], 1) &&
           !has_stride(ir, source, product->lane, 1);
}

void add_packing(const Product *product, Block *block, const Expr *source, SizeList steps,
                 const Expr *panel) {
    Ir *ir = product->nest->ir;
    int size = type_size(source->type);
    clear_last_panel(product, block, steps, panel);
    if (panel->buffer->kind == BUFFER_LOCAL && lies_crosswise(product, source, steps)) {
        EACH(step, steps) source = expr_substitute(ir, source, *step, size_constant(ir, 0));
        add_stmt(product->builder, block,
                 (Stmt){STMT_TRANSPOSE, .index = product->lane, .size = count_points(ir, steps),
                        .pitch = size_constant(ir, (int64_t)product->lanes * size), .place = source,
                        .local = panel->buffer, .lanes = PIECE_BYTES / size});
        return;
    }
    const Size *offset = size_add(ir, packed_offset(product, steps, source->type),
                                  size_scale(ir, product->lane, size));
    add_copy(product->builder, add_loops(product->builder, block, steps), product->lane,
             (Stage){.target = moved_by(ir, panel, offset), .value = source});
}

/* A transpose writes only to a local buffer. */
static void pack_piece(const Product *product, Block *block, const Expr *source, const Size *step,
                       const Expr *place) {
    Ir *ir = product->nest->ir;
    SizeList steps = ONE(SizeList, &step);
    if (!lies_crosswise(product, source, steps)) {
        add_packing(product, block, source, steps, place);
        return;
    }
    int size = type_size(source->type);
    const Buffer *local =
        add_local(product->builder, "piece", source->type,
                  size_constant(ir, (int64_t)PIECE_STEPS * product->lanes * size));
    add_packing(product, block, source, steps, element_of(ir, local, size_constant(ir, 0)));
    const Size *lane = size_index(ir, "lane", size_scale(ir, index_extent(step), product->lanes));
    add_copy(product->builder, block, lane,
             (Stage){.target = moved_by(ir, place, size_scale(ir, lane, size)),
                     .value = element_of(ir, local, lane)});
}

/* A task is a few steps of one panel. Neighbouring tasks read neighbouring memory. */
static void add_pieces(const Product *product, Panels right, SizeList order) {
    Ir *ir = product->nest->ir;
    const Expr *source = right.source;
    if (order.items[order.count - 1] == product->panel) /* the same in all steps, as a scale is */
        PUSH(ir->context, order, size_index(ir, "step", size_constant(ir, 1)));
    const Size *dim = order.items[order.count - 1];
    const Size *piece = index_of_pieces(ir, "piece", index_extent(dim), PIECE_STEPS);
    const Size *start = size_scale(ir, piece, PIECE_STEPS);
    const Size *step = size_index(
        ir, dim->name,
        size_min(ir, size_constant(ir, PIECE_STEPS), size_sub(ir, index_extent(dim), start)));
    const Size *offset =
        size_substitute(ir, packed_offset(product, order, source->type), dim, start);
    SizeList tasks =
        list_join(ir->context, list_slice(order, 0, order.count - 1), ONE(SizeList, &piece));
    SizeList panel = ONE(SizeList, &product->panel);
    if (has_stride(ir, source, product->lane, 1))
        tasks = list_join(ir->context, list_without(ir->context, tasks, panel), panel);

    pack_piece(product, add_tasks(product->builder, tasks),
               expr_substitute(ir, source, dim, size_add(ir, start, step)), step,
               expr_read(ir, right.packed, offset, NULL));
}

SizeList steps_of(const Product *product, const Expr *read, SizeList indices) {
    Context *context = product->nest->ir->context;
    SizeList all = list_join(context, indices, product->block);
    return list_without(context, all, list_without(context, all, read->indices));
}

SizeList packed_order(const Product *product, const Expr *source) {
    Context *context = product->nest->ir->context;
    SizeList columns = list_join(context, product->batches, ONE(SizeList, &product->panel));
    return steps_of(product, source, list_join(context, columns, nest_reduced(product->nest)));
}

/* Layers that share their weights read them alike. */
static const void **packed_copy_of(Program *program, const Product *product, const Expr *source) {
    Context *context = program->ir->context;
    SizeNamer namer = {context};
    SizeList order =
        list_join(context, packed_order(product, source), ONE(SizeList, &product->lane));
    Text key = text_new(context);
    EACH(index, order) {
        const char *name = name_size(&namer, *index);
        text_add(&key, "%s<%s ", name, name_size(&namer, index_extent(*index)));
    }
    text_add(&key, "%d %d %d %s", product->lanes, source->buffer->slot, source->type,
             name_size(&namer, read_offset(source)));
    return table_slot(context, &program->packed, key.bytes, key.length);
}

const Kernel *pack_whole(Program *program, const Kernel *model, const Product *product,
                         Panels *right, const Target *host) {
    Ir *ir = program->ir;
    const Expr *source = right->source;
    const void **known = has_constant_factor(product) ? packed_copy_of(program, product, source)
                                                      : &(const void *){NULL};
    if ((right->packed = *known)) return NULL;
    SizeList order = packed_order(product, source), shape = {0};
    PUSH(ir->context, shape, size_scale(ir, count_points(ir, order), product->lanes));
    Buffer *packed =
        add_temporary(program, buffer_title(ir->context, source->buffer), source->type, shape);
    packed->phase = has_constant_factor(product) ? ONCE : model->phase;
    *known = right->packed = packed;

    const Size *bytes = size_scale(ir, shape.items[0], (int64_t)2 * type_size(source->type));
    Kernel kernel = {.phase = packed->phase,
                     .packs = true,
                     .schedule = {LAYOUT_PACKING},
                     .group = model->group,
                     .traffic = bytes,
                     .operations = size_constant(ir, 0)};
    Stage *copy = &(Stage){.target = element_of(ir, packed, size_constant(ir, 0)), .value = source};
    Builder builder = open_kernel(&kernel, ONE(StagePointers, &copy), ir,
                                  packed->phase == ONCE ? host : product->builder->target);
    builder.kernel->work = bytes;
    Product packer = *product;
    packer.builder = &builder;
    add_pieces(&packer, *right, order);
    return builder.kernel;
}
