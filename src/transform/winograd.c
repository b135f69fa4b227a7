/* Winograd's minimal filtering. A tile of m results of a convolution with r taps takes m + r - 1
 * multiplications in place of m * r, if the image and the weights are first transformed, and the
 * sums are transformed back. Along two axes, 3 x 3 taps so take a quarter of the arithmetic.
 *
 *     y[p, n] = sum(c, k: x[p + k, c] * w[k, c, n])
 *
 *     u[a, c, n] = sum(k: G[a, k] * w[k, c, n])            once
 *     v[a, t, c] = sum(j: B[a, j] * x[m * t + j, c])
 *     s[a, t, n] = sum(c: v[a, t, c] * u[a, c, n])         a product for each a
 *     y[p, n] = sum(a: A[p % m, a] * s[a, p / m, n])
 *
 * G, B and A are Toom and Cook's matrices, written out as formulas. A long filter is cut into
 * chunks of m taps, of which chunk q reads the tile t + q. With a dilation d, the tiles of
 * its d phases take turns.
 *
 * An infinity, a NaN or a huge fill would spread over its tile. Such a tile is summed again in the
 * plain way. Weights that are not constants are transformed in each call. An operator's operands go
 * by way of temporaries, which have their channels innermost. */
#include "transform/stencils.h"

#include <math.h>

enum {
    MOST_AXES = 2,
    MOST_TILE = 4,
    MOST_POINTS = 8, /* along one axis; with more, the rounding errors grow fast */
    MOST_POINTS_IN_ALL = 36,
    FEWEST_CHANNELS = 16
};

/* Costs, in multiply-adds of the product. */
enum {
    TRANSFORM_COST = 20, /* of an element of v or s, which goes to the cache and back */
    MEMORY_COST = 28,    /* of fetching a weight, which goes on beside the arithmetic */
    WEIGHT_COST = 4,     /* of a weight in any case */
    PREPARING_COST =
        120, /* of a weight that each call of an operator checks, transforms and packs */
    FED_WEIGHT_COST = 45, /* of one that each run of a model transforms and packs */
    LAUNCH_COST = 1 << 20 /* of the further kernels */
};

typedef struct Axis {
    const Size *point, *tap; /* p and k */
    int dimension;           /* of the image */
    int taps, dilation;
    int tile, chunk_taps; /* m and r; a tile of 1 leaves the axis as it is */
    const Size *choice, *number, *within, *chunk; /* the indices a, t, j and q */
} Axis;

typedef struct Convolution {
    Program *program;
    const Expr *sum, *image, *weights;
    const Size *channel, *column; /* c and n */
    SizeList columns;             /* all indices of the results that only the weights have */
    LIST(Axis) axes;
    int lane_dimension;         /* of the image */
    const Expr *spoilt_weights; /* of an operator */
    Phase phase;                /* of the weights */
} Convolution;

/* ---- The transforms along one axis ---- */

/* Polynomials are evaluated at infinity, at 0 if the count is even, and then at pairs +x and -x. */
typedef struct Points {
    int count, first_pair, pairs;
    const double *roots;
} Points;

static Points points_of(const Axis *axis) {
    static const double roots[][3] = {{0}, {1}, {0.625, 1.5}, {0.5, 1, 2}};
    int count = axis->tile + axis->chunk_taps - 1, pairs = (count - 1) / 2;
    return (Points){count, count - 2 * pairs, pairs, roots[pairs]};
}

static double finite_point(Points points, int a) {
    a -= points.first_pair;
    return a < 0 ? 0 : a % 2 ? -points.roots[a / 2] : points.roots[a / 2];
}

/* `sum` may be NULL for 0. */
static const Expr *add_term(Ir *ir, const Expr *sum, double factor, const Expr *value) {
    if (factor == 0) return sum;
    if (factor == -1 && sum) return expr_apply(ir, OP_SUB, sum, value);
    if (factor != 1)
        value = expr_apply(ir, OP_MUL, value,
                           expr_constant(ir, OW_F32, scalar_from_double(OW_F32, factor)));
    return sum ? expr_apply(ir, OP_ADD, sum, value) : value;
}

/* Weighs the values by the coefficients of the polynomial whose roots are the finite points, but
 * for the `skipped` ones from `first` on. */
