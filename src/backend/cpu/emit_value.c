/* Values as lists of registers. */
#include "backend/cpu/emitter.h"

#include <inttypes.h>

const char *size_text(Emitter *emitter, const Size *size) {
    return name_size(&emitter->namer, size);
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

Value new_value(Emitter *emitter, ow_type type, int width, bool is_uniform) {
    int parts = is_uniform ? 0 : emitter->lanes * width / emitter->vector_bytes;
    if (!is_uniform && parts == 0)
        raise_error(emitter->context, OW_ERR_INTERNAL, "internal error: too few lanes for %s",
                    ow_type_name(type));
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
    for (int part = 0; part == 0 || part < emitter->lanes * value.width / emitter->vector_bytes;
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
