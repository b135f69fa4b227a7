"""Rules for ATen's convolutions and pools, and their gradients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ._aten_reductions import beside_channels
from ._torch_sizes import Size, shape_of
from ._torch_values import END, Graph, Value, need, rule

# `x` is the padded image. Fewer axes than three are given as extents of 1.
WEIGHTS_GRADIENT = """op weights_gradient<T>(grad: T[N, G, M, P, Q, R], x: T[N, G, C, D, H, W],
        I: size, J: size, K: size, sp: size, sq: size, sr: size, di: size, dj: size, dk: size)
        -> (y: T[G, M, C, I, J, K]) {
    y[g, m, c, i, j, k] = sum(n, p, q, r:
        x[n, g, c, p * sp + i * di, q * sq + j * dj, r * sr + k * dk] * grad[n, g, m, p, q, r])
}"""

# The position within its image of each window's first maximum. `x` is padded.
WINNERS = """op winners<T>(x: T[A..., H, W], top: T[A..., P, Q], width: size, I: size, J: size,
        sp: size, sq: size, di: size, dj: size, above: size, left: size) -> (y: i64[A..., P, Q]) {
    y[a..., p, q] = i64(min(i in 0..I, j in 0..J: where(
        (x[a..., p * sp + i * di, q * sq + j * dj] == top[a..., p, q] or
         x[a..., p * sp + i * di, q * sq + j * dj] != x[a..., p * sp + i * di, q * sq + j * dj])
        and p * sp + i * di >= above and q * sq + j * dj >= left,
        i32((p * sp + i * di - above) * width + q * sq + j * dj - left), highest(i32))))
}"""

# Each point looks back over the I x J windows that may hold it. Both tensors are padded.
TO_WINNERS = """op to_winners<T>(grad: T[A..., P, Q], winner: i32[A..., P, Q], H: size, W: size,
        I: size, J: size, sp: size, sq: size, above: size, left: size) -> (y: T[A..., H, W]) {
    y[a..., h, w] = sum(i in 0..I, j in 0..J: where(
        winner[a..., (h + above) // sp + i, (w + left) // sq + j] == i32(h * W + w),
        grad[a..., (h + above) // sp + i, (w + left) // sq + j], 0))
}"""

# The gradient of a mean over windows along one axis.
SPREAD_MEANS = """op spread_means<T>(grad: T[A..., P @ axis, B...], axis: int, N: size, taps: size,
        stride: size, pad: size, counts_pads: size) -> (y: T[A..., N @ axis, B...]) {
    edge = pad * counts_pads
    share[a..., p, b...] = grad[a..., p, b...] /
        T(min(p * stride - pad + taps, N + edge) - max(p * stride - pad, -edge))
    y[a..., n, b...] = sum(i in 0..(taps - 1) // stride + 1: where(
        (n + pad) // stride - i >= 0 and (n + pad) // stride - i < P and
        (n + pad) % stride + i * stride < taps, share[a..., (n + pad) // stride - i, b...], 0))
}"""

ADAPTIVE_MEANS = """op adaptive_means<T>(x: T[A..., N @ axis, B...], axis: int, P: size)
        -> (y: T[A..., P @ axis, B...]) {
    y[a..., p, b...] = mean(n in p * N // P..((p + 1) * N + P - 1) // P: x[a..., n, b...])
}"""
SPREAD_ADAPTIVE_MEANS = """op spread_adaptive_means<T>(grad: T[A..., P @ axis, B...], axis: int,
        N: size) -> (y: T[A..., N @ axis, B...]) {
    share[a..., p, b...] = grad[a..., p, b...] / T(((p + 1) * N + P - 1) // P - p * N // P)
    y[a..., n, b...] = sum(p in n * P // N..((n + 1) * P + N - 1) // N: share[a..., p, b...])
}"""


class Window(NamedTuple):
    """Each has an entry for each axis of the image."""

    taps: list[int]
    strides: list[int]
    pads: list[int]
    dilations: list[int]

    @classmethod
    def of(cls, rank: int, *settings: Sequence[Size]) -> "Window":
        need(all(isinstance(n, int) for each in settings for n in each), "its window is free")
        return cls(*(list(each) * (rank // len(each)) for each in settings))

    @property
    def attributes(self) -> dict[str, Any]:
        named = {"kernel_shape": self.taps, "strides": self.strides, "dilations": self.dilations}
        return named | {"pads": self.pads * 2}

    @property
    def spans(self) -> list[int]:
        return [(taps - 1) * gap + 1 for taps, gap in zip(self.taps, self.dilations, strict=True)]


def padded(x: Value, before: Sequence[int], after: Sequence[int], fill: Any) -> Value:
    """Along its last axes."""
    if not any(before) and not any(after):
        return x
    return x.op("Pad", [*before, *after], fill, range(-len(before), 0))


def cropped(x: Value, shape: Sequence[Size]) -> Value:
    """An image, to the extents of that shape."""
    return x.op("Slice", [0] * (len(shape) - 2), shape[2:], range(2, len(shape)))


# ---- Convolutions ----


@rule("convolution")
def convolution(graph: Graph, x: Value, weights: Value, bias: Value | None, *rest: Any) -> Value:
    need(x.dtype.is_floating_point, "it convolves integers")
    *settings, is_transposed, added, groups = rest
    window = Window.of(x.rank - 2, weights.shape[2:], *settings)
    if not is_transposed:
        return x.op("Conv", weights, bias, group=groups, **window.attributes)
    added = list(added) * (len(window.taps) // len(added))
    return x.op(
        "ConvTranspose", weights, bias, group=groups, output_padding=added, **window.attributes
    )


def image_gradient(grad: Value, x: Value, weights: Value, window: Window, groups: int) -> Value:
    rest = [span - 1 - pad for span, pad in zip(window.spans, window.pads, strict=True)]
    if max(window.strides) > 1 or min(rest) < 0:
        added = [stride - 1 for stride in window.strides]
        settings = window.attributes | {"group": groups, "output_padding": added}
        return cropped(grad.op("ConvTranspose", weights, **settings), x.shape)
    results, channels, *taps = weights.shape
    axes = range(3, x.rank + 1)
    weights = weights.reshape([groups, results // groups, channels, *taps])
    weights = weights.op("Slice", [-1] * len(axes), [-END] * len(axes), axes, [-1] * len(axes))
    weights = weights.permute([0, 2, 1, *axes]).reshape([x.shape[1], results // groups, *taps])
    return grad.op("Conv", weights, group=groups, **window._replace(pads=rest).attributes)


def weights_gradient(grad: Value, x: Value, weights: Value, window: Window, groups: int) -> Value:
    ones = [1] * (3 - len(window.taps))
    results, channels, *_ = weights.shape
    image = [extent + 2 * pad for extent, pad in zip(x.shape[2:], window.pads, strict=True)]
    grad = grad.reshape([x.shape[0], groups, results // groups, *ones, *grad.shape[2:]])
    x = padded(x, window.pads, window.pads, 0).reshape(
        [x.shape[0], groups, channels, *ones, *image]
    )
    settings = (n for each in (window.taps, window.strides, window.dilations) for n in ones + each)
    return grad.call(WEIGHTS_GRADIENT, x, *settings).reshape(weights.shape)


@rule("convolution_backward")
def convolution_backward(
    graph: Graph, grad: Value, x: Value, weights: Value, _: Any, *rest: Any
) -> tuple[Value, Value, Value]:
    *settings, is_transposed, _, groups, _ = rest
    window = Window.of(x.rank - 2, weights.shape[2:], *settings)
    if is_transposed:
        d_x = cropped(grad.op("Conv", weights, group=groups, **window.attributes), x.shape)
        d_weights = weights_gradient(x, grad, weights, window, groups)
    else:
        d_x = image_gradient(grad, x, weights, window, groups)
        d_weights = weights_gradient(grad, x, weights, window, groups)
    return d_x, d_weights, grad.sum(beside_channels(grad), keep=False)


# ---- Pools ----


def pool_window(rank: int, taps: Any, strides: Any, pads: Any, dilations: Any = (1,)) -> Window:
    return Window.of(rank, taps, strides or taps, pads, dilations)


def pooled(op: str, x: Value, window: Window, **settings: Any) -> Value:
    if x.rank == len(window.taps) + 2:
        return x.op(op, **window.attributes, **settings)
    return x.unsqueeze(0).op(op, **window.attributes, **settings).op("Squeeze", [0])


@rule("max_pool2d_with_indices")
def max_pool(graph: Graph, x: Value, *settings: Any) -> tuple[Value, Value]:
    need(x.dtype.is_floating_point, "it pools integers")
    window, rounds_up = pool_window(2, *settings[:4]), settings[4]
    top = pooled("MaxPool", x, window, ceil_mode=rounds_up)
    after = [pad + rounds_up * (stride - 1) for stride, pad in zip(*window[1:3], strict=True)]
    geometry = x.shape[-1], *window.taps, *window.strides, *window.dilations, *window.pads
    image = padded(x, window.pads, after, -torch.inf)
    return top, image.call(WINNERS, top, *geometry, dtype=torch.int64)


@rule("max_pool2d_with_indices_backward")
def max_pool_backward(graph: Graph, grad: Value, x: Value, *rest: Any) -> Value:
    window, winners = pool_window(2, *rest[:4]), rest[5].to(torch.int32)
    reach = [-(-span // stride) for span, stride in zip(window.spans, window.strides, strict=True)]
    before = [count - 1 for count in reach]
    grad, winners = padded(grad, before, reach, 0), padded(winners, before, reach, -1)
    return grad.call(TO_WINNERS, winners, *x.shape[-2:], *reach, *window.strides, *window.pads)


@rule("avg_pool2d")
def average_pool(graph: Graph, x: Value, *settings: Any, rank: int = 2) -> Value:
    rounds_up, counts_pads, divisor = settings[3:]
    need(divisor is None and x.dtype.is_floating_point, "it has integers or a divisor")
    window = pool_window(rank, *settings[:3])
    return pooled("AveragePool", x, window, ceil_mode=rounds_up, count_include_pad=counts_pads)


@rule("avg_pool2d_backward")
def average_pool_backward(
    graph: Graph, grad: Value, x: Value, *settings: Any, rank: int = 2
) -> Value:
    _, counts_pads, divisor = settings[3:]
    need(divisor is None, "it has a divisor")
    window = pool_window(rank, *settings[:3])
    for axis, *slide in zip(range(x.rank - rank, x.rank), *window[:3], strict=True):
        grad = grad.call(SPREAD_MEANS, axis, x.shape[axis], *slide, counts_pads)
    return grad


@rule("avg_pool3d")
def average_pool_3d(*arguments: Any) -> Any:
    return average_pool(*arguments, rank=3)


@rule("avg_pool3d_backward")
def average_pool_3d_backward(*arguments: Any) -> Any:
    return average_pool_backward(*arguments, rank=3)


def along_changed_axes(x: Value, text: str) -> Value:
    for axis, extents in enumerate(zip(x.shape, shape_of(x.graph.result), strict=True)):
        x = x if extents[0] == extents[1] else x.call(text, axis, extents[1])
    return x


@rule("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_pool(graph: Graph, x: Value, _: Any) -> Value:
    return along_changed_axes(x, ADAPTIVE_MEANS)


@rule("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward")
def adaptive_pool_backward(graph: Graph, grad: Value, _: Any) -> Value:
    return along_changed_axes(grad, SPREAD_ADAPTIVE_MEANS)
