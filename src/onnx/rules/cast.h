/* Conversions from and to ONNX's narrow types, which no formula computes in. */
#ifndef OW_ONNX_RULES_CAST_H
#define OW_ONNX_RULES_CAST_H

#include "onnx/rules/rules.h"

/* The values of a narrow array, as f32, i8 or u8. Any other array is itself. */
Array *decoded(Trace *trace, Array *x);
/* As Cast makes a narrow type, by the node's attributes `saturate` and `round_mode`. */
Array *encoded(Trace *trace, Array *x, ow_type type);
/* Calls `op` on the array and on the lowest and the highest of a narrow integer type. */
Array *limited(Trace *trace, Array *x, ow_type type, const char *op);
/* Applies the rule of a node that has a narrow input, if its operator takes one. */
Array *trace_narrow(Trace *trace, const Rule *rule);

#endif
