/* Running the nodes that hold a graph. */
#include "base/layout.h"
#include "base/scalar.h"
#include "onnx/infer/run.h"

#include <stdlib.h>

/* References, some of which may be NULL. */
typedef struct Held {
    SharedTensor **items;
    int64_t count, capacity;
} Held;

static ow_status extend(Runner *runner, Held *held, int64_t count) {
    if (!held->items || held->count + count > held->capacity) {
        int64_t capacity = 2 * (held->count + count) + 1;
        SharedTensor **larger = realloc(held->items, sizeof *larger * (size_t)capacity);
        if (!larger) return fail_to_allocate(runner->error, sizeof *larger * (size_t)capacity);
        *held = (Held){larger, held->count, capacity};
    }
    while (count-- > 0) held->items[held->count++] = NULL;
    return OW_OK;
}

static void release_all(Held *held) {
    for (int64_t i = 0; i < held->count; i++) shared_release(held->items[i]);
    free(held->items);
}

/* Leaves `number` as it is if there is no stored tensor. */
static ow_status read_number(Runner *runner, SharedTensor *stored, const char *what,
                             int64_t *number) {
    if (!stored) return OW_OK;
    if (span_of(&stored->tensor).count != 1 || type_is_float(stored->tensor.type))
        return fail(runner->error, OW_ERR_SHAPE, "%s must be one bool or integer, but is %s", what,
                    describe_tensor(&stored->tensor).text);
    TRY(shared_download(stored, runner->error));
    *number = (int64_t)scalar_load(stored->tensor.type, stored->tensor.data);
    return OW_OK;
}

static ow_status read_input(Runner *runner, const GraphNode *node, int position, const char *what,
                            int64_t *number) {
    SharedTensor *stored;
    TRY(read_value(runner, node_input(node, position), &stored));
    return read_number(runner, stored, what, number);
}

static ow_status run_in_place_of(Runner *runner, const GraphNode *node, const Graph *graph,
                                 const GraphNode *call, Held *results) {
    TRY(extend(runner, results, graph->outputs.count));
    TRY(run_graph(runner, graph, call, results->items));
    for (int i = 0; i < node->outputs.count; i++)
        TRY(write_value(runner, node->outputs.items[i], results->items[i]));
    return OW_OK;
}

static ow_status run_if(Runner *runner, const GraphNode *node, const GraphNode *call,
                        Held *results) {
    int64_t holds = 0;
    if (!node_input(node, 0)) return fail(runner->error, OW_ERR_MODEL, "the condition is missing");
    TRY(read_input(runner, node, 0, "the condition", &holds));
    return run_in_place_of(runner, node, subgraph_of(node, holds ? "then_branch" : "else_branch"),
                           call, results);
}

static ow_status run_function(Runner *runner, const GraphNode *node, Held *results) {
    const Graph *body = node->function->body;
    for (int i = 0; i < body->inputs.count; i++) {
        SharedTensor *stored;
        TRY(read_value(runner, node_input(node, i), &stored));
        TRY(write_value(runner, body->inputs.items[i].value, stored));
    }
    return run_in_place_of(runner, node, body, node, results);
}

typedef struct Loop {
    Runner *runner;
    const GraphNode *node, *call;
    const Graph *body;
    int carried_count, scan_count;
    Held *results; /* the body's: the condition, what is carried, what is scanned */
    Held *scanned; /* turn by turn */
} Loop;

static ow_status write_counter(Runner *runner, Port port, ow_type type, int64_t value) {
    int rank = port.declared && port.declared->shape.count == 1;
    SharedTensor *stored;
    TRY(shared_create(type, rank, (int64_t[]){1}, &stored, runner->error));
    scalar_store(type, stored->tensor.data, (Bits)value);
    ow_status status = write_value(runner, port.value, stored);
    shared_release(stored);
    return status;
}

static ow_status take_turn(const Loop *loop, int64_t turn) {
    Runner *runner = loop->runner;
    const Port *inputs = loop->body->inputs.items;
    SharedTensor **results = loop->results->items;
    TRY(count_step(runner));
    TRY(write_counter(runner, inputs[0], OW_I64, turn));
    TRY(write_counter(runner, inputs[1], OW_BOOL, true));
    for (int i = 0; i < loop->carried_count; i++)
        TRY(write_value(runner, inputs[2 + i].value, results[1 + i]));
    for (int i = 0; i < loop->results->count; i++) shared_release(results[i]);
    TRY(run_graph(runner, loop->body, loop->call, results));
    TRY(extend(runner, loop->scanned, loop->scan_count));
    for (int i = 0; i < loop->scan_count; i++)
        loop->scanned->items[turn * loop->scan_count + i] =
            shared_retain(results[1 + loop->carried_count + i]);
    return OW_OK;
}

