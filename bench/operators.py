"""Operators of bench/ops as their authors first write them, each beside its one natural peer."""

import ctypes
import subprocess
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench import contest, models
from bench.contest import Check, Contest
from bench.libraries import SUBJECT, Idiom, load

TITLE = "Operators beside one peer"
LIBRARIES = (SUBJECT, "torch", "plain C")
COMPILER = ("cc", "-O3", "-march=native", "-fopenmp")
BLOCK = 128  # Of q4_matvec's weights, which share a scale.


@cache
def plain_c() -> ctypes.CDLL:
    with TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("plain.c"), Path(folder, "plain.so")
        subprocess.run([*COMPILER, "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def beside(
    name: str, inputs: list[np.ndarray], peer: str, theirs: Idiom, expected: np.ndarray
) -> Contest:
    """Integers must be exact."""
    ours = load(SUBJECT).user_operator(name)
    entries = {SUBJECT: lambda: lambda: [ours(*inputs)], peer: lambda: lambda: [theirs()]}

    def error(outputs: contest.Outputs) -> float:
        return models.relative_error(np.asarray(outputs[0]), expected)

    return Contest(entries, Check(error, models.TOLERANCE if expected.dtype.kind == "f" else 0))


def lstm(steps: int, batch: int, width: int) -> Contest:
    torch, rng = load("torch").torch, np.random.default_rng(0)
    x = rng.standard_normal((steps, batch, width), np.float32)
    shapes = (4 * width, width), (4 * width, width), (4 * width,)
    weights = [rng.standard_normal(shape, np.float32) / width**0.5 for shape in shapes]
    parameters = [*map(torch.from_numpy, weights), torch.zeros(4 * width)]
    given = torch.from_numpy(x), [torch.zeros(1, batch, width)] * 2, parameters

    def theirs() -> object:
        # With biases, one layer, no dropout, not training, one direction, and time first.
        return torch.lstm(*given, True, 1, 0.0, False, False, False)[0]

    return beside("lstm", [x, *weights], "torch", theirs, np.asarray(theirs()))


def int8_product(rows: int, depth: int, columns: int) -> Contest:
    torch, rng = load("torch").torch, np.random.default_rng(0)
    a, w = (rng.integers(-128, 128, (count, depth), np.int8) for count in (rows, columns))
    theirs = partial(torch._int_mm, torch.from_numpy(a), torch.from_numpy(w).T)
    exact = a.astype(np.float64) @ w.T.astype(np.float64)
    return beside("int8_product", [a, w], "torch", theirs, exact.astype(np.int32))


def q4_matvec(rows: int, depth: int) -> Contest:
    rng = np.random.default_rng(0)
    q = rng.integers(256, size=(rows, depth // 2), dtype=np.uint8)
    scale = rng.random((rows, depth // BLOCK), np.float32)
    x = rng.standard_normal(depth, np.float32)
    y, scratch = np.empty(rows, np.float32), np.empty_like(x)
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (q, scale, x, y, scratch)]

    def theirs() -> np.ndarray:
        plain_c().q4_matvec(*pointers, ctypes.c_int64(rows), ctypes.c_int64(depth))
        return y

    weights = np.stack([q & 15, q >> 4], -1).reshape(rows, depth) - 8.0
    expected = (weights * scale.repeat(BLOCK, 1)) @ x
    return beside("q4_matvec", [q, scale, x], "plain C", theirs, expected.astype(np.float32))


SHAPES: dict[Callable[..., Contest], list[tuple[int, ...]]] = {
    lstm: [(128, batch, 256) for batch in (1, 4, 32)],
    int8_product: [(512, 1024, 1024), (1, 4096, 4096)],
    q4_matvec: [(4096, 4096)],
}
CASES = {
    f"{case.__name__} {'x'.join(map(str, shape))}": partial(case, *shape)
    for case, shapes in SHAPES.items()
    for shape in shapes
}


def run(names: Sequence[str], folder: Path, rounds: int) -> None:
    contest.print_table(TITLE, LIBRARIES, names, lambda name: CASES[name](), rounds)
