/* The windows that convolutions and pools slide over an image: [batch, channels, spatial...].
 *
 * All windows together are one strided view of the padded image, so a formula needs neither the
 * number of spatial axes nor a test for the edge. */
#ifndef OW_ONNX_RULES_WINDOW_H
#define OW_ONNX_RULES_WINDOW_H

#include "onnx/trace/trace.h"

enum {
    FIRST_SPATIAL = 2,
    MOST_SPATIAL = (OW_MAX_RANK - 3) / 2 /* a view has two dimensions for each, and up to 3 more */
};

/* Along one spatial axis. */
typedef struct Slide {
    const Size *taps;
    int64_t stride, dilation;
    const Size *before, *after; /* pads */
    const Size *skipped;        /* points before the first window, or NULL */
} Slide;

typedef enum Padding { PAD_AS_GIVEN, PAD_SAME_UPPER, PAD_SAME_LOWER, PAD_NOTHING } Padding;

typedef struct Window {
    int rank;
    Padding padding;
    Slide slides[MOST_SPATIAL];
    SizeList extents; /* of the result's spatial axes */
} Window;

/* Input 0, which has at least one spatial axis. */
Array *image_input(Trace *trace);
int64_t positive_attribute(Trace *trace, const char *name, int64_t fallback);
/* `count` values of at least `least`. If the attribute is not there, they are all `least`. */
IntegerList spatial_attribute(Trace *trace, const char *name, int count, int64_t least);
/* The attributes kernel_shape, strides, dilations, pads and auto_pad. `weights` may be NULL. */
Window read_window(Trace *trace, const Array *image, const Array *weights);

/* These complete the pads, and set the extents: how many windows fit into the image, */
void fit_window(Trace *trace, Window *window, const Array *image, bool rounds_up);
/* or what the windows cover if each of the image's points is one. `wanted` may be empty. */
void spread_window(Trace *trace, Window *window, const Array *image, SizeList wanted);
/* With SAME padding and long strides, a pool's pads go negative: it skips half of what it leaves
 * unread. A convolution starts at the first point. */
void centre_window(Trace *trace, Window *window, const Array *image);

/* The image's shape, with the window's extents. */
SizeList shape_after(Trace *trace, const Window *window, const Array *image);
/* [batch, channels, extents..., taps...], with `fill` wherever the image is not. */
Array *windows_of(Trace *trace, const Window *window, Array *image, double fill);
Array *windows_filled(Trace *trace, const Window *window, Array *image, Array *fill);
/* A view that repeats the value. */
Array *uniform_array(Trace *trace, ow_type type, SizeList shape, double value);

#endif
