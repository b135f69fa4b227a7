"""Calls on other libraries' CUDA arrays are in order with their streams."""

import re
from pathlib import Path

import pytest

import child
import stand_in
import tools

# Importing the scenarios would start the driver.
SCENARIOS = Path(__file__).with_name("stream_scenarios.py").read_text()


@pytest.mark.parametrize("name", re.findall(r"^def check_(\w+)", SCENARIOS, re.MULTILINE))
def test_on_the_stand_in(name):
    tools.require(stand_in.nvidia_files("include/cuda.h"), "cuda.h")
    program = f"import stream_scenarios; stream_scenarios.run({name!r})"
    child.run(program, **stand_in.environment())
