"""Tables, such as `w = [0.25, 0.5, 0.25]`."""

import numpy as np
import pytest

import opweld as ow
from checks import check_formula, operator
from summary import summarise, untouched

SOBEL = """op f<T>(x: T[H, W]) -> (y: T[H - 2, W - 2]) {
    k = [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]
    y[i, j] = T(sum(r, s: k[r, s] * x[i + r, j + s]))
}"""
STREAMING = """op f(x: f32[5, H, W]) -> (y: f32[5, H - 2, W - 2]) {
    di = [0, 1, 0, -1, 0]; dj = [0, 0, 1, 0, -1]
    y[q, i, j] = x[q, i + 1 - di[q], j + 1 - dj[q]]
}"""


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int16])
def test_a_table_takes_the_type_of_its_place(backend, rng, dtype):
    x = rng.integers(-9, 10, (7, 37)).astype(dtype)
    across = x[:, 2:] - x[:, :-2]
    expected = across[:-2] + 2 * across[1:-1] + across[2:]
    assert np.array_equal(operator(SOBEL)(x), expected)


def test_each_type_has_all_the_digits(evaluator):
    text = """op f(a: f32[2], b: f64[2]) -> (y: f32[2], z: f64[2]) {
        third = 1.0 / 3; w = [0.1, third]; y[i] = a[i] * w[i]; z[i] = b[i] * w[i] }"""
    y, z = operator(text)(np.ones(2, np.float32), np.ones(2))
    assert np.array_equal(y, np.float32([0.1, 1 / 3])) and z.tolist() == [0.1, 1 / 3]


def test_a_short_sum_leaves_no_table():
    summary = summarise(operator(SOBEL), untouched(500, 500))
    assert len(summary.kernels) == 1 and not summary.temporaries


def test_offsets_from_a_table_are_not_data(backend, rng):
    x = rng.standard_normal((5, 6, 41), np.float32)
    shifts = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1)]
    expected = [
        np.roll(plane, shift, (0, 1))[1:-1, 1:-1] for plane, shift in zip(x, shifts, strict=True)
    ]
    check_formula(rng, STREAMING, [x], np.stack(expected))
    assert "check" not in ow.explain(operator(STREAMING), x, emit="stages")


@pytest.mark.parametrize("count", [1, 4, 256])
def test_a_subscript_from_data(backend, rng, count):
    table = rng.integers(0, 2**32, count, np.uint32)
    text = f"op f(at: i32[N]) -> (y: u32[N]) {{ t = {table.tolist()}; y[i] = t[at[i]] }}"
    at = rng.integers(0, count, 300, np.int32)
    check_formula(rng, text, [at], table[at])
    with pytest.raises(ow.SubscriptError, match=f"subscript {count} is outside"):
        operator(text)(np.int32([0, count]))


def test_entries_may_be_any_values(backend, rng):
    text = """op f(p: f32[N, 2], c: f32, s: f32) -> (y: f32[N, 2]) {
        for n in 0..N {
            rotation = [[c, -s], [s, c]]
            offset = [n, N]
            y[n, r] = sum(k: rotation[r, k] * p[n, k]) + offset[r]
        }
    }"""
    p = rng.integers(-9, 10, (33, 2)).astype(np.float32)
    expected = p @ np.float32([[3, 4], [-4, 3]]) + [[n, 33] for n in range(33)]
    check_formula(rng, text, [p, 3, 4], expected.astype(np.float32))


def test_a_table_that_changes_is_a_tensor(backend):
    text = """op f(x: f32[N]) -> (y: f32[N, 2], z: f32[3]) {
        for n in 0..N { t = [1.0, 2.0]; t[0] += x[n]; t = [t[1], t[0]]; y[n, k] = t[k] }
        w = [1.0, 2.0, 4.0]
        z = cumsum(w)
        z = [z[2], 0, z[1]]
    }"""
    y, z = operator(text)(np.float32([10, 20]))
    assert y.tolist() == [[2, 11], [2, 21]] and z.tolist() == [7, 0, 3]
