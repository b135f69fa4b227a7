"""A model's sequences and optionals, which are lists and None here, and tensors in the library.

A sequence is a tensor of all its elements, and the port after that has a row of extents for each
of its tensors. An optional output is followed by a flag.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ._errors import ArgumentError, DTypeError
from ._narrow import NARROW_TYPES, numpy_type

Rows = list[tuple[Any, ...]]  # ports, as the library has them


class Container(NamedTuple):
    """The type of its elements, and the names of the ports that go with its own."""

    dtype: str | None
    is_optional: bool
    shapes: str | None
    has_element: str | None

    def companions(self) -> list[str]:
        return [name for name in (self.shapes, self.has_element) if name is not None]


def find_containers(rows: Rows, are_outputs: bool) -> dict[str, Container]:
    """Return those among the ports, by name."""
    containers = {}
    remaining = iter(rows)
    for name, dtype, _, _, is_sequence, is_optional in remaining:
        if is_sequence or is_optional:
            shapes = next(remaining)[0] if is_sequence else None
            has_element = next(remaining)[0] if is_optional and are_outputs else None
            containers[name] = Container(dtype, is_optional, shapes, has_element)
    return containers


def declared_ports(rows: Rows, containers: Mapping[str, Container]) -> Iterator[tuple[Any, ...]]:
    """Yield the ports as the file declares them."""
    hidden = {name for container in containers.values() for name in container.companions()}
    for name, dtype, shape, has_default, is_sequence, is_optional in rows:
        spelled = f"seq({dtype})" if is_sequence else dtype
        if is_optional:
            spelled = f"optional({spelled})"
        if name not in hidden:
            yield name, spelled, None if is_sequence else shape, has_default and not is_optional


def to_tensors(feeds: Mapping[str, object], inputs: Mapping[str, Container]) -> dict[str, object]:
    """Replace lists by their two tensors, and leave out the optionals that are None."""
    converted = dict(feeds)
    for name, container in inputs.items():
        value = converted.pop(name, None)
        if value is None and container.is_optional:
            continue
        if container.shapes is None:
            converted[name] = value
        elif isinstance(value, list | tuple):
            converted[name], converted[container.shapes] = _pack(name, value, container.dtype)
        else:
            found = type(value).__name__ if name in feeds else "missing"
            raise ArgumentError(f"the input {name!r} must be a list of arrays, but is {found}")
    return converted


def _pack(name: str, values: Iterable[object], dtype: str | None) -> tuple[Any, Any]:
    arrays = [np.asarray(value) for value in values]
    wanted = _element_type(dtype) if dtype else arrays[0].dtype if arrays else np.dtype("f4")
    shapes = np.full((len(arrays), max((array.ndim for array in arrays), default=0)), -1, "i8")
    for position, array in enumerate(arrays):
        if array.dtype != wanted:
            raise DTypeError(
                f"element {position} of the input {name!r} is {array.dtype}, but must be {wanted}"
            )
        shapes[position, : array.ndim] = array.shape
    return np.concatenate([np.empty(0, wanted), *(array.ravel() for array in arrays)]), shapes


def _element_type(dtype: str) -> Any:
    if dtype in NARROW_TYPES or dtype == "bf16":
        return np.dtype(numpy_type(dtype))
    return np.dtype(dtype if dtype == "bool" else f"{dtype[0]}{int(dtype[1:]) // 8}")


def from_tensors(results: dict[str, Any], outputs: Mapping[str, Container]) -> None:
    """The tensors of a list are views of one array."""
    for name in results.keys() & outputs.keys():
        container = outputs[name]
        if container.shapes is not None:
            results[name] = _unpack(results[name], results.pop(container.shapes))
        if container.has_element is not None and not results.pop(container.has_element):
            results[name] = None


def _unpack(elements: Any, shapes: Any) -> list[Any]:
    if not hasattr(elements, "reshape"):  # an opweld.Tensor
        elements, shapes = np.array(elements), np.asarray(shapes)
    tensors, start = [], 0
    for row in shapes.tolist():
        shape = tuple(extent for extent in row if extent >= 0)
        end = start + math.prod(shape)
        tensors.append(elements[start:end].reshape(shape))
        start = end
    return tensors
