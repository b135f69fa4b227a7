"""What a model costs besides its steady time: the first run, compilations, and peak memory.

Each measurement has a process of its own.
"""

import sys
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

import numpy as np

from bench import generation, published, report, runners
from bench.libraries import SUBJECT
from bench.models import Feed
from bench.process import in_fresh_process, status_bytes
from bench.runners import PEER

NAMES = ("minilm", "minilm_quantized", "resnet50", "resnet50_qdq", "ppocr_rec")
MEMORY_NAMES = ("minilm_f16", "smollm2_q4", *generation.CONTEXTS)
RUNS = 3  # Before the peak is read.
SWEEP = ((1, 1), (1, 7), (2, 16), (4, 61), (5, 100), (8, 33), (1, 300))  # Batch and sequence.

Result = TypeVar("Result")


class Costs(NamedTuple):
    seconds: float  # Of the load and the first run.
    first_compilations: int
    later_compilations: int


class Memory(NamedTuple):
    peak: int
    idle: int  # After the imports.


def cold_warm_and_peer(function: Callable[..., Result], *arguments: object) -> list[Result]:
    """opweld with an empty kernel cache, opweld with what that left in it, and the peer."""
    with TemporaryDirectory() as cache:
        return [
            in_fresh_process(function, library, *arguments, OPWELD_CACHE=cache)
            for library in (SUBJECT, SUBJECT, PEER)
        ]


def resized(feed: Feed, batch: int, sequence: int) -> Feed:
    """Images keep their size."""
    return {
        name: np.resize(array, (batch, sequence) if array.ndim == 2 else (batch, *array.shape[1:]))
        for name, array in feed.items()
    }


def compilations() -> int:
    opweld = sys.modules.get("opweld")
    return int(opweld.info()["compilations"]) if opweld else 0


def first_costs(library: str, name: str, folder: Path) -> Costs:
    path, feed = published.fetch(name, folder)
    import_module(library)
    start = time.perf_counter()
    run = runners.OPENERS[library](path)
    run(feed)
    seconds, first = time.perf_counter() - start, compilations()
    if first:  # Only a cold cache shows what new sizes compile.
        for sizes in SWEEP:
            run(resized(feed, *sizes))
    return Costs(seconds, first, compilations() - first)


def run(names: Sequence[str], folder: Path, rounds: int) -> None:
    columns = ("Cold, ms", "Warm, ms", f"{PEER}, ms", "Compilations at first", "At new sizes")
    report.start_table("Load and first run", "Model", *columns)
    for name in names:
        published.fetch(name, folder)
        history = [cold_warm_and_peer(first_costs, name, folder) for _ in range(rounds)]
        seconds = (median(costs.seconds for costs in runs) for runs in zip(*history, strict=True))
        _, *counts = history[0][0]
        report.print_row(name, *map(report.milliseconds, seconds), *map(str, counts))


def memory_of_work(library: str, name: str, folder: Path, prompt: np.ndarray | None) -> Memory:
    """With a prompt, the work is a generation. Else it is a few runs."""
    path, feed = published.fetch(name, folder)
    import_module(library)
    idle = status_bytes("VmRSS")
    if prompt is None:
        run = runners.OPENERS[library](path)
        for _ in range(RUNS):
            run(feed)
    else:
        generation.generate(generation.GENERATORS[library](path, feed), prompt, generation.STEPS)
    return Memory(status_bytes("VmHWM"), idle)


def print_memory(case: str, folder: Path) -> None:
    context = generation.CONTEXTS.get(case)
    name, prompt = (
        (generation.MODEL, generation.prompt_of(context, folder)) if context else (case, None)
    )
    path, feed = published.fetch(name, folder)
    # A fed cache is part of the idle process, and the returned one is a token longer.
    fed = max((x.shape[2] for x in generation.cache_of(feed).values()), default=0)
    cache = generation.cache_bytes(feed, context + generation.STEPS if context else fed + 1)
    *ours, theirs = cold_warm_and_peer(memory_of_work, name, folder, prompt)
    size, (peak, idle) = path.stat().st_size, max(ours)
    shares = (f"{(x.peak - x.idle - cache) / size:.2f}" for x in (max(ours), theirs))
    report.print_row(case, *map(report.megabytes, (size, cache, idle, peak)), *shares)


def run_memory(names: Sequence[str], folder: Path, rounds: int) -> None:
    sizes = (f"{part}, MB" for part in ("File", "Cache", "Idle", "Peak"))
    report.start_table("Peak memory", "Case", *sizes, "Times the file", f"{PEER}, times the file")
    for name in names:
        print_memory(name, folder)
