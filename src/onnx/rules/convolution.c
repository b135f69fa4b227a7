/* Convolutions, as sums of products over windows.
 *
 * Vectors run along the result's channels. Where those are too few, the taps serve as channels:
 *
 *     y[m, p] = sum(c, k: x[c, p + k] * w[m, c, k])
 * is  z[m, k, p] = sum(c: x[c, p] * w[m, c, k])      y[m, p] = sum(k: z[m, k, p + k])
 *
 * A transposed convolution with a stride s is s ordinary ones, its phases. Phase r has every s-th
 * tap from r on, in reverse, and gives every s-th result:
 *
 *     y[q * s + r] = sum(j: x[q - j] * w[j * s + r])
 *
 * With a dilation d, and g = gcd(s, d), there are s / g phases, and other results get no tap:
 *
 *     y[q * s + r * d] = sum(j: x[q - j * d / g] * w[j * s / g + r]) */
#include "onnx/rules/operands.h"
#include "onnx/rules/rules.h"
#include "onnx/rules/window.h"

static Array *weights_input(Trace *trace) {
    return input_like(trace, 1, input_holding(trace, 0, HOLDS_FLOATS));
}

static const Size *count_groups(Trace *trace) {
    return fixed_size(trace, positive_attribute(trace, "group", 1));
}

static Array *bias_for(Trace *trace, const Array *x, const Size *channels) {
    Array *bias = optional_input(trace, 2);
    if (!bias) return uniform_array(trace, x->type, SHAPE(channels), 0);
    require_same_type(trace, x, bias);
    agreed_shape(trace, bias->shape, SHAPE(channels), "the bias and the result's channels");
    return bias;
}

/* The channels along `axis` become [groups, channels of a group]. */
static Array *in_groups(Trace *trace, Array *array, int axis, const Size *groups) {
    const Size *channels = array->shape.items[axis], *each = size_div(trace->ir, channels, groups);
    if (surely_differ(trace, channels, size_mul(trace->ir, each, groups)))
        refuse(trace, OW_ERR_SHAPE, "%s channels do not make %s equal groups",
               spell_size(trace, channels), spell_size(trace, groups));
    return reshaped(trace, array, spliced(trace, array->shape, axis, 1, SHAPE(groups, each)));
}

/* The axis after [batch, groups, channels of a group], or after the weights' three. */
enum { FIRST_IN_GROUPS = FIRST_SPATIAL + 1 };

/* For phases and for taps as channels, which take a third dimension for each spatial axis. */
enum { MOST_RANK = 3 };

/* ---- Taps as channels ---- */

/* `weights` are [groups, input channels, result channels, taps...] here and below. */
static bool has_few_channels(Trace *trace, const Array *weights) {
    enum { ENOUGH_CHANNELS = 8, FEWEST_STEPS = 8, FEWEST_COLUMNS = 4 };
    Ir *ir = trace->ir;
    const Size *channels = weights->shape.items[2];
    const Size *columns = size_product(ir, list_slice(weights->shape, 2, rank_of(weights) - 2));
    return is_running(trace) && rank_of(weights) <= FIRST_IN_GROUPS + MOST_RANK &&
           size_is_constant(columns) && columns != channels &&
           likely_at_least(ir, columns, FEWEST_COLUMNS) &&
           !likely_at_least(ir, channels, ENOUGH_CHANNELS) &&
           likely_at_least(ir, weights->shape.items[1], FEWEST_STEPS);
}

/* What each point gives to each tap: an image in the wide type, whose channels are [groups,
 * taps..., result channels]. */
static Array *tap_products(Trace *trace, Array *x, Array *weights) {
    Ir *ir = trace->ir;
    const Size *groups = weights->shape.items[0];
    int rest = rank_of(weights) - 2;
    weights = moved_axis(trace, weights, 2, rank_of(weights) - 1);
    const Size *columns = size_product(ir, list_slice(weights->shape, 2, rest));
    Array *products =
        new_array(trace, type_is_half(x->type) ? OW_F32 : x->type,
                  spliced(trace, x->shape, 1, 1, SHAPE(size_mul(ir, groups, columns))));
    CALL(trace, "tap_products", in_groups(trace, x, 1, groups),
         reshaped(trace, weights, spliced(trace, weights->shape, 2, rest, SHAPE(columns))),
         reshaped(trace, products, spliced(trace, products->shape, 1, 1, SHAPE(groups, columns))));
    return products;
}

