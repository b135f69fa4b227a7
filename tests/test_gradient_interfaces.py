"""A gradient is an operator like any other: it is named, pickled, built and put in a model."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import opweld as ow
from onnx_models import parse
from test_cli import refuse, succeed
from test_standalone import Program

TEXT = """
op scaled(x: f32[N, C], gain: f32[C], power: f32 = 2) -> (y: f32[N, C]) {
    y[n, c] = pow(x[n, c], power) * gain[c]
}
op descend(x: f32[N, C], gain: mut f32[C]) {
    d_gain = grad(scaled, wrt = [gain])(x, gain, x)
    gain[c] -= d_gain[c]
}
"""
ops = ow.compile(TEXT)
X, GAIN = np.float32([[1, 2], [3, 4], [2, 1]]), np.float32([5, 6])
D_Y = np.float32([[1, 0], [2, 1], [0, 3]])
D_X, D_GAIN = 2 * X * GAIN * D_Y, (X * X * D_Y).sum(0)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ops.ow").write_text(TEXT)


def assert_right(gradients):
    for found, expected in zip(gradients, (D_X, D_GAIN), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.usefixtures("evaluator")
def test_arguments_and_wrt():
    gradient = ow.grad(ops.scaled)
    assert_right(gradient(X, GAIN, D_Y))
    assert_right(gradient(X, GAIN, 2, D_Y))
    assert_right(gradient(d_y=D_Y, x=X, gain=GAIN, d_x=np.empty_like(X)))
    assert_right(ow.grad(ops.scaled, ["gain", "x"])(X, GAIN, D_Y))
    d_power = ow.grad(ops.scaled, "power")(X, GAIN, D_Y)
    np.testing.assert_allclose(d_power, (X * X * np.log(X) * GAIN * D_Y).sum(), rtol=1e-6)


def test_a_call_in_text(backend):
    np.testing.assert_allclose(ops.descend(X, GAIN.copy()), GAIN - (X**3).sum(0), rtol=1e-6)


@pytest.mark.usefixtures("evaluator")
def test_pickles():
    assert_right(pickle.loads(pickle.dumps(ow.grad(ops.scaled)))(X, GAIN, D_Y))
    for gradient in (ow.grad(ow.grad(ops.scaled, ["x"]), ["gain"]), ow.grad(ow.softmax)):
        assert pickle.loads(pickle.dumps(gradient)).__doc__ == gradient.__doc__


@pytest.mark.parametrize(("form", "word"), [("summary", "d_gain"), ("cuda", "for CUDA")])
def test_explain(form, word):
    assert word in ow.explain(ow.grad(ops.scaled), X, GAIN, D_Y, emit=form)


def test_the_command_line():
    values = "x=[[3]] gain=[2] d_y=[[1]] --device eval"
    assert "[9" in succeed(f"run ops.ow:grad(scaled,wrt=[gain]) {values}")
    assert "[0, 5]" in succeed("run grad(relu) x=[-1.0,1.0] d_y=[5.0,5.0] --device eval")
    assert "scaled" in refuse(f"run ops.ow:grad(scale) {values}")


def test_standalone_c():
    assert_right(Program("ops.ow:grad(scaled)").run(X.shape, X, GAIN, D_Y))


def test_a_node_of_a_model(backend):
    graph = "g (float[n, 2] x, float[n, 2] s) => (a, b) { a, b = local.Back(x, gain, s) }"
    model = ow.load(
        parse(graph, gain=GAIN).SerializeToString(), operators={"local.Back": ow.grad(ops.scaled)}
    )
    assert_right(pickle.loads(pickle.dumps(model)).run({"x": X, "s": D_Y}).values())
