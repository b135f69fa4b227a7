"""A small graph for each GPU schedule. They take `x`, both of whose extents are free."""

import numpy as np

import opweld as ow
from onnx_models import parse, run_on_peer

NODES = {
    "map": "y = Neg(x)",
    "broadcast": "top = Slice(x, zero, one) y = Add(x, top)",
    "transpose": "y = Transpose(x)",
    "rows": "y = Softmax(x)",
    "many rows": "cube = Unsqueeze(x, one) wide = Mul(cube, scales) y = Softmax(wide)",
    "columns": "y = Softmax<axis = 0>(x)",
    "short columns": "cube = Unsqueeze(x, zero) wide = Mul(cube, planes) deep = Exp(wide)"
    " y = Softmax<axis = 0>(deep)",
    "sum of rows": "y = ReduceSumSquare(x, one)",
    "sum of columns": "y = ReduceSumSquare(x, zero)",
    "sum of all": "y = ReduceSumSquare(x)",
    "scan": "y = CumSum(x, last)",
    "product": "flipped = Transpose(x) ends = Slice(flipped, zero, nine, one) y = MatMul(x, ends)",
    "convolution": "image = Unsqueeze(x, both) y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>"
    "(image, filters)",
}
WEIGHTS = {
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "nine": np.int64([9]),
    "both": np.int64([0, 1]),
    "last": np.int64(1),
    "scales": np.linspace(-1, 1, 32, dtype="f").reshape(32, 1),
    "planes": np.linspace(-1, 1, 24, dtype="f").reshape(24, 1, 1),
    "filters": np.linspace(-1, 1, 72, dtype="f").reshape(8, 1, 3, 3),
}
SMALL_SHAPES = [(1, 1), (2, 3), (5, 16), (33, 7), (1, 300)]
SHAPES = [*SMALL_SHAPES, (64, 64), (130, 129), (3, 1025), (9001, 2), (1, 70001)]


def make_model(name):
    graph = f"g (float[rows, columns] x) => (y) {{ {NODES[name]} }}"
    return parse(graph, **{key: WEIGHTS[key] for key in WEIGHTS if key in NODES[name]})


def check(name, shapes, rng):
    """The results are right, and one plan gives them all."""
    model = make_model(name)
    loaded, plans = ow.load(model.SerializeToString()), set()
    for shape in shapes:
        feed = {"x": rng.standard_normal(shape, np.float32)}
        actual, (expected,) = loaded.run(feed)["y"], run_on_peer(model, feed)
        assert actual.shape == expected.shape
        assert np.abs(actual - expected).max() <= 1e-4 * np.abs(expected).max(), (name, shape)
        plans.add(ow.explain(loaded, feed, emit="plan"))
    assert len(plans) == 1, name
