/* Resize and Upsample, which go one axis at a time, and AffineGrid. */
#include "onnx/rules/resize.h"

#include "onnx/rules/operands.h"
#include "onnx/rules/rules.h"

#include <math.h>

/* These three follow the order of their attributes' choices. The last rounding is that of the
 * opsets that had no choice. */
typedef enum Filter { NEAREST, LINEAR, CUBIC } Filter;
typedef enum Rounding { HALF_DOWN, HALF_UP, DOWN, UP, UP_IF_SHRINKING } Rounding;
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
        return (Method){(Filter)choice_attribute(trace, "mode", "nearest linear"), UP_IF_SHRINKING,
                        ASYMMETRIC};
    return (Method){(Filter)choice_attribute(trace, "mode", "nearest linear cubic"),
                    (Rounding)choice_attribute(trace, "nearest_mode",
                                               "round_prefer_floor round_prefer_ceil floor ceil"),
                    (Registration)choice_attribute(
                        trace, "coordinate_transformation_mode",
                        "half_pixel half_pixel_symmetric pytorch_half_pixel "
                        "tf_half_pixel_for_nn align_corners asymmetric tf_crop_and_resize")};
}

static Array *coordinates(Trace *trace, Registration registration, const Stretch *stretch) {
    Array *to = size_number(trace, stretch->to), *from = size_number(trace, stretch->from);
    if (registration != CROP)
        return COMPUTE(trace, OW_F64, SHAPE(stretch->to), "source_coordinates", to, from,
                       stretch->gain, stretch->loss, integer_argument(trace, registration));
    return COMPUTE(trace, OW_F64, SHAPE(stretch->to), "region_coordinates", to, from,
                   stretch->start ? stretch->start : real_argument(trace, 0),
                   stretch->end ? stretch->end : real_argument(trace, 1));
}

static Array *nearest(Trace *trace, Method method, const Stretch *stretch, Array *x) {
    bool divides_by_scale = method.registration != ALIGN_CORNERS && method.registration != CROP;
    Array *points =
        COMPUTE(trace, OW_I64, SHAPE(stretch->to), "nearest_points",
                coordinates(trace, method.registration, stretch), size_number(trace, stretch->from),
                stretch->gain, stretch->loss, integer_argument(trace, method.rounding),
                integer_argument(trace, divides_by_scale));
    return COMPUTE(trace, x->type, spliced(trace, x->shape, stretch->axis, 1, SHAPE(stretch->to)),
                   "gather", x, points, integer_argument(trace, stretch->axis));
}

/* How many points the filter spans on each side. Antialiasing widens it as the axis shrinks. The
 * result has a point, so that is at most a few times the input's extent. */
static const Size *filter_reach(Trace *trace, Method method, const Stretch *stretch,
                                bool antialiases) {
    Ir *ir = trace->ir;
    int64_t usual = method.filter == CUBIC ? 2 : 1;
    if (!antialiases) return fixed_size(trace, usual);
    if (stretch->scale)
        return fixed_size(trace, (int64_t)ceil((double)usual / fmin(stretch->scale, 1)));
    /* However the extent was rounded, the scale is at least (to - 1/2) / from. */
    const Size *reach = size_ceil_div(ir, size_scale(ir, stretch->from, 2 * usual),
                                      size_offset(ir, size_scale(ir, stretch->to, 2), -1));
    return greater_size(trace, reach, fixed_size(trace, usual));
}

static Array *blended(Trace *trace, Method method, const Stretch *stretch, Array *x) {
    ow_type type = type_is_half(x->type) || x->type == OW_F32 ? OW_F32 : OW_F64;
    bool antialiases = integer_attribute(trace, "antialias", 0);
    const Size *reach = filter_reach(trace, method, stretch, antialiases);
    SizeList shape = SHAPE(size_scale(trace->ir, reach, 2), stretch->to);
    Array *points = new_array(trace, OW_I64, shape), *weights = new_array(trace, type, shape);
    CALL(trace, "filter_taps", coordinates(trace, method.registration, stretch),
         size_number(trace, stretch->from), size_number(trace, shape.items[0]),
         antialiases ? stretch->gain : stretch->loss, stretch->loss,
         integer_argument(trace, method.filter == CUBIC),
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
    return stretch->from != stretch->to || stretch->scale != 1 || stretch->is_cropped;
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
        if (likely_holds(trace->ir, stretches[i].to, IS_LESS, stretches[i].from))
            x = resampled(trace, method, &stretches[i], x);
    for (int i = resizing->stretches.count - 1; i >= 0; i--)
        if (!likely_holds(trace->ir, stretches[i].to, IS_LESS, stretches[i].from))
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
    if (list_contains(grid->shape, fixed_size(trace, 0))) return grid;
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
