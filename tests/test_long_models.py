"""Models with more stages than one region may have."""

import numpy as np
import pytest

import opweld as ow
from onnx_models import parse, run

SHIFT = np.roll(np.eye(40, dtype=np.float32), 1, 1)  # too large to be evaluated while welding


def products(count):
    return " ".join(f"v{i + 1} = MatMul(v{i}, w)" for i in range(count))


def test_thousands_of_constants_may_come_before_their_uses(evaluator):
    """A later region makes the constants again, and must get past them."""
    constants = " ".join(f"w{i + 1} = Neg(w{i})" for i in range(8201))
    model = parse(f"g (float[40, 40] x) => (y) {{ {constants} y = Add(x, w8201) }}", w0=SHIFT)
    assert (run(model, {"x": 3 * SHIFT})[0] == 2 * SHIFT).all()


@pytest.mark.full
def test_a_chain_of_thousands_of_products(rng):
    model = parse(f"g (float[n, 40] v0) => (v6401) {{ {products(6401)} }}", w=SHIFT)
    x = rng.random((3, 40), "f")
    assert (run(model, {"v0": x})[0] == np.roll(x, 6401, 1)).all()


@pytest.mark.full
def test_a_loop_whose_body_is_longer_than_a_region(rng):
    graph = f"""g (float[n, 40] x, int64 m) => (y) {{ y = Loop(m, , x) <body =
        b (int64 i, bool c, float[n, 40] v0) => (bool d, float[n, 40] v3101)
        {{ d = Identity(c) {products(3101)} }}> }}"""
    model, x = ow.load(parse(graph, w=SHIFT).SerializeToString()), rng.random((3, 40), "f")
    assert (model.run({"x": x, "m": 3})["y"] == np.roll(x, 3 * 3101, 1)).all()


@pytest.mark.full
def test_a_region_whose_stages_are_dear_to_plan_is_cut_shorter(rng):
    layer = "v{} = ConvTranspose<pads = [1, 1, 1, 1, 1, 1]>(v{}, w)"
    nodes = " ".join(layer.format(i + 1, i) for i in range(341))
    w, x = np.zeros((16, 16, 3, 3, 3), "f"), rng.random((1, 16, 4, 5, 6), "f")
    w[:, :, 1, 1, 1] = np.roll(np.eye(16), 1, 1)
    model = parse(f"g (float[n, 16, a, b, c] v0) => (v341) {{ {nodes} }}", w=w)
    np.testing.assert_allclose(run(model, {"v0": x})[0], np.roll(x, 341, 1), atol=1e-3)
