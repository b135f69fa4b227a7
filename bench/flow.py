"""Models with branches, recurrence and shapes from data, and a recurrence in .ow."""

import logging
from functools import partial
from pathlib import Path

import numpy as np

from bench import models, published, report, runners
from bench.libraries import SUBJECT, Idiom
from bench.measure import WrongResultError
from bench.process import THREADS
from bench.timing import time_interleaved

MODELS = ("silero_vad", "lstm", "piper", "kokoro")
BATCHES = {f"lstm.ow, batch {batch}": batch for batch in (1, 4, 32)}
NAMES = (*MODELS, *BATCHES)
OPENERS = runners.OPENERS | {"openvino": runners.on_openvino}
ROUND_SECONDS = 0.2
TOLERANCE = 1e-3
# With frames of 1,024, two of ONNX Runtime's own levels of optimisation differ by 0.29 on Kokoro.
SPECTRUM_TOLERANCE, FRAME = 0.1, 512
STEPS, WIDTH = 128, 256
logger = logging.getLogger(__name__)


def mean_spectrum(sound: np.ndarray) -> np.ndarray:
    frames = sound.ravel()[: sound.size // FRAME * FRAME].reshape(-1, FRAME)
    return np.abs(np.fft.rfft(frames * np.hanning(FRAME))).mean(0)


def checked_error(name: str, actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    tolerance = TOLERANCE
    if name == "kokoro" and actual[0].shape == expected[0].shape:
        # Its phases are chaotic: ONNX Runtime's own levels of optimisation disagree on them.
        actual, expected = [mean_spectrum(actual[0])], [mean_spectrum(expected[0])]
        tolerance = SPECTRUM_TOLERANCE
    error = models.worst_error(actual, expected)
    if error > tolerance:
        raise WrongResultError(f"the outputs of {name} differ by {error:.1e}")
    return error


def time_calls(
    name: str, calls: dict[str, Idiom], columns: list[str], error: float, rounds: int
) -> float:
    """Prints a row, and returns how many times faster opweld is than the fastest peer."""
    seconds = time_interleaved(calls, rounds, ROUND_SECONDS)
    ratio = min(time for library, time in seconds.items() if library != SUBJECT) / seconds[SUBJECT]
    times = (f"{seconds[key] * 1e3:.3f}" if key in seconds else report.DASH for key in columns)
    report.print_row(name, *times, f"{ratio:.2f}", report.error_text(error))
    return ratio


def measure_model(name: str, folder: Path, rounds: int) -> float:
    path, feed = published.fetch(name, folder)
    calls = {library: partial(opener(path), feed) for library, opener in runners.OPENERS.items()}
    expected = calls[runners.PEER]()
    error = checked_error(name, calls[SUBJECT](), expected)
    try:
        call = partial(runners.on_openvino(path), feed)
        checked_error(name, call(), expected)
        calls["openvino"] = call
    except (RuntimeError, WrongResultError) as problem:
        logger.warning("openvino: dropped: %s", str(problem).partition("\n")[0])
    return time_calls(name, calls, list(OPENERS), error, rounds)


def measure_lstm(name: str, rounds: int) -> float:
    import torch

    import opweld as ow
    from bench.libraries.with_opweld import user_operator

    torch.set_num_threads(THREADS)
    ow.set_num_threads(THREADS)
    rng, batch = np.random.default_rng(0), BATCHES[name]
    x = rng.standard_normal((STEPS, batch, WIDTH), np.float32)
    shapes = (4 * WIDTH, WIDTH), (4 * WIDTH, WIDTH), (4 * WIDTH,)
    weights = [rng.standard_normal(shape, np.float32) / WIDTH**0.5 for shape in shapes]
    parameters = [*map(torch.from_numpy, weights), torch.zeros(4 * WIDTH)]
    given = torch.from_numpy(x), [torch.zeros(1, batch, WIDTH)] * 2, parameters
    # With biases, one layer, no dropout, not training, one direction, and time first.
    theirs = partial(torch.lstm, *given, True, 1, 0.0, False, False, False)
    ours = partial(user_operator("lstm"), x, *weights)
    with torch.no_grad():
        error = checked_error(name, [ours()], [theirs()[0].numpy()])
        calls: dict[str, Idiom] = {SUBJECT: ours, "torch": theirs}
        return time_calls(name, calls, list(calls), error, rounds)


def run(names: list[str], folder: Path, rounds: int) -> None:
    ratios: dict[str, list[tuple[float, str]]] = {}
    for title, kind, libraries, measure in (
        ("Models with control flow", MODELS, OPENERS, partial(measure_model, folder=folder)),
        ("A recurrence in .ow", BATCHES, (SUBJECT, "torch"), measure_lstm),
    ):
        if chosen := [name for name in names if name in kind]:
            columns = (f"{library}, ms" for library in libraries)
            report.start_table(title, "Model", *columns, "Ratio to fastest peer", "Error")
            ratios[title] = [(measure(name, rounds=rounds), name) for name in chosen]
    report.print_means("Control flow: ratio to the fastest peer", "Section", ratios)
