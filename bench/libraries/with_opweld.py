"""opweld, called as a user would: there is one idiom per case."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

import opweld as ow
from bench.cases import TYPES, Assign, Case, EqualCount, Fill, OneHot
from bench.formulas import RATE, STEP, Formula
from bench.libraries import Idiom
from bench.process import THREADS

ow.set_num_threads(THREADS)
VERSION = f"{ow.__version__} ({ow.info()['isa']})"
OPERATORS = Path(__file__).parent.parent / "ops"
to_numpy = np.asarray


def idioms(case: Case, inputs: list[np.ndarray], out: np.ndarray | None) -> Iterator[Idiom]:
    dtype = TYPES[case.result_type].name
    match case:
        case Assign():
            source = inputs[0].transpose(case.order)
            yield partial(ow.assign, out, source)
        case OneHot(kind="scatter_ones"):
            yield partial(user_operator(case.kind), *inputs, case.depth, case.axis, out=out)
        case OneHot(depth=depth, axis=axis, on_value=on, off_value=off):
            yield partial(
                ow.one_hot,
                inputs[0],
                depth,
                on_value=on,
                off_value=off,
                axis=axis,
                dtype=dtype,
                out=out,
            )
        case EqualCount():
            x, y = inputs
            yield partial(ow.equal_count, x, y, dtype=dtype, out=out)
        case Fill(shape=shape, value=value):
            yield partial(ow.constant_of_shape, shape, value, dtype=dtype, out=out)
        case Formula():
            yield formula_idiom(case, inputs, out)


@cache
def user_operator(name: str) -> Callable:
    return getattr(ow.compile((OPERATORS / f"{name}.ow").read_text()), name)


def formula_idiom(case: Formula, inputs: list[np.ndarray], out: np.ndarray | None) -> Idiom:
    numbers = {"scatter_add_rows": [case.table_rows], "adam": [RATE, STEP]}.get(case.kind, [])
    call = partial(user_operator(case.kind), *inputs, *numbers)
    return call if out is None else partial(call, out=out)


def written(
    name: str, arguments: Sequence, results: list[np.ndarray], sizes: Sequence[int]
) -> Iterator[Idiom]:
    yield lambda: user_operator(name)(*arguments)  # A refusal is then that of the call.
