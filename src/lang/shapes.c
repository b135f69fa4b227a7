/* Gives the names in an operator's signature their values for one call. */
#include "lang/lowering.h"
#include <inttypes.h>

/* A tensor as the call gives it. */
typedef struct Argument {
    const Operand *operand;
    const View *view;
    IntList lengths; /* how many of its dimensions each item of the declared shape has */
} Argument;

static const char *show_operand(Lowering *lowering, const Argument *argument) {
    return format_text(lowering->context, "%s is %s", argument->operand->name->name,
                       show_shape(lowering, argument->view->type, argument->view->shape));
}

static bool is_parameter(const Lowering *lowering, const char *name) {
    EACH(operand, lowering->definition->operands)
        if (same_text(operand->name->name, name)) return true;
    return false;
}

/* NumPy's rule: align at the end; extents agree, or one of them is 1. */
static bool widen_run(Lowering *lowering, SizeList *run, SizeList other) {
    Ir *ir = lowering->ir;
    SizeList longer = other.count > run->count ? other : *run;
    SizeList shorter = other.count > run->count ? *run : other;
    SizeList wide = {0};
    for (int d = 0, s = shorter.count - longer.count; d < longer.count; d++, s++) {
        const Size *extent = longer.items[d];
        if (s >= 0 && !guard_holds(ir, extent, IS_EQUAL, shorter.items[s]) &&
            !guard_equals(ir, shorter.items[s], 1)) {
            if (!guard_equals(ir, extent, 1)) return false;
            extent = shorter.items[s];
        }
        PUSH(lowering->context, wide, extent);
    }
    *run = wide;
    return true;
}

static void bind_item(Lowering *lowering, const Node *item, const Argument *argument,
                      SizeList extents) {
    if ((item->kind != NODE_NAME && item->kind != NODE_RUN) || is_parameter(lowering, item->name))
        return;
    Binding *binding = look_up(lowering, item->name);
    if (!binding) {
        binding = bind_name(lowering, item->name);
        binding->sizes = extents;
        binding->type = argument->view->type;
        binding->origin = show_operand(lowering, argument);
    } else if (item->kind == NODE_RUN && !widen_run(lowering, &binding->sizes, extents)) {
        reject(lowering, item, OW_ERR_SHAPE, "the shapes do not broadcast: %s, and %s",
               binding->origin, show_operand(lowering, argument));
    }
}

static void bind_shape(Lowering *lowering, const Argument *argument) {
    IntList lengths = argument->lengths;
    for (int i = 0, first = 0; i < lengths.count; first += lengths.items[i++])
        bind_item(lowering, argument->operand->shape.items[i], argument,
                  list_slice(argument->view->shape, first, lengths.items[i]));
}

static bool contains(const Node *node, const Node *part) {
    return node->start <= part->start && part->end <= node->end;
}

/* Undoes the extent's operations, from the outermost to the unknown. Beside a factor of 0 any size
 * would do, and dividing by 0 gives 0. */
static const Size *solve(Lowering *lowering, const Node *node, const Node *unknown,
                         const Size *value) {
    Ir *ir = lowering->ir;
    if (node == unknown) return value;
    int side = contains(child(node, 1), unknown);
    const Size *known = lower_size(lowering, child(node, !side));
    if (node->op == OP_MUL)
        value = size_div(ir, value, known);
    else if (node->op == OP_ADD)
        value = size_sub(ir, value, known);
    else
        value = side == 0 ? size_add(ir, value, known) : size_sub(ir, known, value);
    return solve(lowering, child(node, side), unknown, value);
}

static void bind_unknown(Lowering *lowering, const Argument *argument, SizeEquation equation) {
    Ir *ir = lowering->ir;
    const Node *item = argument->operand->shape.items[equation.item];
    int dimension = 0;
    for (int i = 0; i < equation.item; i++) dimension += argument->lengths.items[i];
    const Size *extent = argument->view->shape.items[dimension];
    const Size *size = solve(lowering, item, equation.unknown, extent);
    check_size_length(lowering, item, size);
    Binding *binding = bind_size(lowering, equation.unknown->name, size);
    binding->origin = show_operand(lowering, argument);
    if (!guard_at_least(ir, size, 0) ||
        !guard_holds(ir, extent, IS_EQUAL, lower_size(lowering, item)))
        reject(lowering, item, OW_ERR_SHAPE,
               "%s, but its dimension %d must be %s for a whole number %s from 0 up",
               binding->origin, dimension, quote(lowering, item), equation.unknown->name);
}

