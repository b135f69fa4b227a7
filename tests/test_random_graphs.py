"""A seeded sample of what scripts/fuzz-graphs does. It forks, as ONNX Runtime may crash."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PARTS = [0, 1, *(pytest.param(part, marks=pytest.mark.full) for part in range(2, 40))]


def fuzz(request, part, count, options):
    first = request.config.getoption("--seed") * 10_000 + part * count
    command = [sys.executable, "-m", "random_graphs", f"--seed={first}", f"--count={count}"]
    done = subprocess.run(
        [*command, *options.split()],
        cwd=Path(__file__).parent,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) graphs agree", done.stdout)[1]) > count / 2


@pytest.mark.parametrize("part", PARTS)
def test_small_graphs(request, part):
    fuzz(request, part, 25, "--ways eval fold")


@pytest.mark.parametrize("part", PARTS)
def test_large_graphs_compiled(request, part):
    fuzz(request, part, 3, "--large --ways compiled")
