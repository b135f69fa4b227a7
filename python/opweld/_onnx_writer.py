"""Writes the few messages of onnx.proto that a graph needs, so that `onnx` is not required."""

import struct
from collections.abc import Iterable, Mapping, Sequence

OPSET = 29
IR_VERSION = 10
VARINT, DELIMITED, FIXED32 = 0, 2, 5  # Protobuf's wire types.

Attribute = int | float | str | Sequence[int]


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    groups = bytearray()
    while number > 127:
        groups.append(number & 127 | 128)
        number >>= 7
    groups.append(number)
    return bytes(groups)


def _field(number: int, value: int | float | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3 | VARINT) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | FIXED32) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | DELIMITED) + _varint(len(data)) + data


def _repeated(number: int, values: Iterable[int | str | bytes]) -> bytes:
    return b"".join(_field(number, value) for value in values)


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, float):
        kind, contents = 1, _field(2, value)
    elif isinstance(value, int):
        kind, contents = 2, _field(3, value)
    elif isinstance(value, str):
        kind, contents = 3, _field(4, value)
    else:
        kind, contents = 7, _repeated(8, map(int, value))
    return _field(1, name) + contents + _field(20, kind)


def node(
    op: str, inputs: Iterable[str], outputs: Iterable[str], attributes: Mapping[str, Attribute]
) -> bytes:
    """A NodeProto. An operator of another domain is written as `domain.Name`."""
    domain, _, name = op.rpartition(".")
    settings = _repeated(5, (_attribute(*item) for item in attributes.items()))
    return (
        _repeated(1, inputs)
        + _repeated(2, outputs)
        + _field(4, name)
        + settings
        + _field(7, domain)
    )


def tensor(name: str, element_type: int, shape: Iterable[int], data: bytes) -> bytes:
    """A TensorProto."""
    return _repeated(1, shape) + _field(2, element_type) + _field(8, name) + _field(9, data)


def port(name: str, element_type: int, shape: Iterable[int | str] | None = None) -> bytes:
    """A ValueInfoProto. A free extent is its name."""
    declared = _field(1, element_type)
    if shape is not None:
        extents = (_field(1 if isinstance(extent, int) else 2, extent) for extent in shape)
        declared += _field(2, _repeated(1, extents))
    return _field(1, name) + _field(2, _field(1, declared))


def model(
    nodes: Iterable[bytes],
    weights: Iterable[bytes],
    inputs: Iterable[bytes],
    outputs: Iterable[bytes],
    domains: Iterable[str],
) -> bytes:
    """A ModelProto, which also imports those domains."""
    graph = _repeated(1, nodes) + _field(2, "graph") + _repeated(5, weights)
    graph += _repeated(11, inputs) + _repeated(12, outputs)
    opsets = [_field(2, OPSET), *(_field(1, domain) + _field(2, 1) for domain in domains)]
    return _field(1, IR_VERSION) + _field(7, graph) + _repeated(8, opsets)
