/* Arithmetic on each element alone. */
#include "base/scalar.h"
#include "onnx/rules/operands.h"
#include "onnx/rules/rules.h"

static Array *unary(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    return COMPUTE(trace, x->type, x->shape, trace->formula, x);
}

static Array *binary_by(Trace *trace, const char *on_floats, const char *on_integers) {
    Array *a = input_holding(trace, 0, HOLDS_NUMBERS), *b = input_like(trace, 1, a);
    return combined(trace, a->type, type_is_float(a->type) ? on_floats : on_integers, a, b);
}

static Array *binary(Trace *trace) {
    return binary_by(trace, trace->formula, trace->formula);
}

static Array *divide(Trace *trace) {
    return binary_by(trace, "divide", "divide_toward_zero");
}

static Array *modulo(Trace *trace) {
    int64_t truncates = integer_attribute(trace, "fmod", 0);
    if (truncates != 0 && truncates != 1)
        refuse(trace, OW_ERR_MODEL, "the attribute 'fmod' must be 0 or 1");
    return truncates ? binary_by(trace, "float_remainder", "integer_remainder")
                     : binary_by(trace, "float_modulo", "integer_modulo");
}

static bool fits_f32(ow_type type) {
    return type == OW_F32 || type_size(type) <= 2;
}

static Array *power(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    Array *exponent = input_holding(trace, 1, HOLDS_NUMBERS);
    SizeList shape = broadcast_shapes(trace, x->shape, exponent->shape);
    if (type_is_integer(x->type) && type_is_integer(exponent->type))
        return COMPUTE(trace, x->type, shape, "integer_power", x, exponent,
                       integer_argument(trace, INT64_C(8) * type_size(exponent->type)));
    if (type_is_integer(x->type))
        return COMPUTE(trace, x->type, shape, "truncated_power", x, exponent);
    ow_type wide = fits_f32(x->type) && fits_f32(exponent->type) ? OW_F32 : OW_F64;
    return COMPUTE(trace, x->type, shape, "power_as", x, exponent, type_argument(trace, "W", wide));
}

/* All inputs, by the row's formula, in one array of that type. A lone input is itself. */
static Array *accumulated(Trace *trace, ow_type type) {
    Array *first = input_holding(trace, 0, HOLDS_NUMBERS);
    if (trace->inputs.count == 1) return first;
    SizeList shape = first->shape;
    for (int i = 1; i < trace->inputs.count; i++)
        shape = broadcast_shapes(trace, shape, input_like(trace, i, first)->shape);
    Array *total = COMPUTE(trace, type, shape, trace->formula, broadcast_to(trace, first, shape),
                           required_input(trace, 1));
    for (int i = 2; i < trace->inputs.count; i++)
        CALL(trace, trace->formula, total, required_input(trace, i), total);
    return total;
}

static Array *extreme(Trace *trace) {
    return accumulated(trace, required_input(trace, 0)->type);
}

static Array *wide_total(Trace *trace, ow_type type) {
    return accumulated(trace, type_is_half(type) ? OW_F32 : type);
}

static Array *sum(Trace *trace) {
    ow_type type = required_input(trace, 0)->type;
    return cast_to(trace, wide_total(trace, type), type);
}

static Array *mean(Trace *trace) {
    ow_type type = input_holding(trace, 0, HOLDS_FLOATS)->type;
    Array *total = wide_total(trace, type);
    if (trace->inputs.count == 1) return total;
    return COMPUTE(trace, type, total->shape, "share_of", total,
                   integer_argument(trace, trace->inputs.count));
}

/* The bounds were attributes before opset 11. One that is left out is the type's finite limit, but
 * f32's for such an attribute and for a half type, whose infinities thus pass. */
static Array *clip_bound(Trace *trace, const Array *x, int position, const char *name,
                         Bits (*limit)(ow_type)) {
    if (optional_input(trace, position)) {
        Array *bound = input_like(trace, position, x);
        if (surely_differ(trace, size_product(trace->ir, bound->shape), fixed_size(trace, 1)))
            refuse(trace, OW_ERR_SHAPE, "%s is %s, but must be a scalar", name,
                   spell_array(trace, bound));
        return bound;
    }
    ow_type type =
        type_is_half(x->type) || (x->type == OW_F64 && trace->opset < 11) ? OW_F32 : x->type;
    double value = has_attribute(trace, name) ? real_attribute(trace, name, 0)
                                              : scalar_to_double(type, limit(type));
    return array_of_reals(trace, x->type, SCALAR, ONE(RealList, &value));
}

static Array *clip(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    Array *low = clip_bound(trace, x, 1, "min", scalar_lowest);
    Array *high = clip_bound(trace, x, 2, "max", scalar_highest);
    return COMPUTE(trace, x->type, x->shape, "clip_between", x, low, high);
}

const Rule elementwise_rules[] = {{"Add", 7, 2, 2, binary, "add"},
                                  {"Sub", 7, 2, 2, binary, "subtract"},
                                  {"Mul", 7, 2, 2, binary, "multiply"},
                                  {"Div", 7, 2, 2, divide},
                                  {"Mod", 10, 2, 2, modulo},
                                  {"Pow", 7, 2, 2, power},
                                  {"Neg", 1, 1, 1, unary, "negate"},
                                  {"Abs", 1, 1, 1, unary, "abs_of"},
                                  {"Sign", 9, 1, 1, unary, "sign_of"},
                                  {"Relu", 1, 1, 1, unary, "relu"},
                                  {"Clip", 1, 1, 3, clip},
                                  {"Max", 1, 1, ANY_NUMBER, extreme, "larger_of"},
                                  {"Min", 1, 1, ANY_NUMBER, extreme, "smaller_of"},
                                  {"Sum", 1, 1, ANY_NUMBER, sum, "add_as"},
                                  {"Mean", 1, 1, ANY_NUMBER, mean, "add_as"},
                                  {NULL}};
