/* Where memory lies and work is done: the host, or a device with one of its streams. */
#ifndef OW_RUNTIME_LOCATION_H
#define OW_RUNTIME_LOCATION_H

#include "runtime/device/device.h"

typedef struct Site {
    Device *device; /* NULL for the host */
    Stream stream;  /* NULL for the default one, which is never destroyed */
} Site;

/* With this thread's stream. */
Site site_on(Device *device);
ow_status open_site(ow_device kind, int index, Site *site, ow_error *error);

/* The number of the CUDA graph capture that the site's stream is in, or 0. */
static inline uint64_t site_capture(Site site) {
    return stream_capture(site.device, site.stream);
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
ow_status upload(Site site, DeviceAddress to, const void *from, int64_t bytes, ow_error *error);
ow_status download(Site site, void *to, DeviceAddress from, int64_t bytes, ow_error *error);
int64_t upload_count(void);
int64_t download_count(void);

#endif
