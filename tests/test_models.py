"""ow.load, Model and opweld.backend, as a Python user meets them."""

import gc
import re
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnx.backend.test
import pytest
from onnx import helper

import opweld as ow
import opweld.backend
from onnx_models import assert_close, parse

WEIGHT = np.array([1, -2, 3], np.float32)
X = np.arange(6, dtype=np.float32).reshape(2, 3)
CHAIN = """chain (float[batch, 3] x, float[batch, 3] y) => (float[batch, 3] z, float[?] flat) {
    sum = Add(x, w)
    product = Mul(sum, y)
    z = Relu(product)
    shape = Constant<value_ints = [-1]>()
    flat = Reshape(sum, shape)
}"""
# Each output could be had without a copy.
ALIASES = """aliases (float[2, 3] x) => (float[2, 3] x, float[3] w, float[6] flat, float[2, 3] sum,
                                         float[2, 3] same) {
    shape = Constant<value_ints = [6]>()
    flat = Reshape(x, shape)
    sum = Add(x, w)
    same = Identity(sum)
}"""


def load(graph, **weights):
    return ow.load(parse(graph, **weights).SerializeToString())


def check_chain(outputs, x, y):
    assert list(outputs) == ["z", "flat"]
    assert_close(np.asarray(outputs["z"]), np.maximum((x + WEIGHT) * y, 0))
    assert_close(np.asarray(outputs["flat"]), (x + WEIGHT).ravel())


def transfers():
    info = ow.info()
    return np.array([info["uploads"], info["downloads"]])


pytestmark = pytest.mark.usefixtures("evaluator")


@pytest.fixture
def chain():
    return load(CHAIN, w=WEIGHT)


def test_sources(tmp_path):
    data = parse(CHAIN, w=WEIGHT).SerializeToString()
    path = tmp_path / "modèle.onnx"
    path.write_bytes(data)
    for source in (path, str(path), data, bytearray(data), memoryview(data)):
        check_chain(ow.load(source).run({"y": -X, "x": X}), X, -X)


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        ("nowhere.onnx", ow.FileError, "nowhere.onnx"),
        ("/", ow.FileError, "/"),
        ("a\0b", ow.ArgumentError, "path"),
        (None, ow.ArgumentError, "None"),
        (onnx.ModelProto(), ow.ArgumentError, "SerializeToString"),
        (b"", ow.ModelError, "graph"),
        (b"model.onnx", ow.ModelError, "<bytes>"),
    ],
)
def test_bad_sources(source, error, words):
    with pytest.raises(error, match=re.escape(words)):
        ow.load(source)


def test_ports(chain):
    assert chain.inputs[0] == ow.Port("x", "f32", ("batch", 3), False)
    assert chain.outputs[1] == ow.Port("flat", "f32", (None,), False)
    assert repr(chain) == "<opweld.Model: (x, y) -> (z, flat)>"


@pytest.mark.parametrize(
    ("feeds", "error", "message"),
    [
        ({"x": X}, ow.ArgumentError, "the input 'y' is missing; it must be f32[batch, 3]"),
        ({"x": X, "y": X, "w": X}, ow.ArgumentError, "no input 'w'"),
        ({"x": X, 1: X}, ow.ArgumentError, "1 is not the name of an input"),
        ([X, X], ow.ArgumentError, "a dict of x, y, not list"),
        ({"x": X, "y": X.astype(float)}, ow.DTypeError, "'y' is f64[2, 3], but must be f32[batch"),
        ({"x": X, "y": X.T}, ow.ShapeError, "'y' is f32[3, 2], but must be f32[batch, 3]"),
        ({"x": X, "y": 1}, ow.ShapeError, "'y' is f32[], but must be f32[batch, 3]"),
        ({"x": X, "y": X[[0, 1, 1]]}, ow.ShapeError, "batch is 3 in the input 'y', but 2 in 'x'"),
        ({"x": X, "y": None}, ow.ArgumentError, "the input 'y'"),
        ({"x": X, "y": "text"}, ow.ArgumentError, "the input 'y'"),
        ({"x": X, "y": [[1], [2, 3]]}, ow.ShapeError, "the input 'y'"),
        ({"x": X, "y": X.astype(complex)}, ow.DTypeError, "the input 'y'"),
    ],
)
def test_wrong_feeds(chain, feeds, error, message):
    with pytest.raises(error, match=re.escape(message)):
        chain.run(feeds)
    check_chain(chain.run({"x": X, "y": X}), X, X)


