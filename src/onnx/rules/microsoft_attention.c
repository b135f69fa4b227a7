/* ONNX Runtime's attention operators and rotary embedding. They differ from ONNX's own in how they
 * pack their inputs, spell their masks and keep their caches. */
#include "onnx/rules/attention.h"
#include "onnx/rules/quantize.h"

#include <inttypes.h>

static const Size *count_attribute(Trace *trace, const char *name) {
    int64_t count = required_integer(trace, name);
    if (count < 1 || count > INT32_MAX)
        refuse(trace, OW_ERR_MODEL, "the attribute '%s' is %" PRId64 ", which is no count of heads",
               name, count);
    return fixed_size(trace, count);
}

static int64_t choice_up_to(Trace *trace, const char *name, int64_t fallback, int most) {
    int64_t choice = integer_attribute(trace, name, fallback);
    if (choice < 0 || choice > most)
        refuse(trace, OW_ERR_MODEL, "the attribute '%s' is %" PRId64 ", but must be from 0 to %d",
               name, choice, most);
    return choice;
}

static bool flag_attribute(Trace *trace, const char *name) {
    return choice_up_to(trace, name, 0, 1);
}

static void refuse_if(Trace *trace, bool is_used, const char *feature) {
    if (is_used) refuse(trace, OW_ERR_UNSUPPORTED, "opweld does not support %s", feature);
}

/* Whether the input and the next one are given. */
static bool has_pair(Trace *trace, int position, const char *names) {
    if (!optional_input(trace, position) != !optional_input(trace, position + 1))
        refuse(trace, OW_ERR_MODEL, "%s must be given together", names);
    return optional_input(trace, position);
}

static Array *input_of_shape(Trace *trace, Array *input, SizeList shape, const char *what) {
    require_rank(trace, input, shape.count, shape.count, what);
    agreed_shape(trace, input->shape, shape,
                 format_text(trace->context, "the shapes that %s has and needs", what));
    return input;
}

static Array *part_of(Trace *trace, Array *array, int axis, const Size *start, const Size *count) {
    return sliced(trace, array, axis, start ? start : fixed_size(trace, 0), count, 1);
}

/* One slice along the axis, without that axis. */
static Array *member_of(Trace *trace, Array *array, int axis, int position) {
    return reshaped(trace,
                    part_of(trace, array, axis, fixed_size(trace, position), fixed_size(trace, 1)),
                    spliced(trace, array->shape, axis, 1, SCALAR));
}

/* A scale of 0 stands for none. */
static Attention start_attention(Trace *trace, ow_type type, bool is_causal) {
    double scale = real_attribute(trace, "scale", 0);
    return (Attention){.past = fixed_size(trace, 0),
                       .behind = UNLIMITED,
                       .ahead = is_causal ? 0 : UNLIMITED,
                       .has_scale = scale != 0,
                       .scale = scale,
                       .precision = type,
                       .is_packed = true};
}

/* Its last axis may be longer than the keys. */
static Array *score_bias(Trace *trace, const Attention *attention, int position) {
    if (!optional_input(trace, position)) return NULL;
    Array *bias = input_like(trace, position, attention->queries);
    require_rank(trace, bias, 4, 4, "attention_bias");
    SizeList shape = score_shape(trace, attention);
    if (surely_less(trace, shape.items[KEY_TOKEN], bias->shape.items[KEY_TOKEN]))
        bias = part_of(trace, bias, KEY_TOKEN, NULL, shape.items[KEY_TOKEN]);
    return broadcast_to(trace, bias, shape);
}

/* ---- RotaryEmbedding ---- */

/* The positions of `tokens` that follow the first element of `first`, as [1, token]. */
static Array *positions_from(Trace *trace, Array *first, const Size *tokens) {
    Array *flat = reshaped(trace, first, SHAPE(size_product(trace->ir, first->shape)));
    return COMPUTE(trace, OW_I64, SHAPE(fixed_size(trace, 1), tokens), "count_from",
                   part_of(trace, flat, 0, NULL, fixed_size(trace, 1)), size_number(trace, tokens));
}