/* What one turn would have given, as far as the file says; a free extent counts as 0. */
static ow_status describe_absent(const Loop *loop, int scan, ow_tensor *turn) {
    Port port = loop->body->outputs.items[1 + loop->carried_count + scan];
    if (!port.declared || !port.declared->type)
        return fail(loop->runner->error, OW_ERR_MODEL,
                    "it takes no turn, and the type of the body's output '%s' is not declared",
                    port.value->name);
    *turn = (ow_tensor){.type = port.declared->type};
    EACH(dimension, port.declared->shape)
        turn->shape[turn->rank++] = dimension->extent < 0 ? 0 : dimension->extent;
    return OW_OK;
}

static ow_status copy_turns(const Loop *loop, int scan, int64_t turns, const SharedTensor *whole) {
    const ow_tensor *stack = &whole->tensor;
    ow_tensor part = ow_tensor_view(NULL, stack->type, stack->rank - 1, stack->shape + 1);
    for (int64_t turn = 0; turn < turns; turn++) {
        SharedTensor *stored = loop->scanned->items[turn * loop->scan_count + scan];
        TRY(shared_download(stored, loop->runner->error));
        const ow_tensor *source = &stored->tensor;
        bool is_alike = stored->type == whole->type && source->rank == part.rank;
        for (int d = 0; is_alike && d < part.rank; d++)
            is_alike = source->shape[d] == part.shape[d];
        if (!is_alike)
            return fail(loop->runner->error, OW_ERR_SHAPE, "a scanned output changes from %s to %s",
                        describe_tensor(&part).text, describe_tensor(source).text);
        part.data = pointer_at(stack->data, turn * stack->strides[0]);
        copy_elements(&part, source);
    }
    return OW_OK;
}

static ow_status stack_turns(const Loop *loop, int scan, int64_t turns) {
    Runner *runner = loop->runner;
    ow_tensor first;
    if (turns)
        first = loop->scanned->items[scan]->tensor;
    else
        TRY(describe_absent(loop, scan, &first));
    int64_t shape[OW_MAX_RANK + 1] = {turns};
    for (int d = 0; d < first.rank; d++) shape[d + 1] = first.shape[d];
    ow_type type = turns ? loop->scanned->items[scan]->type : first.type;
    SharedTensor *stack;
    TRY(shared_create(wide_type(type), first.rank + 1, shape, &stack, runner->error));
    stack->type = type;
    ow_status status = copy_turns(loop, scan, turns, stack);
    if (status == OW_OK)
        status = write_value(runner, node_output(loop->node, loop->carried_count + scan), stack);
    shared_release(stack);
    return status;
}

static ow_status start_loop(Loop *loop) {
    loop->body = subgraph_of(loop->node, "body");
    loop->carried_count = loop->node->inputs.count - 2;
    loop->scan_count = loop->node->outputs.count - loop->carried_count;
    if (loop->scan_count < 0) loop->scan_count = 0;
    TRY(extend(loop->runner, loop->results, loop->body->outputs.count));
    for (int i = 0; i < loop->carried_count; i++) {
        SharedTensor **carried = &loop->results->items[1 + i];
        TRY(read_value(loop->runner, node_input(loop->node, 2 + i), carried));
        if (!shared_retain(*carried))
            return fail(loop->runner->error, OW_ERR_MODEL, "input %d is missing", 2 + i);
    }
    return OW_OK;
}

static ow_status run_loop(Loop loop) {
    Runner *runner = loop.runner;
    int64_t most_turns = INT64_MAX, goes_on = true, turn = 0;
    TRY(read_input(runner, loop.node, 0, "the trip count", &most_turns));
    TRY(read_input(runner, loop.node, 1, "the condition", &goes_on));
    TRY(start_loop(&loop));
    /* The body's condition ends even a loop that has none of its own, as in ONNX Runtime. */
    for (; turn < most_turns && goes_on; turn++) {
        TRY(take_turn(&loop, turn));
        TRY(read_number(runner, loop.results->items[0], "the body's condition", &goes_on));
    }
    for (int i = 0; i < loop.carried_count; i++)
        TRY(write_value(runner, node_output(loop.node, i), loop.results->items[1 + i]));
    for (int i = 0; i < loop.scan_count; i++) TRY(stack_turns(&loop, i, turn));
    return OW_OK;
}

ow_status run_control(Runner *runner, const GraphNode *node, const GraphNode *call) {
    Held results = {0}, scanned = {0};
    ow_status status;
    if (node->function)
        status = run_function(runner, node, &results);
    else if (node_is(node, "If"))
        status = run_if(runner, node, call, &results);
    else
        status = run_loop((Loop){runner, node, call, .results = &results, .scanned = &scanned});
    release_all(&results);
    release_all(&scanned);
    return status;
}
