"""Forward and backward passes together, through PyTorch's autograd, beside PyTorch's own."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench import contest, models, operators, report
from bench.contest import Check, Contest
from bench.libraries import SUBJECT, Idiom
from bench.operators import generator, normal
from bench.process import in_fresh_process, status_bytes

TITLE, MEMORY_TITLE = "Forward and backward", "Peak memory of forward and backward"
DERIVED_TITLE = "A derived gradient beside a written one"
LIBRARIES = (SUBJECT, "torch", "torch.compile")
OPS = Path(__file__).parent / "ops"
ROWS, WIDTH = 4096, 2048


class Case(NamedTuple):
    make: Callable[[], list[np.ndarray]]
    constants: tuple[int, ...] = ()  # The arguments that need no gradient.


def written(name: str, *sizes: int) -> Callable[[], list[np.ndarray]]:
    return lambda: getattr(operators, name)(*sizes)[0]


CASES = {
    "softmax": Case(lambda: normal((ROWS, WIDTH))),
    "layer_norm": Case(lambda: normal((ROWS, WIDTH), (WIDTH,), (WIDTH,))),
    "rms_norm": Case(lambda: normal((ROWS, WIDTH), (WIDTH,))),
    "cross_entropy": Case(
        lambda: [*normal((512, 32000)), generator(1).integers(0, 32000, 512)], constants=(1,)
    ),
    "swiglu": Case(written("swiglu", 512, 1024, 2816)),
    "rope_pairs": Case(written("rope_pairs", 32, 2048, 128), constants=(1, 2)),
    "attention": Case(lambda: normal((1, 16, 2048, 64), (1, 4, 2048, 64), (1, 4, 2048, 64))),
    "mamba": Case(written("mamba", 1024, 1536, 16)),
}
NAMES = tuple(CASES)


def own_operator(name: str) -> Callable:
    import opweld as ow

    path = OPS / f"{name}.ow"
    return getattr(ow.compile(path.read_text()) if path.exists() else ow, name)


def peer_function(name: str, library: str) -> Callable:
    import torch
    from torch.nn import functional

    from bench.libraries import torch_operators as peers

    wrap = partial(torch.compile, dynamic=False) if library == "torch.compile" else lambda f: f
    if name == "mamba":
        return partial(stacked_scan, wrap(peers.mamba_step))
    standard = {
        "softmax": lambda x: x.softmax(-1),
        "layer_norm": lambda x, gain, bias: functional.layer_norm(x, gain.shape, gain, bias),
        "rms_norm": lambda x, gain: functional.rms_norm(x, gain.shape, gain, 1e-5),
        "cross_entropy": partial(functional.cross_entropy, reduction="none"),
    }
    table = peers.EAGER | standard | (peers.COMPILABLE if library == "torch.compile" else {})
    return wrap(table[name])


def stacked_scan(step: Callable, u, dt, a, b, c):
    """Stores into slices of one result would make the backward pass quadratic."""
    import torch

    h, outputs = u.new_zeros(len(u), *a.shape), []
    for now in zip(*(x.unbind(1) for x in (u, dt, b, c)), strict=True):
        h, y = step(h, a, *now)
        outputs.append(y)
    return torch.stack(outputs, 1)


def training_step(name: str, library: str) -> Idiom:
    """It gives the result, and the gradients for a fixed seed."""
    import torch

    function = own_operator(name) if library == SUBJECT else peer_function(name, library)
    inputs = [torch.from_numpy(array) for array in CASES[name].make()]
    wanted = [x.requires_grad_() for i, x in enumerate(inputs) if i not in CASES[name].constants]
    shape = inputs[1 if name == "cross_entropy" else 0].shape
    seed = torch.from_numpy(generator(99).standard_normal(shape, np.float32))

    def step() -> list[np.ndarray]:
        y = function(*inputs)
        return [x.detach().numpy() for x in (y, *torch.autograd.grad(y, wanted, seed))]

    return step


def near(expected: contest.Outputs) -> Check:
    return Check(partial(models.worst_error, expected=expected), 1e-4)


def prepare(name: str) -> Contest:
    entries = {library: partial(training_step, name, library) for library in LIBRARIES}
    return Contest(entries, near(training_step(name, "torch")()))


def peak_bytes(name: str, library: str) -> int:
    """Above the inputs, in a step after the one that compiles."""
    import opweld as ow

    step = training_step(name, library)
    step()
    ow.trim_memory()
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again.
    before = status_bytes("VmRSS")
    step()
    return status_bytes("VmHWM") - before


def print_memory(names: Sequence[str]) -> None:
    report.start_table(MEMORY_TITLE, "Case", *(f"{library}, MB" for library in LIBRARIES))
    for name in names:
        # Every large block goes back to the system when it is freed.
        peaks = (
            in_fresh_process(peak_bytes, name, library, MALLOC_MMAP_THRESHOLD_="65536")
            for library in LIBRARIES
        )
        report.print_row(name, *(f"{peak / 1e6:.0f}" for peak in peaks))


def prepare_derived(_: str) -> Contest:
    """The written one is given each row's scale, which the derived one computes again."""
    import opweld as ow

    x, d_y, gain = normal((ROWS, WIDTH), (ROWS, WIDTH), (WIDTH,))
    scale = 1 / np.sqrt((x * x).mean(1) + np.float32(1e-5))
    by_hand = partial(own_operator("rms_backward"), d_y, x, gain, scale)
    derived = partial(ow.grad(ow.rms_norm), x, gain, d_y)
    entries = {"derived": lambda: derived, "written": lambda: by_hand}
    return Contest(entries, near(by_hand()))


def run(names: Sequence[str], _: Path, rounds: int) -> None:
    import torch

    torch.set_grad_enabled(True)  # An earlier section may have switched it off.
    contest.print_table(TITLE, LIBRARIES, names, prepare, rounds)
    print_memory(names)
    if "rms_norm" in names:
        contest.print_table(
            DERIVED_TITLE, ("derived", "written"), ["rms_norm"], prepare_derived, rounds
        )
