/* ONNX Runtime's MultiHeadAttention and Attention. They differ from ONNX's own in how they pack
 * their inputs, spell their masks and keep their caches. */
#include "onnx/rules/microsoft_attention.h"

#include "onnx/rules/quantize.h"

#include <inttypes.h>

const Size *count_attribute(Trace *trace, const char *name) {
    int64_t count = required_integer(trace, name);
    if (count < 1 || count > INT32_MAX)
        refuse(trace, OW_ERR_MODEL, "the attribute '%s' is %" PRId64 ", which is no count of heads",
               name, count);
    return fixed_size(trace, count);
}

int64_t choice_up_to(Trace *trace, const char *name, int64_t fallback, int most) {
    int64_t choice = integer_attribute(trace, name, fallback);
    if (choice < 0 || choice > most)
        refuse(trace, OW_ERR_MODEL, "the attribute '%s' is %" PRId64 ", but must be from 0 to %d",
               name, choice, most);
    return choice;
}

bool flag_attribute(Trace *trace, const char *name) {
    return choice_up_to(trace, name, 0, 1);
}

void refuse_if(Trace *trace, bool is_used, const char *feature) {
    if (is_used) refuse(trace, OW_ERR_UNSUPPORTED, "opweld does not support %s", feature);
}

bool has_pair(Trace *trace, int position, const char *names) {
    if (!optional_input(trace, position) != !optional_input(trace, position + 1))
        refuse(trace, OW_ERR_MODEL, "%s must be given together", names);
    return optional_input(trace, position);
}

Array *input_of_shape(Trace *trace, Array *input, SizeList shape, const char *what) {
    require_rank(trace, input, shape.count, shape.count, what);
    agreed_shape(trace, input->shape, shape,
                 format_text(trace->context, "the shapes that %s has and needs", what));
    return input;
}

Array *part_of(Trace *trace, Array *array, int axis, const Size *start, const Size *count) {
    return sliced(trace, array, axis, start ? start : fixed_size(trace, 0), count, 1);
}

/* One slice along the axis, without that axis. */
static Array *member_of(Trace *trace, Array *array, int axis, int position) {
    return reshaped(trace,
                    part_of(trace, array, axis, fixed_size(trace, position), fixed_size(trace, 1)),
                    spliced(trace, array->shape, axis, 1, SCALAR));
}

Attention start_attention(Trace *trace, ow_type type, bool is_causal) {
    double scale = real_attribute(trace, "scale", 0);
    return (Attention){.past = fixed_size(trace, 0),
                       .behind = UNLIMITED,
                       .ahead = is_causal ? 0 : UNLIMITED,
                       .has_scale = scale != 0,
                       .scale = scale,
                       .precision = type,
                       .is_packed = true};
}

Array *score_bias(Trace *trace, const Attention *attention, int position) {
    if (!optional_input(trace, position)) return NULL;
    Array *bias = input_like(trace, position, attention->queries);
    require_rank(trace, bias, 4, 4, "attention_bias");
    SizeList shape = score_shape(trace, attention);
    if (surely_less(trace, shape.items[KEY_TOKEN], bias->shape.items[KEY_TOKEN]))
        bias = part_of(trace, bias, KEY_TOKEN, NULL, shape.items[KEY_TOKEN]);
    return broadcast_to(trace, bias, shape);
}

/* ---- What MultiHeadAttention and Attention share ---- */

/* A 1-D mask has each sample's end, and if it is twice as long, then its start. One that is longer
 * still goes on with offsets into a batch without padding, which add nothing. */
static Array *mask_of_lengths(Trace *trace, Array *mask, const Size *batch, const Size *keys) {
    const Size *given = mask->shape.items[0];
    Array *starts = repeated_number(trace, mask->type, SHAPE(batch), 0);
    if (is_running(trace) && surely_less(trace, batch, given)) {
        const Size *twice = size_scale(trace->ir, batch, 2);
        if (surely_less(trace, twice, given))
            twice = size_offset(trace->ir, size_scale(trace->ir, batch, 3), 2);
        else
            starts = part_of(trace, mask, 0, size_sub(trace->ir, given, batch), batch);
        agreed_size(trace, given, twice, "the lengths that a 1-D mask has and needs");
    }
    return COMPUTE(trace, OW_I32, SHAPE(batch, keys), "mask_between", starts,
                   part_of(trace, mask, 0, NULL, batch), size_number(trace, keys));
}

