/* ONNX Runtime's GroupQueryAttention, and the rotary embedding that it may hold.
 *
 * It is told the sequence's total length, and each sample's. So a run does one of three things with
 * the cache, each in a variant of its own:
 *
 *     no past                   it starts the cache
 *     past + tokens <= total    it appends, in place if the cache is a state's
 *     otherwise                 it writes over a copy: the past is a buffer, or tokens are undone
 */
#include "onnx/rules/microsoft_attention.h"
#include "onnx/rules/quantize.h"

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

/* ---- Its caches ---- */

/* How the keys or the values are held. */
typedef struct Encoding {
    Array *scale; /* NULL if they are floats */
    ow_type type;
    bool is_packed; /* a byte has two codes of 4 bits */
} Encoding;

static Encoding read_encoding(Trace *trace, int part, const Array *tokens, const Array *past) {
    int kind = choice_attribute(trace, part ? "v_quant_type" : "k_quant_type",
                                "NONE PER_TENSOR PER_CHANNEL");
    if (!kind) return (Encoding){NULL};
    int64_t bits = integer_attribute(trace, "kv_cache_bit_width", 8);
    if (bits != 4 && bits != 8)
        refuse(trace, OW_ERR_MODEL, "the attribute 'kv_cache_bit_width' must be 4 or 8");
    ow_type type = bits == 4 ? OW_U8 : OW_I8;
    if (past && past->type != type)
        refuse(trace, OW_ERR_UNSUPPORTED, "the past is %s, but opweld holds codes of %d bits as %s",
               spell_array(trace, past), (int)bits, ow_type_name(type));
    const Size *one = fixed_size(trace, 1), *const *extents = tokens->shape.items;
    SizeList shape = kind == 1 ? SHAPE(one) : SHAPE(extents[HEAD], one, extents[WIDTH]);
    Array *scale = input_holding(trace, GROUP_KEY_SCALE + part, HOLDS_FLOATS);
    agreed_size(trace, size_product(trace->ir, scale->shape), size_product(trace->ir, shape),
                "the elements that a cache's scale has and needs");
    return (Encoding){reshaped(trace, scale, shape), type, bits == 4};
}

static Array *encoded_tokens(Trace *trace, Encoding encoding, Array *tokens) {
    if (!encoding.scale) return tokens;
    Array *codes =
        quantized(trace, tokens, encoding.scale, repeated_number(trace, OW_I8, SCALAR, 0));
    if (!encoding.is_packed) return codes;
    const Size *bytes = size_ceil_div(trace->ir, codes->shape.items[WIDTH], fixed_size(trace, 2));
    return COMPUTE(trace, OW_U8, spliced(trace, codes->shape, WIDTH, 1, SHAPE(bytes)), "pack_codes",
                   codes);
}

static Array *decoded_tokens(Trace *trace, Encoding encoding, Array *codes, const Array *queries) {
    if (!encoding.scale) return codes;
    const Size *width = queries->shape.items[WIDTH];
    if (encoding.is_packed)
        codes = COMPUTE(trace, OW_I8, spliced(trace, codes->shape, WIDTH, 1, SHAPE(width)),
                        "unpack_codes", codes, size_number(trace, width));
    return dequantized(trace,
                       (Quantized){codes, encoding.scale, repeated_number(trace, OW_I8, SCALAR, 0)},
                       queries->type);
}

/* A copy of the past with that much room, in which the added tokens follow each sample's own. A
 * state so keeps its old tokens until the run has succeeded. */
static Array *overwritten(Trace *trace, Array *past, Array *added, Array *starts,
                          const Size *room) {
    require_same_type(trace, added, past);
    input_of_shape(trace, past,
                   spliced(trace, added->shape, TOKEN, 1, SHAPE(past->shape.items[TOKEN])),
                   "the past");
    Array *cache = COMPUTE(trace, added->type, spliced(trace, added->shape, TOKEN, 1, SHAPE(room)),
                           "tokens_before", past, starts, size_number(trace, room));
    CALL(trace, "store_tokens", cache, added, starts);
    return cache;
}

/* The past, if any, and then the added tokens. The rest of the room is cleared: the weights of
 * hidden keys are 0, and 0 times a NaN is not. */
static Array *continued(Trace *trace, Array *past, Array *added, Array *starts, const Size *room) {
    Array *cache =
        past ? extended_past(trace, past, added, room)
             : new_array(trace, added->type, spliced(trace, added->shape, TOKEN, 1, SHAPE(room)));
    bool is_first = !past || size_is(past->shape.items[TOKEN], 0); /* all samples start at 0 */
    const Size *filled = (is_first ? added : past)->shape.items[TOKEN];
    if (is_first) CALL(trace, "assign", part_of(trace, cache, TOKEN, NULL, filled), added);
    if (surely_less(trace, filled, room)) {
        Array *rest = part_of(trace, cache, TOKEN, filled, size_sub(trace->ir, room, filled));
        CALL(trace, "assign", rest, repeated_number(trace, rest->type, rest->shape, 0));
    }
    if (!is_first) CALL(trace, "store_tokens", cache, added, starts);
    return cache;
}

