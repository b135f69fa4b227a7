/* A GPU, behind one table of functions for CUDA and for OpenCL. Their libraries are found with
 * dlopen() when a device is first opened, so that one binary runs with or without them.
 *
 * Work is queued on a stream, in order. Every function may be called from any thread, and leaves
 * that thread's current CUDA context as it found it. */
#ifndef OW_RUNTIME_DEVICE_DEVICE_H
#define OW_RUNTIME_DEVICE_DEVICE_H

#include "base/status.h"
#include "ir/target.h"

/* A CUstream that has not been destroyed. OpenCL has one queue for each device, and ignores it. */
typedef void *Stream;
/* CUDA's other name for NULL, and a handle that is another stream in each thread. */
enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };

typedef struct DeviceAddress {
    void *memory;   /* OpenCL's cl_mem; NULL on CUDA */
    int64_t offset; /* in bytes; on CUDA, the address itself */
} DeviceAddress;

/* Machine code for one device and driver, as it is kept in the cache. Free it with free(). */
typedef struct Binary {
    char *bytes;
    size_t length;
} Binary;

typedef struct DeviceKernel DeviceKernel;
typedef struct DeviceEvent DeviceEvent;

/* The kernel takes a pointer for each buffer, then the words as one struct, and on OpenCL a pointer
 * to its shared memory. On OpenCL the pointers are those of `memory`, and the kernel adds the
 * offsets, which the caller has made the first words. With no blocks, nothing is launched. */
typedef struct DeviceLaunch {
    const DeviceAddress *buffers;
    int buffer_count;
    const int64_t *words;
    int word_count; /* at least 1 */
    int64_t blocks, threads, shared_bytes;
} DeviceLaunch;

/* A batch of column-major matrices. */
typedef struct DeviceMatrix {
    DeviceAddress start;
    bool is_transposed;
    int pitch;      /* in elements, between columns as they lie */
    int64_t stride; /* in elements, between matrices */
} DeviceMatrix;

/* What NVIDIA recommends for the device that needs the most. */
enum { PRODUCT_SCRATCH_BYTES = 32 << 20 };

/* result = left * right. Half floats give f32, and i8 gives i32. */
typedef struct DeviceProduct {
    ow_type type; /* of the factors */
    int rows, columns, steps, batches;
    DeviceMatrix left, right, result;
    DeviceAddress scratch; /* which no other stream is using */
} DeviceProduct;

typedef struct Device Device;

typedef struct Driver {
    /* Aligned to 256 bytes on CUDA, and to 64 or more on OpenCL. OW_ERR_MEMORY if it is full. */
    ow_status (*allocate)(Device *, size_t bytes, DeviceAddress *address, ow_error *);
    /* Work that has been queued may still use the memory. On CUDA, this waits for all of it. */
    void (*release)(Device *, DeviceAddress address);
    /* These two return when the host's memory is free again, or filled. */
    ow_status (*upload)(Device *, Stream, DeviceAddress to, const void *from, size_t bytes,
                        ow_error *);
    ow_status (*download)(Device *, Stream, void *to, DeviceAddress from, size_t bytes, ow_error *);
    /* Sets bytes to zero. The address and the length are multiples of 16. */
    ow_status (*clear)(Device *, Stream, DeviceAddress start, size_t bytes, ow_error *);
    ow_status (*launch)(Device *, Stream, DeviceKernel *, const DeviceLaunch *, ow_error *);
    /* Makes what is queued on `later` from now on wait for all that `earlier` has so far. If
     * `earlier` is 2, that is every thread's. */
    ow_status (*order)(Device *, Stream earlier, Stream later, ow_error *);
    ow_status (*synchronize)(Device *, Stream, ow_error *);

    /* The text has one function, kernel_0. */
    ow_status (*compile)(Device *, const char *text, Binary *binary, ow_error *);
    ow_status (*load)(Device *, Binary binary, DeviceKernel **kernel, ow_error *);
    /* Queued launches and CUDA graphs may still need it, and keep it for that long. */
    void (*unload)(Device *, DeviceKernel *kernel);

    /* The most threads that a block of this kernel may have, at most the Gpu's. */
    int (*most_threads)(Device *, DeviceKernel *kernel);

    /* An event stands for all that a stream had when it was last marked, and outlives the stream.
     * Marking a NULL one creates it. These are NULL for OpenCL, which has no streams. */
    ow_status (*mark)(Device *, Stream, DeviceEvent **event, ow_error *);
    ow_status (*await)(Device *, Stream, DeviceEvent *event, ow_error *);
    void (*forget)(Device *, DeviceEvent *event);

    /* The number of the graph capture that a stream is in, which no other has had, or 0. NULL for
     * OpenCL, like the next. */
    uint64_t (*capture_of)(Device *, Stream);
    /* Calls `detach` once the graph that is being captured, its copies and their launches are all
     * gone, and also after a failure. That may be on the driver's thread, so it may not use CUDA.
     */
    ow_status (*attach)(Device *, Stream, void (*detach)(void *), void *state, ow_error *);

    /* Only once the Gpu's find_library() has found one. */
    ow_status (*multiply)(Device *, Stream, const DeviceProduct *, ow_error *);
} Driver;

/* It lives as long as the process. */
struct Device {
    const Driver *driver;
    ow_device kind;
    int index;
    Gpu gpu;
    int64_t memory_bytes;
    const char *identity; /* for the cache: differs if the device, driver, compiler or flags do */
};

/* Fails with OW_ERR_DEVICE, and says what is missing. After the first time it is a look-up. */
ow_status open_device(ow_device kind, int index, Device **device, ow_error *error);

static inline uint64_t stream_capture(Device *device, Stream stream) {
    return stream && device->driver->capture_of ? device->driver->capture_of(device, stream) : 0;
}

/* Fails if the stream is being captured in a CUDA graph. `action` follows "cannot". */
ow_status refuse_in_capture(Device *device, Stream stream, const char *action, ow_error *error);

/* Unloads the CUDA kernels that nothing needs. If there are any, this waits for their devices. */
void unload_retired_kernels(void);

#endif
