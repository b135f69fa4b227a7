/* Scaled dot-product attention, and the rotary embedding that goes before it. */
#include "onnx/rules/attention.h"

#include <inttypes.h>
#include <math.h>

Array *split_heads(Trace *trace, Array *array, const Size *heads) {
    return moved_axis(trace, split_axis(trace, array, 2, heads, "heads"), 2, HEAD);
}

Array *extended_past(Trace *trace, Array *past, const Array *added, const Size *extent) {
    int rank = rank_of(added), axis = rank - 2;
    require_same_type(trace, added, past);
    require_rank(trace, past, rank, rank, "the past");
    agreed_shape(trace, past->shape,
                 spliced(trace, added->shape, axis, 1, SHAPE(past->shape.items[axis])),
                 "the shapes that the past has and needs");
    return extended(trace, past, axis, spliced(trace, added->shape, axis, 1, SHAPE(extent)));
}

Array *appended(Trace *trace, Array *past, Array *added) {
    int axis = rank_of(added) - 2;
    require_rank(trace, past, axis + 2, axis + 2, "the past");
    const Size *before = past->shape.items[axis], *count = added->shape.items[axis];
    Array *all = extended_past(trace, past, added, size_add(trace->ir, before, count));
    CALL(trace, "assign", sliced(trace, all, axis, before, count, 1), added);
    return all;
}

/* ---- From queries, keys and values to the result ---- */

/* Neighbouring query heads share a head of the keys and values. */
static Array *by_groups(Trace *trace, Array *array, const Array *keys) {
    return split_axis(trace, array, HEAD, keys->shape.items[HEAD], "key heads");
}

SizeList score_shape(Trace *trace, const Attention *attention) {
    return spliced(trace, attention->queries->shape, WIDTH, 1,
                   SHAPE(attention->keys->shape.items[TOKEN]));
}

static Array *scaled_scores(Trace *trace, const Attention *attention) {
    Array *queries = attention->queries, *keys = attention->keys;
    agreed_size(trace, queries->shape.items[BATCH], keys->shape.items[BATCH], "the batches");
    const Size *width = agreed_size(trace, queries->shape.items[WIDTH], keys->shape.items[WIDTH],
                                    "the widths of the queries and the keys");
    Array *scores = new_array(trace, queries->type, score_shape(trace, attention));
    CALL(trace, "attention_scores", by_groups(trace, queries, keys), keys,
         real_argument(trace, attention->has_scale ? attention->scale : 1),
         size_number(trace, attention->has_scale ? fixed_size(trace, 1) : width),
         by_groups(trace, scores, keys));
    return scores;
}

static Array *capped(Trace *trace, Array *scores, double cap) {
    if (cap <= 0) return scores;
    return COMPUTE(trace, scores->type, scores->shape, "soft_cap", scores,
                   real_argument(trace, cap));
}

static Array *repeated_size(Trace *trace, SizeList shape, const Size *size) {
    return broadcast_to(trace, array_of_sizes(trace, OW_I64, SCALAR, SHAPE(size)), shape);
}

static Array *reach(Trace *trace, int64_t distance) {
    return integer_argument(trace, distance < 0 || distance > INT32_MAX ? INT32_MAX : distance);
}

/* As [batch, token, key], or NULL if each query sees all keys. */
static Array *seen_keys(Trace *trace, const Attention *attention, SizeList shape) {
    SizeList batch = SHAPE(shape.items[BATCH]);
    const Size *tokens = shape.items[TOKEN], *keys = shape.items[KEY_TOKEN];
    Array *counts = attention->counts, *starts = attention->starts;
    if (!counts && attention->behind == UNLIMITED && attention->ahead == UNLIMITED) return NULL;
    return COMPUTE(trace, OW_BOOL, SHAPE(shape.items[BATCH], tokens, keys), "seen_keys",
                   counts ? counts : repeated_size(trace, batch, keys),
                   starts ? starts : repeated_size(trace, batch, attention->past),
                   reach(trace, attention->behind), reach(trace, attention->ahead),
                   size_number(trace, tokens), size_number(trace, keys));
}

static Array *masked(Trace *trace, Array *scores, Array *bias, Array *seen) {
    SizeList shape = scores->shape;
    if (bias)
        scores = COMPUTE(
            trace, scores->type, shape, "add_score_bias", scores,
            broadcast_to(trace, bias,
                         spliced(trace, shape, KEY_TOKEN, 1, SHAPE(extent_of(trace, bias, -1)))));
    return seen ? COMPUTE(trace, scores->type, shape, "mask_scores", scores, seen) : scores;
}

