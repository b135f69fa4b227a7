#include "onnx/rules/window.h"

#include "onnx/rules/movement.h"

#include <inttypes.h>

Array *image_input(Trace *trace) {
    Array *image = required_input(trace, 0);
    require_rank(trace, image, FIRST_SPATIAL + 1, FIRST_SPATIAL + MOST_SPATIAL, "the input");
    return image;
}

static int64_t at_least(Trace *trace, const char *name, int64_t value, int64_t least) {
    if (value < least)
        refuse(trace, OW_ERR_MODEL,
               "the attribute '%s' has the value %" PRId64 ", but the least is %" PRId64, name,
               value, least);
    return value;
}

int64_t positive_attribute(Trace *trace, const char *name, int64_t fallback) {
    return at_least(trace, name, integer_attribute(trace, name, fallback), 1);
}

IntegerList spatial_attribute(Trace *trace, const char *name, int count, int64_t least) {
    IntegerList values = integers_attribute(trace, name);
    if (!values.count)
        while (values.count < count) PUSH(trace->context, values, least);
    if (values.count != count)
        refuse(trace, OW_ERR_MODEL, "the attribute '%s' has %d values, but needs %d", name,
               values.count, count);
    EACH(value, values) at_least(trace, name, *value, least);
    return values;
}

static SizeList read_taps(Trace *trace, int rank, const Array *weights) {
    bool is_given = integers_attribute(trace, "kernel_shape").count > 0;
    SizeList given = fixed_sizes(trace, spatial_attribute(trace, "kernel_shape", rank, 1));
    if (!weights) {
        if (!is_given) refuse(trace, OW_ERR_MODEL, "the attribute 'kernel_shape' is missing");
        return given;
    }
    require_rank(trace, weights, FIRST_SPATIAL + rank, FIRST_SPATIAL + rank, "the weights");
    SizeList taps = list_slice(weights->shape, FIRST_SPATIAL, rank);
    if (list_contains(taps, fixed_size(trace, 0)))
        refuse(trace, OW_ERR_SHAPE, "the kernel of %s is empty", spell_array(trace, weights));
    return is_given ? agreed_shape(trace, given, taps, "kernel_shape and the weights' extents")
                    : taps;
}

