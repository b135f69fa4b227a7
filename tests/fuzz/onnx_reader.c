/* Reads any bytes as an ONNX model, plans it and folds it. No compiler runs. */
#include "api/model.h"
#include "onnx/simplify/fold.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct Job {
    ow_model *model;
    Weld weld;
} Job;

static void plan(Context *context, void *state) {
    Job *job = state;
    int count = ow_model_input_count(job->model);
    Shaped *inputs = NEW_ARRAY(context, Shaped, count);
    for (int i = 0; i < count; i++) {
        ow_port port = ow_model_input(job->model, i);
        inputs[i] =
            (Shaped){port.name, port.type ? port.type : OW_F32, port.rank < 0 ? 0 : port.rank};
        for (int d = 0; d < port.rank; d++)
            inputs[i].shape[d] = (Dimension){port.shape[d], port.shape[d] < 0 ? "free" : NULL};
    }
    Settings *settings = NEW(context, Settings);
    raise_unless_ok(context, read_settings(settings, context->error));
    Subject subject = {job->model->model->graph, NULL, inputs, count,
                       .generated = &job->model->generated};
    weld_at_usual_sizes(context, subject, &job->weld);
    compile_program(job->weld.staging.program, &settings->target, &settings->target);
}

static void fold(Context *context, void *state) {
    fold_model(context, ((Job *)state)->model->model, OW_DEFAULT_GROWTH_LIMIT);
}

static void stop(const ow_error *error) {
    fprintf(stderr, "%s\n", error->message);
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    Job job = {NULL};
    ow_error error;
    if (ow_model_from_bytes(bytes, length, &job.model, &error) != OW_OK) return 0;
    Arena arena = {0};
    if (context_run(&arena, &error, plan, &job) == OW_ERR_INTERNAL) stop(&error);
    release_weld(&job.weld);
    if (context_run(&arena, &error, fold, &job) == OW_ERR_INTERNAL) stop(&error);
    arena_free(&arena);
    ow_model_free(job.model);
    return 0;
}
