"""Operators from `.ow` text, and what they compile to."""

from collections.abc import Callable
from typing import Any

from . import _core


class Module:
    """The operators of one text, as attributes."""

    def __init__(self, operators: dict[str, Callable[..., Any]]) -> None:
        vars(self).update(operators)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise AttributeError(f"there is no operator {name!r} in {self!r}")

    def __repr__(self) -> str:
        return f"<opweld.Module: {', '.join(vars(self))}>"


def compile(text: str) -> Module:
    """Read `.ow` text. An operator's kernels are generated when it is first called."""
    return Module(_core.compile(text))


def explain(
    op: Callable[..., Any], /, *args: object, emit: str = "summary", **kwargs: object
) -> str:
    """Return what that call would run.

    The forms are "summary", "stages", "groups", "loops", "plan", "c", "cuda" and "opencl".
    """
    return _core.explain(op, emit, *args, **kwargs)
