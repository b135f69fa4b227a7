/* How many dimensions each run has in a call. A pin fixes the one unknown run on its side. A
 * parameter with one unknown run gives it the rest of its rank, and the longest wins. */
#include "lang/lowering.h"

#include <inttypes.h>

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
    return size_pin(solver->lowering->ir, lower_size(solver->lowering, pin));
}

static _Noreturn void reject_axis(Solver *solver, const Node *pin) {
    Lowering *lowering = solver->lowering;
    Text shapes = text_new(lowering->context);
    for (int i = 0; i < lowering->definition->parameter_count; i++) {
        const View *view = solver->given[i];
        const Operand *operand = &lowering->definition->operands.items[i];
        if (operand->shape.count == 0) continue;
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
    int runs = 0;
    EACH(item, operand->shape) runs += (*item)->kind == NODE_RUN;
    /* A lone run may fall short: it is then broadcast. */
    int missing = all.known - given->shape.count;
    bool fits = missing == 0 || (missing > 0 && runs == 1 && !all.pin &&
                                 given->shape.count >= operand->shape.count - 1);
    if (!fits && all.pin) reject_axis(solver, all.pin);
    if (!fits)
        reject(lowering, operand->name, OW_ERR_SHAPE, "%s is %s, which is the wrong rank for [%s]",
               operand->name->name, show_shape(lowering, given->type, given->shape),
               declared_shape(lowering, operand->shape));
    IntList lengths = {0};
    EACH(item, operand->shape)
        PUSH(lowering->context, lengths,
             (*item)->kind == NODE_RUN ? run_of(solver, *item)->length - missing : 1);
    return lengths;
}

IntList *measure_runs(Lowering *lowering, const View *const *given) {
    const Definition *definition = lowering->definition;
    Solver solver = {.lowering = lowering, .given = given};
    while (apply_pins(&solver) || apply_ranks(&solver)) continue;
    IntList *lengths = NEW_ARRAY(lowering->context, IntList, definition->parameter_count);
    for (int i = 0; i < definition->parameter_count; i++)
        if (given[i])
            lengths[i] = measure_parameter(&solver, &definition->operands.items[i], given[i]);
    return lengths;
}