/* The channels of those products become [groups, result channels, taps...]. */
static Array *by_taps(Trace *trace, Array *products, Array *weights) {
    int last = rank_of(weights) - 1;
    SizeList channels = spliced(trace, moved_axis(trace, weights, 2, last)->shape, 1, 1, SCALAR);
    return moved_axis(
        trace, reshaped(trace, products, spliced(trace, products->shape, 1, 1, channels)), last, 2);
}

/* [batch, groups, result channels, the weights' taps..., points..., the window's taps...] */
static Array *windows_of_products(Trace *trace, const Window *window, Array *x, Array *weights) {
    return by_taps(trace, windows_of(trace, window, tap_products(trace, x, weights), 0), weights);
}

/* The weights' taps start at `tap_axis`. Without them, the axes start as those of `y` do. */
static void add_taps(Trace *trace, Array *windows, int tap_axis, Array *bias, Array *y) {
    int rank = (rank_of(windows) - rank_of(y)) / 2;
    for (int d = 0; d < rank; d++)
        windows = moved_axis(trace, windows, tap_axis, rank_of(windows) - 1);
    windows =
        reshaped(trace, windows,
                 spliced(trace, windows->shape, rank_of(y) + rank, 0, SHAPE(fixed_size(trace, 1))));
    Course courses[OW_MAX_RANK] = {{0, 0}, {0, 1}, {1, 1}};
    CALL(trace, "add_taps", windows, strided(trace, bias, y->shape, courses),
         integer_argument(trace, rank_of(y) + rank), y);
}

/* ---- Ordinary convolutions ---- */

/* The windows are [batch, channels, points..., taps...]. The weights have `phase_rank` axes before
 * their taps, and `y` has the same before its points. */
static void convolve(Trace *trace, Array *windows, Array *weights, int phase_rank, Array *bias,
                     Array *y) {
    int window_axis = FIRST_SPATIAL + (rank_of(windows) - FIRST_SPATIAL) / 2;
    int weight_axis = FIRST_SPATIAL + phase_rank;
    windows = in_groups(trace, windows, 1, weights->shape.items[0]);
    CALL(trace, "convolve", moved_axis(trace, windows, 2, window_axis),
         moved_axis(trace, weights, 1, weight_axis), bias, integer_argument(trace, window_axis),
         integer_argument(trace, weight_axis), moved_axis(trace, y, 2, weight_axis));
}

static bool has_strides(const Window *window) {
    for (int d = 0; d < window->rank; d++)
        if (window->slides[d].stride > 1) return true;
    return false;
}

static Array *convolved(Trace *trace, const Window *window, Array *x, Array *weights,
                        const Size *groups) {
    const Size *channels = weights->shape.items[0];
    agreed_size(trace, x->shape.items[1], size_mul(trace->ir, weights->shape.items[1], groups),
                "the channels of the input and of the weights' groups");
    weights = moved_axis(trace, in_groups(trace, weights, 0, groups), 2, 1);
    Array *bias = in_groups(trace, bias_for(trace, x, channels), 0, groups);
    Array *y = new_array(trace, x->type,
                         spliced(trace, shape_after(trace, window, x), 1, 1, SHAPE(channels)));
    Array *results = in_groups(trace, y, 1, groups);
    if (!has_strides(window) && has_few_channels(trace, weights))
        add_taps(trace, windows_of_products(trace, window, x, weights), FIRST_IN_GROUPS, bias,
                 results);
    else
        convolve(trace, windows_of(trace, window, x, 0), weights, 0, bias, results);
    return y;
}

static Array *convolution(Trace *trace) {
    Array *x = image_input(trace), *weights = weights_input(trace);
    Window window = read_window(trace, x, weights);
    fit_window(trace, &window, x, false);
    return convolved(trace, &window, x, weights, count_groups(trace));
}

/* ---- Transposed convolutions ---- */

/* The phases along one axis that have equally many taps. */
typedef struct Phases {
    int64_t first, count;
    const Size *taps;
} Phases;

static int64_t common_divisor(const Slide *slide) {
    int64_t divisor = slide->stride;
    for (int64_t other = slide->dilation, rest; other; divisor = other, other = rest)
        rest = divisor % other;
    return divisor;
}

static int64_t count_phases(const Slide *slide) {
    return slide->stride / common_divisor(slide);
}

