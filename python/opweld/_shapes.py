"""Empty results of a call, for tensors that have only shapes, and for a layout of PyTorch's."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _core
from ._allocator import torch_type
from ._binding import Call, signature_of
from ._foreign import type_name

# As in SizingStep.
OPERATIONS: list[Callable[[Any, Any], Any]] = [
    lambda left, right: left // right if right != 0 else 0,
    lambda left, right: left % right if right != 0 else 0,
    torch.sym_min,
    torch.sym_max,
    operator.add,
    operator.mul,
]


def _hint(size: Any) -> Any:
    """Return a symbolic size's value in the call being traced, with no guard on it."""
    if isinstance(size, list):
        return [_hint(item) for item in size]
    if not isinstance(size, torch.SymInt):
        return size
    return int(size) if size.node.hint is None else size.node.hint


def result_types(call: Call, tensors: Sequence[torch.Tensor]) -> list[tuple[str, list[Any]]]:
    """Return each result's type and shape.

    The library plans the signature at the hints. Its plan is a program over registers, of which the
    first are the call's sizes. Running that on symbolic ones gives formulas, and PyTorch turns the
    comparisons into guards.
    """
    arguments = call.arguments(tensors)
    names = call.tensor_names()
    described = [
        (name, type_name(tensor.dtype), tuple(map(_hint, tensor.shape)))
        for name, tensor in zip(names, tensors, strict=True)
    ]
    others = {name: _hint(value) for name, value in arguments.items() if name not in names}
    values, first_symbols, steps, results = _core.sizing(call.op, described, **others)
    known: dict[int, Any] = {}
    for parameter, first in zip(signature_of(call.op).parameters, first_symbols, strict=True):
        given = arguments.get(parameter)
        if first >= 0 and given is not None:
            sizes = given.shape if parameter in names else given
            known.update(enumerate(sizes if isinstance(sizes, Sequence) else [sizes], first))
    formulas = {target: formula for target, *formula in steps}

    def value_of(register: int) -> Any:
        if register not in known and register in formulas:
            operation, left, right = formulas[register]
            known[register] = OPERATIONS[operation](value_of(left), value_of(right))
        return known.get(register, values[register])

    for target, _, left, right in steps:
        if target < 0:
            torch._check(value_of(left) == value_of(right))
    return [(name, [value_of(extent) for extent in shape]) for name, shape in results]


def channels_last(tensors: Sequence[torch.Tensor]) -> tuple[int, torch.memory_format] | None:
    """Return the rank and the format of the first image that has its channels innermost."""
    for tensor in tensors:
        if tensor.ndim in (4, 5) and tensor.stride(1) == 1 and not tensor.is_contiguous():
            layout = torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d
            if tensor.is_contiguous(memory_format=layout):
                return tensor.ndim, layout
    return None


def empty_results(call: Call, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Those of the rank of a channels-last argument have its layout."""
    rank, layout = channels_last(tensors) or (None, None)
    device = next((t.device for t in tensors if t.device.type != "cpu"), torch.device("cpu"))
    return [
        torch.empty(
            shape,
            dtype=torch_type(name),
            device=device,
            memory_format=layout if len(shape) == rank else None,
        )
        for name, shape in result_types(call, tensors)
    ]
