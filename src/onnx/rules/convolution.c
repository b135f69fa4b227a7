/* Convolutions, as sums of products over windows. */
#include "onnx/rules/operands.h"
#include "onnx/rules/rules.h"
#include "onnx/rules/window.h"

static Array *weights_input(Trace *trace) {
    return input_like(trace, 1, input_holding(trace, 0, HOLDS_FLOATS));
}

static const Size *count_groups(Trace *trace) {
    return fixed_size(trace, positive_attribute(trace, "group", 1));
}

static Array *bias_for(Trace *trace, const Array *x, const Size *channels) {
    Array *bias = optional_input(trace, 2);
    if (!bias) return uniform_array(trace, x->type, SHAPE(channels), 0);
    require_same_type(trace, x, bias);
    agreed_shape(trace, bias->shape, SHAPE(channels), "the bias and the result's channels");
    return bias;
}

/* The channels along `axis` become [groups, channels of a group]. */
static Array *in_groups(Trace *trace, Array *array, int axis, const Size *groups) {
    const Size *channels = array->shape.items[axis], *each = size_div(trace->ir, channels, groups);
    if (surely_differ(trace, channels, size_mul(trace->ir, each, groups)))
        refuse(trace, OW_ERR_SHAPE, "%s channels do not make %s equal groups",
               spell_size(trace, channels), spell_size(trace, groups));
    return reshaped(trace, array, spliced(trace, array->shape, axis, 1, SHAPE(groups, each)));
}

static Array *convolved(Trace *trace, const Window *window, Array *x, Array *weights,
                        const Size *groups) {
    const Size *channels = weights->shape.items[0];
    agreed_size(trace, x->shape.items[1], size_mul(trace->ir, weights->shape.items[1], groups),
                "the channels of the input and of the weights' groups");
    Array *filters = in_groups(trace, weights, 0, groups);
    Array *bias = in_groups(trace, bias_for(trace, x, channels), 0, groups);
    Array *y = new_array(trace, x->type,
                         spliced(trace, shape_after(trace, window, x), 1, 1, SHAPE(channels)));
    int channel_axis = FIRST_SPATIAL + window->rank;
    Array *windows = in_groups(trace, windows_of(trace, window, x, 0), 1, groups);
    CALL(trace, "convolve", moved_axis(trace, windows, 2, channel_axis), filters, bias,
         integer_argument(trace, channel_axis), in_groups(trace, y, 1, groups));
    return y;
}

static Array *convolution(Trace *trace) {
    Array *x = image_input(trace), *weights = weights_input(trace);
    Window window = read_window(trace, x, weights);
    fit_window(trace, &window, x, false);
    return convolved(trace, &window, x, weights, count_groups(trace));
}

/* What each point gives to each tap: [batch, channels, taps..., points...], in the wide type. */
static Array *tap_products(Trace *trace, const Window *window, Array *x, Array *weights) {
    const Size *groups = count_groups(trace);
    agreed_size(trace, x->shape.items[1], weights->shape.items[0],
                "the channels of the input and of the weights");
    SizeList shape = spliced(trace, x->shape, FIRST_SPATIAL, 0, window_taps(trace, window));
    shape.items[1] = size_mul(trace->ir, weights->shape.items[1], groups);
    Array *products = new_array(trace, type_is_half(x->type) ? OW_F32 : x->type, shape);
    Array *by_group = in_groups(trace, products, 1, groups);
    int channel_axis = FIRST_SPATIAL + 1 + window->rank;
    CALL(trace, "tap_products", in_groups(trace, x, 1, groups),
         in_groups(trace, weights, 0, groups), integer_argument(trace, channel_axis),
         reshaped(trace, by_group,
                  spliced(trace, by_group->shape, channel_axis, 0, SHAPE(fixed_size(trace, 1)))));
    return products;
}

