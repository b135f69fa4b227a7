"""Products of small integers, and of weights that stay narrow, against exact arithmetic."""

from pathlib import Path

import numpy as np
import pytest

import backends
import opweld as ow
from test_standalone import Program

OPS = """
op rows<A: int, W: int>(a: A[M, K], w: W[N, K]) -> (y: i32[M, N]) {
    y[m, n] = i32(sum(k: i32(a[m, k]) * i32(w[n, k])))
}
op zero_points<A: int, W: int>(a: A[M, K], za: A[M], w: W[K, N], zw: W[N]) -> (y: i64[M, N]) {
    y[m, n] = sum(k: (i32(a[m, k]) - i32(za[m])) * (i32(w[k, n]) - i32(zw[n])))
}
op convolve(x: u8[C, H, W], w: i8[N, C, 3, 3]) -> (y: i32[H - 2, W - 2, N]) {
    y[i, j, n] = i32(sum(c, r, s: (i32(x[c, i + r, j + s]) - 7) * i32(w[n, c, r, s])))
}
op nibbles(q: u8[N, P], scale: f32[N, G], x: f32[M, K]) -> (y: f32[M, N]) {
    y[m, n] = sum(k: (f32(bit_and(shift_right(q[n, k / 2], u8(4 * (k % 2))), 15)) - 8) *
                     scale[n, k / 32] * x[m, k])
}
op halves<H: float>(x: f32[M, K], w: H[N, K]) -> (y: f32[M, N]) {
    y[m, n] = sum(k: x[m, k] * f32(w[n, k]))
}
op blocks(a: i8[M, G, 32], step: f32[M, G], q: u8[N, G, 16], zero: u8[N, G], scale: f16[N, G])
        -> (y: f32[M, N]) {
    y[m, n] = sum(g: step[m, g] * f32(scale[n, g]) * f32(sum(j: i32(a[m, g, j]) *
        (i32(bit_and(shift_right(q[n, g, j / 2], u8(4 * (j % 2))), 15)) - i32(zero[n, g])))))
}
"""
# The default suite takes the best set and AVX2, whose own instruction would saturate.
ISAS = [
    pytest.param(isa, marks=[] if isa in (backends.BEST_ISA, "avx2") else [pytest.mark.full])
    for isa in ow.info()["isas"]
]


@pytest.fixture(params=ISAS)
def ops(request):
    ow.configure(isa=request.param)
    return ow.compile(OPS)


def draw(rng, kind, *shape):
    return rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind, endpoint=True)


def unpacked(q):
    return np.stack([q & 15, q >> 4], -1).reshape(*q.shape[:-1], -1).astype(np.float64)


@pytest.mark.parametrize("left, right", [(np.uint8, np.int8), (np.int8, np.int8)])
@pytest.mark.parametrize("rows", [1, 13])
def test_sums_never_saturate(ops, rng, left, right, rows):
    a, w = draw(rng, left, rows, 1100), draw(rng, right, 70, 1100)
    a[0], w[0], w[1], w[69] = np.iinfo(left).max, 127, -128, 127
    assert "dot(" in ow.explain(ops.rows, a, w, emit="groups") or rows == 1
    np.testing.assert_array_equal(ops.rows(a, w), a.astype(np.int64) @ w.astype(np.int64).T)


@pytest.mark.parametrize("left, right", [(np.uint8, np.uint8), (np.int8, np.uint8)])
def test_zero_points_and_a_last_word_that_is_short(ops, rng, left, right):
    a, za = draw(rng, left, 9, 37), draw(rng, left, 9)
    w, zw = draw(rng, right, 37, 21), draw(rng, right, 21)
    want = (a.astype(np.int64) - za[:, None]) @ (w.astype(np.int64) - zw)
    np.testing.assert_array_equal(ops.zero_points(a, za, w, zw), want)


def test_windows_of_integers(ops, rng):
    x, w = draw(rng, np.uint8, 7, 9, 8), draw(rng, np.int8, 19, 7, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.int64) - 7, (3, 3), (1, 2))
    np.testing.assert_array_equal(ops.convolve(x, w), np.einsum("cijrs,ncrs->ijn", windows, w))


