/* What the rules of quantised operators are written with. */
#ifndef OW_ONNX_RULES_QUANTIZE_H
#define OW_ONNX_RULES_QUANTIZE_H

#include "onnx/trace/trace.h"

/* It stands for (codes - zero) * scale. The scale and the zero point broadcast to the codes, and
 * are never of a narrow type. */
typedef struct Quantized {
    Array *codes, *scale, *zero;
    Array *bias; /* added after that, if the codes are the sums of a product; or NULL */
} Quantized;

/* The parts of a Concat. */
typedef struct Join {
    ArrayList parts;
    int axis;
} Join;

static inline bool is_byte(ow_type type) {
    return type == OW_U8 || type == OW_I8;
}

/* NaN unless all its elements are one number that is known while welding. */
double literal_value(Trace *trace, Array *array);

/* Refuses the attributes of com.microsoft's weights in blocks, unless they are valid. */
void require_packing(Trace *trace, int64_t bits, int64_t block);

enum { NO_AXIS = INT32_MAX };

/* Checks a scale and a zero point, which are one element each, or one for each position along
 * `axis`, or with the codes' rank, 1 long where they are shared. NULL stands for 1 and for 0. */
Quantized with_parameters(Trace *trace, Array *codes, Array *scale, Array *zero, int64_t axis);
/* The same, of the input at that position and the two after it. */
Quantized quantized_input(Trace *trace, int position, int64_t axis);

Array *dequantized(Trace *trace, Quantized x, ow_type type);
/* As QuantizeLinear does it. The result has the zero point's type. */
Array *quantized(Trace *trace, Array *x, Array *scale, Array *zero);
/* The same for a whole tensor, by the scale at that position and the zero point after it. If that
 * is left out, it is a 0 of `type`. */
Array *quantized_by_inputs(Trace *trace, Array *x, int position, ow_type type);
/* As DynamicQuantizeLinear does it. */
Quantized dynamically_quantized(Trace *trace, Array *x);

/* MatMulInteger of 8-bit codes: `a` may be quantised by rows, and `b` by columns. */
Array *integer_product(Trace *trace, Quantized a, Quantized b);
/* Those sums, with the product of the scales. */
Quantized product_sums(Trace *trace, Quantized a, Quantized b);
/* Likewise of a convolution with the node's attributes. `x` is quantised as a whole, and `w` may be
 * by result channels. */
Quantized convolution_sums(Trace *trace, Quantized x, Quantized w);
/* Checks a convolution's bias against its weights, and gives a view that broadcasts to its result.
 */
Array *channel_bias(Trace *trace, Array *bias, const Array *weights);
/* A matrix product's sums times both scales, in f32. */
Array *scaled_product(Trace *trace, Quantized a, Quantized b);

#endif
