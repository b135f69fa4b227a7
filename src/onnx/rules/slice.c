/* Operators that cut a tensor into parts, or put parts together. */
#include "onnx/rules/movement.h"

#include <inttypes.h>

/* A start or an end as a position, which may lie outside the extent. */
static const Size *position_of(Trace *trace, const Size *given, const Size *extent) {
    Ir *ir = trace->ir;
    if (given == extent || (size_is_constant(given) && given->hint >= BEYOND_EXTENTS))
        return extent;
    if (size_is_constant(given) && given->hint <= -BEYOND_EXTENTS) return fixed_size(trace, -1);
    const Size *below_zero = greater_size(trace, size_scale(ir, given, -1), fixed_size(trace, 0));
    const Size *is_negative = lesser_size(trace, fixed_size(trace, 1), below_zero);
    return size_add(ir, given, size_mul(ir, is_negative, extent));
}

static Array *slice_axis(Trace *trace, Array *x, int axis, const Size *start, const Size *end,
                         int64_t step) {
    Ir *ir = trace->ir;
    const Size *extent = x->shape.items[axis], *zero = fixed_size(trace, 0), *distance;
    if (step == 0) refuse(trace, OW_ERR_SHAPE, "the step along axis %d is 0", axis);
    /* As in ONNX Runtime, the largest integer means "to the end" in either direction. */
    if (step < 0 && (size_is(end, INT32_MAX) || size_is(end, INT64_MAX)))
        end = fixed_size(trace, INT64_MIN);
    start = position_of(trace, start, extent);
    end = position_of(trace, end, extent);
    const Size *first = greater_size(trace, start, zero);
    if (step > 0) {
        end = lesser_size(trace, end, extent);
        distance = lesser_size(trace, size_sub(ir, end, start), end); /* end - first, but plainer */
    } else {
        first = lesser_size(trace, first, size_offset(ir, extent, -1));
        distance = size_sub(ir, first, greater_size(trace, end, fixed_size(trace, -1)));
    }
    if (distance != extent) distance = greater_size(trace, distance, zero);
    int64_t stride =
        step > BEYOND_EXTENTS || step < -BEYOND_EXTENTS ? BEYOND_EXTENTS : imaxabs(step);
    const Size *count = size_ceil_div(ir, distance, fixed_size(trace, stride));
    /* A step that is never taken must not overflow a plan's strides. */
    if (trace->welding && stride >= INT32_MAX &&
        surely_at_most(trace, distance, fixed_size(trace, stride)))
        return sliced(trace, x, axis, first, lesser_size(trace, distance, fixed_size(trace, 1)), 0);
    if (!is_running(trace) && count != extent && !is_plain_size(count))
        count = unknown_extent(trace);
    return sliced(trace, x, axis, first, count, step);
}

/* An input from opset 10 on, and an attribute before. */
static SizeList slice_bounds(Trace *trace, int position, const char *name) {
    if (trace->opset >= 10) {
        require_rank(trace, required_input(trace, position), 1, 1, name);
        return sizes_in(trace, required_input(trace, position));
    }
    if (!has_attribute(trace, name))
        refuse(trace, OW_ERR_MODEL, "the attribute '%s' is missing", name);
    return fixed_sizes(trace, integers_attribute(trace, name));
}

static Array *slice(Trace *trace) {
    Array *x = required_input(trace, 0);
    promise_rank(trace, x->type, rank_of(x));
    SizeList starts = slice_bounds(trace, 1, "starts"), ends = slice_bounds(trace, 2, "ends");
    if (starts.count != ends.count)
        refuse(trace, OW_ERR_SHAPE, "there are %d starts, but %d ends", starts.count, ends.count);
    IntegerList axes = listed_axes(trace, integers_from(trace, 3, "axes"), ends.count, rank_of(x));
    SizeList steps = {0};
    if (optional_input(trace, 4))
        steps = listed_sizes(trace, required_input(trace, 4), ends.count, "steps");
    for (int i = 0; i < axes.count; i++) {
        int axis = (int)axes.items[i];
        const Size *step = steps.count ? steps.items[i] : fixed_size(trace, 1);
        x = is_running(trace) || size_is_constant(step)
                ? slice_axis(trace, x, axis, starts.items[i], ends.items[i],
                             fixed_value(trace, step))
                : bare_array(trace, x->type,
                             spliced(trace, x->shape, axis, 1, unknown_shape(trace, 1)));
    }
    return x;
}

