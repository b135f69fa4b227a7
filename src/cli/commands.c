#include "cli/commands.h"

#include "base/text.h"
#include "cli/output.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The mut tensors, then the results. */
static Outputs list_outputs(const Invocation *invocation, const ow_tensor *results) {
    const ow_operator *op = invocation->op;
    Outputs outputs = {.count = 0};
    int parameter_count = ow_parameter_count(op);
    for (int parameter = 0; parameter < parameter_count; parameter++) {
        if (ow_operand_kind(op, parameter) != OW_PARAMETER_MUTABLE) continue;
        const char *name = ow_operand_name(op, parameter);
        for (int i = 0; i < invocation->count; i++)
            if (same_text(invocation->arguments[i].name, name))
                outputs.items[outputs.count++] = (Output){name, &invocation->tensors[i]};
    }
    for (int i = 0; i < ow_result_count(op); i++)
        outputs.items[outputs.count++] =
            (Output){ow_operand_name(op, parameter_count + i), &results[i]};
    return outputs;
}

ow_status command_run(const Invocation *invocation, const char *folder, ow_error *error) {
    ow_tensor results[OW_MAX_OPERANDS];
    Outputs outputs = list_outputs(invocation, results);
    TRY(ow_call(invocation->op, invocation->arguments, invocation->count, results, error));
    ow_status status = OW_OK;
    if (folder)
        status = save_outputs(&outputs, folder, invocation->paths, invocation->count, error);
    else
        print_outputs(&outputs);
    for (int i = 0; i < ow_result_count(invocation->op); i++) ow_tensor_release(&results[i]);
    return status;
}

ow_status command_explain(const Invocation *invocation, const char *form, ow_error *error) {
    char *text;
    TRY(ow_explain(invocation->op, invocation->arguments, invocation->count, form, &text, error));
    fputs(text, stdout);
    free(text);
    return OW_OK;
}

ow_status command_info(ow_error *error) {
    ow_info info;
    TRY(ow_get_info(&info, error));
    printf("version:     %s\n", OW_VERSION);
    printf("compiler:    %s\n", *info.compiler ? info.compiler : "none");
    printf("vector set:  %s (available: %s)\n", info.isa, info.isas);
    printf("device:      %s (available: %s)\n", info.device, *info.compiler ? "cpu eval" : "eval");
    printf("threads:     %d\n", info.threads);
    printf("cache:       %s\n", *info.cache ? info.cache : "none");
    printf("streaming:   above %" PRId64 " bytes\n", info.cache_bytes);
    return OW_OK;
}
