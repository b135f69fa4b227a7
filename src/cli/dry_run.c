#include "cli/dry_run.h"

#include "api/model.h"
#include "base/layout.h"
#include "base/memory.h"
#include "base/scalar.h"
#include "call/module.h"

#include <stdlib.h>
#include <string.h>

/* A loop on made-up data may never end. */
enum { MOST_EVALUATED = 1024, SPARE_STEPS = 100000 };
static const int64_t most_bytes = (int64_t)4 << 30;

static const void **slot_of(Context *context, DryRun *run, const GraphNode *node) {
    return table_slot(context, &run->nodes, (const void *)&node, sizeof(const GraphNode *));
}

const NodeCalls *calls_of(Context *context, DryRun *run, const GraphNode *node) {
    return *slot_of(context, run, node);
}

static void note_node(Context *context, void *state) {
    DryRun *run = state;
    const void **slot = slot_of(context, run, run->latest.node);
    if (!*slot) *slot = duplicate(context, &(NodeCalls){run->calls.count}, sizeof(NodeCalls));
    run->current = (NodeCalls *)*slot;
    run->current->visits++;
}

static ow_status begin_node(Machine *machine, const GraphNode *node, ow_error *error) {
    DryRun *run = (DryRun *)machine;
    run->latest.node = node;
    return context_run(run->arena, error, note_node, run);
}

static void note_call(Context *context, void *state) {
    DryRun *run = state;
    run->latest.text = copy_text(context, run->latest.text, strlen(run->latest.text));
    PUSH(context, run->calls, run->latest);
    run->current->count++;
}

static ow_status record_call(DryRun *run, ow_operator *op, const ow_argument *arguments, int count,
                             ow_error *error) {
    char *text;
    TRY(explain_part(op, arguments, count, run->form, &run->kernel_count, &text, error));
    run->latest.op = ow_operator_name(op);
    run->latest.text = text;
    ow_status status = context_run(run->arena, error, note_call, run);
    free(text);
    return status;
}

static bool are_small(const ow_argument *arguments, int count) {
    for (int i = 0; i < count; i++)
        if (has_tensor(arguments[i]) && span_of(arguments[i].as.tensor).count > MOST_EVALUATED)
            return false;
    return true;
}

static void set_to_zero(const ow_tensor *tensor) {
    Span span = span_of(tensor);
    Bits zero = 0;
    ow_tensor zeros = *tensor;
    zeros.data = &zero;
    memset(zeros.strides, 0, sizeof zeros.strides);
    if (span.count && fills_span(tensor))
        memory_clear(pointer_at(tensor->data, span.low), (size_t)(span.high - span.low));
    else
        copy_elements(tensor, &zeros);
}

static ow_status pretend_call(Machine *machine, ow_operator *op, const ow_argument *arguments,
                              int count, ow_error *error) {
    DryRun *run = (DryRun *)machine;
    if (run->current->visits == 1) TRY(record_call(run, op, arguments, count, error));
    if (are_small(arguments, count) && evaluate_call(op, arguments, count, NULL, NULL) == OW_OK)
        return OW_OK;
    for (int i = 0; i < count; i++)
        if (arguments[i].kind == OW_ARGUMENT_TENSOR && is_written(op, arguments[i].name))
            set_to_zero(arguments[i].as.tensor);
    return OW_OK;
}

DryRun *run_dry(Context *context, const Invocation *invocation, const char *form) {
    DryRun *run = NEW(context, DryRun);
    run->machine = (Machine){.evaluates = true,
                             .most_bytes = most_bytes,
                             .perform = pretend_call,
                             .announce = begin_node};
    run->arena = context->arena;
    run->form = form;
    Runner runner = {&run->machine, &run->stop,
                     SPARE_STEPS + 10 * (int64_t)invocation->model->model->value_count};
    run->stop.status =
        run_model(invocation->model, &runner, invocation->arguments, invocation->count, NULL);
    return run;
}