/* From opset 18 on, the last may be shorter. */
static SizeList equal_parts(Trace *trace, const Size *extent, int count) {
    Ir *ir = trace->ir;
    int64_t wanted = integer_attribute(trace, "num_outputs", count);
    if (wanted != count)
        refuse(trace, OW_ERR_MODEL, "num_outputs is %" PRId64 ", but it has %d outputs", wanted,
               count);
    const Size *part =
        (trace->opset < 18 ? size_div : size_ceil_div)(ir, extent, fixed_size(trace, count));
    const Size *last = size_sub(ir, extent, size_scale(ir, part, count - 1));
    if (trace->opset < 18 ? surely_differ(trace, last, part)
                          : surely_less(trace, last, fixed_size(trace, 0)))
        refuse(trace, OW_ERR_SHAPE, "an extent of %s does not split into %d equal parts",
               spell_size(trace, extent), count);
    SizeList parts = {0};
    for (int i = 1; i <= count; i++)
        PUSH(trace->context, parts, i < count || trace->opset < 18 ? part : last);
    return parts;
}

static SizeList given_parts(Trace *trace, const Size *extent, int count) {
    Array *given = optional_input(trace, 1);
    SizeList parts =
        given ? sizes_in(trace, given) : fixed_sizes(trace, integers_attribute(trace, "split"));
    if (!parts.count) return equal_parts(trace, extent, count);
    if (has_attribute(trace, "num_outputs"))
        refuse(trace, OW_ERR_MODEL, "it has both split and num_outputs");
    if (parts.count != count)
        refuse(trace, OW_ERR_SHAPE, "split names %d parts, but it has %d outputs", parts.count,
               count);
    const Size *total = fixed_size(trace, 0);
    EACH(part, parts)
        total = size_add(trace->ir, total, require_nonnegative(trace, *part, "a part"));
    agreed_size(trace, total, extent, "the sum of the parts and the extent");
    return parts;
}

static Array *split(Trace *trace) {
    Array *x = required_input(trace, 0);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", 0), rank_of(x));
    if (!trace->outputs.count) refuse(trace, OW_ERR_MODEL, "it has no outputs");
    promise_rank(trace, x->type, rank_of(x));
    SizeList parts = given_parts(trace, x->shape.items[axis], trace->outputs.count);
    const Size *start = fixed_size(trace, 0);
    for (int i = 0; i < parts.count; i++) {
        set_output(trace, i, sliced(trace, x, axis, start, parts.items[i], 1));
        start = size_add(trace->ir, start, parts.items[i]);
    }
    return trace->outputs.items[0];
}

/* The extents beside the axis. A part that is empty along the axis has no say in them, as a model
 * may start from a placeholder such as [0, 0]. If all are, the first one has. */
static SizeList extents_beside(Trace *trace, int axis) {
    const Size *zero = fixed_size(trace, 0);
    SizeList agreed = {0};
    ArrayList undecided = {0}; /* when inferring, those that may be empty */
    bool has_part = false;
    EACH(part, trace->inputs) {
        SizeList own = spliced(trace, (*part)->shape, axis, 1, SCALAR);
        if (surely_less(trace, zero, (*part)->shape.items[axis])) {
            agreed =
                has_part ? agreed_shape(trace, agreed, own, "the extents beside the axis") : own;
            has_part = true;
        } else if ((*part)->shape.items[axis] != zero && !is_running(trace)) {
            PUSH(trace->context, undecided, *part);
        }
    }
    if (has_part) return agreed;
    SizeList first = spliced(trace, required_input(trace, 0)->shape, axis, 1, SCALAR);
    EACH(part, undecided) {
        for (int d = 0; d < first.count; d++) {
            const Size *extent = (*part)->shape.items[d + (d >= axis)];
            note_agreement(trace, first.items[d], extent);
            if (first.items[d] != extent) first.items[d] = unknown_extent(trace);
        }
    }
    return first;
}

static SizeList joined_shape(Trace *trace, int axis) {
    Array *first = required_input(trace, 0);
    const Size *total = first->shape.items[axis];
    for (int i = 1; i < trace->inputs.count; i++) {
        Array *part = required_input(trace, i);
        require_same_type(trace, first, part);
        require_rank(trace, part, rank_of(first), rank_of(first), "each input");
        total = size_add(trace->ir, total, part->shape.items[axis]);
        if (!is_running(trace) && !is_plain_size(total)) total = unknown_extent(trace);
    }
    return spliced(trace, extents_beside(trace, axis), axis, 0, SHAPE(total));
}

static Array *concat(Trace *trace) {
    Array *first = required_input(trace, 0);
    int axis = normal_axis(trace, required_integer(trace, "axis"), rank_of(first));
    if (trace->inputs.count == 1) return first;
    Array *y = extended(trace, first, axis, joined_shape(trace, axis));
    const Size *start = first->shape.items[axis];
    for (int i = 1; is_running(trace) && i < trace->inputs.count; i++) {
        const Size *extent = required_input(trace, i)->shape.items[axis];
        if (size_is(extent, 0)) continue;
        CALL(trace, "assign", sliced(trace, y, axis, start, extent, 1), required_input(trace, i));
        start = size_add(trace->ir, start, extent);
    }
    return y;
}

const Rule slice_rules[] = {{"Slice", 1, 1, 5, slice},
                            {"Split", 2, 1, 2, split},
                            {"Concat", 4, 1, ANY_NUMBER, concat},
                            {NULL}};
