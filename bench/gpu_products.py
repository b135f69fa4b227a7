"""Products of narrow factors on a GPU, beside PyTorch's own where it has one."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import opweld as ow
from bench import report
from bench.gpu_measure import Side, count_failures, time_batch
from bench.measure import WrongResultError
from bench.tables import DASH

OPERATORS = """
op floats<A: float, W: float>(a: A[M, K], w: W[N, K]) -> (y: A[M, N]) {
    y[m, n] = A(sum(k: f32(a[m, k]) * f32(w[n, k])))
}
op integers(a: i8[M, K], w: i8[N, K]) -> (y: i32[M, N]) {
    y[m, n] = i32(sum(k: i32(a[m, k]) * i32(w[n, k])))
}
op nibbles(a: f32[M, K], q: u8[N, P], scale: f32[N, G]) -> (y: f32[M, N]) {
    y[m, n] = sum(k: a[m, k] *
        ((f32(bit_and(shift_right(q[n, k / 2], u8(4 * (k % 2))), 15)) - 8) * scale[n, k / 32]))
}
"""
CHECKED_ROWS = 8


class Product(NamedTuple):
    operator: str
    types: tuple[str, str]  # Of the input and the weights.
    tolerance: float  # Relative to the largest result.


PRODUCTS = {
    "f16 product": Product("floats", ("f16", "f16"), 1e-3),
    "bf16 product": Product("floats", ("bf16", "bf16"), 8e-3),
    "f32 product of f16 weights": Product("floats", ("f32", "f16"), 5e-5),
    "i8 product": Product("integers", ("i8", "i8"), 0),
    "f32 product of 4-bit weights": Product("nibbles", ("f32", "u8"), 2e-5),
}


def draw(kind: str, rows: int, length: int) -> ow.Tensor:
    values = np.random.default_rng(rows).uniform(-1, 1, (rows, length)).astype(np.float32)
    if kind in ("i8", "u8"):
        values = values * 127.9 + 128 * (kind == "u8")
    return ow.tensor(values, device="cpu", dtype=kind)


def widened(tensor: ow.Tensor) -> np.ndarray:
    return ow.tensor(tensor, device="cpu", dtype="f64").numpy()


def draw_weights(product: Product, size: int) -> tuple[list[ow.Tensor], np.ndarray]:
    """The operator's arguments, and the numbers that they stand for."""
    if product.operator != "nibbles":
        weights = draw(product.types[1], size, size)
        return [weights], widened(weights)
    packed, scale = draw("u8", size, size // 2), draw("f32", size, size // 32)
    codes = np.stack([packed.numpy() & 15, packed.numpy() >> 4], -1).reshape(size, size)
    return [packed, scale], (codes - 8.0) * widened(scale).repeat(32, 1)


def peer_call(
    product: Product, side: Side, a: np.ndarray, w: np.ndarray
) -> Callable[[], Any] | None:
    import torch

    kinds = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "i8": torch.int8}
    if product.operator == "nibbles" or (product.operator == "integers" and len(a) <= 16):
        return None
    left, right = (
        side.place(x.astype(np.float32)).to(kinds[kind])
        for x, kind in zip((a, w), product.types, strict=True)
    )
    if product.operator == "integers":
        return partial(torch._int_mm, left, right.T)
    return lambda: left @ right.to(left.dtype).T


def measure(name: str, size: int, ours: Side, theirs: Side, rounds: int) -> None:
    product = PRODUCTS[name]
    operator = getattr(ow.compile(OPERATORS), product.operator)
    weights, meant = draw_weights(product, size)
    for rows in (1, 64, size):
        a = draw(product.types[0], rows, size)
        call = partial(operator, *map(ours.place, [a, *weights]))
        expected = widened(a[-CHECKED_ROWS:]) @ meant.T
        error = np.abs(widened(call()[-CHECKED_ROWS:]) - expected).max() / np.abs(expected).max()
        if not error <= product.tolerance:
            raise WrongResultError(f"with {rows} rows, the results differ by {error:.1e}")
        own = median(time_batch(call, ours) for _ in range(rounds))
        beside = [DASH, DASH]
        if peer := peer_call(product, theirs, widened(a), meant):
            other = median(time_batch(peer, theirs) for _ in range(rounds))
            beside = [f"{other * 1e3:.3f}", f"{other / own:.2f}"]
        shape = f"{rows}x{size}x{size}"
        report.print_row(name, shape, f"{own * 1e3:.3f}", *beside, report.error_text(error))


def run(names: list[str], megabytes: int, ours: Side, theirs: Side, rounds: int) -> int:
    """Returns how many failed."""
    size = 4096 if megabytes >= 100 else 256
    report.start_table("Products", "Case", "Sizes", "opweld, ms", "torch, ms", "Ratio", "Error")
    return count_failures(names, lambda name: measure(name, size, ours, theirs, rounds))
