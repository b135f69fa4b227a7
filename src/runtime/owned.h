/* Tensors that opweld owns on a device. Each may have a copy on the host, and knows which of the
 * two is stale. The functions here take any tensor, and leave one that is not owned as it is. */
#ifndef OW_RUNTIME_OWNED_H
#define OW_RUNTIME_OWNED_H

#include "runtime/location.h"

/* An uninitialised row-major tensor on the host or on a device. */
ow_status create_at(Location location, ow_type type, int rank, const int64_t *shape,
                    ow_tensor *tensor, ow_error *error);

/* Another library's, for results on one CUDA device. It sets the data of a row-major tensor, and
 * keeps owning that. */
typedef struct Allocator {
    int device_index;
    ow_status (*allocate)(struct Allocator *, ow_tensor *tensor, ow_error *error);
} Allocator;

/* Like create_at(), but from the allocator if there is one for the location. */
ow_status create_result(Location location, Allocator *allocator, ow_type type, int rank,
                        const int64_t *shape, ow_tensor *tensor, ow_error *error);

/* Refuses a view that strays from its owner's memory. */
ow_status check_owner(const ow_tensor *tensor, const char *name, ow_error *error);

bool is_stale_on_device(const ow_tensor *tensor);
/* False unless the tensor has a copy on the host that is up to date. */
bool view_current_host_copy(const ow_tensor *tensor, ow_tensor *view);

/* The tensor's present values on the host, to be read and then released. They stay as they are when
 * a tensor on a device is written, as its host side then moves. So no view of that may be alive. */
ow_status take_snapshot(const ow_tensor *tensor, ow_tensor *snapshot, ow_error *error);

/* Puts the location's stream after the tensor's last use, and brings the device up to date, unless
 * the bytes that are about to be `overwritten` are all that it owns. */
ow_status begin_use(const ow_tensor *tensor, Location location, int64_t overwritten,
                    ow_error *error);

typedef enum Effect {
    EFFECT_NONE,
    EFFECT_WRITTEN,
    EFFECT_SPOILT /* a write failed half way, so a copy on the host is better */
} Effect;

/* After the work has been queued, or has failed. */
ow_status end_use(const ow_tensor *tensor, Location location, Effect effect, ow_error *error);

#endif
