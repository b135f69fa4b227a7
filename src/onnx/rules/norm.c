/* Normalisations, and those that ONNX Runtime fuses with the sums before them. */
#include "onnx/rules/axes.h"

#include <inttypes.h>
#include <string.h>

/* `stash_type` can raise the precision, but not lower it. */
static ow_type working_type(Trace *trace, const Array *x) {
    ow_type stash = type_attribute(trace, "stash_type", OW_F32);
    if (!type_is_float(stash))
        refuse(trace, OW_ERR_TYPE, "the attribute 'stash_type' must be a float type, but is %s",
               ow_type_name(stash));
    return stash == OW_F64 ? stash : wide_type(x->type);
}

/* ONNX Runtime's fused layer normalisations have BERT's default. */
static Array *epsilon(Trace *trace) {
    bool is_fused = *trace->node->domain && strstr(trace->node->op, "LayerNormalization");
    return real_argument(trace, real_attribute(trace, "epsilon", is_fused ? 1e-12 : 1e-5));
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

/* The factor that RMSNormalization scales by. */
static Array *inverse_rms(Trace *trace, Array *x, int axis) {
    Array *scale = COMPUTE(trace, working_type(trace, x), list_slice(x->shape, 0, axis),
                           "inverse_rms", x, epsilon(trace), integer_argument(trace, axis),
                           type_argument(trace, "W", working_type(trace, x)));
    scale =
        reshaped(trace, scale, reduced_shape(trace, x->shape, axes_from(axis, rank_of(x)), true));
    return cast_to(trace, scale, type_attribute(trace, "stash_type", OW_F32));
}

static Array *simplified_normalisation(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", -1), rank_of(x));
    if (wants_output(trace, 1)) set_output(trace, 1, inverse_rms(trace, x, axis));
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
        if (!*trace->node->domain) input_like(trace, 1 + i, x);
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

/* ---- ONNX Runtime's ---- */

/* Inputs 0 and 1 and the bias, whose sum is also output 3. */
static Array *skip_sum(Trace *trace, int bias) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    Array *skip = broadcast_to(trace, input_like(trace, 1, x), x->shape);
    return set_output(trace, 3, plus_row(trace, combined(trace, x->type, "add", x, skip), bias));
}

static Array *skip_layer_normalisation(Trace *trace) {
    Array *x = skip_sum(trace, 4);
    Array *bias = optional_input(trace, 3) ? row_input(trace, 3, x) : NULL;
    return apply_as(trace, "", "LayerNormalization", 17, ARRAYS(x, row_input(trace, 2, x), bias));
}

/* It subtracts no mean, so that output is 0. */
static Array *skip_simplified_normalisation(Trace *trace) {
    Array *x = skip_sum(trace, 3), *gain = row_input(trace, 2, x);
    int last = rank_of(x) - 1;
    if (wants_output(trace, 1))
        set_output(trace, 1,
                   repeated_number(trace, OW_F32,
                                   spliced(trace, x->shape, last, 1, SHAPE(fixed_size(trace, 1))),
                                   0));
    if (wants_output(trace, 2)) set_output(trace, 2, inverse_rms(trace, x, last));
    return apply_as(trace, "", "RMSNormalization", 23, ARRAYS(x, gain));
}

enum { WORD_IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAIN, BIAS, MASK, POSITION_IDS };

/* An input with an integer for each token, or for those of one sequence if all share them. */
static Array *token_input(Trace *trace, int position) {
    Array *ids = input_holding(trace, position, HOLDS_INTEGERS);
    require_rank(trace, ids, 2, 2, format_text(trace->context, "input %d", position));
    return broadcast_to(trace, ids, required_input(trace, WORD_IDS)->shape);
}

/* The rows of a table that the ids choose. Without ids, the first rows. */
static Array *embedded(Trace *trace, int position, Array *ids) {
    const Array *words = input_holding(trace, WORDS, HOLDS_FLOATS);
    Array *table = input_like(trace, position, words);
    require_rank(trace, table, 2, 2, format_text(trace->context, "input %d", position));
    const Size *width = agreed_size(trace, table->shape.items[1], words->shape.items[1],
                                    "the widths of the tables");
    if (ids)
        return COMPUTE(trace, table->type, spliced(trace, ids->shape, 2, 0, SHAPE(width)), "gather",
                       table, ids, integer_argument(trace, 0));
    const Size *length = required_input(trace, WORD_IDS)->shape.items[1];
    if (surely_less(trace, table->shape.items[0], length))
        refuse(trace, OW_ERR_INDEX, "there are %s tokens, but only the positions %s",
               spell_size(trace, length), spell_array(trace, table));
    return sliced(trace, table, 0, fixed_size(trace, 0), length, 1);
}

static Array *embed_layer_normalisation(Trace *trace) {
    Array *x = embedded(trace, WORDS, token_input(trace, WORD_IDS));
    Array *positions =
        optional_input(trace, POSITION_IDS) ? token_input(trace, POSITION_IDS) : NULL;
    x = combined(trace, x->type, "add", x, embedded(trace, POSITIONS, positions));
    if (optional_input(trace, SEGMENT_IDS) || optional_input(trace, SEGMENTS))
        x = combined(trace, x->type, "add", x,
                     embedded(trace, SEGMENTS, token_input(trace, SEGMENT_IDS)));
    SizeList batch = list_slice(x->shape, 0, 1);
    set_output(trace, 1,
               optional_input(trace, MASK)
                   ? COMPUTE(trace, OW_I32, batch, "count_ones", token_input(trace, MASK))
                   : repeated_number(trace, OW_I32, batch, 0));
    set_output(trace, 2, x);
    return standardised(trace, x, 2, row_input(trace, GAIN, x), row_input(trace, BIAS, x));
}

/* GroupNorm, and SkipGroupNorm, whose skip may be one value for each image and channel. */
static Array *fused_group_normalisation(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    require_rank(trace, x, 4, 4, "the input");
    int channels = integer_attribute(trace, "channels_last", 1) ? 3 : 1;
    int64_t activation = required_integer(trace, "activation");
    if (activation != 0 && activation != 1)
        refuse(trace, OW_ERR_MODEL, "the attribute 'activation' must be 0 or 1");
    x = moved_axis(trace, x, channels, 3);
    if (trace->inputs.count > 3) {
        const Size *one = fixed_size(trace, 1);
        Array *skip = input_like(trace, 3, x);
        if (rank_of(skip) != 2) require_rank(trace, skip, 4, 4, "skip");
        skip = rank_of(skip) == 2
                   ? reshaped(trace, skip, spliced(trace, skip->shape, 1, 0, SHAPE(one, one)))
                   : moved_axis(trace, skip, channels, 3);
        x = plus_row(trace, combined(trace, x->type, "add", x, broadcast_to(trace, skip, x->shape)),
                     4);
        set_output(trace, 1, moved_axis(trace, x, 3, channels));
    }
    Array *y = normalise_groups(trace, moved_axis(trace, x, 3, 1),
                                fixed_size(trace, required_integer(trace, "groups")), false);
    y = moved_axis(trace, y, 1, channels);
    return activation ? COMPUTE(trace, y->type, y->shape, "silu", y) : y;
}

const Rule microsoft_norm_rules[] = {
    {"SkipLayerNormalization", 1, 3, 5, skip_layer_normalisation},
    {"SkipSimplifiedLayerNormalization", 1, 3, 4, skip_simplified_normalisation},
    {"EmbedLayerNormalization", 1, 7, 9, embed_layer_normalisation},
    {"GroupNorm", 1, 3, 3, fused_group_normalisation},
    {"SkipGroupNorm", 1, 4, 5, fused_group_normalisation},
    {NULL}};
