"""Simplifying an ONNX file."""

import os
from typing import NamedTuple

from . import _core
from ._errors import ArgumentError
from ._model import Operators, encode_path, pack_operators


class Change(NamedTuple):
    """A number before and after folding."""

    before: int
    after: int


class KeptNode(NamedTuple):
    """A node whose inputs are constants, and why it stayed."""

    node: str
    reason: str
    failed: bool


class FoldReport(NamedTuple):
    """What folding did. Nodes are counted in subgraphs too, and bytes with external data."""

    nodes: Change
    weights: Change
    bytes: Change
    operators: dict[str, Change]
    kept: tuple[KeptNode, ...]


def fold(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    growth_limit: int = 65536,
    operators: "Operators | None" = None,
) -> FoldReport:
    """Write a simpler model with the same inputs and outputs to another file.

    A fold that would add more than `growth_limit` bytes to the file is left as it is. `operators`
    is as for `load`; the target needs them for the nodes that stay.
    """
    if not isinstance(growth_limit, int) or growth_limit < 0:
        raise ArgumentError(f"growth_limit must be a number of bytes, not {growth_limit!r:.100}")
    nodes, weights, size, tallies, kept = _core.fold_file(
        encode_path(source),
        encode_path(target),
        min(growth_limit, 2**63 - 1),
        pack_operators(operators),
    )
    return FoldReport(
        Change(*nodes),
        Change(*weights),
        Change(*size),
        {_decode(op): Change(before, after) for op, before, after in tallies},
        tuple(KeptNode(_decode(node), _decode(reason), failed) for node, reason, failed in kept),
    )


def _decode(text: bytes) -> str:
    return text.decode(errors="backslashreplace")
