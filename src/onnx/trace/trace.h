/* What an ONNX operator's rule is written with.
 *
 * A rule makes a node's outputs from its inputs, out of views, which are free, and calls of `.ow`
 * operators. The same rule serves three ends:
 *
 *   welding    Calls become stages of a region's program. Sizes may be symbols, and what the rule
 *              learns of them becomes a guard. If it needs elements that the region has yet to
 *              compute, it gives up, and is applied again in the next region, which can read them.
 *   folding    All arrays are constants, and a machine evaluates each call at once.
 *   inferring  Arrays have no memory, calls do nothing, and sizes may be symbols. A rule that needs
 *              what is not known gives up, and the outputs that it has set so far stand.
 *
 * Rules see the types that the model declares. But what they compute in f16 or bf16 is held in f32,
 * as a sum of squares would overflow, and calls read half floats as f32. Only rounded() rounds.
 * Calls read a narrow type as the bytes that hold it: see base/types.h and rules/cast.h. */
#ifndef OW_ONNX_TRACE_TRACE_H
#define OW_ONNX_TRACE_TRACE_H

#include "base/text.h"
#include "ir/bounds.h"
#include "ir/simplify.h"
#include "ir/target.h"
#include "lang/weld.h"
#include "onnx/graph/graph.h"

enum { MOST_FOLLOWED = 128 }; /* elements of an integer tensor that inference keeps track of */

typedef LIST(const GraphNode *) NodePath;

/* A tensor of a state, with room to grow along one axis. */
typedef struct StateCache {
    const Buffer *buffer;
    int axis;         /* when inferring, -1 until something extends it */
    NodePath growers; /* the nodes that extend it to the output which is carried; when inferring,
                         those so far */
} StateCache;

typedef struct Array {
    ow_type type;
    bool is_wide; /* its half floats are held in f32 */
    SizeList shape;
    SharedTensor *stored;  /* on a machine; else of constants alone */
    Formula formula;       /* when welding, unless it has a stored tensor or elements instead */
    const Buffer *operand; /* of the region, if the array is all of that; else NULL */
    /* With no machine: those of a small integer or bool array, row-major; or NULL. */
    const Size **elements;
    bool is_number;       /* as an argument, it takes the type of its parameter */
    const char *variable; /* it only gives this type variable its `type` */
    const char *label;    /* if it is measured: "count" makes its name y.count, for an output y */
    const StateCache *cache;   /* if the array is the leading part of one */
    const GraphNode *extender; /* the node that has taken the room after it there, or NULL */
    /* When welding, how it was made, if that saves work: see rules/dequantized.c. */
    const struct Quantized *quantized;
    const struct Join *join;
    /* Not NULL if it is no tensor, but a sequence or an optional with no element. It then has no
     * type, shape or elements: see sequence.h. */
    const struct Sequence *sequence;
} Array;

typedef LIST(Array *) ArrayList;
typedef LIST(double) RealList;

/* The operators that rules have spelled out for one model. All zero is empty. */
typedef struct GeneratedOperators {
    struct Generated *_Atomic first;
} GeneratedOperators;

void free_generated(GeneratedOperators *operators);

/* Evaluates calls on constants. */
typedef struct Machine {
    GeneratedOperators *generated;
    int64_t most_bytes; /* of any array, views too, as reading them takes time; 0 for no limit */
    int64_t budget;     /* the operations that are left */
} Machine;

typedef LIST(SharedTensor *) SharedTensorList;

/* The program that calls are added to. Its buffers are in no order until it is complete. */
typedef struct Welding {
    Program *program;
    GeneratedOperators *generated;
    SharedTensorList constants; /* borrowed */
    LIST(Buffer *) constant_buffers;
    Table buffers; /* by stored tensor */
    bool is_of_operator;
    struct Trial *trial; /* which reads the region's operands, the first buffers */
    int operand_count;
    const Gpu *gpu;           /* NULL for the host */
    const Size *cache_length; /* the longest that a cache is extended to, or NULL */
    Array *seed;              /* NULL if nothing may draw random numbers, as in a fold */
} Welding;

/* The sizes of one inference, or of one node's run. */
typedef struct Symbols {
    Ir ir;
    Table broadcasts; /* between a symbol for sizes broadcast together, and the list of those */
    SizeList window_counts; /* along each axis that a window slides on; they must be positive */
    SizeList agreed;        /* when inferring: pairs of sizes that a rule has needed equal */
} Symbols;

