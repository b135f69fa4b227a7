"""The benchmarks' operators agree with their oracles, on small shapes. Nothing is timed."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import opweld as ow
from bench import (
    flow,
    folding,
    formulas,
    gpu_measure,
    inference,
    long_graphs,
    measure,
    models,
    runners,
)
from bench.cases import CORE_CASES
from bench.libraries import SUBJECT, load
from bench.operands import make_operands
from bench.standalone import Standalone, StandaloneError
from onnx_models import parse

CASES = {
    case.kind: replace(case, shape=tuple(min(extent, 13) for extent in case.shape))
    for cases in (formulas.FUSED_CASES, formulas.ROW_CASES, formulas.LOOP_CASES)
    for case in cases
} | {
    case.kind: replace(case, shape=(2, 3, 5, 7)[-len(case.shape) :])
    for case in formulas.PRODUCT_CASES
}


@pytest.mark.parametrize("kind", CASES)
def test_the_operator_passes_the_check(kind):
    ow.configure(device="eval")
    library, operands = load(SUBJECT), make_operands(CASES[kind])
    (idiom,) = library.idioms(CASES[kind], operands.inputs, operands.out)
    measure.check(library, idiom, operands, measure.TOLERANCE)


@pytest.mark.parametrize("kind", ["softmax_rows", "column_max", "column_moments", "adam"])
@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_the_check_sees_one_wrong_element(kind, factor):
    operands = make_operands(CASES[kind])
    results = tuple(expected.copy() for expected in operands.expected)
    measure.check(load(SUBJECT), lambda: results, operands, measure.TOLERANCE)
    results[-1].flat[-1] *= factor
    with pytest.raises(measure.WrongResultError):
        measure.check(load(SUBJECT), lambda: results, operands, measure.TOLERANCE)


@pytest.mark.parametrize("case", CORE_CASES + formulas.FUSED_CASES, ids=lambda case: case.name)
def test_a_case_is_scaled_to_about_a_gigabyte_with_its_alignment(case):
    scaled = gpu_measure.scaled(case, 10**9)
    assert scaled.bytes_moved == pytest.approx(10**9, rel=0.02)
    assert scaled.shape[-1] % 16 == case.shape[-1] % 16


def test_on_a_gpu_a_result_is_checked_and_a_stale_one_is_not_believed(gpu):
    case, side = replace(CORE_CASES[0], shape=(64,)), gpu_measure.opweld_side(gpu)
    host, library = make_operands(case), load(SUBJECT)
    host.reset()
    idiom = gpu_measure.checked_idioms(SUBJECT, gpu_measure.Contender(library, side), case, host)[0]
    assert np.array_equal(idiom(), host.inputs[0])

    def work_and_then_only_claim(case, inputs, out):
        yield from library.idioms(case, inputs, out)
        yield lambda: out

    idle = SimpleNamespace(idioms=work_and_then_only_claim, to_numpy=np.asarray)
    with pytest.raises(measure.WrongResultError):
        gpu_measure.checked_idioms(SUBJECT, gpu_measure.Contender(idle, side), case, host)


def save_with_feeds(model, path, rng):
    onnx.save(model, path)
    for number in range(models.FEED_COUNT):
        x = rng.random((1 + 2 * number, long_graphs.WIDTH), np.float32)
        np.savez(models.feed_path(path, number), x=x)
    return path


@pytest.mark.parametrize("kind", long_graphs.KINDS)
def test_a_long_graph_folds_to_what_it_must_compute(kind, tmp_path, rng):
    source = save_with_feeds(long_graphs.long_graph(kind, 100), tmp_path / "long.onnx", rng)
    nodes = ow.fold(source, tmp_path / "short.onnx").nodes
    assert nodes.before > 100 and nodes.after <= (51 if kind == "duplicates" else 3)
    assert folding.checked_error(source, tmp_path / "short.onnx") == 0


@pytest.mark.parametrize("factor", [1.001, np.nan])
def test_the_checks_of_a_model_see_a_wrong_weight(factor, tmp_path, rng):
    graph = "g (float[n, 4] x) => (float[n, 4] y) { y = Mul(x, w) }"
    source = save_with_feeds(parse(graph, w=np.float32(1)), tmp_path / "right.onnx", rng)
    onnx.save(parse(graph, w=np.float32(factor)), tmp_path / "wrong.onnx")
    with pytest.raises(measure.WrongResultError):
        folding.checked_error(source, tmp_path / "wrong.onnx")
    ow.configure(device="eval")
    peer, feed = runners.on_onnxruntime(source), models.feeds(source)[0]
    assert inference.checked_error("right", runners.on_opweld(source), peer, feed) == 0
    with pytest.raises(measure.WrongResultError):
        inference.checked_error("wrong", runners.on_opweld(tmp_path / "wrong.onnx"), peer, feed)


def test_a_sound_may_differ_in_phase_but_not_in_pitch():
    def tone(pitch, phase):
        return [np.sin(pitch * np.arange(9000) + phase).astype("f")]

    assert flow.checked_error("kokoro", tone(0.3, 1), tone(0.3, 0)) < 0.01
    for name, other in [("kokoro", tone(0.31, 0)), ("piper", tone(0.3, 1))]:
        with pytest.raises(measure.WrongResultError):
            flow.checked_error(name, other, tone(0.3, 0))


def test_standalone_c_runs_on_arrays(tmp_path, rng):
    graph = """g (float[n, 4] x, int64[m] i) => (float top, float[m, 4] y) {
        top = ReduceMax <keepdims = 0> (x)
        y = Gather(x, i)
    }"""
    onnx.save(parse(graph), tmp_path / "model.onnx")
    built, x = Standalone(tmp_path / "model.onnx", tmp_path), rng.random((3, 4), np.float32)
    top, y = built.run({"x": x, "i": np.array([2, 0])}).values()
    assert models.worst_error([top, y], [x.max(), x[[2, 0]]]) == 0
    with pytest.raises(StandaloneError):
        built.run({"x": x, "i": np.array([3])})
    with pytest.raises(ValueError, match="shape"):
        built.run({"x": x.T, "i": np.array([0])})
