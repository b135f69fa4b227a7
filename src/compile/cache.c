#include "compile/cache.h"

#include "base/file.h"
#include "base/warning.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

/* ---- Folders ---- */

enum { MOST_TRIES = 8 }; /* to create one that others keep deleting */

static const char shared_folder[] = "other users can write to it; use chmod go-w";

static bool is_trusted_owner(const struct stat *facts) {
    return facts->st_uid == geteuid() || facts->st_uid == 0;
}

/* Why kernels cannot be loaded from the folder, or NULL. Others may plant code in a shared one. */
static const char *obstacle(const char *folder, char *resolved) {
    struct stat facts;
    struct statvfs volume;
    if (!make_folders(folder, 0700) || !realpath(folder, resolved) || stat(folder, &facts) != 0)
        return strerror(errno);
    if (statvfs(folder, &volume) == 0 && (volume.f_flag & ST_NOEXEC)) return "it is mounted noexec";
    if (!is_trusted_owner(&facts)) return "it belongs to another user";
    if (facts.st_mode & (S_IWGRP | S_IWOTH)) return shared_folder;
    return access(folder, R_OK | X_OK) == 0 ? NULL : strerror(errno);
}

static const char *below(Context *context, const char *variable, const char *rest) {
    const char *base = getenv(variable);
    return base && base[0] == '/' ? format_text(context, "%s/%s", base, rest) : NULL;
}

static void add_reason(FolderSearch *search, const char *folder, const char *reason) {
    if (!search->reasons.context) search->reasons = text_new(search->context);
    text_add(&search->reasons, "%s%s (%s)", search->reasons.length ? " or " : "", folder, reason);
}

bool next_folder(FolderSearch *search) {
    Context *context = search->context;
    const char *own = format_text(context, "opweld-%u", (unsigned)geteuid());
    const char *temporary = below(context, "TMPDIR", own);
    const char *folders[] = {*search->chosen ? search->chosen : NULL,
                             below(context, "XDG_CACHE_HOME", "opweld"),
                             below(context, "HOME", ".cache/opweld"),
                             temporary ? temporary : format_text(context, "/tmp/%s", own)};
    while (!search->is_writable && search->next < COUNT_OF(folders)) {
        const char *folder = folders[search->next++];
        if (!folder) continue;
        char resolved[PATH_MAX];
        const char *reason = obstacle(folder, resolved);
        for (int tries = 1; reason && errno == ENOENT && tries < MOST_TRIES; tries++)
            reason = obstacle(folder, resolved);
        if (!reason) {
            /* If it has just been deleted, writing fails and is tried again. */
            search->is_writable = access(resolved, W_OK) == 0 || errno == ENOENT;
            if (!search->is_writable) add_reason(search, folder, strerror(errno));
            search->folder = format_text(context, "%s", resolved);
            return true;
        }
        add_reason(search, folder, reason);
        if (folder == search->chosen)
            search->next = COUNT_OF(folders);
        else if (reason == shared_folder)
            leave_warning("kernels are not kept in %s: %s", folder, reason);
    }
    return false;
}

void raise_lack_of_folder(const FolderSearch *search) {
    raise_error(search->context, OW_ERR_FILE,
                "cannot keep kernels in %s; set OPWELD_CACHE to a private folder that is writable "
                "and allows execution",
                search->reasons.bytes);
}

const char *open_cache(Context *context, const char *chosen) {
    FolderSearch search = {context, chosen};
    while (next_folder(&search))
        if (*chosen || search.is_writable) return search.folder;
    raise_lack_of_folder(&search);
}

/* ---- Finding entries ---- */

/* The end of a library's file. Before it stand the keys, each with a zero after it. */
typedef struct Trailer {
    char mark[8];
    uint64_t length; /* of what the compiler made */
    uint64_t compiler;
    CacheSizes sizes;
    uint64_t checksum; /* of all that comes before it */
} Trailer;

static const char trailer_mark[8] = "opweld1";

typedef struct Library {
    Trailer trailer;
    const char *keys; /* NULL if the file does not check out */
    size_t key_bytes;
} Library;

static const char *hashed_path(Context *context, const char *folder, const char *text,
                               size_t length, uint64_t seed, const char *extension) {
    return format_text(context, "%s/%016" PRIx64 "%016" PRIx64 ".%s", folder,
                       hash_bytes(text, length, seed + 1), hash_bytes(text, length, seed + 2),
                       extension);
}