/* A dilated phase starts up to so many strides late. All start that much before the image. */
static int64_t lead_of(const Slide *slide) {
    return (count_phases(slide) - 1) * slide->dilation / slide->stride;
}

/* The windows of the phases that have the most taps. */
static Window window_of_phases(Trace *trace, const Window *window) {
    Ir *ir = trace->ir;
    Window result = {window->rank};
    for (int d = 0; d < window->rank; d++) {
        const Slide *slide = &window->slides[d];
        int64_t dilation = slide->dilation / common_divisor(slide), lead = lead_of(slide);
        const Size *taps = size_ceil_div(ir, slide->taps, fixed_size(trace, count_phases(slide)));
        const Size *reach = size_scale(ir, size_offset(ir, taps, -1), dilation);
        const Size *end = size_add(ir, slide->before, window->extents.items[d]);
        result.slides[d] = (Slide){taps, 1, dilation, size_offset(ir, reach, lead), reach};
        PUSH(trace->context, result.extents,
             size_offset(ir, size_ceil_div(ir, end, fixed_size(trace, slide->stride)), lead));
    }
    return result;
}

/* Phases multiply the zeros around the image too, which is dear if the image is tiny. */
static bool suits_phases(Trace *trace, const Window *window, const Array *x, const Array *weights) {
    enum { MOST_STEP = 1 << 16, OVERLAP_COST = 64 /* multiplications a tap */ };
    Ir *ir = trace->ir;
    if (!is_running(trace) || window->rank > MOST_RANK) return false;
    for (int d = 0; d < window->rank; d++) {
        const Slide *slide = &window->slides[d];
        if (!size_is_constant(slide->taps) || slide->stride > MOST_STEP ||
            slide->dilation > MOST_STEP)
            return false;
    }
    const Size *steps = weights->shape.items[1];
    const Size *points = size_product(ir, list_slice(x->shape, FIRST_SPATIAL, window->rank));
    const Size *cost =
        size_mul(ir, size_product(ir, window_of_phases(trace, window).extents), steps);
    return !cost->overflows &&
           likely_holds(ir, cost, IS_LESS,
                        size_mul(ir, points, size_offset(ir, steps, OVERLAP_COST)));
}

/* Where the phases do not divide the taps, the later ones have one fewer. Bit d of `kind` chooses
 * those along axis d. False if there are none. */
static bool choose_phases(Trace *trace, const Window *window, int kind, Phases *phases) {
    for (int d = 0; d < window->rank; d++) {
        int64_t taps = fixed_value(trace, window->slides[d].taps),
                count = count_phases(&window->slides[d]);
        int64_t longer = (taps - 1) % count + 1, most = (taps - 1) / count + 1;
        phases[d] = kind >> d & 1 ? (Phases){longer, count - longer, fixed_size(trace, most - 1)}
                                  : (Phases){0, longer, fixed_size(trace, most)};
        if (!phases[d].count) return false;
    }
    return true;
}

/* The spatial axes of an array in groups, its taps or its points, become [phases..., counts...]. */
static Array *in_phases(Trace *trace, const Window *window, const Phases *phases, Array *array,
                        SizeList counts, bool are_taps) {
    int rank = window->rank, end = FIRST_IN_GROUPS + rank;
    Course courses[OW_MAX_RANK];
    SizeList shape = spliced(trace, array->shape, end, 0, counts);
    for (int d = 0; d < shape.count; d++) courses[d] = (Course){d < end ? d : d - rank, 1};
    for (int d = 0; d < rank; d++) {
        int axis = FIRST_IN_GROUPS + d;
        const Slide *slide = &window->slides[d];
        courses[axis].step = are_taps ? 1 : slide->dilation;
        int64_t start = phases[d].first * courses[axis].step;
        array = sliced(trace, array, axis, fixed_size(trace, start),
                       size_offset(trace->ir, array->shape.items[axis], -start), 1);
        shape.items[axis] = fixed_size(trace, phases[d].count);
        courses[end + d].step = are_taps ? count_phases(slide) : slide->stride;
    }
    return strided(trace, array, shape, courses);
}

/* The same for the weights' taps, which end up in reverse. */
static Array *taps_in_phases(Trace *trace, const Window *window, const Phases *phases,
                             Array *array) {
    SizeList taps = {0};
    for (int d = 0; d < window->rank; d++) PUSH(trace->context, taps, phases[d].taps);
    array = in_phases(trace, window, phases, array, taps, true);
    for (int d = 0; d < window->rank; d++)
        array = sliced(trace, array, FIRST_IN_GROUPS + window->rank + d,
                       size_offset(trace->ir, phases[d].taps, -1), phases[d].taps, -1);
    return array;
}

