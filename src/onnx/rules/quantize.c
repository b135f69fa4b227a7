/* ONNX's quantised operators. */
#include "onnx/rules/quantize.h"

#include "base/layout.h"
#include "base/scalar.h"
#include "onnx/rules/axes.h"
#include "onnx/rules/cast.h"
#include "onnx/rules/movement.h"
#include "onnx/rules/product.h"
#include "onnx/rules/window.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* ---- Scales and zero points ---- */

static bool has_one_element(const Array *array) {
    return count_of(array) == 1;
}

static bool is_uniform_constant(const Array *array) {
    if (!array->stored || count_of(array) < 1) return false;
    const ow_tensor *tensor = &array->stored->tensor;
    for (int64_t i = 1, count = count_of(array); i < count; i++)
        if (memcmp(tensor_element(tensor, i), tensor->data, (size_t)type_size(tensor->type)) != 0)
            return false;
    return true;
}

/* Views follow the elements of a short constant as if they were sizes. These are to be loaded. */
static Array *as_loaded(Trace *trace, Array *array) {
    if (!trace->welding || !array->stored) return array;
    Array *result = bare_array(trace, array->type, array->shape);
    result->is_wide = array->is_wide;
    result->formula = formula_of(trace, array);
    return result;
}

/* A constant whose elements are all the same, as zero points often are, becomes a literal. */
static Array *as_parameter(Trace *trace, Array *array) {
    Array *result = as_loaded(trace, array);
    if (result != array && is_uniform_constant(array)) {
        ow_type type = stored_type(array);
        result->formula.element =
            expr_constant(trace->ir, type, scalar_load(type, array->stored->tensor.data));
    }
    return result;
}

double literal_value(Trace *trace, Array *array) {
    if (!trace->welding) return NAN;
    const Expr *element = formula_of(trace, array).element;
    return element->kind == EXPR_CONSTANT ? scalar_to_double(element->type, element->bits) : NAN;
}

/* A view of a scale or a zero point that broadcasts to `x`. */
static Array *spread(Trace *trace, Array *parameter, const Array *x, int64_t axis,
                     const char *what) {
    const Size *one = fixed_size(trace, 1);
    int rank = rank_of(x);
    parameter = decoded(trace, as_parameter(trace, parameter));
    if (has_one_element(parameter) || axis == NO_AXIS) return as_scalar(trace, parameter, what);
    SizeList shape = parameter->shape;
    if (shape.count == 1) {
        for (int d = normal_axis(trace, axis, rank) + 1; d < rank; d++)
            shape = list_join(trace->context, shape, SHAPE(one));
    }
    bool fits = rank_of(parameter) == 1 || rank_of(parameter) == rank;
    for (int d = 1; fits && d <= shape.count; d++) {
        const Size *extent = shape.items[shape.count - d];
        fits = !surely_differ(trace, extent, x->shape.items[rank - d]) ||
               !surely_differ(trace, extent, one);
    }
    if (!fits)
        refuse(trace, OW_ERR_SHAPE,
               "%s is %s, but must have one element, or one for each along axis %" PRId64 " of %s",
               what, spell_array(trace, parameter), axis, spell_array(trace, x));
    return reshaped(trace, parameter, shape);
}

/* The same for one that holds a value for each block along the axis. The last may be short. */
static Array *spread_blocks(Trace *trace, Array *parameter, const Array *x, int axis, int64_t block,
                            const char *what) {
    Ir *ir = trace->ir;
    const Size *extent = x->shape.items[axis], *length = fixed_size(trace, block);
    const Size *blocks = size_ceil_div(ir, extent, length);
    SizeList shape = agreed_shape(
        trace, parameter->shape, spliced(trace, x->shape, axis, 1, SHAPE(blocks)),
        format_text(trace->context, "the shapes of %s and of the blocks of %" PRId64, what, block));
    parameter = decoded(trace, as_parameter(trace, parameter));
    if (size_is(shape.items[axis], 1)) return parameter;
    parameter =
        reshaped(trace, parameter, spliced(trace, shape, axis + 1, 0, SHAPE(fixed_size(trace, 1))));
    parameter = broadcast_to(trace, parameter, spliced(trace, shape, axis + 1, 0, SHAPE(length)));
    const Size *whole = size_mul(ir, shape.items[axis], length);
    parameter = reshaped(trace, parameter, spliced(trace, shape, axis, 1, SHAPE(whole)));
    return sliced(trace, parameter, axis, fixed_size(trace, 0), extent, 1);
}

