#include "onnx/simplify/pass.h"
#include "base/progress.h"

/* Removing a node comes before changing it, and the merges last, as they remember its form. */
static bool (*const rewrites[])(Pass *, GraphNode *) = {
    drop_identity,        fold_constants,   fold_known_elements,
    simplify_cast,        join_transposes,  join_concatenations,
    join_reshapes,        fix_expansion,    form_gemm,
    absorb_transpose,     absorb_padding,   absorb_batch_norm,
    merge_equal_elements, merge_equal_nodes};

static void visit_node(Pass *pass, GraphNode *node);

static void adopt(Pass *pass, GraphValue *value) {
    if (!value) return;
    value->graph = pass->graph;
    facts_of(pass, value)->keeps_name = false;
}

static Graph *taken_branch(Pass *pass, const GraphNode *node) {
    IntegerList condition;
    if (!is_known(node, "If") || check_form(node, NULL) != OW_OK ||
        !known_integers(pass, node_input(node, 0), &condition) || condition.count != 1)
        return NULL;
    return subgraph_of(node, condition.items[0] ? "then_branch" : "else_branch");
}

static void inline_branch(Pass *pass, GraphNode *node, Graph *branch) {
    EACH(value, branch->weights) {
        adopt(pass, *value);
        PUSH(pass->folding->lasting, pass->graph->weights, *value);
        merge_constant(pass, *value);
    }
    EACH(inner, branch->nodes)
        EACH(value, (*inner)->outputs) adopt(pass, *value);
    EACH(inner, branch->nodes) visit_node(pass, *inner);
    branch->nodes.count = 0;
    for (int i = 0; i < node->outputs.count; i++)
        replace_value(pass, node->outputs.items[i],
                      current_value(pass, branch->outputs.items[i].value));
    remove_node(pass, node);
    pass->has_changed = true;
}

static bool rewrite(Pass *pass, GraphNode *node) {
    for (int i = 0; i < COUNT_OF(rewrites); i++)
        if (rewrites[i](pass, node)) return true;
    return false;
}

/* A value_info may hold sizes from before the inputs were changed. Other tools could not tell, but
 * can once the shapes are constants, and then refuse the model. */
static void drop_wrong_declaration(Pass *pass, GraphValue *value) {
    const Array *array = inferred(&pass->inference, value);
    if (!array || !value->declared || !value->declared->has_shape) return;
    bool is_wrong = value->declared->shape.count != rank_of(array);
    for (int d = 0; !is_wrong && d < rank_of(array); d++) {
        int64_t stated = value->declared->shape.items[d].extent;
        const Size *found = array->shape.items[d];
        is_wrong = stated >= 0 && size_is_constant(found) && found->hint != stated;
    }
    if (is_wrong) value->declared = NULL;
}

static void visit_node(Pass *pass, GraphNode *node) {
    if (node->is_removed) return;
    EACH(value, node->inputs) *value = current_value(pass, *value);
    Graph *branch = taken_branch(pass, node);
    if (branch) {
        inline_branch(pass, node, branch);
        return;
    }
    const char *fault = infer_node(&pass->inference, node);
    EACH(value, node->outputs) drop_wrong_declaration(pass, *value);
    /* A node that cannot run is left to say so when it is run. */
    if (fault)
        pass->has_changed |= fold_constants(pass, node);
    else
        while (!node->is_removed && rewrite(pass, node)) pass->has_changed = true;
    PUSH(pass->context, pass->order, node);
}

static void visit_graph(Inference *inference, Graph *graph) {
    Pass *pass = (Pass *)inference;
    Graph *outer = pass->graph;
    GraphNodeList outer_order = pass->order;
    pass->graph = graph;
    pass->order = (GraphNodeList){0};
    EACH(value, graph->weights) merge_constant(pass, *value);
    EACH(node, graph->nodes) {
        visit_node(pass, *node);
        raise_unless_ok(pass->context, check_interruption(pass->context->error));
        if (graph == pass->folding->model->graph)
            report_progress("folding nodes", (int)(node - graph->nodes.items) + 1,
                            graph->nodes.count);
    }
    graph->nodes.count = 0;
    EACH(node, pass->order) PUSH(pass->folding->lasting, graph->nodes, *node);
    compact_graph(pass, graph);
    pass->graph = outer;
    pass->order = outer_order;
}

bool make_pass(Context *context, Folding *folding) {
    Pass pass = {{context, visit_graph, .doubts_names = true}, folding, context};
    count_uses(&pass);
    infer_inputs(&pass.inference, folding->model->graph);
    visit_graph(&pass.inference, folding->model->graph);
    return pass.has_changed;
}