static const Expr *weigh(Ir *ir, Points points, int first, int skipped, const Expr **values) {
    double coefficients[MOST_POINTS] = {1};
    int degree = 0;
    for (int a = 1; a < points.count; a++) {
        if (a >= first && a < first + skipped) continue;
        for (int j = ++degree; j >= 0; j--)
            coefficients[j] =
                (j ? coefficients[j - 1] : 0) - finite_point(points, a) * coefficients[j];
    }
    const Expr *sum = NULL;
    for (int j = degree; j >= 0; j--) sum = add_term(ir, sum, coefficients[j], values[j]);
    return sum;
}

/* These give one row of a matrix times the values. The rows of a pair share most of their nodes. */
typedef const Expr *Transform(Ir *ir, const Axis *axis, int row, const Expr **values);

static const Expr *transform_image(Ir *ir, const Axis *axis, int a, const Expr **values) {
    Points points = points_of(axis);
    if (a < points.first_pair) return weigh(ir, points, a, 1, values);
    int first = a - (a - points.first_pair) % 2;
    const Expr *odd =
        add_term(ir, NULL, finite_point(points, first), weigh(ir, points, first, 2, values));
    return add_term(ir, weigh(ir, points, first, 2, values + 1), a == first ? 1 : -1, odd);
}

static const Expr *transform_weights(Ir *ir, const Axis *axis, int a, const Expr **values) {
    Points points = points_of(axis);
    if (a == 0) return values[axis->chunk_taps - 1];
    double x = finite_point(points, a), scale = 1;
    for (int other = 1; other < points.count; other++)
        if (other != a) scale *= x - finite_point(points, other);
    const Expr *sum = NULL;
    for (int k = 0; k < axis->chunk_taps; k++)
        sum = add_term(ir, sum, pow(x, k) / scale, values[k]);
    return sum;
}

static const Expr *transform_sums(Ir *ir, const Axis *axis, int i, const Expr **values) {
    Points points = points_of(axis);
    const Expr *sum = i == axis->tile - 1 ? values[0] : NULL;
    if (i == 0 && points.first_pair == 2) sum = values[1];
    for (int a = points.first_pair; a < points.count; a += 2)
        sum = add_term(ir, sum, pow(finite_point(points, a), i),
                       add_term(ir, values[a], i % 2 ? -1 : 1, values[a + 1]));
    return sum;
}

/* Transforms the values that `formula` has along the index `along`. `row` chooses among `rows`. */
static const Expr *transformed(Ir *ir, const Axis *axis, Transform *transform, const Expr *formula,
                               const Size *along, const Size *row, int rows) {
    const Expr *values[MOST_POINTS] = {0};
    for (int j = 0; j < index_extent(along)->hint; j++)
        values[j] = expr_substitute(ir, formula, along, size_constant(ir, j));
    const Expr *choice = expr_choice(ir, row, rows), *result = transform(ir, axis, 0, values);
    for (int i = 1; i < rows; i++)
        result =
            expr_select(ir, expr_apply(ir, OP_EQUAL, choice, expr_constant(ir, OW_I64, (Bits)i)),
                        transform(ir, axis, i, values), result);
    return result;
}

/* ---- The stages ---- */

static const Size *new_index(Ir *ir, int64_t extent) {
    return size_index(ir, "i", size_constant(ir, extent));
}

static int count_chunks(const Axis *axis) {
    return (axis->taps - 1) / axis->chunk_taps + 1;
}

static const Size *count_tiles(Ir *ir, const Axis *axis, const Size *extent) {
    const Size *span = size_constant(ir, (int64_t)axis->tile * axis->dilation);
    return size_scale(ir, size_ceil_div(ir, extent, span), axis->dilation);
}

/* An index that has only one value is the constant 0, and is left out of every domain. */
static const Size *index_or_zero(Ir *ir, const Size *extent) {
    return size_is(extent, 1) ? size_constant(ir, 0) : size_index(ir, "i", extent);
}

static void add_index(Context *context, SizeList *domain, const Size *index) {
    if (size_varies(index)) PUSH(context, *domain, index);
}

