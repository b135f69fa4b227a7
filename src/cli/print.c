#include "cli/output.h"

#include "base/scalar.h"
#include "base/tensor.h"
#include "cli/json.h"

#include <stdio.h>

/* As nested lists, with a line for each innermost one. */
static void print_elements(const Output *output, int depth, const char *address) {
    const ow_tensor *tensor = output->tensor;
    if (depth == tensor->rank) {
        Number number = {tensor->type, scalar_load(tensor->type, address)};
        const char *text = ow_model_string(output->strings, (int)number.bits);
        if (text)
            print_quoted(text);
        else
            fputs(describe_number(number).text, stdout);
        return;
    }
    putchar('[');
    for (int64_t i = 0; i < tensor->shape[depth]; i++) {
        if (i > 0 && depth == tensor->rank - 1) fputs(", ", stdout);
        if (i > 0 && depth < tensor->rank - 1) printf(",\n%*s", depth + 1, "");
        print_elements(output, depth + 1, address + i * tensor->strides[depth]);
    }
    putchar(']');
}

static bool is_empty(const ow_tensor *tensor) {
    for (int d = 0; d < tensor->rank; d++)
        if (tensor->shape[d] == 0) return true;
    return false;
}

void print_outputs(const Outputs *outputs) {
    for (int i = 0; i < outputs->count; i++) {
        const ow_tensor *tensor = outputs->items[i].tensor;
        printf("%s: %s\n", outputs->items[i].name, describe_tensor(tensor).text);
        if (is_empty(tensor))
            fputs("[]", stdout);
        else
            print_elements(&outputs->items[i], 0, tensor->data);
        putchar('\n');
    }
}
