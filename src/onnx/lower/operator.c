/* One call of an operator, as a welded program. */
#include "call/module.h"
#include "onnx/lower/parts.h"

static Array *number_of(Trace *trace, const ow_argument *setting) {
    if (setting->kind == OW_ARGUMENT_REAL) return real_argument(trace, setting->as.real);
    if (setting->kind == OW_ARGUMENT_INTEGER) return integer_argument(trace, setting->as.integer);
    Array *array = stored_array(trace, OW_U64, SCALAR);
    scalar_store(OW_U64, array->stored->tensor.data, setting->as.unsigned_integer);
    return array;
}

/* NULL for one that takes its default. */
static Array *argument_named(Weld *weld, const char *name) {
    Subject subject = weld->subject;
    for (int i = 0; i < subject.input_count; i++) {
        if (!same_text(subject.inputs[i].name, name)) continue;
        return subject.inputs[i].type ? add_input(weld, i)
                                      : size_numbers(weld->trace, shape_of_input(weld, i));
    }
    for (int i = 0; i < subject.setting_count; i++)
        if (same_text(subject.settings[i].name, name))
            return number_of(weld->trace, &subject.settings[i]);
    return NULL;
}

void weld_operator(Weld *weld) {
    Context *context = weld->context;
    Subject subject = weld->subject;
    const Definition *definition = subject.op->definition;
    start_weld(weld, NEW(context, Symbols), NEW(context, Trace));
    weld->welding.is_of_operator = true;
    ArrayList arguments = {0};
    for (int i = 0; i < definition->parameter_count; i++)
        PUSH(context, arguments, argument_named(weld, ow_operand_name(subject.op, i)));
    for (int i = 0; i < subject.setting_count; i++)
        if (subject.settings[i].kind == OW_ARGUMENT_TYPE)
            PUSH(context, arguments,
                 type_argument(weld->trace, subject.settings[i].name, subject.settings[i].as.type));
    ArrayList operands = weld_operator_call(weld->trace, subject.op, arguments);
    for (int i = definition->parameter_count; i < operands.count; i++)
        add_output(weld, ow_operand_name(subject.op, i), operands.items[i]);
}
