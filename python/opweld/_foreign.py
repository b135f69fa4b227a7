"""What the native module asks about other libraries' arrays and types, off its fast paths.

PyTorch and JAX are never imported: whoever holds one of their arrays has done that.
"""

import functools
import sys
from typing import Any

import numpy as np

from ._errors import ArgumentError, DeviceError, DTypeError


def find_torch() -> tuple[Any, Any, Any] | None:
    """Return PyTorch's tensor class and its converters to and from DLPack, if it is loaded."""
    torch: Any = sys.modules.get("torch")
    try:
        return torch.Tensor, torch.utils.dlpack.to_dlpack, torch.utils.dlpack.from_dlpack
    except AttributeError:
        return None


def export(name: str, value: Any) -> tuple[object, bool]:
    """Return a DLPack capsule or the bits of a bfloat16 array, and whether writes are barred."""
    if isinstance(value, np.ndarray | np.generic):
        return _bfloat16_bits(name, value), False
    if _is_instance(value, "torch", "Tensor"):
        _check_torch(name, value)
    if not hasattr(value, "__dlpack__"):
        raise ArgumentError(
            f"{name} must be an array (buffer protocol or DLPack), a number or a list of numbers, "
            f"not {type(value).__name__}"
        )
    try:
        # JAX arrays are immutable, but their capsules do not say so.
        return _capsule(value), _is_instance(value, "jax", "Array")
    except Exception as error:
        raise ArgumentError(f"{name} cannot be exported through DLPack: {error}") from error


def type_name(value: Any) -> str | None:
    """Return the name of a NumPy, ml_dtypes, JAX or PyTorch type; None for any other value."""
    if isinstance(value, type | np.dtype) or _is_instance(value, "torch", "dtype"):
        return _name_of_type(value)
    return None


def numpy_type(name: str) -> object:
    """Return NumPy's type for one of opweld's names."""
    if name == "bool":
        return np.dtype(bool)
    if name != "bf16":
        return np.dtype(f"{name[0]}{int(name[1:]) // 8}")
    try:
        import ml_dtypes
    except ImportError as error:
        raise DTypeError("a bf16 result needs the package ml_dtypes, or out=") from error
    return np.dtype(ml_dtypes.bfloat16)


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
        raise DTypeError(f"{name} is big-endian; convert it to the native byte order")
    return array.view(np.uint16)


def _check_torch(name: str, tensor: Any) -> None:
    if tensor.requires_grad:
        raise ArgumentError(
            f"{name} requires gradients, which opweld does not track; pass its detach()"
        )
    if tensor.is_neg():
        raise ArgumentError(f"{name} has its negative bit set; pass its resolve_neg()")
    if tensor.device.type != "cpu":
        raise DeviceError(f"{name} is on the device {tensor.device}, not on the CPU")


def _capsule(value: Any) -> object:
    try:
        return value.__dlpack__(max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        return value.__dlpack__()