static void check_extent(Lowering *lowering, const Node *item, const Argument *argument,
                         int dimension) {
    const Size *wanted = lower_size(lowering, item);
    if (guard_holds(lowering->ir, argument->view->shape.items[dimension], IS_EQUAL, wanted)) return;
    const char *origin = item->kind == NODE_NAME ? look_up(lowering, item->name)->origin : NULL;
    const char *reason =
        origin ? format_text(lowering->context, " (%s, as %s)", item->name, origin) : "";
    reject(lowering, item, OW_ERR_SHAPE, "%s, but its dimension %d must be %" PRId64 "%s",
           show_operand(lowering, argument), dimension, wanted->hint, reason);
}

/* The parameter as the operator sees it: with each run at its full extents. */
static View *stretch_parameter(Lowering *lowering, const Argument *argument) {
    Ir *ir = lowering->ir;
    const Operand *operand = argument->operand;
    IntList lengths = argument->lengths;
    SizeList given = argument->view->shape;
    int *axes = NEW_ARRAY(lowering->context, int, given.count);
    View *view = new_view(lowering, argument->view, lower_sizes(lowering, operand->shape, 0), axes);
    view->segments = segments_of(lowering, operand->shape, 0);
    bool grows = view->shape.count != given.count;
    for (int i = 0, d = 0, end = 0; i < lengths.count; i++) {
        const Node *item = operand->shape.items[i];
        if (item->kind != NODE_RUN) check_extent(lowering, item, argument, d);
        end += view->segments.items[i];
        for (int axis = end - lengths.items[i]; axis < end; axis++, d++) {
            bool same = guard_holds(ir, given.items[d], IS_EQUAL, view->shape.items[axis]);
            if (!same && !guard_equals(ir, given.items[d], 1))
                reject(lowering, item, OW_ERR_SHAPE, "%s, which does not broadcast to %s",
                       show_operand(lowering, argument),
                       show_shape(lowering, OW_AUTO, view->shape));
            axes[d] = same ? axis : -1;
            grows |= !same;
        }
    }
    if (grows && operand->kind == OW_PARAMETER_MUTABLE)
        reject(lowering, operand->name, OW_ERR_SHAPE, "%s and is written, so it cannot grow to %s",
               show_operand(lowering, argument), show_shape(lowering, OW_AUTO, view->shape));
    if (grows) check_shape(lowering, operand->name, argument->view->type, view->shape);
    return view;
}

static IntList *measure_runs(Lowering *lowering, const View *const *given);

void bind_parameters(Lowering *lowering, const View *const *given) {
    const Definition *definition = lowering->definition;
    if (definition->gradient) { /* its operator is to judge their shapes */
        for (int i = 0; i < definition->parameter_count; i++)
            if (given[i])
                bind_name(lowering, definition->operands.items[i].name->name)->view = given[i];
        return;
    }
    IntList *lengths = measure_runs(lowering, given);
    LIST(Argument) arguments = {0};
    for (int i = 0; i < definition->parameter_count; i++)
        if (given[i])
            PUSH(lowering->context, arguments,
                 (Argument){&definition->operands.items[i], given[i], lengths[i]});
    EACH(argument, arguments) bind_shape(lowering, argument);
    EACH(equation, definition->equations)
        EACH(argument, arguments)
            if (argument->operand - definition->operands.items == equation->parameter)
                bind_unknown(lowering, argument, *equation);
    EACH(argument, arguments) {
        const View *view = stretch_parameter(lowering, argument);
        bind_name(lowering, argument->operand->name->name)->view = view;
    }
}

/* A gradient has the shape that its parameter is given, before that is broadcast. */
static SizeList declared_extents(Lowering *lowering, const Operand *result) {
    const Gradient *gradient = lowering->definition->gradient;
    if (!gradient) return lower_sizes(lowering, result->shape, 0);
    const Operand *operands = lowering->definition->operands.items;
    return look_up(lowering, operands[gradient->origins[result - operands]].name->name)
        ->view->shape;
}

