#include "onnx/graph/shared_tensor.h"

#include "base/layout.h"

#include <stdlib.h>

ow_status shared_view(SharedTensor *base, const ow_tensor *view, SharedTensor **stored,
                      ow_error *error) {
    SharedTensor *made = *stored = malloc(sizeof *made);
    if (!made) return fail_to_allocate(error, sizeof *made);
    atomic_init(&made->references, 1);
    atomic_init(&made->twins, NULL);
    made->whereabouts = ON_HOST;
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
    release_twins(stored);
    ow_tensor_release(&stored->tensor);
    free(stored);
}

bool is_row_major(const ow_tensor *tensor) {
    ow_tensor dense;
    tensor_set_view(&dense, NULL, tensor->type, tensor->rank, tensor->shape);
    return have_same_layout(tensor, &dense) || span_of(tensor).count == 0;
}

bool shared_take(SharedTensor *stored, ow_tensor *tensor) {
    SharedTensor *holder = stored->base ? stored->base : stored;
    if (stored->references > 1 || holder->references > 1 || !holder->tensor.owner ||
        is_wide(stored) || stored->tensor.data != holder->tensor.data ||
        !is_row_major(&stored->tensor) ||
        span_of(&stored->tensor).high != span_of(&holder->tensor).high)
        return false;
    *tensor = ow_tensor_view(stored->tensor.data, stored->tensor.type, stored->tensor.rank,
                             stored->tensor.shape);
    tensor->owner = holder->tensor.owner;
    holder->tensor.owner = NULL;
    shared_release(stored);
    return true;
}
