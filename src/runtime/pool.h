/* Blocks of device memory. Freed ones are kept for reuse, as a driver is slow to allocate, and
 * waits for the whole device to free.
 *
 * A block remembers the work last queued on it, by an event, as its stream may be destroyed. It is
 * reused only on that stream, where others whom it was lent to may have queued more.
 *
 * A block that is acquired while its stream is being captured belongs to that CUDA graph. Only the
 * same capture reuses it, and it goes back to the driver once the graph is gone. */
#ifndef OW_RUNTIME_POOL_H
#define OW_RUNTIME_POOL_H

#include "runtime/location.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct DeviceBlock {
    struct DeviceBlock *next;
    DeviceAddress address;
    int64_t capacity;
    Location location; /* of the last use */
    pthread_t thread;
    bool is_used;
    DeviceEvent *event; /* follows the last use, unless that was on the default stream */
    uint64_t capture;   /* that acquired it, or 0 */
    uint64_t marked_in; /* the capture that recorded the event, outside which it means nothing */
    atomic_bool is_attached; /* to that capture's graph, which may still be launched */
} DeviceBlock;

/* The block is ready for work on the location's stream. */
ow_status acquire_block(Location location, int64_t bytes, DeviceBlock **block, ow_error *error);
/* Its uses must have been marked. It may be NULL. */
void release_block(DeviceBlock *block);
/* Gives it back to the driver, which waits for all that may still use it. */
void free_block(DeviceBlock *block);

/* Before work on the block is queued, and after. One thread at a time may call them for a block.
 * A capture may only use its own blocks. */
ow_status await_block(DeviceBlock *block, Location location, ow_error *error);
ow_status mark_block(DeviceBlock *block, Location location, ow_error *error);

#endif