def test_numbers_and_lists_take_the_type_of_their_input():
    model = load("g (uint8[2] a, uint8 b, bool c) => (uint8[2] sum, bool c) { sum = Add(a, b) }")
    outputs = model.run({"a": [1, 2], "b": 3, "c": True})
    assert_close(outputs["sum"], np.array([4, 5], np.uint8))
    assert_close(outputs["c"], np.array(True))
    with pytest.raises(ow.DTypeError, match="'b' has the value 256, which does not fit u8"):
        model.run({"a": [1, 2], "b": 256, "c": True})


def test_an_input_with_a_default():
    model = load("g (float[3] w, float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }", w=WEIGHT)
    assert [port.has_default for port in model.inputs] == [True, False]
    assert_close(model.run({"x": X, "w": -WEIGHT})["y"], X - WEIGHT)
    assert_close(model.run({"x": X})["y"], X + WEIGHT)


def test_bfloat16():
    model = load("g (bfloat16[2, 3] x) => (bfloat16[2, 3] y) { y = Add(x, x) }")
    x = X.astype(ml_dtypes.bfloat16)
    assert_close(model.run({"x": x})["y"], x + x)


@pytest.mark.essential
def test_feeds_of_any_layout(backend, chain):
    wide = np.arange(60, dtype=np.float32).reshape(6, 10)
    x, y = wide[::-2, 1:9:3].T, np.broadcast_to(WEIGHT, (3, 3))
    check_chain(chain.run({"x": x, "y": y}), x, y)
    check_chain(chain.run({"x": X[:0], "y": X[:0]}), X[:0], X[:0])


@pytest.mark.essential
def test_outputs_share_nothing_and_outlive_the_model(backend, tmp_path):
    onnx.save(parse(ALIASES, w=WEIGHT), tmp_path / "model.onnx")
    model, x = ow.load(tmp_path / "model.onnx"), X.copy()
    expected = [X, WEIGHT, X.ravel(), X + WEIGHT, X + WEIGHT]
    for output, values in zip(model.run({"x": x}).values(), expected, strict=True):
        assert output.flags.c_contiguous
        assert_close(output, values)
        output[...] = np.nan
    outputs = model.run({"x": x})
    x[...] = np.nan
    del model
    gc.collect()
    (tmp_path / "model.onnx").write_bytes(b"")
    for output, values in zip(outputs.values(), expected, strict=True):
        assert_close(output, values)


@pytest.mark.backends(1, full=1)
def test_threads_share_a_model(backend, chain):
    def work(rows):
        x = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
        check_chain(chain.run({"x": x, "y": x}), x, x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [*range(20, 40)] * 5))


def test_a_dlpack_feed(chain):
    class Lender:
        def __dlpack__(self, **options):
            return X.__dlpack__(**options)

        def __dlpack_device__(self):
            return X.__dlpack_device__()

    check_chain(chain.run({"x": Lender(), "y": X}), X, X)


def test_the_first_input_decides_the_kind_of_the_outputs(chain):
    owned = ow.tensor(X, device="cpu")
    assert isinstance(chain.run({"y": X, "x": owned})["z"], ow.Tensor)
    assert isinstance(chain.run({"y": owned, "x": X})["z"], np.ndarray)


@pytest.mark.full
def test_torch_in_torch_out(chain):
    torch = pytest.importorskip("torch")
    outputs = chain.run({"x": torch.from_numpy(X), "y": X})
    assert all(isinstance(output, torch.Tensor) for output in outputs.values())
    check_chain({name: output.numpy() for name, output in outputs.items()}, X, X)


