"""examples/training, by the commands of its README."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from manual import ROOT, examples_of

pytestmark = pytest.mark.full


def test_the_trained_curve_runs_as_c(tmp_path, monkeypatch):
    pytest.importorskip("onnxscript")
    shutil.copytree(ROOT / "examples" / "training", tmp_path / "examples" / "training")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    _, *commands = examples_of("examples/training/README.md")  # the first installs
    for command in commands:
        printed = subprocess.check_output(command.text, shell=True, cwd=tmp_path, text=True)
    x = np.float32([0, 0.5, 2])
    np.testing.assert_allclose(np.float32(printed.split()), np.sin(3 * x) + x / 2, atol=0.05)