static Array *rotary_embedding(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    Array *positions = input_holding(trace, 1, HOLDS_INTEGERS);
    require_rank(trace, x, 3, 4, "the input");
    require_rank(trace, required_input(trace, 2), 2, 2, "cos_cache");
    int64_t given = integer_attribute(trace, "rotary_embedding_dim", 0);
    const Size *width = given ? fixed_size(trace, given)
                              : size_scale(trace->ir, required_input(trace, 2)->shape.items[1], 2);
    Array *y = new_array(trace, x->type, x->shape), *source = x, *target = y;
    if (rank_of(x) == 3) {
        const Size *heads = given || integer_attribute(trace, "num_heads", 0)
                                ? count_attribute(trace, "num_heads")
                                : size_div(trace->ir, x->shape.items[2], width);
        source = split_heads(trace, x, heads);
        target = split_heads(trace, y, heads);
    }
    if (rank_of(positions) < 2) {
        agreed_size(trace, size_product(trace->ir, positions->shape), fixed_size(trace, 1),
                    "the elements that 1-D position_ids have and need");
        positions = positions_from(trace, positions, source->shape.items[TOKEN]);
    }
    Array *tables[2];
    for (int i = 0; i < 2; i++) {
        tables[i] = rows_at(trace, required_input(trace, 2 + i), positions, false);
        /* A table may have the columns for a whole head, and only the first are used. */
        if (given > 0 &&
            surely_less(trace, fixed_size(trace, given / 2), tables[i]->shape.items[2]))
            tables[i] = part_of(trace, tables[i], 2, NULL, fixed_size(trace, given / 2));
    }
    rotate_heads(trace, source, tables, width, flag_attribute(trace, "interleaved"), target);
    return y;
}

/* ---- GroupQueryAttention ---- */

enum {
    GROUP_QUERY,
    GROUP_KEY,
    GROUP_VALUE,
    GROUP_PAST_KEY,
    GROUP_PAST_VALUE,
    GROUP_LAST_POSITIONS,
    GROUP_TOTAL,
    GROUP_COSINES,
    GROUP_SINES,
    GROUP_POSITIONS,
    GROUP_BIAS,
    GROUP_SINKS,
    GROUP_KEY_SCALE,
    GROUP_VALUE_SCALE,
    GROUP_QUERY_GAIN,
    GROUP_KEY_GAIN,
    GROUP_QUERY_COUNTS,
    GROUP_INPUTS
};

static void unpack_groups(Trace *trace, Attention *attention) {
    Array *queries = required_input(trace, GROUP_QUERY);
    require_rank(trace, queries, 3, 3, "the query");
    const Size *heads = count_attribute(trace, "num_heads");
    const Size *key_heads = count_attribute(trace, "kv_num_heads");
    if (has_pair(trace, GROUP_KEY, "key and value")) {
        Array *keys = input_like(trace, GROUP_KEY, queries);
        require_rank(trace, keys, 3, 3, "the key");
        Array *values =
            input_of_shape(trace, input_like(trace, GROUP_VALUE, keys), keys->shape, "the value");
        agreed_shape(trace, list_slice(queries->shape, 0, 2), list_slice(keys->shape, 0, 2),
                     "the batches and lengths of the query and the key");
        attention->queries = split_heads(trace, queries, heads);
        attention->keys = split_heads(trace, keys, key_heads);
        attention->values = split_heads(trace, values, key_heads);
        return;
    }
    const Size *before_values = size_add(trace->ir, heads, key_heads);
    Array *all = split_heads(trace, queries, size_add(trace->ir, before_values, key_heads));
    attention->queries = part_of(trace, all, HEAD, NULL, heads);
    attention->keys = part_of(trace, all, HEAD, heads, key_heads);
    attention->values = part_of(trace, all, HEAD, before_values, key_heads);
}

static Array *normalised_heads(Trace *trace, Array *heads, int position, const char *attribute) {
    Array *gain = input_of_shape(trace, input_like(trace, position, heads),
                                 SHAPE(heads->shape.items[WIDTH]), "a norm's weight");
    double epsilon =
        real_attribute(trace, attribute, real_attribute(trace, "qk_norm_epsilon", 1e-6));
    return COMPUTE(trace, heads->type, heads->shape, "divide_by_rms", heads,
                   broadcast_to(trace, gain, heads->shape), real_argument(trace, epsilon),
                   integer_argument(trace, WIDTH), type_argument(trace, "W", heads->type));
}

