#include "onnx/graph/shared_tensor.h"

#include <stdlib.h>

ow_status shared_view(SharedTensor *base, const ow_tensor *view, SharedTensor **stored,
                      ow_error *error) {
    SharedTensor *made = *stored = malloc(sizeof *made);
    if (!made) return fail_to_allocate(error, sizeof *made);
    atomic_init(&made->references, 1);
    made->is_weight = base && base->is_weight;
    made->base = shared_retain(base && base->base ? base->base : base);
    made->tensor = *view;
    made->tensor.owner = NULL;
    made->type = view->type;
    return OW_OK;
}

ow_status shared_create(ow_type type, int rank, const int64_t *shape, SharedTensor **stored,
                        ow_error *error) {
    ow_tensor tensor;
    *stored = NULL;
    TRY(ow_tensor_create(type, rank, shape, &tensor, error));
    ow_status status = shared_view(NULL, &tensor, stored, error);
    if (*stored)
        (*stored)->tensor.owner = tensor.owner;
    else
        ow_tensor_release(&tensor);
    return status;
}

SharedTensor *shared_retain(SharedTensor *stored) {
    if (stored) stored->references++;
    return stored;
}

void shared_release(SharedTensor *stored) {
    if (!stored || atomic_fetch_sub(&stored->references, 1) != 1) return;
    shared_release(stored->base);
    ow_tensor_release(&stored->tensor);
    free(stored);
}
