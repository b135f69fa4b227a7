/* What the C tests share. */
#ifndef OW_TESTS_SUPPORT_H
#define OW_TESTS_SUPPORT_H

#include "base/status.h"

/* cmocka.h needs these first. */
#include <setjmp.h>
#include <stdarg.h>

#undef fail /* cmocka has its own */
#include <cmocka.h>

/* A view of `data` with the extents that follow. */
#define VIEW(data, type, ...)                                                                      \
    ow_tensor_view(data, type, (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)),          \
                   (int64_t[]){__VA_ARGS__})

#define TEST(name) static void name(__attribute__((unused)) void **state)
/* Runs the tests with default settings and a cache in a new temporary folder. */
#define RUN_TESTS(tests) cmocka_run_group_tests(tests, enter_own_cache, remove_own_cache)

/* For these two, the call reports to `&last_error`. */
#define assert_ok(call) check_status(call, OW_OK, "", __FILE__, __LINE__)
#define assert_refused(call, status, words) check_status(call, status, words, __FILE__, __LINE__)

extern ow_error last_error;

void check_status(ow_status actual, ow_status expected, const char *words, const char *file,
                  int line);

int enter_own_cache(void **state);
int remove_own_cache(void **state);
/* Skips the rest of the test in a build for another processor, which has no driver here. */
void need_opencl(void);
/* It is removed after the tests. */
const char *temporary_folder(void);

typedef struct Path {
    char text[4200];
} Path;

/* In that folder. With bytes, the file is also written. */
Path temporary_file(const char *name, const char *bytes, size_t length);

/* The first operator of `text`. */
ow_operator *compile_operator(const char *text, ow_module **module);
ow_operator *standard_operator(const char *name);
int64_t count_compilations(void);

/* The same sequence on every system. */
void seed_random(uint64_t seed);
/* Both ends are included. */
int random_between(int lowest, int highest);

#endif
