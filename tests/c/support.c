#include "support.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

ow_error last_error;
static char folder[PATH_MAX];
static uint64_t random_state;

/* For PoCL's compiler, which leaks, and which replaces the signal stack that ASan would unmap.
 * OpenCL's objects come from malloc(), so a leak of one still shows.
 * NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers choose these names. */
OW_API const char *__lsan_default_suppressions(void) {
    return "leak:operator new\nleak:libLLVM\nleak:libclang-cpp\n";
}

OW_API const char *__asan_default_options(void) {
    return "use_sigaltstack=0:print_suppressions=0";
}
/* NOLINTEND(bugprone-reserved-identifier) */

void check_status(ow_status actual, ow_status expected, const char *words, const char *file,
                  int line) {
    ow_error error = last_error;
    last_error = (ow_error){0};
    if (actual == expected &&
        (actual == OW_OK || (error.status == actual && strstr(error.message, words))))
        return;
    print_error("expected status %d with '%s', got %d with '%s'\n", expected, words, actual,
                error.message);
    _fail(file, line);
}

int enter_own_cache(void **state) {
    (void)state;
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/opweld-test-XXXXXX", parent ? parent : "/tmp");
    unsetenv("OPWELD_DEVICE");
    if (!mkdtemp(folder)) return -1;
    setenv("POCL_CACHE_DIR", folder, 1);
    setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", 1); /* else each block size is compiled */
    return setenv("OPWELD_CACHE", folder, 1);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

int remove_own_cache(void **state) {
    (void)state;
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void need_opencl(void) {
#ifdef WITHOUT_OPENCL
    skip();
#endif
}

const char *temporary_folder(void) {
    return folder;
}

Path temporary_file(const char *name, const char *bytes, size_t length) {
    Path path;
    snprintf(path.text, sizeof path.text, "%s/%s", temporary_folder(), name);
    if (!bytes) return path;
    FILE *file = fopen(path.text, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, length, file), length);
    fclose(file);
    return path;
}

ow_operator *compile_operator(const char *text, ow_module **module) {
    assert_ok(ow_compile(text, strlen(text), NULL, module, &last_error));
    return ow_operator_at(*module, 0);
}

ow_operator *standard_operator(const char *name) {
    ow_module *module;
    ow_operator *op;
    assert_ok(ow_standard_module(&module, &last_error));
    assert_ok(ow_operator_find(module, name, &op, &last_error));
    return op;
}

int64_t count_compilations(void) {
    ow_info info;
    assert_ok(ow_get_info(&info, &last_error));
    return info.compilations;
}

void seed_random(uint64_t seed) {
    random_state = seed * 0x9E3779B97F4A7C15U;
}

int random_between(int lowest, int highest) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return lowest + (int)((random_state >> 33) % (uint64_t)(highest - lowest + 1));
}
