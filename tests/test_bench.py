"""The benchmarks' operators agree with their oracles, on small shapes. Nothing is timed."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import opweld as ow
from bench import formulas, gpu_measure, measure
from bench.cases import CORE_CASES
from bench.libraries import SUBJECT, load
from bench.operands import make_operands

CASES = {
    case.kind: replace(case, shape=tuple(min(extent, 13) for extent in case.shape))
    for case in formulas.FUSED_CASES + formulas.ROW_CASES + formulas.LOOP_CASES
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
