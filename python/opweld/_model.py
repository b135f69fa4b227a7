"""ONNX models."""

import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

from . import _core
from ._errors import ArgumentError, ModelError
from ._labels import Labels
from ._narrow import NARROW_TYPES, from_bytes, to_bytes
from ._sequences import Rows, declared_ports, find_containers, from_tensors, to_tensors

if TYPE_CHECKING:
    from ._compile import Module


class Port(NamedTuple):
    """An input or output as the file declares it. A free extent is its name, or None.

    The type of what is no tensor is spelled as in "seq(f32)" or "optional(seq(f32))".
    """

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


Arguments = tuple[tuple[bytes, str, object], ...]
Operators: TypeAlias = "Mapping[str, Callable[..., Any]] | Module"
PackedOperators = tuple[tuple[bytes | None, object], ...]


class _Runner:
    """What a model and its states have in common."""

    def __init__(self, handle: object, inputs: Rows, outputs: Rows, labels: Labels | None) -> None:
        self._handle = handle
        self._labels = labels
        self._input_containers = find_containers(inputs, are_outputs=False)
        self._output_containers = find_containers(outputs, are_outputs=True)
        self.inputs = tuple(map(Port._make, declared_ports(inputs, self._input_containers)))
        self.outputs = tuple(map(Port._make, declared_ports(outputs, self._output_containers)))
        self._positions = {row[0]: position for position, row in enumerate(inputs)}
        self._narrow = {row[0]: row[1] for row in (*inputs, *outputs) if row[1] in NARROW_TYPES}
        self._output_names = tuple(row[0] for row in outputs)
        self._all_wanted = _pack_wanted(self._output_names, {})

    def run(
        self,
        feeds: Mapping[str, object] | None = None,
        *,
        outputs: Iterable[str] | None = None,
        out: Mapping[str, object] | None = None,
    ) -> dict[str, Any]:
        """Return the outputs by name: all in the graph's order, or else only those in `outputs`.

        Those in `out` are written into its arrays. The others are new arrays, of the kind and on
        the device of the first array among the inputs. A sequence is a list of arrays, and an
        optional with no element is None.
        """
        names, wanted = self._output_names, self._all_wanted
        if outputs is not None or out is not None:
            names, wanted = self._choose(outputs, {} if out is None else out)
        packed, new_strings = self._pack(feeds)
        results = _core.run_model(self._handle, packed + wanted, len(packed))
        named = dict(zip(names, results, strict=True))
        if self._labels:
            self._labels.decode(named, new_strings, out or {})
        if self._narrow:
            named = from_bytes(named, self._narrow, out or {})
        if self._output_containers:
            from_tensors(named, self._output_containers)
        return named

    def profile(self, feeds: Mapping[str, object] | None = None) -> list[KernelTime]:
        """Run, and return the time of each kernel. One in a loop has a single row."""
        packed, _ = self._pack(feeds)
        rows = _core.profile_model(self._handle, packed + self._all_wanted, len(packed))
        return list(map(KernelTime._make, rows))

    def _choose(
        self, outputs: Iterable[str] | None, out: Mapping[str, object]
    ) -> tuple[tuple[str, ...], Arguments]:
        if isinstance(outputs, str | bytes) or not isinstance(outputs, Iterable | None):
            raise ArgumentError(f"outputs must be a list of names, not {outputs!r:.100}")
        if not isinstance(out, Mapping):
            raise ArgumentError(f"out must be a dict of arrays by name, not {type(out).__name__}")
        listed = [*(self._output_names if outputs is None else outputs), *out]
        names = tuple({_encode_name(name): name for name in listed}.values())
        for name in self._output_containers.keys() & names:
            if name in out:
                raise ArgumentError(f"out cannot take {name!r}, which is a sequence or an optional")
            parts = self._output_containers[name].companions()
            names += tuple(part for part in parts if part not in names)
        return names, _pack_wanted(names, out)

    def _pack(self, feeds: Mapping[str, object] | None) -> tuple[Arguments, dict[str, int]]:
        feeds = {} if feeds is None else feeds
        if not isinstance(feeds, Mapping):
            raise ArgumentError(
                f"the feeds must be a dict of {_names(self.inputs)}, not {type(feeds).__name__}"
            )
        if self._input_containers:
            feeds = to_tensors(feeds, self._input_containers)
        if self._narrow:
            feeds = to_bytes(feeds, self._narrow)
        feeds, new_strings = self._labels.encode(feeds) if self._labels else (feeds, {})
        names = sorted(feeds, key=lambda name: self._positions.get(name, -1))
        packed = tuple((_encode_name(name), f"the input {name!r}", feeds[name]) for name in names)
        return packed, new_strings

    def __repr__(self) -> str:
        ports = f"({_names(self.inputs)}) -> ({_names(self.outputs)})"
        return f"<opweld.{type(self).__name__}: {ports}>"


