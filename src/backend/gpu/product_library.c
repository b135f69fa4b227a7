/* A product as one call of the device's library, and a map for whatever follows the sum. The
 * library multiplies two matrices of one type, which is kept as narrow as the factors are:
 *
 *     f32 or f64            as they lie, or not at all
 *     i8, or half floats    as they lie, or else from a copy that suits the library
 *     a half float and f32  the f32 is split into pieces of the half's type, see split_factor()
 *     other codes           decoded into a copy, for very many rows */
#include "backend/gpu/product.h"

#include <float.h>

enum {
    INTEGER_UNIT = 4, /* cuBLAS wants the extents, pitches and starts of i8 in multiples of this */
    MOST_INTEGER_STEPS = INT32_MAX / (128 * 128), /* it does not promise that sums wrap */
    /* How often each element must be used to repay a copy: a narrow one, one in pieces, and f32. */
    NARROW_COPY_USES = 32,
    SPLIT_USES = 128,
    WIDE_COPY_USES = 256
};

/* The call in the making. Its matrices may be longer than the product's own. */
typedef struct Caller {
    Grid *grid;
    KernelList *kernels;
    Matrices matrices;
    ow_type type;           /* of the library's factors */
    const Expr *factors[2]; /* for each side: a formula, until a copy takes its place */
    Renaming unpadding;     /* from the padded dimensions to the product's */
    const Size *piece;      /* of a factor that is split, or NULL */
    const Expr *unit;       /* which those pieces count in */
    LibraryProduct call;
} Caller;

static bool has_library(const Grid *grid) {
    const Gpu *gpu = grid->gpu;
    Context *context = grid->ir->context;
    bool is_found = gpu->dialect == OW_CUDA;
    if (gpu->find_library)
        raise_unless_ok(context, gpu->find_library(gpu->device, &is_found, context->error));
    return is_found && gpu->capability >= 50; /* which its products of any type need */
}

/* ---- Accesses as the library's matrices ---- */

static bool fits_int(Ir *ir, const Size *size) {
    return guard_at_most(ir, size, INT32_MAX);
}

static int unit_of(ow_type type) {
    return type_is_integer(type) ? INTEGER_UNIT : 1;
}

static bool is_whole_units(Ir *ir, const Size *bytes, ow_type type) {
    return type_is_integer(type) ? proved_multiple(ir, bytes, INTEGER_UNIT * type_size(type))
                                 : is_multiple(ir, bytes, size_constant(ir, type_size(type)));
}

/* In bytes. NULL unless the dimensions go forwards in equal steps. */
static const Size *axis_stride(Ir *ir, const Expr *access, SizeList dims) {
    for (int d = 1; d < dims.count; d++)
        if (!walks_as_one(ir, access, dims.items[d - 1], dims.items[d])) return NULL;
    const Size *bytes = stride_of(ir, access, dims.items[dims.count - 1]);
    return guard_at_least(ir, bytes, 1) ? bytes : NULL;
}

static const Size *in_elements(Ir *ir, const Size *bytes, ow_type type) {
    if (!bytes || !is_whole_units(ir, bytes, type)) return NULL;
    return size_div(ir, bytes, size_constant(ir, type_size(type)));
}

static bool is_addressable(Ir *ir, const Expr *access) {
    if (access->kind != EXPR_READ || !size_is_affine(ir, read_offset(access))) return false;
    const Buffer *buffer = access->buffer;
    return buffer->kind == BUFFER_TEMPORARY ||
           (!buffer->is_value &&
            buffer->alignment >= unit_of(access->type) * type_size(access->type));
}

/* It may move with the plan's loops. NULL unless it is aligned in each iteration. */
static const Size *first_offset(Ir *ir, const Expr *access, SizeList dims) {
    const Size *offset = read_offset(access);
    EACH(dim, dims) offset = size_substitute(ir, offset, *dim, size_constant(ir, 0));
    SizeParts parts = size_parts(ir, offset);
    EACH(part, parts)
        if (!is_whole_units(ir, part->coefficient, access->type)) return NULL;
    return offset;
}

/* The access as matrices whose columns run along `down`. False if the library cannot read it so. */
static bool describe_matrix(Ir *ir, const Expr *access, SizeList down, SizeList across,
                            SizeList batches, LibraryMatrix *matrix) {
    if (!is_addressable(ir, access)) return false;
    SizeList axes[] = {down, across};
    const Size *strides[] = {axis_stride(ir, access, down), axis_stride(ir, access, across)};
    if (!strides[0] || !strides[1]) return false;
    int along = !guard_equals(ir, strides[0], type_size(access->type));
    if (!guard_equals(ir, strides[along], type_size(access->type))) return false;
    const Size *pitch = in_elements(ir, strides[!along], access->type);
    if (!pitch || !fits_int(ir, pitch) ||
        !guard_holds(ir, count_points(ir, axes[along]), IS_AT_MOST, pitch))
        return false;
    const Size *stride = batches.count
                             ? in_elements(ir, axis_stride(ir, access, batches), access->type)
                             : size_mul(ir, pitch, count_points(ir, axes[!along]));
    SizeList dims = list_join(ir->context, list_join(ir->context, down, across), batches);
    *matrix = (LibraryMatrix){access->buffer, along, first_offset(ir, access, dims), pitch, stride};
    return stride && matrix->start;
}

