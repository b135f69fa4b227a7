"""Splits a graph of ATen operators into the largest parts that opweld takes, and puts a plan in
the place of each.

A view belongs to no part. Each part that reads it lowers it again, and where PyTorch needs it,
PyTorch makes it from its base. So what should share memory does.
"""

import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import torch
from torch.fx import Graph, GraphModule

from ._torch_lowering import Feed, Lowering, Node, is_size, layout_of, refusal, traced
from ._torch_plans import CompiledGraph, Plan
from ._torch_sizes import ARITHMETIC, Size, inverse, is_dense, is_plain, parts_of, shape_of, size_of

aten = torch.ops.aten
RESHAPES = aten.view.default, aten._unsafe_view.default
# Arguments and their axes: a convolution's weights, a norm's channels, and attention's heads.
FIXED_SIZES = {
    aten.convolution.default: [(1, slice(None))],
    aten.native_group_norm.default: [(0, slice(1, 2))],
    aten._scaled_dot_product_flash_attention_for_cpu.default: [(i, slice(1, 4, 2)) for i in (0, 1)],
}


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target in RESHAPES or getattr(node.target, "is_view", False)


def has_tensors(node: Node) -> bool:
    values = traced(node) if isinstance(traced(node), Sequence) else [traced(node)]
    calls_graphs = isinstance(node.target, torch._ops.HigherOrderOperator)
    return calls_graphs or any(isinstance(value, torch.Tensor) for value in values)


def fix_sizes(graph: Graph) -> None:
    """Have Dynamo guard those that are a layer's own, and that its schedule rests on."""
    for node in graph.nodes:
        for argument, axes in FIXED_SIZES.get(node.target, ()):
            for extent in traced(node.args[argument]).shape[axes]:
                if is_plain(size_of(extent)):
                    int(extent)


class Support:
    """Which nodes opweld takes, and why it leaves the others."""

    def __init__(self, graph: Graph) -> None:
        self.taken: set[Node] = set()
        self.reasons: dict[Node, str] = {}
        fix_sizes(graph)
        for node in graph.nodes:
            if node.op != "call_function" or not has_tensors(node):
                continue
            if node.target is operator.getitem:
                self.taken |= {node} if node.args[0] in self.taken else set()
            elif reason := refusal(node):
                self.reasons[node] = reason
            else:
                self.taken.add(node)
        for node in reversed(graph.nodes):
            is_computed = node in self.taken and not is_view(node)
            if is_computed and has_gaps(node) and self.is_seen(node):
                self.taken.remove(node)
                self.reasons[node] = "its result has gaps in memory"

    def is_seen(self, node: Node) -> bool:
        """Whether PyTorch gets the tensor or a view of it, which must then lie as it was traced."""
        users = (user for user in node.users if not is_size(user))
        return any(user not in self.taken or is_view(user) and self.is_seen(user) for user in users)


def has_gaps(node: Node) -> bool:
    is_single = node.target is not operator.getitem and isinstance(traced(node), torch.Tensor)
    return is_single and not is_dense(traced(node))


def find_levels(graph: Graph, taken: set[Node]) -> dict[Node, int]:
    """Levels take turns: PyTorch runs the even ones, and each odd one is a part."""
    levels: dict[Node, int] = {}
    last_effect = 0
    for node in graph.nodes:
        level = max((levels[read] for read in node.all_input_nodes), default=0)
        if is_size(node):
            level = 0
        elif node not in taken:
            level += level % 2
            if node.op == "call_function" and node.is_impure():
                level = last_effect = max(level, last_effect)
        elif not is_view(node):
            level |= 1
        levels[node] = level
    return levels


