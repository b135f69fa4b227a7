#include "onnx/graph/shared_tensor.h"

#include "base/layout.h"

#include <stdlib.h>

ow_status datum_view(Datum *base, const ow_tensor *view, Datum **datum, ow_error *error) {
    Datum *made = *datum = malloc(sizeof *made);
    if (!made) return fail_to_allocate(error, sizeof *made);
    atomic_init(&made->references, 1);
    atomic_init(&made->twins, NULL);
    made->whereabouts = ON_HOST;
    made->base = datum_retain(base && base->base ? base->base : base);
    made->tensor = *view;
    made->tensor.owner = NULL;
    made->type = view->type;
    return OW_OK;
}

ow_status datum_create(ow_type type, int rank, const int64_t *shape, Datum **datum,
                       ow_error *error) {
    ow_tensor tensor;
    *datum = NULL;
    TRY(ow_tensor_create(type, rank, shape, &tensor, error));
    ow_status status = datum_view(NULL, &tensor, datum, error);
    if (*datum)
        (*datum)->tensor.owner = tensor.owner;
    else
        ow_tensor_release(&tensor);
    return status;
}

Datum *datum_retain(Datum *datum) {
    if (datum) datum->references++;
    return datum;
}

void datum_release(Datum *datum) {
    if (!datum || atomic_fetch_sub(&datum->references, 1) != 1) return;
    datum_release(datum->base);
    release_twins(datum);
    ow_tensor_release(&datum->tensor);
    free(datum);
}

bool is_row_major(const ow_tensor *tensor) {
    ow_tensor dense;
    tensor_set_view(&dense, NULL, tensor->type, tensor->rank, tensor->shape);
    return have_same_layout(tensor, &dense) || span_of(tensor).count == 0;
}

bool datum_take(Datum *datum, ow_tensor *tensor) {
    Datum *holder = datum->base ? datum->base : datum;
    if (datum->references > 1 || holder->references > 1 || !holder->tensor.owner ||
        is_wide(datum) || datum->tensor.data != holder->tensor.data ||
        !is_row_major(&datum->tensor) ||
        span_of(&datum->tensor).high != span_of(&holder->tensor).high)
        return false;
    *tensor = ow_tensor_view(datum->tensor.data, datum->tensor.type, datum->tensor.rank,
                             datum->tensor.shape);
    tensor->owner = holder->tensor.owner;
    holder->tensor.owner = NULL;
    datum_release(datum);
    return true;
}
