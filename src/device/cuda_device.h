/* What the files of the CUDA driver share. */
#ifndef OW_DEVICE_CUDA_DEVICE_H
#define OW_DEVICE_CUDA_DEVICE_H

#include "device/backend.h"
#include "device/cuda_api.h"

#include <stdatomic.h>

enum { CUDA_CONSTANTS(AS_ENUMERATOR) NVRTC_CONSTANTS(AS_ENUMERATOR) };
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

typedef struct CudaDevice {
    Device base;
    const CudaFunctions *api;
    CUdevice handle;
    /* The primary context, which PyTorch and CuPy use too. It takes hundreds of megabytes of the
     * device, so it is retained at the first use: describing a device does not. */
    _Atomic(CUcontext) context;
    bool reads_pageable_memory;
    Nvrtc nvrtc;
    char identity[IDENTITY_BYTES];
} CudaDevice;

extern const Driver cuda_driver;

/* The status for a CUresult. `action` follows "cannot". */
ow_status check_cuda(const CudaDevice *device, unsigned code, const char *action, ow_error *error);

typedef struct NvrtcNeeds {
    int driver_major; /* a driver runs nothing from a later major version */
    int architecture; /* 90 for sm_90 */
} NvrtcNeeds;

/* Takes the first that suits, from all the places where there may be one. */
ow_status find_nvrtc(NvrtcNeeds needs, Nvrtc *nvrtc, ow_error *error);
/* Sets up a library that has been opened, or says why it does not suit. */
ow_status adopt_nvrtc(void *library, NvrtcNeeds needs, Nvrtc *nvrtc, ow_error *error);
/* Writes the version and the flags. */
void describe_nvrtc(const Nvrtc *nvrtc, char *text, size_t capacity);
ow_status compile_with_nvrtc(const Nvrtc *nvrtc, const char *text, Binary *binary, ow_error *error);

#endif
