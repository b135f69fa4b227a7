/* Finding an OpenCL device, and deciding whether it can be used. */
#include "runtime/device/opencl_device.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_THREADS = 256, MOST_SHARED_BYTES = 32 << 10, MOST_ARGUMENT_BYTES = 4096 };
enum { MOST_PLATFORMS = 16, TEXT_BYTES = 256 };

#define COMMON_FLAGS "-w -cl-std=CL1.2"

static OpenclFunctions api;
static cl_device_id ids[MOST_DEVICES];
static int id_count;

static ow_status load_library(ow_error *error) {
    static const char *const symbols[] = {OPENCL_FUNCTIONS(AS_SYMBOL)};
    static bool is_loaded;
    if (is_loaded) return OW_OK;
    void *library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) return fail(error, OW_ERR_DEVICE, "OpenCL is not installed: %s", dlerror());
    /* A preloaded driver, which is how Oclgrind comes, stands in for the loader. */
    void *source = dlsym(RTLD_DEFAULT, symbols[0]) ? RTLD_DEFAULT : library;
    const char *missing = find_functions(source, symbols, COUNT_OF(symbols), &api);
    if (missing) {
        dlclose(library);
        return fail(error, OW_ERR_DEVICE, "libOpenCL.so.1 is older than 1.2: it lacks %s", missing);
    }
    is_loaded = true;
    return OW_OK;
}

static void add_devices(cl_platform_id platform, uint64_t type) {
    cl_device_id found[MOST_DEVICES];
    uint32_t count = 0;
    if (api.clGetDeviceIDs(platform, type, MOST_DEVICES, found, &count) != CL_SUCCESS) return;
    for (uint32_t i = 0; i < count && i < MOST_DEVICES; i++) {
        int known = 0;
        while (known < id_count && ids[known] != found[i]) known++;
        if (known == id_count && id_count < MOST_DEVICES) ids[id_count++] = found[i];
    }
}

static ow_status list_devices(ow_error *error) {
    static const uint64_t types[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR,
                                     CL_DEVICE_TYPE_CPU};
    if (id_count) return OW_OK;
    TRY(load_library(error));
    note_start(OW_OPENCL);
    cl_platform_id platforms[MOST_PLATFORMS];
    uint32_t count = 0;
    if (api.clGetPlatformIDs(MOST_PLATFORMS, platforms, &count) != CL_SUCCESS || count == 0)
        return fail(error, OW_ERR_DEVICE,
                    "OpenCL finds no driver; install the GPU's, or PoCL to run on the CPU");
    for (int type = 0; type < COUNT_OF(types); type++)
        for (uint32_t i = 0; i < count && i < MOST_PLATFORMS; i++)
            add_devices(platforms[i], types[type]);
    return OW_OK;
}

ow_status count_opencl(int *count, ow_error *error) {
    TRY(list_devices(error));
    *count = id_count;
    return OW_OK;
}

/* For an integer of 4 or 8 bytes, on a little-endian host. 0 if the device does not say. */
static uint64_t number_of(cl_device_id id, uint32_t property) {
    uint64_t value = 0;
    return api.clGetDeviceInfo(id, property, sizeof value, &value, NULL) == CL_SUCCESS ? value : 0;
}

static int limit_of(cl_device_id id, uint32_t property, int most) {
    uint64_t value = number_of(id, property);
    return value < (uint64_t)most ? (int)value : most;
}

typedef struct Property {
    char text[TEXT_BYTES];
} Property;

static Property text_of(cl_device_id id, uint32_t name) {
    Property property = {0};
    api.clGetDeviceInfo(id, name, TEXT_BYTES - 1, property.text, NULL);
    return property;
}

static const char *shortcoming_of(cl_device_id id) {
    Property version = text_of(id, CL_DEVICE_VERSION);
    if (!strncmp(version.text, "OpenCL 1.0", 10) || !strncmp(version.text, "OpenCL 1.1", 10))
        return "its OpenCL is older than 1.2";
    if (!number_of(id, CL_DEVICE_COMPILER_AVAILABLE)) return "its driver has no compiler";
    if (!number_of(id, CL_DEVICE_ENDIAN_LITTLE)) return "it is big-endian";
    return NULL;
}

