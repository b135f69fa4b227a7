"""What opweld costs apart from its kernels: a tiny call, and a first call."""

import subprocess
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import timeit

import numpy as np

from bench.process import THREADS, in_fresh_process

SMALL_ELEMENTS = 32
SMALL_CALLS = 20_000


def small_call_seconds(rounds: int) -> tuple[float, float]:
    """The seconds per call of a small `ow.assign`, and of `numpy.copyto`."""
    import opweld as ow

    source = np.arange(SMALL_ELEMENTS, dtype=np.float32)
    target = np.zeros_like(source)
    ow.assign(target, source)
    np.testing.assert_array_equal(target, source)

    def per_call(function: object) -> float:
        names = {"function": function, "target": target, "source": source}
        return timeit("function(target, source)", number=SMALL_CALLS, globals=names) / SMALL_CALLS

    return medians([(per_call(ow.assign), per_call(np.copyto)) for _ in range(rounds)])


def cold_call_seconds(rounds: int) -> tuple[float, float]:
    """The seconds of a first transposing `ow.assign`, and of compiling an empty C file."""
    return medians([(time_first_call(), time_empty_compilation()) for _ in range(rounds)])


def medians(pairs: list[tuple[float, float]]) -> tuple[float, float]:
    return median(pair[0] for pair in pairs), median(pair[1] for pair in pairs)


def first_call_seconds() -> float:
    import opweld as ow

    ow.set_num_threads(THREADS)
    source = np.random.default_rng(0).random((1000, 1000), np.float32).T
    target = np.ones(source.shape, source.dtype)  # Touched now, to leave page faults out.
    start = time.perf_counter()
    ow.assign(target, source)
    seconds = time.perf_counter() - start
    np.testing.assert_array_equal(target, source)
    if ow.info()["compilations"] == 0:
        raise RuntimeError("the first call compiled nothing, so it was not cold")
    return seconds


def time_first_call() -> float:
    with TemporaryDirectory() as cache:
        return in_fresh_process(first_call_seconds, OPWELD_CACHE=cache)


def time_empty_compilation() -> float:
    with TemporaryDirectory() as folder:
        Path(folder, "empty.c").touch()
        start = time.perf_counter()
        subprocess.run(["cc", "-c", "empty.c"], cwd=folder, check=True)
        return time.perf_counter() - start
