/* The encoding of Protocol Buffers, and the numbers of ONNX's fields. */
#ifndef OW_ONNX_FORMAT_WIRE_H
#define OW_ONNX_FORMAT_WIRE_H

#include "onnx/graph/graph.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "weights are used as they lie in the file, which is little-endian"
#endif

typedef enum Wire { WIRE_VARINT, WIRE_64_BITS, WIRE_BYTES, WIRE_32_BITS = 5 } Wire;

/* clang-format off */
enum { MODEL_IR_VERSION = 1, MODEL_GRAPH = 7, MODEL_OPSET = 8, MODEL_METADATA = 14,
       MODEL_TRAINING = 20, MODEL_FUNCTION = 25 };
enum { OPSET_DOMAIN = 1, OPSET_VERSION };
enum { FUNCTION_NAME = 1, FUNCTION_INPUT = 4, FUNCTION_OUTPUT, FUNCTION_NODE = 7,
       FUNCTION_OPSET = 9, FUNCTION_DOMAIN, FUNCTION_DEFAULT, FUNCTION_OVERLOAD = 13 };
enum { GRAPH_NODE = 1, GRAPH_WEIGHT = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT, GRAPH_VALUE_INFO,
       GRAPH_ANNOTATION, GRAPH_SPARSE_WEIGHT };
enum { ANNOTATION_NAME = 1, ANNOTATION_PARAMETER };
enum { ENTRY_KEY = 1, ENTRY_VALUE };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_OP, NODE_ATTRIBUTE, NODE_DOMAIN = 7,
       NODE_OVERLOAD };
/* The field of an attribute's value follows from its kind, by attribute_field(). */
enum { ATTRIBUTE_NAME_FIELD = 1, ATTRIBUTE_KIND_FIELD = 20, ATTRIBUTE_REFERENCE_FIELD };
enum { TENSOR_DIMS = 1, TENSOR_TYPE, TENSOR_SEGMENT, TENSOR_FLOATS, TENSOR_INT32S, TENSOR_STRINGS,
       TENSOR_INT64S, TENSOR_NAME, TENSOR_RAW, TENSOR_DOUBLES, TENSOR_UINT64S,
       TENSOR_EXTERNAL = 13, TENSOR_LOCATION };
enum { SPARSE_VALUES = 1, SPARSE_INDICES, SPARSE_DIMS };
enum { INFO_NAME = 1, INFO_TYPE };
enum { TYPE_TENSOR = 1, TYPE_SEQUENCE = 4, TYPE_MAP, TYPE_OPAQUE = 7, TYPE_SPARSE, TYPE_OPTIONAL };
enum { TENSOR_TYPE_ELEMENT = 1, TENSOR_TYPE_SHAPE };
enum { CONTAINER_ELEMENT = 1 }; /* of TypeProto.Sequence and TypeProto.Optional */
enum { SHAPE_DIMENSION = 1 };
enum { DIMENSION_EXTENT = 1, DIMENSION_NAME };
/* clang-format on */

static inline int attribute_field(int kind) {
    return kind + (kind <= ATTRIBUTE_GRAPHS ? 1 : 11);
}

typedef struct Field {
    int number;
    Wire wire;
    uint64_t value; /* unless the wire is WIRE_BYTES */
    Bytes payload;  /* after the tag and any length */
    Bytes whole;
} Field;

/* These take something from the front of `rest`. False if it is cut or malformed. */
bool take_varint(Bytes *rest, uint64_t *value);
bool take_field(Bytes *rest, Field *field);
/* From the payload of a repeated field, packed or not, whose numbers have that wire. */
bool take_number(Bytes *rest, Wire wire, uint64_t *value);

/* The wire of the numbers in one of TensorProto's lists. */
Wire wire_of_list(int field_number);

#endif
