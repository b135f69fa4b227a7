/* If, Loop and Scan.
 *
 * An If reads its condition, which leaves a guard, and its branch is welded in its place.
 *
 * Each iteration of a loop is a call of a region, which the loop's state is handed to:
 *
 *     region 0:   what comes before the loop             call region 1(i = 0, carried)
 *     region 1:   variant for i < count:   the body      call region 1(i + 1, carried)
 *                 variant for the rest:    what comes after the loop
 *
 * What changes from one iteration to the next is handed on as an alias, which the callee takes for
 * a new symbol. So the descriptions soon repeat, and the region calls itself. */
#include "ir/bounds.h"
#include "onnx/lower/weld.h"

#include <inttypes.h>

/* The state of a loop. The carried arrays follow, and after the first iteration the stacks: one for
 * each scanned output, with a row for each iteration and perhaps more to spare. */
enum { COUNTER, CONDITION, FIRST_CARRIED };

enum { FIRST_CAPACITY = 16, MOST_SIZE_COMPARISONS = 4 };

typedef struct Loop {
    Weld *weld;
    Trace *trace;
    const GraphNode *node;
    const Graph *body;
    bool is_scan;
    int carried_count, stack_count;
    const Size *limit; /* of the iterations, or NULL */
    ArrayList *state;
} Loop;

static const Size *steering_number(Trace *trace, Array *array, const char *what) {
    if (array->sequence || type_is_float(array->type) ||
        surely_differ(trace, size_product(trace->ir, array->shape), fixed_size(trace, 1)))
        refuse(trace, OW_ERR_SHAPE, "%s must be one bool or integer, but is %s", what,
               spell_array(trace, array));
    Program *program = trace->welding->program;
    int known = program->readings.count;
    const Size *number = size_in(trace, array);
    if (program->readings.count > known) program->readings.items[known].steers = true;
    return number;
}

static bool is_true(Trace *trace, Array *condition, const char *what) {
    return !guard_is_zero(trace->ir, steering_number(trace, condition, what));
}

static void define(Weld *weld, const GraphValue *value, Array *array, bool is_constant) {
    set_inferred(&weld->inference, value, array);
    if (value) weld->facts[value->id].is_constant = is_constant;
}

/* ---- If ---- */

/* n decisions in a region would make 2^n variants. So it takes only one on data, and few on sizes,
 * which mostly go the same way in every call. */
static void weld_if(Weld *weld, const GraphNode *node) {
    Trace *trace = trace_node(weld, node);
    Array *condition = optional_input(trace, 0);
    if (!condition) refuse(trace, OW_ERR_MODEL, "the condition is missing");
    bool is_data = !condition->stored && !condition->elements;
    if (is_data && weld->has_branched) cut_region(weld);
    bool varies = is_data || weld->size_comparisons > 0;
    const Graph *branch = subgraph_of(
        node, is_true(trace, condition, "the condition") ? "then_branch" : "else_branch");
    weld_graph(weld, branch);
    for (int i = 0; i < node->outputs.count; i++) {
        const GraphValue *result = branch->outputs.items[i].value;
        Array *array = array_of(weld, result);
        define(weld, node->outputs.items[i], array,
               weld->facts[result->id].is_constant &&
                   weld->facts[node_input(node, 0)->id].is_constant);
        if (node_output(node, i) && array->stored)
            weld->facts[node_output(node, i)->id].is_chosen =
                varies || weld->facts[result->id].is_chosen;
    }
    weld->has_branched |= is_data;
    weld->is_full |= weld->size_comparisons >= MOST_SIZE_COMPARISONS;
}

/* ---- The state of a loop ---- */

static const Size *counter_of(const Loop *loop) {
    return loop->state->items[COUNTER]->elements[0];
}

static Array **stack_at(const Loop *loop, int number) {
    return &loop->state->items[FIRST_CARRIED + loop->carried_count + number];
}

static bool has_stacks(const Loop *loop) {
    return loop->state->count > FIRST_CARRIED + loop->carried_count;
}

