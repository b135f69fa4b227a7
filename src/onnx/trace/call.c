/* Calls of `.ow` operators from rules. */
#include "base/layout.h"
#include "base/scalar.h"
#include "call/module.h"
#include "onnx/trace/trace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct Generated {
    struct Generated *next;
    ow_module *module;
    char text[];
} Generated;

void free_generated(GeneratedOperators *operators) {
    for (Generated *entry; (entry = operators->first); free(entry)) {
        operators->first = entry->next;
        ow_module_free(entry->module);
    }
}

/* Two threads may both add a text, which does no harm. */
static ow_status find_generated(GeneratedOperators *operators, const char *text, ow_operator **op,
                                ow_error *error) {
    Generated *entry = operators->first;
    while (entry && !same_text(entry->text, text)) entry = entry->next;
    if (!entry) {
        size_t length = strlen(text);
        entry = malloc(sizeof *entry + length + 1);
        if (!entry) return fail_to_allocate(error, sizeof *entry + length + 1);
        memcpy(entry->text, text, length + 1);
        ow_status status = ow_compile(text, length, "<generated>", &entry->module, error);
        if (status != OW_OK) {
            free(entry);
            return status;
        }
        entry->next = operators->first;
        while (!atomic_compare_exchange_weak(&operators->first, &entry->next, entry)) continue;
    }
    *op = ow_operator_at(entry->module, ow_operator_count(entry->module) - 1);
    return OW_OK;
}

static ow_status find_operator(GeneratedOperators *generated, const char *name, ow_operator **op,
                               ow_error *error) {
    static ow_module *_Atomic onnx_operators;
    if (strncmp(name, "op ", 3) == 0) return find_generated(generated, name, op, error);
    ow_module *module;
    TRY(open_embedded_module(embedded_onnx_operators, &onnx_operators, &module, error));
    for (int i = 0; (*op = ow_operator_at(module, i)); i++)
        if (same_text(ow_operator_name(*op), name)) return OW_OK;
    TRY(ow_standard_module(&module, error));
    return ow_operator_find(module, name, op, error);
}

static Array *as_number(Array *array) {
    array->is_number = true;
    return array;
}

Array *size_number(Trace *trace, const Size *size) {
    return as_number(array_of_sizes(trace, OW_I64, SCALAR, SHAPE(size)));
}

Array *size_numbers(Trace *trace, SizeList sizes) {
    return array_of_sizes(trace, OW_I64, SHAPE(fixed_size(trace, sizes.count)), sizes);
}

Array *integer_argument(Trace *trace, int64_t value) {
    return size_number(trace, fixed_size(trace, value));
}

Array *real_argument(Trace *trace, double value) {
    return as_number(array_of_reals(trace, OW_F64, SCALAR, ONE(RealList, &value)));
}

static bool widens(const Trace *trace) {
    return !trace->keeps_halves && !(trace->welding && trace->welding->is_of_operator);
}

Array *type_argument(Trace *trace, const char *variable, ow_type type) {
    Array *array = bare_array(trace, widens(trace) ? wide_type(storage_type(type)) : type, SCALAR);
    array->variable = variable;
    return array;
}

ow_argument tensor_argument(const Trace *trace, const ow_operator *op, int position,
                            const ow_tensor *tensor) {
    ow_argument argument = ow_arg_tensor(ow_operand_name(op, position), tensor);
    if (widens(trace) && type_is_half(tensor->type) &&
        !operand_is_written(&op->definition->operands.items[position]))
        argument.kind = ARGUMENT_WIDENED;
    return argument;
}

static ow_argument argument_for(Trace *trace, const Array *array, const ow_operator *op,
                                int position) {
    const char *name = ow_operand_name(op, position);
    const ow_tensor *tensor = &array->stored->tensor;
    int64_t limit = trace->machine->most_bytes;
    if (limit && span_of(tensor).count > limit / type_size(tensor->type))
        refuse(trace, OW_ERR_UNSUPPORTED, "%s would take more than %" PRId64 " bytes",
               describe_tensor(tensor).text, limit);
    if (!array->is_number) return tensor_argument(trace, op, position, tensor);
    Bits bits = scalar_load(tensor->type, tensor->data);
    return array->type == OW_I64 ? ow_arg_integer(name, (int64_t)bits)
                                 : ow_arg_real(name, scalar_to_double(OW_F64, bits));
}