class Rewriter:
    """Writes the graph that runs. Sizes and views are made when something needs them."""

    def __init__(self, module: GraphModule, report: CompiledGraph) -> None:
        self.module, self.report, self.graph = module, report, Graph()
        self.support = Support(module.graph)
        self.levels = find_levels(module.graph, self.support.taken)
        self.positions = {node: position for position, node in enumerate(module.graph.nodes)}
        self.copies: dict[Node, Node] = {}
        self.sizes: dict[Size, Node] = {}

    def rewrite(self) -> GraphModule:
        by_level = defaultdict(list)
        *nodes, output = self.module.graph.nodes
        for node in nodes:
            if node.op == "placeholder":
                self.copies[node] = self.graph.node_copy(node)
            elif not is_size(node) and not self.is_lowered_view(node):
                by_level[self.levels[node]].append(node)
        for level, members in sorted(by_level.items()):
            (self.add_part if level % 2 else self.add_others)(members)
        self.graph.node_copy(output, self.value)
        return GraphModule(self.module, self.graph)

    def is_lowered_view(self, node: Node) -> bool:
        return node in self.support.taken and is_view(node)

    def call(self, function: Any, *arguments: Any) -> Node:
        return self.graph.call_function(function, arguments)

    def size(self, size: Size) -> Any:
        size = size_of(size)
        if isinstance(size, int):
            return size
        if size not in self.sizes:
            self.sizes[size] = self.find_size(size)
        return self.sizes[size]

    def find_size(self, size: Size) -> Node:
        for node in self.module.graph.find_nodes(op="placeholder"):
            if is_size(node) and size_of(traced(node)) == size:
                return self.copies[node]
            if isinstance(traced(node), torch.Tensor):
                for function, sizes in (
                    (torch.Tensor.size, shape_of(traced(node))),
                    (torch.Tensor.stride, tuple(map(size_of, traced(node).stride()))),
                ):
                    if size in sizes:
                        return self.call(function, self.copies[node], sizes.index(size))
        operation, operands = parts_of(size)
        function = ARITHMETIC[operation][0]
        return reduce(lambda *pair: self.call(function, *pair), map(self.size, operands))

    def value(self, node: Node) -> Any:
        if node not in self.copies:
            if is_size(node):
                return self.size(traced(node))
            copy = self.copies[node] = self.graph.node_copy(node, self.value)
            if node.target in RESHAPES:  # A saved tensor may lie otherwise than it was traced.
                copy.target = torch.reshape
        return self.copies[node]

    def add_others(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.value(node)
            if node in self.support.reasons:
                self.report.note_left(node, self.support.reasons[node])

    def with_views(self, members: Sequence[Node]) -> list[Node]:
        """A part's nodes, and the views that they read."""
        found, waiting = set(members), list(members)
        while waiting:
            for node in waiting.pop().all_input_nodes:
                if node not in found and self.is_lowered_view(node):
                    found.add(node)
                    waiting.append(node)
        return sorted(found, key=self.positions.__getitem__)

    def leaves(self, node: Node, members: set[Node]) -> bool:
        users = (user for user in node.users if not is_size(user) and user not in members)
        return any(not self.is_lowered_view(user) or self.leaves(user, members) for user in users)

    def add_part(self, members: Sequence[Node]) -> None:
        nodes, own, lowering = self.with_views(members), set(members), Lowering()
        inner = set(nodes)
        read = {each: None for node in nodes for each in node.all_input_nodes if each not in inner}
        for node in read:
            if not is_size(node):
                lowering.feed(node)
        for node in nodes:
            lowering.add(node)
        results = [node for node in members if self.leaves(node, own)]
        if not results:
            return
        plan = Plan(lowering.graph, [lowering.output(node) for node in results])
        self.report.plans.append(plan)
        outputs = self.call(plan.run, *map(self.feed, lowering.feeds))
        for position, node in enumerate(results):
            result, order = self.call(operator.getitem, outputs, position), layout_of(node)
            is_in_order = list(order) == sorted(order)
            self.copies[node] = (
                result if is_in_order else self.call(reorder, result, inverse(order))
            )

    def feed(self, feed: Feed) -> Any:
        if feed.size is not None:
            size = self.size(feed.size)
            return self.call(torch.empty, 0, size) if feed.size.is_nonnegative else size
        if feed.node is None:
            return self.call(draw_seed)
        value = self.value(feed.node)
        if list(feed.order) != sorted(feed.order):
            value = self.call(torch.permute, value, feed.order)
        if feed.shape is not None:
            value = self.call(torch.reshape, value, [self.size(size) for size in feed.shape])
        return value


def reorder(result: Any, order: Sequence[int]) -> Any:
    """Autograd must not take it for a view, which nothing could change in place."""
    return result.permute(order).detach()


def draw_seed() -> Any:
    return torch.empty((), dtype=torch.int64, device="cpu").random_()
