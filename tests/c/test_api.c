/* The public header, used as it is meant to be. */
#include "support.h"

#include <stdlib.h>
#include <string.h>

static const char axpy_text[] =
    "op axpy<T>(x: T[N], y: T[N], a: T = 2) -> (z: T[N]) { z[i] = a * x[i] + y[i] }";

TEST(types_have_names_and_sizes) {
    for (ow_type type = OW_BOOL; type <= OW_U64; type++)
        assert_int_equal(ow_type_from_name(ow_type_name(type)), type);
    assert_int_equal(ow_type_from_name("bfloat16"), OW_BF16);
    assert_int_equal(ow_type_from_name("complex64"), OW_AUTO);
    assert_int_equal(ow_type_size(OW_F16), 2);
    assert_int_equal(ow_type_size(OW_AUTO), 0);
}

TEST(a_new_tensor_is_row_major_and_may_be_released_twice) {
    ow_tensor tensor;
    assert_ok(ow_tensor_create(OW_I16, 3, (int64_t[]){2, 3, 5}, &tensor, &last_error));
    assert_memory_equal(tensor.strides, ((int64_t[]){30, 10, 2}), 3 * sizeof(int64_t));
    memset(tensor.data, 1, 60);
    ow_tensor_release(&tensor);
    ow_tensor_release(&tensor);
    assert_null(tensor.owner);
}

TEST(assign_broadcasts_and_saturates) {
    uint8_t bytes[2][3];
    ow_tensor target = VIEW(bytes, OW_U8, 2, 3);
    ow_tensor source = VIEW(((float[]){-4, 7.9F, 300}), OW_F32, 3);
    assert_ok(ow_assign(&target, &source, &last_error));
    assert_memory_equal(bytes, ((uint8_t[]){0, 7, 255, 0, 7, 255}), sizeof bytes);
}

TEST(one_hot_takes_an_axis_and_ignores_indices_out_of_range) {
    int8_t hot[2][3];
    ow_tensor out = VIEW(hot, OW_I8, 2, 3);
    ow_tensor indices = VIEW(((int32_t[]){1, -1, 0}), OW_I32, 3);
    assert_ok(ow_one_hot(&out, &indices, 2, 0, &last_error));
    assert_memory_equal(hot, ((int8_t[]){0, 0, 1, 1, 0, 0}), sizeof hot);
}

TEST(equal_count_compares_integers_exactly) {
    ow_tensor x = VIEW(((int64_t[]){-1, 2, 3}), OW_I64, 3);
    ow_tensor y = VIEW(((uint64_t[]){UINT64_MAX, 2, 3}), OW_U64, 3);
    int64_t count = -1;
    assert_ok(ow_equal_count(&count, &x, &y, &last_error));
    assert_int_equal(count, 2);
}

TEST(constant_of_shape_fills_only_the_view) {
    double values[4] = {0};
    ow_tensor out = VIEW(values, OW_F64, 2);
    out.strides[0] *= 2;
    assert_ok(ow_constant_of_shape(&out, 0.1, &last_error));
    assert_memory_equal(values, ((double[]){0.1, 0, 0.1, 0}), sizeof values);
}

TEST(empty_tensors_need_no_data) {
    ow_tensor empty = VIEW(NULL, OW_F32, 3, 0);
    int64_t count = -1;
    assert_ok(ow_assign(&empty, &empty, &last_error));
    assert_ok(ow_equal_count(&count, &empty, &empty, &last_error));
    assert_int_equal(count, 0);
}

TEST(an_operator_describes_its_operands) {
    ow_operator *op = standard_operator("one_hot");
    const ow_parameter_kind kinds[] = {OW_PARAMETER_TENSOR, OW_PARAMETER_SIZE, OW_PARAMETER_SCALAR,
                                       OW_PARAMETER_SCALAR, OW_PARAMETER_INT,  OW_PARAMETER_RESULT};
    assert_string_equal(ow_operator_name(op), "one_hot");
    assert_non_null(strstr(ow_operator_source(op), "depth @ axis"));
    assert_int_equal(ow_parameter_count(op), 5);
    assert_int_equal(ow_result_count(op), 1);
    assert_string_equal(ow_operand_name(op, 5), "y");
    for (int i = 0; i < COUNT_OF(kinds); i++) assert_int_equal(ow_operand_kind(op, i), kinds[i]);
}