/* Element `within` of the tile `number`. One that the last tile has too many repeats the `last`. */
static const Size *position_in(Ir *ir, const Axis *axis, const Size *number, const Size *within,
                               const Size *last) {
    const Size *turn = size_div(ir, number, size_constant(ir, axis->dilation));
    const Size *steps = size_add(ir, size_scale(ir, turn, axis->tile - 1), within);
    return size_min(ir, size_add(ir, number, size_scale(ir, steps, axis->dilation)), last);
}

static const Expr *stored(const Convolution *conv, StageList *stages, const char *name,
                          SizeList domain, const Expr *value, Phase phase) {
    Program *program = conv->program;
    Stage stage = temporary_stage(program, name, domain, value);
    Buffer *buffer = program->buffers.items[stage.target->buffer->slot];
    buffer->phase = phase;
    buffer->holds_tiles = true;
    PUSH(program->ir->context, *stages, stage);
    return stage.target;
}

static SizeList choices_of(const Convolution *conv) {
    SizeList choices = {0};
    EACH(axis, conv->axes) PUSH(conv->program->ir->context, choices, axis->choice);
    return choices;
}

/* One axis at a time, as small kernels compile much faster. */
static const Expr *store_weights(const Convolution *conv, StageList *stages) {
    Ir *ir = conv->program->ir;
    const Expr *value = conv->weights;
    SizeList others = value->indices;
    for (int i = conv->axes.count - 1; i >= 0; i--) {
        const Axis *axis = &conv->axes.items[i];
        const Size *within = new_index(ir, axis->chunk_taps);
        const Size *tap = size_add(ir, size_scale(ir, axis->chunk, axis->chunk_taps), within);
        const Size *taps = index_extent(axis->tap);
        value = expr_substitute(ir, value, axis->tap, size_min(ir, tap, size_offset(ir, taps, -1)));
        if (axis->taps % axis->chunk_taps)
            value = expr_select(
                ir,
                expr_apply(ir, OP_LESS, expr_size(ir, OW_I64, tap), expr_size(ir, OW_I64, taps)),
                value, expr_constant(ir, OW_F32, 0));
        value = transformed(ir, axis, transform_weights, value, within, axis->choice,
                            points_of(axis).count);
        SizeList own = {0};
        add_index(ir->context, &own, axis->choice);
        add_index(ir->context, &own, axis->chunk);
        others = list_join(ir->context, own,
                           list_without(ir->context, others, ONE(SizeList, &axis->tap)));
        SizeList column = ONE(SizeList, &conv->column);
        others = list_join(ir->context, list_without(ir->context, others, column), column);
        value = stored(conv, stages, "transformed weights", others, value, conv->phase);
        Buffer *buffer = conv->program->buffers.items[value->buffer->slot];
        buffer->lane_dimension = others.count;
        buffer->holds_tiles = conv->phase == ONCE || i == 0; /* which keeps the axes apart */
    }
    return value;
}

static const Axis *axis_at(const Convolution *conv, int dimension) {
    EACH(axis, conv->axes)
        if (axis->dimension == dimension) return axis;
    return NULL;
}

/* Returns the load that the product makes. A dimension with windows of its own is kept whole. */
static const Expr *store_image(const Convolution *conv, StageList *stages) {
    Ir *ir = conv->program->ir;
    Context *context = ir->context;
    SizeList domain = choices_of(conv), subscripts = {0};
    Renaming reading = {0};
    for (int d = 0; d < conv->image->sizes.count; d++) {
        const Size *subscript = conv->image->sizes.items[d], *index = NULL, *read = NULL;
        const Axis *axis = axis_at(conv, d);
        if (axis) {
            const Size *extent = index_extent(axis->point);
            const Size *last =
                size_offset(ir, extent, (int64_t)(axis->taps - 1) * axis->dilation - 1);
            index =
                index_or_zero(ir, size_offset(ir, count_tiles(ir, axis, extent),
                                              (int64_t)(count_chunks(axis) - 1) * axis->dilation));
            read = size_add(ir, axis->number, size_scale(ir, axis->chunk, axis->dilation));
            subscript =
                size_substitute(ir, size_substitute(ir, subscript, axis->tap, size_constant(ir, 0)),
                                axis->point, position_in(ir, axis, index, axis->within, last));
        } else if (subscript->indices.count > 1) {
            read = subscript;
            subscript = index = size_index(ir, "i", conv->image->buffer->shape.items[d]);
        } else if (subscript->indices.count && !size_uses(subscript, conv->channel)) {
            read = index = subscript->indices.items[0];
        }
        PUSH(context, subscripts, subscript);
        if (index && size_varies(index)) {
            PUSH(context, domain, index);
            PUSH(context, reading.from, index);
            PUSH(context, reading.to, read);
        }
    }
    PUSH(context, domain, conv->channel);
    const Expr *value = expr_load(ir, conv->image->buffer, subscripts, NULL);
    EACH(axis, conv->axes)
        value = transformed(ir, axis, transform_image, value, axis->within, axis->choice,
                            points_of(axis).count);
    return expr_rename(ir, stored(conv, stages, "transformed image", domain, value, EACH_CALL),
                       reading);
}

