/* Where NVRTC and cuBLAS may be. They do not come with the driver, but with the toolkit or with a
 * wheel.
 *
 * A process has one library of each name. So wheels come before the system: PyTorch, if it is
 * imported later, would otherwise get the system's in place of the ones that it was built for. */
#include "base/text.h"
#include "runtime/device/cuda_device.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_MAJOR = 11, MOST_FOLDERS = 8 };

/* A wheel may put a hash into the name. */
static const char *const file_suffixes[] = {".so*", "-[0-9a-f][0-9a-f]*.so*"};

typedef struct Paths {
    char items[MOST_FOLDERS][PATH_MAX];
    int count;
} Paths;

typedef struct Search {
    ToolkitLibrary *wanted;
    char patterns[COUNT_OF(file_suffixes)][64];
    Paths loaded, packages;
} Search;

static void add_path(Paths *paths, const char *start, size_t length) {
    if (paths->count == MOST_FOLDERS) return;
    char *path = paths->items[paths->count];
    snprintf(path, PATH_MAX, "%.*s", (int)length, start);
    for (int i = 0; i < paths->count; i++)
        if (same_text(paths->items[i], path)) return;
    paths->count++;
}

/* The loader's lock is held, so nothing may be opened here. */
static int note_library(struct dl_phdr_info *library, size_t size, void *state) {
    (void)size;
    Search *search = state;
    const char *path = library->dlpi_name, *slash = path ? strrchr(path, '/') : NULL;
    if (!slash) return 0;
    for (int i = 0; i < COUNT_OF(search->patterns); i++)
        if (fnmatch(search->patterns[i], slash + 1, 0) == 0)
            add_path(&search->loaded, path, strlen(path));
    const char *folder = strstr(path, "/site-packages/");
    if (!folder) folder = strstr(path, "/dist-packages/");
    if (folder) add_path(&search->packages, path, (size_t)(strchr(folder + 1, '/') - path));
    return 0;
}

/* The folder above the file's own. */
static void note_packages_around(Search *search, const char *file) {
    const char *slash = file && *file == '/' ? strrchr(file, '/') : NULL;
    if (slash) slash = memrchr(file, '/', (size_t)(slash - file));
    if (slash) add_path(&search->packages, file, (size_t)(slash - file));
}

/* The loader would look for it in LD_LIBRARY_PATH before the folder of `path`. */
static void *open_companion(const ToolkitLibrary *wanted, const char *path) {
    const char *slash = strrchr(path, '/'), *suffix = slash ? strstr(slash, ".so") : NULL;
    if (!wanted->companion || !suffix) return NULL;
    char beside[PATH_MAX];
    snprintf(beside, sizeof beside, "%.*s/lib%s%s", (int)(slash - path), path, wanted->companion,
             suffix);
    return dlopen(beside, RTLD_NOW | RTLD_LOCAL);
}

static bool try_file(Search *search, const char *path) {
    ToolkitLibrary *wanted = search->wanted;
    void *companion = open_companion(wanted, path);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    ow_error why;
    if (library && wanted->adopt(library, wanted->state, &why) == OW_OK) return true;
    const char *reason = library ? why.message : dlerror();
    if (!*wanted->refusal && (library || strchr(path, '/')))
        snprintf(wanted->refusal, sizeof wanted->refusal, "%.500s: %.500s", path, reason);
    if (library) dlclose(library);
    if (companion) dlclose(companion);
    return false;
}

/* `folder` is a pattern, and `root` is taken literally. */
static bool try_folder(Search *search, const char *root, const char *folder) {
    char pattern[2 * PATH_MAX];
    size_t length = 0;
    for (; root && *root && length < PATH_MAX; root++) {
        if (strchr("*?[\\", *root)) pattern[length++] = '\\';
        pattern[length++] = *root;
    }
    bool is_found = false;
    for (int i = 0; length && i < COUNT_OF(search->patterns) && !is_found; i++) {
        snprintf(pattern + length, sizeof pattern - length, "/%s/%s", folder, search->patterns[i]);
        glob_t files = {0};
        if (glob(pattern, 0, NULL, &files) == 0)
            for (size_t j = 0; j < files.gl_pathc && !is_found; j++)
                is_found = try_file(search, files.gl_pathv[j]);
        globfree(&files);
    }
    return is_found;
}

static bool try_loaded(Search *search) {
    for (int i = 0; i < search->loaded.count; i++)
        if (try_file(search, search->loaded.items[i])) return true;
    return false;
}

static bool try_loader(Search *search) {
    const ToolkitLibrary *wanted = search->wanted;
    char name[48];
    for (int major = wanted->newest_major; major >= OLDEST_MAJOR; major--) {
        snprintf(name, sizeof name, "lib%s.so.%d%s", wanted->name, major,
                 major == OLDEST_MAJOR ? wanted->oldest_minor : "");
        if (try_file(search, name)) return true;
    }
    snprintf(name, sizeof name, "lib%s.so", wanted->name);
    return try_file(search, name);
}

static bool try_toolkits(Search *search) {
    const char *roots[] = {getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda"};
    for (int i = 0; i < COUNT_OF(roots); i++)
        if (try_folder(search, roots[i], "lib64") || try_folder(search, roots[i], "lib"))
            return true;
    return false;
}

/* Each of `packages` is a location-packages or, around the command in bin, an environment with one.
 */
static bool try_wheels(Search *search) {
    const char *wheel_folders[] = {"nvidia/cu[0-9]*/lib", search->wanted->wheel_folder,
                                   "torch/lib"};
    for (int i = 0; i < search->packages.count; i++)
        for (int j = 0; j < COUNT_OF(wheel_folders); j++) {
            const char *root = search->packages.items[i];
            char within[64];
            snprintf(within, sizeof within, "lib/python3*/site-packages/%s", wheel_folders[j]);
            if (try_folder(search, root, wheel_folders[j]) || try_folder(search, root, within))
                return true;
        }
    return false;
}

static bool look_everywhere(Search *search) {
    Dl_info own;
    char program[PATH_MAX];
    if (dladdr(file_suffixes, &own)) note_packages_around(search, own.dli_fname);
    dl_iterate_phdr(note_library, search);
    note_packages_around(search, realpath("/proc/self/exe", program));
    return try_loaded(search) || try_wheels(search) || try_loader(search) || try_toolkits(search);
}

ow_status find_in_toolkit(ToolkitLibrary *wanted, const char *chosen, bool *is_found,
                          ow_error *error) {
    Search *search = calloc(1, sizeof *search);
    if (!search) return fail_to_allocate(error, sizeof *search);
    search->wanted = wanted;
    for (int i = 0; i < COUNT_OF(file_suffixes); i++)
        snprintf(search->patterns[i], sizeof search->patterns[i], "lib%s%s", wanted->name,
                 file_suffixes[i]);
    *is_found = chosen ? try_file(search, chosen) : look_everywhere(search);
    free(search);
    return OW_OK;
}
