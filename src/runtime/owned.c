#include "runtime/owned.h"

#include "base/layout.h"
#include "base/memory.h"
#include "runtime/pool.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef enum Staleness { NEITHER_STALE, HOST_STALE, DEVICE_STALE } Staleness;

/* Snapshots share it with the tensor, which takes another when its values change. */
typedef struct HostCopy {
    char *bytes;
    atomic_int users;
} HostCopy;

typedef struct Owned {
    pthread_mutex_t mutex; /* held during a transfer, so it is not the library's lock */
    Device *device;
    DeviceBlock *block;
    int64_t bytes;
    HostCopy *host; /* NULL until it is asked for */
    _Atomic Staleness staleness;
} Owned;

static Owned *owner_of(const ow_tensor *tensor) {
    return tensor->device == OW_CPU ? NULL : tensor->owner;
}

static void release_host_copy(HostCopy *copy) {
    if (!copy || --copy->users > 0) return;
    memory_release(copy->bytes);
    free(copy);
}

static void finish_owned(void *memory) {
    Owned *owned = memory;
    release_block(owned->block);
    release_host_copy(owned->host);
    pthread_mutex_destroy(&owned->mutex);
}

ow_status create_at(Location location, ow_type type, int rank, const int64_t *shape,
                    ow_tensor *tensor, ow_error *error) {
    if (!location.device) return ow_tensor_create(type, rank, shape, tensor, error);
    Span span;
    tensor_set_view(tensor, NULL, type, rank, shape);
    TRY(tensor_check(tensor, "the new tensor", &span, error));
    DeviceBlock *block;
    TRY(acquire_block(location, span.high, &block, error));
    Owned *owned = memory_acquire_object(sizeof *owned, finish_owned);
    if (!owned) {
        release_block(block);
        return fail_to_allocate(error, sizeof *owned);
    }
    *owned = (Owned){PTHREAD_MUTEX_INITIALIZER, location.device, block, span.high};
    if (block->capture) owned->staleness = HOST_STALE;
    tensor->data = pointer_at(NULL, block->address.offset);
    tensor->memory = block->address.memory;
    tensor->device = location.device->kind;
    tensor->device_index = location.device->index;
    tensor->owner = owned;
    return OW_OK;
}

ow_status create_result(Location location, Allocator *allocator, ow_type type, int rank,
                        const int64_t *shape, ow_tensor *tensor, ow_error *error) {
    if (!allocator || !location.device || location.device->kind != OW_CUDA ||
        location.device->index != allocator->device_index)
        return create_at(location, type, rank, shape, tensor, error);
    Span span;
    tensor_set_view(tensor, NULL, type, rank, shape);
    TRY(tensor_check(tensor, "the new tensor", &span, error));
    tensor->device = OW_CUDA;
    tensor->device_index = allocator->device_index;
    return allocator->allocate(allocator, tensor, error);
}

ow_status ow_tensor_create_on(ow_device device, int index, ow_type type, int rank,
                              const int64_t *shape, ow_tensor *tensor, ow_error *error) {
    if (!tensor) return fail(error, OW_ERR_ARGUMENT, "ow_tensor_create_on: tensor is NULL");
    Location location;
    tensor_set_view(tensor, NULL, type, rank, shape);
    TRY(open_location(device, index, &location, error));
    return create_at(location, type, rank, shape, tensor, error);
}

static int64_t offset_in_owner(const ow_tensor *tensor) {
    return (int64_t)((uintptr_t)tensor->data - (uintptr_t)owner_of(tensor)->block->address.offset);
}

ow_status check_owner(const ow_tensor *tensor, const char *name, ow_error *error) {
    const Owned *owned = owner_of(tensor);
    if (!owned) return OW_OK;
    Span span = span_of(tensor);
    int64_t offset = offset_in_owner(tensor);
    bool is_inside = span.count == 0 || (offset >= -span.low && offset <= owned->bytes - span.high);
    if (is_inside && tensor->device == owned->device->kind &&
        tensor->device_index == owned->device->index &&
        address_in(tensor, 0).memory == owned->block->address.memory)
        return OW_OK;
    return fail(error, OW_ERR_ARGUMENT,
                "%s (%s) does not lie within the %" PRId64 " bytes of its owner on %s", name,
                describe_tensor(tensor).text, owned->bytes,
                describe_device(owned->device->kind, owned->device->index).text);
}

