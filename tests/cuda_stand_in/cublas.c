/* A cuBLAS on the stand-in driver. It refuses what the manual forbids, and queues the product. */
#include "driver.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS, NOT_INITIALIZED, INVALID_VALUE = 7, NOT_SUPPORTED = 15 };
enum {
    NO_REDUCED_PRECISION = 16,
    MOST_OPERATION = 2,
    WORKSPACE_ALIGNMENT = 256,
    ANY_ALGORITHM = -1
};
enum { F32 = 0, F64 = 1, F16 = 2, I8 = 3, I32 = 10, BF16 = 14 };
enum { IN_F32 = 68, IN_PEDANTIC_F32 = 69, IN_F64 = 70, IN_I32 = 72 };

/* The rows of the manual's table that lose no precision, and the first architecture for each. */
static const struct {
    unsigned compute, factors, result;
    int architecture;
    const char *counter;
} combinations[] = {
    {IN_F32, F32, F32, 50, "f32 products"},   {IN_PEDANTIC_F32, F32, F32, 50, "pedantic products"},
    {IN_F64, F64, F64, 50, "f64 products"},   {IN_F32, F16, F32, 50, "f16 products"},
    {IN_F32, BF16, F32, 80, "bf16 products"}, {IN_I32, I8, I32, 61, "i8 products"}};

typedef struct Handle {
    CUcontext context;
    CUstream stream;
    pthread_t setter; /* of the stream */
    CUdeviceptr workspace;
    size_t workspace_bytes;
    bool is_exact;
} Handle;

typedef struct Matrix {
    CUdeviceptr start;
    unsigned type, operation;
    int pitch;
    long long stride;
    int rows, columns; /* after the operation */
} Matrix;

typedef struct Product {
    unsigned compute;
    double alpha, beta;
    int batches;
    Matrix matrices[3];
    Handle handle;
} Product;

#define ENTER_WITH(handle)                                                                         \
    ENTER(CONTEXT);                                                                                \
    if (!(handle) || (handle)->context != current_context())                                       \
    return misuse(NOT_INITIALIZED, "%s: no handle of this context", __func__)

unsigned cublasGetProperty(unsigned property, int *value) {
    *value = property == 0 ? (int)option("CUBLAS", 12) : 0;
    return SUCCESS;
}

unsigned cublasCreate_v2(Handle **handle) {
    ENTER_UNSAFE();
    *handle = malloc(sizeof **handle);
    **handle = (Handle){current_context(), .setter = pthread_self()};
    count("handles", 1);
    return SUCCESS;
}

unsigned cublasDestroy_v2(Handle *handle) {
    ENTER_WITH(handle);
    free(handle);
    count("handles", -1);
    return SUCCESS;
}

unsigned cublasSetMathMode(Handle *handle, unsigned mode) {
    ENTER_WITH(handle);
    handle->is_exact = mode == NO_REDUCED_PRECISION;
    return SUCCESS;
}

unsigned cublasSetStream_v2(Handle *handle, CUstream stream) {
    ENTER_WITH(handle);
    *handle = (Handle){handle->context, stream, pthread_self(), .is_exact = handle->is_exact};
    return SUCCESS;
}

unsigned cublasSetWorkspace_v2(Handle *handle, CUdeviceptr workspace, size_t bytes) {
    ENTER_WITH(handle);
    if (workspace % WORKSPACE_ALIGNMENT || !backing_of(handle->context, workspace, bytes))
        return misuse(INVALID_VALUE, "the workspace is misaligned, or not this device's");
    handle->workspace = workspace;
    handle->workspace_bytes = bytes;
    return SUCCESS;
}

static size_t size_of(unsigned type) {
    return type == F64 ? 8 : type == I8 ? 1 : type == F16 || type == BF16 ? 2 : 4;
}

static size_t position_in(const Matrix *matrix, int batch, int row, int column) {
    long long down = matrix->operation ? column : row, across = matrix->operation ? row : column;
    return (size_t)(batch * matrix->stride + across * matrix->pitch + down);
}

static char *backing_of_matrix(const Product *product, const Matrix *matrix) {
    size_t last = position_in(matrix, product->batches - 1, matrix->rows - 1, matrix->columns - 1);
    return backing_of(product->handle.context, matrix->start, (last + 1) * size_of(matrix->type));
}

static double f16_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? (1024 + fraction) * 0x1p-25 * (1 << exponent)
                                 : fraction * 0x1p-24;
    return bits >> 15 ? -size : size;
}

static double element_at(unsigned type, const void *memory, size_t position) {
    switch (type) {
    case F64: return ((const double *)memory)[position];
    case F16: return f16_value(((const uint16_t *)memory)[position]);
    case I8: return ((const int8_t *)memory)[position];
    case I32: return ((const int32_t *)memory)[position];
    case F32: return ((const float *)memory)[position];
    default: break;
    }
    float wide;
    memcpy(&wide, &(uint32_t){(uint32_t)((const uint16_t *)memory)[position] << 16}, sizeof wide);
    return wide;
}

