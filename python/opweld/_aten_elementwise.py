"""Rules for ATen's elementwise operators, their gradients, and random numbers."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from ._torch_sizes import shape_of
from ._torch_values import RULES, Graph, Rule, Value, need, rule, wide

ONNX_FUNCTIONS = """Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 Log Log1p Mish Neg
    Reciprocal Relu Sigmoid Sin Sinh Sqrt Tan Tanh""".split()
TANH_SCALE, TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715  # Of GELU's approximation.

ATAN2 = """op angle<T: float>(y: T[A...], x: T[A...]) -> (z: T[A...]) {
    z[a...] = atan2(y[a...], x[a...])
}"""
ERFC = "op erfc_of<T: float>(x: T[A...]) -> (y: T[A...]) { y[a...] = erfc(x[a...]) }"
UNIFORM = """op fractions<T: float>(like: T, seed: u64, shape: sizes) -> (y: T[shape...]) {
    y = uniform([shape...], seed, dtype = T)
}"""
NORMAL = """op normals<T: float>(like: T, seed: u64, shape: sizes) -> (y: T[shape...]) {
    y = normal([shape...], seed, dtype = T)
}"""


def promoting(function: Callable[..., Value]) -> Rule:
    """Its tensors, and its first argument in any case, get the type of the result."""

    def lower(graph: Graph, first: Any, *rest: Any, **options: Any) -> Value:
        dtype = wide(graph.result.dtype)
        others = (other.to(dtype) if isinstance(other, Value) else other for other in rest)
        return function(graph.constant(first, dtype), *others, **options)

    return lower


def comparing(function: Callable[[Value, Value], Value]) -> Rule:
    def lower(graph: Graph, left: Value, right: Any) -> Value:
        is_size = hasattr(right, "free_symbols")
        common = torch.result_type(left.traced, 1 if is_size else getattr(right, "traced", right))
        common = torch.uint8 if common == torch.bool else common
        return function(*(graph.constant(x, wide(common)).rounded(common) for x in (left, right)))

    return lower


def node(op: str) -> Callable[..., Value]:
    return lambda x, *others: x.op(op, *others)


def whole(op: str) -> Callable[[Value], Value]:
    return lambda x: x.op(op) if x.dtype.is_floating_point else x


def scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


def truncate(x: Value) -> Value:
    return (x < 0).where(x.op("Ceil"), x.op("Floor")) if x.dtype.is_floating_point else x


def divide(x: Value, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode != "floor":
        return truncate(x / y) if rounding_mode else x / y
    if x.dtype.is_floating_point:
        exact = ((x - x.op("Mod", y)) / y).op("Round")
        return x.like(y).equals(0).where(x / y, exact)
    return (x - x.op("Mod", y)) / y


def power(x: Value, exponent: Any) -> Value:
    if exponent in (1, 2, 3):
        return x if exponent == 1 else power(x, exponent - 1) * x
    if exponent == 0.5:
        return x.op("Sqrt")
    if exponent in (-0.5, -1, -2):
        return 1 / power(x, -exponent)
    return x.op("Pow", exponent)


def clamp(x: Value, low: Any = None, high: Any = None) -> Value:
    if low is not None:
        x = x | low if x.dtype == torch.bool else x.op("Max", low)
    if high is not None:
        x = x & high if x.dtype == torch.bool else x.op("Min", high)
    return x


def elu(x: Value, alpha: float, scale: float, input_scale: float) -> Any:
    return scaled((x > 0).where(x, scaled(x, input_scale).op("Expm1") * alpha), scale)


def softplus(x: Value, beta: float, threshold: float) -> Any:
    z = scaled(x, beta)
    return (z > threshold).where(x, scaled(z.op("Softplus"), 1 / beta))


def gelu_backward(grad: Value, x: Value, approximate: str) -> Value:
    if approximate == "none":
        density = (x * x * -0.5).op("Exp") * (1 / math.sqrt(2 * math.pi))
        return grad * ((x * math.sqrt(0.5)).op("Erf") * 0.5 + 0.5 + x * density)
    square = x * x
    gate = (x * (square * (2 * TANH_SCALE * TANH_CUBIC) + 2 * TANH_SCALE)).op("Sigmoid")
    slope = square * (6 * TANH_SCALE * TANH_CUBIC) + 2 * TANH_SCALE
    return grad * gate * (x * slope * (1 - gate) + 1)


def silu_backward(grad: Value, x: Value) -> Value:
    gate = x.op("Sigmoid")
    return grad * gate * (x * (1 - gate) + 1)


PROMOTING: dict[str, Callable[..., Value]] = {
    **{op.lower(): node(op) for op in ONNX_FUNCTIONS},
    "sub": lambda x, y, alpha=1: x - scaled(y, alpha),
    "rsub": lambda x, y, alpha=1: y - scaled(x, alpha),
    "mul": operator.mul,
    "div": divide,
    "floor_divide": lambda x, y: divide(x, y, "floor"),
    "remainder": node("Mod"),
    "fmod": lambda x, y: x.op("Mod", y, fmod=1),
    "pow": power,
    "maximum": clamp,
    "minimum": lambda x, y: clamp(x, None, y),
    "clamp": clamp,
    "clamp_min": clamp,
    "clamp_max": lambda x, high: clamp(x, None, high),
    "floor": whole("Floor"),
    "ceil": whole("Ceil"),
    "round.default": whole("Round"),
    "trunc": truncate,
    "sign": lambda x: x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "rsqrt": lambda x: 1 / x.op("Sqrt"),
    "exp2": lambda x: x.like(2).op("Pow", x),
    "log2": lambda x: x.op("Log") / math.log(2),
    "log10": lambda x: x.op("Log") / math.log(10),
    "erfc": lambda x: x.call(ERFC),
    "atan2": lambda y, x: y.call(ATAN2, x),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
    # Activations, and their gradients.
    "gelu": lambda x, approximate: x.op("Gelu", approximate=approximate),
    "silu": node("Swish"),
    "hardtanh": clamp,
    "hardswish": node("HardSwish"),
    "hardsigmoid": lambda x: clamp(x + 3, 0, 6) / 6,
    "leaky_relu": lambda x, slope: (x > 0).where(x, x * slope),
    "elu": elu,
    "softplus": softplus,
    "gelu_backward": gelu_backward,
    "silu_backward": silu_backward,
    "threshold_backward": lambda grad, x, threshold: (x <= threshold).where(0, grad),
    "hardtanh_backward": lambda grad, x, low, high: ((x <= low) | (x >= high)).where(0, grad),
    "sigmoid_backward": lambda grad, y: grad * (y * (1 - y)),
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "native_dropout_backward": lambda grad, kept, scale: grad * (kept * scale),
}

COMPARING: dict[str, Callable[[Value, Value], Value]] = {
    "eq": Value.equals,
    "ne": lambda x, y: ~x.equals(y),
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}

add_elements = promoting(lambda x, y, alpha=1: x + scaled(y, alpha))
RULES.update({name: promoting(function) for name, function in PROMOTING.items()})
RULES.update({name: comparing(function) for name, function in COMPARING.items()})


@rule("isnan")
def is_nan(graph: Graph, x: Value) -> Value:
    return ~x.equals(x)


@rule("isinf")
def is_infinite(graph: Graph, x: Value) -> Value:
    return x.op("IsInf", dtype=torch.bool) if x.dtype.is_floating_point else ~x.equals(x)


@rule("where.self")
def where(graph: Graph, condition: Value, yes: Value, no: Value) -> Value:
    return condition.to(torch.bool).where(yes.to(wide(graph.result.dtype)), no)


@rule("masked_fill")
def masked_fill(graph: Graph, x: Value, mask: Value, fill: Any) -> Value:
    return mask.where(x.like(fill), x)


@rule("_to_copy", "prims.convert_element_type")
def convert(graph: Graph, x: Value, *_: Any, **options: Any) -> Value:
    return x.rounded(graph.result.dtype)


# ---- Random numbers ----


def draw(graph: Graph, text: str, like: Any) -> Value:
    dtype = torch.float64 if like.dtype == torch.float64 else torch.float32
    return graph.constant(0, dtype).call(text, graph.seed(), shape_of(like))


@rule("rand.default", "rand_like.default")
def rand(graph: Graph, *_: Any, **options: Any) -> Any:
    steps = 2 / torch.finfo(graph.result.dtype).eps  # So that rounding never gives 1.
    return (draw(graph, UNIFORM, graph.result) * steps).op("Floor") / steps


@rule("randn.default", "randn_like.default")
def randn(graph: Graph, *_: Any, **options: Any) -> Value:
    return draw(graph, NORMAL, graph.result)


@rule("bernoulli.p")
def bernoulli(graph: Graph, x: Value, chance: Any, generator: object) -> Any:
    need(generator is None, "it has a generator of its own")
    return draw(graph, UNIFORM, graph.result) < chance


@rule("native_dropout")
def dropout(graph: Graph, x: Value, rate: float, trains: bool | None) -> tuple[Value, Value]:
    if trains is False:
        return x, graph.full(x.shape, True, torch.bool)
    kept = draw(graph, UNIFORM, x.traced) >= rate
    return x * (kept.to(x.dtype) * (0 if rate == 1 else 1 / (1 - rate))), kept
