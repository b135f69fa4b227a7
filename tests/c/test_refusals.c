/* Bad input to the public header: a message that quotes the bad value, and nothing written. */
#include "support.h"

#include <string.h>

static const float untouched[6] = {9, 9, 9, 9, 9, 9};
static float target_values[6], source_values[6];

static ow_tensor fresh_target(void) {
    memcpy(target_values, untouched, sizeof untouched);
    return VIEW(target_values, OW_F32, 2, 3);
}

#define assert_unwritten(call, status, words)                                                      \
    do {                                                                                           \
        assert_refused(call, status, words);                                                       \
        assert_memory_equal(target_values, untouched, sizeof untouched);                           \
    } while (0)

static ow_status assign_from(ow_tensor source) {
    ow_tensor target = fresh_target();
    return ow_assign(&target, &source, &last_error);
}

/* one_hot into the target, with one more argument. */
static ow_status one_hot_with(ow_argument extra) {
    ow_tensor out = fresh_target(), indices = VIEW(((int32_t[]){0, 1}), OW_I32, 2);
    ow_argument arguments[] = {ow_arg_tensor("indices", &indices), ow_arg_integer("depth", 3),
                               ow_arg_tensor("out", &out), extra};
    return ow_call(standard_operator("one_hot"), arguments, 4, NULL, &last_error);
}

TEST(null_tensors) {
    ow_tensor target = fresh_target();
    int64_t count = 7;
    assert_unwritten(ow_assign(&target, NULL, &last_error), OW_ERR_ARGUMENT, "source");
    assert_unwritten(ow_assign(NULL, &target, &last_error), OW_ERR_ARGUMENT, "target");
    assert_unwritten(ow_one_hot(&target, NULL, 3, -1, &last_error), OW_ERR_ARGUMENT, "indices");
    assert_unwritten(assign_from(VIEW(NULL, OW_F32, 2, 3)), OW_ERR_ARGUMENT, "source");
    ow_tensor indices = VIEW(&count, OW_I64, 1);
    assert_refused(ow_one_hot(NULL, &indices, 3, -1, &last_error), OW_ERR_ARGUMENT, "");
    assert_refused(ow_constant_of_shape(NULL, 1, &last_error), OW_ERR_ARGUMENT, "");
    assert_refused(ow_equal_count(NULL, &target, &target, &last_error), OW_ERR_ARGUMENT, "");
    assert_refused(ow_equal_count(&count, &target, NULL, &last_error), OW_ERR_ARGUMENT, "y");
    assert_int_equal(count, 7);
}

