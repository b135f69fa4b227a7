/* What Resize and Upsample ask of each axis. */
#ifndef OW_ONNX_RULES_RESIZE_H
#define OW_ONNX_RULES_RESIZE_H

#include "onnx/trace/trace.h"

/* Kernels take the scale and the region as f64 scalars, so that one plan serves all of them. */
typedef struct Stretch {
    int axis;
    const Size *from, *to; /* extents */
    Array *gain, *loss;    /* the scale is their ratio, which is exact where sizes gave it */
    double scale;          /* if it is a constant, else 0 */
    Array *start, *end;    /* of the region of interest, from 0 to 1 */
    bool is_cropped;       /* that may be less or more than the whole */
} Stretch;

typedef struct Resizing {
    LIST(Stretch) stretches; /* when inferring, only their extents are sure to be set */
    SizeList shape;          /* of the result */
} Resizing;

/* Opset 11 brought roi, sizes and the choice of coordinates. */
static inline bool is_early_resize(const Trace *trace) {
    return trace->opset < 11 || same_text(trace->node->op, "Upsample");
}

/* resize_shape.c */
Resizing read_resizing(Trace *trace, const Array *x, bool crops);

#endif
