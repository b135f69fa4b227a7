/* Seeded strided assigns, held to a plain loop. All the memory is compared, so a stray store shows.
 */
#include "support.h"

#include "base/scalar.h"
#include "base/tensor.h"

#include <string.h>

enum { HALF = 1 << 18, MOST_RANK = 4, MOST_ELEMENTS = 1500 };

static char memory[2 * HALF], before[2 * HALF], expected[2 * HALF];

static int random_shape(int64_t *shape) {
    int rank = random_between(0, MOST_RANK), room = MOST_ELEMENTS;
    for (int d = 0; d < rank; d++) {
        int longest = random_between(0, 1) ? 4 : 70;
        shape[d] = random_between(1, longest < room ? longest : room);
        room /= (int)shape[d];
    }
    return rank;
}

/* In any order of dimensions, with gaps, reversals and no alignment, from `start` upwards. */
static ow_tensor random_view(char *start, int rank, const int64_t *shape) {
    ow_tensor view = ow_tensor_view(NULL, (ow_type)random_between(OW_BOOL, OW_U64), rank, shape);
    int order[MOST_RANK] = {0};
    for (int d = 0; d < rank; d++) {
        int other = random_between(0, d);
        order[d] = order[other];
        order[other] = d;
    }
    start += random_between(64, 127);
    int64_t stride = type_size(view.type);
    for (int i = 0; i < rank; i++) {
        int d = order[i];
        if (random_between(0, 3) == 0) stride += random_between(1, type_size(view.type));
        bool is_reversed = random_between(0, 3) == 0;
        view.strides[d] = is_reversed ? -stride : stride;
        if (is_reversed) start += stride * (shape[d] - 1);
        stride *= shape[d];
    }
    view.data = start;
    return view;
}

/* Whole numbers, as the payload of a NaN may differ. */
static void fill_randomly(const ow_tensor *tensor, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        scalar_store(tensor->type, tensor_element(tensor, i),
                     scalar_cast(OW_I64, tensor->type, (Bits)(int64_t)random_between(-300, 300)));
}

static void assign_plainly(const ow_tensor *target, const ow_tensor *source, int64_t count) {
    memcpy(before, memory, sizeof memory);
    memcpy(expected, memory, sizeof memory);
    for (int64_t i = 0; i < count; i++) {
        Bits bits = scalar_load(source->type, before + (tensor_element(source, i) - memory));
        scalar_store(target->type, expected + (tensor_element(target, i) - memory),
                     scalar_cast(source->type, target->type, bits));
    }
}

static void check_case(int seed) {
    seed_random((uint64_t)seed);
    int64_t shape[MOST_RANK];
    int rank = random_shape(shape);
    bool overlaps = random_between(0, 3) == 0;
    ow_tensor target = random_view(memory, rank, shape);
    ow_tensor source = random_view(overlaps ? memory : memory + HALF, rank, shape);
    if (rank > 0 && random_between(0, 4) == 0) source.strides[random_between(0, rank - 1)] = 0;
    Span span;
    assert_ok(tensor_check(&source, "the source", &span, &last_error));
    memset(memory, 0xA5, sizeof memory);
    fill_randomly(&source, span.count);
    assign_plainly(&target, &source, span.count);
    assert_ok(ow_assign(&target, &source, &last_error));
    if (memcmp(memory, expected, sizeof memory) != 0)
        fail_msg("seed %d: %s by %s from %s by %s", seed, describe_tensor(&target).text,
                 describe_shape(OW_AUTO, rank, target.strides).text, ow_type_name(source.type),
                 describe_shape(OW_AUTO, rank, source.strides).text);
}

static void check_cases(const char *device, int count) {
    assert_ok(ow_configure("device", device, &last_error));
    for (int seed = 0; seed < count; seed++) check_case(seed);
}

TEST(compiled_code_matches_a_plain_loop) {
    check_cases("cpu", 60);
}

TEST(the_evaluator_matches_a_plain_loop) {
    check_cases("eval", 1000);
}

TEST(staged_operands_match_a_plain_loop) {
    need_opencl();
    check_cases("opencl", 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(compiled_code_matches_a_plain_loop),
        cmocka_unit_test(the_evaluator_matches_a_plain_loop),
        cmocka_unit_test(staged_operands_match_a_plain_loop),
    };
    return RUN_TESTS(tests);
}
