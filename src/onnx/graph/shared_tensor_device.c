/* Copies of stored tensors on devices. A view shares those of its base. */
#include "base/layout.h"
#include "onnx/graph/shared_tensor.h"
#include "runtime/owned.h"
#include "runtime/transfer.h"

#include <stdlib.h>

/* The bytes that the holder spans. */
typedef struct Twin {
    struct Twin *next;
    ow_tensor bytes;
} Twin;

static SharedTensor *holder_of(SharedTensor *stored) {
    return stored->base ? stored->base : stored;
}

void release_twins(SharedTensor *stored) {
    for (Twin *twin; (twin = stored->twins); free(twin)) {
        stored->twins = twin->next;
        ow_tensor_release(&twin->bytes);
    }
}

static ow_status fill_twin(const SharedTensor *holder, Residence place, ow_tensor *bytes,
                           ow_error *error) {
    Span span = span_of(&holder->tensor);
    int64_t length = span.high - span.low;
    Location location;
    TRY(open_location(place.device, place.index, &location, error));
    TRY(create_at(location, OW_U8, 1, &length, bytes, error));
    if (holder->whereabouts == UNWRITTEN) return OW_OK;
    return transfer((Spot){location, bytes}, (Spot){{0}, &holder->tensor, span.low}, length, error);
}

/* Two threads may both upload a weight, which does no harm. */
static ow_status find_twin(SharedTensor *holder, Residence place, Twin **found, ow_error *error) {
    Twin *twin = holder->twins;
    while (twin && (twin->bytes.device != place.device || twin->bytes.device_index != place.index))
        twin = twin->next;
    if ((*found = twin)) return OW_OK;
    if (!(*found = twin = calloc(1, sizeof *twin))) return fail_to_allocate(error, sizeof *twin);
    ow_status status = fill_twin(holder, place, &twin->bytes, error);
    if (status != OW_OK) {
        ow_tensor_release(&twin->bytes);
        free(twin);
        return status;
    }
    twin->next = holder->twins;
    while (!atomic_compare_exchange_weak(&holder->twins, &twin->next, twin)) continue;
    return OW_OK;
}

ow_status shared_on_device(SharedTensor *stored, Residence place, bool is_written, ow_tensor *view,
                           ow_error *error) {
    SharedTensor *holder = holder_of(stored);
    Twin *twin;
    TRY(find_twin(holder, place, &twin, error));
    if (is_written) holder->whereabouts = ON_DEVICE;
    int64_t offset = (intptr_t)stored->tensor.data - (intptr_t)holder->tensor.data -
                     span_of(&holder->tensor).low;
    *view = stored->tensor;
    view->data = pointer_at(twin->bytes.data, span_of(view).count ? offset : 0);
    view->device = place.device;
    view->device_index = place.index;
    view->memory = twin->bytes.memory;
    view->owner = twin->bytes.owner;
    return OW_OK;
}

bool is_only_on_device(SharedTensor *stored) {
    return holder_of(stored)->whereabouts == ON_DEVICE;
}

ow_status shared_download(SharedTensor *stored, ow_error *error) {
    if (!is_only_on_device(stored)) return OW_OK;
    SharedTensor *holder = holder_of(stored);
    Twin *twin = holder->twins;
    Spot from = {.tensor = &twin->bytes};
    TRY(open_location(twin->bytes.device, twin->bytes.device_index, &from.location, error));
    TRY(read_bytes(holder->tensor.data, from, twin->bytes.shape[0], error));
    holder->whereabouts = ON_HOST;
    return OW_OK;
}