/* The indices of the tiles: the stage's, but for its columns. */
static SizeList tiles_of(const Convolution *conv, const Stage *stage) {
    Context *context = conv->program->ir->context;
    SizeList tiles = {0}, rows = list_without(context, stage->domain, conv->columns);
    EACH(row, rows) {
        const Axis *own = NULL;
        EACH(axis, conv->axes)
            if (axis->point == *row) own = axis;
        add_index(context, &tiles, own ? own->number : *row);
    }
    return tiles;
}

static const Expr *store_sums(const Convolution *conv, StageList *stages, SizeList tiles) {
    Ir *ir = conv->program->ir;
    const Expr *weights = store_weights(conv, stages), *image = store_image(conv, stages);
    SizeList steps = conv->sum->sizes;
    EACH(axis, conv->axes) {
        steps = list_without(ir->context, steps, ONE(SizeList, &axis->tap));
        add_index(ir->context, &steps, axis->chunk);
    }
    SizeList domain =
        list_join(ir->context, list_join(ir->context, choices_of(conv), tiles), conv->columns);
    return stored(conv, stages, "transformed sums", domain,
                  expr_reduce(ir, OP_ADD, steps, expr_apply(ir, OP_MUL, image, weights)),
                  EACH_CALL);
}

/* Whether a tile has read a value that is not finite, or as huge as a fill. Each value reaches one
 * of the first three points, and from there every column. */
static const Expr *find_spoilt_tiles(const Convolution *conv, StageList *stages, SizeList tiles,
                                     const Expr *sums) {
    Ir *ir = conv->program->ir;
    EACH(column, conv->columns) sums = expr_substitute(ir, sums, *column, size_constant(ir, 0));
    EACH(axis, conv->axes) {
        const Expr *total = NULL;
        for (int a = 0; a < 3; a++)
            total = add_term(ir, total, 1,
                             expr_substitute(ir, sums, axis->choice, size_constant(ir, a)));
        sums = total;
    }
    sums =
        expr_apply(ir, OP_MUL, sums, expr_constant(ir, OW_F32, scalar_from_double(OW_F32, 0x1p64)));
    const Expr *zero_or_nan = expr_apply(ir, OP_SUB, sums, sums);
    if (conv->spoilt_weights)
        zero_or_nan = expr_apply(ir, OP_ADD, zero_or_nan, conv->spoilt_weights);
    return expr_apply(ir, OP_NOT_EQUAL,
                      stored(conv, stages, "spoilt tiles", tiles, zero_or_nan, EACH_CALL),
                      expr_constant(ir, OW_F32, 0));
}

/* The results of a spoilt tile take the place of its first sums. */
static Stage sum_again(const Convolution *conv, const Expr *sums, const Expr *is_spoilt) {
    Ir *ir = conv->program->ir;
    const Expr *plain = conv->sum;
    EACH(axis, conv->axes) {
        const Size *within = new_index(ir, axis->tile);
        const Size *last = size_offset(ir, index_extent(axis->point), -1);
        sums = expr_substitute(ir, sums, axis->choice, within);
        plain = expr_substitute(ir, plain, axis->point,
                                position_in(ir, axis, axis->number, within, last));
    }
    return (Stage){sums->sizes, sums, plain, .condition = is_spoilt, .is_rare = true};
}