/* The symbol is one more than the counter, as a symbol that is 0 would need a variant of its own.
 */
static Array *counter_at(Trace *trace, const Size *value) {
    const Size *symbol = size_alias(trace->ir, size_offset(trace->ir, value, 1));
    return array_of_sizes(trace, OW_I64, SCALAR, SHAPE(size_offset(trace->ir, symbol, -1)));
}

void widen(Weld *weld, Array *array, SizeList before) {
    SizeList shape = {NEW_ARRAY(weld->context, const Size *, rank_of(array)), rank_of(array)};
    for (int d = 0; d < rank_of(array); d++) {
        const Size *extent = array->shape.items[d];
        if (d >= before.count || before.items[d] != extent) {
            int earlier = list_position(list_slice(array->shape, 0, d), extent);
            bool is_shared = earlier >= 0 && shape.items[earlier] != extent;
            extent = is_shared ? shape.items[earlier] : size_alias(weld->trace.ir, extent);
        }
        shape.items[d] = extent;
    }
    *table_slot(weld->context, &weld->widened, (const void *)&array, sizeof(Array *)) =
        duplicate(weld->context, &shape, sizeof shape);
}

/* `before` is NULL for the first iteration. */
static Array *carried_on(const Loop *loop, int number, Array *array, const Array *before) {
    if (array->sequence) {
        const char *name = loop->body->inputs.items[(loop->is_scan ? 0 : 2) + number].value->name;
        return carried_sequence(loop->weld, name, array, before);
    }
    Array *next = as_data(loop->trace, array);
    if (before) widen(loop->weld, next, before->shape);
    return next;
}

static void start_loop(const Loop *loop) {
    Trace *trace = loop->trace;
    Array *condition = loop->is_scan ? NULL : optional_input(trace, 1);
    if (!condition) condition = array_of_sizes(trace, OW_BOOL, SCALAR, SHAPE(fixed_size(trace, 1)));
    PUSH(trace->context, *loop->state, counter_at(trace, fixed_size(trace, 0)));
    PUSH(trace->context, *loop->state, condition);
    for (int i = 0; i < loop->carried_count; i++)
        PUSH(trace->context, *loop->state,
             carried_on(loop, i, required_input(trace, (loop->is_scan ? 0 : 2) + i), NULL));
    prepare_captured_sequences(loop->weld, loop->node);
}

/* ---- Scanned inputs and outputs ---- */

/* Of Scan's axes or directions. */
static int64_t setting_at(const Loop *loop, const char *name, int position, int count) {
    IntegerList values = loop->is_scan ? integers_attribute(loop->trace, name) : (IntegerList){0};
    if (values.count && values.count < count)
        refuse(loop->trace, OW_ERR_MODEL, "%s has %d values, but needs %d", name, values.count,
               count);
    return values.count ? values.items[position] : 0;
}

static Array *reversed_if(Trace *trace, Array *array, int64_t direction) {
    if (direction != 0 && direction != 1)
        refuse(trace, OW_ERR_MODEL, "a direction must be 0 or 1, but is %" PRId64, direction);
    const Size *length = array->shape.items[0];
    return direction ? sliced(trace, array, 0, size_offset(trace->ir, length, -1), length, -1)
                     : array;
}

/* With the iterations along its first axis. */
static Array *scanned_input(const Loop *loop, int number) {
    Trace *trace = loop->trace;
    int count = scanned_input_count(loop->node);
    Array *whole = required_input(trace, loop->carried_count + number);
    int axis =
        normal_axis(trace, setting_at(loop, "scan_input_axes", number, count), rank_of(whole));
    return reversed_if(trace, moved_axis(trace, whole, axis, 0),
                       setting_at(loop, "scan_input_directions", number, count));
}

static const Size *scan_length(const Loop *loop) {
    const Size *length = scanned_input(loop, 0)->shape.items[0];
    for (int i = 1; i < scanned_input_count(loop->node); i++)
        length = agreed_size(loop->trace, length, scanned_input(loop, i)->shape.items[0],
                             "the lengths of the scanned inputs");
    return length;
}

