/* Pools, which reduce each window of each channel, and their kin. */
#include "onnx/rules/operands.h"
#include "onnx/rules/rules.h"
#include "onnx/rules/window.h"

#include <math.h>

static Window pool_window(Trace *trace, Holding holding) {
    Array *x = image_input(trace);
    input_holding(trace, 0, holding);
    Window window = read_window(trace, x, NULL);
    fit_window(trace, &window, x, integer_attribute(trace, "ceil_mode", 0));
    centre_window(trace, &window, x);
    return window;
}

/* Calls a formula that takes the windows, perhaps a setting, and the axis of the first tap. */
static Array *pooled(Trace *trace, const char *op, Array *windows, Array *setting, int axis) {
    SizeList shape = list_slice(windows->shape, 0, axis);
    if (!setting)
        return COMPUTE(trace, windows->type, shape, op, windows, integer_argument(trace, axis));
    return COMPUTE(trace, windows->type, shape, op, windows, setting,
                   integer_argument(trace, axis));
}

/* 0, 1, 2 and so on, in row-major order. */
static Array *numbered(Trace *trace, SizeList shape) {
    const Size *total = size_product(trace->ir, shape);
    Array *flat = COMPUTE(trace, OW_I64, SHAPE(total), "number_points", size_number(trace, total));
    return reshaped(trace, flat, shape);
}

static Array *flattened(Trace *trace, Array *array) {
    return reshaped(trace, array, SHAPE(size_product(trace->ir, array->shape)));
}

static Array *spatially_reversed(Trace *trace, Array *array) {
    IntegerList order = {0};
    for (int d = 0; d < rank_of(array); d++)
        PUSH(trace->context, order, d < FIRST_SPATIAL ? d : rank_of(array) + 1 - d);
    return transposed(trace, array, order);
}

/* Ties go to the first in row-major order, whichever order the indices count in. */
static Array *winners(Trace *trace, const Window *window, Array *windows, Array *top) {
    Array *x = required_input(trace, 0);
    Array *numbers = windows_of(trace, window, numbered(trace, x->shape), INFINITY);
    Array *indices = COMPUTE(trace, OW_I64, top->shape, "window_winner", windows, numbers, top,
                             integer_argument(trace, rank_of(x)));
    if (!integer_attribute(trace, "storage_order", 0)) return indices;
    Array *by_columns =
        spatially_reversed(trace, numbered(trace, spatially_reversed(trace, x)->shape));
    return COMPUTE(trace, OW_I64, top->shape, "renumber_points", indices,
                   flattened(trace, by_columns));
}

static Array *max_pool(Trace *trace) {
    Window window = pool_window(trace, HOLDS_NUMBERS);
    Array *x = required_input(trace, 0), *windows = windows_of(trace, &window, x, -INFINITY);
    Array *y = pooled(trace, "window_max", windows, NULL, rank_of(x));
    if (wants_output(trace, 1)) set_output(trace, 1, winners(trace, &window, windows, y));
    return y;
}

/* Of the taps that an average is over. ONNX's text does not say whether count_include_pad takes in
 * what ceil_mode adds beyond the pads. PyTorch's pools, which it cites, leave that out, but have no
 * dilations; for dilated windows, ONNX's own tests take it in. */
static Array *tap_counts(Trace *trace, Window window, const Array *x) {
    const Size *one = fixed_size(trace, 1);
    bool counts_pads = integer_attribute(trace, "count_include_pad", 0);
    SizeList shape = spliced(trace, x->shape, 0, FIRST_SPATIAL, SHAPE(one, one));
    bool is_dilated = false;
    for (int d = 0; counts_pads && d < window.rank; d++) {
        Slide *slide = &window.slides[d];
        const Size **extent = &shape.items[FIRST_SPATIAL + d];
        *extent = size_add(trace->ir, *extent, size_add(trace->ir, slide->before, slide->after));
        slide->before = slide->after = fixed_size(trace, 0);
        is_dilated |= slide->dilation > 1;
    }
    Array *inside = windows_of(trace, &window, uniform_array(trace, OW_BOOL, shape, 1),
                               counts_pads && is_dilated);
    return COMPUTE(trace, OW_I64, list_slice(inside->shape, 0, shape.count), "window_count", inside,
                   integer_argument(trace, shape.count));
}