bool is_stale_on_device(const ow_tensor *tensor) {
    return owner_of(tensor) && owner_of(tensor)->staleness == DEVICE_STALE;
}

static void view_host_copy(const ow_tensor *tensor, ow_tensor *view) {
    void *data = pointer_at(owner_of(tensor)->host->bytes, offset_in_owner(tensor));
    *view = *tensor;
    view->data = data;
    view->device = OW_CPU;
    view->device_index = 0;
    view->memory = view->owner = NULL;
}

bool view_current_host_copy(const ow_tensor *tensor, ow_tensor *view) {
    Owned *owned = owner_of(tensor);
    if (!owned) return false;
    pthread_mutex_lock(&owned->mutex);
    bool is_current = owned->host && owned->staleness != HOST_STALE;
    if (is_current) view_host_copy(tensor, view);
    pthread_mutex_unlock(&owned->mutex);
    return is_current;
}

static ow_status refresh_device(Owned *owned, Location location, int64_t overwritten,
                                ow_error *error) {
    TRY(await_block(owned->block, location, error));
    if (owned->staleness != DEVICE_STALE || overwritten == owned->bytes) return OW_OK;
    TRY(upload(location, owned->block->address, owned->host->bytes, owned->bytes, error));
    TRY(mark_block(owned->block, location, error));
    owned->staleness = NEITHER_STALE;
    return OW_OK;
}

ow_status begin_use(const ow_tensor *tensor, Location location, int64_t overwritten,
                    ow_error *error) {
    Owned *owned = owner_of(tensor);
    if (!owned) return OW_OK;
    pthread_mutex_lock(&owned->mutex);
    ow_status status = refresh_device(owned, location, overwritten, error);
    pthread_mutex_unlock(&owned->mutex);
    return status;
}

ow_status end_use(const ow_tensor *tensor, Location location, Effect effect, ow_error *error) {
    Owned *owned = owner_of(tensor);
    if (!owned) return OW_OK;
    pthread_mutex_lock(&owned->mutex);
    ow_status status = mark_block(owned->block, location, error);
    if (effect == EFFECT_SPOILT && owned->host && owned->staleness != HOST_STALE)
        owned->staleness = DEVICE_STALE;
    else if (effect != EFFECT_NONE)
        owned->staleness = HOST_STALE;
    pthread_mutex_unlock(&owned->mutex);
    return status;
}

/* Gives the tensor a copy on the host that no snapshot shares. */
static ow_status detach_host_copy(Owned *owned, bool keeps_values, ow_error *error) {
    if (owned->host && owned->host->users == 1) return OW_OK;
    HostCopy *copy = malloc(sizeof *copy);
    char *bytes = copy ? memory_acquire((size_t)owned->bytes) : NULL;
    if (!bytes) {
        free(copy);
        return fail_to_allocate(error, (size_t)owned->bytes);
    }
    *copy = (HostCopy){bytes, 1};
    if (owned->host && keeps_values) memcpy(bytes, owned->host->bytes, (size_t)owned->bytes);
    release_host_copy(owned->host);
    owned->host = copy;
    return OW_OK;
}

/* A graph may be replayed at any time, so the host's side of its tensors is always stale. */
static ow_status refresh_host(Owned *owned, ow_access access, int64_t overwritten,
                              ow_error *error) {
    bool is_stale = owned->staleness == HOST_STALE, is_replayed = owned->block->capture != 0;
    if (is_replayed && access != OW_READ)
        return fail(error, OW_ERR_DEVICE,
                    "a tensor that was made in a CUDA graph capture cannot be written on the host");
    if (!owned->host || is_stale || access != OW_READ)
        TRY(detach_host_copy(owned, !is_stale, error));
    if (!is_stale || overwritten == owned->bytes) return OW_OK;
    Location location = location_on(owned->device);
    TRY(await_block(owned->block, location, error));
    TRY(download(location, owned->host->bytes, owned->block->address, owned->bytes, error));
    if (!is_replayed) owned->staleness = NEITHER_STALE;
    return OW_OK;
}

