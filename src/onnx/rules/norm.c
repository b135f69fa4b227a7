/* Normalisations. */
#include "onnx/rules/axes.h"

#include <inttypes.h>

/* `stash_type` can raise the precision, but not lower it. */
static ow_type working_type(Trace *trace, const Array *x) {
    ow_type stash = type_attribute(trace, "stash_type", OW_F32);
    if (!type_is_float(stash))
        refuse(trace, OW_ERR_TYPE, "the attribute 'stash_type' must be a float type, but is %s",
               ow_type_name(stash));
    return stash == OW_F64 ? stash : wide_type(x->type);
}

static Array *epsilon(Trace *trace) {
    return real_argument(trace, real_attribute(trace, "epsilon", 1e-5));
}

typedef struct Moments {
    Array *mean, *variance;
} Moments;

static Moments moments_of(Trace *trace, Array *x, uint32_t axes) {
    SizeList shape = reduced_shape(trace, x->shape, axes, false);
    ow_type type = working_type(trace, x);
    Moments moments = {new_array(trace, type, shape), new_array(trace, type, shape)};
    CALL(trace, "moments", axes_last(trace, x, axes), kept_count(trace, x, axes),
         type_argument(trace, "W", type), moments.mean, moments.variance);
    return moments;
}

/* Over the axes from `axis` on. The gain and the bias broadcast to x. */
static Array *standardised(Trace *trace, Array *x, int axis, Array *gain, Array *bias) {
    gain = broadcast_to(trace, gain, x->shape);
    bias = broadcast_to(trace, bias, x->shape);
    if (surely_empty(x)) return x;
    return COMPUTE(trace, x->type, x->shape, "standardise", x, gain, bias, epsilon(trace),
                   integer_argument(trace, axis),
                   type_argument(trace, "W", working_type(trace, x)));
}

static void set_layer_statistics(Trace *trace, Array *x, uint32_t axes) {
    Moments moments = moments_of(trace, x, axes);
    ow_type stash = type_attribute(trace, "stash_type", OW_F32);
    SizeList shape = reduced_shape(trace, x->shape, axes, true);
    set_output(trace, 1, cast_to(trace, reshaped(trace, moments.mean, shape), stash));
    set_output(trace, 2,
               COMPUTE(trace, stash, shape, "inverse_deviation",
                       reshaped(trace, moments.variance, shape), epsilon(trace)));
}

static Array *layer_normalisation(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS), *gain = input_like(trace, 1, x);
    Array *bias = optional_input(trace, 2) ? input_like(trace, 2, x)
                                           : repeated_number(trace, x->type, SCALAR, -0.0);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", -1), rank_of(x));
    if (wants_output(trace, 1) || wants_output(trace, 2))
        set_layer_statistics(trace, x, axes_from(axis, rank_of(x)));
    return standardised(trace, x, axis, gain, bias);
}

static Array *rms_normalisation(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS),
          *gain = broadcast_to(trace, input_holding(trace, 1, HOLDS_FLOATS), x->shape);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", -1), rank_of(x));
    if (surely_empty(x)) return gain;
    return COMPUTE(trace, gain->type, x->shape, "divide_by_rms", x, gain, epsilon(trace),
                   integer_argument(trace, axis),
                   type_argument(trace, "W", working_type(trace, x)));
}

/* RMSNormalization, with the factor that it scales by as a second output. */
static Array *simplified_normalisation(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", -1), rank_of(x));
    if (wants_output(trace, 1)) {
        Array *scale = COMPUTE(trace, working_type(trace, x), list_slice(x->shape, 0, axis),
                               "inverse_rms", x, epsilon(trace), integer_argument(trace, axis),
                               type_argument(trace, "W", working_type(trace, x)));
        scale = reshaped(trace, scale,
                         reduced_shape(trace, x->shape, axes_from(axis, rank_of(x)), true));
        set_output(trace, 1, cast_to(trace, scale, type_attribute(trace, "stash_type", OW_F32)));
    }
    return rms_normalisation(trace);
}

static Array *channel_input(Trace *trace, int position, SizeList channels) {
    Array *array = input_holding(trace, position, HOLDS_FLOATS);
    agreed_shape(trace, array->shape, channels,
                 format_text(trace->context, "the shapes of input %d and the channels", position));
    return array;
}

/* The gain and the bias have an element for each group, or else for each channel. */
static Array *normalise_groups(Trace *trace, Array *x, const Size *groups, bool is_by_group) {
    const Size *one = fixed_size(trace, 1), *channels = x->shape.items[1];
    const Size *points = size_product(trace->ir, list_slice(x->shape, 2, rank_of(x) - 2));
    Array *grouped = reshaped(trace, x, SHAPE(x->shape.items[0], channels, points));
    grouped = split_axis(trace, grouped, 1, groups, "groups");
    Array *affine[2];
    for (int i = 0; i < 2; i++) {
        input_like(trace, 1 + i, x);
        affine[i] =
            reshaped(trace, channel_input(trace, 1 + i, SHAPE(is_by_group ? groups : channels)),
                     SHAPE(groups, is_by_group ? one : grouped->shape.items[2], one));
    }
    return reshaped(trace, standardised(trace, grouped, 2, affine[0], affine[1]), x->shape);
}