/* The library's matrices are column-major, so it computes the transpose: columns come first. */
static LibraryMatrix *matrix_of(Caller *caller, int side) {
    return &caller->call.matrices[side == ROWS];
}

static const Expr *without_cast(const Expr *factor) {
    return factor->kind == EXPR_CAST ? factor->operands[0] : factor;
}

/* False unless the library can read the factor where it lies: integers only along the steps. */
static bool describe_factor(Caller *caller, int side) {
    const Matrices *matrices = &caller->matrices;
    const Expr *read = without_cast(caller->factors[side]);
    SizeList axes[] = {matrices->steps, matrices->sides[side]};
    LibraryMatrix *matrix = matrix_of(caller, side);
    return read->type == caller->type &&
           describe_matrix(caller->grid->ir, read, axes[side], axes[!side], matrices->batches,
                           matrix) &&
           (caller->type != OW_I8 || matrix->is_transposed == (side == COLUMNS));
}

static bool describe_extents(Caller *caller) {
    const Matrices *own = &caller->matrices;
    SizeList axes[PRODUCT_EXTENTS] = {own->sides[COLUMNS], own->sides[ROWS], own->steps,
                                      own->batches};
    for (int i = 0; i < PRODUCT_EXTENTS; i++) {
        caller->call.extents[i] = count_points(caller->grid->ir, axes[i]);
        if (!fits_int(caller->grid->ir, caller->call.extents[i])) return false;
    }
    return caller->type != OW_I8 ||
           guard_at_most(caller->grid->ir, caller->call.extents[2], MOST_INTEGER_STEPS);
}

/* ---- Kernels beside the call ---- */

/* An element of a new temporary, which is a batch of matrices. */
static const Expr *new_matrices(const Caller *caller, const char *name, ow_type type, SizeList rows,
                                SizeList columns, LibraryMatrix *matrix) {
    Program *program = caller->grid->program;
    Ir *ir = program->ir;
    SizeList sides = list_join(ir->context, rows, columns);
    SizeList dims = list_join(ir->context, caller->matrices.batches, sides);
    const Expr *place = temporary_stage(program, name, dims, expr_constant(ir, type, 0)).target;
    program->buffers.items[place->buffer->slot]->phase = caller->grid->kernel->phase;
    *matrix = (LibraryMatrix){place->buffer, false, size_constant(ir, 0), count_points(ir, columns),
                              count_points(ir, sides)};
    return expr_read(ir, place->buffer, load_offset(ir, place), NULL);
}

static void add_kernel(const Caller *caller, Nest nest, bool prepares) {
    const Grid *grid = caller->grid;
    const Size *points = count_points(grid->ir, nest.dims);
    Kernel model = {.phase = grid->kernel->phase,
                    .group = grid->kernel->group,
                    .prepares = prepares,
                    .operations = points,
                    .traffic = size_scale(grid->ir, points, 2 * (int64_t)sizeof(float))};
    normalize_nest(&nest);
    schedule_plain_nest(start_grid(grid->program, grid->gpu, &model), nest, caller->kernels);
}

/* The side as the product has it. */
static SizeList without_piece(const Caller *caller, int side) {
    SizeList dims = caller->matrices.sides[side];
    return dims.items[0] == caller->piece ? list_slice(dims, 1, dims.count - 1) : dims;
}

/* With no stages yet. */
static Nest nest_over_factor(const Caller *caller, int side) {
    Ir *ir = caller->grid->ir;
    SizeList dims = list_join(ir->context, caller->matrices.batches, without_piece(caller, side));
    dims = list_join(ir->context, dims, caller->matrices.steps);
    return (Nest){ir, dims, dims.count};
}

/* It lies along the steps, which suits every type. */
static const Expr *new_factor(Caller *caller, int side) {
    const Expr *place = new_matrices(caller, "factor", caller->type, caller->matrices.sides[side],
                                     caller->matrices.steps, matrix_of(caller, side));
    matrix_of(caller, side)->is_transposed = side == COLUMNS;
    return place;
}

static void copy_factor(Caller *caller, int side) {
    Ir *ir = caller->grid->ir;
    Nest map = nest_over_factor(caller, side);
    push_store(ir, &map.outer, new_factor(caller, side),
               expr_cast(ir, caller->type, caller->factors[side]));
    add_kernel(caller, map, true);
}

