"""What operators do besides being called, which native/operator.c adds."""

import sys
from typing import Any, Self


class OperatorBase:
    """An operator: call it with its parameters. It pickles as its module's text and its name."""

    def __init__(self, name: str, source: str, handle: object, text: str | None) -> None:
        self.__name__ = self.__qualname__ = name
        self.__doc__ = source
        self._handle = handle
        self._text = text  # None for a standard operator
        self._derived: dict[object, Any] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Only torch.compile comes here, as it traces a call."""
        if "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from ._dynamo import trace_call

            return trace_call(self, args, kwargs)
        return self(*args, **kwargs)

    def _call_in_torch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """For a call that PyTorch must record or lay out."""
        from ._autograd import call_in_torch

        return call_in_torch(self, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        from ._compile import restore_operator

        return restore_operator, (self._text, self.__name__)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<opweld operator {self.__name__}>"
