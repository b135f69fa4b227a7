/* Operators that turn each row along an axis into another. */
#include "onnx/rules/axes.h"

/* Before opset 13, a row is all that lies from the axis on. */
static Array *softmax_like(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    SizeList shape = x->shape;
    bool flattens = trace->opset < 13;
    int axis = normal_axis(trace, integer_attribute(trace, "axis", flattens ? 1 : -1), shape.count);
    if (surely_empty(x)) return x;
    if (flattens) {
        int count = shape.count - axis;
        const Size *row = size_product(trace->ir, list_slice(shape, axis, count));
        x = reshaped(trace, x, spliced(trace, shape, axis, count, SHAPE(row)));
    }
    Array *y = COMPUTE(trace, x->type, x->shape, trace->formula, x, integer_argument(trace, axis));
    return reshaped(trace, y, shape);
}

/* An exclusive scan is the identity, and then the scan of all but the last element. */
static Array *scan(Trace *trace, double identity) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    Array *y = set_output(trace, 0, new_array(trace, x->type, x->shape)), *target = y;
    int axis = normal_axis(trace, fixed_value(trace, size_in(trace, required_input(trace, 1))),
                           rank_of(x));
    if (surely_empty(x)) return y;
    if (integer_attribute(trace, "reverse", 0)) {
        x = reversed_axis(trace, x, axis);
        target = reversed_axis(trace, y, axis);
    }
    if (integer_attribute(trace, "exclusive", 0)) {
        const Size *zero = fixed_size(trace, 0), *one = fixed_size(trace, 1);
        const Size *rest = size_offset(trace->ir, x->shape.items[axis], -1);
        CALL(trace, "assign", sliced(trace, target, axis, zero, one, 1),
             repeated_number(trace, x->type, SCALAR, identity));
        x = sliced(trace, x, axis, zero, rest, 1);
        target = sliced(trace, target, axis, one, rest, 1);
    }
    CALL(trace, trace->formula, x, integer_argument(trace, axis), target);
    return y;
}

static Array *cumulative_sum(Trace *trace) {
    return scan(trace, 0);
}

static Array *cumulative_product(Trace *trace) {
    return scan(trace, 1);
}

static Array *log_cumulative_sum_exp(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", 0), rank_of(x));
    if (surely_empty(x)) return x;
    return COMPUTE(trace, x->type, x->shape, "log_cumsum_exp", x, integer_argument(trace, axis));
}

static const Size *top_count(Trace *trace, Array *x, int axis) {
    const Size *count = trace->opset < 10 ? fixed_size(trace, required_integer(trace, "k"))
                                          : size_in(trace, required_input(trace, 1));
    if (surely_less(trace, count, fixed_size(trace, 0)) ||
        surely_less(trace, x->shape.items[axis], count))
        refuse(trace, OW_ERR_SHAPE, "cannot take %s elements along axis %d of %s",
               spell_size(trace, count), axis, spell_array(trace, x));
    return is_running(trace) || count->nonnegative ? count : unknown_extent(trace);
}

static Array *top_k(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", -1), rank_of(x));
    const Size *count = top_count(trace, x, axis);
    SizeList shape = spliced(trace, x->shape, axis, 1, SHAPE(count));
    Array *values = new_array(trace, x->type, shape);
    Array *positions = set_output(trace, 1, new_array(trace, OW_I64, shape));
    if (!is_running(trace) || surely_empty(values)) return values;
    CALL(trace, "top_k", x, size_number(trace, count), integer_argument(trace, axis),
         integer_argument(trace, integer_attribute(trace, "largest", 1) != 0), values, positions);
    return values;
}

const Rule row_rules[] = {{"Softmax", 1, 1, 1, softmax_like, "stepwise_softmax"},
                          {"LogSoftmax", 1, 1, 1, softmax_like, "fine_log_softmax"},
                          {"Hardmax", 1, 1, 1, softmax_like, "hardmax"},
                          {"CumSum", 11, 2, 2, cumulative_sum, "cumsum"},
                          {"CumProd", 26, 2, 2, cumulative_product, "cumprod"},
                          {"LogCumSumExp", 29, 1, 1, log_cumulative_sum_exp},
                          {"TopK", 1, 1, 2, top_k},
                          {NULL}};