/* Phases with a tap fewer look back a point less. */
static Array *window_ends(Trace *trace, const Window *window, const Phases *phases,
                          Array *windows) {
    for (int d = 0; d < window->rank; d++) {
        int axis = rank_of(windows) - window->rank + d;
        windows = sliced(trace, windows, axis,
                         size_sub(trace->ir, windows->shape.items[axis], phases[d].taps),
                         phases[d].taps, 1);
    }
    return windows;
}

/* For results in groups that get no tap. */
static void fill_with_bias(Trace *trace, Array *results, Array *bias) {
    Course courses[OW_MAX_RANK] = {{0, 0}, {0, 1}, {1, 1}};
    CALL(trace, "assign", results, strided(trace, bias, results->shape, courses));
}

static void fill_between_phases(Trace *trace, const Window *window, Array *y, Array *bias) {
    for (int d = 0; d < window->rank; d++) {
        int axis = FIRST_IN_GROUPS + d;
        int64_t step = common_divisor(&window->slides[d]);
        if (step == 1) continue;
        const Size *count = size_div(trace->ir, y->shape.items[axis], fixed_size(trace, step));
        Array *runs = reshaped(
            trace, y, spliced(trace, y->shape, axis, 1, SHAPE(count, fixed_size(trace, step))));
        fill_with_bias(
            trace,
            sliced(trace, runs, axis + 1, fixed_size(trace, 1), fixed_size(trace, step - 1), 1),
            bias);
        y = sliced(trace, y, axis, fixed_size(trace, 0), count, step);
    }
}

static Array *by_phases(Trace *trace, const Window *window, Array *x, Array *weights, Array *bias) {
    const Size *groups = weights->shape.items[0];
    Window longest = window_of_phases(trace, window);
    SizeList shape = spliced(trace, x->shape, 1, 1, bias->shape);
    int kinds = 1;
    for (int d = 0; d < window->rank; d++, kinds *= 2)
        shape.items[FIRST_SPATIAL + d] = size_scale(
            trace->ir,
            size_offset(trace->ir, longest.extents.items[d], lead_of(&window->slides[d])),
            window->slides[d].stride);
    Array *y = new_array(trace, x->type, shape);
    bool has_products = has_few_channels(trace, weights);
    Array *all = has_products ? windows_of_products(trace, &longest, x, weights)
                              : windows_of(trace, &longest, x, 0);
    bias = in_groups(trace, bias, 0, groups);
    for (int kind = 0; kind < kinds; kind++) {
        Phases phases[MOST_SPATIAL];
        if (!choose_phases(trace, window, kind, phases)) continue;
        Array *results = in_phases(trace, window, phases, in_groups(trace, y, 1, groups),
                                   longest.extents, false);
        Array *windows = window_ends(trace, window, phases, all);
        if (list_contains(windows->shape, fixed_size(trace, 0)))
            fill_with_bias(trace, results, bias);
        else if (has_products)
            add_taps(trace, taps_in_phases(trace, window, phases, windows),
                     FIRST_IN_GROUPS + window->rank, bias, results);
        else
            convolve(trace, windows, taps_in_phases(trace, window, phases, weights), window->rank,
                     bias, results);
    }
    fill_between_phases(trace, window, in_groups(trace, y, 1, groups), bias);
    for (int d = 0; d < window->rank; d++) {
        const Slide *slide = &window->slides[d];
        y = sliced(trace, y, FIRST_SPATIAL + d,
                   size_offset(trace->ir, slide->before, lead_of(slide) * slide->stride),
                   window->extents.items[d], 1);
    }
    return y;
}