/* Nothing promises that integers wrap, so these saturate. */
static void compute(const Product *product, char *const *memory, int batch, int row, int column) {
    const Matrix *a = &product->matrices[0], *b = a + 1, *c = a + 2;
    double sum = 0;
    for (int step = 0; step < a->columns; step++)
        sum += element_at(a->type, memory[0], position_in(a, batch, row, step)) *
               element_at(b->type, memory[1], position_in(b, batch, step, column));
    size_t position = position_in(c, batch, row, column);
    sum *= product->alpha;
    if (product->beta) sum += product->beta * element_at(c->type, memory[2], position);
    if (c->type == F32) ((float *)memory[2])[position] = (float)sum;
    if (c->type == F64) ((double *)memory[2])[position] = sum;
    if (c->type == I32)
        ((int32_t *)memory[2])[position] = sum > INT32_MAX   ? INT32_MAX
                                           : sum < INT32_MIN ? INT32_MIN
                                                             : (int32_t)sum;
}

static CUresult do_product(CUcontext context, void *state) {
    const Product *product = state;
    char *memory[3];
    for (int i = 0; i < 3; i++)
        if (!(memory[i] = backing_of_matrix(product, &product->matrices[i])))
            return misuse(CUDA_ERROR_ILLEGAL_ADDRESS, "a matrix lies outside its allocation");
    if (!backing_of(context, product->handle.workspace, product->handle.workspace_bytes))
        return misuse(CUDA_ERROR_ILLEGAL_ADDRESS, "the workspace was freed before its product ran");
    for (int batch = 0; batch < product->batches; batch++)
        for (int column = 0; column < product->matrices[2].columns; column++)
            for (int row = 0; row < product->matrices[2].rows; row++)
                compute(product, memory, batch, row, column);
    count("products run", 1);
    return CUDA_SUCCESS;
}

static bool is_valid(const Matrix *matrix) {
    return matrix->operation <= MOST_OPERATION && matrix->rows > 0 && matrix->columns > 0 &&
           matrix->pitch >= (matrix->operation ? matrix->columns : matrix->rows) &&
           matrix->stride > 0 && matrix->start % size_of(matrix->type) == 0;
}

/* The manual demands part of this. Its integer tensor cores need the rest, and some devices have
 * nothing else. */
static bool suits_integers(const Product *product) {
    const Matrix *a = &product->matrices[0], *b = a + 1;
    for (const Matrix *matrix = a; matrix < a + 3; matrix++)
        if (matrix->start % 4 || matrix->pitch % 4 || matrix->stride % 4) return false;
    return a->operation && !b->operation && a->rows % 4 == 0 && a->columns % 4 == 0;
}

/* NULL if the types do not go together on this device. */
static const char *counter_of(const Product *product) {
    const Matrix *a = &product->matrices[0], *b = a + 1, *c = a + 2;
    for (size_t i = 0; i < sizeof combinations / sizeof *combinations; i++)
        if (combinations[i].compute == product->compute && combinations[i].factors == a->type &&
            a->type == b->type && combinations[i].result == c->type &&
            combinations[i].architecture <= option("ARCHITECTURE", 90))
            return combinations[i].counter;
    return NULL;
}

static bool is_tf32(const Product *product) {
    const char *override = getenv("NVIDIA_TF32_OVERRIDE");
    return override && atoi(override) == 1 && product->compute == IN_F32 &&
           product->matrices[0].type == F32;
}

static unsigned queue_product(Product product) {
    for (int i = 0; i < 3; i++)
        if (product.batches < 1 || !is_valid(&product.matrices[i]))
            return misuse(INVALID_VALUE, "matrix %d of a product is not valid", i);
    if (!counter_of(&product)) return misuse(NOT_SUPPORTED, "the types do not go together");
    if (product.compute == IN_I32 && !suits_integers(&product))
        return misuse(NOT_SUPPORTED, "integers are not laid out as they must be");
    if (!product.handle.is_exact || is_tf32(&product))
        return misuse(INVALID_VALUE, "the product may lose precision");
    if (!product.handle.workspace) return misuse(INVALID_VALUE, "streams share a workspace");
    if (!pthread_equal(product.handle.setter, pthread_self()))
        return misuse(INVALID_VALUE, "another thread has set the handle's stream");
    count(counter_of(&product), 1);
    Product *queued = malloc(sizeof product);
    *queued = product;
    return enqueue(product.handle.stream, do_product, queued);
}

unsigned cublasGemmStridedBatchedEx(Handle *handle, unsigned transa, unsigned transb, int m, int n,
                                    int k, const void *alpha, CUdeviceptr a, unsigned type_a,
                                    int lda, long long stride_a, CUdeviceptr b, unsigned type_b,
                                    int ldb, long long stride_b, const void *beta, CUdeviceptr c,
                                    unsigned type_c, int ldc, long long stride_c, int batches,
                                    unsigned compute_type, int algorithm) {
    ENTER_WITH(handle);
    if (algorithm != ANY_ALGORITHM) return misuse(NOT_SUPPORTED, "the algorithm may round to f16");
    unsigned scalar = compute_type == IN_F64 ? F64 : compute_type == IN_I32 ? I32 : F32;
    return queue_product((Product){compute_type,
                                   element_at(scalar, alpha, 0),
                                   element_at(scalar, beta, 0),
                                   batches,
                                   {{a, type_a, transa, lda, stride_a, m, k},
                                    {b, type_b, transb, ldb, stride_b, k, n},
                                    {c, type_c, 0, ldc, stride_c, m, n}},
                                   *handle});
}
