/* Starting CUDA's driver, and describing a device. */
#include "runtime/device/cuda_device.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_THREADS = 1024, MOST_SHARED_BYTES = 48 << 10 }; /* more would have to be asked for */

static CudaFunctions api;

ow_status check_cuda(const CudaDevice *device, unsigned code, const char *action, ow_error *error) {
    if (code == CUDA_SUCCESS) return OW_OK;
    const char *name = NULL, *meaning = NULL;
    api.cuGetErrorName(code, &name);
    api.cuGetErrorString(code, &meaning);
    bool is_full = code == CUDA_ERROR_OUT_OF_MEMORY;
    /* Another library may have started CUDA in the parent. */
    const char *advice =
        code == CUDA_ERROR_NOT_INITIALIZED ? "; CUDA cannot be used after fork()" : "";
    return fail(error, is_full ? OW_ERR_MEMORY : OW_ERR_DEVICE,
                "%scuda:%d cannot %s: %s (%s, %u)%s", is_full ? "out of memory: " : "",
                device->base.index, action, meaning ? meaning : "unknown error",
                name ? name : "CUresult", code, advice);
}

static ow_status load_library(ow_error *error) {
    static const char *const symbols[] = {CUDA_FUNCTIONS(AS_SYMBOL)};
    static bool is_loaded;
    if (is_loaded) return OW_OK;
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail(error, OW_ERR_DEVICE, "CUDA needs NVIDIA's driver, which is not installed: %s",
                    dlerror());
    const char *missing = find_functions(library, symbols, COUNT_OF(symbols), &api);
    if (missing) {
        dlclose(library);
        return fail(error, OW_ERR_DEVICE, "NVIDIA's driver is too old: it lacks %s", missing);
    }
    is_loaded = true;
    return OW_OK;
}

ow_status count_cuda(int *count, ow_error *error) {
    TRY(load_library(error));
    note_start(OW_CUDA);
    *count = 0;
    unsigned code = api.cuInit(0);
    if (code == CUDA_SUCCESS) code = api.cuDeviceGetCount(count);
    return code == CUDA_ERROR_NO_DEVICE ? OW_OK
                                        : check_cuda(&(CudaDevice){0}, code, "start", error);
}

static ow_status describe(CudaDevice *device, ow_error *error) {
    int major = 0, minor = 0, threads = 0, shared_bytes = 0, reads_pageable = 0, version = 0;
    const struct {
        unsigned name;
        int *value;
    } attributes[] = {{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
                      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
                      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &threads},
                      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, &shared_bytes},
                      {CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, &reads_pageable}};
    Gpu *gpu = &device->base.gpu;
    size_t memory_bytes = 0;
    unsigned code = api.cuDriverGetVersion(&version);
    if (!code) code = api.cuDeviceGetName(gpu->name, sizeof gpu->name - 1, device->handle);
    if (!code) code = api.cuDeviceTotalMem(&memory_bytes, device->handle);
    for (int i = 0; i < COUNT_OF(attributes) && !code; i++)
        code = api.cuDeviceGetAttribute(attributes[i].value, attributes[i].name, device->handle);
    TRY(check_cuda(device, code, "describe itself", error));
    gpu->most_threads = threads < MOST_THREADS ? threads : MOST_THREADS;
    gpu->shared_bytes = shared_bytes < MOST_SHARED_BYTES ? shared_bytes : MOST_SHARED_BYTES;
    gpu->capability = 10 * major + minor;
    device->base.memory_bytes = (int64_t)memory_bytes;
    device->reads_pageable_memory = reads_pageable;

    TRY(find_nvrtc((NvrtcNeeds){version / 1000, gpu->capability}, &device->nvrtc, error));
    char compiler[256];
    describe_nvrtc(&device->nvrtc, compiler, sizeof compiler);
    snprintf(device->identity, sizeof device->identity, "%s; sm_%d%d; driver %d; %s", gpu->name,
             major, minor, version, compiler);
    device->base.identity = device->identity;
    return OW_OK;
}

ow_status open_cuda(int index, Device **opened, ow_error *error) {
    CudaDevice *device = calloc(1, sizeof *device);
    if (!device) return fail_to_allocate(error, sizeof *device);
    Gpu gpu = {OW_CUDA, .argument_bytes = CUDA_ARGUMENT_BYTES, .has_f64 = true};
    device->base = (Device){&cuda_driver, OW_CUDA, index, gpu};
    device->base.gpu.find_library = find_cublas;
    device->base.gpu.device = device;
    device->cublas = (Cublas){PTHREAD_MUTEX_INITIALIZER};
    device->api = &api;
    ow_status status = check_cuda(device, api.cuDeviceGet(&device->handle, index), "start", error);
    if (status == OW_OK) status = describe(device, error);
    if (status == OW_OK)
        *opened = &device->base;
    else
        free(device);
    return status;
}
