#include "onnx/infer/apply.h"

#include "onnx/rules/cast.h"
#include "onnx/trace/sequence.h"

void enter_trace(Trace *trace, Context *context, const GraphNode *node) {
    trace->context = trace->symbols->ir.context = context;
    trace->ir = &trace->symbols->ir;
    trace->node = node;
    trace->keeps_halves = false;
    if (!node) return;
    trace->opset = node->opset;
    trace->outputs.items = NEW_ARRAY(context, Array *, node->outputs.count);
    trace->outputs.count = node->outputs.count;
}

void apply_rule(Trace *trace) {
    const Rule *rule = rule_for(trace->node);
    if (!rule) refuse(trace, OW_ERR_UNSUPPORTED, "opweld does not support this operator");
    trace->formula = rule->formula;
    bool has_narrow = false, takes_any = takes_sequences(rule);
    for (int i = 0; i < trace->inputs.count && !takes_any; i++)
        if (optional_input(trace, i))
            has_narrow |= type_is_narrow(tensor_input(trace, i)->type) && !trace->node->own;
    set_output(trace, 0, (has_narrow ? trace_narrow : trace_with_codes)(trace, rule));
    for (int i = 0; i < trace->outputs.count; i++)
        if (wants_output(trace, i) && !trace->outputs.items[i])
            refuse(trace, OW_ERR_MODEL, "its operator has no output %d", i);
}

void release_made(Trace *trace) {
    EACH(stored, trace->made) shared_release(*stored);
}

typedef struct Evaluated {
    SharedTensor *const *inputs;
    Symbols symbols;
    Trace trace;
} Evaluated;

static void apply_to_constants(Context *context, void *state) {
    Evaluated *job = state;
    Trace *trace = &job->trace;
    raise_unless_ok(context, check_form(trace->node, context->error));
    enter_trace(trace, context, trace->node);
    for (int i = 0; i < trace->node->inputs.count; i++)
        PUSH(context, trace->inputs,
             job->inputs[i] ? array_of_stored(trace, job->inputs[i]) : NULL);
    apply_rule(trace);
}

ow_status evaluate_rule(Machine *machine, const GraphNode *node, SharedTensor *const *inputs,
                        SharedTensor **outputs, ow_error *error) {
    Evaluated job = {inputs};
    job.trace = (Trace){.symbols = &job.symbols, .node = node, .machine = machine};
    Arena arena = {0};
    ow_status status = context_run(&arena, error, apply_to_constants, &job);
    for (int i = 0; i < node->outputs.count; i++) {
        const Array *array = status == OW_OK ? job.trace.outputs.items[i] : NULL;
        outputs[i] = array ? shared_retain(array->stored) : NULL;
    }
    release_made(&job.trace);
    arena_free(&arena);
    return status;
}
