/* ONNX's element types. */
#include "onnx/graph/graph.h"

typedef struct OnnxType {
    ow_type type;
    int bits;
    const char *name; /* of one that opweld lacks */
} OnnxType;

/* By number. */
static const OnnxType onnx_types[] = {{OW_AUTO, 0, "an unknown type"},
                                      {OW_F32, 32},
                                      {OW_U8, 8},
                                      {OW_I8, 8},
                                      {OW_U16, 16},
                                      {OW_I16, 16},
                                      {OW_I32, 32},
                                      {OW_I64, 64},
                                      {OW_AUTO, 0, "string"},
                                      {OW_BOOL, 8},
                                      {OW_F16, 16},
                                      {OW_F64, 64},
                                      {OW_U32, 32},
                                      {OW_U64, 64},
                                      {OW_AUTO, 64, "complex64"},
                                      {OW_AUTO, 128, "complex128"},
                                      {OW_BF16, 16},
                                      {TYPE_F8E4M3FN, 8},
                                      {TYPE_F8E4M3FNUZ, 8},
                                      {TYPE_F8E5M2, 8},
                                      {TYPE_F8E5M2FNUZ, 8},
                                      {TYPE_U4, 4},
                                      {TYPE_I4, 4},
                                      {TYPE_F4E2M1, 4},
                                      {TYPE_F8E8M0, 8},
                                      {TYPE_U2, 2},
                                      {TYPE_I2, 2},
                                      {TYPE_F6E2M3, 6},
                                      {TYPE_F6E3M2, 6}};

static const OnnxType *facts_of(int64_t onnx_type) {
    return &onnx_types[onnx_type > 0 && onnx_type < COUNT_OF(onnx_types) ? onnx_type : 0];
}

ow_type type_from_onnx(int64_t onnx_type) {
    return facts_of(onnx_type)->type;
}

int onnx_type_of(ow_type type) {
    for (int i = 0; i < COUNT_OF(onnx_types); i++)
        if (onnx_types[i].type == type) return i;
    return 0;
}

const char *onnx_type_name(int64_t onnx_type) {
    const OnnxType *facts = facts_of(onnx_type);
    return facts->type ? ow_type_name(facts->type) : facts->name;
}

int onnx_type_bits(int64_t onnx_type) {
    return facts_of(onnx_type)->bits;
}

int type_bits(ow_type type) {
    return onnx_type_bits(onnx_type_of(type));
}
