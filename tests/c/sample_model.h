/* An ONNX file, written out field by field. In ONNX's text syntax it is
 *
 *     g (float[3] w = {1, -2, 3}, float[batch, 3] x) => (y, flat) {
 *         sum = Add(x, w)
 *         y = Relu(sum)
 *         shape = Constant<value_ints = [-1]>()
 *         flat = Reshape(sum, shape)
 *     }
 */
#ifndef OW_TESTS_SAMPLE_MODEL_H
#define OW_TESTS_SAMPLE_MODEL_H

#include <stddef.h>

/* clang-format off */
static const char sample_model[] =
    "\10\12" /* IR version 10 */
    "B\2\20\25" /* opset 21 */
    "\72\275\1" /* the graph */
    "\12\20\12\1x\12\1w\22\3sum\42\3Add"
    "\12\16\12\3sum\22\1y\42\4Relu"
    "\12\55\22\5shape\42\10Constant\52\32\12\12value_ints\100\377\377\377\377\377\377\377\377\377\1\240\1\7"
    "\12\33\12\3sum\12\5shape\22\4flat\42\7Reshape"
    "\52\25\10\3\20\1B\1wJ\14\0\0\200\77\0\0\0\300\0\0\100\100" /* initializer */
    "Z\17\12\1w\22\12\12\10\10\1\22\4\12\2\10\3" /* input */
    "Z\30\12\1x\22\23\12\21\10\1\22\15\12\7\22\5batch\12\2\10\3" /* input */
    "b\3\12\1yb\6\12\4flat"; /* outputs */
/* clang-format on */

static const size_t sample_model_length = sizeof sample_model - 1;

#endif
