/* A user's kernels for folding. */
#include "sample_model.h"
#include "support.h"

#include <stdio.h>
#include <string.h>

static void use_kernel(const char *domain, const char *op, ow_host_kernel kernel, void *state) {
    assert_ok(ow_register_host_kernel(domain, op, kernel, state, &last_error));
}

static ow_fold_report *fold_within(int64_t growth_limit) {
    Path source = temporary_file("model.onnx", foreign_model, foreign_model_length);
    Path target = temporary_file("small.onnx", NULL, 0);
    ow_fold_report *report;
    assert_ok(
        ow_fold(source.text, target.text, &(ow_fold_options){growth_limit}, &report, &last_error));
    return report;
}

static void check_kept(int64_t growth_limit, const char *words, bool failed) {
    ow_fold_report *report = fold_within(growth_limit);
    assert_int_equal(report->nodes_after, 2);
    assert_int_equal(report->kept_count, 1);
    assert_non_null(strstr(report->kept[0].node, "Scale"));
    if (!strstr(report->kept[0].reason, words)) fail_msg("the reason: %s", report->kept[0].reason);
    assert_int_equal(report->kept[0].failed, failed);
    ow_fold_report_free(report);
}

static void check_folded(const float expected[4]) {
    ow_fold_report *report = fold_within(OW_DEFAULT_GROWTH_LIMIT);
    assert_true(report->nodes_after == 1 && report->kept_count == 0);
    ow_fold_report_free(report);
    ow_model *model;
    ow_tensor x = VIEW(((float[4]){0}), OW_F32, 2, 2), y;
    assert_ok(ow_model_load(temporary_file("small.onnx", NULL, 0).text, &model, &last_error));
    assert_ok(ow_model_run(model, (ow_argument[]){ow_arg_tensor("x", &x)}, 1, &y, &last_error));
    assert_memory_equal(y.data, expected, 4 * sizeof(float));
    ow_tensor_release(&y);
    ow_model_free(model);
}

static void check_what_is_absent(const ow_node *node) {
    int count = 1;
    assert_true(!ow_node_input(node, -1) && !ow_node_input(node, 1) && !ow_node_input(node, 2));
    assert_null(ow_node_integers(node, "factor", &count));
    assert_int_equal(count, 0);
    assert_null(ow_node_reals(node, "other", NULL));
    assert_null(ow_node_text(node, NULL));
    assert_null(ow_node_tensor(node, "mode"));
}

static ow_fold_outcome scale(ow_node *node, ow_tensor *outputs, void *calls, ow_error *reason) {
    ++*(int *)calls;
    check_what_is_absent(node);
    assert_int_equal(ow_node_opset(node), 3);
    assert_true(ow_node_input_count(node) == 2 && ow_node_output_count(node) == 1);
    assert_string_equal(ow_node_text(node, "mode"), "rows");
    int count;
    const int64_t *offsets = ow_node_integers(node, "offsets", &count);
    assert_int_equal(count, 2);
    const ow_tensor *x = ow_node_input(node, 0);
    if (ow_tensor_create(OW_F32, x->rank, x->shape, outputs, reason)) return OW_FAILED;
    float *y = outputs->data, last;
    memcpy(y, x->data, 4 * sizeof(float));
    memcpy(&last, ow_node_tensor(node, "last")->data, sizeof last);
    for (int i = 0; i < 4; i++) {
        int64_t offset = offsets[i / 2];
        y[i] = y[i] * *ow_node_reals(node, "factor", NULL) + (float)offset;
    }
    y[3] += last;
    return OW_FOLDED;
}

/* What the kernel below answers. */
typedef struct Answer {
    ow_fold_outcome outcome;
    const char *reason;
    ow_tensor output;
} Answer;

static ow_fold_outcome recite(ow_node *node, ow_tensor *outputs, void *state, ow_error *reason) {
    const Answer *answer = state;
    (void)node;
    outputs[0] = answer->output;
    if (answer->reason) snprintf(reason->message, sizeof reason->message, "%s", answer->reason);
    return answer->outcome;
}

static void check_answer(Answer answer, int64_t growth_limit, const char *words, bool failed) {
    use_kernel("acme", "Scale", recite, &answer);
    check_kept(growth_limit, words, failed);
    use_kernel("acme", "Scale", NULL, NULL);
}

TEST(a_kernel_folds_its_operator_until_it_is_removed) {
    int calls = 0;
    check_kept(0, "no kernel", false);
    use_kernel("acme", "Scale", recite, NULL);
    use_kernel("acme", "Scale", scale, &calls);
    check_folded((float[]){12, 16, 24, 128});
    assert_int_equal(calls, 1);
    use_kernel("acme", "Scale", NULL, NULL);
    check_kept(0, "no kernel", false);
}

TEST(a_kernel_takes_the_place_of_the_built_in_one) {
    int calls = 0;
    Answer fives = {OW_FOLDED, .output = VIEW(((float[]){5, 5, 5, 5}), OW_F32, 2, 2)};
    use_kernel("acme", "Scale", scale, &calls);
    use_kernel("ai.onnx", "Transpose", recite, &fives);
    check_folded((float[]){20, 20, 30, 130});
    use_kernel("", "Transpose", NULL, NULL);
    check_folded((float[]){12, 16, 24, 128});
    use_kernel("acme", "Scale", NULL, NULL);
}

TEST(a_node_stays_with_its_kernels_reason) {
    Answer failure = {OW_FAILED, "it broke"};
    assert_ok(ow_tensor_create(OW_F32, 0, NULL, &failure.output, &last_error));
    check_answer(failure, 0, "it broke", true); /* the sanitizer sees that it is released */
    check_answer((Answer){OW_NOT_CHANGED, "not today"}, 0, "not today", false);
    check_answer((Answer){OW_NOT_CHANGED}, 0, "gave no reason", false);
    check_answer((Answer){(ow_fold_outcome)9, "what"}, 0, "what", true);
}

TEST(what_a_kernel_gives_is_checked) {
    static float many[1000];
    check_answer((Answer){OW_FOLDED}, 0, "type", true);
    check_answer((Answer){OW_FOLDED, .output = VIEW(NULL, OW_F32, 2, 2)}, 0, "data is NULL", true);
    check_answer((Answer){OW_FOLDED, .output = VIEW(many, OW_F32, 1000)}, 99, "limit is 99", false);
}

TEST(a_kernel_needs_its_names) {
    assert_refused(ow_register_host_kernel(NULL, "Scale", scale, NULL, &last_error),
                   OW_ERR_ARGUMENT, "domain");
    assert_refused(ow_register_host_kernel("acme", "", scale, NULL, &last_error), OW_ERR_ARGUMENT,
                   "op");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kernel_folds_its_operator_until_it_is_removed),
        cmocka_unit_test(a_kernel_takes_the_place_of_the_built_in_one),
        cmocka_unit_test(a_node_stays_with_its_kernels_reason),
        cmocka_unit_test(what_a_kernel_gives_is_checked),
        cmocka_unit_test(a_kernel_needs_its_names),
    };
    return RUN_TESTS(tests);
}
