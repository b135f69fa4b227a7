/* The C compiler: the system's, or the Clang inside Zig. It is run without a shell. */
#ifndef OW_COMPILE_TOOLCHAIN_H
#define OW_COMPILE_TOOLCHAIN_H

#include "base/text.h"
#include "ir/target.h"

typedef struct Toolchain {
    const char *path;
    bool is_zig;
    LIST(const char *) flags;
    uint64_t identity; /* differs if the compiler's file does */
} Toolchain;

/* NULL if there is no such program. Where the default one is missing, it looks for Zig. */
const Toolchain *find_toolchain(Context *context, const char *name, const Isa *isa);

/* What kernels are compiled for, by any compiler: the architecture and the flags. */
const char *describe_host(Context *context, const Isa *isa);

typedef struct BuildFiles {
    const char *source, *object, *library, *log;
    bool lacks_library; /* although the compiler reported no failure */
} BuildFiles;

/* Those that exist. The names may be NULL. */
void remove_build_files(const BuildFiles *files);

ow_status write_build_file(const char *path, const void *bytes, size_t length, ow_error *error);

/* Writes `text` to a file and compiles it to a shared library. Removes none of the files. */
ow_status build_library(const Toolchain *toolchain, const char *text, BuildFiles *files,
                        ow_error *error);

/* The kernels given to any compiler, a device's too. */
void count_compiled_kernels(int kernels);
int64_t compilation_count(void);

#endif
