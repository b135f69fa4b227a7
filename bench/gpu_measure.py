"""Measures one case on a GPU. Each library has its own copy of the operands there."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from bench.cases import Assign, Case
from bench.libraries import Idiom, Library
from bench.measure import Measurement, logger, passes
from bench.operands import Operands, make_operands

BATCH_SECONDS = 0.03  # Long enough that the wait at its end does not count.
KEPT_MULTIPLE = 64  # Scaled extents keep their remainder by this, and so their alignment.


class Side(NamedTuple):
    """How a library reaches its device."""

    place: Callable[[np.ndarray], Any]
    overwrite: Callable[[Any, np.ndarray], object]
    wait: Callable[[], object]


class Contender(NamedTuple):
    library: Library
    side: Side


@dataclass(frozen=True)
class PlacedOperands(Operands):
    poison: Callable[[], object]

    def reset(self) -> None:
        self.poison()


def opweld_side(device: str) -> Side:
    import opweld as ow

    return Side(partial(ow.tensor, device=device), ow.assign, partial(ow.synchronize, device))


def torch_side(device: str) -> Side:
    import torch

    return Side(
        lambda array: torch.from_numpy(array).to(device, copy=True),
        lambda target, array: target.copy_(torch.from_numpy(array)),
        (lambda: None) if device == "cpu" else partial(torch.cuda.synchronize, device),
    )


def scale_extent(extent: int, factor: float) -> int:
    wanted = max(1, round(extent * factor))
    is_long = min(extent, wanted) >= 4 * KEPT_MULTIPLE
    return wanted + (extent - wanted) % KEPT_MULTIPLE if is_long else wanted


def scaled(case: Case, size: int) -> Case:
    """The case with about that many bytes. A matrix to transpose keeps its proportions."""
    count = 2 if isinstance(case, Assign) and len(case.shape) == 2 else 1
    factor = (size / case.bytes_moved) ** (1 / count)
    leading = tuple(scale_extent(extent, factor) for extent in case.shape[:count])
    return replace(case, shape=leading + case.shape[count:])


def time_calls(call: Idiom, side: Side, count: int) -> float:
    side.wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    side.wait()
    return (time.perf_counter() - start) / count


def time_batch(call: Idiom, side: Side) -> float:
    """Seconds per call of calls that are queued back to back, after as many to warm up."""
    count = ceil(BATCH_SECONDS / time_calls(call, side, 1))
    time_calls(call, side, count)
    return time_calls(call, side, count)


def count_failures(names: list[str], measure_one: Callable[[str], None]) -> int:
    """Goes on after a failure, so that one run on a borrowed GPU shows all the others."""
    failures = 0
    for name in names:
        try:
            measure_one(name)
        except Exception as error:
            print(f"bench: '{name}' failed: {error!r}", file=sys.stderr)
            failures += 1
    return failures


def copy_bandwidth(side: Side, size: int, rounds: int) -> float:
    """Bytes read and written per second. PyTorch leaves a contiguous copy to cudaMemcpyAsync."""
    values = np.random.default_rng(0).random(size // 8, np.float32)
    source, target = side.place(values), side.place(values)
    seconds = [time_batch(lambda: target.copy_(source), side) for _ in range(rounds)]
    return 2 * values.nbytes / median(seconds)


def checked_idioms(name: str, contender: Contender, case: Case, host: Operands) -> list[Idiom]:
    library, side = contender
    inputs, out = [side.place(array) for array in host.inputs], side.place(host.out)
    operands = PlacedOperands(**vars(host), poison=partial(side.overwrite, out, host.out))
    offered = library.idioms(case, inputs, out)
    return [idiom for idiom in offered if passes(name, library, idiom, operands)]


def measure(case: Case, contenders: dict[str, Contender], rounds: int) -> Measurement:
    logger.info("%s", case.name)
    host = make_operands(case)
    host.reset()
    calls = {}
    for name, contender in contenders.items():
        if idioms := checked_idioms(name, contender, case, host):
            calls[name] = min(idioms, key=partial(time_batch, side=contender.side))
    history: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, seconds in history.items():
            seconds.append(time_batch(calls[name], contenders[name].side))
    return Measurement(case, {name: median(seconds) for name, seconds in history.items()})
