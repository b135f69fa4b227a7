"""Variants for classes of sizes: which calls get one, and that they change nothing but the time."""

import os
import re
import shlex

import numpy as np
import onnx
import pytest

import child
import opweld as ow
from onnx_models import assert_close, parse, run_on_peer
from test_compiling import REAL_COMPILER, write_compiler

SOFTMAX = parse("g (float[n, m] x) => (y) { y = Softmax(x) }")
RELU = parse("g (float[n, m] x) => (y) { y = Relu(x) }")
ATTENTION = parse("""g (float[b, 8, s, 64] q, float[b, 8, t, 64] k, float[b, 8, t, 64] v) => (y) {
    keys = Transpose<perm = [0, 1, 3, 2]>(k)
    scores = MatMul(q, keys)
    weights = Softmax(scores)
    y = MatMul(weights, v)
}""")
LAYER = parse(
    "g (float[n, m] x, float[n, 1024] h) => (y, z) { y = Softmax(x) z = MatMul(h, w) }",
    w=np.zeros((1024, 256), np.float32),
)
BRANCH = parse("""g (float[n, m] x, bool c) => (y) {
    p = Softmax(x)
    y = If(c) <then_branch = a () => (t) { t = Neg(p) }, else_branch = b () => (e) { e = Exp(p) }>
}""")


def load(model):
    return ow.load(model.SerializeToString())


def shaped(*shape):
    return np.broadcast_to(np.float32(0), shape)


def rows(n, m, make=shaped):
    return {"x": make(n, m)}


def tokens(b, s, t, make=shaped):
    return {"q": make(b, 8, s, 64), "k": make(b, 8, t, 64), "v": make(b, 8, t, 64)}


def loops(model, feeds):
    return ow.explain(load(model), feeds, emit="loops")


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        (SOFTMAX, rows(1000, 5)),
        (SOFTMAX, rows(20000, 100)),
        (SOFTMAX, rows(1, 50000)),
        (RELU, rows(100000, 5)),
        (ATTENTION, tokens(1, 1, 100)),
        (ATTENTION, tokens(32, 512, 512)),
        (ATTENTION, tokens(1, 2048, 2048)),
    ],
)
def test_little_at_stake_keeps_the_general_plan(model, feeds):
    assert loops(model, feeds) == loops(model, tokens(3, 50, 70) if "q" in feeds else rows(50, 70))


def test_a_small_share_of_the_time_keeps_the_general_plan():
    many, few = ({**rows(n, 5), "h": shaped(n, 1024)} for n in (40000, 50))
    assert loops(LAYER, many) == loops(LAYER, few)
    assert loops(SOFTMAX, rows(40000, 5)) != loops(SOFTMAX, rows(50, 5))


def test_many_narrow_rows_lie_across_the_lanes():
    assert "transpose" in loops(SOFTMAX, rows(400000, 20))
    assert "transpose" not in loops(SOFTMAX, rows(400, 20))


def test_explain_tells_that_a_plan_is_for_a_class():
    assert "serves this class of sizes" in ow.explain(load(SOFTMAX), rows(400000, 5))
    assert "class" not in ow.explain(load(SOFTMAX), rows(400, 5))


def test_one_long_row_is_shared_among_threads():
    assert "combines the chunks" in ow.explain(load(SOFTMAX), rows(1, 2000000))


def test_one_token_does_not_pack_a_long_past():
    assert "product" not in loops(ATTENTION, tokens(1, 1, 4096))
    assert "product" in loops(ATTENTION, tokens(1, 1, 100))


def test_bands_of_rows_do_not_pack_a_long_past_again():
    assert "too large to read again" in ow.explain(load(ATTENTION), tokens(1, 100, 16384))


def test_what_outgrows_the_cache_is_streamed():
    ow.configure(cache_bytes=16 << 20)
    assert re.search(r"\bstream", loops(RELU, rows(4000, 4000)))
    assert not re.search(r"\bstream", loops(RELU, rows(400, 400)))


def test_a_class_has_one_plan():
    assert loops(ATTENTION, tokens(1, 1, 4096)) == loops(ATTENTION, tokens(16, 1, 300))
    assert loops(SOFTMAX, rows(400000, 5)) == loops(SOFTMAX, rows(70000, 5))


def test_a_gpu_has_no_classes():
    many, few = (ow.explain(load(SOFTMAX), rows(n, 5), emit="opencl") for n in (400000, 50))
    assert many == few


