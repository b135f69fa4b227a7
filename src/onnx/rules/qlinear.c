/* What ONNX Runtime's quantisers write. Most of these operators are a float one between a
 * dequantisation and a quantisation, and all three fuse into one kernel:
 *
 *     QLinearAdd(a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero)
 * is  quantized(Add(dequantized(a), dequantized(b)))
 *
 * Products stay in integers. DynamicQuantizeLSTM is in recurrent.c. */
#include "onnx/rules/axes.h"
#include "onnx/rules/cast.h"
#include "onnx/rules/quantize.h"

#include <inttypes.h>

/* ---- Float operators on codes ---- */

/* The codes at that position, by the scale and the zero point after them. */
static Array *float_input(Trace *trace, int position) {
    input_holding(trace, position, HOLDS_INTEGERS);
    return dequantized(trace, quantized_input(trace, position, NO_AXIS), OW_F32);
}

/* Applies the operator of the default domain that the rule's row names. */
static Array *apply_plain(Trace *trace, ArrayList inputs) {
    return apply_as(trace, "", trace->formula, 21, inputs);
}

/* The same for one that takes an image, which may have its channels last, and other inputs. */
static Array *apply_to_image(Trace *trace, Array *image, ArrayList others, bool is_last) {
    int channels = is_last ? rank_of(image) - 1 : 1;
    require_rank(trace, image, 3, OW_MAX_RANK, "the input");
    ArrayList inputs = {0};
    PUSH(trace->context, inputs, moved_axis(trace, image, channels, 1));
    EACH(other, others) PUSH(trace->context, inputs, *other);
    return moved_axis(trace, apply_plain(trace, inputs), 1, channels);
}

static bool has_channels_last(Trace *trace) {
    return integer_attribute(trace, "channels_last", 0);
}

/* By the scale and the zero point at that position, to the type of the codes at `like`. */
static Array *result(Trace *trace, Array *y, int position, int like) {
    Array *codes = required_input(trace, like);
    if (optional_input(trace, position + 1)) input_like(trace, position + 1, codes);
    return quantized_by_inputs(trace, y, position, codes->type);
}

static Array *unary(Trace *trace) {
    return result(trace, apply_plain(trace, ARRAYS(float_input(trace, 0))), 3, 0);
}

static Array *binary(Trace *trace) {
    Array *a = float_input(trace, 0), *b = float_input(trace, 3);
    return result(trace, apply_plain(trace, ARRAYS(a, b)), 6, 0);
}

static Array *where(Trace *trace) {
    Array *yes = float_input(trace, 1), *no = float_input(trace, 4);
    return result(trace, apply_plain(trace, ARRAYS(required_input(trace, 0), yes, no)), 7, 1);
}

/* The default axis is the last in every opset, as it is from 13 on. */
static Array *softmax(Trace *trace) {
    bool flattens = required_integer(trace, "opset") < 13 && has_attribute(trace, "axis");
    Array *y = apply_as(trace, "", "Softmax", flattens ? 11 : 13, ARRAYS(float_input(trace, 0)));
    return result(trace, y, 3, 0);
}

static Array *pool(Trace *trace) {
    Array *y =
        apply_to_image(trace, float_input(trace, 0), (ArrayList){0}, has_channels_last(trace));
    return result(trace, y, 3, 0);
}

/* Each part is requantised by itself, so that only codes are stored. */
static Array *concat(Trace *trace) {
    ArrayList parts = {0};
    for (int i = 2; i < trace->inputs.count; i += 3)
        PUSH(trace->context, parts, result(trace, float_input(trace, i), 0, i));
    return apply_plain(trace, parts);
}

/* ---- ONNX's own quantised operators, in other layouts or before their opsets ---- */

static Array *plain(Trace *trace) {
    return apply_plain(trace, trace->inputs);
}

static Array *convolution(Trace *trace) {
    ArrayList others = {trace->inputs.items + 1, trace->inputs.count - 1};
    return apply_to_image(trace, required_input(trace, 0), others, has_channels_last(trace));
}

static Array *channels_last_pool(Trace *trace) {
    return apply_to_image(trace, required_input(trace, 0), (ArrayList){0}, true);
}

/* ---- Products ---- */

/* The weights at `position` are quantised as a whole or by columns. */
static Quantized weights_input(Trace *trace, int position, int scale, int zero) {
    return with_parameters(trace, required_input(trace, position), required_input(trace, scale),
                           optional_input(trace, zero), -1);
}

static Array *dynamic_product(Trace *trace) {
    Quantized a = dynamically_quantized(trace, input_holding(trace, 0, HOLDS_FLOATS));
    return plus_row(trace, scaled_product(trace, a, weights_input(trace, 1, 2, 3)), 4);
}

