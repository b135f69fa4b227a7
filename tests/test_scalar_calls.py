"""Operators that are called inside formulas."""

import numpy as np
import pytest

import opweld as ow
from backends import each_thread_count
from checks import check_formula, operator
from summary import summarise, untouched

CALLEES = """
op mix(h: u32) -> (y: u32) { y = (h ^ (h >> 16)) * 0x85ebca6b }
op huber(d: f32, limit: f32 = 1) -> (y: f32) {
    size = abs(d)
    y = 0.5 * d * d
    if size > limit { y = limit * (size - 0.5 * limit) }
}
op crc(byte: u8) -> (y: u32) {
    y = u32(byte)
    for bit in 0..8 { y = where(y & 1 == 1, 0xedb88320 ^ (y >> 1), y >> 1) }
}
op horner(c: i32[K], x: i32) -> (y: i32) { for k in 0..K { y = y * x + c[k] } }
op at(table: i32[K], k: i32) -> (y: i32) { y = table[k] }
op digit(x: i32) -> (y: i32) { require x < 10, "not a digit"; y = x }
op double(x: u8) -> (y: u8) { y = x + x }
"""


def mix(h):
    return (h ^ (h >> 16)) * np.uint32(0x85EBCA6B)


def huber(d, limit):
    return np.where(abs(d) > limit, limit * (abs(d) - limit / 2), d * d / 2)


@pytest.mark.parametrize("count", [2, 17, 131])
def test_the_example_of_smoothing(backend, rng, count):
    smooth = ow.compile(CALLEES + """
        op smooth(x: f32[N], id: u32[N]) -> (y: f32[N - 2], z: u32[N]) {
            w = [0.25, 0.5, 0.25]
            y[i] = silu(sum(k: w[k] * x[i + k]))
            z[i] = mix(id[i]) & 0xff
        }""").smooth  # fmt: skip
    x, ids = rng.standard_normal(count, np.float32), rng.integers(0, 2**32, count, np.uint32)
    y, z = smooth(x, ids)
    total = x[:-2] / 4 + x[1:-1] / 2 + x[2:] / 4
    np.testing.assert_allclose(y, total / (1 + np.exp(-total)), atol=1e-6)
    assert np.array_equal(z, mix(ids) & 0xFF)


def test_a_branch_inside_a_sum_over_pairs(backend, rng):
    text = """op f(a: f32[N, D], b: f32[M, D]) -> (y: f32[N, M]) {
        y[n, m] = sum(d: huber(a[n, d] - b[m, d], limit = 2)) }"""
    a, b = (rng.integers(-4, 5, (rows, 21)).astype(np.float32) for rows in (5, 19))
    check_formula(rng, text + CALLEES, [a, b], huber(a[:, None] - b, 2).sum(-1))


def test_short_loops_and_nested_calls(backend, rng):
    text = "op f(x: u8[N]) -> (y: u32[N]) { y[i] = mix(crc(x[i])) }" + CALLEES
    expected = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        expected = (expected >> 1) ^ (expected & 1) * np.uint32(0xEDB88320)
    assert expected[1] == 0x77073096
    check_formula(rng, text, [np.arange(256, dtype=np.uint8)], mix(expected))


def test_such_calls_are_one_expression():
    text = """op f(x: u8[N, M]) -> (y: f32[N]) {
        y[n] = sum(m: gelu_tanh(huber(f32(mix(crc(x[n, m])))))) }"""
    summary = summarise(operator(text + CALLEES), untouched(4096, 4096, dtype=np.uint8))
    assert len(summary.kernels) == 1 and not summary.temporaries


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (37, 50)], ids=str)
def test_a_callee_with_a_long_loop(backend, rng, shape):
    text = """op f(c: i32[K], x: i32[N, M]) -> (y: i32[N]) {
        y[n] = i32(sum(m in 0..min(n, M): horner(c, x[n, m]))) + horner(c, 2) }"""
    c, x = rng.integers(-3, 4, 5, np.int32), rng.integers(-5, 6, shape, np.int32)
    expected = (np.tril(np.polyval(c, x), -1).sum(1) + np.polyval(c, 2)).astype(np.int32)
    for _ in each_thread_count():
        check_formula(rng, text + CALLEES, [c, x], expected)


def test_a_callee_reads_old_values(backend):
    text = "op f(w: mut i32[N]) { w[i] = horner(w, w[i]) }" + CALLEES
    w = np.int32([1, 2, 3])
    operator(text)(w)
    assert w.tolist() == [6, 11, 18]


def test_checks_in_a_callee_count_only_where_the_call_does(backend):
    text = "op f(t: i32[K], k: i32[N]) -> (y: i32[N]) { y[i] = where(k[i] >= 0, at(t, k[i]), 7) }"
    f, table = operator(text + CALLEES), np.int32([4, 5])
    assert f(table, np.int32([1, -1, 0])).tolist() == [5, 7, 4]
    with pytest.raises(ow.SubscriptError, match=r"(?s)subscript 2 is outside.*in this call of at"):
        f(table, np.int32([1, -1, 2]))


def test_a_callee_may_refuse_the_call(backend):
    f = operator("op f(x: i32[N]) -> (y: i32[N]) { y[i] = digit(x[i]) + 1 }" + CALLEES)
    y = np.zeros(2, np.int32)
    with pytest.raises(ow.RequireError, match="not a digit"):
        f(np.int32([1, 10]), out=y)
    assert not y.any() and f(np.int32([1, 9])).tolist() == [2, 10]


def test_a_call_as_a_subscript(backend, rng):
    text = "op f(x: u32[N]) -> (y: i32[16]) { for n in 0..N { y[mix(x[n]) >> 28] += 1 } }"
    x = rng.integers(0, 2**32, 300, np.uint32)
    check_formula(rng, text + CALLEES, [x], np.int32(np.bincount(mix(x) >> 28, minlength=16)))


def test_a_callee_wraps_even_inside_a_sum(evaluator):
    f = operator("op f(x: u8[N]) -> (y: u64) { y = sum(i: double(x[i])) }" + CALLEES)
    assert f(np.uint8([200, 100])) == 144 + 200


def test_a_standard_operator_takes_the_type_of_its_argument(evaluator):
    f = operator("op f<T: float>(x: T[N]) -> (y: T[N]) { y[i] = 2 * leaky_relu(x[i], 0.5) }")
    for dtype in (np.float16, np.float64):
        assert f(np.array([-3, 1], dtype)).tolist() == [-3, 2]


def test_a_file_may_have_its_own_clamp_and_mean(evaluator):
    ops = ow.compile("""
        op clamp(x: f32, low: f32, high: f32) -> (y: f32) { y = 100 + clamp(x, low, high) }
        op mean(x: f32[N]) -> (y: f32[1]) { mean = mean(i: x[i]); y[0] = mean }
        op rsqrt(x: f32[N]) -> (y: f32[N]) { y[i] = rsqrt(x[i]) }
        op f(x: f32[N]) -> (y: f32[N]) {
            r = rsqrt(x); m = mean(x); top = clamp(m[0], 0, 1)
            y[i] = top + clamp(r[i], 0, 1) + rsqrt(x[i])
        }""")
    assert ops.f(np.float32([4, 16])).tolist() == [202, 201.5]
