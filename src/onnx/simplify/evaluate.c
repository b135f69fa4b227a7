#include "onnx/simplify/evaluate.h"

#include "onnx/format/onnx.h"
#include "onnx/infer/apply.h"
#include "onnx/lower/network.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_CALLS = 100000 }; /* of regions in one fold, which are the iterations of loops */

void release_results(Results *results) {
    for (int i = 0; i < results->slot_count; i++) shared_release(results->slots[i]);
    free(results->slots);
    results->slots = NULL;
    results->slot_count = 0;
}

ow_status read_value(Results *results, const GraphValue *value, SharedTensor **stored) {
    *stored = value && value->id < results->slot_count ? results->slots[value->id] : NULL;
    if (*stored || !value || !value->weight) return OW_OK;
    return open_weight(value->weight, stored, results->error);
}

static ow_status add_slots(Results *results, int id) {
    int count = id < INT32_MAX / 4 ? 2 * id + 64 : id + 1;
    SharedTensor **larger = realloc(results->slots, sizeof *larger * (size_t)count);
    if (!larger) return fail_to_allocate(results->error, sizeof *larger * (size_t)count);
    memset(larger + results->slot_count, 0, sizeof *larger * (size_t)(count - results->slot_count));
    results->slots = larger;
    results->slot_count = count;
    return OW_OK;
}

ow_status write_value(Results *results, const GraphValue *value, SharedTensor *stored) {
    if (!value || (!stored && value->id >= results->slot_count)) return OW_OK;
    if (value->id >= results->slot_count) TRY(add_slots(results, value->id));
    SharedTensor *before = results->slots[value->id];
    results->slots[value->id] = shared_retain(stored);
    shared_release(before);
    return OW_OK;
}

typedef struct Job {
    Results *results;
    const GraphNode *node;
    Network network;
    SharedTensor **outputs;
    ow_tensor *tensors; /* by output */
} Job;

static void apply_rule_of(Context *context, Job *job) {
    const GraphNode *node = job->node;
    SharedTensor **inputs = NEW_ARRAY(context, SharedTensor *, node->inputs.count);
    for (int i = 0; i < node->inputs.count; i++)
        raise_unless_ok(context, read_value(job->results, node_input(node, i), &inputs[i]));
    raise_unless_ok(
        context, evaluate_rule(&job->results->machine, node, inputs, job->outputs, context->error));
}

static SharedTensor *find_result(void *state, const GraphValue *value) {
    const Results *results = state;
    return value->id < results->slot_count ? results->slots[value->id] : NULL;
}

/* A node that holds a graph runs as a model of its own. */
static void run_as_model(Context *context, Job *job) {
    Machine *machine = &job->results->machine;
    Network *network = &job->network;
    Graph graph = {0};
    PUSH(context, graph.nodes, (GraphNode *)job->node);
    EACH(value, job->node->outputs)
        if (*value) PUSH(context, graph.outputs, (Port){*value});
    network->flat = flatten_graph(context, &graph, find_result, job->results);
    network->generated = machine->generated;
    network->output_types = NEW_ARRAY(context, ow_type, graph.outputs.count);
    network->flat.seed = NULL;
    RegionRun run = {.evaluates = true,
                     .limits = {&machine->budget, machine->most_bytes, MOST_CALLS},
                     .error = context->error};
    raise_unless_ok(context, run_region(&run, first_region(context, network, NULL, 0, NULL), NULL,
                                        NULL, job->tensors));
    for (int i = 0, next = 0; i < job->node->outputs.count; i++) {
        if (!node_output(job->node, i)) continue;
        ow_tensor *tensor = &job->tensors[next];
        raise_unless_ok(context, shared_view(NULL, tensor, &job->outputs[i], context->error));
        job->outputs[i]->tensor.owner = tensor->owner;
        job->outputs[i]->type = network->output_types[next++];
        tensor->owner = NULL;
    }
}

static void compute_outputs(Context *context, void *state) {
    Job *job = state;
    const GraphNode *node = job->node;
    job->tensors = NEW_ARRAY(context, ow_tensor, node->outputs.count);
    job->outputs = NEW_ARRAY(context, SharedTensor *, node->outputs.count);
    raise_unless_ok(context, check_form(node, context->error));
    bool has_graph = node->function || is_control(node) || is_expanded(node);
    (has_graph ? run_as_model : apply_rule_of)(context, job);
    for (int i = 0; i < node->outputs.count; i++)
        raise_unless_ok(context, write_value(job->results, node_output(node, i), job->outputs[i]));
}

static void drop_prefix(char *message, const GraphNode *node) {
    NodeText name = describe_node(node);
    size_t length = strlen(name.text);
    if (strncmp(message, name.text, length) == 0 && strncmp(message + length, ": ", 2) == 0)
        memmove(message, message + length + 2, strlen(message + length + 2) + 1);
}

ow_status evaluate_node(Results *results, const GraphNode *node) {
    Job job = {results, node};
    Arena arena = {0};
    ow_status status = context_run(&arena, results->error, compute_outputs, &job);
    for (int i = 0; job.outputs && i < node->outputs.count; i++) {
        shared_release(job.outputs[i]);
        ow_tensor_release(&job.tensors[i]);
    }
    release_network(&job.network);
    arena_free(&arena);
    if (status != OW_OK) drop_prefix(results->error->message, node);
    return status;
}
