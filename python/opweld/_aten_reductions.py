"""Rules for ATen's reductions, softmaxes, norms and losses, and their gradients."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ._aten_movement import GATHER_ALONG, axis_of
from ._torch_sizes import Size, shape_of
from ._torch_values import ELEMENT_TYPES, RULES, Graph, Rule, Value, need, rule, wide

Axes = Sequence[int]
NO_REDUCTION, MEAN = 0, 1  # Of a loss.


def axes_of(x: Value, axes: Axes | int | None) -> list[int]:
    """None at all stands for all."""
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return sorted(axis % x.rank for axis in listed) if x.rank else []


def count_of(x: Value, axes: Axes) -> Size:
    return math.prod(x.shape[axis] for axis in axes)


# ---- Reductions ----


def reducing(op: str) -> Rule:
    def lower(graph: Graph, x: Value, axes: Any = None, keep: bool = False, **_: Any) -> Value:
        return x.to(wide(graph.result.dtype)).reduce(op, axes_of(x, axes), keep)

    return lower


def testing(op: str) -> Rule:
    def lower(graph: Graph, x: Value, axes: Any = None, keep: bool = False) -> Value:
        return x.to(torch.bool).reduce(op, [] if axes == [] else axes_of(x, axes), keep)

    return lower


def locating(op: str) -> Rule:
    def lower(graph: Graph, x: Value, axis: int | None, keep: bool) -> Value:
        x = x.reshape([-1]) if axis is None or not x.rank else x
        x = x.to(torch.uint8) if x.dtype == torch.bool else x
        return x.op(op, dtype=torch.int64, axis=axis or 0, keepdims=0).reshape(
            shape_of(graph.result[1] if isinstance(graph.result, Sequence) else graph.result)
        )

    return lower


def extreme(name: str) -> Rule:
    return lambda graph, x, axis, keep: (
        x.reduce(f"Reduce{name}", axes_of(x, axis), keep),
        locating(f"Arg{name}")(graph, x, axis, keep),
    )


RULES.update(
    {
        "sum": reducing("ReduceSum"),
        "mean": reducing("ReduceMean"),
        "prod": reducing("ReduceProd"),
        "logsumexp": reducing("ReduceLogSumExp"),
        "amax": reducing("ReduceMax"),
        "amin": reducing("ReduceMin"),
        "max.default": reducing("ReduceMax"),
        "min.default": reducing("ReduceMin"),
        "any": testing("ReduceMax"),
        "all": testing("ReduceMin"),
        "argmax": locating("ArgMax"),
        "argmin": locating("ArgMin"),
        "max.dim": extreme("Max"),
        "min.dim": extreme("Min"),
    }
)


def moments(x: Value, axes: Axes) -> tuple[Value, Value, Value]:
    """The mean, the differences from it, and the variance."""
    mean = x.mean(axes)
    centred = x - mean
    return mean, centred, (centred * centred).mean(axes)


@rule("var_mean.correction")
def variance_and_mean(
    graph: Graph, x: Value, axes: Axes | None, correction: Any, keepdim: bool
) -> tuple[Value, Value]:
    axes = axes_of(x, axes)
    centred = x - x.mean(axes)
    freedom = (x.like(count_of(x, axes)) - (1 if correction is None else correction)).op("Max", 0)
    return (centred * centred).sum(axes, keepdim) / freedom, x.mean(axes, keepdim)


@rule("var.correction")
def variance(graph: Graph, *arguments: Any, **options: Any) -> Any:
    return variance_and_mean(graph, *arguments, **options)[0]


@rule("linalg_vector_norm")
def vector_norm(graph: Graph, x: Value, order: float, axes: Axes, keep: bool, **_: Any) -> Value:
    axes, x = axes_of(x, axes), x.to(wide(graph.result.dtype))
    if order in (1, 2):
        return x.reduce(f"ReduceL{int(order)}", axes, keep)
    if math.isinf(order):
        return x.op("Abs").reduce("ReduceMax" if order > 0 else "ReduceMin", axes, keep)
    if order == 0:
        return (~x.equals(0)).to(x.dtype).sum(axes, keep)
    return x.op("Abs").op("Pow", order).sum(axes, keep).op("Pow", 1 / order)


def scanning(op: str) -> Rule:
    return lambda graph, x, axis, dtype: x.to(wide(graph.result.dtype)).op(
        op, graph.constant(axis_of(x, axis), torch.int64)
    )


RULES.update(cumsum=scanning("CumSum"), cumprod=scanning("CumProd"))


@rule("topk")
def top_k(graph: Graph, x: Value, k: Size, axis: int, largest: bool, _: bool) -> list[Value]:
    need(x.dtype != torch.bool, "it sorts bool")
    inputs, dtypes = [x, graph.sizes([k])], [x.dtype, torch.int64]
    return graph.apply("TopK", inputs, dtypes, axis=axis_of(x, axis), largest=largest)


@rule("sort.default", "sort.stable")
def sort(graph: Graph, x: Value, dim: int, descending: bool, stable: bool = True) -> Any:
    return top_k(graph, x, x.shape[axis_of(x, dim)], dim, descending, True)


# ---- Softmaxes and losses ----


@rule("_softmax")
def softmax(graph: Graph, x: Value, axis: int, half_to_float: bool) -> Value:
    return x.op("Softmax", axis=axis_of(x, axis))


@rule("_log_softmax")
def log_softmax(graph: Graph, x: Value, axis: int, half_to_float: bool) -> Value:
    return x.op("LogSoftmax", axis=axis_of(x, axis))


def exponentials(x: Value, axis: int) -> tuple[Value, Value, Value]:
    """A softmax's shift, numerators and denominator. A row that is all -inf comes to zeros."""
    top = x.reduce("ReduceMax", [axis]).op("Max", torch.finfo(x.dtype).min)
    weights = (x - top).op("Exp")
    return top, weights, weights.sum([axis]).op("Max", 1)


