/* Arrays and their views, as formulas in a program. */
#include "base/layout.h"
#include "compile/region.h"
#include "ir/bounds.h"
#include "onnx/trace/trace.h"

Buffer *add_operand(Program *program, const char *name, ow_type type, SizeList shape) {
    Buffer *buffer = add_temporary(program, name, type, shape);
    buffer->kind = BUFFER_OPERAND;
    buffer->alignment = WIDEST_ACCESS;
    return buffer;
}

void view_cache(Trace *trace, Array *array, const StateCache *cache) {
    SizeList indices = indices_over(trace->ir, array->shape);
    array->formula = (Formula){indices, expr_load(trace->ir, cache->buffer, indices, NULL)};
    array->cache = cache;
}

static const Buffer *constant_buffer(Trace *trace, const Array *array) {
    Welding *welding = trace->welding;
    const void **known = table_slot(trace->context, &welding->buffers, (const void *)&array->stored,
                                    sizeof(SharedTensor *));
    if (*known) return *known;
    Buffer *buffer = add_operand(welding->program, "constant", stored_type(array), array->shape);
    buffer->phase = ONCE;
    if (span_of(&array->stored->tensor).low) buffer->alignment = type_size(buffer->type);
    for (int d = 0; d < rank_of(array); d++)
        buffer->strides.items[d] = fixed_size(trace, array->stored->tensor.strides[d]);
    PUSH(trace->context, welding->constants, array->stored);
    PUSH(trace->context, welding->constant_buffers, buffer);
    return *known = buffer;
}

static const Expr *listed_element(Trace *trace, const Array *array, SizeList indices) {
    Ir *ir = trace->ir;
    const Expr *position = expr_size(ir, OW_I64, flat_position(ir, indices));
    const Expr *element = expr_size(ir, OW_I64, array->elements[0]);
    for (int i = 1; i < count_of(array); i++)
        element =
            expr_select(ir, expr_apply(ir, OP_EQUAL, position, expr_constant(ir, OW_I64, (Bits)i)),
                        expr_size(ir, OW_I64, array->elements[i]), element);
    element = expr_cast(ir, array->type, element);
    if (!element->indices.count) return element;
    Stage store = temporary_stage(trace->welding->program, "sizes", indices, element);
    PUSH(trace->context, trace->welding->program->stages, store);
    return store.target;
}

Formula formula_of(Trace *trace, Array *array) {
    if (array->formula.element) return array->formula;
    Ir *ir = trace->ir;
    SizeList indices = indices_over(ir, array->shape);
    ow_type type = stored_type(array);
    if (count_of(array) == 0) return (Formula){indices, expr_constant(ir, type, 0)};
    if (!array->stored && !array->elements)
        refuse(trace, OW_ERR_INTERNAL, "internal error: an array has only a shape");
    if (!array->stored) return (Formula){indices, listed_element(trace, array, indices)};
    if (element_bytes(&array->stored->tensor) == type_size(type))
        return (Formula){indices,
                         expr_constant(ir, type, scalar_load(type, array->stored->tensor.data))};
    return (Formula){indices, expr_load(ir, constant_buffer(trace, array), indices, NULL)};
}

static const Size *read_at(Trace *trace, const Expr *element) {
    const Welding *welding = trace->welding;
    if (element->kind == EXPR_CONSTANT) return fixed_size(trace, (int64_t)element->bits);
    if (element->kind != EXPR_LOAD || element->buffer->slot >= welding->operand_count)
        give_up(trace);
    return read_element(welding->trial, element->buffer,
                        fixed_value(trace, load_offset(trace->ir, element)));
}

const Size **read_formula(Trace *trace, const Array *array, int count) {
    const Size **elements = NEW_ARRAY(trace->context, const Size *, count);
    SizeList subscripts = spliced(trace, array->shape, 0, 0, SCALAR);
    for (int i = 0; i < count; i++) {
        int64_t rest = i;
        for (int d = rank_of(array) - 1; d >= 0; d--) {
            int64_t extent = fixed_value(trace, array->shape.items[d]);
            subscripts.items[d] = fixed_size(trace, rest % extent);
            rest /= extent;
        }
        elements[i] = read_at(trace, formula_at(trace->ir, array->formula, subscripts));
    }
    return elements;
}

