"""sort, argsort and top_k, and the functions nth and argnth that they are written with."""

import numpy as np
import pytest

import backends
import opweld as ow
from guarded import holding
from oracle import DTYPES
from test_standalone import Program

OPS = ow.compile("""
op median(x: f32[R, N]) -> (y: f32[R]) { y[r] = nth(n: x[r, n], N / 2) }
op nearest(x: f32[N, D], z: f32[M, D], K: size) -> (at: i64[N, K]) {
    at[n, k] = argnth(m: sum(d: abs(x[n, d] - z[m, d])), k)
}
op window(x: i32[N]) -> (y: i32[N - 4], at: i64[N - 4]) {
    y[i] = nth(j in i..i + 5: x[j], 1, true)
    at[i] = argnth(j in i..i + 5: x[j], 1, true)
}
op mass(x: f32[R, N], K: size) -> (y: f32[R], z: f32[R, N]) {
    top, at = top_k(x, K)
    y[r] = sum(k: top[r, k])
    ordered = sort(x, descending = true)
    z[r, n] = ordered[r, n] - top[r, K - 1]
}
op rounds(x: mut i32[N], steps: size) {
    for t in 0..steps {
        ordered = sort(x)
        x[n] = (ordered[n] * 31 + i32(n)) % 101
    }
}
op each_row(x: i32[R, N]) -> (y: i64[R, 2]) {
    for r in 0..R {
        row[n] = x[r, n] % 7
        top, at = top_k(row, 2)
        y[r, k] = at[k]
    }
}
""")


def awkward(rng, type, shape):
    """Many ties, and the type's extremes."""
    dtype = np.dtype(DTYPES[type])
    if type == "bool":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        pool = [low, low + 1, 0, 1, high // 2, high // 2 + 1, high - 1, high]
        pool = np.concatenate([np.array(pool, dtype), rng.integers(low, high, 9, dtype)])
    else:
        tiny = {"f16": 6e-8, "f64": 5e-324}.get(type, 1e-40)
        pool = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, tiny, -tiny, 1, 1 + 1e-12, 1 - 1e-12]
        pool = np.array([*pool, *rng.standard_normal(9)]).astype(dtype)
    return rng.choice(pool, shape)


def stable_order(x, axis=-1, descending=False):
    exact = x if x.dtype.kind in "iub" else x.astype(np.float64)
    ranks = np.searchsorted(np.unique(exact), exact)  # all NaNs get the last
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def assert_same(found, expected):
    """Zeros must have the same signs too."""
    assert found.dtype == expected.dtype
    if found.dtype.kind not in "iub":
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]))
    np.testing.assert_array_equal(found, expected, strict=True)


def check_sorts(x, axis=-1, descending=False):
    order = stable_order(x, axis, descending)
    assert_same(ow.argsort(x, axis, descending), order)
    assert_same(ow.sort(x, axis, descending), np.take_along_axis(x, order, axis))


def check_top_k(x, k, axis=-1, largest=True):
    order = stable_order(x, axis, largest).take(np.arange(k), axis)
    values, indices = ow.top_k(x, k, axis, largest)
    assert_same(indices, order)
    assert_same(values, np.take_along_axis(x, order, axis))


@pytest.mark.parametrize("type", DTYPES)
def test_every_type_is_stable_both_ways(backend, rng, type):
    x = holding(rng, awkward(rng, type, (3, 45))).array
    for descending in (False, True):
        check_sorts(x, -1, descending)
        check_top_k(x, 7, -1, descending)


@pytest.mark.essential
def test_top_k_on_every_device(backend, rng):
    check_top_k(awkward(rng, "f32", (5, 13)), 3)


@pytest.mark.parametrize("type", ["f32", "i16"])
def test_a_few_of_short_rows(backend, rng, type):
    for n in 9, 33, 64, 101, 250:
        x = holding(rng, awkward(rng, type, (9, n))).array
        for k in 1, 4, 5, 8:
            check_top_k(x, k)


