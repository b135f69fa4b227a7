/* Operators that read a shape, or give the same elements another one. */
#include "onnx/rules/rules.h"

static Array *identity(Trace *trace) {
    return required_input(trace, 0);
}

static int clamped_axis(int64_t axis, int rank) {
    if (axis < 0) axis += rank;
    return axis < 0 ? 0 : axis > rank ? rank : (int)axis;
}

static Array *shape(Trace *trace) {
    SizeList extents = required_input(trace, 0)->shape;
    int start = clamped_axis(integer_attribute(trace, "start", 0), extents.count);
    int end = clamped_axis(integer_attribute(trace, "end", extents.count), extents.count);
    return size_numbers(trace, list_slice(extents, start, end > start ? end - start : 0));
}

static Array *size(Trace *trace) {
    const Size *count = size_product(trace->ir, required_input(trace, 0)->shape);
    return array_of_sizes(trace, OW_I64, SCALAR, SHAPE(count));
}

/* What -1 stands for. Equal extents cancel first, as a sum cannot be divided out of a product. */
static const Size *remaining_extent(Trace *trace, Array *x, SizeList others) {
    SizeList rest = x->shape;
    const Size *divisor = fixed_size(trace, 1);
    EACH(extent, others) {
        if (size_is(*extent, 0))
            refuse(trace, OW_ERR_SHAPE, "-1 has no one meaning beside an extent of 0");
        int position = list_position(rest, *extent);
        if (position >= 0)
            rest = spliced(trace, rest, position, 1, SCALAR);
        else
            divisor = size_mul(trace->ir, divisor, *extent);
    }
    return size_div_by_nonzero(trace->ir, size_product(trace->ir, rest), divisor);
}

/* When inferring, a free extent in the target may be 0, and then copies the input's. That changes
 * nothing if the input's is a multiple of it, and so is 0 too. */
static bool stands_for_itself(Trace *trace, const Size *extent, const Array *x, int d) {
    if (d >= rank_of(x) || surely_less(trace, fixed_size(trace, 0), extent)) return true;
    const Size *own = x->shape.items[d];
    return own == extent ||
           own == size_mul(trace->ir, size_div_by_nonzero(trace->ir, own, extent), extent);
}

/* What a 0 in the target stands for. A computed shape mostly has one because a feed is empty. */
static const Size *copied_extent(Trace *trace, Array *x, SizeList given, int d) {
    if (d >= rank_of(x))
        refuse(trace, OW_ERR_SHAPE,
               "cannot reshape %s to %s: without allowzero, a 0 copies the extent in its place",
               spell_array(trace, x), spell_shape(trace, given));
    return x->shape.items[d];
}

static Array *reshape(Trace *trace) {
    Array *x = required_input(trace, 0);
    require_rank(trace, required_input(trace, 1), 1, 1, "the shape");
    SizeList given = sizes_in(trace, required_input(trace, 1)),
             target = spliced(trace, given, 0, 0, SCALAR);
    bool copies_zeros = !integer_attribute(trace, "allowzero", 0);
    int open = -1;
    for (int d = 0; d < target.count; d++) {
        const Size **extent = &target.items[d];
        if (trace->welding && !guard_at_least(trace->ir, *extent, 1))
            *extent = given.items[d] = fixed_size(trace, fixed_value(trace, *extent));
        if (size_is(*extent, 0) && copies_zeros)
            *extent = copied_extent(trace, x, given, d);
        else if (size_is(*extent, -1) && open < 0)
            open = d;
        else if (surely_less(trace, *extent, fixed_size(trace, 0)))
            refuse(trace, OW_ERR_SHAPE, "cannot reshape to %s", spell_shape(trace, given));
        else if (!surely_at_most(trace, fixed_size(trace, 0), *extent) ||
                 (copies_zeros && !stands_for_itself(trace, *extent, x, d)))
            *extent = unknown_extent(trace);
    }
    if (open >= 0)
        target.items[open] = remaining_extent(trace, x, spliced(trace, target, open, 1, SCALAR));
    return reshaped(trace, x, target);
}

static Array *flatten(Trace *trace) {
    Array *x = required_input(trace, 0);
    int rank = rank_of(x);
    int64_t given = integer_attribute(trace, "axis", 1);
    int axis = given == rank ? rank : normal_axis(trace, given, rank);
    return reshaped(trace, x,
                    SHAPE(size_product(trace->ir, list_slice(x->shape, 0, axis)),
                          size_product(trace->ir, list_slice(x->shape, axis, rank - axis))));
}

static Array *squeeze(Trace *trace) {
    Array *x = required_input(trace, 0);
    const Size *one = fixed_size(trace, 1);
    IntegerList given = integers_from(trace, 1, "axes");
    uint32_t axes = axis_set(trace, given, rank_of(x));
    SizeList kept = {0};
    for (int d = 0; d < rank_of(x); d++) {
        const Size *extent = x->shape.items[d];
        if (axes >> d & 1)
            agreed_size(trace, extent, one, "the extents before and after squeezing");
        else if (given.count || surely_differ(trace, extent, one) ||
                 fixed_value(trace, extent) != 1)
            PUSH(trace->context, kept, extent);
    }
    return reshaped(trace, x, kept);
}

static Array *unsqueeze(Trace *trace) {
    Array *x = required_input(trace, 0);
    IntegerList given = integers_from(trace, 1, "axes");
    int rank = rank_of(x) + given.count;
    uint32_t axes = axis_set(trace, given, rank);
    SizeList extents = {0};
    for (int d = 0, next = 0; d < rank; d++)
        PUSH(trace->context, extents,
             axes >> d & 1 ? fixed_size(trace, 1) : x->shape.items[next++]);
    return reshaped(trace, x, extents);
}

static Array *transpose(Trace *trace) {
    Array *x = required_input(trace, 0);
    IntegerList order = integers_attribute(trace, "perm");
    if (!order.count)
        for (int d = rank_of(x) - 1; d >= 0; d--) PUSH(trace->context, order, d);
    return transposed(trace, x, order);
}

static Array *expand(Trace *trace) {
    Array *x = required_input(trace, 0);
    require_rank(trace, required_input(trace, 1), 1, 1, "the shape");
    SizeList target = sizes_in(trace, required_input(trace, 1));
    return broadcast_to(trace, x, broadcast_shapes(trace, x->shape, target));
}

const Rule reshape_rules[] = {{"Identity", 1, 1, 1, identity},   {"Shape", 1, 1, 1, shape},
                              {"Size", 1, 1, 1, size},           {"Reshape", 5, 2, 2, reshape},
                              {"Flatten", 1, 1, 1, flatten},     {"Squeeze", 1, 1, 2, squeeze},
                              {"Unsqueeze", 1, 1, 2, unsqueeze}, {"Transpose", 1, 1, 1, transpose},
                              {"Expand", 8, 2, 2, expand},       {NULL}};
