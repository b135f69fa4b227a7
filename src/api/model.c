/* Loading and running a model. */
#include "api/model.h"

#include "onnx/format/onnx.h"
#include "onnx/infer/assign.h"
#include "onnx/infer/support.h"
#include "runtime/threads.h"

#include <stdlib.h>

static void flatten(Context *context, void *state) {
    Network *network = state;
    network->flat = flatten_graph(context, network->model->graph, NULL, NULL);
}

/* Takes `read` over. */
static ow_status prepare(Model *read, NodeOperators operators, ow_model **model, ow_error *error) {
    ow_model *made = calloc(1, sizeof *made);
    if (!made) {
        free_model(read);
        return fail_to_allocate(error, sizeof *made);
    }
    made->network.model = made->model = read;
    made->network.generated = &made->generated;
    ow_status status = assign_operators(read, operators, error);
    if (status == OW_OK) status = context_run(&read->arena, error, convert_ports, read);
    if (status == OW_OK) status = encode_strings(read, &made->strings, error);
    if (status == OW_OK) status = check_support(read, error);
    if (status == OW_OK) status = context_run(&made->network.arena, error, flatten, &made->network);
    if (status == OW_OK) status = check_parameters(made->network.flat.graph, error);
    if (status == OW_OK)
        *model = made;
    else
        ow_model_free(made);
    return status;
}

ow_status ow_model_load(const char *path, ow_model **model, ow_error *error) {
    return ow_model_load_with(path, NULL, 0, model, error);
}

ow_status ow_model_load_with(const char *path, const ow_node_operator *operators,
                             int operator_count, ow_model **model, ow_error *error) {
    if (model) *model = NULL;
    if (!path || !model)
        return fail(error, OW_ERR_ARGUMENT, "ow_model_load: path or model is NULL");
    Model *read;
    TRY(read_model(path, &read, error));
    return prepare(read, (NodeOperators){operators, operator_count}, model, error);
}

ow_status ow_model_from_bytes(const void *bytes, size_t length, ow_model **model, ow_error *error) {
    return ow_model_from_bytes_with(bytes, length, NULL, 0, model, error);
}

ow_status ow_model_from_bytes_with(const void *bytes, size_t length,
                                   const ow_node_operator *operators, int operator_count,
                                   ow_model **model, ow_error *error) {
    if (model) *model = NULL;
    if (!bytes || !model)
        return fail(error, OW_ERR_ARGUMENT, "ow_model_from_bytes: bytes or model is NULL");
    Model *read;
    TRY(read_model_bytes((Bytes){bytes, length}, &read, error));
    return prepare(read, (NodeOperators){operators, operator_count}, model, error);
}

