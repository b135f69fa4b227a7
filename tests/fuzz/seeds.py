"""Writes valid files for the fuzzers to start from: python -m fuzz.seeds FOLDER."""

import re
import sys
from pathlib import Path

import numpy as np

import onnx_cases
import test_onnx_ml
from random_graphs import draw_case

ROOT = Path(__file__).resolve().parents[2]
LARGEST = 4096


def operators():
    for path in sorted([*ROOT.glob("ops/**/*.ow"), *ROOT.glob("bench/ops/*.ow")]):
        yield from (text.encode() for text in re.split(r"\n(?=op )", path.read_text()))


def models():
    yield from (draw_case(seed).model().SerializeToString() for seed in range(100))
    yield from (case.model for case in onnx_cases.all_cases())
    yield from (model.SerializeToString() for model, _ in test_onnx_ml.one_of_each())


def write_seeds(folder):
    for name in ("ow", "npy", "onnx"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, dtype in enumerate(["?", "<f2", ">f4", "i8", "u1", "O", "c8"]):
        array = np.ones((2, 3, 1, 0)[: number % 5], dtype, order="CF"[number % 2])
        np.save(folder / "npy" / f"seed-{number}", array)
    for name, seeds in [("ow", operators()), ("onnx", models())]:
        for number, seed in enumerate(seed for seed in seeds if len(seed) <= LARGEST):
            (folder / name / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