typedef struct Trace {
    Context *context;
    Symbols *symbols;
    Ir *ir;
    const GraphNode *node;
    int opset;
    const char *formula; /* from the rule's row */
    Machine *machine;    /* these two are NULL when inferring, and one of them otherwise */
    Welding *welding;
    ArrayList inputs, outputs;
    SizeList iterations; /* the counters of the loops around the node, outermost first */
    /* See measured(): those that earlier regions have computed for the node, and the latest. */
    ArrayList measurements;
    int measured_count;
    SharedTensorList made; /* released after the node */
    bool keeps_halves;     /* calls take half floats as they are, until the next node */
    bool gave_up;
} Trace;

/* Lists that last to the end of the enclosing block. */
#define LIST_OF(list, item, ...)                                                                   \
    ((list){(item[]){__VA_ARGS__}, (int)(sizeof((item[]){__VA_ARGS__}) / sizeof(item)), 0})
#define SHAPE(...) LIST_OF(SizeList, const Size *, __VA_ARGS__)
#define ARRAYS(...) LIST_OF(ArrayList, Array *, __VA_ARGS__)
#define INTEGERS(...) LIST_OF(IntegerList, int64_t, __VA_ARGS__)
#define SCALAR ((SizeList){0})

/* Whether calls have an effect, now or in a program. */
static inline bool is_running(const Trace *trace) {
    return trace->machine || trace->welding;
}

static inline int rank_of(const Array *array) {
    return array->shape.count;
}

/* Whether its elements can be followed as sizes. */
static inline bool holds_sizes(ow_type type) {
    return type == OW_BOOL || type_is_integer(type);
}

static inline ow_type stored_type(const Array *array) {
    return array->is_wide ? OW_F32 : storage_type(array->type);
}

/* ---- node.c: inputs, outputs, attributes and errors ---- */

/* Whoever applies the rule puts the node's description before the message. */
PRINTF_LIKE(3) _Noreturn void refuse(Trace *trace, ow_status status, const char *format, ...);
/* Only with no machine. */
_Noreturn void give_up(Trace *trace);

/* Refuses an input that is left out. */
Array *required_input(Trace *trace, int position);
Array *optional_input(Trace *trace, int position);
bool wants_output(const Trace *trace, int position);
/* Returns the array. An output that the node lacks is dropped. */
Array *set_output(Trace *trace, int position, Array *array);

/* These refuse an attribute of another kind. A list that is not there is empty. */
bool has_attribute(const Trace *trace, const char *name);
int64_t integer_attribute(Trace *trace, const char *name, int64_t fallback);
int64_t required_integer(Trace *trace, const char *name);
double real_attribute(Trace *trace, const char *name, double fallback);
const char *text_attribute(Trace *trace, const char *name, const char *fallback);
/* Which of the choices, separated by spaces, the text is. The first is the default. */
int choice_attribute(Trace *trace, const char *name, const char *choices);
ow_type type_attribute(Trace *trace, const char *name, ow_type fallback);
/* It must be there, and may be a narrow type. */
ow_type any_type_attribute(Trace *trace, const char *name);
IntegerList integers_attribute(Trace *trace, const char *name);
RealList reals_attribute(Trace *trace, const char *name);
Array *tensor_attribute(Trace *trace, const char *name); /* or NULL */

/* A u64 scalar that differs from run to run of the model, for random numbers. */
Array *run_seed(Trace *trace);

/* ---- sizes.c ---- */

const Size *fixed_size(Trace *trace, int64_t value);
SizeList fixed_sizes(Trace *trace, IntegerList values);
/* Only when inferring: a new symbol, for an extent that depends on data. */
const Size *unknown_extent(Trace *trace);
SizeList unknown_shape(Trace *trace, int rank);
/* Refuses an overflow. Inference gives up on a symbol, and welding guards its value. */
int64_t fixed_value(Trace *trace, const Size *size);

/* These refuse sizes that surely disagree, and return the plainer one. `what` is a plural, such as
 * "the inner extents". */
const Size *agreed_size(Trace *trace, const Size *left, const Size *right, const char *what);
SizeList agreed_shape(Trace *trace, SizeList left, SizeList right, const char *what);
/* For sizes that are meant to be equal, but need not always be. */
void note_agreement(Trace *trace, const Size *left, const Size *right);
SizeList broadcast_shapes(Trace *trace, SizeList left, SizeList right);

