"""Measures one case: checks every idiom, keeps each library's fastest, and times those."""

import logging
from dataclasses import dataclass

import numpy as np

from bench.cases import Case
from bench.libraries import SUBJECT, Idiom, Library
from bench.operands import Operands, make_operands
from bench.timing import time_interleaved, time_round

TOLERANCE = 1e-4
PEER_TOLERANCE = 1e-2  # Some peers add long columns one by one, and should not lose their place.
PIECE_ELEMENTS = 1 << 16  # Compared at a time, to stay in the cache.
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


def is_close(result: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    """Errors count against a value's size plus the mean size, as a sum may cancel to nothing."""
    typical = np.abs(expected).mean()
    pieces = (np.array_split(x.ravel(), 1 + x.size // PIECE_ELEMENTS) for x in (result, expected))
    return all(
        (np.abs(got - wanted) <= tolerance * (np.abs(wanted) + typical)).all()
        for got, wanted in zip(*pieces, strict=True)
    )


def compare(result: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        raise WrongResultError(f"got {result.dtype}{list(result.shape)}")
    bits = f"u{expected.itemsize}"
    if not tolerance and not np.array_equal(result.view(bits), expected.view(bits)):
        raise WrongResultError("the values differ from NumPy's")
    if tolerance and not is_close(result, expected, tolerance):
        raise WrongResultError(f"the values differ from the f64 oracle's by over {tolerance}")


def check(library: Library, idiom: Idiom, operands: Operands, tolerance: float) -> None:
    operands.reset()
    owners = idiom()
    owners = owners if isinstance(owners, tuple) else (owners,)
    read_only = operands.inputs[len(operands.originals) :]
    for owner, expected in zip(owners, operands.expected, strict=True):
        result = library.to_numpy(owner)
        if not result.flags.c_contiguous or any(np.shares_memory(result, x) for x in read_only):
            raise WrongResultError("got a view instead of a result")
        compare(result, expected, 0 if operands.is_exact else tolerance)


def passes(name: str, library: Library, idiom: Idiom, operands: Operands) -> bool:
    """Whether a peer's idiom works. A failure of opweld's ends the run."""
    try:
        check(library, idiom, operands, TOLERANCE if name == SUBJECT else PEER_TOLERANCE)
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
        operands.reset()  # JAX is about to copy them.
        offered = library.idioms(case, operands.inputs, None if allocate else operands.out)
        working = [idiom for idiom in offered if passes(name, library, idiom, operands)]
        if working:
            calls[name] = min(working, key=time_round) if len(working) > 1 else working[0]
    return Measurement(case, time_interleaved(calls, rounds))
