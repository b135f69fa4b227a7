/* Views of arrays. The elements that inference follows go through the same strides as data. */
#include "base/layout.h"
#include "ir/bounds.h"
#include "onnx/trace/trace.h"

static Array *bare_view(Trace *trace, const Array *source, SizeList shape) {
    Array *view = bare_array(trace, source->type, shape);
    view->is_wide = source->is_wide;
    return view;
}

/* False unless every extent is known. */
static bool set_extents(ow_tensor *tensor, SizeList shape) {
    tensor->rank = shape.count;
    for (int d = 0; d < shape.count; d++) {
        if (!size_is_constant(shape.items[d])) return false;
        tensor->shape[d] = shape.items[d]->hint;
    }
    return true;
}

/* Its data, or its followed elements as a tensor of pointers. */
static bool find_contents(const Trace *trace, const Array *array, ow_tensor *contents) {
    if (trace->machine) {
        *contents = array->stored->tensor;
        return true;
    }
    if (!array->elements || !set_extents(contents, array->shape)) return false;
    *contents = ow_tensor_view(array->elements, integer_type(sizeof(const Size *), false),
                               contents->rank, contents->shape);
    return true;
}

static void set_contents(Trace *trace, Array *view, const Array *source,
                         const ow_tensor *contents) {
    if (trace->machine) {
        SharedTensor **place = place_for_stored(trace);
        raise_unless_ok(trace->context,
                        shared_view(source->stored, contents, place, trace->context->error));
        view->stored = *place;
        view->stored->type = view->type;
    } else if (span_of(contents).count <= MOST_FOLLOWED) {
        view->elements = NEW_ARRAY(trace->context, const Size *, span_of(contents).count);
        ow_tensor dense =
            ow_tensor_view(view->elements, contents->type, contents->rank, contents->shape);
        copy_elements(&dense, contents);
    }
}

/* From `start` on along the axis of `first`. Whatever a rule asks for, no view leaves its source.
 */
static bool follow_courses(const ow_tensor *source, const Course *courses, Course first,
                           ow_tensor *view) {
    int64_t lowest[OW_MAX_RANK] = {0}, highest[OW_MAX_RANK] = {0}, reach;
    for (int d = 0; d < view->rank; d++) view->strides[d] = 0;
    if (span_of(view).count == 0) return true;
    lowest[first.axis] = highest[first.axis] = first.step;
    for (int d = 0; d < view->rank; d++) {
        if (view->shape[d] == 1 || courses[d].step == 0) continue;
        int axis = courses[d].axis;
        int64_t *end = courses[d].step < 0 ? &lowest[axis] : &highest[axis];
        if (__builtin_mul_overflow(view->shape[d] - 1, courses[d].step, &reach) ||
            __builtin_add_overflow(*end, reach, end) ||
            __builtin_mul_overflow(source->strides[axis], courses[d].step, &view->strides[d]))
            return false;
    }
    for (int d = 0; d < source->rank; d++)
        if (lowest[d] < 0 || highest[d] >= source->shape[d]) return false;
    if (first.step) view->data = pointer_at(source->data, first.step * source->strides[first.axis]);
    return true;
}

static Array *view_contents(Trace *trace, Array *source, SizeList shape, const Course *courses,
                            int axis, const Size *start) {
    Array *view = bare_view(trace, source, shape);
    ow_tensor before, after;
    if (!find_contents(trace, source, &before)) return view;
    after = before;
    if (!set_extents(&after, shape) || !(trace->machine || size_is_constant(start))) return view;
    if (!follow_courses(&before, courses, (Course){axis, fixed_value(trace, start)}, &after))
        refuse(trace, OW_ERR_SHAPE, "a part of shape %s reaches outside %s",
               spell_shape(trace, shape), spell_array(trace, source));
    set_contents(trace, view, source, &after);
    return view;
}

static Array *view_from(Trace *trace, Array *source, SizeList shape, const Course *courses,
                        int axis, const Size *start) {
    Array *view = view_contents(trace, source, shape, courses, axis, start);
    if (trace->welding && !view->elements) weld_strided(trace, view, source, courses, axis, start);
    return view;
}

Array *strided(Trace *trace, Array *source, SizeList shape, const Course *courses) {
    return view_from(trace, source, shape, courses, 0, fixed_size(trace, 0));
}

Array *sliced(Trace *trace, Array *source, int axis, const Size *start, const Size *count,
              int64_t step) {
    Course courses[OW_MAX_RANK];
    for (int d = 0; d < rank_of(source); d++) courses[d] = (Course){d, d == axis ? step : 1};
    SizeList shape = spliced(trace, source->shape, axis, 1, SHAPE(count));
    return view_from(trace, source, shape, courses, axis, start);
}

