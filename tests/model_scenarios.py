"""What test_device_models.py runs on the stand-in CUDA driver, which counts waits and bytes.

Nothing runs there until it is waited for, so a missing wait shows as a wrong value.
"""

import gc

import numpy as np
import pytest

import opweld as ow
import tiny_models
from bench import models
from cuda_libraries import cuda, new_stream
from onnx_models import assert_close, parse, run_on_peer

rng = np.random.default_rng(0)
SCRATCH_BYTES = 32 << 20  # cuBLAS's


def finish():
    gc.collect()
    ow.trim_memory()
    assert cuda.count("bytes") == cuda.count("misuses") == 0


def load(model):
    return ow.load(model.SerializeToString())


def on_device(feed):
    """Written by the device, so that the host has no copy."""
    placed = {name: ow.empty(x.shape, x.dtype, "cuda") for name, x in feed.items()}
    for name, tensor in placed.items():
        ow.assign(tensor, ow.tensor(feed[name], "cuda"))
    return placed


def count_waits(graph, on_host=(), **arrays):
    """Of a repeated run, whose results must be right. Arrays that are not inputs are weights."""
    inputs = [port.name for port in parse(graph).graph.input]
    feed = {name: np.asarray(arrays.pop(name)) for name in inputs}
    model = parse(graph, **arrays)
    loaded, placed = load(model), on_device(feed) | {name: feed[name] for name in on_host}
    loaded.run(placed)
    waits, before = cuda.count("waits"), ow.info()
    outputs = loaded.run(placed)
    waits = cuda.count("waits") - waits
    assert ow.info()["uploads"] == before["uploads"]
    for actual, expected in zip(outputs.values(), run_on_peer(model, feed), strict=True):
        assert_close(actual.numpy(), expected, 1e-4, 1e-4)
    return waits


def run_on_a_stream(name):
    model = tiny_models.load(name)
    loaded = load(model)
    for sizes in [(2, 37), (1, 1)]:
        feed = tiny_models.draw_feed(model, rng, *sizes)
        placed = on_device(feed)
        with ow.stream(new_stream()):
            outputs = loaded.run(placed).values()
        assert models.worst_error([y.numpy() for y in outputs], run_on_peer(model, feed)) < 1e-4


def check_the_host_waits_only_for_what_steers_and_once_for_the_checks():
    x = rng.standard_normal(40, "f")
    assert count_waits("g (float[n] x) => (y) { y = Add(x, w) }", x=x, w=x[:1]) == 0
    gathers = "g (float[n] x, int64[m] i) => (y) { j = Gather(i, i) y = Gather(x, j) }"
    assert count_waits(gathers, x=x, i=np.int64([2, 0, 1])) == 1
    branch = """g (float[n] x, bool flag) => (y) {
        y = If(flag) <then_branch = a () => (z) { z = Neg(x) },
                      else_branch = b () => (z) { z = Abs(x) }> }"""
    assert count_waits(branch, x=x, flag=True) == 1
    assert count_waits(branch, ["flag"], x=x, flag=True) == 0
    loop = """g (float[n] x, int64 count) => (y, all) {
        y, all = Loop(count, , x) <body = b (int64 i, bool on, float[n] before)
                                         => (bool on, float[n] after, float[n] each) {
            after = Add(before, x)
            each = Neg(after) }> }"""
    assert count_waits(loop, x=x, count=20) == 1
    assert count_waits(loop, ["count"], x=x, count=20) == 0
    nonzero = "g (float[n] x) => (y) { z = Relu(x) y = NonZero(z) }"
    assert count_waits(nonzero, x=x) == 2  # the count, and the check of where the positions go


def check_weights_serve_other_streams_and_a_model_may_go_while_it_runs():
    graph = """g (float[n, 128] x) => (y) {
        square = MatMul(w, w) product = MatMul(x, square) y = Softmax(product) }"""
    model = parse(graph, w=rng.standard_normal((128, 128), "f") / 12)
    loaded, pending = load(model), []
    for rows, stream in [(5, new_stream()), (1, new_stream()), (70, 0), (5, 2)]:
        feed = {"x": rng.standard_normal((rows, 128), "f")}
        placed = on_device(feed)
        with ow.stream(stream):
            pending.append((loaded.run(placed)["y"], run_on_peer(model, feed)[0]))
    del loaded, placed
    for actual, expected in pending:
        assert_close(actual.numpy(), expected, 1e-3)
    assert cuda.count("products run") == 1 + len(pending)


def check_temporaries_share_memory_and_growing_feeds_seldom_allocate():
    nodes = " ".join(f"x{i + 1} = MatMul(x{i}, w)" for i in range(12))
    model = load(parse(f"g (float[n, 8] x0) => (x12) {{ {nodes} }}", w=np.eye(8, dtype="f")))
    x = ow.tensor(rng.standard_normal((4096, 8), "f"), "cuda")
    model.run({"x0": x})
    assert cuda.count("bytes") - SCRATCH_BYTES < 4.5 * x.numpy().nbytes  # x, two between, x12
    allocations = cuda.count("cuMemAlloc")
    for rows in range(100, 200):
        y = model.run({"x0": x[:rows]})["x12"]
    assert cuda.count("cuMemAlloc") - allocations < 20
    assert_close(y.numpy(), x.numpy()[:rows])


def check_weights_stay_as_narrow_as_they_are_stored():
    graph = "g (float[n, 256] x) => (y) { wide = Cast<to = 1>(w) y = MatMul(x, wide) }"
    w, x = rng.standard_normal((256, 256)).astype("f2"), rng.standard_normal((5, 256), "f")
    model = load(parse(graph, w=w))
    assert_close(model.run(on_device({"x": x}))["y"].numpy(), x @ w.astype("f"), 1e-4, 1e-4)
    ow.trim_memory()
    assert cuda.count("bytes") == w.nbytes


def check_a_full_device_is_an_error_and_the_model_goes_on():
    graph = "g (float[n, 1] x) => (y) { y = Add(x, w) }"
    model, one = load(parse(graph, w=np.ones(1 << 20, "f"))), np.ones((1, 1), "f")
    filler = ow.empty(62 << 20, "u8", "cuda")
    with pytest.raises(ow.OutOfMemoryError):
        model.run(on_device({"x": one}))
    del filler
    with pytest.raises(ow.OutOfMemoryError, match="the node that gives 'y'"):
        model.run(on_device({"x": one.repeat(100, 0)}))
    assert (model.run(on_device({"x": one}))["y"].numpy() == 2).all()
