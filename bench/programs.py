"""Packages from PyPI that were written for ONNX Runtime, as they are and with opweld.ort for it."""

import sys
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from bench import report, startup
from bench.libraries import SUBJECT
from bench.models import ROOT
from bench.runners import PEER

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
CALLS = 9

Job = Callable[[], Any]  # Gives its answer.


def magika() -> Job:
    from magika import Magika

    identifier = Magika()
    files = [ROOT / name for name in ("docs/language.md", "tests/oracle.py", "src/ir/size.c")]
    return lambda: {str(x.output.label): x.score for x in identifier.identify_paths(files)}


def rapidocr() -> Job:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr_onnxruntime import RapidOCR

    image, font = Image.new("RGB", (640, 240), "white"), ImageFont.load_default(40)
    ImageDraw.Draw(image).text((30, 30), "Invoice 2026\n\nTotal 41.50", "black", font)
    reader = RapidOCR()
    return lambda: {text: box for box, text, _ in reader(image)[0]}


def voice_files() -> list[str]:
    from huggingface_hub import hf_hub_download

    return [hf_hub_download(VOICE[0], VOICE[1] + end) for end in ("", ".json")]


def piper(*files: str) -> Job:
    from piper import PiperVoice, SynthesisConfig

    voice, steady = PiperVoice.load(*files), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: next(voice.synthesize("The train leaves at noon.", steady)).audio_float_array


PROGRAMS = {"magika": magika, "rapidocr-onnxruntime": rapidocr, "piper-tts": piper}
NAMES = tuple(PROGRAMS)


class Outcome(NamedTuple):
    answer: Any
    first_seconds: float  # From before its imports.
    later_seconds: float


def outcome(library: str, name: str, *files: str) -> Outcome:
    """For a fresh process."""
    start = time.perf_counter()
    if library == SUBJECT:
        sys.modules[PEER] = import_module("opweld.ort")
    job = PROGRAMS[name](*files)
    answer, ends = job(), [time.perf_counter()]
    for _ in range(CALLS):
        job()
        ends.append(time.perf_counter())
    later = median(end - before for before, end in zip(ends, ends[1:], strict=False))
    return Outcome(answer, ends[0] - start, later)


def run(names: Sequence[str], folder: Path, rounds: int) -> None:
    firsts = (f"First, {kind}, ms" for kind in ("cold", "warm", PEER))
    report.start_table("Programs", "Case", *firsts, "Later, ms", f"Later, {PEER}, ms")
    for name in names:
        files = voice_files() if PROGRAMS[name] is piper else []
        history = [startup.cold_warm_and_peer(outcome, name, *files) for _ in range(rounds)]
        kinds = list(zip(*history, strict=True))
        seconds = [median(x.first_seconds for x in runs) for runs in kinds]
        seconds += [median(x.later_seconds for x in runs) for runs in kinds[1:]]
        report.print_row(name, *map(report.milliseconds, seconds))
