"""What the native module asks about other libraries' arrays and types, off its fast paths.

PyTorch, CuPy and JAX are never imported: whoever holds one of their arrays has done that.
"""

import functools
import sys
from typing import Any

import numpy as np

from ._errors import ArgumentError, DTypeError
from ._torch import refuse_traced

DLPACK_CUDA, DLPACK_CUDA_MANAGED = 2, 13
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # to DLPack, and to CUDA too


def cupy_stream(index: int) -> int:
    """Return CuPy's current stream on a CUDA device."""
    return int(sys.modules["cupy"].cuda.get_current_stream(index).ptr)


def is_cupy(value: object) -> bool:
    """Return whether it is a CuPy array."""
    return _is_instance(value, "cupy", "ndarray")


def cupy_from_dlpack(capsule: object) -> object:
    """Return a CuPy array that takes the capsule's memory over."""
    try:
        return sys.modules["cupy"].from_dlpack(capsule)
    except (TypeError, NotImplementedError) as error:
        raise DTypeError(f"CuPy cannot hold the result: {error}") from error


def export(name: str, value: Any) -> tuple[object, bool] | int:
    """Return a DLPack capsule or the bits of a bfloat16 array, and whether writes are barred.

    Of an array on CUDA, return only its device's index: the call's stream is not known yet.
    """
    if isinstance(value, np.ndarray | np.generic):
        return _bfloat16_bits(name, value), False
    if _is_instance(value, "torch.fx", "Proxy") or _is_instance(value, "torch", "SymInt"):
        refuse_traced(name)
    if not hasattr(value, "__dlpack__"):
        raise ArgumentError(
            f"{name} must be an array (buffer protocol or DLPack), a number or a list of numbers, "
            f"not {type(value).__name__}"
        )
    try:
        if hasattr(value, "__dlpack_device__"):
            kind, index = value.__dlpack_device__()
            if kind in (DLPACK_CUDA, DLPACK_CUDA_MANAGED):
                return int(index)
        return _capsule(value), _is_immutable(value)
    except Exception as error:
        raise _cannot_export(name, error) from error


def export_on_stream(name: str, value: Any, stream: int) -> tuple[object, bool]:
    """Like `export`, for an array on CUDA. Its producer makes the stream wait for the values."""
    try:
        return _capsule(value, stream=stream or LEGACY_STREAM), _is_immutable(value)
    except Exception as error:
        raise _cannot_export(name, error) from error


def type_name(value: Any) -> str | None:
    """Return the name of a NumPy, ml_dtypes, JAX or PyTorch type; None for any other value."""
    if isinstance(value, type | np.dtype) or _is_instance(value, "torch", "dtype"):
        return _name_of_type(value)
    return None


def numpy_type(name: str) -> np.dtype[Any]:
    """Return NumPy's type for one of opweld's names."""
    if name == "bool":
        return np.dtype(bool)
    if name != "bf16":
        return np.dtype(f"{name[0]}{int(name[1:]) // 8}")
    try:
        import ml_dtypes
    except ImportError as error:
        raise DTypeError("a bf16 array needs the package ml_dtypes, or out=") from error
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


@functools.lru_cache(maxsize=64, typed=True)
def _name_of_type(value: Any) -> str:
    if _is_instance(value, "torch", "dtype"):
        return str(value).removeprefix("torch.")
    try:
        dtype = np.dtype(value)
    except TypeError:
        return repr(value)
    return str(dtype.name if dtype.isnative else f"big-endian {dtype.name}")


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _bfloat16_bits(name: str, array: Any) -> object:
    # `dtype.name` would take microseconds.
    if array.dtype.type.__name__ != "bfloat16":
        raise DTypeError(f"{name} has the unsupported element type {array.dtype}")
    if not array.dtype.isnative:
        raise DTypeError(
            f"{name} is big-endian; convert it with astype(), as a view keeps the bytes"
        )
    return array.view(np.uint16)


def _is_immutable(value: object) -> bool:
    return _is_instance(value, "jax", "Array")  # Their capsules do not say so.


def _cannot_export(name: str, error: Exception) -> ArgumentError:
    return ArgumentError(f"{name} cannot be exported through DLPack: {error}")


def _capsule(value: Any, **options: int) -> object:
    try:
        return value.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # a producer from before DLPack 1.0
        return value.__dlpack__(**options)
