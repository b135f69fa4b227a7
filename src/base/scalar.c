#include "base/scalar.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are read as little-endian");

typedef struct HalfFormat {
    int fraction_bits, bias;
    Bits infinity;
} HalfFormat;

enum { HALF_SIGN = 0x8000 };

static HalfFormat half_format(ow_type type) {
    return type == OW_F16 ? (HalfFormat){10, 15, 0x7C00} : (HalfFormat){7, 127, 0x7F80};
}

Bits scalar_wrap(ow_type type, Bits bits) {
    int spare = 64 - 8 * type_size(type);
    if (type_is_signed(type)) return (Bits)((int64_t)(bits << spare) >> spare);
    return bits << spare >> spare;
}

Bits scalar_load(ow_type type, const void *address) {
    Bits bits = 0;
    switch (type_size(type)) {
    case 1: memcpy(&bits, address, 1); break;
    case 2: memcpy(&bits, address, 2); break;
    case 4: memcpy(&bits, address, 4); break;
    default: memcpy(&bits, address, 8); break;
    }
    return type == OW_BOOL ? bits != 0 : scalar_wrap(type, bits);
}

void scalar_store(ow_type type, void *address, Bits bits) {
    switch (type_size(type)) {
    case 1: memcpy(address, &bits, 1); break;
    case 2: memcpy(address, &bits, 2); break;
    case 4: memcpy(address, &bits, 4); break;
    default: memcpy(address, &bits, 8); break;
    }
}

/* f32 has loops of its own, in which nothing is left to decide: most weights have that type. */
__attribute__((flatten)) void scalar_load_row(ow_type type, const char *address, int64_t stride,
                                              Bits *bits, int count) {
    if (type == OW_F32)
        for (int i = 0; i < count; i++) bits[i] = scalar_load(OW_F32, address + i * stride);
    else
        for (int i = 0; i < count; i++) bits[i] = scalar_load(type, address + i * stride);
}

__attribute__((flatten)) void scalar_store_row(ow_type type, char *address, int64_t stride,
                                               const Bits *bits, int count) {
    if (type == OW_F32)
        for (int i = 0; i < count; i++) scalar_store(OW_F32, address + i * stride, bits[i]);
    else
        for (int i = 0; i < count; i++) scalar_store(type, address + i * stride, bits[i]);
}

/* magnitude / 2^shift, to nearest even. */
static uint64_t shift_and_round(uint64_t magnitude, int shift) {
    if (shift <= 0) return magnitude << -shift;
    if (shift >= 64) return 0; /* only a double's 53 bits are shifted this far */
    uint64_t kept = magnitude >> shift;
    uint64_t rest = magnitude - (kept << shift);
    uint64_t half = (uint64_t)1 << (shift - 1);
    return kept + (rest > half || (rest == half && (kept & 1)));
}

/* The half float nearest to magnitude * 2^exponent. */
static Bits encode_half(HalfFormat format, uint64_t magnitude, int exponent) {
    if (magnitude == 0) return 0;
    int top = 63 - __builtin_clzll(magnitude) + exponent;
    if (top < 1 - format.bias) top = 1 - format.bias;
    /* The leading bit, and a carry out of the fraction, add to the exponent field. */
    Bits bits = ((Bits)(top + format.bias - 1) << format.fraction_bits) +
                shift_and_round(magnitude, top - format.fraction_bits - exponent);
    return bits < format.infinity ? bits : format.infinity;
}

static Bits half_from_double(HalfFormat format, double value) {
    Bits sign = signbit(value) ? HALF_SIGN : 0;
    if (isnan(value)) return sign | format.infinity | (Bits)1 << (format.fraction_bits - 1);
    if (isinf(value)) return sign | format.infinity;
    int exponent;
    double fraction = frexp(fabs(value), &exponent);
    return sign | encode_half(format, (uint64_t)(fraction * 0x1p53), exponent - 53);
}

static double half_to_double(HalfFormat format, Bits bits) {
    Bits leading = (Bits)1 << format.fraction_bits;
    Bits magnitude = bits & (HALF_SIGN - 1);
    int field = (int)(magnitude >> format.fraction_bits);
    double value = ldexp((double)(field ? magnitude % leading + leading : magnitude),
                         (field ? field : 1) - format.bias - format.fraction_bits);
    if (magnitude >= format.infinity) value = magnitude == format.infinity ? INFINITY : NAN;
    return bits & HALF_SIGN ? -value : value;
}

