"""Sizes, indices and literals at the limits of the types that they are computed in."""

import numpy as np
import pytest

import opweld as ow
from checks import check_formula, operator

LARGEST = 2**63 - 1


def shifted(subscript):
    return f"op f(x: f32[N], k: size) -> (y: f32[N]) {{ y[i] = {subscript} }}"


@pytest.mark.parametrize(
    "value", ["x[min(i + k, N - 1)]", "x[(i + k) % N]", "where(i + k < N, x[i + k], 0)", "x[i * k]"]
)
def test_a_subscript_that_overflows_is_refused(backend, value):
    x, out = np.arange(5, dtype="f4"), np.full(5, 9, "f4")
    operator(shifted(value))(x, 1)  # Its plan must not accept the next call.
    with pytest.raises(ow.SubscriptError, match=f"overflows 64 bits.*k is {LARGEST - 1}"):
        operator(shifted(value))(x, LARGEST - 1, out=out)
    assert (out == 9).all()


def test_a_large_subscript_that_does_not_overflow(backend, rng):
    x, k = np.arange(5, dtype="f4"), LARGEST - 5
    check_formula(rng, shifted("x[(i + k) % N]"), [x, k], x[[(i + k) % 5 for i in range(5)]])


@pytest.mark.essential
def test_nested_remainders(backend, rng):
    depth, x = 20, np.arange(7, dtype="f4")
    positions = np.arange(7)
    for _ in range(depth):
        positions = (positions * 3 + 1) % 7
    text = shifted("x[" + "(" * depth + "i" + " * 3 + 1) % N" * depth + "]")
    check_formula(rng, text, [x, 0], x[positions])


def test_a_size_must_fit_its_place(backend, rng):
    text = "op f(x: u8[N]) -> (y: u8[N]) { y[i] = min(x[i], N) }"
    check_formula(rng, text, [np.full(255, 200, "u1")], np.full(255, 200, "u1"))
    with pytest.raises(ow.DTypeError, match="257 does not fit u8"):
        operator(text)(np.full(257, 200, "u1"))


def test_a_cast_wraps_an_index(backend, rng):
    text = "op f(n: size) -> (y: u8[n]) { y[i] = u8(i) }"
    check_formula(rng, text, [300], np.arange(300).astype("u1"))


def test_a_fraction_is_not_computed_as_an_integer():
    with pytest.raises(ow.DTypeError, match=r"\(1.0 / 2.0\) is a float"):
        operator("op f(x: i32[N]) -> (y: i32[N]) { y[i] = x[i] * (1.0 / 2.0) }")(np.ones(3, "i4"))


def test_argmax_of_nothing_fails_only_where_it_counts(backend):
    text = "op f(x: f32[N], k: int) -> (y: i64) { y = where(N > k, argmax(i: x[i]), -1) }"
    assert operator(text)(np.ones(0, "f4"), 0) == -1
    with pytest.raises(ow.Error, match="argmax of nothing"):
        operator(text)(np.ones(0, "f4"), -1)


def test_a_reduction_too_long_to_count_is_refused(backend):
    text = "op f(x: f32[N], n: size) -> (y: f32) { y = sum(i in 0..n, j in 0..n: x[0]) }"
    with pytest.raises(ow.ShapeError, match=f"overflows 64 bits.*n is {2**32}"):
        operator(text)(np.ones(1, "f4"), 2**32)
