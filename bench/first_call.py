"""Prints the seconds of a process's first transposing assign, given an empty cache folder."""

import sys
import time

import numpy as np

import opweld as ow
from bench.process import THREADS


def main(cache: str) -> None:
    ow.configure(cache=cache)
    ow.set_num_threads(THREADS)
    source = np.random.default_rng(0).random((1000, 1000), np.float32).T
    target = np.ones(source.shape, source.dtype)  # Touched now, to leave page faults out.
    start = time.perf_counter()
    ow.assign(target, source)
    seconds = time.perf_counter() - start
    np.testing.assert_array_equal(target, source)
    if ow.info()["compilations"] == 0:
        sys.exit("the first call compiled nothing, so it was not cold")
    print(seconds)


if __name__ == "__main__":
    main(sys.argv[1])