/* The weights are divided by their totals only after the sum, where there is less to divide. */
Array *attend(Trace *trace, Attention *attention) {
    Array *values = attention->values, **steps = attention->scores;
    agreed_shape(trace, list_slice(attention->keys->shape, 0, 3), list_slice(values->shape, 0, 3),
                 "the batches, heads and lengths of K and V");
    steps[SCORES_SCALED] = scaled_scores(trace, attention);
    steps[SCORES_CAPPED] = capped(trace, steps[SCORES_SCALED], attention->cap);
    Array *seen = seen_keys(trace, attention, steps[SCORES_CAPPED]->shape);
    Array *scores = steps[SCORES_MASKED] =
        masked(trace, steps[SCORES_CAPPED], attention->bias, seen);

    ow_type type = scores->type;
    const Size *const *extents = scores->shape.items, *width = values->shape.items[WIDTH];
    Array *weights = new_array(trace, type, scores->shape);
    Array *totals = new_array(trace, type, list_slice(scores->shape, 0, 3));
    Array *sinks = attention->sinks ? attention->sinks
                                    : repeated_number(trace, type, SHAPE(extents[HEAD]), -INFINITY);
    CALL(trace, "attention_weights", scores, sinks, weights, totals,
         type_argument(trace, "P", attention->precision));
    steps[SCORES_NORMALISED] = COMPUTE(trace, type, scores->shape, "divide_rows", weights, totals);

    Array *y =
        new_array(trace, type,
                  attention->is_packed ? SHAPE(extents[BATCH], extents[TOKEN],
                                               size_mul(trace->ir, extents[HEAD], width))
                                       : spliced(trace, scores->shape, WIDTH, 1, SHAPE(width)));
    Array *grouped =
        by_groups(trace, attention->is_packed ? split_heads(trace, y, extents[HEAD]) : y, values);
    weights = by_groups(trace, weights, values);
    totals = by_groups(trace, totals, values);
    /* In a long cache, looking for a NaN among the hidden values would be most of the work. */
    if (attention->forgets && attention->behind != UNLIMITED)
        CALL(trace, "attend_seen", weights, totals, values, seen, grouped);
    else
        CALL(trace, "attend", weights, totals, values, grouped);
    return y;
}

/* ---- Attention ---- */

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS }; /* its inputs */

/* A 3-D array has its heads packed into the last axis, and an attribute counts them. */
static Array *by_heads(Trace *trace, Array *array, const char *attribute) {
    if (rank_of(array) == 4) return array;
    return split_heads(trace, array, fixed_size(trace, required_integer(trace, attribute)));
}

static Array *present_of(Trace *trace, Array *added, int position) {
    Array *past = optional_input(trace, position);
    added = by_heads(trace, added, "kv_num_heads");
    return past ? appended(trace, past, added) : added;
}

/* Its last axis may be short, and then hides the keys beyond. Opset 23 broadcasts one of 1. */
static Array *additive_mask(Trace *trace, ow_type type, SizeList shape) {
    Array *mask = optional_input(trace, MASK);
    if (!mask) return NULL;
    if (mask->type == OW_BOOL) mask = COMPUTE(trace, type, mask->shape, "mask_bias", mask);
    const Size *keys = shape.items[KEY_TOKEN];
    const Size *given = rank_of(mask) ? extent_of(trace, mask, -1) : keys;
    bool broadcasts = surely_less(trace, keys, given) ||
                      (trace->opset < 24 && surely_less(trace, given, keys) &&
                       surely_at_most(trace, given, fixed_size(trace, 1)) && !size_is(given, 0));
    return broadcast_to(trace, mask,
                        spliced(trace, shape, KEY_TOKEN, 1, SHAPE(broadcasts ? keys : given)));
}

static int64_t window(Trace *trace, const char *name) {
    int64_t size = integer_attribute(trace, name, UNLIMITED);
    if (size < UNLIMITED)
        refuse(trace, OW_ERR_MODEL, "the attribute '%s' is %" PRId64 ", but must be at least -1",
               name, size);
    return size;
}

