/* Resize and Upsample, which go one axis at a time, and AffineGrid. */
#include "onnx/rules/resize.h"

#include "onnx/rules/operands.h"
#include "onnx/rules/rules.h"

#include <math.h>

/* These three follow the order of their attributes' choices. */
typedef enum Filter { NEAREST, LINEAR, CUBIC } Filter;
typedef enum Rounding { HALF_DOWN, HALF_UP, DOWN, UP } Rounding;
typedef enum Registration {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    TF_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    CROP
} Registration;

typedef struct Method {
    Filter filter;
    Rounding rounding;
    Registration registration;
} Method;

static Method read_method(Trace *trace) {
    if (is_early_resize(trace))
        return (Method){(Filter)choice_attribute(trace, "mode", "nearest linear"), DOWN,
                        ASYMMETRIC};
    return (Method){(Filter)choice_attribute(trace, "mode", "nearest linear cubic"),
                    (Rounding)choice_attribute(trace, "nearest_mode",
                                               "round_prefer_floor round_prefer_ceil floor ceil"),
                    (Registration)choice_attribute(
                        trace, "coordinate_transformation_mode",
                        "half_pixel half_pixel_symmetric pytorch_half_pixel "
                        "tf_half_pixel_for_nn align_corners asymmetric tf_crop_and_resize")};
}

/* Point i of the result lies at (i + shift) * times / over + offset in the input. */
typedef struct Line {
    double shift, times, over, offset;
} Line;

/* A plan is only for the extents that it was made with. */
static Line line_by_extents(Trace *trace, Registration registration, const Stretch *stretch) {
    double from = (double)fixed_value(trace, stretch->from),
           to = (double)fixed_value(trace, stretch->to);
    if (registration == ALIGN_CORNERS) return (Line){0, from - 1, fmax(to - 1, 1), 0};
    double shortfall = from - to * stretch->loss / stretch->gain;
    return (Line){0.5, stretch->loss, stretch->gain, -0.5 + shortfall / 2};
}

static Line line_for(Trace *trace, Registration registration, const Stretch *stretch) {
    Line line = {0.5, stretch->loss, stretch->gain, -0.5};
    switch (registration) {
    case HALF_PIXEL: break;
    case PYTORCH_HALF_PIXEL:
        return surely_less(trace, fixed_size(trace, 1), stretch->to) ? line : (Line){.over = 1};
    case TF_HALF_PIXEL: line.offset = 0; break;
    case ASYMMETRIC: line.shift = line.offset = 0; break;
    default: return line_by_extents(trace, registration, stretch);
    }
    return line;
}

static Array *coordinates_in_region(Trace *trace, const Stretch *stretch) {
    double last = (double)fixed_value(trace, stretch->from) - 1, start = stretch->start;
    double length = stretch->end - start;
    if (fixed_value(trace, stretch->to) == 1) start += length / 2;
    return COMPUTE(trace, OW_F64, SHAPE(stretch->to), "region_coordinates",
                   size_number(trace, stretch->to), real_argument(trace, start * last),
                   real_argument(trace, length), real_argument(trace, last));
}

static Array *coordinates(Trace *trace, Registration registration, const Stretch *stretch) {
    if (registration == CROP) return coordinates_in_region(trace, stretch);
    Line line = line_for(trace, registration, stretch);
    return COMPUTE(trace, OW_F64, SHAPE(stretch->to), "source_coordinates",
                   size_number(trace, stretch->to), real_argument(trace, line.shift),
                   real_argument(trace, line.times), real_argument(trace, line.over),
                   real_argument(trace, line.offset));
}

/* A scale such as 0.6 has been rounded to f32, which must not move 3 / 0.6 below 5. */
static double slack_for(Method method, const Stretch *stretch) {
    bool divides_by_scale = method.registration != ALIGN_CORNERS && method.registration != CROP;
    return stretch->is_rounded && divides_by_scale ? 0x1p-24 : 0;
}

static Array *nearest(Trace *trace, Method method, const Stretch *stretch, Array *x) {
    if (is_early_resize(trace) && stretch->gain < stretch->loss) method.rounding = UP;
    Array *points = COMPUTE(
        trace, OW_I64, SHAPE(stretch->to), "nearest_points",
        coordinates(trace, method.registration, stretch), size_number(trace, stretch->from),
        integer_argument(trace, method.rounding), real_argument(trace, slack_for(method, stretch)));
    return COMPUTE(trace, x->type, spliced(trace, x->shape, stretch->axis, 1, SHAPE(stretch->to)),
                   "gather", x, points, integer_argument(trace, stretch->axis));
}

