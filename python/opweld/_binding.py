"""A call of an operator as PyTorch wants it: tensors in a list, and all else beside them."""

import json
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from . import _core
from ._compile import restore_operator
from ._errors import ArgumentError
from ._foreign import type_name
from ._operator import OperatorBase
from ._torch import refuse_traced

# In a call's template these stand for the next of its tensors, and of its sizes.
TENSOR, SIZE = "<tensor>", "<size>"


class Kind(IntEnum):
    """As ow_parameter_kind."""

    TENSOR = 0
    MUTABLE = 1
    SCALAR = 2
    SIZE = 3
    SIZES = 4
    INT = 5
    RESULT = 6


class Operand(NamedTuple):
    name: str
    kind: int
    has_default: bool
    may_be_float: bool


class Signature(NamedTuple):
    parameters: dict[str, Operand]
    results: list[Operand]
    mutables: list[Operand]


def signature_of(op: OperatorBase) -> Signature:
    if "signature" not in op._derived:
        operands = [Operand(*fields) for fields in _core.operands(op)]
        op._derived["signature"] = Signature(
            {each.name: each for each in operands if each.kind != Kind.RESULT},
            [each for each in operands if each.kind == Kind.RESULT],
            [each for each in operands if each.kind == Kind.MUTABLE],
        )
    signature: Signature = op._derived["signature"]
    return signature


def by_name(op: OperatorBase, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Name each argument. A gradient's seeds pass over defaults, as in skipped_parameters()."""
    parameters, results, _ = signature_of(op)
    places = list(parameters.values())
    if len(args) < len(places) and op.__name__.startswith("grad("):
        spare = len(args) - sum(not p.has_default and p.name not in kwargs for p in places)
        taken = [p for p in places if p.has_default and p.name not in kwargs][: max(spare, 0)]
        places = [p for p in places if not p.has_default or p in taken]
    if len(args) > len(places):
        raise ArgumentError(f"{op.__name__}: too many arguments; it takes {len(places)}")
    named = {place.name: value for place, value in zip(places, args, strict=False)}
    for name, value in kwargs.items():
        if name == "out" and len(results) == 1 and name not in parameters:
            name = results[0].name
        if name in named:
            raise ArgumentError(f"{op.__name__}: {name} is given twice")
        if value is not None or name in parameters:
            named[name] = value
    return named


class Call(NamedTuple):
    """All of a call but its tensors."""

    op: OperatorBase
    template: dict[str, Any]  # by name: TENSOR, SIZE, a number, a type's name, or a list of such
    sizes: list[int | torch.SymInt]

    def tensor_names(self) -> list[str]:
        return [name for name, value in self.template.items() if value == TENSOR]

    def arguments(self, tensors: Sequence[Any]) -> dict[str, Any]:
        """Return the arguments by name, with `tensors` in their places."""
        sources = {TENSOR: iter(tensors), SIZE: iter(self.sizes)}
        return {name: _filled(value, sources) for name, value in self.template.items()}

    def encode(self) -> tuple[str, str, str, list[int | torch.SymInt]]:
        """Return what follows the tensors in a call of `torch.ops.opweld.call`."""
        return self.op._text or "", self.op.__name__, json.dumps(self.template), self.sizes

    @staticmethod
    def decode(text: str, name: str, template: str, sizes: list[Any]) -> "Call":
        return Call(restore_operator(text or None, name), _parse(template), sizes)


_parse = lru_cache(1024)(json.loads)


def _filled(value: Any, sources: dict[str, Iterator[Any]]) -> Any:
    if isinstance(value, list):
        return [_filled(item, sources) for item in value]
    return next(sources[value]) if isinstance(value, str) and value in sources else value


def split_call(op: OperatorBase, named: dict[str, Any]) -> tuple[Call, list[torch.Tensor]]:
    """Take the tensors out of the arguments, among which are no results."""
    parameters = signature_of(op).parameters
    call, tensors = Call(op, {}, []), []
    for name, value in named.items():
        if name not in parameters:
            call.template[name] = type_name(value) or value
        elif isinstance(value, int | float | list | tuple | torch.SymInt | torch.SymFloat) and not (
            isinstance(value, np.generic)
        ):
            call.template[name] = _numbers(call, name, value)
        elif parameters[name].kind >= Kind.SIZE and hasattr(value, "tolist"):
            call.template[name] = _numbers(call, name, value.tolist())
        else:
            call.template[name] = TENSOR
            tensors.append(_as_tensor(name, value))
    return call, tensors


def _numbers(call: Call, name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_numbers(call, name, item) for item in value]
    if isinstance(value, torch.SymInt):
        call.sizes.append(value)
        return SIZE
    if isinstance(value, torch.Tensor):
        raise ArgumentError(f"{name} is a list with tensors in it; join them with torch.stack()")
    if isinstance(value, torch.SymFloat):
        return float(value)
    return value.item() if isinstance(value, np.generic) else value


def _as_tensor(name: str, value: Any) -> torch.Tensor:
    """Return a tensor with the value's memory, or a copy of what is read-only."""
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, torch.fx.Proxy):
        refuse_traced(name)
    try:
        if isinstance(value, np.ndarray | np.generic):
            is_viewable = value.flags.writeable and min(value.strides, default=0) >= 0
            return torch.from_numpy(value if is_viewable else np.array(value))
        return torch.from_dlpack(value)
    except Exception as error:
        raise ArgumentError(f"{name} cannot be made a PyTorch tensor: {error}") from error
