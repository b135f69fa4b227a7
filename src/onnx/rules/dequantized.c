/* Runs quantise-dequantise graphs in integers.
 *
 * Such a graph spells each quantised operator as a float one between DequantizeLinear and
 * QuantizeLinear. While welding, a dequantised array remembers its codes, scale and zero point, and
 * the operators here take those in its place. Their results remember theirs in turn:
 *
 *     Quantize(MaxPool(Dequantize(x)))              is   MaxPool(x), if the scales are equal
 *     Quantize(Conv(Dequantize(x), Dequantize(w)))  is   round(ConvInteger(x, w) * multiplier)
 *
 * The floats are then dead. Any other operator reads them, and fusion inlines their formula. */
#include "onnx/rules/axes.h"
#include "onnx/rules/movement.h"
#include "onnx/rules/quantize.h"
#include "onnx/rules/window.h"

/* ---- Moving codes ---- */

/* The codes of an input that was dequantised, or NULL. */
static const Quantized *codes_of(Trace *trace, int position) {
    const Array *array = optional_input(trace, position);
    const Quantized *x = array ? array->quantized : NULL;
    return x && type_is_integer(x->codes->type) && type_size(x->codes->type) <= 2 ? x : NULL;
}

/* A view of a scale or a zero point that is 1 long wherever it does not change. */
static Array *compacted(Trace *trace, Array *parameter) {
    Formula formula = formula_of(trace, parameter);
    for (int d = 0; d < formula.indices.count; d++)
        if (!expr_uses(formula.element, formula.indices.items[d]))
            parameter = sliced(trace, parameter, d, fixed_size(trace, 0), fixed_size(trace, 1), 1);
    return count_of(parameter) == 1 ? reshaped(trace, parameter, SCALAR) : parameter;
}

static bool is_per_tensor(const Quantized *x) {
    return rank_of(x->scale) == 0 && rank_of(x->zero) == 0;
}

/* The node's outputs, with another first input. */
static ArrayList applied_to(Trace *trace, const Rule *rule, Array *input) {
    Array *own = trace->inputs.items[0];
    trace->inputs.items[0] = input;
    set_output(trace, 0, rule->trace(trace));
    trace->inputs.items[0] = own;
    ArrayList outputs = {0};
    EACH(output, trace->outputs) PUSH(trace->context, outputs, *output);
    return outputs;
}

/* A view of the codes has the same view of their scale and zero point. */
static Array *view_codes(Trace *trace, const Rule *rule, Quantized x) {
    ArrayList codes = applied_to(trace, rule, x.codes), scales = {0}, zeros = {0};
    if (!is_per_tensor(&x)) {
        scales = applied_to(trace, rule, broadcast_to(trace, x.scale, x.codes->shape));
        zeros = applied_to(trace, rule, broadcast_to(trace, x.zero, x.codes->shape));
    }
    for (int i = 0; i < codes.count; i++) {
        if (!codes.items[i]) continue;
        Quantized y = {codes.items[i], scales.count ? compacted(trace, scales.items[i]) : x.scale,
                       zeros.count ? compacted(trace, zeros.items[i]) : x.zero};
        set_output(trace, i, dequantized(trace, y, required_input(trace, 0)->type));
    }
    return trace->outputs.items[0];
}

/* For an operator whose first output is made of elements of its first input. */
static Array *move_codes(Trace *trace, const Rule *rule, Quantized x) {
    if (!is_per_tensor(&x)) return NULL;
    applied_to(trace, rule, x.codes);
    x.codes = trace->outputs.items[0];
    return dequantized(trace, x, required_input(trace, 0)->type);
}

/* A window of padding alone would give minus infinity, which has no code. */
static Array *pool_codes(Trace *trace, const Rule *rule, Quantized x) {
    IntegerList taps = integers_attribute(trace, "kernel_shape");
    IntegerList pads = integers_attribute(trace, "pads");
    IntegerList dilations = integers_attribute(trace, "dilations");
    for (int i = 0; i < pads.count && taps.count; i++)
        if (pads.items[i] >= taps.items[i % taps.count]) return NULL;
    EACH(dilation, dilations)
        if (*dilation != 1) return NULL;
    return literal_value(trace, x.scale) > 0 ? move_codes(trace, rule, x) : NULL;
}