SizeList result_shape(Lowering *lowering, const Operand *result, ow_type type, const View *output) {
    SizeList shape = declared_extents(lowering, result);
    check_shape(lowering, result->name, type, shape);
    if (!output) return shape;
    bool fits = shape.count == output->shape.count;
    for (int d = 0; fits && d < shape.count; d++)
        fits = guard_holds(lowering->ir, shape.items[d], IS_EQUAL, output->shape.items[d]);
    if (!fits)
        reject(lowering, result->name, OW_ERR_SHAPE, "the result %s is %s, but its output is %s",
               result->name->name, show_shape(lowering, type, shape),
               show_shape(lowering, output->type, output->shape));
    return shape;
}

void bind_result(Lowering *lowering, const Operand *result, const View *view) {
    View *declared = duplicate(lowering->context, view, sizeof *view);
    declared->shape = declared_extents(lowering, result);
    if (!lowering->definition->gradient)
        declared->segments = segments_of(lowering, result->shape, 0);
    bind_name(lowering, result->name->name)->view = declared;
}

/* ---- Runs of dimensions ---- */

/* How many dimensions each run has in a call. `N?` takes one if its parameter has one to spare. A
 * pin fixes the one unknown run on its side. A parameter with one unknown run gives it the rest of
 * its rank, and the longest wins. */

typedef struct Run {
    const char *name;
    int length;      /* negative while unknown */
    const Node *pin; /* the one that fixed it */
} Run;

typedef struct Solver {
    Lowering *lowering;
    const View *const *given;
    LIST(Run *) runs;
} Solver;

/* The known dimensions among some items of a shape, and the unknown runs. */
typedef struct Tally {
    int known, unknown;
    Run *last_unknown;
    const Node *pin;
} Tally;

static Run *run_of(Solver *solver, const Node *item) {
    EACH(run, solver->runs)
        if (same_text((*run)->name, item->name)) return *run;
    const Binding *parameter = look_up(solver->lowering, item->name);
    Run *run = NEW(solver->lowering->context, Run);
    *run = (Run){item->name, parameter ? parameter->sizes.count : -1, NULL};
    PUSH(solver->lowering->context, solver->runs, run);
    return run;
}

static Tally tally(Solver *solver, NodeList shape, int from, int to) {
    Tally sum = {0};
    for (int i = from; i < to; i++) {
        Run *run = shape.items[i]->kind == NODE_RUN ? run_of(solver, shape.items[i]) : NULL;
        if (run && run->pin) sum.pin = run->pin;
        if (run && run->length < 0) {
            sum.unknown++;
            sum.last_unknown = run;
        } else {
            sum.known += run ? run->length : 1;
        }
    }
    return sum;
}

static int64_t axis_of(Solver *solver, const Node *pin) {
    return guard_value(solver->lowering->ir, lower_size(solver->lowering, pin));
}

static _Noreturn void reject_axis(Solver *solver, const Node *pin) {
    Lowering *lowering = solver->lowering;
    Text shapes = text_new(lowering->context);
    for (int i = 0; i < lowering->definition->parameter_count; i++) {
        const View *view = solver->given[i];
        const Operand *operand = &lowering->definition->operands.items[i];
        if (!view || operand->shape.count == 0) continue;
        text_add(&shapes, "%s %s is %s", shapes.length ? " and" : " where", operand->name->name,
                 show_shape(lowering, view->type, view->shape));
    }
    reject(lowering, pin, OW_ERR_SHAPE, "%s = %" PRId64 " is out of range%s", quote(lowering, pin),
           axis_of(solver, pin), shapes.bytes);
}

