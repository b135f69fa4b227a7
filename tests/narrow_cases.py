"""Products of integers, half floats and packed weights, for each way that a GPU can take them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16
from onnx import helper

import opweld as ow
from onnx_models import parse
from product_cases import window

OPS = """
op rows<A: int, W: int>(a: A[M, K], w: W[N, K]) -> (y: i32[M, N]) {
    y[m, n] = i32(sum(k: i32(a[m, k]) * i32(w[n, k])))
}
op zero_points<A: int, W: int>(a: A[M, K], za: A[M], w: W[K, N], zw: W[N]) -> (y: i64[M, N]) {
    y[m, n] = sum(k: (i32(a[m, k]) - i32(za[m])) * (i32(w[k, n]) - i32(zw[n])))
}
op convolve(x: u8[B, C, H, W], w: i8[N, C, 3, 3]) -> (y: i32[B, N, H - 2, W - 2]) {
    y[b, n, i, j] = i32(sum(c, r, s: (i32(x[b, c, i + r, j + s]) - 7) * i32(w[n, c, r, s])))
}
op small_integers(a: i8[M, K], q: u8[N, P]) -> (y: i32[M, N]) {
    y[m, n] = i32(sum(k: i32(a[m, k]) *
        (i32(bit_and(shift_right(q[n, k / 2], u8(4 * (k % 2))), 15)) - 8)))
}
op floats<A: float, W: float>(a: A[B, M, K], w: W[B, K, N]) -> (y: f32[B, M, N]) {
    y[b, m, n] = sum(k: f32(a[b, m, k]) * f32(w[b, k, n]))
}
op nibbles(x: f32[M, K], q: u8[N, P], scale: f32[N, G]) -> (y: f32[M, N]) {
    y[m, n] = sum(k: x[m, k] *
        ((f32(bit_and(shift_right(q[n, k / 2], u8(4 * (k % 2))), 15)) - 8) * scale[n, k / 32]))
}
"""
u8, i8, f16, f32 = np.uint8, np.int8, np.float16, np.float32


@dataclass
class Call:
    """An operator's arguments or a model's feed, and the exact result."""

    subject: str | ow.Model
    arguments: list[np.ndarray]
    expected: np.ndarray

    def explain(self, emit):
        if isinstance(self.subject, ow.Model):
            return ow.explain(self.subject, {"x": self.arguments[0]}, emit=emit)
        return ow.explain(getattr(ow.compile(OPS), self.subject), *self.arguments, emit=emit)

    def check(self, device, view=lambda x: x):
        """Each row of floats has a tolerance of its own, which is that of f32."""
        placed = [view(ow.tensor(x, device=device)) for x in self.arguments]
        if isinstance(self.subject, ow.Model):
            result = self.subject.run({"x": placed[0]})["y"].numpy()
        else:
            result = getattr(ow.compile(OPS), self.subject)(*placed).numpy()
        if self.expected.dtype.kind == "i":
            np.testing.assert_array_equal(result, self.expected)
            return
        sizes = np.abs(np.nan_to_num(self.expected, posinf=0, neginf=0)).max(-1, keepdims=True)
        sizes[sizes == 0] = 1
        np.testing.assert_allclose(result / sizes, self.expected / sizes, rtol=0, atol=4e-6)


def draw(rng, kind, *shape):
    if kind not in (u8, i8):
        return rng.standard_normal(shape).astype(kind)
    return rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind, endpoint=True)


def exact(x):
    return x.astype(np.int64 if x.dtype.kind in "iu" else np.float64)


def unpacked(q):
    return exact(np.stack([q & 15, q >> 4], -1).reshape(len(q), -1)) - 8


def rows(rng, kind, m, n, k):
    a, w = draw(rng, kind, m, k), draw(rng, i8, n, k)
    a[0], a[1], w[0], w[1] = np.iinfo(kind).max, np.iinfo(kind).min, 127, -128
    return Call("rows", [a, w], exact((exact(a) @ exact(w).T).astype(np.int32)))


def zero_points(rng, m, n, k):
    a, za, w, zw = (draw(rng, u8, *shape) for shape in [(m, k), (m,), (k, n), (n,)])
    return Call("zero_points", [a, za, w, zw], (exact(a) - za[:, None]) @ (exact(w) - zw))


def convolve(rng, filters):
    x, w = draw(rng, u8, 2, 5, 9, 8), draw(rng, i8, filters, 5, 3, 3)
    return Call("convolve", [x, w], window(exact(x) - 7, exact(w)))


def small_integers(rng, m):
    a, q = draw(rng, i8, m, 48), draw(rng, u8, 20, 24)
    return Call("small_integers", [a, q], exact(a) @ unpacked(q).T)


def floats(rng, left, right, m, n):
    a, w = draw(rng, left, 2, m, 37), draw(rng, right, 2, 37, n)
    return Call("floats", [a, w], exact(a) @ exact(w))


def wide_range(rng, kind):
    """Rows that f16 cannot hold, of every size that f32 has."""
    a, w = draw(rng, f32, 1, 12, 24), (draw(rng, f32, 1, 24, 130) / 64).astype(kind)
    a[0, :6] *= f32([1e37, 1e5, 1e-9, 1e-33, 0, 1])[:, None]
    a[0, 6, 3], a[0, 7, 5], a[0, 8, 0], a[0, 9, 1] = np.inf, np.nan, np.finfo(f32).min, 65520
    with np.errstate(invalid="ignore"):
        return Call("floats", [a, w], exact(a) @ exact(w))


def nibbles(rng, m, k):
    x, q, scale = draw(rng, f32, m, k), draw(rng, u8, 20, k // 2), draw(rng, f32, 20, -(-k // 32))
    return Call("nibbles", [x, q, scale], x @ (unpacked(q) * scale.repeat(32, 1)[:, :k]).T)


def model(nodes, kinds=("float", "float"), **weights):
    graph = parse(f"g ({kinds[0]}[m, 128] x) => ({kinds[1]}[m, n] y) {{ {nodes} }}", **weights)
    graph.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return ow.load(graph.SerializeToString())


def half_model(rng, m):
    x, w = draw(rng, f32, m, 128), draw(rng, f16, 128, 160)
    return Call(model("v = Cast<to = 1>(w) y = MatMul(x, v)", w=w), [x], x @ exact(w))


def scaled_model(rng, m):
    x, w, scale = draw(rng, f32, m, 128), draw(rng, i8, 128, 160), draw(rng, f32, 160)
    loaded = model("v = DequantizeLinear(w, s) y = MatMul(x, v)", w=w, s=scale)
    return Call(loaded, [x], x @ (exact(w) * scale))


def integer_model(rng, m):
    x, w, zero = draw(rng, u8, m, 128), draw(rng, u8, 128, 160), draw(rng, u8, 160)
    loaded = model("y = MatMulInteger(x, w, a, b)", ("uint8", "int32"), w=w, a=u8(3), b=zero)
    return Call(loaded, [x], (exact(x) - 3) @ (exact(w) - zero))


def packed_model(rng, m, is_listed=False):
    x, q, scale = draw(rng, f32, m, 128), draw(rng, u8, 160, 64), draw(rng, f32, 160, 4)
    groups = np.arange(128, dtype=np.int32) // 32
    listed = {"g": (groups := rng.permutation(groups))} if is_listed else {}
    node = "y = com.microsoft.MatMulNBits<K = 128, N = 160, block_size = 32, accuracy_level = 4>"
    node += '(x, q, s, "", g)' if is_listed else "(x, q, s)"
    loaded = model(node, q=q.reshape(160, 4, 16), s=scale, **listed)
    return Call(loaded, [x], x @ (unpacked(q) * scale[:, groups]).T)


@dataclass
class Case:
    make: Callable[..., Call]
    options: tuple
    cublas: str | None  # the type in which that takes it
    copies: int = 0  # kernels that prepare its factors for that

    def draw(self, rng):
        return self.make(rng, *self.options)


CASES = {
    "i8": Case(rows, (i8, 13, 72, 100), "i8"),
    "u8": Case(rows, (u8, 13, 72, 100), "i8"),
    "i8, few and odd": Case(rows, (i8, 13, 21, 37), None),
    "i8, wrapping": Case(rows, (i8, 4, 8, 140_000), None),
    "zero points": Case(zero_points, (40, 36, 24), "i8"),
    "zero points, padded": Case(zero_points, (41, 35, 37), "i8", 2),
    "windows of bytes": Case(convolve, (35,), "i8", 2),
    "windows, few filters": Case(convolve, (9,), None),
    "4-bit integers": Case(small_integers, (33,), "i8", 1),
    "4-bit integers, few rows": Case(small_integers, (5,), None),
    "f16": Case(floats, (f16, f16, 9, 21), "f16"),
    "bf16": Case(floats, (bfloat16, bfloat16, 9, 21), "bf16"),
    "f16 and bf16": Case(floats, (f16, bfloat16, 9, 21), None),
    "f32 and f16": Case(floats, (f32, f16, 9, 131), "f16", 2),
    "bf16 and f32": Case(floats, (bfloat16, f32, 131, 9), "bf16", 1),
    "wide range, f16": Case(wide_range, (f16,), "f16", 2),
    "wide range, bf16": Case(wide_range, (bfloat16,), "bf16", 1),
    "nibbles, one row": Case(nibbles, (1, 2112), None),
    "nibbles, short block": Case(nibbles, (5, 78), None),
    "nibbles, many rows": Case(nibbles, (260, 64), "f32", 1),
    "f16 weights, one row": Case(half_model, (1,), None),
    "f16 weights": Case(half_model, (9,), "f16", 2),
    "scaled weights, one row": Case(scaled_model, (1,), None),
    "scaled weights": Case(scaled_model, (9,), None),
    "integer weights, one row": Case(integer_model, (1,), None),
    "integer weights": Case(integer_model, (9,), "i8"),
    "packed weights, one row": Case(packed_model, (1,), None),
    "packed weights": Case(packed_model, (70,), None),
    "packed weights, many rows": Case(packed_model, (256,), "f32", 1),
    "listed blocks": Case(packed_model, (9, True), None),
}
