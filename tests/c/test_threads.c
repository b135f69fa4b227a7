/* Many threads call one operator at once, from its very first call on. */
#include "support.h"

#include <pthread.h>
#include <stdlib.h>

enum { THREADS = 8, ROUNDS = 60, LONGEST = 300000 };

typedef struct Worker {
    pthread_t thread;
    pthread_barrier_t *start;
    ow_operator *op;
    int number, correct_rounds;
    ow_error error;
} Worker;

/* Mostly short, in two layouts, and now and then long enough to start threads of its own. */
static bool play_round(Worker *worker, int round, int32_t *values) {
    int length = round % 20 == 19 ? LONGEST : 50 + 7 * round + worker->number;
    int step = 1 + (round + worker->number) % 2;
    ow_tensor x = VIEW(values, OW_I32, length), y;
    x.strides[0] *= step;
    ow_argument arguments[] = {ow_arg_tensor("x", &x), ow_arg_integer("amount", worker->number)};
    if (ow_call(worker->op, arguments, 2, &y, &worker->error) != OW_OK) return false;
    bool is_correct = y.shape[0] == length;
    for (int i = 0; is_correct && i < length; i++)
        is_correct = ((int32_t *)y.data)[i] == i * step + worker->number;
    ow_tensor_release(&y);
    return is_correct;
}

/* cmocka's assertions work only on the main thread. */
static void *work(void *state) {
    Worker *worker = state;
    int32_t *values = malloc(sizeof *values * 2 * LONGEST);
    for (int i = 0; values && i < 2 * LONGEST; i++) values[i] = i;
    pthread_barrier_wait(worker->start);
    for (int round = 0; values && round < ROUNDS; round++)
        worker->correct_rounds += play_round(worker, round, values);
    free(values);
    return NULL;
}

static void call_from_many_threads(const char *device) {
    assert_ok(ow_configure("device", device, &last_error));
    assert_ok(ow_set_num_threads(2, &last_error));
    ow_module *module;
    ow_operator *op = compile_operator(
        "op shift(x: i32[N], amount: i32) -> (y: i32[N]) { y[i] = x[i] + amount }", &module);
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, THREADS);
    Worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (Worker){.start = &start, .op = op, .number = i};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(workers[i].thread, NULL);
    pthread_barrier_destroy(&start);
    ow_module_free(module);
    for (int i = 0; i < THREADS; i++) {
        assert_string_equal(workers[i].error.message, "");
        assert_int_equal(workers[i].correct_rounds, ROUNDS);
    }
}

TEST(compiled_code) {
    call_from_many_threads("cpu");
}

TEST(the_evaluator) {
    call_from_many_threads("eval");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(compiled_code),
        cmocka_unit_test(the_evaluator),
    };
    return RUN_TESTS(tests);
}
