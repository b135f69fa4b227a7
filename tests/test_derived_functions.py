"""rsqrt, atan2, clamp and mean, which are made of other operations."""

import numpy as np
import pytest

import opweld as ow
from checks import check_formula, operator


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_atan2(backend, rng, dtype):
    limits = np.finfo(dtype)
    edges = np.array([0, limits.smallest_subnormal, 1e-20, 1, 3, limits.max, np.inf, np.nan], dtype)
    values = np.concatenate([edges, -edges, rng.standard_normal(100).astype(dtype)])
    f = operator("op f<T: float>(v: T[N]) -> (y: T[N, N]) { y[i, j] = atan2(v[i], v[j]) }")
    found = f(values)
    with np.errstate(all="ignore"):
        expected = np.arctan2(values[:, None].astype(np.longdouble), values).astype(dtype)
    known = ~np.isnan(expected)
    assert np.array_equal(np.isnan(found), ~known)
    assert np.array_equal(np.signbit(found[known]), np.signbit(expected[known]))
    np.testing.assert_array_max_ulp(found[known], expected[known], 4)


def test_rsqrt_takes_the_type_of_its_place(backend, rng):
    x = np.float64([0, 0.3, 4, np.inf, 7])
    with np.errstate(divide="ignore"):
        expected = 1 / np.sqrt(x) * (1 / np.sqrt(5))
    check_formula(
        rng, "op f(x: f64[N]) -> (y: f64[N]) { y[i] = rsqrt(x[i]) * rsqrt(N) }", [x], expected
    )


def test_clamp(evaluator):
    f = operator("op f<T>(x: T[N], low: T) -> (y: T[N]) { y[i] = clamp(x[i], low, 5) }")
    for x in (np.float32([-7, 2, 9, np.nan]), np.int8([-7, 2, 9])):
        for low in (-1, 6):
            np.testing.assert_array_equal(f(x, low), np.clip(x, low, 5))


def test_a_clamped_subscript_is_no_gather(evaluator):
    text = "op f(x: f32[N]) -> (y: f32[N]) {{ y[i] = x[{}] }}"
    short = operator(text.format("clamp(i - 2, 0, N - 1)"))
    long = operator(text.format("min(max(i - 2, 0), N - 1)"))
    x = np.float32([1, 2, 3, 4])
    assert short(x).tolist() == [1, 1, 1, 2]
    assert ow.explain(short, x, emit="stages") == ow.explain(long, x, emit="stages")


@pytest.mark.parametrize(
    ("kind", "value", "reference"),
    [
        ("f16", "mean(j: f16(x[i, j]) * 100)", lambda x: (x * 100.0).mean(1)),
        ("f64", "mean(j: x[i, j])", lambda x: x.mean(1)),
        ("f32", "mean(j: x[i, j] - 200)", lambda x: (x - 200.0).mean(1)),
        ("f32", "mean(j: x[i, j] > 99)", lambda x: (x > 99).mean(1)),
        ("f32", "mean(r, j: x[r, j])", lambda x: np.full(len(x), x.mean())),
        ("f32", "mean(j in 1..i + 1: x[i, j])", lambda x: [np.nan, x[1, 1], x[2, 1:3].mean()]),
        ("f32", "mean(j in 0..0: x[i, j])", lambda x: [np.nan] * 3),
    ],
)
def test_mean(backend, rng, kind, value, reference):
    x = rng.integers(0, 256, (3, 70), np.uint8)
    y = operator(f"op f(x: u8[N, M]) -> (y: {kind}[N]) {{ y[i] = {value} }}")(x)
    np.testing.assert_allclose(y, reference(x), rtol=4 * np.finfo(y.dtype).eps)