/* Lengthens an axis to whole units, with zeros in the factors. */
static void pad_axis(Caller *caller, SizeList *axis) {
    Ir *ir = caller->grid->ir;
    if (proved_multiple(ir, count_points(ir, *axis), INTEGER_UNIT)) return;
    const Size *dim = last_of(*axis), *extent = index_extent(dim);
    const Size *longer = size_index(ir, dim->name, round_up(ir, extent, INTEGER_UNIT));
    Point point = {{ONE(SizeList, &dim), ONE(SizeList, &longer)},
                   size_offset(ir, size_sub(ir, extent, longer), -1)};
    for (int side = ROWS; side <= COLUMNS; side++)
        if (expr_uses(caller->factors[side], dim))
            caller->factors[side] = value_or_zero(ir, caller->factors[side], point);
    *axis = list_join(ir->context, list_slice(*axis, 0, axis->count - 1), point.position.to);
    PUSH(ir->context, caller->unpadding.from, longer);
    PUSH(ir->context, caller->unpadding.to, dim);
}

/* ---- An f32 factor beside one of half floats ----
 *
 * Rounding it would lose precision, and f16 would overflow. So each element becomes a few half
 * floats, each of what the last has left, and each piece is a row of its own:
 *
 *     x = unit * (x0 + x1 / 2048)      x * w = unit * (x0 * w + x1 * w / 2048) */

static const Expr *number(Ir *ir, double value) {
    return expr_constant(ir, OW_F32, scalar_from_double(OW_F32, value));
}

static const Expr *piece_ratio(Ir *ir, ow_type type) {
    return number(ir, type == OW_F16 ? 0x1p11 : 0x1p8);
}

static const Expr *finite_or(Ir *ir, const Expr *test, const Expr *value, const Expr *otherwise) {
    const Expr *size = expr_apply(ir, OP_ABS, test, NULL);
    return expr_select(ir, expr_apply(ir, OP_AT_MOST, size, number(ir, FLT_MAX)), value, otherwise);
}

/* For each row, the power of two that takes its largest number to between 2^14 and 2^15. */
static const Expr *find_units(const Caller *caller, int side) {
    enum { EXPONENT_BITS = 0x7F800000 };
    Ir *ir = caller->grid->ir;
    const Expr *x = caller->factors[side], *top = expr_accumulator(ir, OP_MAX, OW_F32);
    const Expr *unit = new_matrices(caller, "unit", OW_F32, without_piece(caller, side),
                                    (SizeList){0}, &(LibraryMatrix){0});
    Nest nest = nest_over_factor(caller, side);
    nest.kept -= caller->matrices.steps.count;
    push_store(ir, &nest.inner, top,
               finite_or(ir, x, expr_apply(ir, OP_ABS, x, NULL), number(ir, 0)));
    const Expr *scaled = expr_apply(ir, OP_MUL, top, number(ir, 0x1p-14));
    const Expr *bits =
        expr_bitcast(ir, OW_I32, expr_apply(ir, OP_MAX, scaled, number(ir, FLT_MIN)));
    bits = expr_apply(ir, OP_BIT_AND, bits, expr_constant(ir, OW_I32, EXPONENT_BITS));
    push_store(ir, &nest.outer, unit, expr_bitcast(ir, OW_F32, bits));
    add_kernel(caller, nest, true);
    return unit;
}

static void split_factor(Caller *caller, int side) {
    Ir *ir = caller->grid->ir;
    /* bf16 has the range of f32, but the largest numbers would round to infinity. */
    caller->unit = caller->type == OW_F16 ? find_units(caller, side) : number(ir, 2);
    Nest map = nest_over_factor(caller, side);
    const Expr *place = new_factor(caller, side);
    const Expr *rest = expr_apply(ir, OP_MUL, caller->factors[side],
                                  expr_apply(ir, OP_DIV, number(ir, 1), caller->unit));
    for (int i = 0; i < index_extent(caller->piece)->hint; i++) {
        const Expr *piece = expr_cast(ir, caller->type, rest);
        push_store(ir, &map.outer, expr_substitute(ir, place, caller->piece, size_constant(ir, i)),
                   piece);
        rest = expr_apply(ir, OP_SUB, rest, expr_cast(ir, OW_F32, piece));
        rest = expr_apply(ir, OP_MUL, rest, piece_ratio(ir, caller->type));
    }
    add_kernel(caller, map, true);
}

