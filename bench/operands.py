"""Makes a case's arrays, and the result that NumPy expects of them."""

from dataclasses import dataclass
from math import prod

import numpy as np

from bench.cases import TYPES, Assign, Case, EqualCount, Fill, OneHot, Shape
from bench.formulas import Formula, Operand
from bench.oracles import EXACT_KINDS, expected_results

PAGE_BYTES = 4096
POISON_BYTE = 0xA5
# Random values repeat with a prime period, as drawing them all would take longer than timing.
PERIOD = 1_000_003


@dataclass(frozen=True)
class Operands:
    inputs: list[np.ndarray]
    out: np.ndarray | None  # None if there are several results.
    expected: list[np.ndarray]
    is_exact: bool
    originals: list[np.ndarray]  # Of the inputs that the case overwrites.

    def reset(self) -> None:
        """The libraries share the arrays, which must not still hold an earlier one's answer."""
        if self.out is not None:
            self.out.view(np.uint8).fill(POISON_BYTE)
        for array, original in zip(self.inputs, self.originals, strict=False):
            array[...] = original


def allocate(shape: Shape, type_name: str, offset: int) -> np.ndarray:
    """An array that starts `offset` elements into a page, wherever malloc has put it."""
    dtype = TYPES[type_name]
    size = prod(shape) * dtype.itemsize
    block = np.empty(size + 2 * PAGE_BYTES, np.uint8)
    start = -block.ctypes.data % PAGE_BYTES + offset * dtype.itemsize
    return block[start : start + size].view(dtype).reshape(shape)


def draw_values(case: Case, random: np.random.Generator) -> np.ndarray:
    count = min(PERIOD, prod(case.shape))
    if isinstance(case, OneHot):
        return random.integers(case.depth, size=count)
    if isinstance(case, EqualCount) or case.input_types == ("bool",):
        return random.integers(2, size=count)
    # In every type's range and exact in f32, so that all libraries agree on every cast.
    return random.integers(127 * 256, size=count) / 256


def draw_operand(operand: Operand, random: np.random.Generator) -> np.ndarray:
    count = min(PERIOD, prod(operand.shape))
    if operand.limit:
        return random.integers(operand.limit, size=count)
    return random.uniform(0.2, 1, count) if operand.positive else random.normal(size=count)


def make_inputs(case: Case) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    if isinstance(case, Formula):
        drawn = [(x.shape, x.type_name, draw_operand(x, random)) for x in case.inputs]
    else:
        drawn = [(case.shape, name, draw_values(case, random)) for name in case.input_types]
    inputs = []
    for position, (shape, type_name, values) in enumerate(drawn):
        array = allocate(shape, type_name, (3 + 2 * position) * case.unaligned)
        array[...] = np.resize(values.astype(array.dtype), shape)
        inputs.append(array)
    return inputs


def expected_result(case: Case, inputs: list[np.ndarray]) -> np.ndarray:
    dtype = TYPES[case.result_type]
    match case:
        case Assign():
            return inputs[0].transpose(case.order).astype(dtype, order="C")
        case OneHot():
            classes = np.arange(case.depth).reshape(case.classes_shape)
            hot = inputs[0].reshape(case.column_shape) == classes
            return np.where(hot, dtype.type(case.on_value), dtype.type(case.off_value))
        case EqualCount():
            return np.array([np.count_nonzero(inputs[0] == inputs[1])], dtype)
        case Fill():
            return np.full(case.shape, case.value, dtype)
    raise TypeError(f"unknown case {case}")


def make_operands(case: Case) -> Operands:
    inputs = make_inputs(case)
    out = None
    if case.result_count == 1:
        out = allocate(case.result_shape, case.result_type, int(case.unaligned))
    if not isinstance(case, Formula):
        return Operands(inputs, out, [expected_result(case, inputs)], True, [])
    originals = [x.copy() for x in inputs[: case.result_count]] if case.in_place else []
    expected = expected_results(case, inputs)
    return Operands(inputs, out, expected, case.kind in EXACT_KINDS, originals)
