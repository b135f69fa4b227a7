"""The benchmarks' operators agree with their oracles, on small shapes. Nothing is timed."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import opweld as ow
from bench import (
    contest,
    folding,
    formulas,
    generation,
    gpu_measure,
    inference,
    long_graphs,
    measure,
    models,
    operators,
    runners,
)
from bench.cases import CORE_CASES
from bench.contest import Check, Contest
from bench.libraries import SUBJECT, load
from bench.operands import make_operands
from bench.standalone import Standalone, StandaloneError
from bench.tables import read_tables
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
    check = Check(partial(models.worst_error, expected=peer(feed)), models.TOLERANCE)
    assert check.error(runners.on_opweld(source)(feed)) == 0
    assert not passes(check, runners.on_opweld(tmp_path / "wrong.onnx")(feed))


def passes(check, outputs):
    return check.passes(check.error(outputs))


def tone(pitch, phase, length=9000):
    return [np.sin(pitch * np.arange(length) + phase).astype("f")]


def test_a_sound_may_differ_in_phase_but_not_in_pitch_or_length():
    check = inference.float_check("kokoro", tone(0.3, 0))
    assert check.error(tone(0.3, 1)) < 0.01
    assert not passes(check, tone(0.31, 0)) and not passes(check, tone(0.3, 0, 9001))
    assert not passes(inference.float_check("piper", tone(0.3, 0)), tone(0.3, 1))
    narrow = inference.narrow_check("kokoro_quantized", tone(0.301, 0), tone(0.3, 0))
    assert passes(narrow, tone(0.3, 1, 9100)) and not passes(narrow, tone(0.3, 0, 4000))


def test_narrow_weights_are_held_to_the_original():
    original = np.ones(8, np.float32)
    check = inference.narrow_check("resnet50_qdq", [original * 1.1], [original])
    verdicts = [passes(check, [original * factor]) for factor in (0.86, 1.14, 1.16, np.nan)]
    assert verdicts == [True, True, False, False]
    broken = inference.narrow_check("resnet50_qdq", [original * np.nan], [original])
    assert not passes(broken, [original * np.nan])


def test_a_library_that_refuses_or_differs_does_not_count(monkeypatch, capsys):
    def refuse():
        raise RuntimeError("no such operator")

    x, seconds = np.ones(3), {SUBJECT: 0.002, "right": 0.006, "wrong": 0.001}
    monkeypatch.setattr(
        contest, "time_interleaved", lambda calls, *_: {k: seconds[k] for k in calls}
    )
    entries = {SUBJECT: lambda: lambda: [x], "right": lambda: lambda: [x]}
    entries |= {"wrong": lambda: lambda: [2 * x], "unable": refuse}
    cases = {"good": entries, "bad": entries | {SUBJECT: entries["wrong"]}}
    check = inference.float_check("minilm", [x])
    contest.print_table("Models", list(entries), cases, lambda name: Contest(cases[name], check), 1)
    (table,) = read_tables(capsys.readouterr().out)
    assert [list(row.values())[:6] for row in table.rows] == [
        ["good", "2.00", "6.00", "differs", "refused", "3.00"],
        ["bad", "differs", "6.00", "differs", "refused", "-"],
    ]
    assert table.failures == ["bad"]


def test_a_generated_token_may_only_be_a_near_tie():
    def start(capacity):
        """The next number is likeliest, and the one after it nearly so."""
        return lambda tokens: np.roll([-9, 0, -0.1, -9, -9, -9, -9, -9], tokens[-1])

    prompt = np.arange(generation.PROMPT_PIECE + 2) % 8
    assert generation.generate(start, prompt, 3).tokens == [2, 3, 4, 5]
    assert generation.count_agreeing(start, prompt, [2, 4, 5, 6]) == 3
    with pytest.raises(measure.WrongResultError):
        generation.count_agreeing(start, prompt, [2, 3, 7, 0])


SMALL_SIZES = {
    "rope_pairs": (2, 5, 6),
    "rms_backward": (5, 19),
    "mamba": (7, 5, 3),
    "int8_product": (3, 70, 5),
    "q4_matvec": (5, 256),
    "distances": (5, 7, 19),
    "histogram": (100, 7),
    "jacobi": (9, 3),
    "gauss_seidel": (9, 3),
    "edit_distance": (11, 17),
    "blur": (7, 21),
    "heat_periodic": (9,),
    "nbody": (21,),
}


@pytest.mark.parametrize("name", SMALL_SIZES)
def test_an_operator_agrees_with_plain_c(name):
    ow.configure(device="eval")
    case = next(case for case in operators.CASES.values() if case.operator == name)
    small = operators.prepare(case._replace(sizes=SMALL_SIZES[name]), [SUBJECT, "C"])
    assert list(contest.checked_calls(name, small)[0]) == [SUBJECT, "C"]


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
