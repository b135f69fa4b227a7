/* The system's C compiler. It is run without a shell. */
#ifndef OW_COMPILE_TOOLCHAIN_H
#define OW_COMPILE_TOOLCHAIN_H

#include "base/text.h"
#include "ir/target.h"

typedef struct Toolchain {
    const char *path;
    LIST(const char *) flags;
    const char *identity; /* differs if the compiler's file or the flags do */
} Toolchain;

/* NULL if there is no such program. */
const Toolchain *find_toolchain(Context *context, const char *name, const Isa *isa);

typedef struct BuildFiles {
    const char *source, *library, *log;
    bool lacks_library; /* although the compiler reported no failure */
} BuildFiles;

ow_status write_build_file(const char *path, const void *bytes, size_t length, ow_error *error);

/* Writes `text` to a file and compiles it to a shared library. Removes none of the files. */
ow_status build_library(const Toolchain *toolchain, const char *text, BuildFiles *files,
                        ow_error *error);

/* Of any compiler, a device's too. */
void count_compilation(void);
int64_t compilation_count(void);

#endif
