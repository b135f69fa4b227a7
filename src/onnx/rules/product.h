/* Matrix products, as NumPy's matmul has them. */
#ifndef OW_ONNX_RULES_PRODUCT_H
#define OW_ONNX_RULES_PRODUCT_H

#include "onnx/trace/trace.h"

/* Calls `op` on the left arrays and then the right ones. Those of one side have the same shape. A
 * vector is a row on the left and a column on the right, and the result lacks that axis. */
Array *product_by(Trace *trace, ow_type type, const char *op, ArrayList left, ArrayList right);

#endif
