/* ow_model_* and ow_fold, as a C user meets them. */
#include "sample_model.h"
#include "support.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static float x_values[] = {0, 1, 2, 3, 4, 5};
static const float y_values[] = {1, 0, 5, 4, 2, 8}, flat_values[] = {1, -1, 5, 4, 2, 8};

static ow_model *load_sample(void) {
    ow_model *model;
    assert_ok(ow_model_from_bytes(sample_model, sample_model_length, &model, &last_error));
    return model;
}

static void check_and_release(ow_tensor outputs[2]) {
    const float *expected[] = {y_values, flat_values};
    for (int i = 0; i < 2; i++) {
        ow_tensor on_host;
        assert_ok(ow_tensor_on_host(&outputs[i], OW_READ, &on_host, &last_error));
        assert_int_equal(on_host.type, OW_F32);
        assert_int_equal(on_host.rank, 2 - i);
        assert_memory_equal(on_host.data, expected[i], sizeof y_values);
        ow_tensor_release(&outputs[i]);
    }
}

static void run_with(ow_model *model, ow_argument feed, ow_tensor outputs[2]) {
    assert_ok(ow_model_run(model, &feed, 1, outputs, &last_error));
}

TEST(ports_are_as_declared) {
    ow_model *model = load_sample();
    assert_int_equal(ow_model_input_count(model), 2);
    assert_int_equal(ow_model_output_count(model), 2);
    ow_port w = ow_model_input(model, 0), x = ow_model_input(model, 1);
    assert_true(w.has_default && !x.has_default);
    assert_string_equal(x.name, "x");
    assert_true(x.type == OW_F32 && x.rank == 2 && x.shape[0] == -1 && x.shape[1] == 3);
    assert_string_equal(x.size_names[0], "batch");
    assert_null(x.size_names[1]);
    assert_string_equal(ow_model_output(model, 1).name, "flat");
    assert_null(ow_model_input(model, 2).name);
    assert_null(ow_model_output(model, -1).name);
    ow_model_free(model);
}

TEST(feeds_go_by_name_or_position_and_outputs_outlive_the_model) {
    ow_model *model = load_sample();
    ow_tensor x = VIEW(x_values, OW_F32, 2, 3), outputs[3][2];
    ow_tensor numbers = VIEW(((int64_t[]){0, 1, 2, 3, 4, 5}), OW_I64, 2, 3);
    run_with(model, ow_arg_tensor("x", &x), outputs[0]);
    run_with(model, ow_arg_tensor(NULL, &x), outputs[1]);
    run_with(model, ow_arg_literal("x", &numbers), outputs[2]);
    ow_model_free(model);
    for (int i = 0; i < 3; i++) check_and_release(outputs[i]);
}

TEST(explain_needs_only_shapes) {
    ow_model *model = load_sample();
    ow_tensor x = VIEW(NULL, OW_F32, 2, 3);
    ow_argument feed = ow_arg_tensor("x", &x);
    char *text;
    assert_ok(ow_model_explain(model, &feed, 1, "summary", &text, &last_error));
    assert_non_null(strstr(text, "One plan serves batch from 1 on."));
    free(text);
    assert_int_equal(ow_model_explain(model, &feed, 1, "cobol", &text, NULL), OW_ERR_ARGUMENT);
    assert_null(text);
    assert_int_equal(ow_model_explain(model, NULL, 0, "c", &text, NULL), OW_ERR_ARGUMENT);
    assert_int_equal(ow_model_explain(NULL, &feed, 1, "c", &text, NULL), OW_ERR_ARGUMENT);
    ow_model_free(model);
}

TEST(a_profile_comes_with_the_outputs) {
    ow_model *model = load_sample();
    ow_tensor x = VIEW(x_values, OW_F32, 2, 3), outputs[2];
    ow_argument feed = ow_arg_tensor("x", &x);
    ow_profile_row *rows;
    int count;
    assert_ok(ow_model_profile(model, &feed, 1, outputs, &rows, &count, &last_error));
    assert_true(count > 0 && rows[count - 1].seconds > 0);
    free(rows);
    check_and_release(outputs);
    assert_int_equal(ow_model_profile(model, NULL, 0, outputs, &rows, &count, NULL),
                     OW_ERR_ARGUMENT);
    assert_true(!rows && !count);
    ow_model_free(model);
}

