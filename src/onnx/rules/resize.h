/* What Resize and Upsample ask of each axis. */
#ifndef OW_ONNX_RULES_RESIZE_H
#define OW_ONNX_RULES_RESIZE_H

#include "onnx/trace/trace.h"

typedef struct Stretch {
    int axis;
    const Size *from, *to; /* extents */
    double gain, loss;     /* the scale is their ratio, which is exact where sizes gave it */
    bool is_rounded;       /* the scale is an f32 that only approximates what was meant */
    double start, end;     /* of the region of interest, from 0 to 1 */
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