/* For any window: products, and then sums where windows overlap. */
static Array *by_overlaps(Trace *trace, const Window *window, Array *x, Array *weights,
                          Array *bias) {
    Array *sums = by_taps(trace, tap_products(trace, x, weights), weights);
    for (int d = 0; d < window->rank; d++) {
        const Slide *slide = &window->slides[d];
        int axis = FIRST_IN_GROUPS + d;
        Array *paired = moved_axis(trace, sums, FIRST_IN_GROUPS + window->rank, axis + 1);
        SizeList shape = spliced(trace, paired->shape, axis, 2, SHAPE(window->extents.items[d]));
        sums = COMPUTE(trace, sums->type, shape, "overlap_add", paired,
                       size_number(trace, window->extents.items[d]),
                       integer_argument(trace, slide->stride),
                       integer_argument(trace, slide->dilation), size_number(trace, slide->before),
                       integer_argument(trace, axis));
    }
    sums = reshaped(trace, sums, spliced(trace, sums->shape, 1, 2, bias->shape));
    return COMPUTE(trace, x->type, sums->shape, "add_to_channels", sums, bias);
}

/* Some exporters put the batch and the channels first. */
static SizeList wanted_extents(Trace *trace, int rank) {
    int count = integers_attribute(trace, "output_shape").count;
    if (!count) return SCALAR;
    int skipped = count == FIRST_SPATIAL + rank ? FIRST_SPATIAL : 0;
    IntegerList given = spatial_attribute(trace, "output_shape", skipped + rank, 0);
    return list_slice(fixed_sizes(trace, given), skipped, rank);
}

static Array *transposed_convolution(Trace *trace) {
    Array *x = image_input(trace), *weights = weights_input(trace);
    Window window = read_window(trace, x, weights);
    spread_window(trace, &window, x, wanted_extents(trace, window.rank));
    const Size *groups = count_groups(trace);
    agreed_size(trace, x->shape.items[1], weights->shape.items[0],
                "the channels of the input and of the weights");
    weights = in_groups(trace, weights, 0, groups);
    Array *bias = bias_for(trace, x, size_mul(trace->ir, groups, weights->shape.items[2]));
    return suits_phases(trace, &window, x, weights) ? by_phases(trace, &window, x, weights, bias)
                                                    : by_overlaps(trace, &window, x, weights, bias);
}

/* ---- Causal convolutions ---- */

/* The state, or zeros, and then the input. */
static Array *with_history(Trace *trace, Array *x, const Size *history) {
    const Size *length = x->shape.items[FIRST_SPATIAL];
    SizeList shape = spliced(trace, x->shape, FIRST_SPATIAL, 1, SHAPE(history));
    Array *past = optional_input(trace, 3);
    if (!past) past = uniform_array(trace, x->type, shape, 0);
    require_same_type(trace, x, past);
    agreed_shape(trace, past->shape, shape, "the past state and the kernel's history");
    shape.items[FIRST_SPATIAL] = size_add(trace->ir, history, length);
    Array *all = new_array(trace, x->type, shape);
    CALL(trace, "assign", sliced(trace, all, FIRST_SPATIAL, fixed_size(trace, 0), history, 1),
         past);
    CALL(trace, "assign", sliced(trace, all, FIRST_SPATIAL, history, length, 1), x);
    return all;
}

static Array *causal_convolution(Trace *trace) {
    Array *x = required_input(trace, 0), *weights = weights_input(trace);
    require_rank(trace, x, 3, 3, "the input");
    const Size *zero = fixed_size(trace, 0), *length = x->shape.items[FIRST_SPATIAL];
    const Size *taps = read_window(trace, x, weights).slides[0].taps;
    const Size *channels = agreed_size(trace, x->shape.items[1], weights->shape.items[0],
                                       "the channels of the input and of the weights");
    agreed_shape(trace, weights->shape, SHAPE(channels, fixed_size(trace, 1), taps),
                 "the weights and a depthwise kernel");
    int64_t dilation = positive_attribute(trace, "dilation", 1);
    const Size *history = size_scale(trace->ir, size_offset(trace->ir, taps, -1), dilation);
    Array *all = with_history(trace, x, history);
    set_output(trace, 1,
               copied(trace, sliced(trace, all, FIRST_SPATIAL, length, history, 1), x->type));
    Window window = {1, PAD_NOTHING, {{taps, 1, dilation, zero, zero}}, SHAPE(length)};
    Array *y = convolved(trace, &window, all, weights, channels);
    if (!choice_attribute(trace, "activation", "none silu swish")) return y;
    return COMPUTE(trace, y->type, y->shape, "silu", y);
}

const Rule convolution_rules[] = {{"Conv", 1, 2, 3, convolution},
                                  {"ConvTranspose", 1, 2, 3, transposed_convolution},
                                  {"CausalConvWithState", 27, 2, 4, causal_convolution},
                                  {NULL}};
