/* Starting, devices and contexts; and the counts and failures that tests ask for. */
#include "driver.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_NAMES = 128, DEEPEST = 16 };

typedef struct Record {
    char name[48];
    long long count;
    CUresult failure; /* of the next call */
} Record;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static Record records[MOST_NAMES];
static pid_t starter;
static struct CUctx_st contexts[MOST_DEVICES];
static _Thread_local CUcontext stack[DEEPEST];
static _Thread_local int depth;

/* A function goes by its name without the version. */
static Record *record_of(const char *name) {
    const char *version = strstr(name, "_v2");
    int length = (int)(version ? (size_t)(version - name) : strlen(name));
    Record *record = records;
    while (*record->name && (strncmp(record->name, name, length) || record->name[length])) record++;
    if (!*record->name) sprintf(record->name, "%.*s", length, name);
    return record;
}

void count(const char *name, long long amount) {
    record_of(name)->count += amount;
}

long long stand_in_count(const char *name) {
    pthread_mutex_lock(&lock);
    long long result = record_of(name)->count;
    pthread_mutex_unlock(&lock);
    return result;
}

void stand_in_fail(const char *function, CUresult result) {
    pthread_mutex_lock(&lock);
    record_of(function)->failure = result;
    pthread_mutex_unlock(&lock);
}

long long option(const char *name, long long otherwise) {
    char variable[64];
    snprintf(variable, sizeof variable, "STAND_IN_%s", name);
    const char *value = getenv(variable);
    return value ? atoll(value) : otherwise;
}

CUresult misuse(CUresult result, const char *format, ...) {
    va_list values;
    va_start(values, format);
    fputs("stand-in CUDA: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    count("misuses", 1);
    return result;
}

CUcontext current_context(void) {
    return depth ? stack[depth - 1] : NULL;
}

CUresult enter(const char *function, Needs needs) {
    pthread_mutex_lock(&lock);
    Record *record = record_of(function);
    CUresult failure = record->failure;
    record->count++;
    record->failure = CUDA_SUCCESS;
    if (failure || needs == NOTHING) return failure;
    if (starter != getpid())
        return misuse(CUDA_ERROR_NOT_INITIALIZED, "%s before cuInit or after fork", function);
    if (needs == STARTED) return CUDA_SUCCESS;
    if (!current_context()) return misuse(CUDA_ERROR_INVALID_CONTEXT, "%s: no context", function);
    return current_context()->fault;
}

void leave(const CUresult *entered) {
    (void)entered;
    pthread_mutex_unlock(&lock);
}

CUresult cuInit(unsigned flags) {
    ENTER(NOTHING);
    if (flags) return misuse(CUDA_ERROR_INVALID_VALUE, "cuInit takes no flags");
    if (option("DEVICES", 2) == 0) return CUDA_ERROR_NO_DEVICE;
    if (!starter) starter = getpid();
    return starter == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDriverGetVersion(int *version) {
    ENTER(NOTHING);
    *version = (int)option("DRIVER", 12080);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char **name) {
#define NAME(error)                                                                                \
    case error: *name = #error; return CUDA_SUCCESS
    switch (result) {
        NAME(CUDA_ERROR_INVALID_VALUE);
        NAME(CUDA_ERROR_OUT_OF_MEMORY);
        NAME(CUDA_ERROR_NOT_INITIALIZED);
        NAME(CUDA_ERROR_INVALID_DEVICE);
        NAME(CUDA_ERROR_INVALID_IMAGE);
        NAME(CUDA_ERROR_INVALID_CONTEXT);
        NAME(CUDA_ERROR_NO_BINARY_FOR_GPU);
        NAME(CUDA_ERROR_INVALID_HANDLE);
        NAME(CUDA_ERROR_NOT_FOUND);
        NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
        NAME(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
        NAME(CUDA_ERROR_MISALIGNED_ADDRESS);
        NAME(CUDA_ERROR_LAUNCH_FAILED);
    default: *name = NULL; return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuGetErrorString(CUresult result, const char **meaning) {
    CUresult known = cuGetErrorName(result, meaning);
    if (!known) *meaning = "the stand-in says no";
    return known;
}

static CUresult check_device(CUdevice device) {
    if (device >= 0 && device < option("DEVICES", 2) && device < MOST_DEVICES) return CUDA_SUCCESS;
    return misuse(CUDA_ERROR_INVALID_DEVICE, "there is no device %d", device);
}

CUresult cuDeviceGetCount(int *devices) {
    ENTER(STARTED);
    *devices = (int)option("DEVICES", 2);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER(STARTED);
    *device = ordinal;
    return check_device(ordinal);
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    ENTER(STARTED);
    snprintf(name, (size_t)length, "Stand-in GPU");
    return check_device(device);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER(STARTED);
    int architecture = (int)option("ARCHITECTURE", 90);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = MOST_THREADS; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: *value = MOST_SHARED_BYTES; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = architecture / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = architecture % 10; break;
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS: *value = (int)option("PAGEABLE", 0); break;
    default: return misuse(CUDA_ERROR_INVALID_VALUE, "attribute %d is not known", (int)attribute);
    }
    return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER(STARTED);
    if (check_device(device)) return CUDA_ERROR_INVALID_DEVICE;
    *context = &contexts[device];
    contexts[device].device = device;
    contexts[device].is_retained = true;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    ENTER(STARTED);
    if (context < contexts || context >= contexts + MOST_DEVICES || !context->is_retained)
        return misuse(CUDA_ERROR_INVALID_CONTEXT, "that is no context");
    if (depth == DEEPEST) return misuse(CUDA_ERROR_INVALID_VALUE, "contexts are never popped");
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    ENTER(STARTED);
    if (!depth) return misuse(CUDA_ERROR_INVALID_CONTEXT, "there is no context to pop");
    if (context) *context = current_context();
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER(STARTED);
    *context = current_context();
    return CUDA_SUCCESS;
}

/* A real NVRTC asks for this, to reach the driver's cache, and does without. */
CUresult cuGetExportTable(const void **table, const CUuuid *name) {
    (void)name;
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}
