/* Calls between the host and a device: which are refused, and how many bytes the others move. */
#include "on_device.h"

#include "base/tensor.h"

enum { LENGTH = 1000, STEP = 50 };

static int32_t numbers[LENGTH * STEP];

static ow_tensor count_on_host(void) {
    for (int i = 0; i < COUNT_OF(numbers); i++) numbers[i] = i;
    return VIEW(numbers, OW_I32, COUNT_OF(numbers));
}

static ow_tensor create_on_device(ow_type type, int64_t length) {
    ow_tensor tensor;
    assert_ok(ow_tensor_create_on(OW_OPENCL, 0, type, 1, &length, &tensor, &last_error));
    return tensor;
}

TEST(a_copy_of_one_layout_is_one_transfer_whatever_its_name) {
    start_spying();
    ow_module *module;
    ow_operator *move =
        compile_operator("op move(x: i32[N]) -> (y: i32[N]) { y[i] = x[i] }", &module);
    ow_tensor all = count_on_host(), x = part_of(&all, 7, LENGTH, 1);
    ow_tensor remote = create_on_device(OW_I32, LENGTH);
    assert_ok(CALL(move, NULL, TENSOR(x), ow_arg_tensor("out", &remote)));
    assert_counts_from(&remote, 7);
    assert_transfers(1, 1);

    ow_tensor forwards = part_of(&all, 0, LENGTH, 1), backwards = part_of(&remote, 999, LENGTH, -1);
    assert_ok(ow_configure("device", "opencl", &last_error));
    assert_ok(ow_assign(&forwards, &backwards, &last_error)); /* from the copy on the host */
    assert_ok(ow_configure("device", NULL, &last_error));
    for (int i = 0; i < LENGTH; i++) assert_int_equal(numbers[i], 7 + 999 - i);
    assert_transfers(1, 1);
    assert_int_equal(spy.traffic.launches, 0);
    ow_tensor_release(&remote);
    ow_module_free(module);
}

TEST(a_cast_moves_the_narrower_type) {
    start_spying();
    ow_tensor all = count_on_host(), wide = part_of(&all, 0, LENGTH, 1);
    ow_tensor narrow = create_on_device(OW_U8, LENGTH);
    assert_ok(ow_assign(&narrow, &wide, &last_error));
    assert_ok(ow_assign(&wide, &narrow, &last_error));
    for (int i = 0; i < LENGTH; i++) assert_int_equal(numbers[i], i % 256);
    assert_int_equal(spy.traffic.uploaded_bytes, LENGTH);
    assert_int_equal(spy.traffic.downloaded_bytes, LENGTH);
    ow_tensor_release(&narrow);
}

TEST(sparse_host_views_are_packed_and_their_gaps_left_alone) {
    start_spying();
    ow_tensor all = count_on_host(), remote = create_on_device(OW_I32, LENGTH);
    ow_tensor source = part_of(&all, COUNT_OF(numbers) - 1, LENGTH, -STEP);
    ow_tensor target = part_of(&all, 3, LENGTH, STEP);
    assert_ok(ow_assign(&remote, &source, &last_error));
    assert_ok(ow_assign(&target, &remote, &last_error));
    for (int i = 0; i < COUNT_OF(numbers); i++)
        assert_int_equal(numbers[i], i % STEP == 3 ? COUNT_OF(numbers) - 1 - (i - 3) : i);
    assert_int_equal(spy.traffic.uploaded_bytes, 4 * LENGTH);
    assert_int_equal(spy.traffic.downloaded_bytes, 4 * LENGTH);
    ow_tensor_release(&remote);
}

TEST(sparse_device_views_are_packed_there) {
    ow_tensor remote = counting_from(0, 3 * (int64_t)LENGTH), view;
    assert_ok(ow_tensor_on_device(&remote, OW_WRITE, &view, &last_error));
    start_spying();
    int64_t wide[LENGTH];
    ow_tensor on_host = VIEW(wide, OW_I64, LENGTH), thirds = part_of(&remote, 0, LENGTH, 3);
    assert_ok(ow_assign(&on_host, &thirds, &last_error));
    for (int i = 0; i < LENGTH; i++) assert_int_equal(wide[i], 3 * i);
    for (int i = 0; i < LENGTH; i++) wide[i] = -i;
    assert_ok(ow_assign(&thirds, &on_host, &last_error));
    assert_int_equal(spy.traffic.uploaded_bytes, 4 * LENGTH);
    assert_int_equal(spy.traffic.downloaded_bytes, 4 * LENGTH);
    assert_ok(ow_tensor_on_host(&remote, OW_READ, &view, &last_error));
    for (int i = 0; i < 3 * LENGTH; i++)
        assert_int_equal(((int32_t *)view.data)[i], i % 3 ? i : -i / 3);
    ow_tensor_release(&remote);
}

