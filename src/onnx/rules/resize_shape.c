/* The extents and scales of Resize and Upsample, from whichever form a node gives them in. */
#include "onnx/rules/resize.h"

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

static void require_count(Trace *trace, const char *name, int count, int needed) {
    if (count != needed)
        refuse(trace, OW_ERR_SHAPE, "%s has %d values, but needs %d", name, count, needed);
}

static const Size *whole_part(Trace *trace, double extent) {
    if (!(extent < 0x1p62)) refuse(trace, OW_ERR_SHAPE, "an extent of %g is too large", extent);
    return fixed_size(trace, (int64_t)extent);
}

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
    if (!is_running(trace) && !size_is_constant(extent)) return unknown_extent(trace);
    double product = (double)fixed_value(trace, extent) * scale;
    return whole_part(trace, product < EXACT_IN_F32 ? (float)product : product);
}

static void apply_scales(Trace *trace, Resizing *resizing, RealList scales) {
    require_count(trace, "scales", scales.count, resizing->stretches.count);
    for (int i = 0; i < scales.count; i++) {
        Stretch *stretch = &resizing->stretches.items[i];
        stretch->gain = scales.items[i];
        if (!(stretch->gain > 0) || isinf(stretch->gain))
            refuse(trace, OW_ERR_SHAPE, "a scale must be positive and finite, but is %g",
                   stretch->gain);
        stretch->is_rounded = !is_exact(stretch->gain);
        stretch->to = scaled_extent(trace, stretch->from, stretch->gain);
    }
}

static void keep_aspect_ratio(Trace *trace, Resizing *resizing, Policy policy) {
    double gain = 1, loss = 0;
    EACH(stretch, resizing->stretches) {
        double from = (double)fixed_value(trace, stretch->from),
               to = (double)fixed_value(trace, stretch->to);
        bool is_tighter = policy == NOT_LARGER ? to * loss < gain * from : to * loss > gain * from;
        if (from == 0 || (loss != 0 && !is_tighter)) continue;
        gain = to;
        loss = from;
    }
    EACH(stretch, resizing->stretches) {
        stretch->gain = gain;
        stretch->loss = fmax(loss, 1);
        stretch->to = whole_part(
            trace, (double)fixed_value(trace, stretch->from) * gain / stretch->loss + 0.5);
    }
}

/* A whole multiple of a free extent leaves it free. */
static void find_ratio(Trace *trace, Stretch *stretch) {
    const Size *from = stretch->from, *to = stretch->to;
    if (!size_is_constant(from) && from->hint > 0 &&
        to == size_scale(trace->ir, from, to->hint / from->hint)) {
        stretch->gain = (double)to->hint / (double)from->hint;
        return;
    }
    stretch->gain = (double)fixed_value(trace, to);
    stretch->loss = (double)fixed_value(trace, from);
}

static void apply_sizes(Trace *trace, Resizing *resizing, SizeList sizes) {
    require_count(trace, "sizes", sizes.count, resizing->stretches.count);
    for (int i = 0; i < sizes.count; i++) {
        Stretch *stretch = &resizing->stretches.items[i];
        stretch->to = sizes.items[i];
        if (surely_less(trace, stretch->to, fixed_size(trace, 0)))
            refuse(trace, OW_ERR_SHAPE, "cannot resize to %s", spell_shape(trace, sizes));
        if (is_running(trace)) find_ratio(trace, stretch);
    }
    Policy policy = (Policy)choice_attribute(trace, "keep_aspect_ratio_policy",
                                             "stretch not_larger not_smaller");
    if (policy != STRETCH) keep_aspect_ratio(trace, resizing, policy);
}

static void apply_region(Trace *trace, Resizing *resizing, RealList region) {
    int count = resizing->stretches.count;
    require_count(trace, "roi", region.count, 2 * count);
    EACH(value, region)
        if (!isfinite(*value)) refuse(trace, OW_ERR_SHAPE, "roi has the value %g", *value);
    for (int i = 0; i < count; i++) {
        resizing->stretches.items[i].start = region.items[i];
        resizing->stretches.items[i].end = region.items[count + i];
    }
}

/* With extents that are not known yet. */
static Resizing chosen_axes(Trace *trace, const Array *x) {
    IntegerList axes = integers_attribute(trace, "axes");
    axis_set(trace, axes, rank_of(x));
    if (!axes.count)
        for (int d = 0; d < rank_of(x); d++) PUSH(trace->context, axes, d);
    Resizing resizing = {.shape = spliced(trace, x->shape, 0, 0, SCALAR)};
    EACH(given, axes) {
        int axis = normal_axis(trace, *given, rank_of(x));
        PUSH(trace->context, resizing.stretches,
             (Stretch){axis, x->shape.items[axis], NULL, .gain = 1, .loss = 1, .end = 1});
        if (!is_running(trace)) resizing.shape.items[axis] = unknown_extent(trace);
    }
    return resizing;
}

Resizing read_resizing(Trace *trace, const Array *x, bool crops) {
    Resizing resizing = chosen_axes(trace, x);
    if (!is_running(trace)) set_output(trace, 0, bare_array(trace, x->type, resizing.shape));
    Array *scales = given_input(trace, is_early_resize(trace) ? 1 : 2);
    Array *sizes = given_input(trace, 3), *region = given_input(trace, 1);
    if (scales && sizes && fixed_value(trace, size_product(trace->ir, scales->shape)) &&
        fixed_value(trace, size_product(trace->ir, sizes->shape)))
        refuse(trace, OW_ERR_MODEL, "it has both scales and sizes");
    if (sizes)
        apply_sizes(trace, &resizing, sizes_in(trace, sizes));
    else if (scales || has_attribute(trace, "scales"))
        apply_scales(trace, &resizing,
                     scales ? reals_in(trace, scales) : reals_attribute(trace, "scales"));
    else if (resizing.stretches.count)
        refuse(trace, OW_ERR_MODEL, "it has neither scales nor sizes");
    if (crops && region && is_running(trace))
        apply_region(trace, &resizing, reals_in(trace, region));
    EACH(stretch, resizing.stretches) resizing.shape.items[stretch->axis] = stretch->to;
    return resizing;
}
