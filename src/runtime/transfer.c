#include "runtime/transfer.h"

#include "base/layout.h"
#include "base/memory.h"
#include "base/tensor.h"
#include "runtime/owned.h"

#include <string.h>

/* NULL if the bytes would have to be downloaded. */
static const void *find_on_host(Spot spot) {
    ow_tensor copy;
    if (!spot.location.device) return pointer_at(spot.tensor->data, spot.offset);
    return view_current_host_copy(spot.tensor, &copy) ? pointer_at(copy.data, spot.offset) : NULL;
}

ow_status read_bytes(void *to, Spot from, int64_t bytes, ow_error *error) {
    if (bytes == 0) return OW_OK;
    const void *on_host = find_on_host(from);
    if (on_host) {
        memmove(to, on_host, (size_t)bytes);
        return OW_OK;
    }
    TRY(begin_use(from.tensor, from.location, 0, error));
    return download(from.location, to, address_in(from.tensor, from.offset), bytes, error);
}

static ow_status write_bytes(Spot to, const void *from, int64_t bytes, ow_error *error) {
    TRY(begin_use(to.tensor, to.location, bytes, error));
    ow_status status = upload(to.location, address_in(to.tensor, to.offset), from, bytes, error);
    if (status == OW_OK) return end_use(to.tensor, to.location, EFFECT_WRITTEN, error);
    end_use(to.tensor, to.location, EFFECT_SPOILT, NULL);
    return status;
}

ow_status transfer(Spot to, Spot from, int64_t bytes, ow_error *error) {
    if (bytes == 0) return OW_OK;
    if (!to.location.device)
        return read_bytes(pointer_at(to.tensor->data, to.offset), from, bytes, error);
    const void *on_host = find_on_host(from);
    if (on_host) return write_bytes(to, on_host, bytes, error);
    void *between = memory_acquire((size_t)bytes);
    if (!between) return fail_to_allocate(error, (size_t)bytes);
    ow_status status = read_bytes(between, from, bytes, error);
    if (status == OW_OK) status = write_bytes(to, between, bytes, error);
    memory_release(between);
    return status;
}

ow_status bring_to_host(Location location, ow_tensor *result, ow_error *error) {
    ow_tensor remote = *result;
    ow_status status = ow_tensor_create(remote.type, remote.rank, remote.shape, result, error);
    if (status == OW_OK)
        status = read_bytes(result->data, (Spot){location, &remote}, span_of(&remote).high, error);
    ow_tensor_release(&remote);
    return status;
}