static void describe(OpenclDevice *device, cl_platform_id platform) {
    cl_device_id id = device->id;
    Gpu *gpu = &device->base.gpu;
    *gpu = (Gpu){.dialect = OW_OPENCL,
                 .most_threads = limit_of(id, CL_DEVICE_MAX_WORK_GROUP_SIZE, MOST_THREADS),
                 .shared_bytes = limit_of(id, CL_DEVICE_LOCAL_MEM_SIZE, MOST_SHARED_BYTES),
                 .argument_bytes = limit_of(id, CL_DEVICE_MAX_PARAMETER_SIZE, MOST_ARGUMENT_BYTES),
                 .has_f64 = number_of(id, CL_DEVICE_DOUBLE_FP_CONFIG) != 0};
    /* Reductions halve a block. */
    while (gpu->most_threads & (gpu->most_threads - 1)) gpu->most_threads--;
    snprintf(gpu->name, sizeof gpu->name, "%.127s", text_of(id, CL_DEVICE_NAME).text);
    device->base.memory_bytes = (int64_t)number_of(id, CL_DEVICE_GLOBAL_MEM_SIZE);
    device->largest_buffer = number_of(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    /* PoCL would allocate at a buffer's first use, and abort if that fails. */
    bool is_host = number_of(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU;
    device->buffer_flags = CL_MEM_READ_WRITE | (is_host ? CL_MEM_ALLOC_HOST_PTR : 0);
    /* A device that does not promise such division must reject the flag. */
    bool divides = number_of(id, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    device->flags = divides ? COMMON_FLAGS " -cl-fp32-correctly-rounded-divide-sqrt" : COMMON_FLAGS;
    Property version = {0};
    api.clGetPlatformInfo(platform, CL_PLATFORM_VERSION, TEXT_BYTES - 1, version.text, NULL);
    /* PoCL compiles a queued kernel on its own threads, and crashes if the process exits then. */
    device->waits_for_launches = strcasestr(version.text, "pocl") != NULL;
    snprintf(device->identity, sizeof device->identity, "%s; %s; %s; driver %s; %s", gpu->name,
             text_of(id, CL_DEVICE_VERSION).text, version.text, text_of(id, CL_DRIVER_VERSION).text,
             device->flags);
    device->base.identity = device->identity;
}

static bool promises_exact_arithmetic(cl_device_id id) {
    uint64_t needed =
        CL_FP_DENORM | CL_FP_INF_NAN | CL_FP_ROUND_TO_NEAREST | CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    return (number_of(id, CL_DEVICE_SINGLE_FP_CONFIG) & needed) == needed;
}

static ow_status start(OpenclDevice *device, ow_error *error) {
    Device *base = &device->base;
    cl_platform_id platform = NULL;
    int32_t code =
        api.clGetDeviceInfo(device->id, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
    TRY(check_opencl(base, code, "find its platform", error));
    describe(device, platform);
    const char *shortcoming = shortcoming_of(device->id);
    if (shortcoming)
        return fail(error, OW_ERR_DEVICE, "opencl:%d (%s) cannot be used: %s", base->index,
                    base->gpu.name, shortcoming);
    const intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)platform, 0};
    device->context = api.clCreateContext(properties, 1, &device->id, NULL, NULL, &code);
    TRY(check_opencl(base, code, "create a context", error));
    device->queue = api.clCreateCommandQueue(device->context, device->id, 0, &code);
    TRY(check_opencl(base, code, "create a queue", error));
    return promises_exact_arithmetic(device->id) ? OW_OK : try_arithmetic(base, error);
}

ow_status open_opencl(int index, Device **opened, ow_error *error) {
    OpenclDevice *device = malloc(sizeof *device);
    if (!device) return fail_to_allocate(error, sizeof *device);
    *device = (OpenclDevice){{&opencl_driver, OW_OPENCL, index}, .api = &api, .id = ids[index]};
    ow_status status = start(device, error);
    if (status == OW_OK) {
        *opened = &device->base;
        return OW_OK;
    }
    if (device->queue) api.clReleaseCommandQueue(device->queue);
    if (device->context) api.clReleaseContext(device->context);
    free(device);
    return status;
}
