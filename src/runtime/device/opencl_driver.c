/* The table of functions for OpenCL. The driver itself keeps a buffer or a kernel that has been
 * released for as long as queued work needs it. */
#include "runtime/device/opencl_device.h"

#include <pthread.h>
#include <stdlib.h>

enum { LEAST_BYTES = 16 }; /* neither a buffer nor a __local argument may be empty */
enum { MOST_STAGED_BYTES = 64 << 10 };

struct DeviceKernel {
    cl_kernel kernel;
    pthread_mutex_t lock; /* the arguments are part of the kernel until it is queued */
};

static const OpenclDevice *opencl_of(const Device *device) {
    return (const OpenclDevice *)device;
}

static const char *name_of(int32_t code) {
#define AS_CASE(name, value)                                                                       \
    case name: return #name;
    switch (code) {
        OPENCL_ERRORS(AS_CASE)
    default: return "OpenCL error";
    }
}

ow_status check_opencl(const Device *device, int32_t code, const char *action, ow_error *error) {
    if (code == CL_SUCCESS) return OW_OK;
    /* A driver may put off allocating a buffer until its first use. */
    bool is_full = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY;
    return fail(error, is_full ? OW_ERR_MEMORY : OW_ERR_DEVICE, "%sopencl:%d cannot %s: %s (%d)",
                is_full ? "out of memory: " : "", device->index, action, name_of(code), code);
}

static ow_status allocate_buffer(Device *device, size_t bytes, DeviceAddress *address,
                                 ow_error *error) {
    TRY(refuse_if_forked(OW_OPENCL, error));
    const OpenclDevice *self = opencl_of(device);
    if (bytes > self->largest_buffer)
        return fail(
            error, OW_ERR_MEMORY,
            "out of memory: opencl:%d cannot allocate %zu bytes; its largest buffer has %llu",
            device->index, bytes, (unsigned long long)self->largest_buffer);
    int32_t code;
    cl_mem memory = self->api->clCreateBuffer(self->context, self->buffer_flags,
                                              bytes ? bytes : LEAST_BYTES, NULL, &code);
    if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_RESOURCES)
        return fail(error, OW_ERR_MEMORY, "out of memory: opencl:%d cannot allocate %zu bytes",
                    device->index, bytes);
    TRY(check_opencl(device, code, "allocate a buffer", error));
    *address = (DeviceAddress){memory, 0};
    return OW_OK;
}

static void release(Device *device, DeviceAddress address) {
    if (address.memory && refuse_if_forked(OW_OPENCL, NULL) == OW_OK)
        opencl_of(device)->api->clReleaseMemObject(address.memory);
}

/* A blocking write waits for the whole queue. A new buffer is filled at once. */
static int32_t stage(const OpenclDevice *self, DeviceAddress to, const void *from, size_t bytes) {
    int32_t code;
    cl_mem staged = self->api->clCreateBuffer(
        self->context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, bytes, (void *)from, &code);
    if (code) return code;
    code = self->api->clEnqueueCopyBuffer(self->queue, staged, to.memory, 0, (size_t)to.offset,
                                          bytes, 0, NULL, NULL);
    self->api->clReleaseMemObject(staged);
    return code;
}

static ow_status upload(Device *device, Stream stream, DeviceAddress to, const void *from,
                        size_t bytes, ow_error *error) {
    (void)stream;
    TRY(refuse_if_forked(OW_OPENCL, error));
    if (!bytes) return OW_OK;
    const OpenclDevice *self = opencl_of(device);
    int32_t code =
        bytes <= MOST_STAGED_BYTES
            ? stage(self, to, from, bytes)
            : self->api->clEnqueueWriteBuffer(self->queue, to.memory, CL_TRUE, (size_t)to.offset,
                                              bytes, from, 0, NULL, NULL);
    return check_opencl(device, code, "copy from the host", error);
}

