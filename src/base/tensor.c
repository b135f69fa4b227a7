#include "base/tensor.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>

Description describe_shape(ow_type type, int rank, const int64_t *shape) {
    Description result;
    char *at = result.text;
    at += sprintf(at, "%s[", type == OW_AUTO ? "" : ow_type_name(type));
    for (int d = 0; d < rank; d++) at += sprintf(at, "%s%" PRId64, d ? ", " : "", shape[d]);
    sprintf(at, "]");
    return result;
}

Description describe_tensor(const ow_tensor *tensor) {
    return describe_shape(tensor->type, tensor->rank, tensor->shape);
}

static ow_status check_header(const ow_tensor *tensor, const char *name, ow_error *error) {
    if (!type_is_valid(tensor->type))
        return fail(error, OW_ERR_TYPE, "%s has the unknown type %d", name, (int)tensor->type);
    if (tensor->rank < 0 || tensor->rank > OW_MAX_RANK)
        return fail(error, OW_ERR_SHAPE, "%s has rank %d; ranks go from 0 to %d", name,
                    tensor->rank, OW_MAX_RANK);
    if ((unsigned)tensor->device > OW_OPENCL)
        return fail(error, OW_ERR_DEVICE, "%s is on the unknown device %d", name,
                    (int)tensor->device);
    return OW_OK;
}

/* Extents must multiply without overflow even beside a zero, as strides are made from them. */
static ow_status count_elements(const ow_tensor *tensor, const char *name, int64_t *count,
                                ow_error *error) {
    int64_t bytes = type_size(tensor->type);
    *count = 1;
    for (int d = 0; d < tensor->rank; d++) {
        int64_t extent = tensor->shape[d];
        if (extent < 0)
            return fail(error, OW_ERR_SHAPE, "%s has a negative extent: %s", name,
                        describe_tensor(tensor).text);
        if (extent > 0 && __builtin_mul_overflow(bytes, extent, &bytes))
            return fail(error, OW_ERR_SHAPE, "%s is too large: the bytes of %s overflow 64 bits",
                        name, describe_tensor(tensor).text);
        *count *= extent;
    }
    return OW_OK;
}

ow_status tensor_check(const ow_tensor *tensor, const char *name, Span *span, ow_error *error) {
    const int64_t farthest = INT64_MAX / 128; /* leaves room to add up 32 dimensions, twice */
    *span = (Span){0};
    TRY(check_header(tensor, name, error));
    TRY(count_elements(tensor, name, &span->count, error));
    if (span->count == 0) return OW_OK;
    span->high = type_size(tensor->type);
    for (int d = 0; d < tensor->rank; d++) {
        int64_t reach;
        if (__builtin_mul_overflow(tensor->shape[d] - 1, tensor->strides[d], &reach) ||
            reach > farthest || reach < -farthest)
            return fail(
                error, OW_ERR_SHAPE,
                "%s is too large: %s with the strides %s; a dimension spans less than 2^56 bytes",
                name, describe_tensor(tensor).text,
                describe_shape(OW_AUTO, tensor->rank, tensor->strides).text);
        *(reach < 0 ? &span->low : &span->high) += reach;
    }
    return OW_OK;
}

ow_status tensor_check_readable(const ow_tensor *tensor, const char *name, ow_error *error) {
    Span span;
    TRY(tensor_check(tensor, name, &span, error));
    if (!span.count || has_data(tensor)) return OW_OK;
    return fail(error, OW_ERR_ARGUMENT, "%s is %s, but its data is NULL", name,
                describe_tensor(tensor).text);
}

void tensor_set_view(ow_tensor *tensor, void *data, ow_type type, int rank, const int64_t *shape) {
    tensor->data = data;
    tensor->type = type;
    tensor->rank = rank;
    tensor->device = OW_CPU;
    tensor->device_index = 0;
    tensor->memory = NULL;
    tensor->read_only = false;
    tensor->owner = NULL;
    uint64_t stride = (uint64_t)ow_type_size(type);
    for (int d = rank <= OW_MAX_RANK ? rank : 0; d > 0; d--) {
        tensor->shape[d - 1] = shape ? shape[d - 1] : -1;
        tensor->strides[d - 1] = (int64_t)stride;
        stride *= (uint64_t)tensor->shape[d - 1];
    }
}

int64_t element_offset(const ow_tensor *tensor, int64_t position) {
    int64_t offset = 0;
    for (int d = tensor->rank - 1; d >= 0; d--) {
        offset += position % tensor->shape[d] * tensor->strides[d];
        position /= tensor->shape[d];
    }
    return offset;
}

char *tensor_element(const ow_tensor *tensor, int64_t position) {
    return (char *)tensor->data + element_offset(tensor, position);
}

ow_tensor ow_tensor_view(void *data, ow_type type, int rank, const int64_t *shape) {
    ow_tensor tensor = {0};
    tensor_set_view(&tensor, data, type, rank, shape);
    return tensor;
}

ow_status ow_tensor_create(ow_type type, int rank, const int64_t *shape, ow_tensor *tensor,
                           ow_error *error) {
    if (!tensor) return fail(error, OW_ERR_ARGUMENT, "ow_tensor_create: tensor is NULL");
    Span span;
    tensor_set_view(tensor, NULL, type, rank, shape);
    TRY(tensor_check(tensor, "the new tensor", &span, error));
    tensor->data = tensor->owner = memory_acquire((size_t)span.high);
    if (tensor->data) return OW_OK;
    return fail(error, OW_ERR_MEMORY, "out of memory: cannot allocate %" PRId64 " bytes for %s",
                span.high, describe_tensor(tensor).text);
}

void ow_tensor_release(ow_tensor *tensor) {
    if (!tensor || !tensor->owner) return;
    memory_release(tensor->owner);
    tensor->data = tensor->memory = tensor->owner = NULL;
}