CallArguments list_arguments(Trace *trace, const ow_operator *op, ArrayList arrays,
                             ArgumentMaker *make) {
    CallArguments made = {0};
    EACH(item, arrays) {
        Array *array = *item;
        if (array && array->variable) {
            PUSH(trace->context, made.list, ow_arg_type(array->variable, array->type));
            continue;
        }
        if (array) PUSH(trace->context, made.list, make(trace, array, op, made.operands.count));
        PUSH(trace->context, made.operands, array);
    }
    return made;
}

ArrayList call_found(Trace *trace, ow_operator *op, ArrayList arguments) {
    if (!trace->machine) return weld_operator_call(trace, op, arguments);
    CallArguments call = list_arguments(trace, op, arguments, argument_for);
    raise_unless_ok(trace->context, evaluate_call(op, call.list.items, call.list.count,
                                                  &trace->machine->budget, trace->context->error));
    return call.operands;
}

void call_with(Trace *trace, const char *op, ArrayList arguments) {
    if (!is_running(trace)) return;
    ow_operator *found = NULL;
    GeneratedOperators *generated =
        trace->machine ? trace->machine->generated : trace->welding->generated;
    raise_unless_ok(trace->context, find_operator(generated, op, &found, trace->context->error));
    call_found(trace, found, arguments);
}

Array *compute_with(Trace *trace, ow_type type, SizeList shape, const char *op,
                    ArrayList arguments) {
    Array *result = (trace->machine ? new_array : bare_array)(trace, type, shape);
    if (!is_running(trace)) return result;
    result->is_wide = type_is_half(type);
    ArrayList all = {0};
    EACH(argument, arguments) PUSH(trace->context, all, *argument);
    PUSH(trace->context, all, result);
    call_with(trace, op, all);
    return result;
}

Array *copied(Trace *trace, Array *source, ow_type type) {
    Array *copy = new_array(trace, type, source->shape);
    CALL(trace, "assign", copy, source);
    return copy;
}

/* The room after a past is for the node that leads to the present. Any other makes a copy. */
static bool has_room_after(Trace *trace, const Array *past, int axis, SizeList shape) {
    if (!past->cache || past->extender || (past->cache->axis >= 0 && past->cache->axis != axis))
        return false;
    bool has_room = !trace->welding;
    EACH(grower, past->cache->growers) has_room |= *grower == trace->node;
    for (int d = 0; has_room && d < shape.count; d++)
        has_room = d == axis || !surely_differ(trace, past->shape.items[d], shape.items[d]);
    return has_room;
}

static Array *extended_in_place(Trace *trace, Array *past, int axis, SizeList shape) {
    Array *all = bare_array(trace, past->type, shape);
    const Size **longest = &trace->welding->cache_length, *length = all->shape.items[axis];
    *longest = *longest ? size_max(trace->ir, *longest, length) : length;
    view_cache(trace, all, past->cache);
    past->extender = trace->node;
    return all;
}

static const StateCache *note_grower(Trace *trace, const StateCache *before, int axis) {
    StateCache after = {before->buffer, axis};
    EACH(grower, before->growers) PUSH(trace->context, after.growers, *grower);
    PUSH(trace->context, after.growers, trace->node);
    return duplicate(trace->context, &after, sizeof after);
}

Array *extended(Trace *trace, Array *past, int axis, SizeList shape) {
    bool has_room = has_room_after(trace, past, axis, shape);
    if (has_room && trace->welding) return extended_in_place(trace, past, axis, shape);
    Array *all = new_array(trace, past->type, shape);
    const Size *before = past->shape.items[axis];
    if (has_room) all->cache = note_grower(trace, past->cache, axis);
    if (is_running(trace) && !size_is(before, 0))
        CALL(trace, "assign", sliced(trace, all, axis, fixed_size(trace, 0), before, 1), past);
    return all;
}

Array *cast_to(Trace *trace, Array *source, ow_type type) {
    return source->type == type ? source : copied(trace, source, type);
}

Array *rounded(Trace *trace, Array *source, ow_type type) {
    if (source->type == type && !source->is_wide) return source;
    Array *copy = new_narrow_array(trace, type, source->shape);
    CALL(trace, "assign", copy, source);
    return copy;
}

Array *lowest_bits(Trace *trace, Array *source, ow_type type) {
    int bits = type_bits(type), half = storage_type(type) == OW_I8 ? 1 << (bits - 1) : 0;
    return COMPUTE(trace, type, source->shape, "wrap_bits", source, integer_argument(trace, bits),
                   integer_argument(trace, half));
}
