#include "base/text.h"
#include "runtime/device/backend.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const names[] = {[OW_CPU] = "cpu", [OW_CUDA] = "cuda", [OW_OPENCL] = "opencl"};
static const char *const titles[] = {[OW_CUDA] = "CUDA", [OW_OPENCL] = "OpenCL"};

static _Atomic(Device *) opened[COUNT_OF(names)][MOST_DEVICES];
static atomic_bool is_started[COUNT_OF(names)], is_forked[COUNT_OF(names)];
/* Not the library's lock: a driver can take seconds to start. */
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static void enter_child(void) {
    for (int kind = 0; kind < COUNT_OF(names); kind++) is_forked[kind] = is_started[kind];
    pthread_mutex_init(&opening, NULL);
}

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, enter_child);
}

void note_start(ow_device kind) {
    is_started[kind] = true;
}

ow_status refuse_if_forked(ow_device kind, ow_error *error) {
    if (!is_forked[kind]) return OW_OK;
    return fail(error, OW_ERR_DEVICE,
                "%s cannot be used after fork() from a process that had started it; start the "
                "child with exec (in Python's multiprocessing, the 'spawn' method)",
                titles[kind]);
}

ow_status check_limits(const Device *device, const DeviceLaunch *launch, ow_error *error) {
    const Gpu *gpu = &device->gpu;
    int64_t argument_bytes = 8 * ((int64_t)launch->buffer_count + launch->word_count);
    if (launch->blocks >= 0 && launch->blocks <= INT32_MAX && launch->threads >= 1 &&
        launch->threads <= gpu->most_threads && launch->shared_bytes >= 0 &&
        launch->shared_bytes <= gpu->shared_bytes && argument_bytes <= gpu->argument_bytes)
        return OW_OK;
    return fail(error, OW_ERR_DEVICE,
                "%s:%d cannot launch %lld blocks of %lld threads, with %lld shared bytes and %lld "
                "of arguments; its limits are %d, %d, %d and %d",
                names[device->kind], device->index, (long long)launch->blocks,
                (long long)launch->threads, (long long)launch->shared_bytes,
                (long long)argument_bytes, INT32_MAX, gpu->most_threads, gpu->shared_bytes,
                gpu->argument_bytes);
}

ow_status refuse_in_capture(Device *device, Stream stream, const char *action, ow_error *error) {
    if (!stream_capture(device, stream)) return OW_OK;
    return fail(error, OW_ERR_DEVICE,
                "the stream of cuda:%d is being captured in a CUDA graph, which cannot %s",
                device->index, action);
}

const char *find_functions(void *library, const char *const *symbols, int count, void *pointers) {
    for (int i = 0; i < count; i++) {
        void *function = dlsym(library, symbols[i]);
        if (!function) return symbols[i];
        memcpy((char *)pointers + sizeof function * (size_t)i, &function, sizeof function);
    }
    return NULL;
}

static ow_status open_once(ow_device kind, int index, ow_error *error) {
    if (opened[kind][index]) return OW_OK;
    int count = 0;
    TRY((kind == OW_CUDA ? count_cuda : count_opencl)(&count, error));
    if (index >= count)
        return fail(error, OW_ERR_DEVICE, "there is no device %s:%d; %s finds %d device%s",
                    names[kind], index, titles[kind], count, plural(count));
    Device *device;
    TRY((kind == OW_CUDA ? open_cuda : open_opencl)(index, &device, error));
    opened[kind][index] = device;
    return OW_OK;
}

ow_status open_device(ow_device kind, int index, Device **device, ow_error *error) {
    if (kind != OW_CUDA && kind != OW_OPENCL)
        return fail(error, OW_ERR_DEVICE, "device kind %d is neither OW_CUDA nor OW_OPENCL",
                    (int)kind);
    if (index < 0 || index >= MOST_DEVICES)
        return fail(error, OW_ERR_DEVICE, "there is no device %s:%d; indices run from 0 to %d",
                    names[kind], index, MOST_DEVICES - 1);
    TRY(refuse_if_forked(kind, error));
    if (!opened[kind][index]) {
        pthread_mutex_lock(&opening);
        ow_status status = open_once(kind, index, error);
        pthread_mutex_unlock(&opening);
        TRY(status);
    }
    *device = opened[kind][index];
    return OW_OK;
}

int ow_device_count(ow_device kind) {
    if ((kind != OW_CUDA && kind != OW_OPENCL) || is_forked[kind]) return 0;
    int count = 0;
    pthread_mutex_lock(&opening);
    ow_status status = (kind == OW_CUDA ? count_cuda : count_opencl)(&count, NULL);
    pthread_mutex_unlock(&opening);
    return status != OW_OK ? 0 : count < MOST_DEVICES ? count : MOST_DEVICES;
}

const char *ow_device_name(ow_device device) {
    return (unsigned)device < COUNT_OF(names) ? names[device] : "unknown";
}

/* Takes "" and ":N". Returns -1 for anything else. */
static int read_index(const char *text) {
    if (!*text) return 0;
    size_t digits = strspn(text + 1, "0123456789");
    bool is_index = *text == ':' && digits >= 1 && digits <= 9 && !text[1 + digits];
    return is_index ? (int)strtol(text + 1, NULL, 10) : -1;
}

ow_status ow_device_from_name(const char *name, ow_device *device, int *index, ow_error *error) {
    if (!name || !device || !index)
        return fail(error, OW_ERR_ARGUMENT, "ow_device_from_name needs a name, device and index");
    for (int kind = 0; kind < COUNT_OF(names); kind++) {
        size_t length = strlen(names[kind]);
        int number = strncmp(name, names[kind], length) ? -1 : read_index(name + length);
        if (number < 0 || (kind == OW_CPU && number > 0)) continue;
        *device = (ow_device)kind;
        *index = number;
        return OW_OK;
    }
    return fail(error, OW_ERR_DEVICE,
                "unknown device '%s'; use cpu, cuda or opencl, or an index as in cuda:1", name);
}

ow_status ow_get_device_info(ow_device device, int index, ow_device_info *info, ow_error *error) {
    if (!info) return fail(error, OW_ERR_ARGUMENT, "ow_get_device_info needs an info to fill");
    Device *found;
    TRY(open_device(device, index, &found, error));
    *info = (ow_device_info){.memory_bytes = found->memory_bytes, .has_f64 = found->gpu.has_f64};
    snprintf(info->name, sizeof info->name, "%s", found->gpu.name);
    return OW_OK;
}
