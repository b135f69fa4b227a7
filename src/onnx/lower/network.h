/* A graph, or one call of an operator, as the regions that run it: see compile/region.h. Regions
 * are made as calls come to need them. */
#ifndef OW_ONNX_LOWER_NETWORK_H
#define OW_ONNX_LOWER_NETWORK_H

#include "compile/region.h"
#include "onnx/trace/trace.h"

/* A copy of a graph in which functions are inlined, so that each value has one producer. */
typedef struct FlatGraph {
    Graph *graph;
    int value_count;
    GraphValue *seed; /* one more input, a u64 scalar, if any node draws random numbers; or NULL */
} FlatGraph;

/* A value that the graph reads and does not define, such as the result of an earlier fold. */
typedef SharedTensor *FindConstant(void *state, const GraphValue *value);

/* flatten.c: `find` may be NULL. The copy borrows the weights. */
FlatGraph flatten_graph(Context *context, const Graph *graph, FindConstant *find, void *state);

/* expand.c: the nodes that stand for one that is_expanded(), which check_form() has passed. New
 * values count their ids down from `*last_id`, so that they are none of the model's. */
Graph *expand_node(Context *context, const GraphNode *node, int *last_id);

/* ports.c: of a Model, in its own arena. */
void convert_ports(Context *context, void *model);

/* graph.c: for a node after those around it, "node 'a' (If): node 'b' (Gather): ", with the calls
 * of functions that each was inlined from. */
const char *describe_path(Context *context, NodePath path);

/* parameters.c: refuses a quantised node whose inputs do not fit each other. */
ow_status check_parameters(Graph *flat, ow_error *error);

/* It starts as zeros, but for what its maker sets. */
typedef struct Network {
    Arena arena;
    FlatGraph flat;
    const Model *model; /* whose files the weights lie in, or NULL */
    GeneratedOperators *generated;
    /* If not NULL, half floats are not rounded at the outputs, and this gets their true types. */
    ow_type *output_types;

    /* In place of a graph: */
    const ow_operator *op;
    const ow_argument *settings; /* numbers and types, by name */
    int setting_count;

    Family family;
    Table descriptions; /* to regions; like the arena, under the library's lock */
    LIST(Region *) regions;
} Network;

/* A free extent that is `scale * size + offset`. With a scale of 0, it is the size itself. */
typedef struct Linear {
    int64_t scale, offset;
} Linear;

/* An input. An extent with a name is free, and those with the same name are one size. */
typedef struct Shaped {
    const char *name;
    ow_type type; /* OW_AUTO if it is left out, or is a list of sizes, which `shape` then holds */
    int rank;
    Dimension shape[OW_MAX_RANK];
    const struct Carried *carried; /* NULL unless a state carries it */
    Linear forms[OW_MAX_RANK];     /* of an operator's extents, such as 2 * N + 1 */
} Shaped;

/* The first region for such inputs, which are a graph's in its order. Its symbols are the names, as
 * they first appear, after the capacity of any caches. Its operands are the inputs that have a
 * type, and then any seed. It gives the `outputs` at those positions, or with NULL all. */
Region *first_region(Context *context, Network *network, const Shaped *inputs, int count,
                     const IntList *outputs);

void release_network(Network *network);

#endif
