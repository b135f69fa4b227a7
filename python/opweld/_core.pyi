from collections.abc import Callable
from typing import Any, TypeVar, overload

_Array = TypeVar("_Array")

__version__: str

def assign(target: _Array, source: object, *, dtype: object = None) -> _Array: ...
@overload
def one_hot(
    indices: object,
    depth: object,
    on_value: object = 1,
    off_value: object = 0,
    axis: object = -1,
    *,
    dtype: object = None,
    out: None = None,
) -> Any: ...
@overload
def one_hot(
    indices: object,
    depth: object,
    on_value: object = 1,
    off_value: object = 0,
    axis: object = -1,
    *,
    dtype: object = None,
    out: _Array,
) -> _Array: ...
@overload
def equal_count(x: object, y: object, *, dtype: object = None, out: None = None) -> Any: ...
@overload
def equal_count(x: object, y: object, *, dtype: object = None, out: _Array) -> _Array: ...
@overload
def constant_of_shape(
    shape: object, value: object = 0, *, dtype: object = None, out: None = None
) -> Any: ...
@overload
def constant_of_shape(
    shape: object, value: object = 0, *, dtype: object = None, out: _Array
) -> _Array: ...
def compile(text: str, /) -> dict[str, Callable[..., Any]]: ...
def explain(op: Callable[..., Any], form: str, /, *args: object, **kwargs: object) -> str: ...
def configure(setting: str, value: bytes | None, /) -> None: ...
def info() -> dict[str, Any]: ...
def set_num_threads(count: int, /) -> None: ...
def get_num_threads() -> int: ...
def trim_memory() -> None: ...
