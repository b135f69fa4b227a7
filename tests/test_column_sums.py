"""Reductions down the columns that share a kernel with sweeps along the rows."""

import numpy as np
import pytest

import opweld as ow
from backends import each_thread_count
from checks import check_formula, operator
from guarded import holding
from oracle import assert_same
from summary import benchmark_text, summarise, untouched

NORMAL_EQUATIONS = """op f(a: f32[N, C], x: f32[C]) -> (y: f32[C]) {
    t[n] = sum(c: a[n, c] * x[c])
    y[c] = sum(n: a[n, c] * t[n]) }"""
SUMS_FIRST = """op f(x: i32[B, S, C]) -> (top: i32[C], odd: bool[C], y: i32[B, S, C]) {
    top[c] = max(b, s: x[b, s, c])
    odd[c] = any(b, s: x[b, s, c] == 7)
    low[b, s] = min(c: x[b, s, c])
    y[b, s, c] = x[b, s, c] - low[b, s] }"""


@pytest.fixture(autouse=True)
def small_caches():
    ow.configure(cache_sizes="8K,32K,64K")


def test_the_rows_are_read_once():
    ow.configure(isa="portable")
    a = untouched(1000, 100)
    assert summarise(operator(NORMAL_EQUATIONS), a, a[0]).traffic < 1.1 * a.nbytes
    x = untouched(10, 100, 100, dtype=np.int32)
    assert summarise(operator(SUMS_FIRST), x).traffic < 2.1 * x.nbytes


@pytest.mark.parametrize("shape", [(257, 301), (2051, 33)], ids=str)
def test_the_backward_pass_of_a_norm(backend, rng, shape):
    dy, x = rng.standard_normal((2, *shape), np.float32)
    w, r = rng.random(shape[1], np.float32), rng.random(shape[0], np.float32)
    backward = operator(benchmark_text("rms_backward"))
    dx, dw = backward(dy, x, w, r)
    unit = np.float64(x) * r[:, None]
    expected = r[:, None] * (dy * w - unit * (dy * w * unit).mean(1, keepdims=True))
    np.testing.assert_allclose(dx, expected, atol=1e-5)
    np.testing.assert_allclose(dw, (dy * unit).sum(0), atol=1e-4)
    for _ in each_thread_count():
        shared = holding(rng, dy)
        _, again = backward(shared.array, x, w, r, dx=shared.array)
        shared.assert_holds(dx)
        assert_same(again, dw)


def test_sums_of_what_the_rows_give(backend, rng):
    a, x = np.float32(rng.integers(-2, 3, (1003, 70))), np.float32(rng.integers(-2, 3, 70))
    check_formula(rng, NORMAL_EQUATIONS, [a, x], a.T @ (a @ x))


def test_other_reductions_before_rows_with_gaps(backend, rng):
    x = rng.integers(1000, size=(7, 50, 245), dtype=np.int32)[::-1, :43]
    expected = x.max((0, 1)), (x == 7).any((0, 1)), x - x.min(2, keepdims=True)
    for result, wanted in zip(operator(SUMS_FIRST)(x), expected, strict=True):
        assert_same(result, wanted)


def test_a_result_that_needs_other_rows(backend, rng):
    text = """op f(a: f32[N, N]) -> (y: f32[N]) {
        t[n] = max(c: a[n, c])
        y[c] = sum(n: a[n, c] * t[n]) + t[c] }"""
    a = np.float32(rng.integers(300, size=(300, 300)) // 3)
    check_formula(rng, text, [a], a.T @ a.max(1) + a.max(1))