static Array *per_sample(Trace *trace, int position, const Size *batch, const char *what) {
    Array *array = input_holding(trace, position, HOLDS_INTEGERS);
    agreed_size(trace, size_product(trace->ir, array->shape), batch,
                format_text(trace->context, "the length of %s and the batch", what));
    return reshaped(trace, array, SHAPE(batch));
}

/* Finds and checks where each sample's new tokens go in a cache with the given `room`. */
static void place_tokens(Trace *trace, Attention *attention, const Size *total, const Size *room) {
    const Size *const *extents = attention->queries->shape.items;
    Array *last = per_sample(trace, GROUP_LAST_POSITIONS, extents[BATCH], "seqlens_k");
    Array *tokens = size_number(trace, extents[TOKEN]);
    Array *added = optional_input(trace, GROUP_QUERY_COUNTS)
                       ? per_sample(trace, GROUP_QUERY_COUNTS, extents[BATCH], "query_seqlens")
                       : COMPUTE(trace, OW_I64, last->shape, "tokens_added", last, tokens);
    attention->counts = new_array(trace, OW_I64, last->shape);
    attention->starts = new_array(trace, OW_I64, last->shape);
    CALL(trace, "place_tokens", last, added, tokens, size_number(trace, attention->past),
         size_number(trace, total), size_number(trace, room), attention->counts, attention->starts);
}

/* A first prompt takes only the first of its position_ids. */
static Array *token_positions(Trace *trace, const Attention *attention, const Size *total) {
    const Size *const *extents = attention->queries->shape.items, *tokens = extents[TOKEN];
    if (!optional_input(trace, GROUP_POSITIONS))
        return COMPUTE(trace, OW_I64, SHAPE(extents[BATCH], tokens), "token_positions",
                       attention->starts, size_number(trace, tokens), size_number(trace, total));
    Array *positions = input_holding(trace, GROUP_POSITIONS, HOLDS_INTEGERS);
    if (!optional_input(trace, GROUP_QUERY_COUNTS) && !surely_less(trace, tokens, total))
        return positions_from(trace, positions, tokens);
    return input_of_shape(trace, positions, SHAPE(extents[BATCH], tokens), "position_ids");
}

static void rotate_tokens(Trace *trace, Attention *attention, const Size *total) {
    if (!has_pair(trace, GROUP_COSINES, "cos_cache and sin_cache"))
        refuse(trace, OW_ERR_MODEL, "do_rotary needs cos_cache and sin_cache");
    Array *positions = token_positions(trace, attention, total);
    Array *tables[] = {rows_at(trace, required_input(trace, GROUP_COSINES), positions, false),
                       rows_at(trace, required_input(trace, GROUP_SINES), positions, false)};
    Array **rotated[] = {&attention->queries, &attention->keys};
    for (int i = 0; i < COUNT_OF(rotated); i++) {
        Array *source = *rotated[i];
        *rotated[i] = new_array(trace, source->type, source->shape);
        rotate_heads(trace, source, tables, size_scale(trace->ir, tables[0]->shape.items[2], 2),
                     flag_attribute(trace, "rotary_interleaved"), *rotated[i]);
    }
}

/* A run whose total leaves the new tokens no room after the past goes back, and stores them over
 * old ones. A state must keep those until the run has succeeded, so its cache is copied then. The
 * copy ends at the total if its length is free, so that the next run appends in place again. */
static void spare_caches(Trace *trace, Array *pasts[2], const Size *total, const Size *tokens) {
    const Size *length = pasts[0]->shape.items[TOKEN];
    if (!trace->welding || !(pasts[0]->cache || pasts[1]->cache) ||
        !surely_less(trace, total, size_add(trace->ir, length, tokens)))
        return;
    if (!size_is_constant(length) && surely_less(trace, total, length)) length = total;
    for (int i = 0; i < 2; i++) pasts[i] = part_of(trace, pasts[i], TOKEN, NULL, length);
}

/* Stores the new tokens, and returns the cache. What follows them must not be left as it is: the
 * weights of hidden keys are 0, and 0 times a NaN is not. A past that has only grown by runs like
 * this one has nothing of the kind, and is not read. */
