"""Loops that walk along their rows run with a row in each lane, and give the evaluator's bits."""

import numpy as np
import pytest

import opweld as ow
from checks import operator
from guarded import ROW_MAJOR, Layout, blank, holding
from summary import summarise, untouched

ROWS = "op f(x: f32[B, N]) -> (y: f32[B, N]) {{ for b in 0..B {{ {} }} }}"
MATRICES = "op f(x: f32[B, N, M]) -> (y: f32[B, N, M]) {{ for b in 0..B {{ {} }} }}"

# Each has the shape of a row. The terms of the sums are small integers, so any order is exact.
CASES = {
    "cascade": (
        ROWS.format("""z[s in 0..3, k in 0..2] = f32(0)
            for n in 0..N {
                v = x[b, n]
                for s in 0..3 {
                    o = 0.25 * v + z[s, 0]
                    z[s, 0] = 0.5 * v - 0.125 * s * o + z[s, 1]
                    z[s, 1] = 0.25 * (v - o)
                    v = o
                }
                y[b, n] = v
            }"""),
        (70,),
    ),
    "backwards": (
        ROWS.format("""p = f32(0); q = f32(1)
            for n in N - 1..0 step -1 {
                p = 0.5 * q + x[b, n - 1] - 0.25 * p; q = p - x[b, n]; y[b, n] = p
            }"""),
        (131,),
    ),
    "there and back": (
        ROWS.format("""p[i in 0..N] = f32(0)
            for i in 1..N { p[i] = x[b, i] / (9 - p[i - 1]) }
            for i in N - 2..-1 step -1 { y[b, i] = 1 - p[i] * y[b, i + 1] }"""),
        (67,),
    ),
    "last results": (
        ROWS.format(
            "for n in 3..N { y[b, n] = x[b, n - 1] + 0.5 * y[b, n - 1] - y[b, n - 3] / 4 }"
        ),
        (4100,),
    ),
    "steps of three": (
        MATRICES.format("""s[m in 0..M] = f32(0)
            for n in 0..N {
                s[m] = 0.5 * s[M - 1 - m] + x[b, n, m]
                if s[0] > 0 { y[b, n, m] = s[m] }
            }"""),
        (70, 3),
    ),
    "triangle": (
        MATRICES.format("""for j in 0..M {
                y[b, i in j..N, j] = floor(
                    (x[b, i, j] - sum(k in 0..j: y[b, i, k] * y[b, j, k])) / 8)
            }"""),
        (11, 9),
    ),
    "side by side": (
        """op f(x: f32[B, N, M]) -> (y: f32[M, B]) {
            h[b in 0..B, n in 0..N] = f32(0)
            for m in 0..M {
                h[b, n] = max(h[b, n] - x[b, n, 0], m)
                y[m, b] = sum(n: h[b, n])
            }
        }""",
        (5, 4),
    ),
    "bytes": (
        ROWS.format("""h = u8(b); is_odd = false
            for n in 0..N {
                h = h * 3 + u8(x[b, n]); is_odd = is_odd != (h > 99)
                y[b, n] = where(is_odd, f32(h), 0)
            }"""),
        (66,),
    ),
}


@pytest.mark.parametrize(
    ("rows", "layout"),
    [(1, ROW_MAJOR), (37, ROW_MAJOR), (37, Layout(padding=8))],
    ids=["one", "dense", "padded"],
)
@pytest.mark.parametrize("case", CASES)
def test_rows_in_lanes_agree_with_the_evaluator(backend, rng, case, rows, layout):
    text, shape = CASES[case]
    x = rng.integers(-4, 5, (rows, *shape)).astype(np.float32)
    ow.configure(device="eval")
    expected = operator(text)(x)
    backend.activate()
    result = blank(rng, expected.shape, x.dtype, layout)
    operator(text)(holding(rng, x, layout).array, out=result.array)
    result.assert_holds(expected)


@pytest.mark.parametrize("case", CASES)
def test_such_loops_are_one_kernel_with_whole_vectors(case):
    ow.configure(device="cpu", isa="avx2", cache_sizes="32K,512K,16M")
    text, shape = CASES[case]
    summary = summarise(operator(text), untouched(4096, *shape))
    assert "across transposed rows" in summary.text
    assert "slow:" not in summary.text
    assert len(summary.kernels) == 1
    assert not summary.temporaries
