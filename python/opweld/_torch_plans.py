"""What the back end makes of a graph: plans, and a list of what it has left to PyTorch."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from . import _core
from ._model import load
from ._torch_threads import on_torch_threads
from ._torch_values import Graph, Value


class Left(NamedTuple):
    """An operator that PyTorch runs. `source` is the file and line that called it, if known."""

    operator: str
    reason: str
    source: str | None


class Plan:
    """A part of a graph, as a model."""

    def __init__(self, graph: Graph, outputs: Sequence[Value]) -> None:
        graph.input(
            torch.float32, [0]
        )  # The results are tensors, as this is, whatever else is fed.
        self._last_feed = torch.empty(0)
        self.model = load(graph.model(outputs), operators=graph.operators)
        self._names = [(port.name.encode(), port.name) for port in self.model.inputs]

    def run(self, *feeds: Any) -> Any:
        plain = [x.detach() if getattr(x, "requires_grad", False) else x for x in feeds]
        plain.append(self._last_feed)
        packed = tuple([(*names, x) for names, x in zip(self._names, plain, strict=True)])
        wanted = packed + self.model._all_wanted
        return on_torch_threads(_core.run_model, self.model._handle, wanted, len(packed))


class CompiledGraph:
    """`kind` is "inference", "forward" or "backward"."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.plans: list[Plan] = []
        self.left: list[Left] = []

    def note_left(self, node: Any, reason: str) -> None:
        frames = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
        self.left.append(Left(str(node.target), reason, ":".join(frames[-1]) if frames else None))

    def __repr__(self) -> str:
        return f"<{self.kind} graph: {len(self.plans)} plans, {len(self.left)} left to PyTorch>"
