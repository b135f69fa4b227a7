#include "onnx/infer/infer.h"

#include "onnx/infer/apply.h"

#include <string.h>

Trace inference_trace(Inference *inference) {
    Trace trace = {.symbols = &inference->symbols};
    enter_trace(&trace, inference->context, NULL);
    return trace;
}

void set_inferred(Inference *inference, const GraphValue *value, Array *array) {
    if (!value) return;
    while (inference->arrays.count <= value->id) PUSH(inference->context, inference->arrays, NULL);
    inference->arrays.items[value->id] = array;
}

typedef struct Attempt {
    Inference *inference;
    const GraphNode *node;
    Weight *weight; /* in place of a node */
    ArrayList inputs;
    Trace trace;
} Attempt;

static void trace_attempt(Context *context, void *state) {
    Attempt *attempt = state;
    Trace *trace = &attempt->trace;
    enter_trace(trace, context, attempt->node);
    trace->inputs = attempt->inputs;
    if (attempt->weight) {
        PUSH(context, trace->outputs, array_of_weight(trace, attempt->weight));
    } else {
        apply_rule(trace);
        if (node_is(attempt->node, "Gather")) require_enough_rows(attempt->inference, trace);
        follow_elements(trace);
    }
}

/* Only a lack of memory ends the inference. Returns the fault, if it was one. */
static const char *make_attempt(Attempt *attempt) {
    Context *context = attempt->inference->context;
    ow_error error;
    attempt->trace = (Trace){.symbols = &attempt->inference->symbols};
    ow_status status = context_run(context->arena, &error, trace_attempt, attempt);
    attempt->inference->symbols.ir.context = context;
    attempt->inference->status = status;
    if (status == OW_ERR_MEMORY) raise_error(context, status, "%s", error.message);
    if (status == OW_OK || attempt->trace.gave_up) return NULL;
    return format_text(context, "%s", error.message);
}

/* It may be a sequence, which only rules are shown. */
static Array *inferred_input(Inference *inference, const GraphValue *value) {
    if (!value) return NULL;
    Array *array = value->id < inference->arrays.count ? inference->arrays.items[value->id] : NULL;
    if (array || !is_constant(value)) return array;
    Attempt attempt = {inference, .weight = value->weight};
    if (make_attempt(&attempt)) return NULL;
    set_inferred(inference, value, attempt.trace.outputs.items[0]);
    return attempt.trace.outputs.items[0];
}

Array *inferred(Inference *inference, const GraphValue *value) {
    Array *array = inferred_input(inference, value);
    return array && !array->sequence ? array : NULL;
}

static Array *array_like(Inference *inference, ow_type type, int rank) {
    Trace trace = inference_trace(inference);
    return rank <= OW_MAX_RANK ? bare_array(&trace, type, unknown_shape(&trace, rank)) : NULL;
}

static Array *array_as_declared(Inference *inference, const Declared *declared) {
    if (!declared || !declared->type || !declared->has_shape) return NULL;
    return array_like(inference, type_from_onnx(declared->onnx_type), declared->shape.count);
}

static const Size *named_size(Inference *inference, const char *name) {
    const void **slot = table_slot(inference->context, &inference->named_sizes, name, strlen(name));
    if (!*slot) *slot = size_symbol(&inference->symbols.ir, name, 0, 1, true);
    return *slot;
}

void infer_inputs(Inference *inference, const Graph *main_graph) {
    EACH(port, main_graph->inputs) {
        Array *array = array_as_declared(inference, port->declared);
        int64_t bytes = sizeof(int64_t);
        for (int d = 0; array && d < rank_of(array); d++) {
            Dimension dimension = port->declared->shape.items[d];
            if (dimension.name && !inference->doubts_names)
                array->shape.items[d] = named_size(inference, dimension.name);
            if (dimension.extent >= 0)
                array->shape.items[d] = size_constant(&inference->symbols.ir, dimension.extent);
            if (dimension.extent > 0 && __builtin_mul_overflow(bytes, dimension.extent, &bytes))
                array = NULL;
        }
        set_inferred(inference, port->value, array);
    }
}

static const char *infer_within(Inference *inference, const GraphNode *node, const GraphNode *call);

static void infer_graph(Inference *inference, Graph *graph, const GraphNode *call) {
    if (inference->visit && !call)
        inference->visit(inference, graph);
    else
        EACH(node, graph->nodes) infer_within(inference, *node, call);
}

static Array *graph_output(Inference *inference, const Graph *graph, int position) {
    return inferred(inference, graph->outputs.items[position].value);
}

/* An input that is left out cannot be told from one that is unknown, so its readers stay unknown.
 */
static void infer_function(Inference *inference, const GraphNode *node, ArrayList outputs) {
    Graph *body = node->function->body;
    for (int i = 0; i < body->inputs.count; i++)
        set_inferred(inference, body->inputs.items[i].value,
                     inferred(inference, node_input(node, i)));
    infer_graph(inference, body, node);
    for (int i = 0; i < outputs.count; i++) outputs.items[i] = graph_output(inference, body, i);
}

