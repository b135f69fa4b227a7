"""Products and convolutions whose weights are inputs, as in training. ONNX Runtime is the
reference."""

import numpy as np
import pytest

import backends
import opweld as ow
from onnx_models import parse, run_on_peer


@pytest.fixture(autouse=True)
def on_some_vector_set(rng):
    ow.configure(device="cpu", isa=str(rng.choice(backends.ISAS)))


def check(rng, body, emit="summary", **shapes):
    """Returns the explanation of the plan."""
    ports = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    proto = parse(f"g ({ports}) => (y) {{ {body} }}")
    feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    model, (expected,) = ow.load(proto.SerializeToString()), run_on_peer(proto, feeds)
    limit = 1e-5 * abs(expected).max()
    np.testing.assert_allclose(model.run(feeds)["y"], expected, rtol=0, atol=limit)
    return ow.explain(model, feeds, emit=emit)


@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((1, 70, 7, 6), (37, 70, 3, 3), "pads = [1, 1, 1, 1]"),
        ((2, 19, 9, 9), (50, 19, 2, 3), "strides = [2, 2]"),
        ((1, 202, 21), (66, 101, 5), "dilations = [2], group = 2"),
    ],
)
def test_a_small_image_packs_its_weights_by_transposes(rng, image, weights, attributes):
    body = f"image = Relu(x) y = Conv<{attributes}>(image, w)"
    assert "ahead = unpacked;" in check(rng, body, "c", x=image, w=weights)


def test_layers_stand_alone(rng):
    body = "h = Gemm<transB = 1>(x, v) a = Relu(h) y = Gemm<transB = 1>(a, w)"
    summary = check(rng, body, x=(600, 40), v=(70, 40), w=(33, 70))
    assert "a product is tiled better alone" in summary


def test_the_gradient_of_weights(rng):
    body = 'g = Tanh(d) y = Einsum<equation = "bti,btj->ij">(g, x)'
    summary = check(rng, body, d=(3, 401, 250), x=(3, 401, 131))
    assert "transposing map" in summary and "packed ahead" in summary
