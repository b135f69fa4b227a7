/* A name must be free in its graph and in all those around it. Outer graphs choose first, and in
 * each one the inputs and outputs. */
#include "onnx/simplify/pass.h"

#include <string.h>

typedef struct Naming {
    Context *context;
    Folding *folding;
    Table owners; /* of the names in scope */
} Naming;

typedef void ValueVisit(Naming *naming, GraphValue *value);

static void visit_values(Naming *naming, const Graph *graph, ValueVisit *visit) {
    EACH(port, graph->inputs) visit(naming, port->value);
    EACH(port, graph->outputs)
        if (port->value->graph == graph) visit(naming, port->value);
    EACH(value, graph->weights) visit(naming, *value);
    EACH(node, graph->nodes)
        EACH(value, (*node)->outputs)
            if (*value) visit(naming, *value);
}

static const void **owner_slot(Naming *naming, const char *name) {
    return table_slot(naming->context, &naming->owners, name, strlen(name));
}

static void claim_name(Naming *naming, GraphValue *value) {
    const void *owner = *owner_slot(naming, value->name);
    if (owner && owner != value)
        value->name = fresh_name(naming->folding->lasting, naming->folding->model, value->name);
    *owner_slot(naming, value->name) = value;
}

static void free_name(Naming *naming, GraphValue *value) {
    *owner_slot(naming, value->name) = NULL;
}

/* Nodes that come out of a branch may bring a name that the graph has, which runtimes refuse. */
static void name_nodes(Naming *naming, const Graph *graph) {
    Table taken = {0};
    EACH(node, graph->nodes) {
        const char **name = &(*node)->name;
        if (!**name) continue;
        const char *wish = *name;
        while (*table_slot(naming->context, &taken, *name, strlen(*name)))
            *name = format_text(naming->folding->lasting, "%s_%zu", wish, taken.count);
        *table_slot(naming->context, &taken, *name, strlen(*name)) = *node;
    }
}

static void name_graph(Naming *naming, const Graph *graph) {
    visit_values(naming, graph, claim_name);
    name_nodes(naming, graph);
    EACH(node, graph->nodes)
        EACH(attribute, (*node)->attributes)
            EACH(inner, attribute->graphs) name_graph(naming, *inner);
    visit_values(naming, graph, free_name);
}

void settle_names(Context *context, Folding *folding) {
    name_graph(&(Naming){context, folding}, folding->model->graph);
}