def test_tensors_stay_on_the_device_between_nodes(gpu, chain):
    before = transfers()
    check_chain(chain.run({"x": X, "y": -X}), X, -X)
    assert list(transfers() - before) == [3, 2]
    check_chain(chain.run({"x": X, "y": X}), X, X)
    assert list(transfers() - before) == [5, 4]  # the weight is still there


def test_feeds_on_a_device_give_outputs_there(gpu, chain):
    x = ow.tensor(X.T.copy(), device=gpu).T
    ow.configure(device="eval")
    chain.run({"x": x, "y": x})
    before = transfers()
    outputs = chain.run({"x": x, "y": x})
    assert list(transfers() - before) == [0, 0]
    assert {output.device for output in outputs.values()} == {x.device}
    check_chain({name: output.numpy() for name, output in outputs.items()}, X, X)
    mixed = load(ALIASES, w=WEIGHT).run({"x": x})
    assert_close(mixed["w"].numpy(), WEIGHT)
    assert_close(chain.run({"x": X, "y": x})["flat"].numpy(), (X + WEIGHT).ravel())


def test_what_steers_a_node_comes_back_from_the_device(gpu):
    model = load("""g (float[2, 3] x, int64[2] half, int64 turns) => (float[?, ?, ?] all) {
        shape = Add(half, half)
        twice = Add(turns, turns)
        last, all = Loop(twice, , x) <body = b (int64 i, bool on, float[2, 3] before)
                                             => (bool on, float[2, 3] after, float[?, ?] each) {
            after = Add(before, x)
            three = Constant<value_ints = [1, 0]>()
            wanted = Add(shape, three)
            each = Reshape(after, wanted)
        }>
    }""")
    outputs = model.run({"x": X, "half": [1, 1], "turns": 1})
    assert_close(outputs["all"], np.stack([2 * X, 3 * X]).reshape(2, 3, 2))


def test_the_backend_takes_feeds_in_every_form():
    prepared = opweld.backend.prepare(parse(CHAIN, w=WEIGHT))
    for feeds in ([X, -X], (X, -X), {"y": -X, "x": X}):
        outputs = prepared.run(feeds)
        assert outputs[0] is outputs["z"] and outputs[1] is outputs.flat
        check_chain({"z": outputs[0], "flat": outputs[1]}, X, -X)
    with pytest.raises(ow.ArgumentError, match="3 feeds"):
        prepared.run([X, X, X])


def test_the_backend_runs_a_node():
    node = helper.make_node("Add", ["a", "a"], ["/b:0"])
    assert_close(opweld.backend.run_node(node, [X, X])["/b:0"], X + X)
    with pytest.raises(ow.ArgumentError, match="1 feeds"):
        opweld.backend.run_node(helper.make_node("Add", ["a", "b"], ["c"]), [X])


def test_the_backend_says_what_it_supports():
    assert opweld.backend.is_compatible(parse(CHAIN, w=WEIGHT))
    assert not opweld.backend.is_compatible(parse("g (uint8[9] x) => (y) { y = ImageDecoder(x) }"))
    assert opweld.backend.supports_device("CPU") and not opweld.backend.supports_device("TPU")
    with pytest.raises(ow.DeviceError, match="TPU"):
        opweld.backend.prepare(parse(CHAIN, w=WEIGHT), "TPU")


@pytest.mark.full
def test_the_runner_of_onnx_accepts_the_backend():
    with warnings.catch_warnings(action="ignore"):
        runner = onnx.backend.test.BackendTest(opweld.backend, __name__)
    runner.include(r"^test_(add|add_bcast|relu|reshape_negative_dim|single_relu_model)_cpu$")
    outcome = runner.test_suite.run(unittest.TestResult())
    assert not outcome.errors and not outcome.failures
    assert outcome.testsRun - len(outcome.skipped) == 5
