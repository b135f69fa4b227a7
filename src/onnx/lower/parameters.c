/* Refuses wrong scales, zero points, packed weights and attributes as a model is loaded, as far as
 * inference knows the inputs of their nodes; and a user's operator that does not fit its node. Any
 * other node that cannot run says so when it is run. */
#include "onnx/infer/infer.h"
#include "onnx/lower/network.h"
#include "onnx/rules/own.h"

typedef struct Check {
    Inference inference; /* first, as its visitor is given only that */
    NodePath path;
} Check;

static bool has_parameters(const GraphNode *node) {
    const Rule *rule = rule_for(node);
    for (const Rule *own = quantize_rules; own->op; own++)
        if (rule == own) return true;
    return node->own || rule == gguf_rules || (rule && *node->domain);
}

static bool needs_check(const Graph *graph) {
    EACH(node, graph->nodes) {
        if (has_parameters(*node)) return true;
        EACH(attribute, (*node)->attributes)
            EACH(inner, attribute->graphs)
                if ((*node)->is_control && needs_check(*inner)) return true;
    }
    return false;
}

/* The fault of a node that is a user's operator, or NULL. */
static const char *infer_own_node(Inference *inference, const GraphNode *node) {
    ow_error error;
    if ((inference->status = check_own_node(node, &error)) != OW_OK)
        return format_text(inference->context, "%s", error.message);
    const char *fault = infer_node(inference, node);
    Trace trace = inference_trace(inference);
    EACH(value, node->outputs) {
        const Array *array = inferred(inference, *value);
        const Declared *declared = array ? (*value)->declared : NULL;
        if (fault || !declared) continue;
        bool has_type = !declared->onnx_type || type_from_onnx(declared->onnx_type) == array->type;
        if (has_type && (!declared->has_shape || declared->shape.count == rank_of(array))) continue;
        inference->status = has_type ? OW_ERR_SHAPE : OW_ERR_TYPE;
        fault = format_text(inference->context, "'%.200s' would be %s, which is not as declared",
                            (*value)->name, spell_array(&trace, array));
    }
    return fault;
}

/* A branch that is never taken may have been written for other shapes. */
static void check_graph(Inference *inference, Graph *graph) {
    NodePath *path = &((Check *)inference)->path;
    Context *context = inference->context;
    const Graph *taken =
        path->count ? decided_branch(inference, path->items[path->count - 1]) : NULL;
    if (taken && taken != graph) return;
    EACH(node, graph->nodes) {
        PUSH(context, *path, *node);
        const char *fault = ((*node)->own ? infer_own_node : infer_node)(inference, *node);
        if (fault && has_parameters(*node))
            raise_error(context, inference->status, "%s%s%s", describe_path(context, *path), fault,
                        (*node)->own ? show_own_node(context, *node) : "");
        path->count--;
    }
}

static void check_main_graph(Context *context, void *graph) {
    Check check = {{context, check_graph, .doubts_names = true}};
    infer_inputs(&check.inference, graph);
    check_graph(&check.inference, graph);
}

ow_status check_parameters(Graph *flat, ow_error *error) {
    if (!needs_check(flat)) return OW_OK;
    Arena arena = {0};
    ow_status status = context_run(&arena, error, check_main_graph, flat);
    arena_free(&arena);
    return status;
}