static bool stays_within(Ir *ir, const Size *subscript, const Size *extent) {
    const Size *lowest = size_lowest(ir, subscript), *highest = size_highest(ir, subscript);
    return lowest && highest && guard_at_least(ir, lowest, 0) &&
           guard_holds(ir, highest, IS_LESS, extent);
}

static bool weld_if_empty(Trace *trace, Array *view) {
    if (!list_contains(view->shape, fixed_size(trace, 0))) return false;
    view->formula = whole_buffer(
        trace->ir, add_temporary(trace->welding->program, "empty", stored_type(view), view->shape));
    return true;
}

void weld_strided(Trace *trace, Array *view, Array *source, const Course *courses, int axis,
                  const Size *start) {
    Ir *ir = trace->ir;
    if (weld_if_empty(trace, view)) return;
    SizeList indices = indices_over(ir, view->shape),
             subscripts = spliced(trace, source->shape, 0, 0, SCALAR);
    for (int d = 0; d < subscripts.count; d++)
        subscripts.items[d] = d == axis ? start : fixed_size(trace, 0);
    for (int d = 0; d < indices.count; d++) {
        if (!courses[d].step || size_is(view->shape.items[d], 1)) continue;
        const Size **subscript = &subscripts.items[courses[d].axis];
        *subscript = size_add(ir, *subscript, size_scale(ir, indices.items[d], courses[d].step));
    }
    for (int d = 0; d < subscripts.count; d++)
        if (!stays_within(ir, subscripts.items[d], source->shape.items[d]))
            refuse(trace, OW_ERR_SHAPE, "a part of shape %s reaches outside %s",
                   spell_shape(trace, view->shape), spell_array(trace, source));
    view->formula = (Formula){indices, formula_at(ir, formula_of(trace, source), subscripts)};
}

/* The fewest leading dimensions of each shape that have as many elements as each other. */
static void find_run(Ir *ir, SizeList old, SizeList new, int *old_count, int *new_count) {
    for (*old_count = 1; *old_count <= old.count; ++*old_count) {
        const Size *count = size_product(ir, list_slice(old, 0, *old_count));
        for (*new_count = 0; *new_count <= new.count; ++*new_count) {
            const Size *other = size_product(ir, list_slice(new, 0, *new_count));
            bool may_be_chance = size_is_constant(count) != size_is_constant(other);
            if (!may_be_chance && guard_holds(ir, count, IS_EQUAL, other)) return;
        }
    }
    *old_count = old.count;
    *new_count = new.count;
}

/* Dimensions pair up in runs, so that one which a reshape leaves alone keeps its bare subscript. */
void weld_reshaped(Trace *trace, Array *view, Array *source) {
    Ir *ir = trace->ir;
    if (weld_if_empty(trace, view)) return;
    SizeList indices = indices_over(ir, view->shape);
    SizeList subscripts = spliced(trace, source->shape, 0, 0, SCALAR);
    for (int old = 0, new = 0, old_count, new_count; old < subscripts.count;
         old += old_count, new += new_count) {
        find_run(ir, list_slice(source->shape, old, subscripts.count - old),
                 list_slice(view->shape, new, indices.count - new), &old_count, &new_count);
        const Size *position = fixed_size(trace, 0);
        for (int d = new; d < new + new_count; d++)
            if (!size_is(view->shape.items[d], 1))
                position =
                    size_add(ir, size_mul(ir, position, view->shape.items[d]), indices.items[d]);
        for (int d = old + old_count - 1; d >= old; d--) {
            subscripts.items[d] =
                d > old ? size_mod(ir, position, source->shape.items[d]) : position;
            position = size_div(ir, position, source->shape.items[d]);
        }
    }
    view->formula = (Formula){indices, formula_at(ir, formula_of(trace, source), subscripts)};
}

/* Not a call, which would widen half floats, and lose the bits of their NaNs. */
Array *weld_reinterpreted(Trace *trace, Array *source, ow_type type) {
    Array *result = new_narrow_array(trace, type, source->shape);
    Formula formula = formula_of(trace, source);
    formula.element = expr_bitcast(trace->ir, type, formula.element);
    copy_formula(trace->welding->program, result->formula, formula);
    return result;
}