static Array *resize_codes(Trace *trace, const Rule *rule, Quantized x) {
    bool copies = same_text(text_attribute(trace, "mode", "nearest"), "nearest") &&
                  !same_text(text_attribute(trace, "coordinate_transformation_mode", ""),
                             "tf_crop_and_resize");
    return copies ? move_codes(trace, rule, x) : NULL;
}

/* A border of zeros is one of zero points. */
static Array *pad_codes(Trace *trace, const Rule *rule, Quantized x) {
    Array *value = optional_input(trace, 2);
    if (!is_per_tensor(&x) || real_attribute(trace, "value", 0) != 0 ||
        (value && literal_value(trace, value) != 0))
        return NULL;
    while (trace->inputs.count < 3) PUSH(trace->context, trace->inputs, NULL);
    trace->inputs.items[2] = x.zero;
    return move_codes(trace, rule, x);
}

/* ---- Products ---- */

/* So many products of 8-bit differences always fit i32. */
enum { MOST_TERMS = INT32_MAX / (255 * 255), FEWEST_CHANNELS = 4 };

/* Whether its codes can be summed along an axis, which counts from the end. */
static bool is_factor(const Quantized *x, int from_end) {
    if (!x || !is_byte(x->codes->type) || rank_of(x->codes) < from_end) return false;
    Array *parameters[] = {x->scale, x->zero};
    for (int i = 0; i < COUNT_OF(parameters); i++) {
        int axis = rank_of(parameters[i]) - from_end;
        if (axis >= 0 && !size_is(parameters[i]->shape.items[axis], 1)) return false;
    }
    return true;
}

/* A product, and the axis of each factor that it sums over. */
typedef struct Product {
    Quantized (*sums)(Trace *trace, Quantized a, Quantized b);
    Quantized a, b;
    int a_axis, b_axis;
    int64_t longest; /* of that axis, for the sums to fit */
} Product;

/* A sum that could overflow is made in parts. */
static Array *multiplied(Trace *trace, Product product, Array *bias, ow_type type) {
    const Size *extent = product.a.codes->shape.items[product.a_axis];
    if (!size_is_constant(extent) || extent->hint <= product.longest) {
        Quantized sums = product.sums(trace, product.a, product.b);
        sums.bias = bias;
        return dequantized(trace, sums, type);
    }
    agreed_size(trace, extent, product.b.codes->shape.items[product.b_axis], "the inner extents");
    for (int64_t start = 0, step = product.longest / 64 * 64; start < extent->hint; start += step) {
        const Size *first = fixed_size(trace, start);
        const Size *count =
            lesser_size(trace, fixed_size(trace, step), size_sub(trace->ir, extent, first));
        Product part = product;
        part.a.codes = sliced(trace, part.a.codes, part.a_axis, first, count, 1);
        part.b.codes = sliced(trace, part.b.codes, part.b_axis, first, count, 1);
        bias = multiplied(trace, part, bias, type);
    }
    return bias;
}

static bool are_matrix_factors(Trace *trace, const Quantized *a, const Quantized *b) {
    if (!is_factor(a, 1) || !is_factor(b, 2) ||
        required_input(trace, 0)->type != required_input(trace, 1)->type)
        return false;
    const Size *terms = extent_of(trace, a->codes, -1);
    return size_is_constant(terms) || surely_at_most(trace, terms, fixed_size(trace, MOST_TERMS));
}

static Product matrix_product(Quantized a, Quantized b) {
    return (Product){product_sums, a, b, rank_of(a.codes) - 1, rank_of(b.codes) - 2, MOST_TERMS};
}

static Array *multiply_codes(Trace *trace, const Rule *rule, Quantized a) {
    (void)rule;
    const Quantized *b = codes_of(trace, 1);
    if (!are_matrix_factors(trace, &a, b)) return NULL;
    return multiplied(trace, matrix_product(a, *b), NULL, required_input(trace, 0)->type);
}

static Array *swapped(Trace *trace, Array *matrix, SizeList shape) {
    return moved_axis(trace, broadcast_to(trace, matrix, shape), 1, 0);
}

static Quantized transposed_if(Trace *trace, Quantized x, const char *attribute) {
    if (!integer_attribute(trace, attribute, 0)) return x;
    SizeList shape = x.codes->shape;
    return (Quantized){swapped(trace, x.codes, shape),
                       compacted(trace, swapped(trace, x.scale, shape)),
                       compacted(trace, swapped(trace, x.zero, shape))};
}

