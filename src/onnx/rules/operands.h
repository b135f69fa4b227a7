/* The kinds of element that an operator's inputs may hold. */
#ifndef OW_ONNX_RULES_OPERANDS_H
#define OW_ONNX_RULES_OPERANDS_H

#include "onnx/trace/trace.h"

typedef enum Holding { HOLDS_NUMBERS, HOLDS_FLOATS, HOLDS_INTEGERS, HOLDS_BOOLS } Holding;

/* These refuse any other input. */
Array *input_holding(Trace *trace, int position, Holding holding);
Array *input_like(Trace *trace, int position, const Array *other);

/* Calls `op` on the two, broadcast together. */
Array *combined(Trace *trace, ow_type type, const char *op, Array *left, Array *right);
/* An input of x's type, with an element for each along x's last axis. */
Array *row_input(Trace *trace, int position, const Array *x);
/* Adds such an input, unless it is left out. */
Array *plus_row(Trace *trace, Array *x, int position);

#endif
