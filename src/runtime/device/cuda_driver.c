/* The table of functions for CUDA. Each one works between enter() and leave(). */
#include "runtime/device/cuda_device.h"

#include <stdio.h>
#include <stdlib.h>

struct DeviceKernel {
    CUmodule module;
    CUfunction function;
    CudaDevice *device;
    atomic_int users; /* whoever loaded it, and each of its launches in a graph */
    DeviceKernel *next_retired;
};

/* Unloading a kernel waits for the whole device, which would invalidate a graph capture, and
 * whoever drops a kernel cannot tell if there is one. So that is left to the next launch. */
static _Atomic(DeviceKernel *) retired;

/* While any thread captures a graph, CUDA by default forbids calls that a replay would lack, such
 * as allocations. What a graph needs is attached to it here, so that guard is lifted meanwhile. */
static _Thread_local unsigned callers_capture_mode;

static CudaDevice *cuda_of(Device *device) {
    return (CudaDevice *)device;
}

static ow_status enter(CudaDevice *self, ow_error *error) {
    TRY(refuse_if_forked(OW_CUDA, error));
    CUcontext context = self->context;
    if (!context) {
        /* Threads that race here get the same one, and it is never released. */
        unsigned code = self->api->cuDevicePrimaryCtxRetain(&context, self->handle);
        TRY(check_cuda(self, code, "create its context", error));
        self->context = context;
    }
    TRY(check_cuda(self, self->api->cuCtxPushCurrent(context), "enter its context", error));
    callers_capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    self->api->cuThreadExchangeStreamCaptureMode(&callers_capture_mode);
    return OW_OK;
}

static ow_status leave(CudaDevice *self, unsigned code, const char *action, ow_error *error) {
    CUcontext context;
    self->api->cuThreadExchangeStreamCaptureMode(&callers_capture_mode);
    unsigned popped = self->api->cuCtxPopCurrent(&context);
    return check_cuda(self, code ? code : popped, action, error);
}

static bool is_legacy(Stream stream) {
    return !stream || (uintptr_t)stream == LEGACY_STREAM;
}

/* A failure is left for the work that follows on the stream to report. */
static uint64_t capture_of(Device *device, Stream stream) {
    CudaDevice *self = cuda_of(device);
    if (is_legacy(stream) || enter(self, NULL) != OW_OK) return 0;
    unsigned state = 0;
    uint64_t number = 0;
    unsigned code = self->api->cuStreamGetCaptureInfo(stream, &state, &number, NULL, NULL, NULL);
    leave(self, code, "tell if a stream is captured", NULL);
    /* CUDA does not say that its numbers start from 1. */
    return !code && state == CU_STREAM_CAPTURE_STATUS_ACTIVE ? number + 1 : 0;
}

