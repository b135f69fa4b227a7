"""Subscripts from data, and strided windows, against NumPy.

Small whole numbers make every order of summing exact."""

import numpy as np
import pytest

import opweld as ow
from checks import check_formula, operator
from guarded import holding
from summary import untouched

SPARSE_TIMES_DENSE = """op f(s: i32[R + 1], c: i32[Z], x: f32[N, D]) -> (y: f32[R, D]) {
    y[r in 0..R, d] = sum(k in s[r]..s[r + 1]: (k % 3) * x[c[k], d])
}"""
DECIMATE = """op f<T>(x: T[C, N], h: T[K], q: size) -> (y: f32[C, (N - K) // q + 1]) {
    y[c, n] = sum(k: f32(h[k]) * f32(x[c, n * q + k]))
}"""
SAMPLE = """op f(x: f32[C, H, W], i: %s[N], j: i32[N]) -> (y: f32[C, N]) {
    y[c, n] = x[c, i[n], j[n]] - 2 * x[c, i[n], 0] + x[c, i[n] // 2, j[n]]
}"""
EDGES = """op f(x: f32[V, D], a: i64[E], b: i64[E]) -> (y: f32[V, D]) {
    for e in 0..E { %s }
}"""


def draw(rng, *shape, dtype=np.float32):
    return rng.integers(0, 8, shape).astype(dtype)


def explained(text, *arguments):
    ow.configure(device="cpu", isa="avx2", cache_sizes="32K,512K,16M")
    return ow.explain(operator(text), *arguments)


@pytest.mark.parametrize("width", [3, 64, 83])
def test_a_sparse_matrix_times_a_dense_one(backend, rng, width):
    s = np.cumsum([0, 3, 0, 1, 32, 33, 70, 9], dtype=np.int32)
    c, x = rng.integers(11, size=s[-1], dtype=np.int32), draw(rng, 11, width)
    terms = np.float32(np.arange(len(c)) % 3)[:, None] * x[c]
    expected = [rows.sum(0) for rows in np.split(terms, s[1:-1])]
    check_formula(rng, SPARSE_TIMES_DENSE, [s, c, x], expected)


@pytest.mark.parametrize(("end", "last", "bad"), [(41, 0, 40), (40, 11, 11), (40, -1, -1)])
def test_a_row_that_is_not_there(backend, rng, end, last, bad):
    arguments = np.int32([0, 2, end]), np.int32([0] * 39 + [last]), draw(rng, 11, 64)
    with pytest.raises(ow.SubscriptError, match=f"the subscript {bad} is outside"):
        operator(SPARSE_TIMES_DENSE)(*(holding(rng, value).array for value in arguments))


def test_a_loop_over_picked_rows_keeps_its_order(backend, rng):
    text = """op f(s: i32[R + 1], c: i32[Z], x: i32[N, D]) -> (y: i32[R, D]) {
        for r in 0..R { for k in s[r]..s[r + 1] { y[r, d] = 3 * y[r, d] + x[c[k], d] } }
    }"""
    s, c = np.int32([0, 40, 40, 45]), rng.integers(9, size=45, dtype=np.int32)
    x, y = draw(rng, 9, 37, dtype=np.int32), np.zeros((3, 37), np.int32)
    for k, r in enumerate(np.repeat(range(3), np.diff(s))):
        y[r] = 3 * y[r] + x[c[k]]
    check_formula(rng, text, [s, c, x], y)


def test_the_sums_of_a_sparse_row_stay_in_registers():
    s, c = untouched(1001, dtype=np.int32), untouched(9000, dtype=np.int32)
    summary = explained(SPARSE_TIMES_DENSE, s, c, untouched(1000, 64))
    assert "vectors of 64" in summary and "kernel 1" not in summary


@pytest.mark.parametrize(("taps", "step", "dtype"), [(9, 2, "f4"), (13, 4, "f4"), (10, 3, "u1")])
def test_a_strided_window(backend, rng, taps, step, dtype):
    x, h = draw(rng, 2, 1203, dtype=dtype), draw(rng, taps, dtype=dtype)
    windows = np.lib.stride_tricks.sliding_window_view(np.float32(x), taps, 1)[:, ::step]
    check_formula(rng, DECIMATE, [x, h, step], windows @ np.float32(h))


def test_a_strided_window_gathers_nothing():
    assert "slow" not in explained(DECIMATE, untouched(16, 192000), untouched(64), 4)


def test_no_layout_mends_a_stride_in_the_subscript():
    text = "op f(x: f32[C, N]) -> (y: f32[C, N // 11]) { y[c, n] = x[c, 11 * n] }"
    summary = explained(text, untouched(16, 192000))
    assert "44 bytes apart" in summary and "dimension last" not in summary


@pytest.mark.parametrize(("row_type", "step"), [("i32", 1), ("i64", 1), ("i32", -1)])
def test_two_subscripts_from_data(backend, rng, row_type, step):
    x = holding(rng, draw(rng, 3, 7, 9)).array[:, ::step]
    i = rng.integers(7, size=101).astype(f"int{row_type[1:]}")
    j = rng.integers(9, size=101, dtype=np.int32)
    sample = operator(SAMPLE % row_type)
    assert np.array_equal(sample(x, i, j), x[:, i, j] - 2 * x[:, i, 0] + x[:, i // 2, j])
    i[50], j[50] = 0, 9  # Its offset would be that of an element.
    with pytest.raises(ow.SubscriptError, match="the subscript 9 is outside"):
        sample(x, i, j)


@pytest.mark.parametrize("more", [0, 1])
def test_a_formula_that_adds_to_a_picked_row(backend, rng, more):
    body = "y[a[e], d] += x[b[e], d]" + " + y[a[e], D - 1 - d]" * more
    x, (a, b) = draw(rng, 30, 19), rng.integers(30, size=(2, 50))
    y = np.zeros_like(x)
    for to, source in zip(a, b, strict=True):
        y[to] += x[source] + more * y[to, ::-1]
    check_formula(rng, EDGES % body, [x, a, b], y)


def test_a_scatter_prefetches_rows_up_to_its_last_update(backend, rng):
    ow.configure(cache_sizes="4K,4K,64K")
    x, (a, b) = draw(rng, 90, 19), rng.integers(90, size=(2, 515))
    y = np.zeros_like(x)
    np.add.at(y, a, x[b])
    check_formula(rng, EDGES % "y[a[e], d] += x[b[e], d]", [x, a, b], y)


def test_a_formula_on_a_picked_row_is_a_scatter():
    edges = untouched(9000, dtype=np.int64)
    text = EDGES % "y[a[e], d] += x[b[e], d]"
    assert "scatters, and shares" in explained(text, untouched(1000, 64), edges, edges)
