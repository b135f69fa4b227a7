/* Operators that keep the elements for which a condition holds. */
#include "onnx/rules/movement.h"

static Array *trilu(Trace *trace) {
    Array *x = required_input(trace, 0), *diagonal = integer_argument(trace, 0);
    require_rank(trace, x, 2, OW_MAX_RANK, "the input");
    if (optional_input(trace, 1))
        diagonal =
            cast_to(trace, as_scalar(trace, input_holding(trace, 1, HOLDS_INTEGERS), "k"), OW_I64);
    return COMPUTE(trace, x->type, x->shape,
                   integer_attribute(trace, "upper", 1) ? "upper_triangle" : "lower_triangle", x,
                   diagonal);
}

Array *flattened(Trace *trace, Array *x) {
    return reshaped(trace, x, SHAPE(size_product(trace->ir, x->shape)));
}

const Size *nonzero_count(Trace *trace, Array *row) {
    if (!is_running(trace)) return unknown_extent(trace);
    return size_in(trace,
                   measured(trace, "count", COMPUTE(trace, OW_U64, SCALAR, "count_nonzero", row)));
}

Array *counted_positions(Trace *trace, Array *row, const Size *count) {
    return COMPUTE(trace, OW_I64, SHAPE(count), "nonzero_positions", row,
                   size_number(trace, count));
}

Array *nonzero_positions(Trace *trace, Array *row) {
    return counted_positions(trace, row, nonzero_count(trace, row));
}

static Array *compress(Trace *trace) {
    Array *x = required_input(trace, 0), *condition = input_holding(trace, 1, HOLDS_BOOLS);
    require_rank(trace, condition, 1, 1, "the condition");
    if (!has_attribute(trace, "axis")) x = flattened(trace, x);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", 0), rank_of(x));
    Array *positions = nonzero_positions(trace, condition);
    return COMPUTE(trace, x->type, spliced(trace, x->shape, axis, 1, positions->shape), "gather", x,
                   positions, integer_argument(trace, axis));
}

static Array *non_zero(Trace *trace) {
    Array *x = required_input(trace, 0), *positions = nonzero_positions(trace, flattened(trace, x));
    return COMPUTE(trace, OW_I64, SHAPE(fixed_size(trace, rank_of(x)), positions->shape.items[0]),
                   "coordinates_of", positions, size_numbers(trace, x->shape),
                   row_major_steps(trace, x->shape));
}

static Array *unique(Trace *trace) {
    Array *x = required_input(trace, 0);
    if (!has_attribute(trace, "axis")) x = flattened(trace, x);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", 0), rank_of(x));
    Array *rows = moved_axis(trace, x, axis, 0);
    SizeList all = list_slice(rows->shape, 0, 1);
    rows = reshaped(trace, rows,
                    SHAPE(all.items[0], product_of(trace, rows->shape, 1, rank_of(x) - 1)));
    Array *order = new_array(trace, OW_I64, all), *is_start = new_array(trace, OW_BOOL, all);
    if (!is_measured(trace)) CALL(trace, "sorted_rows", rows, order, is_start);
    order = measured_with_next(trace, "order", order);
    Array *starts = nonzero_positions(trace, measured_with_next(trace, "starts", is_start));
    Array *first = set_output(trace, 1, new_array(trace, OW_I64, starts->shape));
    CALL(trace, "unique_rows", order, starts,
         integer_argument(trace, integer_attribute(trace, "sorted", 1)), first,
         set_output(trace, 2, new_array(trace, OW_I64, all)),
         set_output(trace, 3, new_array(trace, OW_I64, starts->shape)));
    return COMPUTE(trace, x->type, spliced(trace, x->shape, axis, 1, starts->shape), "gather", x,
                   first, integer_argument(trace, axis));
}

const Rule select_rules[] = {{"Trilu", 14, 1, 2, trilu},
                             {"Compress", 9, 2, 2, compress},
                             {"NonZero", 9, 1, 1, non_zero},
                             {"Unique", 11, 1, 1, unique},
                             {NULL}};