@rule("_safe_softmax")
def safe_softmax(graph: Graph, x: Value, axis: int, dtype: Any) -> Value:
    _, weights, total = exponentials(x.to(wide(graph.result.dtype)), axis_of(x, axis))
    return weights * (1 / total)


@rule("_softmax_backward_data")
def softmax_backward(graph: Graph, grad: Value, y: Value, axis: int, _: Any) -> Value:
    return y * (grad - (grad * y).sum(axes_of(y, axis)))


@rule("_log_softmax_backward_data")
def log_softmax_backward(graph: Graph, grad: Value, y: Value, axis: int, _: Any) -> Value:
    return grad - y.op("Exp") * grad.sum(axes_of(y, axis))


def classes_of(
    x: Value, target: Value, weights: Value | None, ignored: Size
) -> tuple[int, Value, Value, Value]:
    """The axis of the classes. Then each sample's class, whether it counts, and its weight."""
    axis = min(1, x.rank - 1)
    target = (target if x.rank > 1 else target.reshape([])).to(torch.int64).unsqueeze(axis)
    counts = ~target.equals(ignored)
    target = counts.where(target, 0)
    weight = counts.where(weights.op("Gather", target), 0) if weights else counts.to(x.dtype)
    return axis, target, counts, weight


@rule("nll_loss_forward", "nll_loss2d_forward")
def nll_loss(
    graph: Graph, x: Value, target: Value, weights: Value | None, reduction: int, ignored: Size
) -> tuple[Value, Value]:
    axis, target, counts, weight = classes_of(x, target, weights, ignored)
    losses = counts.where(-x.call(GATHER_ALONG, target, axis) * weight, 0)
    if reduction == NO_REDUCTION and x.rank > 1:
        return losses.op("Squeeze", [axis]), x.like(0)
    loss, total = (value.sum(range(x.rank), keep=False) for value in (losses, weight))
    return loss / total if reduction == MEAN else loss, total


@rule("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    graph: Graph,
    grad: Value,
    x: Value,
    target: Value,
    weights: Value | None,
    reduction: int,
    ignored: Size,
    total: Value,
) -> Value:
    axis, target, counts, weight = classes_of(x, target, weights, ignored)
    grad = grad.unsqueeze(axis) if grad.rank and x.rank > 1 else grad
    share = counts.where(-(grad / total if reduction == MEAN else grad) * weight, 0)
    classes = graph.positions(x.shape[axis], x.rank - 1 - axis)
    return classes.to(torch.int32).equals(target.to(torch.int32)).where(share, 0)


# ---- Norms ----


def inverse_deviation(variance: Value, epsilon: Any) -> Value:
    return 1 / (variance + variance.like(epsilon)).op("Sqrt")


def affine(x: Value, gain: Value | None, bias: Value | None) -> Value:
    x = x * gain if gain else x
    return x + bias if bias else x


def through_moments(grad: Value, normal: Value, scale: Value, axes: Axes) -> Value:
    """The gradient of x from that of `normal`, which is (x - mean) * scale."""
    return (grad - grad.mean(axes) - normal * (grad * normal).mean(axes)) * scale


@rule("native_layer_norm")
def layer_norm(
    graph: Graph, x: Value, row: Axes, gain: Value | None, bias: Value | None, epsilon: float
) -> Sequence[Value]:
    if x.dtype == torch.float32:  # ONNX's epsilon has that type.
        inputs = [x, gain or graph.full(row, 1, x.dtype), bias]
        settings = {"axis": -len(row), "epsilon": epsilon, "stash_type": ELEMENT_TYPES[x.dtype]}
        return graph.apply("LayerNormalization", inputs, [x.dtype] * 3, **settings)
    mean, centred, variance = moments(x, range(x.rank - len(row), x.rank))
    scale = inverse_deviation(variance, epsilon)
    return affine(centred * scale, gain, bias), mean, scale


