"""Published models with real weights, each with a feed like real work.

A folder keeps a model as NAME.onnx and its feed as NAME.npz. What it lacks is downloaded or
exported in another process, so importing this needs no PyTorch.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

from bench.models import ROOT, Feed

FOLDER = ROOT / "build" / "published"
# By the title of their table.
GROUPS = {
    "Float models": (
        *("minilm", "minilm_f16", "smollm2_prefill", "smollm2_decode"),
        *("whisper_encoder", "whisper_decoder", "resnet50", "ppocr_rec"),
    ),
    "A text detector": ("ppocr_det",),
    "Quantised models": (
        *("minilm_quantized", "minilm_fused", "resnet50_qdq"),
        *("smollm2_q4", "smollm2_genai_q4", "kokoro_quantized"),
    ),
    "Models with control flow": ("silero_vad", "lstm", "piper", "kokoro"),
    "An object detector": ("faster_rcnn",),
    "Classic models": ("sklearn_forest", "sklearn_logistic"),
}
# The f32 model that each one with narrower weights was made from.
ORIGINALS = {
    "minilm_f16": "minilm",
    "minilm_quantized": "minilm",
    "resnet50_qdq": "resnet50",
    "smollm2_q4": "smollm2_decode",
    "smollm2_genai_q4": "smollm2_decode",
    "kokoro_quantized": "kokoro",
}
VOICES = "kokoro_voices.npz"  # In the folder, once Kokoro's feed is.
SHARED_FILES = {"smollm2_prefill": "smollm2", "smollm2_decode": "smollm2"}


def files(name: str, folder: Path) -> tuple[Path, Path]:
    """The model's and its feed's."""
    folder = folder.resolve()
    return folder / f"{SHARED_FILES.get(name, name)}.onnx", folder / f"{name}.npz"


def fetch(name: str, folder: Path) -> tuple[Path, Feed]:
    model, feed = files(name, folder)
    if not (model.exists() and feed.exists()):
        command = [sys.executable, "-m", __name__, str(model.parent), name]
        subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
    return model, dict(np.load(feed))