/* From -rank..rank - 1 to 0..rank - 1; it refuses any other. */
int normal_axis(Trace *trace, int64_t axis, int rank);
/* As bits. It refuses repeats. */
uint32_t axis_set(Trace *trace, IntegerList axes, int rank);
const Size *extent_of(Trace *trace, const Array *array, int64_t axis);
/* A copy of the shape, with `count` extents from `axis` on replaced. */
SizeList spliced(Trace *trace, SizeList shape, int axis, int count, SizeList replacement);

/* "3", "[batch, 3]" and "f32[batch, 3]". */
const char *spell_size(Trace *trace, const Size *size);
const char *spell_shape(Trace *trace, SizeList shape);
const char *spell_array(Trace *trace, const Array *array);
/* `what` names the array, as in "indices". */
void require_rank(Trace *trace, const Array *array, int least, int most, const char *what);
void require_same_type(Trace *trace, const Array *left, const Array *right);

/* ---- compare.c ---- */

/* When running or welding, these decide; a plan keeps the answer as a guard. When inferring, false
 * means "not proved". */
bool surely_at_most(Trace *trace, const Size *left, const Size *right);
bool surely_less(Trace *trace, const Size *left, const Size *right);
bool surely_differ(Trace *trace, const Size *left, const Size *right);

const Size *lesser_size(Trace *trace, const Size *left, const Size *right);
const Size *greater_size(Trace *trace, const Size *left, const Size *right);
/* A constant, or a short formula of extents and 32-bit numbers, which is taken not to overflow. */
bool is_plain_size(const Size *size);

/* ---- array.c ---- */

/* Checks and copies the shape. It has no memory. */
Array *bare_array(Trace *trace, ow_type type, SizeList shape);
/* Has a stored tensor, unless this is inference. */
Array *stored_array(Trace *trace, ow_type type, SizeList shape);
/* Uninitialised and row-major, and wide if it has half floats. Only such an array and its views may
 * be written. */
Array *new_array(Trace *trace, ow_type type, SizeList shape);
/* The same, but never wide. */
Array *new_narrow_array(Trace *trace, ow_type type, SizeList shape);
/* Borrows the stored tensor. */
Array *array_of_stored(Trace *trace, SharedTensor *stored);
Array *array_of_weight(Trace *trace, Weight *weight);
/* Whether welding reads it through a formula of its bytes, so that it stays packed. */
bool is_packed_weight(const Weight *weight);
Array *array_of_sizes(Trace *trace, ow_type type, SizeList shape, SizeList elements);
Array *array_of_reals(Trace *trace, ow_type type, SizeList shape, RealList elements);
/* Of its elements; -1 if that is not known. */
int64_t count_of(const Array *array);
/* Has the trace release it. */
SharedTensor **place_for_stored(Trace *trace);

/* The elements that a rule reads are those of its inputs and their views, or of an array that it
 * has computed and passed through here. Its type tells which values need a plan: a count is
 * unsigned, and a flag is a bool that is usually true. */
Array *measured(Trace *trace, const char *label, Array *computed);
/* Likewise, in the same region as the next one. It must not be read before that. */
Array *measured_with_next(Trace *trace, const char *label, Array *computed);
/* Whether an earlier region has computed the next one. Then leave out the calls that made it, as
 * their checks would keep them alive. */
bool is_measured(const Trace *trace);

/* The elements of an integer or bool array that holds sizes, axes and the like. When inferring,
 * those that are not known become symbols of either sign. */
SizeList sizes_in(Trace *trace, Array *array);
const Size *size_in(Trace *trace, Array *array); /* of one element */
/* These give up unless all are known. Read an input itself, as its views forget floats. */
RealList reals_in(Trace *trace, Array *array);
double real_in(Trace *trace, Array *array);
/* For what moved from an attribute to an input in some opset: whichever is there, else empty. */
IntegerList integers_from(Trace *trace, int position, const char *attribute);

/* ---- views.c ---- */

/* A dimension of a view goes along `axis` of its source, `step` elements at a time. */
typedef struct Course {
    int axis;
    int64_t step; /* 0 repeats one element */
} Course;

/* The caller sees to it that the view stays within the source. */
Array *strided(Trace *trace, Array *source, SizeList shape, const Course *courses);
Array *sliced(Trace *trace, Array *source, int axis, const Size *start, const Size *count,
              int64_t step);