static bool is_safe_from_others(const char *path, struct stat *facts) {
    return stat(path, facts) == 0 && S_ISREG(facts->st_mode) && is_trusted_owner(facts) &&
           !(facts->st_mode & (S_IWGRP | S_IWOTH));
}

/* The last `length` bytes of the file. */
static bool read_end(const char *path, void *bytes, size_t length) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    bool is_read = lseek(descriptor, -(off_t)length, SEEK_END) >= 0 &&
                   read(descriptor, bytes, length) == (ssize_t)length;
    close(descriptor);
    return is_read;
}

/* Sets `path`, of PATH_MAX bytes, to the library of the entry `name`: itself or a batch. */
static bool locate_library(const char *folder, const char *name, char *path) {
    struct stat facts;
    char digits[NAME_DIGITS + 1] = {0};
    if (!is_safe_from_others(name, &facts)) return false;
    if (facts.st_size != NAME_DIGITS) return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX;
    return read_end(name, digits, NAME_DIGITS) &&
           snprintf(path, PATH_MAX, "%s/%s." BATCH_EXTENSION, folder, digits) < PATH_MAX &&
           cache_extension(path + strlen(folder) + 1) && is_safe_from_others(path, &facts);
}

static bool is_intact(const char *bytes, size_t length, Trailer *trailer) {
    if (length < sizeof *trailer) return false;
    memcpy(trailer, bytes + length - sizeof *trailer, sizeof *trailer);
    return trailer->length < length - sizeof *trailer &&
           trailer->checksum == hash_bytes(bytes, length - sizeof trailer->checksum, 1);
}

/* A file's bytes while the arena, which may jump away, takes a copy of its keys. */
typedef struct KeysInFile {
    Library *library;
    const char *keys;
} KeysInFile;

static void copy_keys(Context *context, void *state) {
    KeysInFile *found = state;
    found->library->keys = copy_text(context, found->keys, found->library->key_bytes);
}

static const Library *read_library(Context *context, CacheView *view, const char *path) {
    const void **known = table_slot(context, &view->libraries, path, strlen(path));
    if (*known) return *known;
    Library *library = NEW(context, Library);
    *known = library;
    char *bytes;
    size_t length;
    if (read_file(path, MOST_ENTRY_BYTES, &bytes, &length, NULL) != OW_OK) return library;
    ow_status status = OW_OK;
    if (is_intact(bytes, length, &library->trailer)) {
        library->key_bytes = length - sizeof(Trailer) - library->trailer.length;
        status = context_run(context->arena, context->error, copy_keys,
                             &(KeysInFile){library, bytes + library->trailer.length});
    }
    free(bytes);
    raise_unless_ok(context, status);
    return library;
}

/* The library that has the entry under its present name, or NULL. */
static const Library *open_entry(Context *context, CacheView *view, Entry *entry) {
    char path[PATH_MAX];
    if (!locate_library(view->folder, entry->name, path)) return NULL;
    const Library *library = read_library(context, view, path);
    entry->position = 0;
    for (size_t at = 0; library->keys && at < library->key_bytes; entry->position++) {
        if (same_text(library->keys + at, entry->key)) {
            entry->path = format_text(context, "%s", path);
            entry->length = library->trailer.length;
            utimensat(AT_FDCWD, entry->name, NULL, 0); /* the least recently used go first */
            utimensat(AT_FDCWD, path, NULL, 0);
            return library;
        }
        at += strlen(library->keys + at) + 1;
    }
    return NULL;
}

/* The first compiler to build a kernel gets the name that all look for. Any other that is asked for
 * has a name of its own. */
bool find_entry(Context *context, CacheView *view, Entry *entry) {
    size_t length = strlen(entry->key);
    entry->name = hashed_path(context, view->folder, entry->key, length, 0, view->extension);
    const Library *library = open_entry(context, view, entry);
    if (!library || !view->needs_compiler || library->trailer.compiler == view->compiler)
        return library != NULL;
    entry->name =
        hashed_path(context, view->folder, entry->key, length, view->compiler, view->extension);
    return open_entry(context, view, entry) != NULL;
}

