/* One call of an operator, as a welded program. */
#include "call/module.h"
#include "onnx/lower/weld.h"

static Array *number_of(Trace *trace, const ow_argument *setting) {
    if (setting->kind == OW_ARGUMENT_REAL) return real_argument(trace, setting->as.real);
    if (setting->kind == OW_ARGUMENT_INTEGER) return integer_argument(trace, setting->as.integer);
    Array *array = stored_array(trace, OW_U64, SCALAR);
    scalar_store(OW_U64, array->stored->tensor.data, setting->as.unsigned_integer);
    return array;
}

/* NULL for one that takes its default. */
static Array *argument_named(Weld *weld, const char *name) {
    const Network *network = weld->network;
    EACH(binding, weld->given)
        if (same_text(binding->name, name)) return binding->array;
    for (int i = 0; i < network->setting_count; i++)
        if (same_text(network->settings[i].name, name))
            return number_of(&weld->trace, &network->settings[i]);
    return NULL;
}

void weld_operator(Weld *weld) {
    Context *context = weld->context;
    const Network *network = weld->network;
    const ow_operator *op = network->op;
    weld->welding.is_of_operator = true;
    ArrayList arguments = {0};
    for (int i = 0; i < ow_parameter_count(op); i++)
        PUSH(context, arguments, argument_named(weld, ow_operand_name(op, i)));
    for (int i = 0; i < network->setting_count; i++) {
        const ow_argument *setting = &network->settings[i];
        if (setting->kind == OW_ARGUMENT_TYPE)
            PUSH(context, arguments, type_argument(&weld->trace, setting->name, setting->as.type));
    }
    ArrayList operands = weld_operator_call(&weld->trace, op, arguments);
    BindingList outputs = {0};
    for (int i = ow_parameter_count(op); i < operands.count; i++)
        PUSH(context, outputs, (Binding){.name = ow_operand_name(op, i), operands.items[i]});
    end_with_return(weld, outputs);
}
