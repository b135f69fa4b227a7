/* Whether views share memory. */
#ifndef OW_BASE_OVERLAP_H
#define OW_BASE_OVERLAP_H

#include "base/tensor.h"

typedef enum Overlap {
    OVERLAP_NONE,
    OVERLAP_SAME, /* every element lies exactly on its counterpart */
    OVERLAP_SOME
} Overlap;

/* Exact, also for interleaved views, unless a bounded search gives up: then OVERLAP_SOME. */
Overlap find_overlap(const ow_tensor *left, Span left_span, const ow_tensor *right,
                     Span right_span);

/* Whether each stride steps over all that the smaller ones cover, so that no elements meet. */
bool strides_nest(const ow_tensor *tensor);

#endif
