/* Maths functions and activations. */
#include "onnx/rules/operands.h"
#include "onnx/rules/rules.h"

static Array *float_input(Trace *trace) {
    return input_holding(trace, 0, HOLDS_FLOATS);
}

/* Erf and Shrink also take integers, and truncate what they come to as doubles. */
static Array *input_as_floats(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    return type_is_float(x->type) ? x : cast_to(trace, x, OW_F64);
}

static Array *setting(Trace *trace, const char *name, double fallback) {
    return real_argument(trace, real_attribute(trace, name, fallback));
}

static Array *function(Trace *trace) {
    Array *x = float_input(trace);
    return COMPUTE(trace, x->type, x->shape, trace->formula, x);
}

static Array *error_function(Trace *trace) {
    Array *x = input_as_floats(trace);
    return cast_to(trace, COMPUTE(trace, x->type, x->shape, "erf_of", x),
                   required_input(trace, 0)->type);
}

static Array *shrink(Trace *trace) {
    Array *x = input_as_floats(trace);
    Array *y = COMPUTE(trace, x->type, x->shape, "shrink", x, setting(trace, "lambd", 0.5),
                       setting(trace, "bias", 0));
    return cast_to(trace, y, required_input(trace, 0)->type);
}

static Array *with_alpha(Trace *trace) {
    Array *x = float_input(trace);
    return COMPUTE(trace, x->type, x->shape, trace->formula, x, setting(trace, "alpha", 1));
}

static Array *leaky_relu(Trace *trace) {
    Array *x = float_input(trace);
    return COMPUTE(trace, x->type, x->shape, "leaky_relu", x, setting(trace, "alpha", 0.01));
}

static Array *selu(Trace *trace) {
    Array *x = float_input(trace);
    return COMPUTE(trace, x->type, x->shape, "selu", x, setting(trace, "alpha", 1.6732631921768188),
                   setting(trace, "gamma", 1.0507010221481323));
}

static Array *hard_sigmoid(Trace *trace) {
    Array *x = float_input(trace);
    return COMPUTE(trace, x->type, x->shape, "hard_sigmoid", x, setting(trace, "alpha", 0.2),
                   setting(trace, "beta", 0.5));
}

static Array *prelu(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    Array *slope = broadcast_to(trace, input_like(trace, 1, x), x->shape);
    return COMPUTE(trace, x->type, x->shape, "prelu", x, slope);
}

static bool approximates(Trace *trace) {
    return choice_attribute(trace, "approximate", "none tanh");
}

static Array *gelu(Trace *trace) {
    Array *x = float_input(trace);
    return COMPUTE(trace, x->type, x->shape, approximates(trace) ? "gelu_tanh" : "gelu", x);
}

static SizeList gated_shape(Trace *trace, const Array *gate) {
    return agreed_shape(trace, gate->shape, input_like(trace, 1, gate)->shape,
                        "the shapes of the gate and the values");
}

static Array *geglu(Trace *trace) {
    Array *gate = float_input(trace);
    return COMPUTE(trace, gate->type, gated_shape(trace, gate),
                   approximates(trace) ? "geglu_tanh" : "geglu", gate, required_input(trace, 1));
}

static Array *swiglu(Trace *trace) {
    Array *gate = float_input(trace);
    return COMPUTE(trace, gate->type, gated_shape(trace, gate), "swiglu", gate,
                   required_input(trace, 1), setting(trace, "alpha", 1));
}

const Rule maths_rules[] = {{"Sqrt", 1, 1, 1, function, "sqrt_of"},
                            {"Reciprocal", 1, 1, 1, function, "reciprocal_of"},
                            {"Floor", 1, 1, 1, function, "floor_of"},
                            {"Ceil", 1, 1, 1, function, "ceil_of"},
                            {"Round", 11, 1, 1, function, "round_of"},
                            {"Exp", 1, 1, 1, function, "exp_of"},
                            {"Expm1", 29, 1, 1, function, "expm1_of"},
                            {"Log", 1, 1, 1, function, "log_of"},
                            {"Log1p", 29, 1, 1, function, "log1p_of"},
                            {"Sin", 7, 1, 1, function, "sin_of"},
                            {"Cos", 7, 1, 1, function, "cos_of"},
                            {"Tan", 7, 1, 1, function, "tan_of"},
                            {"Asin", 7, 1, 1, function, "asin_of"},
                            {"Acos", 7, 1, 1, function, "acos_of"},
                            {"Atan", 7, 1, 1, function, "atan_of"},
                            {"Sinh", 9, 1, 1, function, "sinh_of"},
                            {"Cosh", 9, 1, 1, function, "cosh_of"},
                            {"Tanh", 1, 1, 1, function, "tanh_of"},
                            {"Asinh", 9, 1, 1, function, "asinh_of"},
                            {"Acosh", 9, 1, 1, function, "acosh_of"},
                            {"Atanh", 9, 1, 1, function, "atanh_of"},
                            {"Erf", 9, 1, 1, error_function},
                            {"Sigmoid", 1, 1, 1, function, "logistic"},
                            {"Softplus", 1, 1, 1, function, "softplus"},
                            {"Softsign", 1, 1, 1, function, "softsign"},
                            {"Mish", 18, 1, 1, function, "mish"},
                            {"HardSwish", 14, 1, 1, function, "hard_swish"},
                            {"HardSigmoid", 1, 1, 1, hard_sigmoid},
                            {"Elu", 1, 1, 1, with_alpha, "elu"},
                            {"Celu", 12, 1, 1, with_alpha, "celu"},
                            {"Swish", 24, 1, 1, with_alpha, "swish"},
                            {"ThresholdedRelu", 1, 1, 1, with_alpha, "thresholded_relu"},
                            {"LeakyRelu", 1, 1, 1, leaky_relu},
                            {"PRelu", 7, 2, 2, prelu},
                            {"Selu", 6, 1, 1, selu},
                            {"Shrink", 9, 1, 1, shrink},
                            {"Gelu", 20, 1, 1, gelu},
                            {"GeGLU", 29, 2, 2, geglu},
                            {"SwiGLU", 28, 2, 2, swiglu},
                            {NULL}};
