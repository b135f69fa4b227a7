"""MatMulNBits, against NumPy in f64 and ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import opweld as ow
from onnx_models import run_on_peer

sampled = pytest.mark.backends(0.15, full=1)


def packed(codes, bits):
    per_byte = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % per_byte)])
    fields = codes.reshape(*codes.shape[:-1], -1, per_byte) << np.arange(0, 8, bits)
    return fields.sum(-1).astype(np.uint8)


def nibbles(table):
    return np.stack([table & 15, table >> 4], -1).reshape(len(table), -1).astype(np.float64)


def make_case(rng, bits, block, steps, zeros, columns=150, dtype=np.float32):
    """The constant inputs, and the weights that they stand for."""
    blocks = -(-steps // block)
    codes = rng.integers(0, 1 << bits, (columns, blocks, block))
    scale = (rng.uniform(0.5, 2, (columns, blocks)) / (1 << bits)).astype(dtype)
    zero = rng.integers(0, 1 << bits, scale.shape) if zeros else 1 << (bits - 1)
    inputs = {"b": packed(codes, bits), "scale": scale}
    if zeros == "float":
        zero = zero + 0.25
    if zeros:
        inputs["zero"] = zero.astype(dtype) if zeros == "float" else packed(zero, bits)
    weights = (codes - np.asarray(zero)[..., None]) * scale[..., None].astype(np.float64)
    attributes = {"K": steps, "N": columns, "bits": bits, "block_size": block}
    return inputs, attributes, weights.reshape(columns, -1)[:, :steps]


def make_model(inputs, attributes):
    names = [name * (name in inputs) for name in ("b", "scale", "zero", "groups", "bias")]
    kind = helper.np_dtype_to_tensor_dtype(inputs["scale"].dtype)
    node = helper.make_node("MatMulNBits", ["a", *names], ["y"], "product", None, "com.microsoft")
    node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    graph = helper.make_graph(
        [node],
        "graph",
        [helper.make_tensor_value_info("a", kind, ["batch", "rows", attributes["K"]])],
        [helper.make_tensor_value_info("y", kind, None)],
        [numpy_helper.from_array(value, name) for name, value in inputs.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def distance(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@sampled
@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    "bits, block, steps, zeros",
    [
        (4, 32, 576, None),
        (4, 16, 150, "packed"),
        (4, 256, 512, "packed"),
        (4, 32, 160, "float"),
        (8, 64, 200, "packed"),
        (2, 32, 224, "packed"),
    ],
)
def test_products(backend, rng, level, bits, block, steps, zeros):
    inputs, attributes, weights = make_case(rng, bits, block, steps, zeros)
    inputs["bias"] = rng.standard_normal(len(weights), np.float32)
    proto = make_model(inputs, attributes | {"accuracy_level": level})
    model = ow.load(proto.SerializeToString())
    for rows in (1, 19):
        a = rng.standard_normal((1, rows, steps), np.float32)
        a[0, 0, :block] = 0
        want = a @ weights.T + inputs["bias"]
        assert distance(np.asarray(model.run({"a": a})["y"]), want) < (0.01 if level else 1e-6)
    assert distance(run_on_peer(proto, {"a": a})[0], want) < 0.01


@sampled
def test_whole_numbers_are_exact_in_eight_bits(backend, rng):
    inputs, attributes, _ = make_case(rng, 4, 32, 256, None)
    inputs["scale"][:], inputs["b"][0] = 1, 255
    a = rng.integers(-127, 128, (2, 3, 256)).astype(np.float32)
    a[..., ::32], a[0, 0] = 127, 127
    codes = nibbles(inputs["b"]) - 8
    model = ow.load(make_model(inputs, attributes | {"accuracy_level": 4}).SerializeToString())
    np.testing.assert_array_equal(model.run({"a": a})["y"], a @ codes.T)


@sampled
@pytest.mark.parametrize("level", [0, 4])
def test_half_floats(backend, rng, level):
    inputs, attributes, weights = make_case(rng, 4, 32, 256, "packed", dtype=np.float16)
    a = rng.standard_normal((1, 5, 256)).astype(np.float16)
    model = ow.load(make_model(inputs, attributes | {"accuracy_level": level}).SerializeToString())
    assert distance(np.asarray(model.run({"a": a})["y"]), a @ weights.T) < (0.01 if level else 1e-3)


def test_listed_groups_and_flat_tables(evaluator, rng):
    inputs, attributes, _ = make_case(rng, 4, 16, 64, "packed", columns=5)
    groups = inputs["groups"] = rng.permutation(np.arange(64, dtype=np.int32) // 16)
    weights = (nibbles(inputs["b"]) - nibbles(inputs["zero"])[:, groups]) * inputs["scale"][
        :, groups
    ]
    inputs |= {name: inputs[name].ravel() for name in ("scale", "zero")}
    a = rng.random((1, 3, 64), np.float32)
    got = ow.load(make_model(inputs, attributes).SerializeToString()).run({"a": a})["y"]
    assert distance(got, a @ weights.T) < 1e-6


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("b", lambda b: b[:, :, 1:], "packed weights"),
        ("b", lambda b: b.ravel()[1:], "packed weights"),
        ("scale", lambda scale: scale.T, "the scales"),
        ("zero", lambda zero: zero[1:], "the zero points"),
        ("bits", lambda _: 5, "bits is 5"),
        ("block_size", lambda _: 24, "block_size is 24"),
        ("accuracy_level", lambda _: 5, "accuracy_level is 5"),
        ("N", lambda _: -1, "K and N"),
    ],
)
def test_bad_nodes_are_refused_at_load(rng, name, change, message):
    inputs, attributes, _ = make_case(rng, 4, 32, 96, "packed")
    table = inputs if name in inputs else attributes
    table[name] = change(table.get(name))
    with pytest.raises(ow.Error, match=f"product.*{message}"):
        ow.load(make_model(inputs, attributes).SerializeToString())
