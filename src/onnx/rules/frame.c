/* A tensor within a border of one value. */
#include "onnx/rules/movement.h"

static void fill_part(Trace *trace, Array *frame, int axis, const Size *start, const Size *count,
                      Array *value) {
    if (!surely_less(trace, fixed_size(trace, 0), count)) return;
    CALL(trace, "assign", sliced(trace, frame, axis, start, count, 1), value);
}

/* The inside is written first, so that whoever computes it can store it there. */
Array *framed(Trace *trace, Array *x, SizeList before, SizeList shape, Array *value) {
    if (list_equals(shape, x->shape)) return x;
    Array *frame = new_array(trace, x->type, shape), *inside = frame;
    if (!is_running(trace)) return frame;
    for (int d = 0; d < shape.count; d++)
        inside = sliced(trace, inside, d, before.items[d], x->shape.items[d], 1);
    CALL(trace, "assign", inside, x);
    Array *rest = frame;
    for (int d = 0; d < shape.count; d++) {
        const Size *end = size_add(trace->ir, before.items[d], x->shape.items[d]);
        fill_part(trace, rest, d, fixed_size(trace, 0), before.items[d], value);
        fill_part(trace, rest, d, end, size_sub(trace->ir, shape.items[d], end), value);
        rest = sliced(trace, rest, d, before.items[d], x->shape.items[d], 1);
    }
    return frame;
}
