/* Compiled kernels on disk.
 *
 * A kernel's key is its text and what it was compiled for. It names no C compiler, so a cache
 * serves where there is another one, or none. The kernel's entry is a file named by a hash of the
 * key. That is either a library (a shared library or a device's binary) of this kernel alone, or
 * holds the name of a batch: a library of several.
 *
 * A library is followed by the whole keys of its kernels and a checksum. It is built under a name
 * of its own and then renamed, so processes need no lock. An entry that does not check out counts
 * as missing, and anyone may delete the folder or its files at any time. */
#ifndef OW_COMPILE_CACHE_H
#define OW_COMPILE_CACHE_H

#include "base/table.h"
#include "compile/toolchain.h"
#include "runtime/settings.h"

enum { MOST_ENTRY_BYTES = 1 << 28, NAME_DIGITS = 32 };

#define BUILDING_PREFIX "opweld-building-"
#define BATCH_EXTENSION "batch"

/* Goes through the folders that may hold kernels: the chosen one, then the default ones. */
typedef struct FolderSearch {
    Context *context;
    const char *chosen; /* empty if there is none */
    int next;
    const char *folder; /* the present one */
    bool is_writable;   /* then it is the last */
    Text reasons;       /* why the others were of no use for writing */
} FolderSearch;

/* Moves to the next folder that is safe to load code from, and creates it if need be. */
bool next_folder(FolderSearch *search);
_Noreturn void raise_lack_of_folder(const FolderSearch *search);
/* The chosen folder, or if that is empty, the first default one that is writable. */
const char *open_cache(Context *context, const char *chosen);

typedef struct Entry {
    const char *key;
    const char *name; /* the path of its file, once it has been looked for */
    const char *path; /* of its library */
    size_t length;    /* of what the compiler made, which comes first there */
    int position;     /* among the kernels of the library */
} Entry;

typedef LIST(Entry *) EntryList;

/* One folder, as the kernels of one plan use it. */
typedef struct CacheView {
    const char *folder, *extension;
    uint64_t compiler;   /* Toolchain.identity, or 0 */
    bool needs_compiler; /* what another one built does not count */
    CacheSizes sizes;    /* that the kernels were scheduled for */
    Table libraries;     /* those that have been read, by path */
} CacheView;

bool find_entry(Context *context, CacheView *view, Entry *entry);

BuildFiles name_build_files(Context *context, const char *folder);
/* Moves the library `built` into the cache. It has the entries that find_entry() missed, in order.
 * Returns the bytes that this takes. */
int64_t publish_library(Context *context, const CacheView *view, const char *built,
                        EntryList entries);

/* Whether the folder has kernels for the host. If so, `sizes` are those of one of them. */
bool read_cache_sizes(const char *folder, CacheSizes *sizes);

/* cache_contents.c. Files that are not the cache's own are neither counted nor removed. */
typedef struct Cache {
    const char *folder;
    int64_t limit; /* in bytes */
} Cache;

typedef struct CacheContents {
    int64_t entries, bytes;
} CacheContents;

/* The extension of an entry's or a batch's name, or NULL for any other name. */
const char *cache_extension(const char *name);
/* Removes the least recently used files but `spared`, which may be NULL, until the rest are within
 * the limit. Returns what is left. */
CacheContents trim_cache(Context *context, Cache cache, const char *spared);
/* Trims now and then, as a look at every entry takes long. */
void make_room_after(Context *context, Cache cache, const char *added, int64_t bytes);

#endif
