/* Operators that read where a tensor of indices says. */
#include "onnx/rules/movement.h"

#include "base/scalar.h"

#include <inttypes.h>

Array *part_under(Trace *trace, Array *x, const Array *indices, int axis) {
    require_rank(trace, indices, rank_of(x), rank_of(x), "indices");
    Array *part = x;
    for (int d = 0; d < rank_of(x); d++) {
        if (d == axis) continue;
        if (surely_less(trace, x->shape.items[d], indices->shape.items[d]))
            refuse(trace, OW_ERR_SHAPE, "along axis %d, the indices %s are longer than the data %s",
                   d, spell_array(trace, indices), spell_array(trace, x));
        part = sliced(trace, part, d, fixed_size(trace, 0), indices->shape.items[d], 1);
    }
    return part;
}

int tuple_length(Trace *trace, const Array *indices, int most) {
    require_rank(trace, indices, 1, OW_MAX_RANK, "indices");
    int64_t length = fixed_value(trace, extent_of(trace, indices, -1));
    if (length > most)
        refuse(trace, OW_ERR_SHAPE, "the tuples of %s are too long for %d axes",
               spell_array(trace, indices), most);
    return (int)length;
}

Array *flat_positions(Trace *trace, Array *indices, SizeList extents) {
    return COMPUTE(trace, OW_I64, list_slice(indices->shape, 0, rank_of(indices) - 1),
                   "flat_positions", indices, size_numbers(trace, extents),
                   row_major_steps(trace, extents));
}

/* Where one index leads, if it is a size and is in range; else NULL. */
static const Size *known_position(Trace *trace, const Array *indices, const Size *extent) {
    if (!trace->welding || !indices->elements || count_of(indices) != 1) return NULL;
    const Size *zero = fixed_size(trace, 0), *position = indices->elements[0];
    if (surely_less(trace, position, zero)) position = size_add(trace->ir, position, extent);
    return surely_at_most(trace, zero, position) && surely_less(trace, position, extent) ? position
                                                                                         : NULL;
}

static Array *gather(Trace *trace) {
    Array *x = required_input(trace, 0), *indices = input_holding(trace, 1, HOLDS_INTEGERS);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", 0), rank_of(x));
    SizeList shape = spliced(trace, x->shape, axis, 1, indices->shape);
    const Size *position = known_position(trace, indices, x->shape.items[axis]);
    if (position)
        return reshaped(trace, sliced(trace, x, axis, position, fixed_size(trace, 1), 1), shape);
    return COMPUTE(trace, x->type, shape, "gather_slices", x, indices,
                   integer_argument(trace, axis));
}

static Array *gather_elements(Trace *trace) {
    Array *x = required_input(trace, 0), *indices = input_holding(trace, 1, HOLDS_INTEGERS);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", 0), rank_of(x));
    return COMPUTE(trace, x->type, indices->shape, "gather_elements",
                   part_under(trace, x, indices, axis), indices, integer_argument(trace, axis));
}

static Array *gather_nd(Trace *trace) {
    Array *x = required_input(trace, 0), *indices = input_holding(trace, 1, HOLDS_INTEGERS);
    int64_t given = integer_attribute(trace, "batch_dims", 0);
    if (given < 0 || given >= rank_of(x) || given >= rank_of(indices))
        refuse(trace, OW_ERR_SHAPE,
               "batch_dims is %" PRId64 ", but must be from 0 and below the ranks of %s and %s",
               given, spell_array(trace, x), spell_array(trace, indices));
    int axis = (int)given, length = tuple_length(trace, indices, rank_of(x) - axis);
    SizeList batch = agreed_shape(trace, list_slice(x->shape, 0, axis),
                                  list_slice(indices->shape, 0, axis), "the batch extents");
    SizeList tuples =
        spliced(trace, list_slice(indices->shape, 0, rank_of(indices) - 1), 0, axis, batch);
    Array *positions = flat_positions(trace, indices, list_slice(x->shape, axis, length));
    Array *rows = reshaped(
        trace, x,
        spliced(trace, x->shape, axis, length, SHAPE(product_of(trace, x->shape, axis, length))));
    return COMPUTE(trace, x->type, spliced(trace, x->shape, 0, axis + length, tuples),
                   "gather_batches", rows, positions, integer_argument(trace, axis));
}

static const Size *depth_in(Trace *trace, Array *depth) {
    if (!type_is_float(depth->type)) return size_in(trace, as_scalar(trace, depth, "depth"));
    if (!depth->stored && !is_running(trace)) return unknown_extent(trace);
    if (!depth->stored)
        return size_in(trace, measured(trace, "depth",
                                       cast_to(trace, as_scalar(trace, depth, "depth"), OW_I64)));
    Bits bits = scalar_from_double(OW_F64, real_in(trace, depth));
    return fixed_size(trace, (int64_t)scalar_cast(OW_F64, OW_I64, bits));
}

/* Only opset 11 says that a negative index wraps, but runtimes do so in the earlier ones too. */
static Array *one_hot(Trace *trace) {
    Array *indices = required_input(trace, 0), *values = required_input(trace, 2);
    const Size *zero = fixed_size(trace, 0), *one = fixed_size(trace, 1);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", -1), rank_of(indices) + 1);
    if (rank_of(values) != 1 || surely_differ(trace, values->shape.items[0], fixed_size(trace, 2)))
        refuse(trace, OW_ERR_SHAPE, "values must be a list of two elements, but is %s",
               spell_array(trace, values));
    const Size *depth =
        require_nonnegative(trace, depth_in(trace, required_input(trace, 1)), "depth");
    if (!type_is_integer(indices->type)) indices = cast_to(trace, indices, OW_I64);
    return COMPUTE(trace, values->type, spliced(trace, indices->shape, axis, 0, SHAPE(depth)),
                   "one_hot_wrapped", indices, size_number(trace, depth),
                   sliced(trace, values, 0, one, one, 1), sliced(trace, values, 0, zero, one, 1),
                   integer_argument(trace, axis));
}

const Rule index_rules[] = {{"Gather", 1, 2, 2, gather},
                            {"GatherElements", 11, 2, 2, gather_elements},
                            {"GatherND", 11, 2, 2, gather_nd},
                            {"OneHot", 9, 3, 3, one_hot},
                            {NULL}};
