"""FlexAttention, against NumPy. ONNX's own cases are in test_onnx_nodes.py."""

import numpy as np
import pytest
from onnx import helper

import opweld as ow
from onnx_folding import fold
from onnx_models import assert_close, parse, run

PORTS = "float[b, 4, l, 8] q, float[b, 2, s, 8] k, float[b, 2, s, 6] v, float[l, s] bias"
MODIFIERS = """score_mod = f (x) => (y) { y = Add(x, outer) },
    prob_mod = g (p) => (r) { r = Mul(p, p) }"""


def model_of(attributes):
    model = parse(f"""g ({PORTS}) => (out) {{ outer = Identity(bias)
        out = ai.onnx.preview.FlexAttention<{attributes}>(q, k, v) }}""")
    model.opset_import.append(helper.make_opsetid("ai.onnx.preview", 1))
    return model


def draw(rng, batch, tokens, keys):
    shapes = (batch, 4, tokens, 8), (batch, 2, keys, 8), (batch, 2, keys, 6), (tokens, keys)
    names = "q", "k", "v", "bias"
    return {name: rng.standard_normal(x, "f4") for name, x in zip(names, shapes, strict=True)}


def test_modifiers_read_outer_values_at_free_sizes(backend, rng):
    model = model_of(MODIFIERS)
    for sizes in [(2, 5, 9), (1, 1, 33)]:
        feeds = draw(rng, *sizes)
        k, v = (feeds[name].repeat(2, axis=1) for name in "kv")
        weights = np.exp(feeds["q"] @ k.swapaxes(2, 3) / np.float32(8**0.5) + feeds["bias"])
        expected = (weights / weights.sum(-1, keepdims=True)) ** 2 @ v
        assert_close(run(model, feeds), [expected], 1e-4, 1e-5)
        assert_close(run(fold(model).model, feeds), [expected], 1e-4, 1e-5)


@pytest.mark.parametrize(
    "attributes, message",
    [
        ("score_mod = f (x, z) => (y) { y = Add(x, z) }", "score_mod has 2 inputs"),
        ("prob_mod = f (x) => (y) { y = ReduceSum(x) }", "before and after they are modified"),
        ("softmax_precision = 6", "must be a float type"),
    ],
)
def test_wrong_attributes_are_refused(evaluator, rng, attributes, message):
    with pytest.raises(ow.Error, match=f"FlexAttention.*{message}"):
        run(model_of(attributes), draw(rng, 2, 5, 9))
