/* opweld run */
#include "base/text.h"
#include "cli/commands.h"
#include "cli/output.h"

#include <stdlib.h>

/* A graph may list one value twice. */
static void add_output(Outputs *outputs, const char *name, const ow_tensor *tensor) {
    for (int i = 0; i < outputs->count; i++)
        if (same_text(outputs->items[i].name, name)) return;
    outputs->items[outputs->count].name = name;
    outputs->items[outputs->count++].tensor = tensor;
}

/* The mut tensors, then the results. */
static void list_outputs(const Invocation *invocation, const ow_tensor *results, Outputs *outputs) {
    for (int i = 0; i < invocation->wanted_count; i++)
        add_output(outputs, invocation->wanted[i].name, &results[i]);
    for (int i = 0; i < ow_model_output_count(invocation->model); i++) {
        ow_port port = ow_model_output(invocation->model, i);
        for (int j = 0; port.has_strings && !port.key_count && j < outputs->count; j++)
            if (same_text(outputs->items[j].name, port.name))
                outputs->items[j].strings = invocation->model;
    }
    const ow_operator *op = invocation->op;
    if (!op) return;
    int parameter_count = ow_parameter_count(op);
    for (int parameter = 0; parameter < parameter_count; parameter++) {
        if (ow_operand_kind(op, parameter) != OW_PARAMETER_MUTABLE) continue;
        const char *name = ow_operand_name(op, parameter);
        for (int i = 0; i < invocation->count; i++)
            if (same_text(invocation->arguments[i].name, name))
                add_output(outputs, name, &invocation->tensors[i]);
    }
    for (int i = 0; i < ow_result_count(op); i++)
        add_output(outputs, ow_operand_name(op, parameter_count + i), &results[i]);
}

static ow_status run_and_deliver(const Invocation *invocation, const Options *options,
                                 ow_tensor *results, Outputs *outputs, ow_error *error) {
    list_outputs(invocation, results, outputs);
    if (options->expected) TRY(read_expected(outputs, options->expected, error));
    TRY(invocation->model
            ? ow_model_run_for(invocation->model, invocation->arguments, invocation->count,
                               invocation->wanted, invocation->wanted_count, results, error)
            : ow_call(invocation->op, invocation->arguments, invocation->count, results, error));
    if (options->output) return save_outputs(outputs, options->output, invocation, error);
    if (!options->expected) print_outputs(outputs);
    return OW_OK;
}

ow_status command_run(const Invocation *invocation, const Options *options, int *differing,
                      ow_error *error) {
    size_t room = OW_MAX_OPERANDS + (size_t)invocation->wanted_count;
    ow_tensor *results = calloc(room, sizeof *results);
    Outputs outputs = {calloc(room, sizeof(Output))};
    ow_status status = results && outputs.items
                           ? run_and_deliver(invocation, options, results, &outputs, error)
                           : fail_to_allocate(error, room * sizeof(Output));
    if (status == OW_OK && options->expected)
        *differing = compare_outputs(&outputs, options->tolerance);
    for (size_t i = 0; results && i < room; i++) ow_tensor_release(&results[i]);
    for (int i = 0; i < outputs.count; i++) ow_tensor_release(&outputs.items[i].expected);
    free(outputs.items);
    free(results);
    return status;
}
