/* Operators that reduce some axes to a value, or to its position. */
#include "onnx/rules/axes.h"

/* What holds whichever axes an input names. */
static void set_rough_output(Trace *trace, Array *x, bool keeps_rank) {
    Array *axes = optional_input(trace, 1);
    if (is_running(trace) || !axes) return;
    int64_t count = keeps_rank ? 0 : fixed_value(trace, size_product(trace->ir, axes->shape));
    if (count > rank_of(x)) return;
    SizeList shape = unknown_shape(trace, rank_of(x) - (int)count);
    for (int d = 0; keeps_rank && d < shape.count; d++)
        if (size_is(x->shape.items[d], 1)) shape.items[d] = x->shape.items[d];
    set_output(trace, 0, bare_array(trace, x->type, shape));
}

static Array *reduce(Trace *trace, Array *x, const char *op, ow_type working) {
    bool keeps_rank = integer_attribute(trace, "keepdims", 1);
    set_rough_output(trace, x, keeps_rank);
    IntegerList given = integers_from(trace, 1, "axes");
    bool reduces_none = !given.count && integer_attribute(trace, "noop_with_empty_axes", 0);
    uint32_t axes = reduces_none ? 0 : axes_or_all(trace, given, rank_of(x));
    Array *y = COMPUTE(trace, x->type, reduced_shape(trace, x->shape, axes, false), op,
                       axes_last(trace, x, axes), kept_count(trace, x, axes),
                       type_argument(trace, "W", working));
    return reshaped(trace, y, reduced_shape(trace, x->shape, axes, keeps_rank));
}

static Array *reduce_numbers(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    return reduce(trace, x, trace->formula, wide_type(x->type));
}

/* The result of integers is rounded toward zero. */
static Array *reduce_as_floats(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    return reduce(trace, x, trace->formula, type_is_float(x->type) ? wide_type(x->type) : OW_F64);
}

static Array *reduce_by_order(Trace *trace) {
    Array *x = required_input(trace, 0);
    return reduce(trace, x, trace->formula, x->type == OW_BOOL ? OW_U8 : x->type);
}

static Array *reduce_mean(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    if (type_is_float(x->type)) return reduce(trace, x, "reduce_mean", wide_type(x->type));
    return reduce(trace, x, "reduce_whole_mean", integer_type(8, type_is_signed(x->type)));
}

static Array *extreme_position(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", 0), rank_of(x));
    const Size *extent = x->shape.items[axis];
    if (size_is(extent, 0))
        refuse(trace, OW_ERR_SHAPE, "axis %d of %s has no element to choose", axis,
               spell_array(trace, x));
    bool takes_last = integer_attribute(trace, "select_last_index", 0);
    uint32_t axes = (uint32_t)1 << axis;
    Array *y =
        COMPUTE(trace, OW_I64, reduced_shape(trace, x->shape, axes, false), trace->formula,
                takes_last ? reversed_axis(trace, x, axis) : x, integer_argument(trace, axis));
    if (takes_last)
        y = COMPUTE(trace, OW_I64, y->shape, "position_from_end", y, size_number(trace, extent));
    bool keeps_rank = integer_attribute(trace, "keepdims", 1);
    return reshaped(trace, y, reduced_shape(trace, x->shape, axes, keeps_rank));
}

const Rule reduce_rules[] = {{"ReduceSum", 1, 1, 2, reduce_numbers, "reduce_sum"},
                             {"ReduceProd", 1, 1, 2, reduce_numbers, "reduce_product"},
                             {"ReduceL1", 1, 1, 2, reduce_numbers, "reduce_l1"},
                             {"ReduceSumSquare", 1, 1, 2, reduce_numbers, "reduce_sum_square"},
                             {"ReduceL2", 1, 1, 2, reduce_as_floats, "reduce_l2"},
                             {"ReduceLogSum", 1, 1, 2, reduce_as_floats, "reduce_log_sum"},
                             {"ReduceLogSumExp", 1, 1, 2, reduce_as_floats, "reduce_log_sum_exp"},
                             {"ReduceMax", 1, 1, 2, reduce_by_order, "reduce_max"},
                             {"ReduceMin", 1, 1, 2, reduce_by_order, "reduce_min"},
                             {"ReduceMean", 1, 1, 2, reduce_mean},
                             {"ArgMax", 1, 1, 1, extreme_position, "position_of_max"},
                             {"ArgMin", 1, 1, 1, extreme_position, "position_of_min"},
                             {NULL}};
