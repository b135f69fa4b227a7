/* Attention as a recurrence over a matrix for each head. */
#include "onnx/rules/axes.h"

enum { QUERY, KEY, VALUE, PAST, DECAY, BETA }; /* the inputs */

/* As [batch, token, heads, width]. */
static Array *unpacked(Trace *trace, int position, const Size *heads) {
    Array *queries = input_holding(trace, QUERY, HOLDS_FLOATS);
    Array *array = input_like(trace, position, queries);
    require_rank(trace, array, 3, 3, format_text(trace->context, "input %d", position));
    agreed_shape(trace, list_slice(queries->shape, 0, 2), list_slice(array->shape, 0, 2),
                 "the batches and lengths of the inputs");
    return split_axis(trace, array, 2, heads, "heads");
}

static bool has_gate(Trace *trace, int position, bool is_needed, const char *name) {
    if (is_needed != (optional_input(trace, position) != NULL))
        refuse(trace, OW_ERR_MODEL, "the update rule '%s' %s %s",
               text_attribute(trace, "update_rule", "gated_delta"),
               is_needed ? "needs" : "takes no", name);
    return is_needed;
}

/* Neighbouring heads of the values share one of the keys, and so do neighbouring ones of the
 * queries. Only one of the two groups may have several members. */
static const Size *value_heads(Trace *trace, int64_t query_heads, int64_t key_heads) {
    int64_t given = integer_attribute(trace, "v_num_heads", 0);
    if (key_heads < 1 || query_heads % key_heads != 0)
        refuse(trace, OW_ERR_MODEL, "q_num_heads must be a multiple of a positive kv_num_heads");
    if (given && (query_heads != key_heads || given % key_heads != 0))
        refuse(trace, OW_ERR_MODEL,
               "v_num_heads must be a multiple of kv_num_heads, which must equal q_num_heads");
    return fixed_size(trace, given ? given : key_heads);
}

/* In f32, where it stays from token to token. */
static Array *first_state(Trace *trace, SizeList shape) {
    if (!optional_input(trace, PAST))
        return copied(trace, repeated_number(trace, OW_F32, shape, 0), OW_F32);
    Array *past = input_holding(trace, PAST, HOLDS_FLOATS);
    agreed_shape(trace, past->shape, shape, "the shapes that past_state has and needs");
    return copied(trace, past, OW_F32);
}

static Array *linear_attention(Trace *trace) {
    enum { GATED_DELTA, GATED, DELTA };
    int64_t query_count = required_integer(trace, "q_num_heads");
    int64_t key_count = required_integer(trace, "kv_num_heads");
    const Size *heads = value_heads(trace, query_count, key_count), *one = fixed_size(trace, 1);
    const Size *key_heads = fixed_size(trace, key_count);
    Array *queries = unpacked(trace, QUERY, fixed_size(trace, query_count));
    Array *keys = unpacked(trace, KEY, key_heads), *values = unpacked(trace, VALUE, heads);
    const Size *batch = queries->shape.items[0], *tokens = queries->shape.items[1];
    const Size *width = values->shape.items[3], *group = fixed_size(trace, query_count / key_count);
    const Size *depth = agreed_size(trace, queries->shape.items[3], keys->shape.items[3],
                                    "the widths of the queries and the keys");
    if (size_is(depth, 0) || size_is(width, 0))
        refuse(trace, OW_ERR_SHAPE, "the heads must not be empty");

    ow_type type = queries->type;
    int rule = choice_attribute(trace, "update_rule", "gated_delta gated delta linear");
    Array *decay = has_gate(trace, DECAY, rule == GATED_DELTA || rule == GATED, "decay")
                       ? unpacked(trace, DECAY, heads)
                       : repeated_number(trace, type, SCALAR, 0);
    bool corrects = has_gate(trace, BETA, rule == GATED_DELTA || rule == DELTA, "beta");
    Array *rate = corrects ? unpacked(trace, BETA, one) : repeated_number(trace, type, SCALAR, 1);
    decay = broadcast_to(trace, decay, SHAPE(batch, tokens, heads, depth));
    rate = broadcast_to(trace, rate, SHAPE(batch, tokens, one, heads));

    Array *state = first_state(trace, SHAPE(batch, heads, depth, width));
    ow_type state_type = optional_input(trace, PAST) ? required_input(trace, PAST)->type : type;
    const Size *recorded = wants_output(trace, 2) ? tokens : fixed_size(trace, 0);
    Array *states = new_array(trace, state_type, SHAPE(batch, recorded, heads, depth, width));
    Array *y = new_array(trace, type, SHAPE(batch, tokens, heads, group, width));
    CALL(trace, "linear_attention", split_axis(trace, queries, 2, key_heads, "key heads"), keys,
         values, decay, rate, integer_argument(trace, corrects),
         real_argument(trace, real_attribute(trace, "scale", 0)), state, states, y);
    set_output(trace, 1, cast_to(trace, state, state_type));
    set_output(trace, 2, states);
    return reshaped(trace, y,
                    SHAPE(batch, tokens, size_product(trace->ir, list_slice(y->shape, 2, 3))));
}

const Rule linear_attention_rules[] = {{"LinearAttention", 27, 3, 6, linear_attention}, {NULL}};
