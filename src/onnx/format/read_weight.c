/* TensorProto and SparseTensorProto. The elements are counted, and left where they are. */
#include "onnx/format/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* What a tensor's fields say of its elements. */
typedef struct Contents {
    int64_t listed[TENSOR_UINT64S + 1]; /* how many numbers, by field */
    bool is_external;
    const char *location, *offset, *length;
} Contents;

static int64_t count_numbers(const Message *message) {
    if (message->field.number == TENSOR_STRINGS) return field_bytes(message).start != NULL;
    Wire wire = wire_of_list(message->field.number);
    Bytes numbers = field_numbers(message, wire);
    if (wire != WIRE_VARINT) return (int64_t)numbers.length / (wire == WIRE_32_BITS ? 4 : 8);
    int64_t count = 0;
    for (uint64_t value; numbers.length; count++)
        if (!take_varint(&numbers, &value)) refuse_field(message, "is malformed");
    return count;
}

static void read_external_entry(const ModelReader *reader, Bytes bytes, Contents *contents) {
    const char *key = find_text(reader, "StringStringEntryProto", bytes, ENTRY_KEY);
    const char *value = find_text(reader, "StringStringEntryProto", bytes, ENTRY_VALUE);
    if (same_text(key, "location")) contents->location = value;
    if (same_text(key, "offset")) contents->offset = value;
    if (same_text(key, "length")) contents->length = value;
}

static const char *describe_weight(const ModelReader *reader, const Weight *weight) {
    return format_text(reader->context, "weight '%s' is %s%s", weight->name,
                       onnx_type_name(weight->onnx_type),
                       describe_shape(OW_AUTO, weight->rank, weight->shape).text);
}

static void set_shape(const ModelReader *reader, Weight *weight, IntegerList shape) {
    if (shape.count > OW_MAX_RANK)
        refuse_model(reader, "weight '%s' has rank %d; ranks go up to %d", weight->name,
                     shape.count, OW_MAX_RANK);
    weight->rank = shape.count;
    weight->shape = shape.items;
    weight->count = 1;
    int64_t bits = 128; /* of the widest type, and with no extent counted as zero */
    EACH(extent, shape) {
        if (*extent < 0 || (*extent > 0 && __builtin_mul_overflow(bits, *extent, &bits)))
            refuse_model(reader, "%s, which is no possible shape", describe_weight(reader, weight));
        weight->count *= *extent;
    }
}

static size_t needed_bytes(const Weight *weight) {
    return (size_t)(weight->count * onnx_type_bits(weight->onnx_type) + 7) / 8;
}

static size_t read_position(const ModelReader *reader, const Weight *weight, const char *text) {
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end || errno || value < 0)
        refuse_model(reader, "the external data of weight '%s' has the offset or length '%s'",
                     weight->name, text);
    return (size_t)value;
}

static Bytes find_external(ModelReader *reader, const Weight *weight, const Contents *contents) {
    if (!contents->location)
        refuse_model(reader, "weight '%s' has external data with no location", weight->name);
    Bytes file = map_data_file(reader, weight, contents->location);
    size_t offset = contents->offset ? read_position(reader, weight, contents->offset) : 0;
    size_t length =
        contents->length ? read_position(reader, weight, contents->length) : needed_bytes(weight);
    if (offset > file.length || length > file.length - offset)
        refuse_model(reader,
                     "weight '%s' takes %zu bytes from byte %zu of '%s', which has only %zu",
                     weight->name, length, offset, contents->location, file.length);
    return (Bytes){file.start + offset, length};
}

static int list_of(ow_type type) {
    switch (type) {
    case OW_F32: return TENSOR_FLOATS;
    case OW_F64: return TENSOR_DOUBLES;
    case OW_I64: return TENSOR_INT64S;
    case OW_U32:
    case OW_U64: return TENSOR_UINT64S;
    default: return TENSOR_INT32S;
    }
}

