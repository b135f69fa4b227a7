/* The rule of a node that is a user's operator: one call of it.
 *
 * Its types are chosen as for a call on tensors of the model's types. A type variable that is then
 * a half float is computed in f32, like the rest of the model. But an operator whose signature
 * names a half float gets all of them as they are. */
#include "onnx/rules/own.h"

#include "call/module.h"
#include "lang/infer_shapes.h"

typedef struct OwnCall {
    Trace *trace;
    const Definition *definition;
    NodeCall match;
    Signature signature;
    Array *arrays[OW_MAX_OPERANDS]; /* by operand; NULL for a default */
    bool keeps_halves;
} OwnCall;

static const Operand *operand_at(const OwnCall *call, int position) {
    return &call->definition->operands.items[position];
}

/* ---- Types ---- */

/* Only its type counts, and its shape for a message. */
static const ow_tensor *stand_in(Trace *trace, const Array *array) {
    int64_t extents[OW_MAX_RANK];
    for (int d = 0; d < rank_of(array); d++)
        extents[d] = array->shape.items[d]->hint > 0 ? array->shape.items[d]->hint : 0;
    ow_tensor *tensor = NEW(trace->context, ow_tensor);
    *tensor = ow_tensor_view(tensor, array->type, rank_of(array), extents);
    return tensor;
}

static ow_argument numbers_argument(Trace *trace, const Attribute *attribute) {
    const char *name = attribute->name;
    if (attribute->kind == ATTRIBUTE_INT) return ow_arg_integer(name, attribute->integers.items[0]);
    if (attribute->kind == ATTRIBUTE_FLOAT) return ow_arg_real(name, attribute->reals.items[0]);
    int64_t count = attribute->integers.count + attribute->reals.count;
    ow_tensor *list = NEW(trace->context, ow_tensor);
    *list = attribute->kind == ATTRIBUTE_INTS
                ? ow_tensor_view(attribute->integers.items, OW_I64, 1, &count)
                : ow_tensor_view(attribute->reals.items, OW_F32, 1, &count);
    return ow_arg_literal(name, list);
}

/* Takes the tensors among the node's inputs and attributes. */
static void choose_node_types(OwnCall *call) {
    Trace *trace = call->trace;
    LIST(ow_argument) list = {0};
    for (int i = 0; i < call->definition->parameter_count; i++) {
        Supply supply = call->match.parameters[i];
        const char *name = operand_at(call, i)->name->name;
        Array **array = &call->arrays[i];
        if (supply.input >= 0)
            *array = required_input(trace, supply.input);
        else if (supply.attribute && supply.attribute->weights.count)
            *array = array_of_weight(trace, supply.attribute->weights.items[0]);
        else if (supply.attribute)
            PUSH(trace->context, list, numbers_argument(trace, supply.attribute));
        if (*array && type_is_narrow((*array)->type))
            refuse(trace, OW_ERR_TYPE, "%s is %s, which is only for storing", name,
                   spell_array(trace, *array));
        if (*array) PUSH(trace->context, list, ow_arg_tensor(name, stand_in(trace, *array)));
    }
    for (int i = 0; i < call->definition->type_variables.count; i++)
        PUSH(trace->context, list,
             ow_arg_type(call->definition->type_variables.items[i].name->name,
                         call->match.types[i]));
    raise_unless_ok(trace->context, choose_signature(trace->node->own, list.items, list.count,
                                                     &call->signature, trace->context->error));
}

/* ---- Parameters ---- */

static void require_fit(Trace *trace, const Attribute *attribute, Number number, ow_type type) {
    if (!number_fits(number, type))
        refuse(trace, OW_ERR_TYPE, "the attribute '%s' has the value %s, which does not fit %s",
               attribute->name, describe_number(number).text, ow_type_name(type));
}

/* An attribute's numbers take their parameter's type. */
static Array *array_of_numbers(Trace *trace, const Attribute *attribute, ow_type type) {
    RealList reals = {0};
    EACH(value, attribute->integers)
        require_fit(trace, attribute, (Number){OW_I64, (Bits)*value}, type);
    EACH(value, attribute->reals) {
        require_fit(trace, attribute, (Number){OW_F64, scalar_from_double(OW_F64, *value)}, type);
        PUSH(trace->context, reals, *value);
    }
    const Size *count = fixed_size(trace, attribute->integers.count + reals.count);
    SizeList shape = {&count,
                      attribute->kind == ATTRIBUTE_INTS || attribute->kind == ATTRIBUTE_FLOATS};
    return reals.count
               ? array_of_reals(trace, type, shape, reals)
               : array_of_sizes(trace, type, shape, fixed_sizes(trace, attribute->integers));
}