/* As decoded() would give it. */
static Array *no_zero_point(Trace *trace, ow_type type) {
    bool is_float = type_is_narrow(type) && !type_is_narrow_integer(type);
    return zero_of(trace, is_float ? OW_F32 : storage_type(type));
}

static void require_scale(Trace *trace, const Array *scale) {
    if (!type_is_float(scale->type) && scale->type != TYPE_F8E8M0)
        refuse(trace, OW_ERR_TYPE, "the scale is %s, but must hold floats",
               spell_array(trace, scale));
}

Quantized with_parameters(Trace *trace, Array *codes, Array *scale, Array *zero, int64_t axis) {
    if (!scale) scale = repeated_number(trace, OW_F32, SCALAR, 1);
    require_scale(trace, scale);
    if (zero) require_same_type(trace, codes, zero);
    if (!zero) zero = no_zero_point(trace, codes->type);
    return (Quantized){codes, spread(trace, scale, codes, axis, "the scale"),
                       spread(trace, zero, codes, axis, "the zero point")};
}

Quantized quantized_input(Trace *trace, int position, int64_t axis) {
    return with_parameters(trace, required_input(trace, position),
                           required_input(trace, position + 1), optional_input(trace, position + 2),
                           axis);
}

/* Inputs 1 and 2 of QuantizeLinear and DequantizeLinear. A missing zero point is a 0 of `type`. */
static Quantized linear_parameters(Trace *trace, Array *x, ow_type type) {
    Array *scale = required_input(trace, 1), *zero = optional_input(trace, 2);
    int64_t axis = integer_attribute(trace, "axis", 1);
    int64_t block = integer_attribute(trace, "block_size", 0);
    if (block < 0) refuse(trace, OW_ERR_MODEL, "the attribute 'block_size' must not be negative");
    if (zero && rank_of(scale) + rank_of(zero) == 1) /* one element, as a scalar and as a vector */
        agreed_size(trace, size_product(trace->ir, scale->shape),
                    size_product(trace->ir, zero->shape), "the counts of scales and zero points");
    else if (zero && !(has_one_element(scale) && has_one_element(zero)))
        agreed_shape(trace, scale->shape, zero->shape,
                     "the shapes of the scale and the zero point");
    if (!zero) zero = broadcast_to(trace, no_zero_point(trace, type), scale->shape);
    if (block && !(has_one_element(scale) && rank_of(scale) < rank_of(x))) {
        int along = normal_axis(trace, axis, rank_of(x));
        return (Quantized){x, spread_blocks(trace, scale, x, along, block, "the scale"),
                           spread_blocks(trace, zero, x, along, block, "the zero point")};
    }
    if (!has_one_element(scale)) require_rank(trace, scale, 0, 1, "without block_size, the scale");
    if (rank_of(x) == 1 && axis == 1) axis = 0;
    return (Quantized){x, spread(trace, scale, x, axis, "the scale"),
                       spread(trace, zero, x, axis, "the zero point")};
}

/* ---- Between floats and codes ---- */

Array *dequantized(Trace *trace, Quantized x, ow_type type) {
    x.codes = decoded(trace, as_loaded(trace, x.codes));
    SizeList shape = x.codes->shape;
    Array *y = x.bias ? COMPUTE(trace, type, shape, "dequantize_sums", x.codes, x.scale, x.bias)
                      : COMPUTE(trace, type, shape, "dequantize", x.codes, x.scale, x.zero);
    if (trace->welding) y->quantized = duplicate(trace->context, &x, sizeof x);
    return y;
}

static Array *quotient(Trace *trace, Array *dividend, Array *divisor) {
    return combined(trace, OW_F32, "divide", cast_to(trace, dividend, OW_F32),
                    cast_to(trace, divisor, OW_F32));
}

/* The sums of a product take one multiplier for each channel, as in QLinearConv. */
static Array *requantized(Trace *trace, Quantized sums, Array *scale, Array *zero) {
    Array *bias = sums.bias ? quotient(trace, sums.bias, scale)
                            : repeated_number(trace, OW_F32, SCALAR, -0.0);
    return COMPUTE(trace, zero->type, sums.codes->shape, "requantize", sums.codes,
                   quotient(trace, sums.scale, scale), bias, zero);
}

