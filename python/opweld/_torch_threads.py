"""Runs kernels on PyTorch's OpenMP threads.

Those spin for long after each of its operators, and would take the cores from opweld's own.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from . import _core


@cache
def _find_team_starter() -> int | None:
    """Look for their library as the linker does."""
    for library in (None, torch._C.__file__) if torch.backends.openmp.is_available() else ():
        if function := getattr(ctypes.CDLL(library), "GOMP_parallel", None):
            return ctypes.cast(function, ctypes.c_void_p).value
    return None


def on_torch_threads(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the function, with PyTorch's threads as the only workers."""
    if not (starter := _find_team_starter()):
        return function(*arguments)
    return _core.call_with_team(starter, torch.get_num_threads(), function, arguments)