static Array *instance_normalisation(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    require_rank(trace, x, 2, OW_MAX_RANK, "the input");
    const Size *channels = x->shape.items[1];
    return size_is(channels, 0) ? x : normalise_groups(trace, x, channels, true);
}

static Array *group_normalisation(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    require_rank(trace, x, 2, OW_MAX_RANK, "the input");
    const Size *groups = fixed_size(trace, required_integer(trace, "num_groups"));
    return normalise_groups(trace, x, groups, trace->opset < 21);
}

/* From opset 7 to 13, only the outputs tell. */
static bool is_training(Trace *trace) {
    if (trace->opset >= 14) return integer_attribute(trace, "training_mode", 0);
    if (trace->opset < 7) return !integer_attribute(trace, "is_test", 0);
    for (int i = 1; i < trace->outputs.count; i++)
        if (wants_output(trace, i)) return true;
    return false;
}

static void set_batch_statistic(Trace *trace, int position, Array *running, Array *current) {
    set_output(trace, position,
               COMPUTE(trace, running->type, running->shape, "moving_average", running, current,
                       real_argument(trace, real_attribute(trace, "momentum", 0.9))));
    if (trace->opset < 14) set_output(trace, position + 2, cast_to(trace, current, running->type));
}

static Array *batch_normalisation(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    SizeList shape = x->shape;
    require_rank(trace, x, 1, OW_MAX_RANK, "the input");
    if (rank_of(x) == 1) x = reshaped(trace, x, SHAPE(shape.items[0], fixed_size(trace, 1)));
    bool is_spatial = trace->opset >= 9 || integer_attribute(trace, "spatial", 1);
    uint32_t axes = 1 | (is_spatial ? axes_from(2, rank_of(x)) : 0);
    SizeList channels = reduced_shape(trace, x->shape, axes, false);
    Array *gain = channel_input(trace, 1, channels), *bias = channel_input(trace, 2, channels);
    Moments moments = {channel_input(trace, 3, channels), channel_input(trace, 4, channels)};
    require_same_type(trace, gain, bias);
    require_same_type(trace, moments.mean, moments.variance);
    if (is_training(trace)) {
        Moments running = moments;
        moments = moments_of(trace, x, axes);
        set_batch_statistic(trace, 1, running.mean, moments.mean);
        set_batch_statistic(trace, 2, running.variance, moments.variance);
    }
    Array *y = new_array(trace, x->type, x->shape);
    CALL(trace, "normalise_channels", axes_last(trace, x, axes), gain, bias, moments.mean,
         moments.variance, epsilon(trace), kept_count(trace, x, axes), axes_last(trace, y, axes));
    return reshaped(trace, y, shape);
}

static Array *mean_variance_normalisation(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    IntegerList given =
        has_attribute(trace, "axes") ? integers_attribute(trace, "axes") : INTEGERS(0, 2, 3);
    uint32_t axes = axes_or_all(trace, given, rank_of(x));
    if (surely_empty(x)) return x;
    Array *y = new_array(trace, x->type, x->shape);
    CALL(trace, "divide_by_deviation", axes_last(trace, x, axes),
         real_argument(trace, real_attribute(trace, "epsilon", 1e-9)), kept_count(trace, x, axes),
         axes_last(trace, y, axes));
    return y;
}

static Array *lp_normalisation(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", -1), rank_of(x));
    int64_t order = integer_attribute(trace, "p", 2);
    if (order != 1 && order != 2)
        refuse(trace, OW_ERR_MODEL, "the attribute 'p' is %" PRId64 ", but must be 1 or 2", order);
    if (surely_empty(x)) return x;
    return COMPUTE(trace, x->type, x->shape, "divide_by_norm", x, integer_argument(trace, order),
                   integer_argument(trace, axis));
}

/* ONNX Runtime's optimiser writes the first two into the default domain, whatever the opset. */
const Rule norm_rules[] = {{"LayerNormalization", 1, 2, 3, layer_normalisation},
                           {"SimplifiedLayerNormalization", 1, 2, 2, simplified_normalisation},
                           {"RMSNormalization", 23, 2, 2, rms_normalisation},
                           {"BatchNormalization", 6, 5, 5, batch_normalisation},
                           {"InstanceNormalization", 1, 3, 3, instance_normalisation},
                           {"GroupNormalization", 18, 3, 3, group_normalisation},
                           {"MeanVarianceNormalization", 9, 1, 1, mean_variance_normalisation},
                           {"LpNormalization", 1, 1, 1, lp_normalisation},
                           {NULL}};
