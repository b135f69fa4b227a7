#include "base/types.h"

#include "base/text.h"

static const char *const short_names[TYPE_COUNT] = {
    "?", "bool", "f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"};

static const char *const long_names[TYPE_COUNT] = {
    "?",     "bool",  "float16", "bfloat16", "float32", "float64", "int8",
    "int16", "int32", "int64",   "uint8",    "uint16",  "uint32",  "uint64"};

static ow_type find(const char *const *names, const char *name) {
    for (ow_type type = OW_BOOL; type <= OW_U64; type++)
        if (same_text(names[type], name)) return type;
    return OW_AUTO;
}

ow_type type_named(const char *name) {
    return find(short_names, name);
}

ow_type ow_type_from_name(const char *name) {
    ow_type type = type_named(name);
    return type != OW_AUTO ? type : find(long_names, name);
}

const char *ow_type_name(ow_type type) {
    static const char *const narrow_names[] = {"int4",       "int2",           "uint4",
                                               "uint2",      "float4e2m1",     "float6e2m3",
                                               "float6e3m2", "float8e4m3fn",   "float8e4m3fnuz",
                                               "float8e5m2", "float8e5m2fnuz", "float8e8m0"};
    if (type_is_narrow(type)) return narrow_names[type - TYPE_I4];
    return short_names[type_is_valid(type) ? type : OW_AUTO];
}

int ow_type_size(ow_type type) {
    return type_is_valid(type) ? type_size(type) : 0;
}
