"""Every reduction over rows, columns and whole tensors."""

import math

import numpy as np
import pytest

import opweld as ow
from backends import each_thread_count
from checks import check_formula, operator
from guarded import Layout, holding
from oracle import DTYPES, FLOATS, assert_same, cast
from samples import draw, small_numbers

# The result's shape, the formula, and NumPy's axis.
FORMS = {
    "rows": ("N", "y[i] = {}(j: x[i, j])", 1),
    "columns": ("M", "y[j] = {}(i: x[i, j])", 0),
    "whole": ("", "y = {}(i, j: x[i, j])", None),
}
CASES = {
    "sum": ["f32", "f64", "f16", "i8", "u32", "bool"],
    "prod": ["f32", "i16"],
    "max": ["f32", "bf16", "u8", "i64"],
    "min": ["f64", "i16", "u64"],
    "any": ["bool"],
    "all": ["bool"],
    "argmax": ["f32", "i8"],
    "argmin": ["f16", "u32"],
}


def result_type(reduction, name):
    if reduction in ("sum", "prod") and name not in FLOATS:
        return "u64" if name[0] == "u" else "i64"
    return "i64" if reduction.startswith("arg") else name


def text_of(reduction, name, form):
    shape, formula, _ = FORMS[form]
    result = f"{result_type(reduction, name)}[{shape}]"
    return f"op f(x: {name}[N, M]) -> (y: {result}) {{ {formula.format(reduction)} }}"


def values_for(rng, reduction, name, shape):
    """Values whose result is exact in any order, and which one element can still change."""
    rare = rng.random(shape) < 1 / rng.choice([*shape, math.prod(shape)])
    if reduction in ("any", "all"):
        return rare == (reduction == "any")
    if reduction == "prod":
        values = rng.choice([1, -1], shape).astype(DTYPES[name])
        values.ravel()[rng.integers(values.size, size=20)] = 2
        return values
    if name not in FLOATS:
        return draw(rng, name, shape)
    values = small_numbers(rng, name, shape)
    values[rare] = rng.choice([np.nan, 99, -99] if reduction != "sum" else [99])
    return values if reduction == "sum" else values + values.dtype.type(0.5)  # no zero to sign


def reference(reduction, name, values, axis):
    wide = cast(values, "f64") if name in FLOATS else values
    if name == "bool":
        wide = values.view(np.uint8) != 0
    return cast(np.asarray(getattr(wide, reduction)(axis)), result_type(reduction, name))


@pytest.mark.backends(1, full=2)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("reduction", "name"), [(reduction, name) for reduction in CASES for name in CASES[reduction]]
)
def test_against_numpy(backend, rng, reduction, name, form):
    ow.set_num_threads(int(rng.choice([1, 2, 5])))
    for shape in [(5, 7), (16, 64), (33, 65), (67, 37), (6, 1031), (1031, 6), (421, 353)]:
        values = values_for(rng, reduction, name, shape)
        expected = reference(reduction, name, values, FORMS[form][2])
        check_formula(rng, text_of(reduction, name, form), [values], expected)


@pytest.mark.parametrize(
    ("reduction", "name", "identity"),
    [
        pytest.param("sum", "f32", 0, marks=pytest.mark.essential),
        ("prod", "i64", 1),
        ("max", "f32", -np.inf),
        ("min", "i8", 127),
        ("any", "bool", False),
        ("all", "bool", True),
    ],
)
def test_of_nothing_is_the_identity(backend, rng, reduction, name, identity):
    nothing = np.zeros((0, 10), DTYPES[name])
    for form, shape in [("rows", (0,)), ("columns", (10,))]:
        expected = np.full(shape, identity, DTYPES[name])
        check_formula(rng, text_of(reduction, name, form), [nothing], expected)


@pytest.mark.parametrize(
    "reduction", [pytest.param("max", marks=pytest.mark.essential), "min", "argmax"]
)
def test_nan_wins_at_every_position(backend, rng, reduction):
    for length in range(5, 71):
        values = np.where(np.tri(length, k=-1), 42, np.nan).astype(np.float32)
        for rows in (values, np.where(np.eye(length), np.nan, 42).astype(np.float32)):
            expected = getattr(rows, reduction)(1)
            check_formula(rng, text_of(reduction, "f32", "rows"), [rows], expected)


def test_argmax_counts_in_an_explicit_range(backend, rng):
    text = "op f(x: i32[N]) -> (y: i64[]) { y = argmax(i in 2..N: x[i]) }"
    check_formula(rng, text, [np.array([9, 9, 1, 5, 5, 0], np.int32)], np.int64(3))


@pytest.mark.parametrize(
    ("form", "shape"),
    [("whole", (701, 523)), ("rows", (3, 100_003)), ("rows", (701, 523)), ("columns", (40_003, 9))],
    ids=str,
)
def test_float_sums_depend_on_neither_threads_nor_address(backend, rng, form, shape):
    total = operator(text_of("sum", "f32", form))
    values = rng.random(shape, np.float32)
    first = total(values)
    np.testing.assert_allclose(first, values.sum(FORMS[form][2], np.float64), rtol=2e-6)
    for threads in each_thread_count():
        assert_same(total(holding(rng, values, Layout(shift=4 * threads)).array), first)


@pytest.mark.essential
def test_a_sum_of_ones_does_not_stall(backend):
    """One f32 accumulator would stop at 2^24, and 16 lanes of them at 2^28."""
    count = 2**29 if backend.is_compiled else 2**24 + 4096
    total = operator("op f(x: f32[N]) -> (y: f32[]) { y = sum(i: x[i]) }")
    assert total(np.broadcast_to(np.float32(1), (count,))) == count


@pytest.mark.parametrize(
    ("types", "term", "value"),
    [
        (("i8", "i8"), "i32(a[k]) * i32(b[n, k])", lambda a, b: a * b),
        (("u8", "u8"), "a[k] * b[n, k]", lambda a, b: a * b),
        (("i16", "i16"), "a[k] * b[n, k]", lambda a, b: a * b),
        (("u8", "i16"), "i32(a[k]) * i32(b[n, k])", lambda a, b: a * b),
        (("u8", "u8"), "abs(a[k] - b[n, k])", lambda a, b: abs(a - b)),
        (("i8", "i8"), "(a[k] - b[n, k]) * (a[k] - b[n, k])", lambda a, b: (a - b) ** 2),
        (("u8", "u8"), "i16(i32(a[k]) * i32(b[n, k]))", lambda a, b: (a * b).astype(np.int16)),
    ],
)
def test_sums_of_small_integers_are_exact(backend, rng, types, term, value):
    """The extremes fill a block of 32-bit lanes, and a pair of the lowest i16 overflows one."""
    text = f"""op f(a: {types[0]}[K], b: {types[1]}[N, K]) -> (y: i64[N]) {{
        y[n] = i64(sum(k: {term})) }}"""
    for rows, length in [(70, 13), (70, 301), (3, 600_011 if backend.is_compiled else 1001)]:
        a, b = draw(rng, types[0], (length,)), draw(rng, types[1], (rows, length))
        b[0], b[1] = np.iinfo(b.dtype).min, np.iinfo(b.dtype).max
        for left in a, np.full_like(a, np.iinfo(a.dtype).min or np.iinfo(a.dtype).max):
            expected = value(left.astype(np.int64), b.astype(np.int64)).sum(1, np.int64)
            check_formula(rng, text, [left, b], expected)