double scalar_to_double(ow_type type, Bits bits) {
    if (type_is_half(type)) return half_to_double(half_format(type), bits);
    if (type == OW_F32) {
        float single;
        memcpy(&single, &bits, sizeof single);
        return single;
    }
    if (type != OW_F64) return type_is_signed(type) ? (double)(int64_t)bits : (double)bits;
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static Bits saturate(ow_type type, double value) {
    if (isnan(value)) return 0;
    if (value >= scalar_to_double(type, scalar_highest(type))) return scalar_highest(type);
    if (value <= scalar_to_double(type, scalar_lowest(type))) return scalar_lowest(type);
    return type_is_signed(type) ? (Bits)(int64_t)value : (Bits)value;
}

Bits scalar_from_double(ow_type type, double value) {
    if (type == OW_BOOL) return value != 0;
    if (type_is_integer(type)) return saturate(type, value);
    if (type_is_half(type)) return half_from_double(half_format(type), value);
    if (type == OW_F64) return scalar_load(OW_F64, &value);
    float single = (float)value;
    return scalar_load(OW_F32, &single);
}

/* A detour through double would round 64-bit integers twice. */
static Bits float_from_integer(ow_type from, ow_type to, Bits bits) {
    bool negative = type_is_signed(from) && (int64_t)bits < 0;
    uint64_t magnitude = negative ? 0 - bits : bits;
    if (type_is_half(to))
        return (negative ? HALF_SIGN : 0) | encode_half(half_format(to), magnitude, 0);
    double value = to == OW_F32 ? (double)(float)magnitude : (double)magnitude;
    return scalar_from_double(to, negative ? -value : value);
}

Bits scalar_cast(ow_type from, ow_type to, Bits bits) {
    if (from == to) return bits;
    if (type_is_float(from)) return scalar_from_double(to, scalar_to_double(from, bits));
    if (type_is_float(to)) return float_from_integer(from, to, bits);
    return to == OW_BOOL ? bits != 0 : scalar_wrap(to, bits);
}

Bits scalar_bitcast(ow_type to, Bits bits) {
    return scalar_wrap(type_is_float(to) ? integer_type(type_size(to), false) : to, bits);
}

Bits scalar_highest(ow_type type) {
    if (type == OW_BOOL) return 1;
    if (type_is_float(type)) return scalar_from_double(type, INFINITY) - 1;
    return UINT64_MAX >> (64 - 8 * type_size(type) + type_is_signed(type));
}

Bits scalar_lowest(ow_type type) {
    if (type_is_float(type)) return scalar_from_double(type, -INFINITY) - 1;
    return type_is_signed(type) ? ~scalar_highest(type) : 0;
}

bool number_fits(Number number, ow_type type) {
    if (!type_is_integer(type)) return true;
    if (type_is_float(number.type)) {
        double value = scalar_to_double(number.type, number.bits);
        return value == trunc(value) && value >= scalar_to_double(type, scalar_lowest(type)) &&
               value < ldexp(1, 8 * type_size(type) - type_is_signed(type));
    }
    if (type_is_signed(number.type) && (int64_t)number.bits < 0)
        return (int64_t)number.bits >= (int64_t)scalar_lowest(type);
    return number.bits <= scalar_highest(type);
}

static NumberText describe_float(Number number) {
    NumberText result;
    double value = scalar_to_double(number.type, number.bits);
    if (isnan(value)) return (NumberText){"nan"};
    if (value == trunc(value) && fabs(value) < 1e15) {
        snprintf(result.text, sizeof result.text, "%.0f", value);
        return result;
    }
    for (int digits = 1; digits <= 17; digits++) {
        snprintf(result.text, sizeof result.text, "%.*g", digits, value);
        if (scalar_from_double(number.type, strtod(result.text, NULL)) == number.bits) break;
    }
    return result;
}

NumberText describe_number(Number number) {
    if (type_is_float(number.type)) return describe_float(number);
    NumberText result;
    if (number.type == OW_BOOL)
        snprintf(result.text, sizeof result.text, "%s", number.bits ? "true" : "false");
    else if (type_is_signed(number.type))
        snprintf(result.text, sizeof result.text, "%" PRId64, (int64_t)number.bits);
    else
        snprintf(result.text, sizeof result.text, "%" PRIu64, number.bits);
    return result;
}
