/* Owned tensors on a device: what is transferred and when, and what a failure leaves behind. Every
 * new kernel takes PoCL half a second, so the tests share a few. */
#include "on_device.h"

#include "base/dlpack.h"
#include "base/tensor.h"

#include <pthread.h>

enum { LENGTH = 1000, THREADS = 6 };

static ow_module *module;

static ow_operator *op(const char *name) {
    ow_operator *found;
    if (!module)
        compile_operator("op shift(x: i32[N], by: i32) -> (y: i32[N]) { y[i] = x[i] + by }\n"
                         "op look(x: i32[N], at: i32[M]) -> (y: i32[M]) { y[i] = x[at[i]] }\n"
                         "op careful(x: i32[N], by: i32) -> (y: i32[N]) {\n"
                         "    require all(i: x[i] >= 0), \"x must not be negative\"\n"
                         "    y[i] = x[i] + by\n"
                         "}\n",
                         &module);
    assert_ok(ow_operator_find(module, name, &found, &last_error));
    return found;
}

static ow_status shift_into(const ow_tensor *y, const ow_tensor *x, int by) {
    return CALL(op("shift"), NULL, TENSOR(*x), INTEGER(by), ow_arg_tensor("out", y));
}

TEST(a_chain_of_ten_calls_uploads_once_and_downloads_once) {
    start_spying();
    ow_info before, after;
    assert_ok(ow_get_info(&before, &last_error));
    assert_ok(ow_configure("device", "eval", &last_error)); /* which is only for host tensors */
    ow_tensor x = counting_from(0, LENGTH), y;
    for (int i = 1; i <= 10; i++) {
        assert_ok(CALL(op("shift"), &y, TENSOR(x), INTEGER(i)));
        assert_int_equal(y.device, OW_OPENCL);
        ow_tensor_release(&x);
        x = y;
    }
    assert_transfers(1, 0);
    assert_counts_from(&x, 55);
    assert_counts_from(&x, 55);
    assert_transfers(1, 1);
    assert_int_equal(spy.traffic.launches, 10);
    assert_int_equal(spy.traffic.synchronizations, 0);
    assert_int_equal(spy.traffic.allocations, 2);
    assert_ok(ow_get_info(&after, &last_error));
    assert_int_equal(after.uploads - before.uploads, 1);
    assert_int_equal(after.downloads - before.downloads, 1);
    ow_tensor_release(&x);
    assert_ok(ow_configure("device", NULL, &last_error));
}

TEST(a_target_is_uploaded_only_if_its_old_values_are_needed) {
    start_spying();
    ow_tensor x = counting_from(0, LENGTH), whole = counting_from(-7, LENGTH);
    assert_ok(shift_into(&whole, &x, 5));
    assert_transfers(1, 0);
    assert_counts_from(&whole, 5);

    ow_tensor halved = counting_from(100, 2 * (int64_t)LENGTH);
    ow_tensor back = part_of(&halved, LENGTH, LENGTH, 1), front = part_of(&halved, 0, LENGTH, 1);
    assert_ok(shift_into(&back, &x, 9));
    assert_transfers(2, 1);
    assert_counts_from(&front, 100);
    assert_counts_from(&back, 9);
    assert_transfers(2, 2);

    ow_tensor in_place = counting_from(3, LENGTH);
    assert_ok(shift_into(&in_place, &in_place, 1));
    assert_counts_from(&in_place, 4);
    assert_transfers(3, 3);
    ow_tensor *all[] = {&x, &whole, &halved, &in_place};
    for (int i = 0; i < COUNT_OF(all); i++) ow_tensor_release(all[i]);
}

TEST(each_access_transfers_only_what_is_stale) {
    start_spying();
    ow_tensor x = counting_from(0, LENGTH), half = part_of(&x, 0, LENGTH / 2, 1), view;
    assert_ok(ow_tensor_on_device(&x, OW_READ, &view, &last_error));
    assert_null(view.owner);
    assert_ok(ow_tensor_on_device(&x, OW_WRITE, &view, &last_error));
    assert_transfers(1, 0);
    assert_ok(ow_tensor_on_host(&x, OW_OVERWRITE, &view, &last_error));
    assert_ok(ow_tensor_on_device(&x, OW_OVERWRITE, &view, &last_error));
    assert_transfers(1, 0);
    assert_ok(ow_tensor_on_host(&half, OW_OVERWRITE, &view, &last_error));
    assert_transfers(1, 1);
    assert_counts_from(&x, 0);
    ow_tensor_release(&x);
}

