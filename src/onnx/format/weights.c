/* A weight's elements as a tensor. */
#include "base/scalar.h"
#include "onnx/format/onnx.h"
#include "onnx/format/wire.h"

#include <string.h>

/* Where the elements lie in the file as they would in memory, or NULL. */
static const char *find_in_place(const Weight *weight) {
    if (weight->raw.start) return weight->raw.start;
    Field field;
    Bytes rest = weight->listed.count == 1 ? weight->listed.items[0] : (Bytes){0};
    bool is_one_list = rest.length && take_field(&rest, &field) && !rest.length;
    return is_one_list && wire_of_list(field.number) != WIRE_VARINT ? field.payload.start : NULL;
}

/* Each number holds the bits of one element. The reader has counted them. */
static void decode_lists(const Weight *weight, char *to) {
    size_t size = (size_t)type_size(weight->type);
    EACH(run, weight->listed) {
        Field field;
        uint64_t value;
        for (Bytes rest = *run; take_field(&rest, &field);) {
            for (; take_number(&field.payload, wire_of_list(field.number), &value); to += size) {
                if (weight->type == OW_BOOL) value = value != 0;
                memcpy(to, &value, size);
            }
        }
    }
}

/* Gives each field of under 8 bits a byte. It goes backwards, so `to` may be where they lie. */
static void unpack(const Weight *weight, const unsigned char *from, char *to) {
    int bits = type_bits(weight->type),
        half = storage_type(weight->type) == OW_I8 ? 1 << (bits - 1) : 0;
    for (int64_t i = weight->count - 1; i >= 0; i--) {
        int64_t at = i * bits;
        int pair = from[at / 8] | (at % 8 + bits > 8 ? from[at / 8 + 1] << 8 : 0);
        to[i] = (char)((((pair >> at % 8) + half) & ((1 << bits) - 1)) - half);
    }
}

/* The row-major position of the nth value of a sparse tensor; negative if it lies outside. */
static int64_t sparse_position(const Weight *weight, const ow_tensor *indices, int64_t n) {
    int parts = indices->rank == 1 ? 1 : weight->rank;
    int64_t position = 0;
    for (int d = 0; d < parts; d++) {
        int64_t extent = indices->rank == 1 ? weight->count : weight->shape[d];
        int64_t index = (int64_t)scalar_load(OW_I64, tensor_element(indices, n * parts + d));
        if (index < 0 || index >= extent) return -1;
        position = position * extent + index;
    }
    return position;
}

static ow_status spread_sparse(const Weight *weight, char *to, ow_error *error) {
    size_t size = (size_t)type_size(weight->type);
    memset(to, 0, (size_t)weight->count * size);
    if (weight->values->count == 0) return OW_OK;
    SharedTensor *values, *indices;
    TRY(open_weight(weight->values, &values, error));
    TRY(open_weight(weight->indices, &indices, error));
    for (int64_t n = 0; n < weight->values->count; n++) {
        int64_t position = sparse_position(weight, &indices->tensor, n);
        if (position < 0)
            return fail(error, OW_ERR_MODEL,
                        "the sparse weight '%s' has an index outside its shape", weight->name);
        memcpy(to + (size_t)position * size, tensor_element(&values->tensor, n), size);
    }
    return OW_OK;
}

static ow_status make_stored(const Weight *weight, SharedTensor **stored, ow_error *error) {
    if (!weight->type)
        return fail(error, OW_ERR_UNSUPPORTED, "weight '%s' has the unsupported type %s",
                    weight->name, onnx_type_name(weight->onnx_type));
    const char *in_place = find_in_place(weight);
    ow_type type = storage_type(weight->type);
    int bits = type_bits(weight->type);
    if (in_place && bits >= 8) {
        ow_tensor view = ow_tensor_view((void *)in_place, type, weight->rank, weight->shape);
        view.read_only = true;
        return shared_view(NULL, &view, stored, error);
    }
    TRY(shared_create(type, weight->rank, weight->shape, stored, error));
    char *to = (*stored)->tensor.data;
    if (weight->values) return spread_sparse(weight, to, error);
    decode_lists(weight, to);
    /* A list has a number for each element of 6 bits. */
    if (bits < 8 && (in_place || bits != 6))
        unpack(weight, (const unsigned char *)(in_place ? in_place : to), to);
    return OW_OK;
}

ow_status open_weight(Weight *weight, SharedTensor **stored, ow_error *error) {
    ow_status status = OW_OK;
    if (!weight->stored) {
        SharedTensor *made = NULL, *none = NULL;
        status = make_stored(weight, &made, error);
        if (made) {
            made->is_weight = true;
            made->type = weight->type;
        }
        if (status != OW_OK || !atomic_compare_exchange_strong(&weight->stored, &none, made))
            shared_release(made);
    }
    *stored = weight->stored;
    return status;
}

Fields strings_of_weight(Context *context, const Weight *weight) {
    Fields texts = {0};
    EACH(run, weight->listed) {
        Field field;
        for (Bytes rest = *run; take_field(&rest, &field);)
            if (field.number == TENSOR_STRINGS) PUSH(context, texts, field.payload);
    }
    return texts;
}