static bool read_entry_sizes(const char *folder, const char *file, CacheSizes *sizes) {
    enum { LEAST_CACHE_BYTES = 1024, MOST_CACHE_BYTES = INT_MAX };
    char name[PATH_MAX], path[PATH_MAX];
    Trailer trailer;
    if (snprintf(name, sizeof name, "%s/%s", folder, file) >= PATH_MAX ||
        !locate_library(folder, name, path) || !read_end(path, &trailer, sizeof trailer) ||
        memcmp(trailer.mark, trailer_mark, sizeof trailer_mark) != 0)
        return false;
    const int64_t all[] = {trailer.sizes.first, trailer.sizes.second, trailer.sizes.last};
    for (int i = 0; i < COUNT_OF(all); i++)
        if (all[i] < LEAST_CACHE_BYTES || all[i] > MOST_CACHE_BYTES) return false;
    *sizes = trailer.sizes;
    return true;
}

bool read_cache_sizes(const char *folder, CacheSizes *sizes) {
    DIR *listing = opendir(folder);
    if (!listing) return false;
    bool is_found = false;
    int tries = 0;
    for (const struct dirent *file; !is_found && tries < MOST_TRIES && (file = readdir(listing));) {
        const char *extension = cache_extension(file->d_name);
        if (!extension || !same_text(extension, "so")) continue;
        is_found = read_entry_sizes(folder, file->d_name, sizes);
        tries++;
    }
    closedir(listing);
    return is_found;
}

/* ---- Adding entries ---- */

/* The clock tells apart processes of one number in different containers. */
BuildFiles name_build_files(Context *context, const char *folder) {
    static atomic_uint builds;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    unsigned number = builds++;
    const char *stem = format_text(context, "%s/" BUILDING_PREFIX "%d-%u-%ld", folder,
                                   (int)getpid(), number, now.tv_nsec);
    return (BuildFiles){format_text(context, "%s.c", stem), format_text(context, "%s.o", stem),
                        format_text(context, "%s.tmp", stem), format_text(context, "%s.log", stem)};
}

/* Whoever may enter the folder may read its entries. */
static ow_status replace_file(const char *spare, const char *path, const void *bytes, size_t length,
                              ow_error *error) {
    TRY(write_build_file(spare, bytes, length, error));
    if (chmod(spare, 0644) == 0 && rename(spare, path) == 0) return OW_OK;
    return fail(error, OW_ERR_FILE, "cannot write %s: %s; OPWELD_CACHE moves the cache", path,
                strerror(errno));
}

/* Adds the keys and the trailer to the file `built`, and moves it to `path`. */
static ow_status seal_library(const char *built, const char *path, Text keys, Trailer *trailer,
                              ow_error *error) {
    char *code;
    size_t length;
    TRY(read_file(built, MOST_ENTRY_BYTES, &code, &length, error));
    size_t total = length + keys.length + sizeof *trailer;
    char *bytes = realloc(code, total);
    if (!bytes) {
        free(code);
        return fail_to_allocate(error, total);
    }
    trailer->length = length;
    memcpy(trailer->mark, trailer_mark, sizeof trailer_mark);
    memcpy(bytes + length, keys.bytes, keys.length);
    memcpy(bytes + total - sizeof *trailer, trailer, sizeof *trailer);
    uint64_t checksum = hash_bytes(bytes, total - sizeof checksum, 1);
    memcpy(bytes + total - sizeof checksum, &checksum, sizeof checksum);
    ow_status status = replace_file(built, path, bytes, total, error);
    free(bytes);
    return status;
}

int64_t publish_library(Context *context, const CacheView *view, const char *built,
                        EntryList entries) {
    Text keys = text_new(context);
    EACH(entry, entries) text_add(&keys, "%s%c", (*entry)->key, '\0');
    /* A batch is named by all it has, as dlopen() takes a path that it knows for the same code. */
    const char *path = entries.count == 1
                           ? entries.items[0]->name
                           : hashed_path(context, view->folder, keys.bytes, keys.length,
                                         view->compiler, BATCH_EXTENSION);
    Trailer trailer = {.compiler = view->compiler, .sizes = view->sizes};
    raise_unless_ok(context, seal_library(built, path, keys, &trailer, context->error));
    for (int i = 0; i < entries.count; i++) {
        Entry *entry = entries.items[i];
        *entry = (Entry){entry->key, entry->name, path, trailer.length, i};
        if (entries.count > 1)
            raise_unless_ok(context, replace_file(built, entry->name, file_name_of(path),
                                                  NAME_DIGITS, context->error));
    }
    return (int64_t)(trailer.length + keys.length + sizeof trailer);
}
