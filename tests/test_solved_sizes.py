"""Computed extents that bind a size, as `i32[R + 1]` binds R."""

import numpy as np
import pytest

import opweld as ow

OPS = ow.compile("""
op steps(start: i32[R + 1]) -> (y: i32[R]) { y[r in 0..R] = start[r + 1] - start[r] }
op pairs(x: f32[A..., 2 * N]) -> (y: f32[A..., N]) {
    y[a..., i] = x[a..., 2 * i] * x[a..., 2 * i + 1]
}
op chained(b: u8[(K - 1) * H], a: u8[H * D + 1, 10 - E], D: size) -> (y: i64[3]) {
    y[0] = K; y[1] = H; y[2] = E
}
op agreeing(a: u8[2 * N + 1], b: u8[N + 3]) -> (y: i64) { y = N }
op inner(x: i32[N]) -> (y: i32[N - 1]) { y = steps(x) }
""")


@pytest.mark.parametrize("count", [1, 2, 40])
def test_an_offset_is_taken_off(count):
    start = np.arange(count, dtype=np.int32) ** 2
    assert OPS.steps(start).tolist() == OPS.inner(start).tolist() == np.diff(start).tolist()


@pytest.mark.parametrize("count", [0, 2, 70])
def test_a_factor_is_divided_out(count):
    x = np.arange(3 * count, dtype=np.float32).reshape(3, count)
    assert np.array_equal(OPS.pairs(x), x[:, ::2] * x[:, 1::2])


def test_one_size_helps_to_bind_the_next():
    assert OPS.chained(np.zeros(12, np.uint8), np.zeros((7, 6), np.uint8), 2).tolist() == [5, 3, 4]


def test_extents_that_no_size_gives_are_refused():
    OPS.pairs(np.zeros(6, np.float32))
    with pytest.raises(ValueError, match=r"x is f32\[7\], but its dimension 0 must be 2 \* N for"):
        OPS.pairs(np.zeros(7, np.float32))
    with pytest.raises(ValueError, match=r"must be R \+ 1 for a whole number R from 0 up"):
        OPS.steps(np.zeros(0, np.int32))
    assert OPS.agreeing(np.zeros(5, np.uint8), np.zeros(5, np.uint8)) == 2
    with pytest.raises(ValueError, match=r"b is u8\[6\], but its dimension 0 must be 5"):
        OPS.agreeing(np.zeros(5, np.uint8), np.zeros(6, np.uint8))


@pytest.mark.parametrize("extent", ["N * M", "N * N", "N / 2", "max(N, 1)"])
def test_other_extents_bind_nothing(extent):
    with pytest.raises(ow.Error, match="unknown name N; a size is bound by a parameter's shape"):
        ow.compile(f"op f(x: f32[{extent}]) {{}}")
