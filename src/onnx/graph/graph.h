/* A model: named operators with attributes, as ONNX stores them and folding rewrites them.
 *
 * Names are resolved to values as the file is read. Whatever opweld has no use for is kept as the
 * bytes that it came in, and written back. All of it lives in the model's arena, except for the
 * weights' elements. */
#ifndef OW_ONNX_GRAPH_GRAPH_H
#define OW_ONNX_GRAPH_GRAPH_H

#include "base/snapshot.h"
#include "base/table.h"
#include "onnx/graph/shared_tensor.h"

enum {
    NEWEST_OPSET = 29,
    MOST_GRAPH_DEPTH = 32,        /* subgraphs and function calls within one another */
    MOST_EXPANDED_NODES = 1 << 23 /* with every function call written out */
};

typedef struct Bytes {
    const char *start;
    size_t length;
} Bytes;

typedef LIST(Bytes) Fields; /* encoded, with their tags */

typedef struct Graph Graph;
typedef struct GraphNode GraphNode;

/* An initializer, or the tensor in an attribute. Its elements are read by open_weight(). */
typedef struct Weight {
    const char *name; /* as it was stored; an initializer goes by its value's */
    int onnx_type;
    ow_type type; /* OW_AUTO for one that opweld lacks */
    int rank;
    const int64_t *shape;
    int64_t count;
    /* The elements are in one of these, or only in `stored`. */
    Bytes raw;
    Fields listed;                   /* float_data, int64_data and so on */
    struct Weight *values, *indices; /* of a sparse tensor */
    SharedTensor *_Atomic stored;
    Fields kept;
} Weight;

typedef struct Dimension {
    int64_t extent;   /* -1 if it is free */
    const char *name; /* or NULL */
} Dimension;

/* What the file says of a value's type. */
typedef struct Declared {
    const char *other_kind; /* one that opweld lacks, such as "a map"; or NULL */
    int onnx_type;          /* 0 if nothing is said */
    ow_type type;           /* of the tensors that are fed and returned: never a narrow one */
    bool is_string;         /* and `type` is that of the codes */
    bool has_shape;
    LIST(Dimension) shape;
    /* Of a sequence, an optional, or an optional sequence. Its tensors are as `element` says, and
     * it has no type or shape itself, until convert_ports() puts a tensor in its place. */
    bool is_sequence, is_optional;
    const struct Declared *element;
    Fields kept; /* all but the name */
} Declared;

typedef struct GraphValue {
    const char *name;
    int id; /* unique in the model, and below its `value_count` */
    Graph *graph;
    GraphNode *producer; /* or NULL */
    Weight *weight;      /* or NULL; of an input, its default */
    bool is_input;
    const Declared *declared; /* from value_info, or NULL */
} GraphValue;

typedef LIST(GraphValue *) ValueList;

/* An input or output of a graph. */
typedef struct Port {
    GraphValue *value;
    const Declared *declared; /* NULL in a function */
} Port;

typedef LIST(Port) PortList;

/* As ONNX numbers them. */
typedef enum AttributeKind {
    ATTRIBUTE_FLOAT = 1,
    ATTRIBUTE_INT,
    ATTRIBUTE_STRING,
    ATTRIBUTE_TENSOR,
    ATTRIBUTE_GRAPH,
    ATTRIBUTE_FLOATS,
    ATTRIBUTE_INTS,
    ATTRIBUTE_STRINGS,
    ATTRIBUTE_TENSORS,
    ATTRIBUTE_GRAPHS,
    ATTRIBUTE_SPARSE_TENSOR,
    ATTRIBUTE_SPARSE_TENSORS
} AttributeKind;

typedef LIST(int64_t) IntegerList;

/* A single value is a list of one. */
typedef struct Attribute {
    const char *name;
    const char *reference; /* in a function: the call's attribute that it stands for, or NULL */
    int kind;
    IntegerList integers;
    LIST(float) reals;
    LIST(Bytes) texts; /* each with a zero after it */
    LIST(Weight *) weights;
    LIST(Graph *) graphs;
    Fields kept;
} Attribute;

typedef LIST(Attribute) AttributeList;