static ow_status check_access(const ow_tensor *tensor, ow_access access, bool on_host,
                              const ow_tensor *view, ow_error *error) {
    Span span;
    if (!tensor || !view) return fail(error, OW_ERR_ARGUMENT, "a tensor or view is NULL");
    if ((unsigned)access > OW_OVERWRITE)
        return fail(error, OW_ERR_ARGUMENT, "%d is not a kind of access", (int)access);
    TRY(tensor_check(tensor, "the tensor", &span, error));
    if (access != OW_READ && tensor->read_only)
        return fail(error, OW_ERR_ARGUMENT, "the tensor (%s) is read-only",
                    describe_tensor(tensor).text);
    if (owner_of(tensor) || on_host == (tensor->device == OW_CPU))
        return check_owner(tensor, "the tensor", error);
    return fail(error, OW_ERR_DEVICE, "the tensor (%s) is only on %s; assign it to one on %s",
                describe_tensor(tensor).text,
                describe_device(tensor->device, tensor->device_index).text,
                on_host ? "the host" : "a device");
}

static int64_t overwritten_by(const ow_tensor *tensor, ow_access access) {
    return access == OW_OVERWRITE && fills_span(tensor) ? element_bytes(tensor) : 0;
}

static void view_plainly(const ow_tensor *tensor, ow_tensor *view) {
    if (view != tensor) *view = *tensor;
    view->owner = NULL;
}

ow_status ow_tensor_on_host(const ow_tensor *tensor, ow_access access, ow_tensor *view,
                            ow_error *error) {
    TRY(check_access(tensor, access, true, view, error));
    Owned *owned = owner_of(tensor);
    if (!owned) {
        view_plainly(tensor, view);
        return OW_OK;
    }
    pthread_mutex_lock(&owned->mutex);
    ow_status status = refresh_host(owned, access, overwritten_by(tensor, access), error);
    if (status == OW_OK && access != OW_READ) owned->staleness = DEVICE_STALE;
    if (status == OW_OK) view_host_copy(tensor, view);
    pthread_mutex_unlock(&owned->mutex);
    return status;
}

static void finish_snapshot(void *keeper) {
    release_host_copy(*(HostCopy **)keeper);
}

ow_status take_snapshot(const ow_tensor *tensor, ow_tensor *snapshot, ow_error *error) {
    Owned *owned = owner_of(tensor);
    if (!owned) return ow_tensor_on_host(tensor, OW_READ, snapshot, error);
    HostCopy **keeper = memory_acquire_object(sizeof(HostCopy *), finish_snapshot);
    if (!keeper) return fail_to_allocate(error, sizeof(HostCopy *));
    pthread_mutex_lock(&owned->mutex);
    ow_status status = refresh_host(owned, OW_READ, 0, error);
    *keeper = status == OW_OK ? owned->host : NULL;
    if (status == OW_OK) {
        owned->host->users++;
        view_host_copy(tensor, snapshot);
        snapshot->owner = keeper;
    }
    pthread_mutex_unlock(&owned->mutex);
    if (status != OW_OK) memory_release((void *)keeper);
    return status;
}

ow_status ow_tensor_on_device(const ow_tensor *tensor, ow_access access, ow_tensor *view,
                              ow_error *error) {
    TRY(check_access(tensor, access, false, view, error));
    if (owner_of(tensor)) {
        Location location = location_on(owner_of(tensor)->device);
        TRY(begin_use(tensor, location, overwritten_by(tensor, access), error));
        TRY(end_use(tensor, location, access == OW_READ ? EFFECT_NONE : EFFECT_WRITTEN, error));
    }
    view_plainly(tensor, view);
    return OW_OK;
}
