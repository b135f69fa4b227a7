/* Scaled dot-product attention, and the rotary embedding that goes before it. */
#include "onnx/rules/axes.h"

#include <inttypes.h>

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS }; /* Attention's inputs */
enum { BATCH, HEAD, TOKEN, WIDTH };                                 /* the axes of a 4-D one */

/* A 3-D array has its heads packed into the last axis, and an attribute counts them. */
static Array *by_heads(Trace *trace, Array *array, const char *attribute) {
    if (rank_of(array) == 4) return array;
    const Size *heads = fixed_size(trace, required_integer(trace, attribute));
    return moved_axis(trace, split_axis(trace, array, 2, heads, "heads"), 2, HEAD);
}

static Array *with_past(Trace *trace, Array *present, int position) {
    if (!optional_input(trace, position)) return present;
    Array *past = input_like(trace, position, present);
    require_rank(trace, past, 4, 4, "the past");
    const Size *before = past->shape.items[TOKEN], *added = present->shape.items[TOKEN];
    agreed_shape(trace, past->shape, spliced(trace, present->shape, TOKEN, 1, SHAPE(before)),
                 "the shapes that the past has and needs");
    Array *all = extended(trace, past, TOKEN, size_add(trace->ir, before, added));
    CALL(trace, "assign", sliced(trace, all, TOKEN, before, added, 1), present);
    return all;
}

/* Neighbouring query heads share a head of the keys and values. */
static Array *by_groups(Trace *trace, Array *array, const Array *keys) {
    return split_axis(trace, array, HEAD, keys->shape.items[HEAD], "key heads");
}

/* Both factors take the root of the scale, so that half floats do not overflow. */
static Array *scores_of(Trace *trace, Array *queries, Array *keys) {
    agreed_size(trace, queries->shape.items[BATCH], keys->shape.items[BATCH], "the batches");
    const Size *width = agreed_size(trace, queries->shape.items[WIDTH], keys->shape.items[WIDTH],
                                    "the widths of the queries and the keys");
    double scale = real_attribute(trace, "scale", 1);
    const Size *divisor = has_attribute(trace, "scale") ? fixed_size(trace, 1) : width;
    Array *scores =
        new_array(trace, queries->type,
                  spliced(trace, queries->shape, WIDTH, 1, SHAPE(keys->shape.items[TOKEN])));
    CALL(trace, "attention_scores", by_groups(trace, queries, keys), keys,
         real_argument(trace, scale), size_number(trace, divisor), by_groups(trace, scores, keys));
    return scores;
}

static Array *capped(Trace *trace, Array *scores) {
    double cap = real_attribute(trace, "softcap", 0);
    if (cap > 0)
        return COMPUTE(trace, scores->type, scores->shape, "soft_cap", scores,
                       real_argument(trace, cap));
    return scores;
}

/* Its last axis may be short, and then hides the keys beyond. Opset 23 broadcasts one of 1. */
static Array *additive_mask(Trace *trace, const Array *scores) {
    Array *mask = optional_input(trace, MASK);
    if (!mask) return repeated_number(trace, scores->type, scores->shape, 0);
    if (mask->type == OW_BOOL) mask = COMPUTE(trace, scores->type, mask->shape, "mask_bias", mask);
    const Size *keys = scores->shape.items[3];
    const Size *given = rank_of(mask) ? extent_of(trace, mask, -1) : keys;
    bool broadcasts = surely_less(trace, keys, given) ||
                      (trace->opset < 24 && surely_less(trace, given, keys) &&
                       surely_at_most(trace, given, fixed_size(trace, 1)) && !size_is(given, 0));
    return broadcast_to(trace, mask,
                        spliced(trace, scores->shape, 3, 1, SHAPE(broadcasts ? keys : given)));
}

static Array *window(Trace *trace, const char *name, bool is_closed) {
    int64_t reach = integer_attribute(trace, name, -1);
    if (reach < -1)
        refuse(trace, OW_ERR_MODEL, "the attribute '%s' is %" PRId64 ", but must be at least -1",
               name, reach);
    return integer_argument(trace, is_closed ? 0 : reach < 0 ? INT64_MAX : reach);
}

static Array *repeated_size(Trace *trace, SizeList shape, const Size *size) {
    return broadcast_to(trace, array_of_sizes(trace, OW_I64, SCALAR, SHAPE(size)), shape);
}

/* The queries come after the past, or else are the last of the keys that are counted. */
static Array *masked(Trace *trace, Array *scores) {
    SizeList batch = SHAPE(scores->shape.items[BATCH]);
    Array *past = optional_input(trace, PAST_KEY), *counts = optional_input(trace, KEY_COUNTS);
    Array *ends;
    if (counts) {
        if (past) refuse(trace, OW_ERR_MODEL, "nonpad_kv_seqlen cannot be used with a past");
        agreed_shape(trace, counts->shape, batch, "the shapes of nonpad_kv_seqlen and the batch");
        ends = counts = cast_to(trace, input_holding(trace, KEY_COUNTS, HOLDS_INTEGERS), OW_I64);
    } else {
        const Size *before = past ? past->shape.items[TOKEN] : fixed_size(trace, 0);
        ends = repeated_size(trace, batch, size_add(trace->ir, before, scores->shape.items[TOKEN]));
        counts = repeated_size(trace, batch, scores->shape.items[3]);
    }
    return COMPUTE(trace, scores->type, scores->shape, "mask_scores", scores,
                   additive_mask(trace, scores), counts, ends,
                   window(trace, "left_window_size", false),
                   window(trace, "right_window_size", integer_attribute(trace, "is_causal", 0)));
}