/* As [batch, 1, token or 1, key]. A key is seen where it is positive. */
static Array *key_mask(Trace *trace, const Attention *attention, Array *mask) {
    const Size *const *extents = score_shape(trace, attention).items, *one = fixed_size(trace, 1);
    require_rank(trace, mask, 1, 4, "the mask");
    if (rank_of(mask) == 1) mask = mask_of_lengths(trace, mask, extents[BATCH], extents[KEY_TOKEN]);
    if (rank_of(mask) == 4) /* it is for the longest sequence */
        return part_of(trace, part_of(trace, mask, TOKEN, attention->past, extents[TOKEN]),
                       KEY_TOKEN, NULL, extents[KEY_TOKEN]);
    return reshaped(
        trace, mask,
        spliced(trace, mask->shape, 1, 0, rank_of(mask) == 2 ? SHAPE(one, one) : SHAPE(one)));
}

/* Padding is not hidden outright: it only gets mask_filter_value added to its scores. */
static void add_biases(Trace *trace, Attention *attention, int mask_position, int bias_position) {
    attention->bias = score_bias(trace, attention, bias_position);
    if (!optional_input(trace, mask_position)) return;
    ow_type type = attention->queries->type;
    SizeList shape = score_shape(trace, attention);
    Array *mask = key_mask(trace, attention, input_holding(trace, mask_position, HOLDS_INTEGERS));
    Array *filter = real_argument(trace, real_attribute(trace, "mask_filter_value", -10000));
    Array *padding =
        broadcast_to(trace, COMPUTE(trace, type, mask->shape, "padding_bias", mask, filter), shape);
    attention->bias = attention->bias
                          ? COMPUTE(trace, type, shape, "add_score_bias", attention->bias, padding)
                          : padding;
}

/* The present, which has room for the `added` tokens after the past. With a `length`, the past is
 * a buffer of which only so much is filled. */
static Array *open_present(Trace *trace, Attention *attention, Array *past, const Array *added,
                           Array *length) {
    require_rank(trace, past, rank_of(added), rank_of(added), "the past");
    const Size *room = extent_of(trace, past, -2);
    attention->past = length ? size_in(trace, length) : room;
    const Size *total = size_add(trace->ir, attention->past, extent_of(trace, added, -2));
    if (length && (surely_less(trace, attention->past, fixed_size(trace, 0)) ||
                   surely_less(trace, room, total)))
        refuse(trace, OW_ERR_SHAPE, "the past has room for %s tokens, and none from %s up to %s",
               spell_size(trace, room), spell_size(trace, attention->past),
               spell_size(trace, total));
    return extended_past(trace, past, added, length ? room : total);
}

/* Stores the added tokens after the past, and returns all up to their end. */
static Array *fill_present(Trace *trace, const Attention *attention, Array *present, Array *added) {
    const Size *count = added->shape.items[TOKEN];
    CALL(trace, "assign", part_of(trace, present, TOKEN, attention->past, count), added);
    return part_of(trace, present, TOKEN, NULL, size_add(trace->ir, attention->past, count));
}

/* ---- MultiHeadAttention ---- */

enum {
    MULTI_QUERY,
    MULTI_KEY,
    MULTI_VALUE,
    MULTI_BIAS,
    MULTI_MASK,
    MULTI_SCORE_BIAS,
    MULTI_PAST_KEY,
    MULTI_PAST_VALUE,
    MULTI_PAST_LENGTH,
    MULTI_BEAMS,
    MULTI_INPUTS
};

/* From [batch, token, head, count, width]. */
static void unstack_heads(Trace *trace, Array *stack, int count, Array **parts) {
    agreed_size(trace, stack->shape.items[3], fixed_size(trace, count),
                "the tensors that a packed input has and needs");
    for (int i = 0; i < count; i++)
        parts[i] = moved_axis(trace, member_of(trace, stack, 3, i), 2, HEAD);
}

