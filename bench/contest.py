"""Checks and then times libraries that each have one way to do a job, and prints their table."""

import gc
import logging
from collections.abc import Callable, Iterable, Sequence
from math import isfinite
from typing import NamedTuple

import numpy as np

from bench import report
from bench.libraries import SUBJECT, Idiom
from bench.tables import DASH, DIFFERS, PEER_RATIO, REFUSED, summary
from bench.timing import time_interleaved

ROUND_SECONDS = 0.2
logger = logging.getLogger(__name__)

Outputs = Sequence[np.ndarray]
Entry = Callable[[], Idiom]  # Loads or compiles. Its idiom returns the outputs.


class Check(NamedTuple):
    error: Callable[[Outputs], float]
    limit: float

    def passes(self, error: float) -> bool:
        return isfinite(error) and error <= self.limit


class Contest(NamedTuple):
    entries: dict[str, Entry]  # By library.
    check: Check


def checked_calls(name: str, contest: Contest) -> tuple[dict[str, Idiom], dict[str, float]]:
    """The calls that pass the check, and the error of each library that ran."""
    calls, errors = {}, {}
    for library, entry in contest.entries.items():
        try:
            call = entry()
            outputs = call()
        except Exception as error:  # Each library has its own ways to refuse.
            logger.warning("%s: %s refuses: %.200s", name, library, " ".join(str(error).split()))
            continue
        errors[library] = contest.check.error(outputs)
        if contest.check.passes(errors[library]):
            calls[library] = call
        else:
            logger.warning("%s: %s differs by %.1e", name, library, errors[library])
    return calls, errors


def print_row(
    name: str, contest: Contest, libraries: Sequence[str], rounds: int, duration: float
) -> float | None:
    """Returns how many times faster the first library is than the fastest of the others."""
    calls, errors = checked_calls(name, contest)
    seconds = time_interleaved(calls, rounds, duration)
    cells = dict.fromkeys(libraries, DASH) | dict.fromkeys(contest.entries, REFUSED)
    cells |= dict.fromkeys(errors, DIFFERS)
    cells |= {library: report.milliseconds(time) for library, time in seconds.items()}
    own = seconds.pop(libraries[0], None)
    ratio = min(seconds.values()) / own if own and seconds else None
    error = report.error_text(errors[libraries[0]]) if libraries[0] in errors else DASH
    limit = report.error_text(contest.check.limit)
    report.print_row(name, *cells.values(), f"{ratio:.2f}" if ratio else DASH, error, limit)
    return ratio


def print_table(
    title: str,
    libraries: Sequence[str],
    names: Iterable[str],
    prepare: Callable[[str], Contest],
    rounds: int,
    duration: float = ROUND_SECONDS,
) -> None:
    times = (f"{library}, ms" for library in libraries)
    ratio_column = PEER_RATIO if libraries[0] == SUBJECT else "Ratio"
    report.start_table(title, "Case", *times, ratio_column, "Error", "Limit")
    ratios = {}
    for name in names:
        ratios[name] = print_row(name, prepare(name), libraries, rounds, duration)
        gc.collect()  # No case's weights and threads may outlive it.
    if text := summary(ratios):
        print(f"\n{text}", flush=True)