class Model(_Runner):
    """A model that is ready to run, also from many threads at once.

    It pickles as its files and its operators.
    """

    def __init__(
        self,
        handle: object,
        seed: int | None = None,
        threads: int | None = None,
        operators: "Operators | None" = None,
    ) -> None:
        inputs, outputs = _core.model_ports(handle)
        strings, labelled = _core.model_labels(handle)
        labels = Labels(strings, dict(labelled)) if labelled else None
        super().__init__(handle, inputs, outputs, labels)
        self._seed, self._threads = seed, threads
        self._operators = dict(operators) if isinstance(operators, Mapping) else operators
        if seed is not None:
            _core.seed_model(handle, seed)
        if threads is not None:
            _core.set_model_threads(handle, threads)
        self.metadata = dict(_core.model_metadata(handle))

    def start(self, carry: Mapping[str, str] | None = None) -> "State":
        """Return a state that carries those outputs of each run to those inputs of the next.

        By default it carries each `present*` to its `past_key_values*`.
        """
        return State(self, carry)

    def _explain(self, feeds: Mapping[str, object] | None = None, *, emit: str) -> str:
        packed, _ = self._pack(feeds)
        return _core.explain_model(self._handle, packed, len(packed), emit)

    def __reduce__(self) -> tuple[Any, ...]:
        files = _core.model_files(self._handle)
        operators = () if self._operators is None else (self._operators,)
        return restore_model, (files.pop(b""), files, self._seed, self._threads, *operators)


class State(_Runner):
    """A model with the tensors that it carries from run to run, for one thread at a time.

    Each starts as it is fed at the first run, else empty where it grows and zero where it does not.
    A refused run leaves the state as it was. `inputs` and `outputs` are those that are not carried.
    """

    def __init__(self, model: Model, carry: Mapping[str, str] | None = None) -> None:
        if not isinstance(carry, Mapping | None):
            raise ArgumentError(
                f"carry must be a dict of inputs by output, not {type(carry).__name__}"
            )
        pairs = None
        if carry is not None:
            pairs = tuple((_encode_name(key), _encode_name(carry[key])) for key in carry)
        handle = _core.start_state(model._handle, pairs)
        self.carry = dict(_core.state_carry(handle))
        inputs, outputs = _core.model_ports(model._handle)
        inputs = [row for row in inputs if row[0] not in self.carry.values()]
        outputs = [row for row in outputs if row[0] not in self.carry]
        super().__init__(handle, inputs, outputs, model._labels)

    def reset(self) -> None:
        """Free what is carried, so that the next run is a first one."""
        _core.reset_state(self._handle)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a state cannot be pickled or copied; its model can")


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    seed: int | None = None,
    threads: int | None = None,
    operators: "Operators | None" = None,
) -> Model:
    """Read an ONNX model from a path, or from its bytes.

    With a seed, random operators draw the same numbers in the first run of every such model, other
    ones in the second, and so on. With `threads`, its runs have a limit of their own.

    `operators` has the `.ow` operators that nodes stand for, by a type such as "com.example.Swish".
    Or it is a module, whose operators stand for the unknown nodes that are named like them.
    """
    if seed is not None and not (isinstance(seed, Integral) and 0 <= seed < 2**64):
        raise ArgumentError(f"the seed must be an integer from 0 to 2**64 - 1, not {seed!r:.100}")
    if threads is not None and not (isinstance(threads, Integral) and 0 <= threads < 2**31):
        raise ArgumentError(f"threads must be a count, or None, not {threads!r:.100}")
    if isinstance(source, bytes | bytearray | memoryview):
        handle = _core.load_model(bytes(source), False, pack_operators(operators))
    elif hasattr(source, "SerializeToString"):
        raise ArgumentError("expected a path or bytes; give a ModelProto's SerializeToString()")
    else:
        handle = _core.load_model(encode_path(source), True, pack_operators(operators))
    return Model(
        handle,
        None if seed is None else int(seed),
        None if threads is None else int(threads),
        operators,
    )


def restore_model(
    model: bytes,
    external_data: dict[bytes, bytes],
    seed: int | None = None,
    threads: int | None = None,
    operators: "Operators | None" = None,
) -> Model:
    """Stored pickles call this by name. The data files are deleted once they are mapped."""
    if not external_data:
        return load(model, seed=seed, threads=threads, operators=operators)
    with TemporaryDirectory(prefix="opweld-") as folder:
        for location, contents in external_data.items():
            path = Path(folder, os.fsdecode(location))
            if not path.resolve().is_relative_to(Path(folder).resolve()):
                raise ModelError(f"the external data {location!r} is outside the model's folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)
        with NamedTemporaryFile(dir=folder, suffix=".onnx") as file:
            Path(file.name).write_bytes(model)
            return load(file.name, seed=seed, threads=threads, operators=operators)


def encode_path(path: str | os.PathLike[str]) -> bytes:
    """Return a path as the library takes it."""
    if not isinstance(path, str | os.PathLike) or b"\0" in os.fsencode(path):
        raise ArgumentError(f"expected the path of an ONNX file, not {path!r:.100}")
    return os.fsencode(path)


def pack_operators(operators: "Operators | None") -> PackedOperators:
    """Return pairs of a node's type and its operator. None goes by the operator's name."""
    from ._compile import Module

    if operators is None:
        return ()
    if isinstance(operators, Module):
        return tuple((None, op) for op in vars(operators).values())
    if not isinstance(operators, Mapping):
        raise ArgumentError(
            f"operators must be a dict by node type, or a module, not {type(operators).__name__}"
        )
    for key in operators:
        if not isinstance(key, str) or "\0" in key:
            raise ArgumentError(f"{key!r:.100} is not a node type, such as 'com.example.Swish'")
    return tuple((_encode_name(key), op) for key, op in operators.items())


def _encode_name(name: object) -> bytes:
    if not isinstance(name, str) or "\0" in name:
        raise ArgumentError(f"{name!r:.100} is not the name of an input or output")
    return name.encode(errors="surrogateescape")


def _pack_wanted(names: Iterable[str], out: Mapping[str, object]) -> Arguments:
    return tuple((_encode_name(name), f"out[{name!r}]", out.get(name)) for name in names)


def _names(ports: tuple[Port, ...]) -> str:
    return ", ".join(port.name for port in ports)
