/* The parts of CUDA's driver API, NVRTC and cuBLAS that are used, in a form that can stand beside
 * the real headers. All are in a driver of CUDA 11.3 and libraries of 11.2. An enum of theirs is an
 * unsigned here. */
#ifndef OW_RUNTIME_DEVICE_CUDA_API_H
#define OW_RUNTIME_DEVICE_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUuserObject_st *CUuserObject;
typedef struct _nvrtcProgram *nvrtcProgram; // NOLINT(bugprone-reserved-identifier)
typedef struct cublasContext *cublasHandle_t;

/* These are the symbols without _ptsz, for which stream 0 is the legacy default stream. */
#define CUDA_FUNCTIONS(X)                                                                          \
    X(unsigned, cuInit, , (unsigned))                                                              \
    X(unsigned, cuDriverGetVersion, , (int *))                                                     \
    X(unsigned, cuGetErrorName, , (unsigned, const char **))                                       \
    X(unsigned, cuGetErrorString, , (unsigned, const char **))                                     \
    X(unsigned, cuDeviceGetCount, , (int *))                                                       \
    X(unsigned, cuDeviceGet, , (CUdevice *, int))                                                  \
    X(unsigned, cuDeviceGetName, , (char *, int, CUdevice))                                        \
    X(unsigned, cuDeviceGetAttribute, , (int *, unsigned, CUdevice))                               \
    X(unsigned, cuDeviceTotalMem, _v2, (size_t *, CUdevice))                                       \
    X(unsigned, cuDevicePrimaryCtxRetain, , (CUcontext *, CUdevice))                               \
    X(unsigned, cuCtxPushCurrent, _v2, (CUcontext))                                                \
    X(unsigned, cuCtxPopCurrent, _v2, (CUcontext *))                                               \
    X(unsigned, cuCtxSynchronize, , (void))                                                        \
    X(unsigned, cuMemAlloc, _v2, (CUdeviceptr *, size_t))                                          \
    X(unsigned, cuMemFree, _v2, (CUdeviceptr))                                                     \
    X(unsigned, cuPointerGetAttributes, , (unsigned, unsigned *, void **, CUdeviceptr))            \
    X(unsigned, cuMemcpyHtoDAsync, _v2, (CUdeviceptr, const void *, size_t, CUstream))             \
    X(unsigned, cuMemcpyDtoHAsync, _v2, (void *, CUdeviceptr, size_t, CUstream))                   \
    X(unsigned, cuMemsetD32Async, , (CUdeviceptr, unsigned, size_t, CUstream))                     \
    X(unsigned, cuStreamSynchronize, , (CUstream))                                                 \
    X(unsigned, cuStreamWaitEvent, , (CUstream, CUevent, unsigned))                                \
    X(unsigned, cuStreamGetCaptureInfo, _v2,                                                       \
      (CUstream, unsigned *, uint64_t *, CUgraph *, const CUgraphNode **, size_t *))               \
    X(unsigned, cuThreadExchangeStreamCaptureMode, , (unsigned *))                                 \
    X(unsigned, cuUserObjectCreate, ,                                                              \
      (CUuserObject *, void *, void (*)(void *), unsigned, unsigned))                              \
    X(unsigned, cuUserObjectRelease, , (CUuserObject, unsigned))                                   \
    X(unsigned, cuGraphRetainUserObject, , (CUgraph, CUuserObject, unsigned, unsigned))            \
    X(unsigned, cuEventCreate, , (CUevent *, unsigned))                                            \
    X(unsigned, cuEventRecord, , (CUevent, CUstream))                                              \
    X(unsigned, cuEventDestroy, _v2, (CUevent))                                                    \
    X(unsigned, cuModuleLoadData, , (CUmodule *, const void *))                                    \
    X(unsigned, cuModuleGetFunction, , (CUfunction *, CUmodule, const char *))                     \
    X(unsigned, cuModuleUnload, , (CUmodule))                                                      \
    X(unsigned, cuLaunchKernel, ,                                                                  \
      (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, \
       void **, void **))

