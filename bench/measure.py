"""Measures one case: checks every idiom, keeps each library's fastest, and times those."""

import logging
from dataclasses import dataclass

import numpy as np

from bench.cases import Case
from bench.libraries import SUBJECT, Idiom, Library
from bench.operands import Operands, make_operands
from bench.timing import time_interleaved, time_round

POISON_BYTE = 0xA5
logger = logging.getLogger(__name__)


class WrongResultError(Exception):
    """A library's result is not the one that NumPy gives."""


@dataclass(frozen=True)
class Measurement:
    case: Case
    seconds: dict[str, float]  # Lacks the peers that cannot do the case.

    @property
    def ratio(self) -> float | None:
        """How many times faster opweld is than the fastest peer."""
        peers = [seconds for name, seconds in self.seconds.items() if name != SUBJECT]
        return min(peers) / self.seconds[SUBJECT] if peers and SUBJECT in self.seconds else None


def check(library: Library, idiom: Idiom, operands: Operands) -> None:
    # The libraries share the output, which must not still hold an earlier one's answer.
    operands.out.view(np.uint8).fill(POISON_BYTE)
    owner = idiom()
    result, expected = library.to_numpy(owner), operands.expected
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        raise WrongResultError(f"got {result.dtype}{list(result.shape)}")
    if not result.flags.c_contiguous or any(np.shares_memory(result, x) for x in operands.inputs):
        raise WrongResultError("got a view instead of a result")
    bits = f"u{expected.itemsize}"
    if not np.array_equal(result.view(bits), expected.view(bits)):
        raise WrongResultError("the values differ from NumPy's")


def passes(name: str, library: Library, idiom: Idiom, operands: Operands) -> bool:
    """Whether a peer's idiom works. A failure of opweld's ends the run."""
    try:
        check(library, idiom, operands)
    except Exception as error:  # Each peer has its own ways to say that it lacks a type.
        if name == SUBJECT:
            raise
        level = logging.WARNING if isinstance(error, WrongResultError) else logging.INFO
        logger.log(level, "%s: idiom dropped: %s", name, str(error).partition("\n")[0])
        return False
    return True


def measure(case: Case, libraries: dict[str, Library], rounds: int, allocate: bool) -> Measurement:
    logger.info("%s", case.name)
    operands = make_operands(case)
    calls = {}
    for name, library in libraries.items():
        offered = library.idioms(case, operands.inputs, None if allocate else operands.out)
        working = [idiom for idiom in offered if passes(name, library, idiom, operands)]
        if working:
            calls[name] = min(working, key=time_round) if len(working) > 1 else working[0]
    return Measurement(case, time_interleaved(calls, rounds))
