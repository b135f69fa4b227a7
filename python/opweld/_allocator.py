"""What native/allocator.c asks of PyTorch, which whoever holds a tensor has imported."""

import functools
import sys
from typing import Any

from ._errors import DTypeError, OutOfMemoryError
from ._foreign import numpy_type


def torch_empty(shape: tuple[int, ...], type_name: str, index: int) -> object:
    """Return a new tensor on a CUDA device."""
    torch = sys.modules["torch"]
    try:
        return torch.empty(shape, dtype=torch_type(type_name), device=f"cuda:{index}")
    except torch.cuda.OutOfMemoryError as error:
        raise OutOfMemoryError(f"out of memory: {error}") from error


@functools.cache
def torch_type(name: str) -> Any:
    """Return PyTorch's type for one of opweld's names."""
    spelling = "bfloat16" if name == "bf16" else numpy_type(name).name
    if not hasattr(sys.modules["torch"], spelling):
        raise DTypeError(f"this version of PyTorch has no {spelling} for the result")
    return getattr(sys.modules["torch"], spelling)