/* Keys and values that come by heads are an earlier run's, and have had their bias. */
static void unpack_heads(Trace *trace, Array *parts[3]) {
    const Size *heads = count_attribute(trace, "num_heads"), *start = fixed_size(trace, 0);
    Array *queries = required_input(trace, MULTI_QUERY), *bias = optional_input(trace, MULTI_BIAS);
    int biased = 3;
    for (int i = 0; i < 3; i++) {
        Array *input = input_like(trace, i, queries);
        require_rank(trace, input, 3, i == MULTI_VALUE ? 4 : 5, "an input");
        if (rank_of(input) == 5) {
            unstack_heads(trace, input, 3 - i, parts + i);
            break;
        }
        if (i == MULTI_QUERY) require_rank(trace, input, 3, 3, "a query that is not packed");
        if (rank_of(input) == 4) biased = 1;
        parts[i] = rank_of(input) == 4 ? input : split_heads(trace, input, heads);
    }
    if (bias) require_rank(trace, input_like(trace, MULTI_BIAS, queries), 1, 1, "the bias");
    for (int i = 0; i < 3; i++) {
        agreed_size(trace, parts[i]->shape.items[HEAD], heads, "the heads and num_heads");
        const Size *width = parts[i]->shape.items[WIDTH];
        const Size *count = size_mul(trace->ir, heads, width);
        if (bias && i < biased)
            parts[i] = combined(trace, bias->type, "add", parts[i],
                                reshaped(trace, part_of(trace, bias, 0, start, count),
                                         SHAPE(heads, fixed_size(trace, 1), width)));
        start = size_add(trace->ir, start, count);
    }
    if (bias) agreed_size(trace, bias->shape.items[0], start, "the bias and the hidden sizes");
}

static Array *multi_head_attention(Trace *trace) {
    ow_type type = input_holding(trace, MULTI_QUERY, HOLDS_FLOATS)->type;
    refuse_if(trace, optional_input(trace, MULTI_BEAMS), "cache_indirection");
    Attention attention = start_attention(trace, type, flag_attribute(trace, "unidirectional"));
    Array *parts[3];
    unpack_heads(trace, parts);
    /* A single query sees all keys, even if they are more than its own. */
    const Size *tokens = parts[0]->shape.items[TOKEN];
    if (attention.ahead == 0 && surely_less(trace, tokens, parts[1]->shape.items[TOKEN]) &&
        surely_at_most(trace, tokens, fixed_size(trace, 1)))
        attention.ahead = UNLIMITED;
    bool has_past = has_pair(trace, MULTI_PAST_KEY, "past_key and past_value");
    for (int i = 1; i < 3; i++) {
        Array *present = has_past ? open_present(trace, &attention,
                                                 required_input(trace, MULTI_PAST_KEY + i - 1),
                                                 parts[i], optional_input(trace, MULTI_PAST_LENGTH))
                                  : parts[i];
        set_output(trace, i, present);
        if (has_past) parts[i] = fill_present(trace, &attention, present, parts[i]);
    }
    attention.queries = parts[0];
    attention.keys = parts[1];
    attention.values = parts[2];
    add_biases(trace, &attention, MULTI_MASK, MULTI_SCORE_BIAS);
    Array *y = attend(trace, &attention);
    set_output(trace, 3, attention.scores[SCORES_MASKED]);
    return y;
}

/* ---- Attention ---- */

enum {
    FUSED_INPUT,
    FUSED_WEIGHTS,
    FUSED_BIAS,
    FUSED_MASK,
    FUSED_PAST,
    FUSED_SCORE_BIAS,
    FUSED_PAST_LENGTH,
    FUSED_INPUTS
};

/* The weights and the bias hold the projections of the queries, keys and values side by side. */
static void project(Trace *trace, Array *x, Array *parts[3]) {
    Array *weights = input_like(trace, FUSED_WEIGHTS, x);
    require_rank(trace, x, 3, 3, "the input");
    require_rank(trace, weights, 2, 2, "the weights");
    agreed_size(trace, x->shape.items[2], weights->shape.items[0], "the inner extents");
    const Size *all = weights->shape.items[1], *start = fixed_size(trace, 0);
    const Size *third = size_div_by_nonzero(trace->ir, all, fixed_size(trace, 3));
    SizeList widths = fixed_sizes(trace, integers_attribute(trace, "qkv_hidden_sizes"));
    if (!widths.count) widths = spliced(trace, SCALAR, 0, 0, SHAPE(third, third, third));
    if (widths.count != 3)
        refuse(trace, OW_ERR_MODEL, "the attribute 'qkv_hidden_sizes' must have three sizes");
    EACH(width, widths) start = size_add(trace->ir, start, *width);
    agreed_size(trace, all, start, "the columns of the weights and the hidden sizes");
    Array *bias =
        optional_input(trace, FUSED_BIAS)
            ? input_of_shape(trace, input_like(trace, FUSED_BIAS, x), SHAPE(all), "the bias")
            : repeated_number(trace, x->type, SHAPE(all), 0);
    for (int i = 2; i >= 0; i--) {
        const Size *width = widths.items[i];
        SizeList shape = spliced(trace, x->shape, 2, 1, SHAPE(width));
        start = size_sub(trace->ir, start, width);
        Array *product = COMPUTE(trace, x->type, shape, "matrix_product", x,
                                 part_of(trace, weights, 1, start, width));
        parts[i] = split_heads(
            trace, combined(trace, x->type, "add", product, part_of(trace, bias, 0, start, width)),
            count_attribute(trace, "num_heads"));
    }
}