TEST(overlapping_views_are_read_first) {
    ow_tensor x = counting_from(0, LENGTH + 4);
    ow_tensor early = part_of(&x, 0, LENGTH, 1), late = part_of(&x, 4, LENGTH, 1);
    assert_ok(shift_into(&late, &early, 50));
    assert_counts_from(&late, 50);
    ow_tensor_release(&x);
}

TEST(a_scalar_on_the_device_is_read_there) {
    start_spying();
    ow_tensor x = counting_from(8, LENGTH), first = part_of(&x, 0, 1, 1), view;
    assert_ok(ow_tensor_on_device(&x, OW_WRITE, &view, &last_error));
    assert_ok(CALL(op("shift"), NULL, TENSOR(x), TENSOR(first), ow_arg_tensor("out", &x)));
    assert_transfers(1, 0);
    assert_counts_from(&x, 16);
    ow_tensor_release(&x);
}

TEST(sizes_and_scalars_of_another_type_are_downloaded) {
    ow_tensor x = counting_from(0, LENGTH), wide, y, view;
    int64_t values[] = {3, 0, (int64_t)1 << 40};
    ow_tensor on_host = VIEW(values, OW_I64, 3);
    assert_ok(ow_tensor_create_on(OW_OPENCL, 0, OW_I64, 1, on_host.shape, &wide, &last_error));
    assert_ok(ow_assign(&wide, &on_host, &last_error));
    ow_tensor small = part_of(&wide, 0, 1, 1), large = part_of(&wide, 2, 1, 1);
    assert_ok(CALL(op("shift"), &y, TENSOR(x), TENSOR(small)));
    assert_counts_from(&y, 3);
    ow_tensor_release(&y);
    assert_refused(CALL(op("shift"), &y, TENSOR(x), TENSOR(large)), OW_ERR_TYPE, "does not fit");

    ow_tensor shape = part_of(&wide, 1, 2, -1);
    assert_ok(CALL(standard_operator("constant_of_shape"), &y, TENSOR(shape)));
    assert_string_equal(describe_tensor(&y).text, "f32[0, 3]");
    assert_ok(ow_tensor_on_device(&y, OW_READ, &view, &last_error));
    ow_tensor *all[] = {&x, &wide, &y};
    for (int i = 0; i < COUNT_OF(all); i++) ow_tensor_release(all[i]);
}

TEST(a_count_comes_back_to_the_host) {
    ow_tensor x = counting_from(0, LENGTH), y = counting_from(0, LENGTH), view;
    assert_ok(ow_tensor_on_host(&y, OW_WRITE, &view, &last_error));
    ((int32_t *)view.data)[LENGTH - 1] = 0;
    int64_t count = 0;
    assert_ok(ow_equal_count(&count, &x, &y, &last_error));
    assert_int_equal(count, LENGTH - 1);
    ow_tensor_release(&x);
    ow_tensor_release(&y);
}

TEST(an_export_is_up_to_date_and_takes_the_memory_over) {
    start_spying();
    ow_tensor x = counting_from(0, LENGTH), part = part_of(&x, 10, 3, 1), view;
    DLManagedTensor *exported;
    assert_ok(ow_tensor_to_dlpack(&part, &exported, &last_error));
    assert_null(part.owner);
    assert_int_equal(exported->tensor.device_type, 4);
    assert_ptr_equal(exported->tensor.data, x.memory);
    assert_int_equal(exported->tensor.byte_offset, 40);
    assert_ok(ow_tensor_from_dlpack(&exported->tensor, &view, &last_error));
    int32_t values[3];
    ow_tensor on_host = VIEW(values, OW_I32, 3);
    assert_ok(ow_assign(&on_host, &view, &last_error));
    assert_memory_equal(values, ((int32_t[]){10, 11, 12}), sizeof values);
    exported->deleter(exported);
    ow_trim_memory();
    assert_int_equal(spy.live_blocks, 0);
}

TEST(failed_checks_are_reported_with_one_wait) {
    ow_tensor x = counting_from(-1, LENGTH), y = counting_from(70, LENGTH), result;
    ow_tensor at = counting_from(2, LENGTH);
    start_spying();
    assert_refused(CALL(op("careful"), NULL, TENSOR(x), INTEGER(1), ow_arg_tensor("out", &y)),
                   OW_ERR_REQUIRE, "x must not be negative");
    assert_counts_from(&y, 70);
    assert_transfers(1, 1);
    assert_refused(CALL(op("look"), &result, TENSOR(x), TENSOR(at)), OW_ERR_INDEX, "1001");
    assert_transfers(2, 2);
    assert_ok(CALL(op("careful"), NULL, TENSOR(at), INTEGER(1), ow_arg_tensor("out", &y)));
    assert_counts_from(&y, 3);
    ow_tensor *all[] = {&x, &y, &at};
    for (int i = 0; i < COUNT_OF(all); i++) ow_tensor_release(all[i]);
}

