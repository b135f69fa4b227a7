/* Loading and running a model. */
#include "api/model.h"

#include "onnx/format/onnx.h"
#include "runtime/profile.h"
#include "runtime/settings.h"

#include <stdlib.h>

/* Takes `read` over. */
static ow_status prepare(Model *read, ow_model **model, ow_error *error) {
    ow_status status = check_support(read, error);
    if (status == OW_OK && !(*model = calloc(1, sizeof **model)))
        status = fail_to_allocate(error, sizeof **model);
    if (*model)
        (*model)->model = read;
    else
        free_model(read);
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
    free_plans(model->plans.first);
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

static ow_status take_outputs(Runner *runner, Residence place, SharedTensor **results, int count,
                              ow_tensor *outputs) {
    for (int i = 0; i < count; i++) {
        ow_status status = take_tensor(runner, place, &results[i], &outputs[i]);
        if (status == OW_OK) continue;
        while (i > 0) ow_tensor_release(&outputs[--i]);
        return status;
    }
    return OW_OK;
}

/* That of the first feed on a device, or else the host. */
static Residence place_of_feeds(const ow_argument *feeds, int count) {
    for (int i = 0; i < count; i++) {
        const ow_tensor *tensor = feeds[i].kind <= OW_ARGUMENT_LITERAL ? feeds[i].as.tensor : NULL;
        if (tensor && tensor->device != OW_CPU)
            return (Residence){tensor->device, tensor->device_index};
    }
    return (Residence){OW_CPU};
}

static ow_status set_up_machine(Machine *machine, ow_model *model, Residence home,
                                ow_error *error) {
    Device *chosen = NULL;
    if (home.device == OW_CPU && !machine->evaluates) TRY(device_for_host_tensors(&chosen, error));
    machine->place = chosen ? (Residence){chosen->kind, chosen->index} : home;
    machine->generated = &model->generated;
    return refuse_in_capture_on(machine->place.device, machine->place.index, "run a model", error);
}

static ow_status run_by_nodes(Runner *runner, const Graph *graph, Residence home,
                              ow_tensor *outputs) {
    int count = graph->outputs.count;
    SharedTensor **results = calloc((size_t)count + 1, sizeof(SharedTensor *));
    if (!results) return fail_to_allocate(runner->error, sizeof(SharedTensor *) * (size_t)count);
    runner->failed = NULL;
    ow_status status = run_graph(runner, graph, NULL, results);
    if (status == OW_OK && outputs) status = take_outputs(runner, home, results, count, outputs);
    for (int i = 0; i < count; i++) shared_release(results[i]);
    free((void *)results);
    return status;
}

static ow_status run_by_plan(Runner *runner, const Graph *graph, Planned *planned, Frame *frame,
                             ow_tensor *outputs) {
    ow_status status = place_feeds(runner, graph, frame);
    if (status == OW_OK && runner->profile)
        status = begin_profile(runner->profile, frame, runner->error);
    if (status == OW_OK) status = run_planned(planned, frame, outputs, runner->error);
    if (runner->profile) status = end_profile(runner->profile, frame, status);
    close_frame(frame);
    release_planned(planned);
    return status;
}

static ow_status run_fed(ow_model *model, Runner *runner, const ow_argument *feeds, int feed_count,
                         ow_tensor *outputs) {
    const Graph *graph = model->model->graph;
    Frame frame;
    Planned *planned = NULL;
    if (outputs) TRY(open_plan(model, runner, &frame, &planned));
    if (planned) return run_by_plan(runner, graph, planned, &frame, outputs);
    if (name_size_to_blame(runner, graph, feeds, feed_count)) return runner->error->status;
    ow_status status = run_by_nodes(runner, graph, place_of_feeds(feeds, feed_count), outputs);
    if (status == OW_OK || name_size_to_blame(runner, graph, feeds, feed_count)) return status;
    if (status == OW_ERR_SHAPE && runner->disagreement[0]) {
        ow_error cause = *runner->error;
        set_error(runner->error, status, "%s: %s", runner->disagreement, cause.message);
    }
    return status;
}

ow_status run_model(ow_model *model, Runner *runner, const ow_argument *feeds, int feed_count,
                    ow_tensor *outputs) {
    TRY(set_up_machine(runner->machine, model, place_of_feeds(feeds, feed_count), runner->error));
    ow_status status = write_feeds(runner, model->model->graph, feeds, feed_count);
    if (status == OW_OK) status = run_fed(model, runner, feeds, feed_count, outputs);
    end_run(runner);
    return status;
}

ow_status ow_model_run(ow_model *model, const ow_argument *feeds, int feed_count,
                       ow_tensor *outputs, ow_error *error) {
    if (!model || !outputs || feed_count < 0 || (feed_count && !feeds))
        return fail(error, OW_ERR_ARGUMENT, "ow_model_run: model, feeds or outputs is NULL");
    ow_error unwanted;
    Runner runner = {&(Machine){0}, error ? error : &unwanted};
    return run_model(model, &runner, feeds, feed_count, outputs);
}