static Array *product_to_floats(Trace *trace) {
    Quantized a = with_parameters(trace, required_input(trace, 0), required_input(trace, 2),
                                  optional_input(trace, 4), NO_AXIS);
    Array *y = scaled_product(trace, a, weights_input(trace, 1, 3, 5));
    return plus_row(trace, cast_to(trace, y, required_input(trace, 2)->type), 6);
}

static Quantized matrix_input(Trace *trace, int position, const char *transposes, int64_t axis) {
    Array *codes = required_input(trace, position);
    require_rank(trace, codes, 2, 2, position ? "B" : "A");
    if (integer_attribute(trace, transposes, 0)) codes = moved_axis(trace, codes, 0, 1);
    return with_parameters(trace, codes, required_input(trace, position + 1),
                           optional_input(trace, position + 2), axis);
}

/* C is in the units of the sums. Without a scale for it, the result stays in floats. */
static Array *general_product(Trace *trace) {
    Quantized a = matrix_input(trace, 0, "transA", NO_AXIS),
              b = matrix_input(trace, 3, "transB", -1);
    Quantized sums = product_sums(trace, a, b);
    if (optional_input(trace, 6)) {
        Array *c = broadcast_to(trace, input_like(trace, 6, sums.codes), sums.codes->shape);
        sums.codes = combined(trace, OW_I32, "add", sums.codes, c);
    }
    Array *alpha = repeated_number(trace, OW_F32, SCALAR, real_attribute(trace, "alpha", 1));
    sums.scale = combined(trace, OW_F32, "multiply", sums.scale, alpha);
    Array *y = dequantized(trace, sums, OW_F32);
    if (!optional_input(trace, 7) && !optional_input(trace, 8)) return y;
    return quantized_by_inputs(trace, y, 7, required_input(trace, 8)->type);
}

/* ---- Tables ---- */

/* The first eight inputs are those of EmbedLayerNormalization. Five of them are quantised, and
 * their scales and then their zero points follow. Only the chosen rows are decoded. */
static Array *embedding(Trace *trace) {
    enum { FIRST_CODES = 2, QUANTIZED_COUNT = 5, FIRST_SCALE = 8 };
    ArrayList inputs = {0};
    for (int i = 0; i < FIRST_SCALE; i++) PUSH(trace->context, inputs, optional_input(trace, i));
    for (int i = 0; i < QUANTIZED_COUNT; i++) {
        Array **codes = &inputs.items[FIRST_CODES + i];
        if (!*codes) continue;
        Quantized table =
            with_parameters(trace, *codes, required_input(trace, FIRST_SCALE + i),
                            optional_input(trace, FIRST_SCALE + QUANTIZED_COUNT + i), NO_AXIS);
        *codes = dequantized(trace, table, OW_F32);
    }
    return apply_as(trace, MICROSOFT, "EmbedLayerNormalization", 1, inputs);
}

/* A GatherBlockQuantized node. Its three tables are gathered as they are stored, and only then
 * unpacked. */
typedef struct Lookup {
    Array *indices;
    int axis, block_axis; /* of the tables */
    int64_t bits, block;
    const Size *rows;
} Lookup;

/* The table must have this shape once its bytes are unpacked. Each of its rows serves `share` of
 * the data's. */
static Array *looked_up(Trace *trace, const Lookup *lookup, Array *table, SizeList shape,
                        int64_t share, const char *what) {
    int last = shape.count - 1;
    int64_t per_byte = table->type == OW_U8 ? 8 / lookup->bits : 1;
    const Size *stored = size_ceil_div(trace->ir, shape.items[last], fixed_size(trace, per_byte));
    agreed_shape(trace, table->shape, spliced(trace, shape, last, 1, SHAPE(stored)),
                 format_text(trace->context, "the shapes that %s have and need", what));
    Array *rows = COMPUTE(
        trace, table->type, spliced(trace, table->shape, lookup->axis, 1, lookup->indices->shape),
        "gather_or_zero", table, lookup->indices, size_number(trace, lookup->rows),
        integer_argument(trace, share), integer_argument(trace, lookup->axis));
    if (per_byte == 1) return decoded(trace, rows);
    return COMPUTE(trace, OW_U8, spliced(trace, shape, lookup->axis, 1, lookup->indices->shape),
                   "unpack_bytes", rows, integer_argument(trace, lookup->bits),
                   size_number(trace, shape.items[last]));
}

static bool holds_narrow_floats(const Array *array) {
    return type_is_narrow(array->type) && !type_is_narrow_integer(array->type);
}