static void check_size(const ModelReader *reader, Weight *weight, const Contents *contents) {
    int64_t listed = 0;
    for (int i = 0; i < COUNT_OF(contents->listed); i++) listed += contents->listed[i];
    if (weight->raw.start && (weight->raw.length || !listed)) {
        weight->listed.count = 0;
        if (onnx_type_bits(weight->onnx_type) && weight->raw.length != needed_bytes(weight))
            refuse_model(reader, "%s, which takes %zu bytes, but it has %zu",
                         describe_weight(reader, weight), needed_bytes(weight), weight->raw.length);
        return;
    }
    weight->raw.start = NULL;
    if (!weight->type) return;
    if (listed != contents->listed[list_of(weight->type)])
        refuse_model(reader, "%s, but lists elements of another type",
                     describe_weight(reader, weight));
    int bits = type_bits(weight->type);
    bool is_packed = bits == 2 || bits == 4; /* each number is a byte of them */
    int64_t needed = is_packed ? (int64_t)needed_bytes(weight) : weight->count;
    if (listed != needed)
        refuse_model(reader, "%s, which takes %" PRId64 " %s, but it has %" PRId64,
                     describe_weight(reader, weight), needed, is_packed ? "bytes" : "elements",
                     listed);
}

Weight *read_weight(ModelReader *reader, Bytes bytes) {
    Weight *weight = new_weight(reader->context, reader->model);
    Contents contents = {.is_external = false};
    IntegerList shape = {0};
    for (Message message = open_message(reader, "TensorProto", bytes); next_field(&message);) {
        switch (message.field.number) {
        case TENSOR_DIMS: append_integers(&message, &shape); break;
        case TENSOR_TYPE: weight->onnx_type = (int)field_integer(&message); break;
        case TENSOR_NAME: weight->name = field_text(&message); break;
        case TENSOR_RAW: weight->raw = field_bytes(&message); break;
        case TENSOR_LOCATION: contents.is_external = field_integer(&message) == 1; break;
        case TENSOR_EXTERNAL: read_external_entry(reader, field_bytes(&message), &contents); break;
        case TENSOR_FLOATS:
        case TENSOR_INT32S:
        case TENSOR_STRINGS:
        case TENSOR_INT64S:
        case TENSOR_DOUBLES:
        case TENSOR_UINT64S:
            contents.listed[message.field.number] += count_numbers(&message);
            keep_field(&message, &weight->listed);
            break;
        default: keep_field(&message, &weight->kept);
        }
    }
    weight->type = type_from_onnx(weight->onnx_type);
    if (!weight->onnx_type) refuse_model(reader, "weight '%s' has no type", weight->name);
    set_shape(reader, weight, shape);
    if (contents.is_external) weight->raw = find_external(reader, weight, &contents);
    check_size(reader, weight, &contents);
    return weight;
}

Weight *read_sparse_weight(ModelReader *reader, Bytes bytes) {
    Weight *weight = new_weight(reader->context, reader->model);
    IntegerList shape = {0};
    for (Message message = open_message(reader, "SparseTensorProto", bytes);
         next_field(&message);) {
        switch (message.field.number) {
        case SPARSE_VALUES: weight->values = read_weight(reader, field_bytes(&message)); break;
        case SPARSE_INDICES: weight->indices = read_weight(reader, field_bytes(&message)); break;
        case SPARSE_DIMS: append_integers(&message, &shape); break;
        default: keep_field(&message, &weight->kept);
        }
    }
    if (!weight->values) refuse_model(reader, "a sparse weight has no values");
    weight->name = weight->values->name;
    weight->onnx_type = weight->values->onnx_type;
    weight->type = weight->values->type;
    set_shape(reader, weight, shape);
    const Weight *indices = weight->indices;
    bool fits = indices && indices->type == OW_I64 && indices->rank > 0 &&
                indices->shape[0] == weight->values->count &&
                (indices->rank == 1 || (indices->rank == 2 && indices->shape[1] == weight->rank));
    if (!fits && weight->values->count > 0)
        refuse_model(reader, "the indices of the sparse weight '%s' do not match its values",
                     weight->name);
    return weight;
}
