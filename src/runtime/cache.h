/* Compiled kernels on disk.
 *
 * An entry is a shared library, followed by its whole key (the compiler's identity, the flags and
 * the text) and a checksum. It is built under a name of its own and then renamed, so processes need
 * no lock. An entry that does not check out is built again. */
#ifndef OW_RUNTIME_CACHE_H
#define OW_RUNTIME_CACHE_H

#include "runtime/threads.h"
#include "runtime/toolchain.h"

typedef struct LoadedKernel {
    KernelFunction *function;
    void *library;
} LoadedKernel;

/* Creates the folder that was chosen, or if that is empty, the first default one that works. */
const char *open_cache(Context *context, const char *chosen);

/* If this raises an error, `kernel` may still need unloading. */
void load_kernel(Context *context, const char *folder, const Toolchain *toolchain, const char *text,
                 LoadedKernel *kernel);
void unload_kernel(LoadedKernel *kernel);

#endif
