"""Write model.onnx, the small model that the manual uses, beside this script."""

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

onnx.save(onnx.parser.parse_model(TEXT), Path(__file__).with_name("model.onnx"))