/* After an infinity, the later pieces have NaNs. */
static const Expr *join_pieces(const Caller *caller, const Expr *sums) {
    Ir *ir = caller->grid->ir;
    const Expr *weight = expr_apply(ir, OP_DIV, number(ir, 1), piece_ratio(ir, caller->type));
    const Expr *total = NULL, *own = NULL;
    for (int64_t i = index_extent(caller->piece)->hint - 1; i >= 0; i--) {
        own = expr_substitute(ir, sums, caller->piece, size_constant(ir, i));
        total = total ? expr_apply(ir, OP_ADD, own, expr_apply(ir, OP_MUL, total, weight)) : own;
    }
    return finite_or(ir, own, expr_apply(ir, OP_MUL, total, caller->unit), own);
}

/* ---- The call ---- */

static bool multiplies_fast(const Gpu *gpu, ow_type type) {
    return gpu->capability >= (type == OW_BF16 ? 80 : 70);
}

/* Sets the type, and returns the side that is to be split, or -1. */
static int choose_type(Caller *caller) {
    const Expr **factors = caller->factors;
    caller->type = factors[ROWS]->type == OW_I32 ? OW_I8 : factors[ROWS]->type;
    for (int side = ROWS; caller->type == OW_F32 && side <= COLUMNS; side++) {
        ow_type type = without_cast(factors[side])->type;
        bool is_alike = without_cast(factors[!side])->type == type;
        if (!type_is_half(type) || !multiplies_fast(caller->grid->gpu, type) ||
            (!is_alike && factors[!side]->kind != EXPR_READ))
            continue;
        caller->type = type;
        if (!is_alike) return !side;
    }
    return -1;
}

static bool repays_copy(const Caller *caller, const Nest *nest, const Matrices *matrices, int side,
                        bool is_split) {
    if (is_split) return is_used_often(nest, matrices, side, SPLIT_USES);
    if (type_size(caller->type) < 4) return is_used_often(nest, matrices, side, NARROW_COPY_USES);
    return caller->factors[side]->kind != EXPR_READ &&
           is_used_often(nest, matrices, side, WIDE_COPY_USES);
}

static bool only_stores_sum(const Nest *nest) {
    const Stage *stage = nest->outer.items[0];
    return nest->outer.count == 1 && !stage->condition &&
           stage->value == nest->inner.items[0]->target;
}

/* The result goes where it belongs if it can, and else through a temporary and a map. */
static void finish(Caller *caller, const Nest *nest) {
    Ir *ir = nest->ir;
    const Matrices *own = &caller->matrices;
    LibraryMatrix *result = &caller->call.matrices[2];
    if (only_stores_sum(nest) && !caller->piece &&
        !list_contains(caller->unpadding.from, last_of(own->sides[COLUMNS])) &&
        describe_matrix(ir, nest->outer.items[0]->target, own->sides[COLUMNS], own->sides[ROWS],
                        own->batches, result) &&
        !result->is_transposed)
        return;
    const Expr *sum = nest->inner.items[0]->target;
    const Expr *place =
        new_matrices(caller, "product", sum->type, own->sides[ROWS], own->sides[COLUMNS], result);
    place = expr_rename(ir, place, caller->unpadding);
    Nest map = {ir, nest_kept(nest), nest->kept, .outer = nest->outer};
    nest_replace(&map, sum, caller->piece ? join_pieces(caller, place) : place);
    add_kernel(caller, map, false);
}

bool schedule_library_product(Grid grid, Nest nest, const Matrices *matrices, KernelList *kernels) {
    Ir *ir = grid.ir;
    if (grid.gpu->dialect != OW_CUDA) return false;
    Caller *caller = NEW(ir->context, Caller);
    *caller = (Caller){&grid, kernels, *matrices};
    for (int side = ROWS; side <= COLUMNS; side++)
        caller->factors[side] = side_factor(&nest, matrices, side);
    int split = choose_type(caller);
    if (caller->type == OW_I8) {
        if (!multiplies_fast(grid.gpu, OW_I8)) return false;
        pad_axis(caller, &caller->matrices.steps);
        pad_axis(caller, &caller->matrices.sides[COLUMNS]);
    }
    bool is_ready[2];
    for (int side = ROWS; side <= COLUMNS; side++) {
        is_ready[side] = describe_factor(caller, side);
        if (!is_ready[side] && !repays_copy(caller, &nest, matrices, side, side == split))
            return false;
    }
    if (split >= 0) {
        caller->piece = size_index(ir, "piece", size_constant(ir, caller->type == OW_F16 ? 2 : 3));
        caller->matrices.sides[split] =
            list_join(ir->context, ONE(SizeList, &caller->piece), matrices->sides[split]);
    }
    if (!describe_extents(caller) || !has_library(&grid)) return false;
    for (int side = ROWS; side <= COLUMNS; side++)
        if (!is_ready[side]) (side == split ? split_factor : copy_factor)(caller, side);
    grid.kernel->library = &caller->call;
    launch_blocks(&grid, size_constant(ir, 1), size_constant(ir, 1));
    PUSH(ir->context, *kernels, grid.kernel);
    finish(caller, &nest);
    return true;
}
