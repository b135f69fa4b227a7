/* Values as lists of registers. */
#include "backend/cpu/emitter.h"
#include <inttypes.h>
#include <math.h>

const char *size_text(Emitter *emitter, const Size *size) {
    return name_size(&emitter->namer, size);
}

const char *extent_text(Emitter *emitter, const Size *extent, int most) {
    if (!size_is_constant(extent) || extent->hint > most) return size_text(emitter, extent);
    return print_size(emitter->context, extent);
}

static ow_type held_as(Value value) {
    if (value.type == OW_BOOL) return integer_type(value.width, true);
    return type_is_half(value.type) ? OW_U16 : value.type;
}

const char *lane_type(Value value) {
    return ow_type_name(held_as(value));
}

const char *vector_type(Value value) {
    static const char *const names[TYPE_COUNT] = {
        [OW_F32] = "vf32", "vf64", "vi8", "vi16", "vi32", "vi64", "vu8", "vu16", "vu32", "vu64"};
    return names[held_as(value)];
}

const char *part_name(Emitter *emitter, Value value, int part) {
    if (!value.parts) return FORMAT(emitter, "v%d", value.id);
    return FORMAT(emitter, "v%d_%d", value.id, part);
}

/* Lanes that do not fill the last register lie at its start. */
Value new_value(Emitter *emitter, ow_type type, int width, bool is_uniform) {
    int parts = is_uniform ? 0 : (emitter->lanes * width - 1) / emitter->vector_bytes + 1;
    return (Value){type, width, parts, emitter->value_count++};
}

void define_part(Emitter *emitter, Value value, int part, const char *text) {
    LINE(emitter, "%s %s = (%s)(%s);", vector_type(value), part_name(emitter, value, part),
         vector_type(value), text);
}

Value compute(Emitter *emitter, ow_type type, const char *form, Value first, Value second,
              Value third) {
    Value operands[] = {first, second, third};
    Value result = {type, first.width, 0, emitter->value_count++};
    for (int i = 0; i < 3; i++)
        if (operands[i].parts) result.parts = operands[i].parts;
    for (int part = 0; part < result.parts || part == 0; part++) {
        Text text = text_new(emitter->context);
        for (const char *at = form; *at; at++) {
            if (*at == '#')
                text_add(&text, "%s", part_name(emitter, operands[*++at - '0'], part));
            else
                text_add(&text, "%c", *at);
        }
        define_part(emitter, result, part, text.bytes);
    }
    return result;
}

Value compute1(Emitter *emitter, ow_type type, const char *form, Value operand) {
    return compute(emitter, type, form, operand, (Value){0}, (Value){0});
}

Value splat(Emitter *emitter, ow_type type, const char *scalar) {
    Value value = new_value(emitter, type, type_size(type), true);
    define_part(emitter, value, 0, FORMAT(emitter, "splat_u%d(%s)", 8 * value.width, scalar));
    return value;
}

Value constant(Emitter *emitter, ow_type type, Bits bits) {
    if (type == OW_BOOL) bits = 0 - bits;
    bits = scalar_wrap(integer_type(type_size(type), false), bits);
    return splat(emitter, type, FORMAT(emitter, "0x%" PRIX64, bits));
}

const char *marked_bits(Emitter *emitter, Bits bits) {
    return FORMAT(emitter, "%c0x%" PRIX64 "%c", CONSTANT_MARK, bits, CONSTANT_MARK);
}

Value ramp(Emitter *emitter, ow_type type, const char *start, const char *step) {
    Value value = new_value(emitter, type, type_size(type), false);
    for (int part = 0; part < value.parts; part++)
        define_part(emitter, value, part,
                    FORMAT(emitter, "ramp_u%d(%s, %s, %d)", 8 * value.width, start, step,
                           part * emitter->vector_bytes / value.width));
    return value;
}

int spill(Emitter *emitter, Value value) {
    int id = emitter->value_count++;
    Text list = text_new(emitter->context);
    for (int part = 0; part == 0 || part * emitter->vector_bytes < emitter->lanes * value.width;
         part++)
        text_add(&list, "%s(vu8)%s", part ? ", " : "", part_name(emitter, value, part));
    LINE(emitter, "const vu8 parts%d[] = {%s};", id, list.bytes);
    return id;
}

Value select_lanes(Emitter *emitter, Value mask, Value yes, Value no) {
    if (yes.type == OW_BOOL) {
        int width = mask.parts ? mask.width : yes.parts ? yes.width : no.width;
        yes = resize_mask(emitter, yes, width);
        no = resize_mask(emitter, no, width);
    }
    return compute(emitter, yes.type, FORMAT(emitter, "select_%s(#0, #1, #2)", lane_type(yes)),
                   resize_mask(emitter, mask, yes.width), yes, no);
}

/* ---- Casts, as chains of primitives that keep, double or halve the width of a lane ---- */

static Value widen(Emitter *emitter, Value value, const char *primitive, ow_type type) {
    Value wide = {type, 2 * value.width, 2 * value.parts, emitter->value_count++};
    int rest = emitter->lanes * value.width % emitter->vector_bytes;
    wide.parts -= value.parts && rest && 2 * rest <= emitter->vector_bytes;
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
    Value thin = {type, value.width / 2, (value.parts + 1) / 2, emitter->value_count++};
    for (int part = 0; part < thin.parts || part == 0; part++)
        define_part(emitter, thin, part,
                    FORMAT(emitter, "%s((%s)%s, (%s)%s)", primitive, as,
                           part_name(emitter, value, 2 * part), as,
                           part_name(emitter, value, 2 * part + (2 * part + 1 < value.parts))));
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
