"""Operators from `.ow` text, and what they compile to."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from . import _core
from ._errors import ArgumentError
from ._model import Model
from ._operator import OperatorBase


class Module:
    """The operators of one text, as attributes. It and they pickle as that text."""

    __slots__ = ("__dict__", "__text")

    def __init__(self, text: str) -> None:
        self.__text = text
        vars(self).update(_core.compile(text))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise AttributeError(f"there is no operator {name!r} in {self!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_module, (self.__text,)

    def __repr__(self) -> str:
        return f"<opweld.Module: {', '.join(vars(self))}>"


def compile(text: str) -> Module:
    """Read `.ow` text. An operator's kernels are generated when it is first called."""
    return Module(text)


@lru_cache(64)
def restore_module(text: str) -> Module:
    """Stored pickles call this by name. A worker meets the same text with each of its tasks."""
    return Module(text)


@lru_cache(256)
def restore_operator(text: str | None, name: str) -> OperatorBase:
    """Stored pickles call this by name too. With no text, it is a standard operator."""
    operators = vars(_core if text is None else restore_module(text))
    if isinstance(operators.get(name), OperatorBase):
        found: OperatorBase = operators[name]
        return found
    return _core.find(next(op for op in operators.values() if isinstance(op, OperatorBase)), name)


def grad(op: Callable[..., Any], wrt: str | Iterable[str] | None = None) -> OperatorBase:
    """Return the gradient of an operator, which is an operator like any other.

    It takes the parameters of `op`, and then `d_NAME` for each float result. It gives `d_NAME` for
    each float tensor parameter, or for those in `wrt`, in the order of the signature.
    """
    if not isinstance(op, OperatorBase):
        raise ArgumentError(f"{op!r:.200} is not an operator")
    names = () if wrt is None else tuple(wrt) if isinstance(wrt, Iterable) else (wrt,)
    if isinstance(wrt, str):
        names = (wrt,)
    if wrt is not None and not (names and all(str(name).isidentifier() for name in names)):
        raise ArgumentError(f"wrt must name some parameters, as in ['gain'], not {wrt!r:.200}")
    if names not in op._derived:
        op._derived[names] = _core.grad(op, *map(str, names))
    gradient: OperatorBase = op._derived[names]
    return gradient


def explain(
    op: Callable[..., Any] | Model, /, *args: Any, emit: str = "summary", **kwargs: Any
) -> str:
    """Return what that call of an operator would run, or a model with those feeds.

    The forms are "summary", "stages", "groups", "loops", "plan", "c", "cuda" and "opencl".
    """
    if isinstance(op, Model):
        if len(args) + len(kwargs) > 1 or kwargs.keys() - {"feeds"}:
            raise ArgumentError(
                "a model takes its feeds as one dict: explain(model, {name: value})"
            )
        return op._explain(*args, emit=emit, **kwargs)
    return _core.explain(op, emit, *args, **kwargs)