/* The queries come after the past, or else are the last of the keys that are counted. */
static void place_queries(Trace *trace, Attention *attention) {
    Array *past = optional_input(trace, PAST_KEY);
    attention->past = past ? past->shape.items[TOKEN] : fixed_size(trace, 0);
    if (!optional_input(trace, KEY_COUNTS)) return;
    if (past) refuse(trace, OW_ERR_MODEL, "nonpad_kv_seqlen cannot be used with a past");
    const Size *const *extents = attention->queries->shape.items;
    Array *counts = cast_to(trace, input_holding(trace, KEY_COUNTS, HOLDS_INTEGERS), OW_I64);
    agreed_shape(trace, counts->shape, SHAPE(extents[BATCH]),
                 "the shapes of nonpad_kv_seqlen and the batch");
    attention->counts = counts;
    attention->starts = COMPUTE(trace, OW_I64, counts->shape, "first_positions", counts,
                                size_number(trace, extents[TOKEN]));
}

static Array *attention(Trace *trace) {
    Array *queries = input_holding(trace, QUERY, HOLDS_FLOATS);
    Array *keys = input_like(trace, KEY, queries),
          *values = input_holding(trace, VALUE, HOLDS_FLOATS);
    int rank = rank_of(queries);
    require_rank(trace, queries, 3, 4, "Q");
    require_rank(trace, keys, rank, rank, "K");
    require_rank(trace, values, rank, rank, "V");
    if (!optional_input(trace, PAST_KEY) != !optional_input(trace, PAST_VALUE))
        refuse(trace, OW_ERR_MODEL, "past_key and past_value must be given together");
    int64_t shown = integer_attribute(trace, "qk_matmul_output_mode", 0);
    if (shown < 0 || shown >= SCORE_STEPS)
        refuse(trace, OW_ERR_MODEL, "the attribute 'qk_matmul_output_mode' must be from 0 to 3");
    Attention made = {.behind = window(trace, "left_window_size"),
                      .ahead = window(trace, "right_window_size"),
                      .has_scale = has_attribute(trace, "scale"),
                      .scale = real_attribute(trace, "scale", 1),
                      .cap = real_attribute(trace, "softcap", 0),
                      .precision = type_attribute(trace, "softmax_precision", queries->type),
                      .is_packed = rank == 3};
    if (!type_is_float(made.precision))
        refuse(trace, OW_ERR_TYPE, "the attribute 'softmax_precision' must be a float type");
    if (integer_attribute(trace, "is_causal", 0)) made.ahead = 0;
    made.keys = set_output(trace, 1, present_of(trace, keys, PAST_KEY));
    made.values = set_output(trace, 2, present_of(trace, values, PAST_VALUE));
    made.queries = by_heads(trace, queries, "q_num_heads");
    made.bias = additive_mask(trace, queries->type, score_shape(trace, &made));
    place_queries(trace, &made);
    Array *y = attend(trace, &made);
    set_output(trace, 3, made.scores[shown]);
    return y;
}

/* ---- FlexAttention ---- */

static Array *flex_input(Trace *trace, int position, const char *name) {
    Array *array = input_like(trace, position, input_holding(trace, QUERY, HOLDS_FLOATS));
    require_rank(trace, array, 4, 4, name);
    return array;
}

static Array *flex_scores(Trace *trace) {
    Array *queries = flex_input(trace, QUERY, "Q"), *keys = flex_input(trace, KEY, "K");
    ow_type type = type_attribute(trace, "softmax_precision", wide_type(queries->type));
    if (!type_is_float(type))
        refuse(trace, OW_ERR_TYPE, "the attribute 'softmax_precision' must be a float type");
    Attention made = {queries, keys, .has_scale = has_attribute(trace, "scale"),
                      .scale = real_attribute(trace, "scale", 1)};
    return cast_to(trace, scaled_scores(trace, &made), type);
}

/* This only infers the result. It runs as other nodes: see lower/expand.c. */
static Array *flex_attention(Trace *trace) {
    Array *queries = flex_input(trace, QUERY, "Q"), *values = flex_input(trace, VALUE, "V");
    agreed_shape(trace, list_slice(flex_input(trace, KEY, "K")->shape, 0, 3),
                 list_slice(values->shape, 0, 3), "the batches, heads and lengths of K and V");
    return bare_array(trace, queries->type,
                      spliced(trace, queries->shape, WIDTH, 1, SHAPE(values->shape.items[WIDTH])));
}

