"""Write model.onnx and decoder.onnx, the small models that the manual uses, beside this script."""

from pathlib import Path

import onnx

TEXT = """
<ir_version: 10, opset_import: ["" : 21]>
example (float[batch, 3] x) => (float[batch, 3] y, float[?] flat) <float[3] w = {0.5, -1, 1.5}> {
    bias = Add(w, w)
    sum = Add(x, bias)
    y = Relu(sum)
    shape = Constant<value_ints = [-1]>()
    flat = Reshape(sum, shape)
}
"""

# Has a language model's interface. Its next token is the last digit of the sum of those so far.
DECODER = """
<ir_version: 10, opset_import: ["" : 21]>
decoder (int64[batch, tokens] input_ids, int64[batch, total] attention_mask,
         float[batch, past] "past_key_values.0.key")
    => (float[batch, 1, 10] logits, float[batch, total] "present.0.key")
    <int64[1] one = {1}, float ten = {10},
     float[1, 1, 10] digits = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}> {
    keys = Cast<to = 1>(input_ids)
    "present.0.key" = Concat<axis = 1>("past_key_values.0.key", keys)
    sum = ReduceSum("present.0.key", one)
    column = Unsqueeze(sum, one)
    last = Mod<fmod = 1>(column, ten)
    is_next = Equal(last, digits)
    logits = Cast<to = 1>(is_next)
}
"""

onnx.save(onnx.parser.parse_model(DECODER), Path(__file__).with_name("decoder.onnx"))
onnx.save(onnx.parser.parse_model(TEXT), Path(__file__).with_name("model.onnx"))
