/* Compiled kernels on disk.
 *
 * An entry is a shared library or a device's binary, followed by its whole key (the compiler's
 * identity, the flags and the text) and a checksum. It is built under a name of its own and then
 * renamed, so processes need no lock. An entry that does not check out is built again, and so is
 * one whose files are deleted before it is loaded. */
#ifndef OW_COMPILE_CACHE_H
#define OW_COMPILE_CACHE_H

#include "compile/toolchain.h"

enum { MOST_ENTRY_BYTES = 1 << 28 };

typedef struct Entry {
    const char *path;
    size_t length; /* of what the compiler made, which comes first */
} Entry;

typedef struct Compiler {
    const char *identity, *extension;
    /* Leaves what it makes of the text in `files->library`. */
    ow_status (*build)(void *state, const char *text, BuildFiles *files, ow_error *error);
    ow_status (*load)(void *state, Entry entry, ow_error *error);
    void *state;
} Compiler;

typedef struct Cache {
    const char *folder;
    int64_t limit; /* in bytes */
} Cache;

#define BUILDING_PREFIX "opweld-building-"

/* Creates the folder that was chosen, or if that is empty, the first default one that works. */
const char *open_cache(Context *context, const char *chosen);

/* Builds the entry if the folder lacks it, and has the compiler load it. */
void load_entry(Context *context, Cache cache, const Compiler *compiler, const char *text);

/* cache_contents.c. Files that are not the cache's own are neither counted nor removed. */
typedef struct CacheContents {
    int64_t entries, bytes;
} CacheContents;

/* Removes the least recently used entries but `spared`, which may be NULL, until the rest are
 * within the limit. Returns what is left. */
CacheContents trim_cache(Context *context, Cache cache, const char *spared);
/* Trims now and then, as a look at every entry takes long. */
void make_room_after(Context *context, Cache cache, const char *added, int64_t bytes);

#endif