static Lookup read_lookup(Trace *trace, const Array *data) {
    int rank = rank_of(data);
    Lookup lookup = {input_holding(trace, 1, HOLDS_INTEGERS),
                     normal_axis(trace, integer_attribute(trace, "gather_axis", 0), rank),
                     normal_axis(trace, integer_attribute(trace, "quantize_axis", 1), rank),
                     integer_attribute(trace, "bits", 4),
                     integer_attribute(trace, "block_size", 128)};
    lookup.rows = data->shape.items[lookup.axis];
    if (lookup.block == 0 && holds_narrow_floats(data)) /* the whole axis is one block */
        lookup.block = fixed_value(
            trace, greater_size(trace, data->shape.items[lookup.block_axis], fixed_size(trace, 1)));
    else
        require_packing(trace, lookup.bits, lookup.block);
    if (type_is_narrow(data->type)) return lookup;
    if (data->type != OW_U8)
        refuse(trace, OW_ERR_TYPE, "the data is %s, but must be u8 or of a narrow type",
               spell_array(trace, data));
    if (lookup.block_axis != rank - 1 || lookup.axis == rank - 1)
        refuse(trace, OW_ERR_MODEL,
               "u8 data must be quantised along its last axis, and gathered along another");
    return lookup;
}

/* The scales of narrow floats may be shared along the other axes. The zero point of packed bytes
 * is the middle of their range, unless it is given. */
static Array *gather_blocks(Trace *trace) {
    Ir *ir = trace->ir;
    Array *data = required_input(trace, 0), *scales = input_holding(trace, 2, HOLDS_FLOATS);
    Lookup lookup = read_lookup(trace, data);
    bool is_packed = data->type == OW_U8;
    int along = lookup.block_axis;
    const Size *length = size_scale(ir, data->shape.items[along], is_packed ? 8 / lookup.bits : 1);
    SizeList blocks = spliced(trace, data->shape, along, 1,
                              SHAPE(size_ceil_div(ir, length, fixed_size(trace, lookup.block))));
    if (holds_narrow_floats(data) && rank_of(scales) == blocks.count)
        scales = broadcast_to(trace, scales,
                              spliced(trace, blocks, along, 1, SHAPE(scales->shape.items[along])));
    int64_t share = along == lookup.axis ? lookup.block : 1;
    Array *codes = looked_up(trace, &lookup, data,
                             spliced(trace, data->shape, along, 1, SHAPE(length)), 1, "the data");
    scales = looked_up(trace, &lookup, scales, blocks, share, "the scales");
    Array *zeros = optional_input(trace, 3)
                       ? looked_up(trace, &lookup, input_like(trace, 3, data), blocks, share,
                                   "the zero points")
                       : repeated_number(trace, codes->type, scales->shape,
                                         is_packed ? 1 << (lookup.bits - 1) : 0);
    if (along == lookup.axis)
        return COMPUTE(trace, scales->type, codes->shape, "dequantize", codes, scales, zeros);
    if (along > lookup.axis) along += rank_of(lookup.indices) - 1;
    return COMPUTE(trace, scales->type, codes->shape, "dequantize_blocks", codes, scales, zeros,
                   integer_argument(trace, lookup.block), integer_argument(trace, along));
}

/* A row's formula is the name of an operator of the default domain. */
const Rule microsoft_quantized_rules[] = {
    {"QuantizeLinear", 1, 2, 3, plain, "QuantizeLinear"},
    {"DequantizeLinear", 1, 2, 3, plain, "DequantizeLinear"},
    {"QLinearConv", 1, 8, 9, convolution, "QLinearConv"},
    {"NhwcMaxPool", 1, 1, 1, channels_last_pool, "MaxPool"},
    {"QLinearAdd", 1, 7, 8, binary, "Add"},
    {"QLinearMul", 1, 7, 8, binary, "Mul"},
    {"QLinearSigmoid", 1, 4, 5, unary, "Sigmoid"},
    {"QLinearLeakyRelu", 1, 4, 5, unary, "LeakyRelu"},
    {"QLinearReduceMean", 1, 4, 5, unary, "ReduceMean"},
    {"QLinearAveragePool", 1, 4, 5, pool, "AveragePool"},
    {"QLinearGlobalAveragePool", 1, 5, 5, pool, "GlobalAveragePool"},
    {"QLinearSoftmax", 1, 5, 5, softmax},
    {"QLinearWhere", 1, 9, 9, where, "Where"},
    {"QLinearConcat", 1, 5, ANY_NUMBER, concat, "Concat"},
    {"QGemm", 1, 6, 9, general_product},
    {"DynamicQuantizeMatMul", 1, 3, 5, dynamic_product},
    {"MatMulIntegerToFloat", 1, 4, 7, product_to_floats},
    {"QEmbedLayerNormalization", 1, 18, 18, embedding},
    {"GatherBlockQuantized", 1, 3, 4, gather_blocks},
    {NULL}};