TEST(a_failed_launch_loses_nothing) {
    start_spying();
    ow_tensor x = counting_from(0, LENGTH), y = counting_from(70, LENGTH);
    spy.failing_launches = 1;
    assert_refused(shift_into(&y, &x, 1), OW_ERR_DEVICE, "refuses the launch");
    assert_counts_from(&y, 70);
    assert_ok(shift_into(&y, &x, 1));
    assert_counts_from(&y, 1);
    ow_tensor_release(&x);
    ow_tensor_release(&y);
}

TEST(words_beyond_the_devices_limit_go_through_memory) {
    start_spying();
    ow_tensor x = counting_from(0, LENGTH), y;
    int argument_bytes = spy.device->gpu.argument_bytes;
    spy.device->gpu.argument_bytes = 32;                  /* three pointers and a word */
    assert_ok(ow_configure("device", NULL, &last_error)); /* which retires the variants */
    ow_status status = CALL(op("shift"), &y, TENSOR(x), INTEGER(-4));
    spy.device->gpu.argument_bytes = argument_bytes;
    assert_ok(status);
    assert_ok(ow_configure("device", NULL, &last_error));
    assert_counts_from(&y, -4);
    assert_transfers(2, 1);
    ow_tensor_release(&x);
    ow_tensor_release(&y);
}

static void *read_shared(void *shared) {
    bool is_correct = true;
    for (int round = 0; round < 30 && is_correct; round++) {
        ow_tensor y, view, own;
        ow_argument arguments[] = {ow_arg_tensor(NULL, shared), INTEGER(round)};
        if (ow_call(ow_operator_at(module, 0), arguments, 2, &y, NULL) != OW_OK) return NULL;
        is_correct = ow_tensor_on_host(&y, OW_READ, &view, NULL) == OW_OK &&
                     ow_tensor_on_host(shared, OW_READ, &own, NULL) == OW_OK;
        for (int i = 0; i < LENGTH && is_correct; i++)
            is_correct = ((int32_t *)view.data)[i] == i + round;
        ow_tensor_release(&y);
        if (round % 8 == 0) ow_trim_memory();
    }
    return is_correct ? shared : NULL;
}

TEST(threads_that_share_a_stale_tensor_upload_it_once) {
    ow_tensor x = counting_from(0, LENGTH);
    ow_info before, after;
    assert_ptr_equal(op("shift"), ow_operator_at(module, 0));
    assert_ok(ow_get_info(&before, &last_error));
    pthread_t threads[THREADS];
    void *outcomes[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, read_shared, &x), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], &outcomes[i]);
    for (int i = 0; i < THREADS; i++) assert_non_null(outcomes[i]);
    assert_ok(ow_get_info(&after, &last_error));
    assert_int_equal(after.uploads - before.uploads, 1);
    ow_tensor_release(&x);
}

TEST(kernels_come_from_the_cache_on_disk) {
    ow_tensor x = counting_from(0, LENGTH);
    assert_ok(shift_into(&x, &x, 1));
    assert_ok(ow_synchronize(OW_OPENCL, 0, &last_error));
    int64_t compilations = count_compilations();
    ow_module_free(module);
    module = NULL;
    assert_ok(shift_into(&x, &x, 1));
    assert_counts_from(&x, 2);
    assert_true(compilations > 0);
    assert_int_equal(count_compilations(), compilations);
    ow_tensor_release(&x);
    ow_module_free(module);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_of_ten_calls_uploads_once_and_downloads_once),
        cmocka_unit_test(a_target_is_uploaded_only_if_its_old_values_are_needed),
        cmocka_unit_test(each_access_transfers_only_what_is_stale),
        cmocka_unit_test(overlapping_views_are_read_first),
        cmocka_unit_test(a_scalar_on_the_device_is_read_there),
        cmocka_unit_test(sizes_and_scalars_of_another_type_are_downloaded),
        cmocka_unit_test(a_count_comes_back_to_the_host),
        cmocka_unit_test(an_export_is_up_to_date_and_takes_the_memory_over),
        cmocka_unit_test(failed_checks_are_reported_with_one_wait),
        cmocka_unit_test(a_failed_launch_loses_nothing),
        cmocka_unit_test(words_beyond_the_devices_limit_go_through_memory),
        cmocka_unit_test(threads_that_share_a_stale_tensor_upload_it_once),
        cmocka_unit_test(kernels_come_from_the_cache_on_disk),
    };
    return RUN_TESTS(tests);
}
