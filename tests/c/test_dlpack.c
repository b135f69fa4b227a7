/* Tensors to and from DLPack. */
#include "support.h"

#include "base/dlpack.h"

static int32_t numbers[12];

static DLTensor plain_source(int64_t *shape) {
    return (DLTensor){numbers, DL_CPU, 0, 2, DL_INT, 32, 1, shape};
}

TEST(every_type_survives_a_round_trip_with_its_strides) {
    for (ow_type type = OW_BOOL; type <= OW_U64; type++) {
        char bytes[8 * 12];
        ow_tensor tensor = VIEW(bytes + 48, type, 2, 3), back;
        tensor.strides[0] = -ow_type_size(type);
        tensor.strides[1] = 2 * (int64_t)ow_type_size(type);
        DLManagedTensor *exported;
        assert_ok(ow_tensor_to_dlpack(&tensor, &exported, &last_error));
        assert_memory_equal(exported->tensor.strides, ((int64_t[]){-1, 2}), 2 * sizeof(int64_t));
        assert_ok(ow_tensor_from_dlpack(&exported->tensor, &back, &last_error));
        exported->deleter(exported);
        assert_ptr_equal(back.data, tensor.data);
        assert_int_equal(back.type, type);
        assert_int_equal(back.rank, 2);
        assert_memory_equal(back.shape, tensor.shape, 2 * sizeof(int64_t));
        assert_memory_equal(back.strides, tensor.strides, 2 * sizeof(int64_t));
    }
}

TEST(an_export_takes_over_owned_memory) {
    ow_tensor tensor;
    DLManagedTensor *exported;
    assert_ok(ow_tensor_create(OW_I32, 1, (int64_t[]){4}, &tensor, &last_error));
    ((int32_t *)tensor.data)[3] = 42;
    assert_ok(ow_tensor_to_dlpack(&tensor, &exported, &last_error));
    assert_null(tensor.owner);
    ow_tensor_release(&tensor);
    assert_int_equal(((int32_t *)exported->tensor.data)[3], 42);
    exported->deleter(exported);
}

TEST(an_import_honours_the_offset_and_missing_strides) {
    DLTensor source = plain_source((int64_t[]){2, 5});
    source.byte_offset = 8;
    ow_tensor view;
    assert_ok(ow_tensor_from_dlpack(&source, &view, &last_error));
    assert_ptr_equal(view.data, &numbers[2]);
    assert_memory_equal(view.strides, ((int64_t[]){20, 4}), 2 * sizeof(int64_t));
}

TEST(a_negative_stride_may_have_been_divided_as_unsigned) {
    DLTensor source = plain_source((int64_t[]){2, 5});
    source.byte_offset = 20;
    source.strides = (int64_t[]){(int64_t)((uint64_t)-20 / 4), 1};
    ow_tensor view;
    assert_ok(ow_tensor_from_dlpack(&source, &view, &last_error));
    assert_memory_equal(view.strides, ((int64_t[]){-20, 4}), 2 * sizeof(int64_t));
    source.strides[0] = ((int64_t)1 << 62) + 5;
    assert_refused(ow_tensor_from_dlpack(&source, &view, &last_error), OW_ERR_SHAPE, "too large");
}

TEST(foreign_tensors_are_refused) {
    DLTensor source = plain_source((int64_t[]){2, -5});
    ow_tensor view;
    assert_refused(ow_tensor_from_dlpack(&source, &view, &last_error), OW_ERR_SHAPE, "-5");
    source.rank = 40;
    assert_refused(ow_tensor_from_dlpack(&source, &view, &last_error), OW_ERR_SHAPE, "40");
    source.type_lanes = 4;
    assert_refused(ow_tensor_from_dlpack(&source, &view, &last_error), OW_ERR_TYPE, "4 lanes");
    source.device_type = 8;
    assert_refused(ow_tensor_from_dlpack(&source, &view, &last_error), OW_ERR_DEVICE, "type 8");
    assert_refused(ow_tensor_from_dlpack(NULL, &view, &last_error), OW_ERR_ARGUMENT, "NULL");
}

TEST(strides_of_part_of_an_element_cannot_be_exported) {
    ow_tensor tensor = VIEW(numbers, OW_I32, 3);
    tensor.strides[0] = 5;
    DLManagedTensor *exported;
    assert_refused(ow_tensor_to_dlpack(&tensor, &exported, &last_error), OW_ERR_ARGUMENT, "[5]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_survives_a_round_trip_with_its_strides),
        cmocka_unit_test(an_export_takes_over_owned_memory),
        cmocka_unit_test(an_import_honours_the_offset_and_missing_strides),
        cmocka_unit_test(a_negative_stride_may_have_been_divided_as_unsigned),
        cmocka_unit_test(foreign_tensors_are_refused),
        cmocka_unit_test(strides_of_part_of_an_element_cannot_be_exported),
    };
    return RUN_TESTS(tests);
}
