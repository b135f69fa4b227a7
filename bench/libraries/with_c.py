"""The functions of plain.c, as the machine's C compiler builds them."""

import ctypes
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.libraries import Idiom

SOURCE = Path(__file__).parent.parent / "plain.c"
COMPILER = ("cc", "-O3", "-march=native", "-fopenmp")
# A fused multiply-add would change the counts of the set's chaotic points.
FLAGS = {"nbody": ["-ffast-math"], "mandelbrot": ["-ffp-contract=off"]}


@cache
def plain_c(*flags: str) -> ctypes.CDLL:
    """Links without the flags, as -ffast-math would make the whole process flush subnormals."""
    with TemporaryDirectory() as folder:
        code, library = Path(folder, "plain.o"), Path(folder, "plain.so")
        subprocess.run([*COMPILER, *flags, "-fPIC", "-c", SOURCE, "-o", code], check=True)
        subprocess.run([*COMPILER, "-shared", code, "-lm", "-o", library], check=True)
        return ctypes.CDLL(str(library))


def written(
    name: str, arguments: Sequence, results: list[np.ndarray], sizes: Sequence[int]
) -> Iterator[Idiom]:
    if function := getattr(plain_c(*FLAGS.get(name, [])), name, None):
        arrays = [x for x in (*arguments, *results) if isinstance(x, np.ndarray)]
        given = [*(array.ctypes for array in arrays), *map(ctypes.c_long, sizes)]

        def call() -> list[np.ndarray]:
            function(*given)
            return results

        yield call