/* Whether quantising would give its codes back. */
static bool has_parameters(Trace *trace, Quantized x, Array *scale, Array *zero) {
    double value = literal_value(trace, scale);
    return x.codes->type == zero->type && fabs(value) > 0x1p-126 && fabs(value) < 0x1p100 &&
           literal_value(trace, x.scale) == value &&
           literal_value(trace, x.zero) == literal_value(trace, zero);
}

static Array *quantized_parts(Trace *trace, const Array *whole, Array *scale, Array *zero) {
    Array *y = new_array(trace, zero->type, whole->shape);
    int axis = whole->join->axis;
    const Size *start = fixed_size(trace, 0);
    EACH(part, whole->join->parts) {
        const Size *extent = (*part)->shape.items[axis];
        CALL(trace, "assign", sliced(trace, y, axis, start, extent, 1),
             quantized(trace, *part, scale, zero));
        start = size_add(trace->ir, start, extent);
    }
    return y;
}

static Array *quantized_in(Trace *trace, Array *x, Array *scale, Array *zero, ow_type type,
                           ow_type precision) {
    if (!(type_is_integer(type) || type_is_narrow(type)) || type_size(type) > 2 ||
        type == TYPE_F8E8M0)
        refuse(trace, OW_ERR_TYPE, "it cannot quantise to %s", ow_type_name(type));
    if (type_is_narrow_integer(type))
        return limited(trace, quantized_in(trace, x, scale, zero, zero->type, precision), type,
                       "clip_between");
    Array *division = type_argument(trace, "P", precision);
    division->type = precision; /* not widened */
    if (type_is_narrow(type))
        return encoded(
            trace, COMPUTE(trace, OW_F32, x->shape, "quantize_to_float", x, scale, zero, division),
            type);
    if (precision == OW_F32 && rank_of(scale) == 0 && rank_of(zero) == 0) {
        const Quantized *source = x->quantized;
        if (x->join) return quantized_parts(trace, x, scale, zero);
        if (source && has_parameters(trace, *source, scale, zero)) return source->codes;
        if (source && source->codes->type == OW_I32 && literal_value(trace, source->zero) == 0)
            return requantized(trace, *source, scale, zero);
    }
    return COMPUTE(trace, zero->type, x->shape, "quantize", x, scale, zero, division);
}

Array *quantized(Trace *trace, Array *x, Array *scale, Array *zero) {
    return quantized_in(trace, x, scale, zero, zero->type, OW_F32);
}

Array *quantized_by_inputs(Trace *trace, Array *x, int position, ow_type type) {
    Array *scale = required_input(trace, position), *zero = optional_input(trace, position + 1);
    require_scale(trace, scale);
    if (zero) type = zero->type;
    scale = spread(trace, scale, x, NO_AXIS, "the result's scale");
    zero = spread(trace, zero ? zero : no_zero_point(trace, type), x, NO_AXIS,
                  "the result's zero point");
    return quantized_in(trace, x, scale, zero, type, OW_F32);
}

Quantized dynamically_quantized(Trace *trace, Array *x) {
    Array *scale = new_array(trace, OW_F32, SCALAR), *zero = new_array(trace, OW_U8, SCALAR);
    CALL(trace, "choose_quantization", x, scale, zero);
    return (Quantized){quantized(trace, x, scale, zero), scale, zero};
}

/* An attribute that names a type, where 0 stands for the default too. */
static ow_type chosen_type(Trace *trace, const char *name, ow_type fallback) {
    return integer_attribute(trace, name, 0) ? any_type_attribute(trace, name) : fallback;
}

static ow_type chosen_float_type(Trace *trace, const char *name, ow_type fallback) {
    ow_type type = chosen_type(trace, name, fallback);
    if (!type_is_float(type))
        refuse(trace, OW_ERR_TYPE, "the attribute '%s' is %s, but must be a float type", name,
               ow_type_name(type));
    return type;
}

static Array *quantize_linear(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS), *zero = optional_input(trace, 2);
    ow_type type = chosen_type(trace, "output_dtype", zero ? zero->type : OW_U8);
    if (zero && zero->type != type)
        refuse(trace, OW_ERR_TYPE, "output_dtype is %s, but the zero point is %s",
               ow_type_name(type), spell_array(trace, zero));
    if (required_input(trace, 1)->type != OW_I32) require_scale(trace, required_input(trace, 1));
    Quantized y = linear_parameters(trace, x, type);
    return quantized_in(trace, x, y.scale, y.zero, type,
                        chosen_float_type(trace, "precision", OW_F32));
}