Array *transposed(Trace *trace, Array *source, IntegerList order) {
    if (order.count != rank_of(source))
        refuse(trace, OW_ERR_SHAPE, "%d axes cannot put %s in order", order.count,
               spell_array(trace, source));
    axis_set(trace, order, order.count);
    Course courses[OW_MAX_RANK];
    const Size *shape[OW_MAX_RANK];
    for (int d = 0; d < order.count; d++) {
        courses[d] = (Course){normal_axis(trace, order.items[d], order.count), 1};
        shape[d] = source->shape.items[courses[d].axis];
    }
    return strided(trace, source, (SizeList){shape, order.count}, courses);
}

Array *moved_axis(Trace *trace, Array *source, int from, int to) {
    int64_t order[OW_MAX_RANK];
    for (int d = 0, other = 0; d < rank_of(source); d++) {
        other += other == from;
        order[d] = d == to ? from : other++;
    }
    return transposed(trace, source, (IntegerList){order, rank_of(source)});
}

Array *broadcast_to(Trace *trace, Array *source, SizeList shape) {
    Course courses[OW_MAX_RANK] = {{0}};
    int added = shape.count - rank_of(source);
    bool fits = added >= 0;
    for (int d = 0; fits && d < rank_of(source) && shape.count <= OW_MAX_RANK; d++) {
        const Size *extent = source->shape.items[d];
        const Size *wanted = shape.items[added + d];
        if (size_is(extent, 1)) continue;
        if (trace->welding && extent->hint != wanted->hint && guard_equals(trace->ir, extent, 1))
            continue;
        courses[added + d] = (Course){d, 1};
        fits = !(is_running(trace) || size_is_constant(extent)) ||
               !surely_differ(trace, extent, wanted);
    }
    if (!fits)
        refuse(trace, OW_ERR_SHAPE, "%s does not broadcast to %s", spell_array(trace, source),
               spell_shape(trace, shape));
    return strided(trace, source, shape, courses);
}

Array *reinterpreted(Trace *trace, Array *source, ow_type type) {
    if (type == source->type) return source;
    if (type_size(type) != type_size(source->type))
        refuse(trace, OW_ERR_TYPE, "cannot read %s as %s, which has another width",
               spell_array(trace, source), ow_type_name(type));
    Array *view = bare_array(trace, type, source->shape);
    if (!is_running(trace)) return view;
    source = rounded(trace, source, source->type);
    if (trace->welding) return weld_reinterpreted(trace, source, type);
    ow_tensor contents = source->stored->tensor;
    contents.type = type;
    set_contents(trace, view, source, &contents);
    return view;
}

Array *relabelled(Trace *trace, Array *source, ow_type type) {
    if (type == source->type) return source;
    Array *view = bare_array(trace, type, source->shape);
    if (trace->welding) view->formula = formula_of(trace, source);
    if (trace->machine) set_contents(trace, view, source, &source->stored->tensor);
    return view;
}

/* From the innermost dimension out, the view takes its extents from runs of evenly spaced elements.
 */
static bool find_strides(const ow_tensor *source, ow_tensor *view) {
    int64_t left = 1, stride = 0;
    int next = source->rank - 1;
    for (int d = view->rank - 1; d >= 0; d--) {
        for (; view->shape[d] > 0 && left % view->shape[d] != 0 && next >= 0; next--) {
            if (source->shape[next] == 1) continue;
            if (left == 1) stride = source->strides[next];
            if (source->strides[next] != stride * left) return false;
            left *= source->shape[next];
        }
        view->strides[d] = stride;
        stride *= view->shape[d];
        left /= view->shape[d] ? view->shape[d] : 1;
    }
    return true;
}

Array *reshaped(Trace *trace, Array *source, SizeList shape) {
    Array *view = bare_view(trace, source, shape);
    const Size *count = size_product(trace->ir, shape);
    if (surely_differ(trace, count, size_product(trace->ir, source->shape)))
        refuse(trace, OW_ERR_SHAPE, "cannot reshape %s to %s", spell_array(trace, source),
               spell_shape(trace, shape));
    ow_tensor before, after;
    if (trace->welding && !source->elements) weld_reshaped(trace, view, source);
    if (!find_contents(trace, source, &before)) return view;
    after = before;
    if (!set_extents(&after, shape)) return view;
    if (size_is(count, 0))
        tensor_set_view(&after, after.data, after.type, after.rank, after.shape);
    else if (!find_strides(&before, &after))
        return reshaped(trace, copied(trace, source, source->type), shape);
    set_contents(trace, view, source, &after);
    return view;
}
