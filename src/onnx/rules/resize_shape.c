/* The extents and scales of Resize and Upsample, from whichever form a node gives them in.
 *
 * Each axis that may change costs a pass over the tensor, and is right also where it does not. So
 * a plan asks only of the batch and the channels whether they stay, and serves any other scale. */
#include "onnx/rules/resize.h"

#include <inttypes.h>
#include <math.h>

enum {
    EXACT_IN_F32 = 1 << 24,
    FINEST_FRACTION = 256 /* a scale that is a multiple of 1 / this applies to symbols too */
};

typedef enum Policy { STRETCH, NOT_LARGER, NOT_SMALLER } Policy;

/* Before opset 13, an empty tensor stands for an input that is left out. */
static Array *given_input(Trace *trace, int position) {
    Array *array = optional_input(trace, position);
    return array && !size_is(size_product(trace->ir, array->shape), 0) ? array : NULL;
}

static void require_count(Trace *trace, const char *name, int64_t count, int needed) {
    if (count != needed)
        refuse(trace, OW_ERR_SHAPE, "%s has %" PRId64 " values, but needs %d", name, count, needed);
}

/* Of the `position`th value in a list. */
static Array *element_at(Trace *trace, Array *list, int position) {
    const Size *one = fixed_size(trace, 1);
    list = reshaped(trace, list, SHAPE(size_product(trace->ir, list->shape)));
    return reshaped(trace, sliced(trace, list, 0, fixed_size(trace, position), one, 1), SCALAR);
}

static bool changes_axis(const Resizing *resizing, int axis) {
    EACH(stretch, resizing->stretches)
        if (stretch->axis == axis) return stretch->scale != 1 || stretch->is_cropped;
    return false;
}

/* Where the second axis changes, the channels are taken to come last. */
static bool is_likely_to_stay(const Resizing *resizing, const Stretch *stretch) {
    int rank = resizing->shape.count;
    return rank > 2 &&
           (stretch->axis < 2 || (stretch->axis == rank - 1 && changes_axis(resizing, 1)));
}

static void set_scale(Trace *trace, Stretch *stretch, double scale) {
    stretch->scale = scale;
    stretch->gain = real_argument(trace, scale);
    stretch->loss = real_argument(trace, 1);
}

static void keep_extent(Trace *trace, Stretch *stretch) {
    set_scale(trace, stretch, 1);
    stretch->to = stretch->from;
}

static Array *extents_before(Trace *trace, const Resizing *resizing) {
    SizeList extents = {0};
    EACH(stretch, resizing->stretches) PUSH(trace->context, extents, stretch->from);
    return size_numbers(trace, extents);
}

/* ---- From scales ---- */

static bool is_exact(double scale) {
    double parts = scale * FINEST_FRACTION;
    return parts == floor(parts) && parts < EXACT_IN_F32;
}

/* The product is rounded as the scale was, so that 10 times 0.7 is 7. */
static const Size *scaled_extent(Trace *trace, const Size *extent, double scale) {
    if (is_exact(scale)) {
        int64_t times = (int64_t)(scale * FINEST_FRACTION), over = FINEST_FRACTION;
        for (; over > 1 && times % 2 == 0; over /= 2) times /= 2;
        return size_div(trace->ir, size_scale(trace->ir, extent, times), fixed_size(trace, over));
    }
    if (!size_is_constant(extent)) return trace->welding ? NULL : unknown_extent(trace);
    double product = (double)extent->hint * scale;
    if (!(product < 0x1p62)) refuse(trace, OW_ERR_SHAPE, "an extent of %g is too large", product);
    return fixed_size(trace, (int64_t)(product < EXACT_IN_F32 ? (float)product : product));
}

/* To the first axes. */
static void apply_constant_scales(Trace *trace, Resizing *resizing, RealList scales) {
    for (int i = 0; i < scales.count && i < resizing->stretches.count; i++) {
        Stretch *stretch = &resizing->stretches.items[i];
        if (!(scales.items[i] > 0) || isinf(scales.items[i]))
            refuse(trace, OW_ERR_SHAPE, "a scale must be positive and finite, but is %g",
                   scales.items[i]);
        set_scale(trace, stretch, scales.items[i]);
        stretch->to = scaled_extent(trace, stretch->from, stretch->scale);
    }
}

static bool flag_at(Trace *trace, Array *flags, int position) {
    return !size_is(size_in(trace, element_at(trace, flags, position)), 0);
}

/* A kernel finds the extents that no formula gives. Each flag that is read doubles the variants, so
 * none is for an empty result, or once the batch has changed. */
