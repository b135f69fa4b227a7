"""Times published models: opweld beside ONNX Runtime and OpenVINO, and beside its standalone C."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench import contest, models, published, runners
from bench.contest import Check, Contest, Entry, Outputs
from bench.models import Feed
from bench.runners import OPENERS, PEER, Opener, Runner
from bench.standalone import Standalone

TOLERANCE = 1e-3
NARROW_FACTOR = 1.5  # Times ONNX Runtime's distance from the float original.
# With frames of 1,024, two of ONNX Runtime's own levels of optimisation differ by 0.29 on Kokoro.
SPECTRUM_TOLERANCE, FRAME = 0.1, 512
DURATION_TOLERANCE = 0.05  # Narrow weights round a few durations the other way.
STANDALONE_NAMES = ("minilm", "resnet50")


def mean_spectrum(sound: np.ndarray) -> np.ndarray:
    frames = sound.ravel()[: sound.size // FRAME * FRAME].reshape(-1, FRAME)
    return np.abs(np.fft.rfft(frames * np.hanning(FRAME))).mean(0)


def spectrum_error(actual: Outputs, expected: Outputs, duration_tolerance: float = 0) -> float:
    """Kokoro's phases are chaotic: it takes those of bins that hold only rounding noise."""
    if abs(actual[0].size / expected[0].size - 1) > duration_tolerance:
        return np.inf
    return models.relative_error(mean_spectrum(actual[0]), mean_spectrum(expected[0]))


def float_check(name: str, peer: Outputs) -> Check:
    if name == "kokoro":
        return Check(partial(spectrum_error, expected=peer), SPECTRUM_TOLERANCE)
    return Check(partial(models.worst_error, expected=peer), TOLERANCE)


def narrow_check(name: str, peer: Outputs, original: Outputs) -> Check:
    """Rounding to few bits magnifies small differences, so two right results need not be close.

    Only the first output counts, as tools order a cache's tensors in different ways.
    """

    def error(outputs: Outputs) -> float:
        if published.ORIGINALS[name] == "kokoro":
            return spectrum_error(outputs, original, DURATION_TOLERANCE)
        return models.relative_error(outputs[0], original[0])

    return Check(error, NARROW_FACTOR * error(peer))


def entry(opener: Opener, path: Path, feed: Feed) -> Entry:
    return lambda: partial(opener(path), feed)


def beside_peers(folder: Path, name: str) -> Contest:
    path, feed = published.fetch(name, folder)
    peer = partial(runners.on_onnxruntime(path), feed)
    if name in published.ORIGINALS:
        original, its_feed = published.fetch(published.ORIGINALS[name], folder)
        check = narrow_check(name, peer(), runners.on_onnxruntime(original)(its_feed))
    else:
        check = float_check(name, peer())
    entries = {library: entry(opener, path, feed) for library, opener in OPENERS.items()}
    return Contest(entries | {PEER: lambda: peer}, check)


def run_models(names: Sequence[str], folder: Path, rounds: int) -> None:
    for title, group in published.GROUPS.items():
        if chosen := [name for name in group if name in names]:
            contest.print_table(title, list(OPENERS), chosen, partial(beside_peers, folder), rounds)


def as_standalone(path: Path) -> Runner:
    with TemporaryDirectory() as folder:
        built = Standalone(path, Path(folder))
    return lambda feed: list(built.run(feed).values())


def beside_the_library(folder: Path, name: str) -> Contest:
    path, feed = published.fetch(name, folder)
    library = partial(runners.on_opweld(path), feed)
    entries = {"standalone": entry(as_standalone, path, feed), "`model.run`": lambda: library}
    return Contest(entries, Check(partial(models.worst_error, library()), models.TOLERANCE))


def run_standalone(names: Sequence[str], folder: Path, rounds: int) -> None:
    prepare = partial(beside_the_library, folder)
    contest.print_table("Standalone C", ("standalone", "`model.run`"), names, prepare, rounds)