static Array *average_pool(Trace *trace) {
    Window window = pool_window(trace, HOLDS_FLOATS);
    Array *x = required_input(trace, 0), *windows = windows_of(trace, &window, x, 0);
    return pooled(trace, "window_mean", windows, tap_counts(trace, window, x), rank_of(x));
}

static Array *norm_order(Trace *trace) {
    return integer_argument(trace, positive_attribute(trace, "p", 2));
}

static Array *norm_pool(Trace *trace) {
    Window window = pool_window(trace, HOLDS_FLOATS);
    Array *x = required_input(trace, 0), *order = norm_order(trace);
    return pooled(trace, "window_norm", windows_of(trace, &window, x, 0), order, rank_of(x));
}

static Array *channels_input(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    require_rank(trace, x, FIRST_SPATIAL, OW_MAX_RANK, "the input");
    return x;
}

static const Size *spatial_points(Trace *trace, const Array *x) {
    return size_product(trace->ir, list_slice(x->shape, FIRST_SPATIAL, rank_of(x) - FIRST_SPATIAL));
}

static Array *pooled_globally(Trace *trace, const char *op, Array *x, Array *setting) {
    SizeList shape = list_slice(x->shape, 0, FIRST_SPATIAL);
    Array *windows = x;
    if (rank_of(x) == FIRST_SPATIAL)
        windows = reshaped(trace, x, list_join(trace->context, shape, SHAPE(fixed_size(trace, 1))));
    Array *y = pooled(trace, op, windows, setting, FIRST_SPATIAL);
    while (shape.count < rank_of(x))
        shape = list_join(trace->context, shape, SHAPE(fixed_size(trace, 1)));
    return reshaped(trace, y, shape);
}

static Array *global_max_pool(Trace *trace) {
    return pooled_globally(trace, "window_max", channels_input(trace), NULL);
}

static Array *global_average_pool(Trace *trace) {
    Array *x = channels_input(trace);
    const Size *one = fixed_size(trace, 1);
    Array *count = array_of_sizes(trace, OW_I64, SHAPE(one, one), SHAPE(spatial_points(trace, x)));
    return pooled_globally(trace, "window_mean", x, count);
}

static Array *global_norm_pool(Trace *trace) {
    return pooled_globally(trace, "window_norm", channels_input(trace), norm_order(trace));
}

static SizeList unpooled_shape(Trace *trace, Array *x) {
    Window window = read_window(trace, x, NULL);
    Array *given = optional_input(trace, 2);
    if (given) {
        agreed_shape(trace, given->shape, SHAPE(fixed_size(trace, rank_of(x))),
                     "the shapes of output_shape and of the input's shape");
        return sizes_in(trace, given);
    }
    spread_window(trace, &window, x, SCALAR);
    return shape_after(trace, &window, x);
}

static Array *max_unpool(Trace *trace) {
    Array *x = image_input(trace), *indices = required_input(trace, 1);
    if (indices->type != OW_I64)
        refuse(trace, OW_ERR_TYPE, "the indices must be i64, but are %s",
               spell_array(trace, indices));
    agreed_shape(trace, x->shape, indices->shape, "the shapes of the input and of the indices");
    Array *y = new_array(trace, x->type, unpooled_shape(trace, x)), *flat = flattened(trace, y);
    CALL(trace, "unpool", flattened(trace, x), flattened(trace, indices),
         size_number(trace, flat->shape.items[0]), flat);
    return y;
}

static Array *local_response(Trace *trace) {
    Array *x = channels_input(trace);
    return COMPUTE(
        trace, x->type, x->shape, "local_response", x,
        integer_argument(trace, positive_attribute(trace, "size", required_integer(trace, "size"))),
        real_argument(trace, real_attribute(trace, "alpha", 0.0001)),
        real_argument(trace, real_attribute(trace, "beta", 0.75)),
        real_argument(trace, real_attribute(trace, "bias", 1)));
}

const Rule pool_rules[] = {{"MaxPool", 1, 1, 1, max_pool},
                           {"AveragePool", 1, 1, 1, average_pool},
                           {"LpPool", 2, 1, 1, norm_pool},
                           {"GlobalMaxPool", 1, 1, 1, global_max_pool},
                           {"GlobalAveragePool", 1, 1, 1, global_average_pool},
                           {"GlobalLpPool", 2, 1, 1, global_norm_pool},
                           {"MaxUnpool", 9, 2, 3, max_unpool},
                           {"LRN", 1, 1, 1, local_response},
                           {NULL}};