static Array *blended(Trace *trace, Method method, const Stretch *stretch, Array *x) {
    ow_type type = type_is_half(x->type) || x->type == OW_F32 ? OW_F32 : OW_F64;
    bool antialiases = integer_attribute(trace, "antialias", 0);
    double density = antialiases ? fmin(stretch->gain / stretch->loss, 1) : 1;
    /* The result has a point, so this is at most a few times the input's extent. */
    const Size *reach =
        fixed_size(trace, (int64_t)ceil((method.filter == CUBIC ? 2 : 1) / density));
    SizeList shape = SHAPE(size_scale(trace->ir, reach, 2), stretch->to);
    Array *points = new_array(trace, OW_I64, shape), *weights = new_array(trace, type, shape);
    CALL(trace, "filter_taps", coordinates(trace, method.registration, stretch),
         size_number(trace, stretch->from), size_number(trace, shape.items[0]),
         real_argument(trace, density), integer_argument(trace, method.filter == CUBIC),
         real_argument(trace, real_attribute(trace, "cubic_coeff_a", -0.75)),
         integer_argument(trace, integer_attribute(trace, "exclude_outside", 0) != 0), points,
         weights);
    return COMPUTE(trace, type, spliced(trace, x->shape, stretch->axis, 1, SHAPE(stretch->to)),
                   "blend_points", x, points, weights, integer_argument(trace, stretch->axis));
}

static Array *extrapolated(Trace *trace, const Stretch *stretch, Array *x) {
    return COMPUTE(trace, x->type, x->shape, "extrapolate", x, coordinates(trace, CROP, stretch),
                   size_number(trace, stretch->from),
                   real_argument(trace, real_attribute(trace, "extrapolation_value", 0)),
                   integer_argument(trace, stretch->axis));
}

static bool changes(const Stretch *stretch) {
    return stretch->from != stretch->to || stretch->gain != stretch->loss || stretch->start != 0 ||
           stretch->end != 1;
}

static Array *resampled(Trace *trace, Method method, const Stretch *stretch, Array *x) {
    if (!changes(stretch)) return x;
    if (size_is(stretch->from, 0))
        refuse(trace, OW_ERR_SHAPE, "axis %d of %s has no points to resize", stretch->axis,
               spell_array(trace, required_input(trace, 0)));
    return (method.filter == NEAREST ? nearest : blended)(trace, method, stretch, x);
}

/* Axes shrink before any grows, which keeps what lies between small. The innermost one, whose
 * points are fetched one by one, then goes when there are fewest. */
static Array *resampled_in_turn(Trace *trace, Method method, const Resizing *resizing, Array *x) {
    const Stretch *stretches = resizing->stretches.items;
    for (int i = 0; i < resizing->stretches.count; i++)
        if (surely_less(trace, stretches[i].to, stretches[i].from))
            x = resampled(trace, method, &stretches[i], x);
    for (int i = resizing->stretches.count - 1; i >= 0; i--)
        if (!surely_less(trace, stretches[i].to, stretches[i].from))
            x = resampled(trace, method, &stretches[i], x);
    return x;
}

static Array *resize(Trace *trace) {
    Array *x = required_input(trace, 0);
    Method method = read_method(trace);
    Resizing resizing = read_resizing(trace, x, method.registration == CROP);
    Array *y = bare_array(trace, x->type, resizing.shape);
    if (!is_running(trace) || list_contains(y->shape, fixed_size(trace, 0)))
        return new_array(trace, y->type, y->shape);
    y = resampled_in_turn(trace, method, &resizing, x);
    EACH(stretch, resizing.stretches)
        if (method.registration == CROP && changes(stretch)) y = extrapolated(trace, stretch, y);
    if (y->type != x->type && !type_is_float(x->type))
        y = COMPUTE(trace, y->type, y->shape, "round_of", y);
    return cast_to(trace, y, x->type);
}

static Array *affine_grid(Trace *trace) {
    Array *theta = input_holding(trace, 0, HOLDS_FLOATS);
    SizeList sizes = sizes_in(trace, required_input(trace, 1));
    if (sizes.count != 4 && sizes.count != 5)
        refuse(trace, OW_ERR_SHAPE, "size has %d values, but needs 4 or 5", sizes.count);
    const Size *rank = fixed_size(trace, sizes.count - 2);
    SizeList matrices = agreed_shape(trace, theta->shape,
                                     SHAPE(sizes.items[0], rank, size_offset(trace->ir, rank, 1)),
                                     "theta and the matrices that size asks for");
    Array *aligns = integer_argument(trace, integer_attribute(trace, "align_corners", 0) != 0);
    SizeList shape = spliced(trace, sizes, 0, 2, SHAPE(matrices.items[0]));
    PUSH(trace->context, shape, rank);
    Array *grid = new_array(trace, theta->type, shape);
    if (list_contains(shape, fixed_size(trace, 0))) return grid;
    ArrayList arguments = {0};
    PUSH(trace->context, arguments, theta);
    for (int d = 2; d < sizes.count; d++)
        PUSH(trace->context, arguments,
             COMPUTE(trace, theta->type == OW_F64 ? OW_F64 : OW_F32, SHAPE(sizes.items[d]),
                     "grid_line", size_number(trace, sizes.items[d]), aligns));
    PUSH(trace->context, arguments, grid);
    call_with(trace, sizes.count == 4 ? "affine_grid_2d" : "affine_grid_3d", arguments);
    return grid;
}

const Rule resize_rules[] = {{"Resize", 10, 1, 4, resize},
                             {"Upsample", 7, 1, 2, resize},
                             {"AffineGrid", 20, 2, 2, affine_grid},
                             {NULL}};