def test_lengths_around_vectors_and_blocks(backend, rng):
    lengths = [0, 1, 2, 3, 15, 16, 17, 64, 65, 129, 1023, 1025]
    for n in lengths[::3] if backend.is_gpu else lengths:
        x = holding(rng, rng.integers(-99, 99, (2, n)).astype("f")).array
        check_sorts(x)
        for k in {0, min(n, 1), n // 9, n}:
            check_top_k(x, k)


def test_rows_longer_than_the_caches(rng):
    x = rng.standard_normal(300_001, "f")
    for row in x, np.sort(x), np.sort(x)[::-1].copy(), np.zeros_like(x):
        check_sorts(row)
        for k in (2, 50, 3000):
            check_top_k(row, k)


@pytest.mark.full
def test_more_zeros_than_there_are_spare_keys(rng):
    check_sorts(rng.choice(np.float32([0, -0.0, 1, np.nan]), 2**23 + 1))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_axis_of_a_strided_tensor(backend, rng, axis):
    x = awkward(rng, "f32", (9, 5, 22))[::-1, :, ::2]
    check_sorts(x, axis)
    check_top_k(np.broadcast_to(x[:, :1], x.shape), 4, axis)


def test_any_thread_count(rng):
    x = rng.integers(-999, 999, (70, 2500)).astype("f")
    for _ in backends.each_thread_count():
        check_sorts(x)
        check_top_k(x, 50)


def test_in_place(backend, rng):
    x = awkward(rng, "f32", (3, 40))
    expected = np.take_along_axis(x, stable_order(x), -1)
    ow.sort(x, out=x)
    assert_same(x, expected)


def test_in_formulas(backend, rng):
    x, z = rng.integers(0, 9, (6, 11)).astype("f"), rng.integers(0, 9, (14, 11)).astype("f")
    assert_same(OPS.median(x), np.median(x, 1))
    distances = abs(x[:, None] - z).sum(2)
    assert_same(OPS.nearest(x, z, 3), np.argsort(distances, 1, kind="stable")[:, :3])
    falling = -np.sort(-x)
    total, rest = OPS.mass(x, 4)
    assert_same(total, falling[:, :4].sum(1))
    assert_same(rest, falling - falling[:, 3:4])


def test_a_range_counts_positions_from_its_start(backend, rng):
    x = rng.integers(0, 9, 30, np.int32)
    windows = np.lib.stride_tricks.sliding_window_view(x, 5)
    at = np.argsort(-windows, kind="stable")[:, 1] + np.arange(26)
    assert [result.tolist() for result in OPS.window(x)] == [x[at].tolist(), at.tolist()]


def test_in_loops(backend, rng):
    x = rng.integers(0, 99, (5, 20), np.int32)
    assert_same(OPS.each_row(x), np.argsort(-(x % 7), kind="stable")[:, :2])
    expected = x[0].copy()
    for _ in range(3):
        expected = (np.sort(expected) * 31 + np.arange(20)) % 101
    OPS.rounds(x[0], 3)
    assert x[0].tolist() == expected.tolist()


def test_selection_is_one_kernel_that_stores_no_keys():
    for shape, k in ((32, 128_000), 50), ((16_384, 64), 4):
        x = np.empty(shape, "f")
        summary = ow.explain(ow.top_k, x, k)
        assert summary.count("kernel") == 1 and "temporary" not in summary
        assert f"in {shape[0]} tasks" in summary
        assert "sort " in ow.explain(ow.top_k, x, k, emit="loops")
    assert "temporary" not in ow.explain(ow.sort, x)


def test_a_file_may_have_its_own_sort(evaluator):
    ops = ow.compile("""
        op sort(x: f32[N]) -> (y: f32[N]) { y[i] = x[N - 1 - i] }
        op nth(x: f32[N], k: size) -> (y: f32) { y = x[k] }
        op f(x: f32[N]) -> (y: f32, at: i64[N]) {
            top_k = sort(x)
            y = nth(top_k, 0)
            at = argsort(top_k)
        }""")
    assert [result.tolist() for result in ops.f(np.float32([3, 1, 2]))] == [2, [1, 0, 2]]


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ("nth(n: x[n], N)", ow.SubscriptError, "the rank 4 is outside the 4 values"),
        ("nth(n: x[n], i - 1)", ow.SubscriptError, "the rank -1 is outside"),
        ("nth(n: x[n], n)", ow.CompileError, "unknown name n"),
        ("nth(n: x[n], i64(x[0]))", ow.DTypeError, "a rank is made of sizes and indices"),
        ("nth(n: x[n])", ow.CompileError, "takes an index, a value and a rank"),
        ("nth(n in 0..i + 1: x[n], 0)", ow.CompileError, "whose extent does not vary"),
        ("nth(n, m: x[n] * x[m], 0)", ow.CompileError, "takes one index"),
        ("nth(n: x[n], 0, 1)", ow.DTypeError, "bool"),
    ],
)
def test_mistakes(evaluator, value, error, message):
    with pytest.raises(error, match=message):
        ow.compile(f"op f(x: f32[N]) -> (y: f32[N]) {{ y[i] = {value} }}").f(np.ones(4, "f"))


def test_more_than_there_are(evaluator):
    with pytest.raises(ow.RequireError, match="k is more than"):
        ow.top_k(np.ones(3), 4)
    with pytest.raises(ow.ShapeError, match="at most 2\\^32 values"):
        ow.top_k(np.broadcast_to(np.float32(1), 2**32 + 1), 1)


def test_a_build_serves_every_size(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = Program("top_k x=f32[R,N]")
    for n, k in (1, 1), (64, 4), (3000, 50), (3000, 3000):
        x = awkward(rng, "f32", (3, n))
        assert_same(program.run([3, n, k], x)[1], stable_order(x, -1, True)[:, :k])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_as_short_as_an_image_s_channels(backend, rng, dtype):
    for width in (2, 3):
        x = rng.standard_normal((21, width)).astype(dtype)
        np.testing.assert_array_equal(ow.top_k(x, width, largest=False)[0], np.sort(x))
