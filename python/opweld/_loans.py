"""Exports of an owned tensor that may be written without our knowledge.

While one lives, its side counts as written all the time: the claim is renewed around each use of
the tensor. So the other side is never taken for current, and this side never falls behind.
"""

import sys
from contextlib import suppress
from typing import Any

from . import _core
from ._errors import Error, ExportError

READ, WRITE, OVERWRITE = range(3)

# Who has borrowed: the host, or else a consumer on the device, by its stream.
HOST = None
Borrower = int | None


class Loans(list[Borrower]):
    """The borrowers of a tensor and its views."""

    __slots__ = ("handle",)
    handle: object

    def renew(self) -> None:
        """Bring the borrowed side up to date, and make the other one stale."""
        for borrower in set(self):
            self.claim(borrower)

    def claim(self, borrower: Borrower) -> None:
        """Do so for one borrower."""
        before = _core.set_stream(borrower or _core.get_stream())
        try:
            _core.address(self.handle, borrower is HOST, WRITE)
        finally:
            _core.set_stream(before)


class Loan:
    """Ends when the array or DLPack consumer that keeps it is gone."""

    is_finalizing = staticmethod(sys.is_finalizing)  # Globals may be gone by then.
    stream: object  # keeps the borrower's alive

    def __init__(self, loans: Loans, borrower: Borrower) -> None:
        if any((other is HOST) != (borrower is HOST) for other in loans):
            other = "a DLPack export" if borrower is HOST else "a writable NumPy array"
            raise ExportError(
                f"{other} of this tensor is still alive, and both sides cannot be written at once"
            )
        self.loans, self.borrower = loans, borrower
        loans.append(borrower)

    def __del__(self) -> None:
        if not hasattr(self, "loans"):
            return
        self.loans.remove(self.borrower)
        # What the borrower has queued must come before the next use of the memory.
        if not self.is_finalizing() and self.borrower is not HOST:
            with suppress(Error):  # The next call on the device reports it.
                self.loans.claim(self.borrower)


class HostMemory:
    """The `base` of a NumPy array. It offers no buffer, so the array cannot be made writable."""

    def __init__(self, keeper: object, interface: dict[str, Any]) -> None:
        self.keeper, self.__array_interface__ = keeper, interface
