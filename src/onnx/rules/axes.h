/* Views and sets of axes, for reductions, normalisations and products. */
#ifndef OW_ONNX_RULES_AXES_H
#define OW_ONNX_RULES_AXES_H

#include "onnx/rules/operands.h"
#include "onnx/rules/rules.h"

/* An empty array may still have too many rows to go through. */
bool surely_empty(const Array *array);
/* A view of one element. */
Array *repeated_number(Trace *trace, ow_type type, SizeList shape, double value);
/* A view in which an axis becomes `count` equal parts, and the extent of one. `what` names the
 * parts, as in "heads". */
Array *split_axis(Trace *trace, Array *array, int axis, const Size *count, const char *what);
Array *reversed_axis(Trace *trace, Array *array, int axis);

/* Sets of axes are bits. */
uint32_t axes_from(int first, int rank);
/* The set that a list names, or all axes if it is empty. */
uint32_t axes_or_all(Trace *trace, IntegerList axes, int rank);
SizeList reduced_shape(Trace *trace, SizeList shape, uint32_t axes, bool keeps_rank);

/* A view for a parameter `T[A..., N @ axis, B...]`: the axes of the set come last, as N and B. If
 * there are none, N is 1. */
Array *axes_last(Trace *trace, Array *array, uint32_t axes);
/* The `axis` of such a parameter. */
Array *kept_count(Trace *trace, const Array *array, uint32_t axes);

#endif
