"""The ways in which this machine can compute a call."""

import itertools
import re
import shutil
from dataclasses import dataclass

import opweld as ow

LARGER_THAN_ANY_TENSOR = 1 << 50
THREAD_COUNTS = (1, 2, 5)


@dataclass(frozen=True)
class Backend:
    device: str
    isa: str | None = None
    compiler: str | None = None
    streams: bool = False

    def __str__(self):
        if self.device != "cpu":
            return self.device
        return f"{self.isa}.{self.compiler}" + (".streaming" if self.streams else "")

    @property
    def is_compiled(self):
        return self.device != "eval"

    @property
    def is_gpu(self):
        return self.device not in ("eval", "cpu")

    def activate(self):
        ow.configure(
            device=self.device,
            isa=self.isa,
            cc=self.compiler,
            cache_bytes=0 if self.streams else LARGER_THAN_ANY_TENSOR,
        )


COMPILERS = [name for name in ("gcc", "clang") if shutil.which(name)] or ["cc"]
BEST_ISA = ow.info()["isa"]
EVALUATOR = Backend("eval")
OPENCL = Backend("opencl")
BEST = Backend("cpu", BEST_ISA, COMPILERS[0])
# Sets that differ only in their dots share all other code, so one of each kind is enough.
ISAS = list({re.sub("vnni|dot", "", isa): isa for isa in ow.info()["isas"][::-1]}.values())[::-1]
COMPILED = [
    Backend("cpu", isa, compiler, streams)
    for isa in ISAS
    for compiler in COMPILERS
    for streams in (False, True)
    if isa != "portable512" or compiler == "clang"  # GCC is slow to split such wide vectors
]
ALL = [EVALUATOR, *COMPILED, OPENCL]


def in_turn(random, best_first):
    """The compiled back ends, shuffled so that each vector set comes once before any repeats."""
    shuffled = random.sample(COMPILED, len(COMPILED))
    if best_first:
        shuffled.sort(key=lambda backend: backend != BEST)
    by_isa = {}
    for backend in shuffled:
        by_isa.setdefault(backend.isa, []).append(backend)
    return [
        backend for turn in itertools.zip_longest(*by_isa.values()) for backend in turn if backend
    ]


def each_thread_count():
    for count in THREAD_COUNTS:
        ow.set_num_threads(count)
        yield count
