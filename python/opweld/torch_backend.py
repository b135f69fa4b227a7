"""The back end of `torch.compile(module, backend="opweld")`. Importing this imports PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils.checkpoint import CheckpointPolicy

from ._aten_decompositions import decompositions
from ._errors import ArgumentError, UnsupportedError
from ._torch_lowering import LAYOUT, traced
from ._torch_parts import Rewriter, Support, is_view
from ._torch_plans import CompiledGraph, Left, Plan

__all__ = ["CompiledGraph", "Left", "Plan", "compile_graph", "graphs", "left_to_pytorch"]

OPTIONS = {"strict": False}
CONVOLUTIONS = torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default

_graphs: WeakValueDictionary[int, CompiledGraph] = WeakValueDictionary()
_numbers = count()


def graphs() -> list[CompiledGraph]:
    """Return the graphs that have been compiled and are still in use, the oldest first."""
    return list(_graphs.values())


def left_to_pytorch() -> list[Left]:
    """Return the operators of those graphs that PyTorch runs, each with the reason."""
    return [left for graph in graphs() for left in graph.left]


def compile_graph(
    module: Any,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Compile a graph of Dynamo's. Every `mode` gives the same."""
    if unknown := set(options or {}) - set(OPTIONS):
        raise ArgumentError(f"unknown option {unknown.pop()!r}; opweld has: {', '.join(OPTIONS)}")
    compiler = partial(_compile_aten, OPTIONS | dict(options or {}))
    return aot_autograd(
        inference_compiler=partial(compiler, "inference"),
        fw_compiler=partial(compiler, "forward"),
        bw_compiler=partial(compiler, "backward"),
        partition_fn=_split_passes,
        decompositions=decompositions(),
    )(module, examples)


def _compile_aten(
    options: Mapping[str, Any], kind: str, module: Any, examples: object
) -> Callable[..., Any]:
    report = CompiledGraph(kind)
    with unset_fake_temporarily():
        forward = Rewriter(module, report).rewrite().forward
    if options["strict"] and report.left:
        listed = "; ".join(f"{left.operator}, as {left.reason}" for left in report.left)
        raise UnsupportedError(f"opweld would leave to PyTorch: {listed}")

    def run(arguments: list[Any]) -> Any:
        results = forward(*arguments)
        arguments.clear()
        return results

    vars(run).update(_boxed_call=True, report=report)
    _graphs[next(_numbers)] = report
    return run


def _split_passes(joint: Any, inputs: Any, **settings: Any) -> Any:
    """Into the forward and the backward graph. What is saved is no view, and an image that only
    plans see keeps its channels innermost, as convolutions have them."""
    support = Support(joint.graph)
    images: set[Any] = set()
    for node in joint.graph.nodes:
        if node not in support.taken:
            continue
        if is_view(node) and "recompute" not in node.meta:
            node.meta.update(recompute=CheckpointPolicy.PREFER_RECOMPUTE, ac_graph_id=0)
        rank = getattr(traced(node), "ndim", None)
        if node.target in CONVOLUTIONS or not images.isdisjoint(node.all_input_nodes):
            if rank is not None and rank < 4:
                continue
            images.add(node)
            if rank and not is_view(node) and not support.is_seen(node):
                node.meta[LAYOUT] = (0, *range(2, rank), 1)
    return min_cut_rematerialization_partition(joint, inputs, **settings)