/* What one branch learns of a size holds only there, so only what both say is kept. */
static Array *either_of(Inference *inference, const Array *left, const Array *right) {
    if (!left || !right || left->type != right->type || rank_of(left) != rank_of(right))
        return NULL;
    Array *array = array_like(inference, left->type, rank_of(left));
    for (int d = 0; d < rank_of(left); d++)
        if (left->shape.items[d] == right->shape.items[d])
            array->shape.items[d] = left->shape.items[d];
    return array;
}

const Graph *decided_branch(Inference *inference, const GraphNode *node) {
    if (!node_is(node, "If") || check_form(node, &(ow_error){0}) != OW_OK) return NULL;
    const Array *condition = inferred(inference, node_input(node, 0));
    if (!condition || !condition->elements || count_of(condition) != 1 ||
        !size_is_constant(condition->elements[0]))
        return NULL;
    return subgraph_of(node, condition->elements[0]->hint ? "then_branch" : "else_branch");
}

static void infer_if(Inference *inference, const GraphNode *node, const GraphNode *call,
                     ArrayList outputs) {
    Graph *first = subgraph_of(node, "then_branch"), *second = subgraph_of(node, "else_branch");
    infer_graph(inference, first, call);
    infer_graph(inference, second, call);
    for (int i = 0; i < outputs.count; i++)
        outputs.items[i] = either_of(inference, graph_output(inference, first, i),
                                     graph_output(inference, second, i));
}

/* What is carried may change its extents from one iteration to the next, and if none is declared,
 * its rank. */
static void infer_loop(Inference *inference, const GraphNode *node, const GraphNode *call,
                       ArrayList outputs) {
    Graph *body = subgraph_of(node, "body");
    int carried = node->inputs.count - 2;
    for (int i = 0; i < body->inputs.count; i++) {
        Array *array = array_as_declared(inference, body->inputs.items[i].declared);
        const Array *first = i < 2 ? array : inferred(inference, node_input(node, i));
        bool agrees = array && first && rank_of(array) == rank_of(first);
        set_inferred(inference, body->inputs.items[i].value, agrees ? array : NULL);
    }
    infer_graph(inference, body, call);
    for (int i = 0; i < outputs.count; i++) {
        const Array *last = graph_output(inference, body, 1 + i);
        if (i < carried)
            last = either_of(inference, last, inferred(inference, node_input(node, 2 + i)));
        if (last)
            outputs.items[i] = array_like(inference, last->type, rank_of(last) + (i >= carried));
    }
}

/* As for a loop, only types and ranks are inferred. */
static void infer_scan(Inference *inference, const GraphNode *node, const GraphNode *call,
                       ArrayList outputs) {
    Graph *body = subgraph_of(node, "body");
    if (is_batched_scan(node)) return;
    int carried = node->inputs.count - scanned_input_count(node);
    for (int i = 0; i < body->inputs.count; i++) {
        const Array *whole = inferred(inference, node_input(node, i));
        const Declared *declared = body->inputs.items[i].declared;
        int rank = whole ? rank_of(whole) - (i >= carried) : -1;
        if (i < carried && !(declared && declared->has_shape && declared->shape.count == rank))
            rank = -1;
        set_inferred(inference, body->inputs.items[i].value,
                     rank < 0 ? NULL : array_like(inference, whole->type, rank));
    }
    infer_graph(inference, body, call);
    for (int i = 0; i < outputs.count; i++) {
        const Array *last = graph_output(inference, body, i);
        if (i < carried)
            last = either_of(inference, last, inferred(inference, node_input(node, i)));
        if (last)
            outputs.items[i] = array_like(inference, last->type, rank_of(last) + (i >= carried));
    }
}

static const char *infer_by_rule(Inference *inference, const GraphNode *node, ArrayList outputs) {
    Attempt attempt = {inference, node};
    EACH(value, node->inputs) {
        Array *array = inferred_input(inference, *value);
        if (*value && !array) return NULL;
        PUSH(inference->context, attempt.inputs, array);
    }
    const char *fault = make_attempt(&attempt);
    for (int i = 0; !fault && i < outputs.count; i++)
        outputs.items[i] = attempt.trace.outputs.items[i];
    return fault;
}

static const char *infer_within(Inference *inference, const GraphNode *node,
                                const GraphNode *call) {
    Context *context = inference->context;
    node = bind_attributes(context, node, call);
    ArrayList outputs = {NEW_ARRAY(context, Array *, node->outputs.count), node->outputs.count};
    const Rule *rule = rule_for(node);
    const char *fault = NULL;
    ow_error error;
    if (check_form(node, &error) != OW_OK)
        fault = format_text(context, "%s", error.message);
    else if (node->function && !passes_graph(node))
        infer_function(inference, node, outputs);
    else if (rule && rule->trace)
        fault = infer_by_rule(inference, node, outputs);
    else if (rule)
        (node_is(node, "If")     ? infer_if
         : node_is(node, "Loop") ? infer_loop
                                 : infer_scan)(inference, node, call, outputs);
    for (int i = 0; i < outputs.count; i++) {
        const GraphValue *value = node->outputs.items[i];
        if (value && !outputs.items[i] && (node->own || (!rule && !node->function)))
            outputs.items[i] = array_as_declared(inference, value->declared);
        set_inferred(inference, value, outputs.items[i]);
    }
    return fault;
}

const char *infer_node(Inference *inference, const GraphNode *node) {
    return infer_within(inference, node, NULL);
}
