/* Where memory lies and work is done: the host, or a device with one of its streams. */
#ifndef OW_RUNTIME_LOCATION_H
#define OW_RUNTIME_LOCATION_H

#include "runtime/device/device.h"

typedef struct Location {
    Device *device; /* NULL for the host */
    Stream stream;  /* NULL for the default one, which is never destroyed */
} Location;

/* With this thread's stream. */
Location location_on(Device *device);
ow_status open_location(ow_device kind, int index, Location *location, ow_error *error);

/* The number of the CUDA graph capture that the location's stream is in, or 0. */
static inline uint64_t location_capture(Location location) {
    return stream_capture(location.device, location.stream);
}

/* refuse_in_capture(), for this thread's stream. A device that cannot be opened is left to the
 * checks that follow. */
ow_status refuse_in_capture_on(ow_device kind, int index, const char *action, ow_error *error);

typedef struct DeviceText {
    char text[24];
} DeviceText;

/* "cpu" or "cuda:0". */
DeviceText describe_device(ow_device device, int index);

static inline DeviceAddress address_in(const ow_tensor *tensor, int64_t offset) {
    return (DeviceAddress){tensor->device == OW_OPENCL ? tensor->memory : NULL,
                           (int64_t)((uintptr_t)tensor->data + (uintptr_t)offset)};
}

/* These two are counted, and so are for the elements of tensors. */
ow_status upload(Location location, DeviceAddress to, const void *from, int64_t bytes,
                 ow_error *error);
ow_status download(Location location, void *to, DeviceAddress from, int64_t bytes, ow_error *error);
int64_t upload_count(void);
int64_t download_count(void);

#endif
