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

void load_kernel(Context *context, Cache cache, const Toolchain *toolchain, const char *text,
                 LoadedKernel *kernel);
void load_device_kernel(Context *context, Cache cache, Device *device, const char *text,
                        LoadedKernel *kernel);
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

#endif