static void add_stages(Convolution *conv, Stage stage, StageList *stages) {
    Ir *ir = conv->program->ir;
    EACH(axis, conv->axes) {
        axis->choice = new_index(ir, points_of(axis).count);
        axis->within = new_index(ir, points_of(axis).count);
        axis->number = index_or_zero(ir, count_tiles(ir, axis, index_extent(axis->point)));
        axis->chunk = index_or_zero(ir, size_constant(ir, count_chunks(axis)));
    }
    SizeList tiles = tiles_of(conv, &stage);
    const Expr *sums = store_sums(conv, stages, tiles);
    const Expr *is_spoilt = find_spoilt_tiles(conv, stages, tiles, sums);
    PUSH(ir->context, *stages, sum_again(conv, sums, is_spoilt));

    const Expr *result = sums;
    Renaming to_points = {0};
    EACH(axis, conv->axes) {
        const Size *tile = size_constant(ir, axis->tile);
        const Size *dilation = size_constant(ir, axis->dilation);
        const Size *step = size_div(ir, axis->point, dilation), *within = size_mod(ir, step, tile);
        result = transformed(ir, axis, transform_sums, result, axis->choice, within, axis->tile);
        const Size *first = size_mul(ir, size_div(ir, step, tile), dilation);
        const Size *from[] = {axis->choice, axis->number};
        const Size *to[] = {within, size_add(ir, first, size_mod(ir, axis->point, dilation))};
        to_points.from = list_join(ir->context, to_points.from, (SizeList){from, COUNT_OF(from)});
        to_points.to = list_join(ir->context, to_points.to, (SizeList){to, COUNT_OF(to)});
    }
    result = expr_rename(ir, expr_select(ir, is_spoilt, sums, result), to_points);
    stage.value = expr_replace(ir, stage.value, conv->sum, result);
    PUSH(ir->context, *stages, stage);
}

/* ---- Choosing the tiles ---- */

/* For each pair of a channel and a column. A model's free batch counts as 1. NULL if the tiles are
 * too large. */
static const Size *cost_of(const Convolution *conv) {
    Ir *ir = conv->program->ir;
    double channels = (double)index_extent(conv->channel)->hint;
    double columns = (double)count_points(ir, conv->columns)->hint;
    double weights = (double)count_points(ir, conv->sum->sizes)->hint / channels;
    int points = 1;
    SizeList rows = list_without(ir->context, conv->sum->indices, conv->weights->indices);
    const Size *tiles = size_constant(ir, 1);
    EACH(axis, conv->axes) {
        const Size *extent = image_extent(ir, axis->point);
        rows = list_without(ir->context, rows, ONE(SizeList, &axis->point));
        if (axis->tile > 1) {
            if (points_of(axis).count > MOST_POINTS) return NULL;
            points *= points_of(axis).count;
            weights *= (double)(points_of(axis).count * count_chunks(axis)) / axis->taps;
            extent = count_tiles(ir, axis, extent);
        }
        tiles = size_mul(ir, tiles, extent);
    }
    EACH(row, rows)
        if (size_is_constant(index_extent(*row)) || !ir->is_general)
            tiles = size_mul(ir, tiles, index_extent(*row));
    int preparing = !ir->is_general ? PREPARING_COST : conv->phase == ONCE ? 0 : FED_WEIGHT_COST;
    const Size *prepared = size_offset(ir, tiles, points == 1 ? 0 : preparing);
    /* In tenths. A close call goes to the plain sum, which takes less memory and rounds less. */
    const Size *uses =
        size_max(ir, size_offset(ir, prepared, WEIGHT_COST), size_constant(ir, MEMORY_COST));
    const Size *cost = size_scale(ir, uses, (int64_t)(weights * (points > 1 ? 10 : 9)));
    if (points > 1) {
        double transforms = 10 * points * TRANSFORM_COST * (1 / channels + 1 / columns);
        cost = size_offset(ir, size_add(ir, cost, size_scale(ir, tiles, (int64_t)transforms)),
                           (int64_t)(10 * LAUNCH_COST / (channels * columns)));
    }
    return points <= MOST_POINTS_IN_ALL && !cost->overflows ? cost : NULL;
}

/* Each digit of `number` is the tile of an axis, less one. */
static void set_tiles(Convolution *conv, int number) {
    EACH(axis, conv->axes) {
        axis->tile = number % MOST_TILE + 1;
        axis->chunk_taps = axis->tile + axis->taps - 1 <= MOST_POINTS ? axis->taps : axis->tile;
        number /= MOST_TILE;
    }
}

