/* Operators on the bits of integers. */
#include "onnx/rules/operands.h"
#include "onnx/rules/rules.h"

#include <inttypes.h>

static Array *bitwise_by(Trace *trace, const char *op) {
    Array *a = input_holding(trace, 0, HOLDS_INTEGERS);
    return combined(trace, a->type, op, a, input_like(trace, 1, a));
}

static Array *bitwise(Trace *trace) {
    return bitwise_by(trace, trace->formula);
}

static Array *bitwise_not(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_INTEGERS);
    return COMPUTE(trace, x->type, x->shape, "bitwise_not", x);
}

static Array *shift(Trace *trace) {
    if (!has_attribute(trace, "direction"))
        refuse(trace, OW_ERR_MODEL, "the attribute 'direction' is missing");
    bool is_right = choice_attribute(trace, "direction", "LEFT RIGHT");
    return bitwise_by(trace, is_right ? "shifted_right" : "shifted_left");
}

/* Codes are the digits of numbers, which lie in a stream of bits that is cut into words. */
typedef struct Packing {
    int64_t radix;
    IntegerList powers; /* of the radix, one for each digit of a number */
    int number_bits, word_bits, axis;
} Packing;

static int64_t bounded_attribute(Trace *trace, const char *name, int least, int most) {
    int64_t value = required_integer(trace, name);
    if (value < least || value > most)
        refuse(trace, OW_ERR_MODEL, "the attribute '%s' is %" PRId64 ", but must be from %d to %d",
               name, value, least, most);
    return value;
}

static Packing read_packing(Trace *trace, const Array *x, ow_type code_type, ow_type word_type) {
    if (code_type != OW_U8 || (word_type != OW_U8 && word_type != OW_U32))
        refuse(trace, OW_ERR_TYPE, "codes must be u8 and words u8 or u32, not %s and %s",
               ow_type_name(code_type), ow_type_name(word_type));
    bool has_bits = has_attribute(trace, "bits");
    if (has_bits == has_attribute(trace, "radix") || has_bits == has_attribute(trace, "group_size"))
        refuse(trace, OW_ERR_MODEL, "it needs either 'bits', or both 'radix' and 'group_size'");
    Packing packing = {has_bits ? INT64_C(1) << bounded_attribute(trace, "bits", 1, 8)
                                : bounded_attribute(trace, "radix", 2, 256)};
    int64_t digits = has_bits ? 1 : bounded_attribute(trace, "group_size", 1, 62), power = 1;
    while (packing.powers.count < digits) {
        PUSH(trace->context, packing.powers, power);
        if (__builtin_mul_overflow(power, packing.radix, &power))
            refuse(trace, OW_ERR_MODEL, "%" PRId64 " digits of radix %" PRId64 " overflow i64",
                   digits, packing.radix);
    }
    packing.number_bits = 64 - __builtin_clzll((uint64_t)power - 1);
    packing.word_bits = 8 * type_size(word_type);
    packing.axis = normal_axis(trace, integer_attribute(trace, "axis", -1), rank_of(x));
    return packing;
}

static const Size *number_count(Trace *trace, Packing packing, const Size *codes) {
    return size_ceil_div(trace->ir, codes, fixed_size(trace, packing.powers.count));
}

static const Size *word_count(Trace *trace, Packing packing, const Size *numbers) {
    return size_ceil_div(trace->ir, size_scale(trace->ir, numbers, packing.number_bits),
                         fixed_size(trace, packing.word_bits));
}

static Array *powers_of(Trace *trace, Packing packing) {
    return size_numbers(trace, fixed_sizes(trace, packing.powers));
}

static Array *regrouped(Trace *trace, Array *x, int axis, int old_bits, int new_bits, ow_type type,
                        const Size *count) {
    return COMPUTE(trace, type, spliced(trace, x->shape, axis, 1, SHAPE(count)), "regroup_bits", x,
                   integer_argument(trace, axis), integer_argument(trace, old_bits),
                   integer_argument(trace, new_bits), size_number(trace, count));
}

static Array *pack(Trace *trace) {
    Array *x = required_input(trace, 0);
    ow_type word_type = type_attribute(trace, "output_type", OW_U8);
    Packing packing = read_packing(trace, x, x->type, word_type);
    const Size *count = number_count(trace, packing, x->shape.items[packing.axis]);
    Array *numbers =
        COMPUTE(trace, OW_I64, spliced(trace, x->shape, packing.axis, 1, SHAPE(count)),
                "join_digits", x, powers_of(trace, packing), integer_argument(trace, packing.axis));
    return regrouped(trace, numbers, packing.axis, packing.number_bits, packing.word_bits,
                     word_type, word_count(trace, packing, count));
}

static Array *unpack(Trace *trace) {
    Array *x = required_input(trace, 0);
    Packing packing = read_packing(trace, x, OW_U8, x->type);
    const Size *codes = size_in(trace, required_input(trace, 1));
    /* This refuses a negative or absurd count before any arithmetic on it. */
    SizeList shape =
        bare_array(trace, OW_U8, spliced(trace, x->shape, packing.axis, 1, SHAPE(codes)))->shape;
    const Size *count = number_count(trace, packing, codes);
    agreed_size(trace, x->shape.items[packing.axis], word_count(trace, packing, count),
                "the words given and those that the count needs");
    Array *numbers =
        regrouped(trace, x, packing.axis, packing.word_bits, packing.number_bits, OW_I64, count);
    return COMPUTE(trace, OW_U8, shape, "split_digits", numbers, powers_of(trace, packing),
                   integer_argument(trace, packing.radix), integer_argument(trace, packing.axis),
                   size_number(trace, codes));
}

const Rule bit_rules[] = {{"BitwiseAnd", 18, 2, 2, bitwise, "bitwise_and"},
                          {"BitwiseOr", 18, 2, 2, bitwise, "bitwise_or"},
                          {"BitwiseXor", 18, 2, 2, bitwise, "bitwise_xor"},
                          {"BitwiseNot", 18, 1, 1, bitwise_not},
                          {"BitShift", 11, 2, 2, shift},
                          {"Pack", 29, 1, 1, pack},
                          {"Unpack", 29, 2, 2, unpack},
                          {NULL}};
