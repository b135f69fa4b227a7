#include "onnx/infer/apply.h"

void enter_trace(Trace *trace, Context *context, const GraphNode *node) {
    trace->context = trace->symbols->ir.context = context;
    trace->ir = &trace->symbols->ir;
    trace->node = node;
    if (!node) return;
    trace->opset = node->opset;
    trace->outputs.items = NEW_ARRAY(context, Array *, node->outputs.count);
    trace->outputs.count = node->outputs.count;
}

void apply_rule(Trace *trace) {
    const Rule *rule = rule_for(trace->node);
    if (!rule) refuse(trace, OW_ERR_UNSUPPORTED, "opweld does not support this operator");
    trace->formula = rule->formula;
    set_output(trace, 0, rule->trace(trace));
    for (int i = 0; i < trace->outputs.count; i++)
        if (wants_output(trace, i) && !trace->outputs.items[i])
            refuse(trace, OW_ERR_MODEL, "its operator has no output %d", i);
}

void release_made(Trace *trace) {
    EACH(stored, trace->made) shared_release(*stored);
}
