"""Lowers the nodes of an FX graph of ATen operators to one ONNX model, by their rules."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from . import (  # noqa: F401  Each adds its rules.
    _aten_elementwise,
    _aten_movement,
    _aten_products,
    _aten_reductions,
    _aten_windows,
    _torch_own_operators,
)
from ._torch_sizes import (
    Order,
    Size,
    factors_of,
    inverse,
    is_plain,
    memory_order,
    shape_of,
    size_of,
)
from ._torch_values import ELEMENT_TYPES, Graph, Unsupported, Value, need, rule_for, wide

Node = Any  # Of torch.fx.
LAYOUT = "opweld_layout"  # In a node's `meta`: an order that takes the place of the traced one.
MOST_EMBEDDED = 64  # Elements of a literal tensor.
SEED_STEP = 0x9E3779B97F4A7C15
SCALAR_TYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


class Feed(NamedTuple):
    """What a model is given: a node's value, a free size, or a seed if it has neither.

    A tensor is fed with its axes in that order, and then in that shape.
    """

    node: Node = None
    size: Size = None
    order: Order = ()
    shape: Sequence[Size] | None = None


def traced(node: Node) -> Any:
    return node.meta.get("val")


def layout_of(node: Node) -> Order:
    return node.meta.get(LAYOUT) or memory_order(traced(node))


def is_size(node: Node) -> bool:
    """Whether its value follows from the graph's free sizes."""
    return isinstance(traced(node), torch.SymInt) and is_plain(size_of(traced(node)))


def literal_of(node: Node) -> Any:
    """The elements of a small `torch.tensor(...)` in the traced code, or None."""
    if node.op != "get_attr" or any("lift_fresh" not in str(user.target) for user in node.users):
        return None
    tensor = operator.attrgetter(node.target)(node.graph.owning_module)
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        return tensor.tolist() if 0 < tensor.numel() <= MOST_EMBEDDED else None


def check_tensors(node: Node) -> None:
    for tensor in tree_leaves([traced(each) for each in (node, *node.all_input_nodes)]):
        if not isinstance(tensor, torch.Tensor):
            continue
        need(tensor.device.type == "cpu", f"it has a tensor on {tensor.device.type}")
        need(tensor.layout == torch.strided, f"it has a tensor with the layout {tensor.layout}")
        need(tensor.dtype in ELEMENT_TYPES, f"it has a tensor of {tensor.dtype}")
        need(all(map(is_plain, shape_of(tensor))), "it has a size that depends on data")


def arguments_of(node: Node) -> tuple[list[Any], dict[str, Any]]:
    """With every default, and by name only where they must be."""
    listed, named = list(node.args), {}
    for parameter in node.target._schema.arguments[len(listed) :]:
        value = node.kwargs.get(parameter.name, parameter.default_value)
        if parameter.kwarg_only:
            named[parameter.name] = value
        else:
            listed.append(value)
    return listed, named


class Lowering:
    """A node that has not been added is fed."""

    def __init__(self) -> None:
        self.graph = Graph(self._feed_size, self._next_seed)
        self.feeds: list[Feed] = []
        self._values: dict[Node, Any] = {}
        self._seed: Value | None = None
        self._draws = 0

    def feed(self, node: Node) -> None:
        example, graph = traced(node), self.graph
        graph.label = node.name
        if type(example) in SCALAR_TYPES:
            self.feeds.append(Feed(node))
            value = self._values[node] = graph.input(SCALAR_TYPES[type(example)], ())
            value.shape, value.traced = (), example
            return
        need(isinstance(example, torch.Tensor), "it has an argument that is not a tensor")
        if (literal := literal_of(node)) is not None:
            self._bind(node, graph.constant(literal, wide(example.dtype)))
            return
        # An extent such as batch * tokens is fed as both, so that the model knows how they relate.
        order, shape = layout_of(node), shape_of(example)
        stored = [shape[axis] for axis in order]
        factors = [factor for extent in stored for factor in factors_of(extent)]
        self.feeds.append(Feed(node, None, order, None if factors == stored else factors))
        value = graph.input(example.dtype, factors)
        value = value if factors == stored else value.reshape(stored)
        self._bind(node, value.permute(inverse(order)))

    def _feed_size(self, symbol: Size) -> Value:
        """As the extent of an empty tensor, if it cannot be negative."""
        self.feeds.append(Feed(size=symbol))
        if not symbol.is_nonnegative:
            return self.graph.input(torch.int64, ()).unsqueeze(0)
        return self.graph.input(torch.float32, (0, symbol)).op("Shape", dtype=torch.int64, start=1)

    def _next_seed(self) -> Value:
        if not self._seed:
            self.feeds.append(Feed())
            self._seed = self.graph.input(torch.int64, ())
        self._draws += 1
        return (self._seed + self._draws * SEED_STEP % 2**63).to(torch.uint64)

    def _typed(self, value: Any, example: Any) -> Any:
        if not isinstance(example, torch.Tensor):
            return example and [self._typed(*pair) for pair in zip(value, example, strict=True)]
        typed = Value(self.graph, value.to(wide(example.dtype)).name, wide(example.dtype))
        typed.shape, typed.traced = shape_of(example), example
        self.graph.note_shape(typed, typed.shape)
        return typed

    def _bind(self, node: Node, value: Any) -> None:
        self._values[node] = self._typed(value, traced(node))

    def _argument(self, node: Node) -> Any:
        if is_size(node):
            return size_of(traced(node))
        if node not in self._values:
            self.feed(node)
        return self._values[node]

    def add(self, node: Node) -> None:
        if node.target is operator.getitem:
            self._values[node] = self._values[node.args[0]][node.args[1]]
            return
        listed, named = map_arg(arguments_of(node), self._argument)
        graph, rule = self.graph, rule_for(node.target)
        assert rule
        graph.label, graph.result = node.name, traced(node)
        graph.read = {user.args[1] for user in node.users if user.target is operator.getitem}
        self._bind(node, rule(graph, *listed, **named))

    def output(self, node: Node) -> Value:
        """With its axes in their order in memory."""
        self.graph.label = node.name
        value: Value = self._values[node].to(traced(node).dtype).permute(layout_of(node))
        return value.op("Identity")


def refusal(node: Node) -> str | None:
    """Why the operator cannot be lowered, if so."""
    if not rule_for(node.target):
        return "it has no rule"
    try:
        check_tensors(node)
        Lowering().add(node)
    except Unsupported as reason:
        return str(reason)
    except (TypeError, ValueError, AttributeError):  # Such as a number that is not a constant.
        return "its rule does not take these arguments"
    return None
