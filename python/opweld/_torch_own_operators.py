"""The rule for a user's .ow operator in a traced graph, which becomes a node of the same plan."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ._binding import Call, Kind, signature_of
from ._torch_values import ELEMENT_TYPES, Graph, Value, need, rule

SHORT_NAMES = {"bf": "bfloat", "f": "float", "i": "int", "u": "uint"}


def element_type(name: str) -> int:
    """ONNX's number for a type such as `f32`."""
    kind = name.rstrip("0123456789")
    return ELEMENT_TYPES[getattr(torch, SHORT_NAMES.get(kind, kind) + name[len(kind) :])]


@rule("opweld.call")
def call(graph: Graph, tensors: Sequence[Value], *encoded: Any) -> list[Value]:
    """A number is an attribute where ONNX has one that holds it, as it then chooses no type."""
    made = Call.decode(*encoded)
    parameters, arguments = signature_of(made.op).parameters, made.arguments(tensors)
    dtypes = [result.dtype for result in graph.result]
    has_doubles = torch.float64 in (*dtypes, *(tensor.dtype for tensor in tensors))
    attributes: dict[str, Any] = {
        name: element_type(value) for name, value in arguments.items() if name not in parameters
    }
    inputs: list[Value | None] = []
    for name, parameter in parameters.items():
        value = arguments.get(name)
        if value is None or isinstance(value, Value):
            inputs.append(value and value.to(value.traced.dtype))
        elif isinstance(value, list):
            need(parameter.kind == Kind.SIZES, f"its argument {name} is a list")
            inputs.append(graph.sizes(tree_leaves(value)))
        elif isinstance(value, float):
            if has_doubles or abs(value) > torch.finfo(torch.float32).max:
                inputs.append(graph.constant(value, torch.float64))
            else:
                attributes[name] = value
        elif not isinstance(value, int):
            inputs.append(graph.constant(value, torch.int64))
        elif value >= 2**63:
            inputs.append(graph.constant(value, torch.uint64))
        else:
            attributes[name] = value
    return graph.apply(made.op, inputs, dtypes, **attributes)