@rule("native_layer_norm_backward")
def layer_norm_backward(
    graph: Graph, grad: Value, x: Value, row: Axes, mean: Value, scale: Value, gain: Value, *_: Any
) -> tuple[Value, Value, Value]:
    rows, normal = range(x.rank - len(row)), (x - mean) * scale
    d_x = through_moments(affine(grad, gain, None), normal, scale, range(len(rows), x.rank))
    return d_x, (grad * normal).sum(rows, keep=False), grad.sum(rows, keep=False)


def by_channel(x: Value, *vectors: Value | None) -> list[Any]:
    return [vector and vector.unsqueeze(*range(1, x.rank - 1)) for vector in vectors]


def beside_channels(x: Value) -> list[int]:
    return [0, *range(2, x.rank)]


@rule("_native_batch_norm_legit_no_training")
def frozen_batch_norm(graph: Graph, x: Value, *arguments: Any) -> Sequence[Value]:
    gain, bias, mean, variance, _, epsilon = arguments
    scale = affine(inverse_deviation(variance, epsilon), gain, None)
    mean, scale, bias = by_channel(x, mean, scale, bias)
    unused = (graph.full(shape_of(saved), 0, x.dtype) for saved in graph.result[1:3])
    return affine(x - mean, scale, bias), *unused


@rule("_native_batch_norm_legit_functional")
def batch_norm(graph: Graph, x: Value, *arguments: Any) -> Sequence[Any]:
    gain, bias, old_mean, old_variance, trains, momentum, epsilon = arguments
    if not trains:
        results = frozen_batch_norm(graph, x, *arguments[:4], momentum, epsilon)
        return *results, old_mean, old_variance
    axes = beside_channels(x)
    mean, centred, variance = moments(x, axes)
    mean, variance = mean.op("Squeeze", axes), variance.op("Squeeze", axes)
    scale = inverse_deviation(variance, epsilon)
    y = affine(centred, *by_channel(x, affine(scale, gain, None), bias))
    if old_mean is None:
        return y, mean, scale
    count, momentum = x.like(count_of(x, axes)), x.like(momentum)
    pairs = (old_mean, mean), (old_variance, variance * (count / (count - 1)))
    return y, mean, scale, *(old * (1 - momentum) + new * momentum for old, new in pairs)


@rule("_native_batch_norm_legit.no_stats")
def batch_norm_without_history(graph: Graph, x: Value, gain: Any, bias: Any, *rest: Any) -> Any:
    return batch_norm(graph, x, gain, bias, None, None, *rest)


@rule("native_batch_norm_backward")
def batch_norm_backward(graph: Graph, grad: Value, x: Value, *arguments: Any) -> Sequence[Value]:
    gain, old_mean, old_variance, mean, scale, trains, epsilon, _ = arguments
    if not trains:
        mean, scale = old_mean, inverse_deviation(old_variance, epsilon)
    axes = beside_channels(x)
    mean, factor = by_channel(x, mean, affine(scale, gain, None))
    d_gain, d_bias = (grad * (x - mean)).sum(axes, keep=False) * scale, grad.sum(axes, keep=False)
    if trains:
        count = count_of(x, axes)
        slope, offset = by_channel(x, d_gain * scale / count, d_bias / count)
        grad = grad - offset - (x - mean) * slope
    return grad * factor, d_gain, d_bias


def in_groups(x: Value, groups: int, *vectors: Value | None) -> list[Any]:
    """The image as [batch, groups, channels of a group, ...], and its channels' vectors to suit."""
    channels = [groups, x.shape[1] // groups]
    shapes = [x.shape[0], *channels, *x.shape[2:]], channels + [1] * (x.rank - 2)
    return [x.reshape(shapes[0]), *(vector and vector.reshape(shapes[1]) for vector in vectors)]


@rule("native_group_norm")
def group_norm(graph: Graph, x: Value, gain: Any, bias: Any, *rest: Any) -> Sequence[Value]:
    *_, groups, epsilon = rest
    grouped, gain, bias = in_groups(x, groups, gain, bias)
    axes = range(2, x.rank + 1)
    mean, centred, variance = moments(grouped, axes)
    scale = inverse_deviation(variance, epsilon)
    y = affine(centred * scale, gain, bias).reshape(x.shape)
    return y, mean.op("Squeeze", axes), scale.op("Squeeze", axes)


@rule("native_group_norm_backward")
def group_norm_backward(
    graph: Graph, grad: Value, x: Value, mean: Value, scale: Value, gain: Any, *rest: Any
) -> Sequence[Value]:
    groups, axes = rest[3], range(2, x.rank + 1)
    (grouped, gain), (d_y,) = in_groups(x, groups, gain), in_groups(grad, groups)
    scale = scale.unsqueeze(*axes)
    normal = (grouped - mean.unsqueeze(*axes)) * scale
    d_x = through_moments(affine(d_y, gain, None), normal, scale, axes).reshape(x.shape)
    sums = (term.sum([0, *axes[1:]]).reshape([x.shape[1]]) for term in (d_y * normal, d_y))
    return d_x, *sums
