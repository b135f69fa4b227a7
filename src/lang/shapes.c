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
        if (s >= 0 && !size_holds(ir, extent, IS_EQUAL, shorter.items[s]) &&
            !size_equals(ir, shorter.items[s], 1)) {
            if (!size_equals(ir, extent, 1)) return false;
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

static void check_extent(Lowering *lowering, const Node *item, const Argument *argument,
                         int dimension) {
    const Size *wanted = lower_size(lowering, item);
    if (size_holds(lowering->ir, argument->view->shape.items[dimension], IS_EQUAL, wanted)) return;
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
            bool same = size_holds(ir, given.items[d], IS_EQUAL, view->shape.items[axis]);
            if (!same && !size_equals(ir, given.items[d], 1))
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

void bind_parameters(Lowering *lowering, const View *const *given) {
    const Definition *definition = lowering->definition;
    IntList *lengths = measure_runs(lowering, given);
    LIST(Argument) arguments = {0};
    for (int i = 0; i < definition->parameter_count; i++)
        if (given[i])
            PUSH(lowering->context, arguments,
                 (Argument){&definition->operands.items[i], given[i], lengths[i]});
    EACH(argument, arguments) bind_shape(lowering, argument);
    EACH(argument, arguments) {
        const View *view = stretch_parameter(lowering, argument);
        bind_name(lowering, argument->operand->name->name)->view = view;
    }
}

SizeList result_shape(Lowering *lowering, const Operand *result, ow_type type, const View *output) {
    SizeList shape = lower_sizes(lowering, result->shape, 0);
    check_shape(lowering, result->name, type, shape);
    if (!output) return shape;
    bool fits = shape.count == output->shape.count;
    for (int d = 0; fits && d < shape.count; d++)
        fits = size_holds(lowering->ir, shape.items[d], IS_EQUAL, output->shape.items[d]);
    if (!fits)
        reject(lowering, result->name, OW_ERR_SHAPE, "the result %s is %s, but its output is %s",
               result->name->name, show_shape(lowering, type, shape),
               show_shape(lowering, output->type, output->shape));
    return shape;
}

void bind_result(Lowering *lowering, const Operand *result, const View *view) {
    View *declared = duplicate(lowering->context, view, sizeof *view);
    declared->shape = lower_sizes(lowering, result->shape, 0);
    declared->segments = segments_of(lowering, result->shape, 0);
    bind_name(lowering, result->name->name)->view = declared;
}
