"""A traced call of a .ow operator as an ONNX node, for the back end or for an exported file."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ._binding import TENSOR, Call, Kind, signature_of
from ._torch_values import ELEMENT_TYPES, Graph, Value, need, rule

SHORT_NAMES = {"bf": "bfloat", "f": "float", "i": "int", "u": "uint"}


def element_type(name: str) -> int:
    """ONNX's number for a type such as `f32`."""
    kind = name.rstrip("0123456789")
    return ELEMENT_TYPES[getattr(torch, SHORT_NAMES.get(kind, kind) + name[len(kind) :])]


def as_node(
    call: Call, tensors: Sequence[Any], dtypes: Sequence[Any], constant: Callable[[Any, Any], Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Return the inputs and attributes of a call's node, whose outputs have those types.

    A number is an attribute where ONNX has one that holds it, as it then chooses no type.
    `constant` makes an input of a number or a list of sizes, and a type.
    """
    parameters, arguments = signature_of(call.op).parameters, call.arguments(tensors)
    has_doubles = torch.float64 in (*dtypes, *(tensor.dtype for tensor in tensors))
    attributes: dict[str, Any] = {
        name: element_type(value) for name, value in arguments.items() if name not in parameters
    }
    inputs = []
    for name, parameter in parameters.items():
        value = arguments.get(name)
        if value is None or call.template[name] == TENSOR:
            inputs.append(value)
        elif isinstance(value, list):
            need(parameter.kind == Kind.SIZES, f"its argument {name} is a list")
            inputs.append(constant(tree_leaves(value), torch.int64))
        elif isinstance(value, float):
            if has_doubles or abs(value) > torch.finfo(torch.float32).max:
                inputs.append(constant(value, torch.float64))
            else:
                attributes[name] = value
        elif not isinstance(value, int):
            inputs.append(constant(value, torch.int64))
        elif value >= 2**63:
            inputs.append(constant(value, torch.uint64))
        else:
            attributes[name] = value
    return inputs, attributes


@rule("opweld.call")
def call(graph: Graph, tensors: Sequence[Value], *encoded: Any) -> list[Value]:
    def constant(value: Any, dtype: Any) -> Value:
        return graph.sizes(value) if isinstance(value, list) else graph.constant(value, dtype)

    made, dtypes = Call.decode(*encoded), [result.dtype for result in graph.result]
    rounded = [tensor.to(tensor.traced.dtype) for tensor in tensors]
    inputs, attributes = as_node(made, rounded, dtypes, constant)
    return graph.apply(made.op, inputs, dtypes, **attributes)


def export_call(call: Call, tensors: Sequence[Any], outputs: Sequence[Any]) -> list[torch.Tensor]:
    """What torch.onnx.export traces in the place of a call with outputs like those."""

    def constant(value: Any, dtype: Any) -> torch.Tensor:
        if not isinstance(value, list):
            return torch.scalar_tensor(value, dtype=dtype)
        return torch.tensor(value, dtype=dtype)

    dtypes, shapes = [each.dtype for each in outputs], [each.shape for each in outputs]
    inputs, attributes = as_node(call, tensors, dtypes, constant)
    name = f"opweld::{call.op.__name__}"
    return list(
        torch.onnx.ops.symbolic_multi_out(
            name, inputs, attributes, dtypes=dtypes, shapes=shapes, version=1
        )
    )
