/* ONNX files, written out field by field. In ONNX's text syntax the first is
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

/* A model with an operator that opweld lacks:
 *
 *     g (float[2, 2] x) => (y) <float[2, 2] w = {1, 2, 3, 4}> {
 *         t = Transpose(w)
 *         s = acme.Scale<factor = 2.0, offsets = [10, 20], mode = "rows",
 *                        last = float[1] {100}>(t, "")
 *         y = Add(x, s)
 *     }
 */
/* clang-format off */
static const char foreign_model[] =
    "\10\12\72\302\1\12\21\12\1w\22\1t\42\11Transpose\12c\12\1t\12\0\22\1s\42\5Scale\52\20\12\6"
    "factor\25\0\0\0\100\240\1\1\52\20\12\7offsets\100\12\100\24\240\1\7\52\17\12\4mode\42\4row"
    "s\240\1\3\52\27\12\4last\52\14\10\1\20\1\42\4\0\0\310BB\0\240\1\4\72\4acme\12\16\12\1x\12"
    "\1s\22\1y\42\3Add\22\1g\52\33\10\2\10\2\20\1\42\20\0\0\200\77\0\0\0\100\0\0\100\100\0\0"
    "\200\100B\1wZ\23\12\1x\22\16\12\14\10\1\22\10\12\2\10\2\12\2\10\2b\3\12\1yB\4\12\0\20\25B"
    "\10\12\4acme\20\3";
/* clang-format on */

static const size_t foreign_model_length = sizeof foreign_model - 1;

/* A loop with a branch, a value that grows, and a shape from data:
 *
 *     g (float[n] x, int64 count) => (y, rows) <float[1] w = {2}> {
 *         y, rows = Loop(count, "", x) <body = b (int64 i, bool go, float[?] s)
 *                                       => (bool on, float[?] t, int64 row) {
 *             on = Identity(go)
 *             later = Cast<to = 9>(i)
 *             t = If(later) <then_branch = p () => (u) { u = Concat<axis = 0>(s, w) },
 *                            else_branch = q () => (v) { v = Mul(s, w) }>
 *             places = NonZero(t)
 *             row = Size(places)
 *         }>
 *     }
 */
/* clang-format off */
static const char looping_model[] =
    "\10\12\72\254\3\12\347\2\12\5count\12\0\12\1x\22\1y\22\4rows\42\4Loop\52\307\2\12\4body\62"
    "\273\2\12\24\12\2go\22\2on\42\10Identity\72\0\12\35\12\1i\22\5later\42\4Cast\52\11\12\2to\30"
    "\11\240\1\2\72\0\12\174\12\5later\22\1t\42\2If\52\74\12\13then_branch\62\52\12\40\12\1s\12\1"
    "w\22\1u\42\6Concat\52\13\12\4axis\30\0\240\1\2\72\0\22\1pb\3\12\1u\240\1\5\52\54\12\13else_b"
    "ranch\62\32\12\20\12\1s\12\1w\22\1v\42\3Mul\72\0\22\1qb\3\12\1v\240\1\5\72\0\12\26\12\1t\22"
    "\6places\42\7NonZero\72\0\12\25\12\6places\22\3row\42\4Size\72\0\22\1bZ\13\12\1i\22\6\12\4"
    "\10\7\22\0Z\14\12\2go\22\6\12\4\10\11\22\0Z\15\12\1s\22\10\12\6\10\1\22\2\12\0b\14\12\2on\22"
    "\6\12\4\10\11\22\0b\15\12\1t\22\10\12\6\10\1\22\2\12\0b\15\12\3row\22\6\12\4\10\7\22\0\240\1"
    "\5\72\0\22\1g\52\15\10\1\20\1\42\4\0\0\0\100B\1wZ\20\12\1x\22\13\12\11\10\1\22\5\12\3\22\1nZ"
    "\17\12\5count\22\6\12\4\10\7\22\0b\3\12\1yb\6\12\4rowsB\4\12\0\20\25";
/* clang-format on */

static const size_t looping_model_length = sizeof looping_model - 1;

#endif
