#include "onnx/format/wire.h"
#include "base/file.h"
#include "base/layout.h"
#include "onnx/format/reader.h"
#include "onnx/format/writer.h"
#include <errno.h>
#include <stdio.h>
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

/* ---- Reading ---- */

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

/* ---- Writing ---- */

enum { BUFFER_BYTES = 512 << 10 };

void fail_to_write(ModelWriter *writer, const Sink *sink) {
    raise_error(writer->context, OW_ERR_FILE, "cannot write %s: %s", sink->path, strerror(errno));
}

void flush_sink(ModelWriter *writer, Sink *sink) {
    if (!write_all(sink->draft.descriptor, sink->buffer, sink->buffered))
        fail_to_write(writer, sink);
    sink->buffered = 0;
}

/* At most the buffer's size. */
static char *reserve(ModelWriter *writer, Sink *sink, size_t length) {
    if (!sink->buffer) sink->buffer = allocate(writer->context, BUFFER_BYTES);
    if (length > BUFFER_BYTES - sink->buffered) flush_sink(writer, sink);
    sink->buffered += length;
    return sink->buffer + sink->buffered - length;
}

void put_bytes(ModelWriter *writer, Sink *sink, Bytes bytes) {
    sink->position += (int64_t)bytes.length;
    if (!sink->draft.is_open || !bytes.length) return;
    if (bytes.length <= BUFFER_BYTES) {
        memcpy(reserve(writer, sink, bytes.length), bytes.start, bytes.length);
        return;
    }
    flush_sink(writer, sink);
    if (!write_all(sink->draft.descriptor, bytes.start, bytes.length)) fail_to_write(writer, sink);
}

/* Halved until it fits the buffer, so that a transposed weight is never whole in memory. */
void put_tensor(ModelWriter *writer, Sink *sink, const ow_tensor *tensor) {
    size_t length = (size_t)(span_of(tensor).count * type_size(tensor->type));
    if (!sink->draft.is_open || is_row_major(tensor)) {
        put_bytes(writer, sink, (Bytes){tensor->data, length});
    } else if (length <= BUFFER_BYTES) {
        ow_tensor dense = ow_tensor_view(reserve(writer, sink, length), tensor->type, tensor->rank,
                                         tensor->shape);
        copy_elements(&dense, tensor);
        sink->position += (int64_t)length;
    } else {
        ow_tensor half = *tensor;
        int d = 0;
        while (half.shape[d] == 1) d++;
        half.shape[d] /= 2;
        put_tensor(writer, sink, &half);
        half.data = pointer_at(half.data, half.shape[d] * half.strides[d]);
        half.shape[d] = tensor->shape[d] - half.shape[d];
        put_tensor(writer, sink, &half);
    }
}

static void put_varint(ModelWriter *writer, uint64_t value) {
    char encoded[10];
    size_t length = 0;
    for (; value >= 128; value >>= 7) encoded[length++] = (char)(value | 128);
    encoded[length++] = (char)value;
    put_bytes(writer, &writer->file, (Bytes){encoded, length});
}

static void put_tag(ModelWriter *writer, int number, Wire wire) {
    put_varint(writer, (uint64_t)number << 3 | wire);
}

void put_integer(ModelWriter *writer, int number, int64_t value) {
    put_tag(writer, number, WIRE_VARINT);
    put_varint(writer, (uint64_t)value);
}

void put_real(ModelWriter *writer, int number, float value) {
    put_tag(writer, number, WIRE_32_BITS);
    put_bytes(writer, &writer->file, (Bytes){(const char *)&value, sizeof value});
}

void put_length(ModelWriter *writer, int number, size_t length) {
    put_tag(writer, number, WIRE_BYTES);
    put_varint(writer, length);
}

void put_string(ModelWriter *writer, int number, Bytes bytes) {
    put_length(writer, number, bytes.length);
    put_bytes(writer, &writer->file, bytes);
}

void put_text(ModelWriter *writer, int number, const char *text) {
    put_string(writer, number, (Bytes){text, strlen(text)});
}

void put_fields(ModelWriter *writer, Fields fields) {
    EACH(run, fields) put_bytes(writer, &writer->file, *run);
}

int begin_message(ModelWriter *writer, int number) {
    put_tag(writer, number, WIRE_BYTES);
    if (!writer->file.draft.is_open)
        PUSH(writer->context, writer->lengths, writer->file.position);
    else
        put_varint(writer, (uint64_t)writer->lengths.items[writer->next_length++]);
    return writer->lengths.count - 1;
}

void end_message(ModelWriter *writer, int message) {
    if (writer->file.draft.is_open) return;
    int64_t *length = &writer->lengths.items[message];
    *length = writer->file.position - *length;
    put_varint(writer, (uint64_t)*length); /* for a measure, its place does not matter */
}
