"""Threads that share two cores: with a busy process, and with PyTorch's own threads.

Figures are means, as a median would hide the few calls that wait for a whole time slice.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median

import numpy as np

from bench import published, report
from bench.libraries import Idiom
from bench.process import ALLOCATOR_TUNABLES, THREADS, in_fresh_process
from bench.timing import sample, wait_until_idle

NAMES = ("minilm",)
ROUND_SECONDS = 0.5


@contextmanager
def busy_process(processors: set[int]) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            os.sched_setaffinity(process.pid, processors)
            yield
        finally:
            process.kill()


def mean_seconds(call: Idiom, threads: int) -> float:
    import opweld as ow

    ow.set_num_threads(threads)
    wait_until_idle()
    sample(call, ROUND_SECONDS / 5)
    return mean(sample(call, ROUND_SECONDS))


def times(name: str, beside: str, call: Idiom, rounds: int) -> tuple[str, ...]:
    pairs = [(mean_seconds(call, 1), mean_seconds(call, THREADS)) for _ in range(rounds)]
    one, two = map(median, zip(*pairs, strict=True))
    return name, beside, f"{one * 1e6:.0f}", f"{two * 1e6:.0f}", f"{two / one:.2f}"


def cases(names: Sequence[str], folder: Path) -> dict[str, Idiom]:
    import opweld as ow

    x = np.random.default_rng(0).standard_normal((256, 1024), np.float32)
    y, large = np.empty_like(x), np.ones((2, 4 << 20), np.float32)
    calls: dict[str, Idiom] = {
        "softmax, 1 MB": lambda: ow.softmax(x, out=y),
        "copy, 16 MB": lambda: ow.assign(large[0], large[1]),
    }
    for name in names:
        path, feed = published.fetch(name, folder)
        model = ow.load(path)
        calls[name] = lambda model=model, feed=feed: model.run(feed)
    return calls


def after_pytorch() -> Callable[[Idiom], Idiom]:
    import torch

    x = torch.ones(256, 1024)
    y = torch.empty_like(x)
    return lambda call: lambda: (torch.softmax(x, -1, out=y), call())


def measure(names: Sequence[str], folder: Path, rounds: int) -> list[tuple[str, ...]]:
    processors, in_turn, rows = os.sched_getaffinity(0), after_pytorch(), []
    for name, call in cases(names, folder).items():
        rows.append(times(name, "nothing", call, rounds))
        with busy_process(processors):
            rows.append(times(name, "a busy process", call, rounds))
        with busy_process({max(processors)}):
            rows.append(times(name, "the same, pinned", call, rounds))
        rows.append(times(name, "PyTorch, in turn", in_turn(call), rounds))
    return rows


def run(names: Sequence[str], folder: Path, rounds: int) -> None:
    """In a fresh process, where PyTorch's idle threads spin for as long as they do for users."""
    columns = ("Case", "Beside", "1 thread, µs", f"{THREADS} threads, µs", "Relative time")
    report.start_table("Sharing the cores", *columns)
    variables = {"KMP_BLOCKTIME": None, "GLIBC_TUNABLES": ALLOCATOR_TUNABLES}
    for row in in_fresh_process(measure, names, folder, rounds, **variables):
        report.print_row(*row)
