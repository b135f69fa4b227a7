/* Operators that read an image between its points, and Col2Im, which puts one together. */
#include "onnx/rules/axes.h"
#include "onnx/rules/movement.h"
#include "onnx/rules/window.h"

enum { MOST_TAPS = 4096 }; /* for one point */

typedef struct Interpolation {
    int taps;    /* along each axis */
    int padding; /* 0 for zeros, 1 for the border, 2 for a mirror */
    bool aligns_corners;
} Interpolation;

/* Of the points so far, with the taps as their last axis. */
typedef struct Taps {
    Array *index, *weight;
} Taps;

static Taps new_taps(Trace *trace, ow_type type, SizeList points, SizeList taps) {
    SizeList shape = list_join(trace->context, points, taps);
    return (Taps){new_array(trace, OW_I64, shape), new_array(trace, type, shape)};
}

/* Joins those for the positions along the image's next axis to those of the earlier ones. */
static Taps add_axis(Trace *trace, Taps outer, Array *position, const Size *extent,
                     Interpolation how) {
    const Size *count = fixed_size(trace, how.taps);
    Taps own = new_taps(trace, position->type, position->shape, SHAPE(count));
    CALL(trace, "interpolation_taps", position, size_number(trace, count),
         size_number(trace, extent), integer_argument(trace, how.padding),
         integer_argument(trace, how.aligns_corners), own.index, own.weight);
    if (!outer.index) return own;
    const Size *earlier = extent_of(trace, outer.index, -1);
    if (earlier->hint * how.taps > MOST_TAPS)
        refuse(trace, OW_ERR_UNSUPPORTED, "a point would have more than %d taps", MOST_TAPS);
    Taps both = new_taps(trace, position->type, position->shape, SHAPE(earlier, count));
    CALL(trace, "join_taps", outer.index, outer.weight, own.index, own.weight,
         size_number(trace, extent), both.index, both.weight);
    SizeList shape =
        list_join(trace->context, position->shape, SHAPE(size_mul(trace->ir, earlier, count)));
    return (Taps){reshaped(trace, both.index, shape), reshaped(trace, both.weight, shape)};
}

static const Size *count_points_of(Trace *trace, const Array *image) {
    return product_of(trace, image->shape, FIRST_SPATIAL, rank_of(image) - FIRST_SPATIAL);
}

static Array *element_along(Trace *trace, Array *array, int axis, int position) {
    return sliced(trace, array, axis, fixed_size(trace, position), fixed_size(trace, 1), 1);
}

static Array *grid_sample(Trace *trace) {
    Array *x = image_input(trace), *grid = input_holding(trace, 1, HOLDS_FLOATS);
    int rank = rank_of(x) - FIRST_SPATIAL;
    require_rank(trace, grid, rank_of(x), rank_of(x), "the grid");
    agreed_size(trace, extent_of(trace, grid, -1), fixed_size(trace, rank),
                "the grid's coordinates and the spatial axes");
    const Size *batch = agreed_size(trace, x->shape.items[0], grid->shape.items[0], "the batches");
    const Size *channels = x->shape.items[1], *points = product_of(trace, grid->shape, 1, rank);
    int mode = choice_attribute(
        trace, "mode", trace->opset < 20 ? "bilinear nearest bicubic" : "linear nearest cubic");
    Interpolation how = {(int[]){2, 1, 4}[mode],
                         choice_attribute(trace, "padding_mode", "zeros border reflection"),
                         integer_attribute(trace, "align_corners", 0) != 0};
    Taps taps = {0};
    for (int d = 0; d < rank; d++) { /* the grid has the last axis first */
        const Size *extent = x->shape.items[FIRST_SPATIAL + d];
        Array *along = reshaped(trace, element_along(trace, grid, rank + 1, rank - 1 - d),
                                SHAPE(batch, points));
        Array *position =
            COMPUTE(trace, grid->type, along->shape, "grid_positions", along,
                    size_number(trace, extent), integer_argument(trace, how.aligns_corners));
        taps = add_axis(trace, taps, position, extent, how);
    }
    Array *rows = reshaped(trace, x, SHAPE(batch, channels, count_points_of(trace, x)));
    Array *y = how.taps == 1 ? COMPUTE(trace, x->type, SHAPE(batch, channels, points),
                                       "take_nearest", rows, taps.index)
                             : COMPUTE(trace, x->type, SHAPE(batch, channels, points),
                                       "interpolate", rows, taps.index, taps.weight);
    return reshaped(
        trace, y,
        list_join(trace->context, SHAPE(batch, channels), list_slice(grid->shape, 1, rank)));
}

/* An input that has `each` values for every offset group, tap and point. */
static Array *per_sample(Trace *trace, int position, const Array *x, SizeList shape,
                         SizeList extents, const char *what) {
    Array *array = input_like(trace, position, x);
    SizeList wanted = SHAPE(shape.items[0], product_of(trace, shape, 1, 3));
    agreed_shape(trace, array->shape, list_join(trace->context, wanted, extents), what);
    return reshaped(trace, array, shape);
}