/* Some exporters put the batch and the channels first. */
static SizeList wanted_extents(Trace *trace, int rank) {
    int count = integers_attribute(trace, "output_shape").count;
    if (!count) return SCALAR;
    int skipped = count == FIRST_SPATIAL + rank ? FIRST_SPATIAL : 0;
    IntegerList given = spatial_attribute(trace, "output_shape", skipped + rank, 0);
    return list_slice(fixed_sizes(trace, given), skipped, rank);
}

/* Products, and then sums where windows overlap, so that the gaps of a stride cost nothing. */
static Array *transposed_convolution(Trace *trace) {
    Array *x = image_input(trace), *weights = weights_input(trace);
    Window window = read_window(trace, x, weights);
    spread_window(trace, &window, x, wanted_extents(trace, window.rank));
    Array *sums = tap_products(trace, &window, x, weights);
    Array *bias = bias_for(trace, x, sums->shape.items[1]);
    for (int d = 0; d < window.rank; d++) {
        const Slide *slide = &window.slides[d];
        int axis = FIRST_SPATIAL + d;
        Array *paired = moved_axis(trace, sums, FIRST_SPATIAL + window.rank, axis + 1);
        SizeList shape = spliced(trace, paired->shape, axis, 2, SHAPE(window.extents.items[d]));
        sums = COMPUTE(trace, sums->type, shape, "overlap_add", paired,
                       size_number(trace, window.extents.items[d]),
                       integer_argument(trace, slide->stride),
                       integer_argument(trace, slide->dilation), size_number(trace, slide->before),
                       integer_argument(trace, axis));
    }
    return COMPUTE(trace, x->type, sums->shape, "add_to_channels", sums, bias);
}

/* The state, or zeros, and then the input. */
static Array *with_history(Trace *trace, Array *x, const Size *history) {
    const Size *length = x->shape.items[FIRST_SPATIAL];
    SizeList shape = spliced(trace, x->shape, FIRST_SPATIAL, 1, SHAPE(history));
    Array *past = optional_input(trace, 3);
    if (!past) past = uniform_array(trace, x->type, shape, 0);
    require_same_type(trace, x, past);
    agreed_shape(trace, past->shape, shape, "the past state and the kernel's history");
    shape.items[FIRST_SPATIAL] = size_add(trace->ir, history, length);
    Array *all = new_array(trace, x->type, shape);
    CALL(trace, "assign", sliced(trace, all, FIRST_SPATIAL, fixed_size(trace, 0), history, 1),
         past);
    CALL(trace, "assign", sliced(trace, all, FIRST_SPATIAL, history, length, 1), x);
    return all;
}

static Array *causal_convolution(Trace *trace) {
    Array *x = required_input(trace, 0), *weights = weights_input(trace);
    require_rank(trace, x, 3, 3, "the input");
    const Size *zero = fixed_size(trace, 0), *length = x->shape.items[FIRST_SPATIAL];
    const Size *taps = read_window(trace, x, weights).slides[0].taps;
    const Size *channels = agreed_size(trace, x->shape.items[1], weights->shape.items[0],
                                       "the channels of the input and of the weights");
    agreed_shape(trace, weights->shape, SHAPE(channels, fixed_size(trace, 1), taps),
                 "the weights and a depthwise kernel");
    int64_t dilation = positive_attribute(trace, "dilation", 1);
    const Size *history = size_scale(trace->ir, size_offset(trace->ir, taps, -1), dilation);
    Array *all = with_history(trace, x, history);
    set_output(trace, 1,
               copied(trace, sliced(trace, all, FIRST_SPATIAL, length, history, 1), x->type));
    Window window = {1, PAD_NOTHING, {{taps, 1, dilation, zero, zero}}, SHAPE(length)};
    Array *y = convolved(trace, &window, all, weights, channels);
    if (!choice_attribute(trace, "activation", "none silu swish")) return y;
    return COMPUTE(trace, y->type, y->shape, "silu", y);
}

const Rule convolution_rules[] = {{"Conv", 1, 2, 3, convolution},
                                  {"ConvTranspose", 1, 2, 3, transposed_convolution},
                                  {"CausalConvWithState", 27, 2, 4, causal_convolution},
                                  {NULL}};
