#include "runtime/location.h"

#include <stdatomic.h>
#include <stdio.h>

static _Thread_local Stream current_stream;
static _Atomic int64_t uploads, downloads;

void ow_set_stream(void *stream) {
    current_stream = stream;
}

void *ow_get_stream(void) {
    return current_stream;
}

Location location_on(Device *device) {
    bool has_streams = device && device->kind == OW_CUDA;
    return (Location){
        device, has_streams && (uintptr_t)current_stream != LEGACY_STREAM ? current_stream : NULL};
}

ow_status open_location(ow_device kind, int index, Location *location, ow_error *error) {
    Device *device = NULL;
    *location = (Location){0};
    if (kind != OW_CPU) TRY(open_device(kind, index, &device, error));
    *location = location_on(device);
    return OW_OK;
}

ow_status refuse_in_capture_on(ow_device kind, int index, const char *action, ow_error *error) {
    Location location;
    if (kind != OW_CUDA || open_location(kind, index, &location, NULL) != OW_OK) return OW_OK;
    return refuse_in_capture(location.device, location.stream, action, error);
}

DeviceText describe_device(ow_device device, int index) {
    DeviceText result = {"cpu"};
    if (device != OW_CPU)
        snprintf(result.text, sizeof result.text, "%s:%d", ow_device_name(device), index);
    return result;
}

ow_status ow_synchronize(ow_device device, int index, ow_error *error) {
    Location location;
    TRY(open_location(device, index, &location, error));
    return location.device
               ? location.device->driver->synchronize(location.device, location.stream, error)
               : OW_OK;
}

ow_status upload(Location location, DeviceAddress to, const void *from, int64_t bytes,
                 ow_error *error) {
    if (bytes == 0) return OW_OK;
    uploads++;
    return location.device->driver->upload(location.device, location.stream, to, from,
                                           (size_t)bytes, error);
}

ow_status download(Location location, void *to, DeviceAddress from, int64_t bytes,
                   ow_error *error) {
    if (bytes == 0) return OW_OK;
    downloads++;
    return location.device->driver->download(location.device, location.stream, to, from,
                                             (size_t)bytes, error);
}

int64_t upload_count(void) {
    return uploads;
}

int64_t download_count(void) {
    return downloads;
}
