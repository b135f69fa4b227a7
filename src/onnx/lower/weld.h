/* One program for a whole graph, or for one call of an operator, that is right for all values of
 * its free sizes from 1 on, as far as its guards hold. */
#ifndef OW_ONNX_LOWER_WELD_H
#define OW_ONNX_LOWER_WELD_H

#include "compile/compile.h"
#include "onnx/infer/run.h"

/* An input. An extent with a name is free, and its value is only an example. */
typedef struct Shaped {
    const char *name;
    ow_type type; /* OW_AUTO if it is left out, or is a list of sizes, which `shape` then holds */
    int rank;
    Dimension shape[OW_MAX_RANK];
} Shaped;

typedef struct FreeSize {
    const char *name;
    int input, dimension; /* where it first appears */
} FreeSize;

/* Two extents of the inputs that are one size. Only their places count. */
typedef struct Tie {
    FreeSize first, again;
} Tie;

/* What is to be welded. */
typedef struct Subject {
    const Graph *graph; /* whose inputs go with these; or NULL */
    const ow_operator *op;
    const Shaped *inputs;
    int input_count;
    const ow_argument *settings; /* of an operator: numbers and types, by name */
    int setting_count;
    GeneratedOperators *generated;
} Subject;

/* The program's operands are the inputs that are given, the constants and the outputs, in that
 * order. Its symbols are the free sizes. */
typedef struct Weld {
    Context *context;
    Subject subject;
    int64_t example; /* if not 0, free sizes start from this, and not from the inputs' own */
    Trace *trace;
    Welding welding;
    LIST(FreeSize) sizes;
    LIST(Tie) ties;
    SizeList size_symbols;
    BufferList input_buffers, outputs;

    Runner evaluator;        /* for nodes that have only small constants */
    const GraphNode *failed; /* the outermost node that did */
    bool gave_up;            /* the failure is no fault of the sizes */
} Weld;

/* The weld starts as zeros, and is to be released before the context's arena, whatever happens. */
void weld_at_given_sizes(Context *context, Subject subject, Weld *weld);
/* Likewise, with sizes for which the plan suits most calls. */
void weld_at_usual_sizes(Context *context, Subject subject, Weld *weld);
void release_weld(Weld *weld);

/* Of a free size, with the others as small as they can be. */
typedef struct Range {
    int64_t least, most; /* `most` is 0 for no limit */
} Range;

/* Those of the weld's sizes that its plan accepts. */
Range *find_ranges(Context *context, const Weld *weld, const Plan *plan);
/* "from 1 on", "from 1 to 512" or "at 7". */
const char *describe_range(Context *context, Range range);

#endif