/* The inputs are those of the whole, and then the weights. */
static Array *flex_values(Trace *trace) {
    const Array *like = flex_attention(trace);
    Array *values = required_input(trace, VALUE), *weights = input_holding(trace, 3, HOLDS_FLOATS);
    agreed_shape(trace, weights->shape,
                 spliced(trace, like->shape, WIDTH, 1, SHAPE(values->shape.items[TOKEN])),
                 "the shapes of the scores before and after they are modified");
    Array *y = new_array(trace, weights->type, like->shape);
    Array *ones = repeated_number(trace, weights->type, list_slice(like->shape, 0, 3), 1);
    CALL(trace, "attend", by_groups(trace, weights, values), by_groups(trace, ones, values), values,
         by_groups(trace, y, values));
    return cast_to(trace, y, like->type);
}

const Rule preview_rules[] = {{"FlexAttention", 1, 3, 3, flex_attention}, {NULL}};
const Rule inner_attention_rules[] = {
    {"FlexScores", 1, 2, 2, flex_scores}, {"FlexValues", 1, 4, 4, flex_values}, {NULL}};

/* ---- RotaryEmbedding ---- */

/* The first 2 * `pairs` elements of each head, as [batch, head, token, 2, pairs]. */
static Array *by_pairs(Trace *trace, Array *heads, const Size *pairs, bool is_interleaved) {
    const Size *two = fixed_size(trace, 2);
    Array *part =
        sliced(trace, heads, WIDTH, fixed_size(trace, 0), size_scale(trace->ir, pairs, 2), 1);
    if (!is_interleaved)
        return reshaped(trace, part, spliced(trace, part->shape, WIDTH, 1, SHAPE(two, pairs)));
    part = reshaped(trace, part, spliced(trace, part->shape, WIDTH, 1, SHAPE(pairs, two)));
    return moved_axis(trace, part, 4, 3);
}

Array *rows_at(Trace *trace, Array *table, Array *positions, bool wraps) {
    require_rank(trace, table, 2, 2, "a cache");
    require_rank(trace, positions, 2, 2, "position_ids");
    return COMPUTE(trace, table->type,
                   list_join(trace->context, positions->shape, SHAPE(table->shape.items[1])),
                   "rows_at_positions", table, positions, integer_argument(trace, wraps));
}

void rotate_heads(Trace *trace, Array *source, Array *const tables[2], const Size *width,
                  bool is_interleaved, Array *target) {
    const Size *whole = source->shape.items[WIDTH];
    const Size *pairs = size_div_by_nonzero(trace->ir, width, fixed_size(trace, 2));
    if (surely_less(trace, width, fixed_size(trace, 0)) || surely_less(trace, whole, width) ||
        surely_differ(trace, size_scale(trace->ir, pairs, 2), width))
        refuse(trace, OW_ERR_SHAPE, "cannot rotate %s of a head's %s elements in pairs",
               spell_size(trace, width), spell_size(trace, whole));
    Array *rows[2];
    for (int i = 0; i < 2; i++) {
        require_same_type(trace, source, tables[i]);
        require_rank(trace, tables[i], 3, 3, "a cache");
        agreed_size(trace, tables[i]->shape.items[2], pairs, "the pairs in a cache and a head");
        rows[i] = broadcast_to(
            trace, tables[i], SHAPE(source->shape.items[BATCH], source->shape.items[TOKEN], pairs));
    }
    CALL(trace, "rotate_pairs", by_pairs(trace, source, pairs, is_interleaved), rows[0], rows[1],
         by_pairs(trace, target, pairs, is_interleaved));
    const Size *rest = size_sub(trace->ir, whole, width);
    if (!size_is(rest, 0))
        CALL(trace, "assign", sliced(trace, target, WIDTH, width, rest, 1),
             sliced(trace, source, WIDTH, width, rest, 1));
}

static Array *rotary_embedding(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    require_rank(trace, x, 3, 4, "X");
    Array *y = new_array(trace, x->type, x->shape), *source = by_heads(trace, x, "num_heads");
    Array *tables[] = {required_input(trace, 1), required_input(trace, 2)};
    for (int i = 0; i < 2 && optional_input(trace, 3); i++)
        tables[i] = rows_at(trace, tables[i], input_holding(trace, 3, HOLDS_INTEGERS), true);
    int64_t given = integer_attribute(trace, "rotary_embedding_dim", 0);
    rotate_heads(trace, source, tables,
                 given ? fixed_size(trace, given) : source->shape.items[WIDTH],
                 integer_attribute(trace, "interleaved", 0), by_heads(trace, y, "num_heads"));
    return y;
}

const Rule attention_rules[] = {
    {"Attention", 23, 3, 7, attention}, {"RotaryEmbedding", 23, 3, 4, rotary_embedding}, {NULL}};