def test_results_do_not_depend_on_the_order_of_runs(normal):
    calls = [rows(*shape, normal) for shape in [(70000, 5), (90, 5), (30000, 7), (30, 70)]]
    forwards, backwards = load(SOFTMAX), load(SOFTMAX)
    results = [backwards.run(feeds)["y"] for feeds in reversed(calls)][::-1]
    compilations = ow.info()["compilations"]
    for feeds, result in zip(calls, results, strict=True):
        np.testing.assert_array_equal(forwards.run(feeds)["y"], result)
        assert_close(result, *run_on_peer(SOFTMAX, feeds))
    assert ow.info()["compilations"] == compilations


def test_one_token_after_a_long_past(normal):
    model = load(ATTENTION)
    for feeds in (tokens(1, 1, 2000, normal), tokens(2, 1, 999, normal), tokens(1, 5, 9, normal)):
        assert_close(model.run(feeds)["y"], *run_on_peer(ATTENTION, feeds), 1e-4, 1e-4)


def test_each_branch_has_its_own_variant_for_a_class(normal):
    model = load(BRANCH)
    for n, c in [(70000, True), (70000, False), (9, False)]:
        feeds = {**rows(n, 5, normal), "c": np.array(c)}
        assert_close(model.run(feeds)["y"], *run_on_peer(BRANCH, feeds))


def test_a_class_makes_no_new_regions():
    model = parse("g (float[n, m] x) => (y) { p = Softmax(x) y = NonZero(p) }")
    many, few = (ow.explain(load(model), rows(n, 5)).split("Region 1")[0] for n in (400000, 50))
    assert many == few


@pytest.fixture
def compilations(tmp_path):
    """Of a process that runs SOFTMAX on so many rows of 5, with no warning about the evaluator."""
    onnx.save(SOFTMAX, tmp_path / "model.onnx")
    program = f"""
import warnings
warnings.simplefilter("error")
model = ow.load({str(tmp_path / "model.onnx")!r})
assert np.allclose(model.run({{"x": np.ones((int(os.environ["N"]), 5), np.float32)}})["y"], 0.2)
print(ow.info()["compilations"])"""
    return lambda n, **settings: int(
        child.run(program, OPWELD_CACHE=tmp_path / "cache", N=str(n), **settings)
    )


def test_without_a_compiler_the_general_plan_serves(compilations):
    assert compilations(9) == 1
    assert compilations(70000, OPWELD_CC="none") == 0
    assert compilations(70000) > 0


def test_with_no_folder_to_write_the_general_plan_serves(compilations, tmp_path):
    cache, blocked = tmp_path / "cache", tmp_path / "model.onnx"
    compilations(9)
    cache.chmod(0o500)
    if os.access(cache, os.W_OK):
        pytest.skip("root writes anywhere")
    assert compilations(70000, HOME=blocked, XDG_CACHE_HOME=blocked, TMPDIR=blocked) == 0
    cache.chmod(0o700)


def test_a_narrow_bias_is_read_once_for_a_tile():
    model = parse("g (float[n, 5] x, float[5] b) => (y) { y = Add(x, b) }")
    assert "shared" in loops(model, {**rows(1000, 5), "b": shaped(5)})


def test_ctrl_c_while_a_class_compiles_does_not_give_the_class_up(tmp_path):
    onnx.save(SOFTMAX, tmp_path / "m.onnx")
    stop = shlex.quote(str(tmp_path / "stop"))
    script = f"""if rm {stop}; then kill -INT "$CALLER"; sleep 0.3; exit; fi
        exec {REAL_COMPILER} "$@" """
    program = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.environ["CALLER"] = str(os.getpid())
        os.chdir(os.environ["FOLDER"])
        model, x = ow.load("m.onnx"), np.zeros((400_000, 5), "f")
        model.run({"x": x[:9]})
        open("stop", "w").close()
        try:
            model.run({"x": x})
        except KeyboardInterrupt:
            before = ow.info()["compilations"]
            model.run({"x": x})
            print(ow.info()["compilations"] > before)"""
    compiler = write_compiler(tmp_path / "cc", script)
    settings = {"OPWELD_CC": compiler, "OPWELD_CACHE": tmp_path / "cache"}
    assert child.run(program, FOLDER=tmp_path, **settings) == "True"


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[n, n] a) => (y) { y = MatMul(a, a) }",
        "g (float[k, m] a) => (y) { y = Gemm<transA = 1>(a, a) }",
    ],
)
def test_a_leading_extent_may_grow_into_a_product(graph):
    ow.configure(device="cpu")
    model = ow.load(parse(graph).SerializeToString())
    assert "product(" in ow.explain(model, {"a": np.ones((600, 600), np.float32)}, emit="groups")