static ow_status attach(Device *device, Stream stream, void (*detach)(void *), void *state,
                        ow_error *error) {
    CudaDevice *self = cuda_of(device);
    CUuserObject object = NULL;
    ow_status status = enter(self, error);
    if (status == OW_OK) {
        CUgraph graph = NULL;
        unsigned code =
            self->api->cuStreamGetCaptureInfo(stream, &(unsigned){0}, NULL, &graph, NULL, NULL);
        if (!code)
            code = self->api->cuUserObjectCreate(&object, state, detach, 1,
                                                 CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
        if (!code) code = self->api->cuGraphRetainUserObject(graph, object, 1, 0);
        if (object) self->api->cuUserObjectRelease(object, 1);
        status = leave(self, code, "attach memory or a kernel to a graph", error);
    }
    if (!object) detach(state);
    return status;
}

static ow_status allocate_memory(Device *device, size_t bytes, DeviceAddress *address,
                                 ow_error *error) {
    CudaDevice *self = cuda_of(device);
    char action[48];
    snprintf(action, sizeof action, "allocate %zu bytes", bytes);
    TRY(enter(self, error));
    CUdeviceptr start = 0;
    TRY(leave(self, self->api->cuMemAlloc(&start, bytes ? bytes : 1), action, error));
    *address = (DeviceAddress){NULL, (int64_t)start};
    return OW_OK;
}

/* Freeing waits for all streams, as the CUDA programming guide says in introducing its
 * stream-ordered allocator. cuCtxSynchronize would also invalidate a graph capture. */
static void release(Device *device, DeviceAddress address) {
    CudaDevice *self = cuda_of(device);
    if (!address.offset || enter(self, NULL) != OW_OK) return;
    leave(self, self->api->cuMemFree((CUdeviceptr)address.offset), "free memory", NULL);
}

/* Memory that the device cannot read is copied to a buffer of the driver's before the call returns.
 * Pinned and managed memory, which the driver knows, is read when the stream gets there. */
static bool is_staged(const CudaDevice *self, const void *host) {
    if (self->reads_pageable_memory) return false;
    unsigned attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE, type = 0;
    void *answer = &type;
    return !self->api->cuPointerGetAttributes(1, &attribute, &answer, (uintptr_t)host) && !type;
}

static ow_status upload(Device *device, Stream stream, DeviceAddress to, const void *from,
                        size_t bytes, ow_error *error) {
    CudaDevice *self = cuda_of(device);
    if (!bytes) return OW_OK;
    TRY(refuse_in_capture(device, stream, "copy from the host", error));
    TRY(enter(self, error));
    unsigned code = self->api->cuMemcpyHtoDAsync((CUdeviceptr)to.offset, from, bytes, stream);
    if (!code && !is_staged(self, from)) code = self->api->cuStreamSynchronize(stream);
    return leave(self, code, "copy from the host", error);
}

static ow_status download(Device *device, Stream stream, void *to, DeviceAddress from, size_t bytes,
                          ow_error *error) {
    CudaDevice *self = cuda_of(device);
    if (!bytes) return OW_OK;
    TRY(refuse_in_capture(device, stream, "read a tensor on the host", error));
    TRY(enter(self, error));
    unsigned code = self->api->cuMemcpyDtoHAsync(to, (CUdeviceptr)from.offset, bytes, stream);
    if (!code) code = self->api->cuStreamSynchronize(stream);
    return leave(self, code, "finish its work and copy to the host", error);
}

static ow_status clear(Device *device, Stream stream, DeviceAddress start, size_t bytes,
                       ow_error *error) {
    CudaDevice *self = cuda_of(device);
    if (!bytes) return OW_OK;
    TRY(enter(self, error));
    unsigned code = self->api->cuMemsetD32Async((CUdeviceptr)start.offset, 0, bytes / 4, stream);
    return leave(self, code, "clear memory", error);
}

static void retire(DeviceKernel *kernel) {
    kernel->next_retired = retired;
    while (!atomic_compare_exchange_weak(&retired, &kernel->next_retired, kernel)) continue;
}

static void drop_kernel(void *dropped) {
    DeviceKernel *kernel = dropped;
    if (--kernel->users == 0) retire(kernel);
}

void unload_retired_kernels(void) {
    if (!retired) return;
    for (DeviceKernel *rest = atomic_exchange(&retired, NULL), *kernel; (kernel = rest);) {
        CudaDevice *self = kernel->device;
        rest = kernel->next_retired;
        bool may_still_run = false;
        if (enter(self, NULL) == OW_OK) {
            unsigned code = self->api->cuCtxSynchronize(); /* which a capture makes fail */
            may_still_run = code != 0;
            leave(self, code ? code : self->api->cuModuleUnload(kernel->module), "unload a kernel",
                  NULL);
        }
        if (may_still_run)
            retire(kernel);
        else
            free(kernel);
    }
}

static ow_status launch_kernel(Device *device, Stream stream, DeviceKernel *kernel,
                               const DeviceLaunch *launch, ow_error *error) {
    CudaDevice *self = cuda_of(device);
    if (!launch->blocks) return OW_OK;
    TRY(check_limits(device, launch, error));
    if (capture_of(device, stream)) {
        kernel->users++;
        TRY(attach(device, stream, drop_kernel, kernel, error));
    } else {
        unload_retired_kernels();
    }
    void *arguments[CUDA_ARGUMENT_BYTES / sizeof(CUdeviceptr)];
    for (int i = 0; i < launch->buffer_count; i++)
        arguments[i] = (void *)&launch->buffers[i].offset;
    arguments[launch->buffer_count] = (void *)launch->words;
    TRY(enter(self, error));
    unsigned code = self->api->cuLaunchKernel(
        kernel->function, (unsigned)launch->blocks, 1, 1, (unsigned)launch->threads, 1, 1,
        (unsigned)launch->shared_bytes, stream, arguments, NULL);
    return leave(self, code, "launch a kernel", error);
}

static ow_status multiply(Device *device, Stream stream, const DeviceProduct *product,
                          ow_error *error) {
    CudaDevice *self = cuda_of(device);
    TRY(enter(self, error));
    ow_status status = multiply_with_cublas(self, stream, product, error);
    ow_status left = leave(self, CUDA_SUCCESS, "multiply matrices", status == OW_OK ? error : NULL);
    return status == OW_OK ? left : status;
}

static ow_status mark(Device *device, Stream stream, DeviceEvent **event, ow_error *error) {
    CudaDevice *self = cuda_of(device);
    TRY(enter(self, error));
    CUevent handle = (CUevent)*event;
    unsigned code = handle ? 0 : self->api->cuEventCreate(&handle, CU_EVENT_DISABLE_TIMING);
    if (!code) {
        *event = (DeviceEvent *)handle;
        code = self->api->cuEventRecord(handle, stream);
    }
    return leave(self, code, "record an event on a stream", error);
}

static ow_status await(Device *device, Stream stream, DeviceEvent *event, ow_error *error) {
    CudaDevice *self = cuda_of(device);
    TRY(enter(self, error));
    unsigned code = self->api->cuStreamWaitEvent(stream, (CUevent)event, 0);
    return leave(self, code, "make one stream wait for another", error);
}

/* This does not block, and leaves the waits for it in place. */
static void forget(Device *device, DeviceEvent *event) {
    CudaDevice *self = cuda_of(device);
    if (enter(self, NULL) == OW_OK)
        leave(self, self->api->cuEventDestroy((CUevent)event), "destroy an event", NULL);
}

static ow_status order(Device *device, Stream earlier, Stream later, ow_error *error) {
    /* It may have been any thread's, and the legacy stream waits for them all. */
    if ((uintptr_t)earlier == PER_THREAD_STREAM)
        earlier = NULL;
    else if (earlier == later || (is_legacy(earlier) && is_legacy(later)))
        return OW_OK;
    DeviceEvent *event = NULL;
    ow_status status = mark(device, earlier, &event, error);
    if (status == OW_OK) status = await(device, later, event, error);
    if (event) forget(device, event);
    return status;
}

static ow_status synchronize(Device *device, Stream stream, ow_error *error) {
    CudaDevice *self = cuda_of(device);
    TRY(refuse_in_capture(device, stream, "wait for the device", error));
    TRY(enter(self, error));
    return leave(self, self->api->cuStreamSynchronize(stream), "finish its work", error);
}

static ow_status compile(Device *device, const char *text, Binary *binary, ow_error *error) {
    TRY(refuse_if_forked(OW_CUDA, error));
    return compile_with_nvrtc(&cuda_of(device)->nvrtc, text, binary, error);
}

static ow_status load_module(CudaDevice *self, Binary binary, DeviceKernel *kernel,
                             ow_error *error) {
    TRY(enter(self, error));
    unsigned code = self->api->cuModuleLoadData(&kernel->module, binary.bytes);
    if (!code) {
        code = self->api->cuModuleGetFunction(&kernel->function, kernel->module, "kernel_0");
        if (code) self->api->cuModuleUnload(kernel->module);
    }
    return leave(self, code, "load a kernel", error);
}

static ow_status load(Device *device, Binary binary, DeviceKernel **loaded, ow_error *error) {
    DeviceKernel *kernel = malloc(sizeof *kernel);
    if (!kernel) return fail_to_allocate(error, sizeof *kernel);
    *kernel = (DeviceKernel){.device = cuda_of(device), .users = 1};
    ow_status status = load_module(cuda_of(device), binary, kernel, error);
    if (status == OW_OK)
        *loaded = kernel;
    else
        free(kernel);
    return status;
}

static void unload(Device *device, DeviceKernel *kernel) {
    (void)device;
    if (kernel) drop_kernel(kernel);
}

/* A kernel's __launch_bounds__ make the compiler fit its blocks. */
static int most_threads(Device *device, DeviceKernel *kernel) {
    (void)kernel;
    return device->gpu.most_threads;
}

const Driver cuda_driver = {allocate_memory, release,      upload,      download, clear,
                            launch_kernel,   order,        synchronize, compile,  load,
                            unload,          most_threads, mark,        await,    forget,
                            capture_of,      attach,       multiply};
