/* Operators that change the type, and the narrow types, which only such operators can read. */
#include "onnx/rules/cast.h"

#include "onnx/rules/operands.h"

#include <inttypes.h>

/* ---- Narrow types ---- */

enum { NO_CODE = -1 };

/* The codes are those of positive numbers, but for the NaN that takes the place of -0. */
typedef struct FloatFormat {
    ow_type type;
    int fraction_bits, bias;
    int largest, infinite, not_a_number;
} FloatFormat;

static const FloatFormat float_formats[] = {
    {TYPE_F8E4M3FN, 3, 7, 0x7E, NO_CODE, 0x7F},  {TYPE_F8E4M3FNUZ, 3, 8, 0x7F, NO_CODE, 0x80},
    {TYPE_F8E5M2, 2, 15, 0x7B, 0x7C, 0x7E},      {TYPE_F8E5M2FNUZ, 2, 16, 0x7F, NO_CODE, 0x80},
    {TYPE_F6E2M3, 3, 1, 0x1F, NO_CODE, NO_CODE}, {TYPE_F6E3M2, 2, 3, 0x1F, NO_CODE, NO_CODE},
    {TYPE_F4E2M1, 1, 1, 0x07, NO_CODE, NO_CODE}};

/* The format of a narrow float, and the arguments that its formulas start with. */
static FloatFormat describe_format(Trace *trace, Array *x, ow_type type, ArrayList *arguments) {
    const FloatFormat *format = float_formats;
    while (format->type != type) format++;
    int numbers[] = {1 << (type_bits(type) - 1), format->fraction_bits, format->bias,
                     format->largest};
    PUSH(trace->context, *arguments, x);
    for (int i = 0; i < COUNT_OF(numbers); i++)
        PUSH(trace->context, *arguments, integer_argument(trace, numbers[i]));
    return *format;
}

Array *decoded(Trace *trace, Array *x) {
    if (!type_is_narrow(x->type)) return x;
    if (type_is_narrow_integer(x->type)) return relabelled(trace, x, storage_type(x->type));
    if (x->type == TYPE_F8E8M0) return COMPUTE(trace, OW_F32, x->shape, "decode_power", x);
    ArrayList arguments = {0};
    FloatFormat format = describe_format(trace, x, x->type, &arguments);
    PUSH(trace->context, arguments, integer_argument(trace, format.infinite));
    PUSH(trace->context, arguments, integer_argument(trace, format.not_a_number));
    return compute_with(trace, OW_F32, x->shape, "decode_float", arguments);
}

Array *limited(Trace *trace, Array *x, ow_type type, const char *op) {
    int count = 1 << type_bits(type), lowest = storage_type(type) == OW_I8 ? -count / 2 : 0;
    return COMPUTE(trace, type, x->shape, op, x, integer_argument(trace, lowest),
                   integer_argument(trace, lowest + count - 1));
}

static bool saturates(Trace *trace) {
    int64_t value = integer_attribute(trace, "saturate", 1);
    if (value != 0 && value != 1)
        refuse(trace, OW_ERR_MODEL, "the attribute 'saturate' is %" PRId64 ", but must be 0 or 1",
               value);
    return value;
}

Array *encoded(Trace *trace, Array *x, ow_type type) {
    if (type_is_narrow_integer(type) && type_is_float(x->type))
        return limited(trace, x, type, "truncate_or_zero");
    if (type_is_narrow_integer(type)) return lowest_bits(trace, cast_to(trace, x, OW_I32), type);
    if (x->type != OW_F64) x = cast_to(trace, x, OW_F32);
    bool clamps = saturates(trace);
    if (type == TYPE_F8E8M0)
        return COMPUTE(
            trace, type, x->shape, "encode_power", x,
            integer_argument(trace, choice_attribute(trace, "round_mode", "up down nearest")),
            integer_argument(trace, clamps));
    ArrayList arguments = {0};
    FloatFormat format = describe_format(trace, x, type, &arguments);
    int sign = 1 << (type_bits(type) - 1), nan = format.not_a_number;
    int overflow = clamps || nan == NO_CODE     ? format.largest
                   : format.infinite != NO_CODE ? format.infinite
                                                : nan;
    PUSH(trace->context, arguments, integer_argument(trace, overflow));
    PUSH(trace->context, arguments, integer_argument(trace, nan == NO_CODE ? sign : nan));
    PUSH(trace->context, arguments, integer_argument(trace, nan != sign));
    return compute_with(trace, type, x->shape, "encode_float", arguments);
}

Array *trace_narrow(Trace *trace, const Rule *rule) {
    static const char take_codes[] =
        " BitCast Cast CastLike Concat DequantizeLinear Expand Flatten Gather GatherBlockQuantized"
        " Identity Pad QLinearMatMul QuantizeLinear Reshape Shape Size Slice Split Squeeze"
        " TensorScatter Transpose Unsqueeze ";
    if (has_word(take_codes, rule->op)) return rule->trace(trace);
    bool takes_floats = has_word(" Dropout IsInf IsNaN ", rule->op);
    Array *x = required_input(trace, 0), *values = decoded(trace, x);
    ArrayList inputs = {0};
    EACH(input, trace->inputs) {
        if (*input && type_is_narrow((*input)->type) && !takes_floats)
            refuse(trace, OW_ERR_TYPE, "it cannot compute with %s; cast or dequantise that first",
                   spell_array(trace, *input));
        PUSH(trace->context, inputs, *input == x ? values : *input ? decoded(trace, *input) : NULL);
    }
    Array *y = apply_as(trace, "", rule->op, trace->opset, inputs);
    if (y == values) return x;
    return y->type == OW_BOOL || !type_is_narrow(x->type) ? y : encoded(trace, y, x->type);
}

/* ---- Casts ---- */

/* A cast to its own type is none, as in ONNX Runtime, so it does not round either. */
static Array *converted(Trace *trace, ow_type type) {
    Array *x = required_input(trace, 0);
    if (x->type == type) return x;
    x = decoded(trace, x);
    return type_is_narrow(type) ? encoded(trace, x, type) : rounded(trace, x, type);
}

static Array *cast(Trace *trace) {
    return converted(trace, any_type_attribute(trace, "to"));
}

static Array *cast_like(Trace *trace) {
    return converted(trace, required_input(trace, 1)->type);
}

static Array *bit_cast(Trace *trace) {
    Array *x = required_input(trace, 0);
    ow_type type = any_type_attribute(trace, "to");
    if (type_bits(type) != type_bits(x->type))
        refuse(trace, OW_ERR_TYPE, "cannot read %s as %s, which has another width",
               spell_array(trace, x), ow_type_name(type));
    if (type_bits(type) < 8) return lowest_bits(trace, x, type);
    x = reinterpreted(trace, relabelled(trace, x, storage_type(x->type)), storage_type(type));
    return relabelled(trace, x, type);
}

const Rule cast_rules[] = {{"Cast", 6, 1, 1, cast},
                           {"CastLike", 15, 2, 2, cast_like},
                           {"BitCast", 26, 1, 1, bit_cast},
                           {NULL}};
