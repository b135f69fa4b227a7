"""Formulas that take the less common ways through fusion and the scheduler."""

import numpy as np
import pytest

import opweld as ow
from checks import check_formula, operator
from oracle import DTYPES
from summary import summarise, untouched


def small(rng, *shape):
    """Whole numbers, so that sums are exact in any order."""
    return rng.integers(-9, 10, shape).astype(np.float32)


def softmax_then(statement, result):
    return f"op f(x: f32[N, C]) -> (z: {result}) {{ p = softmax(x); {statement} }}"


NOTHING_LARGE = {
    "a row for each iteration": (
        """op f(x: f32[N, D]) -> (y: f32[N]) { for i in 0..N {
            t[j] = sum(d: x[i, d] * x[j, d])
            y[i] = t[0]
            for k in 0..N { y[i] = max(y[i], t[k]) } } }""",
        (1_000_000, 4),
    ),
    "more sweeps than a kernel takes": (
        "op f(x: f32[N, D]) -> (y: f32[N]) { for i in 0..N { t[j] = x[i, 0] * x[j, 1]\n"
        + "t[j] = t[j] - max(k: t[k])\n" * 40
        + "y[i] = t[0] } }",
        (100_000, 4),
    ),
    "a result for each long row": (
        softmax_then("z[n] = argmax(c: p[n, c])", "i64[N]"),
        (1024, 32000),
    ),
    "a reduction within a whole one": (
        """op f(x: f32[N, D]) -> (y: f32) {
            y = min(n, k: sum(d: abs(x[n, d] - x[k, d]))) }""",
        (100_000, 32),
    ),
}


@pytest.mark.parametrize("name", NOTHING_LARGE)
def test_temporaries_stay_smaller_than_the_input(name):
    text, shape = NOTHING_LARGE[name]
    x = untouched(*shape)
    summary = summarise(operator(text), x)
    assert max(summary.temporaries.values(), default=0) < x.nbytes, summary.text


def test_a_reduction_within_a_whole_one(backend, rng):
    x, y = small(rng, 41, 9), small(rng, 19, 9)
    text = """op f(x: f32[N, D], y: f32[K, D]) -> (z: f32) {
        z = sum(n, k: max(d: abs(x[n, d] - y[k, d]))) }"""
    check_formula(rng, text, [x, y], np.float32(abs(x[:, None] - y).max(2).sum()))


def test_a_reduction_that_only_some_rows_need(backend, rng):
    x = small(rng, 90, 150)
    text = """op f(x: f32[N, C]) -> (y: f32[N]) {
        y[n] = where(x[n, 0] > 0, x[n, 1], sum(c: x[n, c])) }"""
    check_formula(rng, text, [x], np.where(x[:, 0] > 0, x[:, 1], x.sum(1)))


@pytest.mark.parametrize("cells", [1, 7, 100, 101])
def test_ranges_between_quotients(backend, rng, cells):
    x = small(rng, 101)
    text = """op f(x: f32[N], m: size) -> (y: f32[m]) {
        y[i] = sum(j in i * N / m..(i + 1) * N / m: x[j]) }"""
    check_formula(rng, text, [x, cells], np.add.reduceat(x, np.arange(cells) * 101 // cells))


@pytest.mark.parametrize("shape", [(1, 300), (3, 70), (8, 4), (37, 64), (37, 131)])
def test_a_scan_that_reads_its_own_result(backend, rng, shape):
    x = small(rng, *shape)
    text = """op f(x: f32[N, C]) -> (y: f32[N, C]) {
        for n in 0..N, c in 0..C { y[n, c] = where(c > 0, y[n, c - 1], 0) + x[n, c] } }"""
    check_formula(rng, text, [x], x.cumsum(1))


def test_a_scan_that_reads_ahead_finds_zeros(backend, rng):
    x = small(rng, 20, 50)
    text = """op f(x: f32[N, C]) -> (y: f32[N, C]) {
        for n in 0..N, c in 0..C { y[n, c] = where(c + 1 < C, y[n, c + 1], 0) + x[n, c] } }"""
    check_formula(rng, text, [x], x)


@pytest.mark.parametrize("width", [5, 16, 37, 140])
def test_a_window_with_a_stride_and_a_border(backend, rng, width):
    x = small(rng, 3, width)
    text = """op f(x: f32[N, W]) -> (y: f32[N, (W + 1) / 2]) { y[n, j] = sum(q in -1..2:
        where(2 * j + q >= 0 and 2 * j + q < W, x[n, 2 * j + q], 0)) }"""
    padded = np.pad(x, [(0, 0), (1, 1)])
    check_formula(rng, text, [x], (padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:])[:, ::2])


@pytest.mark.parametrize("name", ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"])
def test_division_by_a_literal_floors(backend, rng, name):
    limits = np.iinfo(DTYPES[name])
    x = rng.integers(limits.min, limits.max, 131, limits.dtype, endpoint=True)
    x[:3] = limits.min, limits.max, 0
    text = """op f<T>(x: T[N]) -> (y: T[3, N]) {
        y[0, i] = x[i] / 7; y[1, i] = x[i] % 7; y[2, i] = x[i] / 16 }"""
    check_formula(rng, text, [x], np.stack([x // 7, x % 7, x // 16]))


@pytest.mark.parametrize("name", ["u8", "i8"])
def test_bytes_divided_by_a_literal(backend, rng, name):
    divisors = [255, 127.5, -3, 0.1, 1e-39, 3e38, 0]
    x = np.arange(256).astype(DTYPES[name])
    rows = "".join(f"y[{row}, i] = f32(x[i]) / {by}\n" for row, by in enumerate(divisors))
    with np.errstate(all="ignore"):
        expected = x.astype(np.float32) / np.float32(divisors)[:, None]
    check_formula(rng, f"op f<T>(x: T[N]) -> (y: f32[7, N]) {{ {rows} }}", [x], expected)


@pytest.mark.parametrize("shape", [(1, 70_001), (3, 4096), (70, 4099)])
def test_long_rows_that_do_not_fit_the_cache(backend, rng, shape):
    ow.configure(cache_bytes=0)
    x = small(rng, *shape)
    x[:, -1] = 50
    text = """op f(x: f32[N, C]) -> (y: f32[N]) {
        y[n] = sum(c: x[n, c]) + 1000 * max(c: x[n, c]) + f32(sum(c: x[n, c] > 0)) }"""
    check_formula(rng, text, [x], np.float32(x.sum(1) + 50_000 + (x > 0).sum(1)))
