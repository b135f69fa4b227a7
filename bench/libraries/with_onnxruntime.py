"""ONNX Runtime, bound to the very arrays that opweld gets."""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import onnxruntime

from bench.cases import TYPES, Case
from bench.libraries import Idiom
from bench.libraries.onnx_graphs import RESULT, Graph, element_type, graphs, serialise
from bench.process import THREADS

onnxruntime.set_default_logger_severity(4)  # A missing kernel is expected, and raises anyway.
VERSION = onnxruntime.__version__


def to_numpy(result: Any) -> np.ndarray:
    if isinstance(result, np.ndarray):
        return result
    # OrtValue.numpy() knows no bfloat16, so the memory is wrapped directly.
    dtype = next(item for item in TYPES.values() if element_type(item) == result.element_type())
    memory = (ctypes.c_uint8 * result.tensor_size_in_bytes()).from_address(result.data_ptr())
    return np.frombuffer(memory, dtype).reshape(result.shape())


def idioms(case: Case, inputs: list[np.ndarray], out: np.ndarray | None) -> Iterator[Idiom]:
    for graph in graphs(case, inputs):
        yield deferred(partial(bind, case, graph, out))


def deferred(prepare: Callable[[], Idiom]) -> Idiom:
    """Prepares at the first call, so that a graph with no kernel fails alone."""
    prepared = cache(prepare)
    return lambda: prepared()()


def open_model(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def describe(array: np.ndarray) -> tuple[str, int, int, tuple[int, ...], int]:
    return "cpu", 0, element_type(array.dtype), array.shape, array.ctypes.data


def bind(case: Case, graph: Graph, out: np.ndarray | None) -> Idiom:
    runtime = open_model(serialise(case, graph))
    binding = runtime.io_binding()
    for name, array in graph.inputs.items():
        binding.bind_input(name, *describe(array))

    def into_out() -> np.ndarray | None:
        runtime.run_with_iobinding(binding)
        return out

    def allocating() -> Any:
        binding.bind_output(RESULT)  # Or else the previous result would be written again.
        runtime.run_with_iobinding(binding)
        return binding.get_outputs()[0]

    if out is None:
        return allocating
    binding.bind_output(RESULT, *describe(out))
    return into_out