static ow_status download(Device *device, Stream stream, void *to, DeviceAddress from, size_t bytes,
                          ow_error *error) {
    (void)stream;
    TRY(refuse_if_forked(OW_OPENCL, error));
    if (!bytes) return OW_OK;
    const OpenclDevice *self = opencl_of(device);
    int32_t code = self->api->clEnqueueReadBuffer(self->queue, from.memory, CL_TRUE,
                                                  (size_t)from.offset, bytes, to, 0, NULL, NULL);
    return check_opencl(device, code, "copy to the host", error);
}

static ow_status clear(Device *device, Stream stream, DeviceAddress start, size_t bytes,
                       ow_error *error) {
    static const uint32_t zeros[4];
    (void)stream;
    TRY(refuse_if_forked(OW_OPENCL, error));
    if (!bytes) return OW_OK;
    const OpenclDevice *self = opencl_of(device);
    int32_t code = self->api->clEnqueueFillBuffer(self->queue, start.memory, zeros, sizeof zeros,
                                                  (size_t)start.offset, bytes, 0, NULL, NULL);
    return check_opencl(device, code, "clear memory", error);
}

static int32_t enqueue(const OpenclDevice *self, cl_kernel kernel, const DeviceLaunch *launch) {
    const OpenclFunctions *api = self->api;
    uint32_t count = (uint32_t)launch->buffer_count;
    size_t word_bytes = sizeof *launch->words * (size_t)launch->word_count;
    size_t shared_bytes = launch->shared_bytes ? (size_t)launch->shared_bytes : LEAST_BYTES;
    size_t threads = (size_t)launch->threads, all_threads = threads * (size_t)launch->blocks;
    int32_t code = CL_SUCCESS;
    for (uint32_t i = 0; i < count && !code; i++)
        code = api->clSetKernelArg(kernel, i, sizeof(cl_mem), &launch->buffers[i].memory);
    if (!code) code = api->clSetKernelArg(kernel, count, word_bytes, launch->words);
    if (!code) code = api->clSetKernelArg(kernel, count + 1, shared_bytes, NULL);
    if (code) return code;
    return api->clEnqueueNDRangeKernel(self->queue, kernel, 1, NULL, &all_threads, &threads, 0,
                                       NULL, NULL);
}

static ow_status launch_kernel(Device *device, Stream stream, DeviceKernel *kernel,
                               const DeviceLaunch *launch, ow_error *error) {
    (void)stream;
    TRY(refuse_if_forked(OW_OPENCL, error));
    if (!launch->blocks) return OW_OK;
    TRY(check_limits(device, launch, error));
    const OpenclDevice *self = opencl_of(device);
    pthread_mutex_lock(&kernel->lock);
    int32_t code = enqueue(self, kernel->kernel, launch);
    pthread_mutex_unlock(&kernel->lock);
    if (!code)
        code = (self->waits_for_launches ? self->api->clFinish : self->api->clFlush)(self->queue);
    return check_opencl(device, code, "launch a kernel", error);
}

static ow_status order(Device *device, Stream earlier, Stream later, ow_error *error) {
    (void)device, (void)earlier, (void)later;
    return refuse_if_forked(OW_OPENCL, error);
}

static ow_status synchronize(Device *device, Stream stream, ow_error *error) {
    (void)stream;
    TRY(refuse_if_forked(OW_OPENCL, error));
    const OpenclDevice *self = opencl_of(device);
    return check_opencl(device, self->api->clFinish(self->queue), "finish its work", error);
}