static Padding read_padding(Trace *trace) {
    if (!*text_attribute(trace, "auto_pad", "")) return PAD_AS_GIVEN;
    return (Padding)choice_attribute(trace, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID");
}

Window read_window(Trace *trace, const Array *image, const Array *weights) {
    int rank = rank_of(image) - FIRST_SPATIAL;
    Window window = {rank, read_padding(trace)};
    SizeList taps = read_taps(trace, rank, weights);
    IntegerList strides = spatial_attribute(trace, "strides", rank, 1);
    IntegerList dilations = spatial_attribute(trace, "dilations", rank, 1);
    IntegerList pads = spatial_attribute(trace, "pads", 2 * rank, 0);
    if (window.padding != PAD_AS_GIVEN)
        EACH(pad, pads) *pad = 0;
    for (int d = 0; d < rank; d++)
        window.slides[d] =
            (Slide){taps.items[d], strides.items[d], dilations.items[d],
                    fixed_size(trace, pads.items[d]), fixed_size(trace, pads.items[rank + d])};
    return window;
}

/* From the first tap of the first window to the last tap of the last. */
static const Size *covered_by(Ir *ir, const Slide *slide, const Size *windows) {
    const Size *starts = size_scale(ir, size_offset(ir, windows, -1), slide->stride);
    const Size *taps = size_scale(ir, size_offset(ir, slide->taps, -1), slide->dilation);
    return size_offset(ir, size_add(ir, starts, taps), 1);
}

static bool keeps_size(const Window *window) {
    return window->padding == PAD_SAME_UPPER || window->padding == PAD_SAME_LOWER;
}

static void share_pads(Ir *ir, Slide *slide, const Size *total, Padding padding) {
    const Size *half = size_div(ir, total, size_constant(ir, 2));
    slide->before = padding == PAD_SAME_UPPER ? half : size_sub(ir, total, half);
    slide->after = size_sub(ir, total, slide->before);
}

/* Rounding up adds a window that hangs over the end, unless it would start after the image. */
static const Size *count_windows(Ir *ir, const Slide *slide, const Size *extent, bool rounds_up) {
    const Size *zero = size_constant(ir, 0), *stride = size_constant(ir, slide->stride);
    const Size *span = covered_by(ir, slide, size_constant(ir, 1));
    const Size *spare = size_add(ir, size_sub(ir, slide->after, span), stride);
    if (rounds_up) spare = size_offset(ir, size_min(ir, spare, zero), slide->stride - 1);
    return size_div(ir, size_add(ir, size_add(ir, extent, slide->before), spare), stride);
}

/* An empty result is refused: the next reduction would make it into a number. */
static void require_points(Trace *trace, const Size *extent, const Array *image, int d,
                           const char *fault) {
    PUSH(trace->context, trace->symbols->window_counts, extent);
    if (surely_less(trace, extent, fixed_size(trace, 1)))
        refuse(trace, OW_ERR_SHAPE, "%s along axis %d of %s", fault, FIRST_SPATIAL + d,
               spell_array(trace, image));
}

void fit_window(Trace *trace, Window *window, const Array *image, bool rounds_up) {
    Ir *ir = trace->ir;
    for (int d = 0; d < window->rank; d++) {
        Slide *slide = &window->slides[d];
        const Size *extent = image->shape.items[FIRST_SPATIAL + d], *count;
        if (keeps_size(window)) {
            count = size_ceil_div(ir, extent, fixed_size(trace, slide->stride));
            const Size *lacking = size_sub(ir, covered_by(ir, slide, count), extent);
            share_pads(ir, slide, size_max(ir, lacking, fixed_size(trace, 0)), window->padding);
        } else {
            count = count_windows(ir, slide, extent, rounds_up);
        }
        const char *span = spell_size(trace, covered_by(ir, slide, fixed_size(trace, 1)));
        require_points(trace, count, image, d,
                       format_text(trace->context, "a kernel that spans %s does not fit", span));
        PUSH(trace->context, window->extents, count);
    }
}

void centre_window(Trace *trace, Window *window, const Array *image) {
    Ir *ir = trace->ir;
    for (int d = 0; keeps_size(window) && d < window->rank; d++) {
        Slide *slide = &window->slides[d];
        const Size *span = covered_by(ir, slide, fixed_size(trace, 1));
        if (!surely_less(trace, span, fixed_size(trace, slide->stride - 1))) continue;
        const Size *unread = size_sub(ir, image->shape.items[FIRST_SPATIAL + d],
                                      covered_by(ir, slide, window->extents.items[d]));
        unread = size_offset(ir, unread, window->padding == PAD_SAME_LOWER ? -1 : 0);
        slide->skipped =
            size_div(ir, size_max(ir, unread, fixed_size(trace, 0)), fixed_size(trace, 2));
    }
}

void spread_window(Trace *trace, Window *window, const Array *image, SizeList wanted) {
    Ir *ir = trace->ir;
    IntegerList added = spatial_attribute(trace, "output_padding", window->rank, 0);
    for (int d = 0; d < window->rank; d++) {
        Slide *slide = &window->slides[d];
        const Size *points = image->shape.items[FIRST_SPATIAL + d];
        const Size *whole = size_offset(ir, covered_by(ir, slide, points), added.items[d]);
        const Size *extent = size_sub(ir, whole, size_add(ir, slide->before, slide->after));
        if (wanted.count || keeps_size(window)) {
            extent = wanted.count
                         ? wanted.items[d]
                         : lesser_size(trace, whole, size_scale(ir, points, slide->stride));
            const Size *excess = size_max(ir, size_sub(ir, whole, extent), fixed_size(trace, 0));
            share_pads(ir, slide, excess, window->padding);
        }
        require_points(trace, extent, image, d, "the pads leave no result");
        PUSH(trace->context, window->extents, extent);
    }
}

static SizeList window_taps(Trace *trace, const Window *window) {
    SizeList taps = {0};
    for (int d = 0; d < window->rank; d++) PUSH(trace->context, taps, window->slides[d].taps);
    return taps;
}

SizeList shape_after(Trace *trace, const Window *window, const Array *image) {
    return spliced(trace, image->shape, FIRST_SPATIAL, window->rank, window->extents);
}

Array *uniform_array(Trace *trace, ow_type type, SizeList shape, double value) {
    return broadcast_to(trace, array_of_reals(trace, type, SCALAR, ONE(RealList, &value)), shape);
}

/* The image itself, if no window reaches outside it. */
static Array *padded(Trace *trace, const Window *window, Array *image, Array *fill) {
    Ir *ir = trace->ir;
    SizeList shape = spliced(trace, image->shape, 0, 0, SCALAR);
    SizeList before = fixed_sizes(trace, INTEGERS(0, 0));
    for (int d = 0; d < window->rank; d++) {
        const Slide *slide = &window->slides[d];
        const Size **extent = &shape.items[FIRST_SPATIAL + d];
        const Size *covered = covered_by(ir, slide, window->extents.items[d]);
        const Size *given = size_add(ir, size_add(ir, slide->before, *extent), slide->after);
        /* With all the pads that were given, the border is as wide at every size. */
        *extent = size_is_constant(covered)
                      ? size_max(ir, size_add(ir, slide->before, *extent), covered)
                      : greater_size(trace, given, covered);
        PUSH(trace->context, before, slide->before);
    }
    return framed(trace, image, before, shape, fill);
}

Array *windows_filled(Trace *trace, const Window *window, Array *image, Array *fill) {
    Course courses[OW_MAX_RANK] = {{0, 1}, {1, 1}};
    for (int d = 0; d < window->rank; d++) {
        int axis = FIRST_SPATIAL + d;
        const Size *skipped = window->slides[d].skipped;
        if (skipped)
            image = sliced(trace, image, axis, skipped,
                           size_sub(trace->ir, image->shape.items[axis], skipped), 1);
        courses[axis] = (Course){axis, window->slides[d].stride};
        courses[axis + window->rank] = (Course){axis, window->slides[d].dilation};
    }
    SizeList shape =
        list_join(trace->context, shape_after(trace, window, image), window_taps(trace, window));
    return strided(trace, padded(trace, window, image, fill), shape, courses);
}

Array *windows_of(Trace *trace, const Window *window, Array *image, double fill) {
    return windows_filled(trace, window, image, uniform_array(trace, image->type, SCALAR, fill));
}
