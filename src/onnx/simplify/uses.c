/* Who uses each value, kept right through every change. What loses its last use is removed. */
#include "onnx/simplify/pass.h"

Facts *facts_of(Pass *pass, const GraphValue *value) {
    while (pass->facts.count <= value->id) PUSH(pass->context, pass->facts, (Facts){0});
    return &pass->facts.items[value->id];
}

bool is_used(Pass *pass, const GraphValue *value) {
    return value && facts_of(pass, value)->uses > 0;
}

GraphNode *made_by(const GraphValue *value, const char *op) {
    return value && is_known(value->producer, op) ? value->producer : NULL;
}

GraphNode *made_only_for(Pass *pass, const GraphValue *value, const char *op) {
    return value && facts_of(pass, value)->uses == 1 ? made_by(value, op) : NULL;
}

GraphValue *current_value(Pass *pass, GraphValue *value) {
    while (value && facts_of(pass, value)->replacement) value = facts_of(pass, value)->replacement;
    return value;
}

static void hold(Pass *pass, const GraphValue *value) {
    if (value) facts_of(pass, value)->uses++;
}

/* A foreign node with no outputs at all is there for some effect. */
static bool is_needed(Pass *pass, const GraphNode *node) {
    EACH(value, node->outputs)
        if (is_used(pass, *value)) return true;
    return *node->domain && !node->outputs.count;
}

/* A chain of folds would else hold every link. Inference borrows the small ones. */
static void free_elements(Weight *weight) {
    if (weight->count <= MOST_FOLLOWED) return;
    shared_release(weight->stored);
    weight->stored = NULL;
}

static void release(Pass *pass, GraphValue *value) {
    value = current_value(pass, value);
    if (!value || --facts_of(pass, value)->uses > 0) return;
    if (is_constant(value)) free_elements(value->weight);
    write_value(&pass->folding->results, value, NULL);
    if (value->producer && !is_needed(pass, value->producer))
        PUSH(pass->context, pass->unused, value->producer);
}

static void release_reads(Pass *pass, GraphNode *node) {
    if (node->is_removed) return;
    node->is_removed = true;
    EACH(value, node->inputs) release(pass, *value);
    EACH(attribute, node->attributes) {
        EACH(graph, attribute->graphs) {
            EACH(inner, (*graph)->nodes) release_reads(pass, *inner);
            EACH(port, (*graph)->outputs) release(pass, port->value);
        }
    }
}

/* With a stack of its own, as a chain may be as long as the graph. */
static void remove_unused(Pass *pass) {
    while (pass->unused.count) release_reads(pass, pass->unused.items[--pass->unused.count]);
}

void remove_node(Pass *pass, GraphNode *node) {
    release_reads(pass, node);
    remove_unused(pass);
}

static void hold_by_name(Pass *pass, const GraphValue *value) {
    hold(pass, value);
    facts_of(pass, value)->keeps_name = true;
}

static void count_in_graph(Pass *pass, const Graph *graph) {
    EACH(port, graph->outputs) hold_by_name(pass, port->value);
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        GraphNode *node = graph->nodes.items[n];
        node->is_removed = !is_needed(pass, node);
        if (node->is_removed) continue;
        EACH(value, node->inputs) hold(pass, *value);
        EACH(attribute, node->attributes)
            EACH(inner, attribute->graphs) count_in_graph(pass, *inner);
    }
}

void count_uses(Pass *pass) {
    Model *model = pass->folding->model;
    pass->facts.items = NEW_ARRAY(pass->context, Facts, model->value_count);
    pass->facts.count = pass->facts.capacity = model->value_count;
    EACH(value, model->annotated) hold_by_name(pass, *value);
    count_in_graph(pass, model->graph);
}

void set_inputs(Pass *pass, GraphNode *node, ValueList inputs) {
    ValueList before = node->inputs;
    node->inputs = (ValueList){0};
    EACH(value, inputs) {
        PUSH(pass->folding->lasting, node->inputs, *value);
        hold(pass, *value);
    }
    EACH(value, before) release(pass, *value);
    remove_unused(pass);
}

void set_input(Pass *pass, GraphNode *node, int position, GraphValue *value) {
    while (node->inputs.count <= position) PUSH(pass->folding->lasting, node->inputs, NULL);
    hold(pass, value);
    release(pass, node->inputs.items[position]);
    node->inputs.items[position] = value;
    remove_unused(pass);
}

static bool needs_identity(Pass *pass, const GraphValue *value, const GraphValue *source) {
    return facts_of(pass, value)->keeps_name &&
           (source->graph != value->graph || source->is_input ||
            facts_of(pass, source)->keeps_name);
}

static void add_identity(Pass *pass, GraphValue *value, GraphValue *source) {
    Context *lasting = pass->folding->lasting;
    GraphNode *node = NEW(lasting, GraphNode);
    *node = (GraphNode){"Identity", "", "", "", pass->folding->model->opset};
    set_inputs(pass, node, VALUES(source));
    PUSH(lasting, node->outputs, value);
    value->producer = node;
    PUSH(pass->context, pass->order, node);
}

static void pass_name_on(Pass *pass, GraphValue *value, GraphValue *heir) {
    heir->name = value->name;
    heir->declared = value->declared;
    facts_of(pass, heir)->keeps_name = true;
    EACH(annotated, pass->folding->model->annotated)
        if (*annotated == value) *annotated = heir;
}

void replace_value(Pass *pass, GraphValue *value, GraphValue *replacement) {
    if (!is_used(pass, value)) return;
    if (needs_identity(pass, value, replacement)) {
        add_identity(pass, value, replacement);
        return;
    }
    Facts before = *facts_of(pass, value);
    if (before.keeps_name) pass_name_on(pass, value, replacement);
    facts_of(pass, replacement)->uses += before.uses;
    *facts_of(pass, value) = (Facts){.replacement = replacement};
}

bool bypass(Pass *pass, GraphNode *node, GraphValue *source) {
    GraphValue *value = node_output(node, 0);
    if (!value || !source) return false;
    if (node_is(node, "Identity") && needs_identity(pass, value, source)) return false;
    replace_value(pass, value, source);
    remove_node(pass, node);
    return true;
}

void compact_graph(Pass *pass, Graph *graph) {
    int count = 0;
    EACH(node, graph->nodes) {
        if ((*node)->is_removed) continue;
        EACH(value, (*node)->inputs) *value = current_value(pass, *value);
        EACH(attribute, (*node)->attributes)
            EACH(inner, attribute->graphs) compact_graph(pass, *inner);
        graph->nodes.items[count++] = *node;
    }
    graph->nodes.count = count;
    EACH(port, graph->outputs) port->value = current_value(pass, port->value);
    count = 0;
    EACH(value, graph->weights)
        if ((*value)->is_input || is_used(pass, *value)) graph->weights.items[count++] = *value;
    graph->weights.count = count;
}