static ow_status build(const OpenclDevice *self, cl_program program, ow_error *error) {
    const OpenclFunctions *api = self->api;
    int32_t code = api->clBuildProgram(program, 1, &self->id, self->flags, NULL, NULL);
    if (code != CL_BUILD_PROGRAM_FAILURE)
        return check_opencl(&self->base, code, "build a kernel", error);
    size_t length = 0;
    api->clGetProgramBuildInfo(program, self->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &length);
    char *log = calloc(length + 1, 1);
    if (log) api->clGetProgramBuildInfo(program, self->id, CL_PROGRAM_BUILD_LOG, length, log, NULL);
    set_error(error, OW_ERR_COMPILER, "the compiler of opencl:%d (%s) failed:\n%.*s",
              self->base.index, self->base.gpu.name, LOG_BYTES, log ? log : "");
    free(log);
    return OW_ERR_COMPILER;
}

static ow_status take_binary(const OpenclDevice *self, cl_program program, Binary *binary,
                             ow_error *error) {
    const char *action = "give a kernel's binary";
    size_t length = 0;
    int32_t code =
        self->api->clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof length, &length, NULL);
    TRY(check_opencl(&self->base, code || length ? code : CL_INVALID_BINARY, action, error));
    char *bytes = malloc(length ? length : 1);
    if (!bytes) return fail_to_allocate(error, length);
    code = self->api->clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof bytes, &bytes, NULL);
    if (code)
        free(bytes);
    else
        *binary = (Binary){bytes, length};
    return check_opencl(&self->base, code, action, error);
}

static ow_status compile(Device *device, const char *text, Binary *binary, ow_error *error) {
    TRY(refuse_if_forked(OW_OPENCL, error));
    const OpenclDevice *self = opencl_of(device);
    int32_t code;
    cl_program program = self->api->clCreateProgramWithSource(self->context, 1, &text, NULL, &code);
    TRY(check_opencl(device, code, "take a kernel's text", error));
    ow_status status = build(self, program, error);
    if (status == OW_OK) status = take_binary(self, program, binary, error);
    self->api->clReleaseProgram(program);
    return status;
}

static ow_status create_kernel(const OpenclDevice *self, cl_program program, DeviceKernel **created,
                               ow_error *error) {
    TRY(build(self, program, error));
    DeviceKernel *kernel = malloc(sizeof *kernel);
    if (!kernel) return fail_to_allocate(error, sizeof *kernel);
    int32_t code;
    *kernel = (DeviceKernel){self->api->clCreateKernel(program, "kernel_0", &code),
                             PTHREAD_MUTEX_INITIALIZER};
    if (code)
        free(kernel);
    else
        *created = kernel;
    return check_opencl(&self->base, code, "find kernel_0", error);
}

static ow_status load(Device *device, Binary binary, DeviceKernel **kernel, ow_error *error) {
    TRY(refuse_if_forked(OW_OPENCL, error));
    const OpenclDevice *self = opencl_of(device);
    const unsigned char *bytes = (const unsigned char *)binary.bytes;
    int32_t code;
    cl_program program = self->api->clCreateProgramWithBinary(self->context, 1, &self->id,
                                                              &binary.length, &bytes, NULL, &code);
    TRY(check_opencl(device, code, "load a kernel", error));
    ow_status status = create_kernel(self, program, kernel, error);
    self->api->clReleaseProgram(program);
    return status;
}

static void unload(Device *device, DeviceKernel *kernel) {
    if (kernel && refuse_if_forked(OW_OPENCL, NULL) == OW_OK)
        opencl_of(device)->api->clReleaseKernel(kernel->kernel);
    free(kernel);
}

static int most_threads(Device *device, DeviceKernel *kernel) {
    const OpenclDevice *self = opencl_of(device);
    size_t most = (size_t)device->gpu.most_threads, of_kernel = most;
    self->api->clGetKernelWorkGroupInfo(kernel->kernel, self->id, CL_KERNEL_WORK_GROUP_SIZE,
                                        sizeof of_kernel, &of_kernel, NULL);
    return (int)(of_kernel < most ? of_kernel : most);
}

const Driver opencl_driver = {allocate_buffer, release,       upload, download,
                              clear,           launch_kernel, order,  synchronize,
                              compile,         load,          unload, most_threads};
