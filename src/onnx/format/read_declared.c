/* ValueInfoProto. */
#include "base/text.h"
#include "onnx/format/reader.h"

static bool is_placeholder(const char *name) {
    return !name || !*name || has_word(" ? * -1 None ", name);
}

static Dimension read_dimension(const ModelReader *reader, Bytes bytes) {
    Dimension dimension = {-1};
    for (Message message = open_message(reader, "Dimension", bytes); next_field(&message);) {
        if (message.field.number == DIMENSION_EXTENT) dimension.extent = field_integer(&message);
        if (message.field.number == DIMENSION_NAME) dimension.name = field_text(&message);
    }
    /* Exporters write a free extent as -1 too, and a nameless one with some placeholder. */
    if (dimension.extent < 0) dimension.extent = -1;
    if (dimension.extent >= 0 || is_placeholder(dimension.name)) dimension.name = NULL;
    return dimension;
}

static void read_shape(const ModelReader *reader, Bytes bytes, Declared *declared) {
    declared->has_shape = true;
    for (Message message = open_message(reader, "TensorShapeProto", bytes); next_field(&message);)
        if (message.field.number == SHAPE_DIMENSION)
            PUSH(reader->context, declared->shape, read_dimension(reader, field_bytes(&message)));
}

static void read_tensor_type(const ModelReader *reader, Bytes bytes, Declared *declared) {
    for (Message message = open_message(reader, "TypeProto.Tensor", bytes); next_field(&message);) {
        if (message.field.number == TENSOR_TYPE_ELEMENT)
            declared->onnx_type = (int)field_integer(&message);
        if (message.field.number == TENSOR_TYPE_SHAPE)
            read_shape(reader, field_bytes(&message), declared);
    }
    declared->type = storage_type(type_from_onnx(declared->onnx_type));
}

static void read_type(const ModelReader *reader, Bytes bytes, Declared *declared, Declared *tensor);

/* Only an optional may hold a sequence, which also bounds the depth. */
static void read_container(const Message *type, Declared *declared) {
    const ModelReader *reader = type->reader;
    bool is_optional = type->field.number == TYPE_OPTIONAL;
    if (declared->is_sequence || (is_optional && declared->is_optional)) {
        declared->other_kind = "nested sequences or optionals";
        return;
    }
    *(is_optional ? &declared->is_optional : &declared->is_sequence) = true;
    Declared *element = NEW(reader->context, Declared);
    declared->element = element;
    for (Message message = open_message(reader, "TypeProto", field_bytes(type));
         next_field(&message);)
        if (message.field.number == CONTAINER_ELEMENT)
            read_type(reader, field_bytes(&message), declared, element);
}

/* `tensor` is the whole, or its element. */
static void read_type(const ModelReader *reader, Bytes bytes, Declared *declared,
                      Declared *tensor) {
    for (Message message = open_message(reader, "TypeProto", bytes); next_field(&message);) {
        switch (message.field.number) {
        case TYPE_TENSOR: read_tensor_type(reader, field_bytes(&message), tensor); break;
        case TYPE_SEQUENCE:
        case TYPE_OPTIONAL: read_container(&message, declared); break;
        case TYPE_MAP: declared->other_kind = "a map"; break;
        case TYPE_OPAQUE: declared->other_kind = "an opaque value"; break;
        case TYPE_SPARSE: declared->other_kind = "a sparse tensor"; break;
        default: break;
        }
    }
}

const Declared *read_declared(const ModelReader *reader, Bytes bytes, const char **name) {
    Declared *declared = NEW(reader->context, Declared);
    *name = "";
    for (Message message = open_message(reader, "ValueInfoProto", bytes); next_field(&message);) {
        if (message.field.number == INFO_TYPE)
            read_type(reader, field_bytes(&message), declared, declared);
        if (message.field.number == INFO_NAME)
            *name = field_text(&message);
        else
            keep_field(&message, &declared->kept);
    }
    int rank = (declared->element ? declared->element : declared)->shape.count;
    if (rank > OW_MAX_RANK)
        refuse_model(reader, "'%s' has rank %d; ranks go up to %d", *name, rank, OW_MAX_RANK);
    if (declared->element && (declared->onnx_type || declared->has_shape))
        refuse_model(reader, "'%s' is declared both as a tensor and as something else", *name);
    return declared;
}
