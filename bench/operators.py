"""Operators of bench/ops as their authors first write them, each beside all its peers.

A peer's module has a function `written`, which yields its ways to compute an operator, if any.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench import contest, models, report
from bench.contest import Check, Contest
from bench.libraries import SUBJECT, Idiom, load
from bench.tables import DASH, DIFFERS, REFUSED
from bench.timing import time_interleaved, time_round

TITLE = "Operators as first written"
MASK_TITLE = "What a mask saves"
LIBRARIES = (SUBJECT, "torch", "torch.compile", "C", "halide")
REFERENCES = ("C", "torch")  # The first that has the operator is what all are checked against.
ROUND_SECONDS = 0.1
BLOCK = 128  # Of q4_matvec's weights, which share a scale.

Shape = tuple[int, ...]
Operands = tuple[list, list[np.ndarray]]  # The arguments, and empty results for C and Halide.


def generator(*seeds: int) -> np.random.Generator:
    return np.random.default_rng(seeds)


def normal(*shapes: Shape) -> list[np.ndarray]:
    return [generator(i).standard_normal(shape, np.float32) for i, shape in enumerate(shapes)]


def weights(*shapes: Shape) -> list[np.ndarray]:
    """Scaled so that a product with them keeps its size."""
    return [x / x.shape[-1] ** 0.5 for x in normal((), *shapes)[1:]]


def empty(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return np.empty(shape, dtype)


def rope_pairs(heads: int, tokens: int, width: int) -> Operands:
    x, angle = normal((1, heads, tokens, width), (tokens, width // 2))
    return [x, np.cos(angle), np.sin(angle)], [empty(*x.shape)]


def rms_backward(rows: int, width: int) -> Operands:
    given = normal((rows, width), (rows, width), (width,), (rows,))
    return given, [empty(rows, width), empty(width)]


def swiglu(rows: int, width: int, hidden: int) -> Operands:
    return normal((rows, width)) + weights((hidden, width), (hidden, width), (width, hidden)), []


def attention(heads: int, tokens: int, width: int) -> Operands:
    return normal(*((1, count, tokens, width) for count in (heads, heads // 4, heads // 4))), []


def attention_decode(batch: int, capacity: int, width: int) -> Operands:
    given = normal(*((batch, 4, count, width) for count in (4, capacity, capacity)))
    return [*given, np.linspace(64, min(capacity, 4000), batch, dtype=np.int32)], []


def mamba(steps: int, width: int, states: int) -> Operands:
    wide, narrow = (1, steps, width), (1, steps, states)
    u, dt, a, b, c = normal(wide, wide, (width, states), narrow, narrow)
    return [u, abs(dt) / 10, -abs(a), b, c], [empty(*wide)]


def lstm(steps: int, batch: int, width: int) -> Operands:
    return normal((steps, batch, width)) + weights(*[(4 * width, width)] * 2, (4 * width,)), []


def int8_product(rows: int, depth: int, columns: int) -> Operands:
    rng = generator(0)
    given = [rng.integers(-128, 128, (count, depth), np.int8) for count in (rows, columns)]
    return given, [empty(rows, columns, dtype=np.int32)]


def q4_matvec(rows: int, depth: int) -> Operands:
    q = generator(0).integers(256, size=(rows, depth // 2), dtype=np.uint8)
    return [q, *normal((rows, depth // BLOCK), (depth,))], [empty(rows)]


def conv3x3(batch: int, channels: int, side: int) -> Operands:
    return normal((batch, channels, side, side), (channels, channels, 3, 3)), []


def distances(rows: int, columns: int, depth: int) -> Operands:
    return normal((rows, depth), (columns, depth)), [empty(rows, columns)]


def histogram(count: int, bins: int) -> Operands:
    values = generator(0).integers(bins, size=count, dtype=np.int32)
    return [values, bins], [empty(bins, dtype=np.int32)]


def relaxation(side: int, steps: int) -> Operands:
    return [*normal((side, side)), steps], [empty(side, side)]


def edit_distance(*lengths: int) -> Operands:
    rng = generator(0)
    return [rng.integers(4, size=n, dtype=np.uint8) for n in lengths], [empty(dtype=np.int32)]


def blur(height: int, width: int) -> Operands:
    return normal((height, width), (9,)), [empty(height, width)]


def heat_periodic(side: int) -> Operands:
    return normal((side, side)), [empty(side, side)]


def nbody(bodies: int) -> Operands:
    p, mass = normal((bodies, 3), (bodies,))
    return [p, abs(mass)], [empty(bodies, 3)]


def csr(rows: int, longest: int = 0) -> Operands:
    """Every thousandth row may be long."""
    rng = generator(0)
    lengths = rng.integers(8, 25, rows)
    lengths[::1000] = np.maximum(lengths[::1000], longest)
    start = np.cumsum([0, *lengths], dtype=np.int32)
    column = rng.integers(rows, size=start[-1], dtype=np.int32)
    return [start, column, *normal(column.shape, (rows,))], [empty(rows)]


def mandelbrot(side: int, limit: int, centre: complex = -0.5, width: float = 3) -> Operands:
    offsets = np.linspace(-width / 2, width / 2, side)
    axes = [np.float32(middle + offsets) for middle in (centre.real, centre.imag)]
    return [*axes, limit], [empty(side, side, dtype=np.int32)]


def topk(rows: int, width: int, count: int) -> Operands:
    return [*normal((rows, width)), count], [empty(rows, count), empty(rows, count, dtype=np.int64)]


class Case(NamedTuple):
    operator: str  # Its file in bench/ops.
    draw: Callable[..., Operands]
    sizes: Shape
    note: str = ""

    @property
    def name(self) -> str:
        return f"{self.operator} {'x'.join(map(str, self.sizes))} {self.note}".strip()


def cases(draw: Callable[..., Operands], *shapes: Shape) -> list[Case]:
    return [Case(draw.__name__, draw, shape) for shape in shapes]


DEEP_ZOOM = partial(mandelbrot, centre=-0.743643887 + 0.131825904j, width=1e-4)
CASES = {
    case.name: case
    for case in [
        *cases(rope_pairs, (32, 2048, 128)),
        *cases(rms_backward, (4096, 2048)),
        *cases(swiglu, (512, 1024, 2816), (8, 1024, 2816), (1, 1024, 2816)),
        *cases(attention, (16, 2048, 64), (16, 8192, 64)),
        *cases(attention_decode, (8, 4096, 128)),
        *cases(mamba, (1024, 1536, 16)),
        *cases(lstm, (128, 32, 256), (128, 1, 256)),
        *cases(int8_product, (512, 1024, 1024), (1, 4096, 4096)),
        *cases(q4_matvec, (4096, 4096)),
        *cases(conv3x3, (8, 64, 56)),
        *cases(distances, (2048, 2048, 64)),
        *cases(histogram, (10_000_000, 256)),
        Case("jacobi", relaxation, (2048, 20)),
        Case("gauss_seidel", relaxation, (1024, 10)),
        *cases(edit_distance, (3000, 3000)),
        *cases(blur, (2160, 3840)),
        *cases(heat_periodic, (1024,)),
        *cases(nbody, (4096,)),
        *cases(csr, (100_000,)),
        Case("csr", partial(csr, longest=2000), (100_000,), "with long rows"),
        *cases(mandelbrot, (512, 2000)),
        Case("mandelbrot", DEEP_ZOOM, (512, 50_000), "deep"),
        *cases(topk, (32, 128_000, 50), (16_384, 64, 4)),
    ]
}
# What the causal mask saves: these are timed beside the same operator without it.
MASKED = {f"causal mask {case.sizes[1]}": case for case in CASES.values() if case.draw is attention}
NAMES = [*CASES, *MASKED]


def as_arrays(results: object) -> list[np.ndarray]:
    return list(map(np.asarray, results if isinstance(results, tuple | list) else [results]))


def fastest(idioms: Sequence[Idiom]) -> Idiom:
    idiom = min(idioms, key=time_round) if len(idioms) > 1 else idioms[0]
    return lambda: as_arrays(idiom())


def prepare(case: Case, libraries: Sequence[str]) -> Contest:
    """Integers must be exact."""
    arguments, results = case.draw(*case.sizes)

    def idioms(library: str) -> list[Idiom]:
        return list(load(library).written(case.operator, arguments, results, case.sizes))

    reference = next(chain.from_iterable(map(idioms, REFERENCES)))
    expected = [result.copy() for result in as_arrays(reference())]

    def error(outputs: contest.Outputs) -> float:
        pairs = zip(outputs, expected, strict=True)
        is_exact = all(np.array_equal(*pair) for pair in pairs if pair[1].dtype.kind != "f")
        return models.worst_error(outputs, expected) if is_exact else np.inf

    def entry(offered: list[Idiom]) -> Idiom:
        for result in results:
            result.fill(-1)  # The reference has left the answer there.
        return fastest(offered)

    entries = {name: partial(entry, offered) for name in libraries if (offered := idioms(name))}
    is_float = any(result.dtype.kind == "f" for result in expected)
    return Contest(entries, Check(error, models.TOLERANCE * is_float))


def print_mask(name: str, rounds: int) -> None:
    calls = {}
    for case in MASKED[name], MASKED[name]._replace(operator="attention_full"):
        passed, errors = contest.checked_calls(case.name, prepare(case, [SUBJECT]))
        if not passed:
            return report.print_row(name, DIFFERS if errors else REFUSED, DASH, DASH)
        calls[case.operator] = passed[SUBJECT]
    less, more = time_interleaved(calls, rounds, ROUND_SECONDS).values()
    report.print_row(name, *map(report.milliseconds, (less, more)), f"{less / more:.2f}")


def run(names: Sequence[str], folder: Path, rounds: int, libraries: Sequence[str]) -> None:
    def contest_of(name: str) -> Contest:
        return prepare(CASES[name], libraries)

    if timed := [name for name in names if name in CASES]:
        contest.print_table(TITLE, libraries, timed, contest_of, rounds, ROUND_SECONDS)
    if masked := [name for name in names if name in MASKED]:
        report.start_table(MASK_TITLE, "Case", "opweld, ms", "Unmasked, ms", "Relative time")
        for name in masked:
            print_mask(name, rounds)
