"""ONNX models."""

import os
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any, NamedTuple

from . import _core
from ._errors import ArgumentError, ModelError


class Port(NamedTuple):
    """An input or output as the file declares it. A free extent is its name, or None."""

    name: str
    dtype: str | None
    shape: tuple[int | str | None, ...] | None
    has_default: bool


class KernelTime(NamedTuple):
    """A row of a profile. The bytes of memory traffic and the operations are estimates."""

    title: str
    seconds: float
    bytes: int
    operations: int


class Model:
    """A model that is ready to run, also from many threads at once. It pickles as its files."""

    def __init__(self, handle: object, seed: int | None = None) -> None:
        self._handle, self._seed = handle, seed
        if seed is not None:
            _core.seed_model(handle, seed)
        inputs, outputs = _core.model_ports(handle)
        self.inputs = tuple(map(Port._make, inputs))
        self.outputs = tuple(map(Port._make, outputs))
        self._positions = {port.name: position for position, port in enumerate(self.inputs)}

    def run(self, feeds: Mapping[str, object] | None = None) -> dict[str, Any]:
        """Return the outputs by name, in the graph's order.

        They are new arrays, of the kind and on the device of the first array among the inputs.
        """
        results = _core.run_model(self._handle, self._pack(feeds))
        return {port.name: result for port, result in zip(self.outputs, results, strict=True)}

    def profile(self, feeds: Mapping[str, object] | None = None) -> list[KernelTime]:
        """Run the model, and return the time of each kernel. One in a loop has a single row."""
        return list(map(KernelTime._make, _core.profile_model(self._handle, self._pack(feeds))))

    def _explain(self, feeds: Mapping[str, object] | None = None, *, emit: str) -> str:
        return _core.explain_model(self._handle, self._pack(feeds), emit)

    def _pack(self, feeds: Mapping[str, object] | None) -> tuple[tuple[bytes, str, object], ...]:
        feeds = {} if feeds is None else feeds
        if not isinstance(feeds, Mapping):
            raise ArgumentError(
                f"the feeds must be a dict of {_names(self.inputs)}, not {type(feeds).__name__}"
            )
        names = sorted(feeds, key=lambda name: self._positions.get(name, -1))
        return tuple((_encode_name(name), f"the input {name!r}", feeds[name]) for name in names)

    def __reduce__(self) -> tuple[Any, ...]:
        files = _core.model_files(self._handle)
        seed = () if self._seed is None else (self._seed,)
        return restore_model, (files.pop(b""), files, *seed)

    def __repr__(self) -> str:
        return f"<opweld.Model: ({_names(self.inputs)}) -> ({_names(self.outputs)})>"


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview, *, seed: int | None = None
) -> Model:
    """Read an ONNX model from a path, or from its bytes.

    With a seed, random operators draw the same numbers in the first run of every such model, other
    ones in the second, and so on.
    """
    if seed is not None and not (isinstance(seed, Integral) and 0 <= seed < 2**64):
        raise ArgumentError(f"the seed must be an integer from 0 to 2**64 - 1, not {seed!r:.100}")
    seed = None if seed is None else int(seed)
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(_core.load_model(bytes(source), False), seed)
    if hasattr(source, "SerializeToString"):
        raise ArgumentError("expected a path or bytes; give a ModelProto's SerializeToString()")
    return Model(_core.load_model(encode_path(source), True), seed)


def restore_model(
    model: bytes, external_data: dict[bytes, bytes], seed: int | None = None
) -> Model:
    """Stored pickles call this by name. The data files are deleted once they are mapped."""
    if not external_data:
        return load(model, seed=seed)
    with TemporaryDirectory(prefix="opweld-") as folder:
        for location, contents in external_data.items():
            path = Path(folder, os.fsdecode(location))
            if not path.resolve().is_relative_to(Path(folder).resolve()):
                raise ModelError(f"the external data {location!r} is outside the model's folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)
        with NamedTemporaryFile(dir=folder, suffix=".onnx") as file:
            Path(file.name).write_bytes(model)
            return load(file.name, seed=seed)


def encode_path(path: str | os.PathLike[str]) -> bytes:
    """Return a path as the library takes it."""
    if not isinstance(path, str | os.PathLike) or b"\0" in os.fsencode(path):
        raise ArgumentError(f"expected the path of an ONNX file, not {path!r:.100}")
    return os.fsencode(path)


def _encode_name(name: object) -> bytes:
    if not isinstance(name, str) or "\0" in name:
        raise ArgumentError(f"{name!r:.100} is not the name of an input")
    return name.encode(errors="surrogateescape")


def _names(ports: tuple[Port, ...]) -> str:
    return ", ".join(port.name for port in ports)