static void measure_extents(Trace *trace, Resizing *resizing, Array *scales) {
    Stretch *stretches = resizing->stretches.items;
    int count = resizing->stretches.count;
    SizeList shape = SHAPE(fixed_size(trace, count));
    Array *extents = new_array(trace, OW_U64, shape), *stays = new_array(trace, OW_BOOL, shape);
    Array *valid = new_array(trace, OW_BOOL, SCALAR);
    CALL(trace, "scaled_extents", extents_before(trace, resizing), reshaped(trace, scales, shape),
         extents, stays, valid);
    stays = measured_with_next(trace, "stays", stays);
    extents = measured_with_next(trace, "extents", extents);
    if (!flag_at(trace, measured(trace, "valid", valid), 0))
        refuse(trace, OW_ERR_SHAPE,
               "a scale must be positive and finite, but one is not, or is too large");
    bool asks = true;
    for (int i = 0; i < count; i++) {
        if (size_is(stretches[i].from, 0)) stretches[i].to = stretches[i].from;
        if (!stretches[i].to) stretches[i].to = size_in(trace, element_at(trace, extents, i));
        asks &= !size_is(stretches[i].to, 0);
    }
    for (int i = 0; asks && i < count; i++) {
        if (stretches[i].scale || !is_likely_to_stay(resizing, &stretches[i])) continue;
        if (flag_at(trace, stays, i))
            keep_extent(trace, &stretches[i]);
        else
            asks = stretches[i].axis > 0;
    }
}

static int scales_position(Trace *trace) {
    return is_early_resize(trace) ? 1 : 2;
}

/* Exporters join constant scales for the batch and the channels to the computed ones. Knowing them
 * spares the rest of the model its variants for other batches and channels. */
static RealList leading_scales(Trace *trace) {
    const GraphNode *node = trace->node, *join = node_input(node, scales_position(trace))->producer;
    const GraphValue *first = node_is(join, "Concat") ? node_input(join, 0) : NULL;
    Array *constant = NULL;
    if (first && first->weight && !first->is_input) {
        constant = array_of_weight(trace, first->weight);
    } else if (first && node_is(first->producer, "Constant")) {
        trace->node = first->producer;
        constant = tensor_attribute(trace, "value");
        trace->node = node;
    }
    return constant ? reals_in(trace, constant) : (RealList){0};
}

static void apply_scales(Trace *trace, Resizing *resizing, Array *scales) {
    if (!trace->welding || scales->stored) {
        RealList values = reals_in(trace, scales);
        require_count(trace, "scales", values.count, resizing->stretches.count);
        apply_constant_scales(trace, resizing, values);
    } else {
        int64_t count = fixed_value(trace, size_product(trace->ir, scales->shape));
        require_count(trace, "scales", count, resizing->stretches.count);
        for (int i = 0; i < count; i++) {
            Stretch *stretch = &resizing->stretches.items[i];
            stretch->gain = cast_to(trace, element_at(trace, scales, i), OW_F64);
            stretch->loss = real_argument(trace, 1);
        }
        if (rank_of(scales) == 1) apply_constant_scales(trace, resizing, leading_scales(trace));
    }
    EACH(stretch, resizing->stretches)
        if (!stretch->to) measure_extents(trace, resizing, scales);
}

/* ---- From sizes ---- */

/* The least or the greatest of the scales that the sizes ask for serves every axis. */
static void keep_aspect_ratio(Trace *trace, Resizing *resizing, SizeList sizes, Policy policy) {
    Ir *ir = trace->ir;
    Array *ratio = COMPUTE(trace, OW_F64, SHAPE(fixed_size(trace, 2)), "tightest_ratio",
                           extents_before(trace, resizing), size_numbers(trace, sizes),
                           real_argument(trace, policy == NOT_LARGER ? 1 : -1));
    EACH(stretch, resizing->stretches) {
        *stretch = (Stretch){stretch->axis, stretch->from, NULL, element_at(trace, ratio, 0),
                             element_at(trace, ratio, 1)};
        for (int i = 0; i < sizes.count; i++) {
            const Size *loss = resizing->stretches.items[i].from;
            if (!surely_less(trace, fixed_size(trace, 0), loss) && !fixed_value(trace, loss))
                continue;
            const Size *twice = size_scale(ir, size_mul(ir, stretch->from, sizes.items[i]), 2);
            const Size *to = loss == stretch->from
                                 ? sizes.items[i]
                                 : size_div(ir, size_add(ir, twice, loss), size_scale(ir, loss, 2));
            stretch->to = !stretch->to           ? to
                          : policy == NOT_LARGER ? lesser_size(trace, stretch->to, to)
                                                 : greater_size(trace, stretch->to, to);
        }
        if (!stretch->to) stretch->to = stretch->from; /* all are 0 */
    }
}

