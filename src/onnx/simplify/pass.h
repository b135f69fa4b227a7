/* What the rewrites share.
 *
 * A pass goes through the nodes in order. It infers each one's outputs, and offers it to the
 * rewrites until none has anything to do. A rewrite changes that node alone; those before it go
 * when their last use does. So a pass takes linear time, and few are needed. */
#ifndef OW_ONNX_SIMPLIFY_PASS_H
#define OW_ONNX_SIMPLIFY_PASS_H

#include "base/text.h"
#include "onnx/infer/infer.h"
#include "onnx/simplify/evaluate.h"

typedef LIST(GraphNode *) GraphNodeList;

typedef struct Facts {
    int uses;
    bool keeps_name;         /* an output of its graph, or annotated */
    GraphValue *replacement; /* or NULL */
} Facts;

/* Why a node with constant inputs stayed. */
typedef struct Refusal {
    const char *reason;
    bool failed;
    bool is_final; /* no later pass can do better */
} Refusal;

/* What lasts from pass to pass. */
typedef struct Folding {
    Context *lasting; /* on the model's arena */
    Model *model;
    int64_t growth_limit;
    Results results;       /* between folds, those that the file cannot hold */
    SharedTensor *rounded; /* the latest result that was narrowed to half floats, or NULL */
    ow_error reason;       /* why a node was not computed */
    Table refusals;        /* by the address of a node */
} Folding;

typedef struct Pass {
    Inference inference; /* first, as its hook gets no other state */
    Folding *folding;
    Context *context;    /* ends with the pass */
    Graph *graph;        /* that is being visited */
    GraphNodeList order; /* its nodes so far */
    LIST(Facts) facts;
    GraphNodeList unused; /* waiting to be removed */
    Table known;          /* from what determines a value, to the first that was so */
    IntegerList key;      /* of that table, being spelled */
    bool has_changed;
} Pass;

/* pass.c: false if it found nothing to do. */
bool make_pass(Context *context, Folding *folding);

/* ---- Rewrites: true if they changed or removed the node ---- */

bool fold_constants(Pass *pass, GraphNode *node);       /* constants.c */
bool fold_known_elements(Pass *pass, GraphNode *node);  /* constants.c */
bool drop_identity(Pass *pass, GraphNode *node);        /* identities.c */
bool simplify_cast(Pass *pass, GraphNode *node);        /* identities.c */
bool join_transposes(Pass *pass, GraphNode *node);      /* reshapes.c */
bool join_concatenations(Pass *pass, GraphNode *node);  /* reshapes.c */
bool join_reshapes(Pass *pass, GraphNode *node);        /* reshapes.c */
bool fix_expansion(Pass *pass, GraphNode *node);        /* reshapes.c */
bool form_gemm(Pass *pass, GraphNode *node);            /* products.c */
bool absorb_transpose(Pass *pass, GraphNode *node);     /* products.c */
bool absorb_padding(Pass *pass, GraphNode *node);       /* convolutions.c */
bool absorb_batch_norm(Pass *pass, GraphNode *node);    /* convolutions.c */
bool merge_equal_elements(Pass *pass, GraphNode *node); /* common.c */
bool merge_equal_nodes(Pass *pass, GraphNode *node);    /* common.c */

/* common.c: the constant, or an equal one that has taken its place. */
GraphValue *merge_constant(Pass *pass, GraphValue *value);

/* reshapes.c: empty if it is not known, or is no order. */
IntegerList order_of_transpose(Pass *pass, const GraphNode *node);

/* constants.c */
int64_t stored_bytes(const Weight *weight);
/* The value's result, in the value's type. It is then forgotten. */
Weight *take_result(Pass *pass, const GraphValue *value);
const Refusal *refusal_of(Folding *folding, const GraphNode *node); /* or NULL */

/* host_kernels.c: has the node's kernel write its outputs, or else a reason. That is the
 * evaluator, unless a user has registered one. */
ow_fold_outcome run_host_kernel(Results *results, const GraphNode *node);

/* names.c: renames what would clash, now that values have changed graphs and readers. */
void settle_names(Context *context, Folding *folding);

/* ---- uses.c ---- */

/* It moves when a value is made. */
Facts *facts_of(Pass *pass, const GraphValue *value);
/* Also removes what nothing uses. */
void count_uses(Pass *pass);
bool is_used(Pass *pass, const GraphValue *value);
/* The value's producer, if that is an `op` whose rule applies; else NULL. */
GraphNode *made_by(const GraphValue *value, const char *op);
/* The same, if the value has just one use. */
GraphNode *made_only_for(Pass *pass, const GraphValue *value, const char *op);

GraphValue *current_value(Pass *pass, GraphValue *value);
void set_inputs(Pass *pass, GraphNode *node, ValueList inputs);
void set_input(Pass *pass, GraphNode *node, int position, GraphValue *value);
/* An output that must keep its name passes it on, or else comes from an Identity. */
void replace_value(Pass *pass, GraphValue *value, GraphValue *replacement);
void remove_node(Pass *pass, GraphNode *node);
/* Removes the node in favour of what equals its first output. False if that gains nothing. */
bool bypass(Pass *pass, GraphNode *node, GraphValue *source);
/* Brings the graph's lists, and those of its subgraphs, up to date with all of the above. */
void compact_graph(Pass *pass, Graph *graph);

/* ---- nodes.c ---- */

#define VALUES(...) LIST_OF(ValueList, GraphValue *, __VA_ARGS__)

/* Whether it is that operator, in an opset that opweld knows. */
bool is_known(const GraphNode *node, const char *op);
/* `ops` has a space before and after each. */
bool is_among(const GraphNode *node, const char *ops);

/* The node's outputs stay, and its attributes go. */
void become(Pass *pass, GraphNode *node, const char *op, ValueList inputs);
int64_t node_integer(const GraphNode *node, const char *name, int64_t fallback);
double node_real(const GraphNode *node, const char *name, double fallback);
const char *node_text(const GraphNode *node, const char *name, const char *fallback);
IntegerList node_integers(const GraphNode *node, const char *name);
void set_integer(Pass *pass, GraphNode *node, const char *name, int64_t value);
void set_integers(Pass *pass, GraphNode *node, const char *name, IntegerList values);

Array *input_array(Pass *pass, const GraphNode *node, int position);
Array *output_array(Pass *pass, const GraphNode *node);
/* False unless inference knows each element as a number. */
bool known_integers(Pass *pass, const GraphValue *value, IntegerList *integers);
/* From that input, or from the attribute that it once was; empty if there is neither. */
bool known_list(Pass *pass, const GraphNode *node, int position, const char *attribute,
                IntegerList *integers);
/* Whether it is a small constant with that number everywhere. The sign of a float zero counts. */
bool is_filled_with(Pass *pass, const GraphValue *value, double number);

Weight *weight_of_integers(Pass *pass, ow_type type, IntegerList shape, IntegerList elements);
/* The value stops being a node's output. */
void make_constant(Pass *pass, GraphValue *value, Weight *weight);
/* Named after the node's output and the `role`. */
GraphValue *new_constant(Pass *pass, const GraphNode *node, const char *role, Weight *weight);
GraphValue *new_list(Pass *pass, const GraphNode *node, const char *role, IntegerList elements);

#endif
