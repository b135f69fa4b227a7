/* Where NVRTC may be. It does not come with the driver, but with the toolkit or with a wheel. */
#include "base/text.h"
#include "device/cuda_device.h"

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
static const char *const file_patterns[] = {"libnvrtc.so*", "libnvrtc-[0-9a-f][0-9a-f]*.so*"};
static const char *const wheel_folders[] = {"nvidia/cu[0-9]*/lib", "nvidia/cuda_nvrtc/lib",
                                            "torch/lib"};

typedef struct Paths {
    char items[MOST_FOLDERS][PATH_MAX];
    int count;
} Paths;

typedef struct Search {
    NvrtcNeeds needs;
    Nvrtc *nvrtc;
    Paths loaded, packages;
    char refusal[1024]; /* of the first that was there and did not suit */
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
    for (int i = 0; i < COUNT_OF(file_patterns); i++)
        if (fnmatch(file_patterns[i], slash + 1, 0) == 0)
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

static bool try_file(Search *search, const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    ow_error why;
    if (library && adopt_nvrtc(library, search->needs, search->nvrtc, &why) == OW_OK) return true;
    const char *reason = library ? why.message : dlerror();
    if (!*search->refusal && (library || strchr(path, '/')))
        snprintf(search->refusal, sizeof search->refusal, "%.500s: %.500s", path, reason);
    if (library) dlclose(library);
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
    for (int i = 0; length && i < COUNT_OF(file_patterns) && !is_found; i++) {
        snprintf(pattern + length, sizeof pattern - length, "/%s/%s", folder, file_patterns[i]);
        glob_t files = {0};
        if (glob(pattern, 0, NULL, &files) == 0)
            for (size_t j = 0; j < files.gl_pathc && !is_found; j++)
                is_found = try_file(search, files.gl_pathv[j]);
        globfree(&files);
    }
    return is_found;
}

static bool try_loader(Search *search) {
    for (int i = 0; i < search->loaded.count; i++)
        if (try_file(search, search->loaded.items[i])) return true;
    for (int major = search->needs.driver_major; major >= OLDEST_MAJOR; major--) {
        char name[32];
        snprintf(name, sizeof name, "libnvrtc.so.%d%s", major, major == OLDEST_MAJOR ? ".2" : "");
        if (try_file(search, name)) return true;
    }
    return try_file(search, "libnvrtc.so");
}

static bool try_toolkits(Search *search) {
    const char *roots[] = {getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda"};
    for (int i = 0; i < COUNT_OF(roots); i++)
        if (try_folder(search, roots[i], "lib64") || try_folder(search, roots[i], "lib"))
            return true;
    return false;
}

/* Each of `packages` is a site-packages or, around the command in bin, an environment with one. */
static bool try_wheels(Search *search) {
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

static ow_status look_everywhere(Search *search, ow_error *error) {
    const char *chosen = getenv("OPWELD_NVRTC");
    if (chosen && *chosen) {
        if (try_file(search, chosen)) return OW_OK;
        return fail(error, OW_ERR_DEVICE, "cannot use the NVRTC that OPWELD_NVRTC names, %s",
                    *search->refusal ? search->refusal : chosen);
    }
    Dl_info own;
    char program[PATH_MAX];
    if (dladdr(file_patterns, &own)) note_packages_around(search, own.dli_fname);
    dl_iterate_phdr(note_library, search);
    note_packages_around(search, realpath("/proc/self/exe", program));
    if (try_loader(search) || try_toolkits(search) || try_wheels(search)) return OW_OK;
    int major = search->needs.driver_major;
    return fail(
        error, OW_ERR_DEVICE,
        "CUDA needs NVRTC, and none was found%s%s%s; install CUDA %d's toolkit or the wheel "
        "nvidia-cuda-nvrtc%s, or set OPWELD_NVRTC to a libnvrtc.so",
        *search->refusal ? " that suits (" : "", search->refusal, *search->refusal ? ")" : "",
        major,
        major > 12    ? ""
        : major == 12 ? "-cu12"
                      : "-cu11");
}

ow_status find_nvrtc(NvrtcNeeds needs, Nvrtc *nvrtc, ow_error *error) {
    Search *search = calloc(1, sizeof *search);
    if (!search) return fail_to_allocate(error, sizeof *search);
    search->needs = needs;
    search->nvrtc = nvrtc;
    ow_status status = look_everywhere(search, error);
    free(search);
    return status;
}
