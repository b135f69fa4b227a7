/* find_overlap() and strides_nest(), held to marking every byte. */
#include "support.h"

#include "base/overlap.h"

#include <string.h>

enum { SEEDS = 20000, BYTES = 1024 };

static char memory[BYTES];

static ow_tensor random_view(void) {
    static const ow_type types[] = {OW_U8, OW_I16, OW_F32, OW_F64};
    ow_tensor view = {.data = memory + BYTES / 2 + random_between(-24, 24)};
    view.type = types[random_between(0, 3)];
    view.rank = random_between(0, 3);
    for (int d = 0; d < view.rank; d++) {
        view.shape[d] = random_between(0, 15) ? random_between(1, 4) : 0;
        view.strides[d] = random_between(-40, 40);
    }
    return view;
}

static Span measure(const ow_tensor *view) {
    Span span;
    assert_ok(tensor_check(view, "the view", &span, &last_error));
    return span;
}

/* Counts the elements that cover each byte. */
static void mark(const ow_tensor *view, uint8_t marks[BYTES]) {
    memset(marks, 0, BYTES);
    for (int64_t i = measure(view).count - 1; i >= 0; i--)
        for (int byte = 0; byte < type_size(view->type); byte++)
            marks[tensor_element(view, i) - memory + byte]++;
}

static bool share_a_byte(const ow_tensor *left, const ow_tensor *right) {
    uint8_t left_marks[BYTES], right_marks[BYTES];
    mark(left, left_marks);
    mark(right, right_marks);
    for (int i = 0; i < BYTES; i++)
        if (left_marks[i] && right_marks[i]) return true;
    return false;
}

static Overlap overlap_of(const ow_tensor *left, const ow_tensor *right) {
    return find_overlap(left, measure(left), right, measure(right));
}

TEST(small_views_get_the_exact_answer) {
    int overlapping = 0;
    for (int seed = 0; seed < SEEDS; seed++) {
        seed_random((uint64_t)seed);
        ow_tensor left = random_view(), right = random_view();
        bool expected = share_a_byte(&left, &right);
        if ((overlap_of(&left, &right) != OVERLAP_NONE) != expected)
            fail_msg("seed %d: the views %s a byte", seed, expected ? "share" : "do not share");
        overlapping += expected;
    }
    assert_in_range(overlapping, SEEDS / 10, SEEDS - SEEDS / 10);
}

TEST(only_the_very_same_elements_are_the_same_view) {
    ow_tensor view = VIEW(memory, OW_F32, 4, 4), other = VIEW(memory, OW_I32, 4, 4);
    assert_int_equal(overlap_of(&view, &other), OVERLAP_SAME);
    other.type = OW_I16;
    assert_int_equal(overlap_of(&view, &other), OVERLAP_SOME);
    other = view;
    other.strides[0] = view.strides[1];
    other.strides[1] = view.strides[0];
    assert_int_equal(overlap_of(&view, &other), OVERLAP_SOME);
}

TEST(long_interleaved_views_are_apart) {
    ow_tensor even = VIEW(memory, OW_F32, 1 << 20, 1 << 10);
    even.strides[0] *= 2;
    even.strides[1] *= 2;
    ow_tensor odd = even;
    odd.data = memory + 4;
    assert_int_equal(overlap_of(&even, &odd), OVERLAP_NONE);
}

TEST(strides_that_nest_cover_no_byte_twice) {
    int nesting = 0;
    for (int seed = 0; seed < SEEDS; seed++) {
        seed_random((uint64_t)seed);
        ow_tensor view = random_view();
        if (!strides_nest(&view)) continue;
        uint8_t marks[BYTES];
        mark(&view, marks);
        for (int i = 0; i < BYTES; i++)
            if (marks[i] > 1) fail_msg("seed %d: byte %d is covered twice", seed, i);
        nesting++;
    }
    assert_in_range(nesting, SEEDS / 10, SEEDS - SEEDS / 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_views_get_the_exact_answer),
        cmocka_unit_test(only_the_very_same_elements_are_the_same_view),
        cmocka_unit_test(long_interleaved_views_are_apart),
        cmocka_unit_test(strides_that_nest_cover_no_byte_twice),
    };
    return RUN_TESTS(tests);
}
