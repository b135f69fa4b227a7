/* What the files of the OpenCL driver share. */
#ifndef OW_RUNTIME_DEVICE_OPENCL_DEVICE_H
#define OW_RUNTIME_DEVICE_OPENCL_DEVICE_H

#include "runtime/device/backend.h"
#include "runtime/device/opencl_api.h"

enum { OPENCL_CONSTANTS(AS_ENUMERATOR) };

typedef struct OpenclFunctions {
    OPENCL_FUNCTIONS(AS_POINTER)
} OpenclFunctions;

typedef struct OpenclDevice {
    Device base;
    const OpenclFunctions *api;
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;
    uint64_t largest_buffer, buffer_flags;
    bool waits_for_launches;
    const char *flags;
    char identity[IDENTITY_BYTES];
} OpenclDevice;

extern const Driver opencl_driver;

/* The status for an OpenCL code. `action` follows "cannot". */
ow_status check_opencl(const Device *device, int32_t code, const char *action, ow_error *error);

/* Fails unless a sample of f32 arithmetic has the host's bits. */
ow_status try_arithmetic(Device *device, ow_error *error);

#endif