TEST(a_host_target_that_is_overwritten_is_not_uploaded) {
    start_spying();
    assert_ok(ow_configure("device", "opencl", &last_error));
    ow_tensor all = count_on_host(), source = part_of(&all, 0, LENGTH, 1);
    ow_tensor target = part_of(&all, LENGTH, LENGTH, 1);
    assert_ok(ow_assign(&target, &source, &last_error));
    assert_transfers(1, 1);
    assert_int_equal(spy.traffic.launches, 1);
    assert_memory_equal(numbers, numbers + LENGTH, sizeof *numbers * LENGTH);

    count_on_host();
    spy.failing_launches = 1;
    assert_refused(ow_assign(&target, &source, &last_error), OW_ERR_DEVICE, "refuses the launch");
    assert_counts_from(&all, 0);
    assert_ok(ow_configure("device", NULL, &last_error));
}

TEST(other_operators_refuse_operands_on_different_devices) {
    start_spying();
    ow_tensor all = count_on_host(), x = part_of(&all, 0, LENGTH, 1), y = counting_from(5, LENGTH);
    int64_t count = -1;
    assert_refused(ow_equal_count(&count, &x, &y, &last_error), OW_ERR_DEVICE,
                   "y is on opencl:0, but x is on cpu");
    assert_refused(ow_equal_count(&count, &y, &x, &last_error), OW_ERR_DEVICE,
                   "x is on opencl:0, but y is on cpu");
    assert_int_equal(count, -1);
    ow_module *module;
    ow_operator *impostor = compile_operator(
        "op assign(target: mut i32[N], source: i32[N]) { target[i] = source[i] + 1 }", &module);
    assert_refused(CALL(impostor, NULL, TENSOR(y), TENSOR(x)), OW_ERR_DEVICE, "source is on cpu");
    assert_refused(CALL(impostor, NULL, TENSOR(y), ow_arg_literal(NULL, &y)), OW_ERR_DEVICE,
                   "must be on the host");
    assert_counts_from(&y, 5);
    assert_transfers(0, 0);
    ow_tensor_release(&y);
    ow_module_free(module);
}

TEST(a_missing_device_is_an_error_and_the_process_goes_on) {
    need_opencl();
    ow_tensor all = count_on_host(), target = part_of(&all, 0, 2, 1), remote;
    ow_tensor source = part_of(&all, 2, 2, 1);
    assert_refused(ow_tensor_create_on(OW_OPENCL, 9, OW_I32, 0, NULL, &remote, &last_error),
                   OW_ERR_DEVICE, "opencl:9");
    ow_tensor_release(&remote);
    assert_refused(ow_synchronize(OW_OPENCL, -1, &last_error), OW_ERR_DEVICE, "opencl:-1");
    assert_refused(ow_configure("device", "cuda:", &last_error), OW_ERR_DEVICE, "'cuda:'");
    assert_ok(ow_configure("device", "cuda:15", &last_error)); /* or there is no driver at all */
    assert_refused(ow_assign(&target, &source, &last_error), OW_ERR_DEVICE, "");
    assert_ok(ow_configure("device", "opencl:9", &last_error));
    assert_refused(ow_assign(&target, &source, &last_error), OW_ERR_DEVICE, "opencl:9");
    assert_counts_from(&all, 0);
    assert_ok(ow_configure("device", "eval", &last_error));
    assert_ok(ow_assign(&target, &source, &last_error));
    assert_counts_from(&target, 2);
    assert_ok(ow_configure("device", NULL, &last_error));
}

