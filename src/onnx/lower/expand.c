/* The operators that hold a graph, other than If, Loop and Scan, as the nodes that they stand for.
 *
 *     y = SequenceMap<body>(s, t)      Loop(SequenceLength(s), "", SequenceEmpty()), whose body
 *                                      appends body(SequenceAt(s, i), MappedInput(t, i))
 *     y = FlexAttention<...>(q, k, v)  FlexValues(prob_mod(Softmax(scores)), v), whose scores are
 *                                      score_mod(FlexScores(q, k))
 */
#include "onnx/infer/support.h"
#include "onnx/lower/network.h"

#define VALUES(...) LIST_OF(ValueList, GraphValue *, __VA_ARGS__)

enum { OPSET = 18 };

typedef struct Expander {
    Context *context;
    const GraphNode *node;
    int *last_id;
    Graph *graph; /* that nodes are added to */
} Expander;

static GraphValue *new_value(const Expander *expander, const char *name) {
    return duplicate(expander->context, &(GraphValue){name, --*expander->last_id},
                     sizeof(GraphValue));
}

/* Its name tells messages where it came from. */
static GraphNode *add_node(const Expander *expander, const char *domain, const char *op,
                           ValueList inputs, GraphValue *output) {
    Context *context = expander->context;
    const GraphNode *whole = expander->node;
    GraphNode *node = NEW(context, GraphNode);
    *node = (GraphNode){op, *whole->name ? whole->name : whole->op, domain, "", OPSET};
    EACH(input, inputs) PUSH(context, node->inputs, *input);
    if (output) PUSH(context, node->outputs, output);
    PUSH(context, expander->graph->nodes, node);
    return node;
}

static GraphValue *add_result(const Expander *expander, const char *domain, const char *op,
                              ValueList inputs) {
    return node_output(add_node(expander, domain, op, inputs, new_value(expander, op)), 0);
}

static Attribute *add_attribute(Context *context, GraphNode *node, const char *name,
                                AttributeKind kind) {
    PUSH(context, node->attributes, (Attribute){name, .kind = (int)kind});
    return &node->attributes.items[node->attributes.count - 1];
}

static void add_nodes_of(const Expander *expander, const Graph *graph) {
    EACH(node, graph->nodes) PUSH(expander->context, expander->graph->nodes, *node);
}

/* ---- SequenceMap ---- */

static GraphValue *add_input(const Expander *expander, const char *name) {
    GraphValue *value = new_value(expander, name);
    PUSH(expander->context, expander->graph->inputs, (Port){value});
    return value;
}

static Graph *loop_body(Expander expander, const Graph *mapped, GraphValue *length) {
    const GraphNode *map = expander.node;
    Graph *body = expander.graph = NEW(expander.context, Graph);
    GraphValue *position = add_input(&expander, "position");
    PUSH(expander.context, body->outputs, (Port){add_input(&expander, "condition")});
    add_node(&expander, "", "SequenceAt", VALUES(node_input(map, 0), position),
             mapped->inputs.items[0].value);
    for (int i = 1; i < map->inputs.count; i++)
        add_node(&expander, inner_domain, "MappedInput",
                 VALUES(node_input(map, i), position, length), mapped->inputs.items[i].value);
    add_nodes_of(&expander, mapped);
    for (int i = 0; i < map->outputs.count; i++) {
        GraphValue *results = add_input(&expander, "results");
        PUSH(expander.context, body->outputs,
             (Port){add_result(&expander, "", "SequenceInsert",
                               VALUES(results, mapped->outputs.items[i].value))});
    }
    return body;
}

static void expand_sequence_map(const Expander *expander) {
    Context *context = expander->context;
    const GraphNode *map = expander->node;
    const Graph *mapped = subgraph_of(map, "body");
    GraphValue *length = add_result(expander, "", "SequenceLength", VALUES(node_input(map, 0)));
    ValueList inputs = {0};
    PUSH(context, inputs, length);
    PUSH(context, inputs, NULL);
    for (int i = 0; i < map->outputs.count; i++) {
        GraphValue *results = new_value(expander, "results");
        GraphNode *empty = add_node(expander, "", "SequenceEmpty", (ValueList){0}, results);
        Attribute *type = add_attribute(context, empty, "dtype", ATTRIBUTE_INT);
        PUSH(context, type->integers, 0);
        PUSH(context, inputs, results);
    }
    GraphNode *loop = add_node(expander, "", "Loop", inputs, NULL);
    loop->outputs = map->outputs;
    Attribute *body = add_attribute(context, loop, "body", ATTRIBUTE_GRAPH);
    PUSH(context, body->graphs, loop_body(*expander, mapped, length));
}

/* ---- FlexAttention ---- */

static GraphValue *modified(const Expander *expander, const char *name, GraphValue *value) {
    const Graph *graph = subgraph_of(expander->node, name);
    if (!graph) return value;
    add_node(expander, "", "Identity", VALUES(value), graph->inputs.items[0].value);
    add_nodes_of(expander, graph);
    return graph->outputs.items[0].value;
}

static void expand_flex_attention(const Expander *expander) {
    const GraphNode *node = expander->node;
    GraphValue *queries = node_input(node, 0), *keys = node_input(node, 1);
    GraphValue *scores = new_value(expander, "scores");
    GraphNode *first =
        add_node(expander, inner_domain, "FlexScores", VALUES(queries, keys), scores);
    EACH(attribute, node->attributes)
        if (!attribute->graphs.count) PUSH(expander->context, first->attributes, *attribute);
    GraphValue *weights =
        add_result(expander, "", "Softmax", VALUES(modified(expander, "score_mod", scores)));
    weights = modified(expander, "prob_mod", weights);
    add_node(expander, inner_domain, "FlexValues",
             VALUES(queries, keys, node_input(node, 2), weights), node_output(node, 0));
}

Graph *expand_node(Context *context, const GraphNode *node, int *last_id) {
    Expander expander = {context, node, last_id, NEW(context, Graph)};
    (node_is(node, "SequenceMap") ? expand_sequence_map : expand_flex_attention)(&expander);
    return expander.graph;
}
