/* Reading fields, with errors that say where a file is damaged. */
#include "onnx/format/reader.h"

#include <stdio.h>
#include <string.h>

void refuse_model(const ModelReader *reader, const char *format, ...) {
    char reason[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof reason, format, values);
    va_end(values);
    raise_error(reader->context, OW_ERR_MODEL, "%s: %s", reader->model->path, reason);
}

void refuse_field(const Message *message, const char *fault) {
    const Field *field = &message->field;
    const ModelReader *reader = message->reader;
    const char *which =
        field->number ? format_text(reader->context, "field %d", field->number) : "a field";
    refuse_model(reader, "the file is cut, corrupt or not ONNX: %s of %s, at byte %td, %s", which,
                 message->type, field->whole.start - reader->file, fault);
}

Message open_message(const ModelReader *reader, const char *type, Bytes bytes) {
    return (Message){reader, type, bytes};
}

bool next_field(Message *message) {
    if (message->rest.length == 0) return false;
    if (take_field(&message->rest, &message->field)) return true;
    refuse_field(message, message->field.wire == WIRE_BYTES ? "runs past the end" : "is malformed");
}

static const Field *field_with(const Message *message, Wire wire) {
    if (message->field.wire != wire) refuse_field(message, "has the wrong encoding");
    return &message->field;
}

Bytes field_bytes(const Message *message) {
    return field_with(message, WIRE_BYTES)->payload;
}

const char *field_text(const Message *message) {
    Bytes bytes = field_bytes(message);
    if (memchr(bytes.start, 0, bytes.length)) refuse_field(message, "is a name with a zero byte");
    return copy_text(message->reader->context, bytes.start, bytes.length);
}

int64_t field_integer(const Message *message) {
    return (int64_t)field_with(message, WIRE_VARINT)->value;
}

Bytes field_numbers(const Message *message, Wire wire) {
    Bytes numbers = field_with(message, message->field.wire == wire ? wire : WIRE_BYTES)->payload;
    bool is_whole = wire == WIRE_VARINT
                        ? !numbers.length || !(numbers.start[numbers.length - 1] & 128)
                        : numbers.length % (wire == WIRE_32_BITS ? 4 : 8) == 0;
    if (!is_whole) refuse_field(message, "ends within a number");
    return numbers;
}

void append_integers(const Message *message, IntegerList *list) {
    uint64_t value;
    for (Bytes rest = field_numbers(message, WIRE_VARINT); rest.length;) {
        if (!take_varint(&rest, &value)) refuse_field(message, "is malformed");
        PUSH(message->reader->context, *list, (int64_t)value);
    }
}

void keep_field(const Message *message, Fields *kept) {
    Bytes whole = message->field.whole;
    Bytes *last = kept->count ? &kept->items[kept->count - 1] : NULL;
    if (last && last->start + last->length == whole.start)
        last->length += whole.length;
    else
        PUSH(message->reader->context, *kept, whole);
}

const char *find_text(const ModelReader *reader, const char *type, Bytes bytes, int number) {
    const char *text = "";
    for (Message message = open_message(reader, type, bytes); next_field(&message);)
        if (message.field.number == number) text = field_text(&message);
    return text;
}
