/* Writing fields. */
#include "base/file.h"
#include "base/layout.h"
#include "onnx/format/writer.h"

#include <errno.h>
#include <string.h>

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
