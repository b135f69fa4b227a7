"""The benchmarks' kernels keep their schedules, on fixed targets. Nothing is compiled.

When one is meant to change, time it, write tests/schedules again, and read the diff:

    .venv/bin/python -m pytest tests/test_chosen_schedules.py --write-schedules
"""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import opweld as ow
from bench import formulas, operators
from bench.cases import CORE_CASES
from bench.libraries import with_opweld
from bench.operands import allocate

FOLDER = Path(__file__).with_name("schedules")
TARGETS = {
    "avx512vnni": {"device": "cpu", "isa": "avx512vnni", "cache_sizes": "48K,1280K,48M"},
    "avx2": {"device": "cpu", "isa": "avx2", "cache_sizes": "32K,512K,32M"},
    "cuda": {"device": "cuda"},
}
FORMULAS = formulas.FUSED_CASES + formulas.ROW_CASES + formulas.LOOP_CASES + formulas.PRODUCT_CASES


def blanks(*shapes):
    return [allocate(shape, "f32", 0) for shape in shapes]


def written_call(case):
    return partial(with_opweld.user_operator(case.operator), *case.draw(*case.sizes)[0])


def timed_call(case):
    is_formula = isinstance(case, formulas.Formula)
    given = case.inputs if is_formula else [(case.shape, name) for name in case.input_types]
    inputs = [allocate(shape, name, 0) for shape, name, *_ in given]
    out = allocate(case.result_shape, case.result_type, 0) if case.result_count == 1 else None
    return next(with_opweld.idioms(case, inputs, out))


def choices(name, call):
    """Estimates of traffic, and the reasons against fusing, are no choices."""
    summary = ow.explain(call.func, *call.args, **call.keywords)
    summary = re.sub(r"traffic: .* operations in ", "", summary)
    return f"# {name}\n" + re.sub(r" +(traffic|not fused|keeps in cache)\b.*\n", "", summary)


@pytest.mark.parametrize("target", TARGETS)
def test_the_benchmarks_keep_their_schedules(target, request, monkeypatch):
    ow.configure(**TARGETS[target], fuse=True, launch_cost=128 << 10)
    monkeypatch.setattr(operators, "normal", blanks)  # Only their shapes matter.
    monkeypatch.setattr(operators, "weights", blanks)
    with np.errstate(all="ignore"):
        texts = [choices(name, written_call(case)) for name, case in operators.CASES.items()]
    texts += [choices(case.name, timed_call(case)) for case in CORE_CASES + FORMULAS]
    path = FOLDER / f"{target}.txt"
    if request.config.getoption("--write-schedules"):
        path.write_text("\n".join(texts))
    assert "\n".join(texts) == path.read_text(), "if that is meant, use --write-schedules"
