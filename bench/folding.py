"""`ow.fold` from file to file: beside onnxslim on exported models, and alone on long graphs."""

import gc
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime

import opweld as ow
from bench import fold_memory, long_graphs, models, report
from bench.measure import WrongResultError
from bench.process import THREADS
from bench.report import milliseconds

CASES = (*models.NAMES, *long_graphs.KINDS)
PACKAGES = (*models.EXPORT_PACKAGES, "onnx", "onnxruntime", "onnxslim")
LENGTHS = (10_000, 100_000)
MODEL_COLUMNS = (
    *("Model", "MB", "Nodes", "After opweld", "After onnxslim", "Size change", "Error"),
    *("opweld, ms", "onnxslim, ms", "Ratio", "Plain copy, ms", "Allocated, MB"),
)

Writer = Callable[[Path], object]


def slim(source: Path, target: Path) -> None:
    """Given the target, onnxslim would also spend time on a summary of both models."""
    import onnxslim

    onnx.save(onnxslim.slim(str(source), model_check=False), target)


def copy(source: Path, target: Path) -> None:
    """The least that a writer must do."""
    for file in models.files(source):
        shutil.copyfile(file, f"{target}{file.name.removeprefix(source.name)}")


def time_writers(writers: list[Writer], targets: list[Path], rounds: int) -> list[float]:
    """Each writer's median seconds. They take turns, and each writes a file that is not there."""
    history: list[list[float]] = [[] for _ in writers]
    for _ in range(rounds):
        for writer, target, seconds in zip(writers, targets, history, strict=True):
            for file in models.files(target):
                file.unlink()
            gc.collect()
            start = time.perf_counter()
            writer(target)
            seconds.append(time.perf_counter() - start)
    return [median(seconds) for seconds in history]


def node_count(model: Path) -> int:
    return len(onnx.load(model, load_external_data=False).graph.node)


def byte_count(model: Path) -> int:
    return sum(file.stat().st_size for file in models.files(model))


def outputs(model: Path, feeds: list[models.Feed]) -> list[np.ndarray]:
    """ONNX Runtime's own rewrites are off: they could make two different graphs the same."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return [output for feed in feeds for output in session.run(None, feed)]


def checked_error(source: Path, folded: Path) -> float:
    onnx.checker.check_model(folded, full_check=True)
    feeds = models.feeds(source)
    error = models.worst_error(outputs(folded, feeds), outputs(source, feeds))
    if error > models.TOLERANCE:
        raise WrongResultError(f"{source.name}, once folded, is off by {error:.1e}")
    return error


def allocated_bytes(source: Path, target: Path) -> int:
    command = [sys.executable, "-m", fold_memory.__name__, source, target]
    environment = os.environ | {"GLIBC_TUNABLES": fold_memory.TUNABLES}
    return int(subprocess.check_output(command, cwd=models.ROOT, env=environment))


def measure_model(name: str, source: Path, scratch: Path, rounds: int) -> None:
    ours, theirs = scratch / "folded.onnx", scratch / "slim.onnx"
    allocated = allocated_bytes(source, ours)
    error = checked_error(source, ours)
    writers = [partial(writer, source) for writer in (ow.fold, slim, copy)]
    folding, slimming, copying = time_writers(
        writers, [ours, theirs, scratch / "copy.onnx"], rounds
    )
    report.print_row(
        name,
        f"{byte_count(source) / 1e6:.1f}",
        *(str(node_count(model)) for model in (source, ours, theirs)),
        f"{byte_count(ours) / byte_count(source) - 1:+.2%}",
        report.error_text(error),
        milliseconds(folding),
        milliseconds(slimming),
        f"{slimming / folding:.1f}",
        milliseconds(copying),
        f"{allocated / 1e6:.1f}",
    )


def warm_up(scratch: Path) -> None:
    """onnxslim imports most of itself at its first call, which is not to be timed."""
    source = scratch / "short.onnx"
    for kind in long_graphs.KINDS:
        onnx.save(long_graphs.long_graph(kind, 10), source)
        for writer in (ow.fold, slim):
            writer(source, scratch / "warm.onnx")
    gc.freeze()


def run_models(names: list[str], folder: Path, scratch: Path, rounds: int) -> None:
    try:
        versions = ", ".join(f"{package} {version(package)}" for package in PACKAGES)
    except PackageNotFoundError as error:
        sys.exit(f"bench: the fold section needs {error.name}; run scripts/peers")
    sources = models.exported(names, folder=folder)
    warm_up(scratch)
    report.start_table("Folding exported models", *MODEL_COLUMNS)
    for name, source in sources.items():
        measure_model(name, source, scratch, rounds)
    print(f"\nWith {versions}.")


def measure_scaling(kind: str, scratch: Path, rounds: int) -> None:
    sources = [scratch / f"long{length}.onnx" for length in LENGTHS]
    targets = [scratch / f"folded{length}.onnx" for length in LENGTHS]
    for length, source in zip(LENGTHS, sources, strict=True):
        onnx.save(long_graphs.long_graph(kind, length), source)
    seconds = time_writers([partial(ow.fold, source) for source in sources], targets, rounds)
    times = map(milliseconds, seconds)
    report.print_row(kind, *times, f"{seconds[1] / seconds[0]:.1f}", str(node_count(targets[1])))


def run_scaling(kinds: list[str], scratch: Path, rounds: int) -> None:
    columns = [f"{length:,} nodes, ms" for length in LENGTHS]
    report.start_table("Folding long graphs", "Graph", *columns, "Ratio", "Nodes left")
    for kind in kinds:
        measure_scaling(kind, scratch, rounds)


def run(cases: Sequence[str], folder: Path, rounds: int) -> None:
    with TemporaryDirectory() as scratch:
        if names := [case for case in cases if case in models.NAMES]:
            run_models(names, folder, Path(scratch), rounds)
        if kinds := [case for case in cases if case in long_graphs.KINDS]:
            run_scaling(kinds, Path(scratch), rounds)