/* Leaves only the axes that are to be transformed. */
static void choose_tiles(Convolution *conv) {
    int best = 0, ways = 1, count = 0;
    const Size *least = NULL;
    EACH(axis, conv->axes) ways *= MOST_TILE;
    for (int number = 0; number < ways; number++) {
        set_tiles(conv, number);
        const Size *cost = cost_of(conv);
        if (!cost || (least && !likely_holds(conv->program->ir, cost, IS_LESS, least))) continue;
        best = number;
        least = cost;
    }
    set_tiles(conv, best);
    EACH(axis, conv->axes)
        if (axis->tile > 1) conv->axes.items[count++] = *axis;
    conv->axes.count = count;
}

/* ---- Finding convolutions ---- */

/* Whether the subscript is `point + dilation * tap`, and some offset. */
static void consider_axis(Convolution *conv, int dimension, const Size *point, const Size *tap) {
    enum { MOST_TAPS = 64, MOST_DILATION = 1024 };
    Ir *ir = conv->program->ir;
    const Size *subscript = conv->image->sizes.items[dimension];
    const Size *dilation = size_stride(ir, subscript, tap), *taps = index_extent(tap);
    if (conv->axes.count == MOST_AXES || !list_contains(conv->sum->sizes, tap) ||
        expr_uses(conv->weights, point) || !size_is(size_stride(ir, subscript, point), 1) ||
        !size_is_constant(dilation) || dilation->hint < 1 || dilation->hint > MOST_DILATION ||
        taps->hint > MOST_TAPS)
        return;
    PUSH(ir->context, conv->axes,
         (Axis){point, tap, dimension, (int)taps->hint, (int)dilation->hint});
}

static const Size *longer(const Size *index, const Size *other) {
    return !other || index_extent(index)->hint > index_extent(other)->hint ? index : other;
}

/* The weights have constant extents, so the hints of their indices are exact. */
static bool find_axes(Convolution *conv) {
    Ir *ir = conv->program->ir;
    const Expr *image = conv->image;
    int uses = 0, lane_dimension = 0;
    for (int d = 0; d < image->sizes.count; d++) {
        SizeList indices = image->sizes.items[d]->indices;
        uses += indices.count;
        if (indices.count == 1 && list_contains(conv->sum->sizes, indices.items[0]) &&
            (conv->channel = longer(indices.items[0], conv->channel)) == indices.items[0])
            lane_dimension = d + 1;
        for (int i = 0; indices.count == 2 && i < 2; i++)
            consider_axis(conv, d, indices.items[i], indices.items[!i]);
    }
    conv->columns = list_without(ir->context, conv->weights->indices, image->indices);
    EACH(column, conv->columns) conv->column = longer(*column, conv->column);
    if (uses > image->indices.count || !conv->channel || !conv->column ||
        index_extent(conv->channel)->hint < FEWEST_CHANNELS ||
        index_extent(conv->column)->hint < FEWEST_CHANNELS ||
        (image->buffer->lane_dimension && image->buffer->lane_dimension != lane_dimension))
        return false;
    choose_tiles(conv);
    conv->lane_dimension = lane_dimension;
    return conv->axes.count > 0;
}

/* Gives the indices of an operator's weights literal extents, as a model's have, if there are
 * enough of them to be worth a kernel of their own. */
static bool fix_weights(Convolution *conv, Stage *stage) {
    Ir *ir = conv->program->ir;
    SizeList columns = list_without(ir->context, conv->weights->indices, conv->image->indices);
    bool slides = false;
    EACH(subscript, conv->image->sizes) slides |= (*subscript)->indices.count == 2;
    if (!slides || !likely_at_least(ir, count_points(ir, columns), FEWEST_CHANNELS) ||
        !likely_at_least(ir, count_points(ir, conv->sum->sizes), (int64_t)2 * FEWEST_CHANNELS))
        return false;
    Renaming literal = {conv->weights->indices};
    EACH(index, literal.from)
        PUSH(ir->context, literal.to, new_index(ir, guard_value(ir, index_extent(*index))));
    stage_rename(ir, stage, literal);
    conv->sum = stage_reduction(ir, stage);
    conv->image = expr_rename(ir, conv->image, literal);
    conv->weights = expr_rename(ir, conv->weights, literal);
    return true;
}