static Array *probabilities(Trace *trace, Array *scores) {
    ow_type precision = type_attribute(trace, "softmax_precision", scores->type);
    if (!type_is_float(precision))
        refuse(trace, OW_ERR_TYPE, "the attribute 'softmax_precision' must be a float type");
    if (surely_empty(scores)) return scores;
    return COMPUTE(trace, scores->type, scores->shape, "attention_softmax", scores,
                   type_argument(trace, "P", precision));
}

static Array *weighted_values(Trace *trace, Array *weights, Array *values, bool is_packed) {
    const Size *const *extents = weights->shape.items, *width = values->shape.items[WIDTH];
    SizeList shape =
        is_packed ? SHAPE(extents[BATCH], extents[TOKEN], size_mul(trace->ir, extents[HEAD], width))
                  : spliced(trace, weights->shape, WIDTH, 1, SHAPE(width));
    Array *y = new_array(trace, weights->type, shape);
    CALL(trace, "attend", by_groups(trace, weights, values), values,
         by_groups(trace, by_heads(trace, y, "q_num_heads"), values));
    return y;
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
    if (shown < 0 || shown > 3)
        refuse(trace, OW_ERR_MODEL, "the attribute 'qk_matmul_output_mode' must be from 0 to 3");
    keys = set_output(trace, 1, with_past(trace, by_heads(trace, keys, "kv_num_heads"), PAST_KEY));
    values = with_past(trace, by_heads(trace, values, "kv_num_heads"), PAST_VALUE);
    set_output(trace, 2, values);
    agreed_shape(trace, list_slice(keys->shape, 0, 3), list_slice(values->shape, 0, 3),
                 "the batches, heads and lengths of K and V");
    Array *steps[4] = {scores_of(trace, by_heads(trace, queries, "q_num_heads"), keys)};
    steps[1] = capped(trace, steps[0]);
    steps[2] = masked(trace, steps[1]);
    steps[3] = probabilities(trace, steps[2]);
    set_output(trace, 3, steps[shown]);
    return weighted_values(trace, steps[3], values, rank == 3);
}

/* The first 2 * `pairs` elements of each head, as [batch, head, token, 2, pairs]. */
static Array *by_pairs(Trace *trace, Array *heads, const Size *pairs) {
    const Size *two = fixed_size(trace, 2);
    Array *part =
        sliced(trace, heads, WIDTH, fixed_size(trace, 0), size_scale(trace->ir, pairs, 2), 1);
    if (!integer_attribute(trace, "interleaved", 0))
        return reshaped(trace, part, spliced(trace, part->shape, WIDTH, 1, SHAPE(two, pairs)));
    part = reshaped(trace, part, spliced(trace, part->shape, WIDTH, 1, SHAPE(pairs, two)));
    return moved_axis(trace, part, 4, 3);
}

/* The cosines or the sines, as [batch, token, pairs]. */
static Array *rotation_table(Trace *trace, int position, const Array *heads, const Size *pairs) {
    Array *table = input_like(trace, position, heads);
    int rank = optional_input(trace, 3) ? 2 : 3;
    require_rank(trace, table, rank, rank, "a cache");
    agreed_size(trace, extent_of(trace, table, -1), pairs, "the pairs in a cache and a head");
    if (rank == 2) {
        Array *positions = input_holding(trace, 3, HOLDS_INTEGERS);
        require_rank(trace, positions, 2, 2, "position_ids");
        table =
            COMPUTE(trace, table->type, list_join(trace->context, positions->shape, SHAPE(pairs)),
                    "rows_at_positions", table, positions);
    }
    return broadcast_to(trace, table,
                        SHAPE(heads->shape.items[BATCH], heads->shape.items[TOKEN], pairs));
}

static Array *rotary_embedding(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    require_rank(trace, x, 3, 4, "X");
    Array *y = new_array(trace, x->type, x->shape);
    Array *source = by_heads(trace, x, "num_heads"), *target = by_heads(trace, y, "num_heads");
    int64_t given = integer_attribute(trace, "rotary_embedding_dim", 0);
    const Size *width = source->shape.items[WIDTH],
               *turned = given ? fixed_size(trace, given) : width;
    const Size *pairs = size_div_by_nonzero(trace->ir, turned, fixed_size(trace, 2));
    if (given < 0 || surely_less(trace, width, turned) ||
        surely_differ(trace, size_scale(trace->ir, pairs, 2), turned))
        refuse(trace, OW_ERR_SHAPE, "cannot rotate %s of a head's %s elements in pairs",
               spell_size(trace, turned), spell_size(trace, width));
    CALL(trace, "rotate_pairs", by_pairs(trace, source, pairs),
         rotation_table(trace, 1, source, pairs), rotation_table(trace, 2, source, pairs),
         by_pairs(trace, target, pairs));
    const Size *rest = size_sub(trace->ir, width, turned);
    if (!size_is(rest, 0))
        CALL(trace, "assign", sliced(trace, target, WIDTH, turned, rest, 1),
             sliced(trace, source, WIDTH, turned, rest, 1));
    return y;
}

const Rule attention_rules[] = {
    {"Attention", 23, 3, 7, attention}, {"RotaryEmbedding", 23, 3, 4, rotary_embedding}, {NULL}};
