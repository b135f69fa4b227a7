"""Python programs in processes of their own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

IMPORTS = "import os, sys, warnings\nimport numpy as np\nimport opweld as ow\n"
HANG_SECONDS = 300


def start(program, launcher=(), **variables):
    """A variable whose value is None is removed from the environment."""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **variables}
    paths = [environment.get("PYTHONPATH"), Path(__file__).parent, Path(__file__).parent.parent]
    environment["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
    return subprocess.Popen(
        [*launcher, sys.executable, "-c", IMPORTS + textwrap.dedent(program)],
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    try:
        output, errors = process.communicate(timeout=HANG_SECONDS)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return output.strip()


def run(program, launcher=(), **variables):
    return finish(start(program, launcher, **variables))
