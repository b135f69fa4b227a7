/* Operators that repeat a tensor's elements, or put them in another order. */
#include "onnx/rules/axes.h"
#include "onnx/rules/movement.h"

#include <inttypes.h>

/* A view with a dimension of repeats before each axis. Extents of 1 stay out, to spare the rank. */
static Array *tile(Trace *trace) {
    Array *x = required_input(trace, 0);
    promise_rank(trace, x->type, rank_of(x));
    SizeList repeats = listed_sizes(trace, required_input(trace, 1), rank_of(x), "repeats");
    SizeList shape = {0}, spread = {0};
    Course courses[2 * OW_MAX_RANK];
    const Size *one = fixed_size(trace, 1);
    bool is_crowded = trace->welding && 2 * rank_of(x) > OW_MAX_RANK;
    for (int d = 0; d < rank_of(x); d++) {
        const Size *pair[] = {require_nonnegative(trace, repeats.items[d], "a count of repeats"),
                              x->shape.items[d]};
        PUSH(trace->context, shape, size_mul(trace->ir, pair[0], pair[1]));
        for (int step = 0; step < 2; step++) {
            if (size_is(pair[step], 1) || (is_crowded && !surely_differ(trace, pair[step], one)))
                continue;
            courses[spread.count] = (Course){d, step};
            PUSH(trace->context, spread, pair[step]);
        }
    }
    if (spread.count > OW_MAX_RANK &&
        (!is_running(trace) || surely_empty(bare_array(trace, x->type, shape))))
        return new_array(trace, x->type, shape);
    return reshaped(trace, strided(trace, x, spread, courses), shape);
}

static const Size *block_size(Trace *trace) {
    require_rank(trace, required_input(trace, 0), 4, 4, "the input");
    int64_t size = required_integer(trace, "blocksize");
    if (size < 1 || size > INT32_MAX)
        refuse(trace, OW_ERR_MODEL, "blocksize must be from 1 to %d, but is %" PRId64, INT32_MAX,
               size);
    return fixed_size(trace, size);
}

static const Size *whole_quotient(Trace *trace, const Size *extent, const Size *divisor,
                                  const char *what) {
    if (surely_differ(trace, size_mod(trace->ir, extent, divisor), fixed_size(trace, 0)))
        refuse(trace, OW_ERR_SHAPE, "%s must be a multiple of %s, but is %s", what,
               spell_size(trace, divisor), spell_size(trace, extent));
    return size_div(trace->ir, extent, divisor);
}

static bool has_channels_first(Trace *trace) {
    return choice_attribute(trace, "mode", "DCR CRD") == 1;
}

static Array *depth_to_space(Trace *trace) {
    Ir *ir = trace->ir;
    Array *x = required_input(trace, 0);
    const Size *block = block_size(trace), **extents = x->shape.items;
    const Size *batch = extents[0], *height = extents[2], *width = extents[3];
    const Size *depth = whole_quotient(trace, extents[1], size_mul(ir, block, block), "the depth");
    if (has_channels_first(trace))
        x = reshaped(trace, x, SHAPE(batch, depth, block, block, height, width));
    else
        x = moved_axis(trace, reshaped(trace, x, SHAPE(batch, block, block, depth, height, width)),
                       3, 1);
    return reshaped(trace, transposed(trace, x, INTEGERS(0, 1, 4, 2, 5, 3)),
                    SHAPE(batch, depth, size_mul(ir, height, block), size_mul(ir, width, block)));
}

static Array *space_to_depth(Trace *trace) {
    Array *x = required_input(trace, 0);
    const Size *block = block_size(trace), **extents = x->shape.items;
    const Size *batch = extents[0], *depth = extents[1];
    const Size *height = whole_quotient(trace, extents[2], block, "the height");
    const Size *width = whole_quotient(trace, extents[3], block, "the width");
    x = reshaped(trace, x, SHAPE(batch, depth, height, block, width, block));
    x = transposed(trace, x,
                   has_channels_first(trace) ? INTEGERS(0, 1, 3, 5, 2, 4)
                                             : INTEGERS(0, 3, 5, 1, 2, 4));
    return reshaped(
        trace, x, SHAPE(batch, size_product(trace->ir, SHAPE(depth, block, block)), height, width));
}

static Array *reverse_sequence(Trace *trace) {
    Array *x = required_input(trace, 0), *lengths = input_holding(trace, 1, HOLDS_INTEGERS);
    require_rank(trace, x, 2, OW_MAX_RANK, "the input");
    require_rank(trace, lengths, 1, 1, "sequence_lens");
    int64_t batch = integer_attribute(trace, "batch_axis", 1);
    if ((batch != 0 && batch != 1) || integer_attribute(trace, "time_axis", 0) != 1 - batch)
        refuse(trace, OW_ERR_MODEL, "one of batch_axis and time_axis must be 0, and the other 1");
    agreed_size(trace, x->shape.items[batch], lengths->shape.items[0],
                "the batch and the count of lengths");
    Array *y = new_array(trace, x->type, x->shape);
    CALL(trace, "reverse_sequences", moved_axis(trace, x, (int)batch, 0), lengths,
         moved_axis(trace, y, (int)batch, 0));
    return y;
}

const Rule rearrange_rules[] = {{"Tile", 6, 2, 2, tile},
                                {"DepthToSpace", 1, 1, 1, depth_to_space},
                                {"SpaceToDepth", 1, 1, 1, space_to_depth},
                                {"ReverseSequence", 10, 2, 2, reverse_sequence},
                                {NULL}};
