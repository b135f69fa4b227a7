/* Calls of `.ow` operators, as stages of a program. */
#include "autodiff/autodiff.h"
#include "call/module.h"
#include "ir/bounds.h"
#include "onnx/trace/trace.h"

/* Only its type counts, or the value of a number. */
static ow_argument stand_in(Trace *trace, const Array *array, const ow_operator *op, int position) {
    const char *name = ow_operand_name(op, position);
    if (array->is_number && array->type == OW_I64)
        return ow_arg_integer(name, array->elements[0]->hint);
    if (array->is_number) return ow_arg_real(name, real_in(trace, (Array *)array));
    ow_tensor *tensor = NEW(trace->context, ow_tensor);
    *tensor = ow_tensor_view(tensor, stored_type(array), 0, NULL);
    return tensor_argument(trace, op, position, tensor);
}

/* Without the type arguments. */
static ArrayList choose_operand_types(Trace *trace, const ow_operator *op, ArrayList arguments,
                                      Signature *signature) {
    CallArguments call = list_arguments(trace, op, arguments, stand_in);
    ArrayList operands = call.operands;
    raise_unless_ok(trace->context, choose_signature(op, call.list.items, call.list.count,
                                                     signature, trace->context->error));
    while (operands.count < op->definition->operands.count) PUSH(trace->context, operands, NULL);
    return operands;
}

static Formula as_scalar(Trace *trace, const Operand *operand, Array *array, ow_type type) {
    Ir *ir = trace->ir;
    const Expr *element =
        expr_constant(ir, operand->fallback ? operand->fallback->number.type : type,
                      operand->fallback ? operand->fallback->number.bits : 0);
    if (array) element = formula_of(trace, reshaped(trace, array, SCALAR)).element;
    if (element->kind == EXPR_CONSTANT &&
        !number_fits((Number){element->type, element->bits}, type))
        refuse(trace, OW_ERR_TYPE, "%s has the value %s, which does not fit %s",
               operand->name->name, describe_number((Number){element->type, element->bits}).text,
               ow_type_name(type));
    element = expr_cast(ir, type, element);
    if (element->kind == EXPR_LOAD || !expr_find(ir, element, EXPR_LOAD))
        return (Formula){SCALAR, element};
    Stage store = temporary_stage(trace->welding->program, operand->name->name, SCALAR, element);
    PUSH(trace->context, trace->welding->program->stages, store);
    return (Formula){SCALAR, store.target};
}

static SizeList as_sizes(Trace *trace, const Operand *operand, Array *array) {
    if (!array) return fixed_sizes(trace, INTEGERS((int64_t)operand->fallback->number.bits));
    SizeList sizes = sizes_in(trace, array);
    if (operand->kind != OW_PARAMETER_SIZES) size_in(trace, array);
    EACH(size, sizes)
        if (operand->kind != OW_PARAMETER_INT && !guard_at_least(trace->ir, *size, 0))
            refuse(trace, OW_ERR_SHAPE, "%s cannot be negative, but has %s", operand->name->name,
                   spell_size(trace, *size));
    return sizes;
}

static Given give(Trace *trace, const Operand *operand, Array *array, ow_type type) {
    if (!operand_has_memory(operand)) return (Given){.sizes = as_sizes(trace, operand, array)};
    if (operand->kind == OW_PARAMETER_RESULT) {
        if (!array) return (Given){0};
        return (Given){{indices_over(trace->ir, array->shape), expr_constant(trace->ir, type, 0)}};
    }
    if (operand->kind == OW_PARAMETER_SCALAR || !array || array->is_number)
        return (Given){as_scalar(trace, operand, array, type)};
    return (Given){formula_of(trace, array)};
}

ArrayList weld_operator_call(Trace *trace, const ow_operator *op, ArrayList arguments) {
    const Definition *definition = op->definition;
    Signature signature;
    ArrayList operands = choose_operand_types(trace, op, arguments, &signature);
    Given *given = NEW_ARRAY(trace->context, Given, operands.count);
    for (int i = 0; i < operands.count; i++)
        given[i] = give(trace, &definition->operands.items[i], operands.items[i],
                        signature.operands[i].type);
    int first_stage = trace->welding->program->stages.count;
    weld_call(trace->welding->program, definition, &signature, given);
    expand_gradients(trace->welding->program, first_stage, true);
    for (int i = 0; i < operands.count; i++) {
        if (i < definition->parameter_count) continue;
        Array **result = &operands.items[i];
        if (!*result)
            *result = bare_array(trace, given[i].tensor.element->type,
                                 extents_of(trace->ir, given[i].tensor.indices));
        if ((*result)->formula.element)
            copy_formula(trace->welding->program, (*result)->formula, given[i].tensor);
        else
            (*result)->formula = given[i].tensor;
    }
    return operands;
}
