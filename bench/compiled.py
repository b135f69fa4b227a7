"""PyTorch modules under `torch.compile`: opweld's back end beside Inductor, and beside neither."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench import contest, report
from bench.libraries import SUBJECT, Idiom
from bench.process import in_fresh_process

NAMES = ("minilm, 1 x 128", "resnet18, 1 image", "transformer, training on 8 x 128")
EAGER, INDUCTOR = "torch", "inductor"
LIMIT = 1e-3


def make_step(library: str, name: str) -> Idiom:
    import torch

    from bench import torch_models

    options = {"strict": True} if library == SUBJECT else None
    compiler = partial(torch.compile, backend=library, fullgraph=True, options=options)
    return torch_models.make_step(
        torch_models.CASES[name], (lambda module: module) if library == EAGER else compiler
    )


def prepare(name: str) -> contest.Contest:
    expected = [tensor.numpy() for tensor in make_step(EAGER, name)()]

    def error(found: contest.Outputs) -> float:
        pairs = zip(map(np.asarray, found), expected, strict=True)
        return max(float(np.linalg.norm(x - y) / np.linalg.norm(y)) for x, y in pairs)

    entries = {library: partial(make_step, library, name) for library in (SUBJECT, INDUCTOR, EAGER)}
    return contest.Contest(entries, contest.Check(error, LIMIT))


def first_call_seconds(library: str, name: str) -> float:
    """With `torch.compile` itself, but not the import of Dynamo, which both need."""
    import torch._dynamo  # noqa: F401

    make_step(EAGER, name)  # Imports what the module needs.
    start = time.perf_counter()
    make_step(library, name)()
    return time.perf_counter() - start


def cold_seconds(library: str, name: str) -> float:
    """Inductor keeps its precompiled headers among the temporary files."""
    with TemporaryDirectory() as empty:
        folders = dict.fromkeys(("OPWELD_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), empty)
        return in_fresh_process(
            first_call_seconds, library, name, TORCHINDUCTOR_COMPILE_THREADS=None, **folders
        )


def run(names: Sequence[str], folder: Path, rounds: int) -> None:
    contest.print_table("torch.compile", (SUBJECT, INDUCTOR, EAGER), names, prepare, rounds, 0.5)


def run_cold(names: Sequence[str], folder: Path, rounds: int) -> None:
    columns = f"{SUBJECT}, s", f"{INDUCTOR}, s", "Share of its time"
    report.start_table("First call of torch.compile", "Model", *columns)
    for name in names:
        own, other = (cold_seconds(library, name) for library in (SUBJECT, INDUCTOR))
        report.print_row(name, f"{own:.1f}", f"{other:.1f}", f"{own / other:.2f}")
