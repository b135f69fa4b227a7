"""After `opweld warm`, a model runs at every size with no compiler."""

import re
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


def save_deep_decoder(layers=48):
    """It is long enough for several regions, which all decide alike what to do with a cache."""
    each = [f"{part}{i}" for i in range(layers) for part in "kv"]
    body = "".join(
        f"""y{i}, present.k{i}, present.v{i} = com.microsoft.GroupQueryAttention
            <num_heads = 2, kv_num_heads = 1>
            (x{i}, "", "", past_key_values.k{i}, past_key_values.v{i}, last, total)
        x{i + 1} = MatMul(y{i}, w)  """
        for i in range(layers)
    )
    pasts = ", ".join(f"float[1, 1, past, 16] past_key_values.{name}" for name in each)
    text = f"""g (float[1, n, 64] x0, int32[1] last, int64[1, length] mask, {pasts})
        => (x{layers}, {", ".join(f"present.{name}" for name in each)}) {{
        extent = Shape<start = 1>(mask)  total = Cast<to = 6>(extent)  {body} }}"""
    model = parse(re.sub(r"\w+\.[kv]\d+", r'"\g<0>"', text), w=np.eye(32, 64, dtype="f"))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, "model.onnx")


def test_layers_are_not_tried_in_ways_that_earlier_ones_rule_out():
    save_deep_decoder()
    printed = succeed("build model.onnx --carry present -o built")
    assert printed.endswith("past: from 0 on\nonly where n <= length\n")


@pytest.mark.full
def test_a_deep_decoder_takes_prompts_steps_and_tokens_back(monkeypatch):
    save_deep_decoder()
    assert "may take more" not in succeed("warm model.onnx --carry present")
    monkeypatch.setenv("OPWELD_CC", "none")
    script = """
        import warnings
        import numpy as np, opweld as ow
        warnings.simplefilter("error")
        state = ow.load("model.onnx").start()
        for n, total in [(31, 31), (1, 32), (5, 37), (2, 35), (1, 36)]:
            mask, x = np.ones((1, total), "i8"), np.ones((1, n, 64), "f")
            state.run({"x0": x, "last": np.int32([total - 1]), "mask": mask})
        print(ow.info()["compilations"])"""
    assert child.run(script.replace("model.onnx", str(Path("model.onnx").resolve()))) == "0"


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