/* It samples a column for each tap, and then is a product. */
static Array *deform_conv(Trace *trace) {
    input_holding(trace, 0, HOLDS_FLOATS);
    Array *x = image_input(trace), *weights = input_like(trace, 1, x);
    Window window = read_window(trace, x, weights);
    fit_window(trace, &window, x, false);
    SizeList kernel = list_slice(weights->shape, FIRST_SPATIAL, window.rank);
    const Size *batch = x->shape.items[0], *one = fixed_size(trace, 1);
    const Size *groups = fixed_size(trace, positive_attribute(trace, "group", 1));
    const Size *sets = fixed_size(trace, positive_attribute(trace, "offset_group", 1));
    const Size *taps = size_product(trace->ir, kernel);
    const Size *points = size_product(trace->ir, window.extents);
    const Size *samples = size_mul(trace->ir, taps, points);
    agreed_size(trace, x->shape.items[1], size_mul(trace->ir, groups, weights->shape.items[1]),
                "the channels of the input and of the weights");
    Array *offsets =
        per_sample(trace, 2, x, SHAPE(batch, sets, taps, fixed_size(trace, window.rank), points),
                   window.extents, "the extents of the offsets and those that the window gives");
    Taps found = {0};
    for (int d = 0; d < window.rank; d++) {
        const Slide *slide = &window.slides[d];
        SizeList shape =
            list_join(trace->context, SHAPE(batch, sets), around_axis(trace, kernel, d));
        shape = list_join(trace->context, shape, around_axis(trace, window.extents, d));
        Array *position =
            COMPUTE(trace, x->type, shape, "deformed_positions",
                    reshaped(trace, element_along(trace, offsets, 3, d), shape),
                    integer_argument(trace, slide->stride),
                    integer_argument(trace, slide->dilation), size_number(trace, slide->before));
        found =
            add_axis(trace, found, reshaped(trace, position, SHAPE(batch, sets, samples)),
                     x->shape.items[FIRST_SPATIAL + d], (Interpolation){.taps = 2, .padding = 0});
    }
    if (optional_input(trace, 4)) {
        Array *mask = per_sample(trace, 4, x, SHAPE(batch, sets, taps, one, points), window.extents,
                                 "the extents of the mask and those that the window gives");
        found.weight = combined(trace, x->type, "multiply", found.weight,
                                reshaped(trace, mask, SHAPE(batch, sets, samples, one)));
    }
    Array *rows = reshaped(trace, x, SHAPE(batch, x->shape.items[1], count_points_of(trace, x)));
    rows = split_axis(trace, rows, 1, sets, "offset groups");
    Array *columns = COMPUTE(trace, x->type, spliced(trace, rows->shape, 3, 1, SHAPE(samples)),
                             "interpolate", rows, found.index, found.weight);
    const Size *depth = size_mul(trace->ir, weights->shape.items[1], taps);
    const Size *filters = weights->shape.items[0];
    weights =
        split_axis(trace, reshaped(trace, weights, SHAPE(filters, depth)), 0, groups, "groups");
    Array *y =
        COMPUTE(trace, x->type, SHAPE(batch, groups, weights->shape.items[1], points), "matmul",
                weights, reshaped(trace, columns, SHAPE(batch, groups, depth, points)));
    y = moved_axis(trace, reshaped(trace, y, SHAPE(batch, filters, points)), 1, 2);
    y = moved_axis(trace, plus_row(trace, y, 3), 2, 1);
    return reshaped(trace, y, list_join(trace->context, SHAPE(batch, filters), window.extents));
}

/* One axis at a time. Its taps go, and its blocks become points. */
static Array *col2im(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    require_rank(trace, x, 3, 3, "the input");
    SizeList extents = sizes_in(trace, required_input(trace, 1));
    int rank = extents.count;
    if (rank < 1 || rank > MOST_SPATIAL)
        refuse(trace, OW_ERR_SHAPE, "image_shape has %d extents, but may have 1 to %d", rank,
               MOST_SPATIAL);
    SizeList taps = listed_sizes(trace, required_input(trace, 2), rank, "block_shape");
    IntegerList pads = spatial_attribute(trace, "pads", 2 * rank, 0);
    IntegerList strides = spatial_attribute(trace, "strides", rank, 1);
    IntegerList dilations = spatial_attribute(trace, "dilations", rank, 1);
    Window window = {rank};
    for (int d = 0; d < rank; d++) {
        require_nonnegative(trace, extents.items[d], "an extent of the image");
        require_nonnegative(trace, size_offset(trace->ir, taps.items[d], -1),
                            "a block's extent less 1");
        window.slides[d] =
            (Slide){taps.items[d], strides.items[d], dilations.items[d],
                    fixed_size(trace, pads.items[d]), fixed_size(trace, pads.items[rank + d])};
    }
    const Size *batch = x->shape.items[0], *block = size_product(trace->ir, taps);
    const Size *channels = size_div(trace->ir, x->shape.items[1], block);
    SizeList shape = list_join(trace->context, SHAPE(batch, channels), extents);
    fit_window(trace, &window, bare_array(trace, x->type, shape), false);
    agreed_size(trace, x->shape.items[1], size_mul(trace->ir, channels, block),
                "the input's rows and those of whole blocks");
    agreed_size(trace, x->shape.items[2], size_product(trace->ir, window.extents),
                "the input's columns and the blocks of the image");
    for (int d = 0; d < rank; d++) {
        const Size *images = size_mul(trace->ir, batch, channels);
        const Size *between = size_mul(trace->ir, product_of(trace, taps, d + 1, rank - d - 1),
                                       product_of(trace, extents, 0, d));
        const Size *after = product_of(trace, window.extents, d + 1, rank - d - 1);
        x = reshaped(trace, x,
                     SHAPE(images, taps.items[d], between, window.extents.items[d], after));
        x = COMPUTE(
            trace, x->type, SHAPE(images, between, extents.items[d], after), "fold_blocks", x,
            size_number(trace, extents.items[d]), integer_argument(trace, strides.items[d]),
            integer_argument(trace, dilations.items[d]), integer_argument(trace, pads.items[d]));
    }
    return reshaped(trace, x, shape);
}

const Rule sample_rules[] = {{"GridSample", 16, 2, 2, grid_sample},
                             {"DeformConv", 19, 3, 5, deform_conv},
                             {"Col2Im", 18, 3, 3, col2im},
                             {NULL}};
