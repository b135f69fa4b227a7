/* Applies each node's rule to formulas. What is made of small constants alone is evaluated now, as
 * it may steer later nodes. */
#include "base/layout.h"
#include "ir/bounds.h"
#include "onnx/infer/apply.h"
#include "onnx/infer/infer.h"
#include "onnx/infer/support.h"
#include "onnx/lower/parts.h"
#include "onnx/rules/rules.h"

#include <inttypes.h>

enum { MOST_EVALUATED_BYTES = 4096, MOST_EVALUATED_STEPS = 1000, MOST_STAGES = 200000 };

typedef struct Walker {
    Weld *weld;
    Inference inference; /* keeps the arrays */
    Trace trace;
    Machine machine;
    ow_error unwanted;
} Walker;

static void walk_graph(Walker *walker, const Graph *graph, const GraphNode *call);

static Array *array_of(Walker *walker, const GraphValue *value) {
    if (!value) return NULL;
    ArrayList arrays = walker->inference.arrays;
    Array *array = value->id < arrays.count ? arrays.items[value->id] : NULL;
    if (array || !value->weight) return array;
    array = array_of_weight(&walker->trace, value->weight);
    set_inferred(&walker->inference, value, array);
    return array;
}

static bool has_small_constants(Walker *walker, const GraphNode *node) {
    EACH(value, node->inputs) {
        const Array *array = array_of(walker, *value);
        if (array &&
            (!array->stored || count_of(array) * type_size(array->type) > MOST_EVALUATED_BYTES))
            return false;
    }
    return !node->captured.count;
}

static bool evaluate_node(Walker *walker, const GraphNode *node) {
    Runner *runner = &walker->weld->evaluator;
    Context *context = walker->trace.context;
    ow_status status = OW_OK;
    EACH(value, node->inputs)
        if (status == OW_OK && array_of(walker, *value))
            status = write_value(runner, *value, array_of(walker, *value)->stored);
    runner->steps = 0;
    if (status == OW_OK) status = run_node(runner, node, NULL);
    if (status == OW_ERR_MEMORY || status == OW_ERR_FILE)
        raise_error(context, status, "%s", walker->unwanted.message);
    if (status != OW_OK) return false;
    EACH(value, node->outputs) {
        if (!*value) continue;
        SharedTensor **place = place_for_stored(&walker->trace);
        raise_unless_ok(context, read_value(runner, *value, place));
        set_inferred(&walker->inference, *value,
                     array_of_stored(&walker->trace, shared_retain(*place)));
    }
    return true;
}

/* Nothing else says that a table of positions limits the length of a sequence. */
static void require_enough_rows(Walker *walker, const GraphNode *node) {
    Trace *trace = &walker->trace;
    const Size *count = count_of_positions(&walker->inference, node_input(node, 1));
    const Size *rows =
        extent_of(trace, required_input(trace, 0), integer_attribute(trace, "axis", 0));
    if (count && !guard_holds(trace->ir, count, IS_AT_MOST, rows))
        refuse(trace, OW_ERR_INDEX,
               "the position %" PRId64 " is outside the %" PRId64 " rows of %s", count->hint - 1,
               rows->hint, spell_array(trace, required_input(trace, 0)));
}

/* So that messages and listings speak of the model. */
static void label_stages(Walker *walker, const GraphNode *node, int first) {
    Context *context = walker->trace.context;
    Program *program = walker->weld->welding.program;
    StagePointers leaves = stage_leaves(
        context, (StageList){program->stages.items + first, program->stages.count - first});
    EACH(leaf, leaves) {
        Buffer *buffer = program->buffers.items[stage_buffer(*leaf)->slot];
        if (node_output(node, 0))
            buffer->name = format_text(context, "%s#%d", node_output(node, 0)->name, buffer->slot);
        if (!(*leaf)->failure) continue;
        Failure *failure = duplicate(context, (*leaf)->failure, sizeof *failure);
        failure->before = format_text(context, "%s: %s", describe_node(node).text, failure->before);
        (*leaf)->failure = failure;
    }
}

