/* A tensor within a border of one value. */
#include "onnx/rules/movement.h"

/* A plan is for extents of 0, of 1, or of more, so a width that changes with the sizes is made at
 * least 2. One that was read from data is in such a class already. */
static const Size *steady_width(Trace *trace, const Size *width) {
    if (!trace->welding || size_is_constant(width) || width->kind == SIZE_SYMBOL) return width;
    return greater_size(trace, width, fixed_size(trace, 2));
}

Margins steady_margins(Trace *trace, const Size *before, const Size *inside, const Size *whole) {
    Ir *ir = trace->ir;
    const Size *after = size_sub(ir, whole, size_add(ir, before, inside));
    Margins margins = {steady_width(trace, before), steady_width(trace, after)};
    margins.whole = size_add(ir, inside, size_add(ir, margins.before, margins.after));
    margins.surplus = size_sub(ir, margins.before, before);
    return margins;
}

static void fill_part(Trace *trace, Array *frame, int axis, const Size *start, const Size *count,
                      Array *value) {
    if (!size_is(count, 0))
        CALL(trace, "assign", sliced(trace, frame, axis, start, count, 1), value);
}

/* The inside is written first, so that whoever computes it can store it there. */
Array *framed(Trace *trace, Array *x, SizeList before, SizeList shape, Array *value) {
    if (list_equals(shape, x->shape)) return x;
    if (!is_running(trace)) return new_array(trace, x->type, shape);
    Margins margins[OW_MAX_RANK];
    SizeList room = {0};
    for (int d = 0; d < shape.count; d++) {
        margins[d] = steady_margins(trace, before.items[d], x->shape.items[d], shape.items[d]);
        PUSH(trace->context, room, margins[d].whole);
    }
    Array *frame = new_array(trace, x->type, room), *inside = frame, *rest = frame;
    for (int d = 0; d < shape.count; d++)
        inside = sliced(trace, inside, d, margins[d].before, x->shape.items[d], 1);
    CALL(trace, "assign", inside, x);
    for (int d = 0; d < shape.count; d++) {
        const Size *end = size_add(trace->ir, margins[d].before, x->shape.items[d]);
        fill_part(trace, rest, d, fixed_size(trace, 0), margins[d].before, value);
        fill_part(trace, rest, d, end, margins[d].after, value);
        rest = sliced(trace, rest, d, margins[d].before, x->shape.items[d], 1);
        frame = sliced(trace, frame, d, margins[d].surplus, shape.items[d], 1);
    }
    return frame;
}
