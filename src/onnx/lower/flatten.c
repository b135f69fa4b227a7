/* Copies a graph for lowering. Calls of functions are inlined, and of nodes that are the same and
 * have no attributes, only the first stays: exporters repeat NonZero, and each would be a size. */
#include "onnx/infer/support.h"
#include "onnx/lower/network.h"

typedef struct Flattener {
    Context *context;
    FindConstant *find;
    void *state;
    FlatGraph flat;
    Table copies; /* by the id of an original value: its latest */
    Table nodes;  /* by graph, operator and inputs */
    int last_id;  /* for expand_node() */
} Flattener;

/* Stands for an input of a function that the call leaves out. */
static const GraphValue absent;

static const void **copy_slot(Flattener *flattener, const GraphValue *value) {
    return table_slot(flattener->context, &flattener->copies, &value->id, sizeof value->id);
}

static void set_copy(Flattener *flattener, const GraphValue *value, const GraphValue *copy) {
    if (value) *copy_slot(flattener, value) = copy ? copy : &absent;
}

static GraphValue *new_value(Flattener *flattener, const GraphValue *like) {
    GraphValue *copy = NEW(flattener->context, GraphValue);
    *copy = (GraphValue){like->name, flattener->flat.value_count++, .weight = like->weight,
                         .is_input = like->is_input, .declared = like->declared};
    return copy;
}

static GraphValue *define_value(Flattener *flattener, const GraphValue *value) {
    GraphValue *copy = value ? new_value(flattener, value) : NULL;
    set_copy(flattener, value, copy);
    return copy;
}

static Weight *weight_around(Context *context, SharedTensor *stored) {
    Weight *weight = NEW(context, Weight);
    *weight = (Weight){"",
                       onnx_type_of(stored->type),
                       stored->type,
                       stored->tensor.rank,
                       stored->tensor.shape,
                       .stored = stored};
    return weight;
}

static GraphValue *copy_of(Flattener *flattener, const GraphValue *value) {
    if (!value) return NULL;
    const GraphValue *known = *copy_slot(flattener, value);
    if (known) return known == &absent ? NULL : (GraphValue *)known;
    GraphValue *copy = define_value(flattener, value);
    SharedTensor *found = flattener->find ? flattener->find(flattener->state, value) : NULL;
    if (found) copy->weight = weight_around(flattener->context, found);
    return copy;
}

/* NULL if the node cannot be merged with another. */
static const void **slot_of_equal(Flattener *flattener, const Graph *graph, const GraphNode *node) {
    if (node->attributes.count || is_random(node) || node->outputs.count != 1 ||
        !node_output(node, 0))
        return NULL;
    IntegerList key = {0};
    PUSH(flattener->context, key, (intptr_t)graph);
    PUSH(flattener->context, key, node->own ? (intptr_t)node->own : (intptr_t)rule_for(node));
    PUSH(flattener->context, key, node->opset);
    EACH(input, node->inputs) PUSH(flattener->context, key, *input ? (*input)->id : -1);
    return table_slot(flattener->context, &flattener->nodes, key.items,
                      sizeof *key.items * (size_t)key.count);
}

static Graph *copy_graph(Flattener *flattener, const Graph *graph, const GraphNode *call);
static void add_node(Flattener *flattener, Graph *into, const GraphNode *node,
                     const GraphNode *call);

static void inline_call(Flattener *flattener, Graph *into, const GraphNode *call) {
    const Graph *body = call->function->body;
    for (int i = 0; i < body->inputs.count; i++)
        set_copy(flattener, body->inputs.items[i].value, node_input(call, i));
    EACH(node, body->nodes) add_node(flattener, into, *node, call);
    for (int i = 0; i < call->outputs.count && i < body->outputs.count; i++)
        set_copy(flattener, node_output(call, i), copy_of(flattener, body->outputs.items[i].value));
}

/* Values are numbered as they are defined, so those from outside the graph come before `first`. */
static void add_captures(Context *context, GraphNode *node, const Graph *graph, int first) {
    EACH(inner, graph->nodes) {
        EACH(value, (*inner)->inputs)
            if (*value && (*value)->id < first) PUSH(context, node->captured, *value);
        EACH(value, (*inner)->captured)
            if ((*value)->id < first) PUSH(context, node->captured, *value);
    }
    EACH(port, graph->outputs)
        if (port->value->id < first) PUSH(context, node->captured, port->value);
}

static void copy_subgraphs(Flattener *flattener, GraphNode *node, const GraphNode *call) {
    Context *context = flattener->context;
    AttributeList attributes = {0};
    EACH(attribute, node->attributes) {
        Attribute copy = *attribute;
        copy.graphs.items = NEW_ARRAY(context, Graph *, copy.graphs.count);
        for (int i = 0; i < copy.graphs.count; i++) {
            int first = flattener->flat.value_count;
            copy.graphs.items[i] = copy_graph(flattener, attribute->graphs.items[i], call);
            add_captures(context, node, copy.graphs.items[i], first);
        }
        PUSH(context, attributes, copy);
    }
    node->attributes = attributes;
}

