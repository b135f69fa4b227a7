"""Runs a case one way, in a process of its own, so that a crash or a hang is a finding too."""

import os
import random
import signal
import traceback
from dataclasses import dataclass

import numpy as np

import opweld as ow
from backends import BEST, COMPILED, LARGER_THAN_ANY_TENSOR, THREAD_COUNTS
from oracle import DTYPES, assert_same

from . import operands
from .intervals import HELD_AS
from .on_device import call_on_device
from .text import text_of

HANG_SECONDS = 60
# Small caches make small tensors stream, and shrink the tiles.
CACHE_BYTES = [LARGER_THAN_ANY_TENSOR, None, None, 0, 0, 1 << 16]
# Cheap launches make small loops those of the plan.
LAUNCH_COSTS = [None, None, 0, 0, 32]


@dataclass(frozen=True)
class Way:
    name: str
    settings: dict
    thread_counts: tuple
    home: str = ""  # the GPU that holds the tensors, if the host does not


def ways_of(seed, compilers, gpu):
    """`compilers` maps each compiler's name to what may stand for it, the quickest last."""
    draw = random.Random(seed)

    def target(share_of_best, choose):
        backend = BEST if draw.random() < share_of_best else draw.choice(COMPILED)
        compiler, cache_bytes = choose(compilers[backend.compiler]), draw.choice(CACHE_BYTES)
        return {"device": "cpu", "isa": backend.isa, "cc": compiler, "cache_bytes": cache_bytes}

    threads = tuple(draw.sample(THREAD_COUNTS, 2))
    loops = {"launch_cost": random.Random(f"loops {seed}").choice(LAUNCH_COSTS)}
    return [
        Way("eval", {"device": "eval"}, threads[:1]),
        Way("unfused", {**target(0.75, lambda choices: choices[-1]), "fuse": False}, threads[:1]),
        Way("fused", target(0.5, draw.choice) | loops, threads),
        Way(
            "gpu",
            {"device": gpu, "fuse": draw.random() < 0.9} | loops,
            threads,
            gpu * (seed % 3 > 0),
        ),
    ]


def assert_allowed(tensor, actual, allowed):
    assert (actual.dtype, actual.shape) == (DTYPES[tensor.type], allowed.low.shape), tensor.name
    if tensor.type == "bool":
        assert (actual.view(np.uint8) <= 1).all(), f"{tensor.name} has bytes other than 0 and 1"
    values = actual.astype(HELD_AS[tensor.type])
    wrong = ~allowed.allows(values)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        wanted = " to ".join(dict.fromkeys([str(allowed.low[at]), str(allowed.high[at])]))
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} elements of {tensor.name} are wrong; "
            f"at {list(at)}, {values[at]} should be {wanted}"
        )


def call(case, operator, rng, home):
    """The outputs, or None after an index error. Either way, nothing else may have changed."""
    memory, arguments = operands.place(case, rng)
    try:
        returned = (
            call_on_device(operator, memory, arguments, home) if home else operator(**arguments)
        )
    except ow.SubscriptError:
        if case.expected is not None:
            raise
        outputs = None
    else:
        assert case.expected is not None, "there was no index error"
        returned = returned if isinstance(returned, tuple) else (returned,)
        outputs = {tensor: arguments.get(tensor.name) for tensor in case.outputs}
        outputs |= dict(zip(case.program.results, returned, strict=False))
    for tensor, guarded in memory.items():
        if tensor in case.outputs:
            guarded.assert_holds(guarded.array)
        else:
            axis = operands.repeated_axis(case, tensor)
            guarded.assert_holds(operands.first_slice(case.inputs[tensor], axis))
    return outputs


def check(case, way):
    ow.configure(**way.settings)
    operator, first = ow.compile(text_of(case.program)).f, None
    for threads in way.thread_counts:
        ow.set_num_threads(threads)
        outputs = call(case, operator, operands.generator(case, str(threads)), way.home) or {}
        first = first or outputs
        for tensor, actual in outputs.items():
            assert_allowed(tensor, actual, case.expected[tensor])
            try:
                assert_same(actual, first[tensor])
            except AssertionError as error:
                raise AssertionError(
                    f"{tensor.name} depends on threads or address: {error}"
                ) from None


def fault_of(case, way, check=check):
    """What went wrong, with its kind before the first colon; empty if nothing did."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(HANG_SECONDS)
            with np.errstate(all="ignore"):
                check(case, way)
        except (ow.Error, AssertionError) as error:
            os.write(writing, f"{type(error).__name__}: {error}".encode())
        except BaseException:
            os.write(writing, traceback.format_exc().encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        message = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        return f"{signal.Signals(-status).name}: the process was killed"
    return f"Exit: the process ended with status {status}" if status else message
