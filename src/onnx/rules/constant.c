/* Operators that make a tensor from attributes and sizes. */
#include "onnx/rules/movement.h"

#include <math.h>

static Array *constant_node(Trace *trace) {
    if (has_attribute(trace, "value")) return tensor_attribute(trace, "value");
    if (has_attribute(trace, "sparse_value")) return tensor_attribute(trace, "sparse_value");
    if (has_attribute(trace, "value_int")) {
        const Size *value = fixed_size(trace, integer_attribute(trace, "value_int", 0));
        return array_of_sizes(trace, OW_I64, SCALAR, SHAPE(value));
    }
    if (has_attribute(trace, "value_ints"))
        return size_numbers(trace, fixed_sizes(trace, integers_attribute(trace, "value_ints")));
    if (has_attribute(trace, "value_float")) {
        double value = real_attribute(trace, "value_float", 0);
        return array_of_reals(trace, OW_F32, SCALAR, ONE(RealList, &value));
    }
    if (!has_attribute(trace, "value_floats"))
        refuse(trace, OW_ERR_UNSUPPORTED, "it has no value that is made of numbers");
    RealList values = reals_attribute(trace, "value_floats");
    return array_of_reals(trace, OW_F32, SHAPE(fixed_size(trace, values.count)), values);
}

/* A view of one element, so that a fill is never stored. */
static Array *constant_of_shape(Trace *trace) {
    Array *value = tensor_attribute(trace, "value");
    if (!value) value = zero_of(trace, OW_F32);
    if (!size_is(size_product(trace->ir, value->shape), 1))
        refuse(trace, OW_ERR_SHAPE, "value must have one element, but is %s",
               spell_array(trace, value));
    require_rank(trace, required_input(trace, 0), 1, 1, "the shape");
    return broadcast_to(trace, reshaped(trace, value, SCALAR),
                        sizes_in(trace, required_input(trace, 0)));
}

static Array *eye_like(Trace *trace) {
    Array *x = required_input(trace, 0);
    require_rank(trace, x, 2, 2, "the input");
    return COMPUTE(trace, type_attribute(trace, "dtype", x->type), x->shape, "diagonal_ones",
                   size_number(trace, x->shape.items[0]), size_number(trace, x->shape.items[1]),
                   integer_argument(trace, integer_attribute(trace, "k", 0)));
}

/* The distance between two numbers may be beyond i64. */
static const Size *fixed_range_length(Trace *trace, int64_t low, int64_t high, uint64_t stride) {
    uint64_t length = high > low ? ((uint64_t)high - (uint64_t)low - 1) / stride + 1 : 0;
    if (length >= BEYOND_EXTENTS) refuse(trace, OW_ERR_SHAPE, "the range is too long");
    return fixed_size(trace, (int64_t)length);
}

/* Sums with such a number may overflow. */
static bool is_huge(const Size *size) {
    return size_is_constant(size) && (size->hint > BEYOND_EXTENTS || size->hint < -BEYOND_EXTENTS);
}

static const Size *integer_range_length(Trace *trace) {
    Ir *ir = trace->ir;
    const Size *start = size_in(trace, required_input(trace, 0)),
               *limit = size_in(trace, required_input(trace, 1));
    const Size *delta = size_in(trace, required_input(trace, 2)), *zero = fixed_size(trace, 0);
    bool rises = surely_less(trace, zero, delta);
    if (!rises && !surely_less(trace, delta, zero) && fixed_value(trace, delta) == 0)
        refuse(trace, OW_ERR_SHAPE, "delta must not be 0");
    const Size *low = rises ? start : limit, *high = rises ? limit : start;
    bool is_fixed = size_is_constant(low) && size_is_constant(high) && size_is_constant(delta);
    if (is_fixed || is_huge(low) || is_huge(high) || is_huge(delta)) {
        uint64_t stride = (uint64_t)fixed_value(trace, delta);
        return fixed_range_length(trace, fixed_value(trace, low), fixed_value(trace, high),
                                  rises ? stride : 0 - stride);
    }
    return size_ceil_div(ir, greater_size(trace, size_sub(ir, high, low), zero),
                         size_scale(ir, delta, rises ? 1 : -1));
}

/* By a kernel, so that one plan serves all bounds. NULL if they are constants, or the kernel
 * would lack f64. */
static const Size *measured_range_length(Trace *trace) {
    ArrayList bounds = {0};
    bool are_constant = true;
    EACH(bound, trace->inputs) are_constant &= (*bound)->stored != NULL;
    const Gpu *gpu = trace->welding ? trace->welding->gpu : NULL;
    if (!trace->welding || (gpu && !gpu->has_f64) || are_constant) return NULL;
    EACH(bound, trace->inputs) PUSH(trace->context, bounds, as_scalar(trace, *bound, "a bound"));
    Array *length = new_array(trace, OW_U64, SCALAR), *valid = new_array(trace, OW_BOOL, SCALAR);
    PUSH(trace->context, bounds, length);
    PUSH(trace->context, bounds, valid);
    call_with(trace, "range_length", bounds);
    length = measured_with_next(trace, "length", length);
    if (size_is(size_in(trace, measured(trace, "valid", valid)), 0))
        refuse(trace, OW_ERR_SHAPE, "the range is too long, or has no length; delta must not be 0");
    return size_in(trace, length);
}

static const Size *real_range_length(Trace *trace) {
    const Size *found = measured_range_length(trace);
    if (found) return found;
    double start = real_in(trace, required_input(trace, 0)),
           limit = real_in(trace, required_input(trace, 1));
    double delta = real_in(trace, required_input(trace, 2));
    if (delta == 0) refuse(trace, OW_ERR_SHAPE, "delta must not be 0");
    double length = ceil((limit - start) / delta);
    if (!(length < (double)BEYOND_EXTENTS))
        refuse(trace, OW_ERR_SHAPE, "the range from %g to %g by %g is too long, or has no length",
               start, limit, delta);
    return fixed_size(trace, length > 0 ? (int64_t)length : 0);
}

/* The type in which the elements are computed. */
static ow_type range_type(Trace *trace, ow_type type) {
    if (type == OW_BOOL) refuse(trace, OW_ERR_TYPE, "there is no range of bool");
    if (!type_is_half(type)) return type_is_float(type) ? type : OW_I64;
    ow_type stash = type_attribute(trace, "stash_type", OW_F32);
    if (stash != OW_F32 && stash != OW_F64)
        refuse(trace, OW_ERR_TYPE, "stash_type must be f32 or f64, but is %s", ow_type_name(stash));
    return stash;
}

static Array *range(Trace *trace) {
    Array *start = required_input(trace, 0), *delta = required_input(trace, 2);
    require_same_type(trace, start, required_input(trace, 1));
    require_same_type(trace, start, delta);
    Array *wide = type_argument(trace, "W", range_type(trace, start->type));
    promise_rank(trace, start->type, 1);
    const Size *length =
        type_is_float(start->type) ? real_range_length(trace) : integer_range_length(trace);
    return COMPUTE(trace, start->type, SHAPE(length), "progression", start, delta,
                   size_number(trace, length), wide);
}

const Rule constant_rules[] = {{"Constant", 1, 0, 0, constant_node},
                               {"ConstantOfShape", 9, 1, 1, constant_of_shape},
                               {"EyeLike", 9, 1, 1, eye_like},
                               {"Range", 11, 3, 3, range},
                               {NULL}};
