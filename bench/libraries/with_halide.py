"""The stencils of operators.py in Halide, under its autoschedulers, for the case's very sizes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import halide as hl
import numpy as np

from bench.libraries import Idiom
from bench.process import THREADS

AUTOSCHEDULERS = ("Adams2019", "Mullapudi2016")
for scheduler in AUTOSCHEDULERS:
    (plugin,) = Path(hl.__file__).parent.glob(f"lib*/libautoschedule_{scheduler.lower()}.*")
    hl.load_plugin(str(plugin))

j, i = hl.Var("j"), hl.Var("i")  # Halide names the innermost dimension first.


def stage(value: hl.Expr) -> hl.Func:
    function = hl.Func()
    function[j, i] = value
    return function


def neighbours_mean(u: hl.Func) -> hl.Expr:
    return hl.f32(0.25) * (u[j, i - 1] + u[j, i + 1] + u[j - 1, i] + u[j + 1, i])


def heat_periodic(u: hl.Buffer) -> hl.Func:
    return stage(neighbours_mean(hl.BoundaryConditions.repeat_image(u)))


def blur(x: hl.Buffer, k: hl.Buffer) -> hl.Func:
    clamped, taps = hl.BoundaryConditions.repeat_edge(x), range(k.width())
    t = stage(sum(k[d] * clamped[j, i + d - len(taps) // 2] for d in taps))
    return stage(sum(k[d] * t[j + d - len(taps) // 2, i] for d in taps))


def jacobi(x: hl.Buffer, steps: int) -> hl.Func:
    """A stage for each step, so that the scheduler may tile in time."""
    inside = (i > 0) & (i < x.height() - 1) & (j > 0) & (j < x.width() - 1)
    u = hl.BoundaryConditions.repeat_edge(x)
    for _ in range(steps):
        u = stage(hl.select(inside, hl.likely(neighbours_mean(u)), u[j, i]))
    return u


PIPELINES = {function.__name__: function for function in (heat_periodic, blur, jacobi)}


def scheduled(output: hl.Func, results: list[np.ndarray], scheduler: str) -> Idiom:
    target, buffer = hl.get_jit_target_from_environment(), hl.Buffer(results[0])
    output.set_estimates([(0, buffer.width()), (0, buffer.height())])
    pipeline, settings = hl.Pipeline(output), {"parallelism": str(THREADS)}
    pipeline.apply_autoscheduler(target, hl.AutoschedulerParams(scheduler, settings))

    def call() -> list[np.ndarray]:
        pipeline.realize(buffer)
        return results

    return call


def written(
    name: str, arguments: Sequence, results: list[np.ndarray], sizes: Sequence[int]
) -> Iterator[Idiom]:
    # Adams2019 searches for half a minute over Jacobi's stages, and finds nothing faster.
    schedulers = AUTOSCHEDULERS[1:] if name == "jacobi" else AUTOSCHEDULERS
    for scheduler in schedulers if name in PIPELINES else ():
        given = [hl.Buffer(x) if isinstance(x, np.ndarray) else x for x in arguments]
        yield scheduled(PIPELINES[name](*given), results, scheduler)
