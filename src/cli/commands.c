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

/* One line for each device. Without any, the line says what is missing. */
static void print_devices(ow_device kind) {
    for (int index = 0;; index++) {
        ow_device_info device;
        ow_error reason;
        char label[32];
        if (ow_get_device_info(kind, index, &device, &reason) != OW_OK) {
            snprintf(label, sizeof label, "%s:", ow_device_name(kind));
            if (index == 0) printf("%-12s none (%s)\n", label, reason.message);
            return;
        }
        snprintf(label, sizeof label, "%s:%d:", ow_device_name(kind), index);
        printf("%-12s %s, %.1f GiB%s\n", label, device.name,
               (double)device.memory_bytes / (1 << 30), device.has_f64 ? "" : ", no f64");
    }
}

static bool has_device(ow_device kind) {
    ow_device_info device;
    return ow_get_device_info(kind, 0, &device, NULL) == OW_OK;
}

ow_status command_info(ow_error *error) {
    ow_info info;
    TRY(ow_get_info(&info, error));
    printf("version:     %s\n", OW_VERSION);
    printf("compiler:    %s\n", *info.compiler ? info.compiler : "none");
    printf("vector set:  %s (available: %s)\n", info.isa, info.isas);
    printf("device:      %s (available: %s%s%s)\n", info.device,
           *info.compiler ? "cpu eval" : "eval", has_device(OW_CUDA) ? " cuda" : "",
           has_device(OW_OPENCL) ? " opencl" : "");
    print_devices(OW_CUDA);
    print_devices(OW_OPENCL);
    printf("threads:     %d\n", info.threads);
    printf("cache:       %s\n", *info.cache ? info.cache : "none");
    printf("streaming:   above %" PRId64 " bytes\n", info.cache_bytes);
    return OW_OK;
}