TEST(arguments_go_by_position_name_or_default) {
    ow_module *module;
    ow_operator *op = compile_operator(axpy_text, &module);
    ow_tensor x = VIEW(((float[]){1, 2}), OW_F32, 2), y = VIEW(((float[]){10, 20}), OW_F32, 2), z;
    ow_argument arguments[] = {ow_arg_tensor(NULL, &x), ow_arg_tensor("y", &y),
                               ow_arg_real("a", 0.5)};
    assert_ok(ow_call(op, arguments, 2, &z, &last_error));
    assert_memory_equal(z.data, ((float[]){12, 24}), 2 * sizeof(float));
    ow_tensor_release(&z);
    assert_ok(ow_call(op, arguments, 3, &z, &last_error));
    ow_module_free(module); /* a result outlives its module */
    assert_memory_equal(z.data, ((float[]){10.5F, 21}), 2 * sizeof(float));
    ow_tensor_release(&z);
}

TEST(a_gradient_is_an_operator) {
    ow_module *module;
    ow_operator *op = compile_operator(axpy_text, &module), *gradient, *found;
    assert_ok(ow_grad(op, (const char *[]){"x", "a"}, 2, &gradient, &last_error));
    assert_ok(ow_operator_find(module, "grad(axpy, wrt = [a, x])", &found, &last_error));
    assert_ptr_equal(found, gradient);
    ow_tensor x = VIEW(((float[]){1, 2}), OW_F32, 2), d_z = VIEW(((float[]){10, 20}), OW_F32, 2);
    ow_tensor results[2];
    ow_argument arguments[] = {ow_arg_tensor(NULL, &x), ow_arg_tensor(NULL, &x),
                               ow_arg_tensor(NULL, &d_z)};
    assert_ok(ow_call(gradient, arguments, 3, results, &last_error));
    assert_memory_equal(results[0].data, ((float[]){20, 40}), 2 * sizeof(float));
    assert_memory_equal(results[1].data, ((float[]){50}), sizeof(float));
    for (int i = 0; i < 2; i++) ow_tensor_release(&results[i]);
    assert_int_equal(ow_grad(op, (const char *[]){"z"}, 1, &found, NULL), OW_ERR_ARGUMENT);
    ow_module_free(module);
}

TEST(literals_take_the_type_of_a_given_result) {
    ow_module *module;
    ow_operator *op = compile_operator(axpy_text, &module);
    float values[2];
    ow_tensor numbers = VIEW(((int64_t[]){1, 2}), OW_I64, 2), out = VIEW(values, OW_F32, 2), z;
    ow_argument arguments[] = {ow_arg_literal("x", &numbers), ow_arg_literal("y", &numbers),
                               ow_arg_tensor("out", &out)};
    assert_ok(ow_call(op, arguments, 3, &z, &last_error));
    assert_ptr_equal(z.data, values);
    assert_null(z.owner);
    assert_memory_equal(values, ((float[]){3, 6}), sizeof values);
    ow_module_free(module);
}

TEST(dtype_and_unsigned_numbers_reach_the_result) {
    ow_tensor shape = VIEW(((int32_t[]){1, 2}), OW_I32, 2), y;
    ow_argument arguments[] = {ow_arg_tensor("shape", &shape), ow_arg_unsigned("value", UINT64_MAX),
                               ow_arg_type("dtype", OW_U64)};
    assert_ok(ow_call(standard_operator("constant_of_shape"), arguments, 3, &y, &last_error));
    assert_int_equal(y.type, OW_U64);
    assert_int_equal(y.rank, 2);
    assert_memory_equal(y.data, ((uint64_t[]){UINT64_MAX, UINT64_MAX}), 2 * sizeof(uint64_t));
    ow_tensor_release(&y);
}