static Array *row_of(Trace *trace, Array *array, const Size *position) {
    return reshaped(trace, sliced(trace, array, 0, position, fixed_size(trace, 1), 1),
                    list_slice(array->shape, 1, rank_of(array) - 1));
}

static Port body_output(const Loop *loop, int position) {
    return loop->body->outputs.items[!loop->is_scan + position];
}

/* Whether only the limit can end the loop. Its body has been welded. */
static bool runs_to_its_limit(const Loop *loop) {
    if (loop->is_scan || !loop->limit) return loop->is_scan;
    const GraphValue *condition = loop->body->outputs.items[0].value;
    const Array *array = array_of(loop->weld, condition);
    if (!array->elements || !size_is(array->elements[0], 1)) return false;
    while (node_is(condition->producer, "Identity")) condition = node_input(condition->producer, 0);
    return condition == loop->body->inputs.items[1].value ||
           loop->weld->facts[condition->id].is_constant;
}

static Array *new_stack(const Loop *loop, int number, const Array *row, const Size *capacity) {
    Array like = {row->type, type_is_half(row->type),
                  spliced(loop->trace, row->shape, 0, 0, SHAPE(capacity))};
    const GraphValue *output = node_output(loop->node, loop->carried_count + number);
    if (!output) output = body_output(loop, loop->carried_count + number).value;
    Array *stack = new_result(loop->weld, output->name, &like);
    if (capacity != loop->limit)
        widen(loop->weld, stack, spliced(loop->trace, like.shape, 0, 1, SHAPE(NULL)));
    return stack;
}

/* Doubling keeps the cost of all copies linear. */
static void grow_stacks(const Loop *loop) {
    Trace *trace = loop->trace;
    for (int i = 0; i < loop->stack_count; i++) {
        Array *old = *stack_at(loop, i), *row = row_of(trace, old, fixed_size(trace, 0));
        const Size *capacity = old->shape.items[0];
        Array *stack = *stack_at(loop, i) =
            new_stack(loop, i, row, size_scale(trace->ir, capacity, 2));
        CALL(trace, "assign", sliced(trace, stack, 0, fixed_size(trace, 0), capacity, 1), old);
    }
}

static bool has_full_stacks(const Loop *loop) {
    for (int i = 0; has_stacks(loop) && i < loop->stack_count; i++)
        if (!surely_less(loop->trace, counter_of(loop), (*stack_at(loop, i))->shape.items[0]))
            return true;
    return false;
}

static void push_rows(const Loop *loop) {
    Trace *trace = loop->trace;
    bool is_first = !has_stacks(loop);
    const Size *capacity =
        runs_to_its_limit(loop) ? loop->limit : fixed_size(trace, FIRST_CAPACITY);
    for (int i = 0; i < loop->stack_count; i++) {
        Array *row = array_of(loop->weld, body_output(loop, loop->carried_count + i).value);
        if (row->sequence)
            refuse(trace, OW_ERR_TYPE, "a scanned output must be a tensor, but is %s",
                   spell_array(trace, row));
        if (is_first) PUSH(trace->context, *loop->state, new_stack(loop, i, row, capacity));
        Array *place =
            row_of(trace, *stack_at(loop, i), is_first ? fixed_size(trace, 0) : counter_of(loop));
        bool is_alike = place->type == row->type && rank_of(place) == rank_of(row);
        for (int d = 0; is_alike && d < rank_of(row); d++)
            is_alike = !surely_differ(trace, place->shape.items[d], row->shape.items[d]);
        if (!is_alike)
            refuse(trace, OW_ERR_SHAPE, "a scanned output changes from %s to %s",
                   spell_array(trace, place), spell_array(trace, row));
        CALL(trace, "assign", place, row);
    }
}

/* The body of a loop that has no iteration is only inferred, to learn the shapes of its rows. */
typedef struct DryRun {
    Inference inference;
    SizeList outside, inside; /* the region's sizes, and a symbol for each */
} DryRun;

