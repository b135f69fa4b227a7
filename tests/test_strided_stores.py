"""Formulas whose targets scale or shift their indices."""

import numpy as np
import pytest

import opweld as ow
from checks import check_formula, operator


@pytest.mark.parametrize("count", [0, 1, 16, 67])
def test_interleaving(backend, rng, count):
    text = """op f(a: f32[N], b: f32[N]) -> (y: f32[2 * N]) {
        y[2 * i] = a[i]; y[2 * i + 1] = b[i] }"""
    a, b = rng.standard_normal((2, count), np.float32)
    check_formula(rng, text, [a, b], np.stack([a, b], 1).ravel())


@pytest.mark.parametrize(
    ("subscript", "part"),
    [("3 * i + 1", np.s_[1::3]), ("i + 4", np.s_[4:]), ("N - 1 - 2 * i", np.s_[::-2])],
)
def test_an_index_with_no_other_range_takes_what_fits(evaluator, subscript, part):
    f = operator(f"op f(y: mut i64[A..., N]) {{ y[a..., {subscript}] += i + 1 }}")
    for count in range(9):
        y, expected = np.ones((2, count), np.int64), np.ones((2, count), np.int64)
        expected[:, part] += 1 + np.arange(expected[:, part].shape[1])
        f(y)
        assert np.array_equal(y, expected)


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 3, 1, 5), (2, 2, 9, 33)], ids=str)
def test_several_indices_in_one_subscript(backend, rng, shape):
    text = """op f(x: u8[R, S, H, W]) -> (y: u8[H * R, W * S]) {
        y[h * R + r, s + w * S] = x[r, s, h, w] }"""
    x = rng.integers(0, 256, shape, np.uint8)
    check_formula(rng, text, [x], x.transpose(2, 0, 3, 1).reshape(shape[0] * shape[2], -1))


def test_it_reads_the_values_from_before(backend):
    y = np.arange(41, dtype=np.int32)
    operator("op f(y: mut i32[N]) { y[i + 1] = y[i + 1] + y[i + 0] }")(y)
    assert y.tolist() == [0, *range(1, 80, 2)]


def test_points_that_meet_are_refused(evaluator):
    f = operator("op f(x: i32[N, M], step: size) -> (y: i32[9]) { y[i * step + j] = x[i, j] }")
    x = np.ones((2, 3), np.int32)
    assert f(x, 4).tolist() == [1, 1, 1, 0, 1, 1, 1, 0, 0]
    assert f(x[:1], 0).sum() == 3
    with pytest.raises(ow.ShapeError, match="may be the same element"):
        f(x, 2)


def test_a_stride_of_zero_is_refused(evaluator):
    f = operator("op f(step: int) -> (y: i32[4]) { y[step * i] = 1 }")
    assert f(3).tolist() == [1, 0, 0, 1]
    with pytest.raises(ow.ShapeError, match="the same element for two values of i"):
        f(0)