static ow_status run_refused(ow_model *model, const ow_argument *feeds, int count) {
    ow_tensor outputs[2] = {0};
    ow_status status = ow_model_run(model, feeds, count, outputs, &last_error);
    assert_int_equal(ow_model_run(model, feeds, count, outputs, NULL), status);
    assert_true(!outputs[0].owner && !outputs[1].owner);
    return status;
}

static ow_status feed_x(ow_model *model, ow_tensor x) {
    return run_refused(model, (ow_argument[]){ow_arg_tensor("x", &x)}, 1);
}

TEST(wrong_feeds_are_refused) {
    ow_model *model = load_sample();
    ow_tensor x = VIEW(x_values, OW_F32, 2, 3);
    ow_argument twice[] = {ow_arg_tensor(NULL, &x), ow_arg_tensor("x", &x)};
    assert_refused(run_refused(model, twice, 2), OW_ERR_ARGUMENT, "'x' is given twice");
    twice[1].name = NULL;
    assert_refused(run_refused(model, twice, 2), OW_ERR_ARGUMENT, "more feeds");
    assert_refused(run_refused(model, NULL, 0), OW_ERR_ARGUMENT, "'x' is missing");
    assert_refused(run_refused(model, (ow_argument[]){ow_arg_tensor("x", NULL)}, 1),
                   OW_ERR_ARGUMENT, "'x' is missing");
    assert_refused(run_refused(model, (ow_argument[]){ow_arg_type("x", OW_F32)}, 1),
                   OW_ERR_ARGUMENT, "takes a tensor");
    assert_refused(run_refused(model, (ow_argument[]){ow_arg_real("z", 1)}, 1), OW_ERR_ARGUMENT,
                   "no input 'z'");
    assert_refused(feed_x(model, VIEW(x_values, OW_I32, 2, 3)), OW_ERR_TYPE,
                   "must be f32[batch, 3]");
    assert_refused(feed_x(model, VIEW(x_values, OW_F32, 3, 2)), OW_ERR_SHAPE, "'x' is f32[3, 2]");
    assert_refused(feed_x(model, VIEW(x_values, OW_F32, -1, 3)), OW_ERR_SHAPE, "'x'");
    assert_refused(feed_x(model, VIEW(x_values, (ow_type)99, 2, 3)), OW_ERR_TYPE, "'x'");
    assert_refused(feed_x(model, VIEW(NULL, OW_F32, 2, 3)), OW_ERR_ARGUMENT, "data is NULL");
    x.device = (ow_device)7;
    assert_refused(feed_x(model, x), OW_ERR_DEVICE, "'x'");
    ow_model_free(model);
}

