"""Seven exported models with random weights, and their feeds. Importing this needs no PyTorch."""

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build" / "models"
NAMES = ("minilm", "minilm_dynamo", "distilgpt2", "llama", "vit", "resnet18", "mobilenetv2")
FEED_COUNT = 2
SOURCES = [Path(__file__).with_name(name) for name in ("recipes.py", "export.py")]
EXPORT_PACKAGES = ("torch", "transformers", "onnxscript")
TOLERANCE = 1e-4  # Of the relative error in norm.

Feed = dict[str, np.ndarray]


def model_path(folder: Path, name: str, tiny: bool) -> Path:
    return folder / ("tiny" if tiny else "") / f"{name}.onnx"


def feed_path(model: Path, number: int) -> Path:
    return model.with_suffix(f".feed{number}.npz")


def files(model: Path) -> list[Path]:
    """The model and its external data, whose name extends the model's."""
    return list(model.parent.glob(f"{model.name}*"))


def is_current(model: Path) -> bool:
    changed = max(source.stat().st_mtime for source in SOURCES)
    return model.exists() and model.stat().st_mtime >= changed


def exported(names: Iterable[str], tiny: bool = False, folder: Path = FOLDER) -> dict[str, Path]:
    """The models' files. Those not yet there are exported, in another process."""
    paths = {name: model_path(folder.resolve(), name, tiny) for name in names}
    missing = [name for name, path in paths.items() if not is_current(path)]
    if missing:
        options = ["--folder", str(folder.resolve()), *["--tiny"] * tiny]
        command = [sys.executable, "-m", __name__, *options, *missing]
        subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
    return paths


def feeds(model: Path) -> list[Feed]:
    """One sequence or image; then three, the sequences shorter and padded."""
    return [dict(np.load(feed_path(model, number))) for number in range(FEED_COUNT)]


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The error in norm: infinite if shapes or types differ, or if either holds a NaN."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    exact = expected.astype(np.float64)
    error = float(np.linalg.norm(actual - exact) / np.linalg.norm(exact))
    return np.inf if np.isnan(error) else error


def worst_error(actual: Iterable[np.ndarray], expected: Iterable[np.ndarray]) -> float:
    return max(relative_error(*pair) for pair in zip(actual, expected, strict=True))
