/* Checks on tensor views, and their descriptions for messages. */
#ifndef OW_BASE_TENSOR_H
#define OW_BASE_TENSOR_H

#include "base/status.h"
#include "base/types.h"

/* The bytes that a view touches lie in [data + low, data + high). */
typedef struct Span {
    int64_t count; /* of elements */
    int64_t low, high;
} Span;

/* Checks the type, rank, shape and strides of the tensor called `name`, and measures it. */
ow_status tensor_check(const ow_tensor *tensor, const char *name, Span *span, ow_error *error);
/* Also refuses elements that have no memory. */
ow_status tensor_check_readable(const ow_tensor *tensor, const char *name, ow_error *error);

/* Makes `tensor` a row-major view without touching the entries beyond its rank. */
void tensor_set_view(ow_tensor *tensor, void *data, ow_type type, int rank, const int64_t *shape);

/* On OpenCL, `data` is an offset, and may be 0. */
static inline bool has_data(const ow_tensor *tensor) {
    return tensor->device == OW_OPENCL ? tensor->memory != NULL : tensor->data != NULL;
}

static inline bool on_same_device(const ow_tensor *left, const ow_tensor *right) {
    return left->device == right->device &&
           (left->device == OW_CPU || left->device_index == right->device_index);
}

/* Adds as numbers, since `data` need not point to anything on the host. */
static inline void *pointer_at(const void *data, int64_t offset) {
    return (void *)((uintptr_t)data + (uintptr_t)offset); /* NOLINT(performance-no-int-to-ptr) */
}

/* How far the element at a row-major position lies from `data`, in bytes. */
int64_t element_offset(const ow_tensor *tensor, int64_t position);
/* The address of the element at a row-major position. */
char *tensor_element(const ow_tensor *tensor, int64_t position);

typedef struct Description {
    char text[OW_MAX_RANK * 22 + 16];
} Description;

/* "f32[2, 3]", or "[2, 3]" for OW_AUTO. */
Description describe_shape(ow_type type, int rank, const int64_t *shape);
Description describe_tensor(const ow_tensor *tensor);

#endif