static Array *cached(Trace *trace, const Attention *attention, Array *added, Array *past,
                     const Size *room) {
    const Size *before = attention->past;
    Array *cache =
        past ? extended_past(trace, past, added, room)
             : new_array(trace, added->type, spliced(trace, added->shape, TOKEN, 1, SHAPE(room)));
    const Size *count = added->shape.items[TOKEN];
    bool is_first = size_is(before, 0); /* then all samples start at 0 */
    const Size *filled = is_first ? count : before;
    if (is_first) CALL(trace, "assign", part_of(trace, cache, TOKEN, NULL, count), added);
    if (surely_less(trace, filled, room)) {
        Array *rest = part_of(trace, cache, TOKEN, filled, size_sub(trace->ir, room, filled));
        CALL(trace, "assign", rest, repeated_number(trace, rest->type, rest->shape, 0));
    }
    if (is_first) return cache;
    if (surely_less(trace, room, size_add(trace->ir, before, count)))
        CALL(trace, "clear_tokens", cache, attention->starts);
    CALL(trace, "store_tokens", cache, added, attention->starts);
    return cache;
}

/* With sliding_window_cache the past keeps its length, and its oldest tokens make way. A state's
 * cache of a free length grows instead, as nobody sees its layout and that copies nothing. */
static bool past_slides(Trace *trace, const Attention *attention, const Array *past) {
    if (!flag_attribute(trace, "sliding_window_cache")) return false;
    if (!past || attention->behind == UNLIMITED)
        refuse(trace, OW_ERR_MODEL, "sliding_window_cache needs a past and local_window_size");
    return !past->cache || (!is_running(trace) && size_is_constant(past->shape.items[TOKEN]));
}

/* Joins the past's tokens and the new ones for the attention, and gives those that stay as the
 * presents. `starts` and `counts` are of the whole sequence before, and of the joined rows after.
 */
static void slide_pasts(Trace *trace, Attention *attention, Array *const pasts[2]) {
    refuse_if(trace, optional_input(trace, GROUP_BIAS) || wants_output(trace, 3),
              "attention_bias or output_qk with sliding_window_cache");
    const Size *room = pasts[0]->shape.items[TOKEN];
    const Size *window = fixed_size(trace, attention->behind + 1);
    if (is_running(trace) && surely_less(trace, room, window))
        refuse(trace, OW_ERR_SHAPE, "the past has room for %s tokens, but the window is %s",
               spell_size(trace, room), spell_size(trace, window));
    Array *starts = attention->starts, *counts = attention->counts;
    Array *shifts = new_array(trace, OW_I64, starts->shape);
    attention->starts = new_array(trace, OW_I64, starts->shape);
    attention->counts = new_array(trace, OW_I64, starts->shape);
    CALL(trace, "evict_tokens", starts, counts, size_number(trace, room),
         size_number(trace, window), attention->starts, attention->counts, shifts);
    Array **parts[] = {&attention->keys, &attention->values};
    for (int i = 0; i < COUNT_OF(parts); i++) {
        Array *added = *parts[i];
        require_same_type(trace, added, pasts[i]);
        input_of_shape(trace, pasts[i], spliced(trace, added->shape, TOKEN, 1, SHAPE(room)),
                       "the past");
        const Size *both = size_add(trace->ir, room, added->shape.items[TOKEN]);
        Array *joined =
            new_array(trace, added->type, spliced(trace, added->shape, TOKEN, 1, SHAPE(both)));
        CALL(trace, "assign", part_of(trace, joined, TOKEN, NULL, room), pasts[i]);
        CALL(trace, "assign", part_of(trace, joined, TOKEN, room, added->shape.items[TOKEN]),
             added);
        CALL(trace, "clear_tokens", joined, attention->starts);
        CALL(trace, "store_tokens", joined, added, attention->starts);
        set_output(trace, 1 + i,
                   COMPUTE(trace, added->type, pasts[i]->shape, "tokens_from", joined, shifts,
                           size_number(trace, room)));
        *parts[i] = joined;
    }
    attention->past = room;
}

static Attention read_group_attributes(Trace *trace, ow_type type) {
    refuse_if(trace,
              choice_attribute(trace, "k_quant_type", "NONE PER_TENSOR PER_CHANNEL") ||
                  choice_attribute(trace, "v_quant_type", "NONE PER_TENSOR PER_CHANNEL"),
              "a quantised key-value cache");
    Attention attention = start_attention(trace, type, choice_up_to(trace, "causal", 1, 1));
    attention.cap = real_attribute(trace, "softcap", 0);
    int64_t window = integer_attribute(trace, "local_window_size", UNLIMITED);
    if (window != UNLIMITED && (window < 1 || attention.ahead == UNLIMITED))
        refuse(trace, OW_ERR_MODEL,
               "the attribute 'local_window_size' must be -1, or positive in causal attention");
    if (window > 0) attention.behind = window - 1;
    return attention;
}