void ow_model_free(ow_model *model) {
    if (!model) return;
    free_entrances(model);
    free_carries(model);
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

static ow_port describe_port(const ow_model *model, Port port) {
    const Declared *declared = port.declared;
    ow_port described = {port.value->name, declared->type,
                         declared->has_shape ? declared->shape.count : -1};
    if (type_is_narrow(type_from_onnx(declared->onnx_type)))
        described.narrow_type = onnx_type_name(declared->onnx_type);
    Labelled labelled = model->strings.values[port.value->id];
    described.keys = labelled.keys.items;
    described.key_count = labelled.keys.count;
    described.has_strings = labelled.has_strings;
    described.is_sequence = declared->is_sequence;
    described.is_optional = declared->is_optional;
    for (int d = 0; d < described.rank; d++) {
        described.shape[d] = declared->shape.items[d].extent;
        described.size_names[d] = declared->shape.items[d].name;
    }
    return described;
}

ow_port ow_model_input(const ow_model *model, int position) {
    if (position < 0 || position >= ow_model_input_count(model)) return (ow_port){NULL};
    Port port = model->model->graph->inputs.items[position];
    ow_port described = describe_port(model, port);
    described.has_default = port.value->weight || described.is_optional;
    return described;
}

ow_port ow_model_output(const ow_model *model, int position) {
    if (position < 0 || position >= ow_model_output_count(model)) return (ow_port){NULL};
    return describe_port(model, model->model->graph->outputs.items[position]);
}

const char *ow_model_string(const ow_model *model, int code) {
    if (!model || code < 0 || code >= model->strings.texts.count) return NULL;
    return model->strings.texts.items[code];
}

ow_file ow_model_file(const ow_model *model, int position) {
    if (!model || position < 0 || position >= model->model->mappings.count) return (ow_file){NULL};
    const Mapping *file = &model->model->mappings.items[position];
    return (ow_file){file->location ? file->location : "", file->bytes.start, file->bytes.length};
}

ow_metadata ow_model_metadata(const ow_model *model, int position) {
    if (!model || position < 0 || position >= model->model->metadata.count)
        return (ow_metadata){NULL};
    return model->model->metadata.items[position];
}

ow_status ow_model_set_threads(ow_model *model, int count, ow_error *error) {
    if (!model) return fail(error, OW_ERR_ARGUMENT, "ow_model_set_threads: model is NULL");
    TRY(check_thread_count(count, error));
    model->threads = count;
    return OW_OK;
}

void ow_model_set_seed(ow_model *model, uint64_t seed) {
    if (!model) return;
    model->next_seed = seed;
    model->has_seed = true;
}

/* A run that finds a state's caches too small has changed nothing, and starts again. */
static ow_status compute_outputs(Feeds *feeds, Profile *profile, ow_error *error) {
    for (;;) {
        TRY(accept_feeds(feeds, true, error));
        RegionRun run = {feeds->location,           .profile = profile, .error = error,
                         .look_ahead = check_sizes, .state = feeds,     .targets = feeds->targets,
                         .lengths = feeds->lengths};
        ow_status status =
            run_region(&run, feeds->region, feeds->symbols, feeds->operands, feeds->results);
        if (!run.needed_capacity) {
            if (status != OW_OK) blame_sizes(feeds, run.culprit, error);
            return status;
        }
        feeds->capacity = run.needed_capacity;
    }
}

ow_status run_model(Feeds feeds, Profile *profile, ow_tensor *outputs, ow_error *error) {
    ow_error unwanted;
    if (!error) error = &unwanted;
    int threads = exchange_thread_count(feeds.model->threads);
    ow_status status = compute_outputs(&feeds, profile, error);
    if (status == OW_OK && feeds.state && !has_started(feeds.state))
        status = prepare_step(&feeds, error);
    if (status == OW_OK) status = deliver_outputs(&feeds, outputs, error);
    if (status == OW_OK && feeds.state) keep_carried(&feeds);
    exchange_thread_count(threads);
    release_feeds(&feeds);
    return status;
}

ow_status ow_model_run(ow_model *model, const ow_argument *feeds, int feed_count,
                       ow_tensor *outputs, ow_error *error) {
    if (!model || !outputs || !is_list(feeds, feed_count))
        return fail(error, OW_ERR_ARGUMENT, "ow_model_run: model, feeds or outputs is NULL");
    return run_model((Feeds){model, feeds, feed_count}, NULL, outputs, error);
}

ow_status ow_model_run_for(ow_model *model, const ow_argument *feeds, int feed_count,
                           const ow_argument *wanted, int wanted_count, ow_tensor *outputs,
                           ow_error *error) {
    if (!model || !is_list(feeds, feed_count) || !is_list(wanted, wanted_count) ||
        !is_list(outputs, wanted_count))
        return fail(error, OW_ERR_ARGUMENT,
                    "ow_model_run_for: model, feeds, wanted or outputs is NULL");
    return run_model(
        (Feeds){model, feeds, feed_count, wanted ? wanted : &(ow_argument){0}, wanted_count}, NULL,
        outputs, error);
}

ow_status ow_model_profile(ow_model *model, const ow_argument *feeds, int feed_count,
                           ow_tensor *outputs, ow_profile_row **rows, int *row_count,
                           ow_error *error) {
    if (rows) *rows = NULL;
    if (row_count) *row_count = 0;
    if (!model || !outputs || !is_list(feeds, feed_count) || !rows || !row_count)
        return fail(error, OW_ERR_ARGUMENT,
                    "ow_model_profile: model, feeds, outputs, rows or row_count is NULL");
    Profile profile = {0};
    ow_status status = run_model((Feeds){model, feeds, feed_count}, &profile, outputs, error);
    return end_profile(&profile, status, rows, row_count);
}
