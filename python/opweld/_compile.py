"""Operators from `.ow` text, and what they compile to."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from . import _core
from ._errors import ArgumentError
from ._model import Model


class Module:
    """The operators of one text, as attributes. It and they pickle as that text."""

    __slots__ = ("__dict__", "__recipe")

    def __init__(self, text: str) -> None:
        self.__recipe = (restore_module, (text,))
        vars(self).update(_core.compile(text, self.__recipe))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise AttributeError(f"there is no operator {name!r} in {self!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__recipe

    def __repr__(self) -> str:
        return f"<opweld.Module: {', '.join(vars(self))}>"


def compile(text: str) -> Module:
    """Read `.ow` text. An operator's kernels are generated when it is first called."""
    return Module(text)


@lru_cache(64)
def restore_module(text: str) -> Module:
    """Stored pickles call this by name. A worker meets the same text with each of its tasks."""
    return Module(text)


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
