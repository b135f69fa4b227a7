"""The libraries under test, a module each, imported only when asked for."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, Protocol, cast

# One way to compute a case: it does all of the work, waits for it, and returns the result,
# or a tuple of several.
Idiom = Callable[[], Any]

SUBJECT = "opweld"
MODULES = {
    SUBJECT: "with_opweld",
    "numpy": "with_numpy",
    "torch": "with_torch",
    "torch.compile": "with_torch_compile",
    "jax": "with_jax",
    "onnxruntime": "with_onnxruntime",
    "C": "with_c",
    "halide": "with_halide",
}
ONLY_WRITTEN = ("C", "halide")  # They have the cases of operators.py and no others.


class Library(Protocol):
    VERSION: str

    def idioms(self, case: Any, inputs: list[Any], out: Any | None) -> Iterator[Idiom]:
        """The ways to compute `case` on NumPy arrays; with no `out` each allocates its result."""

    def to_numpy(self, result: Any) -> Any:
        """What an idiom returned, as a NumPy array over the same memory."""


def load(name: str) -> Library:
    return cast(Library, import_module(f"{__name__}.{MODULES[name]}"))
