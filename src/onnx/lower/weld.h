/* Welding makes the program of one region: it applies the rules of its nodes to formulas, so that
 * all their stages can fuse. */
#ifndef OW_ONNX_LOWER_WELD_H
#define OW_ONNX_LOWER_WELD_H

#include "onnx/infer/infer.h"
#include "onnx/lower/network.h"

enum { ROLE_PART = -1 }; /* of a sequence, whose own binding comes after its parts */

/* What one region hands to the next. */
typedef struct Binding {
    int value; /* its id; or for an operator, the position of the input */
    int role;  /* 0 for the value itself, else one more than a position in its `state` */
    const char *name;
    Array *array;
    SizeList shape;                /* as the callee is to see it: an alias there becomes a symbol */
    const Buffer *operand;         /* or NULL, if it has elements or none are needed */
    bool is_feed;                  /* the operand belongs to the model's caller */
    const struct Carried *carried; /* if the operand is a state's; else NULL */
} Binding;

typedef LIST(Binding) BindingList;

typedef enum Need { NOT_NEEDED, NEEDS_SHAPE, NEEDS_ELEMENTS } Need;

typedef struct ValueFacts {
    Need need;
    bool is_constant;     /* it follows from weights alone, so any region can make it again */
    bool is_chosen;       /* its elements are known, but would be others after another branch */
    ArrayList state;      /* of the node that it is the first output of, while that is unfinished */
    int uncounted_stages; /* that make it, if it is a constant that nothing has used yet */
    int readers;          /* the nodes that have yet to read it */
    bool is_live;         /* this region has computed it for those */
} ValueFacts;

typedef struct Weld {
    Context *context;
    Network *network;
    Trial *trial;
    Inference inference; /* keeps the arrays */
    Welding welding;
    Trace trace;
    IntList outputs;      /* the positions of those that the run is for */
    const Size *capacity; /* of the caches among the operands, or NULL */
    BindingList given;
    BufferList results;

    Arena tables;      /* those with a row for each value, which no plan is to keep */
    ValueFacts *facts; /* by id */
    NodePath path;     /* of the node that is being welded */
    int first_stage;   /* of that node's rule while it is applied, or -1 */
    Table widened;     /* from an array to the shape that it is to be handed on with */
    bool has_branched; /* a whole If has been decided by an element of an operand */
    bool has_iterated;
    int size_comparisons;        /* nodes that have compared sizes, and so have added guards */
    bool is_full;                /* the region ends before the next node */
    int live_count, fewest_live; /* see is_at_waist() */
} Weld;

/* ---- region.c ---- */

/* A new result, with the array's shape and stored type. It has not been written. */
Array *new_result(Weld *weld, const char *name, const Array *like);
/* The region ends in one of these two ways. The bindings need no operands yet: an array gets one if
 * it has anything but a shape and followed elements. */
void end_with_call(Weld *weld, BindingList bindings);
/* The `value` of a graph's output is its position. */
void end_with_return(Weld *weld, BindingList outputs);

/* ---- graph.c ---- */

void weld_main_graph(Weld *weld);
/* Those of its nodes that are needed, once its inputs have arrays. */
void weld_graph(Weld *weld, const Graph *graph);
/* NULL if there is no value. */
Array *array_of(Weld *weld, const GraphValue *value);
/* A copy whose elements are handed on in memory even if they are known. Otherwise each value that
 * they take would have its own region. */
Array *as_data(Trace *trace, Array *array);
ArrayList *state_of(Weld *weld, const GraphNode *node);
/* Sets the trace to the node, and to those of its inputs that have arrays. */
Trace *trace_node(Weld *weld, const GraphNode *node);
/* Drops the arrays and the states of the graph's own values. */
void forget_graph(Weld *weld, const Graph *graph);
/* Ends the region here. The next one takes up the node that is being welded. */
_Noreturn void cut_region(Weld *weld);

/* ---- control.c ---- */

void weld_control(Weld *weld, const GraphNode *node);
/* Whether a loop that has begun still needs this input of its own. */
bool loop_needs_input(const GraphNode *loop, int position);
/* The array's extents that are not those of `before` are handed on as symbols. */
void widen(Weld *weld, Array *array, SizeList before);

/* ---- sequence.c ---- */

/* What the next iteration gets. `before` is what this one got, or NULL before the first. */
Array *carried_sequence(Weld *weld, const char *name, Array *array, const Array *before);
/* Merges what the body would otherwise merge in each iteration. */
void prepare_captured_sequences(Weld *weld, const GraphNode *loop);
/* The tensors that it is handed on as, and the way back. */
ArrayList parts_of_sequence(Trace *trace, const struct Sequence *sequence);
Array *sequence_of_parts(Weld *weld, ArrayList parts);

/* ---- operator.c ---- */

void weld_operator(Weld *weld);

#endif
