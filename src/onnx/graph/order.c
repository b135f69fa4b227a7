/* The order of nodes, and what follows from it. */
#include "onnx/graph/graph.h"

#include <stdlib.h>

/* A value is in the set being gathered if its mark is that set's number. */
typedef struct Indexer {
    Context *context;
    const Model *model;
    int *marks; /* by id */
    int set;
    Graph *graph;
} Indexer;

static bool is_new(Indexer *indexer, const GraphValue *value) {
    if (!value || indexer->marks[value->id] == indexer->set) return false;
    indexer->marks[value->id] = indexer->set;
    return true;
}

static int read_count(const GraphNode *node) {
    return node->inputs.count + node->captured.count;
}

static GraphValue *read_at(const GraphNode *node, int position) {
    int inputs = node->inputs.count;
    return position < inputs ? node->inputs.items[position]
                             : node->captured.items[position - inputs];
}

static void capture(Indexer *indexer, GraphNode *node, const Graph *inner, GraphValue *value) {
    if (value && value->graph != inner && is_new(indexer, value))
        PUSH(indexer->context, node->captured, value);
}

static void find_captures(Indexer *indexer, GraphNode *node) {
    node->captured.count = 0;
    indexer->set++;
    EACH(attribute, node->attributes) {
        EACH(graph, attribute->graphs) {
            EACH(inner, (*graph)->nodes)
                for (int i = 0; i < read_count(*inner); i++)
                    capture(indexer, node, *graph, read_at(*inner, i));
            EACH(port, (*graph)->outputs) capture(indexer, node, *graph, port->value);
        }
    }
}

static void mark_outputs(Indexer *indexer, const GraphNode *node, int mark) {
    EACH(value, node->outputs)
        if (*value) indexer->marks[(*value)->id] = mark;
}

static bool waits_for(const Indexer *indexer, const Graph *graph, const GraphValue *value) {
    return value && value->producer && value->graph == graph &&
           indexer->marks[value->id] != indexer->set;
}

static bool is_sorted(Indexer *indexer, const Graph *graph) {
    indexer->set++;
    EACH(node, graph->nodes) {
        for (int i = 0; i < read_count(*node); i++)
            if (waits_for(indexer, graph, read_at(*node, i))) return false;
        mark_outputs(indexer, *node, indexer->set);
    }
    return true;
}

typedef struct Pending {
    GraphNode *node;
    int next_read;
} Pending;

static bool is_placed(const Indexer *indexer, const GraphNode *node) {
    EACH(value, node->outputs)
        if (*value) return indexer->marks[(*value)->id] == indexer->set;
    return false;
}

/* Depth first, with a stack of its own, as a chain may be as long as the graph. */
static void sort_nodes(Indexer *indexer, Graph *graph) {
    int on_stack = ++indexer->set;
    indexer->set++;
    Pending *stack = NEW_ARRAY(indexer->context, Pending, graph->nodes.count);
    GraphNode **sorted = NEW_ARRAY(indexer->context, GraphNode *, graph->nodes.count);
    int depth = 0, placed = 0;
    EACH(root, graph->nodes) {
        if (!is_placed(indexer, *root)) stack[depth++] = (Pending){*root};
        while (depth > 0) {
            Pending *top = &stack[depth - 1];
            if (top->next_read == 0) mark_outputs(indexer, top->node, on_stack);
            if (top->next_read == read_count(top->node)) {
                mark_outputs(indexer, top->node, indexer->set);
                sorted[placed++] = stack[--depth].node;
                continue;
            }
            const GraphValue *value = read_at(top->node, top->next_read++);
            if (!waits_for(indexer, graph, value)) continue;
            if (indexer->marks[value->id] == on_stack)
                raise_error(indexer->context, OW_ERR_MODEL,
                            "%s: the graph has a cycle: %s reads '%s', which depends on it",
                            indexer->model->path, describe_node(top->node).text, value->name);
            stack[depth++] = (Pending){value->producer};
        }
    }
    graph->nodes.items = sorted;
    graph->nodes.capacity = placed;
}

static void index_nested(Indexer *indexer, Graph *graph) {
    EACH(node, graph->nodes) {
        EACH(attribute, (*node)->attributes)
            EACH(inner, attribute->graphs) index_nested(indexer, *inner);
        find_captures(indexer, *node);
    }
    if (!is_sorted(indexer, graph)) sort_nodes(indexer, graph);
}

static void index_all(Context *context, void *state) {
    Indexer *indexer = state;
    indexer->context = context;
    index_nested(indexer, indexer->graph);
}

void index_graph(Context *context, const Model *model, Graph *graph) {
    int *marks = calloc((size_t)model->value_count + 1, sizeof *marks);
    if (!marks)
        pass_on(context,
                fail_to_allocate(context->error, sizeof *marks * (size_t)model->value_count));
    Indexer indexer = {.model = model, .marks = marks, .graph = graph};
    ow_status status = context_run(context->arena, context->error, index_all, &indexer);
    free(marks);
    raise_unless_ok(context, status);
}