TEST(null_is_refused) {
    ow_model *model = load_sample(), *other = model;
    ow_tensor outputs[2];
    assert_refused(ow_model_load(NULL, &other, &last_error), OW_ERR_ARGUMENT, "NULL");
    assert_null(other);
    assert_refused(ow_model_load("a", NULL, &last_error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_model_from_bytes(NULL, 9, &other, &last_error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_model_run(NULL, NULL, 0, outputs, &last_error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_model_run(model, NULL, 1, outputs, &last_error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_model_run(model, NULL, 0, NULL, &last_error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_fold(NULL, "a", NULL, NULL, &last_error), OW_ERR_ARGUMENT, "NULL");
    assert_int_equal(ow_model_input_count(NULL), 0);
    assert_null(ow_model_output(NULL, 0).name);
    ow_model_free(NULL);
    ow_fold_report_free(NULL);
    ow_model_free(model);
}

TEST(a_cut_model_is_refused) {
    for (size_t length = 0; length < sample_model_length; length++) {
        ow_model *model;
        assert_int_not_equal(ow_model_from_bytes(sample_model, length, &model, NULL), OW_OK);
        assert_null(model);
    }
}

TEST(a_corrupt_model_is_refused_or_runs) {
    assert_ok(ow_configure("device", "eval", &last_error));
    ow_tensor x = VIEW(x_values, OW_F32, 2, 3);
    int runs = 0;
    seed_random(5);
    for (int trial = 0; trial < 3000; trial++) {
        char bytes[512];
        memcpy(bytes, sample_model, sample_model_length);
        bytes[random_between(0, (int)sample_model_length - 1)] = (char)random_between(0, 255);
        ow_model *model;
        ow_tensor outputs[8] = {0};
        ow_status status = ow_model_from_bytes(bytes, sample_model_length, &model, &last_error);
        if (status == OW_OK)
            status = ow_model_run(model, (ow_argument[]){ow_arg_tensor(NULL, &x)}, 1, outputs,
                                  &last_error);
        assert_true(status != OW_ERR_INTERNAL && status != OW_ERR_MEMORY);
        runs += status == OW_OK;
        for (int i = 0; i < COUNT_OF(outputs); i++) ow_tensor_release(&outputs[i]);
        ow_model_free(model);
    }
    assert_in_range(runs, 30, 1500);
    assert_ok(ow_configure("device", NULL, &last_error));
}

TEST(a_folded_file_runs) {
    Path written = temporary_file("model.onnx", sample_model, sample_model_length);
    Path absent = temporary_file("small.onnx", NULL, 0);
    const char *source = written.text, *target = absent.text;
    ow_model *model;
    assert_refused(ow_model_load(target, &model, &last_error), OW_ERR_FILE, "small.onnx");
    ow_fold_report *report;
    assert_refused(ow_fold(source, source, NULL, &report, &last_error), OW_ERR_FILE,
                   "would replace");
    assert_null(report);
    assert_ok(ow_fold(source, target, NULL, &report, &last_error));
    assert_true(report->nodes_before == 4 && report->nodes_after == 3);
    assert_int_equal(report->bytes_before, sample_model_length);
    ow_fold_report_free(report);
    assert_ok(ow_model_load(target, &model, &last_error));
    ow_tensor x = VIEW(x_values, OW_F32, 2, 3), outputs[2];
    run_with(model, ow_arg_tensor("x", &x), outputs);
    ow_model_free(model);
    check_and_release(outputs);
}

TEST(a_model_outlives_the_module_of_its_operators) {
    static const char text[] = "op twice(x: f32[A...]) -> (y: f32[A...]) { y[a...] = 2 * x[a...] }";
    ow_module *module;
    ow_model *model;
    assert_ok(ow_compile(text, sizeof text - 1, NULL, &module, &last_error));
    ow_node_operator entry = {"Relu"};
    assert_refused(
        ow_model_from_bytes_with(sample_model, sample_model_length, &entry, 1, &model, &last_error),
        OW_ERR_ARGUMENT, "has no operator");
    assert_refused(
        ow_model_from_bytes_with(sample_model, sample_model_length, NULL, 1, &model, &last_error),
        OW_ERR_ARGUMENT, "cannot read 1 operators");
    entry.op = ow_operator_at(module, 0);
    assert_ok(ow_model_from_bytes_with(sample_model, sample_model_length, &entry, 1, &model,
                                       &last_error));
    ow_module_free(module);
    ow_tensor x = VIEW(x_values, OW_F32, 2, 3), outputs[2];
    run_with(model, ow_arg_tensor("x", &x), outputs);
    ow_model_free(model);
    for (int i = 0; i < 6; i++) assert_true(((float *)outputs[0].data)[i] == 2 * flat_values[i]);
    ow_tensor_release(&outputs[0]);
    ow_tensor_release(&outputs[1]);
}

TEST(a_feed_on_a_device_gives_outputs_there) {
    need_opencl();
    ow_model *model = load_sample();
    ow_tensor on_host = VIEW(x_values, OW_F32, 2, 3), x, outputs[2];
    assert_ok(ow_tensor_create_on(OW_OPENCL, 0, OW_F32, 2, on_host.shape, &x, &last_error));
    assert_ok(ow_assign(&x, &on_host, &last_error));
    run_with(model, ow_arg_tensor("x", &x), outputs);
    ow_tensor_release(&x);
    ow_model_free(model);
    assert_true(outputs[0].device == OW_OPENCL && outputs[1].device == OW_OPENCL);
    check_and_release(outputs);
}

/* Returns NULL, or the model if a run went wrong: cmocka's checks are for the main thread. */
static void *run_often(void *model) {
    ow_tensor x = VIEW(x_values, OW_F32, 2, 3), outputs[2];
    for (int turn = 0; turn < 50; turn++) {
        if (ow_model_run(model, (ow_argument[]){ow_arg_tensor("x", &x)}, 1, outputs, NULL))
            return model;
        bool is_right = true;
        for (int i = 0; i < COUNT_OF(y_values); i++)
            is_right &= ((float *)outputs[0].data)[i] == y_values[i];
        ow_tensor_release(&outputs[0]);
        ow_tensor_release(&outputs[1]);
        if (!is_right) return model;
    }
    return NULL;
}

static void run_in_threads(const char *device) {
    assert_ok(ow_configure("device", device, &last_error));
    ow_model *model = load_sample();
    pthread_t threads[4];
    void *failures[4];
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_often, model), 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], &failures[i]);
    for (int i = 0; i < 4; i++) assert_null(failures[i]);
    ow_model_free(model);
}

TEST(threads_share_a_model) {
    run_in_threads("cpu");
}

TEST(threads_share_a_model_on_a_device) {
    need_opencl();
    run_in_threads("opencl");
    assert_ok(ow_configure("device", "cpu", &last_error));
}

TEST(a_run_gives_the_wanted_outputs_in_their_order) {
    ow_model *model = load_sample();
    float y[6];
    ow_tensor x = VIEW(x_values, OW_F32, 2, 3), target = VIEW(y, OW_F32, 2, 3), outputs[2];
    ow_argument feed = ow_arg_tensor("x", &x);
    ow_argument wanted[] = {ow_arg_tensor("flat", NULL), ow_arg_tensor("y", &target)};
    assert_ok(ow_model_set_threads(model, 1, &last_error));
    assert_ok(ow_model_run_for(model, &feed, 1, wanted, 2, outputs, &last_error));
    assert_true(outputs[1].data == y && !outputs[1].owner);
    check_and_release((ow_tensor[]){outputs[1], outputs[0]});
    wanted[1].name = "flat";
    assert_int_equal(ow_model_run_for(model, &feed, 1, wanted, 2, outputs, NULL), OW_ERR_ARGUMENT);
    assert_int_equal(ow_model_run_for(model, &feed, 1, NULL, 1, outputs, NULL), OW_ERR_ARGUMENT);
    assert_null(ow_model_metadata(model, 0).key);
    ow_model_free(model);
}

/* x starts as zeros, and then is y. So y is relu(w) times the number of runs. */
TEST(a_state_carries_an_output_to_an_input) {
    ow_model *model = load_sample();
    ow_state *own;
    assert_int_equal(ow_model_start(model, NULL, 0, &own, NULL), OW_ERR_ARGUMENT);
    assert_int_equal(ow_model_start(model, &(ow_carry){"y"}, 1, &own, NULL), OW_ERR_ARGUMENT);
    assert_ok(ow_model_start(model, &(ow_carry){"y", "x"}, 1, &own, &last_error));
    assert_string_equal(ow_state_carry(own, 0).input, "x");
    assert_null(ow_state_carry(own, 1).output);
    ow_argument wanted = ow_arg_tensor("flat", NULL);
    for (int run = 0; run < 6; run++) {
        ow_tensor flat;
        if (run == 3) assert_ok(ow_state_reset(own, &last_error));
        assert_ok(ow_state_run(own, NULL, 0, &wanted, 1, &flat, &last_error));
        assert_true(((float *)flat.data)[2] == (float)(3 * (run % 3 + 1)));
        ow_tensor_release(&flat);
    }
    assert_int_equal(ow_state_run(NULL, NULL, 0, NULL, 0, NULL, NULL), OW_ERR_ARGUMENT);
    assert_int_equal(ow_state_reset(NULL, NULL), OW_ERR_ARGUMENT);
    ow_state_free(own);
    ow_state_free(NULL);
    ow_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ports_are_as_declared),
        cmocka_unit_test(feeds_go_by_name_or_position_and_outputs_outlive_the_model),
        cmocka_unit_test(explain_needs_only_shapes),
        cmocka_unit_test(a_profile_comes_with_the_outputs),
        cmocka_unit_test(wrong_feeds_are_refused),
        cmocka_unit_test(null_is_refused),
        cmocka_unit_test(a_cut_model_is_refused),
        cmocka_unit_test(a_corrupt_model_is_refused_or_runs),
        cmocka_unit_test(a_folded_file_runs),
        cmocka_unit_test(a_model_outlives_the_module_of_its_operators),
        cmocka_unit_test(a_feed_on_a_device_gives_outputs_there),
        cmocka_unit_test(threads_share_a_model),
        cmocka_unit_test(threads_share_a_model_on_a_device),
        cmocka_unit_test(a_run_gives_the_wanted_outputs_in_their_order),
        cmocka_unit_test(a_state_carries_an_output_to_an_input),
    };
    return RUN_TESTS(tests);
}