/* The past may be a buffer that is longer than the sequence. The present is then as long. */
static Array *group_query_attention(Trace *trace) {
    ow_type type = input_holding(trace, GROUP_QUERY, HOLDS_FLOATS)->type;
    Attention attention = read_group_attributes(trace, type);
    int64_t shown = choice_up_to(trace, "qk_output", 0, 2);
    unpack_groups(trace, &attention);
    const Size *tokens = attention.queries->shape.items[TOKEN];
    const Size *total = size_in(trace, input_holding(trace, GROUP_TOTAL, HOLDS_INTEGERS));
    if (surely_less(trace, total, tokens))
        refuse(trace, OW_ERR_SHAPE, "total_sequence_length is %s, but there are %s new tokens",
               spell_size(trace, total), spell_size(trace, tokens));
    Array *pasts[] = {optional_input(trace, GROUP_PAST_KEY),
                      optional_input(trace, GROUP_PAST_VALUE)};
    bool has_past = has_pair(trace, GROUP_PAST_KEY, "past_key and past_value");
    if (has_past) {
        require_rank(trace, pasts[0], 4, 4, "past_key");
        input_of_shape(trace, pasts[1], pasts[0]->shape, "past_value");
    }
    bool slides = past_slides(trace, &attention, pasts[0]);
    if (has_past && !slides) spare_caches(trace, pasts, total, tokens);
    if (has_past) attention.past = slides ? total : pasts[0]->shape.items[TOKEN];
    const Size *room = slides               ? size_add(trace->ir, total, tokens)
                       : !is_running(trace) ? greater_size(trace, total, attention.past)
                       : surely_less(trace, attention.past, total) ? total
                                                                   : attention.past;
    place_tokens(trace, &attention, total, room);
    if (has_pair(trace, GROUP_QUERY_GAIN, "q_norm_weight and k_norm_weight")) {
        attention.queries =
            normalised_heads(trace, attention.queries, GROUP_QUERY_GAIN, "q_norm_epsilon");
        attention.keys = normalised_heads(trace, attention.keys, GROUP_KEY_GAIN, "k_norm_epsilon");
    }
    if (flag_attribute(trace, "do_rotary")) rotate_tokens(trace, &attention, total);
    if (slides) {
        slide_pasts(trace, &attention, pasts);
    } else {
        Array *keys = cached(trace, &attention, attention.keys, pasts[0], room);
        Array *values = cached(trace, &attention, attention.values, pasts[1], room);
        attention.keys = part_of(trace, set_output(trace, 1, keys), TOKEN, NULL, total);
        attention.values = part_of(trace, set_output(trace, 2, values), TOKEN, NULL, total);
    }

    attention.bias = score_bias(trace, &attention, GROUP_BIAS);
    SizeList heads = SHAPE(attention.queries->shape.items[HEAD]);
    if (integer_attribute(trace, "smooth_softmax", 0) == 1)
        attention.sinks = repeated_number(trace, type, heads, 0);
    if (optional_input(trace, GROUP_SINKS))
        attention.sinks = input_of_shape(trace, input_like(trace, GROUP_SINKS, attention.keys),
                                         heads, "head_sink");
    Array *y = attend(trace, &attention), *scores = attention.scores[SCORES_MASKED];
    if (!shown && wants_output(trace, 3))
        refuse(trace, OW_ERR_MODEL, "output_qk needs the attribute 'qk_output'");
    set_output(trace, 3,
               shown == 1 ? COMPUTE(trace, type, scores->shape, "zero_hidden_scores", scores)
                          : attention.scores[SCORES_NORMALISED]);
    return y;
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
    {"GroupQueryAttention", 1, GROUP_TOTAL + 1, GROUP_INPUTS, group_query_attention},
    {"MultiHeadAttention", 1, 1, MULTI_INPUTS, multi_head_attention},
    {"QAttention", 1, 5, 9, quantized_attention},
    {"RotaryEmbedding", 1, 4, 4, rotary_embedding},
    {NULL}};