static void show_shape(DryRun *run, const GraphValue *value, ow_type type, SizeList shape) {
    if (!type) return; /* a sequence */
    Trace trace = inference_trace(&run->inference);
    SizeList inside = {0};
    EACH(extent, shape) {
        if (!list_contains(run->outside, *extent)) {
            PUSH(trace.context, run->outside, *extent);
            PUSH(trace.context, run->inside,
                 size_is_constant(*extent) ? fixed_size(&trace, (*extent)->hint)
                                           : unknown_extent(&trace));
        }
        PUSH(trace.context, inside, run->inside.items[list_position(run->outside, *extent)]);
    }
    set_inferred(&run->inference, value, bare_array(&trace, type, inside));
}

static void infer_body(const Loop *loop, DryRun *run) {
    Trace trace = inference_trace(&run->inference);
    EACH(value, loop->node->captured) {
        const Array *array = array_of(loop->weld, *value);
        if (array->stored)
            set_inferred(&run->inference, *value, array_of_stored(&trace, array->stored));
        else
            show_shape(run, *value, array->type, array->shape);
    }
    const Port *port = loop->body->inputs.items;
    for (int i = loop->is_scan ? FIRST_CARRIED : 0; i < FIRST_CARRIED + loop->carried_count; i++)
        show_shape(run, (port++)->value, loop->state->items[i]->type, loop->state->items[i]->shape);
    for (int i = 0; loop->is_scan && i < scanned_input_count(loop->node); i++) {
        const Array *rows = scanned_input(loop, i);
        show_shape(run, (port++)->value, rows->type, list_slice(rows->shape, 1, rank_of(rows) - 1));
    }
    EACH(node, loop->body->nodes) infer_node(&run->inference, *node);
}

/* An extent that is not known counts as 0. In ONNX Runtime, so do all the free ones of a Loop. */
static Array *empty_stack(const Loop *loop, int number) {
    Trace *trace = loop->trace;
    Port port = body_output(loop, loop->carried_count + number);
    const Declared *declared = port.declared && port.declared->type ? port.declared : NULL;
    DryRun run = {{trace->context}};
    if (loop->is_scan || !declared || !declared->has_shape) infer_body(loop, &run);
    const Array *row = inferred(&run.inference, port.value);
    if (!row && !declared)
        refuse(trace, OW_ERR_MODEL,
               "it has no iteration, and the type of the body's output '%s' is not declared",
               port.value->name);
    SizeList shape = {0};
    PUSH(trace->context, shape, fixed_size(trace, 0));
    for (int d = 0; d < (row ? rank_of(row) : declared->shape.count); d++) {
        int64_t extent =
            declared && d < declared->shape.count ? declared->shape.items[d].extent : 0;
        if (row && size_is_constant(row->shape.items[d])) extent = row->shape.items[d]->hint;
        int known = row && loop->is_scan ? list_position(run.inside, row->shape.items[d]) : -1;
        PUSH(trace->context, shape,
             known >= 0 ? run.outside.items[known] : fixed_size(trace, extent < 0 ? 0 : extent));
    }
    return bare_array(trace, row ? row->type : type_from_onnx(declared->onnx_type), shape);
}

static Array *scanned_output(const Loop *loop, int number, const Size *length) {
    Trace *trace = loop->trace;
    Array *stack = has_stacks(loop) ? *stack_at(loop, number) : empty_stack(loop, number);
    if (has_stacks(loop) && stack->shape.items[0] != length)
        stack = sliced(trace, stack, 0, fixed_size(trace, 0), length, 1);
    stack = reversed_if(trace, stack,
                        setting_at(loop, "scan_output_directions", number, loop->stack_count));
    int axis = normal_axis(trace, setting_at(loop, "scan_output_axes", number, loop->stack_count),
                           rank_of(stack));
    return axis ? moved_axis(trace, stack, 0, axis) : stack;
}

/* ---- Iterations ---- */

