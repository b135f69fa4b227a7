/* Kernels, compiled by way of the cache and loaded for the host or a device. */
#ifndef OW_COMPILE_KERNELS_H
#define OW_COMPILE_KERNELS_H

#include "compile/cache.h"
#include "compile/toolchain.h"
#include "ir/plan.h"
#include "runtime/device/device.h"
#include "runtime/settings.h"
#include "runtime/threads.h"

typedef struct LoadedKernel {
    KernelFunction *function;
    void *library;
    DeviceKernel *on_device;
    struct SharedKernel *shared;
} LoadedKernel;

/* Compiles `text` for the device, into the file `path`. */
ow_status build_binary(Device *device, const char *text, const char *path, ow_error *error);
/* `device` is NULL for the host. */
ow_status load_kernel(Device *device, Entry entry, LoadedKernel *kernel, ow_error *error);
void unload_kernel(LoadedKernel *kernel);

typedef struct Loader {
    const Settings *settings; /* the cache, the compiler, and the vector set of the plan */
    Device *device;           /* NULL for the host */
    Phase least;              /* the steps of earlier phases are left out */
} Loader;

/* load.c: loads a kernel for each step that has a source, and compiles those that the cache lacks.
 * Returns false, with nothing loaded, if some are missing and there is no C compiler.
 *
 * If `kernels` is NULL it only fills the cache, so the processor may lack the vector set. */
bool load_steps(Context *context, const Plan *plan, Loader loader, LoadedKernel *kernels);

/* load.c: read_settings(), for making a plan. Schedules depend on the sizes of the processor's
 * caches. So that kernels from another machine serve, these are the sizes that the kernel cache
 * was filled for, if it was chosen or if there is no compiler. */
ow_status read_compile_settings(Settings *settings, ow_error *error);

#endif