/* Weights that are stored in fewer bits must stay that small, so they are not transformed. */
static bool find_convolution(Convolution *conv, Stage *stage, const bool *is_widened) {
    Ir *ir = conv->program->ir;
    const Expr *sum = conv->sum = stage_reduction(ir, stage);
    if (!sum || sum->op != OP_ADD || sum->type != OW_F32 || stage->condition ||
        stage->target->kind != EXPR_LOAD || !expr_applies(sum->operands[0], OP_MUL))
        return false;
    const Expr *const *factors = sum->operands[0]->operands;
    bool swaps = !ir->is_general && factors[1]->indices.count > factors[0]->indices.count;
    const Expr *image = conv->image = factors[swaps], *weights = conv->weights = factors[!swaps];
    if (!is_plain_load(ir, image) || !is_plain_load(ir, weights) ||
        list_without(ir->context, sum->sizes, image->indices).count ||
        list_without(ir->context, sum->sizes, weights->indices).count ||
        sum->indices.count != stage->domain.count ||
        list_without(ir->context, sum->indices, stage->domain).count)
        return false;
    if (!ir->is_general) return fix_weights(conv, stage) && find_axes(conv);
    conv->phase = expr_phase(ir, weights) == ONCE ? ONCE : EACH_CALL;
    return stage_buffer(stage)->kind == BUFFER_TEMPORARY &&
           image->buffer->kind == BUFFER_TEMPORARY && image->buffer->phase == EACH_CALL &&
           size_is_constant(count_points(ir, weights->indices)) &&
           !is_widened[weights->buffer->slot] && find_axes(conv);
}

/* The load of a temporary that holds the value with `lanes` innermost. */
static const Expr *with_lanes(Program *program, const char *name, SizeList domain,
                              const Expr *value, const Size *lanes, Stage *store) {
    *store = temporary_stage(program, name, domain, value);
    program->buffers.items[store->target->buffer->slot]->lane_dimension =
        list_position(domain, lanes) + 1;
    return store->target;
}

static void add_convolution(Convolution *conv, Stage stage, StageList *stages) {
    Program *program = conv->program;
    Ir *ir = program->ir;
    const Buffer *image = conv->image->buffer;
    Stage copy;
    if (image->kind == BUFFER_OPERAND) {
        SizeList all = indices_over(ir, image->shape);
        image = with_lanes(program, "image", all, expr_load(ir, image, all, NULL),
                           all.items[conv->lane_dimension - 1], &copy)
                    ->buffer;
        PUSH(ir->context, *stages, copy);
        conv->image = expr_load(ir, image, conv->image->sizes, NULL);
    }
    program->buffers.items[image->slot]->lane_dimension = conv->lane_dimension;
    if (ir->is_general) {
        add_stages(conv, stage, stages);
        return;
    }
    conv->spoilt_weights =
        find_spoilt_weights(program, conv->weights, conv->weights->indices, stages);
    const Expr *sums = with_lanes(program, "sums", stage.domain, conv->sum, conv->column, &copy);
    add_stages(conv, copy, stages);
    stage.value = expr_replace(ir, stage.value, conv->sum, sums);
    PUSH(ir->context, *stages, stage);
}

static void note_widening(Ir *ir, const Stage *stage, bool *is_widened) {
    const Buffer *target = stage_buffer(stage);
    ExprList loads = stage_loads(ir, stage);
    EACH(load, loads)
        is_widened[target->slot] |=
            is_widened[(*load)->buffer->slot] || type_size((*load)->type) < type_size(target->type);
}

void apply_winograd(Program *program) {
    Ir *ir = program->ir;
    bool *is_widened = NEW_ARRAY(ir->context, bool, program->buffers.count);
    StageList stages = {0};
    EACH(stage, program->stages) {
        Convolution conv = {program};
        if (stage->target) note_widening(ir, stage, is_widened);
        Stage own = *stage;
        if (stage->target && find_convolution(&conv, &own, is_widened))
            add_convolution(&conv, own, &stages);
        else
            PUSH(ir->context, stages, *stage);
    }
    program->stages = stages;
}