@pytest.mark.parametrize("rows, steps", [(1, 2112), (5, 78), (20, 320)])
def test_nibbles_in_blocks(ops, rng, rows, steps):
    q, x = draw(rng, np.uint8, 75, steps // 2), rng.standard_normal((rows, steps), np.float32)
    scale = rng.random((75, -(-steps // 32)), np.float32)
    want = x @ ((unpacked(q) - 8) * scale.repeat(32, 1)[:, :steps]).T
    np.testing.assert_allclose(ops.nibbles(q, scale, x), want, atol=1e-5 * np.abs(want).max())


def test_half_floats(ops, rng):
    x = rng.standard_normal((9, 300), np.float32)
    w = rng.standard_normal((70, 300)).astype(np.float16)
    np.testing.assert_allclose(ops.halves(x, w), x.astype(np.float64) @ w.T, atol=1e-4)


def test_integers_in_blocks(ops, rng):
    a, step = draw(rng, np.int8, 7, 70, 32), rng.random((7, 70), np.float32)
    q, zero = draw(rng, np.uint8, 70, 70, 16), draw(rng, np.uint8, 70, 70) & 15
    a[0], q[0] = -128, 255
    scale = rng.random((70, 70)).astype(np.float16)
    w = (unpacked(q) - zero[..., None]) * scale[..., None]
    want = np.einsum("mgj,ngj->mn", a * step[..., None].astype(np.float64), w)
    assert "block over" in ow.explain(ops.blocks, a, step, q, zero, scale, emit="groups")
    got = ops.blocks(a, step, q, zero, scale)
    np.testing.assert_allclose(got, want, atol=1e-6 * np.abs(want).max())


UNUSUAL_OPS = """
op widened(a: u8[K], w: i8[N, K]) -> (y: i32[N]) {
    y[n] = i32(sum(k: (i32(i16(a[k])) - 3) * i32(w[n, k])))
}
op uneven(a: i8[M, 32], w: u8[N, 32]) -> (y: i32[M, N]) {
    y[m, n] = i32(sum(k: i32(a[m, k]) * where(k % 2 == 0, i32(bit_and(w[n, k], 7)) + 8,
                                              i32(bit_and(w[n, k], 15)))))
}
op switched(x: f32[M, K], w: u8[N, K], s: f32[N]) -> (y: f32[M, N]) {
    y[m, n] = sum(k: x[m, k] * where(bool(w[n, k]), s[n], 2))
}
op masked(x: f32[M, K], w: u8[N, K], on: bool[N]) -> (y: f32[M, N]) {
    y[m, n] = sum(k: x[m, k] * where(f32(w[n, k]) < 99 and on[n], f32(w[n, k]), 1))
}
op some_blocks(a: i8[G, 32], w: u8[N, G, 32], on: bool[N, G]) -> (y: f32[N]) {
    y[n] = sum(g: where(on[n, g], f32(sum(j: i32(a[g, j]) * i32(bit_and(w[n, g, j], 15)))), 0))
}
op triples(a: i8[M, K, 3], w: u8[N, K, 3]) -> (y: i32[M, N]) {
    y[m, n] = i32(sum(k, c: i32(a[m, K - 1 - k, c]) * i32(bit_and(w[n, k, c], 15))))
}
op reserved(x: f32[M, K], w: u8[N, K], s: f32[N]) -> (y: f32[M, N]) {
    y[m, n] = sum(k: x[m, k] * where(f32(bit_and(w[n, k], 3)) == 3, 0, s[n]))
}
op scaled(x: f32[M, K], w: i8[B, N, K], s: f32[B, N]) -> (y: f32[B, M, N]) {
    y[b, m, n] = sum(k: x[m, k] * (f32(w[b, n, k]) * s[b, n]))
}
op recur(x: f32[M, K], w: i8[K, K], s: f32[T, K]) -> (h: f32[M, K]) {
    h[m, k] = x[m, k]
    gain[n] = s[0, n]
    for t in 0..T {
        gain[n] = gain[n] * s[t, n]
        h[m, n] = sum(k: h[m, k] * (f32(w[n, k]) * gain[n]))
    }
}
"""


def test_codes_of_unusual_forms(rng):
    ops = ow.compile(UNUSUAL_OPS)
    a, w = draw(rng, np.uint8, 9, 32), draw(rng, np.int8, 20, 32)
    np.testing.assert_array_equal(ops.widened(a[0], w), w @ (np.int32(a[0]) - 3))
    codes = np.where(np.arange(32) % 2, a & 15, a & 7 | 8).astype(np.int32)
    np.testing.assert_array_equal(ops.uneven(w, a), w @ codes.T)
    x, s = np.float32(w[:5]), np.float32(a[:, 0])
    np.testing.assert_array_equal(ops.switched(x, a & 1, s), x @ np.where(a.T & 1, s, 2))


def test_words_that_are_longer_than_their_rows(rng):
    a, w = draw(rng, np.int8, 9, 300, 3), draw(rng, np.uint8, 20, 300, 3)
    want = np.einsum("mkc,nkc->mn", np.int32(a[:, ::-1]), w & 15)
    np.testing.assert_array_equal(ow.compile(UNUSUAL_OPS).triples(a, w), want)


def test_conditions_beside_codes(rng):
    ops = ow.compile(UNUSUAL_OPS)
    a, w, on = draw(rng, np.int8, 5, 32), draw(rng, np.uint8, 20, 5, 32), rng.random((20, 5)) < 0.5
    x, first, flags = np.float32(a), w[:, 0], on[:, 0].copy()
    want = x @ np.where((first.T < 99) & flags, first.T, 1)
    np.testing.assert_array_equal(ops.masked(x, first, flags), want)
    s = np.float32(w[:, 1, 0])
    np.testing.assert_array_equal(ops.reserved(x, first, s), x @ np.where(first.T & 3 == 3, 0, s))
    want = np.einsum("gj,ngj,ng->n", x, w & 15, on)
    np.testing.assert_array_equal(ops.some_blocks(a, w, on), want)


def test_scales_move_where_their_codes_are_broadcast(rng):
    x, s = np.float32(draw(rng, np.int8, 9, 24)), np.float32(draw(rng, np.int8, 3, 20) // 16)
    w = np.broadcast_to(draw(rng, np.int8, 20, 24), (3, 20, 24))
    want = np.einsum("mk,bnk,bn->bmn", x, w, s)
    np.testing.assert_array_equal(ow.compile(UNUSUAL_OPS).scaled(x, w, s), want)


def test_scales_that_change_in_a_loop_are_packed_again(rng):
    x, w = rng.standard_normal((4, 512), np.float32), draw(rng, np.int8, 512, 512)
    s = 1 + rng.random((20, 512), np.float32) / 50
    s[0] = 1 / 40
    want = x.astype(np.float64)
    for gain in s[0] * s.cumprod(0):
        want = want @ w.T * gain
    got = ow.compile(UNUSUAL_OPS).recur(x, w, s)
    np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max())


ARM_OPS = """
op each(a: u8[M, 64], b: i8[M, 2, 32], w: i8[21, 64], v: u8[21, 64], q: u8[21, 2, 16],
       s: f32[21, 2], h: f16[21, 64])
        -> (y: i32[M, 21], z: i32[M, 21], u: f32[M, 21], t: f32[M, 21]) {
    y = rows(a, w)
    z = rows(a, v)
    u[m, n] = sum(g: s[n, g] * f32(sum(j: i32(b[m, g, j]) *
        (i32(bit_and(shift_right(q[n, g, j / 2], u8(4 * (j % 2))), 15)) - 8))))
    x[m, k] = f32(a[m, k])
    t = halves(x, h)
}
"""


@pytest.mark.parametrize("target", ["neondot", pytest.param("neon", marks=pytest.mark.full)])
def test_arm(target, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ops.ow").write_text(OPS + ARM_OPS)
    program = Program("ops.ow:each", target)
    assert ("dot_i8_i8(" in Path("m.c").read_text()) == (target == "neondot")
    a, b = draw(rng, np.uint8, 9, 64), draw(rng, np.int8, 9, 2, 32)
    w, v, q = (
        draw(rng, np.int8, 21, 64),
        draw(rng, np.uint8, 21, 64),
        draw(rng, np.uint8, 21, 2, 16),
    )
    a[0], w[0], w[1], v[0] = 255, 127, -128, 255
    s, h = np.float32(draw(rng, np.int8, 21, 2)), np.float16(w)
    exact = a.astype(np.int64)
    blocks = np.einsum("mgj,ngj,ng->mn", b, unpacked(q) - 8, s)
    got = program.run([9], a, b, w, v, q, s, h)
    np.testing.assert_equal(got, [exact @ w.T, exact @ v.T, blocks, exact @ w.T])
