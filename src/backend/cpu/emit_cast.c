/* Casts, as chains of primitives that keep, double or halve the width of a lane. */
#include "backend/cpu/emitter.h"

#include <math.h>

static Value widen(Emitter *emitter, Value value, const char *primitive, ow_type type) {
    Value wide = {type, 2 * value.width, 2 * value.parts, emitter->value_count++};
    for (int part = 0; part < wide.parts || part == 0; part++) {
        const char *half = part_name(emitter, value, part / 2);
        if (part % 2) half = FORMAT(emitter, "(%s)high_half((vu64)%s)", vector_type(value), half);
        define_part(emitter, wide, part, FORMAT(emitter, "%s(%s)", primitive, half));
    }
    return wide;
}

/* The primitive takes two registers of the vector type `as`, and gives one. */
static Value narrow(Emitter *emitter, Value value, const char *primitive, const char *as,
                    ow_type type) {
    Value thin = {type, value.width / 2, value.parts / 2, emitter->value_count++};
    if (value.parts == 1)
        raise_error(emitter->context, OW_ERR_INTERNAL, "internal error: too few lanes to narrow");
    for (int part = 0; part < thin.parts || part == 0; part++)
        define_part(emitter, thin, part,
                    FORMAT(emitter, "%s((%s)%s, (%s)%s)", primitive, as,
                           part_name(emitter, value, 2 * part), as,
                           part_name(emitter, value, 2 * part + 1)));
    return thin;
}

static Value resize(Emitter *emitter, Value value, int width) {
    bool is_mask = value.type == OW_BOOL;
    if (is_mask && !value.parts && value.width != width) { /* all its bits are alike */
        value.width = width;
        return compute1(emitter, OW_BOOL, "#0", value);
    }
    while (value.width < width) {
        ow_type wider = integer_type(2 * value.width, type_is_signed(value.type));
        value = widen(emitter, value, FORMAT(emitter, "widen_%s", lane_type(value)),
                      is_mask ? OW_BOOL : wider);
    }
    while (value.width > width) {
        int bits = 4 * value.width;
        value =
            narrow(emitter, value, FORMAT(emitter, "narrow_%su%d", is_mask ? "mask_" : "", bits),
                   FORMAT(emitter, "vu%d", bits),
                   is_mask ? OW_BOOL : integer_type(value.width / 2, false));
    }
    return value;
}

Value resize_mask(Emitter *emitter, Value mask, int width) {
    return resize(emitter, mask, width);
}

static Value to_integer(Emitter *emitter, Value value, ow_type type) {
    value = resize(emitter, value, type_size(type));
    return value.type == type ? value : compute1(emitter, type, "#0", value);
}

static Value from_f32(Emitter *emitter, Value value, ow_type type) {
    if (type == OW_F64) return widen(emitter, value, "widen_f32", type);
    return narrow(emitter, value, type == OW_F16 ? "narrow_to_f16" : "narrow_to_bf16", "vf32",
                  type);
}

static Value float_to_float(Emitter *emitter, Value value, ow_type type) {
    if (type_is_half(value.type))
        value = widen(emitter, value, value.type == OW_F16 ? "widen_half" : "widen_brain", OW_F32);
    if (value.type == OW_F64 && type != OW_F64) {
        /* Rounding to odd first makes the two later roundings as good as one. */
        if (type_is_half(type)) value = compute1(emitter, OW_F64, "round_to_odd(#0)", value);
        value = narrow(emitter, value, "narrow_to_f32", "vf64", OW_F32);
    }
    return value.type == type ? value : from_f32(emitter, value, type);
}

static Value integer_to_float(Emitter *emitter, Value value, ow_type type) {
    /* f32 holds all of 16 bits, and all that f16 does not overflow on. */
    if (value.width < 4 || (value.width == 4 && (type == OW_F32 || type == OW_F16))) {
        if (value.width < 4) value = to_integer(emitter, value, OW_I32);
        value = compute1(emitter, OW_F32, "__builtin_convertvector(#0, vf32)", value);
    } else if (value.width == 4) {
        value = compute1(emitter, OW_F64, "small_to_f64(#0)", to_integer(emitter, value, OW_I64));
    } else {
        const char *name = lane_type(value);
        bool needs_care = type == OW_F32 || type == OW_BF16;
        const char *form = needs_care ? FORMAT(emitter, "f64_from_%s(shorten_%s(#0))", name, name)
                                      : FORMAT(emitter, "f64_from_%s(#0)", name);
        value = compute1(emitter, OW_F64, form, value);
        if (type == OW_F16) value = float_to_float(emitter, value, OW_F32);
    }
    return float_to_float(emitter, value, type);
}

static Value real_constant(Emitter *emitter, ow_type type, double value) {
    return constant(emitter, type, scalar_from_double(type, value));
}

/* Clamps to the floats that convert exactly, then mends the top where no float is the highest. */
static Value float_to_integer(Emitter *emitter, Value value, ow_type type) {
    ow_type real = value.type == OW_F64 || type_size(type) == 8 ? OW_F64 : OW_F32;
    value = float_to_float(emitter, value, real);
    double past = ldexp(1, 8 * type_size(type) - type_is_signed(type));
    Value low = real_constant(emitter, real, scalar_to_double(type, scalar_lowest(type)));
    Value high = constant(emitter, real, scalar_from_double(real, past) - 1);
    const char *form = FORMAT(emitter, "clamp_%s(#0, #1, #2)", lane_type(value));
    Value clamped = compute(emitter, real, form, value, low, high);
    if (real == OW_F64 && type_size(type) <= 4 && type != OW_U32)
        return to_integer(emitter, narrow(emitter, clamped, "narrow_to_i32", "vf64", OW_I32), type);
    bool is_as_wide = type_size(type) == value.width;
    ow_type whole = is_as_wide ? type : integer_type(value.width, true);
    form = FORMAT(emitter, "__builtin_convertvector(#0, v%s)", ow_type_name(whole));
    Value result = compute1(emitter, whole, form, clamped);
    if (!is_as_wide) return to_integer(emitter, result, type);
    Value overflows = emit_operation(emitter, OP_LESS, high, value);
    return select_lanes(emitter, overflows, constant(emitter, type, scalar_highest(type)), result);
}

Value emit_cast(Emitter *emitter, Value value, ow_type type) {
    if (value.type == type) return value;
    if (type == OW_BOOL)
        return compute1(emitter, type, type_is_half(value.type) ? "(#0 & 0x7FFF) != 0" : "#0 != 0",
                        value);
    if (value.type == OW_BOOL) {
        value = resize(emitter, value, type_size(type));
        Value one = constant(emitter, type, scalar_from_double(type, 1));
        return compute(emitter, type, "(vu64)#0 & (vu64)#1", value, one, (Value){0});
    }
    if (!type_is_float(value.type))
        return (type_is_float(type) ? integer_to_float : to_integer)(emitter, value, type);
    return (type_is_float(type) ? float_to_float : float_to_integer)(emitter, value, type);
}
