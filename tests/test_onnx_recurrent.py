"""RNN, GRU and LSTM, against ONNX Runtime."""

import numpy as np
import pytest

import opweld as ow
from onnx_models import assert_close, check_inference, run, run_on_peer, single_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOTH = {"direction": "bidirectional"}


def draw_inputs(rng, op, attributes, given="BLHCP", steps=4, batch=3, width=5):
    """`given` has a letter for each optional input: biases, lengths, hidden, cell, peepholes."""
    directions = 1 + (attributes.get("direction") == "bidirectional")
    gates = GATES[op] * width

    def normal(*shape):
        return rng.normal(0, 0.6, shape).astype("f4")

    optional = {
        "B": normal(directions, 2 * gates),
        "L": np.int32([steps // 2, steps, 0, 1, steps] * batch)[:batch],
        "H": normal(directions, batch, width),
        "C": normal(directions, batch, width),
        "P": normal(directions, 3 * width),
    }
    inputs = [
        normal(steps, batch, 2),
        normal(directions, gates, 2),
        normal(directions, gates, width),
    ]
    inputs += [array if letter in given else None for letter, array in optional.items()]
    return inputs[: 8 if op == "LSTM" else 6]


def layer(op, inputs, **attributes):
    attributes.setdefault("hidden_size", inputs[2].shape[-1])
    return single_node(op, inputs, outputs=2 + (op == "LSTM"), **attributes)


def assert_all_close(results, expected, tolerance=2e-5):
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual, wanted, tolerance, tolerance)


def check(op, inputs, **attributes):
    model, feeds = layer(op, inputs, **attributes)
    assert_all_close(run(model, feeds), run_on_peer(model, feeds))


@pytest.mark.backends(0.1, full=1)
@pytest.mark.parametrize("given", ["", "BHC", "BLHCP"])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("op", GATES)
def test_directions_and_optional_inputs(backend, rng, op, direction, given):
    attributes = {"direction": direction}
    check(op, draw_inputs(rng, op, attributes, given), **attributes)


@pytest.mark.backends(0.1, full=1)
@pytest.mark.parametrize(
    "op, attributes",
    [
        *((op, {"clip": 0.4}) for op in GATES),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Relu", "Sigmoid"]}),
        (
            "GRU",
            {
                "activations": ["HardSigmoid", "Softsign", "Sigmoid", "LeakyRelu"],
                "activation_alpha": [0.3, 0.2],
                "activation_beta": [0.4],
            },
        ),
        (
            "LSTM",
            {
                "activations": [
                    "Sigmoid",
                    "Elu",
                    "ScaledTanh",
                    "HardSigmoid",
                    "Softplus",
                    "Affine",
                ],
                "activation_alpha": [0.7, 1.2, 0.25, 0.5],
                "activation_beta": [0.8, 0.45, -0.1],
            },
        ),
        ("LSTM", {"activations": ["HardSigmoid", "LeakyRelu", "Tanh"] * 2}),
        ("GRU", {"activations": ["Sigmoid", "ThresholdedRelu"] * 2, "activation_alpha": [0.2] * 2}),
    ],
)
def test_attributes(backend, rng, op, attributes):
    check(op, draw_inputs(rng, op, BOTH), **BOTH, **attributes)


@pytest.mark.parametrize("op", GATES)
def test_batch_first(evaluator, rng, op):
    """ONNX Runtime lacks this layout, so it gets the arrays transposed."""
    inputs = draw_inputs(rng, op, BOTH)
    y, *states = run_on_peer(*layer(op, inputs, **BOTH))
    swapped = [x.swapaxes(0, 1) if i in (0, 5, 6) else x for i, x in enumerate(inputs)]
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_all_close(run(*layer(op, swapped, layout=1, **BOTH)), expected)


@pytest.mark.backends(0.1, full=1)
@pytest.mark.parametrize("dtype, tolerance", [("f2", 1e-3), ("f8", 2e-5)])
@pytest.mark.parametrize("op", GATES)
def test_other_types(backend, rng, op, dtype, tolerance):
    def cast(arrays, to):
        return [x.astype(to) if x.dtype.kind == "f" else x for x in arrays]

    inputs = cast(draw_inputs(rng, op, BOTH), dtype)
    expected = cast(run_on_peer(*layer(op, cast(inputs, "f4"), **BOTH)), dtype)
    assert_all_close(run(*layer(op, inputs, **BOTH)), expected, tolerance)


@pytest.mark.backends(0.3, full=1)
@pytest.mark.parametrize("given", ["BHC", "BL"])
@pytest.mark.parametrize("op", GATES)
def test_one_model_at_many_sizes(backend, rng, op, given):
    model, _ = layer(op, draw_inputs(rng, op, BOTH, given, width=17), **BOTH)
    free = {"x0": {0: "steps", 1: "b"}, "x4": {0: "b"}, "x5": {1: "b"}, "x6": {1: "b"}}
    for port in model.graph.input:
        for axis, name in free.get(port.name, {}).items():
            port.type.tensor_type.shape.dim[axis].dim_param = name
    loaded = ow.load(model.SerializeToString())
    for steps, batch in [(5, 2), (1, 1), (2, 9), (12, 1)]:
        _, feeds = layer(op, draw_inputs(rng, op, BOTH, given, steps, batch, 17), **BOTH)
        assert_all_close(loaded.run(feeds).values(), run_on_peer(model, feeds), 2e-4)


def test_no_steps_end_in_zeros(evaluator, rng):
    y, *states = run(*layer("LSTM", draw_inputs(rng, "LSTM", {}, "HC", steps=0)))
    assert y.shape == (0, 1, 3, 5)
    assert_all_close(states, [np.zeros((1, 3, 5), "f4")] * 2)


@pytest.mark.parametrize(
    "attributes, changes, message",
    [
        ({"direction": "up"}, {}, "must be one of: forward reverse bidirectional"),
        ({"layout": 2}, {}, "layout must be 0 or 1"),
        ({"clip": -1.0}, {}, "clip must be positive"),
        ({"hidden_size": 6}, {}, "hidden_size and the last extent of R differ: 6 and 5"),
        ({"activations": ["Tanh"]}, {}, "must have 3 names, but has 1"),
        ({"activations": ["Tanh", "Gelu", "Tanh"]}, {}, "'Gelu' must be one of: Sigmoid"),
        (BOTH, {}, r"W has and needs differ: \[1, 20, 2\] and \[2, 20, 2\]"),
        ({}, {0: np.zeros((4, 2), "f4")}, "X must have rank 3"),
        ({}, {3: np.zeros((1, 20), "f4")}, "B has and needs"),
        ({}, {4: np.int32([1, 5, 1])}, "sequence_lens must lie between 0 and the length of X"),
        ({}, {4: np.int32([1, -1, 1])}, "sequence_lens must lie between"),
        ({}, {4: np.int32([1])}, "sequence_lens has and needs"),
        ({}, {6: np.zeros((1, 1, 5), "f4")}, "initial_c has and needs"),
        ({}, {7: np.zeros((1, 15), "f8")}, "must be the same"),
    ],
)
def test_refusals(evaluator, rng, attributes, changes, message):
    inputs = [changes.get(i, x) for i, x in enumerate(draw_inputs(rng, "LSTM", {}))]
    with pytest.raises(ow.Error, match=message):
        run(*layer("LSTM", inputs, **attributes))


@pytest.mark.parametrize(
    "nodes, shape",
    [
        ("y = LSTM(x, w, r)", ["n", 1, "m", 3]),
        ("y = LSTM<layout = 1>(x, w, r)", ["n", "m", 1, 3]),
        ("all, last, y = LSTM(x, w, r)", [1, "m", 3]),
    ],
)
def test_inference(tmp_path, nodes, shape):
    ports = "float[n, m, 2] x, float[1, 12, 2] w, float[1, 12, 3] r"
    check_inference(tmp_path, ports, nodes, "f4", shape)


@pytest.mark.backends(0.3, full=1)
@pytest.mark.parametrize("op", GATES)
def test_a_wide_layer_is_a_loop_of_the_plan(backend, rng, op):
    def draw(steps, batch):
        inputs = draw_inputs(rng, op, BOTH, "B", steps, batch, 150)
        inputs[2] /= 8
        return layer(op, inputs, **BOTH)

    model, feeds = draw(3, 2)
    for axis, name in enumerate(["steps", "b"]):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    loaded = ow.load(model.SerializeToString())
    assert "in the loop over" in ow.explain(loaded, feeds)
    for steps, batch in [(20, 1), (1, 3), (6, 11)]:
        _, feeds = draw(steps, batch)
        assert_all_close(loaded.run(feeds).values(), run_on_peer(model, feeds), 2e-4)
