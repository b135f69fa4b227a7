/* A C compiler that fails, or is missing. */
#include "support.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

static void use_script_as_compiler(const char *name, const char *commands) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", temporary_folder(), name);
    FILE *script = fopen(path, "w");
    assert_non_null(script);
    fprintf(script, "#!/bin/sh\n%s\n", commands);
    assert_int_equal(fclose(script), 0);
    assert_int_equal(chmod(path, 0700), 0);
    assert_ok(ow_configure("cc", path, &last_error));
}

/* Each test takes its own type, so that it needs a new kernel. */
static ow_status fill_and_check(ow_type type) {
    static const uint64_t zeros[5], sevens[5] = {7, 7, 7, 7, 7};
    uint64_t values[5] = {7, 7, 7, 7, 7};
    ow_tensor out = VIEW(values, type, sizeof values / ow_type_size(type));
    ow_status status = ow_constant_of_shape(&out, 0, &last_error);
    assert_memory_equal(values, status == OW_OK ? zeros : sevens, sizeof values);
    return status;
}

static void assert_recovers(ow_type type) {
    assert_ok(ow_configure("cc", NULL, &last_error));
    int64_t before = count_compilations();
    assert_ok(fill_and_check(type));
    assert_true(count_compilations() > before);
}

TEST(a_failing_compiler_is_quoted) {
    use_script_as_compiler("failing", "echo 'no licence for vectors' >&2; exit 3");
    assert_refused(fill_and_check(OW_U8), OW_ERR_COMPILER, "no licence for vectors");
    assert_recovers(OW_U8);
}

TEST(a_killed_compiler_is_named) {
    use_script_as_compiler("killed", "kill -KILL $$");
    assert_refused(fill_and_check(OW_U16), OW_ERR_COMPILER, "killed");
    assert_recovers(OW_U16);
}

TEST(a_compiler_that_makes_nothing_is_an_error) {
    use_script_as_compiler("idle", "exit 0");
    assert_refused(fill_and_check(OW_U32), OW_ERR_COMPILER, "");
    assert_recovers(OW_U32);
}

TEST(a_compiler_that_says_too_much_does_not_block) {
    use_script_as_compiler("talkative", "yes 'something is wrong' | head -n 20000 >&2; exit 1");
    assert_refused(fill_and_check(OW_U64), OW_ERR_COMPILER, "something is wrong");
}

TEST(without_a_compiler_the_evaluator_runs_after_one_warning) {
    assert_ok(ow_configure("cc", "opweld-no-such-compiler", &last_error));
    assert_ok(fill_and_check(OW_F32));
    assert_non_null(ow_take_warning());
    assert_ok(fill_and_check(OW_F64));
    assert_null(ow_take_warning());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failing_compiler_is_quoted),
        cmocka_unit_test(a_killed_compiler_is_named),
        cmocka_unit_test(a_compiler_that_makes_nothing_is_an_error),
        cmocka_unit_test(a_compiler_that_says_too_much_does_not_block),
        cmocka_unit_test(without_a_compiler_the_evaluator_runs_after_one_warning),
    };
    return RUN_TESTS(tests);
}
