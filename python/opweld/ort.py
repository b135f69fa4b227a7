"""ONNX Runtime's Python API, so that its programs run after `import opweld.ort as onnxruntime`."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from . import _core
from ._errors import ArgumentError, UnsupportedError
from ._fold import fold
from ._foreign import numpy_type
from ._model import Model, Port, load

__version__ = "1.32.0"  # of the API, which programs compare with the least that they need
CPU = "CPUExecutionProvider"
TYPE_NAMES = {"f32": "float", "f64": "double", "f16": "float16", "bf16": "bfloat16"} | {
    f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
# Entries that would change a result or a file, with the value at which they do not. The others tune
# ONNX Runtime's own kernels, threads and memory.
NEUTRAL_ENTRIES = {
    "ep.context_enable": "0",
    "session.disable_cpu_ep_fallback": "0",
    "session.intra_op_thread_affinities": "",
    "session.load_model_format": "ONNX",
    "session.model_external_initializers_file_folder_path": "",
    "session.optimized_model_external_initializers_file_name": "",
    "session.save_model_format": "ONNX",
    "session.set_denormal_as_zero": "0",
}
_defaults: dict[str, int] = {}  # for load()

GraphOptimizationLevel = IntEnum(
    "GraphOptimizationLevel",
    {
        "ORT_DISABLE_ALL": 0,
        "ORT_ENABLE_BASIC": 1,
        "ORT_ENABLE_EXTENDED": 2,
        "ORT_ENABLE_LAYOUT": 3,
        "ORT_ENABLE_ALL": 99,
    },
)
ExecutionMode = IntEnum("ExecutionMode", {"ORT_SEQUENTIAL": 0, "ORT_PARALLEL": 1})
ExecutionOrder = IntEnum(
    "ExecutionOrder", {"DEFAULT": 0, "PRIORITY_BASED": 1, "MEMORY_EFFICIENT": 2}
)


def _lacking(what: str, instead: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise UnsupportedError(f"opweld has no {what}; {instead}")

    return refuse


@dataclass(slots=True)
class SessionOptions:
    """`intra_op_num_threads` is obeyed, and `optimized_model_filepath` gets the folded model."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if NEUTRAL_ENTRIES.get(key, value) != value:
            raise UnsupportedError(f"opweld cannot honour the session entry {key} = {value!r}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the session options have no entry {key}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self._sizes[name] = value

    add_initializer = add_external_initializers = _lacking(
        "initializers from outside a model", "feed one that is an input, or save it in the file"
    )
    register_custom_ops_library = _lacking(
        "libraries of custom operators", "write them in .ow, for opweld.load(operators=)"
    )


@dataclass(slots=True)
class RunOptions:
    """`terminate` is looked at when a run starts."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass(frozen=True, eq=False)
class NodeArg:
    """An input or output, as the file declares it."""

    name: str
    type: str
    shape: list[int | str | None]


def _type_name(dtype: str) -> str:
    container, _, element = dtype.partition("(")
    if container in ("seq", "optional"):
        return f"{container}({_type_name(element[:-1])})"
    return dtype if container == "map" else f"tensor({TYPE_NAMES.get(dtype, dtype)})"


def _accepted(feed: Any, port: Port | None) -> Any:
    """ONNX Runtime gives a list the input's type, and takes a scalar in any rank."""
    if port is None:
        return feed
    if isinstance(feed, list) and port.dtype in (*TYPE_NAMES, "bool"):
        try:
            feed = np.asarray(feed, numpy_type(str(port.dtype)))
        except (OverflowError, TypeError, ValueError) as error:
            raise ArgumentError(f"the input {port.name!r} takes {port.dtype}: {error}") from error
    if port.shape == () and isinstance(feed, np.ndarray) and feed.size == 1:
        return feed.reshape(())
    return feed


def _fields(message: memoryview) -> Iterator[tuple[int, Any]]:
    """The numbers and values of a Protobuf message that the library has already read."""
    position = 0

    def varint() -> int:
        nonlocal position
        start = position
        while message[position] > 127:
            position += 1
        position += 1
        return sum((byte & 127) << 7 * i for i, byte in enumerate(message[start:position]))

    while position < len(message):
        number, kind = divmod(varint(), 8)
        if kind == 0:
            yield number, varint()
            continue
        length = varint() if kind == 2 else 8 if kind == 1 else 4
        yield number, message[position : position + length]
        position += length


class ModelMetadata:
    """All but `custom_metadata_map` is read from the file when it is first asked for."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.custom_metadata_map = dict(model.metadata)

    @cached_property
    def _header(self) -> dict[str, Any]:
        model = dict(_fields(memoryview(_core.model_files(self._model._handle)[b""])))
        graph = dict(_fields(model[7]))
        texts = {
            "producer_name": model.get(2),
            "domain": model.get(4),
            "description": model.get(6),
            "graph_name": graph.get(2),
            "graph_description": graph.get(10),
        }
        decoded = {
            name: bytes(text or b"").decode(errors="replace") for name, text in texts.items()
        }
        return {**decoded, "version": model.get(5, 2**63 - 1)}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._header:
            raise AttributeError(f"a model's metadata has no {name!r}")
        return self._header[name]


class InferenceSession:
    """A loaded model. `model` is opweld's own, for `explain`, `profile` and states."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **tuning: Any,
    ) -> None:
        self._options = options = sess_options or SessionOptions()
        if options.enable_profiling:
            raise UnsupportedError("opweld has no enable_profiling; call session.model.profile")
        self.set_providers(providers, provider_options)
        settings: dict[str, Any] = dict(_defaults)
        if options.intra_op_num_threads > 0:
            settings["threads"] = options.intra_op_num_threads
        self.model = load(path_or_bytes, **settings)
        self._sizes = dict(options._sizes)
        self._inputs = {port.name: port for port in self.model.inputs}
        self._has_scalars = any(port.shape == () for port in self.model.inputs)
        if options.optimized_model_filepath:
            if os.fspath(options.optimized_model_filepath).lower().endswith(".ort"):
                raise UnsupportedError("opweld writes no .ort files; end the path in .onnx")
            if isinstance(path_or_bytes, bytes):
                raise UnsupportedError("optimized_model_filepath needs a model that has a path")
            fold(path_or_bytes, options.optimized_model_filepath)

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Return those outputs, or with no names all of them."""
        if run_options and run_options.terminate:
            raise RuntimeError("the run was not started, as its options have terminate set")
        if isinstance(input_feed, dict) and (
            self._has_scalars or {*map(type, input_feed.values())} != {np.ndarray}
        ):
            input_feed = {
                name: _accepted(feed, self._inputs.get(name))
                for name, feed in input_feed.items()
                if feed is not None or name in self._inputs
            }
        if isinstance(output_names, Iterator):
            output_names = list(output_names)
        results = self.model.run(input_feed, outputs=output_names or None)
        return [results[name] for name in output_names or results]

    def _describe(self, port: Port) -> NodeArg:
        shape = [self._sizes.get(x, x) if isinstance(x, str) else x for x in port.shape or ()]
        return NodeArg(port.name, _type_name(port.dtype or "undefined"), shape)

    def get_inputs(self) -> list[NodeArg]:
        return [self._describe(port) for port in self.model.inputs if not port.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [self._describe(port) for port in self.model.inputs if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return list(map(self._describe, self.model.outputs))

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self.model)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """As in ONNX Runtime's package for CPUs, any other provider is skipped with a warning."""
        for provider in [providers] if isinstance(providers, str) else providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != CPU:
                message = f"{name} is not available; opweld.configure(device=) chooses a GPU"
                warnings.warn(message, stacklevel=3)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback
    io_binding = _lacking("IOBinding", "pass out= to session.model.run, or use session.model.start")


def get_available_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def set_seed(seed: int) -> None:
    """For the random operators of the sessions that are made from now on."""
    _defaults["seed"] = seed % 2**64


def _ignore(*args: object, **kwargs: object) -> None:
    """opweld has no log, no telemetry and no libraries to load ahead."""


get_all_providers = get_available_providers
set_default_logger_severity = set_default_logger_verbosity = preload_dlls = _ignore
disable_telemetry_events = enable_telemetry_events = _ignore
