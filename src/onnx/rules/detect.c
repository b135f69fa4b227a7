/* What detectors do with boxes: pooling the regions of interest, and dropping those that overlap.
 */
#include "onnx/rules/movement.h"
#include "onnx/rules/window.h"

#include <math.h>

enum { MOST_SAMPLES = 1024 }; /* along one side of a bin */

static Array *feature_map(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    require_rank(trace, x, 4, 4, "the input");
    return x;
}

static Array *regions(Trace *trace, const Array *x, int columns) {
    Array *rois = input_like(trace, 1, x);
    require_rank(trace, rois, 2, 2, "rois");
    agreed_size(trace, rois->shape.items[1], fixed_size(trace, columns),
                "the columns of rois and those that a region has");
    return rois;
}

static Array *column(Trace *trace, Array *rois, int position) {
    return reshaped(trace,
                    sliced(trace, rois, 1, fixed_size(trace, position), fixed_size(trace, 1), 1),
                    list_slice(rois->shape, 0, 1));
}

static Array *roi_align(Trace *trace) {
    Array *x = feature_map(trace), *rois = regions(trace, x, 4);
    Array *batches = input_holding(trace, 2, HOLDS_INTEGERS);
    require_rank(trace, batches, 1, 1, "batch_indices");
    const Size *count = agreed_size(trace, rois->shape.items[0], batches->shape.items[0],
                                    "the counts of rois and of batch indices");
    int64_t ratio = integer_attribute(trace, "sampling_ratio", 0);
    if (ratio < 0 || ratio > MOST_SAMPLES)
        refuse(trace, OW_ERR_MODEL, "the attribute 'sampling_ratio' must be from 0 to %d",
               MOST_SAMPLES);
    bool centres = trace->opset >= 16 && !choice_attribute(trace, "coordinate_transformation_mode",
                                                           "half_pixel output_half_pixel");
    SizeList shape = list_join(trace->context, SCALAR, SHAPE(count, x->shape.items[1]));
    ArrayList arguments = {0};
    PUSH(trace->context, arguments, x);
    PUSH(trace->context, arguments, cast_to(trace, batches, OW_I64));
    PUSH(trace->context, arguments,
         integer_argument(trace, choice_attribute(trace, "mode", "avg max")));
    for (int d = 0; d < 2; d++) { /* a region is x1, y1, x2, y2 */
        const Size *bins =
            fixed_size(trace, positive_attribute(trace, d ? "output_width" : "output_height", 1));
        Array *made[] = {
            new_array(trace, x->type, SHAPE(count, bins)), new_array(trace, x->type, SHAPE(count)),
            new_array(trace, x->type, SHAPE(count)), new_array(trace, OW_I64, SHAPE(count, bins)),
            new_array(trace, OW_I64, SHAPE(count, bins))};
        CALL(trace, "roi_samples", column(trace, rois, 1 - d), column(trace, rois, 3 - d),
             size_number(trace, bins), size_number(trace, x->shape.items[FIRST_SPATIAL + d]),
             real_argument(trace, real_attribute(trace, "spatial_scale", 1)),
             integer_argument(trace, ratio), integer_argument(trace, centres), made[0], made[1],
             made[2], made[3], made[4]);
        for (int i = 0; i < COUNT_OF(made); i++) PUSH(trace->context, arguments, made[i]);
        PUSH(trace->context, shape, bins);
    }
    return compute_with(trace, x->type, shape, "roi_align", arguments);
}

static Array *max_roi_pool(Trace *trace) {
    Array *x = feature_map(trace), *rois = regions(trace, x, 5), *first[2], *end[2];
    if (!has_attribute(trace, "pooled_shape"))
        refuse(trace, OW_ERR_MODEL, "the attribute 'pooled_shape' is missing");
    SizeList bins = fixed_sizes(trace, spatial_attribute(trace, "pooled_shape", 2, 1));
    const Size *count = rois->shape.items[0];
    for (int d = 0; d < 2; d++) { /* a region is its batch, x1, y1, x2, y2 */
        first[d] = new_array(trace, OW_I64, SHAPE(count, bins.items[d]));
        end[d] = new_array(trace, OW_I64, first[d]->shape);
        CALL(trace, "roi_bins", column(trace, rois, 2 - d), column(trace, rois, 4 - d),
             size_number(trace, bins.items[d]),
             size_number(trace, x->shape.items[FIRST_SPATIAL + d]),
             real_argument(trace, real_attribute(trace, "spatial_scale", 1)), first[d], end[d]);
    }
    return COMPUTE(trace, x->type, SHAPE(count, x->shape.items[1], bins.items[0], bins.items[1]),
                   "max_roi_pool", x, column(trace, rois, 0), first[0], end[0], first[1], end[1]);
}

/* NULL if it is left out, or empty. */
static Array *setting(Trace *trace, int position, ow_type type, const char *what) {
    Array *given = optional_input(trace, position);
    if (!given || count_of(given) == 0) return NULL;
    input_holding(trace, position, type == OW_I64 ? HOLDS_INTEGERS : HOLDS_FLOATS);
    return cast_to(trace, as_scalar(trace, given, what), type);
}

static Array *non_max_suppression(Trace *trace) {
    Array *boxes = input_holding(trace, 0, HOLDS_FLOATS), *scores = input_like(trace, 1, boxes);
    require_rank(trace, boxes, 3, 3, "boxes");
    require_rank(trace, scores, 3, 3, "scores");
    agreed_shape(trace, boxes->shape,
                 SHAPE(scores->shape.items[0], scores->shape.items[2], fixed_size(trace, 4)),
                 "the extents of the boxes and those that the scores give");
    Array *most = setting(trace, 2, OW_I64, "max_output_boxes_per_class");
    Array *overlap = setting(trace, 3, OW_F32, "iou_threshold");
    Array *least = setting(trace, 4, OW_F32, "score_threshold");
    scores = cast_to(trace, scores, OW_F32);
    Array *flat = flattened(trace, scores);
    Array *is_candidate = COMPUTE(trace, OW_BOOL, flat->shape, "box_candidates", flat,
                                  least ? least : real_argument(trace, -INFINITY),
                                  integer_argument(trace, least != NULL));
    const Size *count = nonzero_count(trace, is_candidate);
    Array *chosen = NULL;
    if (!is_measured(trace))
        chosen = COMPUTE(trace, OW_I64, SHAPE(count), "suppress", cast_to(trace, boxes, OW_F32),
                         scores, counted_positions(trace, is_candidate, count),
                         most ? most : integer_argument(trace, 0),
                         overlap ? overlap : real_argument(trace, 0),
                         integer_argument(trace, integer_attribute(trace, "center_point_box", 0)));
    chosen = measured_with_next(trace, "chosen", chosen);
    Array *taken = nonzero_positions(trace, chosen);
    return COMPUTE(trace, OW_I64, SHAPE(taken->shape.items[0], fixed_size(trace, 3)),
                   "selected_boxes", chosen, taken, size_number(trace, scores->shape.items[1]),
                   size_number(trace, scores->shape.items[2]));
}

const Rule detection_rules[] = {{"RoiAlign", 10, 3, 3, roi_align},
                                {"MaxRoiPool", 1, 2, 2, max_roi_pool},
                                {"NonMaxSuppression", 10, 2, 5, non_max_suppression},
                                {NULL}};