static Array *dequantize_linear(Trace *trace) {
    Array *codes = required_input(trace, 0), *scale = required_input(trace, 1);
    if (!type_is_narrow(codes->type)) input_holding(trace, 0, HOLDS_INTEGERS);
    require_scale(trace, scale);
    if (optional_input(trace, 2)) input_like(trace, 2, codes);
    return dequantized(trace, linear_parameters(trace, codes, codes->type),
                       chosen_float_type(trace, "output_dtype",
                                         scale->type == TYPE_F8E8M0 ? OW_F32 : scale->type));
}

static Array *dynamic_quantize_linear(Trace *trace) {
    Array *x = required_input(trace, 0);
    if (x->type != OW_F32)
        refuse(trace, OW_ERR_TYPE, "the input is %s, but must be f32", spell_array(trace, x));
    Quantized y = dynamically_quantized(trace, x);
    set_output(trace, 1, y.scale);
    set_output(trace, 2, y.zero);
    return y.codes;
}

/* ---- Products ---- */

static void require_bytes(Trace *trace, const Array *codes) {
    if (!is_byte(codes->type))
        refuse(trace, OW_ERR_TYPE, "%s must be u8 or i8", spell_array(trace, codes));
}

/* A scale or a zero point must be the same for all the terms of a sum. */
static void require_shared(Trace *trace, const Array *parameter, int from_end) {
    int axis = rank_of(parameter) - from_end;
    if (axis >= 0 && surely_differ(trace, parameter->shape.items[axis], fixed_size(trace, 1)))
        refuse(trace, OW_ERR_SHAPE, "the scale or zero point %s changes along the summed axis",
               spell_array(trace, parameter));
}

/* `summed` counts from the end. */
static ArrayList as_factor(Trace *trace, Quantized x, int summed) {
    require_bytes(trace, x.codes);
    require_shared(trace, x.scale, rank_of(x.codes) == 1 ? 1 : summed);
    require_shared(trace, x.zero, rank_of(x.codes) == 1 ? 1 : summed);
    ArrayList arrays = {0};
    PUSH(trace->context, arrays, as_loaded(trace, x.codes));
    PUSH(trace->context, arrays, broadcast_to(trace, x.zero, x.codes->shape));
    return arrays;
}

Array *integer_product(Trace *trace, Quantized a, Quantized b) {
    return product_by(trace, OW_I32, "integer_product", as_factor(trace, a, 1),
                      as_factor(trace, b, 2));
}

/* Without an axis that is 1 long, or that it lacks. */
static Array *without_axis(Trace *trace, Array *parameter, int from_end) {
    int axis = rank_of(parameter) - from_end;
    if (axis < 0) return parameter;
    return reshaped(trace, parameter, spliced(trace, parameter->shape, axis, 1, SCALAR));
}

static Array *product_of_scales(Trace *trace, Array *left, Array *right) {
    return combined(trace, OW_F32, "multiply", cast_to(trace, left, OW_F32),
                    cast_to(trace, right, OW_F32));
}

Quantized product_sums(Trace *trace, Quantized a, Quantized b) {
    Array *sums = integer_product(trace, a, b), *scale = product_of_scales(trace, a.scale, b.scale);
    if (rank_of(a.codes) == 1) scale = without_axis(trace, scale, 2);
    if (rank_of(b.codes) == 1) scale = without_axis(trace, scale, 1);
    return (Quantized){sums, scale, zero_of(trace, OW_I32)};
}

Array *scaled_product(Trace *trace, Quantized a, Quantized b) {
    return dequantized(trace, product_sums(trace, a, b), OW_F32);
}

static Array *matmul_integer(Trace *trace) {
    Array *a = required_input(trace, 0), *b = required_input(trace, 1);
    return integer_product(trace, with_parameters(trace, a, NULL, optional_input(trace, 2), -2),
                           with_parameters(trace, b, NULL, optional_input(trace, 3), -1));
}

static Array *qlinear_matmul(Trace *trace) {
    Quantized a = quantized_input(trace, 0, -2), b = quantized_input(trace, 3, -1);
    Array *y =
        type_is_narrow(a.codes->type) || type_is_narrow(b.codes->type)
            ? product_by(trace, OW_F32, "matrix_product", ARRAYS(dequantized(trace, a, OW_F32)),
                         ARRAYS(dequantized(trace, b, OW_F32)))
            : scaled_product(trace, a, b);
    return quantized_by_inputs(trace, y, 6, required_input(trace, 7)->type);
}

