#include "onnx/format/wire.h"

#include <string.h>

enum { HIGHEST_FIELD = (1 << 29) - 1 };

static void skip(Bytes *rest, size_t length) {
    rest->start += length;
    rest->length -= length;
}

bool take_varint(Bytes *rest, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < rest->length && i < 10; i++) {
        unsigned char byte = (unsigned char)rest->start[i];
        *value |= (uint64_t)(byte & 127) << (7 * i);
        if (byte >= 128) continue;
        skip(rest, i + 1);
        return true;
    }
    return false;
}

bool take_number(Bytes *rest, Wire wire, uint64_t *value) {
    if (wire == WIRE_VARINT) return take_varint(rest, value);
    size_t length = wire == WIRE_32_BITS ? 4 : 8;
    if (rest->length < length || (wire != WIRE_32_BITS && wire != WIRE_64_BITS)) return false;
    *value = 0;
    memcpy(value, rest->start, length);
    skip(rest, length);
    return true;
}

bool take_field(Bytes *rest, Field *field) {
    *field = (Field){.whole = *rest};
    uint64_t tag, length = 0;
    if (!take_varint(rest, &tag) || tag >> 3 == 0 || tag >> 3 > HIGHEST_FIELD) return false;
    field->number = (int)(tag >> 3);
    field->wire = (Wire)(tag & 7);
    if (field->wire == WIRE_BYTES && (!take_varint(rest, &length) || length > rest->length))
        return false;
    field->payload = *rest;
    skip(rest, length);
    if (field->wire != WIRE_BYTES && !take_number(rest, field->wire, &field->value)) return false;
    field->payload.length -= rest->length;
    field->whole.length -= rest->length;
    return true;
}

Wire wire_of_list(int field_number) {
    if (field_number == TENSOR_FLOATS) return WIRE_32_BITS;
    return field_number == TENSOR_DOUBLES ? WIRE_64_BITS : WIRE_VARINT;
}
