/* What ONNX Runtime's optimisers make of several float nodes. opweld fuses by itself, so each rule
 * only spells those nodes out again. The fused normalisations are in norm.c. */
#include "onnx/rules/axes.h"

#include <math.h>

/* ---- Activations ---- */

/* Input 0, plus input 1 along its last axis, if there is one. */
static Array *biased_input(Trace *trace) {
    return plus_row(trace, input_holding(trace, 0, HOLDS_FLOATS), 1);
}

static Array *biased_function(Trace *trace) {
    Array *x = biased_input(trace);
    return COMPUTE(trace, x->type, x->shape, trace->formula, x);
}

static Array *quick_gelu(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    return COMPUTE(trace, x->type, x->shape, "swish", x,
                   real_argument(trace, real_attribute(trace, "alpha", 1.702)));
}

/* The second half of each row is the gate. */
static Array *bias_split_gelu(Trace *trace) {
    Array *x = biased_input(trace);
    int last = normal_axis(trace, -1, rank_of(x));
    const Size *half =
        extent_of(trace, split_axis(trace, x, last, fixed_size(trace, 2), "halves"), -1);
    Array *values = sliced(trace, x, last, fixed_size(trace, 0), half, 1);
    return COMPUTE(trace, x->type, values->shape, "geglu", sliced(trace, x, last, half, half, 1),
                   values);
}

static Array *plus_residual(Trace *trace, Array *x, int position) {
    if (!optional_input(trace, position)) return x;
    Array *residual = input_like(trace, position, x);
    agreed_shape(trace, x->shape, residual->shape, "the shapes of the result and the residual");
    return combined(trace, x->type, "add", x, residual);
}

static Array *bias_add(Trace *trace) {
    required_input(trace, 2);
    return plus_residual(trace, biased_input(trace), 2);
}

static const struct {
    const char *name, *formula;
    struct {
        const char *attribute;
        double fallback;
    } settings[2];
} activations[] = {
    {"Relu", "relu"},
    {"Sigmoid", "logistic"},
    {"Tanh", "tanh_of"},
    {"Silu", "silu"},
    {"Softplus", "softplus"},
    {"Softsign", "softsign"},
    {"Elu", "elu", {{"activation_alpha", 1}}},
    {"LeakyRelu", "leaky_relu", {{"activation_alpha", 0.01}}},
    {"ThresholdedRelu", "thresholded_relu", {{"activation_alpha", 1}}},
    {"HardSigmoid", "hard_sigmoid", {{"activation_alpha", 0.2}, {"activation_beta", 0.5}}},
    {"Selu", "selu", {{"activation_alpha", 1.67326319}, {"activation_gamma", 1.05070102}}},
    {"Clip", "clip_between", {{"activation_alpha", -INFINITY}, {"activation_beta", INFINITY}}}};

/* By the attribute 'activation'. FusedConv lists its settings, and FusedGemm names each. */
static Array *activated(Trace *trace, Array *x, bool lists_settings) {
    if (!has_attribute(trace, "activation")) return x;
    Text names = text_new(trace->context);
    for (int i = 0; i < COUNT_OF(activations); i++)
        text_add(&names, "%s%s", i ? " " : "", activations[i].name);
    int kind = choice_attribute(trace, "activation", names.bytes);
    RealList listed = reals_attribute(trace, "activation_params");
    int count =
        !!activations[kind].settings[0].attribute + !!activations[kind].settings[1].attribute;
    if (lists_settings && count && listed.count != count)
        refuse(trace, OW_ERR_MODEL, "activation_params has %d numbers, but %s takes %d",
               listed.count, activations[kind].name, count);
    ArrayList arguments = {0};
    PUSH(trace->context, arguments, x);
    for (int i = 0; i < count; i++) {
        double value = lists_settings
                           ? listed.items[i]
                           : real_attribute(trace, activations[kind].settings[i].attribute,
                                            activations[kind].settings[i].fallback);
        PUSH(trace->context, arguments, real_argument(trace, value));
    }
    return compute_with(trace, x->type, x->shape, activations[kind].formula, arguments);
}

/* ---- Products ---- */

/* `batch` moves the first axis behind the other batch axes, before `last` swaps the last two. */
static Array *matrix_input(Trace *trace, int position, const char *batch, const char *last) {
    Array *x = input_holding(trace, position, HOLDS_FLOATS);
    int rank = rank_of(x);
    if (integer_attribute(trace, batch, 0)) {
        require_rank(trace, x, 3, OW_MAX_RANK, format_text(trace->context, "with %s, it", batch));
        x = moved_axis(trace, x, 0, rank - 2);
    }
    return integer_attribute(trace, last, 0) && rank > 1 ? moved_axis(trace, x, rank - 1, rank - 2)
                                                         : x;
}

static Array *fused_matmul(Trace *trace) {
    Array *a = matrix_input(trace, 0, "transBatchA", "transA");
    Array *b = matrix_input(trace, 1, "transBatchB", "transB");
    Array *y = apply_as(trace, "", "MatMul", 13, ARRAYS(a, b));
    double alpha = real_attribute(trace, "alpha", 1);
    if (alpha == 1) return y;
    return COMPUTE(trace, y->type, y->shape, "multiply", y, real_argument(trace, alpha));
}

static Array *fused_gemm(Trace *trace) {
    input_holding(trace, 0, HOLDS_FLOATS);
    return activated(trace, apply_as(trace, "", "Gemm", 13, trace->inputs), false);
}

static Array *fused_conv(Trace *trace) {
    Array *y = apply_as(trace, "", "Conv", 11, trace->inputs);
    return activated(trace, plus_residual(trace, y, 3), true);
}

/* Without its further layouts, it is the operator that ONNX has since taken over. */
static Array *causal_conv(Trace *trace) {
    static const struct {
        const char *name;
        int64_t plain;
    } layouts[] = {{"ndim", 1},           {"channels_last", 0},       {"state_channels_last", -1},
                   {"state_window", 0},   {"state_length", 0},        {"state_update_capacity", 0},
                   {"input_channels", 0}, {"input_channel_offset", 0}};
    for (int i = 0; i < COUNT_OF(layouts); i++)
        if (integer_attribute(trace, layouts[i].name, layouts[i].plain) != layouts[i].plain)
            refuse(trace, OW_ERR_UNSUPPORTED, "opweld supports the attribute '%s' only as %d",
                   layouts[i].name, (int)layouts[i].plain);
    return apply_as(trace, "", "CausalConvWithState", 27, trace->inputs);
}

const Rule microsoft_fused_rules[] = {{"Gelu", 1, 1, 1, biased_function, "gelu"},
                                      {"BiasGelu", 1, 2, 2, biased_function, "gelu"},
                                      {"FastGelu", 1, 1, 2, biased_function, "gelu_tanh"},
                                      {"QuickGelu", 1, 1, 1, quick_gelu},
                                      {"BiasSplitGelu", 1, 2, 2, bias_split_gelu},
                                      {"BiasAdd", 1, 3, 3, bias_add},
                                      {"FusedMatMul", 1, 2, 2, fused_matmul},
                                      {"TransposeMatMul", 1, 2, 2, fused_matmul},
                                      {"FusedGemm", 1, 2, 3, fused_gemm},
                                      {"FusedConv", 1, 2, 4, fused_conv},
                                      {"CausalConvWithState", 1, 2, 4, causal_conv},
                                      {NULL}};
