/* Runs an ONNX model on inputs that are all ones, with each free size at 2. */
#include <opweld.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static ow_error error;

static void check(ow_status status) {
    if (status == OW_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(EXIT_FAILURE);
}

static void *allocate(int count, size_t size) {
    void *memory = calloc((size_t)count + 1, size);
    if (!memory) abort();
    return memory;
}

static void make_ones(ow_port input, ow_tensor *tensor) {
    for (int d = 0; d < input.rank; d++)
        if (input.shape[d] < 0) input.shape[d] = 2;
    check(ow_tensor_create(input.type, input.rank, input.shape, tensor, &error));
    check(ow_constant_of_shape(tensor, 1, &error));
}

static void show(const char *name, const ow_tensor *tensor) {
    int64_t count = 1;
    printf("%s: %s[", name, ow_type_name(tensor->type));
    for (int d = 0; d < tensor->rank; d++) {
        printf("%s%" PRId64, d ? ", " : "", tensor->shape[d]);
        count *= tensor->shape[d];
    }
    printf("]");
    for (int i = 0; tensor->type == OW_F32 && i < count && i < 6; i++)
        printf(" %g", ((const float *)tensor->data)[i]);
    printf("\n");
}

static void run(ow_model *model) {
    int input_count = ow_model_input_count(model), output_count = ow_model_output_count(model);
    ow_tensor *inputs = allocate(input_count, sizeof *inputs);
    ow_tensor *outputs = allocate(output_count, sizeof *outputs);
    ow_argument *feeds = allocate(input_count, sizeof *feeds);
    int feed_count = 0;
    for (int i = 0; i < input_count; i++) {
        ow_port input = ow_model_input(model, i);
        if (input.has_default) continue;
        make_ones(input, &inputs[i]);
        feeds[feed_count++] = ow_arg_tensor(input.name, &inputs[i]);
    }

    check(ow_model_run(model, feeds, feed_count, outputs, &error));

    for (int i = 0; i < output_count; i++) {
        show(ow_model_output(model, i).name, &outputs[i]);
        ow_tensor_release(&outputs[i]);
    }
    for (int i = 0; i < input_count; i++) ow_tensor_release(&inputs[i]);
    free(feeds);
    free(outputs);
    free(inputs);
}

int main(int count, char **words) {
    if (count != 2) {
        fprintf(stderr, "usage: %s MODEL.onnx\n", words[0]);
        return EXIT_FAILURE;
    }
    ow_model *model;
    check(ow_model_load(words[1], &model, &error));
    run(model);
    ow_model_free(model);
    return EXIT_SUCCESS;
}