/* The past and the present have the keys and the values on a first axis of 2. The scores' bias
 * and the past's length are the inputs after the past. */
static Array *attend_projections(Trace *trace, Array *parts[3], int mask_at, int past_at) {
    const Array *x = parts[0];
    refuse_if(trace, flag_attribute(trace, "do_rotary"), "do_rotary in this operator");
    Attention attention = start_attention(trace, x->type, flag_attribute(trace, "unidirectional"));
    Array *past = optional_input(trace, past_at);
    if (past || wants_output(trace, 1)) {
        agreed_shape(trace, parts[1]->shape, parts[2]->shape, "the shapes of keys and values");
        Array *added = bare_array(
            trace, x->type, spliced(trace, parts[1]->shape, 0, 0, SHAPE(fixed_size(trace, 2))));
        Array *length = flag_attribute(trace, "past_present_share_buffer")
                            ? input_holding(trace, past_at + 2, HOLDS_INTEGERS)
                            : NULL;
        Array *present = past ? open_present(trace, &attention, past, added, length)
                              : new_array(trace, x->type, added->shape);
        set_output(trace, 1, present);
        for (int i = 1; i < 3; i++)
            parts[i] =
                fill_present(trace, &attention, member_of(trace, present, 0, i - 1), parts[i]);
    }
    attention.queries = parts[0];
    attention.keys = parts[1];
    attention.values = parts[2];
    add_biases(trace, &attention, mask_at, past_at + 1);
    return attend(trace, &attention);
}

static Array *fused_attention(Trace *trace) {
    Array *parts[3];
    project(trace, input_holding(trace, FUSED_INPUT, HOLDS_FLOATS), parts);
    return attend_projections(trace, parts, FUSED_MASK, FUSED_PAST);
}

/* Only the projection is in integers. */
static Array *quantized_attention(Trace *trace) {
    enum { INPUT_SCALE = FUSED_BIAS + 1, WEIGHTS_SCALE, MASK, INPUT_ZERO, WEIGHTS_ZERO, PAST };
    Array *x = required_input(trace, FUSED_INPUT), *weights = required_input(trace, FUSED_WEIGHTS);
    Array *scale = required_input(trace, INPUT_SCALE), *parts[3];
    require_rank(trace, x, 3, 3, "the input");
    require_rank(trace, weights, 2, 2, "the weights");
    Array *all = scaled_product(
        trace, with_parameters(trace, x, scale, optional_input(trace, INPUT_ZERO), NO_AXIS),
        with_parameters(trace, weights, required_input(trace, WEIGHTS_SCALE),
                        optional_input(trace, WEIGHTS_ZERO), -1));
    all = plus_row(trace, cast_to(trace, all, scale->type), FUSED_BIAS);
    all = split_axis(trace, all, 2, fixed_size(trace, 3), "projections");
    for (int i = 0; i < 3; i++)
        parts[i] =
            split_heads(trace, member_of(trace, all, 2, i), count_attribute(trace, "num_heads"));
    return attend_projections(trace, parts, MASK, PAST);
}

const Rule microsoft_attention_rules[] = {
    {"Attention", 1, 2, FUSED_INPUTS, fused_attention},
    {"MultiHeadAttention", 1, 1, MULTI_INPUTS, multi_head_attention},
    {"QAttention", 1, 5, 9, quantized_attention},
    {NULL}};
