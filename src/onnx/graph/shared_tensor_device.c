/* Copies of datums on devices. A view shares those of its base. */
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

static Datum *holder_of(Datum *datum) {
    return datum->base ? datum->base : datum;
}

void release_twins(Datum *datum) {
    for (Twin *twin; (twin = datum->twins); free(twin)) {
        datum->twins = twin->next;
        ow_tensor_release(&twin->bytes);
    }
}

static ow_status fill_twin(const Datum *holder, Residence place, ow_tensor *bytes,
                           ow_error *error) {
    Span span = span_of(&holder->tensor);
    int64_t length = span.high - span.low;
    Site site;
    TRY(open_site(place.device, place.index, &site, error));
    TRY(create_at(site, OW_U8, 1, &length, bytes, error));
    if (holder->whereabouts == UNWRITTEN) return OW_OK;
    return transfer((Spot){site, bytes}, (Spot){{0}, &holder->tensor, span.low}, length, error);
}

/* Two threads may both upload a weight, which does no harm. */
static ow_status find_twin(Datum *holder, Residence place, Twin **found, ow_error *error) {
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

ow_status datum_on_device(Datum *datum, Residence place, bool is_written, ow_tensor *view,
                          ow_error *error) {
    Datum *holder = holder_of(datum);
    Twin *twin;
    TRY(find_twin(holder, place, &twin, error));
    if (is_written) holder->whereabouts = ON_DEVICE;
    int64_t offset =
        (intptr_t)datum->tensor.data - (intptr_t)holder->tensor.data - span_of(&holder->tensor).low;
    *view = datum->tensor;
    view->data = pointer_at(twin->bytes.data, span_of(view).count ? offset : 0);
    view->device = place.device;
    view->device_index = place.index;
    view->memory = twin->bytes.memory;
    view->owner = twin->bytes.owner;
    return OW_OK;
}

bool is_only_on_device(Datum *datum) {
    return holder_of(datum)->whereabouts == ON_DEVICE;
}

ow_status datum_fetch(Datum *datum, ow_error *error) {
    if (!is_only_on_device(datum)) return OW_OK;
    Datum *holder = holder_of(datum);
    Twin *twin = holder->twins;
    Spot from = {.tensor = &twin->bytes};
    TRY(open_site(twin->bytes.device, twin->bytes.device_index, &from.site, error));
    TRY(read_bytes(holder->tensor.data, from, twin->bytes.shape[0], error));
    holder->whereabouts = ON_HOST;
    return OW_OK;
}
