#include "onnx/rules/operands.h"

static bool type_holds(ow_type type, Holding holding) {
    switch (holding) {
    case HOLDS_NUMBERS: return type != OW_BOOL && !type_is_narrow(type);
    case HOLDS_FLOATS: return type_is_float(type);
    case HOLDS_INTEGERS: return type_is_integer(type);
    default: return type == OW_BOOL;
    }
}

Array *input_holding(Trace *trace, int position, Holding holding) {
    static const char *const names[] = {"numbers", "floats", "integers", "bools"};
    Array *array = required_input(trace, position);
    if (!type_holds(array->type, holding))
        refuse(trace, OW_ERR_TYPE, "input %d is %s, but must hold %s", position,
               spell_array(trace, array), names[holding]);
    return array;
}

Array *input_like(Trace *trace, int position, const Array *other) {
    Array *array = required_input(trace, position);
    require_same_type(trace, other, array);
    return array;
}

Array *combined(Trace *trace, ow_type type, const char *op, Array *left, Array *right) {
    SizeList shape = broadcast_shapes(trace, left->shape, right->shape);
    return COMPUTE(trace, type, shape, op, left, right);
}

Array *row_input(Trace *trace, int position, const Array *x) {
    Array *row = input_like(trace, position, x);
    agreed_shape(trace, row->shape, SHAPE(extent_of(trace, x, -1)),
                 format_text(trace->context, "the shapes of input %d and of a row", position));
    return row;
}

Array *plus_row(Trace *trace, Array *x, int position) {
    if (!optional_input(trace, position)) return x;
    return combined(trace, x->type, "add", x, row_input(trace, position, x));
}