static bool apply_pin(Solver *solver, NodeList shape, int position) {
    const Node *pin = shape.items[position]->pin;
    int64_t axis = axis_of(solver, pin);
    if (axis < -OW_MAX_RANK || axis >= OW_MAX_RANK) reject_axis(solver, pin);
    Tally side = axis >= 0 ? tally(solver, shape, 0, position)
                           : tally(solver, shape, position + 1, shape.count);
    int rest = (int)(axis >= 0 ? axis : -axis - 1) - side.known;
    if (rest < 0 || (rest > 0 && side.unknown == 0)) reject_axis(solver, pin);
    if (side.unknown != 1) return false;
    side.last_unknown->length = rest;
    side.last_unknown->pin = pin;
    return true;
}

static bool apply_pins(Solver *solver) {
    bool progress = false;
    EACH(operand, solver->lowering->definition->operands)
        for (int i = 0; i < operand->shape.count; i++)
            if (operand->shape.items[i]->pin) progress |= apply_pin(solver, operand->shape, i);
    return progress;
}

static void apply_optional(Solver *solver, NodeList shape, int rank) {
    EACH(item, shape) rank -= (*item)->kind != NODE_RUN;
    EACH(item, shape) {
        Run *run = (*item)->is_optional ? run_of(solver, *item) : NULL;
        if (run && run->length < 0) run->length = rank > 0;
        if (run) rank -= run->length;
    }
}

static bool apply_ranks(Solver *solver) {
    const Definition *definition = solver->lowering->definition;
    Run *chosen = NULL;
    int longest = 0;
    for (int i = 0; i < definition->parameter_count; i++) {
        NodeList shape = definition->operands.items[i].shape;
        Tally all = tally(solver, shape, 0, shape.count);
        if (all.unknown != 1 || (chosen && chosen != all.last_unknown)) continue;
        chosen = all.last_unknown;
        int rest = solver->given[i]->shape.count - all.known;
        if (rest > longest) longest = rest;
    }
    if (chosen) chosen->length = longest;
    return chosen != NULL;
}

static const char *declared_shape(Lowering *lowering, NodeList shape) {
    Text text = text_new(lowering->context);
    EACH(item, shape) text_add(&text, "%s%s", text.length ? ", " : "", quote(lowering, *item));
    return text.bytes;
}

static IntList measure_parameter(Solver *solver, const Operand *operand, const View *given) {
    Lowering *lowering = solver->lowering;
    Tally all = tally(solver, operand->shape, 0, operand->shape.count);
    if (all.unknown)
        reject(lowering, operand->name, OW_ERR_SHAPE,
               "the runs in the shape of %s need an '@' between them", operand->name->name);
    int runs = 0, spare = 0;
    EACH(item, operand->shape) {
        if ((*item)->kind != NODE_RUN || (*item)->is_optional) continue;
        runs++;
        spare = run_of(solver, *item)->length;
    }
    /* A lone run may fall short: it is then broadcast. */
    int missing = all.known - given->shape.count;
    bool fits = missing == 0 || (missing > 0 && runs == 1 && !all.pin && missing <= spare);
    if (!fits && all.pin) reject_axis(solver, all.pin);
    if (!fits)
        reject(lowering, operand->name, OW_ERR_SHAPE, "%s is %s, which is the wrong rank for [%s]",
               operand->name->name, show_shape(lowering, given->type, given->shape),
               declared_shape(lowering, operand->shape));
    IntList lengths = {0};
    EACH(item, operand->shape) {
        int length = (*item)->kind == NODE_RUN ? run_of(solver, *item)->length : 1;
        PUSH(lowering->context, lengths,
             (*item)->kind == NODE_RUN && !(*item)->is_optional ? length - missing : length);
    }
    return lengths;
}

/* The number of dimensions of each item in each parameter's shape. */
static IntList *measure_runs(Lowering *lowering, const View *const *given) {
    const Definition *definition = lowering->definition;
    Solver solver = {.lowering = lowering, .given = given};
    for (int i = 0; i < definition->parameter_count; i++)
        if (given[i])
            apply_optional(&solver, definition->operands.items[i].shape, given[i]->shape.count);
    while (apply_pins(&solver) || apply_ranks(&solver)) continue;
    IntList *lengths = NEW_ARRAY(lowering->context, IntList, definition->parameter_count);
    for (int i = 0; i < definition->parameter_count; i++)
        if (given[i])
            lengths[i] = measure_parameter(&solver, &definition->operands.items[i], given[i]);
    return lengths;
}
