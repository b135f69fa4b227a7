/* Operators that add a border, or take one away. */
#include "onnx/rules/axes.h"
#include "onnx/rules/movement.h"

typedef struct Border {
    const char *formula;    /* for one axis; NULL if there is a value */
    Array *value;           /* NULL if it is made of the tensor's own elements */
    SizeList before, shape; /* of the result; a negative amount crops */
} Border;

static Border no_border(Trace *trace, const Array *x) {
    SizeList before = {NEW_ARRAY(trace->context, const Size *, rank_of(x)), rank_of(x)};
    for (int d = 0; d < before.count; d++) before.items[d] = fixed_size(trace, 0);
    return (Border){NULL, zero_of(trace, x->type), before, spliced(trace, x->shape, 0, 0, SCALAR)};
}

static Array *cropped(Trace *trace, Array *x, Border border) {
    Ir *ir = trace->ir;
    const Size *zero = fixed_size(trace, 0);
    for (int d = 0; d < rank_of(x); d++) {
        const Size *shift = size_scale(ir, border.before.items[d], -1);
        const Size *start = greater_size(trace, shift, zero);
        const Size *end =
            lesser_size(trace, x->shape.items[d], size_add(ir, border.shape.items[d], shift));
        x = sliced(trace, x, d, start, greater_size(trace, size_sub(ir, end, start), zero), 1);
    }
    return x;
}

/* Cropping comes first, so a border never shows what was cut off. */
static Array *with_border(Trace *trace, Array *x, Border border) {
    Array *checked = bare_array(trace, x->type, border.shape);
    if (!is_running(trace)) return checked;
    if (surely_empty(checked)) return new_array(trace, x->type, border.shape);
    x = cropped(trace, x, border);
    EACH(before, border.before) *before = greater_size(trace, *before, fixed_size(trace, 0));
    if (border.value && surely_empty(x)) return broadcast_to(trace, border.value, border.shape);
    if (border.value) return framed(trace, x, border.before, border.shape, border.value);
    for (int d = 0; d < rank_of(x); d++) {
        const Size *extent = border.shape.items[d];
        if (x->shape.items[d] == extent) continue;
        if (size_is(x->shape.items[d], 0))
            refuse(trace, OW_ERR_SHAPE, "axis %d has no elements to pad with", d);
        Margins margins = steady_margins(trace, border.before.items[d], x->shape.items[d], extent);
        x = COMPUTE(trace, x->type, spliced(trace, x->shape, d, 1, SHAPE(margins.whole)),
                    border.formula, x, integer_argument(trace, d),
                    size_number(trace, margins.before), size_number(trace, margins.whole));
        x = sliced(trace, x, d, margins.surplus, extent, 1);
    }
    return x;
}

static void choose_filling(Trace *trace, const Array *x, Border *border) {
    static const char *const formulas[] = {NULL, "pad_reflect", "pad_edge", "pad_wrap"};
    int mode = choice_attribute(trace, "mode", "constant reflect edge wrap");
    border->formula = formulas[mode];
    if (mode > 0) {
        border->value = NULL;
    } else if (optional_input(trace, 2)) {
        require_same_type(trace, x, required_input(trace, 2));
        border->value = as_scalar(trace, required_input(trace, 2), "constant_value");
    } else if (trace->opset < 11) {
        double value = real_attribute(trace, "value", 0);
        border->value = array_of_reals(trace, x->type, SCALAR, ONE(RealList, &value));
    }
}

static Array *pad(Trace *trace) {
    Array *x = required_input(trace, 0);
    promise_rank(trace, x->type, rank_of(x));
    Border border = no_border(trace, x);
    choose_filling(trace, x, &border);
    IntegerList axes = integers_from(trace, 3, "axes");
    int count = optional_input(trace, 3) ? axes.count : rank_of(x);
    axes = listed_axes(trace, axes, count, rank_of(x));
    Array *given = trace->opset >= 11
                       ? required_input(trace, 1)
                       : size_numbers(trace, fixed_sizes(trace, integers_attribute(trace, "pads")));
    SizeList pads = listed_sizes(trace, given, 2 * count, "pads");
    for (int i = 0; i < count; i++) {
        const Size **extent = &border.shape.items[axes.items[i]];
        border.before.items[axes.items[i]] = pads.items[i];
        *extent =
            size_add(trace->ir, *extent, size_add(trace->ir, pads.items[i], pads.items[count + i]));
    }
    return with_border(trace, x, border);
}

static const Size *half_of_excess(Trace *trace, const Size *size, const Size *over) {
    const Size *excess = greater_size(trace, size_sub(trace->ir, size, over), fixed_size(trace, 0));
    return size_div(trace->ir, excess, fixed_size(trace, 2));
}

static Array *center_crop_pad(Trace *trace) {
    Array *x = required_input(trace, 0);
    promise_rank(trace, x->type, rank_of(x));
    IntegerList axes = integers_attribute(trace, "axes");
    axes = listed_axes(trace, axes, axes.count ? axes.count : rank_of(x), rank_of(x));
    SizeList wanted = listed_sizes(trace, required_input(trace, 1), axes.count, "shape");
    Border border = no_border(trace, x);
    for (int i = 0; i < axes.count; i++) {
        const Size **extent = &border.shape.items[axes.items[i]];
        require_nonnegative(trace, wanted.items[i], "an extent");
        /* The odd element is at the end either way. */
        border.before.items[axes.items[i]] =
            size_sub(trace->ir, half_of_excess(trace, wanted.items[i], *extent),
                     half_of_excess(trace, *extent, wanted.items[i]));
        *extent = wanted.items[i];
    }
    return with_border(trace, x, border);
}

const Rule pad_rules[] = {
    {"Pad", 2, 1, 4, pad}, {"CenterCropPad", 18, 2, 2, center_crop_pad}, {NULL}};
