#include "runtime/pool.h"

#include "base/lock.h"
#include "base/memory.h"
#include "runtime/workspace.h"

#include <stdlib.h>

enum { KEEP_COUNT = 256, KEEP_SHARE = 8 }; /* for each device; an eighth of its memory */

static DeviceBlock *kept; /* the latest first */

static void free_blocks(DeviceBlock *list) {
    for (DeviceBlock *block; (block = list); free(block)) {
        Device *device = block->location.device;
        list = block->next;
        if (block->event) device->driver->forget(device, block->event);
        device->driver->release(device, block->address);
    }
}

/* Frees the blocks of a device, or of all, that do not fit the limits beside later ones, and those
 * of graphs that are gone. */
static void trim_to(const Device *device, int64_t bytes, int count) {
    DeviceBlock *unwanted = NULL;
    lock_library();
    for (DeviceBlock **link = &kept, *block; (block = *link);) {
        if ((device && block->location.device != device) || block->is_attached) {
            link = &block->next;
        } else if (!block->capture && block->capacity <= bytes && count-- > 0) {
            bytes -= block->capacity;
            link = &block->next;
        } else {
            *link = block->next;
            block->next = unwanted;
            unwanted = block;
        }
    }
    unlock_library();
    free_blocks(unwanted);
}

void ow_trim_memory(void) {
    unload_retired_kernels();
    trim_to(NULL, 0, 0);
    free_workspaces(NULL);
    memory_trim();
    return_free_pages();
}

static bool was_last_on(const DeviceBlock *block, Location location) {
    return block->location.device == location.device && block->location.stream == location.stream &&
           ((uintptr_t)location.stream != PER_THREAD_STREAM ||
            pthread_equal(block->thread, pthread_self()));
}

/* A block serves a request that leaves at most this much of it spare. */
static int64_t slack_of(int64_t bytes) {
    return bytes / 4;
}

/* If there is none, `is_growing` says whether one was a little too small. */
static DeviceBlock *reuse(Location location, uint64_t capture, int64_t bytes, bool *is_growing) {
    DeviceBlock **link = &kept;
    DeviceBlock *block;
    lock_library();
    for (; (block = *link); link = &block->next) {
        int64_t spare = block->capacity - bytes;
        if (block->capture != capture || !was_last_on(block, location) ||
            llabs(spare) > slack_of(bytes))
            continue;
        if (spare >= 0) break;
        *is_growing = true;
    }
    if (block) *link = block->next;
    unlock_library();
    return block;
}

/* With `spare` bytes more, unless memory is short. */
static ow_status acquire_fresh(Location location, int64_t bytes, int64_t spare, DeviceBlock **block,
                               ow_error *error) {
    const Driver *driver = location.device->driver;
    DeviceBlock *fresh = malloc(sizeof *fresh);
    if (!fresh) return fail_to_allocate(error, sizeof *fresh);
    *fresh =
        (DeviceBlock){.capacity = bytes + spare, .location = location, .thread = pthread_self()};
    ow_status status =
        driver->allocate(location.device, (size_t)fresh->capacity, &fresh->address, error);
    if (status == OW_ERR_MEMORY) {
        fresh->capacity = bytes;
        trim_to(location.device, 0, 0);
        status = driver->allocate(location.device, (size_t)bytes, &fresh->address, error);
    }
    if (status == OW_OK)
        *block = fresh;
    else
        free(fresh);
    return status;
}

static void detach_block(void *block) {
    ((DeviceBlock *)block)->is_attached = false;
}

static ow_status attach_block(DeviceBlock *block, uint64_t capture, ow_error *error) {
    Device *device = block->location.device;
    block->capture = capture;
    block->is_attached = true;
    return device->driver->attach(device, block->location.stream, detach_block, block, error);
}

ow_status acquire_block(Location location, int64_t bytes, DeviceBlock **block, ow_error *error) {
    if (bytes == 0) bytes = 1;
    uint64_t capture = location_capture(location);
    ow_status status = OW_OK;
    bool is_growing = false;
    if ((*block = reuse(location, capture, bytes, &is_growing))) {
        /* The handle may by now be that of a new stream, and the old one may still be at work. */
        status = await_block(*block, location, error);
    } else {
        /* A sequence that grows by a token would otherwise allocate in every call. */
        TRY(acquire_fresh(location, bytes, is_growing ? slack_of(bytes) : 0, block, error));
        if (capture) status = attach_block(*block, capture, error);
    }
    if (status == OW_OK) return OW_OK;
    release_block(*block);
    *block = NULL;
    return status;
}

void release_block(DeviceBlock *block) {
    if (!block) return;
    const Device *device = block->location.device;
    lock_library();
    block->next = kept;
    kept = block;
    unlock_library();
    trim_to(device, device->memory_bytes / KEEP_SHARE, KEEP_COUNT);
}

void free_block(DeviceBlock *block) {
    if (block) block->next = NULL;
    free_blocks(block);
}

ow_status await_block(DeviceBlock *block, Location location, ow_error *error) {
    const Driver *driver = location.device->driver;
    uint64_t capture = location_capture(location);
    if (capture && capture != block->capture)
        return refuse_in_capture(location.device, location.stream,
                                 "use an owned tensor from outside the capture, as opweld would "
                                 "not see its replays; pass a DLPack export of it, or in C a view "
                                 "from ow_tensor_on_device",
                                 error);
    if (!block->is_used || block->marked_in != capture) return OW_OK;
    if (block->location.stream)
        return driver->await(location.device, location.stream, block->event, error);
    return location.stream ? driver->order(location.device, NULL, location.stream, error) : OW_OK;
}

ow_status mark_block(DeviceBlock *block, Location location, ow_error *error) {
    /* Another thread may have read the block meanwhile, and the new mark must cover that too. */
    if (block->is_used && !pthread_equal(block->thread, pthread_self()))
        TRY(await_block(block, location, error));
    if (location.stream)
        TRY(location.device->driver->mark(location.device, location.stream, &block->event, error));
    block->marked_in = block->capture ? location_capture(location) : 0;
    block->location = location;
    block->thread = pthread_self();
    block->is_used = true;
    return OW_OK;
}
