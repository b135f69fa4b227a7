/* Matrix products by cuBLAS. */
#include "base/text.h"
#include "runtime/device/cuda_device.h"

#include <stdlib.h>

static ow_status adopt_cublas(void *library, void *state, ow_error *error) {
    static const char *const symbols[] = {CUBLAS_FUNCTIONS(AS_SYMBOL)};
    CudaDevice *device = state;
    CublasFunctions *api = &device->cublas.api;
    const char *missing = find_functions(library, symbols, COUNT_OF(symbols), api);
    if (missing) return fail(error, OW_ERR_DEVICE, "it lacks %s, which cuBLAS 11.2 has", missing);
    int major = 0;
    if (api->cublasGetProperty(MAJOR_VERSION, &major) != CUBLAS_STATUS_SUCCESS)
        return fail(error, OW_ERR_DEVICE, "it does not tell its version");
    /* NVRTC's release is known to suit both the driver and the device. */
    if (major > device->nvrtc.major)
        return fail(error, OW_ERR_DEVICE, "cuBLAS %d is newer than NVRTC %d", major,
                    device->nvrtc.major);
    return OW_OK;
}

static ow_status seek_cublas(CudaDevice *device, ow_error *error) {
    const char *chosen = getenv("OPWELD_CUBLAS");
    if (chosen && !*chosen) chosen = NULL;
    if (chosen && same_text(chosen, "off")) return OW_OK;
    ToolkitLibrary wanted = {"cublas", "nvidia/cublas/lib", "", device->nvrtc.major, adopt_cublas,
                             device,   "cublasLt"};
    TRY(find_in_toolkit(&wanted, chosen, &device->cublas.is_found, error));
    if (device->cublas.is_found || !chosen) return OW_OK;
    return fail(error, OW_ERR_DEVICE, "cannot use the cuBLAS that OPWELD_CUBLAS names, %s",
                *wanted.refusal ? wanted.refusal : chosen);
}

ow_status find_cublas(void *device, bool *is_found, ow_error *error) {
    TRY(refuse_if_forked(OW_CUDA, error));
    Cublas *cublas = &((CudaDevice *)device)->cublas;
    pthread_mutex_lock(&cublas->lock);
    ow_status status = cublas->is_sought ? OW_OK : seek_cublas(device, error);
    cublas->is_sought = status == OW_OK;
    *is_found = cublas->is_found;
    pthread_mutex_unlock(&cublas->lock);
    return status;
}

static unsigned create_handle(Cublas *cublas) {
    cublasHandle_t handle = NULL;
    unsigned code = cublas->api.cublasCreate(&handle);
    if (code) return code;
    const char *override = getenv("NVIDIA_TF32_OVERRIDE");
    cublas->may_force_tf32 = override && !same_text(override, "0");
    code = cublas->api.cublasSetMathMode(
        handle, CUBLAS_DEFAULT_MATH | CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    if (code)
        cublas->api.cublasDestroy(handle);
    else
        cublas->handle = handle;
    return code;
}

static void *pointer_to(DeviceAddress address) {
    return (void *)(uintptr_t)address.offset; // NOLINT(performance-no-int-to-ptr)
}

static unsigned operation_of(DeviceMatrix matrix) {
    return matrix.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

typedef struct Arithmetic {
    unsigned factors, result, compute;
    union {
        float single;
        double wide;
        int32_t integer;
    } one;
} Arithmetic;

/* The default keeps every bit of f32, unless the environment forces TF32 on it. The pedantic kind
 * always does, but may be slower. */
static Arithmetic arithmetic_for(const Cublas *cublas, ow_type type) {
    unsigned exact = cublas->may_force_tf32 ? CUBLAS_COMPUTE_32F_PEDANTIC : CUBLAS_COMPUTE_32F;
    switch (type) {
    case OW_I8: return (Arithmetic){CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I, {.integer = 1}};
    case OW_F16: return (Arithmetic){CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F, {.single = 1}};
    case OW_BF16: return (Arithmetic){CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F, {.single = 1}};
    case OW_F64: return (Arithmetic){CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F, {.wide = 1}};
    default: return (Arithmetic){CUDA_R_32F, CUDA_R_32F, exact, {.single = 1}};
    }
}

/* With a beta of zero, the result's old values are not used. */
static unsigned queue_product(const Cublas *cublas, const DeviceProduct *product) {
    DeviceMatrix left = product->left, right = product->right, result = product->result;
    Arithmetic types = arithmetic_for(cublas, product->type);
    int64_t zero = 0; /* in every type */
    return cublas->api.cublasGemmStridedBatchedEx(
        cublas->handle, operation_of(left), operation_of(right), product->rows, product->columns,
        product->steps, &types.one, pointer_to(left.start), types.factors, left.pitch, left.stride,
        pointer_to(right.start), types.factors, right.pitch, right.stride, &zero,
        pointer_to(result.start), types.result, result.pitch, result.stride, product->batches,
        types.compute, CUBLAS_GEMM_DEFAULT);
}

/* With the handle's own workspace, the bits would depend on what other streams are doing, and
 * per-thread streams would race. Setting the stream goes back to it, so that comes first. */
static unsigned multiply_in_turn(Cublas *cublas, Stream stream, const DeviceProduct *product) {
    unsigned code = cublas->handle ? CUBLAS_STATUS_SUCCESS : create_handle(cublas);
    if (!code) code = cublas->api.cublasSetStream(cublas->handle, stream);
    if (!code)
        code = cublas->api.cublasSetWorkspace(cublas->handle, pointer_to(product->scratch),
                                              PRODUCT_SCRATCH_BYTES);
    return code ? code : queue_product(cublas, product);
}

ow_status multiply_with_cublas(CudaDevice *device, Stream stream, const DeviceProduct *product,
                               ow_error *error) {
    pthread_mutex_lock(&device->cublas.lock);
    unsigned code = multiply_in_turn(&device->cublas, stream, product);
    pthread_mutex_unlock(&device->cublas.lock);
    if (code == CUBLAS_STATUS_SUCCESS) return OW_OK;
    bool is_full = code == CUBLAS_STATUS_ALLOC_FAILED;
    return fail(error, is_full ? OW_ERR_MEMORY : OW_ERR_DEVICE,
                "%scuda:%d cannot multiply matrices: cuBLAS gives the status %u; with "
                "OPWELD_CUBLAS=off it is not used",
                is_full ? "out of memory: " : "", device->base.index, code);
}
