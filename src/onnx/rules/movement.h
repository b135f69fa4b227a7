/* What the rules that move and index data share. */
#ifndef OW_ONNX_RULES_MOVEMENT_H
#define OW_ONNX_RULES_MOVEMENT_H

#include "onnx/rules/operands.h"
#include "onnx/rules/rules.h"

/* No array has such an extent, as eight bytes for each element would overflow. */
#define BEYOND_EXTENTS ((int64_t)1 << 60)

/* When inferring, it leaves this much known of each output, in case the rule gives up. */
void promise_rank(Trace *trace, ow_type type, int rank);

/* `what` names the array or the size in the refusal. */
const Size *require_nonnegative(Trace *trace, const Size *size, const char *what);
Array *as_scalar(Trace *trace, Array *array, const char *what);
/* Of shape [1]. Unlike a scalar argument, it need not be read on the host. */
Array *one_number(Trace *trace, Array *array, const char *what);
/* The sizes in a 1-D array, which must be `count`. */
SizeList listed_sizes(Trace *trace, Array *array, int count, const char *what);
/* Each from 0, with no repeats. If none are given, the first `count`. */
IntegerList listed_axes(Trace *trace, IntegerList given, int count, int rank);

Array *zero_of(Trace *trace, ow_type type);
/* Of `count` extents from `first` on. */
const Size *product_of(Trace *trace, SizeList shape, int first, int count);
/* The extents before the axis as one, its own, and those after it as one. */
SizeList around_axis(Trace *trace, SizeList shape, int axis);
/* For each extent, the product of those after it. */
Array *row_major_steps(Trace *trace, SizeList shape);

/* index.c: the part of `x` that elementwise indices reach, which is all of it along the axis. */
Array *part_under(Trace *trace, Array *x, const Array *indices, int axis);
/* The length of the tuples along the last axis of `indices`. */
int tuple_length(Trace *trace, const Array *indices, int most);
/* The row-major position of each tuple within `extents`. */
Array *flat_positions(Trace *trace, Array *indices, SizeList extents);

/* select.c */
Array *flattened(Trace *trace, Array *x);
/* Of a 1-D array. Their count depends on data. */
Array *nonzero_positions(Trace *trace, Array *row);
/* The same in two steps. */
const Size *nonzero_count(Trace *trace, Array *row);
Array *counted_positions(Trace *trace, Array *row, const Size *count);

/* frame.c: the border that is written along one axis, which may be wider than the one that is
 * wanted. That starts `surplus` elements in. */
typedef struct Margins {
    const Size *before, *after, *whole, *surplus;
} Margins;

Margins steady_margins(Trace *trace, const Size *before, const Size *inside, const Size *whole);
/* `x` lies `before` elements into each dimension, and the scalar `value` is elsewhere. */
Array *framed(Trace *trace, Array *x, SizeList before, SizeList shape, Array *value);

#endif