static void apply_sizes(Trace *trace, Resizing *resizing, SizeList sizes) {
    require_count(trace, "sizes", sizes.count, resizing->stretches.count);
    EACH(size, sizes)
        if (surely_less(trace, *size, fixed_size(trace, 0)))
            refuse(trace, OW_ERR_SHAPE, "cannot resize to %s", spell_shape(trace, sizes));
    Policy policy = (Policy)choice_attribute(trace, "keep_aspect_ratio_policy",
                                             "stretch not_larger not_smaller");
    if (policy != STRETCH) {
        keep_aspect_ratio(trace, resizing, sizes, policy);
        return;
    }
    for (int i = 0; i < sizes.count; i++) {
        Stretch *stretch = &resizing->stretches.items[i];
        const Size *from = stretch->from, *to = stretch->to = sizes.items[i];
        stretch->gain = size_number(trace, to);
        stretch->loss = size_number(trace, from);
        if (size_is_constant(from) && size_is_constant(to) && from->hint)
            stretch->scale = (double)to->hint / (double)from->hint;
        if (from == to || (trace->welding && is_likely_to_stay(resizing, stretch) &&
                           !surely_differ(trace, from, to)))
            keep_extent(trace, stretch);
    }
}

/* ---- The region of interest ---- */

static void apply_region(Trace *trace, Resizing *resizing, Array *region) {
    int count = resizing->stretches.count;
    int64_t given = fixed_value(trace, size_product(trace->ir, region->shape));
    require_count(trace, "roi", given, 2 * count);
    RealList values = region->stored ? reals_in(trace, region) : (RealList){0};
    EACH(value, values)
        if (!isfinite(*value)) refuse(trace, OW_ERR_SHAPE, "roi has the value %g", *value);
    Array *whole = NULL;
    if (!region->stored) {
        SizeList shape = SHAPE(fixed_size(trace, 2), fixed_size(trace, count));
        whole = measured(trace, "whole",
                         COMPUTE(trace, OW_BOOL, list_slice(shape, 1, 1), "uncropped_axes",
                                 reshaped(trace, region, shape)));
    }
    for (int i = 0; i < count; i++) {
        Stretch *stretch = &resizing->stretches.items[i];
        stretch->start = cast_to(trace, element_at(trace, region, i), OW_F64);
        stretch->end = cast_to(trace, element_at(trace, region, count + i), OW_F64);
        stretch->is_cropped =
            whole ? !is_likely_to_stay(resizing, stretch) || !flag_at(trace, whole, i)
                  : values.items[i] != 0 || values.items[count + i] != 1;
    }
}

/* ---- The whole ---- */

/* With extents that are not known yet. */
static Resizing chosen_axes(Trace *trace, const Array *x) {
    IntegerList axes = integers_attribute(trace, "axes");
    axis_set(trace, axes, rank_of(x));
    if (!axes.count)
        for (int d = 0; d < rank_of(x); d++) PUSH(trace->context, axes, d);
    Resizing resizing = {.shape = spliced(trace, x->shape, 0, 0, SCALAR)};
    EACH(given, axes) {
        int axis = normal_axis(trace, *given, rank_of(x));
        PUSH(trace->context, resizing.stretches, (Stretch){axis, x->shape.items[axis]});
        if (!is_running(trace)) resizing.shape.items[axis] = unknown_extent(trace);
    }
    return resizing;
}

Resizing read_resizing(Trace *trace, const Array *x, bool crops) {
    Resizing resizing = chosen_axes(trace, x);
    if (!is_running(trace)) set_output(trace, 0, bare_array(trace, x->type, resizing.shape));
    Array *scales = given_input(trace, scales_position(trace));
    Array *sizes = given_input(trace, 3), *region = given_input(trace, 1);
    if (scales && sizes && fixed_value(trace, size_product(trace->ir, scales->shape)) &&
        fixed_value(trace, size_product(trace->ir, sizes->shape)))
        refuse(trace, OW_ERR_MODEL, "it has both scales and sizes");
    if (!scales && has_attribute(trace, "scales")) {
        RealList values = reals_attribute(trace, "scales");
        scales = array_of_reals(trace, OW_F32, SHAPE(fixed_size(trace, values.count)), values);
    }
    if (sizes)
        apply_sizes(trace, &resizing, sizes_in(trace, sizes));
    else if (scales)
        apply_scales(trace, &resizing, scales);
    else if (resizing.stretches.count)
        refuse(trace, OW_ERR_MODEL, "it has neither scales nor sizes");
    if (crops && region && is_running(trace)) apply_region(trace, &resizing, region);
    EACH(stretch, resizing.stretches) resizing.shape.items[stretch->axis] = stretch->to;
    return resizing;
}