/* ---- Convolutions ---- */

/* A view of what a parameter of the weights is for each result channel. */
static Array *by_channel(Trace *trace, Array *parameter, const Array *weights) {
    for (int d = 1; d < rank_of(weights); d++) {
        require_shared(trace, parameter, 1);
        parameter = without_axis(trace, parameter, 1);
    }
    return broadcast_to(trace, parameter, SHAPE(weights->shape.items[0]));
}

/* One value for each channel, as it broadcasts to an image. */
static Array *over_image(Trace *trace, Array *channels, const Array *image) {
    SizeList shape = channels->shape;
    for (int d = FIRST_SPATIAL; d < rank_of(image); d++)
        shape = list_join(trace->context, shape, SHAPE(fixed_size(trace, 1)));
    return reshaped(trace, channels, shape);
}

Array *channel_bias(Trace *trace, Array *bias, const Array *weights) {
    agreed_shape(trace, bias->shape, SHAPE(weights->shape.items[0]),
                 "the bias and the result's channels");
    return over_image(trace, as_loaded(trace, bias), weights);
}

static Array *integer_convolution(Trace *trace, Quantized x, Quantized w) {
    Array *image = x.codes, *weights = as_loaded(trace, w.codes);
    require_bytes(trace, image);
    require_bytes(trace, weights);
    Window window = read_window(trace, image, weights);
    fit_window(trace, &window, image, false);
    const Size *groups = fixed_size(trace, positive_attribute(trace, "group", 1));
    agreed_size(trace, image->shape.items[1], size_mul(trace->ir, weights->shape.items[1], groups),
                "the channels of the input and of the weights' groups");
    Array *zero = split_axis(trace, by_channel(trace, w.zero, weights), 0, groups, "groups");
    Array *windows =
        split_axis(trace, windows_filled(trace, &window, image, x.zero), 1, groups, "groups");
    SizeList shape =
        spliced(trace, shape_after(trace, &window, image), 1, 1, SHAPE(weights->shape.items[0]));
    Array *y = new_array(trace, OW_I32, shape);
    int axis = rank_of(image);
    CALL(trace, "integer_convolve", moved_axis(trace, windows, 2, axis), x.zero,
         split_axis(trace, weights, 0, groups, "groups"), zero, integer_argument(trace, axis),
         split_axis(trace, y, 1, groups, "groups"));
    return y;
}

Quantized convolution_sums(Trace *trace, Quantized x, Quantized w) {
    Array *sums = integer_convolution(trace, x, w);
    Array *scale = product_of_scales(trace, x.scale, by_channel(trace, w.scale, w.codes));
    return (Quantized){sums, over_image(trace, scale, sums), zero_of(trace, OW_I32)};
}

static Array *conv_integer(Trace *trace) {
    Array *x = image_input(trace), *w = required_input(trace, 1);
    return integer_convolution(trace,
                               with_parameters(trace, x, NULL, optional_input(trace, 2), NO_AXIS),
                               with_parameters(trace, w, NULL, optional_input(trace, 3), 0));
}

static Array *qlinear_conv(Trace *trace) {
    image_input(trace);
    Quantized x = quantized_input(trace, 0, NO_AXIS), w = quantized_input(trace, 3, 0);
    Quantized y = convolution_sums(trace, x, w);
    if (optional_input(trace, 8))
        y.codes = combined(trace, OW_I32, "add", y.codes,
                           channel_bias(trace, input_like(trace, 8, y.codes), w.codes));
    return quantized_by_inputs(trace, dequantized(trace, y, OW_F32), 6,
                               required_input(trace, 7)->type);
}

const Rule quantize_rules[] = {{"QuantizeLinear", 10, 2, 3, quantize_linear},
                               {"DequantizeLinear", 10, 2, 3, dequantize_linear},
                               {"DynamicQuantizeLinear", 11, 1, 1, dynamic_quantize_linear},
                               {"MatMulInteger", 10, 2, 4, matmul_integer},
                               {"ConvInteger", 10, 2, 4, conv_integer},
                               {"QLinearMatMul", 10, 8, 8, qlinear_matmul},
                               {"QLinearConv", 10, 8, 9, qlinear_conv},
                               {NULL}};
