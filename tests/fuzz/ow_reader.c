/* Reads any bytes as .ow text, and plans a call of each operator. No compiler runs. */
#include "call/module.h"

#include <stdlib.h>

static ow_argument argument_for(const Operand *operand, ow_tensor *tensor) {
    enum { EXTENT = 9 };
    if (operand->kind > OW_PARAMETER_MUTABLE) return ow_arg_integer(NULL, 1);
    int rank = operand->shape.count < 4 ? operand->shape.count : 4;
    *tensor = ow_tensor_view(NULL, operand->type ? operand->type : OW_F32, rank,
                             (int64_t[]){EXTENT, EXTENT, EXTENT, EXTENT});
    return ow_arg_tensor(NULL, tensor);
}

static void plan_call(ow_operator *op) {
    ow_tensor tensors[OW_MAX_OPERANDS];
    ow_argument arguments[OW_MAX_OPERANDS];
    int count = ow_parameter_count(op);
    for (int i = 0; i < count; i++)
        arguments[i] = argument_for(&op->definition->operands.items[i], &tensors[i]);
    char *text;
    if (ow_explain(op, arguments, count, "c", &text, NULL) == OW_ERR_INTERNAL) abort();
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    ow_module *module;
    ow_compile((const char *)bytes, length, NULL, &module, NULL);
    for (int i = 0; i < ow_operator_count(module); i++) plan_call(ow_operator_at(module, i));
    ow_module_free(module);
    return 0;
}
