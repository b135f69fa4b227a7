/* Loading and running a model. */
#include "api/model.h"

#include "base/layout.h"
#include "onnx/format/onnx.h"
#include "onnx/infer/support.h"
#include "runtime/transfer.h"

#include <stdlib.h>

static void flatten(Context *context, void *state) {
    Network *network = state;
    network->flat = flatten_graph(context, network->model->graph, NULL, NULL);
}

/* Takes `read` over. */
static ow_status prepare(Model *read, ow_model **model, ow_error *error) {
    ow_model *made = calloc(1, sizeof *made);
    if (!made) {
        free_model(read);
        return fail_to_allocate(error, sizeof *made);
    }
    made->network.model = made->model = read;
    made->network.generated = &made->generated;
    ow_status status = check_support(read, error);
    if (status == OW_OK) status = context_run(&made->network.arena, error, flatten, &made->network);
    if (status == OW_OK)
        *model = made;
    else
        ow_model_free(made);
    return status;
}

ow_status ow_model_load(const char *path, ow_model **model, ow_error *error) {
    if (model) *model = NULL;
    if (!path || !model)
        return fail(error, OW_ERR_ARGUMENT, "ow_model_load: path or model is NULL");
    Model *read;
    TRY(read_model(path, &read, error));
    return prepare(read, model, error);
}

ow_status ow_model_from_bytes(const void *bytes, size_t length, ow_model **model, ow_error *error) {
    if (model) *model = NULL;
    if (!bytes || !model)
        return fail(error, OW_ERR_ARGUMENT, "ow_model_from_bytes: bytes or model is NULL");
    Model *read;
    TRY(read_model_bytes((Bytes){bytes, length}, &read, error));
    return prepare(read, model, error);
}

void ow_model_free(ow_model *model) {
    if (!model) return;
    free_entrances(model);
    release_network(&model->network);
    free_generated(&model->generated);
    free_model(model->model);
    free(model);
}

int ow_model_input_count(const ow_model *model) {
    return model ? model->model->graph->inputs.count : 0;
}

int ow_model_output_count(const ow_model *model) {
    return model ? model->model->graph->outputs.count : 0;
}

static ow_port describe_port(Port port) {
    const Declared *declared = port.declared;
    ow_port described = {port.value->name, declared->type,
                         declared->has_shape ? declared->shape.count : -1};
    for (int d = 0; d < described.rank; d++) {
        described.shape[d] = declared->shape.items[d].extent;
        described.size_names[d] = declared->shape.items[d].name;
    }
    return described;
}

ow_port ow_model_input(const ow_model *model, int position) {
    if (position < 0 || position >= ow_model_input_count(model)) return (ow_port){NULL};
    Port port = model->model->graph->inputs.items[position];
    ow_port described = describe_port(port);
    described.has_default = port.value->weight != NULL;
    return described;
}

ow_port ow_model_output(const ow_model *model, int position) {
    if (position < 0 || position >= ow_model_output_count(model)) return (ow_port){NULL};
    return describe_port(model->model->graph->outputs.items[position]);
}

ow_file ow_model_file(const ow_model *model, int position) {
    if (!model || position < 0 || position >= model->model->mappings.count) return (ow_file){NULL};
    const Mapping *file = &model->model->mappings.items[position];
    return (ow_file){file->location ? file->location : "", file->bytes.start, file->bytes.length};
}

void ow_model_set_seed(ow_model *model, uint64_t seed) {
    if (!model) return;
    model->next_seed = seed;
    model->has_seed = true;
}

static ow_status bring_outputs_to_host(const Feeds *feeds, ow_tensor *outputs, ow_error *error) {
    int count = ow_model_output_count(feeds->model);
    ow_status status = OW_OK;
    for (int i = 0; status == OW_OK && i < count; i++)
        status = bring_to_host(feeds->location, &outputs[i], error);
    for (int i = 0; status != OW_OK && i < count; i++) ow_tensor_release(&outputs[i]);
    return status;
}

static ow_status run_fed(const Feeds *feeds, Profile *profile, ow_tensor *outputs,
                         ow_error *error) {
    RegionRun run = {feeds->location, .profile = profile, .error = error, .look_ahead = check_sizes,
                     .state = feeds};
    ow_status status = run_region(&run, feeds->region, feeds->symbols, feeds->operands, outputs);
    if (status != OW_OK) blame_sizes(feeds, run.culprit, error);
    TRY(status);
    return feeds->are_on_host && feeds->location.device
               ? bring_outputs_to_host(feeds, outputs, error)
               : OW_OK;
}

static ow_status run_model(Feeds feeds, Profile *profile, ow_tensor *outputs, ow_error *error) {
    ow_error unwanted;
    if (!error) error = &unwanted;
    ow_status status = accept_feeds(&feeds, true, error);
    if (status == OW_OK) status = run_fed(&feeds, profile, outputs, error);
    release_feeds(&feeds);
    return status;
}

ow_status ow_model_run(ow_model *model, const ow_argument *feeds, int feed_count,
                       ow_tensor *outputs, ow_error *error) {
    if (!model || !outputs || feed_count < 0 || (feed_count && !feeds))
        return fail(error, OW_ERR_ARGUMENT, "ow_model_run: model, feeds or outputs is NULL");
    return run_model((Feeds){model, feeds, feed_count}, NULL, outputs, error);
}

ow_status ow_model_profile(ow_model *model, const ow_argument *feeds, int feed_count,
                           ow_tensor *outputs, ow_profile_row **rows, int *row_count,
                           ow_error *error) {
    if (rows) *rows = NULL;
    if (row_count) *row_count = 0;
    if (!model || !outputs || feed_count < 0 || (feed_count && !feeds) || !rows || !row_count)
        return fail(error, OW_ERR_ARGUMENT,
                    "ow_model_profile: model, feeds, outputs, rows or row_count is NULL");
    Profile profile = {0};
    ow_status status = run_model((Feeds){model, feeds, feed_count}, &profile, outputs, error);
    return end_profile(&profile, status, rows, row_count);
}
