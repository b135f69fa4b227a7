/* Fails each allocation in turn. The linker sends the library's calls through the wrappers here. */
#include "sample_model.h"
#include "support.h"

#include "base/dlpack.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BLOCKS = 4096, LENGTH = 40 };

static void *blocks[MOST_BLOCKS]; /* those not freed yet */
static int block_count;
static int countdown; /* the allocation that takes it to zero fails */

static bool is_next_to_fail(void) {
    return countdown > 0 && --countdown == 0;
}

static void *remember(void *block) {
    if (block_count == MOST_BLOCKS) abort();
    if (block) blocks[block_count++] = block;
    return block;
}

static void forget(const void *block) {
    for (int i = 0; i < block_count; i++)
        if (blocks[i] == block) blocks[i] = blocks[--block_count];
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *block, size_t bytes);
void __real_free(void *block);

void *__wrap_malloc(size_t bytes) {
    return is_next_to_fail() ? NULL : remember(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t bytes) {
    return is_next_to_fail() ? NULL : remember(__real_calloc(count, bytes));
}

void *__wrap_realloc(void *block, size_t bytes) {
    if (is_next_to_fail()) return NULL;
    forget(block);
    return remember(__real_realloc(block, bytes));
}

void __wrap_free(void *block) {
    forget(block);
    __real_free(block);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* It needs a temporary, as it reads what it writes, and a new result. */
static const char text[] = "op turn(x: mut i32[N]) -> (y: i32[N]) {\n"
                           "    x[i] = x[N - 1 - i]\n"
                           "    y[i] = x[i] + 1\n"
                           "}\n";

static ow_operator *warm_operator;

/* Makes the allocation numbered `doomed` fail, checks the outcome, and frees what it made.
 * Returns false if there are not that many. */
typedef bool Attempt(int doomed);

/* Ends the failing. The library may do without some memory, but if it gives up it says why. */
static bool check_outcome(ow_status status) {
    bool has_failed = countdown == 0;
    countdown = 0;
    if (has_failed && status != OW_OK)
        assert_refused(status, OW_ERR_MEMORY, "out of memory");
    else
        assert_ok(status);
    return has_failed;
}

static bool attempt_compile(int doomed) {
    ow_module *module = NULL;
    countdown = doomed;
    ow_status status = ow_compile(text, strlen(text), NULL, &module, &last_error);
    bool has_failed = check_outcome(status);
    assert_int_equal(module != NULL, status == OW_OK);
    ow_module_free(module);
    return has_failed;
}

static bool attempt_call(ow_operator *op, int doomed) {
    int32_t values[LENGTH];
    for (int i = 0; i < LENGTH; i++) values[i] = i;
    ow_tensor x = VIEW(values, OW_I32, LENGTH), y;
    ow_argument argument = ow_arg_tensor("x", &x);
    countdown = doomed;
    ow_status status = ow_call(op, &argument, 1, &y, &last_error);
    bool has_failed = check_outcome(status);
    for (int i = 0; i < LENGTH; i++) {
        assert_int_equal(values[i], status == OW_OK ? LENGTH - 1 - i : i);
        if (status == OW_OK) assert_int_equal(((int32_t *)y.data)[i], LENGTH - i);
    }
    if (status == OW_OK) ow_tensor_release(&y);
    return has_failed;
}

static bool attempt_cold_call(int doomed) {
    ow_module *module;
    bool has_failed = attempt_call(compile_operator(text, &module), doomed);
    ow_module_free(module);
    return has_failed;
}

static bool attempt_warm_call(int doomed) {
    return attempt_call(warm_operator, doomed);
}

static bool attempt_call_with_no_pool(int doomed) {
    bool has_failed = attempt_warm_call(doomed);
    ow_trim_memory();
    return has_failed;
}

static bool attempt_explain(int doomed) {
    ow_module *module;
    ow_operator *op = compile_operator(text, &module);
    ow_tensor x = VIEW(NULL, OW_I32, LENGTH);
    ow_argument argument = ow_arg_tensor("x", &x);
    char *source = NULL;
    countdown = doomed;
    bool has_failed = check_outcome(ow_explain(op, &argument, 1, "c", &source, &last_error));
    free(source);
    ow_module_free(module);
    return has_failed;
}

static bool attempt_profile(int doomed) {
    int32_t value = 7, copy = 0;
    ow_tensor source = VIEW(&value, OW_I32, 1), target = VIEW(&copy, OW_I32, 1);
    ow_argument arguments[] = {ow_arg_tensor(NULL, &target), ow_arg_tensor(NULL, &source)};
    ow_profile_row *rows;
    int count;
    countdown = doomed;
    ow_status status = ow_profile(warm_operator, arguments, 2, NULL, &rows, &count, &last_error);
    bool has_failed = check_outcome(status);
    assert_int_equal(copy, status == OW_OK ? value : 0);
    free(rows);
    return has_failed;
}

static bool attempt_export(int doomed) {
    ow_tensor tensor;
    DLManagedTensor *exported = NULL;
    countdown = doomed;
    ow_status status = ow_tensor_create(OW_F32, 1, (int64_t[]){LENGTH}, &tensor, &last_error);
    if (status == OW_OK) status = ow_tensor_to_dlpack(&tensor, &exported, &last_error);
    bool has_failed = check_outcome(status);
    if (exported) exported->deleter(exported);
    ow_tensor_release(&tensor);
    return has_failed;
}

static bool attempt_model(int doomed) {
    float values[] = {0, 1, 2};
    ow_tensor x = VIEW(values, OW_F32, 1, 3), outputs[2] = {0};
    ow_argument feed = ow_arg_tensor("x", &x);
    ow_model *model;
    countdown = doomed;
    ow_status status = ow_model_from_bytes(sample_model, sample_model_length, &model, &last_error);
    if (status == OW_OK) status = ow_model_run(model, &feed, 1, outputs, &last_error);
    bool has_failed = check_outcome(status);
    if (status == OW_OK) assert_memory_equal(outputs[0].data, ((float[]){1, 0, 5}), sizeof values);
    ow_tensor_release(&outputs[0]);
    ow_tensor_release(&outputs[1]);
    ow_model_free(model);
    ow_trim_memory();
    return has_failed;
}

/* Of two runs, each of which adds 3 to the last element. */
static bool attempt_state(int doomed) {
    ow_argument wanted = ow_arg_tensor("flat", NULL);
    ow_tensor flat = {0};
    ow_model *model;
    ow_state *own = NULL;
    countdown = doomed;
    ow_status status = ow_model_from_bytes(sample_model, sample_model_length, &model, &last_error);
    if (status == OW_OK)
        status = ow_model_start(model, &(ow_carry){"y", "x"}, 1, &own, &last_error);
    if (status == OW_OK) status = ow_state_run(own, NULL, 0, NULL, 0, NULL, &last_error);
    if (status == OW_OK) status = ow_state_run(own, NULL, 0, &wanted, 1, &flat, &last_error);
    bool has_failed = check_outcome(status);
    if (status == OW_OK) assert_true(((float *)flat.data)[2] == 6);
    ow_tensor_release(&flat);
    ow_state_free(own);
    ow_model_free(model);
    ow_trim_memory();
    return has_failed;
}

static bool attempt_loop(int doomed) {
    float values[] = {0, 1, 2};
    int64_t count = 3;
    ow_tensor x = VIEW(values, OW_F32, 3), trips = ow_tensor_view(&count, OW_I64, 0, NULL);
    ow_tensor outputs[2] = {0};
    ow_argument feeds[] = {ow_arg_tensor("x", &x), ow_arg_tensor("count", &trips)};
    ow_model *model;
    countdown = doomed;
    ow_status status =
        ow_model_from_bytes(looping_model, looping_model_length, &model, &last_error);
    if (status == OW_OK) status = ow_model_run(model, feeds, 2, outputs, &last_error);
    bool has_failed = check_outcome(status);
    if (status == OW_OK) {
        assert_memory_equal(outputs[0].data, ((float[]){0, 2, 4, 2, 2}), 5 * sizeof(float));
        assert_memory_equal(outputs[1].data, ((int64_t[]){2, 3, 4}), 3 * sizeof(int64_t));
    }
    ow_tensor_release(&outputs[0]);
    ow_tensor_release(&outputs[1]);
    ow_model_free(model);
    ow_trim_memory();
    return has_failed;
}

static ow_fold_outcome pass_input_on(ow_node *node, ow_tensor *outputs, void *state,
                                     ow_error *reason) {
    (void)state, (void)reason;
    const ow_tensor *input = ow_node_input(node, 0);
    outputs[0] = ow_tensor_view(input->data, input->type, input->rank, input->shape);
    return OW_FOLDED;
}

/* A node that there is no memory to fold stays, and the report says so. */
static bool attempt_fold(int doomed) {
    Path source = temporary_file("model.onnx", foreign_model, foreign_model_length);
    Path target = temporary_file("small.onnx", NULL, 0);
    ow_fold_report *report = NULL;
    remove(target.text);
    countdown = doomed;
    ow_status status = ow_register_host_kernel("acme", "Scale", pass_input_on, NULL, &last_error);
    if (status == OW_OK) status = ow_fold(source.text, target.text, NULL, &report, &last_error);
    bool has_failed = check_outcome(status);
    assert_int_equal(remove(target.text) == 0, status == OW_OK);
    if (report && report->nodes_after != 1) {
        assert_true(has_failed && report->kept[0].failed);
        assert_non_null(strstr(report->kept[0].reason, "out of memory"));
    }
    ow_fold_report_free(report);
    assert_ok(ow_register_host_kernel("acme", "Scale", NULL, NULL, &last_error));
    ow_trim_memory();
    return has_failed;
}

/* The first round also meets what the process sets up once and keeps, such as loaded kernels, so
 * only the second can count blocks. The sanitizer sees leaks in both. */
static void fail_each_allocation(Attempt *attempt) {
    int doomed = 1;
    while (attempt(doomed)) doomed++;
    assert_true(doomed > 1);
    int blocks_before = block_count;
    for (doomed = 1; attempt(doomed); doomed++) assert_int_equal(block_count, blocks_before);
    assert_int_equal(block_count, blocks_before);
}

static void fail_calls_on(const char *device) {
    assert_ok(ow_configure("device", device, &last_error));
    fail_each_allocation(attempt_cold_call);
    ow_module *module;
    warm_operator = compile_operator(text, &module);
    attempt_warm_call(0);
    fail_each_allocation(attempt_warm_call);
    ow_module_free(module);
}

TEST(compiling) {
    fail_each_allocation(attempt_compile);
}

TEST(calling_compiled_code) {
    fail_calls_on("cpu");
}

TEST(calling_the_evaluator) {
    fail_calls_on("eval");
}

TEST(calling_a_device) {
    need_opencl();
    assert_ok(ow_configure("device", "opencl", &last_error));
    ow_module *module;
    warm_operator = compile_operator(text, &module);
    attempt_warm_call(0);
    fail_each_allocation(attempt_call_with_no_pool);
    fail_each_allocation(attempt_cold_call);
    ow_module_free(module);
    assert_ok(ow_configure("device", "eval", &last_error));
}

static void fail_models_on(const char *device) {
    assert_ok(ow_configure("device", device, &last_error));
    attempt_model(0);
    fail_each_allocation(attempt_model);
}

TEST(loading_and_running_a_model_on_a_device) {
    need_opencl();
    fail_models_on("opencl");
}

TEST(loading_and_running_a_model) {
    fail_models_on("eval");
}

TEST(starting_and_running_a_state) {
    assert_ok(ow_configure("device", "eval", &last_error));
    attempt_state(0);
    fail_each_allocation(attempt_state);
}

TEST(a_loop_with_a_branch) {
    assert_ok(ow_configure("device", "eval", &last_error));
    attempt_loop(0);
    fail_each_allocation(attempt_loop);
}

TEST(folding) {
    attempt_fold(0);
    fail_each_allocation(attempt_fold);
}

TEST(explaining) {
    fail_each_allocation(attempt_explain);
}

TEST(profiling) {
    ow_module *module;
    warm_operator = compile_operator("op f(y: mut i32[N], x: i32[N]) { y[i] = x[i] }", &module);
    attempt_profile(0);
    fail_each_allocation(attempt_profile);
    ow_module_free(module);
}

TEST(creating_and_exporting) {
    fail_each_allocation(attempt_export);
}

TEST(the_standard_module_loads_after_failing_to) {
    ow_module *module = NULL;
    int doomed = 0;
    do countdown = ++doomed;
    while (check_outcome(ow_standard_module(&module, &last_error)));
    assert_true(doomed > 1);
    assert_true(ow_operator_count(module) >= 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        /* First, as compiling any text loads the standard module. */
        cmocka_unit_test(the_standard_module_loads_after_failing_to),
        cmocka_unit_test(compiling),
        cmocka_unit_test(calling_compiled_code),
        cmocka_unit_test(calling_the_evaluator),
        cmocka_unit_test(calling_a_device),
        cmocka_unit_test(loading_and_running_a_model_on_a_device),
        cmocka_unit_test(loading_and_running_a_model),
        cmocka_unit_test(starting_and_running_a_state),
        cmocka_unit_test(a_loop_with_a_branch),
        cmocka_unit_test(folding),
        cmocka_unit_test(explaining),
        cmocka_unit_test(profiling),
        cmocka_unit_test(creating_and_exporting),
    };
    return RUN_TESTS(tests);
}