static bool overwrites(Trace *trace, const Attention *attention, const Size *total) {
    const Size *end = size_add(trace->ir, attention->past, attention->queries->shape.items[TOKEN]);
    return is_running(trace) && surely_less(trace, total, end);
}

/* A past that is longer than the total is a buffer, and the present is as long. But a state's cache
 * of a free length ends at the total, so that the next run appends in place again. */
static const Size *room_in_cache(Trace *trace, const Attention *attention, const Array *past,
                                 const Size *total) {
    bool may_be_buffer =
        !is_running(trace) || (overwrites(trace, attention, total) &&
                               (!past->cache || size_is_constant(attention->past)));
    return may_be_buffer ? greater_size(trace, total, attention->past) : total;
}

/* Adds the keys and the values to the caches, and makes them all tokens up to the total. */
static void update_caches(Trace *trace, Attention *attention, Array *const pasts[2],
                          const Size *total, const Size *room) {
    Array **parts[] = {&attention->keys, &attention->values};
    for (int i = 0; i < COUNT_OF(parts); i++) {
        Array *cache = overwrites(trace, attention, total)
                           ? overwritten(trace, pasts[i], *parts[i], attention->starts, room)
                           : continued(trace, pasts[i], *parts[i], attention->starts, room);
        *parts[i] = part_of(trace, set_output(trace, 1 + i, cache), TOKEN, NULL, total);
    }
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
        const Size *both = size_add(trace->ir, room, (*parts[i])->shape.items[TOKEN]);
        Array *joined = overwritten(trace, pasts[i], *parts[i], attention->starts, both);
        set_output(trace, 1 + i,
                   COMPUTE(trace, joined->type, pasts[i]->shape, "tokens_from", joined, shifts,
                           size_number(trace, room)));
        *parts[i] = joined;
    }
    attention->past = room;
}

/* ---- The whole ---- */

static Attention read_group_attributes(Trace *trace, ow_type type) {
    Attention attention = start_attention(trace, type, choice_up_to(trace, "causal", 1, 1));
    attention.cap = real_attribute(trace, "softcap", 0);
    int64_t window = integer_attribute(trace, "local_window_size", UNLIMITED);
    if (window != UNLIMITED && (window < 1 || attention.ahead == UNLIMITED))
        refuse(trace, OW_ERR_MODEL,
               "the attribute 'local_window_size' must be -1, or positive in causal attention");
    if (window > 0) attention.behind = window - 1;
    return attention;
}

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
    if (has_past) attention.past = slides ? total : pasts[0]->shape.items[TOKEN];
    const Size *room = slides ? size_add(trace->ir, total, tokens)
                              : room_in_cache(trace, &attention, pasts[0], total);
    place_tokens(trace, &attention, total, room);
    if (has_pair(trace, GROUP_QUERY_GAIN, "q_norm_weight and k_norm_weight")) {
        attention.queries =
            normalised_heads(trace, attention.queries, GROUP_QUERY_GAIN, "q_norm_epsilon");
        attention.keys = normalised_heads(trace, attention.keys, GROUP_KEY_GAIN, "k_norm_epsilon");
    }
    if (flag_attribute(trace, "do_rotary")) rotate_tokens(trace, &attention, total);
    Array **parts[] = {&attention.keys, &attention.values};
    Encoding encodings[COUNT_OF(parts)];
    for (int i = 0; i < COUNT_OF(parts); i++) {
        encodings[i] = read_encoding(trace, i, *parts[i], pasts[i]);
        *parts[i] = encoded_tokens(trace, encodings[i], *parts[i]);
    }
    if (slides)
        slide_pasts(trace, &attention, pasts);
    else
        update_caches(trace, &attention, pasts, total, room);
    for (int i = 0; i < COUNT_OF(parts); i++)
        *parts[i] = decoded_tokens(trace, encodings[i], *parts[i], attention.queries);

    attention.forgets = true;
    attention.bias = score_bias(trace, &attention, GROUP_BIAS);
    SizeList heads = SHAPE(attention.queries->shape.items[HEAD]);
    if (integer_attribute(trace, "smooth_softmax", 0) == 1)
        attention.sinks = repeated_number(trace, type, heads, 0);
    if (optional_input(trace, GROUP_SINKS))
        attention.sinks = input_of_shape(trace, input_like(trace, GROUP_SINKS, attention.queries),
                                         heads, "head_sink");
    Array *y = attend(trace, &attention), *scores = attention.scores[SCORES_MASKED];
    if (!shown && wants_output(trace, 3))
        refuse(trace, OW_ERR_MODEL, "output_qk needs the attribute 'qk_output'");
    set_output(trace, 3,
               shown == 1 ? COMPUTE(trace, type, scores->shape, "zero_hidden_scores", scores)
                          : attention.scores[SCORES_NORMALISED]);
    return y;
}

const Rule group_attention_rules[] = {
    {"GroupQueryAttention", 1, GROUP_TOTAL + 1, GROUP_INPUTS, group_query_attention},
    {"RotaryEmbedding", 1, 4, 4, rotary_embedding},
    {NULL}};
