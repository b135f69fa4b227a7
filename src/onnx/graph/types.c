/* ONNX's element types. */
#include "onnx/graph/graph.h"

typedef struct OnnxType {
    const char *name;
    int bits;
    ow_type type;
} OnnxType;

/* By number. */
static const OnnxType onnx_types[] = {
    {"an unknown type", 0}, {"f32", 32, OW_F32},  {"u8", 8, OW_U8},      {"i8", 8, OW_I8},
    {"u16", 16, OW_U16},    {"i16", 16, OW_I16},  {"i32", 32, OW_I32},   {"i64", 64, OW_I64},
    {"string", 0},          {"bool", 8, OW_BOOL}, {"f16", 16, OW_F16},   {"f64", 64, OW_F64},
    {"u32", 32, OW_U32},    {"u64", 64, OW_U64},  {"complex64", 64},     {"complex128", 128},
    {"bf16", 16, OW_BF16},  {"float8e4m3fn", 8},  {"float8e4m3fnuz", 8}, {"float8e5m2", 8},
    {"float8e5m2fnuz", 8},  {"uint4", 4},         {"int4", 4},           {"float4e2m1", 4},
    {"float8e8m0", 8},      {"uint2", 2},         {"int2", 2},           {"float6e2m3", 6},
    {"float6e3m2", 6}};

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
    return facts_of(onnx_type)->name;
}

int onnx_type_bits(int64_t onnx_type) {
    return facts_of(onnx_type)->bits;
}