static Attribute *add_attribute(Context *context, GraphNode *node, const char *name,
                                AttributeKind kind) {
    PUSH(context, node->attributes, (Attribute){name, .kind = (int)kind});
    return &node->attributes.items[node->attributes.count - 1];
}

/* In opset 8, all of Scan's tensors have a batch first. So it is a later Scan over that, around one
 * over the sequence. */
static void unbatch_scan(Flattener *flattener, GraphNode *outer) {
    Context *context = flattener->context;
    outer->opset++;
    outer->inputs = (ValueList){outer->inputs.items + 1, outer->inputs.count - 1};
    GraphNode *inner = duplicate(context, outer, sizeof *outer);
    EACH(attribute, inner->attributes)
        if (same_text(attribute->name, "directions")) attribute->name = "scan_input_directions";
    Graph *body = NEW(context, Graph);
    PUSH(context, body->nodes, inner);
    inner->inputs = inner->outputs = (ValueList){0};
    for (int i = 0; i < outer->inputs.count + outer->outputs.count; i++) {
        GraphValue *value = new_value(flattener, &(GraphValue){"one of the batch"});
        bool is_input = i < outer->inputs.count;
        PUSH(context, *(is_input ? &inner->inputs : &inner->outputs), value);
        PUSH(context, *(is_input ? &body->inputs : &body->outputs), (Port){value});
    }
    outer->attributes = (AttributeList){0};
    Attribute *count = add_attribute(context, outer, "num_scan_inputs", ATTRIBUTE_INT);
    PUSH(context, count->integers, outer->inputs.count);
    Attribute *graph = add_attribute(context, outer, "body", ATTRIBUTE_GRAPH);
    PUSH(context, graph->graphs, body);
}

static void add_node(Flattener *flattener, Graph *into, const GraphNode *node,
                     const GraphNode *call) {
    Context *context = flattener->context;
    GraphNode *copy = duplicate(context, bind_attributes(context, node, call), sizeof *node);
    if (is_expanded(copy) && check_form(copy, NULL) == OW_OK) {
        const Graph *parts = expand_node(context, copy, &flattener->last_id);
        EACH(part, parts->nodes) add_node(flattener, into, *part, call);
        return;
    }
    copy->caller = call;
    copy->captured = (ValueList){0};
    copy->inputs =
        (ValueList){NEW_ARRAY(context, GraphValue *, node->inputs.count), node->inputs.count};
    for (int i = 0; i < node->inputs.count; i++)
        copy->inputs.items[i] = copy_of(flattener, node->inputs.items[i]);
    if (node->function && !passes_graph(node)) {
        inline_call(flattener, into, copy);
        return;
    }
    const void **equal = slot_of_equal(flattener, into, copy);
    if (equal && *equal) {
        set_copy(flattener, node_output(node, 0), node_output(*equal, 0));
        return;
    }
    if (equal) *equal = copy;
    copy->is_control = is_control(copy);
    copy->is_random = is_random(copy);
    copy->reads_only_shape = node_is(copy, "Shape") || node_is(copy, "Size");
    if (copy->is_control) copy_subgraphs(flattener, copy, call);
    if (is_batched_scan(copy) && copy->inputs.count) unbatch_scan(flattener, copy);
    copy->outputs.items = NEW_ARRAY(context, GraphValue *, node->outputs.count);
    for (int i = 0; i < node->outputs.count; i++) {
        GraphValue *output = copy->outputs.items[i] =
            define_value(flattener, node->outputs.items[i]);
        if (output) output->producer = copy;
    }
    if (copy->is_random && !flattener->flat.seed)
        flattener->flat.seed = new_value(flattener, &(GraphValue){"seed", .is_input = true});
    PUSH(context, into->nodes, copy);
}

static Graph *copy_graph(Flattener *flattener, const Graph *graph, const GraphNode *call) {
    Context *context = flattener->context;
    Graph *copy = NEW(context, Graph);
    EACH(port, graph->inputs)
        PUSH(context, copy->inputs, (Port){define_value(flattener, port->value), port->declared});
    EACH(port, copy->inputs) port->value->declared = port->declared;
    EACH(node, graph->nodes) add_node(flattener, copy, *node, call);
    EACH(port, graph->outputs) {
        GraphValue *value = copy_of(flattener, port->value);
        if (!value)
            raise_error(context, OW_ERR_MODEL, "the output '%s' has no value", port->value->name);
        if (value->producer && port->declared && port->declared->onnx_type)
            value->declared = port->declared;
        PUSH(context, copy->outputs, (Port){value, port->declared});
    }
    return copy;
}

FlatGraph flatten_graph(Context *context, const Graph *graph, FindConstant *find, void *state) {
    Flattener flattener = {context, find, state};
    flattener.flat.graph = copy_graph(&flattener, graph, NULL);
    return flattener.flat;
}
