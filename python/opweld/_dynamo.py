"""What torch.compile traces of an operator's call. It is imported only then."""

from typing import Any

import torch

from ._autograd import call_in_torch
from ._compile import restore_operator
from ._operator import OperatorBase


def call_by_name(text: str | None, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Stays one node of Dynamo's graph, and becomes `torch.ops.opweld.call` in the next."""
    return call_in_torch(restore_operator(text, name), args, kwargs)


def call_outside(op: OperatorBase, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return op(*args, **kwargs)


torch.compiler.allow_in_graph(call_by_name)
untraced = torch.compiler.disable(call_outside)


def trace_call(op: OperatorBase, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call with no PyTorch tensor gives none, so it cannot be in a graph."""
    if any(isinstance(value, torch.Tensor) for value in (*args, *kwargs.values())):
        return call_by_name(op._text, op.__name__, args, kwargs)
    return untraced(op, args, kwargs)
