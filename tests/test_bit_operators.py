"""Bit operators and powers, held to Python's own reading of the same text."""

import numpy as np
import pytest

import opweld as ow
from checks import check_formula, operator
from oracle import DTYPES

INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]
FORMULAS = [
    "a | b ^ c & 0x5A",
    "a & b + 1 << 2 >> 1",
    "~a & ~b | -~c",
    "a ^ b * 3 | 1 << 0b101",
    "a >> 1 + 2 & c - 1",
]


def compute(kind, body, *values, result=None):
    return operator(f"""op f<T = {kind}>(p: T[N], q: T[N], r: T[N]) -> (y: {result or kind}[N]) {{
        for i in 0..N {{ a = p[i]; b = q[i]; c = r[i]; {body} }} }}""")(*values)


@pytest.mark.parametrize("kind", INTEGERS)
def test_precedence(evaluator, rng, kind):
    a, b, c = rng.integers(0, 2**64, (3, 50), np.uint64).astype(DTYPES[kind])
    for formula in FORMULAS:
        expected = eval(formula, {"a": a, "b": b, "c": c})
        assert np.array_equal(compute(kind, f"y[i] = {formula}", a, b, c), expected), formula
    assert np.array_equal(compute(kind, "y[i] = a & ~7", a, b, c), a >> 3 << 3)
    assert np.array_equal(compute(kind, "y[i] = a & 3 == 1", a, b, c, result="bool"), a & 3 == 1)


def test_compound_assignments(evaluator, rng):
    body = "a &= b | 1; a ^= c; a <<= 1 + 2; a |= b; a >>= 2; a %= 1000; a //= 3"
    names = dict(zip("abc", rng.integers(-9999, 9999, (3, 50), np.int32), strict=True))
    y = compute("i32", body + "; y[i] = a", *names.values())
    exec(body, names)
    assert np.array_equal(y, names["a"])


def test_on_bool(backend):
    a, b, c = (np.arange(40) >> bit & 1 == 1 for bit in range(3))
    y = compute("bool", "t = a & ~b | b ^ c; t ^= a & c; y[i] = t", a, b, c)
    assert np.array_equal(y, (a & ~b | b ^ c) ^ (a & c))


def test_conditions_keep_subscripts_in_range(evaluator):
    f = operator("""op f(x: i32[N]) -> (y: i32[N]) {
        y[i] = where((i > 0) & ~(i == N - 1), x[i - 1] + x[i + 1], 0) }""")
    assert f(np.int32([1, 2, 4, 8])).tolist() == [0, 5, 10, 0]
    assert "check" not in ow.explain(f, np.int32([1, 2, 4, 8]), emit="stages")


def test_shifts_and_masks_of_sizes_are_sizes(evaluator):
    text = "op f(x: u8[N]) -> (y: u8[{}]) {{ y[k] = x[{}] >> 4 * ({}) & 15 }}"
    bits = operator(text.format("N << 1", "k >> 1", "k & 1"))
    plain = operator(text.format("N * 2", "k // 2", "k % 2"))
    x = np.uint8([0x21, 0xF7])
    assert bits(x).tolist() == [1, 2, 7, 15]
    assert ow.explain(bits, x, emit="stages") == ow.explain(plain, x, emit="stages")


def test_powers(evaluator):
    a, b, c = np.float64([[1.5, 2], [2, 0.5], [3, -1]])
    for formula in ["-a ** 2", "2 ** -a * b", "a ** b ** c", "-2 ** 2 + a", "(-2) ** 2 + a"]:
        expected = eval(formula, {"a": a, "b": b, "c": c})
        np.testing.assert_allclose(compute("f64", f"y[i] = {formula}", a, b, c), expected, 1e-15)


def test_integers_to_a_literal_power(backend, rng):
    text = (
        "op f(a: i32[N]) -> (y: i32[N]) { y[i] = a[i] ** 0 + a[i] ** 1 - a[i] ** 2 * a[i] ** 13 }"
    )
    a = rng.integers(-9, 9, 37, np.int32)
    check_formula(rng, text, [a], 1 + a - a**15)


@pytest.mark.parametrize(("power", "kind"), [(2, "u64"), (3, "i64")])
def test_powers_inside_a_sum_are_exact(evaluator, power, kind):
    f = operator(f"""op f(a: u8[N], b: u8[N]) -> (y: {kind}) {{
        total = sum(i: (a[i] - b[i]) ** {power}); y = total }}""")
    assert f(np.uint8([0, 200]), np.uint8([255, 1])) == (-255) ** power + 199**power


@pytest.mark.parametrize("kind", INTEGERS)
def test_popcount(backend, rng, kind):
    x = np.array([0, 2**64 - 1, *rng.integers(0, 2**64, 70, np.uint64)], np.uint64)
    x = x.astype(DTYPES[kind])
    expected = np.unpackbits(x.view(np.uint8)).reshape(len(x), -1).sum(1).astype(x.dtype)
    text = "op f<T: int>(x: T[N]) -> (y: T[N]) { y[i] = popcount(x[i]) }"
    check_formula(rng, text, [x], expected)


def test_inside_a_sum_they_see_the_bits_of_the_type(evaluator):
    f = operator("op f(a: u8[N]) -> (y: i64) { y = i64(sum(i: ~a[i] + popcount(a[i] + a[i]))) }")
    assert f(np.uint8([255, 1])) == 7 + 254 + 1
