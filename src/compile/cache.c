#include "compile/cache.h"

#include "base/file.h"
#include "base/table.h"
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

/* Anyone may delete the folder or its files at any time. What that spoils is done again. */
enum { MOST_TRIES = 8 };

static const char shared_folder[] = "other users can write to it; use chmod go-w";

/* Why kernels cannot be kept in the folder, or NULL. Others could plant code in a shared one. */
static const char *obstacle(const char *folder, bool is_chosen, char *resolved) {
    struct stat facts;
    struct statvfs volume;
    if (!make_folders(folder, 0700) || !realpath(folder, resolved) || stat(folder, &facts) != 0)
        return strerror(errno);
    if (statvfs(folder, &volume) == 0 && (volume.f_flag & ST_NOEXEC)) return "it is mounted noexec";
    if (facts.st_uid != geteuid() && !(is_chosen && facts.st_uid == 0))
        return "it belongs to another user";
    if (facts.st_mode & (S_IWGRP | S_IWOTH)) return shared_folder;
    /* Even a read-only one that was chosen may have what is needed. */
    return is_chosen || access(folder, W_OK) == 0 ? NULL : strerror(errno);
}

static const char *below(Context *context, const char *variable, const char *rest) {
    const char *base = getenv(variable);
    return base && base[0] == '/' ? format_text(context, "%s/%s", base, rest) : NULL;
}

const char *open_cache(Context *context, const char *chosen) {
    const char *own = format_text(context, "opweld-%u", (unsigned)geteuid());
    const char *temporary = below(context, "TMPDIR", own);
    const char *folders[] = {*chosen ? chosen : below(context, "XDG_CACHE_HOME", "opweld"),
                             below(context, "HOME", ".cache/opweld"),
                             temporary ? temporary : format_text(context, "/tmp/%s", own)};
    Text reasons = text_new(context);
    for (int i = 0; i < (*chosen ? 1 : COUNT_OF(folders)); i++) {
        if (!folders[i]) continue;
        char resolved[PATH_MAX];
        const char *reason = obstacle(folders[i], *chosen, resolved);
        for (int tries = 1; reason && errno == ENOENT && tries < MOST_TRIES; tries++)
            reason = obstacle(folders[i], *chosen, resolved);
        if (!reason) return format_text(context, "%s", resolved);
        if (reason == shared_folder && !*chosen)
            leave_warning("kernels are not kept in %s: %s", folders[i], reason);
        text_add(&reasons, "%s%s (%s)", reasons.length ? " or " : "", folders[i], reason);
    }
    raise_error(context, OW_ERR_FILE,
                "cannot keep kernels in %s; set OPWELD_CACHE to a private folder that is writable "
                "and allows execution",
                reasons.bytes);
}

static bool is_safe_from_others(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && (facts.st_uid == geteuid() || facts.st_uid == 0) &&
           !(facts.st_mode & (S_IWGRP | S_IWOTH));
}

static bool is_intact(Entry *entry, const char *key) {
    if (!is_safe_from_others(entry->path)) return false;
    char *bytes;
    size_t length;
    size_t key_length = strlen(key);
    uint64_t checksum;
    if (read_file(entry->path, MOST_ENTRY_BYTES, &bytes, &length, NULL) != OW_OK) return false;
    bool intact = length > key_length + sizeof checksum;
    if (intact) {
        entry->length = length -= key_length + sizeof checksum;
        checksum = hash_bytes(bytes, length, 1);
        intact = memcmp(bytes + length, key, key_length) == 0 &&
                 memcmp(bytes + length + key_length, &checksum, sizeof checksum) == 0;
    }
    free(bytes);
    return intact;
}

static ow_status publish(const char *library, const char *key, Entry *entry, ow_error *error) {
    (void)chmod(library, 0755); /* the compiler follows the umask */
    char *bytes;
    TRY(read_file(library, MOST_ENTRY_BYTES, &bytes, &entry->length, error));
    uint64_t checksum = hash_bytes(bytes, entry->length, 1);
    free(bytes);
    int descriptor = open(library, O_WRONLY | O_APPEND | O_CLOEXEC);
    bool is_done = descriptor >= 0 && write_all(descriptor, key, strlen(key)) &&
                   write_all(descriptor, &checksum, sizeof checksum) &&
                   rename(library, entry->path) == 0;
    int problem = errno;
    if (descriptor >= 0) close(descriptor);
    if (is_done) return OW_OK;
    return fail(error, OW_ERR_FILE, "cannot write %s: %s; OPWELD_CACHE moves the cache",
                entry->path, strerror(problem));
}

/* The clock tells apart processes of one number in different containers. */
static BuildFiles name_build_files(Context *context, const char *folder) {
    static atomic_uint builds;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    unsigned number = builds++;
    const char *stem = format_text(context, "%s/" BUILDING_PREFIX "%d-%u-%ld", folder,
                                   (int)getpid(), number, now.tv_nsec);
    return (BuildFiles){format_text(context, "%s.c", stem), format_text(context, "%s.tmp", stem),
                        format_text(context, "%s.log", stem)};
}

typedef struct Request {
    Cache cache;
    const Compiler *compiler;
    const char *text, *key;
    Entry entry;
    bool has_lost_files; /* the latest try may have failed only for that */
} Request;

static ow_status build_entry(Context *context, Request *request, ow_error *error) {
    const Compiler *compiler = request->compiler;
    Entry *entry = &request->entry;
    BuildFiles files = name_build_files(context, request->cache.folder);
    ow_status status = compiler->build(compiler->state, request->text, &files, error);
    if (status == OW_OK) status = publish(files.library, request->key, entry, error);
    request->has_lost_files = files.lacks_library;
    unlink(files.source);
    unlink(files.library);
    unlink(files.log);
    if (status == OW_OK)
        make_room_after(context, request->cache, entry->path,
                        (int64_t)(entry->length + strlen(request->key)));
    return status;
}

static ow_status try_to_load(Context *context, Request *request, ow_error *error) {
    Entry *entry = &request->entry;
    if (is_intact(entry, request->key))
        utimensat(AT_FDCWD, entry->path, NULL, 0); /* the least recently used go first */
    else
        TRY(build_entry(context, request, error));
    ow_status status = request->compiler->load(request->compiler->state, *entry, error);
    request->has_lost_files = status != OW_OK && access(entry->path, F_OK) != 0;
    return status;
}

void load_entry(Context *context, Cache cache, const Compiler *compiler, const char *text) {
    const char *key = format_text(context, "%s\n%s", compiler->identity, text);
    const char *path = format_text(context, "%s/%016" PRIx64 "%016" PRIx64 ".%s", cache.folder,
                                   hash_bytes(key, strlen(key), 1), hash_bytes(key, strlen(key), 2),
                                   compiler->extension);
    Request request = {cache, compiler, text, key, {path}};
    for (int tries = 1;; tries++) {
        ow_error error;
        ow_status status = try_to_load(context, &request, &error);
        if (status == OW_OK) return;
        if (tries == MOST_TRIES || !(status == OW_ERR_FILE || request.has_lost_files))
            raise_error(context, status, "%s", error.message);
        open_cache(context, cache.folder);
    }
}