static void stage_node(Walker *walker, const GraphNode *node) {
    Trace *trace = &walker->trace;
    StageList *stages = &walker->weld->welding.program->stages;
    int first = stages->count;
    enter_trace(trace, trace->context, node);
    trace->inputs = (ArrayList){0};
    EACH(value, node->inputs) PUSH(trace->context, trace->inputs, array_of(walker, *value));
    apply_rule(trace);
    if (node_is(node, "Gather")) require_enough_rows(walker, node);
    follow_elements(trace);
    for (int i = 0; i < node->outputs.count; i++) {
        Array *array = trace->outputs.items[i];
        if (array && array->elements && !array->stored) {
            array = array_of_sizes(trace, array->type, array->shape,
                                   (SizeList){array->elements, (int)count_of(array)});
            if (node->outputs.count == 1) stages->count = first;
        }
        set_inferred(&walker->inference, node->outputs.items[i], array);
    }
    if (stages->count > MOST_STAGES) give_up(trace);
    if (stages->count > first) label_stages(walker, node, first);
}

static void walk_in_place_of(Walker *walker, const GraphNode *node, const Graph *graph,
                             const GraphNode *call) {
    walk_graph(walker, graph, call);
    for (int i = 0; i < node->outputs.count; i++)
        set_inferred(&walker->inference, node->outputs.items[i],
                     array_of(walker, graph->outputs.items[i].value));
}

static void walk_node(Walker *walker, const GraphNode *node, const GraphNode *call) {
    Trace *trace = &walker->trace;
    node = bind_attributes(trace->context, node, call);
    raise_unless_ok(trace->context, check_form(node, trace->context->error));
    if ((!call || !node_is(node, "If")) && !node_is(node, "Loop") &&
        has_small_constants(walker, node) && evaluate_node(walker, node))
        return;
    if (node->function) {
        const Graph *body = node->function->body;
        for (int i = 0; i < body->inputs.count; i++)
            set_inferred(&walker->inference, body->inputs.items[i].value,
                         array_of(walker, node_input(node, i)));
        walk_in_place_of(walker, node, body, node);
    } else if (node_is(node, "If") && array_of(walker, node_input(node, 0))) {
        bool holds = fixed_value(trace, size_in(trace, array_of(walker, node_input(node, 0))));
        walk_in_place_of(walker, node, subgraph_of(node, holds ? "then_branch" : "else_branch"),
                         call);
    } else if (node_is(node, "If") || node_is(node, "Loop")) {
        give_up(trace);
    } else {
        stage_node(walker, node);
    }
}

static void walk_graph(Walker *walker, const Graph *graph, const GraphNode *call) {
    EACH(node, graph->nodes) walk_node(walker, *node, call);
}

void weld_graph(Weld *weld) {
    const Graph *graph = weld->subject.graph;
    Walker *walker = NEW(weld->context, Walker);
    walker->weld = weld;
    walker->inference.context = weld->context;
    walker->machine = (Machine){weld->subject.generated, true, MOST_EVALUATED_BYTES};
    weld->evaluator = (Runner){&walker->machine, &walker->unwanted, MOST_EVALUATED_STEPS};
    start_weld(weld, &walker->inference.symbols, &walker->trace);
    for (int i = 0; i < graph->inputs.count; i++)
        if (weld->subject.inputs[i].type)
            set_inferred(&walker->inference, graph->inputs.items[i].value, add_input(weld, i));
    EACH(node, graph->nodes) walk_node(walker, weld->failed = *node, NULL);
    weld->failed = NULL;
    EACH(port, graph->outputs) {
        Array *array = array_of(walker, port->value);
        if (!array) give_up(&walker->trace);
        add_output(weld, port->value->name, array);
    }
}
