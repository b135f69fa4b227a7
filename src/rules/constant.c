/* Operators that make a tensor from attributes and sizes. */
#include "rules/rules.h"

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
    if (!value) value = array_of_sizes(trace, OW_F32, SCALAR, SHAPE(fixed_size(trace, 0)));
    if (!size_is(size_product(trace->ir, value->shape), 1))
        refuse(trace, OW_ERR_SHAPE, "value must have one element, but is %s",
               spell_array(trace, value));
    require_rank(trace, input(trace, 0), 1, 1, "the shape");
    return broadcast_to(trace, reshaped(trace, value, SCALAR), sizes_in(trace, input(trace, 0)));
}

const Rule constant_rules[] = {
    {"Constant", 1, 0, 0, constant_node}, {"ConstantOfShape", 9, 1, 1, constant_of_shape}, {NULL}};
