/* The four core operators, and one of our own. */
#include <opweld.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static ow_error error;

static void check(ow_status status) {
    if (status == OW_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(EXIT_FAILURE);
}

static void show(const char *title, const float *values, int64_t count) {
    printf("%s:", title);
    for (int64_t i = 0; i < count; i++) printf(" %g", values[i]);
    printf("\n");
}

static void use_core_operators(void) {
    float values[6];
    ow_tensor matrix = ow_tensor_view(values, OW_F32, 2, (int64_t[]){3, 2});
    check(ow_constant_of_shape(&matrix, 0.5, &error));
    show("constant_of_shape", values, 6);

    /* Strides, in bytes, make this the transpose of a 2 by 3 array. */
    uint8_t pixels[2][3] = {{1, 2, 3}, {4, 5, 6}};
    ow_tensor transposed = ow_tensor_view(pixels, OW_U8, 2, (int64_t[]){3, 2});
    transposed.strides[0] = 1;
    transposed.strides[1] = 3;
    check(ow_assign(&matrix, &transposed, &error));
    show("assign", values, 6);

    ow_tensor labels = ow_tensor_view((int32_t[]){1, 0, 1}, OW_I32, 1, (int64_t[]){3});
    check(ow_one_hot(&matrix, &labels, 2, -1, &error));
    show("one_hot", values, 6);

    ow_tensor guesses = ow_tensor_view((int64_t[]){1, 1, 1}, OW_I64, 1, (int64_t[]){3});
    int64_t correct;
    check(ow_equal_count(&correct, &labels, &guesses, &error));
    printf("equal_count: %" PRId64 "\n", correct);
}

static void use_own_operator(void) {
    const char *text = "op leaky(x: f32[A...], slope: f32 = 0.01) -> (y: f32[A...]) {\n"
                       "    y[a...] = where(x[a...] > 0, x[a...], slope * x[a...])\n"
                       "}\n";
    ow_module *module;
    ow_operator *leaky;
    check(ow_compile(text, strlen(text), "leaky.ow", &module, &error));
    check(ow_operator_find(module, "leaky", &leaky, &error));

    ow_tensor x = ow_tensor_view((float[]){-4, -1, 0, 3}, OW_F32, 1, (int64_t[]){4});
    ow_argument arguments[] = {ow_arg_tensor("x", &x), ow_arg_real("slope", 0.5)};
    ow_tensor y;
    check(ow_call(leaky, arguments, 2, &y, &error));
    show("leaky", y.data, y.shape[0]);

    ow_tensor_release(&y);
    ow_module_free(module);
}

int main(void) {
    use_core_operators();
    use_own_operator();
    return EXIT_SUCCESS;
}
