/* Keeping the kernel cache within its limit. */
#include "base/text.h"
#include "compile/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { ABANDONED_SECONDS = 3600, TRIMS_IN_A_LIMIT = 16 };

typedef struct Stored {
    const char *path;
    int64_t bytes;
    struct timespec used;
    bool is_entry; /* and not a batch */
} Stored;

typedef struct Survey {
    const char *folder;
    DIR *listing;
    LIST(Stored) entries;
} Survey;

const char *cache_extension(const char *name) {
    if (strspn(name, "0123456789abcdef") != NAME_DIGITS || name[NAME_DIGITS] != '.') return NULL;
    const char *extension = name + NAME_DIGITS + 1;
    return has_word(" so cuda opencl " BATCH_EXTENSION " ", extension) ? extension : NULL;
}

/* On the way, it removes what killed processes left half built. */
static void list_entries(Context *context, void *state) {
    Survey *survey = state;
    for (const struct dirent *file; (file = readdir(survey->listing));) {
        struct stat facts;
        bool is_building = strncmp(file->d_name, BUILDING_PREFIX, strlen(BUILDING_PREFIX)) == 0;
        const char *extension = cache_extension(file->d_name);
        if (!(is_building || extension) ||
            fstatat(dirfd(survey->listing), file->d_name, &facts, 0) != 0)
            continue;
        const char *path = format_text(context, "%s/%s", survey->folder, file->d_name);
        if (!is_building)
            PUSH(context, survey->entries,
                 (Stored){path, facts.st_size, facts.st_mtim,
                          !same_text(extension, BATCH_EXTENSION)});
        else if (facts.st_mtime < time(NULL) - ABANDONED_SECONDS)
            unlink(path);
    }
}

static int compare_uses(const void *left, const void *right) {
    struct timespec a = ((const Stored *)left)->used, b = ((const Stored *)right)->used;
    if (a.tv_sec != b.tv_sec) return a.tv_sec < b.tv_sec ? -1 : 1;
    return (a.tv_nsec > b.tv_nsec) - (a.tv_nsec < b.tv_nsec);
}

CacheContents trim_cache(Context *context, Cache cache, const char *spared) {
    Survey survey = {cache.folder, opendir(cache.folder)};
    if (!survey.listing) return (CacheContents){0};
    ow_status status = context_run(context->arena, context->error, list_entries, &survey);
    closedir(survey.listing);
    raise_unless_ok(context, status);
    CacheContents left = {0};
    EACH(entry, survey.entries)
        left = (CacheContents){left.entries + entry->is_entry, left.bytes + entry->bytes};
    if (survey.entries.count)
        qsort(survey.entries.items, (size_t)survey.entries.count, sizeof(Stored), compare_uses);
    EACH(entry, survey.entries)
        if (left.bytes > cache.limit && !same_text(entry->path, spared) && unlink(entry->path) == 0)
            left = (CacheContents){left.entries - entry->is_entry, left.bytes - entry->bytes};
    return left;
}

/* Each trim leaves room for what this process adds until the next. */
void make_room_after(Context *context, Cache cache, const char *added, int64_t bytes) {
    static _Atomic int64_t room;
    int64_t margin = cache.limit / TRIMS_IN_A_LIMIT;
    int64_t left = atomic_fetch_sub(&room, bytes) - bytes;
    if (left >= 0 && left <= margin) return;
    room = margin;
    trim_cache(context, (Cache){cache.folder, cache.limit - margin}, added);
}
