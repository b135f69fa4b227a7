#include "onnx/rules/movement.h"

void promise_rank(Trace *trace, ow_type type, int rank) {
    for (int i = 0; !is_running(trace) && i < trace->outputs.count; i++)
        set_output(trace, i, bare_array(trace, type, unknown_shape(trace, rank)));
}

const Size *require_nonnegative(Trace *trace, const Size *size, const char *what) {
    if (surely_less(trace, size, fixed_size(trace, 0)))
        refuse(trace, OW_ERR_SHAPE, "%s must not be negative, but is %s", what,
               spell_size(trace, size));
    return size;
}

Array *as_scalar(Trace *trace, Array *array, const char *what) {
    if (surely_differ(trace, size_product(trace->ir, array->shape), fixed_size(trace, 1)))
        refuse(trace, OW_ERR_SHAPE, "%s must have one element, but is %s", what,
               spell_array(trace, array));
    return reshaped(trace, array, SCALAR);
}

Array *one_number(Trace *trace, Array *array, const char *what) {
    return reshaped(trace, as_scalar(trace, array, what), SHAPE(fixed_size(trace, 1)));
}

SizeList listed_sizes(Trace *trace, Array *array, int count, const char *what) {
    require_rank(trace, array, 1, 1, what);
    if (surely_differ(trace, array->shape.items[0], fixed_size(trace, count)))
        refuse(trace, OW_ERR_SHAPE, "%s must have length %d, but is %s", what, count,
               spell_array(trace, array));
    return sizes_in(trace, array);
}

IntegerList listed_axes(Trace *trace, IntegerList given, int count, int rank) {
    if (given.count && given.count != count)
        refuse(trace, OW_ERR_SHAPE, "axes must have length %d, but has %d", count, given.count);
    axis_set(trace, given, rank);
    IntegerList axes = {0};
    for (int i = 0; i < count; i++)
        PUSH(trace->context, axes, normal_axis(trace, given.count ? given.items[i] : i, rank));
    return axes;
}

Array *zero_of(Trace *trace, ow_type type) {
    return array_of_sizes(trace, type, SCALAR, SHAPE(fixed_size(trace, 0)));
}

const Size *product_of(Trace *trace, SizeList shape, int first, int count) {
    return size_product(trace->ir, list_slice(shape, first, count));
}

SizeList around_axis(Trace *trace, SizeList shape, int axis) {
    return list_join(trace->context, SCALAR,
                     SHAPE(product_of(trace, shape, 0, axis), shape.items[axis],
                           product_of(trace, shape, axis + 1, shape.count - axis - 1)));
}

Array *row_major_steps(Trace *trace, SizeList shape) {
    SizeList steps = {0};
    for (int d = 1; d <= shape.count; d++)
        PUSH(trace->context, steps, product_of(trace, shape, d, shape.count - d));
    return size_numbers(trace, steps);
}