TEST(explain_needs_neither_data_nor_the_compiler) {
    const char *const forms[] = {"summary", "stages", "loops", "plan", "c"};
    ow_tensor target = VIEW(NULL, OW_F16, 64, 1000), source = VIEW(NULL, OW_F32, 1000);
    ow_argument arguments[] = {ow_arg_tensor(NULL, &target), ow_arg_tensor(NULL, &source)};
    int64_t before = count_compilations();
    for (int i = 0; i < COUNT_OF(forms); i++) {
        char *text = NULL;
        assert_ok(
            ow_explain(standard_operator("assign"), arguments, 2, forms[i], &text, &last_error));
        assert_true(strlen(text) > 0);
        free(text);
    }
    assert_int_equal(count_compilations(), before);
}

TEST(a_profile_is_a_call_with_a_row_for_each_kernel) {
    int32_t values[] = {1, 2, 3}, copy[3] = {0};
    ow_tensor source = VIEW(values, OW_I32, 3), target = VIEW(copy, OW_I32, 3);
    ow_argument arguments[] = {ow_arg_tensor(NULL, &target), ow_arg_tensor(NULL, &source)};
    ow_operator *op = standard_operator("assign");
    ow_profile_row *rows;
    int count;
    assert_ok(ow_profile(op, arguments, 2, NULL, &rows, &count, &last_error));
    assert_memory_equal(copy, values, sizeof values);
    assert_int_equal(count, 1);
    assert_string_equal(rows[0].title, "target");
    assert_int_equal(rows[0].bytes, 2 * sizeof values);
    free(rows);

    assert_refused(ow_profile(op, arguments, 1, NULL, &rows, &count, &last_error), OW_ERR_ARGUMENT,
                   "source is missing");
    assert_null(rows);
    assert_int_equal(count, 0);
    assert_refused(ow_profile(op, arguments, 2, NULL, NULL, &count, &last_error), OW_ERR_ARGUMENT,
                   "NULL");
}

TEST(settings_show_in_the_info) {
    ow_info info;
    assert_ok(ow_configure("device", "eval", &last_error));
    assert_ok(ow_set_num_threads(3, &last_error));
    assert_ok(ow_get_info(&info, &last_error));
    assert_string_equal(info.device, "eval");
    assert_int_equal(info.threads, 3);
    assert_int_equal(ow_get_num_threads(), 3);
    assert_non_null(strstr(info.isas, info.isa));

    assert_ok(ow_configure("device", NULL, &last_error));
    assert_ok(ow_set_num_threads(0, &last_error));
    assert_ok(ow_get_info(&info, &last_error));
    assert_string_equal(info.device, "cpu");
    assert_non_null(strstr(info.cache, temporary_folder()));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(types_have_names_and_sizes),
        cmocka_unit_test(a_new_tensor_is_row_major_and_may_be_released_twice),
        cmocka_unit_test(assign_broadcasts_and_saturates),
        cmocka_unit_test(one_hot_takes_an_axis_and_ignores_indices_out_of_range),
        cmocka_unit_test(equal_count_compares_integers_exactly),
        cmocka_unit_test(constant_of_shape_fills_only_the_view),
        cmocka_unit_test(empty_tensors_need_no_data),
        cmocka_unit_test(an_operator_describes_its_operands),
        cmocka_unit_test(arguments_go_by_position_name_or_default),
        cmocka_unit_test(a_gradient_is_an_operator),
        cmocka_unit_test(literals_take_the_type_of_a_given_result),
        cmocka_unit_test(dtype_and_unsigned_numbers_reach_the_result),
        cmocka_unit_test(explain_needs_neither_data_nor_the_compiler),
        cmocka_unit_test(a_profile_is_a_call_with_a_row_for_each_kernel),
        cmocka_unit_test(settings_show_in_the_info),
    };
    return RUN_TESTS(tests);
}
