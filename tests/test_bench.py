"""The benchmarks' operators agree with their oracles, on small shapes. Nothing is timed."""

from dataclasses import replace

import numpy as np
import pytest

import opweld as ow
from bench import formulas, measure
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