/* A model-local function. */
typedef struct GraphFunction {
    const char *domain, *name, *overload;
    Graph *body;
    AttributeList defaults;
    Bytes encoded;
} GraphFunction;

struct GraphNode {
    const char *op, *name, *domain, *overload; /* "" if not given, as is the default domain */
    int opset;                                 /* of its domain; 0 if that is not imported */
    ValueList inputs, outputs;                 /* NULL for one that is left out */
    AttributeList attributes;
    const GraphFunction *function; /* that it calls, or NULL */
    ow_operator *own;              /* the user's operator that it stands for, or NULL */
    Fields kept;
    bool is_removed;    /* by folding, and still to be taken off its list */
    ValueList captured; /* what its subgraphs read from outside; from index_graph() */
    /* Only in a flat graph: */
    const GraphNode *caller; /* the call of a function that it came from, or NULL */
    bool is_control, is_random, reads_only_shape; /* kept, as each region asks them of every node */
};

struct Graph {
    LIST(GraphNode *) nodes; /* each after those that it reads */
    PortList inputs, outputs;
    ValueList weights;
    Fields kept;
};

/* A file whose bytes the model points into. */
typedef struct Mapping {
    Snapshot bytes;
    const char *location; /* of external data, as the model names it; NULL for its own file */
} Mapping;

typedef struct Model {
    Arena arena;
    const char *path; /* for messages */
    int64_t ir_version;
    int opset; /* of the default domain */
    Graph *graph;
    LIST(GraphFunction *) functions;
    LIST(ow_metadata) metadata;
    bool has_external_data;
    bool has_training;   /* training_info, which refers to the graph's values by name */
    ValueList annotated; /* likewise named by quantization_annotation */
    Fields kept;
    int value_count;
    Table names; /* of all values */
    LIST(Weight *) weights;
    LIST(Mapping) mappings;
    LIST(ow_module *) modules; /* of its nodes' own operators */
} Model;

void free_model(Model *model);

/* These allocate in `context`, which must be on the model's arena. */
GraphValue *create_value(Context *context, Model *model, Graph *graph, const char *name);
/* `wish`, or that with a number after it: a name that no value has had. */
const char *fresh_name(Context *context, Model *model, const char *wish);
Weight *new_weight(Context *context, Model *model);
/* Retains the stored tensor, which may be any view. */
Weight *weight_of_stored(Context *context, Model *model, SharedTensor *stored);

/* A weight that cannot be fed. */
static inline bool is_constant(const GraphValue *value) {
    return value && value->weight && !value->is_input;
}

/* "" for the default domain, under either of its names. */
const char *plain_domain(const char *domain);
/* Whether it is that operator of the default domain. */
bool node_is(const GraphNode *node, const char *op);
/* Likewise, of any domain, but not a user's own. */
bool node_is_named(const GraphNode *node, const char *op);
/* These are NULL beyond the end of the list, too. */
GraphValue *node_input(const GraphNode *node, int position);
GraphValue *node_output(const GraphNode *node, int position);
const Attribute *find_attribute(AttributeList attributes, const char *name);

/* The node with each reference to an attribute replaced by that of `call`, which may be NULL. */
const GraphNode *bind_attributes(Context *context, const GraphNode *node, const GraphNode *call);

typedef struct NodeText {
    char text[320];
} NodeText;

/* "node 'add_1' (Add)", or "the Add node that gives 'y'". */
NodeText describe_node(const GraphNode *node);

/* OW_AUTO for a type that opweld lacks. */
ow_type type_from_onnx(int64_t onnx_type);
int onnx_type_of(ow_type type);
/* Of any of ONNX's types. The bits are 0 for strings and unknown ones. */
const char *onnx_type_name(int64_t onnx_type);
int onnx_type_bits(int64_t onnx_type);
/* In a file, where those of under 8 are packed. */
int type_bits(ow_type type);

/* order.c: sorts the nodes of a graph and its subgraphs, and finds their captures.
 * It refuses a cycle. Nodes that are in order stay so. */
void index_graph(Context *context, const Model *model, Graph *graph);

#endif