#define CUDA_CONSTANTS(X)                                                                          \
    X(CUDA_SUCCESS, 0)                                                                             \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)                                                               \
    X(CUDA_ERROR_NO_DEVICE, 100)                                                                   \
    X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)                                                \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8)                                          \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                            \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                            \
    X(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 88)                                              \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                         \
    X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                                                          \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                           \
    X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)                                                        \
    X(CU_EVENT_DISABLE_TIMING, 2)

#define NVRTC_FUNCTIONS(X)                                                                         \
    X(unsigned, nvrtcVersion, , (int *, int *))                                                    \
    X(const char *, nvrtcGetErrorString, , (unsigned))                                             \
    X(unsigned, nvrtcGetNumSupportedArchs, , (int *))                                              \
    X(unsigned, nvrtcGetSupportedArchs, , (int *))                                                 \
    X(unsigned, nvrtcCreateProgram, ,                                                              \
      (nvrtcProgram *, const char *, const char *, int, const char *const *, const char *const *)) \
    X(unsigned, nvrtcCompileProgram, , (nvrtcProgram, int, const char *const *))                   \
    X(unsigned, nvrtcGetProgramLogSize, , (nvrtcProgram, size_t *))                                \
    X(unsigned, nvrtcGetProgramLog, , (nvrtcProgram, char *))                                      \
    X(unsigned, nvrtcGetCUBINSize, , (nvrtcProgram, size_t *))                                     \
    X(unsigned, nvrtcGetCUBIN, , (nvrtcProgram, char *))                                           \
    X(unsigned, nvrtcGetPTXSize, , (nvrtcProgram, size_t *))                                       \
    X(unsigned, nvrtcGetPTX, , (nvrtcProgram, char *))                                             \
    X(unsigned, nvrtcDestroyProgram, , (nvrtcProgram *))

#define NVRTC_CONSTANTS(X)                                                                         \
    X(NVRTC_SUCCESS, 0)                                                                            \
    X(NVRTC_ERROR_OUT_OF_MEMORY, 1)

#define CUBLAS_FUNCTIONS(X)                                                                        \
    X(unsigned, cublasGetProperty, , (unsigned, int *))                                            \
    X(unsigned, cublasCreate, _v2, (cublasHandle_t *))                                             \
    X(unsigned, cublasDestroy, _v2, (cublasHandle_t))                                              \
    X(unsigned, cublasSetMathMode, , (cublasHandle_t, unsigned))                                   \
    X(unsigned, cublasSetStream, _v2, (cublasHandle_t, CUstream))                                  \
    X(unsigned, cublasSetWorkspace, _v2, (cublasHandle_t, void *, size_t))                         \
    X(unsigned, cublasGemmStridedBatchedEx, ,                                                      \
      (cublasHandle_t, unsigned, unsigned, int, int, int, const void *, const void *, unsigned,    \
       int, long long, const void *, unsigned, int, long long, const void *, void *, unsigned,     \
       int, long long, int, unsigned, int))

#define CUBLAS_CONSTANTS(X)                                                                        \
    X(CUBLAS_STATUS_SUCCESS, 0)                                                                    \
    X(CUBLAS_STATUS_ALLOC_FAILED, 3)                                                               \
    X(CUBLAS_OP_N, 0)                                                                              \
    X(CUBLAS_OP_T, 1)                                                                              \
    X(CUBLAS_COMPUTE_32F, 68)                                                                      \
    X(CUBLAS_COMPUTE_32F_PEDANTIC, 69)                                                             \
    X(CUBLAS_COMPUTE_64F, 70)                                                                      \
    X(CUBLAS_COMPUTE_32I, 72)                                                                      \
    X(CUBLAS_GEMM_DEFAULT, -1)                                                                     \
    X(CUDA_R_32F, 0)                                                                               \
    X(CUDA_R_64F, 1)                                                                               \
    X(CUDA_R_16F, 2)                                                                               \
    X(CUDA_R_8I, 3)                                                                                \
    X(CUDA_R_32I, 10)                                                                              \
    X(CUDA_R_16BF, 14)                                                                             \
    X(CUBLAS_DEFAULT_MATH, 0)                                                                      \
    X(CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, 16)                                        \
    X(MAJOR_VERSION, 0)

#endif
