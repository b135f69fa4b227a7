/* Reads any bytes as an ONNX model, plans it and folds it. No compiler runs. */
#include "api/model.h"
#include "onnx/simplify/fold.h"

#include <stdio.h>
#include <stdlib.h>

static ow_status plan(ow_model *model, ow_error *error) {
    enum { MOST_INPUTS = 64, EXAMPLE = 3 };
    ow_tensor tensors[MOST_INPUTS];
    ow_argument feeds[MOST_INPUTS];
    int count = 0;
    for (; count < ow_model_input_count(model) && count < MOST_INPUTS; count++) {
        ow_port port = ow_model_input(model, count);
        for (int d = 0; d < port.rank; d++)
            if (port.shape[d] < 0) port.shape[d] = EXAMPLE;
        tensors[count] = ow_tensor_view(NULL, port.type ? port.type : OW_F32,
                                        port.rank < 0 ? 0 : port.rank, port.shape);
        feeds[count] = ow_arg_tensor(port.name, &tensors[count]);
    }
    char *text;
    ow_status status = ow_model_explain(model, feeds, count, "plan", &text, error);
    free(text);
    return status;
}

static void fold(Context *context, void *state) {
    fold_model(context, state, OW_DEFAULT_GROWTH_LIMIT);
}

static void stop(const ow_error *error) {
    fprintf(stderr, "%s\n", error->message);
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    ow_model *model;
    ow_error error;
    if (ow_model_from_bytes(bytes, length, &model, &error) != OW_OK) return 0;
    if (plan(model, &error) == OW_ERR_INTERNAL) stop(&error);
    Arena arena = {0};
    if (context_run(&arena, &error, fold, model->model) == OW_ERR_INTERNAL) stop(&error);
    arena_free(&arena);
    ow_model_free(model);
    return 0;
}