TEST(null_pointers) {
    ow_module *module;
    ow_operator *op = standard_operator("assign");
    char *text;
    ow_error *error = &last_error;
    assert_refused(ow_compile(NULL, 5, NULL, &module, error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_compile("", 0, NULL, NULL, error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_compile_file(NULL, &module, error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_standard_module(NULL, error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_call(NULL, NULL, 0, NULL, error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_call(op, NULL, 2, NULL, error), OW_ERR_ARGUMENT, "2 arguments");
    assert_refused(ow_explain(NULL, NULL, 0, "c", &text, error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_explain(op, NULL, 0, NULL, &text, error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_explain(op, NULL, 0, "c", NULL, error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_operator_find(NULL, "assign", &op, error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_tensor_create(OW_F32, 0, NULL, NULL, error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_get_info(NULL, error), OW_ERR_ARGUMENT, "NULL");
    assert_refused(ow_configure(NULL, "eval", error), OW_ERR_ARGUMENT, "");
    assert_int_equal(ow_assign(NULL, NULL, NULL), OW_ERR_ARGUMENT);
    assert_int_equal(ow_type_from_name(NULL), OW_AUTO);
    ow_module_free(NULL);
    ow_tensor_release(NULL);
}

TEST(malformed_tensors) {
    void *data = source_values;
    assert_unwritten(assign_from(VIEW(data, (ow_type)99, 2, 3)), OW_ERR_TYPE, "99");
    assert_unwritten(assign_from(ow_tensor_view(data, OW_F32, 33, NULL)), OW_ERR_SHAPE, "33");
    assert_unwritten(assign_from(ow_tensor_view(data, OW_F32, -1, NULL)), OW_ERR_SHAPE, "-1");
    assert_unwritten(assign_from(VIEW(data, OW_F32, -2, -3)), OW_ERR_SHAPE, "[-2, -3]");
    assert_unwritten(assign_from(VIEW(data, OW_F32, INT64_MAX, 2)), OW_ERR_SHAPE,
                     "9223372036854775807");
    ow_tensor source = VIEW(data, OW_F32, 2, 3);
    source.strides[1] = INT64_MIN;
    assert_unwritten(assign_from(source), OW_ERR_SHAPE, "-9223372036854775808");
    source.device = (ow_device)5;
    assert_unwritten(assign_from(source), OW_ERR_DEVICE, "5");
}

TEST(shapes_that_do_not_fit) {
    assert_unwritten(assign_from(VIEW(source_values, OW_I32, 4)), OW_ERR_SHAPE, "i32[4]");
    assert_unwritten(assign_from(VIEW(source_values, OW_I32, 4)), OW_ERR_SHAPE, "f32[2, 3]");
    ow_tensor out = fresh_target(), indices = VIEW(((int32_t[]){0, 1}), OW_I32, 2);
    assert_unwritten(ow_one_hot(&out, &indices, 4, -1, &last_error), OW_ERR_SHAPE, "4");
    assert_unwritten(ow_one_hot(&out, &indices, -3, -1, &last_error), OW_ERR_SHAPE, "-3");
    assert_unwritten(ow_one_hot(&out, &indices, 3, 7, &last_error), OW_ERR_SHAPE, "7");
}

TEST(types_that_do_not_fit) {
    ow_tensor out = fresh_target(), reals = VIEW(source_values, OW_F32, 2);
    assert_unwritten(ow_one_hot(&out, &reals, 3, -1, &last_error), OW_ERR_TYPE, "f32");
    assert_unwritten(one_hot_with(ow_arg_type("dtype", OW_F16)), OW_ERR_TYPE, "f16");
    assert_unwritten(one_hot_with(ow_arg_type("dtype", (ow_type)99)), OW_ERR_TYPE, "99");
    out.type = OW_U8;
    assert_unwritten(ow_constant_of_shape(&out, 300, &last_error), OW_ERR_TYPE, "300");
}

TEST(targets_that_cannot_be_written) {
    ow_tensor target = fresh_target(), source = VIEW(source_values, OW_F32, 2, 3);
    target.read_only = true;
    assert_unwritten(ow_assign(&target, &source, &last_error), OW_ERR_ARGUMENT, "read-only");
    target.read_only = false;
    target.strides[0] = 0;
    assert_unwritten(ow_assign(&target, &source, &last_error), OW_ERR_ARGUMENT, "[0, 4]");
}

TEST(arguments_that_the_operator_does_not_take) {
    assert_unwritten(one_hot_with(ow_arg_integer("colour", 1)), OW_ERR_ARGUMENT, "colour");
    assert_unwritten(one_hot_with(ow_arg_integer("depth", 3)), OW_ERR_ARGUMENT, "depth");
    assert_unwritten(one_hot_with((ow_argument){"axis", (ow_argument_kind)99}), OW_ERR_ARGUMENT,
                     "99");
    ow_tensor target = fresh_target();
    ow_argument three[] = {ow_arg_tensor(NULL, &target), ow_arg_real(NULL, 1),
                           ow_arg_real(NULL, 2)};
    ow_operator *assign = standard_operator("assign");
    assert_unwritten(ow_call(assign, three, 3, NULL, &last_error), OW_ERR_ARGUMENT, "assign");
    assert_unwritten(ow_call(assign, three, -1, NULL, &last_error), OW_ERR_ARGUMENT, "");
}

TEST(a_result_with_nowhere_to_go) {
    ow_tensor x = VIEW(source_values, OW_F32, 6);
    ow_argument arguments[] = {ow_arg_tensor("x", &x), ow_arg_tensor("y", &x)};
    assert_refused(ow_call(standard_operator("equal_count"), arguments, 2, NULL, &last_error),
                   OW_ERR_ARGUMENT, "results");
}

TEST(a_requirement_that_does_not_hold) {
    ow_module *module;
    ow_operator *op = compile_operator(
        "op f(x: mut f32[N, C]) {\n x[n, c] = 0\n require N > 2, \"too few rows\"\n}", &module);
    ow_tensor x = fresh_target();
    ow_argument argument = ow_arg_tensor("x", &x);
    assert_unwritten(ow_call(op, &argument, 1, NULL, &last_error), OW_ERR_REQUIRE, "too few rows");
    ow_module_free(module);
}

TEST(a_subscript_out_of_range) {
    ow_module *module;
    ow_operator *op =
        compile_operator("op shift(x: mut f32[N, C], by: int) { x[n, c] = x[n, c + by] }", &module);
    ow_tensor x = fresh_target();
    ow_argument arguments[] = {ow_arg_tensor("x", &x), ow_arg_integer("by", 100)};
    assert_unwritten(ow_call(op, arguments, 2, NULL, &last_error), OW_ERR_INDEX, "102");
    ow_module_free(module);
}

TEST(text_and_files_that_cannot_be_compiled) {
    const char text[] = "op f(x: f32[N]) -> (y: f32[N]) {\n    y[i] = x[i] $ 1\n}";
    ow_module *module;
    assert_refused(ow_compile(text, strlen(text), NULL, &module, &last_error), OW_ERR_SYNTAX,
                   "<string>:2:17");
    assert_refused(ow_compile(text, 10, "cut.ow", &module, &last_error), OW_ERR_SYNTAX, "cut.ow:1");
    assert_refused(ow_compile_file("no/such.ow", &module, &last_error), OW_ERR_FILE, "no/such.ow");
}

TEST(unknown_names_and_positions) {
    ow_module *module;
    ow_operator *op;
    char *text;
    assert_ok(ow_standard_module(&module, &last_error));
    assert_refused(ow_operator_find(module, "two_hot", &op, &last_error), OW_ERR_ARGUMENT,
                   "two_hot");
    assert_null(ow_operator_at(module, -1));
    assert_null(ow_operator_at(module, ow_operator_count(module)));
    op = standard_operator("assign");
    assert_null(ow_operand_name(op, 2));
    ow_tensor target = fresh_target();
    ow_argument arguments[] = {ow_arg_tensor(NULL, &target), ow_arg_tensor(NULL, &target)};
    assert_refused(ow_explain(op, arguments, 2, "cobol", &text, &last_error), OW_ERR_ARGUMENT,
                   "cobol");
}

TEST(bad_settings) {
    assert_refused(ow_configure("colour", "red", &last_error), OW_ERR_ARGUMENT, "colour");
    assert_refused(ow_configure("device", "abacus", &last_error), OW_ERR_DEVICE, "abacus");
    assert_refused(ow_set_num_threads(-2, &last_error), OW_ERR_ARGUMENT, "-2");
    assert_ok(assign_from(VIEW(source_values, OW_F32, 2, 3)));
}

TEST(a_new_tensor_whose_size_overflows) {
    ow_tensor tensor;
    assert_refused(
        ow_tensor_create(OW_F32, 2, (int64_t[]){1LL << 40, 1LL << 40}, &tensor, &last_error),
        OW_ERR_SHAPE, "1099511627776");
    assert_null(tensor.owner);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(null_tensors),
        cmocka_unit_test(null_pointers),
        cmocka_unit_test(malformed_tensors),
        cmocka_unit_test(shapes_that_do_not_fit),
        cmocka_unit_test(types_that_do_not_fit),
        cmocka_unit_test(targets_that_cannot_be_written),
        cmocka_unit_test(arguments_that_the_operator_does_not_take),
        cmocka_unit_test(a_result_with_nowhere_to_go),
        cmocka_unit_test(a_requirement_that_does_not_hold),
        cmocka_unit_test(a_subscript_out_of_range),
        cmocka_unit_test(text_and_files_that_cannot_be_compiled),
        cmocka_unit_test(unknown_names_and_positions),
        cmocka_unit_test(bad_settings),
        cmocka_unit_test(a_new_tensor_whose_size_overflows),
    };
    return RUN_TESTS(tests);
}
