#include "onnx/rules/axes.h"

bool surely_empty(const Array *array) {
    EACH(extent, array->shape) {
        if (size_is(*extent, 0)) return true;
    }
    return false;
}

Array *repeated_number(Trace *trace, ow_type type, SizeList shape, double value) {
    return broadcast_to(trace, array_of_reals(trace, type, SCALAR, ONE(RealList, &value)), shape);
}

Array *split_axis(Trace *trace, Array *array, int axis, const Size *count, const char *what) {
    const Size *extent = array->shape.items[axis];
    const Size *part = size_div_by_nonzero(trace->ir, extent, count);
    if (surely_less(trace, count, fixed_size(trace, 1)) ||
        surely_differ(trace, size_mul(trace->ir, count, part), extent))
        refuse(trace, OW_ERR_SHAPE, "axis %d of %s does not divide into %s %s", axis,
               spell_array(trace, array), spell_size(trace, count), what);
    return reshaped(trace, array, spliced(trace, array->shape, axis, 1, SHAPE(count, part)));
}

Array *reversed_axis(Trace *trace, Array *array, int axis) {
    const Size *extent = array->shape.items[axis];
    return sliced(trace, array, axis, size_offset(trace->ir, extent, -1), extent, -1);
}

uint32_t axes_from(int first, int rank) {
    return (uint32_t)((((uint64_t)1 << rank) - 1) >> first << first);
}

uint32_t axes_or_all(Trace *trace, IntegerList axes, int rank) {
    return axes.count ? axis_set(trace, axes, rank) : axes_from(0, rank);
}

SizeList reduced_shape(Trace *trace, SizeList shape, uint32_t axes, bool keeps_rank) {
    SizeList result = {0};
    for (int d = 0; d < shape.count; d++)
        if (!(axes >> d & 1))
            PUSH(trace->context, result, shape.items[d]);
        else if (keeps_rank)
            PUSH(trace->context, result, fixed_size(trace, 1));
    return result;
}

Array *axes_last(Trace *trace, Array *array, uint32_t axes) {
    int rank = rank_of(array);
    if (!axes)
        return reshaped(trace, array,
                        spliced(trace, array->shape, rank, 0, SHAPE(fixed_size(trace, 1))));
    IntegerList order = {0};
    for (uint32_t is_chosen = 0; is_chosen <= 1; is_chosen++)
        for (int d = 0; d < rank; d++)
            if ((axes >> d & 1) == is_chosen) PUSH(trace->context, order, d);
    return transposed(trace, array, order);
}

Array *kept_count(Trace *trace, const Array *array, uint32_t axes) {
    return integer_argument(trace, rank_of(array) - __builtin_popcount(axes));
}
