#include "compile/kernels.h"

#include "base/file.h"
#include "base/lock.h"
#include "compile/cache.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Variants with the same entry share one loaded kernel, as dlopen() lets them on the host. */
typedef struct SharedKernel {
    struct SharedKernel *next;
    Device *device;
    DeviceKernel *kernel;
    int users;
    char path[];
} SharedKernel;

static SharedKernel *loaded;

static ow_status load_on_host(Entry entry, LoadedKernel *kernel, ow_error *error) {
    char name[32];
    snprintf(name, sizeof name, "kernel_%d", entry.position);
    void *library = dlopen(entry.path, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, name) : NULL;
    if (!symbol) {
        set_error(error, OW_ERR_COMPILER, "%s", dlerror());
        if (library) dlclose(library);
        return OW_ERR_COMPILER;
    }
    kernel->library = library;
    memcpy(&kernel->function, &symbol, sizeof symbol);
    return OW_OK;
}

ow_status build_binary(Device *device, const char *text, const char *path, ow_error *error) {
    Binary binary;
    TRY(device->driver->compile(device, text, &binary, error));
    ow_status status = write_build_file(path, binary.bytes, binary.length, error);
    free(binary.bytes);
    return status;
}

static SharedKernel *find_loaded(const Device *device, const char *path) {
    lock_library();
    SharedKernel *shared = loaded;
    while (shared && (shared->device != device || strcmp(shared->path, path) != 0))
        shared = shared->next;
    if (shared) shared->users++;
    unlock_library();
    return shared;
}

static ow_status load_binary(Device *device, Entry entry, DeviceKernel **kernel, ow_error *error) {
    Binary binary;
    TRY(read_file(entry.path, MOST_ENTRY_BYTES, &binary.bytes, &binary.length, error));
    if (binary.length > entry.length) binary.length = entry.length;
    binary.bytes[binary.length] = '\0'; /* it may be text */
    ow_status status = device->driver->load(device, binary, kernel, error);
    free(binary.bytes);
    return status;
}

static ow_status load_anew(Device *device, Entry entry, SharedKernel **result, ow_error *error) {
    size_t path_bytes = strlen(entry.path) + 1;
    SharedKernel *shared = malloc(sizeof *shared + path_bytes);
    if (!shared) return fail_to_allocate(error, sizeof *shared + path_bytes);
    ow_status status = load_binary(device, entry, &shared->kernel, error);
    if (status != OW_OK) {
        free(shared);
        return status;
    }
    shared->device = device;
    shared->users = 1;
    memcpy(shared->path, entry.path, path_bytes);
    lock_library();
    shared->next = loaded;
    loaded = shared;
    unlock_library();
    *result = shared;
    return OW_OK;
}

ow_status load_kernel(Device *device, Entry entry, LoadedKernel *kernel, ow_error *error) {
    if (!device) return load_on_host(entry, kernel, error);
    kernel->shared = find_loaded(device, entry.path);
    if (!kernel->shared) TRY(load_anew(device, entry, &kernel->shared, error));
    kernel->on_device = kernel->shared->kernel;
    return OW_OK;
}

static void release_shared(SharedKernel *shared) {
    lock_library();
    bool is_last = --shared->users == 0;
    SharedKernel **link = &loaded;
    while (is_last && *link != shared) link = &(*link)->next;
    if (is_last) *link = shared->next;
    unlock_library();
    if (!is_last) return;
    shared->device->driver->unload(shared->device, shared->kernel);
    free(shared);
}

void unload_kernel(LoadedKernel *kernel) {
    if (kernel->library) dlclose(kernel->library);
    if (kernel->shared) release_shared(kernel->shared);
    *kernel = (LoadedKernel){0};
}
