"""After `opweld warm`, a model runs at every size with no compiler."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import child
from onnx_models import parse
from test_cli import launch, succeed

RUN = """
    import warnings
    import numpy as np, onnx, opweld as ow
    from onnx_models import run_on_peer
    warnings.simplefilter("error")
    rng, source = np.random.default_rng(0), onnx.load({path!r})
    for feed in {feeds}:
        results = ow.load({path!r}).run(feed).values()  # each is a first run
        for result, expected in zip(results, run_on_peer(source, feed), strict=True):
            np.testing.assert_allclose(result, expected, atol=1e-4)
    print(ow.info()["compilations"])"""
BRANCHES = "then_branch = a () => (p) { p = Neg(t) }, else_branch = b () => (q) { q = NonZero(t) }"
BODY = "b (int64 i, bool on, a) => (bool on, c, float[2] row) { c = Add(a, x)  row = Neg(c) }"
SIZES = "(0, 1, 2, 3, 8, 9, 13, 20, 21, 300, 20000)"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPWELD_CACHE", str(tmp_path / "filled"))
    monkeypatch.setenv("OPWELD_DEVICE", "cpu")


@pytest.mark.parametrize(
    ("graph", "feeds"),
    [
        (
            """(float[n, 2] x) => (y) { a = Slice(x, eight, far)  b = Slice(x, zero, twenty)
            c = Concat<axis = 0>(a, b)  y = MatMul(c, w) }""",
            f"""[{{"x": view}} for n in {SIZES} for x in [rng.random((2, n), "f").T]
                 for view in (x.copy(), x, x[::-1])]""",
        ),
        (
            f"""(int64[n] x) => (y) {{ s = ReduceSum(x)  on = Greater(s, zero)  t = Abs(x)
            y = If(on) <{BRANCHES}> }}""",
            '[{"x": np.int64(x)} for x in ([], [1], [0, 0], [-1, 0, -2], [4] * 999)]',
        ),
        (
            f"(float[2] x, int64 m) => (y, rows) {{ y, rows = Loop(m, , x) <body = {BODY}> }}",
            '[{"x": np.ones(2, "f"), "m": np.array(m)} for m in (0, 1, 2, 17, 200)]',
        ),
    ],
    ids=["sizes and layouts", "branches", "loop"],
)
def test_a_read_only_copy_serves_every_run(graph, feeds, monkeypatch):
    weights = {"zero": [0], "eight": [8], "twenty": [20], "far": [2**62]}
    onnx.save(parse(f"g {graph}", w=np.ones((2, 3), "f"), **weights), "model.onnx")
    assert "may take more" not in succeed("warm model.onnx")
    shutil.move("filled", "copy")
    subprocess.run(["chmod", "-R", "a-w", "copy"], check=True)
    monkeypatch.setenv("OPWELD_CACHE", str(Path("copy").resolve()))
    monkeypatch.setenv("OPWELD_CC", "none")
    feeds = " ".join(feeds.split())
    assert child.run(RUN.format(path=str(Path("model.onnx").resolve()), feeds=feeds)) == "0"
    subprocess.run(["chmod", "-R", "u+w", "copy"], check=True)


@pytest.mark.full
def test_the_faster_variants_for_classes_of_sizes_are_there_too():
    onnx.save(parse("g (float[n, m] x) => (y) { y = Softmax(x) }"), "model.onnx")
    succeed("warm model.onnx m=5")
    feeds = '[{"x": rng.random((n, 5), "f")} for n in (3, 400_000)]'
    assert child.run(RUN.format(path=str(Path("model.onnx").resolve()), feeds=feeds)) == "0"


def test_it_takes_sizes_and_several_targets(monkeypatch):
    onnx.save(parse("g (float[n, m] x) => (y) { y = Relu(x) }"), "model.onnx")
    printed = succeed("warm model.onnx m=2 --target portable,portable")
    assert "target: portable\nn: from 0 on\nm: at 2\ntarget: portable\n" in printed
    monkeypatch.setenv("OPWELD_CC", "none")
    monkeypatch.setenv("OPWELD_ISA", "portable")
    assert "[[0, 2]]" in succeed("run model.onnx x=[[-1,2]]").replace(".0", "")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("relu", 1, "warm takes a model"),
        ("model.onnx k=3", 1, "no input or free size 'k'"),
        ("model.onnx --target avx2,", 2, "--target takes"),
        ("model.onnx --device eval", 1, "only for the device cpu"),
        ("model.onnx", 1, "no C compiler 'none'"),
    ],
)
def test_what_it_refuses(words, status, message, monkeypatch):
    monkeypatch.setenv("OPWELD_CC", "none")
    onnx.save(parse("g (float[n] x) => (y) { y = Relu(x) }"), "model.onnx")
    result = launch(f"warm {words}")
    assert result.returncode == status and message in result.stderr