/* Dimension d is the source's order[d]. */
Array *transposed(Trace *trace, Array *source, IntegerList order);
Array *moved_axis(Trace *trace, Array *source, int from, int to);
Array *broadcast_to(Trace *trace, Array *source, SizeList shape);
/* The same bits as another type of the same width. */
Array *reinterpreted(Trace *trace, Array *source, ow_type type);
/* The same bytes, as a narrow type or as the one that holds it. */
Array *relabelled(Trace *trace, Array *source, ow_type type);
/* It copies where no strides can express it. */
Array *reshaped(Trace *trace, Array *source, SizeList shape);

/* ---- weld_view.c, weld_call.c ---- */

Buffer *add_operand(Program *program, const char *name, ow_type type, SizeList shape);
/* Makes the array the leading part of a cache. */
void view_cache(Trace *trace, Array *array, const StateCache *cache);
Formula formula_of(Trace *trace, Array *array);
/* Those of a formula that reads an operand, row-major: symbols, or the bits of floats. For any
 * other formula, it gives up. */
const Size **read_formula(Trace *trace, const Array *array, int count);
/* These give `view` its formula. */
void weld_strided(Trace *trace, Array *view, Array *source, const Course *courses, int axis,
                  const Size *start);
void weld_reshaped(Trace *trace, Array *view, Array *source);
Array *weld_reinterpreted(Trace *trace, Array *source, ow_type type);
/* Returns the operands. A parameter that is NULL takes its default, and such a result is made. */
ArrayList weld_operator_call(Trace *trace, const ow_operator *op, ArrayList arguments);

/* ---- call.c ---- */

/* Arguments for scalar, size and int parameters. A one-element array serves too, and a 1-D one for
 * `sizes`. */
Array *integer_argument(Trace *trace, int64_t value);
Array *real_argument(Trace *trace, double value);
Array *size_number(Trace *trace, const Size *size);
Array *size_numbers(Trace *trace, SizeList sizes);
/* May stand anywhere among the arguments. */
Array *type_argument(Trace *trace, const char *variable, ow_type type);

/* A node's call widens the half floats that it reads. A lone operator's takes them as they are. */
ow_argument tensor_argument(const Trace *trace, const ow_operator *op, int position,
                            const ow_tensor *tensor);

/* `op` is the name of an operator in ops/onnx, or of a standard one. Or it is a text that starts
 * with "op ", whose last operator is called: that is for what depends on a rank, and must hold no
 * size that changes from run to run. The arguments go by position, the results last. */
void call_with(Trace *trace, const char *op, ArrayList arguments);
/* Likewise, only when running. A parameter that is NULL takes its default. Returns the operands, of
 * which welding makes a result that is NULL. */
ArrayList call_found(Trace *trace, ow_operator *op, ArrayList arguments);

/* The arguments of such a call, and its operands, which leave out the types. */
typedef struct CallArguments {
    LIST(ow_argument) list;
    ArrayList operands;
} CallArguments;

typedef ow_argument ArgumentMaker(Trace *trace, const Array *array, const ow_operator *op,
                                  int position);
CallArguments list_arguments(Trace *trace, const ow_operator *op, ArrayList arrays,
                             ArgumentMaker *make);
/* A call with one result, which it makes. */
Array *compute_with(Trace *trace, ow_type type, SizeList shape, const char *op,
                    ArrayList arguments);
#define CALL(trace, op, ...) call_with(trace, op, ARRAYS(__VA_ARGS__))
#define COMPUTE(trace, type, shape, op, ...)                                                       \
    compute_with(trace, type, shape, op, ARRAYS(__VA_ARGS__))

/* A new row-major array, which may be written. */
Array *copied(Trace *trace, Array *source, ow_type type);
/* A writable array of that shape, which starts with `past` along the axis. The caller stores the
 * rest, and may overwrite the start. If `past` is a state's cache, the start is not copied. So read
 * the past from the result, and never from `past`. */
Array *extended(Trace *trace, Array *past, int axis, SizeList shape);
/* The array itself, if it has that type. */
Array *cast_to(Trace *trace, Array *source, ow_type type);
/* The same, and its elements are truly of that type. */
Array *rounded(Trace *trace, Array *source, ow_type type);
/* The lowest bits of each integer, as a type of under 8 bits. */
Array *lowest_bits(Trace *trace, Array *source, ow_type type);

#endif
