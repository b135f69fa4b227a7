#include "onnx/infer/run.h"

#include "base/layout.h"
#include "base/progress.h"
#include "onnx/format/onnx.h"
#include "onnx/infer/apply.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void end_run(Runner *runner) {
    for (int i = 0; i < runner->slot_count; i++) shared_release(runner->slots[i]);
    free(runner->slots);
    runner->slots = NULL;
    runner->slot_count = 0;
}

ow_status read_value(Runner *runner, const GraphValue *value, SharedTensor **stored) {
    *stored = value && value->id < runner->slot_count ? runner->slots[value->id] : NULL;
    if (*stored || !value || !value->weight) return OW_OK;
    return open_weight(value->weight, stored, runner->error);
}

static ow_status add_slots(Runner *runner, int id) {
    int count = id < INT32_MAX / 4 ? 2 * id + 64 : id + 1;
    SharedTensor **larger = realloc(runner->slots, sizeof *larger * (size_t)count);
    if (!larger) return fail_to_allocate(runner->error, sizeof *larger * (size_t)count);
    memset(larger + runner->slot_count, 0, sizeof *larger * (size_t)(count - runner->slot_count));
    runner->slots = larger;
    runner->slot_count = count;
    return OW_OK;
}

ow_status write_value(Runner *runner, const GraphValue *value, SharedTensor *stored) {
    if (!value || (!stored && value->id >= runner->slot_count)) return OW_OK;
    if (value->id >= runner->slot_count) TRY(add_slots(runner, value->id));
    SharedTensor *before = runner->slots[value->id];
    runner->slots[value->id] = shared_retain(stored);
    shared_release(before);
    return OW_OK;
}

ow_status count_step(Runner *runner) {
    TRY(check_interruption(runner->error));
    if (!runner->most_steps || ++runner->steps <= runner->most_steps) return OW_OK;
    return fail(runner->error, OW_ERR_UNSUPPORTED, "it takes more than %" PRId64 " steps",
                runner->most_steps);
}

typedef struct NodeRun {
    Runner *runner;
    const GraphNode *node, *call;
    Symbols symbols;
    Trace trace;
} NodeRun;

static void run_rule(Context *context, NodeRun *run, const GraphNode *node) {
    Trace *trace = &run->trace;
    enter_trace(trace, context, node);
    EACH(value, node->inputs) {
        SharedTensor *stored;
        raise_unless_ok(context, read_value(run->runner, *value, &stored));
        PUSH(context, trace->inputs, stored ? array_of_stored(trace, stored) : NULL);
    }
    apply_rule(trace);
    for (int i = 0; i < node->outputs.count; i++)
        if (trace->outputs.items[i])
            raise_unless_ok(context, write_value(run->runner, node->outputs.items[i],
                                                 trace->outputs.items[i]->stored));
}

static void run_bound(Context *context, void *state) {
    NodeRun *run = state;
    const GraphNode *node = bind_attributes(context, run->node, run->call);
    raise_unless_ok(context, count_step(run->runner));
    raise_unless_ok(context, check_form(node, context->error));
    if (node->function || node_is(node, "If") || node_is(node, "Loop"))
        raise_unless_ok(context, run_control(run->runner, node, run->call));
    else
        run_rule(context, run, node);
}

/* Each node has an arena of its own, so that a loop takes no more memory as it goes on. */
ow_status run_node(Runner *runner, const GraphNode *node, const GraphNode *call) {
    Machine *machine = runner->machine;
    if (machine->announce && !call) TRY(machine->announce(machine, node, runner->error));
    NodeRun run = {runner, node, call};
    run.trace = (Trace){.symbols = &run.symbols, .machine = machine};
    Arena arena = {0};
    ow_status status = context_run(&arena, runner->error, run_bound, &run);
    release_made(&run.trace);
    arena_free(&arena);
    if (status != OW_OK) runner->failed = node;
    return blame_node(node, status, runner->error);
}

static ow_status run_nodes(Runner *runner, const Graph *graph, const GraphNode *call,
                           SharedTensor **results) {
    EACH(node, graph->nodes) {
        TRY(run_node(runner, *node, call));
        EACH(value, (*node)->last_uses) TRY(write_value(runner, *value, NULL));
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        const GraphValue *value = graph->outputs.items[i].value;
        TRY(read_value(runner, value, &results[i]));
        if (!shared_retain(results[i]))
            return fail(runner->error, OW_ERR_MODEL, "the output '%s' has no value", value->name);
    }
    return OW_OK;
}

ow_status run_graph(Runner *runner, const Graph *graph, const GraphNode *call,
                    SharedTensor **results) {
    for (int i = 0; i < graph->outputs.count; i++) results[i] = NULL;
    ow_status status = run_nodes(runner, graph, call, results);
    EACH(port, graph->inputs) write_value(runner, port->value, NULL);
    EACH(node, graph->nodes)
        EACH(value, (*node)->outputs) write_value(runner, *value, NULL);
    for (int i = 0; status != OW_OK && i < graph->outputs.count; i++) {
        shared_release(results[i]);
        results[i] = NULL;
    }
    return status;
}

static ow_status copy_stored(Runner *runner, SharedTensor *stored, const ow_tensor *target) {
    enum { SMALL_BYTES = 4096 }; /* not worth a kernel */
    const Machine *machine = runner->machine;
    ow_tensor source = stored->tensor;
    if (is_only_on_device(stored) || target->device != OW_CPU) {
        TRY(shared_on_device(stored, machine->place, false, &source, runner->error));
    } else if (machine->evaluates || machine->place.device != OW_CPU ||
               (is_row_major(&source) && !is_wide(stored)) || span_of(target).high <= SMALL_BYTES) {
        copy_elements(target, &source);
        return OW_OK;
    }
    return ow_assign(target, &source, runner->error);
}

ow_status take_tensor(Runner *runner, Residence place, SharedTensor **stored, ow_tensor *tensor) {
    if (place.device != OW_CPU || is_only_on_device(*stored) || !shared_take(*stored, tensor)) {
        const ow_tensor *like = &(*stored)->tensor;
        TRY(ow_tensor_create_on(place.device, place.index, (*stored)->type, like->rank, like->shape,
                                tensor, runner->error));
        ow_status status = copy_stored(runner, *stored, tensor);
        if (status != OW_OK) ow_tensor_release(tensor);
        TRY(status);
        shared_release(*stored);
    }
    *stored = NULL;
    return OW_OK;
}