TEST(a_type_that_the_device_lacks_is_an_error_except_in_a_copy) {
    start_spying();
    double values[] = {1, 2, 3};
    ow_tensor x = VIEW(values, OW_F64, 3), remote = create_on_device(OW_I32, 3);
    int64_t count;
    spy.device->gpu.has_f64 = false;
    assert_ok(ow_configure("device", "opencl", &last_error));
    ow_status status = ow_equal_count(&count, &x, &x, &last_error);
    assert_refused(status, OW_ERR_TYPE, "does not have f64");
    x.strides[0] = 0;
    assert_ok(ow_assign(&remote, &x, &last_error));
    spy.device->gpu.has_f64 = true;
    assert_ok(ow_configure("device", NULL, &last_error));
    assert_ok(ow_tensor_on_host(&remote, OW_READ, &x, &last_error));
    assert_memory_equal(x.data, ((int32_t[]){1, 1, 1}), 3 * sizeof(int32_t));
    ow_tensor_release(&remote);
}

TEST(views_that_a_device_cannot_take_are_refused) {
    ow_tensor all = count_on_host(), x = counting_from(0, LENGTH), view;
    ow_tensor beyond = part_of(&x, 1, LENGTH, 1), before = part_of(&x, 0, 2, -1), plain = x;
    plain.owner = NULL;
    assert_refused(ow_assign(&x, &beyond, &last_error), OW_ERR_ARGUMENT, "within the 4000 bytes");
    assert_refused(ow_tensor_on_host(&before, OW_READ, &view, &last_error), OW_ERR_ARGUMENT,
                   "within the 4000 bytes");
    assert_refused(ow_tensor_on_host(&plain, OW_READ, &view, &last_error), OW_ERR_DEVICE,
                   "only on opencl:0");
    assert_refused(ow_tensor_on_device(&all, OW_READ, &view, &last_error), OW_ERR_DEVICE,
                   "only on cpu");
    assert_refused(ow_tensor_on_host(&x, (ow_access)7, &view, &last_error), OW_ERR_ARGUMENT, "7");
    plain.memory = NULL;
    assert_refused(ow_assign(&x, &plain, &last_error), OW_ERR_ARGUMENT, "memory is NULL");
    ow_tensor_release(&x);
}

TEST(the_pool_makes_way_before_the_device_is_full) {
    ow_trim_memory();
    start_spying();
    spy.most_blocks = 2;
    ow_tensor held = create_on_device(OW_U8, 100), freed = create_on_device(OW_U8, 1000), other;
    ow_tensor_release(&freed);
    assert_int_equal(spy.live_blocks, 2);
    ow_tensor larger = create_on_device(OW_U8, 10000);
    assert_refused(ow_tensor_create_on(OW_OPENCL, 0, OW_U8, 0, NULL, &other, &last_error),
                   OW_ERR_MEMORY, "full");
    start_spying();
    assert_refused(ow_tensor_create_on(OW_OPENCL, 0, OW_U8, 1, (int64_t[]){(int64_t)1 << 50},
                                       &other, &last_error),
                   OW_ERR_MEMORY, "out of memory");
    ow_tensor_release(&held);
    ow_tensor_release(&larger);
}

TEST(the_pool_is_bounded) {
    static ow_tensor many[300];
    ow_trim_memory();
    start_spying();
    for (int i = 0; i < COUNT_OF(many); i++) many[i] = create_on_device(OW_U8, 1000);
    for (int i = 0; i < COUNT_OF(many); i++) ow_tensor_release(&many[i]);
    assert_int_equal(spy.live_blocks, 256);
    int64_t memory_bytes = spy.device->memory_bytes;
    spy.device->memory_bytes = 80000;
    many[0] = create_on_device(OW_U8, 1000);
    ow_tensor_release(&many[0]);
    spy.device->memory_bytes = memory_bytes;
    assert_int_equal(spy.live_blocks, 10);
    ow_trim_memory();
    assert_int_equal(spy.live_blocks, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_of_one_layout_is_one_transfer_whatever_its_name),
        cmocka_unit_test(a_cast_moves_the_narrower_type),
        cmocka_unit_test(sparse_host_views_are_packed_and_their_gaps_left_alone),
        cmocka_unit_test(sparse_device_views_are_packed_there),
        cmocka_unit_test(a_host_target_that_is_overwritten_is_not_uploaded),
        cmocka_unit_test(other_operators_refuse_operands_on_different_devices),
        cmocka_unit_test(a_missing_device_is_an_error_and_the_process_goes_on),
        cmocka_unit_test(a_type_that_the_device_lacks_is_an_error_except_in_a_copy),
        cmocka_unit_test(views_that_a_device_cannot_take_are_refused),
        cmocka_unit_test(the_pool_makes_way_before_the_device_is_full),
        cmocka_unit_test(the_pool_is_bounded),
    };
    return RUN_TESTS(tests);
}
