/* What the files of the CUDA driver share. */
#ifndef OW_RUNTIME_DEVICE_CUDA_DEVICE_H
#define OW_RUNTIME_DEVICE_CUDA_DEVICE_H

#include "runtime/device/backend.h"
#include "runtime/device/cuda_api.h"

#include <pthread.h>
#include <stdatomic.h>

enum { CUDA_CONSTANTS(AS_ENUMERATOR) NVRTC_CONSTANTS(AS_ENUMERATOR) };
enum { CUBLAS_CONSTANTS(AS_ENUMERATOR) };
enum { CUDA_ARGUMENT_BYTES = 4096 };

typedef struct CudaFunctions {
    CUDA_FUNCTIONS(AS_POINTER)
} CudaFunctions;

typedef struct NvrtcFunctions {
    NVRTC_FUNCTIONS(AS_POINTER)
} NvrtcFunctions;

/* One NVRTC, set up for one device. */
typedef struct Nvrtc {
    NvrtcFunctions api;
    int major, minor;
    bool makes_ptx; /* it is older than the device, so the driver must finish the work */
    char architecture_flag[48];
} Nvrtc;

typedef struct CublasFunctions {
    CUBLAS_FUNCTIONS(AS_POINTER)
} CublasFunctions;

/* One cuBLAS, for one device. The stream is a setting of the handle, so threads take turns. */
typedef struct Cublas {
    pthread_mutex_t lock;
    bool is_sought, is_found;
    CublasFunctions api;
    cublasHandle_t handle; /* made for the first product, and never destroyed */
    bool may_force_tf32;
} Cublas;

typedef struct CudaDevice {
    Device base;
    const CudaFunctions *api;
    CUdevice handle;
    /* The primary context, which PyTorch and CuPy use too. It takes hundreds of megabytes of the
     * device, so it is retained at the first use: describing a device does not. */
    _Atomic(CUcontext) context;
    bool reads_pageable_memory;
    Nvrtc nvrtc;
    Cublas cublas;
    char identity[IDENTITY_BYTES];
} CudaDevice;

extern const Driver cuda_driver;

/* The status for a CUresult. `action` follows "cannot". */
ow_status check_cuda(const CudaDevice *device, unsigned code, const char *action, ow_error *error);

/* A library that comes with the toolkit or with a wheel, and not with the driver. */
typedef struct ToolkitLibrary {
    const char *name;         /* "nvrtc" for libnvrtc.so */
    const char *wheel_folder; /* before CUDA 13 */
    const char *oldest_minor; /* what follows ".so.11" in its file's name */
    int newest_major;
    /* Sets up one that has been opened, or says why it does not suit. */
    ow_status (*adopt)(void *library, void *state, ow_error *error);
    void *state;
    const char *companion; /* a library that it links to and comes with, or NULL */
    char refusal[1024];    /* of the first that was there and did not suit */
} ToolkitLibrary;

/* Takes the first that suits, from all the places where there may be one; or only `chosen`, if
 * that is not NULL. */
ow_status find_in_toolkit(ToolkitLibrary *wanted, const char *chosen, bool *is_found,
                          ow_error *error);

typedef struct NvrtcNeeds {
    int driver_major; /* a driver runs nothing from a later major version */
    int architecture; /* 90 for sm_90 */
} NvrtcNeeds;

ow_status find_nvrtc(NvrtcNeeds needs, Nvrtc *nvrtc, ow_error *error);
/* Writes the version and the flags. */
void describe_nvrtc(const Nvrtc *nvrtc, char *text, size_t capacity);
ow_status compile_with_nvrtc(const Nvrtc *nvrtc, const char *text, Binary *binary, ow_error *error);

/* The find_library() of a CudaDevice's Gpu. */
ow_status find_cublas(void *device, bool *is_found, ow_error *error);
/* The device's context must be current. */
ow_status multiply_with_cublas(CudaDevice *device, Stream stream, const DeviceProduct *product,
                               ow_error *error);

#endif