static Array *times_attribute(Trace *trace, Array *array, const char *name) {
    double factor = real_attribute(trace, name, 1);
    if (factor == 1) return array;
    return combined(trace, array->type, "multiply", array,
                    repeated_number(trace, array->type, SCALAR, factor));
}

static Array *gemm_codes(Trace *trace, const Rule *rule, Quantized a) {
    (void)rule;
    const Quantized *given = codes_of(trace, 1);
    if (!given || rank_of(a.codes) != 2 || rank_of(given->codes) != 2) return NULL;
    Quantized b = transposed_if(trace, *given, "transB");
    a = transposed_if(trace, a, "transA");
    if (!are_matrix_factors(trace, &a, &b)) return NULL;
    Array *first = required_input(trace, 0), *bias = NULL;
    a.scale = times_attribute(trace, a.scale, "alpha");
    if (optional_input(trace, 2) && real_attribute(trace, "beta", 1) != 0) {
        bias = times_attribute(trace, input_like(trace, 2, first), "beta");
        broadcast_to(trace, bias, SHAPE(a.codes->shape.items[0], b.codes->shape.items[1]));
    }
    return multiplied(trace, matrix_product(a, b), bias, first->type);
}

static Array *convolve_codes(Trace *trace, const Rule *rule, Quantized x) {
    (void)rule;
    const Quantized *w = codes_of(trace, 1);
    Array *image = image_input(trace), *bias = NULL;
    if (!is_per_tensor(&x) || !is_factor(&x, 1) || !w || count_of(w->codes) <= 0) return NULL;
    int rank = rank_of(image);
    for (int from_end = 1; from_end < rank; from_end++)
        if (!is_factor(w, from_end)) return NULL;
    SizeList shape = input_like(trace, 1, image)->shape;
    /* Too few result channels for the lanes of a vector. In floats, the taps make up for that. */
    int64_t groups = positive_attribute(trace, "group", 1);
    if (shape.items[0]->hint / (size_is(shape.items[1], 1) ? 1 : groups) < FEWEST_CHANNELS)
        return NULL;
    int64_t taps = product_of(trace, shape, FIRST_SPATIAL, shape.count - FIRST_SPATIAL)->hint;
    Product product = {convolution_sums, x, *w, 1, 1, MOST_TERMS / taps};
    if (shape.items[1]->hint <= product.longest)
        product.longest = INT64_MAX;
    else if (product.longest < 64 || x.codes->shape.items[1] != shape.items[1])
        return NULL; /* groups are not cut into parts */
    if (optional_input(trace, 2)) bias = channel_bias(trace, input_like(trace, 2, image), w->codes);
    return multiplied(trace, product, bias, image->type);
}

/* ---- Choosing ---- */

typedef struct CodeRule {
    const char *ops; /* each with a space before and after it */
    /* Gives output 0 from the codes of input 0, or NULL to leave the node to its own rule. */
    Array *(*trace)(Trace *trace, const Rule *rule, Quantized x);
} CodeRule;

static const CodeRule code_rules[] = {
    {" Expand Flatten Reshape Slice Split Squeeze Transpose Unsqueeze ", view_codes},
    {" DepthToSpace Gather GatherElements GatherND SpaceToDepth Tile ", move_codes},
    {" MaxPool ", pool_codes},
    {" Resize Upsample ", resize_codes},
    {" Pad ", pad_codes},
    {" MatMul ", multiply_codes},
    {" Gemm ", gemm_codes},
    {" Conv ", convolve_codes}};

/* A join remembers its parts, so that each is quantised alone. */
static Array *join_of_parts(Trace *trace, Array *whole) {
    Join join = {.axis = normal_axis(trace, integer_attribute(trace, "axis", 1), rank_of(whole))};
    EACH(part, trace->inputs)
        if (!surely_empty(*part)) PUSH(trace->context, join.parts, *part);
    if (join.parts.count > 1) whole->join = duplicate(trace->context, &join, sizeof join);
    return whole;
}

Array *trace_with_codes(Trace *trace, const Rule *rule) {
    const Quantized *x = codes_of(trace, 0);
    if (!x || find_rule("", rule->op) != rule || !wants_output(trace, 0)) return rule->trace(trace);
    if (same_text(rule->op, "Concat")) return join_of_parts(trace, rule->trace(trace));
    Array *y = NULL;
    for (int i = 0; i < COUNT_OF(code_rules); i++)
        if (has_word(code_rules[i].ops, rule->op)) y = code_rules[i].trace(trace, rule, *x);
    return y ? y : rule->trace(trace);
}
