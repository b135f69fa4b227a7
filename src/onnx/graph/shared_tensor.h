/* Constant tensors: views of the host's memory, with a count of references. */
#ifndef OW_ONNX_GRAPH_SHARED_TENSOR_H
#define OW_ONNX_GRAPH_SHARED_TENSOR_H

#include "base/tensor.h"

#include <stdatomic.h>

typedef struct SharedTensor {
    atomic_int references;
    struct SharedTensor *base; /* whose memory it views, or NULL */
    ow_tensor tensor;          /* its `owner`, if any, goes with the last reference */
    ow_type type;              /* in the model: it may be narrow, or a half float held as f32 */
    bool is_weight;            /* it lives as long as its model */
} SharedTensor;

/* Uninitialised and row-major. */
ow_status shared_create(ow_type type, int rank, const int64_t *shape, SharedTensor **stored,
                        ow_error *error);
/* Keeps `base` alive. With no base, the memory is someone else's and must outlive the view. */
ow_status shared_view(SharedTensor *base, const ow_tensor *view, SharedTensor **stored,
                      ow_error *error);

/* Both take NULL. */
SharedTensor *shared_retain(SharedTensor *stored);
void shared_release(SharedTensor *stored);

static inline bool is_wide(const SharedTensor *stored) {
    return storage_type(stored->type) != stored->tensor.type;
}

#endif
