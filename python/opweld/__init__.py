"""A tensor compiler: operators in index notation become vectorised, threaded kernels."""

from ._compile import Module, compile, explain
from ._core import (
    __version__,
    assign,
    constant_of_shape,
    equal_count,
    get_num_threads,
    one_hot,
    set_num_threads,
    trim_memory,
)
from ._errors import (
    ArgumentError,
    CompileError,
    CompilerError,
    DeviceError,
    DTypeError,
    Error,
    FileError,
    InternalError,
    OutOfMemoryError,
    RequireError,
    ShapeError,
    SubscriptError,
)
from ._settings import Info, configure, info

__all__ = [
    "ArgumentError",
    "CompileError",
    "CompilerError",
    "DTypeError",
    "DeviceError",
    "Error",
    "FileError",
    "Info",
    "InternalError",
    "Module",
    "OutOfMemoryError",
    "RequireError",
    "ShapeError",
    "SubscriptError",
    "__version__",
    "assign",
    "compile",
    "configure",
    "constant_of_shape",
    "equal_count",
    "explain",
    "get_num_threads",
    "info",
    "one_hot",
    "set_num_threads",
    "trim_memory",
]