/* The body's counter and condition are scalars, unless it declares them as lists of one. */
static void define_number(const Loop *loop, Port port, ow_type type, const Size *value) {
    Trace *trace = loop->trace;
    bool is_list = port.declared && port.declared->shape.count == 1;
    SizeList shape = list_slice(SHAPE(fixed_size(trace, 1)), 0, is_list);
    define(loop->weld, port.value, array_of_sizes(trace, type, shape, SHAPE(value)), false);
}

static void define_body_inputs(const Loop *loop) {
    const Port *port = loop->body->inputs.items;
    if (!loop->is_scan) {
        define_number(loop, *port++, OW_I64, counter_of(loop));
        define_number(loop, *port++, OW_BOOL, fixed_size(loop->trace, 1));
    }
    for (int i = 0; i < loop->carried_count; i++)
        define(loop->weld, (port++)->value, loop->state->items[FIRST_CARRIED + i], false);
    for (int i = 0; loop->is_scan && i < scanned_input_count(loop->node); i++)
        define(loop->weld, (port++)->value,
               row_of(loop->trace, scanned_input(loop, i), counter_of(loop)), false);
}

/* The body's condition ends even a loop that has none of its own, as in ONNX Runtime. */
static void iterate(const Loop *loop) {
    Weld *weld = loop->weld;
    Trace *trace = loop->trace;
    Array **state;
    define_body_inputs(loop);
    PUSH(weld->context, trace->iterations, counter_of(loop));
    weld_graph(weld, loop->body);
    trace_node(weld, loop->node);
    push_rows(loop);
    state = loop->state->items;
    state[COUNTER] = counter_at(trace, size_offset(trace->ir, counter_of(loop), 1));
    if (!loop->is_scan) state[CONDITION] = array_of(weld, loop->body->outputs.items[0].value);
    for (int i = 0; i < loop->carried_count; i++)
        state[FIRST_CARRIED + i] = carried_on(loop, i, array_of(weld, body_output(loop, i).value),
                                              state[FIRST_CARRIED + i]);
    forget_graph(weld, loop->body);
    weld->has_iterated = true;
}

static void finish_loop(const Loop *loop, const Size *length) {
    for (int i = 0; i < loop->node->outputs.count; i++)
        define(loop->weld, loop->node->outputs.items[i],
               i < loop->carried_count ? loop->state->items[FIRST_CARRIED + i]
                                       : scanned_output(loop, i - loop->carried_count, length),
               false);
}

bool loop_needs_input(const GraphNode *loop, int position) {
    if (node_is(loop, "Loop")) return position == 0;
    return position >= loop->inputs.count - scanned_input_count(loop);
}

static Loop open_loop(Weld *weld, const GraphNode *node) {
    Loop loop = {weld, trace_node(weld, node), node, subgraph_of(node, "body"),
                 node_is(node, "Scan")};
    loop.carried_count = node->inputs.count - (loop.is_scan ? scanned_input_count(node) : 2);
    if (node->outputs.count > loop.carried_count)
        loop.stack_count = node->outputs.count - loop.carried_count;
    loop.state = state_of(weld, node);
    if (loop.is_scan)
        loop.limit = scan_length(&loop);
    else if (node_input(node, 0))
        loop.limit = steering_number(loop.trace, required_input(loop.trace, 0), "the trip count");
    return loop;
}

static void weld_loop(Weld *weld, const GraphNode *node) {
    Loop loop = open_loop(weld, node);
    Trace *trace = loop.trace;
    if (!loop.state->count) {
        start_loop(&loop);
    } else if (loop.limit && !surely_less(trace, counter_of(&loop), loop.limit)) {
        finish_loop(&loop, loop.limit);
        return;
    } else if (!is_true(trace, loop.state->items[CONDITION], "the condition")) {
        finish_loop(&loop, counter_of(&loop));
        return;
    } else if (has_full_stacks(&loop)) {
        grow_stacks(&loop);
        weld->has_iterated = true;
    } else {
        iterate(&loop);
    }
    cut_region(weld);
}

void weld_control(Weld *weld, const GraphNode *node) {
    (node_is(node, "If") ? weld_if : weld_loop)(weld, node);
}
