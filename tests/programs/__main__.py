"""Holds random programs to the oracle: fused, unfused, on the evaluator or on a GPU."""

import argparse
import functools
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tools
from backends import COMPILERS

from . import gradients, operands
from .cases import draw_case
from .shrink import shrink
from .text import text_of
from .trial import fault_of, ways_of

WAYS = ["eval", "unfused", "fused"]


def read_options():
    parser = argparse.ArgumentParser("scripts/fuzz", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0, help="that of the first program")
    add("--count", type=int, default=100)
    add("--processes", type=int, default=1)
    add("--statements", type=int, default=4, help="about the most in a program")
    add(
        "--ways", nargs="+", choices=[*WAYS, "gpu"], help="all but gpu, or with --device that alone"
    )
    add("--device", metavar="cuda|opencl", help="the GPU")
    add("--gradients", action="store_true", help="hold their gradients to finite differences")
    add("--quick-compile", action="store_true", help="-O0, but for one fused program in four")
    add("--shrink", type=int, default=60, metavar="TRIALS", help="the most for one failure")
    add("--show", action="store_true", help="print the programs that pass too")
    options = parser.parse_args()
    options.ways = options.ways or (["gpu"] if options.device else WAYS)
    return options


def compilers_in(folder, is_quick):
    """The last -O on a command line counts, so a wrapper can override opweld's."""
    choices = {}
    for name in COMPILERS:
        wrapper = Path(folder, f"{name}-O0")
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which(name)} "$@" -O0\n')
        wrapper.chmod(0o700)
        choices[name] = [name, *[str(wrapper) if is_quick else name] * 3]
    return choices


def report(case, way, fault):
    settings = f"{way.settings}, threads {way.thread_counts}"
    return f"{text_of(case.program)}{operands.describe(case)}\n{settings}\n{fault}\n"


def try_seed(options, compilers, seed):
    """Whether it passed, and what to print."""
    try:
        case = (gradients.draw_smooth if options.gradients else draw_case)(seed, options.statements)
    except Exception:
        return False, f"=== seed {seed} fails, in the generator\n{traceback.format_exc()}"
    try_way = gradients.gradient_fault if options.gradients else fault_of
    for way in ways_of(seed, compilers, options.device or "opencl"):
        if way.name in options.ways and (fault := try_way(case, way)):
            text = f"=== seed {seed} fails, {way.name}\n{report(case, way, fault)}"
            small, fault = shrink(case, way, fault, options.shrink, try_way)
            return False, text + f"--- shrunk\n{report(small, way, fault)}" * (small is not case)
    return True, f"=== seed {seed}\n{report(case, way, 'passes')}" * options.show


def main():
    options, start, failed = read_options(), time.monotonic(), []
    seeds = range(options.seed, options.seed + options.count)
    with tempfile.TemporaryDirectory(prefix="opweld-fuzz-") as folder:
        os.environ.setdefault("OPWELD_CACHE", folder)
        os.environ.update(tools.pocl_settings(os.environ["OPWELD_CACHE"]))
        work = functools.partial(try_seed, options, compilers_in(folder, options.quick_compile))
        with ProcessPoolExecutor(options.processes, multiprocessing.get_context("fork")) as pool:
            for seed, (passed, text) in zip(seeds, pool.map(work, seeds), strict=True):
                print(text, end="", flush=True)
                failed += [seed] * (not passed)
    rate = 60 * len(seeds) / (time.monotonic() - start)
    print(f"{len(seeds) - len(failed)} of {len(seeds)} programs pass ({rate:.0f} a minute)")
    return f"failing seeds: {' '.join(map(str, failed))}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
