/* Dependence distances, held to an enumeration of all pairs of iterations. */
#include "support.h"

#include "ir/bounds.h"
#include "transform/distance.h"

enum { SEEDS = 3000, LOOPS = 3, RANK = 3, EXTENT = 4, POINTS = EXTENT * EXTENT * EXTENT };

/* Each subscript is the sum of coefficient * index, and then a number. */
typedef struct Subscripts {
    int numbers[RANK][LOOPS + 1];
} Subscripts;

typedef struct Trial {
    int seed, exact;
} Trial;

static int index_at(int point, int loop) {
    while (loop-- > 0) point /= EXTENT;
    return point % EXTENT;
}

static bool is_same_element(const Subscripts *pair, const int *points) {
    for (int d = 0; d < RANK; d++) {
        int values[2];
        for (int side = 0; side < 2; side++) {
            values[side] = pair[side].numbers[d][LOOPS];
            for (int loop = 0; loop < LOOPS; loop++)
                values[side] += pair[side].numbers[d][loop] * index_at(points[side], loop);
        }
        if (values[0] != values[1]) return false;
    }
    return true;
}

static const Expr *load_of(Ir *ir, const Buffer *buffer, const Subscripts *own, SizeList loops) {
    SizeList subscripts = {0};
    for (int d = 0; d < RANK; d++) {
        const Size *sum = size_constant(ir, own->numbers[d][LOOPS]);
        for (int loop = 0; loop < LOOPS; loop++)
            sum = size_add(ir, sum, size_scale(ir, loops.items[loop], own->numbers[d][loop]));
        PUSH(ir->context, subscripts, sum);
    }
    return expr_load(ir, buffer, subscripts, NULL);
}

/* Returns whether the two differ only by numbers. */
static bool draw_pair(Subscripts *pair) {
    bool is_uniform = random_between(0, 3);
    for (int d = 0; d < RANK; d++) {
        for (int i = 0; i <= LOOPS; i++) {
            pair[0].numbers[d][i] = random_between(0, 1) * random_between(-2, 2);
            bool differs = i == LOOPS || (!is_uniform && !random_between(0, 3));
            pair[1].numbers[d][i] = pair[0].numbers[d][i] + differs * random_between(-2, 2);
        }
    }
    return is_uniform;
}

/* The distances of the pairs that meet, by loop. */
typedef struct Found {
    int count, lowest[LOOPS], highest[LOOPS];
} Found;

static Found enumerate(const Subscripts *pair, int fixed) {
    Found found = {0};
    for (int both = 0; both < POINTS * POINTS; both++) {
        int points[] = {both % POINTS, both / POINTS};
        if ((fixed && index_at(points[0], 0) != index_at(points[1], 0)) ||
            !is_same_element(pair, points))
            continue;
        for (int loop = 0; loop < LOOPS; loop++) {
            int distance = index_at(points[1], loop) - index_at(points[0], loop);
            if (!found.count || distance < found.lowest[loop]) found.lowest[loop] = distance;
            if (!found.count || distance > found.highest[loop]) found.highest[loop] = distance;
        }
        found.count++;
    }
    return found;
}

/* Whether a loop has one distance at any extents: then no step along it leaves the subscripts as
 * they are. Such a step would be made of 2 by 2 determinants of the coefficients. */
static bool is_determined(const Subscripts *own, int loop, int fixed) {
    enum { FARTHEST = 8, SIDE = 2 * FARTHEST + 1 };
    for (int all = 0; all < SIDE * SIDE * SIDE; all++) {
        int distances[] = {all % SIDE - FARTHEST, all / SIDE % SIDE - FARTHEST,
                           all / SIDE / SIDE - FARTHEST};
        bool meets = distances[loop] && !(fixed && distances[0]);
        for (int d = 0; meets && d < RANK; d++) {
            int sum = 0;
            for (int i = 0; i < LOOPS; i++) sum += own->numbers[d][i] * distances[i];
            meets = sum == 0;
        }
        if (meets) return false;
    }
    return true;
}

static void run_trial(Context *context, void *state) {
    Trial *trial = state;
    Ir ir = {context};
    seed_random((uint64_t)trial->seed);
    SizeList loops = {0};
    for (int loop = 0; loop < LOOPS; loop++)
        PUSH(context, loops, size_index(&ir, "i", size_constant(&ir, EXTENT)));
    Subscripts pair[2];
    bool is_uniform = draw_pair(pair);
    int fixed = random_between(0, 1);
    Buffer buffer = {BUFFER_OPERAND, "x", OW_F32};
    Dependence claim = find_dependence(
        &ir, load_of(&ir, &buffer, &pair[0], loops), load_of(&ir, &buffer, &pair[1], loops),
        list_slice(loops, fixed, LOOPS - fixed), list_slice(loops, 0, fixed));
    assert_int_equal(ir.guards.count, 0);
    Found found = enumerate(pair, fixed);
    if (!found.count) return;
    assert_true(claim.may_exist);
    for (int loop = fixed; loop < LOOPS; loop++) {
        bool is_known = claim.is_known[loop - fixed];
        if (is_uniform) assert_int_equal(is_known, is_determined(pair, loop, fixed));
        if (!is_known) continue;
        assert_int_equal(claim.distance[loop - fixed], found.lowest[loop]);
        assert_int_equal(claim.distance[loop - fixed], found.highest[loop]);
        trial->exact++;
    }
}

static void run_in_arena(void (*work)(Context *, void *), void *state) {
    Arena arena = {0};
    ow_status status = context_run(&arena, &last_error, work, state);
    arena_free(&arena);
    assert_ok(status);
}

TEST(distances_are_those_of_the_iterations_that_meet) {
    Trial trial = {0};
    for (; trial.seed < SEEDS; trial.seed++) run_in_arena(run_trial, &trial);
    assert_true(trial.exact > SEEDS / 10);
}

static void check_apart(Context *context, void *state) {
    (void)state;
    Ir ir = {context};
    const Size *n = size_symbol(&ir, "N", 0, 9, true), *i = size_index(&ir, "i", n);
    const Size *even = size_scale(&ir, i, 2);
    const Size *pairs[][2] = {{even, size_offset(&ir, size_scale(&ir, even, 2), 1)},
                              {i, n},
                              {size_offset(&ir, i, 1), size_constant(&ir, 0)}};
    Buffer buffer = {BUFFER_OPERAND, "x", OW_F32};
    for (int k = 0; k < COUNT_OF(pairs); k++)
        assert_false(may_meet(&ir, expr_load(&ir, &buffer, ONE(SizeList, &pairs[k][0]), NULL),
                              expr_load(&ir, &buffer, ONE(SizeList, &pairs[k][1]), NULL),
                              (SizeList){0}));
}

TEST(ranges_and_divisors_keep_subscripts_apart) {
    run_in_arena(check_apart, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(distances_are_those_of_the_iterations_that_meet),
        cmocka_unit_test(ranges_and_divisors_keep_subscripts_apart),
    };
    return RUN_TESTS(tests);
}
