/* Facts about the element types. */
#ifndef OW_BASE_TYPES_H
#define OW_BASE_TYPES_H

#include "opweld.h"

enum { TYPE_COUNT = OW_U64 + 1 };

/* ONNX's narrow types, which go on from ow_type. Only a model's values have them, never a tensor or
 * a formula: those hold a byte for each element, an integer as its value and a float as its bits.
 */
#define TYPE_I4 ((ow_type)TYPE_COUNT)
#define TYPE_I2 (TYPE_I4 + 1)
#define TYPE_U4 (TYPE_I4 + 2)
#define TYPE_U2 (TYPE_I4 + 3)
#define TYPE_F4E2M1 (TYPE_I4 + 4)
#define TYPE_F6E2M3 (TYPE_I4 + 5)
#define TYPE_F6E3M2 (TYPE_I4 + 6)
#define TYPE_F8E4M3FN (TYPE_I4 + 7)
#define TYPE_F8E4M3FNUZ (TYPE_I4 + 8)
#define TYPE_F8E5M2 (TYPE_I4 + 9)
#define TYPE_F8E5M2FNUZ (TYPE_I4 + 10)
#define TYPE_F8E8M0 (TYPE_I4 + 11)

static inline bool type_is_narrow(ow_type type) {
    return type >= TYPE_I4 && type <= TYPE_F8E8M0;
}

static inline bool type_is_narrow_integer(ow_type type) {
    return type >= TYPE_I4 && type <= TYPE_U2;
}

/* Of the tensor that holds such elements. */
static inline ow_type storage_type(ow_type type) {
    return !type_is_narrow(type) ? type : type <= TYPE_I2 ? OW_I8 : OW_U8;
}

static inline bool type_is_valid(ow_type type) {
    return type >= OW_BOOL && type <= OW_U64;
}

static inline bool type_is_float(ow_type type) {
    return type >= OW_F16 && type <= OW_F64;
}

static inline bool type_is_half(ow_type type) {
    return type == OW_F16 || type == OW_BF16;
}

static inline bool type_is_signed(ow_type type) {
    return type >= OW_I8 && type <= OW_I64;
}

static inline bool type_is_unsigned(ow_type type) {
    return type >= OW_U8 && type <= OW_U64;
}

static inline bool type_is_integer(ow_type type) {
    return type_is_signed(type) || type_is_unsigned(type);
}

static inline int type_size(ow_type type) {
    static const signed char sizes[TYPE_COUNT] = {0, 1, 2, 2, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8};
    return sizes[storage_type(type)];
}

/* The type that arithmetic on `type` is done in. */
static inline ow_type wide_type(ow_type type) {
    return type_is_half(type) ? OW_F32 : type;
}

/* `bytes` is 1, 2, 4 or 8. */
static inline ow_type integer_type(int bytes, bool is_signed) {
    return (ow_type)((is_signed ? OW_I8 : OW_U8) + __builtin_ctz((unsigned)bytes));
}

/* The type that .ow text calls `name`, or OW_AUTO. */
ow_type type_named(const char *name);

#endif