/* What a call checks with the values at hand. */
static void check_parameter(Trace *trace, const Operand *parameter, const Array *array,
                            ow_type type) {
    const char *name = parameter->name->name, *need = NULL;
    if (parameter->kind <= OW_PARAMETER_MUTABLE) return;
    if (parameter->kind == OW_PARAMETER_SIZES) {
        if (rank_of(array) != 1 || count_of(array) > OW_MAX_RANK) need = "be a short list";
    } else if (count_of(array) >= 0 && count_of(array) != 1) {
        need = "have one element";
    }
    if (need)
        refuse(trace, OW_ERR_SHAPE, "%s must %s, but is %s", name, need, spell_array(trace, array));
    if (type ? type != array->type && !type_is_float(type) : !type_is_integer(array->type))
        refuse(trace, OW_ERR_TYPE, "%s is %s, but must be %s", name, spell_array(trace, array),
               type ? ow_type_name(type) : "of an integer type");
}

static Array *writable_like(const OwnCall *call, ow_type type, SizeList shape) {
    return (call->keeps_halves ? new_narrow_array : new_array)(call->trace, type, shape);
}

/* No value of a model ever changes, so a mut parameter is a copy. */
static void take_parameter(OwnCall *call, int position) {
    Trace *trace = call->trace;
    const Operand *parameter = operand_at(call, position);
    const Attribute *attribute = call->match.parameters[position].attribute;
    ow_type type = call->signature.operands[position].type;
    Array *array = call->arrays[position];
    if (!array && !attribute) return;
    if (!array) array = array_of_numbers(trace, attribute, type ? type : OW_I64);
    if (parameter->kind == OW_PARAMETER_SCALAR && type != array->type && type_is_integer(type) &&
        type_is_integer(array->type))
        array = COMPUTE(trace, type, array->shape, "cast_exactly", array);
    check_parameter(trace, parameter, array, type);
    if (parameter->kind == OW_PARAMETER_MUTABLE) {
        Array *copy = writable_like(call, type, array->shape);
        CALL(trace, "assign", copy, array);
        array = copy;
    } else if (call->keeps_halves) {
        array = rounded(trace, array, array->type);
    }
    call->arrays[position] = array;
}

/* ---- Results ---- */

static SizeList join_runs(void *trace, SizeList left, SizeList right) {
    return broadcast_shapes(trace, left, right);
}

static const Size *join_extents(void *trace, const Size *left, const Size *right,
                                const char *what) {
    return agreed_size(trace, left, right, what);
}

static void make_results(OwnCall *call) {
    Trace *trace = call->trace;
    const Definition *definition = call->definition;
    SizeList shapes[OW_MAX_OPERANDS] = {0};
    for (int i = 0; i < definition->parameter_count; i++) {
        const Operand *parameter = operand_at(call, i);
        Array *array = call->arrays[i];
        if (parameter->kind <= OW_PARAMETER_MUTABLE && array)
            shapes[i] = array->shape;
        else if (!operand_has_memory(parameter))
            shapes[i] =
                array ? sizes_in(trace, array)
                      : fixed_sizes(trace, INTEGERS((int64_t)parameter->fallback->number.bits));
        if (parameter->kind == OW_PARAMETER_SIZE || parameter->kind == OW_PARAMETER_INT)
            if (array) size_in(trace, array);
    }
    if (!infer_result_shapes(trace->ir, definition, &call->signature,
                             (ShapeJoins){trace, join_runs, join_extents}, shapes))
        give_up(trace);
    for (int i = definition->parameter_count; i < definition->operands.count; i++)
        call->arrays[i] = writable_like(call, call->signature.operands[i].type, shapes[i]);
}

/* Welding makes the results that are not there. */
static void run_call(OwnCall *call) {
    Trace *trace = call->trace;
    const Definition *definition = call->definition;
    ArrayList arguments = {0};
    trace->keeps_halves = call->keeps_halves;
    for (int i = 0; i < definition->operands.count; i++)
        PUSH(trace->context, arguments, call->arrays[i]);
    for (int i = 0; i < definition->type_variables.count; i++)
        PUSH(trace->context, arguments,
             type_argument(trace, definition->type_variables.items[i].name->name,
                           call->signature.types[i]));
    ArrayList operands = call_found(trace, trace->node->own, arguments);
    trace->keeps_halves = false;
    for (int i = definition->parameter_count; i < definition->operands.count; i++) {
        Array *result = call->arrays[i] = operands.items[i];
        result->type = call->signature.operands[i].type;
        result->is_wide = type_is_half(result->type) && !call->keeps_halves;
    }
}

static Array *own_operator(Trace *trace) {
    OwnCall call = {trace, trace->node->own->definition};
    raise_unless_ok(trace->context,
                    match_own_node(trace->node, &call.match, trace->context->error));
    EACH(operand, call.definition->operands) call.keeps_halves |= type_is_half(operand->type);
    choose_node_types(&call);
    for (int i = 0; i < call.definition->parameter_count; i++) take_parameter(&call, i);
    if (!trace->welding) make_results(&call);
    if (is_running(trace)) run_call(&call);
    for (int i = 0; i < trace->outputs.count; i++)
        set_output(trace, i, call.arrays[call.match.outputs[i]]);
    return call.arrays[call.match.outputs[0]];
}

const Rule own_rule = {"own operator", 0, 0, ANY_NUMBER, own_operator};
